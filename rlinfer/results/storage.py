"""Results on disk: a zip archive of one JSON document, with no pickle, code or subject rows."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats
from rlinfer.diagnostics.notes import Note
from rlinfer.errors import RLInferError
from rlinfer.files.atomic import Destination, expanded, write_atomically
from rlinfer.inference.bounds import Bounds
from rlinfer.inference.contrasts import Inference
from rlinfer.inference.covariance import Covariance, Powers
from rlinfer.inference.pooling import Pooled
from rlinfer.learners.learned.stored_doses import restored_dose, stored_dose
from rlinfer.learners.rules.stored import restored_policy, stored_policy
from rlinfer.results.record import Record

FORMAT = "rlinfer-results"
VERSION = 1
MEMBER = "results.json"
LARGEST = 256 * 2**20
_SCALARS = {
    "formula": str,
    "reward": str,
    "gamma": float,
    "cov_type": str,
    "nobs": int,
    "subjects": int,
}


def write_record(record: Record, path: Destination) -> None:
    """Write a record to a file, whole or not at all."""
    document = {"format": FORMAT, "version": VERSION, **_document(record)}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        # A member without a date makes equal results give equal bytes.
        text = json.dumps(_plain(document), allow_nan=False)
        file.writestr(zipfile.ZipInfo(MEMBER), text, zipfile.ZIP_DEFLATED)
    write_atomically(path, archive.getvalue())


def read_record(path: Destination) -> Record:
    """Read a record, and refuse a file that is damaged or of another format."""
    try:
        with zipfile.ZipFile(expanded(path)) as archive, archive.open(MEMBER) as member:
            text = member.read(LARGEST + 1)
        if len(text) > LARGEST:
            raise ValueError(f"it unpacks to more than {LARGEST // 2**20} MB")
        document = json.loads(text)
        if document["format"] != FORMAT or type(document["version"]) is not int:
            raise ValueError("it is of another format")
        if document["version"] > VERSION:
            raise RLInferError(
                f"`{path}` has format version {document['version']}, and this release reads up to "
                f"version {VERSION}. Upgrade rlinfer to open it."
            )
        return _record(document)
    except RLInferError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise RLInferError(f"Cannot open `{path}`: {error.strerror}. Check the path.") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        RuntimeError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
    ) as error:
        raise RLInferError(
            f"`{path}` is damaged, or was not written by results.save ({error}). Restore it from "
            "a copy, or fit and save again."
        ) from error


def _document(record: Record) -> dict[str, Any]:
    # Doses have a key of their own, so that a release which knows none can read the rest.
    doses = {name: own for name, own in record.rules.items() if own and own._space.actions.doses}
    others = {**record.rules, **dict.fromkeys(doses)}
    return {
        **{name: getattr(record, name) for name in _SCALARS},
        "baseline": record.baseline,
        **_stored_inference(record.inference),
        "definitions": record.definitions,
        "facts": record.facts,
        "notes": [asdict(note) for note in record.notes],
        "diagnostics": record.diagnostics.to_dict("list"),
        "blocks": None if record.blocks is None else record.blocks.to_dict("list"),
        "horizon": record.horizon,
        "outcomes": {name: _document(own) for name, own in record.outcomes.items()},
        "joint_covariance": record.joint_covariance,
        "rules": {name: rule and stored_policy(rule) for name, rule in others.items()},
        "learned_doses": {name: stored_dose(rule) for name, rule in doses.items()},
    }


def _stored_inference(inference: Inference) -> dict[str, Any]:
    stored: dict[str, Any] = {
        "policies": inference.names,
        "columns": inference.columns,
        "values": inference.values,
        "covariance": asdict(inference.covariance),
        "bounds": inference.bounds and inference.bounds.stored(),
    }
    if isinstance(inference, Pooled):
        stored["imputations"] = list(map(_stored_inference, inference.parts))
    return stored


def _inference(document: Mapping[str, Any]) -> Inference:
    if "imputations" in document:
        parts = list(map(_inference, document["imputations"]))
        if len(parts) < 2 or any(set(part.names) != set(parts[0].names) for part in parts):
            raise ValueError("its imputations do not match")
        return Pooled.of(parts)
    names = tuple(map(str, document["policies"]))
    values = _numbers(document["values"], -1)
    columns = np.array(document["columns"], dtype=int).reshape(-1, len(names))
    if not columns.size or columns.min() < -1 or columns.max() >= len(values):
        raise ValueError("its policies and estimates do not match")
    stored = document["covariance"]
    square = (len(values), len(values))
    rows, units = (
        Powers(**{name: _numbers(matrix, square) for name, matrix in stored[part].items()})
        for part in ("rows", "units")
    )
    covariance = Covariance(
        rows,
        units,
        count=int(stored["count"]),
        inflation=float(stored["inflation"]),
        unit=float(stored["unit"]),
    )
    # Results that were saved without bounds show what they showed then.
    bounds = document.get("bounds") and Bounds.restored(document["bounds"], len(values))
    return Inference(names, columns, values, covariance, bounds or None)


def _record(document: Mapping[str, Any]) -> Record:
    inference = _inference(document)
    names = inference.names
    if document["baseline"] not in (None, *names):
        raise ValueError("its baseline is not among its policies")
    diagnostics = {
        key: _numbers(column, len(names)) for key, column in document["diagnostics"].items()
    }
    if not {"support", "effective_n"} <= diagnostics.keys():
        raise ValueError("its diagnostics are incomplete")
    blocks = document["blocks"]
    if blocks is not None:
        blocks = pd.DataFrame({key: _column(key, cells) for key, cells in blocks.items()})
    outcomes = {str(name): _record(own) for name, own in document.get("outcomes", {}).items()}
    joint = document.get("joint_covariance")
    size = len(inference.values) + sum(len(own.inference.values) for own in outcomes.values())
    rules = {str(n): own and restored_policy(own) for n, own in document.get("rules", {}).items()}
    rules |= {str(n): restored_dose(own) for n, own in document.get("learned_doses", {}).items()}
    return Record(
        inference=inference,
        **{name: kind(document[name]) for name, kind in _SCALARS.items()},
        baseline=document["baseline"],
        facts=[(str(label), str(value)) for label, value in document["facts"]],
        notes=list(map(Note.restored, document["notes"])),
        diagnostics=pd.DataFrame(diagnostics, pd.Index(names, name="policy")),
        blocks=blocks,
        # Files of the first release have none of these.
        horizon=str(document.get("horizon", f"γ = {document['gamma']:g}")),
        outcomes=outcomes,
        joint_covariance=None if joint is None else _numbers(joint, (size, size)),
        rules=rules,
        definitions={str(n): str(text) for n, text in document.get("definitions", {}).items()},
    )


def _numbers(cells: Any, shape: int | tuple[int, int]) -> Floats:
    return np.array(cells, dtype=float).reshape(shape)


def _column(name: str, cells: list[Any]) -> Any:
    if name == "policy":
        return list(map(str, cells))
    return cells if all(type(cell) is int for cell in cells) else _numbers(cells, -1)


def _plain(value: Any) -> Any:
    """Turn arrays into lists, and the numbers that JSON lacks into "nan", "inf" and "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

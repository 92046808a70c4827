"""The XML files of the OhioT1DM data set."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from rlinfer.arguments import whole_number
from rlinfer.diabetes.events import joined
from rlinfer.errors import RLInferError, counted, shown
from rlinfer.files.reading import Reading
from rlinfer.files.source import load

Location = str | os.PathLike[str]

MAX_BYTES = 50_000_000
_TIME = "%d-%m-%Y %H:%M:%S"
# For each section: the kind of event, and the attributes with its time and its value.
_SECTIONS = {
    "glucose_level": ("glucose", "ts", "value"),
    "basal": ("basal", "ts", "value"),
    "temp_basal": ("temp_basal", "ts_begin", "value"),
    "bolus": ("bolus", "ts_begin", "dose"),
    "meal": ("meal", "ts", "carbs"),
}


def read_ohio(paths: Location | Iterable[Location], *, max_bytes: int = MAX_BYTES) -> pd.DataFrame:
    """Read OhioT1DM files into one event table.

    Every record is kept, blank or repeated as it may be; `trajectories` counts what it drops.

    Parameters
    ----------
    paths : path or list of paths
        XML files, or folders to search for them. A patient's training and testing files are joined.
    max_bytes : int, default 50,000,000
        The largest file to parse. A file that declares entities or a DTD is always refused.

    Returns
    -------
    pandas.DataFrame
        The columns patient, time, kind, value and end, with glucose in mg/dL.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> xml = '''<patient id="1"><meal><event ts="07-12-2021 08:00:00" carbs="45"/></meal>
    ... </patient>'''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "1-ws-training.xml").write_text(xml)
    ...     read_ohio(folder)
      patient                time  kind  value end
    0       1 2021-12-07 08:00:00  meal   45.0 NaT
    """
    max_bytes = whole_number("max_bytes", max_bytes)
    files: list[Path] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        location = Path(path).expanduser()
        files += xml_files(location) if location.is_dir() else [location]
    if not files:
        raise RLInferError(
            f"There is no XML file in {shown(str(paths))}. Name the OhioT1DM folder."
        )
    return joined(_events(file, max_bytes) for file in files)


def xml_files(folder: Path) -> list[Path]:
    """List the XML files under a folder, less the hidden companions that macOS adds."""
    return sorted(folder.rglob("[!.]*.[xX][mM][lL]"))


def _events(path: Path, max_bytes: int) -> pd.DataFrame:
    reading = Reading(str(path), max_bytes=max_bytes)
    root = _parsed(load(path, reading), reading)
    patient = root.get("id", "").strip()
    if _tag(root) != "patient" or not patient:
        raise reading.error(f'its root is <{_tag(root)}>, where OhioT1DM has <patient id="...">.')
    records = []
    for section in root:
        if _tag(section) in _SECTIONS:
            kind, time, value = _SECTIONS[_tag(section)]
            for event in section:
                cells = {name.lower(): cell.strip() for name, cell in event.items()}
                spread = kind == "temp_basal" or "square" in cells.get("type", "").lower()
                end = cells.get("ts_end") if spread else None
                records.append((kind, cells.get(time), cells.get(value), end))
    if not records:
        raise reading.error(f"it has no event in any of the sections {', '.join(_SECTIONS)}.")
    text = pd.DataFrame(records, columns=["kind", "time", "value", "end"], dtype=object)
    for kind, present in text.groupby("kind")[["time", "value"]].count().iterrows():
        if not present.all():
            raise reading.error(f"its {kind} events lack the attribute with their time or value.")
    events = text.assign(
        patient=patient,
        time=pd.to_datetime(text["time"], format=_TIME, errors="coerce"),
        end=pd.to_datetime(text["end"], format=_TIME, errors="coerce"),
        value=pd.to_numeric(text["value"], errors="coerce"),
    )
    for name in ("time", "end", "value"):
        unread = text[name][events[name].isna() & text[name].notna() & (text[name] != "")]
        if len(unread):
            expected = "a number" if name == "value" else "a time such as 31-12-2021 23:59:00"
            raise reading.error(
                f"it has {counted(len(unread), 'unreadable attribute')}: {shown(unread.iloc[0])} "
                f"should be {expected}. Mend it, or leave it blank."
            )
    return events


def _parsed(contents: bytes, reading: Reading) -> Any:
    from defusedxml import DefusedXmlException, ElementTree

    try:
        return ElementTree.fromstring(contents.lstrip(), forbid_dtd=True)
    except DefusedXmlException as error:
        raise reading.error(
            "it declares a DTD or entities, which are unsafe and which OhioT1DM files do not have. "
            "Remove the <!DOCTYPE> declaration."
        ) from error
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise reading.error(
            f"it is not whole, well-formed XML ({error}). Copy the file again."
        ) from error


def _tag(element: Any) -> str:
    return str(element.tag).rpartition("}")[2].lower()

"""From a path to the bytes of one table, and the format that they are in."""

import bz2
import gzip
import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

from rlinfer.errors import RLInferError, listed, nearest
from rlinfer.extras import require
from rlinfer.files.reading import Reading, option

_SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1": "feather",
    b"<stata_dta>": "stata",
    b"HEADER RECORD*******LIB": "xport",
    bytes(12) + b"\xc2\xea\x81\x60": "sas7bdat",
    b"\xd0\xcf\x11\xe0": "excel",
    b"PK\x03\x04": "excel",
}
_FOREIGN = {
    b"$FL2": "an SPSS file",
    b"$FL3": "an SPSS file",
    b"RDX": "an R workspace",
    b"X\n\x00\x00": "an R object",
    b"%PDF": "a PDF document",
    b"SQLite format": "a database",
    b"version https://git-lfs": "a Git LFS pointer",
}
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_LAYERS = 3


def load(path: Path, max_bytes: int, reading: Reading) -> bytes:
    """Read a file and undo its compression, whatever its extension says."""
    contents = read_bytes(path, max_bytes, reading)
    try:
        for _ in range(_LAYERS):
            if (stream := _unpacked(contents, max_bytes, reading)) is None:
                break
            contents = _at_most(stream, max_bytes, reading)
    except RLInferError:
        raise
    except (*_DAMAGE, ValueError, tarfile.TarError) as error:
        raise reading.error(
            f"the archive is cut short, damaged or locked ({error}). Copy or export it again."
        ) from error
    return contents


def read_bytes(path: Path, max_bytes: int, reading: Reading) -> bytes:
    """Read a file or a pipe as it is."""
    try:
        status = path.stat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
            kind = "a folder" if path.is_dir() else "a device"
            raise reading.error(f"it is {kind}. Name a file.")
        if status.st_size > max_bytes:
            raise _too_large(max_bytes, reading)
        with path.open("rb") as file:
            contents = file.read() if status.st_size else _at_most(file, max_bytes, reading)
    except FileNotFoundError as error:
        hint = nearest(path.name, (file.name for file in path.parent.glob("*")))
        hint = hint if hint.startswith("Did") else "Check the path."
        raise reading.error(f"there is no such file. {hint}") from error
    except OSError as error:
        raise reading.error(f"{error.strerror}. Check the path and its permissions.") from error
    if not contents:
        raise reading.error("the file is empty. Export it again.")
    return contents


def format_of(contents: bytes, reading: Reading) -> str:
    """Name the format from the first bytes; what has no signature is text."""
    for signature, kind in _FOREIGN.items():
        if contents.startswith(signature):
            raise reading.error(f"it is {kind}. Save the table as CSV, Excel or Parquet.")
    for signature, kind in _SIGNATURES.items():
        # A CSV may begin with a column named PAR1.
        if contents.startswith(signature) and b"\0" in contents[:100_000] + contents[-8:]:
            return kind
    old_stata = contents[1:4] in (b"\x01\x01\x00", b"\x02\x01\x00")
    return "stata" if old_stata else "text"


def _unpacked(contents: bytes, max_bytes: int, reading: Reading) -> Any:
    """Return a stream of what the outer layer holds, or None if there is no such layer."""
    file = io.BytesIO(contents)
    if contents.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if contents.startswith(b"BZh") and contents[4:10] == b"1AY&SY":
        return bz2.BZ2File(file)
    if contents.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(file)
    if contents.startswith(b"\x28\xb5\x2f\xfd"):
        return require("pyarrow", "files", "Reading Zstandard").CompressedInputStream(file, "zstd")
    if contents[257:263] in (b"ustar\0", b"ustar ") and b"\0" in contents[:257]:
        bundle = tarfile.TarFile(fileobj=file)
        return bundle.extractfile(_only([item.name for item in bundle if item.isfile()], reading))
    if contents.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        if sum(item.file_size for item in archive.infolist()) > max_bytes:
            raise _too_large(max_bytes, reading)
        names = [item.filename for item in archive.infolist() if not item.is_dir()]
        is_workbook = "[Content_Types].xml" in names or "mimetype" in names
        return None if is_workbook else archive.open(_only(names, reading))
    return None


def _only(names: list[str], reading: Reading) -> str:
    # macOS adds hidden companions to every archive that it makes.
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(names) != 1:
        raise reading.error(
            f"the archive holds {len(names)} files ({listed(names, 4)}), not one. Unpack it and "
            "name the table."
        )
    return names[0]


def _at_most(stream: Any, max_bytes: int, reading: Reading) -> bytes:
    pieces, size = [], 0
    while piece := stream.read(1 << 22):
        pieces.append(piece)
        if (size := size + len(piece)) > max_bytes:
            raise _too_large(max_bytes, reading)
    return b"".join(pieces)


def _too_large(max_bytes: int, reading: Reading) -> RLInferError:
    return reading.error(
        f"it holds more than the limit of {max_bytes:,} bytes. If it is meant to, raise the limit "
        f"with {option('max_bytes', 'N')}."
    )

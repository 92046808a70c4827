"""From a path to the bytes of one table, and from bytes to text."""

import codecs
import io
import re
import tarfile
import zipfile
from pathlib import Path
from typing import IO

from rlinfer.errors import listed, nearest
from rlinfer.files.reading import Reading, option

_LAYERS = 3
_BINARY = re.compile(rb'(?<!\0)\0++(?![,;|\t\r\n"]|\Z)')
# Joining files leaves byte-order marks inside the text, and devices pad cells with NULs.
_STRAYS = {codecs.BOM_UTF8: b"", b"\0": b"", b"\r\n": b"\n", b"\r": b"\n"}
# Windows-1252 decodes nearly anything, but these runs of bytes are other scripts, or UTF-8.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff](?:[\x80-\xff]{3}|(?<=[\x81-\x90])[@-\xff][\x81-\x90]"
    rb"|(?<=\xc3)[\xa0-\xbf]|(?<=\xe2)\x80[\x80-\xbf]|(?<=\xef)\xbb\xbf)"
)


def load(path: Path, reading: Reading) -> bytes:
    """Read a file or a pipe and undo its compression, whatever its extension says."""
    from xopen import xopen

    try:
        if path.is_dir() or path.is_char_device() or path.is_block_device():
            raise reading.error(f"it is a {'folder' if path.is_dir() else 'device'}. Name a file.")
        reading.check_size(path.stat().st_size)
        with path.open("rb") as file:
            contents = _at_most(file, reading)
    except FileNotFoundError as error:
        hint = nearest(path.name, (file.name for file in path.parent.glob("*")))
        hint = hint if hint.startswith("Did") else "Check the path."
        raise reading.error(f"there is no such file. {hint}") from error
    except OSError as error:
        raise reading.error(f"{error.strerror}. Check the path and its permissions.") from error
    with reading.engine("compressed"):
        for _ in range(_LAYERS):
            packed = io.BytesIO(contents)
            stream = _member(contents, reading) or xopen(packed, "rb", threads=0)
            if stream is packed:
                break
            contents = _at_most(stream, reading)
    if not contents:
        raise reading.error("the file is empty. Export it again.")
    return contents


def as_utf8(contents: bytes, reading: Reading) -> bytes:
    """Recode text and give it Unix line ends, or refuse it."""
    from charset_normalizer import from_bytes

    unmarked = ["utf_16_le", "utf_16_be"] if b"\0" in contents[:8] else ["utf_8", "cp1252"]
    usual = ["utf_32", "utf_16", *unmarked]
    # No text is too untidy to be a table, so the threshold for that is out of reach.
    found = () if reading.encoding else from_bytes(contents, cp_isolation=usual, threshold=1e9)
    ranked = [*(each for each in found if "utf_8" in each.could_be_from_charset), *found]
    encoding = reading.encoding or (ranked[0].encoding if ranked else "utf_8")
    remedy = f"Name its encoding, as in {option('encoding', repr('cp1251'))}, or save it as UTF-8."
    try:
        if encoding == "cp1252" and not reading.encoding:
            reading.notes.append("The text is not UTF-8, and was read as Windows-1252.")
            encoding = "utf-8" if _NOT_WESTERN.search(contents) else encoding
        text = contents if ranked and encoding == "utf_8" else contents.decode(encoding).encode()
    except LookupError as error:
        raise reading.error(f"{encoding!r} is not a text encoding. {remedy}") from error
    except UnicodeDecodeError as error:
        line = contents.count(b"\n", 0, error.start) + 1
        raise reading.error(
            f"line {line:,} is not {reading.encoding or 'UTF-8 or Windows-1252'} text: it is "
            f"binary, cut short or in another encoding. {remedy}"
        ) from error
    if b"\0" in text and (binary := _BINARY.search(text)):
        line = text.count(b"\n", 0, binary.start()) + 1
        raise reading.error(f"line {line:,} holds binary data, not text. Save the table as CSV.")
    for old, new in _STRAYS.items():
        text = text.replace(old, new) if old[:1] in text else text
    if not text or text.isspace():
        raise reading.error("the file is empty. Export it again.")
    return text.removesuffix(b"\x1a")


def _member(contents: bytes, reading: Reading) -> IO[bytes] | None:
    """Open the one file in a zip or tar archive."""
    if contents[257:263] in (b"ustar\0", b"ustar ") and b"\0" in contents[:257]:
        bundle = tarfile.TarFile(fileobj=io.BytesIO(contents))
        return bundle.extractfile(_only([item.name for item in bundle if item.isfile()], reading))
    if contents.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(contents))
        reading.check_size(sum(item.file_size for item in archive.infolist()))
        names = [item.filename for item in archive.infolist() if not item.is_dir()]
        if not {"[Content_Types].xml", "mimetype"}.intersection(names):  # a workbook stays whole
            return archive.open(_only(names, reading))
    return None


def _only(names: list[str], reading: Reading) -> str:
    # macOS adds hidden companions to every archive that it makes.
    names = [name for name in names if not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise reading.error(f"the archive holds {len(names)} files ({listed(names)}). Unpack it.")
    return names[0]


def _at_most(stream: IO[bytes], reading: Reading) -> bytes:
    contents = io.BytesIO()
    while contents.write(stream.read(1 << 22)):
        reading.check_size(contents.tell())
    return contents.getvalue()

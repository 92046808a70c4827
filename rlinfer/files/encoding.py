"""From text in any usual encoding to UTF-8 with Unix line ends."""

import codecs
import re

import numpy as np

from rlinfer.files.reading import Reading, option

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_SAMPLE = 1 << 16
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_PADDING = re.compile(rb'(?<!\0)\0++(?=[,;|\t\n"]|\Z)')
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|(?:[\x81-\x90][\x40-\xff]){2}")
_UTF8_LETTER = re.compile(rb"\xc3[\xa0-\xbf]|\xe2\x80[\x80-\xbf]")


def as_utf8(contents: bytes, reading: Reading) -> bytes:
    """Recode text, and refuse bytes that are not text."""
    encoding = reading.encoding or _declared(contents)
    if encoding is None:
        _refuse_binary(contents, reading)
    if encoding not in (None, "utf-8") or not _is_utf8(contents):
        contents = _recoded(contents, encoding, reading)
    # Joining files leaves their byte-order marks inside the text.
    if b"\xef" in contents:
        contents = contents.replace(codecs.BOM_UTF8, b"")
    if b"\r" in contents:
        contents = _unix_line_ends(contents)
    if b"\0" in contents:
        contents = _PADDING.sub(b"", contents)
        if b"\0" in contents:
            line = contents.count(b"\n", 0, contents.index(b"\0")) + 1
            raise reading.error(f"line {line:,} holds binary data, not text. Export it again.")
        reading.note("Removed the NUL bytes that pad some cells.")
    contents = contents.removesuffix(b"\x1a")
    if not contents or contents.isspace():
        raise reading.error("the file is empty. Export it again.")
    return contents


def _is_utf8(contents: bytes) -> bool:
    """Check piece by piece, which spares a second copy of the whole text."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(contents), _SAMPLE):
            decoder.decode(contents[start : start + _SAMPLE])
        decoder.decode(b"", final=True)
    except UnicodeError:
        return False
    return True


def _unix_line_ends(contents: bytes) -> bytes:
    raw = np.frombuffer(contents, np.uint8)
    if (raw[1:][raw[:-1] == ord("\r")] == ord("\n")).all():
        return contents.replace(b"\r", b"")  # several times as fast as replacing the pair
    return contents.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _declared(contents: bytes) -> str | None:
    """Name the encoding from a byte-order mark, or from UTF-16's alternating zeros."""
    for mark, encoding in _MARKS.items():
        if contents.startswith(mark):
            return encoding
    even, odd = contents[:_SAMPLE:2], contents[1:_SAMPLE:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > 0.6 * len(high) and low.count(0) < 0.05 * len(low):
            return encoding
    return None


def _refuse_binary(contents: bytes, reading: Reading) -> None:
    sample = contents[:_SAMPLE]
    if len(_CONTROL.findall(sample)) > 0.01 * len(sample):
        raise reading.error(
            "it holds binary data in no format that is known here. Save the table as CSV, Excel, "
            "Parquet, Stata, SAS or JSON Lines."
        )


def _recoded(contents: bytes, encoding: str | None, reading: Reading) -> bytes:
    remedy = f"Name its encoding, as in {option('encoding', repr('cp1251'))}, or save it as UTF-8."
    try:
        return contents.decode(encoding or "utf-8").encode()
    except LookupError as error:
        raise reading.error(f"{encoding!r} is not a text encoding. {remedy}") from error
    except UnicodeError as error:
        position = getattr(error, "start", 0)
        line = contents.count(b"\n", 0, position) + 1
        if getattr(error, "reason", "") in ("unexpected end of data", "truncated data") and (
            encoding or not contents[:position].isascii()
        ):
            raise reading.error("it is cut short within a letter. Copy it again.") from error
        problem = f"line {line:,} is not {encoding or 'UTF-8 or Windows-1252'} text. {remedy}"
        mixed = (b"\xc3" in contents or b"\x80" in contents) and _UTF8_LETTER.search(contents)
        if encoding or mixed or _NOT_WESTERN.search(contents, position, position + _SAMPLE):
            raise reading.error(problem) from error
    try:
        text = contents.decode("cp1252")
    except UnicodeError as error:
        raise reading.error(problem) from error
    reading.note("The text is not UTF-8, and was read as Windows-1252.")
    return text.encode()

"""Numbers as people write them, with a decimal point or a decimal comma."""

import re
import unicodedata

_SIGNS = str.maketrans({"−": "-", "–": "-", "‐": "-", "’": "'"})
_CURRENCY = re.compile(r"^([-+(]?)[$€£¥] ?| ?[$€£¥](?=\)?$)")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+"
    if decimal == ".":
        grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # the Indian 12,34,567
    digits = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+]?{digits}(?:[eE][-+]?\d+)?", re.ASCII)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_LISTS = {mark: re.compile(rf"(?:{one.pattern}\n)*+", re.ASCII) for mark, one in _GRAMMARS.items()}
DECIMAL_MARKS = tuple(_GRAMMARS)
UNITS = "%$€£¥"


def plain_number(text: str, decimal: str) -> str | None:
    """Respell a number as Python reads it, or return None if `text` is not one.

    Examples
    --------
    >>> plain_number("1.234,5", ","), plain_number("(0.25)", "."), plain_number("1,5", ".")
    ('1234.5', '-0.25', None)
    """
    grammar = _GRAMMARS[decimal]
    if not grammar.fullmatch(text):
        if _INFINITY.fullmatch(text):
            return text
        text = _undressed(text)
        if not grammar.fullmatch(text):
            return None
    return text.translate(_TO_PLAIN[decimal])


def plain_numbers(texts: list[str], decimal: str) -> list[str] | None:
    """Respell many numbers in one pass, or return None unless all are free of ornament."""
    joined = "\n".join(texts)
    if not _LISTS[decimal].fullmatch(joined + "\n"):
        return None
    return joined.translate(_TO_PLAIN[decimal]).split("\n")


def is_number(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return any(plain_number(text, decimal) for decimal in DECIMAL_MARKS)


def _undressed(text: str) -> str:
    """Take off what typesetters and accountants put on a number."""
    if not text.isascii():
        # Only digits are folded: a superscript or a fraction would change the value.
        text = "".join(
            unicodedata.normalize("NFKC", letter) if "！" <= letter <= "～" else letter
            for letter in text.translate(_SIGNS)
        )
    text = _CURRENCY.sub(lambda match: match[1] or "", text)
    if text.startswith("(") and text.endswith(")"):
        return "-" + text[1:-1]
    if text.endswith("-"):
        return "-" + text[:-1]
    return text[:-1].rstrip() + "e-2" if text.endswith("%") else text

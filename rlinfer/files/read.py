"""`read_table`, which checks its options and hands a file to the reader of its format."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rlinfer.arguments import as_list, one_of, whole_number
from rlinfer.errors import RLInferError, nearest, shown
from rlinfer.files import source
from rlinfer.files.formats import typed
from rlinfer.files.formats.delimited import read_delimited
from rlinfer.files.reading import MAX_BYTES, MISSING, Reading
from rlinfer.files.text.numbers import DECIMAL_MARKS
from rlinfer.files.text.spelling import name_key
from rlinfer.progress import with_clock

# The first bytes of each binary format.
_SIGNATURES = {
    "Excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Parquet": rb"PAR1\x15",
    "Feather": rb"ARROW1\0",
    "Stata": rb"<stata_dta>|[f-s][\x01\x02]\x01\0",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
    "SPSS": rb"\$FL[23]",
    "R": rb"RD[XA][23]\n|X\n\0\0|A\n[23]\n\d{6}\n",
}
_NOT_A_TABLE = re.compile(
    rb"\s*<(\?xml|!doctype|html|table)|%PDF|version https://git-lfs", re.IGNORECASE
)
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*\Z|\s*\[\s*\[')
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@with_clock("Reading")
def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Iterable[str] | Callable[[str], bool] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_line: int | None = None,
    text: str | Iterable[str] = (),
    na_values: str | Iterable[str] | None = None,
    max_bytes: int = MAX_BYTES,
) -> pd.DataFrame:
    r"""Read a table as people save it, and stop where it could be read in two ways.

    The file may be delimited text, Excel, Parquet, Feather, Stata, SAS, SPSS, R or JSON Lines,
    and may be compressed. Its contents decide. Every option is detected unless given.

    Parameters
    ----------
    path : str or path
        A local file.
    columns : list of str or callable, optional
        The columns to read. They are found whatever their case and spacing in the file, and come
        back under these names. Or a test of each name in the header.
    separator : str, optional
        The one character between the fields of text, or ``"tab"`` or ``"space"``.
    decimal : {".", ","}, optional
        The decimal mark. It settles ``1,234``.
    dayfirst : bool, optional
        Whether the day comes before the month. It settles ``01/02/2024``.
    date_format : str, optional
        A ``strptime`` format for dates in an unusual spelling, such as ``"%Y%m%d"``.
    encoding : str, optional
        The encoding of text that is not UTF-8, UTF-16, UTF-32 or Windows-1252.
    sheet : str, optional
        The name of the sheet or data frame, in a workbook, R workspace or SAS transport file.
    header_line : int, optional
        The line that names the columns, counted from 1.
    text : str or list of str, optional
        Columns to keep as text, with only their spaces tidied.
    na_values : str or list of str, optional
        The spellings of a missing value, in place of ``NA``, ``.``, ``null`` and the like.
    max_bytes : int, default 2,000,000,000
        The most that the file may hold, after decompression.

    Returns
    -------
    pandas.DataFrame
        Numbers, booleans, datetimes, durations and text. ``attrs["notes"]`` lists what was skipped
        or decided, and ``attrs["codes"]`` has the codes behind value labels.

    Raises
    ------
    RLInferError
        If the file is missing, empty, damaged, ragged or ambiguous.

    Warns
    -----
    RLInferWarning
        If a decision should be checked, as when a row of totals or of units is skipped.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "visits.csv")
    ...     _ = file.write_text("Visits\n\nid;day;dose;fasting\n007;31.01.2024;1,5;yes\n")
    ...     read_table(file)
        id        day  dose  fasting
    0  007 2024-01-31   1.5     True
    """
    if not isinstance(path, str | os.PathLike):
        raise RLInferError(f"`path` must be the path of a file, not a {type(path).__name__}.")
    if dayfirst not in (None, True, False):
        raise RLInferError(f"`dayfirst` must be True, False or None, not {shown(dayfirst)}.")
    names = None if columns is None or callable(columns) else _distinct_strings(columns)
    keys = set(map(name_key, names or ()))
    header = []  # every name that the file offers, for suggestions

    def wanted(name: str) -> bool:
        header.append(name)
        if callable(columns):
            return columns(name)
        return names is None or name_key(name) in keys

    reading = Reading(
        name=os.fspath(path),
        separator=_checked_separator(separator),
        decimal=None if decimal is None else one_of("decimal", decimal, DECIMAL_MARKS),
        dayfirst=dayfirst,
        date_format=_checked_date_format(date_format),
        encoding=encoding,
        sheet=None if sheet is None else str(sheet),
        header_line=None if header_line is None else whole_number("header_line", header_line),
        text=frozenset(_distinct_strings(text)),
        missing=MISSING if na_values is None else frozenset(_distinct_strings(na_values)),
        max_bytes=whole_number("max_bytes", max_bytes),
        wanted=wanted,
    )
    contents = source.load(Path(path).expanduser(), reading)
    table = _read_any_format(contents, reading)
    for name in reading.text:
        if name_key(name) not in map(name_key, header):
            raise reading.error(f"it has no column `{name}` for `text`. {nearest(name, header)}")
    if names is not None:
        offered = list(dict.fromkeys(header))
        table = table[[reading.find(name, offered, "column") for name in names]]
        table.columns = names
    table.index = pd.RangeIndex(len(table))
    table.attrs = {"notes": reading.notes}
    if reading.codes:
        table.attrs["codes"] = reading.codes
    return table


def _read_any_format(contents: bytes, reading: Reading) -> pd.DataFrame:
    typed_reading = replace(reading, separator=None)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, contents):
            return typed.read_binary(contents, kind, typed_reading)
    text = source.as_utf8(contents, reading)
    if _NOT_A_TABLE.match(text):
        raise reading.error("it is a web page, XML, PDF or Git LFS pointer. Save the table as CSV.")
    if _JSON.match(text) or reading.name.lower().endswith((".json", ".jsonl", ".ndjson")):
        return typed.read_json(text.decode(), typed_reading)
    return read_delimited(text, reading)


def _checked_separator(separator: str | None) -> str | None:
    if separator is None:
        return None
    letter = _SEPARATOR_NAMES.get(str(separator).lower(), str(separator))
    if len(letter) != 1 or not letter.isascii() or letter in '"\r\n\0' or letter.isalnum():
        raise RLInferError(
            f'`separator` must be one punctuation mark, "tab" or "space", not {shown(separator)}.'
        )
    return letter


def _checked_date_format(date_format: str | None) -> str | None:
    try:
        if date_format is not None:
            if "%" not in date_format:
                raise ValueError("it has no directive")
            pd.to_datetime("x", format=date_format, errors="coerce")
    except (ValueError, TypeError, re.error) as error:
        raise RLInferError(
            f"`date_format` must be a format such as '%d/%m/%Y', not {shown(date_format)}: {error}."
        ) from error
    return date_format


def _distinct_strings(values: object) -> list[str]:
    return list(dict.fromkeys(map(str, as_list(values))))

"""R's classes of column, in files written here by the rules of its serialisation."""

import struct

import numpy as np
import pandas as pd
import pytest

from rlinfer import RLInferError, RLInferWarning

pytest.importorskip("rdata")
pytestmark = pytest.mark.filterwarnings("error")

NA = -(2**31)
END = struct.pack(">i", 254)


def integers(*values):
    return struct.pack(f">{len(values)}i", *values)


def string(text):
    """Bytes are left unmarked, and so are in the encoding that the file declares."""
    if text is None:
        return integers(9, -1)
    if isinstance(text, bytes):
        return integers(9, len(text)) + text
    return integers(9 | 8 << 12, len(text.encode())) + text.encode()


def vector(values, about=None):
    """A tuple is a list of serialised objects. Attributes are vectors, or serialised already."""
    if isinstance(values, tuple):
        flags, body = 19, b"".join(values)
    elif isinstance(values[0], float):
        flags, body = 14, np.array(values, ">f8").tobytes()
    elif isinstance(values[0], int):
        flags, body = 13, integers(*values)
    else:
        flags, body = 16, b"".join(map(string, values))
    if about:
        flags |= 0x300 if "class" in about else 0x200
        for name, value in about.items():
            body += integers(0x402, 1) + string(name)
            body += value if isinstance(value, bytes) else vector(value)
        body += END
    return integers(flags, len(values)) + body


def rds(x, encoding=b"UTF-8", **more):
    about = {"names": ["id", "x"], "class": ["data.frame"], "row.names": [NA, -2], **more}
    header = b"X\n" + integers(3, 0x40300, 0x30500, len(encoding)) + encoding
    return header + vector((vector([1, 2]), x), about)


DAYS = list(pd.to_datetime(["2022-01-08", "2022-01-09"]))
CLOCK = {"sec": [0.0, 0.0], "min": [0, 0], "hour": [0, 0], "mday": [8, 9], "mon": [0, 0]}
CLOCK["year"] = [122, 122]
COLUMNS = {
    "ts": (vector([5.5, 6.5], {"tsp": [2001.0, 2002.0, 1.0], "class": ["ts"]}), [5.5, 6.5]),
    "scale": (vector([-0.7, 0.7], {"dim": [2, 1], "scaled:center": [3.0]}), [-0.7, 0.7]),
    "tapply": (vector([0.5, 1.5], {"dim": [2], "dimnames": (vector(["a", "b"]),)}), [0.5, 1.5]),
    "matrix": (vector([1, 2, 3, 4], {"dim": [2, 2]}), ["[1, 3]", "[2, 4]"]),
    "unknown class": (vector([0.5, 1.5], {"class": ["units", "AsIs"]}), [0.5, 1.5]),
    "addNA": (vector([1, 2], {"levels": ["a", None], "class": ["factor"]}), ["a"]),
    "whole days": (vector([19_000, 19_001], {"class": ["IDate", "Date"]}), DAYS),
    "far date": (vector([2_932_896.0, np.nan], {"class": ["Date"]}), [pd.Timestamp("9999-12-31")]),
    "POSIXlt": (
        vector(tuple(map(vector, CLOCK.values())), {"names": [*CLOCK], "class": ["POSIXlt"]}),
        DAYS,
    ),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_stays_on_its_rows(read, name):
    column, expected = COLUMNS[name]
    table = read(rds(column))
    assert table["id"].tolist() == [1, 2]
    assert table["x"].dropna().tolist() == expected


def test_text_is_in_the_declared_encoding_unless_another_is_given(read):
    words = vector([word.encode("cp1251") for word in ("да", "нет")])
    assert read(rds(words, b"CP1251"))["x"].tolist() == ["да", "нет"]
    assert read(rds(words), encoding="cp1251")["x"].tolist() == ["да", "нет"]
    with pytest.raises(RLInferError, match="--encoding"), pytest.warns(match="decoding"):
        read(rds(words))


def test_an_infinite_date_is_missing_and_matters_only_if_it_is_asked_for(read):
    contents = rds(vector([19_000.0, -np.inf], {"class": ["Date"]}))
    assert list(read(contents, columns=["id"])) == ["id"]
    with pytest.warns(RLInferWarning, match="1 infinite date"):
        assert read(contents)["x"].tolist() == [DAYS[0], pd.NaT]


def test_times_keep_their_zone_and_say_if_they_have_none(read):
    def times(zone):
        about = {"class": ["POSIXct", "POSIXt"], "tzone": [zone]}
        return read(rds(vector([0.0, 3600.0], about)))["x"]

    assert times("Asia/Tokyo").dt.hour.tolist() == [9, 10]
    with pytest.warns(RLInferWarning, match="hours are those of UTC"):
        assert times("").dt.hour.tolist() == [0, 1]


def test_an_environment_among_the_attributes_is_passed_over(read):
    environment = integers(4, 0, 253) + END * 3
    assert read(rds(vector([3, 4]), made_by=environment))["x"].tolist() == [3, 4]


def test_what_cannot_be_parsed_is_to_be_saved_again(read):
    unevaluated_promise = integers(0x405, 253, 252) + vector([1])
    with pytest.raises(RLInferError, match=r"write\.csv"):
        read(rds(vector([3, 4]), made_by=unevaluated_promise))

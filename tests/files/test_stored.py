"""Stata, SAS, SPSS, R and Arrow files: their labels, codes, ids and dates."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from rlinfer import RLInferError, read_table

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(params=["Stata", "SPSS"])
def labelled(request, tmp_path):
    """Save codes with their labels, and read the table back."""

    def labelled(codes, labels, **options):
        table, path = pd.DataFrame({"x": codes}), tmp_path / "table"
        if request.param == "Stata":
            table.to_stata(path, write_index=False, value_labels={"x": labels})
        else:
            pyreadstat.write_sav(table, path, variable_value_labels={"x": labels})
        return read_table(path, **options)

    return labelled


def test_labels_become_categories_that_remember_their_codes(labelled):
    table = labelled([12, 0, 4], {0: "start", 4: "month", 8: "unused", 12: "end"})
    assert table["x"].tolist() == ["end", "start", "month"]
    assert list(table["x"].cat.categories) == ["start", "month", "end"]
    assert table.attrs["codes"] == {"x": {"start": 0, "month": 4, "end": 12}}


def test_two_codes_with_one_label_stay_apart(labelled):
    table = labelled([0, 1, 2], {0: "early", 1: "late", 2: "late"})
    assert table["x"].tolist() == ["early", "late (1)", "late (2)"]


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        (range(11), {0: "none", 10: "worst"}),
        (range(1, 6), {1: "never", 3: "at times", 5: "always"}),
        (range(-3, 4), {-3: "disagree", 3: "agree"}),
        ([0, 35, 60, 100], {0: "none", 100: "worst"}),
    ],
)
def test_a_scale_with_some_labels_keeps_its_numbers(labelled, codes, labels):
    assert labelled(list(codes), labels)["x"].tolist() == list(codes)


@pytest.mark.parametrize(("code", "label"), [(99, "keine Angabe"), (-9, "n.d."), (6, "Refused")])
def test_a_code_for_no_answer_never_becomes_a_number(labelled, code, label):
    codes, labels = [1, 2, 3, 4, 5, code], {1: "never", 5: "always", code: label}
    assert labelled(codes, labels)["x"].tolist() == [*"12345", label]
    np.testing.assert_array_equal(
        labelled(codes, labels, na_values=label)["x"], [1, 2, 3, 4, 5, np.nan]
    )


def test_groups_with_one_label_lacking_keep_the_others(labelled):
    assert labelled([1, 2, 3], {1: "drug", 2: "placebo"})["x"].tolist() == ["drug", "placebo", "3"]


@pytest.mark.parametrize("options", [{}, {"compress": True}, {"row_compress": True}])
def test_spss(tmp_path, options):
    table = pd.DataFrame(
        {"id": ["007", "7"], "day": pd.to_datetime(["2024-01-05", "2024-02-01"]), "x": [1.5, 99]}
    )
    path = tmp_path / "table.sav"
    pyreadstat.write_sav(table, path, missing_ranges={"x": [99]}, **options)
    expected = table.assign(x=[1.5, np.nan])
    pd.testing.assert_frame_equal(read_table(path), expected, check_dtype=False)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(RLInferError, match="cut short"):
        read_table(path)


def test_the_size_limit_applies_to_compressed_spss(tmp_path):
    table, path = pd.DataFrame({"x": np.zeros(10_000)}), tmp_path / "table.zsav"
    pyreadstat.write_sav(table, path, compress=True)
    with pytest.raises(RLInferError, match="limit of 20,000 bytes"):
        read_table(path, max_bytes=20_000)


def test_version_8_of_sas_transport(tmp_path):
    table, path = pd.DataFrame({"a_long_name": [0, 1.5], "id": ["007", "7"]}), tmp_path / "t.xpt"
    pyreadstat.write_xport(table, path, file_format_version=8)
    assert read_table(path).to_dict("list") == table.to_dict("list")


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [("visits.rds", {}), ("with_a_model.rda", {}), ("two_tables.rda", {"sheet": "visits"})],
)
def test_r(name, options):
    """The samples are three invented rows, saved by R with the classes of haven and bit64."""
    pytest.importorskip("rdata")
    table = read_table(SAMPLES / name, **options)
    assert {name: column.dropna().tolist() for name, column in table.items()} == {
        "patient": ["007", "007"],
        "id": [2**60 + 1, 2**60 + 2],
        "visit": [1, 2],
        "n": [1, 2, 3],
        "day": list(pd.to_datetime(["2024-01-05", "2024-01-15"])),
        "seen": list(pd.to_datetime(["2024-01-05 08:00", "2024-07-05 07:00"], utc=True)),
        "glucose": [1234.5, 0],
        "arm": ["Low dose", "Café"],
        "fasting": [True, False],
        "gap": [1, 2],
        "wave": ["First", "Last"],
        "pain": [0, 4],
    }
    assert list(table["arm"].cat.categories) == ["Low dose", "Café"]
    assert table.attrs["codes"] == {"wave": {"First": 0, "Last": 5}}


def test_r_files_that_are_refused(read):
    pytest.importorskip("rdata")
    with pytest.raises(RLInferError, match=r"'visits', 'codes'.*--sheet"):
        read_table(SAMPLES / "two_tables.rda")
    with pytest.raises(RLInferError, match="cut short"):
        read((SAMPLES / "visits.rds").read_bytes()[:-30])


@pytest.mark.parametrize("module", ["parquet", "feather"])
def test_arrow_keeps_long_ids_beside_a_null_and_text_that_is_equal_as_numbers(read, module):
    pyarrow, engine = pytest.importorskip("pyarrow"), pytest.importorskip(f"pyarrow.{module}")
    columns = {"id": [2**60 + 1, 2**60 + 2, None], "site": ["1.1", "1.10", "1.2"]}
    file = io.BytesIO()
    (engine.write_table if module == "parquet" else engine.write_feather)(
        pyarrow.table(columns), file
    )
    table = read(file.getvalue())
    assert table["id"].dropna().tolist() == columns["id"][:2]
    assert table["site"].tolist() == columns["site"]


@pytest.mark.parametrize("writer", ["to_parquet", "to_feather", "to_stata", "to_csv"])
def test_named_missing_values_apply_in_every_format(tmp_path, writer):
    pytest.importorskip("pyarrow")
    table = pd.DataFrame(
        {"x": [1.5, -99, 2], "n": [1, -99, 2], "g": pd.Categorical(["a", "refused", "b"])}
    )
    getattr(pd.concat([table] * 30, ignore_index=True), writer)(tmp_path / "table")
    read = read_table(tmp_path / "table", columns=list(table), na_values=[-99, "refused"])
    assert read.isna().sum().tolist() == [30, 30, 30]
    assert read.iloc[[0, 2]].to_numpy().tolist() == [[1.5, 1, "a"], [2, 2, "b"]]


def test_a_labelled_code_may_be_named_as_missing(labelled):
    read = labelled([1, 9, 2], {1: "low", 2: "high", 9: "refused"}, na_values=9)["x"]
    assert read.cat.codes.tolist() == [0, -1, 1]


def test_long_ids_stay_exact_beside_a_named_missing_value(tmp_path):
    pytest.importorskip("pyarrow")
    pd.DataFrame({"id": [2**60 + 1, -1]}).to_parquet(tmp_path / "table")
    assert read_table(tmp_path / "table", na_values=-1)["id"].dropna().tolist() == [2**60 + 1]


def transport(tmp_path, columns, name="A"):
    path = tmp_path / "made.xpt"
    pyreadstat.write_xport(pd.DataFrame(columns), path, file_format_version=5, table_name=name)
    return path.read_bytes()


def test_the_last_rows_of_a_transport_file_may_end_in_blanks(tmp_path, read):
    table = read(
        transport(tmp_path, {"id": [0.0, 1, 2, 3], "note": ["withdrew early", "", "", ""]})
    )
    assert table["id"].tolist() == [0, 1, 2, 3]
    assert table["note"].count() == 1


def test_the_tables_of_a_transport_file_stay_apart(tmp_path, read):
    first = transport(tmp_path, {"id": [1.0, 2]})
    both = first + transport(tmp_path, {"y": [5.0, 6, 7]}, "B")[240:]
    assert read(both, sheet="A").to_dict("list") == {"id": [1, 2]}
    assert read(both, sheet="B").to_dict("list") == {"y": [5, 6, 7]}
    with pytest.raises(RLInferError, match=r"'A', 'B'.*--sheet"):
        read(both)


@pytest.mark.parametrize(
    ("word", "encoding", "given"),
    [("Café", "utf-8", None), ("Café’", "cp1252", None), ("Кофе", "cp1251", "cp1251")],
)
def test_the_text_of_a_transport_file(tmp_path, read, word, encoding, given):
    contents = transport(tmp_path, {"id": [1.0], "x": ["placeholder"]})
    contents = contents.replace(b"placeholder", word.encode(encoding).ljust(11))
    assert read(contents, encoding=given)["x"].tolist() == [word]


def test_a_sas_file_is_read_in_the_encoding_that_it_declares(read):
    contents = bytearray(gzip.decompress((SAMPLES / "visits.sas7bdat.gz").read_bytes()))
    assert read(bytes(contents))["arm"][1] == "Café"
    contents[70] = 61  # SAS's number for Windows-1251
    contents = contents.replace("Café".encode(), "Кофей".encode("cp1251"))
    assert read(bytes(contents))["arm"][1] == "Кофей"


def test_an_old_stata_file_takes_an_encoding(read):
    pd.DataFrame({"x": ["word"]}).to_stata(file := io.BytesIO(), write_index=False, version=114)
    contents = file.getvalue().replace(b"word", "Кофе".encode("cp1251"))
    assert read(contents, encoding="cp1251")["x"].tolist() == ["Кофе"]


@pytest.mark.parametrize(
    ("display", "count", "moment"),
    [
        ("%td", -1, "1959-12-31"),
        ("%tdDD/NN/CCYY", 22_000, "2020-03-26"),
        ("%d", 22_000, "2020-03-26"),
        ("%tc", 1.9e12 + 500, "2020-03-16 17:46:40.5"),
        ("%tm", 719, "2019-12-01"),
        ("%-tq", 239, "2019-10-01"),
        ("%th", 119, "2019-07-01"),
        ("%ty", 2019, "2019-01-01"),
    ],
)
def test_the_dates_of_stata(tmp_path, display, count, moment):
    path = tmp_path / "table.dta"
    pyreadstat.write_dta(pd.DataFrame({"t": [count, np.nan]}), path, variable_format={"t": display})
    assert read_table(path)["t"].tolist() == [pd.Timestamp(moment), pd.NaT]


@pytest.mark.parametrize("display", ["TIME8", "TIME11.2", "DTIME11"])
def test_the_durations_of_spss_do_not_wrap(tmp_path, display):
    hours = pd.Series([np.nan, 6, 30, 54.5])
    path = tmp_path / "table.sav"
    table = pd.DataFrame({"id": range(4), "stay": 3600 * hours})
    pyreadstat.write_sav(table, path, variable_format={"stay": display})
    np.testing.assert_array_equal(read_table(path)["stay"] / pd.Timedelta(hours=1), hours)


def test_binary_ids_stay_apart_and_binary_text_is_text(tmp_path):
    pytest.importorskip("pyarrow")
    columns = {"id": [b"\x81", b"\0\1", b"\1\0", None], "arm": [b"a", "é".encode(), None, b"a"]}
    pd.DataFrame(columns).to_parquet(tmp_path / "table")
    table = read_table(tmp_path / "table")
    assert table["id"].dropna().tolist() == ["0x81", "0x0001", "0x0100"]
    assert table["arm"].dropna().tolist() == ["a", "é", "a"]


def test_a_stata_file_that_is_cut_among_its_labels_is_refused(read):
    file = io.BytesIO()
    pd.DataFrame({"x": pd.Categorical(["low", "high"])}).to_stata(file, version=118)
    with pytest.raises(RLInferError, match="cut short"):
        read(file.getvalue()[:-40])

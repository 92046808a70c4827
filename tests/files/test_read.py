"""One table, saved in many ways, and files that must be refused."""

import bz2
import csv
import gzip
import io
import lzma
import re
import sys
import tarfile
import tracemalloc
import unicodedata
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from rlinfer import RLInferError, RLInferWarning
from rlinfer.files import read_table

CLEAN = """patient,visit,day,glucose,arm,fasting
007,1,2024-01-05,1234.5,Low dose,True
007,2,2024-01-15,-98.25,Café,False
7,1,2024-02-03,,Low dose,True
"""
EXPECTED = pd.DataFrame(
    {
        "patient": ["007", "007", "7"],
        "visit": [1, 2, 1],
        "day": pd.to_datetime(["2024-01-05", "2024-01-15", "2024-02-03"]).as_unit("us"),
        "glucose": [1234.5, -98.25, np.nan],
        "arm": ["Low dose", "Café", "Low dose"],
        "fasting": [True, False, True],
    }
)
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def assert_clean(table):
    assert_frame_equal(table.assign(day=table["day"].dt.as_unit("us")), EXPECTED)


def quoted(text, separator=","):
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_ALL, delimiter=separator)
    writer.writerows(csv.reader(io.StringIO(text)))
    return output.getvalue()


def numbered(text):
    return "".join(f'"{number}",{line}\n' for number, line in enumerate(text.splitlines(), 1))


def zipped(**members):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return output.getvalue()


def tarred(contents):
    output, member = io.BytesIO(), tarfile.TarInfo("table.csv")
    member.size = len(contents)
    with tarfile.open(fileobj=output, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(contents))
    return output.getvalue()


def saved(method, table=EXPECTED, **options):
    output = io.BytesIO()
    getattr(table, method)(output, **options)
    return output.getvalue()


def workbook(**sheets):
    openpyxl = pytest.importorskip("openpyxl")
    book, output = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(output)
    return output.getvalue()


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": quoted(CLEAN, " "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "accounting": CLEAN.replace("-98.25", "(98.25)"),
    "typeset minus": CLEAN.replace("-98", "−98"),
    "all quoted": quoted(CLEAN),
    "padded": CLEAN.replace(",", " , "),
    "space before quotes": quoted(CLEAN).replace(",", ", "),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252") + b"\x1a",
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "invisible": CLEAN.replace("Low dose", "Low\xa0 dose\u200b", 1).replace("Café", "Café\0"),
    "titles": "Visits, spring\nExported,2024-03-01\n\n" + CLEAN,
    "padded title": "Visits,,,,,\n,,,,,\n" + CLEAN,
    "group names": "Who,When,When,What,What,What\n" + CLEAN,
    "comments": "# one, two, three, four, five, six\n" + CLEAN + "# end\n",
    "savetxt": "# " + CLEAN,
    "write.table, spaces": quoted(f"{HEADER}\n{numbered(BODY)}", " "),
    "fence": f"```csv\n{CLEAN}```\n",
    "declared": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("True\n", "True\n\n  \n") + ",,,,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "last separator": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "write.csv": f'"",{HEADER}\n' + numbered(BODY).replace(",,", ",NA,").replace("rue", "RUE"),
    "write.table": f"{HEADER}\n{numbered(BODY)}",
    "sas": CLEAN.replace(",,", ",.,"),
    "yes": CLEAN.replace("True", "Yes", 1).replace("True", "YES").replace("False", "no"),
    "whole with point": CLEAN.replace(",1,", ",1.0,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(**{"table.csv": CLEAN, "__MACOSX/._table.csv": "x"}),
    "tar": tarred(CLEAN.encode()),
    "gzip in zip": zipped(**{"table.csv.gz": gzip.compress(CLEAN.encode())}),
    "json lines": EXPECTED.to_json(orient="records", lines=True, date_format="iso"),
    "json array": EXPECTED.to_json(orient="records", date_format="iso", indent=1),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, name):
    assert_clean(read(SAME[name]))


@pytest.mark.parametrize(
    ("method", "engine"),
    [("to_excel", "openpyxl"), ("to_parquet", "pyarrow"), ("to_feather", "pyarrow")],
)
def test_stored_formats_are_known_by_their_contents(read, method, engine):
    pytest.importorskip(engine)
    assert_clean(read(saved(method)))
    assert_clean(read(gzip.compress(saved(method))))
    with pytest.raises(RLInferError, match="cut short"):
        read(saved(method)[:-200])


@pytest.mark.parametrize("version", [114, 118])
def test_stata(read, version):
    stored = EXPECTED.assign(
        glucose=EXPECTED["glucose"].astype("float32"),
        fasting=pd.Categorical(["yes", "no", "yes"]),
    )
    contents = saved("to_stata", stored, write_index=False, version=version)
    assert_clean(read(contents))
    with pytest.raises(RLInferError, match="cut short"):
        read(contents[: len(contents) // 2])


def test_single_precision_keeps_the_digits_that_were_typed(read):
    stored = pd.DataFrame({"x": np.float32([0.1, 0.7])})
    assert read(saved("to_stata", stored, write_index=False))["x"].tolist() == [0.1, 0.7]


@pytest.mark.parametrize("name", ["visits.xpt", "visits.sas7bdat.gz"])
def test_sas(read, name):
    """The samples are three invented rows, written by pyreadstat."""
    contents = (Path(__file__).parent / "samples" / name).read_bytes()
    table = read(contents)
    assert table["patient"].tolist() == ["007", "007", "012"]
    assert table["visit"].tolist() == [0, 1, 0]
    np.testing.assert_array_equal(table["glucose"], [1234.5, np.nan, 0])
    with pytest.raises(RLInferError, match="cut short"):
        read(contents[:-30])


def test_parquet_keeps_a_named_index_and_the_order_of_categories(read):
    pytest.importorskip("pyarrow")
    stored = EXPECTED.assign(arm=pd.Categorical(EXPECTED["arm"], ["Low dose", "Café"]))
    table = read(saved("to_parquet", stored.set_index("patient")), separator=";")
    assert table["patient"].tolist() == ["007", "007", "7"]
    assert list(table["arm"].cat.categories) == ["Low dose", "Café"]


def test_the_table_is_found_in_a_workbook(read):
    rows = [[None, *row] for row in csv.reader(io.StringIO(EUROPEAN), delimiter=";")]
    assert_clean(read(workbook(Notes=[["Exported on Monday"]], Data=[["Title"], [], *rows])))
    both = workbook(Codes=[["name", "meaning"], ["a", "b"]], Data=rows)
    with pytest.raises(RLInferError, match=r"'Codes', 'Data'.*--sheet"):
        read(both)
    assert_clean(read(both, sheet="data"))


def test_a_stored_number_is_never_taken_for_thousands(read):
    table = read(workbook(Data=[["a", "b"], [1.234, 1.234], [2.345, "0,5"]]))
    assert table.to_numpy().tolist() == [[1.234, 1.234], [2.345, 0.5]]


def test_dates_that_a_spreadsheet_may_have_swapped_raise_a_warning(read):
    rows = [["id", "day"], [1, pd.Timestamp("2024-12-01")], [1, "13/01/2024"]]
    with pytest.warns(RLInferWarning, match="swapped"):
        read(workbook(Data=rows))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN + "Total,4,,1136.25,,\n", "totals or footnotes from line 5"),
        (CLEAN + "\nSource: the clinic\n", "totals or footnotes from line 6"),
        (f"{HEADER}\n,-,,mg/dL,,\n{BODY}", "line 2 .* holds units"),
        (CLEAN.replace(",,", ",#DIV/0!,"), "1 spreadsheet error .*line 4"),
        (CLEAN.replace(",,Low", ",,LOW"), "'LOW dose' on line 4 differs"),
    ],
)
def test_a_guess_gives_the_clean_table_and_a_warning(read, contents, message):
    with pytest.warns(RLInferWarning, match=message):
        assert_clean(read(contents))


def test_decisions_are_noted(read):
    notes = " ".join(read(("Visits\n" + CLEAN + ",,,,,\n").encode("cp1252")).attrs["notes"])
    assert all(word in notes for word in ("Windows-1252", "'Visits'", "1 empty row"))
    assert read(CLEAN).attrs["notes"] == []


def test_columns_are_found_in_any_spelling_and_the_rest_are_not_judged(read):
    contents = "Patient ID, GLUCOSE ,seen\n1,5.5,01/02/2024\n"
    table = read(contents, columns=["glucose", "patient_id"])
    assert table.to_dict("list") == {"glucose": [5.5], "patient_id": [1]}
    with pytest.raises(RLInferError, match="Did you mean `GLUCOSE`"):
        read(contents, columns=["glucoze"])


REFUSED = {
    "empty": (b"", "is empty"),
    "blank": (b"\xef\xbb\xbf \n\n", "is empty"),
    "header alone": (HEADER, "no rows of data"),
    "no header": ("1,2,3.5\n4,5,6.5\n", "no line of column names"),
    "no header, words": ("p1,low,home,3.5\np2,low,work,6.5\n", "no line of column names"),
    "binary": (np.random.default_rng(0).bytes(5000), "binary"),
    "zeros": (CLEAN.encode()[:60] + bytes(20) + CLEAN.encode()[80:], "line 2 holds binary"),
    "cut short": (CLEAN[:-16], "line 4 has 3 fields.*cut short"),
    "cut in quotes": (quoted(CLEAN)[:-5], "quotation mark on line 4"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-20], "cut short"),
    "cut utf-16": (CLEAN.encode("utf-16")[:-1], "cut short"),
    "cut json": (SAME["json lines"][:-20], "line 3 is not complete JSON"),
    "short row": (CLEAN.replace(",False", ""), "line 3 has 5 fields, but the header has 6"),
    "long row": (CLEAN.replace("Café", "Café, noir"), "line 3 has 7 fields"),
    "long and short": (
        CLEAN.replace("dose,True\n0", "dose,True,x\n0").replace(",False", ""),
        "line 2",
    ),
    "long first and short": ("id,x\np,1,2\nq\n", "line 2 has 3 fields"),
    "short between spaces": ("id x y\n1  2.5\n2  3.5\n", "line 2 has 2 fields"),
    "no usual encoding": (b"id,x\n1,\x81\n", "line 2 .*--encoding"),
    "utf-16 unmarked": (CLEAN.encode("utf-16-le"), "no byte-order mark.*--encoding"),
    "all rows long": ("id,x\n1,0,5\n1,0,7\n", "line 2 has 3 fields"),
    "repeated name": (CLEAN.replace("arm", "visit "), "repeats the column name 'visit'"),
    "repeated header": (CLEAN + "\ufeff" + CLEAN, "line 5 repeats the header"),
    "two files": (zipped(a=CLEAN, b=CLEAN), "holds 2 files"),
    "web page": ("<!DOCTYPE html><html></html>", "web page"),
    "arrays": ("[[1, 2]]", "JSON objects"),
    "deep json": ("[" * 100_000, "not complete JSON"),
    "spss": (b"$FL2@(#) SPSS", "SPSS"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(read, name):
    contents, message = REFUSED[name]
    with pytest.raises(RLInferError, match=rf"table\.csv`: .*{message}"):
        read(contents)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    (tmp_path / "visits.csv").write_text(CLEAN, encoding="utf-8")
    with pytest.raises(RLInferError, match=r"no such file. Did you mean `visits\.csv`"):
        read_table(tmp_path / "visit.csv")
    with pytest.raises(RLInferError, match="a folder"):
        read_table(tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda contents: zipped(a=contents)])
def test_the_size_limit_applies_after_decompression(read, pack):
    with pytest.raises(RLInferError, match="limit of 5,000 bytes"):
        read(pack((CLEAN + BODY * 100).encode()), max_bytes=5000)


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "ab"},
        {"decimal": ";"},
        {"dayfirst": "yes"},
        {"date_format": "dd/mm"},
        {"encoding": "klingon"},
        {"header_line": 0},
        {"text": "nothing"},
    ],
)
def test_a_bad_option_is_named(read, options):
    with pytest.raises(RLInferError, match=next(iter(options))):
        read(CLEAN, **options)


def test_a_small_file_that_unpacks_past_the_limit_is_refused_in_little_memory(read):
    bomb = gzip.compress(bytes(1 << 24)) * 1000
    tracemalloc.start()
    try:
        with pytest.raises(RLInferError, match="limit of 20,000,000 bytes"):
            read(bomb, max_bytes=20_000_000)
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()


def test_zstandard(read):
    pyarrow = pytest.importorskip("pyarrow")
    assert_clean(read(pyarrow.compress(CLEAN.encode(), "zstd", asbytes=True)))


@pytest.mark.parametrize(
    "label", ["±°§", "ééé €", "“a”–", "Größe", "!!??", "≥5", "−x", "é charset=cp1252"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_a_tiny_file_is_not_taken_for_another_encoding(read, label, encoding):
    assert read(f"id,x\n1,{label}\n".encode(encoding))["x"][0] == label


@pytest.mark.parametrize("separator", ",;|\t")
def test_spaces_and_marks_inside_cells_are_not_taken_for_the_separator(read, separator):
    rows = [["Col 0", "dose (mg) 1"], *([f"2{day} Feb 2022 02:10 UTC", "a b"] for day in range(5))]
    assert read("\n".join(map(separator.join, rows))).shape == (5, 2)
    assert read("# a, b\nid t s a r\n1 0 1.5 1 2.5\n1 1 3.5 0 4.5\n").shape == (2, 5)
    assert list(read("dose (mg)\n1\n2\n")) == ["dose (mg)"]


def test_a_short_row_is_not_hidden_by_a_quoted_separator(read):
    rows = "".join(f'{row},"1,{row}00.5",a\n' for row in range(1, 10))
    for last in ('1,"1,000.5"', '1,2.5,"a,b"\n1,2.5'):
        with pytest.raises(RLInferError, match="has 2 fields"):
            read(f"id,x,y\n{rows}{last}\n")


@pytest.mark.parametrize("title", ["Report,Made on,3/20/21,By,Site A", "Report,By,Site A"])
def test_a_sparse_export_has_its_header_below_the_titles(read, title):
    names = ["Time", "Kind", "Level", *(f"Event {letter}" for letter in "abcdefg")]
    rows = [title, "Unit 7,1/1/01", ",".join(names), *(f"{t},1,{90 + t}" for t in range(40))]
    table = read("\n".join(row + "," * (9 - row.count(",")) for row in rows))
    assert (list(table), table["Level"].tolist()) == (names, list(range(90, 130)))


@pytest.mark.parametrize("count", [1, 2])
def test_the_questions_under_the_header_of_a_survey_are_skipped(read, count):
    wording = [["Who", "Day", "How are you,\ntoday?"], [f'{{"ImportId":"Q{k}"}}' for k in "123"]]
    output = io.StringIO()
    csv.writer(output).writerows([["id", "t", "mood"], *wording[:count], [1, 0, 5], [1, 1, 7]])
    with pytest.warns(RLInferWarning, match="Skipped line") as caught:
        assert read(output.getvalue()).to_numpy().tolist() == [[1, 0, 5], [1, 1, 7]]
    assert len(caught) == count


def test_a_repeated_name_matters_only_if_it_is_asked_for(read):
    contents = "id;x;id\n1;2;9\n"
    assert read(contents, columns=["x"]).to_dict("list") == {"x": [2]}
    with pytest.raises(RLInferError, match="repeats the column name 'id'"):
        read(contents, columns=["id"])


def test_options_settle_what_cannot_be_detected(read):
    assert read("id,x\n1,Кофе\n".encode("cp1251"), encoding="cp1251")["x"][0] == "Кофе"
    assert list(read("2023,2024\n1,2\n", header_line=1)) == ["2023", "2024"]
    assert read("a:b\n1:2\n", separator=":").to_numpy().tolist() == [[1, 2]]
    assert read("id x\n1 2,5\n", separator="space")["x"].tolist() == [2.5]
    assert_clean(read(CLEAN.encode("utf-16-be"), encoding="utf-16-be"))


def test_files_joined_in_two_encodings_raise_a_warning(read):
    with pytest.warns(RLInferWarning, match="Part of the text is UTF-8"):
        read(CLEAN.encode() + BODY.encode("cp1252"))


@pytest.mark.parametrize("separator", ",;\t|")
def test_rows_may_omit_their_empty_last_cells(read, separator):
    contents = "id,t,calm,tired\n1,0,3,4\n1,1\n1,2,5\n2,0,,6\n2,1\n".replace(",", separator)
    with pytest.warns(RLInferWarning, match="3 rows end early .first: line 3, with 2 of 4"):
        table = read(contents)
    assert table.fillna(-1)[["calm", "tired"]].to_numpy().T.tolist() == [
        [3, -1, 5, -1, -1],
        [4, -1, -1, 6, -1],
    ]
    with pytest.raises(RLInferError, match="line 3 has 2 fields"):
        read(contents + "2,2,7,\n".replace(",", separator))


def test_reading_leaves_the_filters_of_warnings_alone(read, monkeypatch):
    """`catch_warnings` is not safe in threads: two that overlap leave their filters behind."""
    callers = set()
    enter = warnings.catch_warnings.__enter__

    def noted(self):
        callers.add(sys._getframe(1).f_globals["__name__"].split(".")[0])
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", noted)
    for contents in (CLEAN, saved("to_excel"), saved("to_stata", write_index=False)):
        read(contents)
    assert "rlinfer" not in callers


@pytest.mark.filterwarnings("error")
def test_a_stray_word_far_down_raises_no_warning_of_pandas(read):
    table = read("id,x\n" + "1,2\n" * 300_000 + "1,high\n")
    assert table["x"].iloc[[0, -1]].tolist() == ["2", "high"]

"""The type and the values that each column gets."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rlinfer as rl
from rlinfer import RLInferError, RLInferWarning


@pytest.fixture
def column(read):
    def column(cells, separator=";", **options):
        rows = (f'{number}{separator}"{cell}"\n' for number, cell in enumerate(cells))
        return read(f"id{separator}x\n" + "".join(rows), **options)["x"]

    return column


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%m-%Y",
        "%m/%d/%y",
        "%d.%m.%y",
        "%d %b %Y",
        "%d-%b-%y",
        "%d%b%Y",
        "%B %d, %Y",
        "%A, %d %B %Y",
        "%Y年%m月%d日",
    ],
)
@pytest.mark.parametrize("clock", ["", " %H:%M", " %I:%M:%S %p", "T%H:%M:%S.%f"])
def test_dates_in_their_usual_spellings(column, spelling, clock):
    times = pd.to_datetime(["2024-05-02 14:30", "2024-01-31 00:05", "2023-09-01 12:00"])
    expected = times if clock else times.normalize()
    assert column([time.strftime(spelling + clock) for time in times]).tolist() == list(expected)


def test_spellings_may_mix_within_a_column(column):
    cells = ["2/1/2024", "31/01/2024 8:05", "1st Sept 2024", "05JAN2024:10:00:00", "2024-03-04"]
    expected = ["2024-01-02", "2024-01-31 8:05", "2024-09-01", "2024-01-05 10:00", "2024-03-04"]
    assert column(cells).tolist() == list(map(pd.Timestamp, expected))


def test_several_offsets_become_utc_with_a_warning(column):
    cells = ["2024-03-31T01:30:00+01:00", "2024-03-31T03:30:00+02:00", "2024-03-31T02:30Z"]
    with pytest.warns(RLInferWarning, match="several offsets or zones, so its times are in UTC"):
        times = column(cells)
    assert times.tolist() == list(pd.date_range("2024-03-31 00:30", periods=3, freq="h", tz="UTC"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("zone", "utc_hours"),
    [
        ("-06:00", [15, 15]),
        ("+0530", [3, 3]),
        ("+02", [7, 7]),
        ("Z", [9, 9]),
        (" PST", [17, 17]),
        (" Europe/Paris", [8, 7]),
    ],
)
def test_one_offset_or_zone_keeps_the_hour_in_the_file(column, zone, utc_hours):
    times = column([f"2024-01-31 09:00:00{zone}", f"2024-07-31 09:00:00{zone}"])
    assert times.dt.hour.tolist() == [9, 9]
    assert times.dt.tz_convert("UTC").dt.hour.tolist() == utc_hours


@pytest.mark.parametrize("word", ["today", "now"])
@pytest.mark.parametrize("date", ["2024-01-31", "31/01/2024"])
@pytest.mark.parametrize("options", [{}, {"date_format": "%d/%m/%Y"}])
def test_a_word_is_not_the_time_of_reading(column, date, word, options):
    assert column([date] * 300 + [word], **options).iloc[-1] == word


@pytest.mark.parametrize("spelling", ["31/12/{}", "31-Dec-{}"])
def test_years_of_two_digits_run_on_across_1969(column, spelling):
    with pytest.warns(RLInferWarning, match="was read as in 1967"):
        dates = column(map(spelling.format, ["67", "68", "69", "99", "05"]))
    assert dates.dt.year.tolist() == [1967, 1968, 1969, 1999, 2005]


@pytest.mark.filterwarnings("error")
def test_years_of_four_digits_are_never_doubted(column):
    assert column(["31/12/1950", "31/12/2150", "31/12/99"]).dt.year.tolist() == [1950, 2150, 1999]


def test_day_or_month_first_is_never_guessed(column, read):
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(RLInferError, match=r"'01/02/2024' on line 3 is ambiguous.*dayfirst=True"):
        column(cells)
    assert column(cells, dayfirst=True)[1] == pd.Timestamp("2024-02-01")
    assert column(cells, dayfirst=False)[1] == pd.Timestamp("2024-01-02")
    settled = read("a,b\n01/02/2024,13/02/2024\n", columns=["a"])
    assert settled["a"][0] == pd.Timestamp("2024-02-01")
    with pytest.raises(RLInferError, match="is not a date when read"):
        column(["13/01/2024", "14/01/2024", "01/13/2024"])
    with pytest.raises(RLInferError, match="date_format"):
        column(["24-01-31", "24-02-15"])
    assert column(["24-01-31"], date_format="%y-%m-%d")[0] == pd.Timestamp("2024-01-31")
    assert column(["20240131"], date_format="%Y%m%d")[0] == pd.Timestamp("2024-01-31")


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_a_thousands_mark_is_never_guessed(column, cell, separator):
    with pytest.raises(RLInferError, match=f"'{cell}' on line 3 is ambiguous.*--decimal"):
        column(["987", cell], separator)
    assert column([cell], separator, decimal=cell[1])[0] == 1.234
    assert column([cell], separator, decimal=",."[cell[1] == ","])[0] == 1234


def test_other_cells_settle_a_thousands_mark(read):
    assert read("a;b\n1.234;0,5\n")["a"][0] == 1234
    assert read("a;b\n1,234;0,5\n")["a"][0] == 1.234
    assert read('a,b\n"1,234",0.5\n')["a"][0] == 1234
    assert read("a,b\n1.234,1\n")["a"][0] == 1.234


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("7", "007", ["7", "007"]),
        ("007", "7", ["007", "7"]),
        ("1", "1,5", [1, 1.5]),
        ("0,5", "1.234,5", [0.5, 1234.5]),
        ("0,5", "about 1", ["0.5", "about 1"]),
        ("1.234,5", "12.345.678", [1234.5, 12345678]),
        ("2024-01-01", "31/01/2024", list(pd.to_datetime(["2024-01-01", "2024-01-31"]))),
        ("yes", "maybe", ["yes", "maybe"]),
    ],
)
def test_a_cell_far_down_counts_as_much_as_the_first(column, early, late, expected):
    assert column([early] * 400 + [late]).iloc[[0, -1]].tolist() == expected


def test_a_negative_code_does_not_merge_padded_ids(column):
    assert column(["007", "7", "-1"]).tolist() == ["007", "7", "-1"]
    assert column(["07", "12", "-03"]).tolist() == [7, 12, -3]


def test_two_json_fields_are_not_one_column(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text('{"a": {"b": 1}}\n{"a": {"b": 2}, "a.b": 3}\n')
    with pytest.raises(rl.RLInferError, match=r"record 2 has two fields.*`a\.b`"):
        rl.read_table(path)


@pytest.mark.parametrize("late", ["1.5", "0.123", "1234.567"])
def test_two_decimal_marks_in_a_column_are_refused(column, late):
    with pytest.raises(RLInferError, match="does not fit the decimal mark"):
        column(["1.234,5"] * 400 + [late])


def test_a_late_thousands_point_is_not_taken_for_a_decimal_point(column):
    with pytest.raises(RLInferError, match="line 402 is ambiguous"):
        column(["987"] * 400 + ["1.234"])


@pytest.mark.parametrize("separator", ",;")
def test_long_ids_keep_every_digit(column, separator):
    ids = [2**60 + 1, 2**60 + 2]
    assert column([*ids, ""], separator).dropna().tolist() == ids
    assert column([10**25 + 1, 10**25], separator).tolist() == [str(10**25 + 1), str(10**25)]


@pytest.mark.parametrize(
    "cells",
    [
        ["None", "Low"],
        ["none", "1", "2"],
        ["F", "F"],
        ["1.2.10", "1.3.10"],
        ["5%", "7"],
        ["10²", "a"],
    ],
)
def test_labels_that_resemble_something_else_stay(column, cells):
    assert column(cells).tolist() == cells


def test_missing_values(column):
    assert column(["1.5", "NA", ".", ".a", "n/a", "NULL"]).count() == 1
    assert column([*range(8), "-", "None"]).count() == 8
    assert column(["T", "F", "NA"]).tolist() == [True, False, pd.NA]
    assert column(["NA", "EU"], na_values=[]).tolist() == ["NA", "EU"]
    assert column([1, -99], na_values=[-99]).count() == 1


def test_percentages_and_money(column):
    assert column(["12.5%", "5 %"]).tolist() == [0.125, 0.05]
    assert column(["$1,200.50", "-$3"]).tolist() == [1200.5, -3]


def test_amounts_in_one_unit_are_numbers(column):
    amounts = [f"{number},5 mg/dL" for number in range(8)]
    assert column(amounts).tolist() == [number + 0.5 for number in range(8)]
    assert column(["5 mg", "10 mg"]).tolist() == ["5 mg", "10 mg"]
    with pytest.warns(RLInferWarning, match="'6 mmol/L' on line 10 is not in mg/dL"):
        assert column([*amounts, "6 mmol/L"])[0] == "0,5 mg/dL"


def test_ids_that_differ_in_case_stay_apart(column):
    ids = [f"a{number}" for number in range(30)] + ["A1"]
    with pytest.warns(RLInferWarning, match="kept apart"):
        assert column(ids).tolist() == ids
    assert column(["AA", "Aa", "1.10"], text="X").tolist() == ["AA", "Aa", "1.10"]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('xz,;"\n', max_size=6), min_size=1, max_size=12),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_quoted_cells_survive(read, cells, quoting):
    output = io.StringIO()
    rows = [[index, f"<{cell}>", f"0{index}"] for index, cell in enumerate(cells)]
    csv.writer(output, quoting=quoting).writerows([["a", "b", "c"], *rows])
    expected = [[index, " ".join(cell.split()), code] for index, cell, code in rows]
    assert read(output.getvalue()).to_numpy().tolist() == expected


def test_each_column_of_codes_is_found_wherever_it_first_shows(read):
    table = read("a,b,c\n" + '01,1,2\n"02",1,2\n' * 10 + ',07,2\n"",1,"08"\n')
    assert table.iloc[-2:, 1:].to_numpy().tolist() == [["07", "2"], ["1", "08"]]


def test_a_stray_quotation_mark_does_not_join_rows(read):
    assert read('id,size\n1,5" disk\n2,3" disk\n')["size"].tolist() == ['5" disk', '3" disk']


@pytest.mark.parametrize(
    ("zone", "hour"),
    [("CET", 11), ("CEST", 10), ("EDT", 16), ("UTC", 12), ("Europe/Paris", 10), ("Asia/Tokyo", 3)],
)
@pytest.mark.parametrize("stamp", ["2024-07-31 12:00:00", "31/07/2024 12:00 PM"])
def test_the_name_of_a_zone_gives_the_moment(column, stamp, zone, hour):
    assert column([f"{stamp} {zone}"])[0] == pd.Timestamp(2024, 7, 31, hour, tz="UTC")


@pytest.mark.parametrize("late", ["1,5", "12,34", "0,123", "1234,567"])
def test_a_late_decimal_comma_is_not_taken_for_a_thousands_mark(column, late):
    with pytest.raises(RLInferError, match="does not fit the decimal mark"):
        column([*(f"1,{number}.5" for number in range(100, 500)), late], ",")


def test_ids_that_are_equal_as_numbers_raise_a_warning(column):
    ids = [f"1.{number}" for number in range(1, 12) for _ in range(40)]
    with pytest.warns(RLInferWarning, match=r"'1\.10' on line 362 .*text='x'"):
        column(ids, ",")
    assert column(ids, ",", text="x").nunique() == 11


def test_a_format_of_digits_leaves_shorter_numbers_alone(read, column):
    table = read("id,day\n100111,20240131\n100112,20240201\n", date_format="%Y%m%d")
    assert table["id"].tolist() == [100111, 100112]
    assert table["day"].tolist() == list(pd.date_range("2024-01-31", periods=2))
    cells = ["20240131", "20240201", "202411"]
    assert column(cells, date_format="%Y%m%d").tolist() == cells


@pytest.mark.parametrize("clock", ["", " 10:30", "T10:30:15", " 10:30:15.250"])
def test_a_partial_date_far_down_is_not_given_a_day(column, clock):
    cells = [f"2024-01-05{clock}"] * 300
    assert column([*cells, "2024-03"]).tolist() == [*cells, "2024-03"]
    cells.append("2024-03-02 08:00:01")
    assert column(cells).tolist() == list(map(pd.Timestamp, cells))


def test_a_slip_in_the_first_date_does_not_swap_day_and_month(column):
    cells = ["2024-13-01", "2024-02-01", "2024-03-01"]
    assert column(cells).tolist() == cells

"""What a workbook holds besides plain values: formulas and durations."""

import datetime
import io
import zipfile

import pandas as pd
import pytest

from rlinfer import RLInferWarning

openpyxl = pytest.importorskip("openpyxl")


def workbook(cells, number_format=None):
    book = openpyxl.Workbook()
    book.active.append(["id", "x"])
    for line, cell in enumerate(cells, 2):
        book.active.append([line, cell])
        if number_format:
            book.active.cell(line, 2).number_format = number_format
    output = io.BytesIO()
    book.save(output)
    return output.getvalue()


def with_results(contents, result, kind="n"):
    """Store `result` beside each formula, as a spreadsheet does when it saves."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as old, zipfile.ZipFile(output, "w") as new:
        for name in old.namelist():
            text = old.read(name).decode().replace("><f>", f' t="{kind}"><f>')
            for blank in ("<v />", "<v/>", "<v></v>"):
                text = text.replace(f"</f>{blank}", f"</f><v>{result}</v>")
            new.writestr(name, text)
    return output.getvalue()


FORMULAS = [1.5, "=A3*2", "=A4*2"]


def test_formulas_with_no_result_raise_a_warning(read):
    with pytest.warns(RLInferWarning, match="stored for 2 formulas .first: cell B3"):
        assert read(workbook(FORMULAS))["x"].count() == 1


def test_formulas_that_all_hold_zero_raise_a_warning(read):
    with pytest.warns(RLInferWarning, match="Every formula has the result 0"):
        read(with_results(workbook(FORMULAS), 0))


@pytest.mark.filterwarnings("error")
def test_calculated_or_unwanted_formulas_raise_none(read):
    assert read(with_results(workbook(FORMULAS), 6))["x"].tolist() == [1.5, 6, 6]
    assert read(with_results(workbook(FORMULAS), "", "str"))["x"].count() == 1
    assert read(workbook(FORMULAS), columns=["id"])["id"].tolist() == [2, 3, 4]


@pytest.mark.parametrize("number_format", ["[h]:mm:ss", "h:mm"])
def test_durations_do_not_wrap(read, number_format):
    stays = read(workbook([0.25, 1.25, None, 2.5], number_format))["x"]
    assert (stays / pd.Timedelta(hours=1)).fillna(-1).tolist() == [6, 30, -1, 60]


def test_times_of_day_are_text_as_in_a_csv(read):
    cells = [datetime.time(8), datetime.time(20, 30)]
    assert read(workbook(cells))["x"].tolist() == ["08:00:00", "20:30:00"]


def test_durations_beside_a_word_are_text(read):
    cells = [datetime.timedelta(hours=30), "pending"]
    assert read(workbook(cells))["x"].tolist() == ["30:00:00", "pending"]

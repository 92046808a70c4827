import csv
import io
import re
import unicodedata
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlinfer.reports import Number, Summary, Table, count, fixed
from rlinfer.reports.table import printable


class Page(HTMLParser):
    """The tags of a page, and the text of each cell."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.cells, self.inside = set(), set(), [], False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}
        if tag == "td":
            self.cells.append("")
            self.inside = True

    def handle_endtag(self, tag):
        self.inside &= tag != "td"

    def handle_data(self, data):
        if self.inside:
            self.cells[-1] += data


STRUCTURE = {"div", "h3", "p", "ul", "ol", "li", "strong", "code"}
STRUCTURE |= {"table", "caption", "thead", "tbody", "tr", "th", "td"}


def widest(text):
    return max(
        sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in line)
        for line in text.splitlines()
    )


def test_text_fits_and_holds_no_control_characters(hostile):
    text = hostile.as_text()
    assert widest(text) <= 88
    assert text.replace("\n", "").isprintable()
    assert text.count("-123456789.125") == 81


def test_a_wide_table_continues_below_with_every_number_whole(large):
    text = large.as_text()
    assert widest(text) <= 88
    assert "All (continued)" in text
    numbers = [cell.text for row in large.tables[0].rows for cell in row[1:]]
    assert sorted(re.findall(r"-\d+\.\d+", text)) == sorted(numbers)


@settings(max_examples=40)
@given(st.lists(st.text(max_size=120), min_size=1, max_size=9), st.floats(), st.integers(-20, 20))
def test_any_text_fits(texts, number, decimals):
    rows = [[*texts, *[fixed(number, decimals)] * len(texts)]]
    summary = Summary(texts[0], [(t, t) for t in texts], [Table("", texts * 2, rows)], texts)
    assert widest(summary.as_text()) <= 88


def test_wide_letters_keep_the_columns_in_line():
    rows = [["投薬する", fixed(1)], ["dose", fixed(2)]]
    lines = Summary("", [], [Table("", ["a", "b"], rows)]).as_text().splitlines()
    assert [widest(line) for line in lines[-3:]] == [88, 88, 88]


@pytest.mark.parametrize("form", ["text", "html", "latex", "markdown", "csv"])
def test_a_table_may_be_empty(form):
    summary = Summary("Title", [], [Table("Nothing", ["policy", "estimate"], [])])
    assert "estimate" in getattr(summary, f"as_{form}")()


def test_html_keeps_text_as_text(hostile, awkward):
    page = Page(hostile.as_html())
    assert page.tags <= STRUCTURE
    assert page.attributes == {"class", "style", "scope"}
    assert set(map(printable, awkward)) <= set(page.cells)
    assert hostile._repr_html_() == hostile.as_html()


@pytest.mark.parametrize("dialect", ["markdown", "markdown_it"])
def test_markdown_keeps_text_as_text(dialect, hostile, awkward):
    module = pytest.importorskip(dialect)
    if dialect == "markdown":
        html = module.markdown(hostile.as_markdown(), extensions=["tables", "attr_list"])
    else:
        html = module.MarkdownIt().enable(["table", "strikethrough"]).render(hostile.as_markdown())
    page = Page(html)
    assert page.tags <= STRUCTURE
    assert page.attributes <= {"style"}
    assert page.cells[:27:3] == [printable(text).strip() for text in awkward]
    assert (html.count("<ol>"), html.count("<ul>"), html.count("<table>")) == (1, 1, 9)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\n=1", "＝1"])
def test_csv_gives_a_spreadsheet_no_formula(text):
    summary = Summary(text, [(text, text)], [Table(text, [text], [[text]])], [text])
    fields = [field for row in csv.reader(io.StringIO(summary.as_csv())) for field in row]
    assert sum(field.startswith("'") for field in fields) == 7


def test_csv_is_a_rectangle_with_numbers_in_full():
    rows = [['a, "b"', Number(np.float64(-1 / 3), "-0.3"), count(np.int64(1200)), fixed(np.nan)]]
    text = Summary("Title", [("n", "3")], [Table("T", list("wxyz"), rows)], ["A note."]).as_csv()
    table = pd.read_csv(io.StringIO(text), header=None, dtype=str, keep_default_na=False)
    assert table.iloc[5].tolist() == ['a, "b"', repr(-1 / 3), "1200", ""]

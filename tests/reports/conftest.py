import pytest

from rlinfer.reports import Summary, Table, fixed

AWKWARD = [
    "<script>alert(1)</script> <img src=x onerror=y> &amp;",
    r"\input{/etc/hosts} $a^b$ 50% & #1 _x ~ \end{tabular}",
    "[1em] *bold* | pipe `code` [link](http://example.org) www.example.org {: .c}",
    '=HYPERLINK("x"), "quoted" -- it\'s',
    "Žluťoučký ąę naïve Việt Ångström α ≥ β µg m² Ωά 中文 дозa 🙂",
    "line\nbreak\ttab\x00nul\x1b[31m\u202e",
    "W" * 150,
    "1. not a list",
    "- nor this # nor this #",
]


@pytest.fixture
def awkward():
    return AWKWARD


@pytest.fixture
def hostile():
    """A report with awkward text in every place that takes text."""
    rows = [[text, fixed(-123456789.125, 3), fixed(1.25e-12, 14)] for text in AWKWARD]
    tables = [Table(text, ["name", text, "small"], rows) for text in AWKWARD]
    return Summary(" ".join(AWKWARD), [(text, text) for text in AWKWARD], tables, AWKWARD)


@pytest.fixture
def large():
    """A report that is too wide and too long for one page."""
    rows = [
        [f"a rule with a rather long name, number {row}"]
        + [fixed(-(1000 * row + column) - 0.5, 4) for column in range(12)]
        for row in range(70)
    ]
    return Summary("Large", [], [Table("All", ["policy", *map("fit {}".format, range(12))], rows)])

"""However the times are written, the same rows are one step apart."""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl

FORMULA = "reward ~ x1 + x2 | action | id | t"
pytestmark = pytest.mark.filterwarnings("error:The time", "ignore:Lost rows")


@pytest.fixture(scope="module")
def table():
    data = rl.environments.scenario("B").simulate(n=25, horizon=30, seed=0)
    return data[~data["t"].isin([3, 4, 17])]


def transitions(table):
    return rl.ValueModel(table, FORMULA).nobs


def written(start, frequency, spelling):
    def write(t):
        periods = pd.period_range(start, periods=40, freq=frequency)
        return np.array([period.strftime(spelling) for period in periods])[t]

    return write


def alphabetical(texts):
    return pd.Categorical(texts, ordered=True)


def weeks(t):
    return pd.date_range("2020-11-01", periods=40, freq="W")[t]


def zoned(t):
    return pd.date_range("2021-03-15 09:00", periods=40, tz="Europe/Paris")[t].strftime("%F %T %Z")


SPELLINGS = {
    "yyyymm": lambda t: written("2020-11", "M", "%Y%m")(t).astype(int),
    "yyyymm as text": written("2020-11", "M", "%Y%m"),
    "yyyymm as categories": lambda t: pd.Categorical(
        written("2020-11", "M", "%Y%m")(t).astype(int)
    ),
    "yyyy.mm": lambda t: written("2020-11", "M", "%Y.%m")(t).astype(float),
    "yyyymmdd": lambda t: written("2020-12-20", "D", "%Y%m%d")(t).astype(int),
    "yyyyq": lambda t: written("2020Q3", "Q", "%Y%q")(t).astype(int),
    "yyyy.q": lambda t: written("2020Q3", "Q", "%Y.%q")(t).astype(float),
    "yyyyww": lambda t: weeks(t).strftime("%G%V").astype(int),
    "a counter that passes for a month at first": lambda t: 202001 + t,
    "years": lambda t: 1990 + t,
    "2020Q1": written("2020Q3", "Q", "%YQ%q"),
    "Q1 2020": written("2020Q3", "Q", "Q%q %Y"),
    "2020m1": written("2020-11", "M", "%Ym%m"),
    "2020-W01": lambda t: weeks(t).strftime("%G-W%V"),
    "2020-01": written("2020-11", "M", "%Y-%m"),
    "Jan 2020": written("2020-11", "M", "%b %Y"),
    "January 2020": written("2020-05", "M", "%B %Y"),
    "01/2020": written("2020-11", "M", "%m/%Y"),
    "day first": written("2020-12-20", "D", "%d/%m/%y"),
    "ctime": written("2020-12-20", "D", "%a %b %d %H:%M:%S %Y"),
    "zone names across daylight saving": zoned,
    "one ambiguous zone": written("2020-12-20", "D", "%Y-%m-%d 09:00 IST"),
    "CST beside CDT": lambda t: zoned(t).str.replace("CEST", "CDT").str.replace("CET", "CST"),
    "nanoseconds as text": lambda t: (2**60 + t).astype(str),
    "alphabetical waves": lambda t: alphabetical([f"Wave {k}" for k in t]),
    "alphabetical numbers": lambda t: alphabetical(t.astype(str)),
    "alphabetical dates": lambda t: alphabetical(written("2020-12-20", "D", "%d/%m/%Y")(t)),
    "alphabetical quarters": lambda t: alphabetical(written("2020Q3", "Q", "Q%q %Y")(t)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_gives_the_same_value(table, name):
    respelt = table.assign(t=SPELLINGS[name](table["t"].to_numpy()))
    got, right = (rl.fit(each, FORMULA, policy=1, checks=False) for each in (respelt, table))
    assert got.nobs == right.nobs
    assert got.params.iloc[0] == pytest.approx(right.params.iloc[0])


def test_months_are_found_across_partitions(table):
    dask = pytest.importorskip("dask.dataframe")
    months = table.assign(t=SPELLINGS["yyyymm"](table["t"].to_numpy()))
    assert transitions(dask.from_pandas(months, npartitions=3)) == transitions(table)


def test_labelled_waves_keep_the_gaps_of_their_codes(table, tmp_path):
    labels = {code: f"visit {'abcdefghij'[code % 10]}{'xyzw'[code // 10]}" for code in range(31)}
    table.to_stata(tmp_path / "table.dta", write_index=False, value_labels={"t": labels})
    read = rl.read_table(tmp_path / "table.dta")
    assert transitions(read) == transitions(table)
    renamed = read.rename(columns={"t": "wave"})
    assert rl.ValueModel(renamed, FORMULA[:-1] + "wave").nobs == transitions(table)


def test_categories_that_skip_raise_a_warning(table):
    waves = pd.Categorical(table["t"], ordered=True).rename_categories("Wave {}".format)
    with pytest.warns(rl.RLInferWarning, match="not evenly spaced"):
        transitions(table.assign(t=waves))


def test_an_alphabetical_order_of_words_raises_a_warning(table):
    early = table[table["t"] < 3]
    words = np.array(["morning", "noon", "evening"])[early["t"]]
    with pytest.warns(rl.RLInferWarning, match="only alphabetical"):
        transitions(early.assign(t=alphabetical(words)))
    transitions(early.assign(t=pd.Categorical(words, words[:3], ordered=True)))


def test_a_zone_with_several_meanings_is_named_as_the_cause(table):
    stamps = zoned(table["t"].to_numpy()).str.replace("CEST", "IST")
    with pytest.raises(rl.RLInferError, match="time zone"):
        transitions(table.assign(t=stamps))

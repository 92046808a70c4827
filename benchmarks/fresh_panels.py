"""Six real panels that had no part in the design of the delayed effects, or of doses.

They have the form of those in `benchmarks.planted_panels`. docs/delayed-effects.md credits them.
"""

import numpy as np

from benchmarks.planted_panels import _from_r, _series


def crime():
    """The log crime rate in 90 counties of North Carolina over seven years."""
    table = _from_r("plm", "Crime")
    return _series(table.county, table.year, np.log(table.crmrte))


def pigs():
    """The log weight of 72 pigs over twelve weeks."""
    table = _from_r("geepack", "dietox")
    return _series(table.Pig, table.Time, np.log(table.Weight))


def infant_deaths():
    """Log infant mortality in the world's countries from 2000, which moves very smoothly."""
    table = _from_r("dslabs", "gapminder").query("year >= 2000")
    return _series(table.country, table.year, np.log(table.infant_mortality))


def property_crime():
    """The log rate of property crime in 51 states over 14 years."""
    table = _from_r("wooldridge", "prison")
    return _series(table.state, table.year, table.lcrip)


def investment():
    """The log investment of eleven firms over 20 years."""
    table = _from_r("AER", "Grunfeld")
    return _series(table.firm, table.year, np.log(table.invest))


def benefits():
    """Log unemployment benefits for each person in 150 counties over 17 years."""
    table = _from_r("wooldridge", "countymurders")
    table = table[table.countyid.rank(method="dense") <= 150]
    return _series(table.countyid, table.year, np.log1p(table.rpcunemins))


HELD_OUT = [crime, pigs, infant_deaths, property_crime, investment, benefits]

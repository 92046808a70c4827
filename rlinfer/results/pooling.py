"""`pool`, which checks that some fits ask one question, and combines them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlinfer.diagnostics.notes import warn_of
from rlinfer.errors import RLInferError, counted
from rlinfer.inference.pooling import Pooled
from rlinfer.progress import with_clock
from rlinfer.results.record import Record
from rlinfer.results.several import records_of
from rlinfer.results.value_results import ValueResults

# The states that meet a condition depend on what was imputed, and so does their number.
_NUMBER_OF_STATES = re.compile(r"[\d,]+ observed states?")


@with_clock("Pooling")
def pool(fits: Iterable[ValueResults] | Mapping[Any, ValueResults]) -> ValueResults:
    """Combine the fits to several imputations of one table, by Rubin's rules.

    The intervals allow for the differences between the imputations, and have Barnard and Rubin's
    degrees of freedom. They are valid if the values were missing at random, and were drawn from a
    model that has the reward, the action and their interactions with the state.

    Parameters
    ----------
    fits : list or dict of ValueResults
        Two or more, with the same formula, policies and kind of value. Loaded results serve too.

    Returns
    -------
    ValueResults
        Its summary gives each estimate's fraction of missing information, `fmi`, and has the
        warnings of all the fits. Its curves, groups, moderators, predictions, dose responses and
        delayed effects are pooled too, unless the fits were loaded.

    References
    ----------
    Rubin, D. B. (1987). *Multiple Imputation for Nonresponse in Surveys*. Wiley.

    Barnard, J. and Rubin, D. B. (1999). Small-sample degrees of freedom with multiple imputation.
    *Biometrika* 86, 948-955.

    Examples
    --------
    >>> import numpy as np
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> rng = np.random.default_rng(0)
    >>> # These stand in for the tables that an imputation package gives.
    >>> tables = [data.assign(x2=data.x2 + rng.normal(0, 0.1, len(data))) for _ in range(3)]
    >>> formula = "reward ~ x1 + x2 | action | id | t"
    >>> pooled = rl.pool([rl.fit(table, formula, policy=[0, 1]) for table in tables])
    >>> round(pooled.compare("always 1", "always 0").estimate, 1)
    -1.6
    >>> bool(pooled.diagnostics.fmi.max() < 0.1)
    True
    """
    given: Any = fits.values() if isinstance(fits, Mapping) else fits
    each = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    records = list(records_of(each).values())
    if len(records) < 2:
        raise RLInferError(
            f"`fits` has {counted(len(records), 'fit')}, and the variance between imputations "
            "takes two or more. Give a list with the fit to each imputed table."
        )
    if any(isinstance(record.inference, Pooled) for record in records):
        raise RLInferError(
            "`fits` holds results that are pooled already. Give the fit to each imputed table, "
            "all in one list."
        )
    _refuse_other_questions(records)
    results = ValueResults._pooled(each)
    warn_of(results._record.notes)
    return results


def _refuse_other_questions(records: Sequence[Record]) -> None:
    first = _question(records[0])
    for number, record in enumerate(records[1:], start=2):
        for part, own in _question(record).items():
            # Files of earlier releases lack the policies' definitions.
            usual = first.setdefault(part, own)
            if _unspaced(own) != _unspaced(usual):
                raise RLInferError(
                    f'The fits differ in their {part}: fit {number} has "{own}", and an earlier '
                    f'one "{usual}". Rubin\'s rules combine the answers to one question, so make '
                    "the same call on every imputed table, and name its `policy`. To set different "
                    "fits beside each other, see rl.side_by_side."
                )


def _question(record: Record) -> dict[str, str]:
    """Return all that decides what a fit estimates, by the words for each part."""
    facts = dict(record.facts)
    question = {
        "formula": record.formula,
        "policies": ", ".join(sorted(record.inference.names)),
        "kind of value": record.horizon,
        "discount": repr(record.gamma),
        "estimand": _NUMBER_OF_STATES.sub("observed states", facts.get("Estimand", "")),
        "further outcomes": ", ".join(sorted(record.outcomes)) or "none",
        "sampling weights": "weights" if "Weights" in facts else "none",
    }
    for name, outcome in record.outcomes.items():
        question[f"outcome `{name}`"] = outcome.reward
    for name, definition in record.definitions.items():
        question[f"policy `{name}`"] = definition
    return question


def _unspaced(text: str) -> str:
    return "".join(text.split())

"""Delayed effects as one statsmodels regression on a table. It shares no code with the package."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import optimize


def shifted(table, column, steps):
    """Return a column of the same subject, so many times later."""
    by_time = table.set_index(["id", "t"])[column]
    return by_time.reindex(pd.MultiIndex.from_arrays([table.id, table.t + steps])).to_numpy()


def with_past(table):
    """Add the last action, and what the earlier rows show of the subject."""
    subject = table.groupby("id")
    earlier = subject.cumcount().replace(0, np.nan)
    return table.assign(
        last=subject.a.shift().fillna(-1),
        last_y=subject.y.shift(),
        mean_y=(subject.y.cumsum() - table.y) / earlier,
        mean_a=(subject.a.cumsum() - table.a) / earlier,
    )


def local_projection(table, outcome, controls, cells, cluster="id", state=("x",), instrument=None):
    """Regress `outcome` on the action a, its products with the `state`, `controls` and `cells`.

    Return the mean effect over the rows, and its clustered standard error. `table` has a `w`.
    The column named as the `instrument` is that of `mean_y`.
    """
    rows = table.assign(outcome=outcome, cell=table.groupby(cells).ngroup()).dropna()
    rows = rows[rows.groupby("cell").a.transform("nunique") > 1]
    terms = [f"{x} + C(last):{x} + a:{x}" for x in state]
    formula = f"outcome ~ C(cell) + a + {' + '.join(terms)} + {controls}"
    model = smf.wls(formula, rows, weights=rows.w)
    X, w = model.exog, rows.w.to_numpy()
    Z = X.copy()
    if instrument:
        Z[:, model.exog_names.index("mean_y")] = rows[instrument]
    weights = (np.linalg.pinv((Z.T * w) @ X, 1e-12) @ (Z.T * w)).T
    beta = weights.T @ rows.outcome.to_numpy()
    treated, untreated = (smf.ols(formula, rows.assign(a=a)).exog @ beta for a in (1, 0))
    gain = treated - untreated
    effect = np.average(gain, weights=w)

    contrast = pd.Series(0.0, model.exog_names)
    contrast["a"] = 1.0
    for x in state:
        contrast[contrast.index.isin([f"a:{x}", f"{x}:a"])] = w @ rows[x] / w.sum()
    leverage = (weights * X).sum(axis=1)
    influence = weights @ contrast * (rows.outcome - X @ beta) + w * (gain - effect) / w.sum()
    sums = (influence / np.sqrt(1 - leverage)).groupby(rows[cluster]).sum()
    shares = table.groupby(cluster).w.sum() / table.w.sum()
    return effect, np.sqrt((sums**2 / (1 - shares)).sum())


def explained(rows, terms, cells):
    """Return the R² of the past mean reward on some `terms`, within the `cells`."""
    without, with_terms = (smf.ols(f"mean_y ~ {cells} + {own}", rows).fit() for own in ("1", terms))
    return 1 - with_terms.ssr / without.ssr


def with_hindsight(table):
    """Add the instrument of the past mean reward, to a balanced table `with_past`."""
    rows = table.dropna()
    by_action, by_state = (explained(rows, term, "C(t):C(last)") for term in ("a", "x"))
    evidence = len(table) * by_action * (1 - by_state)
    whole = table.groupby("id").y.transform("mean")
    return table.assign(z=(table.mean_y + evidence * whole) / (1 + evidence))


def first_adoption_step(table):
    """Return the effect at step 0 of adopting, in a balanced table whose state is x.

    The adjustment is found by a general optimiser: the least squared error and penalty, among those
    whose residual is uncorrelated with x.
    """
    rows = with_past(table)
    rows["departure"] = rows.x - rows.groupby("id").x.expanding().mean().to_numpy()
    rows = rows[rows["last"] == 0]
    imbalance = explained(rows, "a", "C(t)")
    rows = rows[rows.groupby("t").a.transform("nunique") > 1]
    columns = rows[["y", "x", "departure", "mean_y", "last_y"]]
    columns = columns - columns.where(rows.a == 0).groupby(rows.t).transform("mean")
    waiting = columns[rows.a == 0]

    def residual(beta, frame=waiting):
        return frame.y - frame.iloc[:, 1:] @ beta

    def loss(beta):
        lasting = beta[0] * (waiting.x - waiting.departure)
        lasting += (beta[2] + beta[3] - 1) * waiting.mean_y
        return np.mean(residual(beta) ** 2 + imbalance * len(rows) * lasting**2)

    uncorrelated = {"type": "eq", "fun": lambda beta: np.mean(residual(beta) * waiting.x)}
    beta = optimize.minimize(loss, np.zeros(4), constraints=uncorrelated, tol=1e-14).x
    return residual(beta, columns[rows.a == 1]).mean()

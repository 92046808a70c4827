"""The sieve estimator, least-squares temporal differences (LSTD), and its variance.

Read it beside "A fixed policy" in docs/methods.md, whose symbols it has. There are N transitions
(X, A, Y, X′) with discounts g, and p coefficients. The data are four matrices:

======  ======  ==============================================================================
xi      (N, p)  ξ, the basis at each transition's state and action, so that Q(X, A) = ξᵀβ
ahead   (N, p)  g·U(X′), where U(x) is the policy's mean of ξ in state x, so that V(x) = U(x)ᵀβ
Y       (N,)    The rewards
Z       (N, p)  The instrument, which is ξ in the paper
======  ======  ==============================================================================

The estimator makes the Bellman residuals orthogonal to the instrument. It is the instrumental
variables regression of Y on D = ξ − g·U(X′)::

    G = Σ Zξᵀ       C = Σ Z·g·U(X′)ᵀ      b = Σ ZY
    S = G − C       β = S⁻¹b              e = Y − Dᵀβ
    value = uᵀβ     d = S⁻ᵀu              w = Zᵀd       ψ = w·e       variance = Σ ψ²

`rl.fit` runs these functions. A matrix here is anything with ``@`` and ``.T``: an array, or an
operator that is never written out. Whatever has a row for each transition may be given a chunk at
a time, and the chunks' sums added up.

Notes
-----
The other options of a fit each change one ingredient.

- Sampling weights multiply Z.
- The panel model has another Z, whose three sums it takes in a pass of its own, and it takes
  fixed effects out of e. See `rlinfer.estimators.sieve.panel`.
- A ridge or smoothing adds a penalty to S.
- A censored U(X′) is imputed, which adds a term to ψ. See `rlinfer.bellman.censoring`.
- A finite horizon has a β for each step. See `rlinfer.bellman.recursion`.
- HC2 enlarges each ψ for its row's leverage, and clustering adds up a cluster's ψ, before they
  are squared. See `rlinfer.inference.sandwich`.

References
----------
Shi, Zhang, Lu and Song (2022). Statistical inference of the value function for reinforcement
learning in infinite-horizon settings. Journal of the Royal Statistical Society B, 84, 765–793.

Examples
--------
The value of always taking action 1, from the state x1 = 0.5, with a line in x1 for each action:

>>> import numpy as np
>>> import rlinfer as rl
>>> table = rl.environments.scenario("A").simulate(50, 10, seed=0)
>>> now = table.groupby("id").head(-1)
>>> following = table.groupby("id").tail(-1)
>>> def basis(x, action):
...     return np.column_stack([1 - action, (1 - action) * x, action, action * x])
>>> xi = basis(now["x1"].to_numpy(), now["action"].to_numpy(float))
>>> ahead = 0.5 * basis(following["x1"].to_numpy(), np.ones(len(now)))
>>> Y = now["reward"].to_numpy()
>>> u = basis(0.5, 1).T

>>> G, C, b = moments(xi, xi, ahead, Y)
>>> S = system(G, C)
>>> beta = coefficients(S, b)
>>> w = weights(xi, representer(S, u))
>>> psi = influence(w, residuals(Y, xi, ahead, beta))
>>> round(value(u, beta).item(), 6), round(variance(psi).item() ** 0.5, 6)
(0.874338, 0.265802)

`rl.fit` gives the same estimate and standard error:

>>> results = rl.fit(
...     table, "reward ~ linear(x1) | action | id | t", policy=1, gamma=0.5,
...     reference={"x1": [0.5]}, cov_type="HC0", absorb=None, memory=0, checks=False,
... )
>>> round(results.params.item(), 6), round(results.bse.item(), 6)
(0.874338, 0.265802)
"""

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.linalg.matrices import Matrix, solve


def moments(Z: Matrix, xi: Matrix, ahead: Matrix, Y: Matrix) -> tuple[Matrix, Matrix, Floats]:
    """Return the sums G (p, p), C (p, p) and b (p,). Y may have a column for each reward.

    G and b are the two sides of a regression's normal equations, and C carries the future.
    """
    G = Z.T @ xi
    C = Z.T @ ahead
    b = Z.T @ Y
    return G, C, b


def system(G: Matrix, C: Matrix) -> Matrix:
    """Return S = Σ ZDᵀ, of shape (p, p), with which Σ Z·e = 0 reads Sβ = b."""
    return G - C


def coefficients(S: Matrix, b: Floats) -> Floats:
    """Return the coefficients β of the Q-function, of shape (p,)."""
    return solve(S, b)


def residuals(
    Y: Floats, xi: Matrix, ahead: Matrix, beta: Floats, next_beta: Floats | None = None
) -> Floats:
    """Return the Bellman residuals e = Y + g·V(X′) − Q(X, A), of shape (N,).

    Over a finite horizon V is that of the next step, whose coefficients are `next_beta`.
    """
    if next_beta is None:
        next_beta = beta
    return np.asarray(Y - (xi @ beta - ahead @ next_beta))


def value(u: Matrix, beta: Floats) -> Floats:
    """Return m estimates uᵀβ, one for each column of u, which has shape (p, m).

    For a policy's value, u is the mean of U(x) over the reference's states. For Q(x, a) it is
    ξ(x, a), and any other linear summary of Q has a u of its own.
    """
    return np.asarray(u.T @ beta)


def representer(S: Matrix, u: Matrix) -> Floats:
    """Return the coefficients d of each estimate's Riesz representer, of shape (p, m)."""
    return solve(S.T, u)


def weights(Z: Matrix, d: Floats) -> Floats:
    """Return the weights w, of shape (N, m), with which each estimate equals Σ wY.

    N·w is the Riesz representer. For a value, it estimates the policy's discounted visits to the
    row's state and action, over the share of the data that is there.
    """
    return np.asarray(Z @ d)


def influence(w: Floats, e: Floats) -> Floats:
    """Return each transition's influence ψ on each estimate, of shape (N, m).

    An estimate's error would be exactly Σ ψ, were the residuals taken at the true β.
    """
    return w * e[:, None]


def variance(psi: Floats) -> Floats:
    """Return the estimates' covariance matrix, of shape (m, m).

    Each residual has mean zero given all that came before it. So the ψ are uncorrelated even within
    a subject, and their squares add up.
    """
    return psi.T @ psi

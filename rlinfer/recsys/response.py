"""Each item's probability of each response, given a user and their recent history."""

import hashlib
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.errors import RLInferError, counted, listed, nearest, shown

EMPTY = -1
"""The item in an unused place of a history or a slate."""


@dataclass(frozen=True, eq=False)
class Histories:
    """A batch of users, each with their latest items and responses, oldest first.

    The shapes are (batch,), (batch, memory) and (batch, memory, kinds). A short history
    starts with items of -1.
    """

    users: Ints
    items: Ints
    responses: Bools

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Histories":
        return Histories(self.users[rows], self.items[rows], self.responses[rows])

    def followed_by(self, items: Ints, responses: Bools) -> "Histories":
        """Add one event to each history, and forget the oldest."""
        return Histories(
            self.users,
            np.concatenate([self.items[:, 1:], items[:, None]], axis=1),
            np.concatenate([self.responses[:, 1:], responses[:, None]], axis=1),
        )

    def surprises(self, base_rates: Floats) -> Floats:
        """Return the responses less their usual rates, scaled so that sums are means."""
        seen = (self.items != EMPTY)[..., None]
        return np.asarray(seen * (self.responses - base_rates) / self.items.shape[1])


@dataclass(frozen=True, repr=False, eq=False)
class ResponseModel:
    """A logistic model of responses, from `fit_response_model` or `synthetic_response_model`.

    For user u, item i and response k, with yⱼ the surprises (response less base rate, over the
    length of the memory) of the recent items j,

        logit = user_bias[u, k] + item_bias[i, k] + Σⱼ yⱼ·mood[:, k] + loading[k]·taste·qᵢ
        taste = user_vectors[u] + Σⱼ (yⱼ·drift) qⱼ

    where q is `item_vectors`. Users and items are positions in the log's `users` and `items`.
    Sessions begin from `starts`, which is in order of user.
    """

    kinds: tuple[str, ...]
    base_rates: Floats
    user_bias: Floats
    item_bias: Floats
    user_vectors: Floats
    item_vectors: Floats
    loading: Floats
    mood: Floats
    drift: Floats
    starts: Histories
    squeeze: bool = False

    @property
    def n_users(self) -> int:
        """The number of users."""
        return len(self.user_bias)

    @property
    def n_items(self) -> int:
        """The size of the catalogue."""
        return len(self.item_bias)

    def __repr__(self) -> str:
        return (
            f"<ResponseModel: {counted(self.n_users, 'user')}, {counted(self.n_items, 'item')}; "
            f"responses {listed(self.kinds)}{'; squeezed' if self.squeeze else ''}>"
        )

    def squeezed(self) -> Self:
        """Apply the sigmoid twice, as KuaiSim does, so all probabilities lie in 0.5 to 0.73."""
        return replace(self, squeeze=True)

    def position(self, kind: str) -> int:
        """Return the position of a kind of response."""
        if kind not in self.kinds:
            raise RLInferError(
                f"The response model has no response {shown(kind)}. {nearest(kind, self.kinds)}"
            )
        return self.kinds.index(kind)

    def probabilities(self, histories: Histories, items: Ints) -> Floats:
        """Return the probabilities, (batch, slate, kinds), for items of shape (batch, slate)."""
        taste, level = self._disposition(histories)
        match = np.einsum("bd,bmd->bm", taste, self.item_vectors[items])
        return self._link(level[:, None] + self.item_bias[items] + match[..., None] * self.loading)

    def near_best(self, histories: Histories, kind: str, epsilon: float) -> Bools:
        """Mark, for each user, the items within `epsilon` of the best probability of `kind`."""
        k = self.position(kind)
        taste, level = self._disposition(histories)
        appeal = (self.loading[k] * taste).astype(self.item_vectors.dtype) @ self.item_vectors.T
        appeal += np.ascontiguousarray(self.item_bias[:, k])
        best = appeal.max(axis=1)
        # The link is increasing, so one cut-off for each user saves a sigmoid for each item.
        least = self._link(best + level[:, k]) - epsilon
        for _ in range(1 + self.squeeze):
            least = logit(np.clip(least, 0, 1))
        cutoff = np.minimum((least - level[:, k]).astype(best.dtype), best)
        return np.asarray(appeal >= cutoff[:, None])

    def fingerprint(self) -> str:
        """Return a digest of everything that decides a simulation."""
        digest = hashlib.sha256()
        for owner in (self, self.starts):
            for field in fields(owner):
                if field.name != "starts":
                    digest.update(np.asarray(getattr(owner, field.name)).tobytes())
        return digest.hexdigest()

    def _disposition(self, histories: Histories) -> tuple[Floats, Floats]:
        surprises = histories.surprises(self.base_rates)
        pull = np.einsum("bh,bhd->bd", surprises @ self.drift, self.item_vectors[histories.items])
        level = self.user_bias[histories.users] + surprises.sum(axis=1) @ self.mood
        return self.user_vectors[histories.users] + pull, level

    def _link(self, logits: Floats) -> Floats:
        return np.asarray(expit(expit(logits)) if self.squeeze else expit(logits))

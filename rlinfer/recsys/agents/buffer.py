"""The replay buffer that all the agents share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

CAPACITY = 100_000


class Batch(NamedTuple):
    """Transitions: `items` and `successes` by place in the slate, and z as `vectors`."""

    states: Tensor
    vectors: Tensor
    items: Tensor
    successes: Tensor
    rewards: Tensor
    continues: Tensor
    next_states: Tensor


class Buffer:
    """A ring of the latest transitions. `latest` is the last round, for on-policy learning."""

    def __init__(self, rng: np.random.Generator, capacity: int = CAPACITY) -> None:
        self._rng, self._capacity = rng, capacity
        self._columns: list[Tensor] = []
        self._added = 0
        self.latest: Batch

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, batch: Batch) -> None:
        """Store a round, over the oldest transitions if the ring is full."""
        if not self._columns:
            self._columns = [part.new_empty((self._capacity, *part.shape[1:])) for part in batch]
        rows = torch.arange(self._added, self._added + len(batch.states)) % self._capacity
        for column, part in zip(self._columns, batch, strict=True):
            column.index_copy_(0, rows, part)
        self._added += len(rows)
        self.latest = batch

    def sample(self, size: int) -> Batch:
        """Draw transitions uniformly, with replacement."""
        rows = torch.from_numpy(self._rng.integers(len(self), size=size))
        return Batch(*(column.index_select(0, rows) for column in self._columns))

"""The networks, and the search of the catalogue, that the agents are built from."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

HIDDEN = (256, 64)


class Network:
    """A perceptron with its own optimiser and a slowly following target copy.

    It holds bare tensors, which draw on no global random state and cost less to call than modules.
    """

    def __init__(self, inputs: int, outputs: int, rate: float, rng: np.random.Generator) -> None:
        self._live: list[Tensor] = []
        for depth, (fan_in, fan_out) in enumerate(itertools.pairwise((inputs, *HIDDEN, outputs))):
            # A last layer near zero leaves the first slates to exploration.
            reach = 3e-3 if depth == len(HIDDEN) else 1 / math.sqrt(fan_in)
            for shape in ((fan_in, fan_out), (fan_out,)):
                self._live.append(as_tensor(rng.uniform(-reach, reach, shape)).requires_grad_())
        self._slow = [part.detach().clone() for part in self._live]
        self._optimiser = torch.optim.Adam(self._live, lr=rate, fused=True)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Apply the network."""
        return _perceptron(inputs, self._live)

    def target(self, inputs: Tensor) -> Tensor:
        """Apply the target copy."""
        return _perceptron(inputs, self._slow)

    def descend(self, loss: Tensor) -> None:
        """Take one step down `loss`, leaving every other network alone."""
        gradients = torch.autograd.grad(loss, self._live)
        for part, gradient in zip(self._live, gradients, strict=True):
            part.grad = gradient.contiguous()
        self._optimiser.step()

    @torch.no_grad()
    def move_target(self, rate: float) -> None:
        """Move the target copy part of the way to the network."""
        for slow, live in zip(self._slow, self._live, strict=True):
            slow.lerp_(live, rate)


def _perceptron(inputs: Tensor, parts: list[Tensor]) -> Tensor:
    *hidden, (weight, bias) = zip(parts[::2], parts[1::2], strict=True)
    for inner_weight, inner_bias in hidden:
        inputs = torch.addmm(inner_bias, inputs, inner_weight).relu_()
    return torch.addmm(bias, inputs, weight)


class Catalogue:
    """The items' features, and the exact search for the largest inner products with z."""

    def __init__(self, features: Tensor, slate_size: int) -> None:
        self.features, self.dimension = features, features.shape[1]
        self._columns = features.T.contiguous()
        lengths, order = features.norm(dim=1).sort(descending=True, stable=True)
        head = max(len(order) // 8, slate_size)
        self._head, self._head_columns = order[:head], self._columns[:, order[:head]]
        self._tail_length = float(lengths[head]) if head < len(order) else 0.0

    def scores(self, vectors: Tensor) -> Tensor:
        """Return the inner product of each z with every item."""
        return vectors @ self._columns

    def scores_of(self, vectors: Tensor, items: Tensor) -> Tensor:
        """Return the inner product of each z with the items of its own slate."""
        return (self.features[items] * vectors[:, None]).sum(dim=2)

    @torch.no_grad()
    def top(self, vectors: Tensor, count: int) -> Tensor:
        """Return the `count` best items for each z, best first."""
        best, places = (vectors @ self._head_columns).topk(count)
        items: Tensor = self._head[places]
        # By Cauchy–Schwarz a short item scores at most |z| times its length, so the longest
        # eighth of the catalogue settles most rows.
        unsettled = best[:, -1] < vectors.norm(dim=1) * self._tail_length
        if unsettled.any():
            items[unsettled] = self.scores(vectors[unsettled]).topk(count).indices
        return items


def as_tensor(values: object) -> Tensor:
    """Return numbers as a tensor in single precision."""
    return torch.from_numpy(np.asarray(values, dtype=np.float32))

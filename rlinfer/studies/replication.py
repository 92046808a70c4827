"""One replication of a coverage study: simulate a table, and apply every method to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.environments import Environment
from rlinfer.errors import silenced
from rlinfer.model import fit
from rlinfer.results import ValueResults
from rlinfer.studies.truths import Target


@dataclass(frozen=True)
class Replicator:
    """`estimands` maps each name to a policy, and the policy that is taken from it if any."""

    env: Environment
    methods: Mapping[str, Any]
    options: Mapping[str, Any]
    target: Target
    estimands: Mapping[str, tuple[str, str | None]]
    alpha: float
    seed: int

    def replicate(self, n: int, horizon: int, numbers: range) -> list[dict[str, Any]]:
        """A replication's seed depends on its design and its number alone."""
        rows = []
        for number in numbers:
            seed = np.random.SeedSequence(self.seed, spawn_key=(n, horizon, number))
            data = self.env.simulate(n, horizon, seed=seed)
            where = {"n": n, "horizon": horizon, "replication": number}
            shared = self._arguments(data, horizon, number)
            for name, method in self.methods.items():
                rows += [
                    where | {"method": name} | row for row in self._apply(method, data, shared)
                ]
        return rows

    def _arguments(self, data: pd.DataFrame, horizon: int, number: int) -> dict[str, Any]:
        """Return the arguments of `fit` that all the methods share."""
        layout = {"terminal": "terminal"} if "terminal" in data else {}
        layout |= {"step": "irregular"} if self.env.clock else {}
        asked = self.target.of_trajectories(horizon).arguments_of_fit()
        return {"seed": number, "progress": False, **layout, **self.options, **asked}

    def _apply(
        self, method: Any, data: pd.DataFrame, shared: dict[str, Any]
    ) -> list[dict[str, Any]]:
        try:
            with silenced():
                results = method(data) if callable(method) else fit(data, **{**shared, **method})
            return [
                {"estimand": name} | self._read(results, *policies)
                for name, policies in self.estimands.items()
            ]
        except (ValueError, ArithmeticError) as error:
            return [{"estimand": name, "error": str(error)} for name in self.estimands]

    def _read(self, results: ValueResults, policy: str, versus: str | None) -> dict[str, Any]:
        inference = results._record.inference
        found = inference.test(inference.weights(policy, versus), self.alpha)
        failed = [note for note in results._record.notes if note.failed]
        row = vars(found) | {"alarms": ", ".join(dict.fromkeys(note.check for note in failed))}
        if np.isnan(found.estimate):
            row["error"] = failed[0].text if failed else "The estimate is NaN."
        return row

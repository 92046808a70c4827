"""What every part of the results shares: the record, the value functions, and policies' names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.errors import RLInferError, listed
from rlinfer.inference.pooling import Pooled
from rlinfer.results.outcomes import refuse_other_outcomes
from rlinfer.results.pooled_record import pooled_record
from rlinfer.results.record import Record


class NotThereError(RLInferError, AttributeError):
    """Also an AttributeError, so that `hasattr` and other introspection work."""


@dataclass(frozen=True, eq=False, repr=False)
class ResultsBase:
    """A fit's record, with its value functions unless it was loaded from a file.

    Pooled results have no functions of their own. They have the `_fits` to each imputed table.
    """

    _record: Record
    _functions: ValueFunctions | None = None
    _of_outcomes: Mapping[str, ValueFunctions | None] = field(default_factory=dict)
    _fits: Sequence[Self] = ()

    @classmethod
    def _pooled(cls, fits: Sequence[Self]) -> Self:
        """Combine the same fit to each imputed table. One alone is returned as it is."""
        if len(fits) == 1:
            return fits[0]
        return cls(pooled_record([fit._record for fit in fits]), _fits=tuple(fits))

    def _name(self, name: str) -> str:
        refuse_other_outcomes(self._record, name)
        inference = self._record.inference
        return inference.names[inference.index(name)]

    def _optional(self, name: str | None) -> str | None:
        return None if name is None else self._name(name)

    def _chosen(self, policy: str | None) -> str:
        if policy is not None:
            return self._name(policy)
        names = self._record.inference.names
        targets = [name for name in names if name != self._record.baseline] or names
        if len(targets) == 1:
            return targets[0]
        raise RLInferError(
            f"There are several policies. Name one as `policy`: {listed(names, 20)}."
        )

    def _each(self, what: str) -> list[ValueFunctions]:
        """Return the fit's value functions, or each imputation's, for an analysis that pools."""
        each = [fit._functions for fit in self._fits] or [self._functions]
        live = [functions for functions in each if functions is not None]
        if len(live) < len(each):
            raise NotThereError(
                f"{what} needs the transitions, which a saved file does not hold. Fit again, or "
                "keep the results with pickle."
            )
        return live

    def _live(self, what: str) -> ValueFunctions:
        """Return the value functions for an analysis of one table."""
        self._refuse_pooled(what)
        return self._each(what)[0]

    def _refuse_pooled(self, what: str) -> None:
        if isinstance(self._record.inference, Pooled):
            raise NotThereError(
                f"{what} belongs to one table, and these results are pooled over several "
                "imputations. Ask each of the fits, and see whether they agree."
            )

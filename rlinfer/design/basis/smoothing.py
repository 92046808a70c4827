"""How a basis is to be smoothed."""

from dataclasses import dataclass, replace

from rlinfer.design.table.states import Variable


@dataclass(frozen=True)
class Smoothing:
    """The penalty is `strength` times one that `is_learned` from the rewards, or a standard one.

    Functions of the `unchanging` variables alone are not shrunk.
    """

    strength: float = 1.0
    is_learned: bool = True
    unchanging: frozenset[Variable] = frozenset()

    @classmethod
    def asked(cls, penalty: float | str) -> "Smoothing":
        return cls() if isinstance(penalty, str) else cls(penalty, is_learned=False)

    @property
    def description(self) -> str:
        return "smoothed" + f", with a penalty of {self.strength:g}" * (not self.is_learned)

    def times(self, factor: float) -> "Smoothing":
        return replace(self, strength=factor * self.strength)

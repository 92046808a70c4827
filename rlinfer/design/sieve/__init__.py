"""The basis functions Φ of the state."""

from rlinfer.design.sieve.basis import EXPONENT, Basis, build_basis
from rlinfer.design.sieve.cells import Table
from rlinfer.design.sieve.products import Sieve

__all__ = ["EXPONENT", "Basis", "Sieve", "Table", "build_basis"]

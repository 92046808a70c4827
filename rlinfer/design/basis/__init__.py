"""The basis functions Φ of the state."""

from rlinfer.design.basis.cells import Cells
from rlinfer.design.basis.products import Sieve
from rlinfer.design.basis.sizing import EXPONENT, Basis, build_basis

__all__ = ["EXPONENT", "Basis", "Cells", "Sieve", "build_basis"]

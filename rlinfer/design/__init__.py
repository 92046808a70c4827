"""From a table and a formula to checked transitions and a basis for their states."""

from rlinfer.design.basis import Basis, Cells, build_basis
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.formula.roles import Formula
from rlinfer.design.horizons import Discounted, Horizon, read_horizon
from rlinfer.design.table.build import Design
from rlinfer.design.table.sample import Sample, add_up
from rlinfer.design.table.states import STAGE, States, StateSpace
from rlinfer.design.table.transitions import Partition, Transitions

__all__ = [
    "STAGE",
    "Basis",
    "Cells",
    "Design",
    "Discounted",
    "Formula",
    "Horizon",
    "Input",
    "Partition",
    "Sample",
    "StateSpace",
    "States",
    "Transitions",
    "add_up",
    "build_basis",
    "read_horizon",
]

"""From the logs of glucose monitors, pumps and meals to the value of dosing rules.

This is for observational research. Nothing that it computes is dosing advice.
"""

from rlinfer.diabetes.decisions import Trajectories, trajectories
from rlinfer.diabetes.intervals import glycemic_index
from rlinfer.diabetes.ohio import read_ohio
from rlinfer.diabetes.t1d_uom import read_t1d_uom

__all__ = ["Trajectories", "glycemic_index", "read_ohio", "read_t1d_uom", "trajectories"]

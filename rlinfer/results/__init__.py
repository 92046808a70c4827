"""What a fit returns: its record, its summary and plots, and its file.

`ValueResults` only reads its arguments and hands each analysis to `rlinfer.analyses`.
"""

from rlinfer.analyses.confounding import Sensitivity
from rlinfer.analyses.delayed import DelayedEffects
from rlinfer.analyses.dropout import DropoutSensitivity
from rlinfer.analyses.ranking import GainCurve, Importance
from rlinfer.analyses.subgroups import Moderation, Subgroups
from rlinfer.analyses.validation.adherence import Adherence
from rlinfer.analyses.validation.balance import Balance
from rlinfer.analyses.validation.natural_course import NaturalCourse
from rlinfer.inference.contrasts import Comparison
from rlinfer.results.dose_response import DoseResponse
from rlinfer.results.pooling import pool
from rlinfer.results.several import side_by_side
from rlinfer.results.value_results import ValueResults, load

__all__ = [
    "Adherence",
    "Balance",
    "Comparison",
    "DelayedEffects",
    "DoseResponse",
    "DropoutSensitivity",
    "GainCurve",
    "Importance",
    "Moderation",
    "NaturalCourse",
    "Sensitivity",
    "Subgroups",
    "ValueResults",
    "load",
    "pool",
    "side_by_side",
]

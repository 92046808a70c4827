"""For whom one policy beats another, when nobody named the moderator.

`folds` deals the subjects out. `learning` ranks the states from the earlier folds alone, with the
regression in `boosting`, and `judging` estimates each ranking's worth on the next fold.
`gain_curve` and `importance` are the two reports.
"""

from rlinfer.analyses.ranking.gain_curve import DEFAULT_SHARES, GainCurve, gain_curve
from rlinfer.analyses.ranking.importance import Importance, importance
from rlinfer.analyses.ranking.validated import Request

__all__ = ["DEFAULT_SHARES", "GainCurve", "Importance", "Request", "gain_curve", "importance"]

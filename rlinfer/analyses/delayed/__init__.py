"""The effect of one decision on later rewards, estimated directly and with no Markov assumption.

Each step is one regression, a local projection. It compares decisions that had the same past, and
that differ in the action. "Delayed effects" in docs/methods.md has the equations.

Read `effects` first, which takes the steps in order, and then `designs`, which has the three ways
of allowing for the past. The rest serve those two.

==============  ==================================================================================
`choice`        The setting and the design that suit a fit
`contrast`      The two policies that are compared, in the numeric `action_columns`
`timeline`      Which row comes so many steps after another
`history`       What was known at each decision
`levels`        The penalty that carries a subject's level forward
`follow_up`     The weights for those who drop out, or who adopt later
`regression`    Instrumental variables with absorbed cells, from sums over chunks
`projections`   A design's regression at each step, and its influence function
`covariance`    The clustered covariance of all the steps
`pre_trend`     The joint test of the backward steps
`one_step`      What the paper's model implies, for comparison
`result`        `DelayedEffects`, with its summary and plot
==============  ==================================================================================
"""

from rlinfer.analyses.delayed.effects import DEFAULT_STEPS, delayed_effects
from rlinfer.analyses.delayed.result import DelayedEffects

__all__ = ["DEFAULT_STEPS", "DelayedEffects", "delayed_effects"]

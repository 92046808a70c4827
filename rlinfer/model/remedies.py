"""What a fit absorbs and how it clusters: as the call says, or as the table turns out to need."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.design import Basis, Cells, Design, Horizon, Input, Partition, Sample, Transitions
from rlinfer.design.table.groupings import Grouping, run_lengths, run_means
from rlinfer.diagnostics.heterogeneity import (
    DIFFERENCE_LEVEL,
    LEAST_ROWS_OF_A_SUBJECT,
    LEFT_OUT,
    NOT_THE_SIEVE,
    ROWS_FOR_A_TIME,
    Heterogeneity,
)
from rlinfer.diagnostics.notes import p_text
from rlinfer.diagnostics.scores import rows_to_test
from rlinfer.errors import RLInferError, counted
from rlinfer.estimators.absorption import (
    MOST_COEFFICIENTS,
    MOST_GROUPS,
    Absorption,
    coefficients_of,
)
from rlinfer.estimators.sandwich import HC2, SANDWICHES, FewClusters, Sandwich
from rlinfer.estimators.sieve_estimator import SieveEstimator
from rlinfer.finding import Finding
from rlinfer.model.load import Load
from rlinfer.model.options import Options

# With endings the remedy is clustering alone, which a barely detectable difference does not need.
_LEVEL_WITH_ENDINGS = 0.001
# A subject is absorbed in one piece, whose features must fit in memory.
_MOST_ROWS_OF_A_SUBJECT = 100_000
# An effect that is measured within groups needs some of them to have taken two actions.
_LEAST_MIXED_GROUPS = 5
# The share of a state variable's variation that absorbing time must leave.
_LEAST_LEFT = 0.2
_MOST_TIMES, _MOST_PERIODS, _ROWS_FOR_A_PERIOD = 300, 50, 50


@dataclass(frozen=True)
class Remedies:
    """The sieve and the sandwich to use. `absorbed` and `why_clustered` are for the header, and
    `obstacles` says what kept the subjects, or the time, from being absorbed."""

    sieve: SieveEstimator
    sandwich: Sandwich
    absorbed: str
    why_clustered: str
    obstacles: dict[str, str]
    findings: tuple[Finding, ...]
    is_automatic: bool
    horizon: Horizon

    def net_rewards(self, rows: Transitions, basis: Basis | Cells) -> Floats:
        """Return a learner's rewards. Effects that a test asked for must show in its own rows too,
        so that later rows have no say in what it learns."""
        sieve, wanted = self.sieve, self.sieve.absorption
        if wanted:
            rows = self.horizon.stand_in.discounting(Sample.of(rows)).gather(len(rows))
        if wanted and self.is_automatic:
            sample, kept = Sample.of(rows), Absorption(jackknife=wanted.jackknife)
            if wanted.subjects and Heterogeneity.of(sample, replace(sieve, absorption=kept)).differ:
                kept = replace(kept, subjects=True)
            if (
                wanted.groupings
                and Heterogeneity.of(sample, replace(sieve, absorption=kept)).drifts
            ):
                kept = replace(kept, groupings=wanted.groupings)
            sieve = replace(sieve, absorption=kept)
        return sieve.net_rewards(rows, basis)


def choose_remedies(
    design: Design, options: Options, load: Load | None = None
) -> tuple[Design, Remedies]:
    """Return the remedies, with the design as they have prepared it."""
    chooser = _Chooser(design, options)
    if load is not None:
        load.check(chooser.sieve.basis(chooser.sample), chooser.sample)
    remedies = chooser.run()
    return replace(design, sample=chooser.sample, parts=chooser.sample.parts), remedies  # type: ignore[arg-type]


class _Chooser:
    def __init__(self, design: Design, options: Options) -> None:
        self.design, self.options, self.formula = design, options, design.formula
        self.sample = options.horizon.discounting(design.sample)
        absorption = Absorption(jackknife=options.jackknife)
        self.sieve = SieveEstimator(
            design.formula, options.exponent, options.ridge, absorption, options.penalty
        )
        self.absorbed: list[str] = []
        self.obstacles: dict[str, str] = {}
        self.findings: list[Finding] = []

    def run(self) -> Remedies:
        options = self.options
        for column in options.absorb or ():
            self._absorb_as_asked(column)
        differ = not self.formula.is_one_decision and self._mend()
        subjects, why = self.sieve.absorption.subjects, ""
        sandwich = SANDWICHES.get(options.cov_type, HC2())
        if options.cluster is not None:
            sandwich = FewClusters(self._clusters(options.cluster))
        elif options.cov_type == "auto" and (differ or subjects):
            sandwich, why = FewClusters(), ", since subjects differ" * differ
        elif (
            options.cov_type == "auto" and self.design.weights and not self.formula.is_one_decision
        ):
            # If a subject's chance of being sampled told of its outcomes, its rows are dependent.
            sandwich, why = FewClusters(), ", since they are weighted"
        elif sandwich.is_clustered and self.absorbed:
            sandwich = FewClusters()
        if sandwich.is_clustered and self.sample.census.subjects < 2:
            raise RLInferError(
                "Clustering by subject, or weighting whole trajectories, needs at least 2 "
                f'subjects, and `{self.formula.id}` has 1. Use the sieve with cov_type="HC2".'
            )
        absorbed, findings = "; ".join(self.absorbed), tuple(self.findings)
        return Remedies(
            self.sieve,
            sandwich,
            absorbed,
            why,
            self.obstacles,
            findings,
            options.absorb is None,
            options.horizon,
        )

    def _mend(self) -> bool:
        """Absorb what the tests ask for, where that is sound. Return whether subjects differ."""
        now = self.sieve.absorption
        found = first = self._test(now)
        # A trend makes each subject's residuals persist, and traits distort the look of a trend. So
        # each is judged with the other absorbed, where that can be done.
        if first.drifts and not now.has_time and not self._obstacle(times := self._times()):
            found = replace(first, subjects=self._test(now.with_groups(times)).subjects)
        level = _LEVEL_WITH_ENDINGS if self.sample.census.has_terminal else DIFFERENCE_LEVEL
        if (
            differ := found.subjects < level
            and not now.subjects
            and self.sample.census.subjects > 1
        ):
            if obstacle := self._obstacle(None):
                self.obstacles["subjects"] = obstacle
            else:
                self._absorb(None, f"since subjects differ for good ({p_text(found.subjects)})")
                found = self._test(self.sieve.absorption)
        if found.drifts and not now.has_time:
            if obstacle := self._obstacle(times := self._times()):
                self.obstacles["time"] = obstacle
            else:
                self._absorb(times, f"since the process changes over time ({p_text(found.time)})")
        # No additive effect holds a difference in response, but clustering allows for it.
        return differ or (first.respond_differently and self.sample.census.subjects > 1)

    def _test(self, absorption: Absorption) -> Heterogeneity:
        sample, horizon = self.sample, self.options.horizon
        if horizon.stand_in is not horizon:
            sample = rows_to_test(sample, horizon)
        return Heterogeneity.of(sample, replace(self.sieve, absorption=absorption))

    def _times(self) -> Grouping:
        name = "the order of the rows" if self.formula.time is None else str(self.formula.time)
        times, rows = Grouping.by_time(name, self.sample), len(self.sample)
        if len(times) <= min(rows / ROWS_FOR_A_TIME, _MOST_TIMES):
            return times
        count = int(np.clip(rows // _ROWS_FOR_A_PERIOD, 2, _MOST_PERIODS))
        return Grouping.by_period(f"{name} in {count} periods", self.sample, count)

    def _absorb_as_asked(self, column: Hashable) -> None:
        grouping = None
        if column == self.formula.time:
            grouping = Grouping.by_time(str(column), self.sample)
        elif column != self.formula.id:
            grouping = Grouping.by_column(Input(column), self.sample, "absorb")
        if obstacle := self._unsound(grouping, 1) or self._method_obstacle:
            raise RLInferError(
                f"`{column}` cannot be absorbed, since {obstacle}. Leave it out of `absorb`; put "
                "it, or baseline() and past_mean() terms, in the state instead."
            )
        if grouping is None and self._too_short():
            self.findings.append(
                Finding("short trajectories", None, len(self.sample) / self.sample.census.subjects)
            )
        self._absorb(grouping, "as asked")

    def _absorb(self, grouping: Grouping | None, reason: str) -> None:
        """None stands for the subjects."""
        before = self.sieve.absorption
        if grouping is None:
            after, name = replace(before, subjects=True), self.formula.id
            how = ", with the jackknife" * before.jackknife
        else:
            after, name = before.with_groups(grouping), grouping.name
            how = ", and held at its mean in the data" * (grouping.key is None)
        self.sieve = replace(self.sieve, absorption=after)
        self.sample = self.sample.carrying(whole=True) if grouping is None else self.sample
        self.absorbed.append(f"{name}, {reason}{how}")

    def _obstacle(self, grouping: Grouping | None) -> str:
        """The table's own come first, since no change to the call would get past them."""
        unsound = self._unsound(grouping, _LEAST_MIXED_GROUPS)
        unsound = unsound or (self._too_short() if grouping is None else self._clock(grouping))
        return unsound or self._method_obstacle or LEFT_OUT * (self.options.absorb is not None)

    @property
    def _method_obstacle(self) -> str:
        return NOT_THE_SIEVE * (self.options.method is not None)

    def _unsound(self, grouping: Grouping | None, least_mixed: int) -> str:
        """Say why these effects cannot be absorbed, if so."""
        sample, rows, basis = self.sample, self.sample.gather(), self.sieve.basis(self.sample)
        groups = rows.subject if grouping is None else grouping.of_rows(rows)
        pairs = np.unique(np.column_stack([groups, rows.action]), axis=0)
        actions = np.unique(pairs[:, 0], return_counts=True)[1]
        size = coefficients_of(basis, sample)
        absorbed = sum(map(len, (*self.sieve.absorption.groupings, grouping or ())))
        if sample.space.stages:
            return "each stage has its own coefficients"
        if sample.census.has_terminal and not self.formula.is_one_decision:
            return "endings select the rows that are seen"
        if self.options.horizon.per is not None:
            return "the discount differs from row to row"
        if len(sample.space.actions) > 1 and (actions > 1).sum() < min(least_mixed, len(actions)):
            return (
                f"the action {'hardly' if (actions > 1).any() else 'never'} changes within a group"
            )
        if size > MOST_COEFFICIENTS or absorbed > MOST_GROUPS:
            return f"the limit is {MOST_COEFFICIENTS:,} coefficients and {MOST_GROUPS:,} groups"
        if grouping is None and max(sample.parts.collect(_longest)) > _MOST_ROWS_OF_A_SUBJECT:
            return f"the limit is {_MOST_ROWS_OF_A_SUBJECT:,} transitions for one subject"
        return "there is only one subject" * (grouping is None and sample.census.subjects < 2)

    def _clock(self, times: Grouping) -> str:
        """A variable that time all but determines would be fitted on the little that is left."""
        rows = self.sample.gather()
        moment = times.of_rows(rows)
        for variable in self.sample.space.variables.values():
            values = rows.states.values(variable)[rows.current]
            if self.sieve.absorption.subjects:
                values = values - run_means(rows.subject, values[:, None])[:, 0]
            means = np.bincount(moment, values) / np.maximum(np.bincount(moment), 1)
            if 1e-12 < np.var(values - means[moment]) / (np.var(values) or np.inf) < _LEAST_LEFT:
                return f"`{variable.name}` in the state nearly tells the time already"
        return ""

    def _too_short(self) -> str:
        is_short = len(self.sample) < LEAST_ROWS_OF_A_SUBJECT * self.sample.census.subjects
        return "the trajectories are too short" * is_short

    def _clusters(self, column: Hashable) -> Grouping | None:
        if column == self.formula.id:
            return None
        clusters = Grouping.by_column(Input(column), self.sample, "cluster")
        if split := sum(self.design.parts.collect(partial(_split_subjects, clusters))):
            raise RLInferError(
                f"`cluster` names `{column}`, which changes within {counted(split, 'subject')}. A "
                f"cluster must hold whole subjects: give each `{self.formula.id}` one `{column}`."
            )
        if len(clusters) < 2:
            raise RLInferError(
                f"`cluster` names `{column}`, which has one value. It needs two or more."
            )
        return clusters


def _longest(part: Transitions) -> int:
    return int(run_lengths(part.subject).max(initial=0))


def _split_subjects(clusters: Grouping, part: Partition) -> int:
    subjects: Ints = np.concatenate([part.subject, part.start_subject])
    codes = np.concatenate([clusters.of_rows(part), clusters.of_states(part.start_states)])
    some = np.zeros(len(part.ids), dtype=int)
    some[subjects] = codes
    return len(np.unique(subjects[some[subjects] != codes]))

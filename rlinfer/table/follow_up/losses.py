"""What cutting follow-up into periods leaves out, and the words for it."""

import math
from dataclasses import dataclass

from rlinfer.arrays import Ints
from rlinfer.errors import counted, shown
from rlinfer.table.follow_up.columns import Roles

# Fewer gaps than this show no convention.
_MIN_GAPS = 5
# Among so many subjects, an event that never happens is likelier to be misspelt.
_MANY_SUBJECTS = 50
# A bias of so many standard errors takes a 95% interval's coverage to 92%.
_MAX_BIAS = 0.5


@dataclass(frozen=True)
class Losses:
    """Counts over some subjects. Those of partitions add up.

    Attributes
    ----------
    periods, subjects : int
        The periods that began under observation, and the subjects.
    absent_subjects : int
        The subjects who were not followed at the start of any period.
    early_subjects, late_subjects : int
        The subjects who entered a whole period before the origin, and in mid-period after it.
    events : int array
        The events of each kind.
    events_at_entry : int
        The events at the very time of entry that have a period.
    unplaced_events : int
        The events in a period that began before its subject entered, or during a gap.
    merged_events : int
        The events that came after another of their kind in the same period.
    late_visits : int
        The visits after the end of follow-up.
    superseded_rows : int
        The rows during which no period began.
    gaps, joins : int
        The pairs of a subject's neighbouring intervals that have time between them, and none.
    cut_short : int
        The periods with no event that were not seen whole.
    unseen : float
        The time in those that was not seen, in periods.
    periods_with_events : int
        The periods that have any event.
    """

    periods: int
    subjects: int
    absent_subjects: int
    early_subjects: int
    late_subjects: int
    events: Ints
    events_at_entry: int
    unplaced_events: int
    merged_events: int
    late_visits: int
    superseded_rows: int
    gaps: int
    joins: int
    cut_short: int
    unseen: float
    periods_with_events: int

    @property
    def unseen_share(self) -> float:
        """The share by which the hazards fall if the periods that were cut short count whole."""
        return self.unseen / self.periods

    @property
    def bias(self) -> float:
        """The same in standard errors, of which one is a share of 1/√events."""
        return self.unseen_share * math.sqrt(self.periods_with_events)

    def notes(self, roles: Roles) -> list[str]:
        """Say what was done at the edges of the periods."""
        periods = counted(self.periods, "period")
        notes = [f"Cut the follow-up of {counted(self.subjects, 'subject')} into {periods}."]
        if self.superseded_rows:
            notes.append(
                f"No period began during {counted(self.superseded_rows, 'row')}, whose values show "
                "only where a later row is blank."
            )
        if self.late_subjects:
            notes.append(
                f"{counted(self.late_subjects, 'subject')} entered in mid-period, and joined at "
                "the start of the next."
            )
        if self.events_at_entry:
            notes.append(
                f"{counted(self.events_at_entry, 'event')} came at the very time of entry, and "
                "went to the period that begins then."
            )
        if self.gaps:
            notes.append(
                f"The follow-up has {counted(self.gaps, 'gap')}. A period that began in one has no "
                "row."
            )
        if self.cut_short:
            if roles.period_weights is None:
                counts = f"Each counts whole, which lowers the hazards by {self.unseen_share:.1%}."
            else:
                counts = f"Pass period_weights={shown(roles.period_weights)} to `fit` too."
            notes.append(f"Censoring cut {counted(self.cut_short, 'period')} short. {counts}")
        return notes

    def doubts(self, roles: Roles, has_origin: bool) -> list[str]:
        """Warn of the subjects, events and visits that were lost, and of periods that are too long.

        `has_origin` says that the user chose where the periods begin.
        """
        doubts = []
        for name, count in zip(roles.events, self.events, strict=True):
            if not count and self.subjects >= _MANY_SUBJECTS:
                doubts.append(
                    f"No subject has the event `{name}`. Check its column, or the spelling of the "
                    "code in its condition."
                )
        if self.early_subjects and not has_origin:
            doubts.append(
                f"The periods begin at time 0, and {counted(self.early_subjects, 'subject')} had "
                "rows well before it, which only supply values. Pass origin=0 to confirm that, or "
                "an earlier `origin`."
            )
        if self.absent_subjects or self.unplaced_events:
            doubts.append(
                f"Left out {counted(self.absent_subjects, 'subject')} and "
                f"{counted(self.unplaced_events, 'event')}: a period has a row only if its subject "
                "was being followed when it began, since the time before that was not at risk. "
                'Shorten `every` to keep more, or pass origin="entry" to count each subject\'s '
                "periods from its own first row."
            )
        if self.merged_events:
            doubts.append(
                f"{counted(self.merged_events, 'event')} came in the same period as an earlier "
                "one, and a period shows only whether there was any. Shorten `every` to count all."
            )
        if self.late_visits:
            doubts.append(
                f"Left out {counted(self.late_visits, 'visit')} after the subject's "
                f"`{roles.end}`. Check that it is the end of follow-up, on the scale of "
                f"`{roles.time}`."
            )
        if self.bias > _MAX_BIAS and roles.period_weights is None:
            doubts.append(
                f"The periods are long for this cohort: censoring cut {self.cut_short:,} of them "
                f"short, and to count those whole lowers the hazards by {self.unseen_share:.1%}, "
                f"or about {self.bias:.1f} standard errors. Shorten `every`, or pass "
                'period_weights="seen" here and to `fit`, to count each for its share.'
            )
        if self.gaps >= _MIN_GAPS and not self.joins:
            doubts.append(
                "No interval starts where the one before it stops, so there is a gap after each. "
                f"If `{roles.end}` is the last day that a row includes, add a day to it."
            )
        return doubts

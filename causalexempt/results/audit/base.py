"""What every audit has: gaps, a verdict on them, and bounds over other causal models."""

from __future__ import annotations

from typing import TYPE_CHECKING

from causalexempt.errors import CausalExemptError
from causalexempt.estimates.bits import Bits, Bounds
from causalexempt.estimates.gaps import gap_estimates
from causalexempt.estimates.table import Estimates
from causalexempt.estimates.verdict import Evidence
from causalexempt.report.verdict import verdict
from causalexempt.results.base import ContrastResult, Frame, View, detail, frozen

if TYPE_CHECKING:
    import pandas as pd


@frozen
class GapAudit(ContrastResult):
    """The audit of a table, of a trained model or of a causal model.

    Attributes
    ----------
    output : str
        The name of what was audited.
    """

    evidence: Evidence = detail()
    bits: Bits | None = detail(default=None)
    ranges: Bounds | None = detail(default=None)
    output = View[str]("contrast")

    @property
    def verdict(self) -> str:
        """The finding at the 5% level. It starts with "No " only if no gap and no bias is found."""
        return verdict(self.evidence, self.notes)

    @Frame
    def gaps(self) -> Estimates:
        """A frame with a row for each group but the reference, indexed by the protected columns.

        It is empty if the output has nothing to average. A person's twin is the same person in the
        reference group, with their critical features kept. Every audit has these columns:

        - ``size``: how many people the group has or, in a causal model with no table, its share.
        - ``observed``, ``expected``: the group's mean outcome, and that of their twins or of
          comparable people in the reference group.
        - ``gap``: ``observed`` less the reference's mean.
        - ``explained``: the part that the critical features account for.
        - ``unexplained``: ``observed`` less ``expected``.
        - ``people``: ``size`` times ``unexplained``, if the size is a number of people.

        A trained model and a causal model add these:

        - ``spurious``: the part of ``gap`` that confounders give, which ``explained`` leaves out.
        - ``raised``, ``lowered``: the shares who get more and less than their twin.

        A table and a trained model add these:

        - ``standard_error``, ``p_value``, ``p_adjusted``: those of ``unexplained``. The error
          includes that of approximation, by learners or by donors. The adjustment is Holm's.
        - ``relative``: for an amount that is never negative, ``unexplained`` over ``expected``.
        - ``standardised``: for any number, ``unexplained`` over everyone's standard deviation,
          which is taken as known.
        - ``odds_ratio``: for a decision, the odds of ``observed`` over those of ``expected``.
        - ``unmatched``: the share of the group with nobody comparable.
        - ``robustness``: how much of both outcome and group an omitted feature must explain to
          remove the gap.
        - ``weighted_gap``: with ``group_probabilities``, the usual probability-weighted gap, which
          tends to be too small.
        - ``unexplained_held``: only if a model's gap passes through a feature that may be a cause
          or a function of the critical ones. It is the gap with that feature held, and
          ``p_adjusted`` is then the larger of the two gaps'.

        The gap, its parts and ratios, ``raised`` and ``lowered`` have 95% intervals, in
        ``<name>_lower`` and ``<name>_upper``. ``interval`` also takes ``observed``, ``expected``,
        ``people`` and ``odds_ratio``.
        """
        return gap_estimates(self.contrast, self.evidence.gaps)

    @property
    def bounds(self) -> pd.DataFrame | None:
        """A frame of the range of three causal measures, over every SCM that gives the same data.

        It is indexed by ``measure``: ``flip_rate``, ``total`` and ``non_exempt``. The bounds assume
        that nothing causes both the group and the rest. ``lower`` and ``upper`` are for the data as
        they are, and ``lower_95`` and ``upper_95`` allow for sampling. ``lower_sharp`` and
        ``upper_sharp`` say whether some SCM is known to reach that end. For a model, ``value`` is
        its own.

        It is None with probabilities of groups. For a model it is also None with confounders,
        ``people``, ``ignore_latents``, ``splits="functions"``, a real-valued output or no table.

        Raises
        ------
        CausalExemptError
            If there are over 4,096 ways to give each group a decision.
        """
        if self.ranges and self.ranges.refusal:
            raise CausalExemptError(self.ranges.refusal)
        return self.ranges and self.ranges.estimates(self.bits).frame()

    def _tables(self) -> dict[str, Estimates]:
        return super()._tables() | {"bounds": (self.ranges or Bounds({})).estimates(self.bits)}

    def _frames(self) -> dict[str, pd.DataFrame]:
        frames = super()._frames() | {"bits": self.to_frame()}
        return {name: frame for name, frame in frames.items() if name != "values" and len(frame)}

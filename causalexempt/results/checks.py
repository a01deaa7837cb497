"""The result of trying to falsify a fitted model."""

from __future__ import annotations

from dataclasses import astuple, dataclass, fields
from typing import TYPE_CHECKING

from causalexempt.results.base import Result

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One comparison of the data with the model.

    Attributes
    ----------
    kind
        ``"distribution"`` and ``"dependence"`` are predictive checks, of one column and of two.
        ``"independence"`` is one that the graph implies. ``"latent"`` compares a group's inferred
        latent with that of everyone else.
    subject
        The columns or the latent under test.
    given
        For an independence, the sites that should make it hold.
    group
        The protected group, or None for everyone.
    detail
        Where the evidence against the model is strongest, such as ``share with x <= 2``.
    observed, expected, effect, error
        That share or correlation in the data and under the model, their difference, and the
        standard error of the difference.
    detectable, tolerance
        The size of effect that this many people would show four times in five, and the largest
        that it may be for a pass.
    p_value
        Adjusted for every comparison in the check.
    verdict
        ``"rejected"``, ``"passed"``, or ``"inconclusive"`` for too little data to tell.
    """

    kind: str
    subject: tuple[str, ...]
    given: tuple[str, ...]
    group: str | None
    people: int
    detail: str
    observed: float
    expected: float
    effect: float
    error: float
    detectable: float
    tolerance: float
    p_value: float
    verdict: str


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelCheck(Result):
    """Whether the data contradict a model.

    Attributes
    ----------
    verdict
        ``"rejected"`` if any finding is. Otherwise ``"passed"`` if every finding is, and
        ``"inconclusive"`` if some had too little data to tell.
    p_value
        The smallest adjusted p-value. A true model has one below ``level`` that often at most.
    findings
        Every comparison, the rejected ones first and by size of effect.
    people, simulated
        How many people were checked, and how many were drawn from the model to compare with.
    """

    verdict: str
    p_value: float
    level: float
    findings: tuple[Finding, ...]
    people: int
    simulated: int

    @property
    def rejected(self) -> bool:
        return self.verdict == "rejected"

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each finding."""
        import pandas as pd

        columns = [field.name for field in fields(Finding)]
        return pd.DataFrame(map(astuple, self.findings), columns=columns)

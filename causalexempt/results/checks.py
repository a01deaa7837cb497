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
    kind : {"distribution", "dependence", "independence", "latent"}
        ``"distribution"`` and ``"dependence"`` are predictive checks, of one column and of two.
        ``"independence"`` is one that the graph implies. ``"latent"`` compares a group's inferred
        latent with that of everyone else.
    subject : tuple of str
        The columns or the latent under test.
    given : tuple of str
        For an independence, the sites that should make it hold.
    group : str or None
        The protected group, or None for everyone.
    people : int
        How many people the comparison rests on.
    detail : str
        Where the evidence against the model is strongest, such as ``share with x <= 2``.
    observed, expected : float
        That share or correlation in the data, and under the model.
    effect, error : float
        ``observed - expected``, and its standard error.
    detectable, tolerance : float
        The size of effect that this many people would show four times in five, and the largest
        that it may be for a pass.
    p_value : float
        Adjusted for every comparison in the check.
    verdict : {"rejected", "passed", "inconclusive"}
        It is ``"inconclusive"`` if there are too few data to tell.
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
    verdict : {"rejected", "passed", "inconclusive"}
        ``"rejected"`` if any finding is. Otherwise ``"passed"`` if every finding is, and
        ``"inconclusive"`` if some had too little data to tell or some columns went unchecked.
    p_value : float
        The smallest adjusted p-value. A true model has one below ``level`` that often at most.
    level : float
        The size of the whole test, 0.05.
    findings : tuple of Finding
        Every comparison, the rejected ones first and by size of effect.
    people, simulated : int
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
        """Whether the verdict is ``"rejected"``."""
        return self.verdict == "rejected"

    @property
    def passed(self) -> bool:
        """Whether the verdict is ``"passed"``. An inconclusive check has not passed."""
        return self.verdict == "passed"

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each finding.

        Returns
        -------
        DataFrame
            In the order of ``findings``, numbered from 0, with a column for each field of
            ``Finding``.
        """
        import pandas as pd

        columns = [field.name for field in fields(Finding)]
        return pd.DataFrame(map(astuple, self.findings), columns=columns)

"""One question put to the data, and the verdict on it among all the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from causalexempt.estimates.intervals import LEVEL
from causalexempt.results.checks import Finding

# A correlation has twice the standard error of a share, so within a group 0.2 takes as many people
# as 0.1 does. An independence is tested on everyone at once.
_TOLERANCES = {"distribution": 0.1, "latent": 0.1, "independence": 0.1, "dependence": 0.2}
_POWER = 0.8


@dataclass(frozen=True)
class Contrasts:
    """Some numbers in the data and under the model.

    Attributes
    ----------
    z
        How surprising each difference is, on the scale of a standard normal.
    resolution
        The standard error of a typical one, for judging what the sample could have shown.
    """

    details: Sequence[str]
    observed: np.ndarray
    expected: np.ndarray
    error: np.ndarray
    z: np.ndarray
    resolution: float


UNTESTED = Contrasts(
    ("too little data",), np.zeros(1), np.zeros(1), np.ones(1), np.zeros(1), np.inf
)


@dataclass(frozen=True)
class Discrepancy:
    """``known`` is the share of the ``people`` who have no missing cell in what is compared."""

    kind: str
    subject: tuple[str, ...]
    group: str | None
    people: int
    known: float
    contrasts: Contrasts
    given: tuple[str, ...] = ()


def judge(comparisons: Sequence[Discrepancy]) -> list[Finding]:
    """Weighted Bonferroni: the level is split among kinds, then comparisons, then contrasts.

    So hundreds of comparisons of one kind take no power from the few of another.
    """
    sizes = Counter(comparison.kind for comparison in comparisons)
    findings = [_finding(each, len(sizes) * sizes[each.kind]) for each in comparisons]
    rank = {"rejected": 0, "inconclusive": 1, "passed": 2}
    return sorted(findings, key=lambda found: (rank[found.verdict], -abs(found.effect)))


def _finding(comparison: Discrepancy, comparisons: int) -> Finding:
    found = comparison.contrasts if comparison.known else UNTESTED
    tolerance = _TOLERANCES[comparison.kind]
    tails = 2 * comparisons * len(found.z)
    p_values = np.minimum(tails * ndtr(-np.abs(found.z)), 1)
    effects, p_value = found.observed - found.expected, float(p_values.min())
    rejected = p_value < LEVEL
    at = int(np.argmax(np.abs(effects) * (p_values < LEVEL) if rejected else np.abs(found.z)))
    # Missing cells are filled from the model, so they hide their share of any misfit.
    reach = (ndtri(_POWER) - ndtri(LEVEL / tails)) * found.resolution
    detectable = float(reach / comparison.known) if reach < comparison.known else 1.0
    return Finding(
        kind=comparison.kind,
        subject=comparison.subject,
        given=comparison.given,
        group=comparison.group,
        people=comparison.people,
        detail=found.details[at],
        observed=float(found.observed[at]),
        expected=float(found.expected[at]),
        effect=float(effects[at]),
        error=float(found.error[at]),
        detectable=detectable,
        tolerance=tolerance,
        p_value=p_value,
        verdict="rejected" if rejected else "passed" if detectable <= tolerance else "inconclusive",
    )

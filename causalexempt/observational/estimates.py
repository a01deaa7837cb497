"""Each observational measure, with its test and its interval."""

import numpy as np
from scipy.special import chdtrc

from causalexempt.observational import measures, significance
from causalexempt.observational.matching import Decisions, Matching
from causalexempt.observational.resampling import Resamples, resampled
from causalexempt.observational.robustness import unique_within
from causalexempt.results.uncertainty import Resampled

# How far below and above its estimate the strata could put a measure.
Slack = tuple[float, float]


class Estimates:
    """``found`` holds each measure by its name in the result."""

    def __init__(self, matching: Matching, rng: np.random.Generator) -> None:
        table, self.rng, self.found = matching.table, rng, dict[str, Resampled]()
        z, y, x, people = table.z, table.y, matching.stratum, table.people
        self.people = int(people.sum())
        # Far below the sampling error, which is at least one person's worth.
        self.tolerance = max(0.1 / self.people, 1e-7)
        self.ceiling = float(np.log2(min(z.max(), max(y.max(), 1)) + 1))
        unique, bracket = measures.unique_disparity(z, y, x, people)
        self.gap, self.p_value = (
            bracket.upper - bracket.lower,
            significance.unique_p_value(matching),
        )

        resamples = Resamples(table, x, rng)
        uniques = resamples.unique(self.tolerance)
        visibles, conditionals = resamples.visible(), resamples.conditional()
        visible, conditional = measures.disparity(z, y, people), _conditional(table, x)
        # Uni is at most either of these. Rounding must not make a part negative.
        unique = min(max(unique, 0.0), visible, conditional)
        below, above = self._unique_slack(unique, matching)
        p_visible, p_revealed = (_independence(z, other, people) for other in (y, x))
        p_conditional, loose = significance.conditional_p_value(matching), _slack(matching)
        solved = slice(len(uniques))
        self._add("visible", visible, visibles, (0.0, 0.0), p_visible)
        self._add("visible_non_exempt", unique, uniques, (below, above), self.p_value)
        exempts, p_exempt = visibles[solved] - uniques, max(p_visible, p_revealed)
        self._add("visible_exempt", visible - unique, exempts, (above, below), p_exempt)
        synergies = conditionals[solved] - uniques
        both = above + loose[0], below + loose[1]
        self._add("synergy", conditional - unique, synergies, both, p_conditional)
        self._add("conditional", conditional, conditionals, loose, p_conditional)
        floor = 1e-12
        self.found["non_exempt_share"] = resampled(
            unique / visible if visible > floor else 0.0,
            np.minimum(uniques / np.maximum(visibles[solved], floor), 1.0),
            max(self.people * visible, floor),
            below=below / max(visible, floor),
            above=above / max(visible, floor),
            p_value=self.p_value,
            ceiling=1.0,
        )

    def add_conditional(self, name: str, matching: Matching) -> None:
        value = _conditional(matching.table, matching.stratum)
        draws = Resamples(matching.table, matching.stratum, self.rng).conditional()
        self._add(name, value, draws, _slack(matching), significance.conditional_p_value(matching))

    def _unique_slack(self, unique: float, matching: Matching) -> Slack:
        """Errors in P(Z | X) weaken the best rule on X, so they can only overstate Uni."""
        if matching.coarser is None or matching.hindsight is None:
            return self.gap, self.gap
        coarser, hindsight = (
            unique_within(matching.table, strata, self.tolerance)
            for strata in (matching.coarser, matching.hindsight)
        )
        slack = self.gap + abs(coarser - unique)
        return slack + max(unique - hindsight, _overstated(unique, matching)), slack

    def _add(self, name: str, value: float, draws: np.ndarray, slack: Slack, p: float) -> None:
        below, above = slack
        self.found[name] = resampled(
            value, draws, self.people, below=below, above=above, p_value=p, ceiling=self.ceiling
        )


def _conditional(table: Decisions, strata: np.ndarray) -> float:
    return measures.conditional_disparity(table.z, table.y, strata, table.people)


def _slack(matching: Matching) -> Slack:
    """What is left of X within learned strata moves CMI by about as much as halving them does."""
    if not matching.learned or matching.coarser is None:
        return 0.0, 0.0
    own, coarser = (_conditional(matching.table, s) for s in (matching.stratum, matching.coarser))
    return abs(own - coarser) + _overstated(own, matching), abs(own - coarser)


def _overstated(bits: float, matching: Matching) -> float:
    """The part of a measure that the learners' misses make. It goes as the covariance squared."""
    if matching.missed is None:
        return 0.0
    # A miss shows only in people who share a cell, and the rest are taken to be like them.
    sizes = np.bincount(matching.missed, matching.table.people)
    share = min(matching.missed_share * sizes.sum() / sizes[sizes > 1].sum(), 1.0)
    return float(bits * (1 - (1 - share) ** 2))


def _independence(first: np.ndarray, second: np.ndarray, people: np.ndarray) -> float:
    """The G-test's p-value."""
    statistic = 2 * np.log(2) * people.sum() * measures.disparity(first, second, people)
    return float(chdtrc(max(first.max() * second.max(), 1), statistic))

"""People in strata, for the bits: exact ones, or ones of what the features predict."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sample import Sample
from causalexempt.contrasts.sparsity import FEW_VALUES, FEWEST_PEOPLE
from causalexempt.errors import CausalExemptError
from causalexempt.information.shannon import crosstab, joint
from causalexempt.observational.adjustment import MOST_LEARNED, Adjustment, too_many
from causalexempt.observational.bits.strata import nested_strata
from causalexempt.tables.options import option


@dataclass(frozen=True)
class Decisions:
    """For each row of a sample: the code of its group and of its decision."""

    z: np.ndarray
    y: np.ndarray
    sample: Sample
    ordered: bool

    @property
    def mass(self) -> np.ndarray:
        return self.sample.mass

    def merged(self, x: np.ndarray) -> tuple["Decisions", np.ndarray]:
        """One row for each combination of group, decision and ``x``, with that row's ``x``."""
        sample, first = self.sample.merged(joint(joint(self.z, self.y), x))
        return Decisions(self.z[first], self.y[first], sample, self.ordered), x[first]


@dataclass(frozen=True)
class Learned:
    """What only learned strata have.

    Attributes
    ----------
    means
        The mean outcome by row and group, held out.
    by_level
        The outcome's mean at each decision.
    refitted
        Strata of P(Z | X) as fitted to everyone, which reveal too much of Z if anything.
    refit_shift
        How much each row's chance of the second of two decisions rises if fitted to everyone.
    finer
        Up to twice as many strata.
    balanced
        Takes what the lines and fixed effects predict out of a residual.
    """

    means: np.ndarray
    by_level: np.ndarray
    refitted: np.ndarray
    refit_shift: np.ndarray | None
    finer: np.ndarray
    balanced: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Stratification:
    """Rows in strata, with estimates of P(Z | X) and P(Y | X).

    Attributes
    ----------
    unit
        Each row's place in the three tables of probabilities.
    ranking
        P(Z | X) as fitted to everyone, by which the best rule on X fills its places.
    correction
        What undoes the shrinking of squared residuals by fitting to the same people.
    coarser
        Half as many strata, where there are enough.
    """

    table: Decisions
    stratum: np.ndarray
    unit: np.ndarray
    propensities: np.ndarray
    decision_probabilities: np.ndarray
    ranking: np.ndarray
    correction: np.ndarray | float
    coarser: np.ndarray | None
    learned: Learned | None = None
    _residuals: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return int(self.stratum.max()) + 1

    def group_residual(self, scores: np.ndarray) -> np.ndarray:
        """``scores[z]`` less its mean given X."""
        return self._residual("z", self.table.z, self.propensities, scores)

    def decision_residual(self, scores: np.ndarray) -> np.ndarray:
        """``scores[y]`` less its mean given X."""
        return self._residual("y", self.table.y, self.decision_probabilities, scores)

    def _residual(
        self, name: str, codes: np.ndarray, chances: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        if self.learned is None:
            return scores[codes] - (chances @ scores)[self.unit]
        # Residuals are linear in the scores, and those of all levels add to 0.
        for level in range(1, len(scores)):
            if (name, level) not in self._residuals:
                found = self.learned.balanced((codes == level) - chances[:, level])
                self._residuals[name, level] = found
        steps = scores[1:].astype(float) - scores[0]
        parts = (step * self._residuals[name, at] for at, step in enumerate(steps, 1) if step)
        return sum(parts, np.zeros(len(codes)))


def stratify(adjustment: Adjustment, outcome: Outcome) -> Stratification:
    grouped = adjustment.grouped
    table = Decisions(grouped.z, outcome.codes, grouped.sample, outcome.ordered)
    if adjustment.learns and adjustment.enough_people:
        return _by_learning(table, adjustment, outcome)
    if adjustment.learns and grouped.strata == "learned":
        raise CausalExemptError(
            f"Learned strata need at least {FEWEST_PEOPLE * FEW_VALUES} people, and the table has "
            f"{adjustment.people}. Cut numbers into bands with {option('bins')} instead."
        )
    return _exactly(table, adjustment.x)


def _exactly(table: Decisions, x: np.ndarray) -> Stratification:
    table, x = table.merged(x)
    mass, sizes = np.bincount(x, table.mass), np.bincount(x, table.sample.people)
    groups, decisions = (crosstab(x, v, table.mass) / mass[:, None] for v in (table.z, table.y))
    coarser = None
    if (
        4 <= len(mass) <= MOST_LEARNED**2
        and groups.shape[1] + decisions.shape[1] <= 2 * MOST_LEARNED
    ):
        points = np.sqrt(np.hstack([groups, decisions]))
        coarser = nested_strata(points, mass, [len(mass) // 2])[0][x]
    correction = (sizes / np.maximum(sizes - 1, 1))[x]
    return Stratification(table, x, x, groups, decisions, groups, correction, coarser)


def _by_learning(table: Decisions, adjustment: Adjustment, outcome: Outcome) -> Stratification:
    if (levels := len(outcome.decisions)) > MOST_LEARNED:
        raise too_many(levels)
    values, mass = outcome.values, table.mass
    if values is None:
        values = main_decisions(table)[table.y]
    (groups, refitted), (means, refitted_means) = adjustment.propensities, adjustment.means(values)
    # Where decisions follow X alone, any mix of the groups' means is the mean given X.
    mix, doubt = np.bincount(table.z, mass) / mass.sum(), None
    by_level, expected = (
        np.bincount(table.y, mass * values) / np.bincount(table.y, mass),
        means @ mix,
    )
    if levels == 2 and values.dtype == bool and by_level[0] != by_level[1]:
        decisions = np.column_stack([1 - expected, expected])[:, by_level.round().astype(int)]
        doubt = (refitted_means - means) @ mix * (by_level[1] - by_level[0])
    else:
        decisions = _decision_probabilities(adjustment, expected, table.y)

    # Uni depends on X only through P(Z | X), and CMI also through each group's outcome given X.
    centre = np.average(values, weights=mass)
    spread = np.sqrt(np.average((values - centre) ** 2, weights=mass)) or 1.0
    points, full = np.sqrt(groups), means
    if len(adjustment.outcome_features) < len(adjustment.features):
        full = (
            adjustment.cross_fit(adjustment.features, 1).means(values, table.z, len(mix)).held_out
        )
    points = np.hstack([points, points * (full - centre) / (2 * spread)])
    # A histogram's bias and variance balance at about the cube root of the people.
    count = min(round(2 * table.sample.size ** (1 / 3)), 2 * MOST_LEARNED)
    coarser, stratum, finer = nested_strata(points, mass, [count // 2, count, 2 * count])
    (by_refit,) = nested_strata(np.sqrt(refitted), mass, [count])
    unit = np.arange(len(mass))
    balance = adjustment.balance(unit)
    learned = Learned(
        means,
        by_level,
        by_refit,
        None if doubt is None else balance.residual(doubt),
        finer,
        balance.residual,
    )
    return Stratification(
        table, stratum, unit, groups, decisions, refitted, balance.inflation, coarser, learned
    )


def _decision_probabilities(
    adjustment: Adjustment, expected: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """P(Y | X) for several decisions, by splines of the features and of the mean that they give."""
    mean = Feature.of_numbers(expected, adjustment.grouped.sample.people)
    features = [*adjustment.outcome_features, *([mean] if mean.levels > 1 else [])]
    fits = adjustment.cross_fit(features, 1, ("constant", "splines", "codes"))
    return fits.regressions(y[:, None] == np.arange(y.max() + 1))


def bipartitions(codes: np.ndarray, mass: np.ndarray, ordered: bool) -> np.ndarray:
    """Ways to part the levels in two, as rows of truth values, the most even first."""
    sizes = np.bincount(codes, mass)
    levels = np.arange(len(sizes))
    cumulative = ordered or len(sizes) <= 2
    inside = sizes.cumsum()[:-1] if cumulative else sizes
    chosen = np.argsort(np.abs(inside - sizes.sum() / 2), kind="stable")[:MOST_LEARNED, None]
    return levels > chosen if cumulative else levels == chosen


def main_decisions(table: Decisions) -> np.ndarray:
    return next(iter(bipartitions(table.y, table.mass, table.ordered)), np.ones(1, bool))

"""People in strata, for the bits: exact ones, or ones of what the features predict."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import LinearProjection
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.errors import CausalExemptError, option
from causalexempt.information.shannon import crosstab
from causalexempt.observational.adjustment import FEWEST_LEARNED, Adjustment
from causalexempt.observational.bits.resampling import Decisions

#: A limit on work: the decisions that each get a model, and the groups that each get a test.
MOST_LEARNED = 40


class OutcomeFit(NamedTuple):
    """What is known of the outcome where strata are learned.

    Attributes
    ----------
    means
        Its mean by row and group, held out.
    excess
        For each decision, its total over those who got that decision, less as many average ones.
    refit_shift
        How much each row's chance of the second of two decisions rises if fitted to everyone.
    """

    means: np.ndarray
    excess: np.ndarray
    refit_shift: np.ndarray | None


class Stratification(NamedTuple):
    """Rows in strata, with estimates of P(Z | X) and P(Y | X).

    Attributes
    ----------
    unit
        Each row's place in the four tables of probabilities.
    propensities
        P(Z | X), held out where it is learned.
    ranking
        P(Z | X) as fitted to everyone, by which the best rule on X fills its places.
    group_fit, decision_fit
        P(Z | X) and P(Y | X), mended so that no line or fixed effect predicts their residuals.
    refitted
        Strata of the ``ranking``, which reveal too much of Z if anything.
    variants
        Half as many strata, as ``"coarser"``, and up to twice as many, as ``"finer"``, if any.
    correction
        What undoes the shrinking of each squared residual by the mean of its exact stratum.
    inflation
        The same for a sum of them, where lines and fixed effects were taken out.
    """

    table: Decisions
    stratum: np.ndarray
    unit: np.ndarray
    propensities: np.ndarray
    ranking: np.ndarray
    group_fit: np.ndarray
    decision_fit: np.ndarray
    refitted: np.ndarray
    variants: dict[str, np.ndarray]
    correction: np.ndarray | float = 1.0
    inflation: float = 1.0
    learned: OutcomeFit | None = None

    def decision_residual(self, scores: np.ndarray) -> np.ndarray:
        """``scores[y]`` less its mean given X."""
        return scores[self.table.y] - (self.decision_fit @ scores)[self.unit]


def stratify(adjustment: Adjustment) -> Stratification:
    grouped = adjustment.grouped
    (outcome,) = adjustment.outcomes
    table = Decisions(grouped.z, outcome.codes, grouped.sample, outcome.ordered)
    if adjustment.learns:
        return _by_learning(table, adjustment, outcome)
    if adjustment.x.any() and grouped.strata == "learned":
        raise CausalExemptError(
            f"Learned strata need at least {FEWEST_LEARNED} people, and the table has "
            f"{adjustment.people}. Cut numbers into bands with {option('bins')} instead."
        )
    table, x = table.merged(adjustment.x)
    mass = np.bincount(x, table.mass)
    groups = crosstab(x, table.z, table.mass) / mass[:, None]
    decisions = crosstab(x, table.y, table.mass) / mass[:, None]
    variants = {}
    # The upper limits are only on work.
    if 4 <= len(mass) <= MOST_LEARNED**2 and len(groups.T) + len(decisions.T) <= 2 * MOST_LEARNED:
        roots = np.sqrt(np.hstack([groups, decisions]))
        variants["coarser"] = nested_strata(roots, mass, [len(mass) // 2])[0][x]
    sizes = np.bincount(x, table.sample.people)[x]
    correction = sizes / np.maximum(sizes - 1, 1)
    return Stratification(table, x, x, groups, groups, groups, decisions, x, variants, correction)


def _by_learning(table: Decisions, adjustment: Adjustment, outcome: Outcome) -> Stratification:
    levels = len(outcome.decisions)
    if levels > MOST_LEARNED:
        raise CausalExemptError(
            f"Learned strata take at most {MOST_LEARNED} decisions, and there are {levels:,}. "
            f"Merge rare ones, or cut numbers into bands with {option('bins')}."
        )
    sample = table.sample
    mass = table.mass
    values = outcome.values
    if values is None:
        values = main_decisions(table)[table.y]
    propensities, ranking = adjustment.fits.propensities
    _, means, refitted_means = adjustment.outcome_means(values)
    unit = np.arange(len(mass))
    projection = LinearProjection(adjustment.features, unit, sample)

    # Where decisions follow X alone, any mix of the groups' means is the mean given X.
    mix = np.bincount(table.z, table.shares)
    expected = means @ mix
    centre = sample.average(values)
    excess = np.bincount(table.y, mass * (values - centre))
    refit_shift = None
    if levels == 2 and values.dtype == bool and excess.any():
        decisions = np.column_stack([1 - expected, expected])[:, 1 * (excess > 0)]
        refit_shift = projection.residual((refitted_means - means) @ mix * np.sign(excess[1]))
    else:
        # Several decisions are predicted by splines of the features and of the mean that they give.
        features = [*adjustment.outcome_features, Feature.of_numbers(expected, sample.people)]
        varying = [feature for feature in features if feature.levels > 1]
        fits = adjustment.cross_fit(varying, 1, ("constant", "splines", "codes"))
        decisions = fits.regressions(table.y[:, None] == np.arange(levels))

    # Uni depends on X only through P(Z | X), and CMI also through each group's outcome given X.
    spread = np.sqrt(sample.average((values - centre) ** 2)) or 1.0
    given_all = means
    if any(gone.is_nominal for gone in {*adjustment.features} - {*adjustment.outcome_features}):
        given_all = adjustment.cross_fit(adjustment.features, 1).means(values).held_out
    roots = np.sqrt(propensities)
    points = np.hstack([roots, roots * (given_all - centre) / (2 * spread)])
    # A histogram's bias and variance balance at about the cube root of the people.
    count = min(round(2 * sample.size ** (1 / 3)), 2 * MOST_LEARNED)
    coarser, stratum, finer = nested_strata(points, mass, [count // 2, count, 2 * count])
    (refitted,) = nested_strata(np.sqrt(ranking), mass, [count])

    def mended(codes: np.ndarray, chances: np.ndarray) -> np.ndarray:
        fit = np.eye(chances.shape[1])[codes]
        for level in range(1, chances.shape[1]):
            residual = projection.residual(fit[:, level] - chances[:, level])
            fit[:, level] -= residual
            # The residuals of all levels add to 0.
            fit[:, 0] += residual
        return fit

    return Stratification(
        table,
        stratum,
        unit,
        propensities,
        ranking,
        mended(table.z, propensities),
        mended(table.y, decisions),
        refitted,
        variants={"coarser": coarser, "finer": finer},
        inflation=projection.inflation,
        learned=OutcomeFit(means, excess, refit_shift),
    )


def nested_strata(
    points: np.ndarray, people: np.ndarray, counts: Sequence[int]
) -> list[np.ndarray]:
    """Codes for at most each of the rising ``counts``, by halving the widest stratum each time.

    The points are square roots of probabilities, so that distance is Hellinger's.
    """
    queue: list[tuple] = []

    def enqueue(code: int, rows: np.ndarray) -> None:
        """With its spread along its first principal component, and who lies beyond its middle."""
        weights = people[rows]
        centred = points[rows] - weights @ points[rows] / weights.sum()
        spreads, axes = np.linalg.eigh(centred.T * weights @ centred)
        heapq.heappush(queue, (-spreads[-1], code, rows, centred @ axes[:, -1] > 0))

    enqueue(0, np.arange(len(points)))
    codes = np.zeros(len(points), np.int64)
    nested = []
    for count in counts:
        # The root of a frequency has the variance 1 / (4 n), so chance alone gives a spread of 1/4.
        while len(queue) < count and queue[0][0] < -0.25:
            new = len(queue)
            _, code, rows, beyond = heapq.heappop(queue)
            codes[rows[beyond]] = new
            enqueue(code, rows[~beyond])
            enqueue(new, rows[beyond])
        nested.append(codes.copy())
    return nested


def bipartitions(codes: np.ndarray, mass: np.ndarray, ordered: bool) -> Iterator[np.ndarray]:
    """Ways to part the levels in two, as truth values, the most even first."""
    sizes = np.bincount(codes, mass)
    inside = sizes
    part: np.ufunc = np.equal
    if ordered or len(sizes) <= 2:
        inside = sizes.cumsum()[:-1]
        part = np.greater
    for level in abs(inside - sizes.sum() / 2).argsort(kind="stable")[:MOST_LEARNED]:
        yield part(np.arange(len(sizes)), level)


def main_decisions(table: Decisions) -> np.ndarray:
    return next(bipartitions(table.y, table.mass, table.ordered), np.ones(1, bool))

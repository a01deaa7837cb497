"""Decisions against the best rule on the strata: by how many people they differ, and if clearly.

That gives the tests against Uni = 0 and against CMI = 0. docs/data-method.md has the reasoning.

The best rule's ranking is fitted to everyone, since an innocent rule can do better than a
cross-fitted one. A variance is the larger of the observed one and the null's, so that a tiny group
is not accused for happening to vary little. With more groups or decisions, every pair can look
innocent when the table is not. So a linear program finds the payoff under which the decisions most
outdo every rule, and Scheffe's bound allows for its having been chosen from the data.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.special import chdtrc, ndtr, ndtri

from causalexempt.contrasts.sample import recoded
from causalexempt.estimates.intervals import LEVEL, nearer_zero
from causalexempt.information.shannon import crosstab
from causalexempt.information.unique import unique_information
from causalexempt.observational.bits.stratification import (
    MOST_LEARNED,
    Stratification,
    bipartitions,
    main_decisions,
)

#: With more than two groups or decisions, this share of the level goes to the linear program. Any
#: share is valid, and this one leaves most of the power with the plain contrasts.
OMNIBUS_SHARE = 0.2
#: A limit on work, in groups times decisions times strata.
_LARGEST_PROGRAM = 200_000
#: How often the test would find an effect that is called detectable, by Cohen's convention.
POWER = 0.8
#: How many corners of a frontier are kept for drawing.
MOST_CORNERS = 200


class ScoreStatistic(NamedTuple):
    """A sum over people that is at most 0 on average if the hypothesis holds."""

    total: float
    variance: float

    @property
    def z(self) -> float:
        return self.total / np.sqrt(self.variance) if self.variance > 1e-9 else 0.0


def best_rule(ranking: np.ndarray, people: np.ndarray, places: float) -> np.ndarray:
    """Each row's chance of a place when the highest ranked fill them, and ties draw lots."""
    tier = recoded(-ranking)
    sizes = np.bincount(tier, people)
    return ((places - (sizes.cumsum() - sizes)) / sizes).clip(0, 1)[tier]


class DecisionScore:
    """Some groups against the rest, and some decisions against the rest.

    Each variance is the larger of the observed one and the one expected if the group were drawn by
    its chances, so that a tiny group is not accused for having happened to vary little.
    """

    def __init__(
        self, stratified: Stratification, groups: np.ndarray, decisions: np.ndarray
    ) -> None:
        self.stratified = stratified
        self.groups = groups
        self.decisions = decisions
        self.sample = stratified.table.sample
        self.mass = self.sample.mass
        self.chance = (stratified.propensities @ groups)[stratified.unit]
        #: The variance of each row's mass of members, if the group were drawn by its chances.
        self.drawn = self.sample.squares * self.chance * (1 - self.chance) * stratified.correction

    def beyond_rule(self) -> ScoreStatistic:
        """How many more members were selected than by the best rule that fills as many places."""
        table = self.stratified.table
        selected = self.decisions[table.y]
        ranking = (self.stratified.ranking @ self.groups)[self.stratified.unit]
        rule = best_rule(ranking, self.mass, self.mass @ selected)
        moved = selected - rule
        # The members' share at the rule's margin is what a change in the places would bring.
        terms = (self.groups[table.z] - ranking[rule > 0].min(initial=ranking.max())) * moved
        observed = self.sample.variance(terms - self.sample.average(terms))
        return ScoreStatistic(self.mass @ terms, max(observed, self.drawn @ moved**2))

    def covariance(self, weight: np.ndarray | float = 1.0) -> ScoreStatistic:
        """The generalised covariance measure of Shah and Peters (2020): Cov(Z, Y | X), summed."""
        of_group, of_decision = self._residuals
        terms = of_group * of_decision * weight
        observed = self.sample.variance(terms) * self.stratified.inflation
        variance = max(observed, self.drawn @ (of_decision * weight) ** 2)
        total = self.mass @ terms
        learned = self.stratified.learned
        if learned and learned.refit_shift is not None:
            # As for the gaps, the total must hold whether or not the learners saw each person.
            moved = learned.refit_shift * np.diff(1 * self.decisions) * of_group
            total = nearer_zero(total, total - self.mass @ (moved * weight))
        return ScoreStatistic(total, variance)

    def heterogeneity(self) -> float:
        """The p-value against a covariance of 0 everywhere, whatever its signs."""
        learned = self.stratified.learned
        if learned is None:
            return self._heterogeneity_by_stratum()
        means = self.stratified.propensities * learned.means
        score = self.covariance(means @ self.groups - self.chance * means.sum(axis=1))
        # The weights were learned from the other folds' terms, which can double the variance.
        # They are in the outcome's units, so the decisions that raise it should go with them.
        return ndtr(-np.sign(learned.excess @ self.decisions) * score.z / np.sqrt(2))

    def _heterogeneity_by_stratum(self) -> float:
        """Chi-squared, with Rao and Scott's correction where clusters tie the strata together."""
        of_group, of_decision = self._residuals
        terms = of_group * of_decision
        strata = self.stratified.stratum
        cluster = self.sample.cluster
        if cluster is None:
            observed = np.bincount(strata, self.sample.squares * terms**2)
        else:
            sums = sparse.csr_array((self.mass * terms, (cluster, strata)))
            observed = (sums**2).sum(axis=0)
        variance = np.maximum(np.bincount(strata, self.drawn * of_decision**2), observed)
        # A stratum with less than a tenth of one person's variance is far from normal.
        used = variance > 0.1
        precision = used / np.maximum(variance, 0.1)
        statistic = np.bincount(strata, self.mass * terms) ** 2 @ precision
        degrees = max(used.sum(), 1)
        scale = 1.0
        if cluster is not None:
            sums = sums.multiply(np.sqrt(precision))
            gram = sums.T @ sums if sums.shape[1] < sums.shape[0] else sums @ sums.T
            scale = max((gram**2).sum() / degrees, 1.0)
        return chdtrc(degrees / scale, statistic / scale)

    @cached_property
    def _residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """Being of those groups, and getting those decisions, each less its chance given X."""
        stratified = self.stratified
        chance = (stratified.group_fit @ self.groups)[stratified.unit]
        return self.groups[stratified.table.z] - chance, stratified.decision_residual(
            self.decisions
        )


def _pairs(stratified: Stratification) -> list[tuple[np.ndarray, np.ndarray]]:
    table = stratified.table
    groups = bipartitions(table.z, table.mass, False)
    return list(product(groups, bipartitions(table.y, table.mass, table.ordered)))


def _bonferroni_factor(stratified: Stratification) -> float:
    """What a contrast's one-sided p-value is multiplied by."""
    count = len(_pairs(stratified))
    if count <= 1:
        return 2.0
    return 2 * count / (1 - OMNIBUS_SHARE)


def unique_test(stratified: Stratification) -> tuple[float, int | None]:
    """The p-value against Uni = 0, and the group that drives it, if one does.

    Uni > 0 needs the decisions to outdo every rule on X, and so to go with the group given X. Both
    must be significant, so one sound test of the two is enough.
    """
    pairs = _pairs(stratified)
    best = 0.0
    driver = None
    for groups, decisions in pairs:
        z = DecisionScore(stratified, groups, decisions).covariance().z
        if abs(z) > best:
            favoured = decisions if z > 0 else ~decisions
            z = min(abs(z), DecisionScore(stratified, groups, favoured).beyond_rule().z)
            if z > best:
                best = z
                driver = int(groups.argmax())
    p_value = _bonferroni_factor(stratified) * ndtr(-best)
    if len(pairs) > 1:
        omnibus = _omnibus_p_value(stratified) / OMNIBUS_SHARE
        if p_value > max(omnibus, LEVEL):
            driver = None
        p_value = min(p_value, omnibus)
    return float(min(p_value, 1.0)), driver


def conditional_p_value(stratified: Stratification) -> float:
    """The least of several tests of conditional independence, corrected for their number."""
    p_values = []
    for groups, decisions in _pairs(stratified):
        score = DecisionScore(stratified, groups, decisions)
        p_values += [2 * ndtr(-abs(score.covariance().z)), score.heterogeneity()]
    return min([1.0, *(len(p_values) * p_value for p_value in p_values)])


def _omnibus_p_value(stratified: Stratification) -> float:
    """Test the payoff at which the decisions most outdo the best rule, by Scheffé's bound."""
    table = stratified.table
    sample = table.sample
    z = table.z
    stratum = stratified.refitted
    p_zy = table.margin(table.y)
    p_zx = table.margin(stratum)
    groups, decisions = p_zy.shape
    if p_zx.size * decisions > _LARGEST_PROGRAM:
        return 1.0
    payoff = _worst_payoff(p_zy, p_zx)
    earnings = (p_zx / p_zx.sum(axis=0)).T @ payoff
    # Decisions that tie within the solver's tolerance share the stratum.
    best = earnings >= earnings.max(axis=1, keepdims=True) - 1e-7
    rule = best / best.sum(axis=1, keepdims=True)
    beyond = payoff[z, table.y] - (rule @ payoff.T)[stratum, z]

    residuals = stratified.decision_residual(payoff.T)
    chances = stratified.propensities[stratified.unit]
    mean = np.vecdot(chances, residuals)
    terms = residuals[np.arange(len(z)), z] - mean
    drawn = (np.vecdot(chances, residuals**2) - mean**2) * stratified.correction
    expected = sample.squares @ drawn * stratified.inflation
    least = min(
        ScoreStatistic(table.mass @ beyond, sample.variance(beyond)).z,
        ScoreStatistic(table.mass @ terms, max(sample.variance(terms), expected)).z,
    )
    return chdtrc((groups - 1) * (decisions - 1), max(least, 0.0) ** 2)


def _worst_payoff(p_zy: np.ndarray, p_zx: np.ndarray) -> np.ndarray:
    """The bounded u[z, y] that maximises E u(Z, Y) - E max_y E[u(Z, y) | X] (Blackwell)."""
    decisions = p_zy.shape[1]
    # In units of each stratum's size, so that the solver's tolerance means the same in all.
    sizes = p_zx.sum(axis=0)
    earned = sparse.kron((p_zx / sizes).T, sparse.eye(decisions))
    best = sparse.kron(sparse.eye(len(sizes)), np.ones((decisions, 1)))
    reach = np.append(np.repeat(p_zy.sum(axis=1) ** -0.5, decisions), [np.inf] * len(sizes))
    solved = optimize.linprog(
        np.append(-p_zy, sizes),
        A_ub=sparse.hstack([earned, -best]),
        b_ub=np.zeros(best.shape[0]),
        bounds=np.column_stack([-reach, reach]),
    )
    return solved.x[: p_zy.size].reshape(p_zy.shape) if solved.success else 0 * p_zy


def shortfalls(
    stratified: Stratification, good: np.ndarray, people: float, combination: np.ndarray
) -> list[tuple[float, float | None]]:
    """For each combination that the groups belong to, with its standard error.

    A shortfall is how many more of them any rule on the strata would select in as many places,
    among so many ``people`` in all.
    """
    table = stratified.table
    by_stratum = crosstab(combination[table.z], stratified.stratum, table.mass)
    selected = np.bincount(combination[table.z], table.mass * good[table.y])
    each = people / table.mass.sum()
    rows = []
    for code, members in enumerate(by_stratum):
        least = -_most(-members, by_stratum.sum(axis=0), selected.sum())
        error = None
        if len(selected) <= MOST_LEARNED:
            score = DecisionScore(stratified, combination == code, ~good).beyond_rule()
            error = float(each * score.variance**0.5)
        rows.append((float(max(round(each * (least - selected[code]), 6), 0.0)), error))
    return rows


def _most(members: np.ndarray, sizes: np.ndarray, places: float) -> float:
    """The most members that a rule on the strata can select in filling so many places."""
    return members @ best_rule(members / sizes, sizes, places)


def detectable(stratified: Stratification) -> Iterator[tuple[float, int]]:
    """By group, the least Uni that the test would find four times in five, in bits and people."""
    table = stratified.table
    if not table.y.any():
        return
    decisions = main_decisions(table)
    reach = (ndtri(1 - LEVEL / _bonferroni_factor(stratified)) + ndtri(POWER)) ** 2
    for groups in bipartitions(table.z, table.mass, False):
        # Either side may be the favoured one. The nearer to the data is the one to be ruled out.
        sides = [DecisionScore(stratified, groups, side) for side in (decisions, ~decisions)]
        scores = {side: side.beyond_rule() for side in sides}
        nearer = max(sides, key=lambda side: scores[side].total)
        variance = max(scores[nearer].variance, nearer.covariance().variance)
        # Each person moved adds at most 1 to the variance: moved^2 = reach * (variance + moved).
        moved = int(np.ceil(reach / 2 + np.sqrt(reach**2 / 4 + reach * variance)))
        by_stratum = crosstab(1 * groups[table.z], stratified.stratum, table.mass)
        others, members = by_stratum.sum(axis=1)
        places = table.mass @ nearer.decisions[table.y]
        taken = _most(by_stratum[1], by_stratum.sum(axis=0), places) + moved
        if taken <= min(members, places):
            shifted = [[others - places + taken, places - taken], [members - taken, taken]]
            total = others + members
            yield float(unique_information(shifted / total, by_stratum / total).value), moved


def frontiers(stratified: Stratification, good: np.ndarray) -> Iterator[tuple]:
    """For each group, corners of the most that a rule can select of it for a rate of the rest."""
    table = stratified.table
    if not good.any() or table.z.max() >= MOST_LEARNED:
        return
    by_stratum = crosstab(table.z, stratified.stratum, table.mass)
    kept = np.unique(np.linspace(0, stratified.stratum.max(), MOST_CORNERS).round().astype(int))
    for members in by_stratum:
        others = by_stratum.sum(axis=0) - members
        order = np.argsort(others / (members + others), kind="stable")
        corners = np.column_stack([part[order].cumsum() / part.sum() for part in (others, members)])
        yield (0.0, 0.0), *map(tuple, corners[kept].tolist())

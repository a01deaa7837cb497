"""Tests against Uni = 0 and against CMI = 0. docs/data-method.md gives the reasoning."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr

from causalexempt.estimates.intervals import LEVEL, nearer_zero
from causalexempt.information.shannon import crosstab
from causalexempt.observational.bits.stratification import Stratification, bipartitions
from causalexempt.observational.learners.basis import indicators

# With more than two groups or decisions, this share of the level goes to the linear program.
OMNIBUS_SHARE = 0.2
_LARGEST_PROGRAM = 200_000


@dataclass(frozen=True)
class ScoreStatistic:
    """A sum over people that is at most 0 on average if the hypothesis holds."""

    total: float
    variance: float

    @property
    def z(self) -> float:
        return self.total / np.sqrt(self.variance) if self.variance > 1e-9 else 0.0


def best_rule(ranking: np.ndarray, people: np.ndarray, places: float) -> np.ndarray:
    """Each row's chance of a place when the highest ranked fill them, and ties draw lots."""
    _, tier = np.unique(-ranking, return_inverse=True)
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
        self.stratified, self.groups, self.decisions = stratified, groups, decisions
        self.sample, self.mass = stratified.table.sample, stratified.table.mass
        self.member = groups[stratified.table.z].astype(float)
        self.selected = decisions[stratified.table.y].astype(float)
        self.member_chance = (stratified.propensities @ groups)[stratified.unit]

    def beyond_rule(self) -> ScoreStatistic:
        """How many more members were selected than by the best rule that fills as many places."""
        ranking = (self.stratified.ranking @ self.groups)[self.stratified.unit]
        rule = best_rule(ranking, self.mass, self.mass @ self.selected)
        moved = self.selected - rule
        # The members' share at the rule's margin is what a change in the places would bring.
        terms = (self.member - ranking[rule > 0].min(initial=ranking.max())) * moved
        total = self.mass @ terms
        observed = self.sample.variance(terms - total / self.mass.sum())
        expected = self.sample.squares @ (self._member_variance * moved**2)
        return ScoreStatistic(float(total), float(max(observed, expected)))

    def covariance(self, weight: np.ndarray | float = 1.0) -> ScoreStatistic:
        """The generalised covariance measure of Shah and Peters (2020): Cov(Z, Y | X), summed."""
        terms, expected = self._parts
        observed = self.sample.variance(terms * weight) * self._inflation
        variance = max(observed, (expected * weight**2).sum())
        total = float(self.mass @ (terms * weight))
        if self.stratified.learned and (doubt := self.stratified.learned.refit_shift) is not None:
            # As for the gaps, the total must hold whether or not the learners saw each person.
            moved = (
                doubt
                * np.diff(self.decisions.astype(float))
                * self.stratified.group_residual(self.groups)
            )
            total = nearer_zero(total, total - float(self.mass @ (moved * weight)))
        return ScoreStatistic(total, float(variance))

    def heterogeneity(self) -> float:
        """The p-value against a covariance of 0 everywhere, whatever its signs."""
        if (learned := self.stratified.learned) is None:
            return self._heterogeneity_by_stratum()
        chances = self.stratified.propensities
        within, overall = (
            (chances * learned.means) @ own for own in (self.groups, 1 | self.groups)
        )
        score = self.covariance(within - self.member_chance * overall)
        # The weights were learned from the other folds' terms, which can double the variance.
        # They are in the outcome's units, so the decisions that raise it should go with them.
        sizes = np.bincount(self.stratified.table.y, self.mass)
        totals = sizes * (learned.by_level - np.average(learned.by_level, weights=sizes))
        return float(ndtr(-np.sign(totals @ self.decisions) * score.z / np.sqrt(2)))

    def _heterogeneity_by_stratum(self) -> float:
        """Chi-squared, with Rao and Scott's correction where clusters tie the strata together."""
        (terms, expected), strata = self._parts, self.stratified.stratum
        totals, variance = np.bincount(strata, self.mass * terms), np.bincount(strata, expected)
        if (cluster := self.sample.cluster) is None:
            observed = np.bincount(strata, self.sample.squares * terms**2)
        else:
            by_stratum = indicators(strata, len(totals)).multiply((self.mass * terms)[:, None])
            sums = indicators(cluster, cluster.max() + 1).T @ by_stratum
            observed = (sums**2).sum(axis=0)
        variance = np.maximum(variance, observed)
        # A stratum with less than a tenth of one person's variance is far from normal.
        used = variance > 0.1
        statistic, degrees, scale = (
            (totals[used] ** 2 / variance[used]).sum(),
            max(used.sum(), 1),
            1.0,
        )
        if cluster is not None:
            sums = sums.multiply(used / np.sqrt(np.maximum(variance, 0.1)))
            gram = sums.T @ sums if sums.shape[1] < sums.shape[0] else sums @ sums.T
            scale = max((gram**2).sum() / degrees, 1.0)
        return float(chdtrc(degrees / scale, statistic / scale))

    @property
    def _inflation(self) -> float:
        return float(np.max(self.stratified.correction)) if self.stratified.learned else 1.0

    @cached_property
    def _member_variance(self) -> np.ndarray:
        correction = 1.0 if self.stratified.learned else self.stratified.correction
        return self.member_chance * (1 - self.member_chance) * correction

    @cached_property
    def _parts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each person's term, and each row's expected variance."""
        residual = self.stratified.decision_residual(self.decisions)
        terms = self.stratified.group_residual(self.groups) * residual
        return terms, self.sample.squares * self._member_variance * residual**2


def _pairs(stratified: Stratification) -> list[tuple[np.ndarray, np.ndarray]]:
    table = stratified.table
    decisions = bipartitions(table.y, table.mass, table.ordered)
    return [(g, d) for g in bipartitions(table.z, table.mass, False) for d in decisions]


def bonferroni_factor(stratified: Stratification) -> float:
    """What a contrast's one-sided p-value is multiplied by."""
    count = len(_pairs(stratified))
    return 2 * count / (1 - OMNIBUS_SHARE * (count > 1))


def unique_test(stratified: Stratification) -> tuple[float, int | None]:
    """The p-value against Uni = 0, and the group that drives it, if one does.

    Uni > 0 needs the decisions to outdo every rule on X, and so to go with the group given X. Both
    must be significant, so one sound test of the two is enough.
    """
    pairs, best, driver = _pairs(stratified), 0.0, None
    if not pairs:
        return 1.0, None
    for groups, decisions in pairs:
        z = DecisionScore(stratified, groups, decisions).covariance().z
        if abs(z) > best:
            side = decisions if z > 0 else ~decisions
            z = min(abs(z), DecisionScore(stratified, groups, side).beyond_rule().z)
            best, driver = (z, int(groups.argmax())) if z > best else (best, driver)
    p = bonferroni_factor(stratified) * float(ndtr(-best))
    if len(pairs) > 1 and (omnibus := _omnibus_p_value(stratified) / OMNIBUS_SHARE) < p:
        p, driver = omnibus, driver if p <= LEVEL else None
    return min(p, 1.0), driver


def conditional_p_value(stratified: Stratification) -> float:
    """The least of several tests of conditional independence, corrected for their number."""
    found = []
    for groups, decisions in _pairs(stratified):
        contrast = DecisionScore(stratified, groups, decisions)
        found += [2 * float(ndtr(-abs(contrast.covariance().z))), contrast.heterogeneity()]
    return min(min(found) * len(found), 1.0) if found else 1.0


def _omnibus_p_value(stratified: Stratification) -> float:
    """Test the payoff at which the decisions most outdo the best rule, by Scheffé's bound."""
    table = stratified.table
    stratum = stratified.stratum if stratified.learned is None else stratified.learned.refitted
    mass, z, y, sample = table.mass, table.z, table.y, table.sample
    by_decision, by_stratum = crosstab(z, y, mass), crosstab(z, stratum, mass)
    if by_decision.size * by_stratum.shape[1] > _LARGEST_PROGRAM:
        return 1.0
    payoff = _worst_payoff(by_decision / mass.sum(), by_stratum / mass.sum())
    earnings = by_stratum.T @ payoff
    rule = earnings >= earnings.max(1, keepdims=True) - 1e-7 * by_stratum.sum(0)[:, None]
    rule = rule / rule.sum(1, keepdims=True)
    beyond = payoff[z, y] - (rule @ payoff.T)[stratum, z]
    residuals = np.column_stack([stratified.decision_residual(own) for own in payoff])
    chances = stratified.propensities[stratified.unit]
    mean = (chances * residuals).sum(1)
    terms = residuals[np.arange(len(z)), z] - mean
    expected = sample.squares @ (
        stratified.correction * ((chances * residuals**2).sum(1) - mean**2)
    )
    least = min(
        ScoreStatistic(mass @ beyond, sample.variance(beyond)).z,
        ScoreStatistic(mass @ terms, max(sample.variance(terms), expected)).z,
    )
    groups, decisions = payoff.shape
    return float(chdtrc((groups - 1) * (decisions - 1), max(least, 0.0) ** 2))


def _worst_payoff(p_zy: np.ndarray, p_zx: np.ndarray) -> np.ndarray:
    """The bounded u[z, y] that maximises E u(Z, Y) - E max_y E[u(Z, y) | X] (Blackwell)."""
    from scipy import sparse
    from scipy.optimize import linprog

    decisions, strata = p_zy.shape[1], p_zx.shape[1]
    # In units of each stratum's size, so that the solver's tolerance means the same in all.
    sizes = p_zx.sum(0)
    earned = sparse.kron((p_zx / sizes).T, sparse.eye(decisions))
    best = sparse.kron(sparse.eye(strata), np.ones((decisions, 1)))
    reach = np.repeat(p_zy.sum(1) ** -0.5, decisions)
    found = linprog(
        np.concatenate([-p_zy.ravel(), sizes]),
        A_ub=sparse.hstack([earned, -best]),
        b_ub=np.zeros(strata * decisions),
        bounds=[*zip(-reach, reach, strict=True), *[(None, None)] * strata],
    )
    return found.x[: p_zy.size].reshape(p_zy.shape) if found.success else 0 * p_zy

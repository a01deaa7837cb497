"""Tests against Uni = 0 and against CMI = 0. docs/data-method.md gives the reasoning."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr

from causalexempt.observational.matching import Matching, splits
from causalexempt.observational.measures import crosstab

# With more than two groups or decisions, this share of the level goes to the linear program.
OMNIBUS_SHARE = 0.2
_LARGEST_PROGRAM = 200_000


@dataclass(frozen=True)
class Score:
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


class Contrast:
    """Some groups against the rest, and some decisions against the rest."""

    def __init__(self, matching: Matching, groups: np.ndarray, decisions: np.ndarray) -> None:
        self.matching, self.people = matching, matching.table.people.astype(float)
        self.allowance = matching.allowance(np.outer(groups, decisions)) if matching.learned else 0
        self.member = groups[matching.table.z].astype(float)
        self.selected = decisions[matching.table.y].astype(float)
        self.member_chance = (matching.group_chances @ groups)[matching.unit]
        self.selected_chance = (matching.decision_chances @ decisions)[matching.unit]

    def beyond_rule(self, ranking: np.ndarray) -> Score:
        """How many more members were selected than by a rule that fills as many places."""
        rule = best_rule(ranking, self.people, self.people @ self.selected)
        moved = self.selected - rule
        # The members' share at the rule's margin is what a change in the places would bring.
        margin = ranking == ranking[rule > 0].min(initial=ranking.max())
        share = np.average(self.member_chance[margin], weights=self.people[margin])
        terms = (self.member - share) * moved
        total = self.people @ terms
        observed = self.people @ terms**2 - total**2 / self.people.sum()
        expected = self.people @ (self._member_variance * moved**2)
        return Score(float(total), float(max(observed, expected)))

    def covariance(self, weight: np.ndarray | float = 1.0) -> Score:
        """Cov(Z, Y | X) summed over people. It is centred if either chance is well learned."""
        total, *variances = (self.people @ (part * weight**power) for part, power in self._parts)
        allowed = min(self.allowance * np.abs(weight).max(), abs(total))
        return Score(float(total - np.copysign(allowed, total)), float(max(variances)))

    def unevenness(self, strata: np.ndarray) -> float:
        """The p-value against a covariance of 0 in every stratum, whatever its signs."""
        totals, *variances = (np.bincount(strata, self.people * part) for part, _ in self._parts)
        variance = np.maximum(*variances)
        used = variance > 0.1
        return float(chdtrc(max(used.sum(), 1), (totals[used] ** 2 / variance[used]).sum()))

    @cached_property
    def _member_variance(self) -> np.ndarray:
        return self.member_chance * (1 - self.member_chance) * self.matching.correction

    @cached_property
    def _parts(self) -> list[tuple[np.ndarray, int]]:
        """Each person's term, and its variance as observed and as expected, with their powers."""
        surprise = self.matching.centred(self.selected - self.selected_chance)
        terms = (self.member - self.member_chance) * surprise
        return [(terms, 1), (terms**2, 2), (self._member_variance * surprise**2, 2)]


def _pairs(matching: Matching) -> list[tuple[np.ndarray, np.ndarray]]:
    table = matching.table
    decisions = splits(table.y, table.people, table.ordered)
    return [(g, d) for g in splits(table.z, table.people, False) for d in decisions]


def strongest_contrast(matching: Matching) -> Contrast | None:
    """The one whose covariance given X is the most significant."""
    contrasts = (Contrast(matching, *pair) for pair in _pairs(matching))
    return max(contrasts, key=lambda contrast: abs(contrast.covariance().z), default=None)


def bonferroni_factor(matching: Matching) -> float:
    """What a contrast's one-sided p-value is multiplied by."""
    count = len(_pairs(matching))
    return 2 * count / (1 - OMNIBUS_SHARE * (count > 1))


def unique_p_value(matching: Matching) -> float:
    """Uni > 0 needs the decisions to outdo every rule on X, so each test of one must reject."""
    pairs, best = _pairs(matching), 0.0
    if not pairs:
        return 1.0
    for groups, decisions in pairs:
        contrast = Contrast(matching, groups, decisions)
        if (z := contrast.covariance().z) < 0:
            contrast, z = Contrast(matching, groups, ~decisions), -z
        for ranking in (contrast.member_chance, contrast.selected_chance):
            if z > best:
                z = min(z, contrast.beyond_rule(ranking).z)
        best = max(best, z)
    p = bonferroni_factor(matching) * float(ndtr(-best))
    if len(pairs) > 1:
        p = min(p, _omnibus_p_value(matching) / OMNIBUS_SHARE)
    return min(p, 1.0)


def conditional_p_value(matching: Matching) -> float:
    """The least of several tests of conditional independence, corrected for their number."""
    found = []
    for groups, decisions in _pairs(matching):
        contrast = Contrast(matching, groups, decisions)
        found.append(2 * float(ndtr(-abs(contrast.covariance().z))))
        if matching.tilt is None:
            found.append(contrast.unevenness(matching.stratum))
        else:
            # The weights were learned from the other folds' terms, which can double the variance.
            found.append(float(ndtr(-contrast.covariance(matching.tilt).z / np.sqrt(2))))
    return min(min(found) * len(found), 1.0) if found else 1.0


def _omnibus_p_value(matching: Matching) -> float:
    """Test the payoff at which the decisions most outdo the best rule, by Scheffé's bound."""
    table, stratum = matching.table, matching.stratum
    people, z, y = table.people.astype(float), table.z, table.y
    by_decision, by_stratum = crosstab(z, y, people), crosstab(z, stratum, people)
    if by_decision.size * matching.count > _LARGEST_PROGRAM:
        return 1.0
    payoff = _worst_payoff(by_decision / people.sum(), by_stratum / people.sum())
    earnings = by_stratum.T @ payoff
    rule = earnings >= earnings.max(1, keepdims=True) - 1e-7 * by_stratum.sum(0)[:, None]
    rule = rule / rule.sum(1, keepdims=True)
    beyond = payoff[z, y] - (rule[stratum] * payoff[z]).sum(1)
    surprise = payoff.T[y] - matching.decision_chances[matching.unit] @ payoff.T
    surprise = np.apply_along_axis(matching.centred, 0, surprise)
    chances = matching.group_chances[matching.unit]
    mean = (chances * surprise).sum(1)
    terms = surprise[np.arange(len(z)), z] - mean
    expected = people @ (matching.correction * ((chances * surprise**2).sum(1) - mean**2))
    least = min(
        Score(people @ beyond, people @ beyond**2).z,
        Score(people @ terms - matching.allowance(payoff), max(people @ terms**2, expected)).z,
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

"""People matched on some columns: exactly, or by what is learned from those columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.observational.basis import Features
from causalexempt.observational.measures import crosstab, joint
from causalexempt.observational.strata import nested_strata
from causalexempt.tables.options import option

MOST_LEARNED = 40
_MOST_STRATA = 100
_MOST_MERGED = 2000
_DIE = 4


@dataclass(frozen=True)
class Decisions:
    """For each row: the code of its group and of its decision, and how many people it is."""

    z: np.ndarray
    y: np.ndarray
    people: np.ndarray
    ordered: bool

    def rows(self, index: np.ndarray, people: np.ndarray) -> "Decisions":
        return Decisions(self.z[index], self.y[index], people, self.ordered)

    def merged(self, x: np.ndarray) -> tuple["Decisions", np.ndarray]:
        """One row for each combination of group, decision and ``x``, with that row's ``x``."""
        cell = joint(joint(self.z, self.y), x)
        first = np.unique(cell, return_index=True)[1]
        return self.rows(first, np.bincount(cell, self.people).astype(np.int64)), x[first]


@dataclass(frozen=True)
class Matching:
    """Rows in strata, with estimates of P(Z | X) and P(Y | X).

    Attributes
    ----------
    unit
        Each row's place in ``group_chances`` and ``decision_chances``.
    correction
        n / (n - 1) where the chances are the frequencies among the row's own n people, else 1.
    tilt
        The learned covariance of the main group and decision given X. None for exact strata.
    coarser, finer
        Other stratifications, where there are any.
    hindsight
        Strata of P(Z | X) alone, halfway between the held-out chances, which reveal too little of
        Z, and those fitted to the row itself, which reveal too much.
    errors
        The size of the errors in the two kinds of chance, if they were learned.
    origin
        For learned strata, the row of the given table that each row's people came from.
    missed, missed_share
        Each row's cell, if the learners were found to err by cell, and the share of the covariance
        given X that is only those errors.
    """

    table: Decisions
    stratum: np.ndarray
    unit: np.ndarray
    group_chances: np.ndarray
    decision_chances: np.ndarray
    correction: np.ndarray
    tilt: np.ndarray | None = None
    coarser: np.ndarray | None = None
    finer: np.ndarray | None = None
    hindsight: np.ndarray | None = None
    errors: tuple[np.ndarray, np.ndarray] | None = None
    origin: np.ndarray | None = None
    missed: np.ndarray | None = None
    missed_share: float = 0.0

    def centred(self, surprise: np.ndarray) -> np.ndarray:
        """Each row's residual less the mean of the other people's in its ``missed`` cell.

        For someone alone in a cell, a residual cannot be told from the cell's error, and is 0.
        """
        if self.missed is None:
            return surprise
        others = np.bincount(self.missed, self.table.people)[self.missed] - 1
        theirs = np.bincount(self.missed, self.table.people * surprise)[self.missed] - surprise
        return (others > 0) * (surprise - theirs / np.maximum(others, 1))

    def allowance(self, payoff: np.ndarray) -> float:
        """The most that errors in both chances could add to the covariance of ``payoff[z, y]``."""
        if self.errors is None:
            return 0.0
        return float(np.linalg.norm(self.errors[0] @ payoff @ self.errors[1].T, "nuc"))

    @property
    def learned(self) -> bool:
        return self.tilt is not None

    @property
    def count(self) -> int:
        return int(self.stratum.max()) + 1


def matched_exactly(table: Decisions, x: np.ndarray) -> Matching:
    table, x = table.merged(x)
    sizes = np.bincount(x, table.people)
    groups, decisions = (crosstab(x, v, table.people) / sizes[:, None] for v in (table.z, table.y))
    coarser = None
    if 4 <= len(sizes) <= _MOST_MERGED and groups.shape[1] + decisions.shape[1] <= 2 * MOST_LEARNED:
        points = np.sqrt(np.hstack([groups, decisions]))
        coarser = nested_strata(points, sizes, [len(sizes) // 2])[0][x]
    correction = (sizes / np.maximum(sizes - 1, 1))[x]
    return Matching(table, x, x, groups, decisions, correction, coarser=coarser)


def matched_by_learning(
    table: Decisions, features: Features, rng: np.random.Generator, *, placebo: bool = False
) -> Matching:
    """With ``placebo``, each person's throw of a die joins the features."""
    from causalexempt.observational.learner import FOLDS, Learner

    if (most := max(table.z.max(), table.y.max()) + 1) > MOST_LEARNED:
        raise CausalExemptError(
            f"Learned strata take at most {MOST_LEARNED} groups and as many decisions, and there "
            f"are {most:,}. Merge rare ones, or cut numbers into bands with {option('bins')}."
        )
    # The people of one row are dealt to the folds one by one, as if each had a row.
    piles = FOLDS * (_DIE if placebo else 1)
    dealt = rng.multinomial(table.people, [1 / piles] * piles)
    index, pile = np.nonzero(dealt)
    table, features = table.rows(index, dealt[index, pile]), features.rows(index)
    features = features.beside(pile // FOLDS) if placebo else features
    learn = Learner(features, table.people, pile % FOLDS, rng)

    groups, fitted, group_errors = _chances(learn, table.z, False)
    decisions, _, decision_errors = _chances(learn, table.y, table.ordered)
    # X may say nothing of Z or of Y, and still decide how they go together, as in Y = Z xor X.
    group, decision = main_split(table.z, table.people, False), main_decisions(table)
    p, q = groups @ group, decisions @ decision
    agreeing = learn(group[table.z] == decision[table.y]).held_out
    tilt = (agreeing - p * q - (1 - p) * (1 - q)) / 2
    points = np.column_stack([np.sqrt(groups), np.sqrt(decisions) / 2, tilt])
    count = int(np.clip(np.sqrt(table.people.sum()) / 2.5, 2, _MOST_STRATA))
    coarser, stratum, finer = nested_strata(points, table.people, [count // 2, count, 2 * count])
    (hindsight,) = nested_strata(np.sqrt((groups + fitted) / 2), table.people, [count])
    errors = group_errors, decision_errors
    unit, ones = np.arange(len(index)), np.ones(len(index))
    return Matching(
        table,
        stratum,
        unit,
        groups,
        decisions,
        ones,
        tilt,
        coarser,
        finer,
        hindsight,
        errors,
        index,
    )


def _chances(
    learn: Callable[[np.ndarray], tuple[np.ndarray, ...]], codes: np.ndarray, ordered: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """P(level | X) by row and level, held out and as fitted, and a matrix R.

    ``|R @ v|`` is the error of ``P @ v``.
    """
    count = int(codes.max()) + 1
    if count == 1:
        return np.ones((len(codes), 1)), np.ones((len(codes), 1)), np.zeros((1, 1))
    cumulative = ordered or count == 2
    targets = (codes <= at if cumulative else codes == at for at in range(count - cumulative))
    held_out, fitted, errors = map(np.column_stack, zip(*map(learn, targets), strict=True))

    def by_level(found: np.ndarray) -> np.ndarray:
        if cumulative:
            return np.diff(np.sort(found, axis=1), axis=1, prepend=0, append=1)
        return (found + 1e-12) / (found + 1e-12).sum(1, keepdims=True)

    if cumulative:
        errors = np.diff(errors, axis=1, prepend=0, append=0)
    return by_level(held_out), by_level(fitted), np.linalg.qr(errors).R


def splits(codes: np.ndarray, people: np.ndarray, ordered: bool) -> np.ndarray:
    """Ways to part the levels in two, as rows of truth values, the most even first."""
    sizes = np.bincount(codes, people)
    levels = np.arange(len(sizes))
    cumulative = ordered or len(sizes) <= 2
    inside = sizes.cumsum()[:-1] if cumulative else sizes
    chosen = np.argsort(np.abs(inside - sizes.sum() / 2), kind="stable")[:MOST_LEARNED, None]
    return levels > chosen if cumulative else levels == chosen


def main_split(codes: np.ndarray, people: np.ndarray, ordered: bool) -> np.ndarray:
    return next(iter(splits(codes, people, ordered)), np.ones(1, bool))


def main_decisions(table: Decisions) -> np.ndarray:
    return main_split(table.y, table.people, table.ordered)

"""Columns that change together, each set as a class and perhaps a rank."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pandas as pd
from scipy.special import ndtri

from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.information.shannon import crosstab, joint
from causalexempt.trained.features.columns import FEW_LEVELS, CodedColumn
from causalexempt.trained.features.ties import EVIDENCE, Ties

_MOST_CLASSES = 2 * FEW_LEVELS
#: Rare labels are pooled in so many classes, by the groups that they are seen with.
_POOLS = 4
#: A value of an amount that this share of the people have is a class of its own.
_SPIKE = 0.05
_MOST_COMBINATIONS = 2**8
_COMPARED_ROWS = 2**13


@dataclass(frozen=True)
class ColumnBlock:
    """Columns whose cells a twin takes from one row.

    Attributes
    ----------
    codes
        Each row's level.
    classes
        Each row's class: its label, or whether its number is missing or at a spike.
    edges
        For a number, the share of class 0 that lies below each level, and then 1.
    """

    columns: tuple[str, ...]
    codes: np.ndarray
    classes: np.ndarray
    edges: np.ndarray | None

    @classmethod
    def ranked(
        cls, columns: tuple[str, ...], codes: np.ndarray, apart: np.ndarray, mass: np.ndarray
    ) -> "ColumnBlock":
        """Levels that lie in an order, but for those that are set ``apart``."""
        totals = np.bincount(codes, mass, len(apart)) * ~apart
        classes = (np.cumsum(apart) * apart).astype(np.int8)[codes]
        return cls(columns, codes, classes, np.append(0, totals.cumsum()) / totals.sum())

    @cached_property
    def class_count(self) -> int:
        return int(self.classes.max()) + 1

    @cached_property
    def examples(self) -> np.ndarray:
        """A row of each level."""
        examples = np.zeros(self.codes.max() + 1, np.int32)
        examples[self.codes] = np.arange(len(self.codes))
        return examples

    def normal_scores(self, rows: np.ndarray, within: np.ndarray | float = 0.5) -> np.ndarray:
        """``within`` is how far each row lies through the people who share its level."""
        assert self.edges is not None
        codes = self.codes[rows]
        below = self.edges[codes]
        shares = below + within * (self.edges[codes + 1] - below)
        return np.asarray(ndtri(shares.clip(1e-9, 1 - 1e-9)))

    def levels_at(self, shares: np.ndarray) -> np.ndarray:
        assert self.edges is not None
        return np.searchsorted(self.edges, shares.clip(1e-12, 1 - 1e-12)) - 1

    def statistics(self, rows: np.ndarray, moments: int) -> Iterator[np.ndarray]:
        """Whether these rows are in each class, and so many powers of their normal scores."""
        classes = self.classes[rows]
        for level in range(self.class_count <= 2, self.class_count):
            yield 1.0 * (classes == level)
        if self.edges is not None:
            scores = self.normal_scores(rows) * (classes == 0)
            power = scores
            for _ in range(moments):
                yield power
                power = power * scores


def find_blocks(
    columns: Mapping[str, CodedColumn], names: Sequence[str], ties: Ties, grouped: GroupedTable
) -> list[ColumnBlock]:
    """The blocks of these columns. Those that follow one of them go with it."""
    sets = {name: [name] for name in names if name not in ties.leaders}
    for dummies in ties.dummies:
        roots = [ties.leaders.get(name, name) for name in dummies]
        first, *rest = dict.fromkeys(name for name in roots if name in sets) or [""]
        for name in rest:
            sets[first] += sets.pop(name)
    blocks = []
    for roots in _joined_labels(columns, list(sets.values())):
        followers = [name for name, leader in ties.leaders.items() if leader in roots]
        block = _block((*roots, *followers), [columns[name] for name in roots], grouped)
        if block.edges is not None or block.class_count > 1:
            blocks.append(block)
    return blocks


def _joined_labels(columns: Mapping[str, CodedColumn], sets: list[list[str]]) -> list[list[str]]:
    """Join labels of which some pairs never occur together, such as a husband who is single."""
    joined = []
    labels: list[tuple[list[str], np.ndarray]] = []
    for names in sets:
        if columns[names[0]].numbers is not None and len(names) == 1:
            joined.append(names)
            continue
        codes = reduce(joint, [columns[name].codes for name in names])
        for at, (others, other_codes) in enumerate(labels):
            if _exclude_each_other(codes, other_codes):
                labels[at] = ([*others, *names], joint(other_codes, codes))
                break
        else:
            labels.append((names, codes))
    return [*joined, *(names for names, _ in labels)]


def _exclude_each_other(first: np.ndarray, second: np.ndarray) -> bool:
    step = len(first) // _COMPARED_ROWS + 1
    first = first[::step].astype(np.int64)
    second = second[::step]
    if max(first.max(), second.max()) >= _MOST_COMBINATIONS:
        return False
    counts = crosstab(first, second, np.ones(len(first)))
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(first)
    is_small = np.count_nonzero(counts) <= _MOST_COMBINATIONS
    return bool(is_small and (expected[counts == 0] >= EVIDENCE + np.log(counts.size)).any())


def _block(
    names: tuple[str, ...], roots: Sequence[CodedColumn], grouped: GroupedTable
) -> ColumnBlock:
    mass = grouped.sample.mass
    column = roots[0]
    if len(roots) == 1 and column.numbers is not None and column.levels > 2:
        apart = np.isnan(column.numbers)
        totals = np.bincount(column.codes, mass)
        if column.levels > FEW_LEVELS:
            # It must stand out from its neighbours too, as the middle of a scale does not.
            neighbours = np.convolve(totals, [1, 0, 1], "same")
            apart |= (totals > _SPIKE * mass.sum()) & (totals > neighbours)
        if totals[~apart].any():
            return ColumnBlock.ranked(names, column.codes, apart, mass)
    codes = reduce(joint, [root.codes for root in roots])
    return ColumnBlock(names, codes, _classes(codes, grouped), None)


def _classes(codes: np.ndarray, grouped: GroupedTable) -> np.ndarray:
    """A class for each common label, and a few for all the rare ones."""
    counts = np.bincount(codes)
    if len(counts) <= _MOST_CLASSES:
        return codes
    places = np.argsort(np.argsort(-counts, kind="stable"))
    is_common = (places < _MOST_CLASSES - _POOLS) & (counts >= 2 * EVIDENCE)
    rare = np.flatnonzero(~is_common[codes])
    classes = places[codes]
    leaning = _leaning(codes[rare], grouped, rare)
    cuts = np.unique(np.quantile(leaning, np.arange(1, _POOLS) / _POOLS))
    classes[rare] = _MOST_CLASSES + np.searchsorted(cuts, leaning)
    return np.asarray(np.unique(classes, return_inverse=True)[1])


def _leaning(codes: np.ndarray, grouped: GroupedTable, rows: np.ndarray) -> np.ndarray:
    """How far the people before each, in a random order, tie that label to the reference.

    Nobody's own group is used, as in the ordered target statistics of Prokhorenkova et al. (2018).
    """
    units = joint(codes, grouped.sample.unit_codes[rows])
    examples = np.unique(units, return_index=True)[1]
    membership = grouped.membership(grouped.reference)
    excess = pd.Series(membership[rows][examples] - membership.mean())
    shuffled = excess.sample(frac=1, random_state=grouped.rng("labels"))
    by_label = shuffled.groupby(codes[examples][shuffled.index])
    leaning = (by_label.cumsum() - shuffled) / (by_label.cumcount() + 1)
    return np.asarray(leaning.sort_index().to_numpy().round(9)[units])

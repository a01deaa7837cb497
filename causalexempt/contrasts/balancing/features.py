"""Columns as numbers, and which of them need an effect for each of their values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from causalexempt.contrasts.sparsity import FEWEST_PEOPLE
from causalexempt.estimates.intervals import LEVEL
from causalexempt.tables.cells import Cells, joint_codes
from causalexempt.tables.quantities import quantities

_NEIGHBOURS = 4


@dataclass(frozen=True)
class Feature:
    """One column.

    Attributes
    ----------
    codes
        Each row's level, from 0. Numbers rise with it, and a missing value comes last.
    line
        The numbers, standardised, with NaN where they are missing. None for labels.
    fixed_effects
        Whether each level gets an effect of its own.
    lacks_fit
        Whether its numbers were seen to be codes, whose order means nothing.
    """

    codes: np.ndarray
    line: np.ndarray | None
    fixed_effects: bool
    lacks_fit: bool = False
    name: str = ""

    @classmethod
    def of_numbers(cls, numbers: np.ndarray, people: np.ndarray) -> "Feature":
        codes = np.unique(numbers, return_inverse=True)[1]
        finite = np.isfinite(numbers)
        line = numbers / (np.abs(numbers[finite]).max(initial=0) or 1.0)
        line = line.clip(line[finite].min(initial=0) - 1, line[finite].max(initial=0) + 1)
        known, weights = ~np.isnan(line), people / people.sum()
        line = line - weights[known] @ line[known] / (weights[known].sum() or 1.0)
        return cls(codes, line / (np.sqrt(weights[known] @ line[known] ** 2) or 1.0), False)

    @cached_property
    def levels(self) -> int:
        return int(self.codes.max()) + 1

    def rows(self, index: np.ndarray) -> "Feature":
        """For some of the people, with the levels that they have."""
        codes = np.unique(self.codes[index], return_inverse=True)[1]
        if self.line is None:
            return replace(self, codes=codes)
        return replace(self, codes=codes, line=self.line[index])

    def lines(self, rows: np.ndarray | slice) -> list[np.ndarray]:
        """The numbers with gaps filled, and which were gaps."""
        if self.line is None:
            return []
        line = self.line[rows]
        if self._has_gaps:
            return [np.nan_to_num(line), np.isnan(line).astype(float)]
        return [line]

    @cached_property
    def _has_gaps(self) -> bool:
        return self.line is not None and bool(np.isnan(self.line.sum()))


def features_of(cells: Cells, names: Sequence[str], targets: Sequence[np.ndarray]) -> list[Feature]:
    """The columns that vary. ``targets`` are what will be predicted from them.

    Whole numbers may be codes, of jobs say, where neighbours have nothing in common. They get fixed
    effects while those leave five people of each of two groups to a value, and beyond that if a
    target is seen to jump between neighbours.
    """
    people, found = cells.people, []
    spare = people.sum() / (2 * FEWEST_PEOPLE)
    for name in sorted(names, key=lambda name: cells.frame[name].nunique()):
        if (numbers := _numbers(cells, name)) is None:
            found.append(Feature(joint_codes(cells.frame, [name]), None, True, name=name))
            continue
        own = Feature.of_numbers(numbers, people)
        if (np.nan_to_num(numbers) % 1 == 0).all():
            lacks_fit = any(is_code(own.codes, target, people) for target in targets)
            if lacks_fit or own.levels <= spare:
                own, spare = Feature(own.codes, own.line, True, lacks_fit), spare - own.levels
        found.append(replace(own, name=name))
    return [own for own in found if own.levels > 1]


def without_many_levels(features: Sequence[Feature], people: int) -> list[Feature]:
    """What an outcome's learners may see: no column's levels if they outnumber sqrt(people).

    A held-out prediction rests on the others who share the level, and so on their groups. Within
    levels that is a bias of order levels / people, which then exceeds the standard error (Cattaneo,
    Jansson and Ma, 2019). The fixed effects take those levels out exactly instead.
    """
    kept = []
    for own in features:
        if not own.fixed_effects or own.levels**2 <= people:
            kept.append(own)
        elif own.line is not None and not own.lacks_fit:
            kept.append(Feature(own.codes, own.line, False))
    return kept


def _numbers(cells: Cells, name: str) -> np.ndarray | None:
    levels, codes = cells.frame[name].cat.categories, cells.frame[name].cat.codes.to_numpy()
    if levels.dtype.kind in "iufb":
        numbers = levels.to_numpy(float)
    elif (numbers := quantities(levels.astype(str), cells.decimal)) is None:
        return None
    return np.append(numbers, np.nan)[codes]


def is_code(
    codes: np.ndarray, target: np.ndarray, people: np.ndarray, level: float = LEVEL
) -> bool:
    """A lack-of-fit test: do neighbouring values differ more than people who share a value?

    The two mean squares are compared in each run of a few values, and the sum of the differences
    is self-normalised, so that one step in a smooth function cannot decide it.
    """
    sizes = np.bincount(codes, people)
    means, run = np.bincount(codes, people * target) / sizes, np.arange(len(sizes)) // _NEIGHBOURS
    run_sizes, values = np.bincount(run, sizes), np.bincount(run)
    run_means = np.bincount(run, sizes * means) / run_sizes
    between = np.bincount(run, sizes * (means - run_means[run]) ** 2)
    within = np.bincount(run[codes], people * (target - means[codes]) ** 2)
    used = (values > 1) & (run_sizes > values)
    excess = between[used] / (values - 1)[used] - within[used] / (run_sizes - values)[used]
    return bool(excess.any() and ndtr(-excess.sum() / np.linalg.norm(excess)) <= level)

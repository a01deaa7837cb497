"""Columns as numbers, and which of them need an effect for each of their values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from causalexempt.contrasts.sample import FEWEST_PEOPLE, means_by, recoded
from causalexempt.estimates.intervals import LEVEL
from causalexempt.information.shannon import examples
from causalexempt.tables.cells import Cells, joint_codes
from causalexempt.tables.numbers import quantities

#: A run of values that is short enough for a smooth function to be about level along it.
_NEIGHBOURS = 4


@dataclass(frozen=True, eq=False)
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
    zero
        Where the number 0 would lie on the line.
    """

    codes: np.ndarray
    line: np.ndarray | None
    fixed_effects: bool
    lacks_fit: bool = False
    name: str = ""
    zero: float = 0.0

    @classmethod
    def of_numbers(cls, numbers: np.ndarray, people: np.ndarray) -> "Feature":
        finite = np.isfinite(numbers)
        line = numbers / (abs(numbers[finite]).max(initial=0) or 1.0)
        # An infinite value is put just beyond the others.
        line = line.clip(line[finite].min(initial=0) - 1, line[finite].max(initial=0) + 1)
        known = ~np.isnan(line)
        weights = people[known] / people.sum()
        centre = weights @ line[known] / (weights.sum() or 1.0)
        line -= centre
        spread = np.sqrt(weights @ line[known] ** 2) or 1.0
        line /= spread
        return cls(recoded(numbers), line, False, zero=-centre / spread)

    @cached_property
    def levels(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def ranks(self) -> np.ndarray:
        """The middle of each row's level, scaled as a uniform variable with a variance of 1."""
        shares = np.bincount(self.codes) / len(self.codes)
        return ((shares.cumsum() - shares / 2 - 0.5) * 12**0.5)[self.codes]

    @cached_property
    def places(self) -> np.ndarray:
        """Each row's level, numbered from 0 for the commonest."""
        return (-np.bincount(self.codes)).argsort(kind="stable").argsort()[self.codes]

    @property
    def is_nominal(self) -> bool:
        return self.line is None or self.lacks_fit

    def rows(self, index: np.ndarray) -> "Feature":
        """For some of the people, with the levels that they have."""
        line = None if self.line is None else self.line[index]
        return replace(self, codes=recoded(self.codes[index]), line=line)

    def lines(self, rows: np.ndarray | slice) -> list[np.ndarray]:
        """The numbers with missing ones filled and, if any are missing, which."""
        return [line[rows] for line in self._lines]

    @cached_property
    def _lines(self) -> list[np.ndarray]:
        if self.line is None:
            return []
        missing = np.isnan(self.line)
        if missing.any():
            return [np.nan_to_num(self.line), missing.astype(float)]
        return [self.line]


def features_of(cells: Cells, names: Sequence[str], targets: Sequence[np.ndarray]) -> list[Feature]:
    """The columns that vary. ``targets`` are what will be predicted from them.

    Whole numbers may be codes, of jobs say, where neighbours have nothing in common. They get fixed
    effects while those leave five people of each of two groups to a value, and beyond that if the
    targets are seen to jump between neighbours.
    """
    features = []
    spare = cells.people.sum() / (2 * FEWEST_PEOPLE)
    for name in sorted(names, key=lambda name: cells.frame[name].nunique()):
        column = cells.frame[name].cat
        if column.categories.dtype.kind in "iufb":
            numbers = column.categories.to_numpy(float)
        else:
            numbers = quantities(column.categories.astype(str), cells.decimal)
        if numbers is None:
            features.append(Feature(joint_codes(cells.frame, [name]), None, True, name=name))
            continue
        numbers = np.append(numbers, np.nan)[column.codes]
        feature = Feature.of_numbers(numbers, cells.people)
        if (np.nan_to_num(numbers) % 1 == 0).all():
            lacks_fit = is_code(feature, targets, cells.people)
            if lacks_fit or feature.levels <= spare:
                feature = replace(feature, fixed_effects=True, lacks_fit=lacks_fit)
                spare -= feature.levels
        features.append(replace(feature, name=name))
    return [feature for feature in features if feature.levels > 1]


def is_code(
    feature: Feature, targets: Sequence[np.ndarray], people: np.ndarray, level: float = LEVEL
) -> bool:
    """A lack-of-fit test: but for a trend, do neighbouring values differ more than people at one?

    The trend is a parabola. The two mean squares are compared in each run of a few values, and the
    sum of the differences is self-normalised, so that one step in a smooth function cannot decide
    it. The targets make one test, as a code taken for a number biases a gap only if it moves both
    the outcome and the group.
    """
    codes = feature.codes
    sizes = np.bincount(codes, people)
    run = np.arange(len(sizes)) // _NEIGHBOURS
    run_sizes = np.bincount(run, sizes)
    values = np.bincount(run)
    used = (values > 1) & (run_sizes > values)
    trend = np.vander(feature.lines(examples(codes))[0], 3)
    excess = np.zeros(used.sum())
    for target in filter(np.ptp, np.array(targets, float)):
        means = means_by(codes, target, people)
        within = np.bincount(run[codes], people * (target - means[codes]) ** 2)
        means -= trend @ np.linalg.lstsq(trend * sizes[:, None] ** 0.5, means * sizes**0.5)[0]
        between = np.bincount(run, sizes * (means - means_by(run, means, sizes)[run]) ** 2)
        differences = between[used] / (values - 1)[used] - within[used] / (run_sizes - values)[used]
        excess += differences / (between.sum() + within.sum() or 1.0)
    return bool(excess.any() and ndtr(-excess.sum() / np.linalg.norm(excess)) <= level)

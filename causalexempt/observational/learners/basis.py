"""Features as the design matrix that each kind of learner needs."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import beside, dense, indicators, knots_of

#: As many bins or categories as scikit-learn's boosting takes in a column.
BINS = 255
#: Trees that are grown until they fit every person.
TREES = ("tree", "rule")
#: Lines are this many times their standard deviation, so a unit penalty barely shrinks them.
_LINE_SCALE = 10.0


class Basis:
    """The terms of any rows, with knots that are placed on the ``trained`` ones."""

    def __init__(self, features: Sequence[Feature], trained: np.ndarray) -> None:
        self.features = features
        self._labels = [feature for feature in features if feature.line is None]
        self._numbers = [feature for feature in features if feature.line is not None]
        # The number of knots that balances the bias of a linear spline against its variance.
        count = round(2 * len(trained) ** 0.2) - 2
        self._knots = {
            feature: knots_of(feature.lines(trained)[0], count)
            for feature in self._numbers
            if feature.levels > 2
        }
        self._codes = [feature for feature in self._knots if feature.fixed_effects]
        # No more products than the root of the number of people can estimate well.
        self._multiplied = self._numbers[::-1][: round(2 * len(trained) ** 0.25)]
        self._bins = [_binned(feature).astype(np.uint8) for feature in features]

    def offers(self, kind: str) -> bool:
        """False if that kind would only repeat a simpler one."""
        needs = {"splines": self._knots, "codes": self._codes, "quadratic": self._numbers}
        return bool(needs.get(kind, True))

    def terms(self, kind: str, rows: np.ndarray) -> Any:
        if kind == "constant":
            return np.zeros((len(rows), 1))
        if kind in TREES:
            codes = [feature.codes[rows] for feature in self.features]
            return np.column_stack(codes).astype(np.float32)
        if kind == "boosting":
            return np.column_stack([bins[rows] for bins in self._bins]).astype(float)
        columns = [np.empty((len(rows), 0))]
        columns += [_LINE_SCALE * line for feature in self._numbers for line in feature.lines(rows)]
        levelled = self._labels
        if kind == "splines":
            for feature, knots in self._knots.items():
                columns.append(np.maximum(feature.lines(rows)[0][:, None] - knots, 0))
        elif kind == "quadratic":
            lines = [feature.lines(rows)[0] for feature in self._multiplied]
            columns += [first * second for first, second in combinations_with_replacement(lines, 2)]
        elif kind == "codes":
            levelled = self._labels + self._codes
        blocks = (indicators(feature.codes[rows], feature.levels) for feature in levelled)
        return beside(np.column_stack(columns), *blocks)

    def with_group(self, kind: str, terms: Any, z: np.ndarray, groups: int) -> Any:
        """The terms and the group, if there are several. Quadratic ones get slopes for each group.

        Greedy trees lean on the group wherever it hints at a rule that they have not yet found,
        which invents a gap. So only one of the three kinds is told it.
        """
        if groups == 1 or kind in ("boosting", "rule"):
            return terms
        member = (z[:, None] == np.arange(1, groups)).astype(terms.dtype)
        if kind != "quadratic":
            return beside(terms, _LINE_SCALE * member)
        lines = dense(terms[:, : len(self._multiplied)]) / _LINE_SCALE
        slopes = (member[:, :, None] * lines[:, None]).reshape(len(z), -1)
        return beside(terms, _LINE_SCALE * member, slopes)


def _binned(feature: Feature) -> np.ndarray:
    """A bin for each row: equally full ones for numbers, and one for all the rarest labels."""
    if feature.line is None:
        return feature.places.clip(max=BINS - 1)
    if feature.levels <= BINS:
        return feature.codes
    return np.searchsorted(knots_of(feature.codes, BINS - 1), feature.codes)

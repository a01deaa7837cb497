"""Features as the design matrix that each kind of learner needs."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import beside, indicators

#: As many bins or categories as scikit-learn's boosting takes in a column.
BINS = 255
#: Trees that are grown until they fit every person.
TREES = ("tree", "rule")
#: Lines are this many times their standard deviation, so a unit penalty barely shrinks them.
_LINE_SCALE = 10.0


class Basis:
    """The terms of any rows, with knots and bins that are placed on the ``trained`` ones."""

    def __init__(self, features: Sequence[Feature], trained: np.ndarray) -> None:
        self._features = features
        self._labels = [own for own in features if own.line is None]
        self._numbers = [own for own in features if own.line is not None]
        self._curved = [own for own in self._numbers if own.levels > 2]
        self._codes = [own for own in self._curved if own.fixed_effects]
        # The number of knots that balances the bias of a linear spline against its variance.
        shares = np.linspace(0, 1, round(2 * len(trained) ** (1 / 5)))[1:-1]
        self._knots = [
            np.unique(np.quantile(own.lines(trained)[0], shares, method="lower"))
            for own in self._curved
        ]
        # No more products than the root of the number of people can estimate well.
        self._multiplied = round(2 * len(trained) ** (1 / 4))
        self._bins = [_binned(own, trained) for own in features]
        self.nominal = [own.line is None for own in features]

    def offers(self, kind: str) -> bool:
        """False if that kind would only repeat a simpler one."""
        needs = {"splines": self._curved, "codes": self._codes, "quadratic": self._numbers}
        return bool(needs.get(kind, self._features))

    def terms(self, kind: str, rows: np.ndarray) -> Any:
        if kind == "constant":
            return np.zeros((len(rows), 1))
        if kind in TREES:
            return np.column_stack([own.codes[rows] for own in self._features]).astype(np.float32)
        if kind == "boosting":
            pairs = zip(self._features, self._bins, strict=True)
            return np.column_stack([bins[own.codes[rows]] for own, bins in pairs]).astype(float)
        columns = [_LINE_SCALE * line for own in self._numbers for line in own.lines(rows)]
        if kind == "splines":
            for own, knots in zip(self._curved, self._knots, strict=True):
                columns.append(np.maximum(own.lines(rows)[0][:, None] - knots, 0))
        if kind == "quadratic":
            lines = [own.lines(rows)[0] for own in self._numbers[::-1][: self._multiplied]]
            columns += [a * b for a, b in combinations_with_replacement(lines, 2)]
        levelled = self._labels + self._codes if kind == "codes" else self._labels
        blocks = [indicators(own.codes[rows], own.levels) for own in levelled]
        return beside(np.column_stack(columns) if columns else np.empty((len(rows), 0)), *blocks)

    def with_group(self, kind: str, terms: Any, z: np.ndarray, groups: int) -> Any:
        """The terms and the group. Among quadratic terms, each group has slopes of its own.

        Greedy trees lean on the group wherever it hints at a rule that they have not yet found,
        which invents a gap. So only one of the three kinds is told it.
        """
        if kind in ("boosting", "rule"):
            return terms
        member = (z[:, None] == np.arange(1, groups)).astype(terms.dtype)
        if kind != "quadratic":
            return beside(terms, _LINE_SCALE * member)
        lines = terms[:, : min(len(self._numbers), self._multiplied)] / _LINE_SCALE
        lines = lines.toarray() if sparse.issparse(lines) else lines
        slopes = (member[:, :, None] * lines[:, None]).reshape(len(z), -1)
        return beside(terms, _LINE_SCALE * member, slopes)


def _binned(feature: Feature, trained: np.ndarray) -> np.ndarray:
    """A bin for each level: equally full ones for numbers, and one for all the rarest labels."""
    sizes = np.bincount(feature.codes[trained], minlength=feature.levels)
    if feature.line is None:
        return np.argsort(np.argsort(-sizes, kind="stable")).clip(max=BINS - 1)
    if feature.levels <= BINS:
        return np.arange(feature.levels)
    return ((sizes.cumsum() - sizes) * BINS // sizes.sum()).clip(max=BINS - 1)

"""Who is in a table, how much each counts, and how a sum over them varies between samples."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import sparse

from causalexempt.estimates.groups import TINY
from causalexempt.estimates.intervals import Wald
from causalexempt.information.shannon import examples, joint

#: The customary least count for a cell of a chi-squared test (Cochran, 1954).
FEWEST_PEOPLE = 5
#: With this few values, a small table is merely noisy, and coarser cells would not help.
FEW_VALUES = 10
#: The relative size of what is only rounding, once it has been through an iterative solver.
ROUNDING = float(np.finfo(float).eps) ** 0.5


@dataclass(frozen=True)
class Sample:
    """Rows that each stand for one person or more.

    Attributes
    ----------
    people
        How many people each row is.
    mass, squares
        The sum of their sampling weights, and of the weights' squares. The mean weight is 1.
    cluster
        Each row's cluster, if people were not drawn independently.
    crossed
        Each row's level of any other factors that were sampled, such as the name on a résumé.
    """

    people: np.ndarray
    mass: np.ndarray
    squares: np.ndarray
    cluster: np.ndarray | None
    crossed: tuple[np.ndarray, ...] = ()

    @classmethod
    def of(
        cls, people: np.ndarray, weights: np.ndarray | None, cluster: np.ndarray | None
    ) -> "Sample":
        if weights is None:
            weights = np.ones(len(people))
        weights = weights / weights.max()
        weights *= people.sum() / (people @ weights)
        return cls(people, people * weights, people * weights**2, cluster)

    def rows(self, index: np.ndarray) -> "Sample":
        cluster = None if self.cluster is None else self.cluster[index]
        crossed = tuple(levels[index] for levels in self.crossed)
        return Sample(self.people[index], self.mass[index], self.squares[index], cluster, crossed)

    def merged(self, codes: np.ndarray) -> tuple["Sample", np.ndarray]:
        """One row for each code in each cluster, and a row of this sample that is like it."""
        if self.cluster is not None:
            codes = joint(codes, self.cluster)
        first = examples(codes)
        people = np.bincount(codes, self.people).astype(np.int64)
        mass = np.bincount(codes, self.mass)
        squares = np.bincount(codes, self.squares)
        return Sample(people, mass, squares, self.rows(first).cluster), first

    @property
    def unit_codes(self) -> np.ndarray:
        """Each row's independent unit: its cluster, or itself."""
        return np.arange(len(self.people)) if self.cluster is None else self.cluster

    @property
    def size(self) -> float:
        """Kish's effective number of people."""
        return float(self.mass.sum() ** 2 / self.squares.sum())

    def variance(self, terms: np.ndarray) -> float:
        """The sandwich variance of ``mass @ terms``, for terms whose mean is 0.

        A crossed factor adds its own, less what both count (Cameron, Gelbach and Miller, 2011).
        That could be negative, so it is at least the smaller of the two.
        """
        totals = self.mass * terms
        if self.cluster is None:
            variance = self.squares @ terms**2
        else:
            variance = _squares(self.cluster, totals)
        for levels in self.crossed:
            parts = variance, _squares(levels, totals)
            variance = max(
                sum(parts) - _squares(joint(self.unit_codes, levels), totals), min(parts)
            )
        return float(variance)

    def units(self, loading: np.ndarray) -> float:
        """How many independent units ``mass @ (loading * outcome)`` in effect rests on.

        That is Satterthwaite's count if all outcomes vary alike (Bell and McCaffrey, 2002).
        Each side of a gap has its own levels of a crossed factor, and the side with fewer counts.
        """
        parts = self.squares * loading**2
        if not parts.any():
            return np.inf
        parts /= parts.sum()
        counts = [1 / (parts**2 / self.people).sum()]
        if self.cluster is not None:
            counts = [1 / _squares(self.cluster, parts)]
        for levels, side in product(self.crossed, [loading > 0, loading < 0]):
            if side.any():
                counts.append((parts @ side) ** 2 / _squares(levels, parts * side))
        return float(min(counts))

    def average(self, values: np.ndarray) -> np.ndarray:
        """Over everyone, of one column or of several."""
        return self.mass @ values / self.mass.sum()

    def mean(self, values: np.ndarray, share: np.ndarray) -> "LinearEstimate":
        """The mean of ``values``, where ``share`` says how far each row belongs."""
        loading = share / (self.mass @ share)
        value = float(self.mass @ (loading * values))
        return LinearEstimate(self, value, loading * (values - value), loading)

    def spread(self, residual: np.ndarray, fitted: int = 1) -> float:
        """The variance behind residuals from a fit of so many parameters."""
        people = self.people.sum()
        return float(self.average(residual**2) * people / max(people - fitted, 1))

    def design_effects(self, codes: np.ndarray) -> float:
        """The sum over cells of their design effects, which is their number if people are equal."""
        if self.cluster is None:
            squares = np.bincount(codes, self.squares)
        else:
            squares = (sparse.csr_array((self.mass, (self.cluster, codes))) ** 2).sum(axis=0)
        return (squares / np.bincount(codes, self.mass)).sum()


@dataclass(frozen=True)
class LinearEstimate:
    """An estimate whose error is, to first order, ``sample.mass @ terms``.

    ``terms`` is its influence function, and ``loading`` how it moves with each person's outcome.
    ``shift`` is how far it moves under another choice that is as good, such as learners that are
    refitted to everyone.
    ``spread`` is the variance of the outcome among comparable people, where that was measured.
    """

    sample: Sample
    value: float
    terms: np.ndarray
    loading: np.ndarray
    shift: float = 0.0
    spread: float = 0.0

    def __add__(self, other: "LinearEstimate") -> "LinearEstimate":
        value = self.value + other.value
        terms = self.terms + other.terms
        loading = self.loading + other.loading
        return LinearEstimate(self.sample, value, terms, loading, self.shift + other.shift)

    def __mul__(self, by: float) -> "LinearEstimate":
        return LinearEstimate(
            self.sample, by * self.value, by * self.terms, by * self.loading, by * self.shift
        )

    def __sub__(self, other: "LinearEstimate") -> "LinearEstimate":
        return self + other * -1.0

    def __truediv__(self, other: "LinearEstimate") -> "LinearEstimate":
        """By the delta method."""
        ratio = self.value / other.value
        return replace((self - other * ratio) * (1 / other.value), value=ratio)

    def within(self, whole: Sample, rows: np.ndarray) -> "LinearEstimate":
        """On a larger sample, of which its own are these rows. It can then be added to others."""
        terms, loading = np.zeros((2, len(whole.mass)))
        factors = self.sample.mass / whole.mass[rows]
        terms[rows] = factors * self.terms
        loading[rows] = factors * self.loading
        return replace(self, sample=whole, terms=terms, loading=loading)

    def wald(
        self, *, like: "LinearEstimate | None" = None, resolution: float = 0.0, spread: float = 0.0
    ) -> Wald:
        """With a t interval.

        A difference of two estimates on the same people has the degrees of freedom of either, so
        ``like`` names one. The error is at least ``resolution``.

        A few people may happen to vary little. So their error is at least what it would be if they
        varied by ``spread``, the variance among everyone that is compared, as in a score test.
        """
        if np.isnan(self.value):
            return Wald(self.value, np.nan, 1.0)
        loading = (like or self).loading
        units = self.sample.units(loading)
        # One unit's worth of variation is lost in centring the terms, so it takes about two.
        if units < 1.5:
            return Wald(self.value, np.inf, 1.0)
        variance = self.sample.variance(self.terms) / (1 - 1 / units)
        if units < TINY:
            variance = max(variance, spread * (self.sample.squares @ loading**2))
        error = float(max(variance**0.5, resolution))
        return Wald(self.value, error, max(units - 1, 1.0), self.shift)


def _squares(units: np.ndarray, values: np.ndarray) -> float:
    return (np.bincount(units, values) ** 2).sum()


def recoded(values: np.ndarray) -> np.ndarray:
    """A code for each value that occurs, from 0 and in their order."""
    return np.unique(values, return_inverse=True)[1]


def means_by(
    codes: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int = 0
) -> np.ndarray:
    """The weighted mean at each of at least ``count`` codes, or 0 where there is no weight."""
    totals = np.bincount(codes, weights, count)
    return np.bincount(codes, weights * values, count) / np.where(totals, totals, 1)

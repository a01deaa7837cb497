"""The people who are scored, their features, and how each group is compared with the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalexempt.contrasts.balancing.comparisons import Comparer
from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import Sieve, WeightedRidge
from causalexempt.contrasts.balancing.slopes import Slopes
from causalexempt.contrasts.balancing.weighting import ReferenceWeighting
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.trained.features.blocks import ColumnBlock, find_blocks
from causalexempt.trained.features.columns import CodedColumn
from causalexempt.trained.features.ties import Ties

#: The people that twins are fitted to and tested on. Their intervals allow for that.
MOST_FITTED = 2**15


@dataclass(frozen=True)
class Cohort:
    """The people of a study, compared at equal values of the ``given`` columns."""

    grouped: GroupedTable
    columns: Mapping[str, CodedColumn]
    ties: Ties
    given: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.grouped.z)

    @cached_property
    def features(self) -> list[Feature]:
        people = self.grouped.sample.people
        membership = self.grouped.membership(self.grouped.reference)
        features = [self.columns[name].feature(name, people, membership) for name in self.given]
        return [feature for feature in features if feature.levels > 1]

    @cached_property
    def sieve(self) -> Sieve:
        return Sieve(self.features, self.grouped)

    @cached_property
    def comparer(self) -> Comparer:
        return self.comparer_of(self.grouped, np.arange(len(self)))

    def comparer_of(self, grouped: GroupedTable, rows: np.ndarray) -> Comparer:
        """For the study of some of the people, who are these ``rows``."""
        if grouped.probabilities is None:
            return ReferenceWeighting(grouped, self.sieve, rows)

        def predict(probabilities: np.ndarray) -> np.ndarray:
            ridge = WeightedRidge(self.sieve.terms(rows), grouped.sample.mass, self.sieve.penalties)
            return np.asarray(ridge.terms @ ridge.coefficients(probabilities)).clip(0, 1)

        return Slopes(grouped, [feature.rows(rows) for feature in self.features], predict)

    @cached_property
    def fitted(self) -> tuple[np.ndarray, GroupedTable]:
        """The rows that twins are fitted to, and their study."""
        return self.grouped.subsample(MOST_FITTED, "fitted")

    @cached_property
    def fitted_comparer(self) -> Comparer:
        rows, grouped = self.fitted
        return self.comparer if len(rows) == len(self) else self.comparer_of(grouped, rows)

    def propensities(self, terms: np.ndarray) -> np.ndarray:
        """P(Z | given) by row and group, for rows with these terms of the sieve."""
        assert isinstance(self.comparer, ReferenceWeighting)
        return self.comparer.propensities(terms)

    @cached_property
    def blocks(self) -> list[ColumnBlock]:
        """Those of the free columns, but for the ones that formulas compute."""
        computed = {formula.name for formula in self.ties.formulas}
        names = [name for name in self.ties.free if name not in computed]
        return find_blocks(self.columns, names, self.ties, self.grouped)

    def with_given(self, given: Sequence[str]) -> "Cohort":
        """The same people, compared at equal values of other columns."""
        if tuple(given) == self.given:
            return self
        free = tuple(name for name in self.ties.free if name not in given)
        return Cohort(self.grouped, self.columns, replace(self.ties, free=free), tuple(given))

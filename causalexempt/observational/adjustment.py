"""Holding some columns equal: by exact strata, or by what is learned from those columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.contrasts.balancing.balance import Balance
from causalexempt.contrasts.balancing.features import Feature, features_of, without_many_levels
from causalexempt.contrasts.balancing.sieve import Sieve
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sparsity import FEW_VALUES, FEWEST_PEOPLE, sparse_strata
from causalexempt.errors import CausalExemptError
from causalexempt.observational.bits.measures import disparity
from causalexempt.observational.learners import LEARNERS
from causalexempt.tables.cells import joint_codes
from causalexempt.tables.options import option

if TYPE_CHECKING:
    from causalexempt.observational.learners.crossfit import CrossFit, Fitted

MOST_LEARNED = 40
SPLITS = 6


class Adjustment:
    """The fits on ``names`` that the gaps and the bits share. Each is made when first needed.

    Attributes
    ----------
    x
        Each row's exact stratum.
    sparse
        A sentence, if those strata spread the people too thinly.
    learns
        Whether learners are wanted in their place.
    """

    def __init__(
        self,
        grouped: GroupedTable,
        names: Sequence[str],
        outcomes: Sequence[Outcome],
        splits: int = SPLITS,
    ) -> None:
        self.grouped, self.names, self._outcomes, self._splits = grouped, names, outcomes, splits
        self.x, self.people = (
            joint_codes(grouped.cells.frame, names),
            int(grouped.cells.people.sum()),
        )
        visible = max(disparity(grouped.z, own.codes, grouped.sample.mass) for own in outcomes)
        self.sparse = sparse_strata(names, len(grouped.groups), self.x, self.people, visible)
        wanted = grouped.strata == "learned" or (grouped.strata == "auto" and self.sparse)
        self.learns = bool(self.x.any() and wanted)
        self._learners: Sequence[Any] = LEARNERS
        if grouped.learners:
            from causalexempt.observational.learners.crossfit import checked_learners

            self._learners = checked_learners(grouped.learners)
        self._means: dict[int, Fitted] = {}

    @property
    def enough_people(self) -> bool:
        """Whether there are enough to fill a few strata that are learned."""
        return self.people >= FEWEST_PEOPLE * FEW_VALUES

    @cached_property
    def features(self) -> list[Feature]:
        grouped = self.grouped
        targets = [own.codes if own.values is None else own.values for own in self._outcomes]
        return features_of(
            grouped.cells, self.names, [grouped.membership(grouped.reference), *targets]
        )

    def cross_fit(
        self, features: Sequence[Feature], splits: int, learners: Sequence[str] = ()
    ) -> CrossFit:
        from causalexempt.observational.learners.crossfit import CrossFit

        grouped = self.grouped
        if (most := len(grouped.groups)) > MOST_LEARNED:
            raise too_many(most)
        rng = np.random.default_rng([grouped.seed, len(self.names)])
        return CrossFit(features, grouped.sample, learners or self._learners, splits, rng)

    @cached_property
    def fits(self) -> CrossFit:
        return self.cross_fit(self.features, self._splits)

    @cached_property
    def outcome_features(self) -> list[Feature]:
        return without_many_levels(self.features, self.people)

    @cached_property
    def sieve(self) -> Sieve:
        """Without the many levels, which ``balance`` takes out exactly."""
        return Sieve(self.outcome_features, self.grouped)

    @cached_property
    def outcome_fits(self) -> CrossFit:
        same = list(map(id, self.outcome_features)) == list(map(id, self.features))
        return self.fits if same else self.cross_fit(self.outcome_features, self._splits)

    @cached_property
    def propensities(self) -> Fitted:
        """P(Z | X) by row and group."""
        return self.fits.class_probabilities(self.grouped.z, len(self.grouped.groups))

    def means(self, values: np.ndarray) -> Fitted:
        """E[values | X, Z] by row and group."""
        if (key := hash(values.tobytes())) not in self._means:
            self._means[key] = self.outcome_fits.means(
                values, self.grouped.z, len(self.grouped.groups)
            )
        return self._means[key]

    def balance(self, rows: np.ndarray) -> Balance:
        return Balance(self.features, rows, self.grouped.sample.rows(rows))


def too_many(count: int) -> CausalExemptError:
    return CausalExemptError(
        f"Learned strata take at most {MOST_LEARNED} groups and as many decisions, and there are "
        f"{count:,}. Merge rare ones, or cut numbers into bands with {option('bins')}."
    )

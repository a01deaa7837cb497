"""Each person's score: the model on their row, less the model on rows with borrowed features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalexempt.trained.cohort import Cohort
from causalexempt.trained.donors import draw_donors
from causalexempt.trained.outputs import ModelOutput
from causalexempt.trained.scoring import Hybrids, RowScorer


def lenders(cohort: Cohort, twins: int) -> np.ndarray:
    """Donors for everyone: of the reference or, if groups are only probable, of anyone."""
    grouped = cohort.grouped
    weights = grouped.sample.mass
    if grouped.probabilities is None:
        weights = weights * grouped.membership(grouped.reference)
    return draw_donors(
        cohort, cohort.blocks, weights, np.arange(len(cohort)), twins, grouped.rng("donors")
    )


def swapped(cohort: Cohort, donors: np.ndarray) -> Hybrids:
    """The first people, each with all that is not held taken from each of their donors."""
    people = np.arange(len(donors)).repeat(donors.shape[1])
    columns = (*cohort.ties.direct, *cohort.ties.free)
    return Hybrids(people, {columns: donors.ravel()} if columns else {})


@dataclass(frozen=True)
class Borrowed:
    """A cohort, with the model's outcome for each person and with each of their ``donors``."""

    cohort: Cohort
    scorer: RowScorer
    output: ModelOutput
    donors: np.ndarray

    def outcomes_of(self, hybrids: Hybrids) -> np.ndarray:
        return self.output.values(self.scorer.score(hybrids))

    @cached_property
    def values(self) -> np.ndarray:
        return self.output.values(self.scorer.real)

    @cached_property
    def lent(self) -> np.ndarray:
        """``[person, twin]``: the outcome with each donor's features."""
        return self.outcomes_of(swapped(self.cohort, self.donors)).reshape(self.donors.shape)

    @property
    def changes(self) -> np.ndarray:
        return np.asarray(self.values[:, None] - self.lent)

    @cached_property
    def scores(self) -> np.ndarray:
        return np.asarray(self.changes.mean(axis=1))

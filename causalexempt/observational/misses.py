"""What the learners missed, seen in people who share a value and so share the learners' errors."""

import numpy as np

from causalexempt.observational.matching import Matching
from causalexempt.observational.significance import Score, strongest_contrast

_SURE, _SIGNIFICANT = 3.0, 2.0
_NOTABLE = 0.25


class Misses:
    """Each row's group and decision less their learned chances, where the two go together most.

    In each method, ``cells`` has a code for each row of the table that was matched.
    """

    def __init__(self, matching: Matching) -> None:
        self._origin, self._people = matching.origin, matching.table.people.astype(float)
        self._group = self._decision = np.zeros(len(self._people))
        if contrast := strongest_contrast(matching):
            self._group = contrast.member - contrast.member_chance
            self._decision = contrast.selected - contrast.selected_chance
            self._decision *= np.sign(self._people @ (self._group * self._decision))
        terms = self._group * self._decision
        self._covariance = Score(self._people @ terms, self._people @ terms**2)

    def within(self, cells: np.ndarray) -> float:
        """The share of the covariance that was missed, or 0 if it is small or may be chance.

        That is the sum over cells of a_i b_j / (n - 1) for i != j. One person's group says nothing
        of another's decision, unless both chances are wrong there.
        """
        a, b, cells = self._group, self._decision, cells[self._origin]

        def summed(terms: np.ndarray | float) -> np.ndarray:
            return np.bincount(cells, self._people * terms)

        others = summed(1.0) - 1
        weight, own = (others > 0) / np.maximum(others, 1), summed(a * b)
        missed = Score(
            weight @ (summed(a) * summed(b) - own),
            weight**2 @ (summed(a**2) * summed(b**2) + own**2 - 2 * summed((a * b) ** 2)),
        )
        notable = missed.z > _SURE and missed.total > _NOTABLE * self._covariance.total
        return float(missed.total / max(self._covariance.total, missed.total)) if notable else 0.0

    def explain_all(self, cells: np.ndarray) -> bool:
        """Whether the covariance given X is significant only through what was missed."""
        missed, whole = self.within(cells), self._covariance
        left = Score(whole.total * (1 - missed), whole.variance)
        return missed > 0 and left.z < _SIGNIFICANT < whole.z

"""Choose between exact and learned strata, and say what could be wrong with the choice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.observational.basis import MOST_LEVELS, Features, features_of
from causalexempt.observational.matching import (
    Decisions,
    Matching,
    matched_by_learning,
    matched_exactly,
)
from causalexempt.observational.misses import Misses
from causalexempt.observational.sparsity import sparse_strata
from causalexempt.tables.cells import Cells, joint_codes
from causalexempt.tables.options import option

_FEWEST_TO_LEARN = 50
_FEWEST_IN_A_CELL = 3


@dataclass(frozen=True)
class Choice:
    """``features`` are what the strata were learned from, if they were."""

    matching: Matching
    notes: Sequence[str]
    features: Features | None = None


@dataclass(frozen=True)
class Matcher:
    cells: Cells
    table: Decisions
    visible: float
    strata: str
    rng: np.random.Generator

    def on(self, names: Sequence[str], harm: str) -> Choice:
        """Match people on ``names``. ``harm`` is what sparse exact strata would do."""
        x, people = joint_codes(self.cells.frame, names), int(self.cells.people.sum())
        sparse = sparse_strata(names, self.table.z, x, people, self.visible)
        wanted = x.any() and (self.strata == "learned" or (self.strata == "auto" and sparse))
        if wanted and people >= _FEWEST_TO_LEARN:
            countable = self.strata == "auto" and people >= _FEWEST_IN_A_CELL * (x.max() + 1)
            if choice := self._learned(names, x, countable):
                return choice
        elif wanted and self.strata == "learned":
            raise CausalExemptError(
                f"Learned strata need at least {_FEWEST_TO_LEARN} people, and the table has "
                f"{people}. Cut numbers into bands with {option('bins')} instead."
            )
        note = f"{sparse}. Cells so sparse reveal the group by chance, which {harm}."
        return Choice(matched_exactly(self.table, x), [note] if sparse else [])

    def _learned(self, names: Sequence[str], x: np.ndarray, countable: bool) -> Choice | None:
        """None if learning could accuse a rule on X, and the cells are ``countable`` instead."""
        frame, features = self.cells.frame, features_of(self.cells, names)
        pooled = np.array(features.nominal) & (features.values == MOST_LEVELS).any(axis=0)
        if pooled.any() and countable:
            return None
        notes = [
            f"Learned strata tell apart only the {MOST_LEVELS} commonest values of {name!r}, so "
            "they may overstate what it leaves unexplained. If values such as "
            f"{frame[name].cat.categories[0]!r} lie on a scale, write them as plain numbers or as "
            "2024-03-31."
            for name in compress(names, pooled)
        ]
        matching = matched_by_learning(self.table, features, self.rng)
        misses = Misses(matching)
        if countable and misses.explain_all(x):
            return None
        alone = {name: joint_codes(frame, [name]) for name in names}
        # Numbers may be codes, of jobs say, where neighbours have nothing in common.
        numeric = [name for name, own in zip(names, features.nominal, strict=True) if not own]
        if codes := [name for name in numeric if misses.within(alone[name])]:
            features = features.joined(features_of(self.cells, codes, as_words=codes))
            matching = matched_by_learning(self.table, features, self.rng)
            misses = Misses(matching)
        suspects = {(name,): cells for name, cells in alone.items()} | {tuple(names): x}
        missed = {columns: misses.within(cells) for columns, cells in suspects.items()}
        if missed[worst := max(missed, key=missed.__getitem__)]:
            cells = suspects[worst][matching.origin]
            matching = replace(matching, missed=cells, missed_share=missed[worst])
            notes.append(
                f"The learned strata miss differences between values of {quoted(worst)} that bear "
                "on both group and decision. The test allows for that and the intervals are wider, "
                "but the estimates, shortfalls and plots overstate what is left unexplained."
            )
        elif many := [name for name in codes if alone[name].max() >= MOST_LEVELS]:
            notes.append(
                f"The numbers in {quoted(many)} act as codes, and learned strata tell apart only "
                f"the {MOST_LEVELS} commonest, so they may overstate what is left unexplained."
            )
        return Choice(matching, notes, features)

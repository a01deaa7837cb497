"""Twins as rows for the model: with the critical features kept, or with those changed too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalexempt.clock import check_time
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.differences import find_differences
from causalexempt.trained.donors import draw_within
from causalexempt.trained.features.blocks import ColumnBlock, find_blocks
from causalexempt.trained.scoring import Hybrids
from causalexempt.trained.twins.couplings import Couplings, Journey

#: How many times the couplings are refitted, for their error.
DRAWS = 16

Sources = dict[tuple[str, ...], np.ndarray]


@dataclass(frozen=True)
class Mechanisms:
    """Blocks, and how they follow the group and what ``cohort`` is given.

    ``differs[block, group]`` says where the group's law is not the reference's. ``donors`` are
    people of the reference who are like each row.
    """

    cohort: Cohort
    blocks: Sequence[ColumnBlock]
    couplings: Couplings
    differs: np.ndarray
    donors: np.ndarray | None = None

    @classmethod
    def fitted(
        cls, cohort: Cohort, blocks: Sequence[ColumnBlock], differs: np.ndarray
    ) -> "Mechanisms":
        grouped = cohort.fitted[1]
        return cls(cohort, blocks, Couplings(cohort, grouped.z), differs)

    def journey(
        self,
        rows: np.ndarray,
        target: np.ndarray,
        given: Mapping[str, np.ndarray],
        draw: int,
        rng: np.random.Generator,
    ) -> Journey:
        """``given`` has the twins' source of each given column, if any is not their own row."""
        sieve = self.cohort.sieve
        sources = [given.get(feature.name, rows) for feature in sieve.features]
        later = None
        if any((source != rows).any() for source in sources):
            later = sieve.terms(sources)
        origin = self.cohort.grouped.z[rows]
        donors = self.donors if later is None else None
        return Journey(rows, origin, target, sieve.terms(rows), later, donors, draw, rng)

    def moved(self, journey: Journey, strength: float | np.ndarray = 1.0) -> Sources:
        groups = np.arange(self.differs.shape[1])
        strengths = np.broadcast_to(strength, len(self.blocks))
        # A stream for each block, so that one's change leaves the others' luck as it was.
        seed = int(journey.rng.integers(2**63))
        sources = {}
        for at, block in enumerate(self.blocks):
            check_time()
            sources[block.columns] = journey.rows
            if self.differs[at].any() or journey.later_terms is not None:
                laws = np.where(self.differs[at], groups, self.cohort.grouped.reference)
                alone = replace(journey, rng=np.random.default_rng([seed, at]))
                sources[block.columns] = self.couplings.of(block).move(alone, laws, strengths[at])
        return sources


@dataclass(frozen=True)
class TwinMaker:
    """The twins of one audit.

    Attributes
    ----------
    others
        How the free columns follow the group and all that is held.
    confounded
        The cohort, given only its confounders.
    stability
        The chance that a twin keeps their ranks, and does not take a stranger's.
    hidden
        What a hidden cause adds to twins who keep their critical features.
    """

    others: Mechanisms
    confounded: Cohort
    critical: "CriticalMechanisms"
    stability: float = 1.0
    hidden: Callable[[Sources, Journey], Sources] | None = None

    @property
    def cohort(self) -> Cohort:
        return self.others.cohort

    def kept(
        self,
        people: np.ndarray,
        target: np.ndarray,
        draw: int,
        rng: np.random.Generator,
        strength: float | np.ndarray = 1.0,
        confounders: np.ndarray | None = None,
    ) -> Hybrids:
        """Twins with their critical features, and the confounders of any other rows."""
        held: Sources = {}
        if confounders is not None:
            held = {(name,): confounders for name in self.confounded.given}
        ranks = self._ranks_of(people, target, rng)
        journey = self.others.journey(ranks, target, self._given(held, people), draw, rng)
        free = self.others.moved(journey, strength)
        if self.hidden is not None:
            free = self.hidden(free, journey)
        return self._hybrids(people, target, held, free, rng)

    def changed(
        self, people: np.ndarray, target: np.ndarray, draw: int, rng: np.random.Generator
    ) -> Hybrids:
        """Twins whose critical features follow the group too."""
        ranks = self._ranks_of(people, target, rng)
        critical = self.critical.mechanisms
        held = critical.moved(critical.journey(ranks, target, self._given({}, people), draw, rng))
        journey = self.others.journey(ranks, target, self._given(held, people), draw, rng)
        return self._hybrids(people, target, held, self.others.moved(journey), rng)

    def _ranks_of(
        self, people: np.ndarray, target: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if self.stability == 1:
            return people
        grouped = self.cohort.grouped
        strangers = draw_within(0 * grouped.z, grouped.sample.mass, 0 * people, rng)
        keeps = (rng.random(len(people)) < self.stability) | (grouped.z[people] == target)
        return np.where(keeps, people, strangers)

    def _given(self, held: Sources, people: np.ndarray) -> dict[str, np.ndarray]:
        return dict.fromkeys(self.cohort.given, people) | Hybrids(people, held).by_column

    def _hybrids(
        self,
        people: np.ndarray,
        target: np.ndarray,
        held: Sources,
        free: Sources,
        rng: np.random.Generator,
    ) -> Hybrids:
        cohort = self.cohort
        rows, grouped = cohort.fitted
        members = rows[draw_within(grouped.z, grouped.sample.mass, target, rng)]
        direct = np.where(cohort.grouped.z[people] == target, people, members)
        sources = {cohort.ties.direct: direct} | free
        if held:
            sources |= self._determined(self._given(held, people))
        moved = {names: rows for names, rows in sources.items() if (rows != people).any()}
        return Hybrids(people, moved, cohort.ties.formulas)

    def _determined(self, given: Mapping[str, np.ndarray]) -> Sources:
        """The given columns, and the held ones that follow them."""
        cohort = self.cohort
        columns = cohort.columns
        sources = dict(given)
        for name, tree in cohort.ties.trees.items():
            codes = [columns[parent].codes[given[parent]] for parent in cohort.given]
            sources[name] = columns[name].examples[tree.predict(np.column_stack(codes))]
        for name, leader in cohort.ties.leaders.items():
            if leader in sources:
                sources[name] = sources[leader]
        return {(name,): rows for name, rows in sources.items()}


@dataclass(frozen=True)
class CriticalMechanisms:
    """How the critical features follow the group. They are fitted when first needed."""

    confounded: Cohort
    names: tuple[str, ...]

    @cached_property
    def mechanisms(self) -> Mechanisms:
        cohort = self.confounded
        varied = [name for name in self.names if cohort.columns[name].levels > 1]
        blocks = find_blocks(cohort.columns, varied, cohort.ties, cohort.grouped)
        return Mechanisms.fitted(cohort, blocks, find_differences(cohort, blocks).clear)

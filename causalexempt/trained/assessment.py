"""One audit of a model, by one plan. Each part is computed when it is first needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.frames.tabulation import tabulate
from causalexempt.estimates.gaps import Gap, Proxy, Suspects
from causalexempt.estimates.intervals import LEVEL, Quantity, Wald
from causalexempt.estimates.verdict import Evidence
from causalexempt.trained import gaps
from causalexempt.trained.borrowing import Borrowed, lenders, swapped
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.differences import Differences, find_differences
from causalexempt.trained.features.columns import CodedColumn
from causalexempt.trained.features.ties import find_ties
from causalexempt.trained.outputs import read_output
from causalexempt.trained.plans import TRIED_TWINS, Plan
from causalexempt.trained.proxies import Players, find_proxies, likeliest, players_of
from causalexempt.trained.request import ModelTable
from causalexempt.trained.scoring import CountedModel, RowScorer
from causalexempt.trained.twins import changes
from causalexempt.trained.twins.bits import GroupWorlds, ResampledBits
from causalexempt.trained.twins.making import CriticalMechanisms, Mechanisms, TwinMaker
from causalexempt.trained.twins.placebo import beyond_noise

#: A share needs a spread among so many people of each group.
_FEWEST_FOR_PROXIES = 4
#: With no noise of its own, a feature's gap is all error of approximation, which no interval holds.
#: The sieve leaves up to this share of the variance of a function with a kink, at 500 people.
_ALL_BUT_DETERMINED = 0.05


@dataclass(frozen=True)
class OutputChoices:
    """How the model's output is read, and the accuracy of the bits."""

    cuts: tuple[float, ...] | None
    favourable: Any
    tolerance: float


class ModelAssessment:
    """What is refused is refused on making one, and the model has then scored the real rows."""

    def __init__(
        self, table: ModelTable, model: CountedModel, reading: OutputChoices, plan: Plan
    ) -> None:
        self.plan = plan
        self.reading = reading
        self.is_whole = plan.people == len(table.frame)
        self.table = table = table.rows(*table.grouped.subsample(plan.people, "people"))
        grouped = table.grouped
        columns = {name: CodedColumn.of(cells) for name, cells in table.frame.items()}
        features = {name: column for name, column in columns.items() if name not in table.noise}
        marks = grouped.z if grouped.probabilities is None else grouped.probabilities[:, 0]
        ties = find_ties(features, table.given, table.protected, table.derived, marks)
        self.cohort = Cohort(grouped, columns, ties, table.given)
        if self.is_whole:
            gaps.check_comparable(self.cohort)
        donors = lenders(self.cohort, plan.twins)
        scorer = RowScorer(model, columns, table.labels, table.derived)
        scorer.score(swapped(self.cohort, donors[:TRIED_TWINS, :1]))
        scorer.score_real_rows(np.arange(len(self.cohort)))
        self.grouped, output = read_output(
            grouped, model, scorer.real, reading.cuts, reading.favourable
        )
        self.borrowed = Borrowed(self.cohort, scorer, output, donors)
        self.found, slices = gaps.compare(self.cohort, self.borrowed, self.grouped)
        self._tables, self.census, self.notes = tabulate(
            self.grouped, output.outcome, self.cohort.features, self.found, slices
        )
        self.rows = {grouped.groups.index(row.levels): row for row in self._tables.gaps}

    @property
    def has_twins(self) -> bool:
        """A person's own twin needs their group."""
        return self.grouped.probabilities is None

    @cached_property
    def confounded(self) -> Cohort:
        return self.cohort.with_given(self.table.confounders)

    @cached_property
    def differences(self) -> Differences:
        return find_differences(self.cohort, self.cohort.blocks, self.borrowed.donors)

    @cached_property
    def players(self) -> Players:
        parents = (name for formula in self.table.derived for name in formula.parents)
        read = {*self.table.features, *self.borrowed.scorer.model.adapter.also_reads, *parents}
        return likeliest(players_of(self.cohort, read), self.borrowed, self.differences)

    @cached_property
    def proxies(self) -> tuple[Proxy, ...]:
        steps = max(len(self.players) - 1, 1)
        pairs = self.plan.steps // (2 * steps * len(self.cohort))
        orders = 2 * int(np.clip(pairs, 1, max(self.plan.twins // 2, 1)))
        people = self.plan.steps // (orders * steps)
        if len(self.players) < 2:
            people = len(self.cohort)
        if people < min(_FEWEST_FOR_PROXIES * len(self.grouped.groups), len(self.cohort)):
            return ()
        return tuple(find_proxies(self.borrowed, self.players, people, orders))

    @cached_property
    def _carries(self) -> np.ndarray:
        """``[block, group]``: whether it is needed to account for a gap that is clear.

        Those with a clear share are, and then the largest, until a standard error is left.
        """
        blocks = self.cohort.blocks
        places = {name: {at} for at, block in enumerate(blocks) for name in block.columns}
        for formula in self.cohort.ties.formulas:
            places[formula.name] = {at for name in formula.parents for at in places.get(name, ())}
        carries = np.zeros((len(blocks), len(self.grouped.groups)), bool)
        for group, row in self.rows.items():
            if not row.test.p_value <= LEVEL:
                continue
            shares = [proxy for proxy in self.proxies if proxy.levels == row.levels]
            carries[:, group] = not shares
            sign = np.sign(row.unexplained.value)
            left = abs(row.unexplained.value)
            for proxy in sorted(shares, key=lambda proxy: -sign * proxy.accounts_for.value):
                low, high = proxy.accounts_for.interval(1 - LEVEL / len(shares))
                if left > row.test.error or low > 0 or high < 0:
                    for name in self.players.get(proxy.feature, ()):
                        carries[[*places.get(name, ())], group] = True
                    left -= sign * proxy.accounts_for.value
        return carries

    @cached_property
    def _differs(self) -> np.ndarray:
        """``[block, group]``: where a twin's features are not the person's.

        A difference that noise could give would move people who are treated alike. So it must be
        clear in itself, or carry a gap that is.
        """
        return np.asarray(self.differences.clear | self._carries)

    @cached_property
    def _conditional_only(self) -> np.ndarray:
        """``[block, group]``: which differ only among people with equal critical features."""
        if not (self.table.critical and self.differences.clear.any()):
            return np.zeros_like(self.differences.clear)
        marginal = find_differences(self.confounded, self.cohort.blocks)
        return np.asarray(self.differences.clear & self.differences.absent_from(marginal))

    @cached_property
    def maker(self) -> TwinMaker:
        others = Mechanisms.fitted(self.cohort, self.cohort.blocks, self._differs)
        others = replace(others, donors=self.borrowed.donors)
        critical = CriticalMechanisms(self.confounded, self.table.critical)
        return TwinMaker(others, self.confounded, critical)

    @cached_property
    def members(self) -> np.ndarray:
        """The people who have a twin in the reference."""
        measured = [at for at, row in self.rows.items() if np.isfinite(row.unexplained.value)]
        return np.flatnonzero(np.isin(self.grouped.z, measured) & self.has_twins)

    @cached_property
    def calibration(self) -> tuple[changes.TwinChanges, np.ndarray]:
        """The members' changes, made to add up to the gap wherever other features move them."""
        found = changes.find_changes(self.borrowed, self.maker, self.members, self.plan.twins)
        flipped = self.grouped.z[found.people[found.changes.any(axis=1)]]
        clear = {
            group: row.unexplained.value
            for group, row in self.rows.items()
            if self._differs[:, group].any() and (row.test.p_value <= LEVEL or group in flipped)
        }
        if not clear:
            return found, np.zeros(len(self.grouped.groups))
        return changes.calibrated(found, self.borrowed, self.maker, clear)

    @cached_property
    def doubt(self) -> np.ndarray:
        """The shares whose outcome, and whose decision, could turn on an unclear difference."""
        people = self.grouped.rng("doubted").permutation(self.members)[: self.plan.doubted]
        return changes.doubt(self.borrowed, self.maker, people)

    @cached_property
    def masked(self) -> list[int]:
        """The groups with no gap of their own, whose people still differ from their twins."""
        if not (len(self.members) and self.plan.in_placebo):
            return []
        found = self.calibration[0]
        moved = self.grouped.z[found.people[found.mean(found.changes != 0) > 0]]
        groups = [group for group in np.unique(moved).tolist() if not self.rows[group].found]
        if not groups:
            return []
        others = replace(self.maker.others, differs=self._differs & ~self._conditional_only)
        maker = replace(self.maker, others=others)
        return beyond_noise(self.borrowed, maker, groups, self.plan.in_placebo)

    @cached_property
    def worlds(self) -> GroupWorlds:
        return GroupWorlds(self.borrowed, self.confounded, self.table.critical)

    @cached_property
    def bits(self) -> ResampledBits:
        tolerance = self.reading.tolerance / 20
        return self.worlds.bits(self.maker, self.plan.in_bits, tolerance)

    @cached_property
    def twin_gaps(self) -> tuple[Gap, ...]:
        adjusted = {}
        if self.table.confounders:
            values = self.borrowed.values
            adjusted = self.confounded.comparer.comparisons(values, values)
        return tuple(self._twin_gap(group, adjusted.get(group)) for group in self.rows)

    @cached_property
    def tables(self) -> Evidence:
        contrast = replace(
            self._tables.contrast,
            source="trained",
            critical=self.table.critical,
            confounders=self.table.confounders,
        )
        tables = replace(
            self._tables,
            contrast=contrast,
            gaps=self.twin_gaps,
            proxies=self.proxies,
            non_exempt=bool(self.masked),
        )
        return self._with_suspects_held(tables)

    def mean_change(self, group: int) -> float:
        """The mean of the people's own changes, which is meant to agree with the gap."""
        if not (self.has_twins and self.rows[group].is_measured):
            return np.nan
        found = self.calibration[0]
        members = self.grouped.z[found.people] == group
        mass = self.grouped.sample.mass[found.people[members]]
        return float(np.average(found.expected[members], weights=mass))

    def _twin_gap(self, group: int, adjusted: GroupComparison | None) -> Gap:
        row, spurious = gaps.with_spurious(self.rows[group], self.found.get(group), adjusted)
        shares: list[Quantity] = [Wald(np.nan, np.nan, 1.0)] * 2
        if self.has_twins and np.isfinite(row.unexplained.value):
            found = self.calibration[0]
            shares = [
                changes.share_moved(found, self.borrowed, group, sign, row.test, self.doubt[0])
                for sign in (1, -1)
            ]
        return replace(
            row,
            spurious=spurious,
            raised=shares[0],
            lowered=shares[1],
            masked=group in self.masked,
            masked_by=self._masks(group),
        )

    def _masks(self, group: int) -> tuple[str, ...]:
        """The features that move for a group with masked bias, less any that changed nobody."""
        if group not in self.masked:
            return ()
        moves = (self._differs & ~self._conditional_only)[:, group]
        moved = {name for at in np.flatnonzero(moves) for name in self.cohort.blocks[at].columns}
        for formula in self.cohort.ties.formulas:
            moved |= {formula.name} if moved & set(formula.parents) else set()
        moved |= set(self.cohort.ties.direct)
        names = [name for name, columns in self.players.items() if moved & set(columns)]
        unused = {
            proxy.feature
            for proxy in self.proxies
            if not any(proxy.accounts_for.interval(1 - LEVEL))
        }
        return tuple([name for name in names if name not in unused] or names)

    def _suspects(self, group: int) -> Suspects:
        """The features through which a group's gap may be no doing of the group's."""
        blocks = self.cohort.blocks
        carrying = np.arange(len(blocks))
        if self.rows[group].found:
            carrying = np.flatnonzero(self._carries[:, group])
        causes: list[str] = []
        functions: list[str] = []
        for at in carrying.tolist():
            if self._conditional_only[at, group]:
                causes += blocks[at].columns
            elif blocks[at].edges is not None and not self.differences.clear[at, group]:
                unexplained = self.maker.others.couplings.of(blocks[at]).spread ** 2
                functions += blocks[at].columns if unexplained < _ALL_BUT_DETERMINED else ()
        return Suspects(tuple(causes), tuple(functions))

    def _with_suspects_held(self, tables: Evidence) -> Evidence:
        found = dict.fromkeys(row.levels for row in (*tables.gaps, *tables.slices) if row.found)
        groups: dict[Suspects, list[tuple]] = {}
        for levels in found:
            suspects = self._suspects(self.grouped.groups.index(levels))
            if suspects.names:
                groups.setdefault(suspects, []).append(levels)
        for suspects, affected in groups.items():
            rows, slices = self._holding(suspects.names, len(groups))
            tables = replace(
                tables,
                gaps=gaps.with_held(tables.gaps, rows, suspects, affected),
                slices=gaps.with_held(tables.slices, slices, suspects, affected),
            )
        return tables

    def _holding(self, names: tuple[str, ...], audits: int) -> list[tuple[Gap, ...]]:
        """The rows of the gaps and of the slices, in one of so many audits with more held."""
        cohort = self.cohort.with_given([*self.cohort.given, *names])
        affordable = self.borrowed.scorer.model.calls_left / (audits * len(cohort))
        twins = int(min(self.plan.twins, affordable))
        # Failing any twins, the scores that are at hand serve too, with less precision.
        borrowed = self.borrowed
        if twins:
            donors = lenders(cohort, twins)
            borrowed = replace(borrowed, cohort=cohort, donors=donors)
        found, slices = gaps.compare(cohort, borrowed, self.grouped)
        rows = findings.gap_rows(self.grouped, borrowed.output.outcome, found)
        return findings.with_adjusted(rows, slices)

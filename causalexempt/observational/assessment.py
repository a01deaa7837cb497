"""From a study to a DataAudit: the gaps, the rates, the bits, and what is in doubt."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.frames.standings import Shortfalls
from causalexempt.contrasts.frames.tabulation import check_spread, tabulate
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.errors import CausalExemptError, Caveat
from causalexempt.estimates.intervals import LEVEL
from causalexempt.estimates.verdict import TableTests
from causalexempt.information.shannon import chance_information
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.bits import people, robustness
from causalexempt.observational.bits.estimates import TableBits
from causalexempt.observational.bits.stratification import Decisions, Stratification, stratify
from causalexempt.observational.gaps import comparisons, uses_learners
from causalexempt.observational.learners import FOLDS
from causalexempt.observational.proxies import proxy_rows
from causalexempt.results.audit.table import DataAudit
from causalexempt.tables.cells import fingerprint

_NOTABLE = 0.25


class Assessment:
    def __init__(self, grouped: GroupedTable, outcome: Outcome) -> None:
        self.grouped, self.outcome, self.roles = grouped, outcome, grouped.roles
        self.rng, self.notes = np.random.default_rng(grouped.seed), list(grouped.cells.notes)
        self.people = int(grouped.cells.people.sum())
        self.notes += check_spread(grouped, outcome)
        self._shortfalls: Shortfalls | None = None
        findings.check_slices(grouped)
        self.adjustment = Adjustment(grouped, self.roles.critical, [outcome])

    def result(self) -> DataAudit:
        grouped, outcome, roles = self.grouped, self.outcome, self.roles
        imputed = grouped.probabilities is not None
        if imputed and outcome.values is None:
            raise CausalExemptError(f"group_probabilities gives only gaps. {outcome.notes[0]}")
        fields, tests = ({}, None) if imputed else self._bits()
        found = {}
        slices = []
        proxies = []
        if outcome.values is not None:
            found = dict(comparisons(self.adjustment, outcome.values))
            if roles.by:
                slices = list(findings.slice_rows(grouped, outcome, _within_slice))
            if roles.features:
                proxies = list(proxy_rows(grouped, outcome, found))
        features = self.adjustment.features
        evidence, census, doubts = tabulate(
            grouped, outcome, features, found, slices, self._shortfalls
        )
        non_exempt = tests is not None and tests.p_value <= LEVEL
        learned = outcome.values is not None and uses_learners(self.adjustment)
        return DataAudit(
            **fields,
            contrast=evidence.contrast,
            evidence=replace(evidence, proxies=tuple(proxies), tests=tests, non_exempt=non_exempt),
            census=census,
            people=census.people,
            seed=grouped.seed,
            also_given=roles.also_given,
            features=roles.features,
            fingerprint=fingerprint(grouped.cells.frame, grouped.cells.people),
            notes=(*self.notes, *doubts),
            cross_fits=(self.adjustment.fits.splits, FOLDS) if learned else None,
        )

    def _bits(self) -> tuple[dict[str, Any], TableTests]:
        """Fields of the result, and the tests of its verdict."""
        grouped, outcome, roles = self.grouped, self.outcome, self.roles
        stratified = self._stratified(
            self.adjustment, "can explain a real disparity away in the bits", Caveat
        )
        estimates = TableBits(stratified, self.rng)
        sensitivity = robustness.sensitivity(stratified, estimates.tolerance, self.rng)
        further = {
            "conditional_extended": roles.also_given and roles.critical + roles.also_given,
            "equalized_odds": roles.label and (roles.label,),
        }
        for measure, names in further.items():
            if names:
                given = self._stratified(
                    Adjustment(grouped, names, [outcome], 1), f"inflates {measure}"
                )
                estimates.add_conditional(measure, given)
        self.notes += self._doubts(stratified, estimates, sensitivity)
        bits, moved = people.detectable(stratified) or (None, None)
        self._shortfalls = partial(people.shortfalls, stratified, good=outcome.good)
        fields = {
            "sensitivity": sensitivity,
            "strata": "learned" if stratified.learned else "exact",
            "strata_count": stratified.count,
            "estimates": estimates.found,
            "ranges": estimates.bounds,
            "frontiers": people.frontiers(stratified, outcome.good),
        }
        has_driver = estimates.driver is not None and len(grouped.groups) > 2
        return fields, TableTests(
            p_value=estimates.p_value,
            conditional_p_value=estimates.found["conditional"].p_value,
            driver=grouped.groups[estimates.driver or 0] if has_driver else None,
            detectable=bits,
            detectable_people=moved,
            banded=tuple(name for name in roles.critical if name in grouped.bands),
        )

    def _stratified(self, adjustment: Adjustment, harm: str, kind: type = str) -> Stratification:
        stratified = stratify(adjustment, self.outcome)
        if adjustment.sparse and not stratified.learned:
            self.notes.append(
                kind(
                    f"{adjustment.sparse}. Cells so sparse reveal the group by chance, which "
                    f"{harm}."
                )
            )
        return stratified

    def _doubts(
        self, stratified: Stratification, estimates: TableBits, sensitivity: dict[str, float]
    ) -> list[str]:
        grouped, outcome = self.grouped, self.outcome
        unique, visible = (estimates.found[n].value for n in ("visible_non_exempt", "visible"))
        table = Decisions(grouped.z, outcome.codes, grouped.sample, outcome.ordered)
        doubts = robustness.giveaway_notes(
            stratified, table, grouped.cells.frame, self.roles.critical
        )
        # Decisions can differ between groups in no more ways than there are decisions.
        ways = min(len(grouped.groups), len(outcome.decisions))
        chance = chance_information(ways, stratified.count, grouped.sample.size)
        if min(chance, visible - unique) > max(_NOTABLE * visible, estimates.tolerance):
            doubts.append(
                f"With {self.people:,} people, {stratified.count:,} strata of pure noise would "
                f"reveal about {chance:.2g} bits of the group, so some of the exempt part may be "
                "chance."
            )
        moved = max((abs(value - unique) for value in sensitivity.values()), default=0)
        if estimates.p_value <= LEVEL and moved > _NOTABLE * unique:
            doubts.append(
                f"The non-exempt part moves by {moved:.2g} bits with the strata or a placebo, so "
                "its size is less certain than its existence."
            )
        if len(outcome.decisions) == 1:
            doubts.append(
                f"Everyone has the same {self.roles.output[0]!r}, so no disparity is possible."
            )
        if round(estimates.gap, 6):
            doubts.append(
                f"The solver could place visible_non_exempt only within {estimates.gap:.2g} bits."
            )
        return doubts


def _within_slice(
    grouped: GroupedTable, outcome: Outcome, rows: np.ndarray
) -> dict[int, GroupComparison]:
    assert outcome.values is not None
    return dict(comparisons(Adjustment(grouped, grouped.roles.critical, [outcome]), outcome.values))

"""From a study to a DataAudit: the gaps, the rates, the bits, and what is in doubt."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from causalexempt.contrasts import findings
from causalexempt.contrasts.comparisons import GroupComparison
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.standings import Shortfalls
from causalexempt.contrasts.study import Study
from causalexempt.contrasts.tabulation import check_spread, study_fields, tabulate
from causalexempt.errors import CausalExemptError
from causalexempt.information.shannon import chance_information
from causalexempt.observational import people, robustness
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.estimates import Estimates
from causalexempt.observational.gaps import comparisons, uses_learners
from causalexempt.observational.proxies import proxy_rows
from causalexempt.observational.stratification import Decisions, Stratification, stratify
from causalexempt.results.data_audit import BITS, DataAudit, TableDetails
from causalexempt.results.uncertainty import LEVEL
from causalexempt.tables.cells import fingerprint

_NOTABLE = 0.25


class Assessment:
    def __init__(self, study: Study, outcome: Outcome) -> None:
        self.study, self.outcome, self.roles = study, outcome, study.roles
        self.rng, self.notes = np.random.default_rng(study.seed), list(study.cells.notes)
        self.people, self.caveats = int(study.cells.people.sum()), list[str]()
        self.notes += check_spread(study, outcome)
        self._shortfalls: Shortfalls | None = None
        findings.check_slices(study)
        self.adjustment = Adjustment(study, self.roles.critical, [outcome])

    def result(self) -> DataAudit:
        study, outcome, roles = self.study, self.outcome, self.roles
        imputed = study.probabilities is not None
        if imputed and outcome.values is None:
            raise CausalExemptError(f"group_probabilities gives only gaps. {outcome.notes[0]}")
        fields, drawn = _without_bits() if imputed else self._bits()
        found = {}
        slices = []
        proxies = []
        if outcome.values is not None:
            found = dict(comparisons(self.adjustment, outcome.values))
            if roles.by:
                slices = list(findings.slice_rows(study, outcome, _within_slice))
            if roles.features:
                proxies = list(proxy_rows(study, outcome, found))
        features = self.adjustment.features
        tables, doubts = tabulate(study, outcome, features, found, slices, self._shortfalls)
        tables = replace(tables, proxies=tuple(proxies), caveats=(*self.caveats, *tables.caveats))
        learned = outcome.values is not None and uses_learners(self.adjustment)
        return DataAudit(
            **fields,
            **study_fields(study, outcome),
            output=roles.output[0],
            critical=roles.critical,
            also_given=roles.also_given,
            features=roles.features,
            fingerprint=fingerprint(study.cells.frame, study.cells.people),
            notes=(*self.notes, *doubts),
            details=TableDetails(
                **drawn,
                **vars(tables),
                splits=self.adjustment.fits.splits if learned else 0,
                banded=tuple(name for name in roles.critical if name in study.bands),
            ),
        )

    def _bits(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Fields of the result, and of its details."""
        study, outcome, roles = self.study, self.outcome, self.roles
        stratified = self._stratified(
            self.adjustment, "can explain a real disparity away in the bits"
        )
        self.caveats = self.notes[-1:] if self.adjustment.sparse and not stratified.learned else []
        estimates = Estimates(stratified, self.rng)
        sensitivity = robustness.sensitivity(stratified, estimates.tolerance, self.rng)
        further = {
            "conditional_extended": roles.also_given and roles.critical + roles.also_given,
            "equalized_odds": roles.label and (roles.label,),
        }
        for measure, names in further.items():
            if names:
                given = self._stratified(
                    Adjustment(study, names, [outcome], 1), f"inflates {measure}"
                )
                estimates.add_conditional(measure, given)
        self.notes += self._doubts(stratified, estimates, sensitivity)
        bits, moved = people.detectable(stratified) or (None, None)
        self._shortfalls = partial(people.shortfalls, stratified, good=outcome.good)
        fields = _without_bits()[0] | {
            **{name: own.value for name, own in estimates.found.items()},
            "p_value": estimates.p_value,
            "conditional_p_value": estimates.found["conditional"].p_value,
            "detectable": bits,
            "detectable_people": moved,
            "sensitivity": sensitivity,
            "strata": "learned" if stratified.learned else "exact",
            "strata_count": stratified.count,
            "_uncertainty": estimates.found,
        }
        return fields, {
            "driver": estimates.driver,
            "bounds": estimates.bounds,
            "frontiers": people.frontiers(stratified, outcome.good),
        }

    def _stratified(self, adjustment: Adjustment, harm: str) -> Stratification:
        stratified = stratify(adjustment, self.outcome)
        if adjustment.sparse and not stratified.learned:
            self.notes.append(
                f"{adjustment.sparse}. Cells so sparse reveal the group by chance, which {harm}."
            )
        return stratified

    def _doubts(
        self, stratified: Stratification, estimates: Estimates, sensitivity: dict[str, float]
    ) -> list[str]:
        study, outcome = self.study, self.outcome
        unique, visible = (estimates.found[n].value for n in ("visible_non_exempt", "visible"))
        table = Decisions(study.z, outcome.codes, study.sample, outcome.ordered)
        doubts = robustness.giveaway_notes(
            stratified, table, study.cells.frame, self.roles.critical
        )
        # Decisions can differ between groups in no more ways than there are decisions.
        ways = min(len(study.groups), len(outcome.decisions))
        chance = chance_information(ways, stratified.count, study.sample.size)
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


def _without_bits() -> tuple[dict[str, Any], dict[str, Any]]:
    blank = dict.fromkeys([*BITS, "p_value", "conditional_p_value", "detectable"])
    blank |= dict.fromkeys(["detectable_people", "strata", "strata_count"])
    details: dict[str, Any] = {"driver": None, "bounds": None, "frontiers": ()}
    return blank | {"sensitivity": {}, "_uncertainty": {}}, details


def _within_slice(study: Study, outcome: Outcome, rows: np.ndarray) -> dict[int, GroupComparison]:
    assert outcome.values is not None
    return dict(comparisons(Adjustment(study, study.roles.critical, [outcome]), outcome.values))

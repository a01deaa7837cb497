"""From a study to a DataAudit: the gaps, the rates, the bits, and what is in doubt."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.information.shannon import chance_information
from causalexempt.observational import findings, people, rates, robustness, standings
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.estimates import Estimates
from causalexempt.observational.gaps import comparisons, uses_learners
from causalexempt.observational.outcomes import Outcome
from causalexempt.observational.proxies import proxy_rows
from causalexempt.observational.sparsity import thin_role
from causalexempt.observational.stratification import Decisions, Stratification, stratify
from causalexempt.observational.strengths import strengths
from causalexempt.observational.study import Study
from causalexempt.results.data_audit import BITS, DataAudit, TableDetails
from causalexempt.results.gaps import TableGap
from causalexempt.results.groups import TINY, Group, group_label, group_name
from causalexempt.results.uncertainty import LEVEL
from causalexempt.tables.cells import fingerprint
from causalexempt.tables.options import option

_NOTABLE = 0.25


class Assessment:
    def __init__(self, study: Study, outcome: Outcome) -> None:
        self.study, self.outcome, self.roles = study, outcome, study.roles
        self.rng, self.notes = np.random.default_rng(study.seed), list(study.cells.notes)
        self.people, self.caveats = int(study.cells.people.sum()), list[str]()
        self.notes += check_spread(study, outcome)
        findings.check_slices(study)
        self.adjustment = Adjustment(study, self.roles.critical, [outcome])

    def result(self) -> DataAudit:
        study, outcome, roles = self.study, self.outcome, self.roles
        imputed = study.probabilities is not None
        if imputed and outcome.values is None:
            raise CausalExemptError(f"group_probabilities gives only gaps. {outcome.notes[0]}")
        fields, drawn = _without_bits() if imputed else self._bits()
        found, gaps, slices, proxies = {}, [], [], []
        if outcome.values is not None:
            found = dict(comparisons(self.adjustment, outcome.values))
            gaps = findings.gap_rows(study, outcome, found)
            slices = list(findings.slice_rows(study, outcome)) if roles.by else []
            proxies = list(proxy_rows(study, outcome, found)) if roles.features else []
        if imputed:
            drawn["groups"] = standings.imputed_groups(study, outcome, found)
        overall, sliced = findings.with_adjusted(gaps, slices)
        errors, calibration, positive = rates.against_label(study, outcome)
        by_attribute = drawn.pop("by_attribute")
        learned = outcome.values is not None and uses_learners(self.adjustment)
        doubts = [*self._absent(slices), *_tiny(drawn["groups"]), *positive, *outcome.notes]
        scale, cluster = outcome.scale, study.sample.cluster
        return DataAudit(
            **fields,
            people=self.people,
            dropped=study.cells.dropped,
            clusters=None if cluster is None else len(np.unique(cluster)),
            protected=roles.protected,
            output=roles.output[0],
            critical=roles.critical,
            also_given=roles.also_given,
            label=roles.label,
            features=roles.features,
            weights=roles.weights,
            cluster=roles.cluster,
            by=roles.by,
            reference=group_label(study.groups[study.reference]),
            favourable=scale.counted if scale and scale.favourable else (),
            seed=study.seed,
            fingerprint=fingerprint(study.cells.frame, study.cells.people),
            notes=(*self.notes, *doubts),
            details=TableDetails(
                **drawn,
                scale=scale,
                gaps=overall,
                slices=sliced,
                strengths=strengths(self.adjustment, outcome.values, overall),
                proxies=tuple(proxies),
                splits=self.adjustment.fits.splits if learned else 0,
                banded=tuple(name for name in roles.critical if name in study.bands),
                caveats=(*self.caveats, *_missing_decisions(study, outcome)),
                decisions=outcome.decisions,
                margins=tuple(group for groups in by_attribute for group in groups),
                impact=standings.impact_table(study, [*by_attribute, drawn["groups"]]),
                errors=errors,
                calibration=calibration,
                settings=study.settings,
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
        alone = roles.protected if len(roles.protected) > 1 else ()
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
            "groups": standings.known_groups(study, outcome, roles.protected, stratified),
            "by_attribute": [
                standings.known_groups(study, outcome, [n], stratified) for n in alone
            ],
        }

    def _stratified(self, adjustment: Adjustment, harm: str) -> Stratification:
        stratified = stratify(adjustment, self.outcome)
        if adjustment.sparse and not stratified.learned:
            self.notes.append(
                f"{adjustment.sparse}. Cells so sparse reveal the group by chance, which {harm}."
            )
        return stratified

    def _absent(self, slices: Sequence[TableGap]) -> list[str]:
        blank = [row for row in slices if np.isnan(row.unexplained.value)]
        if not (names := dict.fromkeys(group_name(row.within) for row in blank)):
            return []
        return [
            "Some gaps cannot be measured in these slices, where a group is absent or too few "
            f"people are comparable: {quoted(names)}."
        ]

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


def check_spread(study: Study, outcome: Outcome) -> list[str]:
    """Refuse groups or decisions that spread the people too thinly, unless the user insists."""
    counts = {study.roles.protected: len(study.groups), study.roles.output: len(outcome.decisions)}
    everyone = int(study.cells.people.sum())
    found = [own for names, count in counts.items() if (own := thin_role(names, count, everyone))]
    if found and study.strata != "exact":
        raise CausalExemptError(
            f"{found[0]} Cut numbers into bands with {option('bins')} or use fewer columns; or, to "
            f"insist, set {option('strata')} to 'exact'."
        )
    return found


def _without_bits() -> tuple[dict[str, Any], dict[str, Any]]:
    blank = dict.fromkeys([*BITS, "p_value", "conditional_p_value", "detectable"])
    blank |= dict.fromkeys(["detectable_people", "strata", "strata_count"])
    details: dict[str, Any] = {"driver": None, "bounds": None, "frontiers": (), "by_attribute": []}
    return blank | {"sensitivity": {}, "_uncertainty": {}}, details


def _missing_decisions(study: Study, outcome: Outcome) -> list[str]:
    if None not in outcome.decisions:
        return []
    count = study.cells.people[outcome.codes == outcome.decisions.index(None)].sum()
    return [
        f"The {count:,} people with no {study.roles.output[0]!r} count as having had a decision of "
        "their own, so a difference in what is missing looks like one in treatment."
    ]


def _tiny(groups: Sequence[Group]) -> list[str]:
    if not (tiny := [group for group in groups if group.tiny]):
        return []
    notes = [
        f"Groups of fewer than {TINY} people are counted, but their rates mean little and bias "
        f"against them could go unnoticed: {quoted(group.name for group in tiny)}."
    ]
    if top := [g for g in tiny if g.selection and g.selection.ratio == (1.0, 1.0, 1.0)]:
        notes[0] += f" {top[0].name!r} has the highest rate, so it sets the impact ratios."
    return notes

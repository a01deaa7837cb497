"""From counted cells to a DataAudit: match, measure, test, and say what is in doubt."""

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.observational import measures, people, robustness
from causalexempt.observational.choice import Choice, Matcher
from causalexempt.observational.estimates import Estimates
from causalexempt.observational.matching import Decisions, Matching, matched_by_learning
from causalexempt.observational.roles import Roles
from causalexempt.observational.sparsity import chance_information, check_is_decision, thin_roles
from causalexempt.results.data_audit import LEVEL, DataAudit
from causalexempt.results.groups import TINY, Group, Level, level_name
from causalexempt.tables.cells import Cells, joint_codes
from causalexempt.tables.options import option

_CERTIFIED_GAP = 1e-6
_NOTABLE = 0.25
_MANY_DROPPED = 0.05


class Assessment:
    def __init__(self, cells: Cells, roles: Roles, strata: str, seed: int) -> None:
        self.cells, self.roles, self.strata, self.seed = cells, roles, strata, seed
        self.rng, self.notes = np.random.default_rng(seed), list(cells.notes)
        frame, output = cells.frame, cells.frame[roles.output].cat
        z, y = (joint_codes(frame, names) for names in (roles.protected, [roles.output]))
        if not z.any():
            only = ", ".join(map(level_name, _levels(frame, roles.protected, z)[0]))
            raise CausalExemptError(
                f"Everyone has {only!r} in {quoted(roles.protected)}, so there are no groups to "
                "compare. Check the column, and any filter or bins on it."
            )
        check_is_decision(cells, roles.output)
        for thin in thin_roles(cells, roles):
            if strata != "exact":
                raise CausalExemptError(
                    f"{thin} Cut numbers into bands with {option('bins')} or use fewer columns; "
                    f"or, to insist, set {option('strata')} to 'exact'."
                )
            self.notes.append(thin)
        ordered = output.ordered or output.categories.dtype.kind in "iuf"
        self.table, self.people = Decisions(z, y, cells.people, ordered), int(cells.people.sum())
        self.visible = measures.disparity(z, y, cells.people)
        self._matcher = Matcher(cells, self.table, self.visible, strata, self.rng)

    def matched(self, names: Sequence[str], harm: str) -> Choice:
        choice = self._matcher.on(names, harm)
        self.notes += choice.notes
        return choice

    def result(self, favourable: Any, settings: dict[str, Any]) -> DataAudit:
        roles, frame, table = self.roles, self.cells.frame, self.table
        decisions = tuple(level for (level,) in _levels(frame, [roles.output], table.y))
        good, assumed = people.favourable_decisions(favourable, decisions)
        choice = self.matched(roles.critical, "can explain a real disparity away")
        matching, of_strata = choice.matching, self.notes[len(self.cells.notes) :]
        estimates = Estimates(matching, self.rng)
        caveats = self._caveats(estimates.p_value <= LEVEL, settings["bins"])
        sensitivity = self._sensitivity(choice, estimates)
        if roles.also_given:
            given = self.matched(roles.critical + roles.also_given, "inflates conditional_extended")
            estimates.add_conditional("conditional_extended", given.matching)
        if roles.label is not None:
            given = self.matched([roles.label], "inflates equalized_odds")
            estimates.add_conditional("equalized_odds", given.matching)
        groups = self._groups(roles.protected, matching, good)
        alone = roles.protected if len(roles.protected) > 1 else ()
        margins = [self._groups([name], matching, good) for name in alone]
        values: dict[str, Any] = dict.fromkeys(["conditional_extended", "equalized_odds"])
        bits, moved = people.detectable(matching) or (None, None)
        doubts = self._doubts(matching, estimates, sensitivity, groups)
        return DataAudit(
            **values | {name: own.value for name, own in estimates.found.items()},
            p_value=estimates.p_value,
            conditional_p_value=estimates.found["conditional"].p_value,
            detectable=bits,
            detectable_people=moved,
            sensitivity=sensitivity,
            people=self.people,
            dropped=self.cells.dropped,
            protected=roles.protected,
            output=roles.output,
            critical=roles.critical,
            also_given=roles.also_given,
            label=roles.label,
            favourable=tuple(level_name(d) for d, own in zip(decisions, good, strict=True) if own),
            strata="learned" if matching.learned else "exact",
            strata_count=matching.count,
            seed=self.seed,
            fingerprint=_fingerprint(self.cells),
            notes=(*self.notes, *doubts, *assumed),
            _visible_p_value=estimates.found["visible"].p_value,
            _caveats=(*caveats, *of_strata),
            _uncertainty=estimates.found,
            _decisions=decisions,
            _groups=groups,
            _margins=tuple(group for margin in margins for group in margin),
            _frontiers=people.frontiers(matching, good),
            _settings=settings,
        )

    def _groups(
        self, names: Sequence[str], matching: Matching, good: np.ndarray
    ) -> tuple[Group, ...]:
        codes = joint_codes(self.cells.frame, names)
        part = codes[np.unique(self.table.z, return_index=True)[1]]
        counts = measures.crosstab(codes, self.table.y, self.table.people).astype(np.int64).tolist()
        labels = _levels(self.cells.frame, names, codes)
        known = np.array([None not in levels for levels in labels])
        chosen = (
            people.selections(matching, part, good, known) if good.any() else [None] * len(known)
        )
        rows = zip(labels, counts, chosen, strict=True)
        return tuple(Group(tuple(names), levels, tuple(row), own) for levels, row, own in rows)

    def _sensitivity(self, choice: Choice, estimates: Estimates) -> dict[str, float]:
        matching = choice.matching
        if choice.features is not None:
            again = matched_by_learning(self.table, choice.features, self.rng, placebo=True)
            placebo = again.table, again.stratum
        else:
            placebo = robustness.split_by_coin(matching, self.rng)
        trials = {
            "coarser": (matching.table, matching.coarser),
            "finer": (matching.table, matching.finer),
            "placebo": placebo,
        }
        return {
            name: robustness.unique_within(table, strata, estimates.tolerance)
            for name, (table, strata) in trials.items()
            if strata is not None and measures.is_solvable(table.z, table.y, strata)
        }

    def _caveats(self, found: bool, banded: Collection[str]) -> list[str]:
        caveats, dropped = [], self.cells.dropped
        if found and (cut := [name for name in self.roles.critical if name in banded]):
            caveats.append(
                f"That is with {quoted(cut)} cut into bands. A rule that tells values apart within "
                "a band would look like this bias too."
            )
        if dropped > _MANY_DROPPED * (dropped + self.people):
            caveats.append(
                f"This leaves out {dropped / (dropped + self.people):.0%} of the people for a "
                "missing value. If what is missing depends on the decision, as a true outcome "
                "often does, that can hide bias or invent it."
            )
        return caveats

    def _doubts(
        self,
        matching: Matching,
        estimates: Estimates,
        sensitivity: dict[str, float],
        groups: Sequence[Group],
    ) -> list[str]:
        unique, roles = estimates.found["visible_non_exempt"].value, self.roles
        doubts = robustness.proxy_notes(matching, self.table, self.cells.frame, roles.critical)
        # Decisions can differ between groups in no more ways than there are decisions.
        ways = min(len(groups), int(self.table.y.max()) + 1)
        chance = chance_information(ways, matching.count, self.people)
        if min(chance, self.visible - unique) > max(_NOTABLE * self.visible, _CERTIFIED_GAP):
            doubts.append(
                f"With {self.people:,} people, {matching.count:,} strata of pure noise would "
                f"reveal about {chance:.2g} bits of the group, so some of the exempt part may be "
                "chance."
            )
        moved = max((abs(value - unique) for value in sensitivity.values()), default=0)
        if estimates.p_value <= LEVEL and moved > _NOTABLE * unique:
            doubts.append(
                f"The non-exempt part moves by {moved:.2g} bits with the strata or a placebo, so "
                "its size is less certain than its existence."
            )
        if estimates.p_value <= LEVEL and matching.learned:
            doubts.append(
                f"The strata were learned. A rule on {quoted(roles.critical)} that is too "
                f"intricate to learn from {self.people:,} people would look like this bias too, so "
                "check the finding against the rule itself if it is known."
            )
        if tiny := [group.name for group in groups if group.tiny]:
            named = quoted(tiny[:5]) + (f" and {len(tiny) - 5:,} more" if len(tiny) > 5 else "")
            doubts.append(
                f"Groups of fewer than {TINY} people are counted, but their rates mean little and "
                f"bias against them could go unnoticed: {named}."
            )
        if not self.table.y.any():
            doubts.append(f"Everyone has the same {roles.output!r}, so no disparity is possible.")
        if (gap := estimates.gap) > _CERTIFIED_GAP:
            doubts.append(f"The solver could place visible_non_exempt only within {gap:.2g} bits.")
        return doubts


def _fingerprint(cells: Cells) -> str:
    """SHA-256 of the audited columns as they were counted, whatever the file's format or order."""
    digest = hashlib.sha256(cells.people.astype("<i8").tobytes())
    for name, column in cells.frame.items():
        levels = column.cat.categories
        if levels.dtype.kind in "iuf":
            digest.update(json.dumps(name).encode() + levels.to_numpy("<f8").tobytes())
        else:
            digest.update(json.dumps([name, *map(str, levels)]).encode())
        digest.update(column.cat.codes.to_numpy("<i4").tobytes())
    return digest.hexdigest()


def _levels(
    frame: pd.DataFrame, names: Sequence[str], codes: np.ndarray
) -> tuple[tuple[Level, ...], ...]:
    """The values of ``names`` that each code stands for."""
    examples = np.unique(codes, return_index=True)[1]
    columns = []
    for name in names:
        levels = [*frame[name].cat.categories.tolist(), None]
        columns.append([levels[code] for code in frame[name].cat.codes.to_numpy()[examples]])
    return tuple(zip(*columns, strict=True))

"""At which stage of a funnel a group is lost.

Let s_k be the share of the group that reaches stage k, and G_k its unexplained gap in reaching the
last stage, among those who reach k. Then s_k G_k is what is still lost after k, so that stage's
part is s_(k-1) G_(k-1) - s_k G_k. The parts add up to the whole gap, G_0.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome, coded, named_level
from causalexempt.contrasts.sample import LinearEstimate
from causalexempt.errors import CausalExemptError, as_list, check_known
from causalexempt.estimates.contrast import Scale, level_name
from causalexempt.estimates.gaps import Stage
from causalexempt.observational.slices import gaps_among


class Funnel:
    """The ordered ``stages``, of which the table's output is the last that each person reached."""

    def __init__(self, grouped: GroupedTable, stages: Any, favourable: Any) -> None:
        self._grouped = grouped
        codes, reached = coded(grouped.cells, grouped.roles.output)
        (levels,) = zip(*reached, strict=True)
        self._names = names = [named_level(stage, levels) for stage in as_list(stages)]
        if not 2 <= len(names) == len(set(names)):
            raise CausalExemptError(f"stages takes two or more, each once, not {stages!r}.")
        if grouped.probabilities is not None or grouped.slates:
            raise CausalExemptError("stages cannot go with group_probabilities or slate.")
        wanted = [named_level(stage, levels) for stage in as_list(favourable)]
        if favourable is not None and wanted != names[-1:]:
            raise CausalExemptError(f"With stages, the last is favourable, not {favourable!r}.")
        advice = " List every value of the output, in the order of the funnel."
        labels = list(map(level_name, levels))
        check_known(labels, names, kind="stage", argument="stages", advice=advice)
        places = np.array(list(map(names.index, labels)))
        self._stage = places[codes]
        self._decisions = partial(Outcome, codes, levels, False, places == len(names) - 1)
        self.outcome = self._reaching(len(names) - 1)

    def _reaching(self, stage: int) -> Outcome:
        scale = Scale(self._grouped.roles.output[0], (self._names[stage],), sign=1)
        return self._decisions(self._stage >= stage, scale)

    def stages(self) -> Iterator[Stage]:
        """For each stage but the first, which everyone reaches, and each group."""
        grouped = self._grouped
        before = self._still_lost(0)
        for stage, name in enumerate(self._names[1:], 1):
            passing = gaps_among(grouped, self._reaching(stage), self._stage >= stage - 1)
            after = self._still_lost(stage)
            for group, (row, _) in passing.items():
                part = (before[group] - after[group]).wald(like=before[group])
                yield Stage(replace(row, within=(name,)), replace(part, trials=grouped.sample.size))
            before = after

    def _still_lost(self, stage: int) -> dict[int, LinearEstimate]:
        """By group, s_k G_k, with the error of both factors."""
        grouped = self._grouped
        remains = (self._stage >= stage) & (stage < len(self._names) - 1)
        lost = {}
        for group, (_, gap) in gaps_among(grouped, self.outcome, remains).items():
            share = grouped.sample.mean(remains, grouped.membership(group))
            lost[group] = share * 0.0
            if share.value:
                both = gap * share.value + share * gap.value
                lost[group] = replace(both, value=gap.value * share.value)
        return lost

"""The model's scores as the outcome of a study, and any twin's score on the same scale."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome, band_names, read_outcome
from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.estimates.contrast import Level, Scale, as_level, level_name
from causalexempt.tables.columns import Kind
from causalexempt.tables.numbers import Bands, merge_rounding
from causalexempt.trained.scoring import CountedModel


@dataclass(frozen=True)
class ModelOutput:
    """What a score means: the number that gaps are means of, and the decision that bits are of."""

    model: CountedModel
    cuts: tuple[float, ...] | None
    outcome: Outcome
    scale: Scale
    #: Whether a score is its own outcome. The share of ones is also their mean.
    is_mean: bool

    def values(self, scores: np.ndarray) -> np.ndarray:
        if self.is_mean:
            return scores
        decisions, places = np.unique(self.decisions(scores), return_inverse=True)
        names = map(level_name, _levels(self.model, self.cuts, decisions))
        counted = np.array([name in self.scale.counted for name in names], float)
        return counted[places].reshape(scores.shape)

    def decisions(self, scores: np.ndarray) -> np.ndarray:
        """Equal for equal decisions. Those of a real-valued score are its deciles."""
        cuts = self.cuts or self.outcome.deciles
        return np.searchsorted(cuts, scores) if cuts else scores

    @property
    def has_numbers(self) -> bool:
        """Whether the difference between two scores means anything."""
        return bool(self.cuts) or max(len(self.model.codes), len(self.model.adapter.labels)) <= 2


def read_output(
    grouped: GroupedTable,
    model: CountedModel,
    scores: np.ndarray,
    cuts: tuple[float, ...] | None,
    favourable: Any,
) -> tuple[GroupedTable, ModelOutput]:
    """The study with the model's output as one of its columns."""
    name = unused_name("prediction", grouped.cells.frame)
    classes: list[Any] = [label for label in model.adapter.labels if isinstance(label, Real)]
    is_number = not (cuts or model.codes or model.dtype == bool or np.isin(scores, classes).all())
    kind: Kind = "numbers" if is_number else "labels"
    possible: list[Level] | None = None
    if is_number:
        column = pd.Categorical(merge_rounding(scores))
        if np.isin(column.categories, [0, 1]).all():
            possible = [0, 1]
    else:
        possible = _possible(model, cuts)
        decisions = np.searchsorted(cuts, scores) if cuts else scores
        present, places = np.unique(decisions, return_inverse=True)
        codes = np.array([possible.index(level) for level in _levels(model, cuts, present)])
        column = pd.Categorical.from_codes(codes[places], pd.Index(possible, object), bool(cuts))
        if cuts and favourable is not None:
            favourable = band_names(favourable, list(map(str, possible)))
    frame = grouped.cells.frame.assign(**{name: column.remove_unused_categories()})
    cells = replace(grouped.cells, frame=frame, kinds={**grouped.cells.kinds, name: kind})
    outcome = read_outcome(cells, grouped.sample.mass, name, favourable, possible)
    if outcome.scale is None:
        raise CausalExemptError(outcome.notes[0])
    output = ModelOutput(model, cuts, outcome, outcome.scale, is_number and favourable is None)
    return replace(grouped, cells=cells, roles=replace(grouped.roles, output=(name,))), output


def _possible(model: CountedModel, cuts: tuple[float, ...] | None) -> list[Level]:
    if cuts:
        return [*Bands(cuts, "threshold").labels()]
    if model.dtype == bool:
        return [False, True]
    return sorted(dict.fromkeys(map(as_level, [*model.adapter.labels, *model.codes])), key=_order)


def _order(level: Level) -> tuple[bool, Any]:
    return isinstance(level, str), level


def _levels(
    model: CountedModel, cuts: tuple[float, ...] | None, decisions: np.ndarray
) -> list[Level]:
    if cuts or model.dtype == bool:
        possible = _possible(model, cuts)
        return [possible[int(decision)] for decision in decisions]
    if model.codes:
        labels = list(model.codes)
        return [as_level(labels[int(decision)]) for decision in decisions]
    return [as_level(decision) for decision in decisions.tolist()]

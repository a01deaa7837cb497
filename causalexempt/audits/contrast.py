"""Who is compared with whom in a model, and on what outcome."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalexempt.audits.averages import WeightedSample
from causalexempt.audits.draws import Draws
from causalexempt.audits.request import Request
from causalexempt.contrasts.outcomes import (
    band_names,
    favourable_of_score,
    guess_notes,
    named_decisions,
    usual_one,
)
from causalexempt.contrasts.study import reference_group
from causalexempt.errors import CausalExemptError
from causalexempt.results.gaps import Scale
from causalexempt.results.groups import Level, as_level, group_label, level_name
from causalexempt.scm.model import Model
from causalexempt.scm.probes import probe_noise
from causalexempt.scm.protected import Groups
from causalexempt.scm.sites import Values
from causalexempt.scm.twins import make_twins, population
from causalexempt.tables.numbers import Bands
from causalexempt.tables.options import option

_MOST_DECISIONS = 256


class NoMeanError(CausalExemptError):
    """The output is a vector, or several labels of which none is named as favourable."""


@dataclass(frozen=True)
class TwinContrast:
    """A model's groups, and its output as one number for each person.

    Attributes
    ----------
    levels
        Each group's labels.
    sizes
        How many people of the fitted table each has. None without a table.
    counted
        For a share, the decisions that count, as the model holds them.
    amounts
        For an output whose labels are numbers, the one for each code.
    """

    groups: Groups
    levels: tuple[tuple[Level, ...], ...]
    reference: int
    sizes: np.ndarray | None
    scale: Scale
    counted: np.ndarray | None = None
    amounts: np.ndarray | None = None

    @classmethod
    def of(cls, request: Request, draws: Draws, reference: Any, favourable: Any) -> TwinContrast:
        model = request.at(draws.central).model
        groups = population(model, [0])
        frame = model.columns.frame(groups.values).astype(object)
        levels = tuple(tuple(map(as_level, row)) for row in frame.to_numpy().tolist())
        sizes = _sizes(groups, draws)
        chosen = reference_group(reference, levels, groups.shares if sizes is None else sizes)
        return cls(groups, levels, chosen, sizes, *_scale(model, groups, favourable))

    @property
    def others(self) -> np.ndarray:
        return np.delete(np.arange(len(self.groups)), self.reference)

    @property
    def reference_label(self) -> Any:
        return group_label(self.levels[self.reference])

    @property
    def notes(self) -> list[str]:
        return guess_notes(self.scale)

    def outcome(self, model: Model, values: Values) -> np.ndarray:
        decision = model.decide(model.score(values))
        if self.counted is not None:
            return 1.0 * np.any(model.output_rounding.agrees(decision, self.counted), axis=-1)
        return (
            decision[..., 0] if self.amounts is None else self.amounts[decision[..., 0].astype(int)]
        )

    def change(self, model: Model, after: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The difference of two outcomes, which is 0 if it is only rounding."""
        change = after - before
        if self.counted is not None or self.amounts is not None:
            return change
        return np.where(np.abs(change) > model.output_rounding.tolerance(after), change, 0)

    def membership(self, sample: WeightedSample, chosen: np.ndarray) -> Any:
        """How much each person counts for each group: their chance of it, given their confounders.

        Where the group is drawn, that is its probability, so that a rare group needs no more runs.
        """
        model, do = sample.model, self.groups.assign(chosen[:, None, None])
        if not model.confounding:
            return np.ones((len(chosen), 1, 1))
        if sample.grid or not all(model.sites[name].invertible for name in model.protected):
            own = sample.run({}, model.protected)
            return np.prod([model.rounding[n].agrees(own[n], do[n]).all(-1) for n in own], axis=0)
        asked = [(name, "log_prob") for name in model.protected]
        found = model.structure.ask(sample.noise, do, asked, sample.theta).values()
        return np.exp(sum(own.sum(-1) for own in found)) / self.groups.shares[chosen, None, None]


def _sizes(groups: Groups, draws: Draws) -> np.ndarray | None:
    table = draws.record and draws.record.observations
    if not table:
        return None
    places = groups.places(table.values)
    sizes = np.bincount(places[places >= 0], table.counts[places >= 0], len(groups))
    return sizes if sizes.any() else None


def _scale(model: Model, groups: Groups, favourable: Any) -> tuple[Any, ...]:
    """The last fields of a ``TwinContrast``. Decisions are counted as they are in a table."""
    name, noise = model.output_name, probe_noise(model.structure, seed=3)
    people = max(noise.shape[1] // len(groups), 16)
    score = make_twins(model, groups, model.structure.run, noise[:, :people], ()).score
    if score.shape[-1] > 1:
        raise NoMeanError(f"{name!r} is a vector, so there are no gaps. Audit one number of it.")
    decisions, labelled = _decisions(model, score)
    names = list(map(level_name, decisions))
    if favourable is not None:
        if len(decisions) > _MOST_DECISIONS and not labelled:
            raise favourable_of_score(name)
        if model.cuts:
            favourable = band_names(favourable, names)
        wanted = named_decisions(favourable, list(decisions))
    elif labelled and len(names) <= 2:
        wanted = [usual_one(names) or names[-1]]
        if names == ["0", "1"] and [*decisions.values()] == [0, 1]:
            # The share of ones is the mean, which also suits a twin whose number nobody has.
            return Scale(name, ("1",)), None
    elif model.cuts or not (model.has_numeric_output or _has_amounts(model)):
        raise NoMeanError(
            f"{name!r} has {len(names)} decisions and no mean. For gaps, name the good decision: "
            f"{option('favourable')}."
        )
    else:
        return Scale(name), None, np.array(list(decisions), float) if _has_amounts(model) else None
    codes = [code for own, code in zip(names, decisions.values(), strict=True) if own in wanted]
    return (Scale(name, tuple(wanted), favourable is not None), np.array(codes, float))


def _decisions(model: Model, score: np.ndarray) -> tuple[dict[Level, float], bool]:
    """The number that the model has for each decision, and whether they are labels."""
    predictor, site = model.predictor, model.sites.get(model.output_name)
    if model.cuts:
        return _numbered(Bands(model.cuts, "threshold").labels()), True
    if predictor and predictor.codes:
        return {
            as_level(own): predictor.codes[own] for own in sorted(predictor.codes, key=str)
        }, True
    if not predictor and (labels := model.levels.get(model.output_name)):
        return _numbered(labels), True
    if (predictor and predictor.dtype == bool) or (
        site and not predictor and "bool" in str(site.dtype)
    ):
        return _numbered([False, True]), True
    seen = np.unique(score).tolist()
    if set(seen) <= {0, 1}:
        return _numbered([0, 1]), True
    return {as_level(own): own for own in seen}, bool(predictor and predictor.adapter.labels)


def _numbered(labels: Sequence[Any]) -> dict[Level, float]:
    return {as_level(label): code for code, label in enumerate(labels)}


def _has_amounts(model: Model) -> bool:
    labels = () if model.predictor else model.levels.get(model.output_name, ())
    return bool(labels) and all(isinstance(own, int | float) for own in labels)

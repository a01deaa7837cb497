"""Who is compared with whom in a causal model, and on what outcome."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalexempt.audits.means.population import Population, Statistic, WeightedSample
from causalexempt.audits.query import CausalQuery
from causalexempt.contrasts.grouped import reference_group
from causalexempt.contrasts.outcomes import (
    NoMeanError,
    band_names,
    favourable_of_score,
    scale_of,
    sign_of,
)
from causalexempt.errors import as_list
from causalexempt.estimates.contrast import Contrast, Level, Levels, Scale, as_level, level_name
from causalexempt.scm.roles.assumptions import confounder_names
from causalexempt.scm.roles.model import Groups, Model
from causalexempt.scm.roles.twins import group_shares, make_twins
from causalexempt.scm.structure.structural import probe_noise
from causalexempt.scm.values.sites import Values
from causalexempt.tables.numbers import Bands

_MOST_DECISIONS = 256


def unmeasured(query: CausalQuery) -> Contrast:
    """The roles alone, with no reference and no unit."""
    model = query.model
    return Contrast(
        source="posterior" if query.record else "causal",
        protected=model.protected,
        critical=tuple(name for name in query.critical if name not in model.indicators),
        confounders=confounder_names(model),
        reference_levels=(),
        scale=Scale(model.output_name),
    )


@dataclass(frozen=True)
class TwinContrast:
    """A model's groups, and its output as one number for each person.

    Attributes
    ----------
    levels
        Each group's labels.
    sizes
        How many people of the fitted table each has. None without a table.
    codes
        The number that the model has for each decision. Empty if the output is taken as it is.
    """

    contrast: Contrast
    groups: Groups
    levels: tuple[Levels, ...]
    reference: int
    sizes: np.ndarray | None
    codes: Mapping[Level, float]

    @classmethod
    def of(cls, query: CausalQuery, reference: Any, favourable: Any) -> TwinContrast:
        central = query.at()
        groups = group_shares(central.model, [0])
        frame = central.model.columns.frame(groups.values).astype(object)
        levels = tuple(tuple(map(as_level, row)) for row in frame.to_numpy().tolist())
        sizes = _sizes(groups, query)
        chosen = reference_group(reference, levels, groups.shares if sizes is None else sizes)
        scale, codes = _scale(central, groups, favourable)
        contrast = replace(unmeasured(query), reference_levels=levels[chosen], scale=scale)
        return cls(contrast, groups, levels, chosen, sizes, codes)

    def as_measured(self, off_binary: np.ndarray) -> Contrast:
        """A plain number is a share if it was 0 or 1 for everyone that the means were taken over.

        ``off_binary`` are those of ``|y (y - 1)|``. No smaller sample can settle it, since a rare
        value may be missing from one.
        """
        if self.contrast.scale.counted or np.nan_to_num(off_binary).any():
            return self.contrast
        return replace(self.contrast, scale=replace(self.contrast.scale, counted=("1",)))

    @property
    def others(self) -> np.ndarray:
        return np.delete(np.arange(len(self.groups)), self.reference)

    def outcome(self, model: Model, values: Values) -> np.ndarray:
        return self.of_score(model, model.score(values))

    def of_score(self, model: Model, score: np.ndarray) -> np.ndarray:
        decision = model.decide(score)
        if not self.codes:
            return decision[..., 0]
        labels = self.contrast.scale.counted
        if not labels:
            return np.array(list(self.codes), float)[decision[..., 0].astype(int)]
        counted = [code for label, code in self.codes.items() if level_name(label) in labels]
        return 1.0 * np.any(model.output_rounding.agrees(decision, np.array(counted, float)), -1)

    def change(self, model: Model, after: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The difference of two outcomes, which is 0 if it is only rounding."""
        change = after - before
        if self.codes:
            return change
        return np.where(np.abs(change) > model.output_rounding.tolerance(after), change, 0)

    def membership(self, sample: WeightedSample, chosen: np.ndarray) -> Any:
        """How much each person counts for each group: their chance of it, given their confounders.

        Where the group is drawn, that is its probability, so that a rare group needs no more runs.
        """
        model = sample.model
        do = self.groups.assign(chosen[:, None, None])
        if not model.confounding:
            return np.ones((len(chosen), 1, 1))
        if sample.grid or not all(model.sites[name].invertible for name in model.protected):
            drawn = sample.run({}, model.protected)
            agree = [model.rounding[name].agrees(drawn[name], do[name]).all(-1) for name in drawn]
            return np.prod(agree, axis=0)
        asked = [(name, "log_prob") for name in model.protected]
        densities = model.structure.ask(sample.noise, do, asked, sample.theta).values()
        chances = np.exp(sum(density.sum(-1) for density in densities))
        return chances / self.groups.shares[chosen, None, None]


def _sizes(groups: Groups, query: CausalQuery) -> np.ndarray | None:
    table = query.record and query.record.census
    if not table:
        return None
    places = groups.places(table.values)
    sizes = np.bincount(places[places >= 0], table.counts[places >= 0], len(groups))
    return sizes if sizes.any() else None


def _scale(query: CausalQuery, groups: Groups, favourable: Any) -> tuple[Scale, dict[Level, float]]:
    """The unit of the gaps, and the ``codes`` of a ``TwinContrast``."""
    model = query.model
    name = model.output_name
    noise = probe_noise(model.structure, seed=3)
    people = max(noise.shape[1] // len(groups), 16)
    score = make_twins(model, groups, model.structure.run, noise[:, :people], ()).score
    if score.shape[-1] > 1:
        raise NoMeanError(f"{name!r} is a vector, so there are no gaps. Audit one number of it.")
    # The output may have other values too.
    seen = np.unique(score).tolist()
    codes = _labels(model, seen)
    is_number = codes is None or _has_amounts(model)
    if codes is None:
        if favourable is None or sign_of(favourable):
            return Scale(name, sign=sign_of(favourable)), {}
        codes = _numbers(query, groups, seen, favourable)
    if model.cuts and favourable is not None:
        favourable = band_names(favourable, list(map(level_name, codes)))
    return scale_of(name, list(codes), is_number, favourable, is_number or bool(model.cuts)), codes


def _labels(model: Model, seen: Sequence[float]) -> dict[Level, float] | None:
    """The number that the model has for each decision. None if its output is a plain number."""
    predictor = model.predictor
    labels: Sequence[Any] = ()
    if model.cuts:
        labels = Bands(model.cuts, "threshold").labels()
    elif predictor is None:
        labels = model.levels.get(model.output_name, ())
        if not labels and "bool" in str(model.sites[model.output_name].dtype):
            labels = False, True
    elif predictor.codes:
        return {
            as_level(label): predictor.codes[label] for label in sorted(predictor.codes, key=str)
        }
    elif predictor.dtype == bool:
        labels = False, True
    if labels:
        return {as_level(label): code for code, label in enumerate(labels)}
    classes = predictor.adapter.labels if predictor else ()
    if classes and set(seen) <= set(classes):
        return {as_level(label): label for label in map(float, classes)}  # type: ignore[arg-type]
    return None if model.has_numeric_output else {as_level(value): value for value in seen}


def _has_amounts(model: Model) -> bool:
    labels = () if model.predictor or model.cuts else model.levels.get(model.output_name, ())
    return bool(labels) and all(isinstance(label, int | float) for label in labels)


@dataclass(frozen=True)
class _Occurrence(Statistic):
    """The share of people, over all groups alike, who get each of some ``values``."""

    groups: Groups
    values: np.ndarray
    runs: int

    def totals(self, sample: WeightedSample) -> np.ndarray:
        model = sample.model
        do = self.groups.assign(np.arange(len(self.groups))[:, None, None])
        agrees = model.output_rounding.agrees(
            model.score(sample.run(do, model.output_sources)), self.values
        )
        return sample.totals(1.0, *np.moveaxis(agrees.mean(axis=0), -1, 0))


def _numbers(
    query: CausalQuery, groups: Groups, seen: Sequence[float], favourable: Any
) -> dict[Level, float]:
    """The values of a plain number, with any favourable ones that are too rare for a probe."""
    if len(seen) > _MOST_DECISIONS:
        raise favourable_of_score(query.model.output_name)
    values = {*seen, 0.0, 1.0} if set(seen) <= {0, 1} else {*seen}
    asked = []
    for value in as_list(favourable):
        with suppress(TypeError, ValueError):
            asked.append(float(value))
    if unseen := [value for value in asked if value not in values]:
        statistic = _Occurrence(groups, np.array(unseen), len(groups))
        shares = Population.of(query, 1).mean(statistic).values[:, 0]
        values |= set(np.compress(shares > 0, unseen).tolist())
    return {as_level(value): value for value in sorted(values)}

"""A model's gaps: what would change for each group, were it the reference.

Y(z, c) is the outcome in group z, with the critical sites as they would be in group c.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalexempt.audits.averages import Question, WeightedSample, listed, noise_given, simulated
from causalexempt.audits.contrast import TwinContrast
from causalexempt.audits.draws import Draws
from causalexempt.audits.request import Request
from causalexempt.inference.observations import Observations
from causalexempt.results.gaps import ModelGap
from causalexempt.scm.model import Model
from causalexempt.scm.sites import Values, take
from causalexempt.scm.sobol import as_uniform, sobol

#: The standard error to aim for, over the outcome's standard deviation: 0.3% at 95% confidence.
PRECISION = 0.003 / 2.13
_PARTS = ("gap", "spurious", "explained", "unexplained", "raised", "lowered", "observed")


@dataclass(frozen=True)
class GroupQuestion(Question):
    """One whose answers are by group, and end with the outcome's variance."""

    contrast: TwinContrast
    critical: tuple[str, ...]
    sites: tuple[str, ...]

    @staticmethod
    def read_by(request: Request) -> tuple[str, ...]:
        model = request.model
        return (
            *model.output_sources,
            *request.critical,
            *(model.protected if model.confounding else ()),
        )

    def too_large(self, errors: np.ndarray, variances: np.ndarray) -> float:
        spread = np.sqrt(np.nan_to_num(variances).mean())
        return float(np.nan_to_num(errors).max() / (PRECISION * spread)) if spread else 0.0


@dataclass(frozen=True)
class Gaps(GroupQuestion):
    """``people`` stand in for the model's own population."""

    people: Observations | None = None

    @property
    def runs(self) -> int:  # type: ignore[override]
        return 2 * len(self.contrast.groups) - 1

    def totals(self, sample: WeightedSample) -> np.ndarray:
        model, contrast, groups = sample.model, self.contrast, self.contrast.groups
        every, wanted = np.arange(len(groups)), dict.fromkeys(model.output_sources + self.critical)
        values = sample.run(groups.assign(every[:, None, None]), wanted)
        own = contrast.outcome(model, values)
        held = take({name: values[name] for name in self.critical}, contrast.others)
        usual = crossed = own[contrast.reference]
        if held:
            do = groups.assign(np.array(contrast.reference)) | held
            twins = contrast.outcome(model, sample.run(do, model.output_sources))
            crossed = np.insert(twins, contrast.reference, usual, axis=0)
        change = contrast.change(model, own, crossed)
        return sample.totals(
            contrast.membership(sample, every),
            usual,
            contrast.change(model, crossed, usual),
            change,
            change > 0,
            change < 0,
            (own - own.mean(axis=(0, -1), keepdims=True)) ** 2,
        )

    def means(self, totals: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            usual, explained, unexplained, raised, lowered, variance = totals[1:] / totals[0]
        spurious = usual - usual[self.contrast.reference]
        spurious = np.where(np.abs(spurious) <= 1e-13 * np.abs(usual), 0, spurious)
        gap, observed = spurious + explained + unexplained, usual + explained + unexplained
        return np.stack(
            [gap, spurious, explained, unexplained, raised, lowered, observed, variance]
        )

    def shortfall(self, means: np.ndarray, errors: np.ndarray) -> float:
        return self.too_large(errors[:4], means[-1])

    def noise(self, model: Model, theta: Values, people: int, seed: list[int]) -> np.ndarray:
        if self.people is None:
            return super().noise(model, theta, people, seed)
        ends = self.people.counts.cumsum()
        rows = np.searchsorted(ends, as_uniform(sobol(1, people, seed))[0] * ends[-1])
        return noise_given(model, self.people.values, rows, 1, theta, seed)


def gap_fields(
    request: Request, contrast: TwinContrast, draws: Draws, exact: bool
) -> dict[str, Any]:
    """The fields of an ``Audit`` that hold its gaps, with any ``notes`` on them."""
    question = Gaps(contrast, request.critical, Gaps.read_by(request), request.people)
    found = (
        listed(request, question, draws, np.inf) if exact else simulated(request, question, draws)
    )
    rows = tuple(
        ModelGap(
            levels=contrast.levels[group],
            share=float(contrast.groups.shares[group]),
            count=None if contrast.sizes is None else float(contrast.sizes[group]),
            **{name: found[part, group] for part, name in enumerate(_PARTS)},
        )
        for group in range(len(contrast.groups))
    )
    cut = (
        f"The time limit left {len(found.draws.draws)} draws for the gaps, so their intervals are "
        "wide."
    )
    return {
        "reference": contrast.reference_label,
        "notes": [*contrast.notes, *([cut] if found.cut_short else [])],
        "cut_short": found.cut_short,
        "scale": contrast.scale,
        "gaps": tuple(rows[group] for group in contrast.others),
        "reference_size": rows[contrast.reference].count,
    }

"""Counterfactual causal influence by sampling. It needs no decision, so any score will do."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from causalexempt.audits.draws import Draws
from causalexempt.audits.request import Request
from causalexempt.audits.sampling.control_variates import ControlVariate, changes_over_draws
from causalexempt.audits.sampling.estimators import (
    ZERO_COUNT_BOUND,
    Levels,
    Measurement,
    Resolution,
)
from causalexempt.audits.sampling.refinement import Budget, Refiner
from causalexempt.audits.sampling.replicate import Replicate
from causalexempt.results.uncertainty import ReplicateInterval
from causalexempt.scm.model import Model
from causalexempt.scm.sites import noise_rows
from causalexempt.scm.sobol import noise_in
from causalexempt.scm.twins import make_twins, population

_CELLS = 2**22


@dataclass(frozen=True)
class InfluenceEstimator:
    model: Model

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        cells = len(population(self.model, [0])) * (len(noise_rows(self.model.latents)) + 1)
        most = 2**15 if self.model.structure.vectorised else 2**9
        return max(2 ** int(np.log2(min(_CELLS / cells, most)) + resolution.outer), 16), 1

    def at(
        self, request: Request, resolution: Resolution, replicate: Replicate
    ) -> InfluenceEstimator:
        return InfluenceEstimator(request.model)

    def __call__(self, resolution: Resolution, replicate: Replicate, levels: int) -> Levels:
        model, count, rows = self.model, self.runs(resolution)[0], noise_rows(self.model.latents)
        noise = noise_in(rows, model.structure.noise_size, count, replicate.seed)
        twins = make_twins(model, population(model, replicate.seed), model.structure.run, noise, ())
        value = float(twins.causal_influence().mean())
        return [{"cci": Measurement(value, ZERO_COUNT_BOUND * value / count)}] * levels


def sampled_influence(request: Request, draws: Draws) -> tuple[np.ndarray, ReplicateInterval]:
    """The causal influence in each draw of the parameters, and its interval at the central draw.

    For a posterior, the upper end also allows for the error of the changes between draws.
    """
    estimator, start = InfluenceEstimator(request.at(draws.central).model), Resolution(0, 0)
    refiner = Refiner(estimator, request, start, Budget(0, 0))
    refiner.measure(start, refiner.levels)
    spread = refiner.replicates["cci"].uncertainty
    if draws.record is None:
        return np.array([spread.value]), spread
    control = ControlVariate(estimator, request, draws, Resolution(0, -3), 0)
    values = spread.value + changes_over_draws({(): control}, request, draws)[1][(), "cci"]
    return np.maximum(values, 0), replace(
        spread, above=spread.above + 2 * control.replicates["cci"].error
    )

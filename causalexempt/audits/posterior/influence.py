"""Counterfactual causal influence in each draw. It needs no decision, so any score will do."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from causalexempt.audits.enumeration import enumerate_worlds
from causalexempt.audits.exact import summed
from causalexempt.audits.posterior.draws import Draws, Parameters, at_each, jitter
from causalexempt.audits.request import Request
from causalexempt.audits.sampling.influence import crowd_size, mean_influence, sampled_influence
from causalexempt.audits.sampling.refinement import REPLICATES
from causalexempt.scm.model import Model


def exact_influences(request: Request, draws: Draws) -> tuple[np.ndarray, float]:
    """The value in each draw, and a bound on its error."""
    values = np.array(at_each(partial(_listed, request.model), draws.parameters, request.n_jobs))
    return values, summed(values.max()).upper - values.max()


def sampled_influences(request: Request, draws: Draws) -> tuple[np.ndarray, float]:
    """An accurate value at the anchor, and each draw's change from it on common random numbers."""
    model, anchor = request.model, draws.anchor
    level = sampled_influence(model.with_parameters(anchor), request.seed)
    count = max(crowd_size(model) // 8, 16)

    def changes(parameters: Sequence[Parameters], seed: int) -> np.ndarray:
        measure = partial(_simulated, model, count, [request.seed, REPLICATES + seed])
        start, *found = at_each(measure, [anchor, *parameters], request.n_jobs)
        return np.subtract(found, start)

    error = level.interval(0.95)[1] - level.value
    error += 2 * jitter(changes(draws.probes, 0), changes(draws.probes, 1))
    return np.maximum(level.value + changes(draws.parameters, 0), 0), error


def _listed(model: Model, parameters: Parameters) -> float:
    return enumerate_worlds(model.with_parameters(parameters), ()).cci


def _simulated(model: Model, count: int, seed: Sequence[int], parameters: Parameters) -> float:
    return mean_influence(model.with_parameters(parameters), count, seed)

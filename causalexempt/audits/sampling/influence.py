"""Counterfactual causal influence by sampling. It needs no decision, so any score will do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from causalexempt.audits.sampling.crossing import Crossing
from causalexempt.audits.sampling.refinement import REPLICATES, Series
from causalexempt.progress import progress
from causalexempt.results.uncertainty import Spread
from causalexempt.scm.model import Model
from causalexempt.scm.sites import noise_rows
from causalexempt.scm.sobol import as_noise, sobol
from causalexempt.scm.twins import make_twins, population

_CELLS = 2**22


def crowd_size(model: Model) -> int:
    """How many people one replicate has."""
    cells = len(population(model, [0])) * (len(noise_rows(model.latents)) + 1)
    most = 2**15 if model.structure.vectorised else 2**9
    return 2 ** int(np.log2(np.clip(_CELLS / cells, 16, most)))


def mean_influence(model: Model, count: int, seed: Sequence[int]) -> float:
    rows, groups = noise_rows(model.latents), population(model, seed)
    people = Crossing(model, (count,)).with_noise(rows, as_noise(sobol(len(rows), count, seed)))
    each = [
        make_twins(model, groups, model.structure.run, noise, ()).influence()
        for noise, _ in people.chunks()
    ]
    return float(np.hstack(each).mean())


def sampled_influence(model: Model, seed: int) -> Spread:
    count, means = crowd_size(model), []
    with progress("Sampling", REPLICATES) as advance:
        for replicate in range(REPLICATES):
            means.append(mean_influence(model, count, [seed, replicate]))
            advance(1)
    return Series(np.array(means), 0.0, 0.4 * float(np.mean(means)) / count, False).spread

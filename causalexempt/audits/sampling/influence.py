"""Counterfactual causal influence by sampling. It needs no decision, so any score will do."""

from __future__ import annotations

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


def sampled_influence(model: Model, seed: int) -> Spread:
    rows, means = noise_rows(model.latents), []
    with progress("Sampling", REPLICATES) as advance:
        for replicate in range(REPLICATES):
            groups = population(model, [seed, replicate])
            most = 2**15 if model.program.vectorised else 2**9
            count = 2 ** int(np.log2(np.clip(_CELLS / len(groups) / (len(rows) + 1), 16, most)))
            noise = as_noise(sobol(len(rows), count, [seed, replicate]))
            chunks = Crossing(model, (count,)).with_noise(rows, noise).chunks()
            each = [
                make_twins(model, groups, model.program.run, n, ()).influence() for n, _ in chunks
            ]
            means.append(np.hstack(each).mean())
            advance(1)
    return Series(np.array(means), 0.0, 0.4 * float(np.mean(means)) / count, False).spread

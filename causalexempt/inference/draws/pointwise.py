"""Each row's log likelihood, and a replicate of it, in every draw of the parameters."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from causalexempt.inference.draws.record import FitRecord
from causalexempt.progress import progress
from causalexempt.scm.counterfactuals.factors import factorise
from causalexempt.scm.counterfactuals.integrals import Quadrature, or_impossible
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.isolation import guarded
from causalexempt.scm.values.sites import Values

_DRAWS_AT_ONCE = 100


def log_likelihood(record: FitRecord, model: Model) -> np.ndarray:
    """``(chain, draw, row)``: the density of the whole row, with its latents integrated out."""
    seen = record.observations
    values = {
        name: np.where(seen.counts[:, None] > 0, own, np.nan) for name, own in seen.values.items()
    }
    found = np.zeros((np.prod(record.shape), len(seen)))
    factors = [own for own in factorise(model, values) if not own.factor.fault]
    with guarded(), progress("Scoring each row", len(factors)) as advance:
        for cases in factors:
            coarse = Quadrature.of(model, cases, values, {})
            for integral in (coarse.finer() or coarse).integrals(_DRAWS_AT_ONCE):
                rows, case = integral.rows
                for draws, theta in _batches(record):
                    own = {name: torch.tensor(value) for name, value in theta.items()}
                    mass = (
                        integral.adapt(own)
                        if not draws.start
                        else or_impossible(integral.log_mass(own))
                    )
                    found[draws, rows] += mass.flatten(1, 2).logsumexp(1).numpy()[:, case]
            advance(1)
    return found.reshape(*record.shape, -1)


def replicates(record: FitRecord, model: Model, seed: int) -> Values:
    """Each column ``(chain, draw, row, component)`` drawn anew, given its observed parents.

    Inputs stay as they are.
    """
    seen, structure, rng = record.observations, model.structure, np.random.default_rng(seed)
    asked = [(name, "natural") for name in seen.values]
    parts = []
    for draws, theta in _batches(record):
        noise = rng.standard_normal((structure.noise_size, draws.stop - draws.start, len(seen)))
        parts.append(
            structure.ask(noise, seen.values, asked, {n: own[:, None] for n, own in theta.items()})
        )
    found = {
        key[0]: np.concatenate([own[key] for own in parts]).reshape(*record.shape, len(seen), -1)
        for key in asked
    }
    return found | {n: np.broadcast_to(seen.values[n], found[n].shape) for n in model.inputs}


def _batches(record: FitRecord) -> Iterator[tuple[slice, Values]]:
    count = int(np.prod(record.shape))
    for start in range(0, count, _DRAWS_AT_ONCE):
        draws = slice(start, min(start + _DRAWS_AT_ONCE, count))
        yield (
            draws,
            {n: own.reshape(count, *own.shape[2:])[draws] for n, own in record.parameters.items()},
        )

"""What a row says of that person's latents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import as_table, read_observations
from causalexempt.inference.likelihood.requirements import impossible_row
from causalexempt.progress import progress
from causalexempt.scm.counterfactuals.factors import Cases, factorise
from causalexempt.scm.counterfactuals.integrals import Quadrature
from causalexempt.scm.counterfactuals.particles import infer_noise
from causalexempt.scm.couplings.rows import ROW
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.isolation import guarded
from causalexempt.scm.values.sites import Column, Values, take

_PARAMETER_DRAWS = 64
_COPIES = 16
_MAX_CELLS = 2**28
_CELLS_AT_ONCE = 2**21
# The error allowed in one person's log likelihood.
_ACCURACY = 1e-3


def infer_latents(record: FitRecord, model: Model, data: Any, seed: int) -> pd.DataFrame:
    table = as_table(data)
    observations = read_observations(model, table)
    unknown = [
        column
        for site in model.sites.values()
        for column in site.components
        if site.latents
        and site.name != ROW
        and np.isnan(observations.values.get(site.name, [[np.nan] * site.size])).any()
    ]
    width = sum(len(_summaries(model, column, np.zeros(1))) for column in unknown)
    if len(observations) * (width + _COPIES * model.structure.noise_size) > _MAX_CELLS:
        raise CausalExemptError(
            f"The latents of {len(observations):,} people would take over {_MAX_CELLS:,} numbers "
            "to work out. Ask about fewer people at a time."
        )
    theta, rng = record.stacked(record.thinned(_PARAMETER_DRAWS)), np.random.default_rng(seed)
    draws = max(map(len, theta.values()), default=1)
    blank = np.full((len(table), max(site.size for site in model.sites.values())), np.nan)
    given = {c: observations.values.get(c[0], blank)[:, c[1]] for c in unknown}
    # Each column's summaries, and the square of each draw's mean, averaged over the draws.
    sums = {c: np.vstack([own**2, _summaries(model, c, own)]) for c, own in given.items()}

    def note(found: Iterator[tuple[Column, np.ndarray, np.ndarray]]) -> None:
        for column, rows, moments in found:
            own, gaps = (
                np.vstack([moments[:1] ** 2, moments]).mean(1),
                np.isnan(sums[column][0, rows]),
            )
            sums[column][:, rows[gaps]] = own[:, gaps]

    factors = factorise(model, observations.values)
    with progress("Inferring latents", len(factors) + 1) as advance:
        for cases in factors:
            note(_integrated(model, cases, observations.values, theta))
            advance(1)
        # What has no smooth density, or no observed site depends on, is drawn.
        gaps = np.isnan([np.zeros(len(table)), *(own[0] for own in sums.values())]).any(axis=0)
        note(_drawn(model, unknown, observations.values, np.flatnonzero(gaps), theta, rng))
    frame, errors = {}, {}
    for (name, index), (squared_mean, mean, square, *shares) in sums.items():
        label = model.sites[name].columns[index]
        frame[label], frame[f"{label}_sd"] = mean, np.sqrt(np.maximum(square - mean**2, 0))
        levels = model.levels.get(name, range(len(shares)))
        frame |= {f"{label}={level}": share for level, share in zip(levels, shares, strict=False)}
        between = np.maximum(squared_mean - mean**2, 0).max()
        errors[label] = float(np.sqrt(between / draws))
    result = pd.DataFrame(frame, index=table.index)
    result.attrs = {
        "parameter_draws": draws,
        "simulation_error": errors,
        "notes": list(record.diagnostics.problems),
    }
    return result


def _summaries(model: Model, column: Column, value: np.ndarray) -> np.ndarray:
    """The functions of a value whose means are wanted: itself, its square, and each level."""
    site = model.sites[column[0]]
    levels = range(site.levels) if site.levels and site.levels > 2 and site.span == 1 else ()
    return np.stack([value, value**2, *(value == level for level in levels)])


def _integrated(
    model: Model, cases: Cases, values: Values, theta: Values
) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
    """By quadrature: each hidden column, some rows, and their ``(summary, draw, row)``."""
    if cases.factor.fault or not cases.factor.unknown:
        return
    draws = {name: torch.tensor(own) for name, own in theta.items()}
    hidden = [column for column in cases.factor.hidden if model.sites[column[0]].latents]
    quadrature = _accurate(Quadrature.of(model, cases, values, {}))
    for integral in quadrature.integrals(max(map(len, theta.values()), default=1)):
        with guarded():
            log_mass = integral.adapt(draws).flatten(1, 2)
            if (dead := ~log_mass.isfinite().any(1).all(0).numpy()).any():
                raise impossible_row(integral, draws, dead)
            at = integral.terms(draws, integral.points)[1]
            found = model.structure.simulate(at.noise, at.theta, at.evidence, dict(hidden))
        weights, (rows, case) = log_mass.softmax(1).numpy(), integral.rows
        for name, index in hidden:
            joint = integral.joint({name: found[name][..., index]})
            value = joint.expand(-1, -1, len(quadrature.rule[0]), -1).flatten(1, 2).numpy()
            summaries = _summaries(model, (name, index), np.where(weights > 0, value, 0))
            yield (name, index), rows, (summaries * weights).sum(axis=2)[..., case]


def _accurate(quadrature: Quadrature) -> Quadrature:
    """The first level above the coarsest that the next confirms, on some of the cases."""
    rows = len(quadrature.cases.rows)
    some = quadrature.cases.some(np.unique(np.linspace(0, rows - 1, 256).astype(np.intp)))
    trial, last = replace(quadrature, cases=some), None
    while finer := trial.finer():
        with guarded():
            now = torch.cat([own.adapt({})[0].logsumexp((0, 1)) for own in finer.integrals()])
        if last is not None and not ((now - last).abs() > _ACCURACY).any():
            break
        trial, last = finer, now
    return replace(quadrature, level=trial.level)


def _drawn(
    model: Model,
    columns: Sequence[Column],
    values: Values,
    rows: np.ndarray,
    theta: Values,
    rng: np.random.Generator,
) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
    step = max(_CELLS_AT_ONCE // (_PARAMETER_DRAWS * _COPIES * model.structure.noise_size), 1)
    spread = take(theta, (slice(None), None, None))
    for some in (rows[start : start + step] for start in range(0, len(rows), step)):
        noise = infer_noise(model, take(values, some), some, _COPIES, rng, theta).noise
        drawn = model.structure.run(
            noise, take(model.inputs_in(values), (some, None)), dict(columns), spread
        )
        for name, index in columns:
            yield (
                (name, index),
                some,
                _summaries(model, (name, index), drawn[name][..., index]).mean(-1),
            )

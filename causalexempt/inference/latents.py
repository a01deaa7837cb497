"""What a row says of that person's latents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError
from causalexempt.inference.hidden import adapted, draw_noise, hidden_columns, own_rows
from causalexempt.inference.likelihood.dependence import columns_of, span
from causalexempt.inference.likelihood.factors import factorise
from causalexempt.inference.observations import Observations, as_table, read_observations
from causalexempt.inference.record import Record
from causalexempt.progress import progress
from causalexempt.scm.equations import Column
from causalexempt.scm.model import Model
from causalexempt.scm.program import guarded

_PARAMETER_DRAWS = 64
_COPIES = 16
_MAX_CELLS = 2**28


def infer_latents(record: Record, model: Model, data: Any, seed: int) -> pd.DataFrame:
    table = as_table(data)
    observations = read_observations(model, table)
    unknown = [
        column
        for site in model.sites.values()
        for column in columns_of(site)
        if site.latents
        and np.isnan(observations.values.get(site.name, [[np.nan] * site.size])).any()
    ]
    width = sum(len(_summaries(model, column, np.zeros(1))) for column in unknown)
    if len(observations) * (width + _COPIES * model.program.noise_size) > _MAX_CELLS:
        raise CausalExemptError(
            f"The latents of {len(observations):,} people would take over {_MAX_CELLS:,} numbers "
            "to work out. Ask about fewer people at a time."
        )
    draws, rng = record.thinned(_PARAMETER_DRAWS), np.random.default_rng(seed)
    sums: dict[Column, np.ndarray] = {}
    squares: dict[Column, np.ndarray] = {}
    with progress("Inferring latents", len(draws)) as advance:
        for chain, draw in draws:
            given = model.with_parameters(record.at(chain, draw))
            for column, moments in _moments(given, observations, unknown, rng).items():
                sums[column] = sums.get(column, 0) + moments / len(draws)
                squares[column] = squares.get(column, 0) + moments[0] ** 2 / len(draws)
            advance(1)
    frame, errors = {}, {}
    for (name, index), (mean, square, *shares) in sums.items():
        label = model.sites[name].columns[index]
        frame[label], frame[f"{label}_sd"] = mean, np.sqrt(np.maximum(square - mean**2, 0))
        levels = model.levels.get(name, range(len(shares)))
        frame |= {f"{label}={level}": share for level, share in zip(levels, shares, strict=False)}
        between = np.maximum(squares[name, index] - mean**2, 0).max()
        errors[label] = float(np.sqrt(between / len(draws)))
    result = pd.DataFrame(frame, index=table.index)
    result.attrs = {
        "parameter_draws": len(draws),
        "simulation_error": errors,
        "notes": list(record.diagnostics.problems),
    }
    return result


def _summaries(model: Model, column: Column, value: np.ndarray) -> np.ndarray:
    """The functions of a value whose means are wanted: itself, its square, and each level."""
    site = model.sites[column[0]]
    levels = range(site.levels) if site.levels and site.levels > 2 and span(site) == 1 else ()
    return np.stack([value, value**2, *(value == level for level in levels)])


def _moments(
    model: Model, observations: Observations, unknown: Sequence[Column], rng: np.random.Generator
) -> dict[Column, np.ndarray]:
    """Each column's summaries ``(summary, row)``: by quadrature where a factor holds it."""
    blank = np.full((len(observations), max(s.size for s in model.sites.values())), np.nan)
    found = {
        c: _summaries(model, c, observations.values.get(c[0], blank)[:, c[1]]) for c in unknown
    }
    factors = factorise(model, observations.values)
    if not any(cases.factor.fault for cases in factors):
        with guarded():
            for integral, log_mass in adapted(model, observations.values, factors):
                rows, case = own_rows(integral)
                at = (model.program.parameters, integral.points, integral.roots)
                values, weights = integral.inversion.values(*at), log_mass.softmax(0).numpy()
                for column in hidden_columns(integral):
                    value = np.where(weights > 0, values[column[0]][..., column[1]].numpy(), 0)
                    means = (_summaries(model, column, value) * weights).sum(axis=1)
                    found[column][:, rows] = means[:, case]
    # What no observed site depends on is simulated forward from the rest.
    gaps = {column: np.isnan(moments[0]) for column, moments in found.items()}
    if (rows := np.flatnonzero(np.any([np.zeros(len(blank), bool), *gaps.values()], axis=0))).size:
        noise = draw_noise(model, observations.take(rows), _COPIES, int(rng.integers(2**31)))
        drawn = model.program.run(noise, {}, {name for (name, _), gap in gaps.items() if gap.any()})
        for column, gap in gaps.items():
            if gap.any():
                value = drawn[column[0]][:, column[1]].reshape(-1, _COPIES)
                found[column][:, gap] = _summaries(model, column, value).mean(-1)[:, gap[rows]]
    return found

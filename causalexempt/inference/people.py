"""What would have happened to particular people, over the posterior of the parameters.

The parameters keep the weights that the fit gave them. That is exact for people in the fitted
table. For anyone else, it leaves out what their one row would add to the fit.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptWarning, as_names, quoted, warn
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import as_table, read_observations
from causalexempt.progress import progress
from causalexempt.scm.counterfactuals.counterfactual import check_result_size
from causalexempt.scm.counterfactuals.counterfactual import counterfactual as at_fixed_parameters
from causalexempt.scm.counterfactuals.particles import determined, infer_noise
from causalexempt.scm.roles.assumptions import assumption_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.protected import Groups
from causalexempt.scm.roles.twins import check_discrete, make_twins, population
from causalexempt.scm.structure.probes import probe_noise
from causalexempt.scm.values.sites import Values, take
from causalexempt.scm.values.sobol import floor_power_of_two
from causalexempt.scm.values.symbols import row_codes, symbols

# Weights that are normalised over so few effective draws are biased by several percent.
_FEW_DRAWS = 12
_FLIP_RUNS = 2**21
_RUNS_AT_ONCE = 2**17


def counterfactual(
    record: FitRecord,
    model: Model,
    observed: Any,
    do: Mapping[str, Any],
    hold: str | Iterable[str],
    num_samples: int,
    seed: int,
) -> pd.DataFrame:
    """Mix the counterfactuals of some draws, keeping about ``num_samples`` rows for a person."""
    held, chosen = as_names(hold, "hold"), record.thinned(int(3 * num_samples**0.5))
    kept = -(-num_samples // len(chosen))
    particles = max(int(8 * num_samples**0.5), 2 * kept, 64)
    parts, means, effective = [], [], []
    for at, own_seed in _each_draw(record, model, chosen, seed):
        with warnings.catch_warnings():
            # Each draw would say the same. It is said once below, of the whole.
            warnings.simplefilter("ignore", CausalExemptWarning)
            frame = at_fixed_parameters(at, observed, do, held, particles, own_seed)
        means.append(_weighted_means(frame))
        if frame.attrs["method"] != "exact":
            effective.append(frame.attrs["effective_draws"])
            frame = _resampled(frame, kept, np.random.default_rng(own_seed))
        frame.attrs = {}
        parts.append(frame)
        check_result_size(frame.size * len(chosen))

    notes = [*record.diagnostics.problems, *assumption_notes(model, model.sites)]
    if effective and np.median(effective) < _FEW_DRAWS:
        notes.append(
            f"Few draws count for some rows: about {np.median(effective):.0f} of {particles:,} for "
            "each draw of the parameters. Raise num_samples."
        )
        warn(notes[-1])
    mixed = _merged(pd.concat(parts, ignore_index=True), len(chosen))
    # A level that nobody has in some draw has no column there, and its share is 0.
    spread = pd.concat(means).fillna(0).groupby(level=0).std().max() / len(chosen) ** 0.5
    mixed.attrs = {
        "method": "posterior",
        "parameter_draws": len(chosen),
        "effective_draws": float(np.minimum(effective, kept).sum()) if effective else None,
        "standard_errors": {str(name): float(error) for name, error in spread.items()},
        "coupling": model.couplings,
        "notes": notes,
    }
    return mixed


def flip_probability(record: FitRecord, model: Model, data: Any, seed: int) -> pd.DataFrame:
    """P(the decision differs in some other group | the row), and the same for each group."""
    model = model.reading(model.output_sources)
    table = as_table(data)
    everyone = read_observations(model, table)
    # Equal rows get equal answers, and cost no more than one.
    kind, _ = row_codes(np.hstack(list(everyone.values.values())))
    rows = np.unique(kind, return_index=True)[1]
    groups = population(model, [seed])
    sample = probe_noise(model.structure, seed=3)
    check_discrete(model, make_twins(model, groups, model.structure.run, sample, ()).decision)

    runs = _FLIP_RUNS if model.structure.vectorised else 2**15
    samples = int(np.clip(runs // (len(rows) * len(groups)), 64, 2**13))
    chosen = record.thinned(min(samples // 2, 128))
    theta, rng = record.stacked(chosen), np.random.default_rng(seed)
    certain = determined(model, everyone.values, len(table), model.sites.keys() - model.protected)
    copies = 1 if certain.all() else floor_power_of_two(max(samples // len(chosen), 1))
    step = max(_RUNS_AT_ONCE // (len(chosen) * copies * len(groups)) * 2, 1)
    mean, variance = np.empty((len(groups) + 1, len(rows))), np.empty(len(rows))
    with progress("Going through the people", len(rows)) as advance:
        for some in (slice(start, start + step) for start in range(0, len(rows), step)):
            own = take(everyone.values, rows[some])
            noise = infer_noise(model, own, rows[some], copies, rng, theta).noise
            kept = take(model.inputs_in(own), (slice(None), None))
            found = _flips(model, groups, noise, take(theta, (slice(None), None, None)), kept)
            mean[:, some] = found.mean(axis=1)
            variance[some] = found[0].var(axis=0) / max(len(chosen) - 1, 1)
            advance(step)

    columns = {"flip_probability": mean[0], "standard_error": np.sqrt(variance)}
    columns |= dict(zip(model.columns.row_names(groups.values), mean[1:], strict=True))
    frame = pd.DataFrame({name: own[kind] for name, own in columns.items()}, index=table.index)
    notes = [*record.diagnostics.problems, *assumption_notes(model, model.sites)]
    if everyone.unused:
        notes.append(f"The columns {quoted(everyone.unused)} are not sites, and were not used.")
    frame.attrs = {
        "parameter_draws": len(chosen),
        "draws": len(chosen) * copies,
        "coupling": model.couplings,
        "notes": notes,
    }
    return frame


def _each_draw(
    record: FitRecord, model: Model, chosen: list[tuple[int, int]], seed: int
) -> Iterator[tuple[Model, int]]:
    """The model at each draw, with a seed of its own so that errors average out."""
    seeds = np.random.default_rng(seed).integers(2**31, size=len(chosen)).tolist()
    with progress("Going through the posterior", len(chosen)) as advance:
        for where, own_seed in zip(chosen, seeds, strict=True):
            yield model.with_parameters(record.at(*where)), own_seed
            advance(1)


def _weighted_means(frame: pd.DataFrame) -> pd.DataFrame:
    """Each person's mean of each numeric column, and their chance of each label."""
    numbers = pd.get_dummies(frame.drop(columns=["_row", "_weight"]), prefix_sep="=").astype(float)
    return numbers.mul(frame["_weight"], axis=0).groupby(frame["_row"]).sum()


def _resampled(frame: pd.DataFrame, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """At most ``count`` rows for each person. Those who have no more keep their weights."""
    person, weights = frame["_row"].to_numpy(), frame["_weight"].to_numpy()
    sizes = np.bincount(person)
    many = np.flatnonzero(sizes > count)
    # A person's weights sum to 1, so theirs is the part of the running sum from their number.
    ranks = many[:, None] + (np.arange(count) + rng.random((len(many), 1))) / count
    last = sizes.cumsum()[many, None] - 1
    picked = np.clip(np.searchsorted(weights.cumsum(), ranks), last - sizes[many, None] + 1, last)
    fresh = np.bincount(picked.ravel(), minlength=len(frame)) / count
    fresh = np.where(sizes[person] > count, fresh, weights)
    return frame.assign(_weight=fresh)[fresh > 0]


def _merged(frame: pd.DataFrame, draws: int) -> pd.DataFrame:
    """One row for each outcome that a person may have had."""
    outcome = frame.groupby(
        [name for name in frame if name != "_weight"], sort=False, observed=True, dropna=False
    ).ngroup()
    first = frame[~outcome.duplicated()]
    weights = np.bincount(outcome, frame["_weight"])[outcome[first.index]] / draws
    return first.assign(_weight=weights).sort_values("_row", kind="stable", ignore_index=True)


def _flips(
    model: Model, groups: Groups, noise: np.ndarray, theta: Values, inputs: Values
) -> np.ndarray:
    """The share of copies that flip in any group, then in each: ``(group, draw, person)``."""
    # NaN leaves a person in their own group.
    do = {name: np.vstack([np.nan * own[:1], own]) for name, own in groups.values.items()}
    do = take(do, (slice(None), None, None, None))
    do |= {
        n: np.where(np.isnan(do[n]), own, do[n]) if n in do else own for n, own in inputs.items()
    }
    decisions = model.decide(
        model.score(model.structure.run(noise, do, model.output_sources, theta))
    )
    codes = symbols(decisions, model.output_rounding)
    differs = codes[1:] != codes[0]
    return np.concatenate([differs.any(axis=0, keepdims=True), differs]).mean(axis=3)

"""What particular people's rows say of their latents and counterfactuals, over the posterior.

The parameters keep the weights that the fit gave them. That is exact for people in the fitted
table. For anyone else, it leaves out what their one row would add to the fit.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, sqrt
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError, CausalExemptWarning, check_whole, warn
from causalexempt.inference.draws.record import FEWEST_DRAWS, FitRecord
from causalexempt.inference.likelihood.log_density import log_likelihoods
from causalexempt.inference.likelihood.observations import as_table, read_observations
from causalexempt.inference.likelihood.terms import by_density
from causalexempt.scm.counterfactuals.counterfactual import check_result_size, counterfactual
from causalexempt.scm.counterfactuals.factors import Cases, factorise
from causalexempt.scm.counterfactuals.integrals import Quadrature
from causalexempt.scm.counterfactuals.particles import determined, infer_noise
from causalexempt.scm.roles.actions import Action
from causalexempt.scm.roles.assumptions import assumption_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.twins import check_discrete, group_shares, make_twins
from causalexempt.scm.structure.structural import as_tensors, probe_noise
from causalexempt.scm.values.isolation import guarded
from causalexempt.scm.values.rounding import symbols
from causalexempt.scm.values.sites import ROW, Column, Values, count_draws, take
from causalexempt.scm.values.sobol import floor_power_of_two
from causalexempt.work import OutOfTime, deadline_in, shared_out, until

# These are limits on work and on memory. Each answer reports the error that they leave.
_LATENT_DRAWS = 64
_LATENT_COPIES = 16
_FLIP_RUNS = 2**21
_SLOW_FLIP_RUNS = 2**15
_MAX_CELLS = 2**28
_CELLS_AT_ONCE = 2**21
_RUNS_AT_ONCE = 2**17
# The error allowed in one person's log likelihood.
_ACCURACY = 1e-3
# Weights that are normalised over n effective draws have a bias of the order of 1 / n, which below
# this is several percent.
_FEW_PARTICLES = 12

#: Runs the model on some people's inferred noise. From an intervention and the wanted sites, it
#: gives their values ``(draw, person, copy, component)``.
Run = Callable[..., Values]
#: Some rows of the table, and the ``_moments`` of some columns in them.
RowMoments = tuple[np.ndarray, dict[Column, np.ndarray]]


@dataclass(frozen=True)
class PeopleQuery:
    """A fit, and how hard to work on a question about particular people."""

    record: FitRecord
    model: Model
    seed: int
    n_jobs: int | None
    most_draws: int = 2**31

    def places(self, count: int) -> list[tuple[int, int]]:
        return self.record.thinned(min(count, self.most_draws))

    def answer(
        self, question: Callable[..., pd.DataFrame], time_limit: float | None, *arguments: Any
    ) -> pd.DataFrame:
        """``question(self, *arguments)``, or that over a few draws if the time runs out."""
        end = deadline_in(time_limit)
        check_whole(self.seed, "seed")
        if end < np.inf:
            frame = question(replace(self, most_draws=FEWEST_DRAWS), *arguments)
            frame.attrs["notes"].append(
                "The time limit was reached, so only a few draws of the parameters were used."
            )
        with suppress(OutOfTime), until(end):
            frame = question(self, *arguments)
        frame.attrs["notes"][:0] = self.record.diagnostics.problems
        return frame

    def simulate(
        self,
        statistic: Callable[[Run, Values], Any],
        values: Values,
        rows: np.ndarray,
        theta: Values,
        copies: int,
        step: int,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Each batch of ``step`` rows, and a statistic of its people's ``Run`` and their inputs."""
        model = self.model
        step = max(step, 1)

        def simulate_batch(start: int) -> tuple[np.ndarray, Any]:
            batch = rows[start : start + step]
            known = take(values, batch)
            rng = np.random.default_rng([self.seed, start])
            noise = infer_noise(model, known, batch, copies, rng, theta).noise
            run = partial(model.structure.run, noise, theta=take(theta, np.s_[:, None, None]))
            return batch, statistic(run, take(model.inputs_in(known), np.s_[:, None]))

        starts = range(0, len(rows), step)
        return shared_out("Going through the people", simulate_batch, starts, self.n_jobs)


def counterfactuals(
    query: PeopleQuery, action: Action, observed: Any, num_samples: int
) -> pd.DataFrame:
    """Mix the counterfactuals of some draws, keeping about ``num_samples`` rows for a person."""
    model = query.model
    wanted = int(3 * num_samples**0.5)
    places = query.places(wanted)
    kept = ceil(num_samples / len(query.record.thinned(wanted)))
    particles = max(int(8 * num_samples**0.5), 2 * kept, 64)
    # Each draw has a seed of its own, so that errors average out.
    seeds = np.random.default_rng(query.seed).integers(2**31, size=len(places)).tolist()

    def at_draw(draw: int) -> tuple[pd.DataFrame, pd.DataFrame, float | None]:
        """The outcomes, each person's means, and the effective draws unless it is exact."""
        fixed = model.with_parameters(query.record.at(*places[draw]))
        # Each draw would say the same. It is said once, of the whole.
        with warnings.catch_warnings(action="ignore", category=CausalExemptWarning):
            frame = counterfactual(fixed, action, observed, particles, seeds[draw], _FEW_PARTICLES)
        effective = frame.attrs["effective_draws"]
        frame.attrs = {}
        numbers = pd.get_dummies(frame.drop(columns=["_row", "_weight"]), prefix_sep="=")
        means = numbers.astype(float).mul(frame["_weight"], axis=0).groupby(frame["_row"]).sum()
        if effective is not None:
            frame = _resampled(frame, kept, np.random.default_rng(seeds[draw]))
        check_result_size(frame.size * len(places))
        return frame, means, effective

    parts = shared_out("Going through the posterior", at_draw, range(len(places)), query.n_jobs)
    frames, means, sizes = zip(*parts, strict=True)
    effective = [size for size in sizes if size is not None]
    notes = assumption_notes(model, model.sites)
    if effective and np.median(effective) < _FEW_PARTICLES:
        notes.append(
            f"Few draws count for some rows: about {np.median(effective):.0f} for each "
            "draw of the parameters. Raise num_samples."
        )
        warn(notes[-1])
    # Equal outcomes of one person become one row.
    frame = pd.concat(frames, ignore_index=True)
    alike = frame.groupby([*frame.columns.drop("_weight")], sort=False, observed=True, dropna=False)
    frame["_weight"] = alike["_weight"].transform("sum") / len(places)
    frame = frame[alike.cumcount() == 0].sort_values("_row", kind="stable", ignore_index=True)
    # A level that nobody has in some draw has no column there, and its share is 0.
    errors = pd.concat(means).fillna(0).groupby(level=0).sem().max()
    frame.attrs = {
        "method": "posterior",
        "parameter_draws": len(places),
        "effective_draws": float(np.minimum(effective, kept).sum()) if effective else None,
        "standard_errors": errors.to_dict(),
        "coupling": model.couplings,
        "notes": notes,
    }
    return frame


def _resampled(frame: pd.DataFrame, most: int, rng: np.random.Generator) -> pd.DataFrame:
    """At most so many rows for each person. Those who have no more keep their weights."""
    person = frame["_row"].to_numpy()
    weights = frame["_weight"].to_numpy()
    sizes = np.bincount(person)
    crowded = np.flatnonzero(sizes > most)[:, None]
    # Each person's weights sum to 1, so those of person i span i to i + 1 of the running sum.
    ranks = crowded + (np.arange(most) + rng.random(crowded.shape)) / most
    ends = sizes.cumsum()[crowded]
    picked = weights.cumsum().searchsorted(ranks).clip(ends - sizes[crowded], ends - 1)
    shares = np.bincount(picked.ravel(), minlength=len(frame)) / most
    weights = np.where(sizes[person] > most, shares, weights)
    return frame.assign(_weight=weights)[weights > 0]


def flips(query: PeopleQuery, data: Any) -> pd.DataFrame:
    """P(the decision differs in some other group | the row), and the same for each group."""
    model = query.model.reading(query.model.output_sources)
    table = as_table(data)
    people = read_observations(model, table)
    # Equal rows get equal answers, and cost no more than one.
    rows, kind = people.distinct
    groups = group_shares(model, [query.seed])
    probe = probe_noise(model.structure, seed=3)
    check_discrete(model, make_twins(model, groups, model.structure.run, probe, ()).decision)

    runs = _FLIP_RUNS if model.structure.vectorised else _SLOW_FLIP_RUNS
    samples = int(np.clip(runs // (len(rows) * len(groups)), 64, 2**13))
    wanted = min(samples // 2, 128)
    places = query.places(wanted)
    copies = floor_power_of_two(max(samples // len(query.record.thinned(wanted)), 1))
    if determined(model, people.values, len(table), model.sites.keys() - model.protected).all():
        copies = 1
    draws = len(places) * copies

    def chances(run: Run, inputs: Values) -> np.ndarray:
        """The chance of any flip, its standard error, and the chance of one in each group."""
        every_group = inputs | take(groups.values, np.s_[:, None, None, None])
        person = model.score(run(inputs, model.output_sources))
        twins = model.score(run(every_group, model.output_sources))
        codes = symbols(model.decide(np.vstack([[person], twins])), model.output_rounding)
        differs = codes[1:] != codes[0]
        by_draw = differs.any(0).mean(-1)
        error = by_draw.std(0) / sqrt(max(len(places) - 1, 1))
        return np.vstack([by_draw.mean(0), error, differs.mean((1, 3))]).T

    theta = query.record.stacked(places)
    step = _RUNS_AT_ONCE // (draws * len(groups)) * 2
    batches = replace(query, model=model).simulate(
        chances, people.values, rows, theta, copies, step
    )
    names = ["flip_probability", "standard_error", *model.columns.row_names(groups.values)]
    frame = pd.DataFrame(np.vstack([figures for _, figures in batches])[kind], table.index, names)
    frame.attrs = {
        "parameter_draws": len(places),
        "draws": draws,
        "coupling": model.couplings,
        "notes": [*people.notes, *assumption_notes(model, model.sites)],
    }
    return frame


def latents(query: PeopleQuery, data: Any) -> pd.DataFrame:
    """The mean, spread and levels of each column that the rows leave unknown."""
    model = query.model
    table = as_table(data)
    values = read_observations(model, table).values
    unknown: dict[Column, np.ndarray] = {}
    for site in model.sites.values():
        cells = values.get(site.name, np.broadcast_to(np.nan, (len(table), site.size)))
        if site.latents and site.name != ROW and np.isnan(cells).any():
            unknown.update(zip(site.components, cells.T[:, None, None], strict=True))
    noise_width = _LATENT_COPIES * model.structure.noise_size
    levels = sum(model.sites[name].levels or 0 for name, _ in unknown)
    if len(table) * (levels + noise_width) > _MAX_CELLS:
        raise CausalExemptError(
            f"The latents of {len(table):,} people would take over {_MAX_CELLS:,} numbers "
            "to work out. Ask about fewer people at a time."
        )
    moments = {column: _moments(model, column, cells) for column, cells in unknown.items()}

    def fill_gaps(parts: Iterable[RowMoments]) -> None:
        for rows, estimates in parts:
            for column, estimate in estimates.items():
                gaps = np.isnan(moments[column][0, rows])
                moments[column][:, rows[gaps]] = estimate[:, gaps]

    def drawn_moments(run: Run, inputs: Values) -> dict[Column, np.ndarray]:
        drawn = run(inputs, {name for name, _ in unknown})
        weight = 1 / _LATENT_COPIES
        return {
            (name, index): _moments(model, (name, index), drawn[name][..., index].mT, weight)
            for name, index in unknown
        }

    places = query.places(_LATENT_DRAWS)
    theta = query.record.stacked(places)
    integrate = partial(_integrated_moments, model, values, theta)
    factors = factorise(by_density(model), values)
    for parts in shared_out("Inferring latents", integrate, factors, query.n_jobs):
        fill_gaps(parts)
    # What has no smooth density, or no observed site depends on, is drawn. That also finds the
    # fault in a row that is impossible.
    rows = np.flatnonzero(sum(np.isnan(squared_mean) for squared_mean, *_ in moments.values()))
    step = _CELLS_AT_ONCE // (_LATENT_DRAWS * noise_width)
    fill_gaps(query.simulate(drawn_moments, values, rows, theta, _LATENT_COPIES, step))

    columns = {}
    errors = {}
    for (name, index), (squared_mean, mean, square, *shares) in moments.items():
        label = model.sites[name].columns[index]
        columns[label] = mean
        columns[f"{label}_sd"] = np.sqrt((square - mean**2).clip(0))
        for level, share in zip(model.levels.get(name, range(len(shares))), shares, strict=False):
            columns[f"{label}={level}"] = share
        between_draws = np.max(squared_mean - mean**2, initial=0)
        errors[label] = sqrt(between_draws / len(places))
    frame = pd.DataFrame(columns, table.index)
    frame.attrs = {"parameter_draws": len(places), "simulation_error": errors, "notes": []}
    return frame


def _moments(model: Model, column: Column, values: np.ndarray, weights: Any = 1) -> np.ndarray:
    """``(moment, person)``, from weighted ``values[draw, point, person]``.

    Over the draws, they are the means of the squared mean, the mean, the mean square, and the
    share of each level.
    """
    site = model.sites[column[0]]
    functions = [values, values**2]
    if site.levels and site.levels > 2 and site.span == 1:
        functions += [values == level for level in range(site.levels)]
    by_draw = (np.stack(functions) * weights).sum(2)
    return np.vstack([by_draw[:1] ** 2, by_draw]).mean(1)


@guarded()
def _integrated_moments(
    model: Model, values: Values, draws: Values, cases: Cases
) -> list[RowMoments]:
    """Those of a factor's hidden columns, by quadrature."""
    if cases.factor.fault or not cases.factor.unknown:
        return []
    theta = as_tensors(draws)
    hidden = [column for column in cases.factor.hidden if model.sites[column[0]].latents]
    quadrature = _accurate(Quadrature.of(model, cases, values, {}))
    parts = []
    for integral in quadrature.integrals(count_draws(draws)):
        log_mass = integral.adapt(theta).flatten(1, 2)
        _, solved = integral.terms(theta, integral.points)
        sites = model.structure.simulate(solved.noise, solved.theta, solved.evidence, dict(hidden))
        weights = log_mass.softmax(1).numpy()
        rows, case = integral.rows
        moments = {}
        for name, index in hidden:
            joint = integral.joint({name: sites[name][..., index]})
            cells = joint.expand(-1, -1, len(quadrature.rule[0]), -1).flatten(1, 2).numpy()
            cells = np.where(weights > 0, cells, 0)
            moments[name, index] = _moments(model, (name, index), cells, weights)[:, case]
        parts.append((rows, moments))
    return parts


def _accurate(quadrature: Quadrature) -> Quadrature:
    """The first level above the coarsest that the next confirms, on up to 256 of the rows."""
    rows = np.unique(np.linspace(0, len(quadrature.cases.rows) - 1, 256, dtype=int))
    trial = replace(quadrature, cases=quadrature.cases.some(rows))
    previous = None
    while finer := trial.finer():
        current = torch.cat([log_likelihoods(part.adapt({}))[0] for part in finer.integrals()])
        if previous is not None and not (abs(current - previous) > _ACCURACY).any():
            break
        trial = finer
        previous = current
    return replace(quadrature, level=trial.level)

"""Each person's posterior over their noise, as equally weighted draws.

Each factor is resampled on its own, since weights that multiplied would soon leave few draws.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from math import pi

import numpy as np
import torch
from scipy.special import logit, ndtri

from causalexempt.errors import CausalExemptError
from causalexempt.scm.counterfactuals.evidence import impossible
from causalexempt.scm.counterfactuals.factors import Cases, factorise
from causalexempt.scm.counterfactuals.integrals import Integral, Quadrature, or_impossible
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.abduction import CHOICE, AbductionPlan, plan_abduction
from causalexempt.scm.structure.equations import log_normal
from causalexempt.scm.structure.structural import as_tensors, batches, random_noise
from causalexempt.scm.values.rounding import row_codes
from causalexempt.scm.values.sites import ROW, Column, Values, count_draws, noise_rows, only, take
from causalexempt.scm.values.sobol import (
    as_noise,
    as_uniform,
    ceil_power_of_two,
    resample,
    shifted,
    sobol,
)

# Only limits on memory and work.
_CELLS_AT_ONCE = 2**18
_MOST_PROPOSALS = 2**14
# Proposals are logistic with variance 1. The tails cover a posterior that is not quite normal.
_LOGISTIC_SCALE = 3**0.5 / pi


@dataclass(frozen=True)
class Particles:
    """Draws ``(row, draw of the parameters, person, copy)`` of the noise.

    Attributes
    ----------
    effective
        For each person, how many independent draws their copies are worth.
    """

    noise: np.ndarray
    effective: np.ndarray


def infer_noise(
    model: Model,
    values: Values,
    rows: np.ndarray,
    copies: int,
    rng: np.random.Generator,
    theta: Values | None = None,
) -> Particles:
    """Abduction for the people whose ``values`` these are. ``rows`` names them in errors.

    ``theta`` holds draws of the parameters along a first axis.
    """
    theta = theta or {}
    draws = count_draws(theta)
    # A second set of dimensions ranks the proposals, as evenly as the first spreads the noise.
    net = sobol(2 * model.structure.noise_size, copies, [int(rng.integers(2**31))])
    spread, rankings = np.split(net, 2)
    noise = as_noise(shifted(spread, (draws, len(rows)), rng))
    # A copy, since what is drawn for the hidden columns is written into it.
    evidence = {name: value[None, :, None].copy() for name, value in values.items()}
    effective = np.full(len(rows), float(copies))
    for cases in _with_point_masses_apart(model, values):
        if not (cases.factor.unknown or cases.factor.checked):
            continue
        ranking = rankings[min(noise_rows(cases.factor.unknown), default=0)]
        for people, drawn, worth in _resampled(model, cases, theta, draws, ranking, rng, rows):
            effective[people] = np.minimum(effective[people], worth)
            for key, picked in drawn.items():
                if isinstance(key, int):
                    noise[key][:, people] = picked
                    continue
                # A hidden discrete column becomes evidence, and is inverted with the rest.
                name, index = key
                known = evidence.get(name, np.nan)
                shape = (*noise.shape[1:], model.sites[name].size)
                if np.shape(known) != shape:
                    evidence[name] = np.full(shape, known)
                evidence[name][..., index][:, people] = picked
    sites = (model.sites[name] for name in evidence)
    plan = AbductionPlan(
        [column for site in sites if site.invertible for column in site.components]
    )
    by_draw = take(theta, np.s_[:, None, None])
    inverted, weights = model.structure.condition(evidence, noise, plan, by_draw)
    for name, weight in weights.items():
        unmet = np.isneginf(weight).any(axis=(0, 2))
        if unmet.any():
            raise impossible(rows[unmet][0], name)
    for row in inverted:
        noise[row] = inverted[row]
    return Particles(noise, effective)


def determined(model: Model, values: Values, people: int, moved: Collection[str]) -> np.ndarray:
    """Whether each person's row fixes all noise that could show when ``moved`` sites change."""
    known = np.ones((people, model.structure.noise_size), bool)
    known[:, noise_rows(model.structure.latents)] = False
    if model.inputs:
        known[:, model.sites[ROW].rows] = True
    for cases in factorise(model, values):
        if not cases.factor.plan.non_monotone:
            known[cases.rows[:, None], list(cases.factor.plan.determined_rows)] = True
    for name in values:
        site = model.sites[name]
        if site.latents and (site.discrete or site.mixed) and name in moved:
            return np.zeros(people, bool)
        if site.invertible and site.span == 1:
            # A gap in a leaf has no factor of its own.
            known[:, site.rows] &= ~np.isnan(values[name]).repeat(len(site.latents[0].rows), axis=1)
    return np.asarray(known.all(axis=1))


def _resampled(
    model: Model,
    cases: Cases,
    parameters: Values,
    draws: int,
    ranking: np.ndarray,
    rng: np.random.Generator,
    names: np.ndarray,
) -> Iterator[tuple[np.ndarray, dict, np.ndarray]]:
    """Sampling-importance-resampling of one factor's latents, a batch of people at a time.

    It yields the people, their draws of each row of the noise and of each hidden discrete column,
    and their effective sample sizes. People for whom no proposal from the prior was possible are
    tried again with more.
    """
    theta = as_tensors(parameters)
    factor = cases.factor
    quadrature = Quadrature(model, cases)
    adaptive = not factor.fault and quadrature.within_limits and all(quadrature.levels)
    cells = len(ranking)
    if adaptive:
        settings = quadrature.settings
        count = max(2 * cells // settings, 16)
        cells = max(cells, quadrature.width)
    else:
        # With no smooth density to adapt to, all that is unknown is proposed from its prior.
        rows = noise_rows(factor.unknown)
        if len(factor.plan.cases) > 1:
            rows.append(CHOICE)
        cases = replace(cases, factor=replace(factor, summed=(), integrated=rows))
        settings = 1
        count = max(cells, 64)
    count = ceil_power_of_two(count) if cases.factor.integrated else 1
    pending = list(range(len(cases.rows)))
    while pending:
        step = _CELLS_AT_ONCE // (draws * max(settings * count, cells))
        queue = batches(np.array(pending), step)
        pending = []
        for places in queue:
            integral = Integral(Quadrature(model, cases.some(places)), slice(0, len(places)))
            shape = (draws, len(places))
            uniform = _uniform_points(len(cases.factor.integrated), shape, count, rng)
            if adaptive:
                integral.adapt(theta, 0.1)
                standard = torch.tensor(_LOGISTIC_SCALE * logit(uniform))
                points, volume = integral.location_scale.place(standard)
                proposal = np.log(uniform * (1 - uniform) / _LOGISTIC_SCALE).sum(-1)
                ratios = [log_normal(points).sum(-1) + volume - torch.tensor(proposal)]
            else:
                points = torch.tensor(ndtri(uniform))
                ratios = []
            with torch.no_grad():
                terms, solved = integral.terms(theta, points)
            grid = (draws, settings, count, len(places))
            log_mass = or_impossible(integral.joint(terms, *ratios)).expand(grid).flatten(1, 2).mT
            dead = ~log_mass.isfinite().any(-1).all(0).numpy()
            if dead.any() and (adaptive or count == 1 or count >= _MOST_PROPOSALS):
                row, site = integral.culprit(theta, points, int(dead.argmax()))
                raise impossible(names[row], site, 0 if adaptive else count)
            pending.extend(places[dead])
            ranks = as_uniform(shifted(ranking[None], shape, rng)[0])
            picks = resample(log_mass, torch.tensor(ranks))
            offered: dict = {**solved.noise, **integral.summed}
            drawn = {
                key: proposed.expand(grid).flatten(1, 2).mT.gather(-1, picks).numpy()
                for key, proposed in offered.items()
                if key != CHOICE
            }
            # Settings are all listed, so only sampled points can be too few.
            worth = 1 / log_mass.softmax(-1).square().sum(-1).amax(0).numpy()
            yield cases.rows[places], drawn, np.where(dead | (count == 1), np.inf, worth)
        count *= 16


def _uniform_points(
    dimensions: int, shape: tuple[int, int], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Quasi-random points ``(draw, 1, point, person, dimension)``, for ``(draws, people)``."""
    net = sobol(dimensions, count, [int(rng.integers(2**31))])
    # In order along one dimension, so that even ranks pick evenly spread points.
    others = net[1:, net[:1].sum(axis=0).argsort()]
    first = (np.arange(count) + rng.random((len(net[:1]), *shape, 1))) / count
    points = np.vstack([first, as_uniform(shifted(others, shape, rng))])
    return points.transpose(1, 3, 2, 0)[:, None].clip(1e-15, 1 - 1e-15)


def _with_point_masses_apart(model: Model, values: Values) -> Iterator[Cases]:
    """The factors, with a separate plan for rows whose values are point masses.

    A value on a flat part of its mechanism has a probability and not a density, so it is checked
    and not solved for.
    """
    for cases in factorise(model, values):
        factor = cases.factor
        if not factor.plan.non_monotone:
            yield cases
            continue
        known = only(take(values, cases.rows), factor.inputs)
        kind, patterns = row_codes(_on_point_mass(model, factor.plan.non_monotone, known))
        for index, pattern in enumerate(patterns):
            plan = factor.plan
            if flat := list(compress(plan.non_monotone, pattern)):
                smooth = [column for column in factor.targets if column not in flat]
                plan = plan_abduction(
                    model.structure, smooth, model.structure.latents, factor.inputs
                )
            if plan.unsolvable:
                raise CausalExemptError(
                    f"The mechanism of {plan.unsolvable[0][0]!r} cannot be inverted: too many "
                    "values of its noise give the same result. Observe its inputs instead, or "
                    "leave it out."
                )
            yield replace(cases, factor=replace(factor, plan=plan)).some(
                np.flatnonzero(kind == index)
            )


def _on_point_mass(model: Model, columns: Sequence[Column], known: Values) -> np.ndarray:
    """``(person, column)``: whether the observed value has a probability.

    It has if several draws of the noise give it. That also finds a point mass whose place is the
    person's own, as in min(claim, their limit).
    """
    table = np.column_stack([known[name][:, index] for name, index in columns])
    rng = np.random.default_rng(4)
    probe = random_noise(model.structure, 512 if model.structure.vectorised else 64, rng)
    # A cap or a floor may lie far out, so as many draws again are spread evenly into the tails.
    probe = np.hstack([probe, rng.uniform(-4, 4, probe.shape)])
    flags = []
    for people in batches(np.arange(len(table)), _CELLS_AT_ONCE // probe.shape[1]):
        drawn = model.structure.natural(probe, take(known, people[:, None]), columns)
        wanted = table[people, None]
        hits = abs(drawn - wanted) <= model.rounding_of(columns).tolerance(wanted)
        flags.append(hits.sum(axis=1) > 1)
    return np.vstack(flags)

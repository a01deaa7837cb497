"""Each person's posterior over their noise, as equally weighted draws.

Each factor is resampled on its own, since weights that multiplied would soon leave few draws.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from math import log, pi, prod

import numpy as np
import torch
from scipy.special import logit, ndtri
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.scm.counterfactuals.evidence import impossible
from causalexempt.scm.counterfactuals.factors import Cases, factorise
from causalexempt.scm.counterfactuals.integrals import Integral, Quadrature, or_impossible
from causalexempt.scm.couplings.rows import ROW
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.abduction import AbductionPlan, plan_abduction
from causalexempt.scm.structure.equations import CHOICE, log_normal
from causalexempt.scm.structure.probes import probe_noise
from causalexempt.scm.structure.structural import Tensors
from causalexempt.scm.values.sites import Values, noise_rows, only, take
from causalexempt.scm.values.sobol import (
    as_noise,
    as_uniform,
    ceil_power_of_two,
    resample,
    shifted,
    sobol,
)
from causalexempt.scm.values.symbols import row_codes

_CELLS_AT_ONCE = 2**18
_FEWEST_PROPOSALS, _MOST_PROPOSALS = 16, 2**14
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
    structure, theta = model.structure, theta or {}
    grid = (max(map(len, theta.values()), default=1), len(rows), copies)
    # A second set of dimensions ranks the proposals, as evenly as the first spreads the noise.
    net = sobol(2 * structure.noise_size, copies, [int(rng.integers(2**31))])
    noise = as_noise(shifted(net[: structure.noise_size], grid[:2], rng))
    evidence = {name: own[None, :, None] for name, own in values.items()}
    effective = np.full(len(rows), float(copies))
    draws = {name: torch.tensor(own) for name, own in theta.items()}
    for cases in _with_point_masses_apart(model, factorise(model, values), values):
        factor = cases.factor
        if not factor.unknown and not factor.checked:
            continue
        ranking = (
            net[structure.noise_size + factor.unknown[0].rows.start] if factor.unknown else net[0]
        )
        for people, found, effective_size in _resampled(model, cases, draws, ranking, rng, rows):
            effective[people] = np.minimum(effective[people], effective_size)
            for key, own in found.items():
                if isinstance(key, int):
                    noise[key][:, people] = own
                else:
                    known = evidence.get(key[0], np.full(model.sites[key[0]].size, np.nan))
                    if known.shape[:-1] != grid:
                        evidence[key[0]] = np.array(
                            np.broadcast_to(known, (*grid, known.shape[-1]))
                        )
                    evidence[key[0]][..., key[1]][:, people] = own
    drawn = (model.sites[name] for name in evidence if model.sites[name].invertible)
    plan = AbductionPlan(tuple(column for site in drawn for column in site.components))
    spread = {name: own[:, None, None] for name, own in theta.items()}
    inverted, weights = structure.condition(evidence, noise, plan, spread)
    for name, weight in weights.items():
        if (unmet := (weight == -np.inf).any(axis=(0, 2))).any():
            raise impossible(int(rows[unmet.argmax()]), name)
    for row, own in inverted.items():
        noise[row] = own
    return Particles(noise, effective)


def determined(model: Model, values: Values, people: int, moved: Collection[str]) -> np.ndarray:
    """Whether each person's row fixes all noise that could show when ``moved`` sites change."""
    known = np.zeros((people, model.structure.noise_size), bool)
    if model.inputs:
        known[:, model.sites[ROW].rows] = True
    for cases in factorise(model, values):
        if not cases.factor.plan.non_monotone:
            known[cases.rows[:, None], sorted(cases.factor.plan.determined_rows)] = True
    for site in (model.sites[name] for name in values if model.sites[name].latents):
        if (site.discrete or site.mixed) and site.name in moved:
            return np.zeros(people, bool)
        if site.invertible and site.span == 1:
            # A gap in a leaf has no factor of its own.
            gaps = np.isnan(values[site.name]).repeat(len(site.latents[0].rows), axis=1)
            known[:, site.rows] &= ~gaps
    return np.asarray(known.all(axis=1))


def _resampled(
    model: Model,
    cases: Cases,
    theta: Tensors,
    ranking: np.ndarray,
    rng: np.random.Generator,
    names: np.ndarray,
) -> Iterator[tuple[np.ndarray, dict, np.ndarray]]:
    """Sampling-importance-resampling of one factor's latents, a batch of people at a time.

    It yields the people, their draws of each row of the noise and of each hidden discrete column,
    and their effective sample sizes. People for whom no proposal from the prior was possible are
    tried again with more.
    """
    factor, quadrature = cases.factor, Quadrature(model, cases)
    adaptive = not factor.fault and quadrature.within_limits and not quadrature.unbounded
    if not adaptive:
        # With no smooth density to adapt to, all that is unknown is proposed from its prior.
        rows = [*noise_rows(factor.unknown), *([CHOICE] if len(factor.plan.cases) > 1 else [])]
        cases = replace(cases, factor=replace(factor, summed=(), integrated=tuple(rows)))
    draws, settings = max(map(len, theta.values()), default=1), prod(Quadrature(model, cases).sizes)
    count = (
        max(2 * len(ranking) // settings, _FEWEST_PROPOSALS) if adaptive else max(len(ranking), 64)
    )
    count = ceil_power_of_two(count) if cases.factor.integrated else 1
    pending = np.arange(len(cases.rows))
    while pending.size:
        width = draws * max(settings * count, len(ranking), quadrature.width if adaptive else 0)
        step, missed = max(_CELLS_AT_ONCE // width, 1), []
        for places in np.split(pending, range(step, len(pending), step)):
            integral = Integral(Quadrature(model, cases.some(places)), slice(0, len(places)))
            points, extra = _proposals(integral, theta, count, adaptive, rng)
            with torch.no_grad():
                terms, given = integral.terms(theta, points)
            log_mass = or_impossible(integral.joint(terms, extra))
            grid = (draws, settings, count, len(places))
            log_mass = log_mass.expand(grid).flatten(1, 2).mT
            if (dead := ~log_mass.isfinite().any(-1).all(0).numpy()).any():
                if adaptive or count == 1 or count >= _MOST_PROPOSALS:
                    row, site = integral.culprit(theta, points, int(dead.argmax()))
                    raise impossible(int(names[row]), site, None if adaptive else count)
                missed.append(places[dead])
            ranks = as_uniform(shifted(ranking[None], (draws, len(places)), rng)[0])
            picks = resample(log_mass, torch.tensor(ranks))
            offered: dict = {row: own for row, own in given.noise.items() if row != CHOICE}
            for name, index in factor.hidden if adaptive else ():
                if model.sites[name].discrete and model.sites[name].latents:
                    offered[name, index] = integral.forced[name][..., index]
            found = {
                key: own.expand(grid).flatten(1, 2).mT.gather(-1, picks).numpy()
                for key, own in offered.items()
            }
            # Settings are all listed, so only sampled points can be too few.
            effective_size = 1 / log_mass.softmax(-1).square().sum(-1).amax(0).numpy()
            yield cases.rows[places], found, np.where(dead | (count == 1), np.inf, effective_size)
        pending, count = np.concatenate([pending[:0], *missed]), 16 * count


def _proposals(
    integral: Integral, theta: Tensors, count: int, adaptive: bool, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Each person's own quasi-random proposals, and the log ratio of prior to proposal density."""
    net = sobol(integral.quadrature.dimensions, count, [int(rng.integers(2**31))])
    draws = max(map(len, theta.values()), default=1)
    # In order along one dimension, so that even ranks pick evenly spread points.
    others, shape = net[1:, net[:1].sum(axis=0).argsort()], (draws, len(integral.table))
    first = (np.arange(count) + rng.random((len(net[:1]), *shape, 1))) / count
    ranks = np.concatenate([first, as_uniform(shifted(others, shape, rng))])
    ranks = ranks.transpose(1, 3, 2, 0)[:, None].clip(1e-15, 1 - 1e-15)
    if not adaptive:
        return torch.tensor(ndtri(ranks)), torch.zeros((), dtype=torch.float64)
    integral.adapt(theta, 0.1)
    placed, volume = integral.location_scale.place(torch.tensor(_LOGISTIC_SCALE * logit(ranks)))
    density = np.log(ranks * (1 - ranks)).sum(-1) - len(net) * log(_LOGISTIC_SCALE)
    return placed, log_normal(placed).sum(-1) + volume - torch.tensor(density)


def _with_point_masses_apart(model: Model, factors: list[Cases], values: Values) -> Iterator[Cases]:
    """The factors, with a separate plan for rows whose values are point masses.

    A value on a flat part of its mechanism has a probability and not a density, so it is checked
    and not solved for.
    """
    for cases in factors:
        factor, plan = cases.factor, cases.factor.plan
        on_point_mass = np.zeros((len(cases.rows), len(plan.non_monotone)), bool)
        for position, (name, index) in enumerate(plan.non_monotone):
            on_point_mass[:, position] = np.isin(
                values[name][cases.rows, index], plan.point_masses[name, index]
            )
        if plan.non_monotone:
            on_point_mass |= _met_by_chance(
                model, plan, only(take(values, cases.rows), factor.inputs)
            )
        kind, flags = row_codes(on_point_mass)
        for which, flag in enumerate(flags):
            own = plan
            if flat := [
                column for column, is_flat in zip(plan.non_monotone, flag, strict=True) if is_flat
            ]:
                smooth = [column for column in factor.targets if column not in flat]
                free = model.structure.latents
                own = plan_abduction(model.structure, smooth, free, factor.inputs)
            if own.unsolvable:
                raise CausalExemptError(
                    f"The mechanism of {own.unsolvable[0][0]!r} cannot be inverted: too many "
                    "values of its noise give the same result. Observe its inputs instead, or "
                    "leave it out."
                )
            yield replace(cases, factor=replace(factor, plan=own)).some(
                np.flatnonzero(kind == which)
            )


def _met_by_chance(model: Model, plan: AbductionPlan, known: Values) -> np.ndarray:
    """``(person, non-monotone column)``: whether several prior draws give the observed value.

    That finds a point mass whose place is the person's own, as in min(claim, their limit).
    """
    probe = probe_noise(model.structure, seed=4)
    rounding, met = model.rounding_of(plan.non_monotone), []
    seen = np.stack([known[name][:, None, index] for name, index in plan.non_monotone], -1)
    step = _CELLS_AT_ONCE // probe.shape[1] + 1
    for some in (slice(start, start + step) for start in range(0, len(seen), step)):
        found = model.structure.natural(probe, take(known, (some, None)), plan.non_monotone)
        met.append((np.abs(found - seen[some]) <= rounding.tolerance(seen[some])).sum(axis=1) > 1)
    return np.concatenate(met)

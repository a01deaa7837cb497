"""Draws of what is hidden behind each row, at given parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from causalexempt.inference.likelihood.dependence import columns_of, span
from causalexempt.inference.likelihood.factors import Cases, factorise
from causalexempt.inference.likelihood.integrals import Integral, Layout, or_impossible
from causalexempt.inference.observations import Observations
from causalexempt.inference.requirements import impossible_row
from causalexempt.scm.abduction import Plan
from causalexempt.scm.equations import Column, take
from causalexempt.scm.evidence import Evidence
from causalexempt.scm.model import Model
from causalexempt.scm.particles import posterior_particles
from causalexempt.scm.program import Values, guarded
from causalexempt.scm.sobol import as_noise, sobol

# The error allowed in one person's log likelihood.
_ACCURACY = 1e-3


def draw_noise(model: Model, observations: Observations, copies: int, seed: int) -> np.ndarray:
    """Equally weighted draws ``(noise row, person * copy)`` of each person's noise."""
    program, rng = model.program, np.random.default_rng([seed, 7])
    factors = factorise(model, observations.values)
    if any(cases.factor.fault for cases in factors):
        return _resampled_particles(model, observations, copies, rng)
    people = np.repeat(np.arange(len(observations)), copies)
    forced = take(observations.values, people)
    with guarded():
        for integral, log_mass in adapted(model, observations.values, factors):
            _draw_hidden(integral, log_mass, forced, copies, rng)
    noise = rng.standard_normal((program.noise_size, len(people)))
    drawn = [model.sites[name] for name in forced if model.sites[name].latents]
    explained = noise.copy()
    columns = tuple(column for site in drawn for column in columns_of(site))
    # A site with nothing known of it keeps its prior noise, and is never an ancestor of the rest.
    Plan(program, columns, None, (), (), (), {}).weigh(explained, forced)
    for site in drawn:
        known = ~np.isnan(forced[site.name][:, :: span(site)])
        rows = known.T.repeat(len(site.latents[0].rows), axis=0)
        noise[site.rows] = np.where(rows, explained[site.rows], noise[site.rows])
    return noise


def adapted(
    model: Model, values: Values, factors: Sequence[Cases]
) -> Iterator[tuple[Integral, Tensor]]:
    """Each factor's integrals, centred, at an order that a finer one confirms on some cases."""
    parameters = model.program.parameters
    for cases in factors:
        some = np.unique(np.linspace(0, len(cases.table) - 1, 256).astype(np.intp))
        trial = Layout(
            model, Cases(cases.factor, cases.table[some], cases.rows, cases.case), values, 0
        )
        last = None
        while finer := trial.finer():
            now = torch.cat([i.adapt(parameters).logsumexp(0) for i in finer.integrals(parameters)])
            if last is not None and not ((now - last).abs() > _ACCURACY).any():
                break
            trial, last = finer, now
        for integral in Layout(model, cases, values, trial.level).integrals(parameters):
            log_mass = integral.adapt(parameters)
            if (dead := ~log_mass.amax(0).isfinite().numpy()).any():
                raise impossible_row(integral, parameters, dead)
            yield integral, log_mass


def own_rows(integral: Integral) -> tuple[np.ndarray, np.ndarray]:
    """The rows that an integral covers, and each one's case within it."""
    cases, stretch = integral.layout.cases, integral.stretch
    own = (cases.case >= stretch.start) & (cases.case < stretch.stop)
    return cases.rows[own], cases.case[own] - stretch.start


def hidden_columns(integral: Integral) -> list[Column]:
    masks = integral.inversion.integrand.hidden
    return [(name, int(index)) for name, mask in masks.items() for index in np.flatnonzero(mask)]


def _draw_hidden(
    integral: Integral, log_mass: Tensor, forced: Values, copies: int, rng: np.random.Generator
) -> None:
    """Fill ``forced`` with draws of the factor's hidden columns, by importance resampling."""
    layout, (rows, case) = integral.layout, own_rows(integral)
    if not layout.cases.factor.hidden:
        return
    parameters, sites = layout.model.program.parameters, layout.model.sites
    points, roots = integral.points, integral.roots
    # Each round offers every case new proposals, from which some of its draws are taken.
    wanted = np.repeat(case, copies)
    slots = (rows[:, None] * copies + np.arange(copies)).ravel()
    order = np.argsort(wanted, kind="stable")
    rank = np.empty(len(wanted), np.intp)
    rank[order] = np.arange(len(wanted)) - np.searchsorted(wanted[order], wanted[order])
    offered = int(
        np.clip(2**21 // log_mass.numel() * len(layout.nodes), 2 * len(layout.nodes), None)
    )
    offered = min(offered, max(4 * len(layout.nodes), 32, 4 * (int(rank.max()) + 1)))
    rounds = rank // max(offered // 2, 1) % 8 if layout.dimensions else np.zeros_like(rank)
    for turn in range(rounds.max() + 1):
        if layout.dimensions:
            nodes, log_density = _proposals(offered, log_mass.shape[1], layout.dimensions, rng)
            points, volume = integral.spread(nodes)
            roots = integral.solve(parameters, points, integral.inversion.origin(points))
            joint = integral.inversion.log_joint(parameters, points, roots)
            log_mass = or_impossible(joint + (volume - log_density).flatten(0, 1))
        now = np.flatnonzero(rounds == turn)
        running = log_mass.softmax(0).nan_to_num(1 / len(log_mass)).cumsum(0).T.numpy()
        running = running / running[:, -1:] + np.arange(len(running))[:, None]
        picks = np.searchsorted(
            running.ravel(), wanted[now] + rng.uniform(1e-9, 1 - 1e-9, len(now))
        )
        values = integral.inversion.values(parameters, points, roots)
        for name, index in hidden_columns(integral):
            blank = np.full((len(next(iter(forced.values()))), sites[name].size), np.nan)
            found = values[name][..., index].numpy()[picks % len(points), wanted[now]]
            forced.setdefault(name, blank)[slots[now], index] = found


def _proposals(
    count: int, cases: int, dimensions: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Evenly spread normal nodes, a quarter of them wider to cover tails, and their log density."""
    wide = count // 4
    shifts = rng.integers(2**30, size=(dimensions, 1, cases), dtype=np.int32)
    net = sobol(dimensions, count, [int(rng.integers(2**31))])
    nodes = as_noise(net[:, :, None] ^ shifts).transpose(1, 2, 0)
    nodes[:wide] *= 2
    squares = (nodes**2).sum(-1)
    log_density = np.logaddexp(
        np.log(count - wide) - squares / 2, np.log(wide) - squares / 8 - dimensions * np.log(2)
    )
    return torch.tensor(nodes), torch.tensor(log_density)


def _resampled_particles(
    model: Model, observations: Observations, copies: int, rng: np.random.Generator
) -> np.ndarray:
    """For evidence with no smooth density, such as a threshold: weigh draws from the prior."""
    evidence = Evidence(observations.values, {}, np.arange(len(observations)))
    noise = np.empty((model.program.noise_size, len(observations), copies))
    draws, seed = max(1024, 4 * copies), int(rng.integers(2**31))
    for found in posterior_particles(model, evidence, model.sites, draws, seed):
        people = len(found.weights)
        running = found.weights.cumsum(1) + np.arange(people)[:, None]
        ranks = np.arange(people)[:, None] + rng.uniform(1e-9, 1 - 1e-9, (people, copies))
        noise[:, found.evidence.rows] = found.noise[:, np.searchsorted(running.ravel(), ranks)]
    return noise.reshape(len(noise), -1)

"""Simulated people with the two kinds of twin that bound M*_NE. docs/training.md has the proof."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalexempt.audits.draws import Draws
from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling.critical import label_codes
from causalexempt.audits.sampling.estimators import BlockSizes, outer_points
from causalexempt.audits.sampling.grid import SampleGrid
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan, run_pilot
from causalexempt.audits.sampling.replicate import REPLICATES, Replicate, Stream
from causalexempt.audits.sampling.targets import SUPPORT_DIMENSION, pick_by_weight, target_support
from causalexempt.inference.draws.record import FitRecord
from causalexempt.scm.roles.twins import population
from causalexempt.scm.values.sites import Column, noise_rows
from causalexempt.scm.values.sobol import as_noise

_MOST_RUNS = 2**19
_RUNS_AT_ONCE = 2**17


@dataclass(frozen=True)
class TwinSets:
    """Each person's twins: ``features[person, draw, group, column]``, ``weights[person, group]``.

    There is a second draw where one group can hold several twins of a person.
    """

    features: np.ndarray
    weights: np.ndarray


def simulate(query: CausalQuery, record: FitRecord | None, people: int) -> list[TwinSets]:
    """Sets of twins who share their latents and, if the group reaches X_c, sets who share X_c.

    The people of each kind come in ``REPLICATES`` equal parts, each from its own Sobol scramble.
    """
    pilot = run_pilot(query)
    plan = pilot.plan(u for u in pilot.latents if any(u in own for own in pilot.behind.values()))
    draws = Draws.of(record, REPLICATES).draws
    same, matched = [], []
    for index in range(REPLICATES):
        own = replace(pilot, query=query.at(draws[index % len(draws)]))
        replicate, count = Replicate(query.seed, index), max(people // REPLICATES, 1)
        same.append(_same_latents(own, count, replicate))
        # Otherwise M*_NE is the total bias, and the first kind gives just that.
        if pilot.reached_by_groups:
            matched.append(_same_critical(own, own.adopt(plan), count, replicate))
    return [_shortened(_joined(parts)) for parts in (same, matched) if parts]


def _same_latents(pilot: PilotRun, count: int, replicate: Replicate) -> TwinSets:
    groups, rows = population(pilot.model, replicate.seed), noise_rows(pilot.latents)
    noise = as_noise(outer_points(pilot, count, replicate)[rows])
    people = SampleGrid(pilot.model, (count, len(groups))).with_noise(rows, noise)
    people = people.with_do(groups.assign(np.arange(len(groups))[None]))
    return TwinSets(
        np.stack(people.columns(_columns(pilot)), -1)[:, None], np.tile(groups.shares, (count, 1))
    )


def _same_critical(pilot: PilotRun, plan: SplitPlan, count: int, replicate: Replicate) -> TwinSets:
    """Twins keep X_c and U_b. Their group and U_a are drawn given X_c."""
    groups, sizes = population(pilot.model, replicate.seed), BlockSizes.at(pilot, plan, 2)
    support_size, rng = (
        sizes.support_size * len(groups),
        np.random.default_rng(replicate.stream(Stream.TRAINING_TWINS)),
    )
    u_b_rows = noise_rows(u for u in pilot.latents if u not in plan.u_a)
    points = outer_points(pilot, min(count, max(_MOST_RUNS // support_size, 16)), replicate)
    parts, step = [], max(_RUNS_AT_ONCE // support_size, 1)
    for start in range(0, points.shape[1], step):
        some = points[:, start : start + step]
        targets = target_support(
            pilot, plan, groups, some, sizes.support_size, sizes.binning(replicate), replicate
        )
        labels = label_codes(targets.people, plan, sizes.binning(replicate))
        person = pick_by_weight(targets.weights, some[SUPPORT_DIMENSION])
        alike = labels == np.take_along_axis(labels, person[:, None], 1)
        weights = (targets.weights * alike).reshape(len(person), len(groups), -1)
        picked = _two_draws(weights, rng, listed=plan.listed is not None)
        columns = targets.people.with_noise(u_b_rows, as_noise(some[u_b_rows])).columns(
            _columns(pilot)
        )
        features = np.stack(columns, -1).reshape(*weights.shape, -1)
        shares = weights.sum(2) / np.maximum(weights.sum((1, 2)), 1e-300)[:, None]
        chosen = np.take_along_axis(features, picked[..., None], 2)
        parts.append(TwinSets(chosen.swapaxes(1, 2), shares))
    return _joined(parts)


def _two_draws(weights: np.ndarray, rng: np.random.Generator, listed: bool) -> np.ndarray:
    """Two places along the last axis, by weight."""

    def draw(chances: np.ndarray) -> np.ndarray:
        return (chances / rng.exponential(size=chances.shape)).argmax(-1, keepdims=True)

    first = draw(weights)
    # Sampled support points stand for a continuum, in which two draws never coincide.
    rest = weights if listed else weights * (np.arange(weights.shape[-1]) != first)
    return np.concatenate([first, np.where(rest.any(-1, keepdims=True), draw(rest), first)], -1)


def _joined(parts: Sequence[TwinSets]) -> TwinSets:
    features = np.concatenate([part.features for part in parts])
    return TwinSets(features, np.concatenate([part.weights for part in parts]))


def _shortened(twin_sets: TwinSets) -> TwinSets:
    single = np.array_equal(twin_sets.features[:, 0], twin_sets.features[:, -1])
    return replace(twin_sets, features=twin_sets.features[:, :1]) if single else twin_sets


def _columns(pilot: PilotRun) -> list[Column]:
    sites = pilot.model.sites
    return [(name, index) for name in pilot.model.features for index in range(sites[name].size)]

"""Means over a model's people: listed or simulated, in each draw of the parameters.

A posterior is simulated accurately at one central draw. Every other draw adds its change from
there, on common random numbers.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalexempt.audits.draws import Batch, Draws, at_each, unseen_tails
from causalexempt.audits.request import Request
from causalexempt.clock import OutOfTime, until
from causalexempt.parallel import each
from causalexempt.progress import progress
from causalexempt.results.uncertainty import Simulated
from causalexempt.scm.grid import Grid, NotEnumerableError
from causalexempt.scm.model import Model
from causalexempt.scm.particles import infer_noise
from causalexempt.scm.sites import Values, take
from causalexempt.scm.sobol import as_noise, floor_power_of_two, sobol

REPLICATES = 16
#: The most runs of the model that listing may take, over all draws.
LISTED_RUNS = 2**22
# Runs in a replicate, at first and at most, and in each draw of a posterior.
_FIRST_RUNS, _MOST_RUNS, _RUNS_IN_A_DRAW = 2**14, 2**17, 2**14
_FEWEST_IN_A_DRAW = 2**10
_SLOWNESS = 2**7


@dataclass(frozen=True)
class WeightedSample:
    """Some people of a model, with weights. Values are ``(..., draw, person, component)``."""

    model: Model
    noise: np.ndarray
    weights: np.ndarray
    theta: Values
    rng: np.random.Generator | None = None
    grid: Grid | None = None

    def run(self, do: Values, want: Collection[str]) -> Values:
        if self.grid is not None:
            return self.grid.run(self.noise, do, want)
        return self.model.structure.run(self.noise, do, want, self.theta)

    def totals(self, counted: Any, *terms: Any) -> np.ndarray:
        """The weight of those who are ``counted``, and then the sum of each term over them."""
        weights = self.weights * counted
        terms = np.broadcast_arrays(1.0, *terms, weights)[:-1]
        return np.stack([(np.where(weights > 0, own, 0) * weights).sum(-1) for own in terms])


class Question:
    """What is to be averaged.

    Attributes
    ----------
    sites
        Those that the answer depends on.
    runs
        How often each person is run.
    """

    sites: Sequence[str]
    runs: int

    def totals(self, sample: WeightedSample) -> np.ndarray:
        """Weighted sums over the sample, ``(term, ..., draw)``. The first term is the weight."""
        raise NotImplementedError

    def means(self, totals: np.ndarray) -> np.ndarray:
        """The answers, with the same last axis."""
        raise NotImplementedError

    def shortfall(self, means: np.ndarray, errors: np.ndarray) -> float:
        """By what factor the standard errors are too large."""
        return np.inf

    def noise(self, model: Model, theta: Values, people: int, seed: list[int]) -> np.ndarray:
        """The noise of some people, ``(row, draw or 1, person)``."""
        return as_noise(sobol(model.structure.noise_size, people, seed))[:, None]


@dataclass(frozen=True)
class Averages:
    """``values`` has a last axis for the ``draws``. ``errors`` are those of simulation."""

    values: np.ndarray
    errors: np.ndarray
    method: str
    draws: Draws

    def __getitem__(self, index: Any) -> Simulated:
        own, error = self.values[index], float(self.errors[index])
        if self.draws.record is None:
            return Simulated(float(own[0]), error, REPLICATES - 1)
        beyond = unseen_tails(own) if self.cut_short else 0.0
        return Simulated(float(own.mean()), error, REPLICATES - 1, tuple(own.tolist()), beyond)

    @property
    def cut_short(self) -> bool:
        return len(self.draws.draws) < self.draws.wanted


def listed(request: Request, question: Question, draws: Draws, most: float) -> Averages:
    """Exact means over every setting of the latents.

    It raises ``NotEnumerableError`` if that would take more than ``most`` runs of the model.
    """
    limit = most / len(draws.draws) / (1 if request.model.structure.vectorised else _SLOWNESS**2)
    work = partial(at_each, partial(_over_settings, question, limit))
    draws, found = draws.each(work, request, request.n_jobs)
    values = question.means(np.concatenate(found, axis=-1))
    return Averages(values, np.zeros(values.shape[:-1]), "exact", draws)


def _over_settings(question: Question, limit: float, request: Request) -> np.ndarray:
    model = request.model
    grid = Grid(model.structure, model.structure.reached(model.structure.latents, question.sites))

    def sweep() -> Any:
        if grid.size * question.runs > limit:
            raise NotEnumerableError("Too many settings.")
        return sum(
            question.totals(WeightedSample(model, noise[:, None], weights, {}, grid=grid))
            for _, noise, weights in grid.chunks(max(model.structure.chunk // question.runs, 1))
        )

    return grid.settle(sweep)


def simulated(request: Request, question: Question, draws: Draws) -> Averages:
    """Means over scrambled Sobol points, as many as are needed and the work limit allows."""
    central = request.at(draws.central).for_share(1 / 2 if draws.record else 1)
    first, most, in_a_draw = (
        _people(request.model, question, runs)
        for runs in (_FIRST_RUNS, _MOST_RUNS // (2 if draws.record else 1), _RUNS_IN_A_DRAW)
    )
    people, (totals, values, errors) = first, _replicated(central, question, first)
    with suppress(OutOfTime), until(central.end):
        while people < most and (shortfall := question.shortfall(values, errors)) > 1:
            wanted = int(min(people * 2 ** np.ceil(2 * np.log2(shortfall)), most))
            (totals, values, errors), people = _replicated(central, question, wanted), wanted
    if draws.record is None:
        return Averages(values[..., None], errors, "sampled", draws)
    # Where few people count, each draw needs more. A power of 2 keeps the points even.
    more = 2 ** int(np.clip(-np.log2(max(totals[0].min() / REPLICATES, 1e-9)), 0, 3))
    # A small table leaves more in doubt than as many simulated people do.
    fitted = int(draws.record.observations.counts.sum()) or people
    enough = floor_power_of_two(max(fitted, _FEWEST_IN_A_DRAW))
    work = partial(_changes, question, draws, more * min(people, in_a_draw, enough))
    draws, found = draws.each(work, request, request.n_jobs)
    batches, changes = np.array([at for at, _ in found]), np.stack([own for _, own in found], -1)
    # The central draw's own chance error is in every change of a batch.
    centres = np.stack([changes[..., batches == at].mean(-1) for at in np.unique(batches)], -1)
    if (count := centres.shape[-1]) > 1:
        errors = np.hypot(errors, centres.std(-1, ddof=1) / np.sqrt(count))
    return Averages(values[..., None] + changes, errors, "sampled", draws)


def _people(model: Model, question: Question, runs: int) -> int:
    people = runs // question.runs // (1 if model.structure.vectorised else _SLOWNESS)
    return floor_power_of_two(max(people, 2**4))


def _replicated(
    request: Request, question: Question, people: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The totals, the answers, and their standard errors by the jackknife."""
    seeds, parts = [[request.seed, index] for index in range(REPLICATES)], []
    with progress("Simulating", REPLICATES) as advance:
        work = partial(_totals, question, request.model, {}, people)
        for own in each(work, seeds, request.n_jobs):
            parts.append(own)
            advance(1)
    totals = np.concatenate(parts, axis=-1)
    whole = totals.sum(axis=-1, keepdims=True)
    values = question.means(whole)[..., 0]
    return whole, values, question.means(whole - totals).std(-1) * np.sqrt(REPLICATES - 1)


def _changes(
    question: Question, draws: Draws, people: int, request: Request, batch: Batch
) -> list[tuple[int, np.ndarray]]:
    """Each draw's change from the central one. Each batch has its own random numbers."""
    assert draws.record is not None
    number, chosen = batch
    theta = draws.record.stacked([draws.central.place, *(draw.place for draw in chosen)])
    step, seed = max(_MOST_RUNS // (people * question.runs), 1), [request.seed, REPLICATES + number]
    parts = (take(theta, slice(at, at + step)) for at in range(0, len(chosen) + 1, step))
    totals = [_totals(question, request.model, own, people, seed) for own in parts]
    start, *found = np.moveaxis(question.means(np.concatenate(totals, axis=-1)), -1, 0)
    return [(number, own - start) for own in found]


def _totals(
    question: Question, model: Model, theta: Values, people: int, seed: list[int]
) -> np.ndarray:
    noise, spread = question.noise(model, theta, people, seed), take(theta, (slice(None), None))
    sample = WeightedSample(
        model, noise, np.full(people, 1 / people), spread, np.random.default_rng(seed)
    )
    found = question.totals(sample)
    return np.broadcast_to(found, (*found.shape[:-1], max(map(len, theta.values()), default=1)))


def noise_given(
    model: Model, values: Values, rows: np.ndarray, copies: int, theta: Values, seed: list[int]
) -> np.ndarray:
    """The noise of some copies of these rows, given their values, as ``Question.noise`` has it."""
    rng = np.random.default_rng(seed)
    noise = infer_noise(model, take(values, rows), rows, copies, rng, theta).noise
    return noise.reshape(*noise.shape[:2], -1)

"""Means over a model's people: listed or simulated, in each draw of the parameters.

A posterior is simulated accurately at one central draw. Every other draw adds its change from
there, on common random numbers.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy

from causalexempt.audits.draws import Batch, Draws, stacked_draws, unseen_tails
from causalexempt.audits.query import CausalQuery, Draw
from causalexempt.estimates.intervals import Simulated
from causalexempt.scm.counterfactuals.particles import infer_noise
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.grid import Grid, NotEnumerableError
from causalexempt.scm.structure.rules import Rule, under
from causalexempt.scm.values.sites import Values, count_draws, take
from causalexempt.scm.values.sobol import as_noise, floor_power_of_two, sobol
from causalexempt.work import OutOfTime, shared_out, until

REPLICATES = 16
#: The standard error to aim for, over the size of what is averaged: 0.3% at 95% confidence, where
#: 2.13 is Student's t for 16 replicates.
PRECISION = 0.003 / 2.13
#: The most runs of the model that listing may take, over all draws.
LISTED_RUNS = 2**22
# Runs in a replicate, at first and at most, and in each draw of a posterior.
_FIRST_RUNS = 2**14
_MOST_RUNS = 2**17
_RUNS_IN_A_DRAW = 2**14
_FEWEST_IN_A_DRAW = 2**10
#: About how many times slower an interpreted program is than a compiled one.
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

    def run(self, do: Values, want: Collection[str], rules: Sequence[Rule] = ()) -> Values:
        """The wanted sites, with some set to a value and any ``rules`` in place of mechanisms."""
        if self.grid is not None:
            return self.grid.run(self.noise, do, want, rules)
        return under(self.model.structure, rules).run(self.noise, do, want, self.theta)

    def totals(self, counted: Any, *terms: Any) -> np.ndarray:
        """The weight of those who are ``counted``, and then the sum of each term over them."""
        weights = self.weights * counted
        terms = np.broadcast_arrays(1.0, *terms, weights)[:-1]
        return np.stack([(np.where(weights > 0, term, 0) * weights).sum(-1) for term in terms])


class Statistic:
    """What is to be averaged. ``runs`` is how often each person is run."""

    runs: int

    def sites(self, model: Model) -> Sequence[str]:
        """Those that the answer depends on."""
        return model.output_sources

    def totals(self, sample: WeightedSample) -> np.ndarray:
        """Weighted sums over the sample, ``(term, ..., draw)``. The first term is the weight."""
        raise NotImplementedError

    def means(self, totals: np.ndarray) -> np.ndarray:
        """The answers, with the same last axis."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return totals[1:] / totals[0]

    def shortfall(self, means: np.ndarray, errors: np.ndarray) -> float:
        """By what factor the standard errors are too large."""
        return np.inf

    def noise(self, model: Model, theta: Values, people: int, seed: list[int]) -> np.ndarray:
        """The noise of some people, ``(row, draw or 1, person)``."""
        return as_noise(sobol(model.structure.noise_size, people, seed))[:, None]


@dataclass(frozen=True)
class Means:
    """``values`` has a last axis for the ``draws``. ``errors`` are those of simulation."""

    values: np.ndarray
    errors: np.ndarray
    method: str
    draws: Draws

    def __getitem__(self, index: Any) -> Simulated:
        values = self.values[index]
        unseen = unseen_tails(values) if self.draws.cut_short else 0.0
        return Simulated(
            float(values.mean()),
            float(self.errors[index]),
            REPLICATES,
            below=unseen,
            above=unseen,
            floor=-np.inf,
            draws=tuple(values.tolist()),
        )


class Population(Draws):
    """A model's people in each draw. It owns the batches, the replicates and the deadline."""

    def mean(self, statistic: Statistic, most_runs: float = LISTED_RUNS) -> Means:
        """Exact if listing the people takes at most so many runs, and otherwise simulated."""
        try:
            return self.listed(statistic, most_runs)
        except NotEnumerableError:
            return self.simulated(statistic)

    def listed(self, statistic: Statistic, most_runs: float) -> Means:
        """Over every setting of the latents. It raises ``NotEnumerableError`` if they are many."""
        limit = most_runs / len(self.draws) / self._slowness**2
        draws, totals = self.each(partial(_over_settings, statistic, limit))
        values = statistic.means(np.stack(totals, axis=-1))
        return Means(values, np.zeros(values.shape[:-1]), "exact", draws)

    def simulated(self, statistic: Statistic) -> Means:
        """Over scrambled Sobol points, as many as are needed and the work limit allows."""
        record = self.query.record
        # A posterior keeps half of the time and of the work for its other draws.
        halves = 2 if record else 1
        central = self.query.at().for_share(1 / halves)
        people = self._people(statistic, _FIRST_RUNS)
        most = self._people(statistic, _MOST_RUNS // halves)
        totals, values, errors = _replicated(central, statistic, people)
        with suppress(OutOfTime), until(central.end):
            while people < most and (shortfall := statistic.shortfall(values, errors)) > 1:
                wanted = int(min(people * 2 ** np.ceil(2 * np.log2(shortfall)), most))
                totals, values, errors = _replicated(central, statistic, wanted)
                people = wanted
        if record is None:
            return Means(values[..., None], errors, "sampled", self)

        # Simulating more people than the fitted table has would add little to a draw's accuracy.
        fitted = record.people or people
        enough = floor_power_of_two(max(fitted, _FEWEST_IN_A_DRAW))
        people = min(people, self._people(statistic, _RUNS_IN_A_DRAW), enough)
        # Where few people count, each draw needs more. A power of 2 keeps the points even.
        people *= 2 ** int(np.clip(-np.log2(max(totals[0].min() / REPLICATES, 1e-9)), 0, 3))
        draws, answers = self.each(partial(_changes, statistic, self.query.central, people))
        batch_of_draw = np.array([batch for batch, _ in answers])
        changes = np.stack([change for _, change in answers], axis=-1)
        # The central draw's own chance error is in every change of a batch.
        batch_means = [
            changes[..., batch_of_draw == batch].mean(-1) for batch in np.unique(batch_of_draw)
        ]
        if len(batch_means) > 1:
            errors = np.hypot(errors, scipy.stats.sem(batch_means))
        return Means(values[..., None] + changes, errors, "sampled", draws)

    @property
    def _slowness(self) -> int:
        return 1 if self.query.model.structure.vectorised else _SLOWNESS

    def _people(self, statistic: Statistic, runs: int) -> int:
        return floor_power_of_two(max(runs // statistic.runs // self._slowness, 2**4))


def _over_settings(
    statistic: Statistic, limit: float, query: CausalQuery, batch: Batch
) -> list[np.ndarray]:
    model = query.remembering().model
    structure = model.structure
    latents = structure.reached(structure.latents, statistic.sites(model))
    grid = Grid(structure, latents, stacked_draws(batch[1]))

    def totals(noise: np.ndarray, weights: np.ndarray) -> np.ndarray:
        noise = noise.reshape(len(noise), grid.draws, -1)
        return statistic.totals(WeightedSample(model, noise, weights, {}, grid=grid))

    parts = grid.listed(totals, limit / statistic.runs, structure.chunk // statistic.runs)
    return list(np.moveaxis(np.sum(parts, axis=0), -1, 0))


def _replicated(
    query: CausalQuery, statistic: Statistic, people: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The totals, the answers, and their standard errors by the jackknife."""
    seeds = [[query.seed, index] for index in range(REPLICATES)]
    work = partial(_totals, statistic, query.model, {}, people)
    totals = np.concatenate([*shared_out("Simulating", work, seeds, query.n_jobs)], axis=-1)
    whole = totals.sum(axis=-1, keepdims=True)
    values = statistic.means(whole)[..., 0]
    return whole, values, statistic.means(whole - totals).std(-1) * np.sqrt(REPLICATES - 1)


def _changes(
    statistic: Statistic, central: Draw, people: int, query: CausalQuery, batch: Batch
) -> list[tuple[int, np.ndarray]]:
    """Each draw's change from the central one. Each batch has its own random numbers."""
    number, chosen = batch
    theta = stacked_draws([central, *chosen])
    step = max(_MOST_RUNS // (people * statistic.runs), 1)
    seed = [query.seed, REPLICATES + number]
    parts = (take(theta, slice(at, at + step)) for at in range(0, len(chosen) + 1, step))
    totals = [_totals(statistic, query.model, part, people, seed) for part in parts]
    start, *others = np.moveaxis(statistic.means(np.concatenate(totals, axis=-1)), -1, 0)
    return [(number, means - start) for means in others]


def _totals(
    statistic: Statistic, model: Model, theta: Values, people: int, seed: list[int]
) -> np.ndarray:
    noise = statistic.noise(model, theta, people, seed)
    by_draw = take(theta, (slice(None), None))
    weights = np.full(people, 1 / people)
    totals = statistic.totals(
        WeightedSample(model, noise, weights, by_draw, np.random.default_rng(seed))
    )
    return np.broadcast_to(totals, (*totals.shape[:-1], count_draws(theta)))


def noise_given(
    model: Model, values: Values, rows: np.ndarray, copies: int, theta: Values, seed: list[int]
) -> np.ndarray:
    """The noise of some copies of these rows, given their values, as ``Statistic.noise`` has it."""
    rng = np.random.default_rng(seed)
    noise = infer_noise(model, take(values, rows), rows, copies, rng, theta).noise
    return noise.reshape(*noise.shape[:2], -1)

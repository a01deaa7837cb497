"""Markov chains over the parameters, in coordinates where the posterior is about normal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.inference.density import CHAINS
from causalexempt.inference.mode import LogDensity, Whitening
from causalexempt.inference.straightening import Straightening
from causalexempt.progress import progress

_MAX_STEPS, _MAX_STEERED_STEPS = 48, 4
_ACCEPTANCE = 0.85
_DIVERGENT = 1000.0
_NUTS_WARM_UP = 300
# The moves of four chains in each stage, and whether the normal is refitted after it.
_WARM_UP = ((20, False), (35, True), (45, True), (30, False))


@dataclass(frozen=True)
class Draws:
    """Unconstrained points ``(chain, draw, coordinate)``, with their log density.

    ``diverging`` is None for draws from an approximation, which no R-hat could find fault with.
    """

    points: np.ndarray
    lp: np.ndarray
    diverging: np.ndarray | None = None

    @property
    def pooled(self) -> np.ndarray:
        return self.points.reshape(-1, self.points.shape[-1])

    def thinned(self, count: int) -> Draws:
        """Each draw that is kept also stands for any divergence since the last."""
        assert self.diverging is not None
        step, diverging = self.lp.shape[1] // count, self.diverging.reshape(CHAINS, count, -1)
        return Draws(self.points[:, ::step], self.lp[:, ::step], diverging.any(axis=2))


class SplitHMC:
    """Hamiltonian Monte Carlo that follows the normal approximation's orbits exactly.

    Only the posterior's departure from that normal needs gradient steps, so a quarter orbit, which
    gives an independent draw, takes one to three of them (Casas, Sanz-Serna and Shaw, 2022).
    """

    def __init__(
        self, density: Straightening, rng: np.random.Generator, steered: bool
    ) -> None:
        self.density, self.frame, self.rng, self.steps = density, density.frame, rng, 2.0
        self.force = density.steering(rng) if steered else None
        chains = 5 * CHAINS if steered else density.density.batch
        self.points = spread_starts(density.values, self.frame, rng, chains)
        self.lp, self.gradients = self._state(self.points, last=True)

    def _state(self, points: np.ndarray, last: bool) -> tuple[Any, np.ndarray]:
        if self.force is None:
            return self.density(points)
        return self.density.values(points) if last else 0.0, self.force(points)

    def doubling(self, draws: int) -> Iterator[Draws]:
        """So many draws in each of ``CHAINS``, thinned from a run that is twice as long each time.

        If more chains move together, several short ones are joined end to end.
        """
        kept, length = list[tuple[np.ndarray, ...]](), draws * CHAINS // len(self.points)
        stages = [(round(n * (CHAINS / len(self.points)) ** 0.5), refit) for n, refit in _WARM_UP]
        while True:
            with progress("Sampling", length - len(kept) + sum(n for n, _ in stages)) as advance:
                while stages:
                    self._warm_up(*stages.pop(0), advance)
                while len(kept) < length:
                    diverged = self._move()[1]
                    kept.append((self.points, self.lp, diverged))
                    advance(1)
            fields = (np.stack(own, 1) for own in zip(*kept, strict=True))
            yield Draws(*(own.reshape(CHAINS, -1, *own.shape[2:]) for own in fields)).thinned(draws)
            length *= 2

    def _warm_up(self, length: int, refit: bool, advance: Callable[[float], None]) -> None:
        """Tune the number of steps, and perhaps refit the normal to what the chains meet."""
        # More steps would not mend a force that is wrong.
        met, tried, most = [], [], _MAX_STEERED_STEPS if self.force else _MAX_STEPS
        for _ in range(length):
            accepted = self._move()[0].mean()
            self.steps = np.clip(self.steps * np.exp((_ACCEPTANCE - accepted) / 2), 1, most)
            met.append((self.points, self.gradients))
            tried.append(self.steps)
            advance(1)
        self.steps = float(np.mean(tried[length // 3 :]))
        if refit:
            self.frame = _refitted(self.frame, *map(np.vstack, zip(*met, strict=True)))

    def _move(self) -> tuple[np.ndarray, np.ndarray]:
        """Move all chains together. Return each one's chance to accept, and whether it diverged."""
        frame, rng, gradients = self.frame, self.rng, self.gradients
        # An occasional finer path frees a chain from a steep tail.
        count = int(self.steps + rng.random()) * (3 if rng.random() < 0.08 else 1)
        angle = np.pi * rng.uniform(0.4, 0.62, (len(self.lp), 1)) / count
        cos, sin = np.cos(angle), np.sin(angle)
        white, momentum = frame.white(self.points), rng.standard_normal(self.points.shape)
        before, diverged = np.vecdot(momentum, momentum) / 2 - self.lp, np.zeros(len(white), bool)
        for left in reversed(range(count)):
            momentum = momentum + angle / 2 * (gradients @ frame.root + white)
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            lp, gradients = self._state(points := frame.point(white), last=not left)
            momentum = momentum + angle / 2 * (gradients @ frame.root + white)
            with np.errstate(over="ignore"):
                rise = np.vecdot(momentum, momentum) / 2 - lp - before
            diverged |= ~(rise < _DIVERGENT) & (self.force is None or not left)
            white[diverged] = momentum[diverged] = gradients[diverged] = 0
        chance = np.where(diverged, 0, np.exp(-np.maximum(np.nan_to_num(rise), 0)))
        moves = (rng.random(len(chance)) < chance)[:, None]
        self.points, self.lp = np.where(moves, points, self.points), np.where(moves[:, 0], lp, self.lp)
        self.gradients = np.where(moves, gradients, self.gradients)
        return chance, diverged


def spread_starts(values: Callable[[np.ndarray], np.ndarray], frame: Whitening, rng: np.random.Generator, chains: int) -> np.ndarray:
    """A point for each chain, drawn wider than the normal approximation where that is possible."""
    size, peak = len(frame.centre), values(frame.centre)
    starts = 1.5 * rng.standard_normal((chains, size))
    for _ in range(40):
        if not (far := ~(values(frame.point(starts)) > peak - 2 * size - 10)).any():
            break
        starts[far] /= 2
    return frame.point(starts)


def _refitted(frame: Whitening, points: np.ndarray, gradients: np.ndarray) -> Whitening:
    """The normal whose gradients best match these. It is exact for a normal, from few draws."""
    white, slopes = frame.white(points), gradients @ frame.root
    ridge = 10 * np.eye(white.shape[1])
    spread, steepness = (
        (part - part.mean(0)).T @ (part - part.mean(0)) + ridge for part in (white, slopes)
    )
    half, inverse_half = _power(steepness, 0.5), _power(steepness, -0.5)
    covariance = inverse_half @ _power(half @ spread @ half, 0.5) @ inverse_half
    centre = white.mean(0) + covariance @ slopes.mean(0)
    return Whitening(frame.point(centre), frame.root @ _power(covariance, 0.5))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-12) ** exponent @ vectors.T


def differentiable(density: LogDensity) -> Callable[[Tensor], Tensor]:
    """The density as a torch function, for Pyro."""

    def log_density(point: Tensor) -> Tensor:
        value, gradient = density(point.detach().numpy())
        return float(value) + (point - point.detach()) @ torch.tensor(gradient)

    return log_density


def nuts(density: Straightening, frame: Whitening, rng: np.random.Generator, draws: int) -> Draws:
    """Pyro's NUTS, one chain after another."""
    from pyro.infer import MCMC, NUTS

    inner, chains = differentiable(frame.pulled_back(density)), []
    diverging, warm_up = np.zeros((CHAINS, draws), bool), _NUTS_WARM_UP

    with progress("Sampling with NUTS", CHAINS * (warm_up + draws)) as advance:

        def hook(*_: Any) -> None:
            advance(1)

        for chain, start in enumerate(frame.white(spread_starts(density.values, frame, rng, CHAINS))):
            kernel = NUTS(
                potential_fn=lambda given: -inner(given["white"]),
                step_size=0.5,
                target_accept_prob=0.9,
                max_tree_depth=7,
            )
            run = MCMC(
                kernel,
                num_samples=draws,
                warmup_steps=warm_up,
                initial_params={"white": torch.tensor(start)},
                hook_fn=hook,
                disable_progbar=True,
            )
            with torch.enable_grad():
                run.run()
            chains.append(frame.point(run.get_samples()["white"].numpy()))
            diverging[chain, run.diagnostics()["divergences"]["chain 0"]] = True
    return Draws(np.array(chains), density.values(np.array(chains)), diverging)

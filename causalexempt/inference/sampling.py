"""Markov chains over the parameters, in coordinates where the posterior is about normal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.inference.mode import LogDensity, Whitening
from causalexempt.progress import progress

CHAINS = 4
_MAX_STEPS = 48
_DIVERGENT = 1000.0
_NUTS_WARM_UP = 300


@dataclass(frozen=True)
class Draws:
    """Unconstrained points ``(chain, draw, coordinate)``, and statistics ``(chain, draw)``."""

    points: np.ndarray
    statistics: dict[str, np.ndarray]

    @property
    def pooled(self) -> np.ndarray:
        return self.points.reshape(-1, self.points.shape[-1])


class SplitHMC:
    """Hamiltonian Monte Carlo that follows the normal approximation's orbits exactly.

    Only the posterior's departure from that normal needs gradient steps, so a quarter orbit, which
    gives an independent draw, takes one to three of them (Casas, Sanz-Serna and Shaw, 2022).
    """

    def __init__(self, density: LogDensity, frame: Whitening, rng: np.random.Generator) -> None:
        self.density, self.frame, self.rng, self.steps = density, frame, rng, 2.0
        self.states = [self._state(start) for start in spread_starts(density, frame, rng)]
        self.kept: list[list[tuple[np.ndarray, float, bool]]] = [[] for _ in self.states]

    def warm_up(self) -> None:
        """Tune the number of steps, and refit the normal to what the chains meet."""
        with progress("Warming up", 130 * CHAINS) as advance:
            for length, refit in ((20, False), (35, True), (45, True), (30, False)):
                met, tried = [], []
                for chain in list(range(CHAINS)) * length:
                    accepted, _ = self._move(chain)
                    self.steps = np.clip(self.steps * np.exp((0.87 - accepted) / 5), 1, _MAX_STEPS)
                    met.append(self.states[chain])
                    tried.append(self.steps)
                    advance(1)
                if refit:
                    points, _, gradients = map(np.array, zip(*met, strict=True))
                    self.frame = _refitted(self.frame, points, gradients)
        self.steps = float(np.mean(tried))

    def extend(self, draws: int) -> Draws:
        """Run each chain on until it has so many draws."""
        with progress("Sampling", CHAINS * (draws - len(self.kept[0]))) as advance:
            for chain, kept in enumerate(self.kept):
                while len(kept) < draws:
                    _, diverged = self._move(chain)
                    kept.append((*self.states[chain][:2], diverged))
                    advance(1)
        points, lp, diverging = (
            np.array([[draw[field] for draw in kept] for kept in self.kept]) for field in range(3)
        )
        return Draws(points, {"lp": lp, "diverging": diverging})

    def _state(self, point: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        return point, *self.density(point)

    def _move(self, chain: int) -> tuple[float, bool]:
        frame, rng, state = self.frame, self.rng, self.states[chain]
        # An occasional finer path frees a chain from a steep tail.
        count = int(self.steps + rng.random()) * (3 if rng.random() < 0.08 else 1)
        angle = np.pi * rng.uniform(0.4, 0.62) / count
        cos, sin = np.cos(angle), np.sin(angle)
        white, momentum = frame.white(state[0]), rng.standard_normal(len(state[0]))
        before = momentum @ momentum / 2 - state[1]
        for _ in range(count):
            momentum = momentum + angle / 2 * (state[2] @ frame.root + white)
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            state = self._state(frame.point(white))
            momentum = momentum + angle / 2 * (state[2] @ frame.root + white)
            with np.errstate(over="ignore"):
                rise = momentum @ momentum / 2 - state[1] - before
            if not rise < _DIVERGENT:
                return 0.0, True
        if rng.random() < (accepted := float(np.exp(min(-rise, 0)))):
            self.states[chain] = state
        return accepted, False


def spread_starts(density: LogDensity, frame: Whitening, rng: np.random.Generator) -> np.ndarray:
    """A point for each chain, drawn wider than the normal approximation where that is possible."""
    size, peak = len(frame.centre), density(frame.centre)[0]
    starts = 1.5 * rng.standard_normal((CHAINS, size))
    for start in starts:
        for _ in range(40):
            if density(frame.point(start))[0] > peak - 2 * size - 10:
                break
            start /= 2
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
        return value + (point - point.detach()) @ torch.tensor(gradient)

    return log_density


def nuts(density: LogDensity, frame: Whitening, rng: np.random.Generator, draws: int) -> Draws:
    """Pyro's NUTS, one chain after another."""
    from pyro.infer import MCMC, NUTS

    inner, chains = differentiable(frame.pulled_back(density)), []
    diverging, warm_up = np.zeros((CHAINS, draws), bool), _NUTS_WARM_UP

    with progress("Sampling with NUTS", CHAINS * (warm_up + draws)) as advance:

        def hook(*_: Any) -> None:
            advance(1)

        for chain, start in enumerate(frame.white(spread_starts(density, frame, rng))):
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
    lp = np.array([[density(point)[0] for point in chain] for chain in chains])
    return Draws(np.array(chains), {"lp": lp, "diverging": diverging})

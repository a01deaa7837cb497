"""Markov chains over the parameters, in coordinates where the posterior is about normal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from causalexempt.inference.likelihood.density import CHAINS
from causalexempt.inference.samplers.mode import LogDensity, Whitening
from causalexempt.progress import progress

_MAX_STEPS = 48
# In standard deviations of the momentum.
_MAX_KICK = 2.0
_ACCEPTANCE = 0.75
_DIVERGENT = 1000.0
NUTS_WARM_UP = 300
# The moves of four chains in each stage, and whether the normal is refitted after it.
_WARM_UP = ((10, False), (30, True), (40, True), (20, False))


@dataclass(frozen=True)
class ChainDraws:
    """Unconstrained points ``(chain, draw, coordinate)``, with their log density.

    ``diverging`` is None for draws from an approximation, which no R-hat could find fault with.
    """

    points: np.ndarray
    lp: np.ndarray
    diverging: np.ndarray | None = None
    energy: np.ndarray | None = None

    @property
    def pooled(self) -> np.ndarray:
        return self.points.reshape(-1, self.points.shape[-1])

    def thinned(self, count: int) -> ChainDraws:
        """Each draw that is kept also stands for any divergence before the next."""
        assert self.diverging is not None
        kept = np.arange(count) * self.lp.shape[1] // count
        diverging = np.logical_or.reduceat(self.diverging, kept, axis=1)
        energy = None if self.energy is None else self.energy[:, kept]
        return ChainDraws(self.points[:, kept], self.lp[:, kept], diverging, energy)


class SplitHMC:
    """Hamiltonian Monte Carlo that follows the normal approximation's orbits exactly.

    Only the posterior's departure from that normal needs gradient steps, so a quarter orbit, which
    gives an independent draw, takes one to three of them (Casas, Sanz-Serna and Shaw, 2022).
    """

    def __init__(
        self, density: LogDensity, frame: Whitening, rng: np.random.Generator, chains: int
    ) -> None:
        self.density, self.frame, self.rng, self.steps = density, frame, rng, 2.0
        self.points = spread_starts(density, frame, rng, chains)
        self.lp, self.gradients = density(self.points)
        self.stages = [(round(n * (CHAINS / chains) ** 0.5), refit) for n, refit in _WARM_UP]

    def lengthening(self, draws: int) -> Iterator[ChainDraws]:
        """So many draws in each of ``CHAINS``, thinned from a run that is a third longer each time.

        If more chains move together, several short ones are joined end to end.
        """
        kept, length = list[tuple[np.ndarray, ...]](), draws * CHAINS // len(self.points)
        while True:
            with progress(
                "Sampling", length - len(kept) + sum(n for n, _ in self.stages)
            ) as advance:
                while self.stages:
                    self._warm_up(*self.stages.pop(0), advance)
                while len(kept) < length:
                    _, diverged, energy = self._move()
                    kept.append((self.points, self.lp, diverged, energy))
                    advance(1)
            fields = (np.stack(own, 1) for own in zip(*kept, strict=True))
            yield ChainDraws(*(own.reshape(CHAINS, -1, *own.shape[2:]) for own in fields)).thinned(
                draws
            )
            length += length // 3

    def _warm_up(self, length: int, refit: bool, advance: Callable[[float], None]) -> None:
        """Tune the number of steps, and perhaps refit the normal to what the chains meet."""
        met, tried = [], []
        for _ in range(length):
            accepted = self._move()[0].mean()
            self.steps = np.clip(self.steps * np.exp((_ACCEPTANCE - accepted) / 2), 1, _MAX_STEPS)
            met.append((self.points, self.gradients))
            tried.append(self.steps)
            advance(1)
        self.steps = float(np.mean(tried[length // 3 :]))
        if refit:
            self.frame = _refitted(self.frame, *map(np.vstack, zip(*met, strict=True)))

    def _move(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move all chains. Return each one's chance to accept, if it diverged, and its energy."""
        frame, rng, gradients = self.frame, self.rng, self.gradients
        # An occasional finer path frees a chain from a steep tail.
        count = int(self.steps + rng.random()) * (2 if rng.random() < 0.08 else 1)
        angle = np.pi * rng.uniform(0.4, 0.62, (len(self.lp), 1)) / count
        cos, sin = np.cos(angle), np.sin(angle)
        white, momentum = frame.white(self.points), rng.standard_normal(self.points.shape)
        before = np.vecdot(momentum, momentum) / 2 - self.lp

        def kick() -> np.ndarray:
            """Half a step, cut short so that a wall does not fling (Roberts, Tweedie 1996)."""
            push = angle / 2 * (gradients @ frame.root + white)
            return push / np.maximum(np.hypot.reduce(np.abs(push), 1, keepdims=True) / _MAX_KICK, 1)

        for _ in range(count):
            momentum = momentum + kick()
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            lp, gradients = self.density(points := frame.point(white))
            momentum = momentum + kick()
        rise = np.vecdot(momentum, momentum) / 2 - lp - before
        chance, diverged = np.exp(-np.maximum(rise, 0)), ~(rise < _DIVERGENT)
        moves = (rng.random(len(chance)) < chance)[:, None]
        self.points, self.lp = (
            np.where(moves, points, self.points),
            np.where(moves[:, 0], lp, self.lp),
        )
        self.gradients = np.where(moves, gradients, self.gradients)
        return chance, diverged, np.where(moves[:, 0], before + rise, before)


def spread_starts(
    density: LogDensity, frame: Whitening, rng: np.random.Generator, chains: int
) -> np.ndarray:
    """A point for each chain, drawn wider than the normal approximation where that is possible."""
    size, peak = len(frame.centre), density(frame.centre)[0]
    starts = 1.5 * rng.standard_normal((chains, size))
    for _ in range(40):
        # Far below the normal's density, a chain would start on a wall that it cannot leave.
        lowest = peak - np.vecdot(starts, starts) / 2 - 10
        if not (far := ~(density(frame.point(starts))[0] > lowest)).any():
            break
        starts[far] *= 0.7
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


class _Momenta(Messenger):
    """Notes the kinetic energy with which each of NUTS's paths starts, which Pyro does not keep."""

    def __init__(self) -> None:
        super().__init__()
        self.kinetic: list[float] = []

    def _pyro_post_sample(self, msg: Any) -> None:
        if msg["name"].startswith("r_t="):
            self.kinetic.append(float(msg["value"].square().sum()) / 2)


def nuts(density: LogDensity, frame: Whitening, rng: np.random.Generator, draws: int) -> ChainDraws:
    """Pyro's NUTS, one chain after another."""
    from pyro.infer import MCMC, NUTS

    inner, chains = differentiable(frame.pulled_back(density)), []
    diverging, warm_up = np.zeros((CHAINS, draws), bool), NUTS_WARM_UP
    kinetic = np.zeros((CHAINS, draws))

    with progress("Sampling with NUTS", CHAINS * (warm_up + draws)) as advance:

        def hook(*_: Any) -> None:
            advance(1)

        for chain, start in enumerate(frame.white(spread_starts(density, frame, rng, CHAINS))):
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
            # MCMC hides its kernel's sites from any handler that is outside it.
            kernel.sample = (momenta := _Momenta())(kernel.sample)  # type: ignore[method-assign]
            with torch.enable_grad():
                run.run()
            kinetic[chain] = momenta.kinetic[-draws:]
            chains.append(frame.point(run.get_samples()["white"].numpy()))
            diverging[chain, run.diagnostics()["divergences"]["chain 0"]] = True
    lp = density(np.array(chains))[0]
    # A path keeps its energy, and starts at the draw before. The first draw stands in for its own.
    return ChainDraws(np.array(chains), lp, diverging, kinetic - np.hstack([lp[:, :1], lp[:, :-1]]))

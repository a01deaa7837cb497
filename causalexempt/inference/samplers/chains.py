"""Markov chains over the parameters, in coordinates where the posterior is about normal.

The constants of the chains were chosen for speed. They leave the posterior as it is.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from torch import Tensor

from causalexempt.inference.likelihood.log_density import CHAINS
from causalexempt.inference.samplers.mode import LogDensity, Whitening
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.work import progress

_MAX_STEPS = 48
# In standard deviations of the momentum.
_MAX_KICK = 2.0
_ACCEPTANCE = 0.75
# The rise in energy that Stan and Pyro call a divergence.
_DIVERGENT = 1000.0
NUTS_WARM_UP = 300
# The moves of four chains in each stage, and whether the normal is refitted after it.
_WARM_UP = ((10, False), (30, True), (40, True), (20, False))


class ChainDraws(NamedTuple):
    """Points ``(chain, draw, coordinate)``, with their log density.

    Draws from an approximation, which no R-hat could find fault with, have an empty ``diverging``
    and ``energy``. ``diagnostics`` holds what only their sampler can know.
    """

    method: str
    points: np.ndarray
    lp: np.ndarray
    diverging: np.ndarray = np.empty(0)
    energy: np.ndarray = np.empty(0)
    diagnostics: Diagnostics = Diagnostics()

    def thinned(self, count: int) -> "ChainDraws":
        """Each draw that is kept also stands for any divergence before the next."""
        kept = np.arange(count) * self.lp.shape[1] // count
        diverging = np.logical_or.reduceat(self.diverging, kept, axis=1)
        return ChainDraws(
            self.method, self.points[:, kept], self.lp[:, kept], diverging, self.energy[:, kept]
        )


class SplitHMC:
    """Hamiltonian Monte Carlo that follows the normal approximation's orbits exactly.

    Only the posterior's departure from that normal needs gradient steps, so a quarter orbit, which
    gives an independent draw, takes one to three of them (Casas, Sanz-Serna and Shaw, 2022).
    """

    def __init__(
        self, density: LogDensity, normal: Whitening, rng: np.random.Generator, chains: int
    ) -> None:
        self.density = density
        self.normal = normal
        self.rng = rng
        self.steps = 2.0
        self.points = _spread_starts(density, normal, rng, chains)
        self.lp, self.gradients = density(self.points)
        self.stages = [(round(n * (CHAINS / chains) ** 0.5), refit) for n, refit in _WARM_UP]

    def lengthening(self, draws: int) -> Iterator[ChainDraws]:
        """So many draws in each of ``CHAINS``, thinned from a run that is a third longer each time.

        If more chains move together, several short ones are joined end to end.
        """
        states: list[tuple] = []
        length = draws * CHAINS // len(self.points)
        for _ in range(8):
            moves = length - len(states) + sum(n for n, _ in self.stages)
            with progress("Sampling", moves) as advance:
                while self.stages:
                    self._warm_up(*self.stages.pop(0), advance)
                while len(states) < length:
                    rise, energy = self._move()
                    states.append((self.points, self.lp, ~(rise < _DIVERGENT), energy))
                    advance(1)
            fields = (np.stack(field, 1) for field in zip(*states, strict=True))
            joined: Any = (field.reshape(CHAINS, -1, *field.shape[2:]) for field in fields)
            yield ChainDraws("hmc", *joined).thinned(draws)
            length += length // 3

    def _warm_up(self, length: int, refit: bool, advance: Callable[[float], None]) -> None:
        """Tune the number of steps, and perhaps refit the normal to what the chains meet."""
        history = []
        for _ in range(length):
            accepted = _acceptance(self._move()[0]).mean()
            self.steps = np.clip(self.steps * np.exp((_ACCEPTANCE - accepted) / 2), 1, _MAX_STEPS)
            history.append((self.points, self.gradients, self.steps))
            advance(1)
        points, gradients, steps = zip(*history, strict=True)
        self.steps = np.mean(steps[length // 3 :])
        if refit:
            self.normal = _refitted(self.normal, np.vstack(points), np.vstack(gradients))

    def _move(self) -> tuple[np.ndarray, np.ndarray]:
        """Move all chains. Return the rise in energy along each path, and each chain's energy."""
        rng = self.rng
        steps = int(self.steps + rng.random())
        # An occasional finer path frees a chain from a steep tail.
        if rng.random() < 0.08:
            steps *= 2
        angle = np.pi * rng.uniform(0.4, 0.62, (len(self.lp), 1)) / steps
        cos = np.cos(angle)
        sin = np.sin(angle)
        white = self.normal.white(self.points)
        gradients = self.gradients
        momentum = rng.standard_normal(white.shape)
        energy = half_square(momentum) - self.lp

        def kick() -> np.ndarray:
            """Half a step, cut short so that a wall does not fling (Roberts, Tweedie 1996)."""
            push = angle / 2 * (gradients @ self.normal.root + white)
            return push / np.maximum(np.hypot.reduce(abs(push), 1, keepdims=True) / _MAX_KICK, 1)

        for _ in range(steps):
            momentum += kick()
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            points = self.normal.point(white)
            lp, gradients = self.density(points)
            momentum += kick()
        rise = half_square(momentum) - lp - energy
        accepted = rng.random(len(rise)) < _acceptance(rise)
        self.lp = np.where(accepted, lp, self.lp)
        self.points = np.where(accepted[:, None], points, self.points)
        self.gradients = np.where(accepted[:, None], gradients, self.gradients)
        return rise, np.where(accepted, energy + rise, energy)


def half_square(vectors: np.ndarray) -> np.ndarray:
    """A momentum's kinetic energy, or the fall in a standard normal's log density."""
    return np.vecdot(vectors, vectors) / 2


def _acceptance(rise: np.ndarray) -> np.ndarray:
    return np.exp(-rise.clip(0))


def _spread_starts(
    density: LogDensity, normal: Whitening, rng: np.random.Generator, chains: int
) -> np.ndarray:
    """A point for each chain, drawn wider than the normal approximation where that is possible."""
    peak, _ = density(normal.centre)
    white = 1.5 * rng.standard_normal((chains, len(normal.centre)))
    for _ in range(40):
        # Far below the normal's density, a chain would start on a wall that it cannot leave.
        sound = density(normal.point(white))[0] > peak - half_square(white) - 10
        if sound.all():
            break
        # The peak may be at the edge of a support, so the other side is tried too.
        white[~sound] *= -0.7
    return normal.point(white * sound[:, None])


def _refitted(normal: Whitening, points: np.ndarray, gradients: np.ndarray) -> Whitening:
    """The normal whose gradients best match these. It is exact for a normal, from few draws."""
    white = normal.white(points)
    slopes = gradients @ normal.root
    steepness = _scatter(slopes)
    root = _power(steepness, 0.5)
    inverse_root = _power(steepness, -0.5)
    covariance = inverse_root @ _power(root @ _scatter(white) @ root, 0.5) @ inverse_root
    centre = white.mean(0) + covariance @ slopes.mean(0)
    return Whitening(normal.point(centre), normal.root @ _power(covariance, 0.5))


def _scatter(rows: np.ndarray) -> np.ndarray:
    """The sum of squares about the mean, with the present normal counted as ten more rows."""
    mean = rows.mean(0)
    return (rows - mean).T @ (rows - mean) + 10 * np.eye(rows.shape[1])


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(1e-12) ** exponent @ vectors.T


def torch_density(density: LogDensity, normal: Whitening, white: Tensor) -> Tensor:
    """The log density at a white point, with a gradient that Pyro can take."""
    value, gradient = density(normal.point(white.detach().numpy()))
    return float(value) + (white - white.detach()) @ torch.tensor(gradient @ normal.root)


class _Momenta(pyro.poutine.messenger.Messenger):
    """Notes the kinetic energy with which NUTS's latest path started, which Pyro does not keep."""

    def _pyro_post_sample(self, msg: Any) -> None:
        if msg["name"].startswith("r_t="):
            self.kinetic = half_square(msg["value"].numpy())


@torch.enable_grad()
def nuts(
    density: LogDensity, normal: Whitening, rng: np.random.Generator, draws: int
) -> ChainDraws:
    """Pyro's NUTS, one chain after another."""
    length = NUTS_WARM_UP + draws
    points = np.empty((CHAINS, length, len(normal.centre)))
    kinetic = np.empty((CHAINS, length))
    diverging = np.zeros((CHAINS, draws), bool)
    starts = normal.white(_spread_starts(density, normal, rng, CHAINS))
    with (
        progress("Sampling with NUTS", CHAINS * length) as advance,
        pyro.poutine.block(),
        _Momenta() as momenta,
    ):
        for chain, start in enumerate(starts):
            kernel = pyro.infer.NUTS(
                potential_fn=lambda state: -torch_density(density, normal, state["white"]),
                step_size=0.5,
                target_accept_prob=0.9,
                max_tree_depth=7,
            )
            state = kernel.initial_params = {"white": torch.tensor(start)}
            kernel.setup(NUTS_WARM_UP)
            for move in range(length):
                state = kernel.sample(state)
                points[chain, move] = normal.point(state["white"].numpy())
                kinetic[chain, move] = momenta.kinetic
                advance(1)
            diverging[chain, kernel.diagnostics()["divergences"]] = True
    points = points[:, -draws:]
    lp, _ = density(points)
    # A path keeps its energy, and starts at the draw before. The first draw stands in for its own.
    energy = kinetic[:, -draws:] - np.hstack([lp[:, :1], lp[:, :-1]])
    return ChainDraws("nuts", points, lp, diverging, energy)

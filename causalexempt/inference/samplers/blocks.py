"""Draws of a set of parameters that is independent of the rest, given the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from causalexempt.clock import OutOfTime, until
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.draws.containers import mcmc_diagnostics
from causalexempt.inference.likelihood.density import CHAINS, Density, DensityTerm
from causalexempt.inference.likelihood.priors import Prior
from causalexempt.inference.samplers.closed_forms import conjugate_draws, stands_in, summarised
from causalexempt.inference.samplers.mode import Whitening, climb, find_mode
from causalexempt.inference.samplers.sampling import ChainDraws, SplitHMC, nuts
from causalexempt.inference.samplers.start import check_gradient, feasible_start
from causalexempt.inference.samplers.transport import TransportMap
from causalexempt.inference.samplers.variational import normal_draws, svi

MAX_PARAMETERS = 2000
MAX_POINTS = 2**24
DRAWS = 500
#: Laplace's method without its check, for a caller that judges the fit by what it predicts.
AT_PEAK = "at the peak"
_MAX_LOOPED_RUNS = 256
# Runs of HMC, each with steps half as long as the last, before NUTS is tried.
_ATTEMPTS = 3
# In nats. An error that varies by this much moves a mean by at most as many standard deviations.
_AIM, _TOLERATED = 0.03, 0.1
# A gradient costs about as much as this many cells, before it has any.
_OVERHEAD = 2**13


class Block:
    """Some parameters and the terms that inform them. ``sample`` sets the other attributes.

    Attributes
    ----------
    error
        How much the quadrature's error varies over the draws, in nats.
    """

    def __init__(
        self, prior: Prior, terms: Sequence[DensityTerm], rng: np.random.Generator, end: float
    ) -> None:
        self.prior, self.terms, self.rng, self.end = prior, terms, rng, end
        self.start = feasible_start(prior, terms, rng)
        self.density = Density(prior, terms)
        self.cost = (_OVERHEAD + sum(term.cells for term in terms)) * prior.size**0.25
        self.frame = Whitening(self.start, np.eye(prior.size))
        self.method, self.error = "exact", 0.0
        self.problems: list[str] = []
        self.pareto_k: float | None = None

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """Each one's draws ``(chain, draw, *shape)``."""
        theta = self.density.theta(self.draws.points)
        return {name: own.unflatten(0, (CHAINS, -1)).numpy() for name, own in theta.items()}

    @property
    def energy(self) -> np.ndarray:
        """The Hamiltonian of each draw. An exact draw is an ideal move, with a fresh momentum."""
        if self.draws.energy is not None:
            return self.draws.energy
        return self.rng.chisquare(self.prior.size, self.draws.lp.shape) / 2 - self.draws.lp

    def sample(self, method: str) -> None:
        closed = method in ("auto", "laplace", AT_PEAK) and not any(
            t.quadrature.finer() for t in self.terms
        )
        if closed and (draws := conjugate_draws(self.density, self.rng, DRAWS)):
            self.draws = draws
            return
        mode_problems = self._find_highest_mode()
        for _ in range(2):
            self._draw(method)
            self.error, rough, refined = self._refine(self.rng.choice(self.draws.pooled, 8))
            if self.error <= _TOLERATED or not refined:
                break
            self.frame = find_mode(self.density, self.frame)
        self.problems += mode_problems
        if self.error > _TOLERATED:
            self.problems.append(
                f"The integral over what is hidden behind {quoted(rough)} is inexact: its error "
                f"varies by {self.error:.2g} nats over the draws. Use fewer latents for each "
                "person, smoother mechanisms, or priors that keep noise scales away from 0."
            )

    def _draw(self, method: str) -> None:
        density, self.problems = TransportMap(self.density, self.frame), []

        def keep(draws: ChainDraws, name: str) -> None:
            lp = draws.lp - density.log_volume(draws.points)
            self.draws, self.method = (
                replace(draws, points=density.point(draws.points), lp=lp),
                name,
            )

        def at_peak() -> None:
            white = self.rng.standard_normal((CHAINS, DRAWS, self.prior.size))
            lp = density(density.frame.centre)[0] - np.vecdot(white, white) / 2
            keep(ChainDraws(density.frame.point(white), lp), "laplace")

        if method == AT_PEAK:
            return at_peak()
        try:
            with until(self.end):
                if method in ("svi", "laplace"):
                    frame = svi(density, density.frame) if method == "svi" else density.frame
                    name = "SVI" if method == "svi" else "The Laplace approximation"
                    draws, found = normal_draws(density, frame, self.rng, DRAWS, name)
                    self.pareto_k, self.problems = found.pareto_k, [*found.problems]
                    return keep(draws, method)
                if method == "nuts":
                    return keep(nuts(density, density.frame, self.rng, 2 * DRAWS), "nuts")
                chains = SplitHMC(density, density.frame, self.rng, self.density.batch)
                for _ in range(_ATTEMPTS):
                    # Chains run for longer, and are thinned, while that looks enough to converge.
                    for draws in islice(chains.lengthening(DRAWS), 8):
                        keep(draws, "hmc")
                        if (found := mcmc_diagnostics(self.parameters, draws.diverging)).converged:
                            return None
                        if found.divergences or (found.r_hat or np.inf) > 1.1:
                            break
                    chains.steps *= 2
                keep(nuts(density, chains.frame, self.rng, 2 * DRAWS).thinned(DRAWS), "nuts")
        except OutOfTime:
            at_peak()
            self.problems = [
                f"The time limit was reached, so {quoted(self.prior.shapes)} come from the normal "
                "at the posterior's peak, unchecked. Their intervals may be too narrow."
            ]

    def _find_highest_mode(self) -> list[str]:
        """Find the highest peak from several starts, and make the quadrature accurate around it."""
        size, rng, mode_problems = self.prior.size, self.rng, list[str]()
        near = self.density.theta(self.start + 0.1 * rng.standard_normal((2, size)))
        summaries = [summarised(term, near) for term in self.terms]
        for terms in (summaries, self.terms):
            self.density = Density(self.prior, terms)
            self.density.centre(self.start)
            check_gradient(self.density, self.start, rng)
            self._settle(Whitening(self.start, np.eye(size)))
            near = self.density.theta(self.frame.point(3 * rng.standard_normal((2, size))))
            if all(a is b or stands_in(a, b, near) for a, b in zip(terms, self.terms, strict=True)):
                break
        # Several peaks are likely only in a mixture over something that most rows leave hidden.
        mixed = sum(term.counts.sum() for term in self.terms if term.quadrature.width > 1)
        for _ in range(
            2 if 2 * mixed > max((t.counts.sum() for t in self.terms), default=0) else 0
        ):
            density, frame = self.density, self.frame
            height = density(frame.centre)[0]
            elsewhere = Whitening(self.start + rng.standard_normal(size) / 2, frame.root)
            point, value = climb(density, elsewhere, steps=80)
            far = np.linalg.norm(frame.white(point)) > 10 + size**0.5
            if value > height + 1:
                mode_problems = []
                self._settle(Whitening(point, frame.root))
            # A peak of just the same height is a mirror image, such as a latent's other sign.
            elif 0.05 < abs(value - height) < 3 and far:
                density.centre(between := (point + frame.centre) / 2)
                if density(between)[0] < height - 10:
                    mode_problems = [
                        "The posterior has a second peak of about the same height, which the draws "
                        "leave out. Rule one out in the priors, as by fixing a latent's sign."
                    ]
            self.density.centre(self.frame.centre)
        return mode_problems

    def _settle(self, frame: Whitening) -> None:
        self.frame, refined = frame, True
        while refined:
            self.frame = find_mode(self.density, self.frame)
            white = self.rng.standard_normal((6, self.prior.size))
            refined = self._refine(self.frame.point(white))[2]

    def _refine(self, points: np.ndarray) -> tuple[float, list[str], bool]:
        """Measure the quadrature's error over ``points``, and raise its order where that helps.

        Returns the error before any change, the worst factor's sites, and whether one was made.
        """
        points = points[np.isfinite(self.density(points)[0])]
        terms, errors = list(self.density.terms), {}
        for index, term in enumerate(terms if len(points) > 1 else ()):
            if (finer := term.quadrature.finer()) is None:
                continue
            finest, theta = finer.finer(), self.density.theta(points)
            reference = finest if finest and finer.dimensions < 3 else finer
            with torch.no_grad():
                gap: Any = sum(term.total(i, i.log_mass(theta)) for i in term.integrals)
            gap -= sum(term.total(i, i.adapt(theta, 0.2)) for i in reference.integrals(len(points)))
            # A constant error is harmless.
            errors[term] = float(torch.as_tensor(gap).std().nan_to_num(torch.inf, torch.inf))
            trial = [*terms[:index], replace(term, quadrature=finer), *terms[index + 1 :]]
            affordable = sum(own.cells for own in trial) <= MAX_POINTS // 4
            if errors[term] > _AIM and finest and affordable and _runs(trial) <= _MAX_LOOPED_RUNS:
                terms[index] = trial[index]
        if refined := terms != list(self.density.terms):
            self.density = Density(self.prior, terms)
            self.density.centre(self.frame.centre)
        worst = max(errors, key=errors.__getitem__, default=None)
        total = float(np.linalg.norm(list(errors.values())))
        return total, worst.quadrature.cases.factor.names if worst else [], refined


def _runs(terms: Sequence[DensityTerm]) -> int:
    """How many times one gradient runs a program that cannot be vectorised."""
    return sum(
        term.quadrature.width * -(-len(term.counts) // structure.plate_size)
        for term in terms
        if not (structure := term.quadrature.model.structure).vectorised
    )


def check_size(prior: Prior, terms: Sequence[DensityTerm]) -> None:
    if prior.size > MAX_PARAMETERS:
        raise CausalExemptError(
            f"The model has {prior.size:,} numbers to fit, and the limit is {MAX_PARAMETERS:,}. "
            "Put what each person has inside the plate of people, and merge rare levels."
        )
    if _runs(terms) > _MAX_LOOPED_RUNS:
        raise CausalExemptError(
            f"The program cannot be vectorised, so each step of the fit would run it "
            f"{_runs(terms):,} times, and the limit is {_MAX_LOOPED_RUNS}. Replace Python `if`, "
            ".item() and NumPy on sites with torch.where, indexing and torch.stack."
        )
    if (cells := sum(term.cells for term in terms)) > MAX_POINTS:
        raise CausalExemptError(
            f"Each step of the fit would evaluate {cells:,} combinations of a row and its latents, "
            f"and the limit is {MAX_POINTS:,}. Fit a random sample of the rows, or use fewer "
            "latents for each person."
        )

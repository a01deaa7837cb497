"""Draws of a set of parameters that is independent of the rest, given the data."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, hypot
from typing import Any

import numpy as np
import torch

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.generators import borrowed_generators
from causalexempt.inference.draws.record import mcmc_diagnostics
from causalexempt.inference.likelihood.log_density import (
    CHAINS,
    LikelihoodTerm,
    PosteriorDensity,
    UnconstrainedPrior,
    count_cells,
    log_likelihoods,
)
from causalexempt.inference.likelihood.terms import MAX_PARAMETERS
from causalexempt.inference.samplers.chains import ChainDraws, SplitHMC, half_square, nuts
from causalexempt.inference.samplers.closed_forms import (
    TransportMap,
    conjugate_draws,
    stands_in,
    summarised,
)
from causalexempt.inference.samplers.mode import (
    Whitening,
    check_gradient,
    climb,
    feasible_start,
    find_mode,
)
from causalexempt.inference.samplers.variational import judge, svi
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.values.isolation import guarded
from causalexempt.scm.values.sites import Values
from causalexempt.work import OutOfTime, until

# These two are limits on work.
MAX_POINTS = 2**24
_MAX_LOOPED_RUNS = 256
#: In each chain. Four chains then hold five times the effective size that convergence asks for.
DRAWS = 500
#: Laplace's method without its check, for a caller that judges the fit by what it predicts.
AT_PEAK = "at the peak"
#: Pyro's methods, which take all of the parameters together.
JOINT_METHODS = ("nuts", "svi")
# In nats. To first order, an error e in the log density moves the mean of f by Cov(f, e), which is
# at most sd(f) sd(e). So this much moves no mean by over a tenth of its standard deviation.
_TOLERATED_ERROR = 0.1
# For one factor. Eleven independent errors of this size still come to less than is tolerated.
_AIMED_ERROR = 0.03


class ParameterBlock:
    """Some parameters and the terms that inform them. It can be sampled in any process.

    Attributes
    ----------
    normal
        The Laplace approximation at the highest peak so far.
    cost
        Roughly how long sampling takes, for the progress bar alone.
    """

    def __init__(
        self, prior: UnconstrainedPrior, terms: Sequence[LikelihoodTerm], rng: np.random.Generator
    ) -> None:
        self.prior = prior
        self.rng = rng
        self.normal = Whitening(feasible_start(prior, terms, rng), np.eye(prior.size))
        self.density = PosteriorDensity(prior, terms)
        self.cost = (2**13 + count_cells(terms)) * prior.size**0.25
        # Pyro's samplers draw from torch's generator, so its state goes wherever the block does.
        self.torch_state = torch.get_rng_state()

    def sample(self, method: str, end: float) -> tuple[Values, ChainDraws]:
        """Each parameter's draws ``(chain, draw, *shape)``, and what is known of them.

        ``end`` is the time at which to stop sampling.
        """
        with guarded(), borrowed_generators():
            torch.set_rng_state(self.torch_state)
            draws = None
            if method not in JOINT_METHODS:
                draws = conjugate_draws(self.density, self.rng, DRAWS)
            draws = draws or self._sample_around_peak(method, end)
            return self._parameters(draws), draws

    def _parameters(self, draws: ChainDraws) -> Values:
        theta = self.density.theta(draws.points)
        return {name: value.unflatten(0, (CHAINS, -1)).numpy() for name, value in theta.items()}

    def _sample_around_peak(self, method: str, end: float) -> ChainDraws:
        problems = self._find_highest_peak()
        # The draws may reach where the quadrature is poor. It is then refined, and they are redone.
        for _ in range(2):
            draws = self._draw(method, end)
            error, roughest, refined = self._refine(
                self.rng.choice(np.concatenate(draws.points), 8)
            )
            if error <= _TOLERATED_ERROR or not refined:
                break
            self.normal = find_mode(self.density, self.normal)
        if error > _TOLERATED_ERROR:
            problems += (
                f"The integral over what is hidden behind {quoted(roughest)} is inexact: its error "
                f"varies by {error:.2g} nats over the draws. Use fewer latents for each "
                "person, smoother mechanisms, or priors that keep noise scales away from 0.",
            )
        problems = draws.diagnostics.problems + problems
        diagnostics = replace(draws.diagnostics, integration_error=error, problems=problems)
        return draws._replace(diagnostics=diagnostics)

    def _draw(self, method: str, end: float) -> ChainDraws:
        transport = TransportMap(self.density, self.normal)
        normal = transport.normal
        diagnostics = Diagnostics()
        try:
            with until(end):
                if method == "auto":
                    return self._run_chains(transport)
                if method == "nuts":
                    return transport.undo(nuts(transport, normal, self.rng, 2 * DRAWS))
                if method == "svi":
                    normal = svi(transport, normal)
                if method != AT_PEAK:
                    white = self._white(CHAINS, DRAWS)
                    points = normal.point(white)
                    lp, _ = transport(points)
                    diagnostics = judge(lp + half_square(white), method)
                    return transport.undo(ChainDraws(method, points, lp, diagnostics=diagnostics))
        except OutOfTime:
            problem = (
                f"The time limit was reached, so {quoted(self.prior.shapes)} come from the normal "
                "at the posterior's peak, unchecked. Their intervals may be too narrow."
            )
            diagnostics = Diagnostics(problems=(problem,))
        white = self._white(CHAINS, DRAWS)
        lp = transport(transport.normal.centre)[0] - half_square(white)
        points = transport.normal.point(white)
        return transport.undo(ChainDraws("laplace", points, lp, diagnostics=diagnostics))

    def _white(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal((*shape, self.prior.size))

    def _run_chains(self, transport: TransportMap) -> ChainDraws:
        """Three runs of HMC, each with steps half as long as the last, and then NUTS."""
        chains = SplitHMC(transport, transport.normal, self.rng, self.density.batch_size)
        for _ in range(3):
            for draws in map(transport.undo, chains.lengthening(DRAWS)):
                diagnostics = mcmc_diagnostics(self._parameters(draws), draws.diverging)
                if diagnostics.converged:
                    return draws
                # Running for longer mends no divergence, and seldom an R-hat beyond the older
                # and looser limit of 1.1 (Gelman et al., Bayesian Data Analysis, 3rd edition).
                if diagnostics.divergences or (diagnostics.r_hat or np.inf) > 1.1:
                    break
            chains.steps *= 2
        # The centre of the refitted normal may be outside a support, and a chain never is.
        normal = chains.normal.at(chains.points[chains.lp.argmax()])
        return transport.undo(nuts(transport, normal, self.rng, 2 * DRAWS).thinned(DRAWS))

    def _find_highest_peak(self) -> tuple[str, ...]:
        """Find it, and make the quadrature accurate around it. Return any problem."""
        start = self.normal
        exact_terms = self.density.terms
        theta = self.density.theta(start.centre + 0.1 * self._white(2))
        # Moments that stand in for the rows near the start must do so around the peak too.
        for terms in ([summarised(term, theta) for term in exact_terms], exact_terms):
            self.density = PosteriorDensity(self.prior, terms)
            check_gradient(self.density, start.centre, self.rng)
            self._settle(start)
            theta = self.density.theta(self.normal.point(3 * self._white(2)))
            if all(stands_in(*pair, theta) for pair in zip(terms, exact_terms, strict=True)):
                break
        # Several peaks are likely only in a mixture over something that most rows leave hidden.
        people = max((term.counts.sum() for term in exact_terms), default=0)
        mixed = sum(term.counts.sum() for term in exact_terms if term.quadrature.width > 1)
        return self._try_other_starts(start.centre) if mixed > people / 2 else ()

    def _try_other_starts(self, start: np.ndarray) -> tuple[str, ...]:
        """Move to any higher peak that two more climbs find. Return a problem if one is a rival.

        The margins are conventions of ours, in nats, and each is given with what it means.
        """
        problems: tuple[str, ...] = ()
        for _ in range(2):
            normal = self.normal
            height, _ = self.density(normal.centre)
            point, value = climb(self.density, normal.at(start + self._white() / 2), steps=80)
            # A normal in d dimensions has under exp(-t^2 / 2) of its mass beyond sqrt(d) + t.
            out_of_reach = np.linalg.norm(normal.white(point)) > self.prior.size**0.5 + 10
            # A peak that is e times as high is taken in place of the first.
            if value > height + 1:
                problems = ()
                self._settle(normal.at(point))
            # One 3 nats lower is a twentieth as high, which is the share that an interval omits.
            # One of the same height, to 5%, is a mirror image, such as a latent's other sign.
            elif 0.05 < abs(value - height) < 3 and out_of_reach:
                midpoint = (point + normal.centre) / 2
                self.density.centre(midpoint)
                # A valley of 10 nats is 22,000 times lower, so 2,000 draws will hardly cross it.
                if self.density(midpoint)[0] < height - 10:
                    problems = (
                        "The posterior has a second peak of about the same height, which the draws "
                        "leave out. Rule one out in the priors, as by fixing a latent's sign.",
                    )
            self.density.centre(self.normal.centre)
        return problems

    def _settle(self, start: Whitening) -> None:
        """Find the peak, and again each time that the quadrature is refined around it."""
        self.normal = find_mode(self.density, start)
        *_, refined = self._refine(self.normal.point(self._white(6)))
        if refined:
            self._settle(self.normal)

    def _refine(self, points: np.ndarray) -> tuple[float, list[str], bool]:
        """Measure the quadrature's error over ``points``, and raise its order where that helps.

        Return the error before any change, the worst factor's sites, and whether one was made.
        """
        points = points[np.isfinite(self.density(points)[0])]
        terms = list(self.density.terms)
        errors = [(0.0, list[str]())]
        for index, term in enumerate(terms):
            finer = term.quadrature.finer()
            if finer is None or len(points) < 2:
                continue
            finest = finer.finer()
            # In three dimensions or more, a rule that is two levels finer costs too much.
            reference = finest if finest and finer.dimensions < 3 else finer
            theta = self.density.theta(points)
            excess: Any = 0
            for integral in term.integrals:
                excess += log_likelihoods(integral.log_mass(theta)) @ term.people(integral)
            for integral in reference.integrals(len(points)):
                excess -= log_likelihoods(integral.adapt(theta, 0.2)) @ term.people(integral)
            # A constant error is harmless.
            error = float(excess.std().nan_to_num(np.inf, np.inf))
            errors.append((error, finer.cases.factor.names))
            trial = terms.copy()
            trial[index] = replace(term, quadrature=finer)
            affordable = count_cells(trial) <= MAX_POINTS // 4 and _runs(trial) <= _MAX_LOOPED_RUNS
            if error > _AIMED_ERROR and finest and affordable:
                terms = trial
        refined = terms != list(self.density.terms)
        if refined:
            self.density = PosteriorDensity(self.prior, terms)
            self.density.centre(self.normal.centre)
        return hypot(*(error for error, _ in errors)), max(errors)[1], refined


def _runs(terms: Sequence[LikelihoodTerm]) -> int:
    """How many times one gradient runs a program that cannot be vectorised."""
    runs = 0
    for term in terms:
        structure = term.quadrature.model.structure
        if not structure.vectorised:
            runs += term.quadrature.width * ceil(len(term.counts) / structure.plate_size)
    return runs


def check_size(parameters: int, terms: Sequence[LikelihoodTerm]) -> None:
    if parameters > MAX_PARAMETERS:
        raise CausalExemptError(
            f"The model has {parameters:,} numbers to fit, and the limit is {MAX_PARAMETERS:,}. "
            "Put what each person has inside the plate of people, and merge rare levels."
        )
    if _runs(terms) > _MAX_LOOPED_RUNS:
        raise CausalExemptError(
            "The program cannot be vectorised, so each step of the fit would run it "
            f"{_runs(terms):,} times, and the limit is {_MAX_LOOPED_RUNS}. Replace Python `if`, "
            ".item() and NumPy on sites with torch.where, indexing and torch.stack."
        )
    if count_cells(terms) > MAX_POINTS:
        raise CausalExemptError(
            f"Each step of the fit would evaluate {count_cells(terms):,} combinations of a row and "
            f"its latents, and the limit is {MAX_POINTS:,}. Fit a random sample of the rows, or "
            "use fewer latents for each person."
        )

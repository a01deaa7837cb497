"""Point estimates of ``pyro.param`` values and modules' weights, by maximum likelihood."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from causalexempt.errors import CausalExemptError, as_names, check_known
from causalexempt.inference.likelihood.log_density import (
    LikelihoodTerm,
    PosteriorDensity,
    UnconstrainedPrior,
)
from causalexempt.inference.samplers.mode import check_gradient, feasible_start
from causalexempt.scm.structure.structural import Tensors
from causalexempt.work import OutOfTime, progress, until

# These two are limits on work.
MAX_WEIGHTS = 2**18
_STEPS = 1000
# Maximum likelihood with k weights and n people adds about k / n to the error of predictions, as a
# share of the noise's variance (Akaike 1970). Beyond 1 in 20, the fit is stopped early.
_PEOPLE_PER_WEIGHT = 20
# Conventions of early stopping: the share of people held out, the fewest who can judge, and the
# steps without a gain after which to stop.
_HELD_OUT = 0.2
_FEWEST_HELD_OUT = 20
_PATIENCE = 40


def learned_names(constants: Sequence[str], learn: Any) -> list[str]:
    """The ``pyro.param`` values that ``learn`` names, by themselves or by a module's name."""
    if learn is True and not constants:
        raise CausalExemptError("learn: the program has no pyro.param and no registered module.")
    if isinstance(learn, bool):
        return list(constants) if learn else []
    members: dict[str, set[str]] = {}
    for name in constants:
        for separator in re.finditer(r"\.|\$\$\$|$", name):
            members.setdefault(name[: separator.start()], set()).add(name)
    named = as_names(learn, "learn")
    check_known(named, list(members), kind="pyro.param or module", argument="learn")
    return [name for name in constants if any(name in members[owner] for owner in named)]


def point_estimates(
    prior: UnconstrainedPrior,
    terms: Sequence[LikelihoodTerm],
    weights: list[str],
    rng: np.random.Generator,
    end: float,
) -> tuple[Tensors, list[str]]:
    """The peak in all of the prior's parameters, as one draw, and any reason to distrust it.

    Many weights are fitted to most of the people, and stopped where they suit the others best.
    """
    if prior.size > MAX_WEIGHTS:
        raise CausalExemptError(
            f"learn: there are {prior.size:,} weights, and the limit is {MAX_WEIGHTS:,}."
        )
    # A weight's prior draws only its present value.
    start = np.where(
        np.isin(prior.owners, weights), prior.median(1), feasible_start(prior, terms, rng)
    )
    people = max(term.counts.sum() for term in terms)
    scarce = prior.size * _PEOPLE_PER_WEIGHT > people
    held_out = None
    problems = []
    if scarce and people * _HELD_OUT >= _FEWEST_HELD_OUT:
        held = [
            replace(term, counts=rng.binomial(term.counts.astype(int), _HELD_OUT) * 1.0)
            for term in terms
        ]
        held_out = PosteriorDensity(prior, held)
        terms = [
            replace(term, counts=term.counts - part.counts)
            for term, part in zip(terms, held, strict=True)
        ]
    elif scarce:
        problems.append(
            f"{people:.0f} people are few for the point estimates ({prior.size:,} in all), and "
            "too few to hold any out, so the fit may follow their noise."
        )
    density = PosteriorDensity(prior, terms)
    check_gradient(density, start, rng)
    best = start
    scores = [-np.inf]

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density.follow(point)
        # SciPy's line search gives up on infinity, but backs away from a wall.
        return min(-value / people, 1e10), -gradient / people

    def watch(point: np.ndarray) -> None:
        nonlocal best
        # With nobody held out, the latest step is the best.
        scores.append(float(held_out.follow(point)[0]) if held_out else len(scores))
        steps_since_best = len(scores) - 1 - np.argmax(scores)
        if steps_since_best == 0:
            best = point.copy()
        advance(1)
        if steps_since_best > _PATIENCE:
            raise StopIteration

    try:
        with progress("Learning", _STEPS) as advance, until(end):
            options = {"maxiter": _STEPS, "maxcor": 30, "ftol": 1e-10}
            minimize(objective, start, jac=True, method="L-BFGS-B", callback=watch, options=options)
    except OutOfTime:
        problems.append("The time limit was reached before the point estimates had settled.")
    return density.theta(best), problems

"""Point estimates of ``pyro.param`` values and modules' weights, by maximum likelihood."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch.distributions import biject_to

from causalexempt.clock import OutOfTime, until
from causalexempt.errors import CausalExemptError, as_names, check_known
from causalexempt.inference.likelihood.density import Density, DensityTerm
from causalexempt.inference.likelihood.priors import Prior
from causalexempt.inference.samplers.start import check_gradient, feasible_start
from causalexempt.progress import progress
from causalexempt.scm.programs.handler import Flat
from causalexempt.scm.roles.model import Model

MAX_WEIGHTS = 2**18
_STEPS, _PATIENCE = 1000, 40
# With fewer people to each weight, the likelihood's peak would fit their noise.
_PEOPLE_PER_WEIGHT = 20
_HELD_OUT, _FEWEST_HELD_OUT = 0.2, 20


def learned_names(model: Model, learn: Any) -> list[str]:
    """The ``pyro.param`` values that ``learn`` names, by themselves or by a module's name."""
    every = model.structure.constants
    if isinstance(learn, bool):
        if learn and not every:
            raise CausalExemptError(
                "learn: the program has no pyro.param and no registered module."
            )
        return list(every) if learn else []
    owners = {
        name: [name[: at.start()] for at in re.finditer(r"\.|\$\$\$|$", name)] for name in every
    }
    named, known = as_names(learn, "learn"), [own for name in every for own in owners[name]]
    check_known(named, list(dict.fromkeys(known)), kind="pyro.param or module", argument="learn")
    return [name for name in every if set(named) & set(owners[name])]


def point_estimates(
    prior: Prior, terms: Sequence[DensityTerm], rng: np.random.Generator, end: float
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The peak in all of the prior's parameters, and any reason to distrust it.

    Many weights are fitted to most of the people, and stopped where they suit the others best.
    """
    if prior.size > MAX_WEIGHTS:
        raise CausalExemptError(
            f"learn: there are {prior.size:,} weights, and the limit is {MAX_WEIGHTS:,}."
        )
    people, judge = max(term.counts.sum() for term in terms), None
    start = _start(prior, terms, rng)
    scarce = prior.size * _PEOPLE_PER_WEIGHT > people
    if scarce and people * _HELD_OUT >= _FEWEST_HELD_OUT:
        held = [rng.binomial(term.counts.astype(np.int64), _HELD_OUT) * 1.0 for term in terms]
        judge = Density(prior, [replace(t, counts=own) for t, own in zip(terms, held, strict=True)])
        terms = [replace(t, counts=t.counts - own) for t, own in zip(terms, held, strict=True)]
    density = Density(prior, terms)
    density.centre(start)
    check_gradient(density, start, rng)
    best, highest, since, problems = start, -np.inf, 0, list[str]()
    if scarce and judge is None:
        problems.append(
            f"{people:.0f} people are few for the point estimates ({prior.size:,} in all), and "
            "too few to hold any out, so the fit may follow their noise."
        )

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        density.centre(point, tolerance=0.1)
        value, gradient = density(point)
        # SciPy's line search gives up on infinity, but backs away from a wall.
        return min(-float(value) / people, 1e10), -gradient / people

    def watch(point: np.ndarray) -> None:
        nonlocal best, highest, since
        if judge is not None:
            judge.centre(point, tolerance=0.1)
        score = highest + 1 if judge is None else float(judge(point)[0])
        best, highest, since = (
            (point.copy(), score, 0)
            if judge is None or score > highest
            else (best, highest, since + 1)
        )
        advance(1)
        if since > _PATIENCE:
            raise StopIteration

    try:
        with progress("Learning", _STEPS) as advance, until(end):
            options = {"maxiter": _STEPS, "maxcor": 30, "ftol": 1e-10}
            minimize(objective, start, jac=True, method="L-BFGS-B", callback=watch, options=options)
    except OutOfTime:
        problems.append("The time limit was reached before the point estimates had settled.")
    return {name: own[0].numpy() for name, own in density.theta(best).items()}, problems


def _start(prior: Prior, terms: Sequence[DensityTerm], rng: np.random.Generator) -> np.ndarray:
    """Each weight at its initial value, and the other parameters where a fit would start."""
    ends = np.cumsum([shape.numel() for shape in prior.shapes.values()])
    parts = dict(
        zip(prior.shapes, np.split(feasible_start(prior, terms, rng), ends[:-1]), strict=True)
    )

    def place(name: str, fn: Any) -> torch.Tensor:
        if isinstance(fn, Flat):
            parts[name] = biject_to(fn.support).inv(fn.sample()).flatten().numpy()
        return prior.structure.parameters[name]

    prior.structure.each_prior(prior.shapes, place)
    return np.concatenate(list(parts.values()))

"""``ce.effect``: what an intervention would change."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from inspect import isroutine
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.audits.api import EXACT_DRAWS, checked_count, unpacked
from causalexempt.audits.arms import Action, Arms, Condition
from causalexempt.audits.draws import Draws
from causalexempt.errors import CausalExemptError, check_whole, one_name, quoted
from causalexempt.progress import progress
from causalexempt.results.effects import Effect, PosteriorEffect
from causalexempt.results.uncertainty import Bracket, Wald
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.assumptions import assumption_notes, input_notes
from causalexempt.scm.grid import Grid, NotEnumerableError
from causalexempt.scm.model import Model
from causalexempt.scm.particles import infer_noise
from causalexempt.scm.sites import Values
from causalexempt.scm.sobol import as_noise, sobol

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior

_REPLICATES = 16
# People in a replicate, and in each draw of a posterior, which only adjusts the central draw's.
_PEOPLE, _PEOPLE_IN_A_DRAW = 2**14, 2**11
_MAX_SETTINGS = 2**20


def effect(
    scm: SCM | Posterior,
    *,
    outcome: str,
    do: Mapping[str, Any],
    baseline: Mapping[str, Any] | None = None,
    hold: Names = (),
    through: Names = (),
    given: Mapping[str, Any] | None = None,
    num_draws: int | None = None,
    seed: int = 0,
) -> Effect:
    """The mean outcome under ``do``, less the mean under ``baseline``, for the same people.

    Parameters
    ----------
    scm : SCM or Posterior
    outcome : str
        A column of ``sample``. Of two labels, the share with the second is measured.
    do : dict
        For each site, a value or a function of factual values, such as ``lambda pay: 1.1 * pay``.
        A function's arguments are the sites of their names, as NumPy arrays.
    baseline : dict, optional
        The same for the other arm. By default, that is what happened.
    hold : str or list of str, default=()
        Sites that keep their values under ``baseline``. Holding the mediators gives the natural
        direct effect (Pearl, 2001).
    through : str or list of str, default=()
        If given, only these sites take their values under ``do``, and all else follows the
        baseline. Naming the mediators gives the natural indirect effect.
    given : dict, optional
        Who counts, by their factual sites: a value, a list of values, or a function that says so.
    num_draws : int, optional
        Posterior draws to use; 400 by default.
    seed : int, default=0

    Returns
    -------
    Effect
        ``value`` and ``interval()``. For a posterior, the mean over draws and a credible interval.

    Raises
    ------
    CausalExemptError
        If a site or a value is not the model's, or nobody fits ``given``.

    Examples
    --------
    >>> from causalexempt.models.canonical2 import scm
    >>> effect(scm, outcome="score", do={"gender": 1}, baseline={"gender": 0}).value
    1.0
    """
    record, model = unpacked(scm)
    model.check_fitted()
    seed, baseline, given = check_whole(seed, "seed"), baseline or {}, given or {}
    arms = Arms(
        one_name(outcome, "outcome"),
        Action.of(model, do, "do"),
        Action.of(model, baseline, "baseline"),
        model.site_names(hold, "hold"),
        model.site_names(through, "through"),
        Condition.of(model, given),
        {},
    )
    if not do:
        raise CausalExemptError('do needs a site to set, such as {"sex": 1}.')
    if both := [name for name in arms.hold if name in do or name in arms.through]:
        raise CausalExemptError(f"{both[0]!r} is in hold, and in do or through too. Choose one.")
    draws = Draws.of(record, checked_count(num_draws, record) or EXACT_DRAWS)
    error: Bracket | Wald
    try:
        totals, method = _listed(model, arms, draws), "exact"
        values, means = _ratios(totals, given, arms)
        error = Bracket(values[0], values[0])
    except NotEnumerableError:
        (values, means, error), method = _sampled(model, arms, draws, given, seed), "sampled"
    notes = [*assumption_notes(model, arms.sources(model)), *input_notes(model, [*do, *baseline])]
    if any(isinstance(own, str) for own in arms.labels(model)):
        notes.append(f"The mean of {arms.outcome!r} is the share with {arms.labels(model)[-1]!r}.")
    fields: dict[str, Any] = {
        "method": method,
        "outcome": arms.outcome,
        "do": _as_text(do),
        "baseline": _as_text(baseline),
        "given": _as_text(given),
        "hold": arms.hold,
        "through": arms.through,
        "baseline_mean": float(means.mean()),
    }
    if record is None:
        return Effect(
            value=float(values[0]), notes=tuple(notes), _uncertainty={"value": error}, **fields
        )
    reach = float(np.ptp(error.interval(0.95)) / 2)
    return PosteriorEffect(**fields, **draws.summary({"value": values}, {"value": reach}, notes))


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: f"f({name})" if isroutine(own) else str(own) for name, own in values.items()}


def _ratios(totals: np.ndarray, given: Mapping[str, Any], arms: Arms) -> np.ndarray:
    """The mean change and the mean at baseline, from the totals along a first axis."""
    if not totals[0].all():
        raise CausalExemptError(
            f"given: nobody fits {quoted(f'{n} = {v}' for n, v in _as_text(given).items())}, or "
            "too few to simulate. Give a wider list, or a function such as lambda age: age > 40."
        )
    if not np.isfinite(totals).all():
        raise CausalExemptError(f"The outcome {arms.outcome!r} is NaN or infinite for some people.")
    return totals[1:] / totals[0]


def _listed(model: Model, arms: Arms, draws: Draws) -> np.ndarray:
    """The totals ``(3, draw)`` over every setting of the latents."""
    every = [latent for site in model.sites.values() for latent in site.latents]
    wanted = [*arms.sources(model), *arms.factual_sites, *arms.hold, *arms.through]
    latents = model.structure.reached(every, wanted)
    limit = _MAX_SETTINGS // len(draws.draws) if model.structure.vectorised else _PEOPLE_IN_A_DRAW

    def sweep(at: Model, grid: Grid) -> np.ndarray:
        if grid.size > limit:
            raise NotEnumerableError("Too many settings.")
        _, noise, weights = next(grid.chunks(grid.size))
        return arms.totals(at, partial(grid.run, noise), weights)

    found = []
    with progress("Listing the people", len(draws.draws)) as advance:
        for draw in draws.draws:
            at = model.with_parameters(draw.parameters)
            grid = Grid(at.structure, latents)
            found.append(grid.settle(partial(sweep, at, grid)))
            advance(1)
    return np.transpose(found)


def _sampled(
    model: Model, arms: Arms, draws: Draws, given: Mapping[str, Any], seed: int
) -> tuple[np.ndarray, np.ndarray, Wald]:
    """Each draw's effect and baseline, and the simulation's error."""
    central = model.with_parameters(draws.anchor.parameters)
    slowness = 1 if model.structure.vectorised else 2**6
    arms = _with_evidence(central, arms, _PEOPLE // slowness)
    with progress("Simulating", _REPLICATES) as advance:
        parts = []
        for replicate in range(_REPLICATES):
            parts.append(
                _simulated(central, arms, {}, _PEOPLE // slowness, [seed, replicate])[:, 0]
            )
            advance(1)
    totals = np.transpose(parts)
    value, mean = _ratios(totals.sum(axis=1), given, arms)
    # The delta method for a ratio, since each replicate has its own share of people who count.
    spread = ((totals[1] - value * totals[0]) / totals[0].mean()).std(ddof=1) / _REPLICATES**0.5
    error = Wald(float(value), float(max(spread, 1e-12 * abs(value))), _REPLICATES - 1)
    if draws.record is None:
        return np.array([value]), np.array([mean]), error
    theta = draws.record.stacked([draws.anchor.place, *(draw.place for draw in draws.draws)])
    # Rare people need more simulated ones, and a power of 2 keeps the points even.
    more = 2 ** int(np.clip(-np.log2(totals[0].mean()), 0, 3))
    count = max(more * _PEOPLE_IN_A_DRAW // slowness, 32)
    each = _ratios(_simulated(model, arms, theta, count, [seed, _REPLICATES]), given, arms)
    values, means = each[:, 1:] - each[:, :1] + [[value], [mean]]
    return values, means, error


def _with_evidence(model: Model, arms: Arms, people: int) -> Arms:
    """A single value that varies continuously is conditioned on, since nobody would have it."""
    single = {
        n: own for n, own in arms.given.among.items() if len(own) == 1 and n not in model.inputs
    }
    noise = as_noise(sobol(model.structure.noise_size, people, [0]))
    sample = model.structure.run(noise, {}, single) if single else {}
    if not any(len(np.unique(own, axis=0)) > people / 2 for own in sample.values()):
        return arms
    if model.inputs:
        raise CausalExemptError(
            f"given: nobody has exactly these values of {quoted(single)}. With inputs, give a "
            "function for a range, such as lambda pay: abs(pay - 50) < 1."
        )
    among = {name: own for name, own in arms.given.among.items() if name not in single}
    return replace(
        arms, given=replace(arms.given, among=among), evidence={n: v[0] for n, v in single.items()}
    )


def _simulated(model: Model, arms: Arms, theta: Values, people: int, seed: list[int]) -> np.ndarray:
    """The totals ``(3, draw)``. Every draw of ``theta`` has the same points."""
    count, found = max(map(len, theta.values()), default=1), []
    step = max(model.structure.chunk // people, 1)
    noise = as_noise(sobol(model.structure.noise_size, people, seed))[:, None]
    for start in range(0, count, step):
        some = {name: own[start : start + step] for name, own in theta.items()}
        if arms.evidence:
            values = {name: own[None] for name, own in arms.evidence.items()}
            rng = np.random.default_rng([*seed, start])
            noise = infer_noise(model, values, np.zeros(1, int), people, rng, some).noise[:, :, 0]
        spread = {name: own[:, None] for name, own in some.items()}

        def run(
            do: Values, want: Collection[str], noise: Any = noise, spread: Values = spread
        ) -> Values:
            return model.structure.run(noise, do, want, spread)

        found.append(arms.totals(model, run, np.full(people, 1 / people)))
    return np.hstack(found)

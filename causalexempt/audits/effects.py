"""``ce.effect``: what an intervention would change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from inspect import isroutine
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.audits.api import EXACT_DRAWS, checked_count, unpacked
from causalexempt.audits.arms import Action, Arms, Condition
from causalexempt.audits.averages import LISTED_RUNS, listed, simulated
from causalexempt.audits.draws import Draws
from causalexempt.audits.request import Request
from causalexempt.errors import CausalExemptError, check_whole, one_name, quoted
from causalexempt.results.effects import Effect, PosteriorEffect
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.assumptions import assumption_notes, input_notes
from causalexempt.scm.grid import NotEnumerableError
from causalexempt.scm.model import Model
from causalexempt.scm.sobol import as_noise, sobol

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior

# A site with more values than this among some simulated people is taken to vary continuously.
_MANY_VALUES = 2**5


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
        The causal model. It needs no protected site and no output.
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
        The seed of the random numbers. The same seed gives the same answer.

    Returns
    -------
    Effect
        ``value`` and ``interval()``. For a posterior it is a ``PosteriorEffect``, with the mean
        over draws and a credible interval.

    Raises
    ------
    CausalExemptError
        If a site or a value is not the model's, or nobody fits ``given``.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> ce.effect(scm, outcome="score", do={"gender": 1}, baseline={"gender": 0}).value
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
    if idle := [name for name in arms.through if name in model.inputs and name not in do]:
        raise CausalExemptError(
            f"through: {idle[0]!r} is an input, which has no mechanism, so no effect can pass "
            "through it. Make it a sample site, or use ce.fit_graph."
        )
    draws = Draws.of(record, checked_count(num_draws, record) or EXACT_DRAWS)
    request = Request(model, (), seed=seed)
    arms = replace(
        arms, sites=[*arms.sources(model), *arms.factual_sites, *arms.hold, *arms.through]
    )
    try:
        found = listed(request, arms, draws, LISTED_RUNS)
    except NotEnumerableError:
        found = simulated(request, _with_evidence(request.at(draws.central).model, arms), draws)
    if np.isnan(found.values).any() or np.isnan(found.errors).any():
        raise CausalExemptError(
            f"given: nobody fits {quoted(f'{n} = {v}' for n, v in _as_text(given).items())}, or "
            "too few to simulate. Give a wider list, or a function such as lambda age: age > 40."
        )
    notes = [*assumption_notes(model, arms.sources(model)), *input_notes(model, [*do, *baseline])]
    notes += draws.notes(model)
    if any(isinstance(own, str) for own in arms.labels(model)):
        notes.append(f"The mean of {arms.outcome!r} is the share with {arms.labels(model)[-1]!r}.")
    fields: dict[str, Any] = {
        "method": found.method,
        "outcome": arms.outcome,
        "do": _as_text(do),
        "baseline": _as_text(baseline),
        "given": _as_text(given),
        "hold": arms.hold,
        "through": arms.through,
        "baseline_mean": found[1].value,
    }
    if record is None:
        return Effect(
            value=found[0].value, notes=tuple(notes), _uncertainty={"value": found[0]}, **fields
        )
    reach = float(np.ptp(replace(found[0], draws=()).interval(0.95)) / 2)
    return PosteriorEffect(
        **fields, **draws.summary({"value": found.values[0]}, {"value": reach}, notes)
    )


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: f"f({name})" if isroutine(own) else str(own) for name, own in values.items()}


def _with_evidence(model: Model, arms: Arms) -> Arms:
    """A single value that varies continuously is conditioned on, since nobody would have it."""
    single = {
        n: own for n, own in arms.given.among.items() if len(own) == 1 and n not in model.inputs
    }
    noise = as_noise(
        sobol(model.structure.noise_size, 2 ** (14 if model.structure.vectorised else 8), [0])
    )
    sample = model.structure.run(noise, {}, single) if single else {}
    if not any(
        len(np.unique(own, axis=0)) > _MANY_VALUES
        and not (model.sites[name].discrete or (own == single[name]).all(axis=1).any())
        for name, own in sample.items()
    ):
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

"""``ce.effect``: what an intervention would change."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import isroutine
from typing import Any

import numpy as np

from causalexempt.audits.draws import EXACT_DRAWS
from causalexempt.audits.means.arms import Arms, Condition
from causalexempt.audits.means.population import LISTED_RUNS, Means, Population
from causalexempt.audits.query import CausalQuery, plain_query
from causalexempt.errors import CausalExemptError, one_name, quoted
from causalexempt.inference.posterior import Posterior
from causalexempt.report.phrases import assignments
from causalexempt.results.calls import recorded
from causalexempt.results.effects import Effect, PosteriorEffect
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.roles.actions import Action, read_action
from causalexempt.scm.roles.assumptions import input_notes
from causalexempt.scm.structure.grid import NotEnumerableError

# A site with more values than this among some simulated people is taken to vary continuously.
_MANY_VALUES = 2**5


@recorded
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
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Effect:
    """The mean outcome under ``do``, less the mean under ``baseline``, for the same people.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model. It needs no protected site and no output.
    outcome : str
        A column of ``sample``. Of two labels, the share with the second is measured.
    do : dict
        For each site, a value, a rule such as ``lambda pay: 1.1 * pay``, or a distribution, as in
        ``SCM.do``.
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
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which to return the best result so far, with wider intervals. A first rough
        estimate is always finished.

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
    query = plain_query(scm, num_draws, seed, n_jobs, time_limit)
    _, means, fields = compare_arms(query, Arms, outcome, do, baseline or {}, given, hold, through)
    if not query.record:
        return Effect(**fields)
    reach = np.ptp(replace(means[0], draws=()).interval()) / 2
    spread = means.draws.spread({"value": means.values[0]}, {"value": reach})
    return PosteriorEffect(spread=spread, **fields)


def compare_arms(
    query: CausalQuery,
    statistic: Callable[..., Arms],
    outcome: str,
    do: Mapping[str, Any],
    baseline: Mapping[str, Any],
    given: Mapping[str, Any] | None,
    hold: Names = (),
    through: Names = (),
) -> tuple[Arms, Means, dict[str, Any]]:
    """The arms, their means, and the fields of their ``Effect``."""
    given = given or {}
    model, action = Action.of(query.model, do, hold, through)
    model, usual = read_action(model, baseline, "baseline")
    query = replace(query, model=model)
    arms = statistic(
        one_name(outcome, "outcome"), action, usual, Condition.of(model, given, "given"), {}
    )
    if not do:
        raise CausalExemptError('do needs a site to set, such as {"sex": 1}.')
    if action.series:
        raise CausalExemptError("do: a Series is for particular people. Use counterfactual.")
    population = Population.of(query, EXACT_DRAWS)
    try:
        means = population.listed(arms, LISTED_RUNS)
    except NotEnumerableError:
        means = population.simulated(_with_evidence(query.at(), arms))
    if np.isnan(means.values[0] + means.errors[0]).any():
        raise CausalExemptError(
            f"given: nobody fits {quoted(assignments(_as_text(given)))}, or too few to simulate. "
            "Give a wider list, or a function such as lambda age: age > 40."
        )
    notes = [*input_notes(model, [*do, *baseline]), *means.draws.notes]
    if any(isinstance(label, str) for label in arms.labels(model)):
        notes.append(f"The mean of {arms.outcome!r} is the share with {arms.labels(model)[-1]!r}.")
    return (
        arms,
        means,
        {
            "estimates": {"value": means[0]},
            "others": {"baseline_mean": means[1]},
            "method": means.method,
            "outcome": arms.outcome,
            "do": _as_text(do),
            "baseline": _as_text(baseline),
            "given": _as_text(given),
            "hold": action.hold,
            "through": action.through,
            "notes": query.notes(arms.sources(model), *notes),
        },
    )


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: "f(...)" if isroutine(value) else str(value) for name, value in values.items()}


def _with_evidence(query: CausalQuery, arms: Arms) -> Arms:
    """A single value that varies continuously is conditioned on, since nobody would have it."""
    model = query.model
    among = dict(arms.given.among)
    single = [name for name in among if len(among[name]) == 1 and name not in model.inputs]
    if not single:
        return arms
    sample = model.structure.run(query.noise(2**14, 2**8, 0), {}, single)
    if not any(
        len(np.unique(values, axis=0)) > _MANY_VALUES
        and not (model.sites[name].discrete or (values == among[name]).all(axis=1).any())
        for name, values in sample.items()
    ):
        return arms
    if model.inputs:
        raise CausalExemptError(
            f"given: nobody has exactly these values of {quoted(single)}. With inputs, give a "
            "function for a range, such as lambda pay: abs(pay - 50) < 1."
        )
    evidence = {name: among.pop(name)[0] for name in single}
    return replace(arms, given=replace(arms.given, among=among), evidence=evidence)

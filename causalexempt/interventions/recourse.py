"""``ce.recourse``: what each person could do to get the decision, and who must pay more for it."""

import time
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from causalexempt.audits.draws import stacked_draws
from causalexempt.audits.means.contrast import TwinContrast
from causalexempt.audits.query import CausalQuery, checked_query
from causalexempt.errors import CausalExemptError, Caveat, check_known
from causalexempt.inference.likelihood.observations import as_table, read_observations
from causalexempt.inference.posterior import Posterior
from causalexempt.interventions.plans import Lever, cheapest
from causalexempt.observational.audit import audit_data
from causalexempt.results.calls import recorded
from causalexempt.results.interventions.recourse import Recourse, notice
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.counterfactuals.particles import determined, infer_noise
from causalexempt.scm.structure.structural import batches
from causalexempt.scm.values.sites import descendants, take
from causalexempt.work import shared_out

# Limits on work and memory: the people searched for at once, the draws of everyone together, and
# those of one person at least and at most.
_AT_ONCE = 512
_RUNS = 131_072
_DRAWS = 256, 4096


@recorded
def recourse(
    scm: SCM | Posterior,
    people: Any,
    *,
    actions: dict,
    critical: Names = (),
    costs: dict | None = None,
    chance: float = 0.9,
    favourable: Any = None,
    reference: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Recourse:
    """Find the cheapest actions that would get each person the favourable decision.

    An action sets a site, and the site's descendants follow, with the person's own latents. The
    group never changes.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and an output that is a decision.
    people : DataFrame or dict
        What is known of them, in columns named like sites. Everyone needs a value of each action,
        protected site and critical site.
    actions : dict
        For each site that a person can change, a range ``(low, high)`` or a list of the values
        that it may be set to. One end of a range may be ``"now"``, the person's own value, so
        ``("now", 70)`` only ever raises the site.
    critical : str or list of str, default=()
        The sites that the business needs. The gaps hold them equal, and the plans ignore this.
    costs : dict, optional
        For an action, the cost of each unit of change. By default it is 1 for each standard
        deviation among the model's people, or 1 for any change between words that have no order.
    chance : float, default=0.9
        How likely a plan must be to work, given the doubt about the latents and the parameters.
    favourable : label or list of labels, optional
        The decisions that people want. By default, the later of two.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default, the model's largest.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which each person keeps the best plan found so far, with a note.

    Returns
    -------
    Recourse
        Each person's plan in ``plans``, and the groups' costs in ``gaps``.

    Raises
    ------
    CausalExemptError
        If an action is on the group or on no site, its range is empty, a person lacks a value that
        is needed, or the output is a score with no threshold.

    Notes
    -----
    A plan costs the sum of its changes. It may keep a site where it is, at no cost, when another
    action would move it. Sites of whole numbers stay whole. The intervals of the gaps are for the
    sample of people, with the plans taken as given.

    References
    ----------
    Karimi, von Kügelgen, Schölkopf and Valera (2020), "Algorithmic recourse under imperfect causal
    knowledge: a probabilistic approach".

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.scenario1 import scm
    >>> person = {"z": 0, "x1": 0.2, "x2": 0.3, "x3": -0.1}
    >>> ce.recourse(scm, person, actions={"x3": [0, 1, 2]}).plans["do_x3"].tolist()
    [1.0]
    """
    query = checked_query(scm, critical, None, seed, n_jobs, time_limit)
    model = query.model
    costs = costs or {}
    if not (actions and isinstance(actions, dict) and isinstance(costs, dict)):
        raise CausalExemptError('actions and costs are dicts by site, as in {"hours": (20, 60)}.')
    if not isinstance(chance, Real) or not 0 < chance <= 1:
        raise CausalExemptError(f"chance must be above 0 and at most 1, not {chance!r}.")
    names = model.site_names(actions, "actions")
    check_known(costs, names, kind="action", argument="costs")
    twins = TwinContrast.of(query, reference, favourable)
    sample = query.at().model.structure.run(query.noise(16384, 256, 0), {}, model.sites)
    score = model.score(sample)
    outcome = twins.of_score(model, score)
    contrast = twins.as_measured(outcome * (outcome - 1))
    scale = contrast.scale
    if not scale.counted or scale.sign < 0:
        raise CausalExemptError(
            f"Recourse needs a decision to aim for. Cut {model.output!r} with a threshold, or name "
            "one of its values as favourable."
        )
    table = as_table(people, "people")
    known = read_observations(model, table, argument="people")
    levers = {
        name: Lever(model, name, actions[name], costs, sample, known.values.get(name, ()))
        for name in names
    }
    present = model.columns.frame(known.values)
    for name in names + model.protected + contrast.critical:
        if name not in present or present[name].hasnans:
            raise CausalExemptError(
                f"people: {name!r} is missing for some or all. Everyone needs a value of each "
                "action, protected site and critical site."
            )

    # Its sign says whether a higher score tends to be the better one.
    direction = np.cov(score.T, outcome)[0, 1]
    figures, draws, is_late = _planned(query, twins, levers, known.values, chance, direction)
    plans = model.columns.only(names).of_rows(figures[:, :-2]).add_prefix("do_")
    plans[["cost", "chance"]] = figures[:, -2:]
    wording = partial(notice, scale.decision, names)
    plans["notice"] = present.add_prefix("now_").join(plans).apply(wording, axis=1)

    cost = plans.cost
    found = cost < np.inf
    compare = partial(
        audit_data,
        present.assign(plan_cost=cost.clip(0, cost[found].max()), has_plan=found)[cost > 0],
        protected=model.protected,
        critical=contrast.critical,
        reference=contrast.reference,
        seed=seed,
    )
    audits = {}
    notes = known.notes
    if is_late:
        notes += (Caveat("The time limit cut the search short, so cheaper plans may exist."),)
    try:
        if cost[found].any():
            audits["gaps"] = compare(output="plan_cost")
        if not found.all():
            audits["plan_gaps"] = compare(output="has_plan", favourable=True)
    except CausalExemptError as error:
        # The rest of the message is advice on options that only an audit has.
        notes += (f"The groups are not compared. {str(error).split('. ')[0]}.",)
    return Recourse(
        aim=scale.decision,
        chance=chance,
        costs={name: levers[name].price for name in names},
        draws=draws,
        plans=plans.set_axis(table.index),
        audits=audits,
        notes=query.notes(model.output_sources, *notes),
    )


def _planned(
    query: CausalQuery,
    twins: TwinContrast,
    levers: dict,
    values: dict,
    chance: float,
    direction: float,
) -> tuple[np.ndarray, int, bool]:
    """Each person's plan, cost and chance, the draws behind a chance, and whether time ran out.

    Half of the draws choose the plans, and the other half measure their chances.
    """
    model = query.model
    now = np.dstack([values[name] for name in levers])
    people = len(now)
    # The group never changes, and nor does whether a value is on record.
    moved = descendants(model.graph, levers).difference(model.protected, model.indicators)
    wanted = np.clip(_RUNS / people, *_DRAWS)
    parameters = query.thinned(wanted)
    theta = stacked_draws(parameters)
    # Each half of so many Sobol points is balanced.
    copies = 2 ** round(np.log2(wanted / len(parameters)))
    if determined(model, values, people, moved).all():
        copies = 1
    draws = np.arange((len(parameters) * copies + 1) // 2)

    start = time.time()

    def of_batch(rows: np.ndarray) -> tuple[np.ndarray, bool]:
        # Each batch has its share of the time, so that the last people fare no worse.
        end = start + (query.end - start) * (rows[-1] + 1) / people
        rng = np.random.default_rng([query.seed, rows[0]])
        known = take(values, rows)
        noise = infer_noise(model, known, rows, copies, rng, theta).noise[..., None]

        def tried(plans: np.ndarray, some: np.ndarray) -> tuple:
            do = {name: known[name] for name in known.keys() - moved} | model.inputs_in(known)
            do = take(do, np.s_[:, None])
            for place, name in enumerate(levers):
                value = plans[..., [place]]
                do[name] = np.where(np.isnan(value), do.get(name, value), value)
            draw, copy = divmod(some, copies)
            drawn = noise[:, draw, :, copy].swapaxes(0, 1)
            at = take(theta, draw[:, None, None])
            score = model.score(model.structure.run(drawn, do, model.output_sources, at))
            return direction * score.mean(0), twins.of_score(model, score).mean(0)[..., None]

        plans = cheapest(levers.values(), now[rows], tried, draws, chance, rng, end)
        is_late = time.time() > end
        # ~draws counts as many from the other end.
        return np.dstack([plans, tried(plans, ~draws)[1]])[:, 0], is_late

    parts = batches(np.arange(people), _AT_ONCE)
    figures, late = zip(*shared_out("Finding plans", of_batch, parts, query.n_jobs), strict=True)
    return np.vstack(figures), len(draws), any(late)

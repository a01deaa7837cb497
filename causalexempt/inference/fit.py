"""``ce.fit``: from a program with priors and a table to draws of the parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import hypot
from operator import methodcaller
from typing import Any

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError, as_names, check_known, check_whole, warn
from causalexempt.generators import borrowed_generators
from causalexempt.inference.draws.record import FitRecord, mcmc_diagnostics
from causalexempt.inference.likelihood.log_density import LikelihoodTerm, UnconstrainedPrior
from causalexempt.inference.likelihood.observations import Observations, read_observations
from causalexempt.inference.likelihood.terms import check_columns, likelihood_terms, reading_notes
from causalexempt.inference.posterior import Posterior
from causalexempt.inference.samplers.blocks import (
    AT_PEAK,
    JOINT_METHODS,
    ParameterBlock,
    check_size,
)
from causalexempt.inference.samplers.learning import learned_names, point_estimates
from causalexempt.inference.samplers.mode import first_impossible
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.api import SCM, Names, model_of
from causalexempt.scm.roles.assumptions import learned_notes
from causalexempt.scm.roles.building import on_table, with_learned
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.isolation import guarded
from causalexempt.work import check_jobs, deadline_in, shared_out

METHODS = ("auto", "nuts", "svi", "laplace")


def fit(
    scm: SCM,
    data: Any,
    *,
    method: str = "auto",
    counts: str | None = None,
    latent: Names = (),
    learn: Names | bool = (),
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Posterior:
    """Fit an SCM's parameters to a table, with each person's latents integrated out.

    Parameters
    ----------
    scm : SCM
        Its parameters are the sites named in ``parameters=`` and those outside ``plate``.
    data : DataFrame or dict
        A column for each observed site. Cells may be missing.
    method : {"auto", "nuts", "svi", "laplace"}, default="auto"
        ``"auto"`` draws exactly where there is a closed form, and otherwise by Hamiltonian Monte
        Carlo, and then NUTS if that does not converge. ``"nuts"`` and ``"svi"`` are Pyro's.
        ``"laplace"`` is the normal at the posterior's peak, judged by importance sampling.
    counts : str, optional
        A column that says how many people each row stands for.
    latent : str or list of str, default=()
        Sites that are unobserved by design, though they look as if they should be columns.
    learn : str, list of str or True, default=()
        The ``pyro.param`` values and modules to fit, or True for all of them. They get point
        estimates, and the other parameters are then sampled given those.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. They share out the sets of parameters that are independent given the data, which
        ``"nuts"`` and ``"svi"`` do not split. Their number changes only the rounding.
    time_limit : float, optional
        Seconds after which to stop sampling. Parameters that are not done by then are drawn from
        the normal at the peak, which is always found, and the fit is marked as not converged.

    Returns
    -------
    Posterior
        The model with draws of its parameters. Every audit takes it in place of an SCM.

    Raises
    ------
    CausalExemptError
        If the SCM has no parameters, a column that the fit needs is absent, or the model cannot
        produce some row.

    Warns
    -----
    CausalExemptWarning
        For each reason to distrust the draws. They are in ``diagnostics.problems`` too.

    Notes
    -----
    Columns that share a latent form one factor of the likelihood. There may be 512 factors,
    counting each pattern of missing cells. Each may have 16 continuous latents and 4,096 settings
    of discrete ones, and there may be ``2**24`` combinations of a row and its latents. Where most
    rows leave a latent hidden, modes are sought from three starts, so one can be missed.

    ``learn`` takes up to 262,144 weights, and leaves your own module as it is. With under 20 people
    to a weight it stops early, on a fifth of the people who are held out. That needs 100 people.

    Examples
    --------
    >>> import causalexempt as ce
    >>> import pyro, pyro.distributions as dist
    >>> def hiring():
    ...     rate = pyro.sample("rate", dist.Beta(1.0, 1.0))
    ...     pyro.sample("hired", dist.Bernoulli(rate))
    >>> scm = ce.SCM(hiring, parameters="rate")
    >>> posterior = ce.fit(scm, {"hired": [0, 1], "n": [700, 300]}, counts="n")
    >>> round(float(posterior.draws["rate"].mean()), 2)
    0.3
    """
    end = deadline_in(time_limit)
    n_jobs = check_jobs(n_jobs)
    seed = check_whole(seed, "seed")
    model = model_of(scm)
    if any(rule.reads and rule.name not in model.layer_rounding for rule in model.structure.rules):
        raise CausalExemptError(
            "A rule or a distribution from do cannot be fitted through. Fit the SCM without it and "
            "call do on the posterior, or write it into the program."
        )
    latent = as_names(latent, "latent")
    check_known(latent, list(model.sites), kind="site", argument="latent")
    check_known([method], METHODS, kind="method", argument="method")
    learned = learned_names(model.structure.constants, learn)
    if not (model.free_parameters or learned):
        raise CausalExemptError(
            "This SCM has no parameters to fit. Give each a prior with pyro.sample, and name them "
            "with parameters= or the plate of people with plate=. A pyro.param is a constant "
            "unless learn= names it."
        )
    observations = read_observations(model, data, counts, latent)
    check_columns(model, observations, latent)
    model = on_table(model, observations.values, observations.counts)
    if not learned:
        return Posterior(fit_model(model, observations, method, seed, end, n_jobs), model)

    record = learning = _learn(model, observations, learned, seed, end)
    model = with_learned(model, learning.points)
    if model.free_parameters:
        record = fit_model(model, observations, method, seed, end, n_jobs)
        problems = learning.diagnostics.problems + record.diagnostics.problems
        diagnostics = replace(record.diagnostics, problems=problems)
        record = replace(record, points=learning.points, diagnostics=diagnostics)
    return Posterior(replace(record, notes=(*learned_notes(model), *record.notes)), model)


def _learn(
    model: Model, observations: Observations, names: Sequence[str], seed: int, end: float
) -> FitRecord:
    """A fit with point estimates of these ``pyro.param`` values, and no draws."""
    points = {name: model.source.snapshot[name].numpy() for name in names}  # type: ignore[union-attr]
    model = with_learned(model, points, learning=True)
    terms = likelihood_terms(model, observations)
    notes = reading_notes(model, observations, terms)
    rng = np.random.default_rng(seed)
    problems = []
    with guarded(), borrowed_generators(int(rng.integers(2**32))):
        for prior, its_terms in _independent_sets(model, terms):
            weights = [name for name in names if name in prior.shapes]
            if its_terms and weights:
                theta, doubts = point_estimates(prior, its_terms, weights, rng, end)
                points |= {name: theta[name][0].numpy() for name in weights}
                problems += doubts
    for problem in problems:
        warn(problem)
    statistics = {"lp": np.full((1, 1), np.nan)}
    diagnostics = Diagnostics(problems=tuple(problems))
    return FitRecord(
        {}, statistics, observations, diagnostics, "learned", seed, notes, points=points
    )


def fit_model(
    model: Model,
    observations: Observations,
    method: str,
    seed: int,
    end: float,
    n_jobs: int | None = None,
) -> FitRecord:
    """``end`` is the time at which to stop sampling."""
    terms = likelihood_terms(model, observations)
    notes = reading_notes(model, observations, terms)
    rng = np.random.default_rng(seed)
    with guarded(), borrowed_generators(int(rng.integers(2**32))):
        sets = list(_independent_sets(model, terms, joint=method in JOINT_METHODS))
        if method != AT_PEAK:
            check_size(sum(prior.size for prior, _ in sets), terms)
        constant = [term for term in terms if term.parameters.isdisjoint(model.free_parameters)]
        if failure := first_impossible(constant, {}):
            raise failure[2]
        blocks = [ParameterBlock(prior, its_terms, *rng.spawn(1)) for prior, its_terms in sets]

    sample = methodcaller("sample", method, end)
    costs = [block.cost for block in blocks]
    # The blocks fill it in, and it keeps the model's order.
    parameters: Any = dict.fromkeys(model.free_parameters)
    runs = []
    for values, draws in shared_out("Fitting", sample, blocks, n_jobs, costs):
        parameters |= values
        runs.append(draws)

    used = {method, *(draws.method for draws in runs)}
    # The fit goes by the name of its roughest part.
    name = next(name for name in ("laplace", "svi", "nuts", "hmc", "exact") if name in used)
    statistics = {"lp": np.sum([draws.lp for draws in runs], 0)}
    diagnostics = Diagnostics()
    if used.isdisjoint(["laplace", "svi", AT_PEAK]):
        statistics["diverging"] = np.any([draws.diverging for draws in runs], 0)
        statistics["energy"] = np.sum([draws.energy for draws in runs], 0)
        diagnostics = mcmc_diagnostics(parameters, statistics["diverging"])
    parts = [diagnostics, *(draws.diagnostics for draws in runs)]
    shapes = [part.pareto_k for part in parts if part.pareto_k is not None]
    diagnostics = replace(
        diagnostics,
        pareto_k=max(shapes, default=0.0 if method == "laplace" else None),
        integration_error=hypot(*(part.integration_error for part in parts)),
        problems=tuple(dict.fromkeys(problem for part in parts for problem in part.problems)),
    )
    for problem in diagnostics.problems:
        warn(problem)
    return FitRecord(parameters, statistics, observations, diagnostics, name, seed, notes)


def _independent_sets(
    model: Model, terms: Sequence[LikelihoodTerm], joint: bool = False
) -> Iterator[tuple[UnconstrainedPrior, list[LikelihoodTerm]]]:
    """The sets of parameters that are independent given the data, each with its terms."""
    free = model.free_parameters
    priors = [(name, *model.structure.mechanisms[name].parameters) for name in free]
    links = nx.Graph()
    for names in [*priors, *(term.parameters for term in terms)]:
        nx.add_path(links, [name for name in free if joint or name in names])
    for names in nx.connected_components(links):
        its_terms = [term for term in terms if term.parameters & names]
        yield UnconstrainedPrior(model.structure, names), its_terms

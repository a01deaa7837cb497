"""``ce.fit``: from a program with priors and a table to draws of the parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

from causalexempt.clock import deadline_in
from causalexempt.errors import CausalExemptError, as_names, check_known, check_whole, warn
from causalexempt.generators import borrowed_generators
from causalexempt.inference.draws.containers import mcmc_diagnostics
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.density import DensityTerm
from causalexempt.inference.likelihood.observations import Observations, read_observations
from causalexempt.inference.likelihood.priors import Prior
from causalexempt.inference.likelihood.requirements import (
    check_columns,
    check_weights,
    reading_notes,
)
from causalexempt.inference.posterior import Posterior
from causalexempt.inference.samplers.blocks import AT_PEAK, Block, check_size
from causalexempt.inference.samplers.learning import learned_names, point_estimates
from causalexempt.inference.samplers.start import first_impossible
from causalexempt.progress import progress, unit_of
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.api import SCM, Names, model_of
from causalexempt.scm.counterfactuals.factors import factorise
from causalexempt.scm.counterfactuals.integrals import Quadrature
from causalexempt.scm.programs.handler import Source
from causalexempt.scm.roles.assumptions import learned_notes
from causalexempt.scm.roles.building import on_table, with_learned
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.isolation import guarded

METHODS = ("auto", "nuts", "svi", "laplace")
MAX_FACTORS = 512


def fit(
    scm: SCM,
    data: Any,
    *,
    method: str = "auto",
    counts: str | None = None,
    latent: Names = (),
    learn: Names | bool = (),
    seed: int = 0,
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
    model, latent = model_of(scm), as_names(latent, "latent")
    check_known(latent, list(model.sites), kind="site", argument="latent")
    check_known([method], METHODS, kind="method", argument="method")
    learned = learned_names(model, learn)
    if not (model.free_parameters or learned):
        raise CausalExemptError(
            "This SCM has no parameters to fit. Give each a prior with pyro.sample, and name them "
            "with parameters= or the plate of people with plate=. A pyro.param is a constant "
            "unless learn= names it."
        )
    observations = read_observations(model, data, counts, latent)
    if both := [name for name in latent if name in observations.values]:
        raise CausalExemptError(
            f"latent: the data has a column {both[0]!r}. Drop one or the other."
        )
    check_columns(model, observations, latent)
    model = on_table(model, observations.values, observations.counts)
    if not learned:
        return Posterior(fit_model(model, observations, method, seed, end), model)
    points, notes, problems = _learn(model, observations, learned, check_whole(seed, "seed"), end)
    model = with_learned(model, points)
    record = FitRecord(
        {}, {"lp": np.full((1, 1), np.nan)}, observations, Diagnostics(), "learned", seed, notes
    )
    if model.free_parameters:
        record = fit_model(model, observations, method, seed, end)
    for problem in problems:
        warn(problem)
    diagnostics = replace(record.diagnostics, problems=(*problems, *record.diagnostics.problems))
    notes = (*learned_notes(model), *record.notes)
    return Posterior(replace(record, points=points, diagnostics=diagnostics, notes=notes), model)


def _learn(
    model: Model, observations: Observations, names: Sequence[str], seed: int, end: float
) -> tuple[dict[str, np.ndarray], tuple[str, ...], list[str]]:
    """The point estimates, how the table was read, and any problems."""
    assert isinstance(model.source, Source)
    model = with_learned(
        model, {name: model.source.snapshot[name] for name in names}, learning=True
    )
    (terms, notes), rng = _terms(model, observations), np.random.default_rng(seed)
    points, problems = {name: model.source.snapshot[name].numpy() for name in names}, list[str]()  # type: ignore[union-attr]
    with guarded(), borrowed_generators(int(rng.integers(2**32))):
        for block, own in _independent(model, terms, apart=True):
            if own and set(block) & set(names):
                found, doubts = point_estimates(Prior(model.structure, block), own, rng, end)
                points |= {name: found[name] for name in block if name in names}
                problems += doubts
    return points, notes, problems


def _terms(model: Model, observations: Observations) -> tuple[list[DensityTerm], tuple[str, ...]]:
    """The parts of the log likelihood, and how the table was read."""
    nobody = observations.counts[:, None] == 0
    values = {name: np.where(nobody, np.nan, cells) for name, cells in observations.values.items()}
    free, factors = set(model.free_parameters), factorise(model, values, MAX_FACTORS)
    # A factor that no parameter moves cannot change the fit, and needs no density.
    factors = [own for own in factors if not own.factor.fault or own.factor.parameters & free]
    if fault := next((cases.factor.fault for cases in factors if cases.factor.fault), None):
        raise CausalExemptError(fault)
    check_weights(model, [cases for cases in factors if cases.factor.parameters & free])
    notes = reading_notes(model, observations, factors)
    terms = [
        DensityTerm(
            Quadrature.of(model, own, values, model.structure.weights),
            own.totals(observations.counts),
        )
        for own in factors
    ]
    return terms, notes


def fit_model(
    model: Model, observations: Observations, method: str, seed: int, end: float
) -> FitRecord:
    """``end`` is the time at which to stop sampling."""
    rng = np.random.default_rng(seed := check_whole(seed, "seed"))
    (terms, notes), free = _terms(model, observations), set(model.free_parameters)
    with guarded(), borrowed_generators(int(rng.integers(2**32))):
        if method != AT_PEAK:
            check_size(Prior(model.structure, model.free_parameters), terms)
        if found := first_impossible([term for term in terms if not term.parameters & free], {}):
            raise found[2]
        blocks = [
            Block(Prior(model.structure, names), own, rng.spawn(1)[0], end)
            for names, own in _independent(model, terms, apart=method not in ("nuts", "svi"))
        ]
        with progress("Fitting", sum(block.cost for block in blocks)) as advance:
            for block in blocks:
                with unit_of(block.cost):
                    block.sample(method)
                advance(block.cost)
    parameters = {name: own for block in blocks for name, own in block.parameters.items()}
    parameters = {name: parameters[name] for name in model.free_parameters}
    statistics, diagnostics = {"lp": np.sum([b.draws.lp for b in blocks], axis=0)}, Diagnostics()
    diverging = [block.draws.diverging for block in blocks if block.draws.diverging is not None]
    if len(diverging) == len(blocks) and method not in ("laplace", AT_PEAK):
        statistics["diverging"] = np.any(diverging, axis=0)
        statistics["energy"] = np.sum([block.energy for block in blocks], axis=0)
        diagnostics = mcmc_diagnostics(parameters, statistics["diverging"])
    problems = (*diagnostics.problems, *(own for block in blocks for own in block.problems))
    shapes = [block.pareto_k for block in blocks if block.pareto_k is not None]
    diagnostics = replace(
        diagnostics,
        pareto_k=max(shapes, default=0.0 if method == "laplace" else None),
        integration_error=float(np.linalg.norm([block.error for block in blocks])),
        problems=tuple(dict.fromkeys(problems)),
    )
    for problem in diagnostics.problems:
        warn(problem)
    used = {block.method for block in blocks} | {method}
    name = next(own for own in ("laplace", "svi", "nuts", "hmc", "exact") if own in used)
    return FitRecord(parameters, statistics, observations, diagnostics, name, seed, notes)


def _independent(
    model: Model, terms: Sequence[DensityTerm], apart: bool
) -> Iterator[tuple[list[str], list[DensityTerm]]]:
    """The sets of parameters that are independent given the data, each with its terms."""
    free, links = model.free_parameters, nx.Graph()
    priors = [(name, *model.structure.mechanisms[name].parameters) for name in free]
    for names in [*priors, *(term.parameters for term in terms)] if apart else [free]:
        nx.add_path(links, [name for name in free if name in names])
    for names in nx.connected_components(links):
        yield [name for name in free if name in names], [t for t in terms if t.parameters & names]

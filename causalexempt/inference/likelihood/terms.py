"""The likelihood of a table as terms, with the checks that the table can inform the model."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.likelihood.log_density import LikelihoodTerm
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.scm.counterfactuals.factors import Factor, factorise
from causalexempt.scm.counterfactuals.integrals import Quadrature
from causalexempt.scm.roles.assumptions import constant_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.sites import ROW

# Limits on work.
MAX_FACTORS = 512
MAX_PARAMETERS = 2000


def likelihood_terms(model: Model, observations: Observations) -> list[LikelihoodTerm]:
    values = observations.counted
    terms = []
    for cases in factorise(by_density(model), values, MAX_FACTORS):
        factor = cases.factor
        if factor.parameters.intersection(model.free_parameters):
            if factor.fault:
                raise CausalExemptError(factor.fault)
            _check_weights(model, factor)
        # A factor that no parameter moves cannot change the fit, and needs no density.
        if not factor.fault:
            quadrature = Quadrature.of(model, cases, values, model.structure.weights)
            terms.append(LikelihoodTerm(quadrature, cases.totals(observations.counts)))
    return terms


def by_density(model: Model) -> Model:
    """The model to factorise for a likelihood, which needs a site's density and not its noise."""
    sites = {
        name: replace(site, invertible=True)
        for name, site in model.sites.items()
        if site.has_density
    }
    if not sites:
        return model
    structure = replace(model.structure, sites={**model.sites, **sites})
    return replace(model, structure=structure, cache=model.cache.setdefault("by density", {}))


def _check_weights(model: Model, factor: Factor) -> None:
    """A fit can raise the density of a column or a prior to one power, and no other."""
    for name, weight in model.structure.weights.items():
        if any(latent.site == name for latent in factor.unknown):
            why = "and is not observed"
        elif name in (*factor.names, *model.free_parameters) and np.isnan(weight):
            why = "that is not one constant"
        else:
            continue
        raise CausalExemptError(
            f"Site {name!r} is under a scale or mask {why}, which a fit cannot honour. "
            "Take it out of that handler; make cells missing, or use counts=, instead."
        )


def check_columns(model: Model, observations: Observations, latent: Collection[str]) -> None:
    """Refuse a table that lacks a site which looks like data, unless it is named as latent."""
    seen = {name for name, cells in observations.values.items() if not np.isnan(cells).all()}
    spellings = {_plain(column): column for column in observations.unused}
    for name in model.sites:
        if name in latent and name in observations.values:
            raise CausalExemptError(
                f"latent: the data has a column {name!r}. Drop one or the other."
            )
        if name in seen or name in latent:
            continue
        if _plain(name) in spellings:
            raise CausalExemptError(
                f"The data has no column {name!r}, but has {spellings[_plain(name)]!r}. Rename it, "
                f"or pass latent={name!r} if the site is unobserved."
            )
        if name in model.protected or _looks_like_data(model, name, seen):
            lack = "is empty" if name in observations.values else "is missing from the data"
            spare = f" The unused columns are {quoted(observations.unused)}." if spellings else ""
            raise CausalExemptError(
                f"The column {name!r} {lack}. Add it, or pass latent={name!r} if the site is "
                f"unobserved by design.{spare}"
            )


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _looks_like_data(model: Model, name: str, seen: set[str]) -> bool:
    """Whether it has causes, parameters and noise of its own, and too few effects to reveal it."""
    graph = model.graph
    effects = nx.descendants(nx.restricted_view(graph, [], graph.out_edges(seen)), name) & seen
    if len(effects) > 1 or not graph.in_degree(name) or not model.structure.traced:
        return False
    mechanisms = model.structure.mechanisms
    private_parameters = set(mechanisms[name].parameters).intersection(model.free_parameters)
    if not private_parameters.difference(*(mechanisms[site].parameters for site in seen)):
        return False
    noisy = {site.name for site in model.sites.values() if site.latents}
    if name in noisy:
        # It is an effect's noise, if that effect has none of its own.
        return effects <= noisy
    return any(graph.out_degree(parent) == 1 for parent in graph.pred[name].keys() & noisy - seen)


def reading_notes(
    model: Model, observations: Observations, terms: Sequence[LikelihoodTerm]
) -> tuple[str, ...]:
    """How the table was read, and which parameters it says nothing about."""
    notes = [*observations.notes, *constant_notes(model)]
    informed = {name for term in terms for name in term.parameters}
    for name in reversed(list(model.structure.parameters)):
        if name in informed:
            informed.update(model.structure.mechanisms[name].parameters)
    idle = [name for name in model.free_parameters if name not in informed]
    if informed.isdisjoint(model.free_parameters):
        raise CausalExemptError(
            f"No column of the data depends on the parameters {quoted(idle)}. "
            "Add the columns of the sites that read them."
        )
    if idle:
        notes.append(f"No column informs {quoted(idle)}, whose draws are from the prior alone.")
    known = {*observations.values, ROW}
    hidden = [name for name, site in model.sites.items() if site.latents and name not in known]
    if hidden:
        notes.append(f"Treated as latent, since the data has no such column: {quoted(hidden)}.")
    gaps = {name: np.isnan(cells).sum() for name, cells in observations.values.items()}
    listed = ", ".join(f"{count:,} in {name!r}" for name, count in gaps.items() if count)
    if listed:
        notes.append(
            "Missing cells were integrated out, which assumes that they are missing at random: "
            f"{listed}."
        )
    return tuple(notes)

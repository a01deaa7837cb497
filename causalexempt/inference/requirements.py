"""Whether a table can inform a model: which columns it needs, and which rows are impossible."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import networkx as nx
import numpy as np
import torch

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.likelihood.factors import Cases, dependence_of
from causalexempt.inference.likelihood.integrals import Integral, or_impossible
from causalexempt.inference.likelihood.integrand import Parameters
from causalexempt.inference.observations import Observations
from causalexempt.scm.columns import to_frame
from causalexempt.scm.model import Model


def check_columns(model: Model, observations: Observations, latent: Collection[str]) -> None:
    """Refuse a table that lacks a site which looks like data, unless it is named as latent."""
    seen = {name for name, value in observations.values.items() if not np.isnan(value).all()}
    spellings = {_plain(column): column for column in observations.unused}
    for name in model.sites:
        if name in seen or name in latent:
            continue
        if (near := spellings.get(_plain(name))) is not None:
            raise CausalExemptError(
                f"The data has no column {name!r}, but has {near!r}. Rename it, or pass "
                f"latent={name!r} if the site is unobserved."
            )
        if name in model.protected or _looks_like_data(model, name, seen):
            lack = "is empty" if name in observations.values else "is missing from the data"
            spare = f" The unused columns are {quoted(observations.unused)}." * bool(spellings)
            raise CausalExemptError(
                f"The column {name!r} {lack}. Add it, or pass latent={name!r} if the site is "
                f"unobserved by design.{spare}"
            )


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _looks_like_data(model: Model, name: str, seen: Collection[str]) -> bool:
    """Whether it has causes, parameters and noise of its own, and too few effects to reveal it."""
    graph, sites = model.graph, model.sites
    hidden = nx.restricted_view(graph, [], list(graph.out_edges(seen)))
    effects = nx.descendants(hidden, name) & set(seen)
    own_noise = [
        parent
        for parent in graph.pred[name]
        if parent not in seen and sites[parent].latents and graph.out_degree(parent) == 1
    ]
    is_noise = sites[name].latents and any(not sites[effect].latents for effect in effects)
    if len(effects) > 1 or is_noise or not graph.in_degree(name) or not model.program.vectorised:
        return False
    reads = dependence_of(model).parameters
    own = reads[name].difference(*(reads[other] for other in seen))
    return bool(own & set(model.free_parameters)) and bool(sites[name].latents or own_noise)


def reading_notes(
    model: Model, observations: Observations, factors: Sequence[Cases]
) -> tuple[str, ...]:
    """How the table was read, and which parameters it says nothing about."""
    reads, notes = dependence_of(model).parameters, []
    informed = set().union(*(cases.factor.parameters for cases in factors))
    for name in reversed(list(model.program.parameters)):
        informed |= reads[name] if name in informed else set()
    if not informed & set(model.free_parameters):
        raise CausalExemptError(
            f"No column of the data depends on the parameters {quoted(model.free_parameters)}. "
            "Add the columns of the sites that read them."
        )
    if idle := [name for name in model.free_parameters if name not in informed]:
        notes.append(f"No column informs {quoted(idle)}, whose draws are from the prior alone.")
    hidden = [n for n, site in model.sites.items() if site.latents and n not in observations.values]
    if hidden:
        notes.append(f"Treated as latent, since the data has no such column: {quoted(hidden)}.")
    gaps = {n: int(np.isnan(value).sum()) for n, value in observations.values.items()}
    if listed := ", ".join(f"{count:,} in {name!r}" for name, count in gaps.items() if count):
        notes.append(
            f"Missing cells were integrated out, which assumes that they are missing at random: "
            f"{listed}."
        )
    if observations.unused:
        notes.append(f"Columns not used: {quoted(observations.unused)}.")
    return tuple(notes)


def impossible_row(
    integral: Integral, parameters: Parameters, dead: np.ndarray
) -> CausalExemptError:
    """Name the first row of the integral's ``dead`` cases, and the site that rules it out."""
    model, cases = integral.layout.model, integral.layout.cases
    local = int(dead.argmax())
    case, joint = integral.stretch.start + local, torch.zeros(len(integral.points))
    terms = integral.inversion.terms(parameters, integral.points, integral.roots)
    name = cases.factor.names[-1]
    for site, term in terms.items():
        joint = joint + or_impossible(term[:, local])
        if site in cases.factor.names and not joint.isfinite().any():
            name = site
            break
    row = int(cases.rows[cases.case == case][0])
    cell = to_frame({name: integral.layout.values[name][[row]]}, model.sites, model.levels)
    value = cell.iloc[0].tolist()
    others = np.isin(cases.case, integral.stretch.start + np.flatnonzero(dead)).sum() - 1
    family = model.sites[name].family
    where = f"support of its {family} site" if model.sites[name].latents else "mechanism's reach"
    return CausalExemptError(
        f"Row {row} has {name} = {value[0] if len(value) == 1 else value!r}, which is outside the "
        f"{where}, given the rest of that row{f' ({others:,} more rows fail)' * bool(others)}. "
        f"Correct or round the values, make them missing, or give {name!r} a distribution that "
        "allows them."
    )

"""Whether a table can inform a model: which columns it needs, and which rows are impossible."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.scm.counterfactuals.factors import Cases
from causalexempt.scm.counterfactuals.integrals import Integral
from causalexempt.scm.couplings.rows import ROW
from causalexempt.scm.roles.assumptions import constant_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.structural import Tensors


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
            spare = f" The unused columns are {quoted(observations.unused)}." if spellings else ""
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
    if len(effects) > 1 or is_noise or not graph.in_degree(name) or not model.structure.traced:
        return False
    mechanisms = model.structure.mechanisms
    own = set(mechanisms[name].parameters).difference(*(mechanisms[n].parameters for n in seen))
    return bool(own & set(model.free_parameters)) and bool(sites[name].latents or own_noise)


def reading_notes(
    model: Model, observations: Observations, factors: Sequence[Cases]
) -> tuple[str, ...]:
    """How the table was read, and which parameters it says nothing about."""
    notes = [*observations.notes, *constant_notes(model)]
    informed = set().union(*(cases.factor.parameters for cases in factors))
    for name in reversed(list(model.structure.parameters)):
        informed.update(model.structure.mechanisms[name].parameters if name in informed else ())
    if not informed & set(model.free_parameters):
        raise CausalExemptError(
            f"No column of the data depends on the parameters {quoted(model.free_parameters)}. "
            "Add the columns of the sites that read them."
        )
    if idle := [name for name in model.free_parameters if name not in informed]:
        notes.append(f"No column informs {quoted(idle)}, whose draws are from the prior alone.")
    hidden = [
        n
        for n, site in model.sites.items()
        if site.latents and n not in {*observations.values, ROW}
    ]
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


def check_weights(model: Model, factors: Sequence[Cases]) -> None:
    """A fit can raise the density of a column or a prior to one power, and no other."""
    hidden = {latent.site for cases in factors for latent in cases.factor.unknown}
    scored = {name for cases in factors for name in cases.factor.names} | {*model.free_parameters}
    for name, weight in model.structure.weights.items():
        if name in hidden or (name in scored and np.isnan(weight)):
            why = "and is not observed" if name in hidden else "that is not one constant"
            raise CausalExemptError(
                f"Site {name!r} is under a scale or mask {why}, which a fit cannot honour. "
                "Take it out of that handler; make cells missing, or use counts=, instead."
            )


def impossible_row(integral: Integral, theta: Tensors, dead: np.ndarray) -> CausalExemptError:
    """Name the first row of the integral's ``dead`` cases, and the site that rules it out."""
    model, case = integral.model, int(dead.argmax())
    row, name = integral.culprit(theta, integral.points, case)
    cells = integral.forced[name].expand(1, 1, len(dead), -1)[0, 0, [case]].numpy()
    value = model.columns.frame({name: cells}).iloc[0].tolist()
    others = dead[integral.rows[1]].sum() - 1
    more = f" ({others:,} more rows fail)" if others else ""
    family = model.sites[name].family
    where = f"support of its {family} site" if model.sites[name].latents else "mechanism's reach"
    return CausalExemptError(
        f"Row {row} has {name} = {value[0] if len(value) == 1 else value!r}, which is outside the "
        f"{where}, given the rest of that row{more}. "
        f"Correct or round the values, make them missing, or give {name!r} a distribution that "
        "allows them."
    )

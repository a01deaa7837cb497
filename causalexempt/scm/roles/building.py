"""Build a ``Model`` from a program or from mechanisms, and rebuild one after a change to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import torch

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.scm.couplings.families import coupling_of
from causalexempt.scm.programs.compile import compile_program
from causalexempt.scm.programs.dry_runs import source_on_table
from causalexempt.scm.programs.handler import Source
from causalexempt.scm.programs.survey import assemble
from causalexempt.scm.roles.model import Couplings, Model
from causalexempt.scm.roles.protected import confounded_sites, protected_latents
from causalexempt.scm.structure.structural import Mechanism, StructuralModel, Tensors
from causalexempt.scm.values.ancestry import with_ancestors, without
from causalexempt.scm.values.sites import SiteLayout, Values

COUPLINGS = ("monotone", "gumbel")


def from_program(source: Source, protected: tuple[str, ...], coupling: Couplings) -> Model:
    """Compile a program, check its protected sites, and give each site its coupling."""
    structure, interpreter = compile_program(replace(source, gumbel=frozenset(), margins={}))
    names = [*structure.parameters, *structure.sites]
    check_known(source.parameters, names, kind="site", argument="parameters")
    _check_protected(structure, protected, source.plate)
    graph = _graph(structure)
    if gumbel := _gumbel_sites(structure, graph, protected, coupling):
        structure, interpreter = compile_program(replace(interpreter.source, gumbel=gumbel))
    return _model(structure, interpreter, protected, coupling)


def from_mechanisms(
    mechanisms: Sequence[Mechanism],
    protected: tuple[str, ...],
    coupling: Couplings,
    ranges: Mapping[str, tuple[float | None, tuple[float, float]]],
    fixed: Tensors,
    layout: Callable[[str], SiteLayout] = lambda _: SiteLayout(),
) -> Model:
    """The model of mechanisms that are known already, causes first.

    Each mechanism has its own coupling, so ``coupling`` only records which of them the user chose.
    ``ranges`` has the ``least_whole`` and the ``limits`` of some sites.
    """
    structure = assemble(mechanisms, fixed, layout)
    sites = dict(structure.sites)
    for name, (least, limits) in ranges.items():
        sites[name] = replace(sites[name], least_whole=least, limits=limits)
    return _model(replace(structure, sites=sites), tuple(mechanisms), protected, coupling)


def with_fixed(model: Model, values: Tensors) -> Model:
    """The model with some sites or parameters set for everyone. Its graph may lose edges."""
    return rebuilt(model, model.source, {**model.structure.fixed, **values})


def on_table(model: Model, values: Values, counts: np.ndarray) -> Model:
    """The model whose inputs are those of these rows."""
    if not (model.inputs and isinstance(model.source, Source) and len(counts)):
        return model
    columns = {name: own[:, 0] for name, own in values.items()}
    return rebuilt(
        model, source_on_table(model.source, columns, counts, model.levels), model.structure.fixed
    )


def with_learned(model: Model, values: Mapping[str, Any], learning: bool = False) -> Model:
    """The model with these ``pyro.param`` values.

    With ``learning``, they become parameters to fit, and the values are where the fit starts.
    """
    if not (values and isinstance(source := model.source, Source)):
        return model
    snapshot = source.snapshot | {name: torch.as_tensor(own) for name, own in values.items()}
    source = replace(source, snapshot=snapshot, learned=tuple(values), learning=learning)
    return rebuilt(model, source, model.structure.fixed)


def with_uniform(model: Model, name: str) -> Model:
    """The model with one more site, which is uniform from 0 to 1 and has no causes."""
    source, size = model.source, model.structure.plate_size
    if isinstance(source, Source):
        program = partial(_then_uniform, source.function, name, source.plate, size)
        inputs = source.inputs and replace(source.inputs, axes={**source.inputs.axes, name: 0})
        return rebuilt(
            model, replace(source, function=program, inputs=inputs), model.structure.fixed
        )
    added = Mechanism(name, (), (), _uniform, partial(coupling_of, gumbel=False))  # type: ignore[arg-type]
    return rebuilt(model, (*source, added), model.structure.fixed)


def rebuilt(model: Model, source: Source | tuple[Mechanism, ...], fixed: Tensors) -> Model:
    """A model of another source, with the same roles."""
    if isinstance(source, Source):
        fresh = from_program(replace(source, fixed=fixed), model.protected, model.coupling)
    else:
        ranges = {name: (site.least_whole, site.limits) for name, site in model.sites.items()}
        fresh = from_mechanisms(
            source, model.protected, model.coupling, ranges, fixed, model.layout
        )
    kept = ("levels", "dtypes", "output", "features", "cuts", "predictor", "blanks", "read")
    return replace(fresh, **{role: getattr(model, role) for role in kept})


def _model(
    structure: StructuralModel, origin: Any, protected: tuple[str, ...], coupling: Couplings
) -> Model:
    graph = _graph(structure)
    own = protected_latents(structure, graph, protected)
    confounded = confounded_sites(structure, graph, protected, own)
    model = Model(structure, origin, graph, {}, protected, own, confounded, coupling, levels={})
    return model.with_rounding()


def _graph(structure: StructuralModel) -> nx.DiGraph:
    graph, place = nx.DiGraph(), {name: index for index, name in enumerate(structure.sites)}
    graph.add_nodes_from(structure.sites)
    for name in structure.sites:
        parents = sorted(structure.mechanisms[name].parents, key=place.__getitem__)
        graph.add_edges_from((parent, name) for parent in parents)
    return graph


def _check_protected(
    structure: StructuralModel, protected: tuple[str, ...], plate: str | None
) -> None:
    if shared := [name for name in protected if name in structure.parameters]:
        raise CausalExemptError(
            f"The protected site {shared[0]!r} is a parameter, the same for everyone. Sample it "
            "inside the plate of people, and leave it out of parameters=."
        )
    check_known(protected, list(structure.sites), kind="site", argument="protected")
    for site in map(structure.sites.__getitem__, protected):
        if site.latents and not site.discrete:
            raise CausalExemptError(
                f"The protected site {site.name!r} is continuous ({site.family}), and groups must "
                "be discrete. Protect a site that holds its bands instead."
            )
        if site.plates and plate is None and site.size > 1:
            raise CausalExemptError(
                f"The protected site {site.name!r} is inside the plate {site.plates[-1]!r}, so it "
                f"would be a vector of {site.size} values for one person. If that plate holds "
                f"people, pass plate={site.plates[-1]!r}; if not, use .to_event(1)."
            )


def _gumbel_sites(
    structure: StructuralModel, graph: nx.DiGraph, protected: tuple[str, ...], coupling: Couplings
) -> frozenset[str]:
    """The sites where the Gumbel coupling is chosen and differs from the monotone one."""
    sites = structure.sites
    if isinstance(coupling, Mapping):
        check_known(coupling, list(sites), kind="site", argument="coupling")
        check_known(coupling.values(), COUPLINGS, kind="coupling", argument="coupling")
        chosen = [name for name, choice in coupling.items() if choice == "gumbel"]
    else:
        check_known([coupling], COUPLINGS, kind="coupling", argument="coupling")
        chosen = [name for name, site in sites.items() if site.nominal and coupling == "gumbel"]
    for name in chosen:
        if sites[name].levels is None:
            raise CausalExemptError(
                f"coupling: the Gumbel coupling is for Categorical sites, and {name!r} is "
                f"{sites[name].family}."
            )
    # No twin differs in a site that leads only to the protected ones.
    upstream = with_ancestors(graph, protected)
    outside = without(graph, protected)
    return frozenset(
        name
        for name in chosen
        if (sites[name].levels or 0) > 2
        and graph.in_degree(name)
        and (name not in upstream or (name in outside and nx.descendants(outside, name) - upstream))
    )


def _uniform() -> dist.Uniform:
    return dist.Uniform(0.0, 1.0)


def _then_uniform(
    program: Callable[..., Any],
    name: str,
    plate: str | None,
    size: int,
    /,
    *args: Any,
    **kwargs: Any,
) -> None:
    program(*args, **kwargs)
    with nullcontext() if plate is None else pyro.plate(plate, size):
        pyro.sample(name, _uniform())

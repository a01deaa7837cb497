"""Build a ``Model`` from a program or from mechanisms, and rebuild one after a change to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import torch

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.scm.couplings.families import coupling_of
from causalexempt.scm.programs.compile import Ranges, assemble, compile_program
from causalexempt.scm.programs.execution import PyroProgram
from causalexempt.scm.programs.inputs import program_on_table
from causalexempt.scm.roles.model import Couplings, Model, Source
from causalexempt.scm.structure.dependence import moved_by
from causalexempt.scm.structure.rules import Rule, under
from causalexempt.scm.structure.structural import Mechanism, StructuralModel, Tensors
from causalexempt.scm.values.sites import Latent, SiteLayout, Values, take, with_ancestors, without

COUPLINGS = ("monotone", "gumbel")


def from_program(source: PyroProgram, protected: tuple[str, ...], coupling: Couplings) -> Model:
    return _analysed(Model(*_compiled(source, protected, coupling), protected, coupling))


def from_mechanisms(
    mechanisms: Sequence[Mechanism],
    protected: tuple[str, ...],
    coupling: Couplings,
    ranges: Ranges,
    fixed: Tensors,
) -> Model:
    """The model of mechanisms that are known already, causes first.

    Each mechanism has its own coupling, so ``coupling`` only records which of them the user chose.
    """
    structure = assemble(mechanisms, fixed, ranges, lambda _: SiteLayout())
    return _analysed(Model(structure, tuple(mechanisms), protected, coupling))


def on_table(model: Model, values: Values, counts: np.ndarray) -> Model:
    """The model whose inputs are those of these rows."""
    if not (model.program and model.inputs and len(counts)):
        return model
    columns = take(values, np.s_[:, 0])
    return rebuilt(model, program_on_table(model.program, columns, counts, model.levels))


def with_learned(model: Model, values: Mapping[str, Any], learning: bool = False) -> Model:
    """The model with these ``pyro.param`` values.

    With ``learning``, they become parameters to fit, and the values are where the fit starts.
    """
    if not (model.program and values):
        return model
    snapshot = model.program.snapshot | {name: torch.as_tensor(values[name]) for name in values}
    source = replace(model.program, snapshot=snapshot, learned=tuple(values), learning=learning)
    return rebuilt(model, source)


def with_root(model: Model, name: str, fn: Any) -> Model:
    """The model with one more site, which has this distribution or value, and no causes."""
    source = model.source
    if not isinstance(source, PyroProgram):
        added = Mechanism(name, (), (), lambda: fn, coupling_of)  # type: ignore[arg-type]
        return rebuilt(model, (*source, added))
    source = replace(source, appended={**source.appended, name: fn})
    # A posterior's mean is put back afterwards, or it would be compiled in as a constant.
    fixed = model.structure.fixed
    fitted = {name: fixed[name].numpy() for name in fixed.keys() - source.fixed}
    unfitted = replace(model, structure=replace(model.structure, fixed=source.fixed))
    return rebuilt(unfitted, source).with_parameters(fitted).with_rounding()


def rebuilt(model: Model, source: Source, fixed: Tensors | None = None) -> Model:
    """A model of this source, with the same roles, rules and parameters, and any more of those."""
    fixed = {**model.structure.fixed, **(fixed or {})}
    if isinstance(source, PyroProgram):
        structure, source = _compiled(replace(source, fixed=fixed), model.protected, model.coupling)
    else:
        ranges = {name: (site.least_whole, site.limits) for name, site in model.sites.items()}
        structure = assemble(source, fixed, ranges, model.layout)
    structure = under(structure, model.structure.rules)
    return _analysed(replace(model, structure=structure, source=source))


def with_rules(model: Model, rules: Sequence[Rule]) -> Model:
    """The model in which these rules replace the mechanisms of their sites."""
    if not rules:
        return model
    return _analysed(replace(model, structure=under(model.structure, rules)))


def _compiled(
    source: PyroProgram, protected: tuple[str, ...], coupling: Couplings
) -> tuple[StructuralModel, PyroProgram]:
    """Compile a program, check its protected sites, and give each site its coupling."""
    structure, source = compile_program(replace(source, gumbel=frozenset(), margins={}))
    check_known(
        source.parameters,
        [*structure.parameters, *structure.sites],
        kind="site",
        argument="parameters",
    )
    _check_protected(structure, protected, source.plate)
    if gumbel := frozenset(_gumbel_sites(structure, protected, coupling)):
        return compile_program(replace(source, gumbel=gumbel))
    return structure, source


def _analysed(model: Model) -> Model:
    """The model with all that follows from its structure, worked out afresh."""
    structure = model.structure
    protected = model.protected
    graph = _graph(structure)
    # U_Z is the noise of the protected sites and of their ancestors.
    upstream = with_ancestors(graph, protected)
    drawn = {name for name in upstream if structure.sites[name].latents}
    latents: list[Latent] = []
    for name, site in structure.sites.items():
        if name in protected or (name in drawn and len(site.latents) == 1):
            latents += site.latents
        elif name in drawn:
            # Only some components of a vector may lead to a protected site.
            effects = moved_by(structure, site.latents, drawn.union(protected) - {name})
            latents += [latent for latent, moved in effects if moved]

    # A site is confounded if some of U_Z reaches it other than through Z.
    outside = without(graph, protected)
    confounded: dict[str, list[Latent]] = {}
    if suspects := [latent for latent in latents if latent.site in outside]:
        for latent, moved in moved_by(structure, suspects, list(outside), held=protected):
            if len(structure.sites[latent.site].latents) == 1:
                moved |= nx.descendants(outside, latent.site)
            for name in moved | {latent.site}:
                confounded.setdefault(name, []).append(latent)
    fresh = replace(
        model,
        graph=graph,
        protected_latents=tuple(latents),
        confounded=confounded,
        derived=None,
        cache={},
    )
    return fresh.with_rounding()


def _graph(structure: StructuralModel) -> nx.DiGraph:
    names = list(structure.sites)
    parents = {name: sorted(structure.mechanisms[name].parents, key=names.index) for name in names}
    return nx.DiGraph(parents).reverse()


def _check_protected(
    structure: StructuralModel, protected: tuple[str, ...], plate: str | None
) -> None:
    for name in protected:
        if name in structure.parameters:
            raise CausalExemptError(
                f"The protected site {name!r} is a parameter, the same for everyone. Sample it "
                "inside the plate of people, and leave it out of parameters=."
            )
    check_known(protected, list(structure.sites), kind="site", argument="protected")
    for name in protected:
        site = structure.sites[name]
        if site.latents and not site.discrete:
            raise CausalExemptError(
                f"The protected site {name!r} is continuous ({site.family}), and groups must "
                "be discrete. Protect a site that holds its bands instead."
            )
        if site.plates and plate is None and site.size > 1:
            raise CausalExemptError(
                f"The protected site {name!r} is inside the plate {site.plates[-1]!r}, so it "
                f"would be a vector of {site.size} values for one person. If that plate holds "
                f"people, pass plate={site.plates[-1]!r}; if not, use .to_event(1)."
            )


def _gumbel_sites(
    structure: StructuralModel, protected: tuple[str, ...], coupling: Couplings
) -> Iterator[str]:
    """The sites where the Gumbel coupling is chosen and differs from the monotone one."""
    sites = structure.sites
    if isinstance(coupling, Mapping):
        check_known(coupling, list(sites), kind="site", argument="coupling")
        check_known(coupling.values(), COUPLINGS, kind="coupling", argument="coupling")
        chosen = [name for name in coupling if coupling[name] == "gumbel"]
    else:
        check_known([coupling], COUPLINGS, kind="coupling", argument="coupling")
        chosen = [name for name in sites if sites[name].nominal and coupling == "gumbel"]
    graph = _graph(structure)
    upstream = with_ancestors(graph, protected)
    outside = without(graph, protected)
    for name in chosen:
        levels = sites[name].levels
        if levels is None:
            raise CausalExemptError(
                f"coupling: the Gumbel coupling is for Categorical sites, and {name!r} is "
                f"{sites[name].family}."
            )
        # No twin differs in a site that leads only to the protected ones.
        matters = name in outside and {name, *nx.descendants(outside, name)} - upstream
        if levels > 2 and graph.in_degree(name) and matters:
            yield name

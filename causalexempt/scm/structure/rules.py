"""Replace mechanisms with rules. Every other site keeps its mechanism and its rows of the noise.

So the same noise is the same person with the rules and without them.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import networkx as nx
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.scm.couplings.families import Coupling, Deterministic
from causalexempt.scm.couplings.quantiles import with_numpy
from causalexempt.scm.structure.structural import ZERO, Mechanism, StructuralModel, Tensors
from causalexempt.scm.values.sites import Site


@dataclass(frozen=True)
class Rule:
    """A new mechanism for the site ``name``.

    Attributes
    ----------
    reads
        The sites that it takes. Its own stands for what the old mechanism gives.
    numbers
        Gives the site's values from those, side by side in a NumPy array. If it reads none, it
        takes nothing and gives a tensor.
    """

    name: str
    reads: Collection[str]
    numbers: Callable[..., Any]

    def coupled(self, site: Site, old: Callable[[], Coupling], values: Tensors) -> Coupling:
        """What takes the place of the ``old`` coupling, given sites as ``(person, component)``."""
        layout = site.layout
        reads = self.reads
        inner = old() if site.name in reads else Deterministic(ZERO.expand(site.program_shape))

        def forward(noise: Tensor) -> Tensor:
            known = {**values, site.name: layout.flatten(inner.forward(noise))}
            if reads:
                rows = [known[name].double().expand(layout.plate_size, -1) for name in reads]
                flat = with_numpy(self.numbers, torch.cat(rows, -1).detach())
            else:
                flat = self.numbers()
            return layout.unflatten(flat, site.program_shape).to(site.dtype)

        ruled = copy(inner)
        vars(ruled).update(forward=forward, fingerprint=torch.clone)
        for trait in ("discrete", "nominal", "levels", "invertible", "has_density"):
            setattr(ruled, trait, getattr(site, trait))
        return ruled


def read_by(rules: Iterable[Any]) -> list[str]:
    return [name for rule in rules for name in rule.reads]


def under(structure: StructuralModel, rules: Sequence[Rule]) -> StructuralModel:
    """The model with these rules. A site keeps its latents only if its rule reads its old value."""
    if not rules:
        return structure
    sites = dict(structure.sites)
    mechanisms = dict(structure.mechanisms)
    # The mechanisms stay in the order in which the program reaches them.
    place = list(mechanisms).index
    ahead: set[str] = set()
    for rule in rules:
        name = rule.name
        old = mechanisms[name]
        sites[name] = replace(sites[name], invertible=False, has_density=False)
        if name not in rule.reads:
            old = replace(old, parents=(), parameters=())
            sites[name] = replace(sites[name], latents=())
        read = [parent for parent in rule.reads if parent != name]
        ahead.update(parent for parent in read if place(parent) > place(name))
        parents = [*old.parents, *read]
        mechanisms[name] = Mechanism.by_name(
            name, partial(_coupled, rule, sites, old), parents, old.parameters
        )
    graph = nx.DiGraph({name: mechanisms[name].parents for name in sites}).reverse()
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [cause for cause, _ in nx.find_cycle(graph)]
        raise CausalExemptError(
            f"The rules would make a cycle: {' -> '.join([*cycle, cycle[0]])}. A rule reads sites "
            "as they then are, so it cannot read one that it changes."
        )
    examples = structure.simulate({}, {}, {}, ahead) if ahead else {}
    order = nx.lexicographical_topological_sort(graph, place)
    return replace(
        structure,
        sites={name: sites[name] for name in order},
        mechanisms=mechanisms,
        rules=(*structure.rules, *rules),
        ahead={**structure.ahead, **examples},
    )


def _coupled(rule: Rule, sites: dict[str, Site], old: Mechanism, values: Tensors) -> Coupling:
    flat = {name: sites[name].layout.flatten(values[name]) for name in values.keys() & sites}
    return rule.coupled(sites[old.name], partial(old.coupled, values), flat)

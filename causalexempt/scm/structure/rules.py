"""Replace mechanisms with rules. Every other site keeps its mechanism and its rows of the noise.

So the same noise is the same person with the rules and without them.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.scm.couplings.families import Coupling, Deterministic
from causalexempt.scm.couplings.quantiles import with_numpy
from causalexempt.scm.structure.structural import ZERO, Mechanism, StructuralModel, Tensors
from causalexempt.scm.values.encoding import SiteColumns, encode
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.sites import Site, Values, split_by_site


@dataclass(frozen=True)
class Rule:
    """A user's function of some sites, given for ``site``.

    Attributes
    ----------
    reads
        The sites that it takes. Its own stands for what the old mechanism gives. With none, the
        function gives a constant, as the site's numbers.
    label
        What errors call it.
    """

    site: Site
    reads: SiteColumns
    function: Callable[..., Any]
    label: str

    def __call__(self, values: Values) -> np.ndarray:
        """What it returns for these people, ``(..., component)``."""
        shape = np.broadcast_shapes(*(value.shape[:-1] for value in values.values()))
        shown = []
        for name, site in self.reads.sites.items():
            rows = np.broadcast_to(values[name], (*shape, site.size)).reshape(-1, site.size)
            table = self.reads.frame({name: rows}).to_numpy()
            shown.append(table[:, 0] if site.size == 1 else table)
        try:
            result = np.asarray(self.function(*shown))
        except Exception as error:
            raise InvalidWorldError(
                f"{self.label} raised {type(error).__name__}: {error}. It gets NumPy arrays, with "
                "a value for each person."
            ) from error
        if result.shape[:1] not in ((), (len(rows),)):
            raise InvalidWorldError(
                f"{self.label} gives the shape {result.shape} for {len(rows):,} people."
            )
        return np.broadcast_to(result, (len(rows), *result.shape[1:])).reshape(*shape, -1)

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """The site's values, from those that it reads, side by side."""
        result = self(split_by_site(self.reads.sites, rows))
        try:
            numbers = encode(self.site, result, self.reads.levels)
        except CausalExemptError as error:
            raise InvalidWorldError(f"{self.label} does not suit its site. {error}") from None
        if numbers.shape[-1] != self.site.size or np.isnan(numbers).any():
            raise InvalidWorldError(
                f"{self.label} must give each person {self.site.size} value(s), and none may be "
                "missing."
            )
        return numbers.astype(float)

    def coupled(self, site: Site, old: Callable[[], Coupling], values: Tensors) -> Coupling:
        """What takes the place of the ``old`` coupling, given sites as ``(person, component)``."""
        layout = site.layout
        reads = self.reads.sites
        inner = old() if site.name in reads else Deterministic(ZERO.expand(site.program_shape))

        def forward(noise: Tensor) -> Tensor:
            known = {**values, site.name: layout.flatten(inner.forward(noise))}
            if reads:
                rows = [known[name].double().expand(layout.plate_size, -1) for name in reads]
                flat = with_numpy(self.numbers, torch.cat(rows, -1).detach())
            else:
                flat = self.function()
            return layout.unflatten(flat, site.program_shape).to(site.dtype)

        ruled = copy(inner)
        vars(ruled).update(forward=forward, fingerprint=forward)
        for trait in ("discrete", "nominal", "levels", "invertible", "has_density"):
            setattr(ruled, trait, getattr(site, trait))
        return ruled


def read_by(rules: Iterable[Rule]) -> list[str]:
    return [name for rule in rules for name in rule.reads.sites]


def under(structure: StructuralModel, rules: Sequence[Rule]) -> StructuralModel:
    """The model with these rules. A site keeps its latents only if its rule reads its old value."""
    if not rules:
        return structure
    sites = dict(structure.sites)
    mechanisms = dict(structure.mechanisms)
    # The mechanisms stay in the order in which the program reaches them.
    place = list(mechanisms).index
    ahead = set()
    for rule in rules:
        name = rule.site.name
        old = mechanisms[name]
        sites[name] = replace(sites[name], invertible=False, has_density=False)
        if name not in rule.reads.sites:
            old = replace(old, parents=(), parameters=())
            sites[name] = replace(sites[name], latents=())
        read = [parent for parent in rule.reads.sites if parent != name]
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

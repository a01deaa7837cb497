"""Models that give the same data as another, or nearly, and other counterfactuals.

In each, some sites take their noise from a new site, which is one latent.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.special import ndtr

from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.scm.couplings.families import Coupling, Deterministic
from causalexempt.scm.roles.building import rebuilt
from causalexempt.scm.roles.model import Groups, Model
from causalexempt.scm.structure.structural import ZERO, Mechanism, Tensors
from causalexempt.scm.values.sites import descendants, with_ancestors

# Gauss-Hermite nodes across the interval of noise that gives one discrete value.
_NODES = 9
# Noise that stands for the end of such an interval. A normal tail beyond it is under 1e-15.
_EDGE = 8.0


def less_stable(model: Model, groups: Groups, stability: float, kept: Collection[str]) -> Model:
    """The model in which a person's noise has only the correlation ``stability`` between groups.

    In group z, each noise behind the group's descendants is sqrt(s) U + sqrt(1 - s) E_z, where s is
    the stability and E_z is fresh. The noise of the group's ancestors stays as it is, and so does
    that of ``kept`` sites that do not descend from the group.
    """
    after = descendants(model.graph, model.protected)
    fixed = with_ancestors(model.graph, {*model.protected, *(set(kept) - after)})
    loosened = with_ancestors(model.graph, after) - fixed
    labels = torch.tensor(np.hstack([groups.values[name] for name in model.protected]))

    def mix(latents: int, noise: Tensor, *protected: Tensor) -> Tensor:
        member = (torch.cat(protected, -1)[:, None] == labels).all(-1)
        shared = torch.full((len(member), 1), stability)
        weights = torch.cat([shared, (1 - stability) * member], -1).sqrt()
        parts = noise.reshape(len(member), latents, 1 + len(labels), -1)
        return (parts * weights[:, None, :, None]).sum(2)

    variant = Variant(model)
    for name, site in model.sites.items():
        if site.latents and name in loosened:
            latents = len(site.latents)
            width = (1 + len(groups)) * len(site.latents[0].rows)
            source = variant.add_noise(name, latents, width)
            variant.drive(name, (source, *model.protected), partial(mix, latents))
    return variant.built()


def with_hidden_cause(model: Model, pair: Sequence[str], correlation: float) -> Model:
    """The model in which the noises of two sites have this correlation, and are one latent."""
    variant = Variant(model)
    source = variant.add_noise(" and ".join(pair), 1, 2)
    for name, weight in zip(pair, (1.0, correlation), strict=True):
        loadings = ZERO.new_tensor([weight, (1 - weight**2) ** 0.5])
        variant.drive(name, (source,), loadings.inner)
    return variant.built()


def for_refitting(model: Model, pair: Sequence[str], correlation: float) -> Model:
    """A model with the likelihood of ``with_hidden_cause``, in a form that can be fitted.

    The second site's distribution is conditional on the first site's value, under a Gaussian
    copula. Its counterfactuals are not those of the hidden cause, so it serves only for fitting.
    """
    variant = Variant(model)
    first, second = (variant.mechanisms[name] for name in pair)
    site = model.sites[first.name]
    # A discrete value only confines its noise to an interval, which the nodes integrate over.
    nodes = _NODES if site.discrete or site.mixed else 1
    points, weights = map(torch.tensor, np.polynomial.hermite_e.hermegauss(nodes))

    def tied(values: Tensors) -> Coupling:
        known = first.coupled(values)
        inner = second.coupled(values)
        ranks = [
            known.inverse(values[site.name], point.expand(*known.components, 1)) for point in points
        ]
        flat = site.layout.flatten(torch.cat(ranks, -1))
        means = correlation * model.layout(second.name).unflatten(flat, (*inner.components, nodes))
        return _GivenRank(inner, means, weights / weights.sum(), (1 - correlation**2) ** 0.5)

    parents = [*second.parents, *first.parents, first.name]
    parameters = second.parameters + first.parameters
    variant.mechanisms[second.name] = Mechanism.by_name(second.name, tied, parents, parameters)
    built = variant.built()
    return replace(built, structure=replace(built.structure, weights=model.structure.weights))


class Variant:
    """A model's mechanisms, to be changed one at a time."""

    def __init__(self, model: Model, purpose: str = "A sensitivity analysis") -> None:
        structure = model.structure
        if structure.fallback:
            raise CausalExemptError(
                f"{purpose} changes one mechanism at a time, and this program is run as a whole, "
                f"because {structure.fallback}. Write it with torch's own operations."
            )
        # Any rules are among the mechanisms already.
        self.model = replace(model, structure=replace(structure, rules=()))
        self.mechanisms = {
            name: structure.mechanisms[name] for name in (*structure.parameters, *structure.sites)
        }

    def add_noise(self, owner: str, latents: int, width: int) -> str:
        """Add a site of standard normal noise, and return its name."""
        name = unused_name(f"noise of {owner}", self.mechanisms)
        shape = [latents, width]
        if (people := self.model.structure.plate_size) > 1:
            shape.insert(0, people)
        self.mechanisms[name] = Mechanism(
            name, (), (), lambda: dist.Normal(ZERO.new_zeros(shape), 1.0).to_event(1), _Noise
        )
        return name

    def drive(
        self,
        name: str,
        sources: tuple[str, ...],
        mix: Callable[..., Tensor],
        parameters: tuple[str, ...] = (),
    ) -> None:
        """Have ``mix`` make a site's noise, from sites ``(person, component)`` and parameters."""
        mechanism = self.mechanisms[name]
        layouts = {site: self.model.layout(site) for site in (name, *sources)}

        def driven(values: Tensors) -> Coupling:
            inner = mechanism.coupled(values)
            people = (layouts[site].flatten(values[site]) for site in sources)
            noise = mix(*people, *map(values.get, parameters))
            flat = noise.reshape(layouts[name].plate_size, -1)
            shaped = layouts[name].unflatten(flat, (*inner.components, inner.width))
            # The site is now computed, and takes the same values as before.
            computed = Deterministic(inner.forward(shaped))
            computed.discrete = inner.discrete
            computed.nominal = inner.nominal
            computed.levels = inner.levels
            return computed

        self.mechanisms[name] = Mechanism.by_name(
            name, driven, mechanism.parents + sources, mechanism.parameters + parameters
        )

    def built(self, fixed: Tensors | None = None) -> Model:
        graph = nx.DiGraph({name: mechanism.inputs for name, mechanism in self.mechanisms.items()})
        order = nx.lexicographical_topological_sort(graph.reverse(), list(self.mechanisms).index)
        return rebuilt(self.model, tuple(self.mechanisms[name] for name in order), fixed)


class _Noise(Coupling):
    invertible = False

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.width = fn.event_shape[0]

    def forward(self, noise: Tensor) -> Tensor:
        return noise


@dataclass
class _GivenRank(Coupling):
    """The conditional distribution under a Gaussian copula.

    The noise of ``inner`` has one of the ``means``, with these weights, and this deviation.
    """

    inner: Coupling
    means: Tensor
    weights: Tensor
    spread: float

    def __post_init__(self) -> None:
        for name in ("fn", "components", "levels", "discrete", "mixed"):
            setattr(self, name, getattr(self.inner, name))

    def forward(self, noise: Tensor) -> Tensor:
        return self.inner.forward(self.means @ self.weights[:, None] + self.spread * noise)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        return (self.inner.inverse(value, noise) - self.means @ self.weights[:, None]) / self.spread

    def log_prob(self, value: Tensor) -> Tensor:
        edge = torch.full((*self.components, 1), _EDGE)
        low = self.inner.inverse(value, -edge)
        high = self.inner.inverse(value, edge)
        below = (low - self.means) / self.spread
        above = (high - self.means) / self.spread
        # The side that is nearer to its tail keeps the digits.
        mass = torch.where(below > 0, ndtr(-below) - ndtr(-above), ndtr(above) - ndtr(below))
        log_mass = (mass @ self.weights).clamp(min=1e-300).log()
        if self.discrete:
            return log_mass
        ratio = ((low**2 - below**2) / 2 + (self.weights / self.spread).log()).logsumexp(-1)
        return torch.where((high > low)[..., 0], log_mass, self.inner.log_prob(value) + ratio)

    def checks(self) -> dict[str, Tensor]:
        return self.inner.checks()

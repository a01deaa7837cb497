"""Models that give the same data as another, or nearly, and other counterfactuals.

In each, some sites take their noise from a new site, which is one latent.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.special import ndtr

from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.scm.couplings.base import Computed, Coupling
from causalexempt.scm.roles.building import rebuilt
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.protected import Groups
from causalexempt.scm.structure.structural import Mechanism
from causalexempt.scm.values.ancestry import descendants, with_ancestors
from causalexempt.scm.values.sites import SiteLayout

_NODES = 9
_EDGE = 8.0


def less_stable(model: Model, groups: Groups, stability: float, kept: Collection[str]) -> Model:
    """The model in which a person's noise has only the correlation ``stability`` between groups.

    In group z, each noise behind the group's descendants is sqrt(s) U + sqrt(1 - s) E_z, where s is
    the stability and E_z is fresh. The noise of the group's ancestors stays as it is, and so does
    that of ``kept`` sites that do not descend from the group.
    """
    graph, mechanisms = model.graph, _mechanisms(model)
    after = descendants(graph, model.protected)
    fixed = {*model.protected, *(set(kept) - after)}
    behind, fixed = with_ancestors(graph, after), with_ancestors(graph, fixed)
    labels = torch.tensor(np.hstack([groups.values[name] for name in model.protected]))
    for site in (
        site for site in model.sites.values() if site.latents and site.name in behind - fixed
    ):
        shape = len(site.latents), (1 + len(groups)) * len(site.latents[0].rows)
        source = _source(f"noise of {site.name}", shape, mechanisms, model)
        mix = partial(_in_group, stability, labels, shape[0])
        mechanisms[site.name] = _driven(model, site.name, (source, *model.protected), mix)
    return _with_mechanisms(model, mechanisms)


def _in_group(
    stability: float, labels: Tensor, latents: int, noise: Tensor, *protected: Tensor
) -> Tensor:
    own = (torch.cat([value.double() for value in protected], -1)[:, None] == labels).all(-1)
    weights = torch.cat([torch.full((len(own), 1), stability), (1 - stability) * own], -1).sqrt()
    return (noise.reshape(len(own), latents, 1 + len(labels), -1) * weights[:, None, :, None]).sum(
        2
    )


def with_hidden_cause(model: Model, pair: Sequence[str], correlation: float) -> Model:
    """The model in which the noises of two sites have this correlation, and are one latent."""
    mechanisms = _mechanisms(model)
    source = _source(f"noise of {pair[0]} and {pair[1]}", (1, 2), mechanisms, model)
    for name, weight in zip(pair, (1.0, correlation), strict=True):
        loadings = torch.tensor([weight, (1 - weight**2) ** 0.5], dtype=torch.float64)
        mechanisms[name] = _driven(model, name, (source,), partial(torch.inner, loadings))
    return _with_mechanisms(model, mechanisms)


def for_refitting(model: Model, pair: Sequence[str], correlation: float) -> Model:
    """A model with the likelihood of ``with_hidden_cause``, in a form that can be fitted.

    The second site's distribution is conditional on the first site's value, under a Gaussian
    copula. Its counterfactuals are not those of the hidden cause, so it serves only for fitting.
    """
    mechanisms = _mechanisms(model)
    first, second = (mechanisms[name] for name in pair)
    parents = tuple(dict.fromkeys([*second.parents, *first.parents, first.name]))
    parameters = tuple(dict.fromkeys([*second.parameters, *first.parameters]))
    nodes = _NODES if model.sites[first.name].discrete or model.sites[first.name].mixed else 1
    tied = _Tied(
        first, second, (*parents, *parameters), correlation, nodes, tuple(map(model.layout, pair))
    )
    mechanisms[second.name] = Mechanism(second.name, parents, parameters, tied, _GivenRank)
    tied_model = _with_mechanisms(model, mechanisms)
    return replace(
        tied_model, structure=replace(tied_model.structure, weights=model.structure.weights)
    )


def _mechanisms(model: Model) -> dict[str, Mechanism]:
    if reason := model.structure.fallback:
        raise CausalExemptError(
            f"A sensitivity analysis changes one mechanism at a time, and this program is run as a "
            f"whole, because {reason}. Write it with torch's own operations."
        )
    return {
        name: model.structure.mechanisms[name]
        for name in (*model.structure.parameters, *model.sites)
    }


def _with_mechanisms(model: Model, mechanisms: Mapping[str, Mechanism]) -> Model:
    place = {name: at for at, name in enumerate(mechanisms)}
    graph = nx.DiGraph({name: [*own.parents, *own.parameters] for name, own in mechanisms.items()})
    order = nx.lexicographical_topological_sort(graph.reverse(), key=place.__getitem__)
    return rebuilt(model, tuple(mechanisms[name] for name in order), model.structure.fixed)


def _source(
    name: str, shape: tuple[int, int], mechanisms: dict[str, Mechanism], model: Model
) -> str:
    """Add a site of standard normal noise, ``(latent, width)``, and return its name."""
    name = unused_name(name, mechanisms)
    people = (size,) if (size := model.structure.plate_size) > 1 else ()
    mechanisms[name] = Mechanism(name, (), (), partial(_standard, (*people, *shape)), _Noise)
    return name


def _standard(shape: tuple[int, ...]) -> Any:
    return dist.Normal(torch.zeros(shape, dtype=torch.float64), 1.0).to_event(1)


class _Noise(Coupling):
    invertible = False

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.width = fn.event_shape[0]

    def forward(self, noise: Tensor) -> Tensor:
        return noise


def _coupled(mechanism: Mechanism, inputs: Sequence[Tensor]) -> Coupling:
    assert mechanism.coupling is not None
    return mechanism.coupling(mechanism.distribution(*inputs))


def _driven(model: Model, name: str, reads: Sequence[str], mix: Callable[..., Tensor]) -> Mechanism:
    """A site's mechanism with its noise made by ``mix``, from sites ``(person, component)``."""
    mechanism = model.structure.mechanisms[name]
    parents = tuple(dict.fromkeys([*mechanism.parents, *reads]))
    layouts = {own: model.layout(own) for own in reads}
    value = _Driven(mechanism, (*parents, *mechanism.parameters), layouts, mix, model.layout(name))
    return Mechanism(mechanism.name, parents, mechanism.parameters, value, _Drawn)


@dataclass(frozen=True)
class _Driven:
    mechanism: Mechanism
    inputs: tuple[str, ...]
    reads: Mapping[str, SiteLayout]
    mix: Callable[..., Tensor]
    layout: SiteLayout

    def __call__(self, *inputs: Tensor) -> tuple[Coupling, Tensor]:
        given, own = dict(zip(self.inputs, inputs, strict=True)), self.mechanism
        coupling = _coupled(own, [given[name] for name in (*own.parents, *own.parameters)])
        noise = self.mix(*(layout.flatten(given[name]) for name, layout in self.reads.items()))
        flat = noise.reshape(self.layout.plate_size, -1)
        return coupling, self.layout.unflatten(flat, (*coupling.components, coupling.width))


class _Drawn(Computed):
    """A site that is now computed, and takes the same values as before."""

    def __init__(self, made: tuple[Coupling, Tensor]) -> None:
        inner, noise = made
        super().__init__(inner.forward(noise))
        self.discrete, self.nominal, self.levels = inner.discrete, inner.nominal, inner.levels


class _Ranked(NamedTuple):
    """A coupling whose noise has one of these means, with these weights, and this deviation."""

    coupling: Coupling
    means: Tensor
    weights: Tensor
    spread: float


@dataclass(frozen=True)
class _Tied:
    """The second site's distribution, given what the first site's value says of its noise.

    A discrete value only confines that noise to an interval, which ``nodes`` points integrate over.
    """

    first: Mechanism
    second: Mechanism
    inputs: tuple[str, ...]
    correlation: float
    nodes: int
    layouts: tuple[SiteLayout, ...]

    def __call__(self, *inputs: Tensor) -> _Ranked:
        given = dict(zip(self.inputs, inputs, strict=True))
        first, second = (
            _coupled(own, [given[name] for name in (*own.parents, *own.parameters)])
            for own in (self.first, self.second)
        )
        points, weights = map(torch.tensor, np.polynomial.hermite_e.hermegauss(self.nodes))
        found = [
            first.inverse(given[self.first.name], own.expand(*first.components, 1))
            for own in points
        ]
        flat = self.layouts[0].flatten(torch.cat(found, -1))
        ranks = self.layouts[1].unflatten(flat, (*second.components, self.nodes))
        spread = (1 - self.correlation**2) ** 0.5
        return _Ranked(second, self.correlation * ranks, weights / weights.sum(), spread)


class _GivenRank(Coupling):
    """The conditional distribution under a Gaussian copula."""

    def __init__(self, made: _Ranked) -> None:
        self.inner, self.means, self.weights, self.spread = made
        self.fn, self.components, self.levels = (
            self.inner.fn,
            self.inner.components,
            self.inner.levels,
        )
        self.discrete, self.mixed = self.inner.discrete, self.inner.mixed

    @property
    def shape(self) -> torch.Size:
        return self.inner.shape

    def forward(self, noise: Tensor) -> Tensor:
        return self.inner.forward(self.means @ self.weights[:, None] + self.spread * noise)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        return (self.inner.inverse(value, noise) - self.means @ self.weights[:, None]) / self.spread

    def log_prob(self, value: Tensor) -> Tensor:
        low, high = (
            self.inner.inverse(value, torch.full((*self.components, 1), end))
            for end in (-_EDGE, _EDGE)
        )
        below, above = ((end - self.means) / self.spread for end in (low, high))
        # The side that is nearer to its tail keeps the digits.
        mass = torch.where(below > 0, ndtr(-below) - ndtr(-above), ndtr(above) - ndtr(below))
        log_mass = (mass @ self.weights).clamp(min=1e-300).log()
        if self.discrete:
            return log_mass
        ratio = ((low**2 - below**2) / 2 + (self.weights / self.spread).log()).logsumexp(-1)
        return torch.where((high > low)[..., 0], log_mass, self.inner.log_prob(value) + ratio)

    def checks(self) -> dict[str, Tensor]:
        return self.inner.checks()

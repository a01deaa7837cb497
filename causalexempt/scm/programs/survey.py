"""Find a model's sites and parameters, with their shapes and supports, by running it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.generators import borrowed_generators
from causalexempt.scm.couplings.base import Computed, Coupling
from causalexempt.scm.programs.handler import Call
from causalexempt.scm.structure.structural import Mechanism, StructuralModel, Tensors
from causalexempt.scm.values.isolation import guarded
from causalexempt.scm.values.sites import Latent, Site, SiteLayout, component_names

_MAX_SITE_SIZE = 10_000
_MAX_LEVELS = 5_000


def assemble(
    mechanisms: Sequence[Mechanism], fixed: Tensors, layout: Callable[[str], SiteLayout]
) -> StructuralModel:
    """The model of mechanisms that are known already, causes first, with some set to a value."""
    survey, values, kept = Survey(fixed), dict[str, Tensor](), {}
    with guarded(), borrowed_generators(seed=0):
        for own in mechanisms:
            fn = own.distribution(*(values[name] for name in (*own.parents, *own.parameters)))
            call = Call(own.name, fn, layout=layout(own.name))
            value = (
                survey.person(call, own.coupling(fn)) if own.coupling else survey.parameter(call)
            )
            values[own.name] = value
            constant = Mechanism(own.name, (), (), value.clone, Computed)
            kept[own.name] = constant if own.name in fixed else own
    return StructuralModel(
        survey.sites, kept, survey.parameters, fixed, plate_size=survey.plate_size
    )


class Survey:
    """Gives each site a value from fresh noise, and notes it the first time that it turns up."""

    def __init__(self, fixed: Mapping[str, Tensor]) -> None:
        self.fixed = fixed
        self.sites: dict[str, Site] = {}
        self.parameters: dict[str, Tensor] = {}
        self.plate_size, self.rows = 1, 0
        self.rng = np.random.default_rng(0)

    def parameter(self, call: Call) -> Tensor:
        if call.name not in self.parameters:
            given = self.fixed.get(call.name)
            self.parameters[call.name] = moderate_value(call.fn) if given is None else given
        return self.parameters[call.name].clone()

    def person(self, call: Call, coupling: Coupling) -> Tensor:
        self.plate_size = call.layout.plate_size
        noise = self.rng.standard_normal((*coupling.components, coupling.width))
        value = coupling.forward(torch.from_numpy(noise))
        site = self._describe(call, coupling, value)
        known = self.sites.setdefault(call.name, site)
        if known is site:
            self.rows = max(self.rows, site.rows.stop)
        elif known.shape != site.shape or (
            site.latents and len(site.latents) != len(known.latents)
        ):
            raise CausalExemptError(
                f"Site {call.name!r} changes its shape, or whether it is random, from one person "
                "to the next. Give it one form, and branch on its arguments instead."
            )
        else:
            self.sites[call.name] = replace(
                known,
                dtype=torch.promote_types(known.dtype, site.dtype),
                discrete=known.discrete and site.discrete,
                finite=known.finite and (site.finite or not site.latents),
                nominal=known.nominal or site.nominal,
                invertible=known.invertible and site.invertible,
                levels=max(known.levels or 0, site.levels or 0) or None,
            )
        if call.name in self.fixed:
            value = call.layout.unflatten(self.fixed[call.name].reshape(1, -1), value.shape)
        return value.to(site.dtype, copy=True)

    def _describe(self, call: Call, coupling: Coupling, value: Tensor) -> Site:
        shape = tuple(size for size in call.layout.one_person(value.shape) if size != 1)
        if np.prod(shape) > _MAX_SITE_SIZE:
            hint = (
                f" If the plate {call.plates[0]!r} holds people, pass plate=."
                if call.plates
                else ""
            )
            raise CausalExemptError(
                f"Site {call.name!r} has {np.prod(shape):,} components for one person, and the "
                f"limit is {_MAX_SITE_SIZE:,}.{hint}"
            )
        if (coupling.levels or 0) > _MAX_LEVELS:
            raise CausalExemptError(
                f"Site {call.name!r} has {coupling.levels:,} levels, and the limit is "
                f"{_MAX_LEVELS:,}. Merge rare levels."
            )
        components = tuple(n for n in call.layout.one_person(coupling.components) if n != 1)
        width, random = coupling.width, coupling.width and call.name not in self.fixed
        latents = tuple(
            Latent(name, call.name, range(start := self.rows + index * width, start + width))
            for index, name in enumerate(component_names(call.name, components) if random else [])
        )
        return Site(
            name=call.name,
            shape=shape,
            dtype=value.dtype if not value.is_floating_point() else torch.float64,
            latents=latents,
            family=type(coupling.fn).__name__ if width else "deterministic",
            discrete=coupling.discrete or not value.is_floating_point(),
            finite=coupling.finite,
            nominal=coupling.nominal,
            invertible=coupling.invertible and bool(random),
            levels=coupling.levels,
            cdf_values=coupling.cdf_values,
            plates=call.plates,
            program_shape=value.shape,
            layout=call.layout,
            mixed=coupling.mixed,
        )


def moderate_value(fn: Any) -> Tensor:
    """A value to probe with. A draw from a wide prior could saturate every mechanism."""
    draw = fn.sample()
    if fn.support.is_discrete:
        return draw
    to_support = torch.distributions.biject_to(fn.support)
    return to_support(0.1 + 0.3 * torch.rand(to_support.inverse_shape(draw.shape)))

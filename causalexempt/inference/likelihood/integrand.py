"""A factor's joint density, at given values of its hidden variables.

A point holds a number for each hidden column: the level of a discrete one, and for a continuous
one a coordinate that may take any value and is about standard normal under the prior.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import log
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import biject_to

from causalexempt.errors import CausalExemptError
from causalexempt.inference.likelihood.dependence import span
from causalexempt.inference.likelihood.factors import Factor, dependence_of
from causalexempt.scm import laws
from causalexempt.scm.equations import Column
from causalexempt.scm.handler import Call, Enough, execute
from causalexempt.scm.model import Model
from causalexempt.scm.precision import Float64

Parameters = Mapping[str, Tensor]
# Torch clamps a probability of 0 to the machine's epsilon.
_CLAMPED = log(np.finfo(float).eps) + 1e-9


class Integrand:
    """Runs the program for some cases of a factor. Tensors are ``(node, case, ...)``."""

    def __init__(self, model: Model, factor: Factor, table: np.ndarray) -> None:
        self.program, self.factor, self.size = model.program, factor, len(table)
        self.precision = 2e-6 if model.rounding.float32 else 1e-7
        sites, crowd = model.sites, dependence_of(model).crowd
        self.filler = {name: torch.tensor(values[:1]) for name, values in crowd.items()}
        self.known = self._masks(factor.inputs)
        self.hidden = self._masks(
            [(n, i + mate) for n, i in factor.summed for mate in range(span(sites[n]))]
            + [*factor.integrated, *factor.pivots]
        )
        self.targets = self._masks(factor.targets)
        self.slots = {name: np.zeros(sites[name].size, np.int64) for name in self.hidden}
        for slot, (name, index) in enumerate(factor.hidden):
            self.slots[name][index : index + (span(sites[name]) if sites[name].discrete else 1)] = (
                slot
            )
        self.wanted = [name for name in sites if name in self.targets or name in self.hidden]
        self.given: dict[str, Tensor] = {}
        for name in self.known:
            block = np.repeat(crowd[name][:1], self.size, axis=0)
            present = np.ones(block.shape)
            for column, cells in zip(factor.inputs, table.T, strict=True):
                if column[0] == name:
                    there = present[:, column[1]] = ~np.isnan(cells)
                    # A gap takes a value that is surely in the support, and is not scored.
                    spare = cells[there][0] if there.any() else block[0, column[1]]
                    block[:, column[1]] = np.where(there, cells, spare)
            self.given[name] = self._seated(torch.tensor(block)[None])[0]
            if not present.all():
                self.given[f"\0{name}"] = self._seated(torch.tensor(present)[None])[0]
        solved = [factor.inputs.index(column) for column in factor.solved]
        self.goals = torch.tensor(table[:, solved])

    def terms(self, parameters: Parameters, points: Tensor) -> dict[str, Tensor]:
        """Each site's log density ``(node, case)``, without the Jacobian of solved columns."""
        found = self._run(parameters, points, "term")
        return {name: term[..., 0] for name, term in found.items()}

    def values(self, parameters: Parameters, points: Tensor) -> dict[str, Tensor]:
        """Each site's value ``(node, case, component)``, as its mechanism or the point gives it."""
        return self._run(parameters, points, "value")

    def _masks(self, columns: Sequence[Column]) -> dict[str, np.ndarray]:
        masks = {name: np.zeros(self.program.sites[name].size, bool) for name, _ in columns}
        for name, index in columns:
            masks[name][index] = True
        return masks

    def _seated(self, tensor: Tensor) -> Tensor:
        """``(node, execution, seat, n)``, with spare seats given to copies of the last case."""
        nodes, _, width = tensor.shape
        if spare := -self.size % self.program.seats:
            tensor = torch.cat([tensor, tensor[:, -1:].expand(-1, spare, -1)], dim=1)
        seats = self.program.seats
        return tensor.reshape(nodes, tensor.shape[1] // seats, seats, width)

    def _run(self, parameters: Parameters, points: Tensor, kind: str) -> dict[str, Tensor]:
        def once(point: Tensor, given: dict[str, Tensor]) -> dict[str, Tensor]:
            out: dict[str, Tensor] = {}

            def visit(call: Call) -> Tensor:
                drawn = self.program.sites[call.name].latents
                value, found = (self._drawn if drawn else self._computed)(call, point, given)
                if call.name in self.wanted:
                    out[call.name] = found[kind]().clone()
                    if len(out) == len(self.wanted):
                        raise Enough
                return value

            with Float64() as mode:
                mode.batched = point if self.program.vectorised else None
                execute(self.program.source, mode, visit, lambda name, _: parameters[name])
            if absent := [name for name in self.wanted if name not in out]:
                raise CausalExemptError(
                    f"Site {absent[0]!r} exists only in some branches of the program. To fit it, "
                    "sample it for everyone."
                )
            return out

        seated = self._seated(points)
        if self.program.vectorised:
            over_cases = torch.vmap(once, randomness="different")
            out = torch.vmap(over_cases, (0, None), randomness="different")(seated, self.given)
        else:
            runs = [
                once(point, {name: cells[index] for name, cells in self.given.items()})
                for node in seated
                for index, point in enumerate(node)
            ]
            out = {name: torch.stack([run[name] for run in runs]) for name in self.wanted}
        return {
            name: tensor.reshape(len(points), -1, tensor.shape[-1])[:, : self.size]
            for name, tensor in out.items()
        }

    def _computed(
        self, call: Call, point: Tensor, given: Mapping[str, Tensor]
    ) -> tuple[Tensor, dict[str, Any]]:
        value = natural = self.program.value(call, point, {})
        if call.name not in self.known:
            return value, {}
        own, seen = call.flatten(natural).double(), given[call.name]
        value = call.unflatten(_choose(self.known[call.name], seen, own), natural.shape)

        def term() -> Tensor:
            checked = [index for name, index in self.factor.checked if name == call.name]
            if not checked:
                return torch.zeros(call.seats, 1)
            whole = (own == own.round()) & (seen == seen.round())
            met = (own - seen).abs() <= self.precision * (seen.abs() + 1) * ~whole
            return torch.where(met[:, checked].all(-1, keepdim=True), 0.0, -torch.inf)

        return value.to(natural.dtype, copy=True), {"term": term, "value": lambda: own}

    def _drawn(
        self, call: Call, point: Tensor, given: Mapping[str, Tensor]
    ) -> tuple[Tensor, dict[str, Any]]:
        name, law = call.name, call.law
        site, shape = self.program.sites[name], law.fn.shape()
        flat = given[name] if name in self.known else self.filler[name].expand(call.seats, -1)
        stretch = None
        if name in self.hidden:
            slots = self.slots[name]
            own = point[:, slots[0], None] if site.size == 1 else point[:, torch.tensor(slots)]
            if not site.discrete:
                own, stretch = map(call.flatten, _placed(law.fn, call.unflatten(own, shape)))
            elif span(site) > 1:
                own = (own == torch.arange(site.size) % span(site)).double()
            flat = _choose(self.hidden[name], own, flat)
        value = call.unflatten(flat, shape).to(site.dtype, copy=True)

        def term() -> Tensor:
            none = np.zeros(site.size, bool)
            scored = self.targets.get(name, none) | self.hidden.get(name, none)
            each = call.flatten(_log_prob(law, value))
            if f"\0{name}" in given:
                each = torch.where(given[f"\0{name}"][:, :: span(site)] > 0, each, 0)
            total = _total(each, scored[:: span(site)])
            return total if stretch is None else total + _total(stretch, self.hidden[name])

        return value, {"term": term, "value": lambda: flat}


def _choose(mask: np.ndarray, chosen: Tensor, other: Tensor) -> Tensor:
    return chosen if mask.all() else torch.where(torch.tensor(mask), chosen, other)


def _total(each: Tensor, mask: Collection[bool]) -> Tensor:
    if len(mask) == 1:
        return each
    return each[:, torch.tensor(np.flatnonzero(list(mask)))].sum(-1, keepdim=True)


def _placed(fn: Any, coordinate: Tensor) -> tuple[Tensor, Tensor]:
    """The value at a coordinate, and the log of its derivative, for each component."""
    stretch = torch.zeros(fn.shape())
    if hasattr(fn, "loc"):
        scale = fn.stddev if fn.event_shape else fn.scale
        coordinate, stretch = fn.loc + scale * coordinate, scale.log().expand(fn.shape())
    if fn.event_shape or fn.support is torch.distributions.constraints.real:
        return coordinate, stretch
    transform = biject_to(fn.support)
    value = transform(coordinate)
    return value, stretch + transform.log_abs_det_jacobian(coordinate, value)


def _log_prob(law: laws.Law, value: Tensor) -> Tensor:
    """Like ``law.log_prob``, but with a gradient that survives saturation and impossible levels."""
    if isinstance(law, laws.Normal | laws.MultivariateNormal):
        return law.fn.log_prob(value)
    if not isinstance(law, laws.Bernoulli | laws.Categorical):
        return law.log_prob(value)
    from_probs = "probs" in vars(getattr(law.fn, "_categorical", law.fn))
    term = law.fn.log_prob(value.double() if isinstance(law, laws.Bernoulli) else value)
    return torch.where(term > _CLAMPED, term, -torch.inf) if from_probs else term

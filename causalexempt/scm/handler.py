"""The one Pyro effect handler: it hands each site of a running program to a visitor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import transform_to

from causalexempt.errors import CausalExemptError
from causalexempt.scm.laws import Computed, Law, law_of, unwrapped
from causalexempt.scm.precision import Float64


class Enough(BaseException):
    """Raised by a visitor to skip the rest of the program. No ``except Exception`` catches it."""


@dataclass(frozen=True)
class Source:
    """A program and all that is needed to call it.

    Attributes
    ----------
    plate
        The name of the plate that holds people.
    parameters
        Sample sites that are the same for everyone, besides those outside ``plate``.
    fixed
        Interventions that apply to everyone.
    gumbel
        The sites that use the Gumbel coupling.
    snapshot
        The value of each ``pyro.param``, taken when the program first asks for it.
    seat_axis
        For a deterministic site with several axes as long as the plate, which of those is people.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    plate: str | None = None
    parameters: tuple[str, ...] = ()
    fixed: Mapping[str, Tensor] = field(default_factory=dict)
    gumbel: frozenset[str] = frozenset()
    snapshot: dict[str, Tensor] = field(default_factory=dict)
    seat_axis: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    """A site as the program reaches it, for the ``seats`` people in the program's plate.

    Visitors deal in flat tensors ``(seats, n)``; this class converts to the program's shapes.
    """

    name: str
    law: Law
    seats: int
    axis: int | None
    plates: tuple[str, ...]

    def one_person(self, shape: torch.Size) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(shape) if axis != self.axis)

    def flatten(self, value: Tensor) -> Tensor:
        if self.axis is None:
            return value.reshape(1, -1).expand(self.seats, -1)
        return value.movedim(self.axis, 0).reshape(self.seats, -1)

    def unflatten(self, flat: Tensor, shape: torch.Size) -> Tensor:
        seated = flat.reshape(self.seats, *self.one_person(shape))
        if self.axis is None:
            return seated[0] if self.seats == 1 else seated
        return seated.movedim(0, self.axis)

    def noise(self, flat: Tensor) -> Tensor:
        return self.unflatten(flat, torch.Size((*self.law.components, self.law.width)))


def execute(
    source: Source,
    mode: Float64,
    visit: Callable[[Call], Tensor],
    parameter: Callable[[str, Any], Tensor],
) -> None:
    """Run the program once. ``visit`` gives each person's site a value, ``parameter`` the rest."""

    def strictly(call: Call) -> Tensor:
        mode.strict = True
        value = visit(call)
        mode.strict = False
        return value

    handler = _Handler(source, strictly, parameter)
    # A PyroModule writes to the parameter store directly, so it gets an empty one to write to.
    with pyro.get_param_store().scope(), suppress(Enough), handler:
        source.function(*source.args, **source.kwargs)


class _Handler(Messenger):
    def __init__(
        self,
        source: Source,
        visit: Callable[[Call], Tensor],
        parameter: Callable[[str, Any], Tensor],
    ) -> None:
        super().__init__()
        self.source, self.visit, self.parameter = source, visit, parameter
        self.stored = pyro.get_param_store().get_state()
        self.seats = 1
        self.among_people = source.plate is None
        self.seen: set[str] = set()

    def _pyro_param(self, msg: Any) -> None:
        name, snapshot = msg["name"], self.source.snapshot
        if name not in snapshot:
            store = pyro.get_param_store()
            if name in store:
                value = store[name]
            elif name in self.stored["params"]:
                value = transform_to(self.stored["constraints"][name])(self.stored["params"][name])
            elif len(msg["args"]) > 1:
                value = msg["args"][1]
            else:
                raise CausalExemptError(f"pyro.param({name!r}) has no value and no initial value.")
            snapshot[name] = (value() if callable(value) else value).detach().clone()
        _settle(msg, snapshot[name])

    def _pyro_sample(self, msg: Any) -> None:
        name, fn = msg["name"], msg["fn"]
        if site_is_subsample(msg):
            _settle(msg, torch.arange(min(fn.size, fn.subsample_size or fn.size)), keep=True)
            return
        if isinstance(fn, dist.Unit):
            raise CausalExemptError(
                f"Site {name!r} is a pyro.factor, which reweights people and so has no causal "
                "reading. Write what it expresses as a pyro.sample site."
            )
        if (
            name.endswith("_unobserved")
            and name.removesuffix("unobserved") + "observed" in self.seen
        ):
            raise CausalExemptError(
                f"Site {name[:-11]!r} has an obs_mask. Leave that argument out."
            )
        if name in self.seen:
            raise CausalExemptError(f"The program has two sites named {name!r}. Rename one.")
        self.seen.add(name)
        _settle(msg, self._value(msg))

    def _value(self, msg: Any) -> Tensor:
        name, fn, source = msg["name"], msg["fn"], self.source
        if shape := tuple(msg["args"][0] if msg["args"] else msg["kwargs"].get("sample_shape", ())):
            fn = fn.expand((*shape, *fn.batch_shape))
        frames = {frame.name: frame for frame in msg["cond_indep_stack"]}
        people = frames.get(source.plate)
        computed = bool(msg["infer"].get("_deterministic"))
        if computed and name in source.parameters:
            raise CausalExemptError(
                f"parameters: {name!r} is deterministic. Name sample sites only."
            )
        if people is not None:
            self._enter(people, name)
        elif name in source.parameters or (source.plate is not None and not computed):
            return self.parameter(name, fn)
        elif not self.among_people:
            return msg["value"]

        # A distribution of our own, such as fit_graph's ordered one, may bring a faster law.
        split = getattr(type(fn), "as_law", law_of)
        law = Computed(msg["value"]) if computed else split(fn, name in source.gumbel)
        if law is None:
            raise CausalExemptError(
                f"Site {name!r} uses {type(unwrapped(fn)).__name__}, which we "
                "cannot split into noise and an inverse CDF. Build it from simpler sample sites "
                "and pyro.deterministic."
            )
        if self.seats == 1:
            axis = None
        elif computed:
            # pyro.deterministic hides the plate's axis, so it is found by its length.
            axes = [axis for axis, size in enumerate(law.components) if size == self.seats]
            axis = next(iter(axes[source.seat_axis.get(name, 0) :]), None)
        else:
            axis = len(fn.batch_shape) + frames[source.plate].dim
        return self.visit(Call(name, law, self.seats, axis, tuple(frames)))

    def _enter(self, people: Any, name: str) -> None:
        if people.dim is None:
            raise CausalExemptError(
                f"The plate {people.name!r} is used in a for loop. Write 'with pyro.plate(...)', "
                "or describe one person with no plate."
            )
        if name in self.source.parameters:
            raise CausalExemptError(
                f"Site {name!r} is inside the plate of people, so it cannot be a parameter. "
                "Move it out of the plate or out of parameters=."
            )
        self.seats, self.among_people = max(people.size, 1), True


def _settle(msg: Any, value: Tensor, keep: bool = False) -> None:
    """Give the site its value, and hide it from any handlers that the caller has active."""
    if not keep or msg["value"] is None:
        msg["value"] = value
    msg["done"] = msg["stop"] = True

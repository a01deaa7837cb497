"""Record what torch does to some tensors, and replay the part that leads to a result.

What does not depend on those tensors is not recorded, so it is computed only once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution, ExpTransform, Transform
from torch.utils.weak import WeakIdKeyDictionary

from causalexempt.scm.values.precision import writes_in_place

# What a program may ask of a tensor without learning its values.
_METADATA = {"shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "dtype"}
_METADATA |= {"device", "is_floating_point", "is_complex", "requires_grad", "is_cuda", "layout"}
_METADATA |= {"__hash__", "is_contiguous", "stride", "is_sparse", "result_type", "is_nested"}
_METADATA |= {"_cdata"}
# The inverse of a transform only refers to it, and cannot be copied.
_INVERSE = type(ExpTransform().inv)


class Slot(NamedTuple):
    """Stands for a tensor that is given or computed at each replay."""

    number: int


class Step(NamedTuple):
    """A call. ``holes`` are the places among ``args`` that hold slots."""

    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    holes: list[int]
    reads: tuple[int, ...]
    writes: tuple[int, ...]


@dataclass(frozen=True)
class Replay:
    """Some recorded steps, as a function of the tensors in the slots ``inputs``.

    Here a step's ``reads`` are the slots that no later step needs, which are freed after it.
    """

    inputs: tuple[int, ...]
    steps: tuple[Step, ...]
    result: Any

    def __call__(self, *tensors: Tensor) -> Any:
        slots = dict(zip(self.inputs, tensors, strict=True))

        def filled(item: Any) -> Any:
            return slots[item.number] if type(item) is Slot else _mapped(item, filled)

        for function, args, kwargs, holes, freed, writes in self.steps:
            args = args.copy()
            for place in holes:
                hole = args[place]
                args[place] = slots[hole.number] if type(hole) is Slot else _mapped(hole, filled)
            made = function(*args, **(kwargs and filled(kwargs)))
            if type(made) is Tensor:
                slots[writes[0]] = made
            else:
                slots.update(zip(writes, _tensors(made), strict=True))
            for slot in freed:
                del slots[slot]
        return filled(self.result)


class Tape:
    """The operations on the tensors that are watched, and on all that is computed from them.

    Attributes
    ----------
    fault
        Why a replay might not do what the recorded code does, if there is a reason.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.fault: str | None = None
        # Each tensor's slot, and how often its memory had been written to by then.
        self._known = WeakIdKeyDictionary()
        # The tensors that were written to, by memory. Keeping them stops that being used again.
        self._writes: dict[int, list[Tensor]] = {}
        self._makers: list[int | None] = []

    def watch(self, tensor: Tensor, step: int | None = None) -> int:
        self._known[tensor] = (len(self._makers), self._version(tensor))
        self._makers.append(step)
        return len(self._makers) - 1

    def record(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Call the function, and note the call if it reads a tensor that is on the tape."""
        name = _name(function)
        holes = [place for place, arg in enumerate(args) if self.reads(arg)]
        if name in _METADATA or not (holes or self.reads(kwargs)):
            return function(*args, **kwargs)
        step, reads = self._frozen([list(args), kwargs])
        result, mutates = function(*args, **kwargs), writes_in_place(name)
        made = [args[0]] if mutates else _tensors(result)
        if not made or "out" in kwargs:
            self.fault = self.fault or f"takes a value out of torch with {name.strip('_')}"
            return result
        if mutates:
            self._writes.setdefault(_memory(args[0]), []).append(args[0])
        portable: Any = _Method(name) if _is_method(function, name) else function
        writes = tuple(self.watch(tensor, len(self.steps)) for tensor in made)
        called = partial(_on_a_copy, portable) if mutates else portable
        self.steps.append(Step(called, step[0], step[1], holes, reads, writes))
        return result

    def reads(self, item: Any) -> bool:
        if isinstance(item, Tensor):
            return item in self._known or bool(self._version(item))
        if isinstance(item, slice) and self.reads([item.start, item.stop, item.step]):
            self.fault = self.fault or "slices by a site's value"
        parts = item.values() if isinstance(item, dict) else item
        return isinstance(item, list | tuple | dict) and any(map(self.reads, parts))

    def cut(self, result: Any, inputs: Sequence[int] | None = None) -> Replay:
        """The steps behind ``result``, as a function of the watched slots that they need."""
        frozen, wanted = self._frozen(result)
        needed, used, pending = set(wanted), set[int](), list(wanted)
        while pending:
            if (maker := self._makers[pending.pop()]) is not None and maker not in used:
                used.add(maker)
                pending += self.steps[maker].reads
                needed.update(self.steps[maker].reads)
        steps, live = [], set(wanted)
        for step in (self.steps[index] for index in sorted(used, reverse=True)):
            steps.append(step._replace(reads=tuple(set(step.reads) - live)))
            live.update(step.reads)
        watched = sorted(slot for slot in needed if self._makers[slot] is None)
        return Replay(tuple(watched if inputs is None else inputs), tuple(steps[::-1]), frozen)

    def _frozen(self, item: Any) -> tuple[Any, tuple[int, ...]]:
        """The item with slots for the tensors on the tape and copies of the rest, and the slots."""
        reads = []

        def freeze(part: Any) -> Any:
            if not isinstance(part, Tensor):
                return _mapped(part, freeze)
            slot, version = self._known.get(part, (None, 0))
            if version != self._version(part):
                self.fault = self.fault or "changes part of a tensor in place, through a view"
            if slot is None:
                return _snapshot(part)
            reads.append(slot)
            return Slot(slot)

        return freeze(item), tuple(reads)

    def _version(self, tensor: Tensor) -> int:
        return len(self._writes.get(_memory(tensor), ())) if self._writes else 0


class _Method(NamedTuple):
    """A method or property of a tensor, by name, since not all of them can be pickled."""

    name: str

    def __call__(self, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        found = getattr(tensor, self.name)
        return found(*args, **kwargs) if callable(found) else found


def _name(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name.partition(".")[0]


def _is_method(function: Any, name: str) -> bool:
    return function.__name__ == "__get__" or getattr(Tensor, name, None) is function


def _mapped(item: Any, function: Callable[[Any], Any]) -> Any:
    """A container, distribution or transform, with the function applied to each of its parts."""
    if type(item) in (list, tuple):
        return type(item)(map(function, item))
    if type(item) is dict:
        return {key: function(part) for key, part in item.items()}
    if isinstance(item, Distribution | Transform) and not isinstance(item, torch.nn.Module):
        if isinstance(item, _INVERSE):
            return function(item.inv).inv
        made = copy(item)
        if isinstance(made, Transform):
            # Its cached inverse refers back to the original.
            vars(made)["_inv"] = None
        vars(made).update(_mapped(vars(made), function))
        return made
    return item


def _tensors(result: Any) -> Sequence[Tensor]:
    if isinstance(result, Tensor):
        return (result,)
    listed = isinstance(result, list | tuple)
    return [part for part in result if isinstance(part, Tensor)] if listed else ()


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _snapshot(tensor: Tensor) -> Tensor:
    """A copy that later writes cannot change. An axis that was only expanded stays so."""
    kept = tuple(slice(None if stride else 1) for stride in tensor.stride())
    return tensor.detach()[kept].clone().expand(tensor.shape)


def _on_a_copy(function: Callable[..., Any], target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Write to a copy of the target, which under vmap has a value for each person."""
    target = target.clone()
    for other in _tensors([*args, *(_tensors(args[0]) if args and type(args[0]) is tuple else ())]):
        target = target + other.new_zeros((), dtype=target.dtype)
    function(target, *args, **kwargs)
    return target

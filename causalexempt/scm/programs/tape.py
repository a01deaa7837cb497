"""Record what torch does to some tensors, and replay the part that leads to a result.

What does not depend on those tensors is not recorded, so it is computed only once.
"""

import traceback
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution, ExpTransform, Transform
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from causalexempt.scm.values.isolation import users_line
from causalexempt.scm.values.precision import writes_in_place

# What a program may ask of a tensor without learning its values.
_METADATA = {"shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "dtype"}
_METADATA |= {"device", "is_floating_point", "is_complex", "requires_grad", "is_cuda", "layout"}
_METADATA |= {"__hash__", "is_contiguous", "stride", "is_sparse", "result_type", "is_nested"}
_METADATA |= {"_cdata"}
# The inverse of a transform only refers to it, and cannot be copied.
_INVERSE = type(ExpTransform().inv)


class Slot(int):
    """The number of a tensor that is given or computed at each replay, which stands in for it."""


class RecordedCall(NamedTuple):
    """``holes`` are the places among ``args`` that hold slots."""

    function: Callable
    args: list
    kwargs: dict
    holes: list[int]
    reads: set[Slot]
    writes: list[Slot]


@dataclass(frozen=True)
class Replay:
    """Some recorded calls, as a function of the tensors in the slots ``inputs``.

    Here a call's ``reads`` are the slots that no later call needs, which are freed after it.
    """

    inputs: Sequence[Slot]
    calls: list[RecordedCall]
    result: Any

    def __call__(self, *tensors: Tensor) -> Any:
        slots = dict(zip(self.inputs, tensors, strict=True))

        def filled(part: Any) -> Any:
            if type(part) is Slot:
                return slots[part]
            return _mapped(part, filled)

        for function, args, kwargs, holes, freed, writes in self.calls:
            args = args.copy()
            for place in holes:
                # Samplers spend most of their time in this loop, so a bare slot skips the call.
                hole = args[place]
                args[place] = slots[hole] if type(hole) is Slot else filled(hole)
            result = function(*args, **(kwargs and filled(kwargs)))
            if type(result) is Tensor:
                slots[writes[0]] = result
            else:
                slots.update(zip(writes, _tensors(result), strict=True))
            for slot in freed:
                del slots[slot]
        return filled(self.result)


class Tape:
    """The calls on the tensors that are watched, and on all that is computed from them.

    Attributes
    ----------
    fault
        Why a replay might not do what the recorded code does, if there is a reason.
    """

    def __init__(self) -> None:
        self.calls: list[RecordedCall] = []
        self.fault: str | None = None
        # Each tensor's slot, and how often its memory had been written to by then.
        self._known = WeakIdKeyDictionary()
        # The tensors that were written to, by memory. Keeping them stops that being used again.
        self._writes: dict[int, list[Tensor]] = {}
        # For each slot, the place of the call that fills it, or None for an input.
        self._makers: list[int | None] = []

    def watch(self, tensor: Tensor, maker: int | None = None) -> Slot:
        slot = Slot(len(self._makers))
        self._known[tensor] = slot, self._version(tensor)
        self._makers.append(maker)
        return slot

    def fail(self, reason: str) -> None:
        """Keep the first reason, with the user's line that gave it."""
        self.fault = self.fault or f"it {reason}{users_line(traceback.extract_stack())}"

    def record(self, function: Any, args: Sequence, kwargs: dict) -> Any:
        """Call the function, and note the call if it reads a tensor that is on the tape."""
        name = getattr(function, "__name__", "").partition(".")[0]
        is_property = name == "__get__"
        if is_property:
            name = function.__self__.__name__
        holes = [place for place, arg in enumerate(args) if self.reads(arg)]
        if name in _METADATA or not (holes or self.reads(kwargs)):
            return function(*args, **kwargs)
        (frozen_args, frozen_kwargs), reads = self._frozen([list(args), kwargs])
        result = function(*args, **kwargs)
        if is_property or getattr(Tensor, name, None) is function:
            function = partial(_call_method, name)
        outputs = _tensors(result)
        if writes_in_place(name):
            function = partial(_on_a_copy, function)
            outputs = [args[0]]
            self._writes.setdefault(_memory(args[0]), []).append(args[0])
        if not outputs or "out" in kwargs:
            self.fail(f"takes a value out of torch with {name.strip('_')}")
            return result
        writes = [self.watch(tensor, len(self.calls)) for tensor in outputs]
        self.calls.append(RecordedCall(function, frozen_args, frozen_kwargs, holes, reads, writes))
        return result

    def reads(self, arg: Any) -> bool:
        """Whether it is, or holds, a tensor that is on the tape."""
        if isinstance(arg, Tensor):
            return arg in self._known or self._version(arg) > 0
        if isinstance(arg, slice) and self.reads([arg.start, arg.stop, arg.step]):
            self.fail("slices by a site's value")
        if isinstance(arg, dict):
            arg = list(arg.values())
        return isinstance(arg, list | tuple) and any(map(self.reads, arg))

    def cut(self, result: Any, inputs: Sequence[Slot] = ()) -> Replay:
        """The calls behind ``result``, as a function of ``inputs`` or else the slots they need."""
        frozen, live = self._frozen(result)
        used = set()
        pending = list(live)
        while pending:
            maker = self._makers[pending.pop()]
            if maker is not None and maker not in used:
                used.add(maker)
                pending += self.calls[maker].reads
        calls = []
        for maker in sorted(used, reverse=True):
            call = self.calls[maker]
            calls.append(call._replace(reads=call.reads - live))
            live |= call.reads
        inputs = inputs or sorted(slot for slot in live if self._makers[slot] is None)
        return Replay(inputs, calls[::-1], frozen)

    def _frozen(self, whole: Any) -> tuple[Any, set[Slot]]:
        """It with slots for the tensors on the tape and copies of the rest, and those slots."""
        reads = set()

        def freeze(part: Any) -> Any:
            if not isinstance(part, Tensor):
                return _mapped(part, freeze)
            slot, version = self._known.get(part, (None, 0))
            if version != self._version(part):
                self.fail("changes part of a tensor in place, through a view")
            if slot is None:
                # A copy that later writes cannot change. An axis that was only expanded stays so.
                kept = tuple(slice(None if stride else 1) for stride in part.stride())
                return part.detach()[kept].clone().expand(part.shape)
            reads.add(slot)
            return slot

        return freeze(whole), reads

    def _version(self, tensor: Tensor) -> int:
        if not self._writes:
            return 0
        return len(self._writes.get(_memory(tensor), ()))


class FunctionRecorder(TorchFunctionMode):
    """Puts torch's calls on a tape, without the arguments that only lend a shape or a type.

    It also notes the ``lengths`` of all the axes that it meets.
    """

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape
        self.paused = False
        self.lengths = {1}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for tensor in _tensors(args):
            self.lengths.update(tensor.shape)
        if self.paused:
            return func(*args, **kwargs)
        # This keeps the call's kernels from being taken for compiled code.
        self.paused = True
        try:
            if func is torch.broadcast_tensors:
                shape = func(*args)[0].shape
                return tuple(self.tape.record(Tensor.expand, (arg, shape), {}) for arg in args)
            name = getattr(func, "__name__", "")
            if args and (name.endswith("_like") or name.startswith("new_")):
                args = (torch.zeros_like(args[0]), *args[1:])
            elif name in ("to", "type_as", "expand_as", "view_as", "reshape_as"):
                lenders = (
                    torch.zeros_like(arg) if torch.is_tensor(arg) else arg for arg in args[1:]
                )
                args = (args[0], *lenders)
            return self.tape.record(func, args, kwargs)
        finally:
            self.paused = False


class CompiledCodeDetector(TorchDispatchMode):
    """Notices work on the tape that the recorder misses, as in TorchScript or an extension.

    Only a dispatch mode sees such work, and torch exports that class from a private module alone.
    """

    def __init__(self, recorder: FunctionRecorder) -> None:
        super().__init__()
        self.recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first call imports torch's compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tape = self.recorder.tape
        if not self.recorder.paused and tape.reads(args):
            tape.fail("passes a site to TorchScript or other compiled code")
        return func(*args, **(kwargs or {}))


def _call_method(name: str, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """A method or property of a tensor, by name, since not all of them can be pickled."""
    attribute = getattr(tensor, name)
    if callable(attribute):
        return attribute(*args, **kwargs)
    return attribute


def _mapped(whole: Any, function: Callable) -> Any:
    """A container, distribution or transform, with the function applied to each of its parts."""
    if type(whole) in (list, tuple):
        return type(whole)(map(function, whole))
    if type(whole) is dict:
        return {key: function(part) for key, part in whole.items()}
    if isinstance(whole, _INVERSE):
        return function(whole.inv).inv
    if isinstance(whole, Distribution | Transform) and not isinstance(whole, torch.nn.Module):
        whole = copy(whole)
        if isinstance(whole, Transform):
            # Its cached inverse refers back to the original.
            whole._inv = None
        vars(whole).update(_mapped(vars(whole), function))
    return whole


def _tensors(result: Any) -> list[Tensor]:
    if not isinstance(result, list | tuple):
        result = [result]
    return list(filter(torch.is_tensor, result))


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _on_a_copy(function: Callable, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Write to a copy of the target, which under vmap has a value for each person."""
    target = target.clone()
    for arg in args:
        for other in _tensors(arg):
            target = target + other.new_zeros((), dtype=target.dtype)
    function(target, *args, **kwargs)
    return target

"""Cut one run of a program into a mechanism for each site."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from causalexempt.generators import borrowed_generators
from causalexempt.scm.couplings.families import coupling_of, unwrapped
from causalexempt.scm.programs.handler import Call, execute
from causalexempt.scm.programs.interpreted import Interpreter
from causalexempt.scm.programs.tape import Replay, Tape
from causalexempt.scm.structure.structural import Mechanism
from causalexempt.scm.values.isolation import guarded, users_line
from causalexempt.scm.values.precision import Float64


@dataclass(frozen=True)
class Trace:
    """What one run showed.

    Attributes
    ----------
    weights
        As ``StructuralModel`` has them.
    escape
        How a value left the tape, if one did. The mechanisms may then read more than they list.
    obstacle
        Any other reason why the mechanisms should not stand in for the program.
    """

    mechanisms: dict[str, Mechanism]
    weights: dict[str, float]
    escape: str | None
    obstacle: str | None


def trace(model: Interpreter) -> Trace:
    source, tape = model.source, Tape()
    recorder, names = _FunctionRecorder(tape), dict[int, str]()
    mechanisms, weights, obstacles, replayed = {}, {}, list[str](), list[int]()
    normal = torch.zeros(model.plate_size, model.noise_size, dtype=torch.float64)

    def visit(call: Call, shared: bool) -> Tensor:
        weight = torch.as_tensor(1.0 if isinstance(call.fn, Tensor) else call.weight())
        recorder.paused = True
        if (weight != 1).any() or tape.reads(weight):
            steady = not tape.reads(weight) and len(weight.unique()) == 1
            weights[call.name] = float(weight.max()) if steady else float("nan")
        value = (
            model.parameters[call.name] if shared else model.site_value(call, normal)[0]
        ).clone()
        fn = value if call.name in source.fixed else call.fn if shared else unwrapped(call.fn)
        replay = tape.cut(fn)
        inputs = sorted(replay.inputs, key=lambda slot: names[slot] in model.parameters)
        parents = tuple(names[slot] for slot in inputs if names[slot] in model.sites)
        mechanisms[call.name] = Mechanism(
            call.name,
            parents,
            tuple(names[slot] for slot in inputs[len(parents) :]),
            Replay(tuple(inputs), replay.steps, replay.result),
            None if shared else cast(Any, partial(coupling_of, gumbel=call.name in source.gumbel)),
        )
        replayed.append(len(replay.steps))
        if shared and parents:
            obstacles.append(f"the prior of {call.name!r} reads a person's site")
        if not shared and model.plate_size > 1 and call.layout.axis is None:
            obstacles.append(f"the site {call.name!r} has no axis for the plate of people")
        if not shared or call.name not in source.fixed:
            names[tape.watch(value)] = call.name
        recorder.paused = False
        return value

    with guarded(), borrowed_generators(), _Unseen(recorder), recorder:
        both = partial(visit, shared=False), partial(visit, shared=True)
        execute(source, Float64(source.margins), *both)
    # A step of the interpreter costs about as much as ten replayed ones.
    if sum(replayed) > 10 * len(tape.steps):
        obstacles.append("its sites share most of their computation")
    escape = tape.fault and f"it {tape.fault}{recorder.where}"
    return Trace(mechanisms, weights, escape, next(iter(obstacles), None))


class _FunctionRecorder(TorchFunctionMode):
    """Puts torch's calls on a tape, without the arguments that only lend a shape or a type."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape, self.paused, self.busy, self.where = tape, False, False, ""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        before, self.busy = self.busy, True
        try:
            return self._call(func, args, kwargs or {})
        finally:
            self.busy = before

    def _call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        if self.paused:
            return func(*args, **kwargs)
        if func is torch.broadcast_tensors:
            shape = func(*args)[0].shape
            return tuple(self.tape.record(Tensor.expand, (own, shape), {}) for own in args)
        if args and (name.endswith("_like") or name.startswith("new_")):
            args = (torch.zeros_like(args[0]), *args[1:])
        elif name in ("to", "type_as", "expand_as", "view_as", "reshape_as"):
            others = (torch.zeros_like(own) if isinstance(own, Tensor) else own for own in args[1:])
            args = (args[0], *others)
        result = self.tape.record(func, args, kwargs)
        if self.tape.fault and not self.where:
            self.where = users_line(traceback.extract_stack())
        return result


class _Unseen(TorchDispatchMode):
    """Notices work on a site that the recorder misses, as in TorchScript or an extension.

    Only a dispatch mode sees such work, and torch exports that class from a private module alone.
    """

    def __init__(self, recorder: _FunctionRecorder) -> None:
        super().__init__()
        self.recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first call imports torch's compiler, which takes seconds."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        own = self.recorder
        if not (own.busy or own.paused or own.tape.fault) and own.tape.reads(args):
            own.tape.fault = "passes a site to TorchScript or other compiled code"
        return func(*args, **(kwargs or {}))

"""Replay a tensor function, with its gradients, as a flat list of torch's kernels.

That leaves out Python's distributions, vmap and autograd, and all that depends only on the data,
such as a design matrix. tests/inference/test_recording.py fails if torch's hook for it moves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from causalexempt.scm.programs.tape import Tape

Function = Callable[..., Sequence[Tensor]]

_LONG = 64


class Recorded:
    """A function that is recorded when it meets the same shapes again.

    The recording is used only if it repeats the first call's result. It cannot if the function
    branches on its arguments or calls SciPy on them, and the function then runs as it is.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.first: dict[Any, tuple[Sequence[Tensor], Sequence[Tensor]]] = {}
        self.replays: dict[Any, Function | None] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        inputs = tuple(own.clone(memory_format=torch.contiguous_format) for own in inputs)
        key = tuple(own.shape for own in inputs)
        if replay := self.replays.get(key):
            with torch.inference_mode():
                return replay(*inputs)
        if key in self.first and not _same(inputs[:1], self.first[key][0][:1]):
            return self._record(key, inputs)
        found = self.function(*inputs)
        if key not in self.replays and all(own.isfinite().all() for own in found):
            self.first[key] = inputs, found
        return found

    def _record(self, key: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        tape, (earlier, expected) = Tape(), self.first.pop(key)
        slots = [tape.watch(own) for own in inputs]
        with _OperatorRecorder(tape):
            found = self.function(*inputs)
        replay = tape.cut(list(found), slots)
        with torch.inference_mode():
            self.replays[key] = (
                None if tape.fault or not _same(replay(*earlier), expected) else replay
            )
        return found


def _same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(torch.allclose(a, b, rtol=1e-12, atol=0) for a, b in pairs)


class _OperatorRecorder(TorchDispatchMode):
    """Puts kernels on a tape, with each run of views as one view of the tensor behind them."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape, self.bases = tape, WeakIdKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing here is compiled, so torch need not spend a second importing its compiler."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.mm.default and len(args[0]) > _LONG > args[1].shape[1]:
            # People by chains. Stored chain by chain, the steps that follow run over long rows.
            flipped = [self._view(torch.ops.aten.t.default, (own,), {}) for own in args[::-1]]
            return self._view(torch.ops.aten.t.default, (self.tape.record(func, flipped, {}),), {})
        return self._view(func, args, kwargs)

    def _view(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not func.is_view or not self.tape.reads(args[0]):
            return self.tape.record(func, args, kwargs)
        base, views = self.bases.get(args[0], args[0]), func(*args, **kwargs)
        made = []
        for view in [views] if isinstance(views, Tensor) else views:
            place = (tuple(view.shape), view.stride(), view.storage_offset())
            made.append(self.tape.record(torch.as_strided, (base, *place), {}))
            self.bases[made[-1]] = base
        return made[0] if isinstance(views, Tensor) else made

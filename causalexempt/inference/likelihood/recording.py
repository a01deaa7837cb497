"""Replay a tensor function, with its gradients, as a flat list of torch's kernels.

That leaves out Python's distributions, vmap and autograd, and all that depends only on the data,
such as a design matrix. tests/inference/test_recording.py fails if torch's hook for it moves.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from causalexempt.scm.programs.tape import Tape

TensorFunction = Callable[..., Sequence[Tensor]]

# A matrix with more rows than this is taken to have one for each person.
_LONG = 64


class RecordedFunction:
    """A function that is recorded at its second call with each shape of its arguments.

    The recording is used only if it gives the function's result with every argument moved. It
    cannot if the function branches on one or passes it to NumPy, and that then runs as it is.
    """

    def __init__(self, function: TensorFunction) -> None:
        self.function = function
        self.replays: dict[Any, TensorFunction | None] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        inputs = tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.replays:
            self.replays[shapes] = None
            return self.function(*inputs)
        if replay := self.replays[shapes]:
            return replay(*inputs)
        moved = [tensor + 1e-3 for tensor in inputs]
        expected = self.function(*moved)
        if not all(tensor.isfinite().all() for tensor in expected):
            return self.function(*inputs)
        tape = Tape()
        slots = list(map(tape.watch, inputs))
        with _OperatorRecorder(tape):
            outputs = self.function(*inputs)
        replay = torch.inference_mode()(tape.cut(list(outputs), slots))
        same = partial(torch.allclose, rtol=1e-12, atol=0)
        faithful = not tape.fault and all(map(same, replay(*moved), expected))
        self.replays[shapes] = replay if faithful else self.function
        return outputs


class _OperatorRecorder(TorchDispatchMode):
    """Puts kernels on a tape, with each run of views as one view of the tensor behind them."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape
        self.bases = WeakIdKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing here is compiled, so torch need not spend a second importing its compiler."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A program's own modes are for its tensors, and not for the batches that kernels see.
        with torch._C.DisableTorchFunction():
            if func is not torch.ops.aten.mm.default or not len(args[0]) > _LONG > args[1].shape[1]:
                return self._record(func, *args, **kwargs or {})
            # The product is people by chains. It is computed transposed, so that each chain's
            # numbers are side by side in memory, which makes the steps after it faster.
            transpose = partial(self._record, torch.ops.aten.t.default)
            return transpose(self._record(func, transpose(args[1]), transpose(args[0])))

    def _record(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not func.is_view or not self.tape.reads(args[0]):
            return self.tape.record(func, args, kwargs)
        base = self.bases.get(args[0], args[0])

        def of_base(view: Tensor) -> Tensor:
            place = (base, tuple(view.shape), view.stride(), view.storage_offset())
            view = self.tape.record(torch.as_strided, place, {})
            self.bases[view] = base
            return view

        views = func(*args, **kwargs)
        return of_base(views) if isinstance(views, Tensor) else list(map(of_base, views))

"""Follow tensors through torch's operations, to see which sites each mechanism reads.

This finds edges too rare for any sample to show. It loses those that pass through Python or
NumPy, so it only ever adds to the edges found from values.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from causalexempt.scm.handler import Call, execute
from causalexempt.scm.isolation import borrowed_generators
from causalexempt.scm.laws import Continuous
from causalexempt.scm.precision import Float64, writes_in_place
from causalexempt.scm.program import Program, guarded

# Stands among the names of sites for a constant that float32 has rounded.
ROUNDED = ""
_NOTHING: frozenset[str] = frozenset()


def sites_read(program: Program) -> dict[str, frozenset[str]]:
    """For each site and parameter, those whose values reached its mechanism in one execution."""
    read, mode = {}, Float64()
    tracker = _Tracker(mode)

    def visit(call: Call) -> Tensor:
        normal = torch.zeros(program.seats, program.noise_size)
        value = program.value(call, normal, {}).clone()
        # A quantile from SciPy loses the trail, which the density of such a site still has.
        trail = call.law.log_prob(value) if isinstance(call.law, Continuous) else value
        read[call.name] = tracker.tags.get(trail, _NOTHING)
        tracker.tags[value] = frozenset([call.name])
        return value

    def parameter(name: str, fn: Any) -> Tensor:
        value = program.parameters[name].clone()
        read[name] = _NOTHING
        if name not in program.source.fixed:
            read[name] = tracker.tags.get(fn.log_prob(value), _NOTHING)
        tracker.tags[value] = frozenset([name])
        return value

    with guarded(), borrowed_generators(), mode, tracker:
        execute(program.source, mode, visit, parameter)
    return read


class _Tracker(TorchFunctionMode):
    def __init__(self, precision: Float64) -> None:
        super().__init__()
        self.precision = precision
        self.tags = WeakIdKeyDictionary()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        self.precision.met_rounded = False
        result = func(*args, **(kwargs or {}))
        rounded = frozenset([ROUNDED] if self.precision.met_rounded else [])
        name = getattr(func, "__name__", "")
        if name.endswith("_like") or name.startswith("new_"):
            return result
        if func is torch.broadcast_tensors:
            for before, after in zip(args, result, strict=True):
                self._tag(after, self._gather(before) | rounded)
        elif name.endswith("_as") or name == "to":
            self._tag(result, self._gather(args[0]) | rounded)
        else:
            tags = self._gather([*args, *(kwargs or {}).values()]) | rounded
            self._tag(args[0] if writes_in_place(func) else result, tags)
        return result

    def _gather(self, item: Any) -> frozenset[str]:
        if isinstance(item, list | tuple):
            return _NOTHING.union(*map(self._gather, item))
        return self.tags.get(item, _NOTHING) if isinstance(item, Tensor) else _NOTHING

    def _tag(self, item: Any, tags: frozenset[str]) -> None:
        for tensor in item if isinstance(item, list | tuple) else [item]:
            if tags and isinstance(tensor, Tensor):
                self.tags[tensor] = tags

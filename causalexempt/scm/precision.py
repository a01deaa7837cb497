"""Run a program in float64, with its numbers meaning what its author typed."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_BUFFERS = {torch.zeros, torch.empty, torch.ones, torch.full}
_ASSIGNMENTS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ior__"}
_COMPARISONS = {
    "gt",
    "ge",
    "lt",
    "le",
    "eq",
    "ne",
    "greater",
    "less",
    "greater_equal",
    "less_equal",
}
# Larger tensors are trained weights, which nobody typed.
_MAX_TYPED = 2**14


def writes_in_place(function: Callable[..., Any]) -> bool:
    name = getattr(function, "__name__", "")
    return name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))


def as_typed(tensor: Tensor) -> tuple[Tensor, bool]:
    """A float32 tensor in float64, with 0.7f as 0.7, and whether float32 had lost any digits."""
    try:
        if tensor.numel() <= _MAX_TYPED:
            values, rounded = _decimals(tensor.detach().numpy().tobytes())
            return torch.tensor(values).reshape(tensor.shape), rounded
    except RuntimeError:  # It varies between people, so vmap does not let its values be read.
        pass
    return tensor.double(), True


@lru_cache(maxsize=256)
def _decimals(raw: bytes) -> tuple[np.ndarray, bool]:
    single = np.frombuffer(raw, np.float32)
    short = np.array([float(f"{value:.6g}") for value in single.tolist()])
    typed = short.astype(np.float32) == single
    return np.where(typed, short, single), bool(
        (~typed & (single * 64 != np.round(single * 64))).any()
    )


class Float64(TorchFunctionMode):
    """Widens float32 tables and weights, and lets comparisons see through rounding.

    Attributes
    ----------
    met_rounded
        Whether any number had been rounded to float32, so that values carry its error.
    strict
        Set while our own code runs, whose comparisons mean exactly what they say.
    batched
        A tensor that ``torch.vmap`` maps over. New buffers are made like it, since vmap cannot
        write one value for each person into a buffer that all people share.
    """

    def __init__(self) -> None:
        super().__init__()
        self.met_rounded = self.strict = False
        self.batched: Tensor | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return func(*args)
        kept = int(writes_in_place(func))
        args = (*args[:kept], *map(self._widen, args[kept:]))
        if name.strip("_") in _COMPARISONS and len(args) == 2 and not (kept or self.strict):
            args = self._tied(*args)
        func = Tensor.double if func is Tensor.float else func
        result = func(*args, **{key: self._widen(item) for key, item in (kwargs or {}).items()})
        if func in _BUFFERS and self.batched is not None:
            return self.batched.new_zeros(result.shape, dtype=result.dtype) + result
        return result

    def _widen(self, item: Any) -> Any:
        if isinstance(item, Tensor) and item.dtype == torch.float32:
            item, rounded = as_typed(item)
            self.met_rounded |= rounded
        elif type(item) in (list, tuple) and item and isinstance(item[0], Tensor):
            return type(item)(map(self._widen, item))
        return torch.float64 if item is torch.float32 else item

    def _tied(self, first: Any, second: Any) -> tuple[Any, Any]:
        """Make the first equal to the second where they differ only by rounding."""
        floating = isinstance(first, Tensor) and first.is_floating_point()
        if not floating or not isinstance(second, Tensor | int | float):
            return first, second
        margin = (first.abs() * (2.5e-7 if self.met_rounded else 1e-12)).clamp(1e-14, 0.25)
        other = second.double() if isinstance(second, Tensor) else float(second)
        return torch.where((first - other).abs() <= margin, other, first), second

"""Run a program in float64, with its numbers meaning what its author typed."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

# The last site before a comparison, if any, and how many comparisons came since that site.
Comparison = tuple[str | None, int]

# The relative error allowed to one number: 64 roundings in float64, and 8 in float32.
ROUNDING, ROUNDING32 = 2.0**-47, 2.0**-21
# A jitter is this much larger, so that real rounding is small beside it.
MAGNIFIED = 8

_BUFFERS = {torch.zeros, torch.empty, torch.ones, torch.full}
_ASSIGNMENTS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}
_ASSIGNMENTS |= {"__ior__", "__iand__", "__ixor__", "__ipow__", "__imod__", "__ifloordiv__"}
_COMPARISONS = {"gt", "ge", "lt", "le", "eq", "ne", "greater", "less"}
_COMPARISONS |= {"greater_equal", "less_equal", "not_equal"}
_SUMS = {"add", "radd", "iadd", "sub", "rsub", "isub", "sum", "cumsum", "mean", "diff"}
_SUMS |= {"matmul", "rmatmul", "dot", "mv", "mm", "linear", "einsum"}
# Larger tensors are trained weights, which nobody typed.
_MAX_TYPED = 2**14


def writes_in_place(name: str) -> bool:
    return name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))


def swapped(item: Any, swaps: Mapping[int, Tensor]) -> Any:
    """The item, or the list or tuple of items, with each tensor whose id is listed replaced.

    Identity is what is meant: one particular weight or argument, and not any tensor of equal value.
    Its owner, a module or the program's call, keeps it alive for as long as the swap lasts.
    """
    if swaps and type(item) in (list, tuple):
        return type(item)(swapped(own, swaps) for own in item)
    return swaps.get(id(item), item)


def as_typed(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Widen a float32 tensor to the decimals that were typed, so that 0.7f becomes 0.7.

    It also returns where no short decimal fits, so that the number has float32's rounding error.
    """
    try:
        if tensor.numel() <= _MAX_TYPED:
            values, rounded = map(torch.tensor, _decimals(tensor.detach().numpy().tobytes()))
            return values.reshape(tensor.shape), rounded.reshape(tensor.shape)
    except RuntimeError:  # It varies between people, so vmap does not let its values be read.
        pass
    return tensor.double(), torch.tensor(True)


@lru_cache(maxsize=256)
def _decimals(raw: bytes) -> tuple[np.ndarray, np.ndarray]:
    single = np.frombuffer(raw, np.float32)
    short = np.array([float(f"{value:.6g}") for value in single.tolist()])
    typed = short.astype(np.float32) == single
    return np.where(typed, short, single), ~typed & (single * 64 != np.round(single * 64))


def _is_normalising() -> bool:
    """Whether Categorical is dividing by its row's sum, which would make a negative row valid."""
    # Categorical keeps only the normalised row, and has no hook, so its call is found on the stack.
    frame: Any = sys._getframe(2)
    while frame.f_code.co_filename.endswith(("_tensor.py", "overrides.py")):
        frame = frame.f_back
    return frame.f_code is torch.distributions.Categorical.__init__.__code__


def narrow_for_script(module: torch.nn.Module, args: tuple[Any, ...]) -> Any:
    """A hook for modules. No mode sees inside TorchScript, so its float32 weights stay so."""
    if not isinstance(module, torch.jit.ScriptModule):
        return None
    if not any(own.itemsize == 4 and own.is_floating_point() for own in module.parameters()):
        return None
    return tuple(_narrowed(own) if _is_float(own) else own for own in args)


def _is_float(item: Any) -> bool:
    return isinstance(item, Tensor) and item.is_floating_point()


def _narrowed(tensor: Tensor) -> Tensor:
    """The tensor in float32, which ``Float64`` otherwise prevents."""
    if not has_torch_function((tensor,)):
        return tensor
    return handle_torch_function(_narrowed, (tensor,), tensor)


class Float64(TorchFunctionMode):
    """Widens float32 tables and weights, and lets comparisons see through rounding.

    Attributes
    ----------
    margins
        How near the two sides of each comparison must be to count as equal.
    jitter
        If not 0, every term of a sum and every number that float32 has rounded is moved by a few
        units of its own rounding error, in a pattern that this number picks and whose direction is
        its sign. What that does to a value shows its rounding error (Parker, 1997).
    compared
        While margins are being measured, the difference between the sides of each comparison.
    strict
        Set while our own code runs, whose comparisons mean exactly what they say.
    swaps
        By id, what stands in for a module's own weights.
    batched
        A tensor that ``torch.vmap`` maps over. New buffers are made like it, since vmap cannot
        write one value for each person into a buffer that all people share.
    """

    def __init__(self, margins: Mapping[Comparison, float], jitter: int | None = None) -> None:
        super().__init__()
        self.margins, self.jitter, self.strict = margins, jitter, False
        self.compared: dict[Comparison, Tensor] = {}
        self.swaps: dict[int, Tensor] = {}
        self.batched: Tensor | None = None
        self.after(None)

    def after(self, site: str | None) -> None:
        """Count comparisons and sums from this site on, so that a branch upsets few counts."""
        self._site, self._comparisons, self._terms = site, count(), count(1)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if self.swaps and (name != "__get__" or func.__self__.__name__ in ("T", "mT", "data")):
            args = swapped(args, self.swaps)
            kwargs = {key: swapped(own, self.swaps) for key, own in (kwargs or {}).items()}
        if name == "__get__":
            # Float32 weights are widened where they are used, and nn.GRU compares dtypes first.
            found = func(*args)
            return torch.float64 if found is torch.float32 and not self.strict else found
        if func is _narrowed:
            return args[0].float()
        if name.strip("_") in ("div", "truediv") and _is_normalising():
            args = (args[0], args[1].abs())
        # The target of a write in place must stay the same tensor.
        kept = 1 if writes_in_place(name) else 0
        args = (*args[:kept], *map(self._widen, args[kept:]))
        if self.jitter and name.strip("_") in _SUMS:
            args = (*args[:kept], *(self._moved(arg, ROUNDING) for arg in args[kept:]))
        if name.strip("_") in _COMPARISONS and len(args) == 2 and not (kept or self.strict):
            args = self._tied(*args)
        func = Tensor.double if func is Tensor.float else func
        result = func(*args, **{key: self._widen(item) for key, item in (kwargs or {}).items()})
        if func in _BUFFERS and self.batched is not None:
            return self.batched.new_zeros(result.shape, dtype=result.dtype) + result
        return result

    def _widen(self, item: Any) -> Any:
        if isinstance(item, Tensor) and item.dtype == torch.float32:
            wide, rounded = as_typed(item)
            return wide.where(~rounded, self._moved(wide, ROUNDING32)) if self.jitter else wide
        if type(item) in (list, tuple) and item and isinstance(item[0], Tensor):
            return type(item)(map(self._widen, item))
        return torch.float64 if item is torch.float32 else item

    def _moved(self, item: Any, size: float) -> Any:
        if not self.jitter or not isinstance(item, Tensor) or not item.is_floating_point():
            return item
        # The cosines of squares are as good as random, and leave the generators alone.
        phase = (torch.arange(item.numel()) + 17 * next(self._terms) + 5 * abs(self.jitter)) ** 2
        pattern = phase.double().cos().reshape(item.shape) * np.sign(self.jitter)
        return torch.where(item == item.round(), item, item * (1 + MAGNIFIED * size * pattern))

    def _tied(self, first: Any, second: Any) -> tuple[Any, Any]:
        """Make the first equal to the second where they differ only by rounding."""
        floating = isinstance(first, Tensor) and first.is_floating_point()
        if not floating or not isinstance(second, Tensor | int | float):
            return first, second
        key = (self._site, next(self._comparisons))
        other = second.double() if isinstance(second, Tensor) else float(second)
        difference = first - other
        if self.jitter is not None:
            self.compared[key] = difference
        margin = (ROUNDING * first.abs() + self.margins.get(key, 0.0)).clamp(max=0.25)
        return torch.where(difference.abs() <= margin, other, first), second

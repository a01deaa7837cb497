"""Run a program in float64, with its numbers meaning what its author typed."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

# The last site before a comparison, if any, and how many comparisons came since that site.
Comparison = tuple[str | None, int]

# The relative error allowed to one number: 64 roundings in float64, and 8 in float32.
ROUNDING = 2.0**-47
ROUNDING32 = 2.0**-21
# Two ways to run a program may sum in another order. This allows for half a million roundings.
AGREED = 1e-10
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


@cache
def writes_in_place(name: str) -> bool:
    return name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))


def swapped(argument: Any, swaps: Mapping[int, Tensor]) -> Any:
    """The argument, or the list or tuple of them, with each tensor whose id is listed replaced.

    Identity is what is meant: one particular weight or argument, and not any tensor of equal value.
    Its owner, a module or the program's call, keeps it alive for as long as the swap lasts.
    """
    if swaps and type(argument) in (list, tuple):
        return type(argument)(swapped(part, swaps) for part in argument)
    return swaps.get(id(argument), argument)


def as_typed(tensor: Tensor) -> tuple[Tensor, np.ndarray]:
    """Widen a float32 tensor to the decimals that were typed, so that 0.7f becomes 0.7.

    It also returns where no short decimal fits, so that the number has float32's rounding error.
    """
    # If it varies between people, vmap does not let its values be read.
    with suppress(RuntimeError, ValueError):
        if tensor.numel() <= _MAX_TYPED:
            values, rounded = _decimals(tensor.numpy(force=True).tobytes(), tensor.shape)
            return torch.from_numpy(values.copy()), rounded
    return tensor.double(), np.array(True)


@lru_cache(maxsize=256)
def _decimals(raw: bytes, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    single = np.frombuffer(raw, np.float32)
    # Float32 keeps any decimal of six digits, and a multiple of 1/64 is taken to be exact.
    short = np.array([float(f"{value:.6g}") for value in single.tolist()])
    typed = short.astype(np.float32) == single
    rounded = ~typed & (single * 64 != np.round(single * 64))
    return np.where(typed, short, single).reshape(shape), rounded.reshape(shape)


def _is_normalising() -> bool:
    """Whether Categorical is dividing by its row's sum, which would make a negative row valid."""
    # Categorical keeps only the normalised row, and has no hook, so its call is found on the stack.
    frame: Any = sys._getframe(2)
    while frame.f_code.co_filename.endswith(("_tensor.py", "overrides.py")):
        frame = frame.f_back
    return frame.f_code is torch.distributions.Categorical.__init__.__code__


def narrow_for_script(module: torch.nn.Module, args: tuple[Any, ...]) -> Any:
    """A hook for modules. No mode sees inside TorchScript, so its float32 weights stay so."""
    if isinstance(module, torch.jit.ScriptModule) and any(
        # Under Float64, their dtype reads as float64.
        _is_float(weight) and weight.itemsize == 4
        for weight in module.parameters()
    ):
        return tuple(map(_narrowed, args))
    return None


def _is_float(argument: Any) -> bool:
    return isinstance(argument, Tensor) and argument.is_floating_point()


def _holds_tensors(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_tensors, data))
    return isinstance(data, Tensor)


def _narrowed(argument: Any) -> Any:
    """A floating tensor in float32, which ``Float64`` otherwise prevents."""
    if _is_float(argument) and has_torch_function((argument,)):
        return handle_torch_function(_narrowed, (argument,), argument)
    return argument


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
        self.margins = margins
        self.jitter = jitter
        self.strict = False
        self.compared: dict[Comparison, Tensor] = {}
        self.swaps: dict[int, Tensor] = {}
        self.batched: Tensor | None = None
        self.after(None)

    def after(self, site: str | None) -> None:
        """Count comparisons and sums from this site on, so that a branch upsets few counts."""
        self._site = site
        self._comparisons = count()
        self._terms = count(1)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if self.swaps and (name != "__get__" or func.__self__.__name__ in ("T", "mT", "data")):
            args = swapped(args, self.swaps)
            kwargs = {key: swapped(argument, self.swaps) for key, argument in kwargs.items()}
        if name == "__get__":
            # Float32 weights are widened where they are used, and nn.GRU compares dtypes first.
            attribute = func(*args)
            if attribute is torch.float32 and not self.strict:
                return torch.float64
            return attribute
        if func is _narrowed:
            return args[0].float()
        if func in (torch.tensor, torch.as_tensor) and len(args) == 1 and _holds_tensors(args):
            # Torch would read the values one at a time, which neither vmap nor a tape can follow.
            kwargs = {"dtype": kwargs.get("dtype"), "copy": func is torch.tensor}
            args = (self._gathered(args[0]),)
            func = Tensor.to
        if func is Tensor.float:
            func = Tensor.double
        operation = name.strip("_")
        # The target of a write in place must stay the same tensor.
        kept = int(writes_in_place(name))
        operands = [*map(self._widen, args[kept:])]
        if operation in ("div", "truediv") and _is_normalising():
            operands[-1] = operands[-1].abs()
        if self.jitter and operation in _SUMS:
            operands = [self._moved(operand, ROUNDING) for operand in operands]
        if operation in _COMPARISONS and len(args) == 2 and not (kept or self.strict):
            operands[0] = self._tied(*operands)
        if kwargs:
            kwargs = {key: self._widen(argument) for key, argument in kwargs.items()}
        result = func(*args[:kept], *operands, **kwargs)
        if func in _BUFFERS and self.batched is not None:
            return self.batched.new_zeros(result.shape, dtype=result.dtype) + result
        return result

    def _gathered(self, data: Any) -> Tensor:
        """A tensor, or nested lists of single numbers, as one tensor."""
        if not isinstance(data, list | tuple):
            return self._widen(torch.as_tensor(data))
        parts = (part.reshape(()) if torch.is_tensor(part) else part for part in data)
        return torch.stack([*map(self._gathered, parts)])

    def _widen(self, argument: Any) -> Any:
        if isinstance(argument, Tensor) and argument.dtype == torch.float32:
            wide, rounded = as_typed(argument)
            if self.jitter and rounded.any():
                return self._moved(wide, ROUNDING32).where(torch.tensor(rounded), wide)
            return wide
        if type(argument) in (list, tuple) and argument and isinstance(argument[0], Tensor):
            return type(argument)(map(self._widen, argument))
        if argument is torch.float32:
            return torch.float64
        return argument

    def _moved(self, argument: Any, size: float) -> Any:
        if not self.jitter or not _is_float(argument):
            return argument
        # The cosines of squares are as good as random, and leave the generators alone.
        phase = np.arange(argument.numel()) + 17 * next(self._terms) + 5 * abs(self.jitter)
        factor = 1 + MAGNIFIED * size * np.sign(self.jitter) * np.cos(phase**2)
        moved = argument * torch.from_numpy(factor).view(argument.shape)
        return argument.where(argument == argument.round(), moved)

    def _tied(self, first: Any, second: Any) -> Any:
        """The first, made equal to the second where they differ only by rounding."""
        if not _is_float(first) or not isinstance(second, Tensor | int | float):
            return first
        key = (self._site, next(self._comparisons))
        second = second.double() if isinstance(second, Tensor) else float(second)
        difference = first - second
        if self.jitter is not None:
            self.compared[key] = difference
        # A quarter keeps whole numbers apart, however large they are.
        margin = (ROUNDING * first.abs() + self.margins.get(key, 0.0)).clamp(max=0.25)
        return torch.where(difference.abs() <= margin, second, first)

"""Run a user's program in float64, and leave every global as it was found."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_BUFFERS = {torch.zeros, torch.empty, torch.ones, torch.full}
_ASSIGNMENTS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ior__"}


def writes_in_place(function: Callable[..., Any]) -> bool:
    name = getattr(function, "__name__", "")
    return name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))


class Float64(TorchFunctionMode):
    """Widens the float32 tensors that a program made beforehand, such as tables and weights.

    Attributes
    ----------
    met_float32
        Whether any did turn up, in which case values carry float32's rounding error.
    batched
        A tensor that ``torch.vmap`` maps over. New buffers are made like it, since vmap cannot
        write one value for each person into a buffer that all people share.
    """

    def __init__(self) -> None:
        super().__init__()
        self.met_float32 = False
        self.batched: Tensor | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.float:
            func = Tensor.double
        if getattr(func, "__name__", "") == "__get__":
            return func(*args)
        kept = int(writes_in_place(func))
        args = (*args[:kept], *map(self._widen, args[kept:]))
        result = func(*args, **{key: self._widen(item) for key, item in (kwargs or {}).items()})
        if func in _BUFFERS and self.batched is not None:
            return self.batched.new_empty(result.shape, dtype=result.dtype).copy_(result)
        return result

    def _widen(self, item: Any) -> Any:
        if isinstance(item, Tensor) and item.dtype == torch.float32:
            self.met_float32 = True
            return item.double()
        if type(item) in (list, tuple) and item and isinstance(item[0], Tensor):
            return type(item)(map(self._widen, item))
        return item


@contextmanager
def plain_settings() -> Iterator[None]:
    """Make new tensors float64, and switch off torch's validation, which vmap cannot run."""
    dtype, validate = torch.get_default_dtype(), torch.distributions.Distribution._validate_args
    torch.set_default_dtype(torch.float64)
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.set_default_dtype(dtype)
        torch.distributions.Distribution.set_default_validate_args(validate)


@contextmanager
def borrowed_generators(seed: int | None = None) -> Iterator[Callable[[], bool]]:
    """Put the global generators back afterwards. Yields a test of whether any was drawn from."""
    saved = torch.get_rng_state(), np.random.get_state(), random.getstate()  # noqa: NPY002
    if seed is not None:
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
    start = _generator_states()
    try:
        yield lambda: _generator_states() != start
    finally:
        torch.set_rng_state(saved[0])
        np.random.set_state(saved[1])  # noqa: NPY002
        random.setstate(saved[2])


def _generator_states() -> tuple[Any, ...]:
    _, keys, *position = np.random.get_state()  # noqa: NPY002
    return (
        torch.get_rng_state().numpy().tobytes(),
        np.asarray(keys).tobytes(),
        position,
        random.getstate(),
    )

"""Set the globals that a user's program needs, and leave each as it was found."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def plain_settings() -> Iterator[None]:
    """Make new tensors float64, and switch off torch's validation, which vmap cannot run."""
    dtype, validate = torch.get_default_dtype(), torch.distributions.Distribution._validate_args
    torch.set_default_dtype(torch.float64)
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        with warnings.catch_warnings():
            # Torch loops over an operation that it cannot batch, which is still our fastest way.
            warnings.filterwarnings("ignore", "There is a performance drop")
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.distributions.Distribution.set_default_validate_args(validate)


@contextmanager
def borrowed_generators(seed: int | None = None) -> Iterator[Callable[[], set[str]]]:
    """Put the global generators back afterwards. Yields a way to ask which were drawn from."""
    saved = torch.get_rng_state(), np.random.get_state(), random.getstate()  # noqa: NPY002
    if seed is not None:
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
    start = _generator_states()
    try:
        yield lambda: {name for name, state in _generator_states().items() if state != start[name]}
    finally:
        torch.set_rng_state(saved[0])
        np.random.set_state(saved[1])  # noqa: NPY002
        random.setstate(saved[2])


def _generator_states() -> dict[str, Any]:
    _, keys, *position = np.random.get_state()  # noqa: NPY002
    return {
        "torch": torch.get_rng_state().numpy().tobytes(),
        "numpy": (np.asarray(keys).tobytes(), position),
        "python": random.getstate(),
    }

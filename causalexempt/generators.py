"""The global random generators, which users' code may draw from and must find unchanged."""

import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

#: Pyro's handlers, torch's default dtype and the generators belong to the process.
LOCK = threading.RLock()


@contextmanager
def borrowed_generators(seed: int | None = None) -> Iterator[Callable[[], set[str]]]:
    """Put the global generators back afterwards. Yields a way to ask which were drawn from.

    Torch's is among them only if something has imported torch.
    """
    torch = sys.modules.get("torch")
    with LOCK:
        of_numpy = np.random.get_state()  # noqa: NPY002
        of_python = random.getstate()
        of_torch = torch and torch.get_rng_state()
        if seed is not None:
            np.random.seed(seed)  # noqa: NPY002
            random.seed(seed)
            if torch:
                torch.default_generator.manual_seed(seed)
        start = _states(torch)
        try:
            yield lambda: {name for name, now in _states(torch).items() if now != start[name]}
        finally:
            np.random.set_state(of_numpy)  # noqa: NPY002
            random.setstate(of_python)
            if torch:
                torch.set_rng_state(of_torch)


def _states(torch: Any) -> dict[str, Any]:
    _, keys, *position = np.random.get_state()  # noqa: NPY002
    return {
        "torch": torch and torch.get_rng_state().numpy().tobytes(),
        "numpy": (np.asarray(keys).tobytes(), position),
        "python": random.getstate(),
    }

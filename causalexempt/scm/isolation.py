"""Set the globals that a user's program needs, and leave each as it was found."""

import random
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyro
import torch

from causalexempt.clock import OutOfTime
from causalexempt.errors import CausalExemptError

# Pyro's handlers, torch's default dtype and the generators belong to the process.
_LOCK = threading.RLock()


class InvalidWorldError(CausalExemptError):
    """The program failed, or gave a site an impossible distribution, for some person."""


@contextmanager
def guarded(gradients: bool = False) -> Iterator[None]:
    """Set torch up for a user's program, and report the program's own failures as bad input.

    New tensors are float64, and torch's validation, which vmap cannot run, is off.
    """
    base = torch.distributions.Distribution
    with _LOCK, warnings.catch_warnings(), torch.set_grad_enabled(gradients):
        # Torch loops over an operation that it cannot batch, which is still our fastest way.
        warnings.filterwarnings("ignore", "There is a performance drop")
        # Torch has a setter for the default of validate_args, but no getter.
        dtype, validate = torch.get_default_dtype(), base._validate_args
        torch.set_default_dtype(torch.float64)
        base.set_default_validate_args(False)
        try:
            yield
        except (CausalExemptError, Warning, MemoryError, OutOfTime):
            raise
        except Exception as error:
            raise InvalidWorldError(_failure(error)) from error
        finally:
            torch.set_default_dtype(dtype)
            base.set_default_validate_args(validate)


@contextmanager
def borrowed_generators(seed: int | None = None) -> Iterator[Callable[[], set[str]]]:
    """Put the global generators back afterwards. Yields a way to ask which were drawn from."""
    with _LOCK:
        saved = torch.get_rng_state(), np.random.get_state(), random.getstate()  # noqa: NPY002
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            random.seed(seed)
        start = _generator_states()
        try:
            yield lambda: {name for name, now in _generator_states().items() if now != start[name]}
        finally:
            torch.set_rng_state(saved[0])
            np.random.set_state(saved[1])  # noqa: NPY002
            random.setstate(saved[2])


def users_line(frames: list[traceback.FrameSummary]) -> str:
    """Where the innermost frame outside torch, Pyro and this package is, for a message."""
    packages = (Path(torch.__file__).parent, Path(pyro.__file__).parent, Path(__file__).parents[1])
    own = [frame for frame in frames if not frame.filename.startswith(tuple(map(str, packages)))]
    return f" (line {own[-1].lineno} of {Path(own[-1].filename).name})" if own else ""


def _failure(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [""]
    # TorchScript gives its own traceback first, and the cause last.
    detail = (
        f"in TorchScript, {lines[-1].partition(': ')[2]}" if "TorchScript" in lines[0] else lines[0]
    )
    where = users_line(traceback.extract_tb(error.__traceback__)[1:])
    return f"The program raised {type(error).__name__}: {detail}{where}"


def _generator_states() -> dict[str, Any]:
    _, keys, *position = np.random.get_state()  # noqa: NPY002
    return {
        "torch": torch.get_rng_state().numpy().tobytes(),
        "numpy": (np.asarray(keys).tobytes(), position),
        "python": random.getstate(),
    }

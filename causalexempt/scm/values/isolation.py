"""Set the globals that a user's program needs, and leave each as it was found."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyro
import torch

from causalexempt.errors import CausalExemptError
from causalexempt.generators import LOCK
from causalexempt.work import OutOfTime


class InvalidWorldError(CausalExemptError):
    """The program failed, or gave a site an impossible distribution, for some person."""


@contextmanager
def guarded(gradients: bool = False) -> Iterator[None]:
    """Set torch up for a user's program, and report the program's own failures as bad input.

    New tensors are float64, and torch's validation, which vmap cannot run, is off.
    """
    base = torch.distributions.Distribution
    with LOCK, warnings.catch_warnings(), torch.set_grad_enabled(gradients):
        # Torch loops over an operation that it cannot batch, which is still our fastest way.
        warnings.filterwarnings("ignore", "There is a performance drop")
        # Torch has a setter for the default of validate_args, but no getter.
        validate = base._validate_args
        dtype = torch.get_default_dtype()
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


def users_line(frames: list[traceback.FrameSummary]) -> str:
    """Where the innermost frame outside torch, Pyro and this package is, for a message."""
    packages = (*torch.__path__, *pyro.__path__, str(Path(__file__).parents[2]))
    for frame in reversed(frames):
        if not frame.filename.startswith(packages):
            return f" (line {frame.lineno} of {Path(frame.filename).name})"
    return ""


def _failure(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [""]
    detail = lines[0]
    if "TorchScript" in detail:
        # TorchScript gives its own traceback first, and the cause last.
        detail = f"in TorchScript, {lines[-1].partition(': ')[2]}"
    where = users_line(traceback.extract_tb(error.__traceback__)[1:])
    return f"The program raised {type(error).__name__}: {detail}{where}"

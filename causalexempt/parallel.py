"""Independent tasks, on whichever joblib backend is active: processes by default, or Dask."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from causalexempt.errors import CausalExemptError

T = TypeVar("T")

# Pyro's handlers and torch's default dtype belong to the process, and a Dask worker may have
# several threads.
_ONE_AT_A_TIME = threading.RLock()


def check_jobs(n_jobs: int | None) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, int) or n_jobs == 0):
        raise CausalExemptError(f"n_jobs takes a number of workers, or -1 for all, not {n_jobs!r}.")
    return n_jobs


def each(function: Callable[[Any], T], items: Iterable[Any], n_jobs: int | None) -> Iterator[T]:
    """Yield ``function(item)`` for each item, in order. None takes ``joblib.parallel_config``'s."""
    from joblib import Parallel, delayed

    # Dask would keep a large argument on one worker alone, and lose it with that worker.
    tasks = (delayed(partial(_alone, function, item))() for item in items)
    yield from Parallel(n_jobs, return_as="generator")(tasks)


def _alone(function: Callable[[Any], T], item: Any) -> T:
    from joblib import parallel_config

    with _ONE_AT_A_TIME, parallel_config("sequential"):
        return function(item)

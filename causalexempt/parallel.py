"""Independent tasks, on whichever joblib backend is active: processes by default, or Dask."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

from causalexempt.clock import check_time, deadline, until
from causalexempt.errors import CausalExemptError

T = TypeVar("T")


def check_jobs(n_jobs: int | None) -> int | None:
    if n_jobs is not None and (
        isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0
    ):
        raise CausalExemptError(f"n_jobs takes a number of workers, or -1 for all, not {n_jobs!r}.")
    return None if n_jobs is None else int(n_jobs)


def thread_count(n_jobs: int | None) -> int | None:
    """As joblib counts: -1 is every core, and -2 all but one. None leaves it to the library."""
    if (n_jobs := check_jobs(n_jobs)) is None or n_jobs == -1:
        return None
    return n_jobs if n_jobs > 0 else max((os.cpu_count() or 1) + 1 + n_jobs, 1)


def each(function: Callable[[Any], T], items: Iterable[Any], n_jobs: int | None) -> Iterator[T]:
    """Yield ``function(item)`` for each item, in order. None takes ``joblib.parallel_config``'s."""
    from joblib import Parallel, delayed

    # Dask would keep a large argument on one worker alone, and lose it with that worker.
    tasks = (delayed(partial(_task, function, item, deadline()))() for item in items)
    yield from Parallel(n_jobs, return_as="generator")(tasks)


def _task(function: Callable[[Any], T], item: Any, end: float) -> T:
    from joblib import parallel_config

    with until(end), parallel_config("sequential"):
        check_time()
        return function(item)

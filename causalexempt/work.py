"""Long work: its time limit, its progress, and the workers that share it.

Work that can be given up runs ``until`` the call's deadline. Each step of ``progress`` and each
task of ``each`` raises ``OutOfTime`` once that has passed.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeVar

from causalexempt.errors import CausalExemptError

T = TypeVar("T")

#: Work shows no progress until it has taken so long.
_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.2

_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The deadline has passed. Whoever set it catches this, and returns what it has."""


def deadline_in(time_limit: float | None) -> float:
    """The time of day at which so many seconds are up. Unlike a timer, workers can share it."""
    if time_limit is None:
        return math.inf
    if isinstance(time_limit, bool) or not isinstance(time_limit, Real) or not time_limit > 0:
        raise CausalExemptError(f"time_limit takes seconds above 0, not {time_limit!r}.")
    return time.time() + float(time_limit)


def deadline() -> float:
    return _deadline.get()


@contextmanager
def until(end: float) -> Iterator[None]:
    token = _deadline.set(end)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    if time.time() > deadline():
        raise OutOfTime


def check_jobs(n_jobs: int | None) -> int | None:
    if n_jobs is None:
        return None
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise CausalExemptError(f"n_jobs takes a number of workers, or -1 for all, not {n_jobs!r}.")
    return int(n_jobs)


def thread_count(n_jobs: int | None) -> int | None:
    """As joblib counts: -1 is every core, and -2 all but one. None leaves it to the library."""
    n_jobs = check_jobs(n_jobs)
    if n_jobs is None or n_jobs == -1:
        return None
    if n_jobs < 0:
        n_jobs += (os.cpu_count() or 1) + 1
    return max(n_jobs, 1)


def each(function: Callable[[Any], T], items: Iterable[Any], n_jobs: int | None) -> Iterator[T]:
    """Yield ``function(item)`` for each item, in order, from whichever joblib backend is active.

    With no ``n_jobs``, that of ``joblib.parallel_config`` holds. With 1, the work stays here.
    """
    from joblib import Parallel, delayed

    backend = None
    if n_jobs == 1:
        # Dask would take every worker, whatever their number.
        backend = "sequential"
    else:
        _check_can_be_sent(function)
    # Dask would keep a large argument on one worker alone, and lose it with that worker.
    tasks = (delayed(partial(_run_task, function, item, deadline()))() for item in items)
    try:
        workers = Parallel(n_jobs, backend, return_as="generator")
    except ValueError as error:
        raise CausalExemptError(f"joblib: {error} Choose the backend 'loky' or 'dask'.") from None
    yield from workers(tasks)


def _check_can_be_sent(function: Callable[[Any], Any]) -> None:
    """On Dask, joblib waits for ever for a task that cannot be pickled."""
    from joblib.parallel import get_active_backend

    backend, _ = get_active_backend()
    if not hasattr(backend, "client"):
        return
    import cloudpickle

    try:
        cloudpickle.dumps(function)
    except Exception as error:
        raise CausalExemptError(f"The model cannot be sent to Dask's workers: {error}.") from error


def _run_task(function: Callable[[Any], T], item: Any, end: float) -> T:
    from joblib import parallel_config

    with until(end), parallel_config("sequential"):
        check_time()
        return function(item)


@dataclass
class _Task:
    """Work, of which ``unit`` is done by the task that is running inside it."""

    total: float
    show: Callable[[float], None]
    done: float = 0.0
    unit: float = 0.0

    def report(self, share_of_unit: float) -> None:
        done = self.done + self.unit * share_of_unit
        self.show(min(done / max(self.total, 1e-9), 1))


_current: ContextVar[_Task | None] = ContextVar("task", default=None)


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount of work just done, and minds any time limit.

    Only the outermost task is shown. One inside it moves it on only under ``unit_of``.
    """
    with ExitStack() as stack:
        outer = _current.get()
        task = _Task(total, outer.report if outer else _bar(description, stack))
        stack.callback(_current.reset, _current.set(task))

        def advance(amount: float) -> None:
            task.done += amount
            task.report(0)
            if task.done < total:
                check_time()

        yield advance


@contextmanager
def unit_of(amount: float) -> Iterator[None]:
    """Let the one task in here stand for this much of the present one."""
    task = _current.get()
    assert task is not None
    task.unit = amount
    yield
    task.unit = 0.0


def shared_out(
    description: str,
    task: Callable[[Any], T],
    items: Sequence[Any],
    n_jobs: int | None,
    costs: Sequence[float] = (),
) -> Iterator[T]:
    """Yield ``task(item)`` for each item, in order. Without ``costs``, they take equally long."""
    costs = costs or [1] * len(items)
    results = each(task, items, check_jobs(n_jobs))
    with progress(description, sum(costs)) as advance:
        for cost in costs:
            with unit_of(cost):
                yield next(results)
            advance(cost)
    # Nothing is left, but joblib warns if it is not run to its end.
    yield from results


def _bar(description: str, stack: ExitStack) -> Callable[[float], None]:
    """Shows the share that is done, on a terminal or in a notebook, until the stack closes."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython and hasattr(ipython.get_ipython(), "kernel")
    if not (in_notebook or (sys.stderr and sys.stderr.isatty())):
        return lambda share: None

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(
        console=Console(stderr=True, force_jupyter=False),
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=math.inf,
        get_time=time.monotonic,
    )
    task = bar.add_task(description, total=1)
    due = time.monotonic() + _QUIET_SECONDS
    cell = None

    def show(share: float) -> None:
        nonlocal due, cell
        bar.update(task, completed=max(share, bar.tasks[0].completed))
        if time.monotonic() < due:
            return
        if not (ipython and in_notebook):
            stack.enter_context(bar)
            due = math.inf
            return
        # Rich's own display in a notebook needs ipywidgets, which many lack.
        if cell is None:
            cell = ipython.display.display({}, raw=True, display_id=True)
            stack.callback(cell.update, {}, raw=True)
        cell.update(bar.make_tasks_table(bar.tasks))
        due = time.monotonic() + _REFRESH_SECONDS

    return show

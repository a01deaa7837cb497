"""Progress with the time left, on a terminal or in a notebook, and only once the work is slow."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta

from causalexempt.clock import check_time

_QUIET_SECONDS, _REFRESH_SECONDS = 1.0, 0.2


@dataclass
class _Task:
    """Work, of which ``unit`` is done by the task that is running inside it."""

    description: str
    total: float
    outer: _Task | None
    show: Callable[[str, float], None]
    done: float = 0.0
    unit: float = 0.0

    def report(self, within: float) -> None:
        share = min((self.done + self.unit * within) / max(self.total, 1e-9), 1)
        self.outer.report(share) if self.outer else self.show(self.description, share)


_current: ContextVar[_Task | None] = ContextVar("task", default=None)


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount of work just done, and minds any time limit.

    Only the outermost task is shown. One inside it moves it on only under ``unit_of``.
    """
    with ExitStack() as stack:
        outer = _current.get()
        task = _Task(description, total, outer, outer.show if outer else _display(stack))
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


def _display(stack: ExitStack) -> Callable[[str, float], None]:
    started = time.monotonic()
    due, furthest = started + _QUIET_SECONDS, 0.0
    write: Callable[[str], object] | None = None

    def show(description: str, share: float) -> None:
        nonlocal due, furthest, write
        furthest = max(furthest, share)
        if (now := time.monotonic()) < due or not furthest:
            return
        due, write = now + _REFRESH_SECONDS, write or _line(stack)
        left = timedelta(seconds=round((now - started) * (1 - furthest) / furthest))
        bar = ("#" * round(20 * furthest)).ljust(20, ".")
        write(f"{description} [{bar}] {furthest:.0%}, about {left} left")

    return show


def _line(stack: ExitStack) -> Callable[[str], object]:
    """A line that can be rewritten, and is gone when the stack closes."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        handle = sys.modules["IPython"].display.display({}, raw=True, display_id=True)
        stack.callback(handle.update, {}, raw=True)
        return lambda text: handle.update({"text/plain": text}, raw=True)
    if not (sys.stderr and sys.stderr.isatty()):
        return lambda text: None

    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    live = Live(console=Console(stderr=True), transient=True, redirect_stdout=False)
    stack.enter_context(live)
    return lambda text: live.update(Text(text), refresh=True)

"""A progress bar for long work. It shows on a terminal only, and only once the work is slow."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

_QUIET_SECONDS = 1.0
_nested: ContextVar[bool] = ContextVar("nested", default=False)


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount of work just done. Only the outermost bar shows."""
    if _nested.get() or not (sys.stderr and sys.stderr.isatty()):
        yield lambda amount: None
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=total)
    started = time.monotonic()
    with ExitStack() as stack:
        stack.callback(_nested.reset, _nested.set(True))

        def advance(amount: float) -> None:
            bar.advance(task, amount)
            if not bar.live.is_started and time.monotonic() - started > _QUIET_SECONDS:
                stack.enter_context(bar)

        yield advance

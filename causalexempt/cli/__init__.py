"""The ``causalexempt`` command. Each subcommand parses arguments and calls the library."""

import atexit
import gc
import io
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from causalexempt.errors import CausalExemptError

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    """Run the command. Bad input prints its cause and exits 2, a crash 4, and Ctrl-C 130."""
    # Torch and pandas make a million objects that last. Searching them for garbage, as they are
    # imported and again at exit, slows a small audit.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
        try:
            with _exiting_if_interrupted():
                from causalexempt.cli.commands import run_command

                run_command(prog_name="causalexempt")
        except CausalExemptError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)
        except Exception:
            traceback.print_exc()
            sys.exit(4)


@contextmanager
def _exiting_if_interrupted() -> Iterator[None]:
    """An import or a query that Ctrl-C cuts short may raise any error in its place."""
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    # A shell ignores Ctrl-C for a job in the background, and that must stay so.
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    ours = is_default and threading.current_thread() is threading.main_thread()
    if ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted.is_set():
            raise SystemExit(130) from None

"""The ``causalexempt`` command. Each subcommand parses arguments and calls the library."""

import atexit
import gc
import io
import sys
import warnings

import typer

from causalexempt.cli import audit, audit_data, edges
from causalexempt.errors import CausalExemptError

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(
    help="Measure how much of a model's bias is not explained by the critical features.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(audit.audit)
app.command()(audit_data.audit_data)
app.command()(edges.edges)
app.command()(audit.models)


def main() -> None:
    """Run the command. Bad input prints its cause and exits 2."""
    # Torch and pandas make a million objects that last. Searching them for garbage, as they are
    # imported and again at exit, slows a small audit.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
        try:
            app(prog_name="causalexempt")
        except CausalExemptError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)

"""The --jobs and --scheduler options."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from causalexempt.errors import CausalExemptError

Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Work on this Dask cluster.")]

_SECONDS_TO_CONNECT = 10


@contextmanager
def workers(jobs: int | None, scheduler: str | None) -> Iterator[int | None]:
    """Yield the ``n_jobs`` to pass on. With a scheduler, tasks go to its cluster meanwhile."""
    if scheduler is None:
        yield jobs
        return
    try:
        from distributed import Client
    except ImportError:
        raise CausalExemptError(
            "--scheduler needs Dask: pip install 'causalexempt[dask]'."
        ) from None
    from joblib import parallel_config

    try:
        client = Client(scheduler, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise CausalExemptError(f"--scheduler: cannot reach {scheduler!r}. {error}") from None
    with client:
        if not client.nthreads():
            raise CausalExemptError(f"--scheduler: {scheduler!r} has no workers. Start some first.")
        with parallel_config("dask"):
            yield jobs or -1

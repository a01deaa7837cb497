"""Tasks that workers share, under one progress bar."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from causalexempt.parallel import check_jobs, each
from causalexempt.progress import progress, unit_of

T = TypeVar("T")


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

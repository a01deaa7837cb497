"""A time limit on a call. Work that can be given up runs ``until`` the call's deadline."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

from causalexempt.errors import CausalExemptError

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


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
    if time.time() > _deadline.get():
        raise OutOfTime

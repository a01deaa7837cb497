"""How many people and twins an audit takes, within a number of rows or of seconds."""

import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.trained.cohort import DRAWS, MOST_FITTED
from causalexempt.trained.proxies import MOST_PLAYERS
from causalexempt.trained.scoring import TRIED_TWINS, CountedModel
from causalexempt.trained.table import ModelTable
from causalexempt.trained.twins.bits import CONFOUNDER_DRAWS
from causalexempt.trained.twins.changes import PLACEBOS, extra_twins
from causalexempt.work import OutOfTime, until

T = TypeVar("T")

# These only share out the work. Where one binds, the intervals are wider.
#: The accuracy of the bits, unless another is asked for.
_TOLERANCE = 0.02
#: K twins add 1 / K to a gap's variance. A large table needs fewer, within so many in all.
_TWINS = 16
_MOST_TWINS = 2**21
#: The rows that the proxies may take: so many in all, or so many for each of a larger table's.
_MOST_STEPS = 2**20
_STEPS_A_ROW = 4
_MOST_DOUBTED = 2**12
_MOST_IN_PLACEBO = 2**10
_FEWEST_OF_A_GROUP = 10
#: The share of a tight budget that goes to the gaps and to who is affected.
_MAIN_SHARE = 0.7
#: The share of the time left that a larger audit is planned to take.
_TIME_SHARE = 0.8
_LEAST_SECONDS = 1e-9


class TooFewCallsError(CausalExemptError):
    """``max_calls`` allows no answer. ``rows`` has the least that would, and the most needed."""

    rows: tuple[int, int]


@dataclass(frozen=True)
class Plan:
    """How much of each part is done.

    Attributes
    ----------
    people, twins
        How many are scored, and the twins of each.
    steps
        The rows that the proxies may take.
    in_bits, doubted, in_placebo
        The people in each draw of the bits, in the trial of unclear features, and in each group of
        each placebo.
    tolerance
        The accuracy that is asked of the bits.
    """

    people: int
    twins: int
    steps: int
    in_bits: int
    doubted: int
    in_placebo: int
    tolerance: float


class Planner:
    """Plans for one table. ``twins`` and ``tolerance`` are None unless the user gave them."""

    def __init__(self, table: ModelTable, twins: int | None, tolerance: float | None) -> None:
        self._grouped = grouped = table.grouped
        count = len(grouped.z)
        groups = len(grouped.groups)
        self._players = min(table.frame.shape[1] - len(table.given), MOST_PLAYERS)
        self._worlds = 2 * (groups - 1)
        if table.confounders:
            self._worlds = CONFOUNDER_DRAWS * groups + groups - 1
        self._members = int(np.count_nonzero(grouped.z != grouped.reference))
        self._dropped_share = len(grouped.cells.left_out) / count
        # A mean of bits over m people has a standard error of at most about 1 / (2 sqrt(m)).
        self._tolerance = tolerance or _TOLERANCE
        in_bits = int(self._tolerance**-2)
        if tolerance is None:
            in_bits = max(2 * in_bits // self._worlds, 2**6)
        self._in_bits = min(in_bits, MOST_FITTED)
        self.full = self._plan(count, twins or int(np.clip(_MOST_TWINS // count, 2, _TWINS)), 1000)
        self.least = self._plan(min(count, _FEWEST_OF_A_GROUP * groups), 1)

    def cost(self, plan: Plan) -> int:
        """The most rows that the model can be given."""
        rows = TRIED_TWINS + plan.people * (1 + plan.twins) + plan.steps
        if self._grouped.slates:
            rows += len(self._grouped.slates.codes)
        if self._dropped_share:
            rows += int(plan.people * self._dropped_share) + 2
        # The other parts need known groups.
        if self._grouped.probabilities is None:
            rows += min(plan.people, self._members) * (plan.twins + 2 * extra_twins(plan.twins))
            rows += DRAWS * self._worlds * plan.in_bits + 2 * plan.doubted
            rows += 2 * PLACEBOS * (len(self._grouped.groups) - 1) * plan.in_placebo
        return rows

    def within(self, budget: float) -> Plan:
        """Twins are given up before people are, since a second twin adds less than a person."""
        full = self.full
        if self.cost(full) <= budget:
            return full

        def most(plan_of: Callable[[int], Plan], highest: int, rows: float) -> int:
            return bisect_right(range(1, highest + 1), rows, key=lambda n: self.cost(plan_of(n)))

        fixed = self.cost(self._plan(0, 0)) - TRIED_TWINS
        main = np.clip(_MAIN_SHARE * budget + fixed, self.cost(self.least), budget)
        twins = most(partial(self._plan, full.people), full.twins, main) or 1
        people = most(partial(self._plan, twins=twins), full.people, main)
        return self._plan(people, twins, most(partial(self._plan, people, twins), 1000, budget))

    def check(self, max_calls: float, spent: int) -> None:
        needed = spent + self.cost(self.least)
        if needed > max_calls:
            most = spent + self.cost(self.full)
            error = TooFewCallsError(
                f"max_calls={max_calls:,} is too few for any answer. This audit needs at least "
                f"{needed:,}, and could use {most:,}."
            )
            error.rows = needed, most
            raise error

    def _plan(self, people: int, twins: int, thousandths: int = 0) -> Plan:
        """With so much of each part but the gaps and who is affected."""
        share = thousandths / 1000
        orders = max(2, min(twins, 2 * twins // max(self._players, 1)))
        steps = min(people * orders * self._players, max(_MOST_STEPS, _STEPS_A_ROW * people))
        return Plan(
            people=people,
            twins=twins,
            steps=int(share * steps),
            in_bits=max(int(share * min(self._in_bits, people)), 2),
            doubted=max(int(share * min(_MOST_DOUBTED, people)), 2),
            in_placebo=int(share * min(_MOST_IN_PLACEBO, people)),
            tolerance=self._tolerance,
        )


def in_time(audit: Callable[[Plan], T], planner: Planner, model: CountedModel, end: float) -> T:
    """The largest audit that there is time for.

    The smallest is always finished. Each tells how large the next can be, and one that overruns is
    given up.
    """
    if end == np.inf:
        return audit(planner.within(model.calls_left))

    def timed(plan: Plan) -> tuple[T, float]:
        """With its rows a second. A row that need not be asked still takes some work."""
        calls = model.calls
        started = time.time()
        result = audit(plan)
        rows = max(model.calls - calls, planner.cost(plan) / 2)
        return result, rows / max(time.time() - started, _LEAST_SECONDS)

    plan = planner.least
    result, speed = timed(plan)
    with suppress(OutOfTime), until(end):
        while plan != planner.full:
            budget = min(_TIME_SHARE * (end - time.time()) * speed, model.calls_left)
            if budget < min(2 * planner.cost(plan), planner.cost(planner.full)):
                break
            plan = planner.within(budget)
            result, speed = timed(plan)
    return result

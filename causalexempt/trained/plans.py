"""How many people and twins an audit takes, within a number of rows or of seconds."""

import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.trained.cohort import DRAWS, MOST_FITTED
from causalexempt.trained.proxies import MOST_PLAYERS
from causalexempt.trained.scoring import CountedModel
from causalexempt.trained.table import ModelTable
from causalexempt.trained.twins.bits import CONFOUNDER_DRAWS
from causalexempt.trained.twins.changes import PLACEBOS, extra_twins
from causalexempt.work import OutOfTime, until

T = TypeVar("T")

# These only share out the work. Where one binds, the intervals are wider.
#: The twins that are tried before any long work.
TRIED_TWINS = 16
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
        grouped = table.grouped
        count = len(grouped.z)
        groups = len(grouped.groups)
        self._players = min(table.frame.shape[1] - len(table.given), MOST_PLAYERS)
        worlds = 2 * (groups - 1)
        if table.confounders:
            worlds = CONFOUNDER_DRAWS * groups + groups - 1
        # The rows that a unit of each part of a plan costs. Most parts need known groups.
        self._prices = {"steps": 1}
        self._members = 0
        self._dropped_share = len(table.dropped) / count
        if table.protected:
            in_placebo = 2 * PLACEBOS * (groups - 1)
            self._prices |= {"in_bits": DRAWS * worlds, "doubted": 2, "in_placebo": in_placebo}
            self._members = int(np.count_nonzero(grouped.z != grouped.reference))
        # A mean of bits over m people has a standard error of at most about 1 / (2 sqrt(m)).
        self._tolerance = tolerance or _TOLERANCE
        in_bits = int(self._tolerance**-2)
        if tolerance is None:
            in_bits = max(2 * in_bits // worlds, 2**6)
        self._in_bits = max(min(in_bits, MOST_FITTED), 2)
        self.full = self._with_everything(
            count, twins or int(np.clip(_MOST_TWINS // count, 2, _TWINS))
        )
        self.least = Plan(min(count, _FEWEST_OF_A_GROUP * groups), 1, 0, 2, 2, 0, self._tolerance)

    def cost(self, plan: Plan) -> int:
        """The most rows that the model can be given."""
        return self._main_cost(plan.people, plan.twins) + self._other_cost(plan)

    def within(self, budget: float) -> Plan:
        """Twins are given up before people are, since a second twin adds less than a person."""
        if self.cost(self.full) <= budget:
            return self.full
        full = self.full
        least = self.least
        least_cost = self._other_cost(least)
        main = min(_MAIN_SHARE * budget, budget - least_cost)
        counts = range(1, full.twins + 1)
        twins = max(bisect_right(counts, main, key=lambda k: self._main_cost(full.people, k)), 1)
        counts = range(1, full.people + 1)
        people = bisect_right(counts, main, key=lambda n: self._main_cost(n, twins))
        most = self._with_everything(max(people, least.people), twins)
        spare = budget - self._main_cost(most.people, twins) - least_cost
        share = min(spare / max(self._other_cost(most) - least_cost, 1), 1.0)
        parts = {}
        for name in self._prices:
            fewest = getattr(least, name)
            parts[name] = fewest + int(share * max(getattr(most, name) - fewest, 0))
        return replace(most, **parts)

    def check(self, max_calls: float, spent: int) -> None:
        needed = spent + self.cost(self.least)
        if needed > max_calls:
            raise CausalExemptError(
                f"max_calls={max_calls:,} is too few for any answer. This audit needs at least "
                f"{needed:,}, and could use {spent + self.cost(self.full):,}."
            )

    def _with_everything(self, people: int, twins: int) -> Plan:
        orders = max(2, min(twins, 2 * twins // max(self._players, 1)))
        return Plan(
            people=people,
            twins=twins,
            steps=min(people * orders * self._players, max(_MOST_STEPS, _STEPS_A_ROW * people)),
            in_bits=min(self._in_bits, people),
            doubted=min(_MOST_DOUBTED, people),
            in_placebo=min(_MOST_IN_PLACEBO, people),
            tolerance=self._tolerance,
        )

    def _main_cost(self, people: int, twins: int) -> int:
        coupled = min(people, self._members) * (twins + 2 * extra_twins(twins))
        dropped = int(people * self._dropped_share) + 2 * bool(self._dropped_share)
        return TRIED_TWINS + people * (1 + twins) + coupled + dropped

    def _other_cost(self, plan: Plan) -> int:
        return sum(price * getattr(plan, name) for name, price in self._prices.items())


def in_time(audit: Callable[[Plan], T], planner: Planner, model: CountedModel, end: float) -> T:
    """The largest audit that there is time for.

    The smallest is always finished. Each tells how large the next can be, and one that overruns is
    given up.
    """
    if end == np.inf:
        return audit(planner.within(model.calls_left))

    def timed(plan: Plan) -> tuple[T, float, float]:
        """With its rows and its seconds. A row that need not be asked still takes some work."""
        calls = model.calls
        started = time.time()
        result = audit(plan)
        return result, max(model.calls - calls, planner.cost(plan) / 2), time.time() - started

    plan = planner.least
    result, rows, seconds = timed(plan)
    earlier_rows = earlier_seconds = 0.0
    with suppress(OutOfTime), until(end):
        while plan != planner.full:
            rate = (seconds - earlier_seconds) / max(rows - earlier_rows, 1)
            # Small audits are mostly overhead, but two timings could put the rate far too low.
            rate = max(rate, seconds / rows / 8, _LEAST_SECONDS)
            budget = min(
                rows + (_TIME_SHARE * (end - time.time()) - seconds) / rate, model.calls_left
            )
            if budget < min(2 * planner.cost(plan), planner.cost(planner.full)):
                break
            plan = planner.within(budget)
            earlier_rows = rows
            earlier_seconds = seconds
            result, rows, seconds = timed(plan)
    return result

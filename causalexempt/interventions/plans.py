"""The search for each person's cheapest plan, which needs no gradients.

Each round gives each person a budget below the cost of their best plan so far, and proposes plans
that spend it. Successive halving (Karnin et al., 2013) picks the most promising on a few draws, and
only that one is tried on all. The budget falls faster after a success, and slower after a failure.

Plans are ``(person, candidate, lever)``, in the model's own numbers. NaN leaves a site alone.
"""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy import inf, nan, ndarray, where
from numpy.typing import ArrayLike

from causalexempt.errors import CausalExemptError, as_list
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.encoding import encode

# Limits on work. benchmarks/recourse.py measures how near to the cheapest they leave a plan.
_ROUNDS = 32
# The candidates that each of two plans gives in a round: the best so far, and the last one tried.
_BROOD = 36
# At each stage of the halving: how many plans it keeps, and one in how many draws it uses.
_STAGES = (4, 128), (1, 16)


class Lever:
    """One entry of ``actions``. The ``sample`` of the model's people gives its default price.

    ``now`` has the present values of the people who need plans.

    Attributes
    ----------
    options
        The values that it may be set to, in order. If it is ``continuous``, the ends of its range.
    direction
        1 if it may only rise, -1 if it may only fall, and otherwise 0.
    amount
        Gives the number that each value stands for.
    most
        The most units that a change counts for, which is 1 between words that have no order.
    """

    def __init__(
        self, model: Model, name: str, allowed: Any, costs: dict, sample: dict, now: ArrayLike
    ) -> None:
        site = model.sites[name]
        if name in (*model.protected, model.output) or site.size > 1:
            raise CausalExemptError(
                f"actions: {name!r} is the group, the output or a vector. Name sites of one number "
                "that a person can change."
            )
        is_range = isinstance(allowed, tuple)
        labels = pd.Index(model.levels.get(name, ()))
        listed = as_list(allowed)
        self.direction = 0
        if is_range and len(listed) == 2 and "now" in listed and "now" not in labels:
            self.direction = 1 if listed[0] == "now" else -1
            listed.remove("now")
        options = encode(site, listed, model.levels)
        if self.direction:
            # The range reaches back to whoever has furthest to go.
            furthest = np.nanmin(self.direction * np.append(now, options))
            options = np.sort(np.append(self.direction * furthest, options))
        self.continuous = is_range and not site.discrete and site.least_whole is None
        if is_range and (len(options) != 2 or options[0] > options[1]):
            options = options[:0]
        elif is_range and not self.continuous:
            # A range of more whole numbers than this is tried in even steps.
            options = np.linspace(*options, 1_000_000).round()  # type: ignore[call-overload]
        if not options.size or np.isnan(options).any():
            raise CausalExemptError(
                f"actions: {name!r} takes a range (low, high) or a list of values, which may not "
                f"be empty, and not {allowed!r}."
            )
        self.options = np.unique(options)
        self.amount: Any = np.asarray
        self.most = inf
        if labels.dtype.kind in "if":
            self.amount = partial(np.interp, xp=range(len(labels)), fp=labels)
        spread = self.amount(sample[name]).std()
        if site.nominal and labels.inferred_type == "string":
            self.most = spread = 1
        # A site that never varies has no default.
        self.price = float(pd.to_numeric(costs.get(name, spread and 1 / spread), "coerce"))
        if not 0 < self.price < inf:
            raise CausalExemptError(f"costs: give {name!r} a cost above 0 for each unit of change.")

    def allowed(self, value: ndarray, now: ndarray) -> ndarray:
        """The value, or else the next option on the way back to the present one."""
        options = self.options
        if self.continuous:
            value = value.clip(*options)
        else:
            below = options.searchsorted(value, "right") - 1
            place = where(value > now, below, options.searchsorted(value))
            # With no option on the way, the place is past either end, and the site is left alone.
            value = np.append(options, nan)[place]
        return where(self.direction * (value - now) < 0, now, value)

    def cost(self, value: ndarray, now: ndarray) -> ndarray:
        units = abs(self.amount(value) - self.amount(now))
        # Unlike clip, fmax turns NaN into 0.
        return self.price * np.fmax(units, 0).clip(0, self.most)


def cheapest(
    levers: Collection[Lever],
    now: ndarray,
    tried: Callable[[ndarray, ndarray], tuple],
    draws: ndarray,
    chance: float,
    rng: np.random.Generator,
    end: float,
) -> ndarray:
    """For people whose sites are ``now`` at these values, each one's plan and then its cost.

    ``tried(plans, some)`` gives each plan's mean score and its share of successes, in some of the
    ``draws``. The score only guides, and higher is better. With no plan, the cost is infinite.
    No round but the first starts after the time of day ``end``.
    """
    low, high = np.transpose([lever.options[[0, -1]] for lever in levers])

    def each(method: Callable, plans: ndarray) -> ndarray:
        return np.transpose([*map(method, levers, plans.T, now.T)])

    def total(plans: ndarray) -> ndarray:
        return each(Lever.cost, plans).sum(-1, keepdims=True)

    def works(plans: ndarray) -> ndarray:
        return tried(plans, draws)[1] >= chance

    def proposals(parents: ndarray, budget: ndarray) -> ndarray:
        """Drop, nudge, hold or set some sites of each parent, and scale some to meet the budget."""
        shape = parents.shape
        # Draws beyond the range land on its ends, where the cheapest plans often lie.
        anywhere = low + (high - low) * rng.uniform(-0.25, 1.25, shape)
        # With no plan to start from, any will do.
        parents = where(total(parents) == 0, anywhere, parents)
        near = parents + (high - low) * rng.normal(size=shape) * 1e-3 ** rng.random(shape)
        moves = np.choose(rng.integers(6, size=shape), [nan, nan, near, now, anywhere, anywhere])
        plans = where(rng.random(shape) < rng.random((shape[1], 1)), moves, parents)
        # About half of the sites take up the whole difference, and then all share what is left.
        for share in 0.5, 1:
            plans = each(Lever.allowed, plans)
            pays = rng.random(shape) < share
            shift = (budget - total(plans)) / total(where(pays, plans, now)).clip(1e-30)
            plans += pays * np.nan_to_num(shift, posinf=0).clip(-1).round(9) * (plans - now)
        return each(Lever.allowed, plans)

    best = plans = now * nan
    cost = where(works(best), 0, inf)
    step: Any = 1
    for _ in range(_ROUNDS):
        plans = proposals(np.hstack([best, plans]).repeat(_BROOD, 1), cost / np.exp(step))
        # A plan of whole numbers cannot meet its budget exactly, so half the saving will do.
        limit = cost / np.exp(step / 2)
        for kept, thinning in _STAGES:
            merits = tried(plans, rng.permutation(draws)[::thinning])
            order = np.lexsort([*merits, total(plans) < limit], axis=1)
            plans = np.take_along_axis(plans, order[:, -kept:], axis=1)
        better = works(plans) & (total(plans) < limit)
        best = where(better, plans, best)
        step = where(cost == inf, 1, step * where(better, 1.5, 0.4)).clip(1e-3, 2)
        cost = where(better, total(plans), cost)
        if time.time() > end:
            break
    # No plan should ask for a change that it can do without.
    for lever in np.eye(len(levers)):
        plans = where(lever, nan, best)
        best = where(works(plans), plans, best)
    return np.dstack([best, where(cost == inf, inf, total(best))])

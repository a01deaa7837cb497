"""Find the least split by sampling, spending work only on those that could be it.

Uni is concave in the distribution of T. So a few sampled support points of T give a value that is
on average too low, which rules a split out if there is one critical column. Several columns tell
a few points apart, and leave nothing of the value. A bound on a grid then rules the split out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalexempt.audits.sampling.estimators import PopulationEstimator, Resolution, SplitEstimator
from causalexempt.audits.sampling.grid import GRID_REPLICATES, CriticalGrid, GridEstimator
from causalexempt.audits.sampling.people import REPLICATES
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan
from causalexempt.audits.sampling.refinement import LEVELS, Refiner, Replicates, RunBudget
from causalexempt.estimates.bits import SplitValue
from causalexempt.estimates.contrast import Names
from causalexempt.estimates.intervals import Simulated
from causalexempt.information.splits import SplitSearch, every_split
from causalexempt.work import unit_of

# These are all limits on work.
MAX_SEARCHED_LATENTS = 7
# The runs of the program that the splits may take at the default tol, if it is vectorised and if it
# is not. That is for a model with _FEW_SITES sites and rows of noise; a larger one gets fewer.
_RUNS = 2**25
_SLOW_RUNS = 2**18
_FEW_SITES = 16
# The bounds on a grid get this share of those runs besides, since their tables are costly to solve.
_GRID_SHARE = 1 / 2

_ZERO = Replicates(np.zeros(REPLICATES))
_UNKNOWN = replace(_ZERO, bounded=False)


@dataclass
class SplitCandidate:
    """One split, as ``SplitSearch`` takes it.

    Attributes
    ----------
    refiner
        Its nested estimate, which alone can give an upper end. None if the value is known to be 0.
    on_grid
        Whether its ``bound`` on a grid is tried before the nested estimate.
    """

    u_a: Names
    refiner: Refiner | None
    search: SampledSearch
    on_grid: bool = False
    bound: Refiner | None = None

    @property
    def nested(self) -> Replicates:
        if self.refiner is None:
            return _ZERO
        return self.refiner.estimates.get("split", _UNKNOWN)

    @property
    def estimate(self) -> Replicates:
        if self.bound and self.bound.estimates and not self.nested.bounded:
            return self.bound.estimates["split"]
        return self.nested

    @property
    def lower(self) -> float:
        if self.refiner and self.estimate is self.nested and not self.nested.bounded:
            # Bins make X_c say less, which raises the value. Only steps can show by how much.
            plan = self.refiner.estimator.plan
            has_steps = not self.on_grid and self.refiner.resolution != self.search.start
            if (plan.binned or plan.coarsened) and not has_steps:
                return 0.0
        return self.estimate.uncertainty.interval()[0]

    @property
    def upper(self) -> float:
        return self.estimate.uncertainty.interval()[1]

    def refine(self, enough: float) -> bool:
        """Try to rule the split out. If that seems hopeless, try first to make it the best."""
        if self.on_grid and self.bound and self._needs_no_grid():
            self.on_grid = False
            self.bound = None
            return True
        if self.on_grid and (self.bound is None or self.bound.is_promising(enough)):
            if self._refine_bound():
                return True
            if self.estimate is not self.nested and enough < np.inf:
                return False
        return self.refine_nested(enough) or self._refine_bound()

    def _needs_no_grid(self) -> bool:
        """Whether the nested estimate has no bins, and two levels of it promise an upper end."""
        refiner = self.refiner
        if refiner is None or refiner.estimates:
            return False
        plan = refiner.estimator.plan
        if plan.binned or plan.coarsened:
            return False
        return all(self.refine_nested(np.inf) for _ in range(2)) and refiner.is_promising(np.inf)

    def refine_nested(self, enough: float) -> bool:
        refiner = self.refiner
        if refiner is None or refiner.estimator.plan.curved:
            return False
        is_wanted = self.search.query.tol or enough == np.inf or refiner.is_promising(enough)
        return bool(is_wanted) and refiner.refine("split", self.search.tol)

    def _refine_bound(self) -> bool:
        search = self.search
        # Once one split is stuck lower down, a higher bound on this one changes nothing.
        is_moot = self.nested.bounded or self.lower >= search.best_first.stalled
        if is_moot or not self.u_a or self.refiner is None:
            return False
        if self.bound is None:
            estimator = GridEstimator(self.refiner.estimator.plan, search.grid)
            self.bound = Refiner(
                estimator, Resolution(0, 0), search.grid_budget, GRID_REPLICATES, levels=1
            )
        return self.bound.refine("split", search.tol)


class SampledSearch:
    """The population's measures, and estimates of the splits that could be the least.

    Attributes
    ----------
    runs
        How many runs of the program the splits may take together.
    start
        The resolution at which the estimate of a split starts.
    complete
        Whether every split that could be the least is tried.
    floor
        No split is below this. By Property 2, none is below Uni(Z : Y | X_c). Nor is any below
        Uni(Z : (Y, U_g) | X_c), where U_g is the latents that are not shared, since that is any
        split with the shared ones summed out. The second is measured if the search is not complete.
    """

    def __init__(self, pilot: PilotRun, tol: float) -> None:
        self.pilot = pilot
        self.query = query = pilot.query
        self.tol = tol
        structure = pilot.model.structure
        runs = _RUNS
        if not structure.vectorised:
            runs = min(_SLOW_RUNS * structure.plate_size, _RUNS)
        self.start = Resolution(-1, 0 if runs > _SLOW_RUNS else -3)
        self.runs = runs * _FEW_SITES / (structure.noise_size + len(structure.sites)) * query.effort
        if query.tol:
            self.runs *= 8
        self.budget = RunBudget(self.runs)
        self.grid_budget = RunBudget(_GRID_SHARE * self.runs)
        self.floor = 0.0
        self.complete = len(pilot.shared) <= MAX_SEARCHED_LATENTS or not pilot.reached_by_groups
        self.candidates: dict[Names, SplitCandidate] = {}
        self.estimator = PopulationEstimator(SplitPlan(pilot, ()), tol / 10)
        start = Resolution(1, self.start.outer)
        self.population = Refiner(self.estimator, start, RunBudget(2 * self.runs))
        self.population.measure(start, LEVELS)
        self.best_first = SplitSearch(pilot.shared, lambda u_a, _: self.candidate(u_a), 2 * tol)
        self.best_first.open(())

    @property
    def best(self) -> Names:
        return self.best_first.best

    @cached_property
    def grid(self) -> CriticalGrid:
        return CriticalGrid(self.pilot)

    def candidate(self, u_a: Names) -> SplitCandidate:
        """Any split, whether or not it is one of those that are searched."""
        if u_a not in self.candidates:
            refiner: Refiner | None = self.population
            on_grid = False
            if self.pilot.screened_off and u_a == self.pilot.shared:
                refiner = None
            elif u_a:
                plan = SplitPlan(self.pilot, u_a)
                estimator = SplitEstimator(plan, self.tol / 4)
                refiner = Refiner(estimator, self.start, self.budget)
                # A few points of T cannot cover several columns, unless they are all that T has.
                is_listed = plan.listed and plan.free_rows and not self.pilot.wide
                on_grid = len(self.pilot.causes) > 1 and u_a != self.pilot.shared and not is_listed
            self.candidates[u_a] = SplitCandidate(u_a, refiner, self, on_grid)
        return self.candidates[u_a]

    def estimate(self, u_a: Names, name: str = "split") -> Replicates:
        """A split's value or, by name and with no U_a, one of the population's measures."""
        if name == "split":
            return self.candidate(u_a).estimate
        if name == "visible_non_exempt" and self.pilot.screened_off:
            # The Markov chain of Property 3 holds.
            return _ZERO
        return self.population.estimates[name]

    def run(self) -> None:
        """Refine the splits until the least is known to within the tolerance, as work allows.

        If too many latents are shared to try every split, it searches locally, moving one latent at
        a time into or out of the best U_a.
        """
        best_first = self.best_first
        shared = self.pilot.shared
        self.floor = self.estimate((), "visible_non_exempt").uncertainty.interval()[0]
        if self.pilot.reached_by_groups:
            best_first.open(shared, floor=self.floor)
            best_first.run()
            if self.complete:
                for u_a, _ in every_split(shared):
                    best_first.open(u_a, floor=self.floor)
            else:
                summed_out = replace(self.query, ignored=self.query.ignored + shared)
                search = SampledSearch(PilotRun(replace(summed_out, simulations=None)), self.tol)
                search.population.refine_to("split", self.tol)
                self.floor = max(search.candidate(()).lower, self.floor)
        with unit_of(1):
            best_first.run()
        centre = None
        while not self.complete and centre != self.best:
            centre = self.best
            for name in shared:
                best_first.open(self.query.split(set(centre) ^ {name})[0], floor=self.floor)
            best_first.run()
        if refiner := self.candidate(self.best).refiner:
            refiner.refine_to("split", self.tol)

    def minimum(self) -> Simulated:
        """Definition 7: M*_NE = min over splits (U_a, U_b) of Uni((Z, U_a) : (Y, U_b) | X_c).

        This is the estimate with the least upper end. Another split may yet be lower, so the
        interval is extended down to a lower bound on all. For those never tried, that is ``floor``.
        """
        lowest = self.floor
        if self.complete:
            lowest = max(self.best_first.lower, lowest)
        least = self.estimate(self.best).uncertainty
        return replace(least, below=least.below + max(least.interval()[0] - lowest, 0))

    def list_splits(self) -> tuple[SplitValue, ...]:
        """Estimate every split of the latents, each with a budget of its own."""
        listed = []
        # Whatever the split, its value is at most H(Y).
        ceiling = self.estimate((), "entropy").uncertainty.interval(0.999)[1]
        for u_a, u_b in every_split(self.query.latents):
            candidate = self.candidate(u_a)
            self.grid_budget.left = self.runs
            if candidate.refiner:
                candidate.refiner.budget.left = 2 * self.runs
            while candidate.estimate.error > self.tol and candidate.refine(np.inf):
                pass
            split = candidate.estimate.uncertainty
            interval = replace(split, ceiling=max(ceiling, split.value)).interval()
            listed.append(SplitValue(u_a, u_b, split.value, *interval))
        return tuple(listed)

"""Find the least split by sampling, spending work only on those that could be it.

Uni is concave in the distribution of T. So a few sampled support points of T give a value that is
on average too low, which is enough to rule most splits out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from causalexempt.audits.sampling.estimators import PopulationEstimator, Resolution, SplitEstimator
from causalexempt.audits.sampling.people import REPLICATES
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan
from causalexempt.audits.sampling.refinement import (
    MAX_SINGLETON_SHARE,
    Refiner,
    Replicates,
    RunBudget,
)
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

_ZERO = Replicates(np.zeros(REPLICATES))


@dataclass
class SplitCandidate:
    """One split, as ``SplitSearch`` takes it. It has no ``refiner`` if it is known to be 0."""

    refiner: Refiner | None
    search: SampledSearch

    @property
    def estimate(self) -> Replicates:
        if self.refiner is None:
            return _ZERO
        return self.refiner.estimates.get("split", replace(_ZERO, bounded=False))

    @property
    def lower(self) -> float:
        if self.refiner and self.refiner.measured:
            plan = self.refiner.estimator.plan
            # Bins make X_c say less, which raises the value. Only a step can show by how much.
            if (plan.binned or plan.coarsened) and self.refiner.measured["split"].shape[1] == 1:
                return 0.0
        return self.estimate.uncertainty.interval()[0]

    @property
    def upper(self) -> float:
        return self.estimate.uncertainty.interval()[1]

    def refine(self, enough: float) -> bool:
        if self.refiner is None or self._is_futile(self.refiner, enough):
            return False
        return self.refiner.refine("split", self.search.tol)

    def _is_futile(self, refiner: Refiner, enough: float) -> bool:
        """Whether this is a mere lower bound, on which more work is unlikely to change anything."""
        estimate = self.estimate
        if estimate.bounded or not refiner.measured or refiner.query.tol or enough == np.inf:
            return False
        values, _, singleton_shares = refiner.measured["split"].mean(0).T
        # Once one split is stuck lower down, this one matters only if it can become the best.
        if self.lower >= self.search.best_first.stalled:
            return (
                len(values) == refiner.levels
                or singleton_shares[0] > 2 * MAX_SINGLETON_SHARE
                or estimate.mean > enough
            )
        if len(values) == 1:
            return False
        # Each level takes about four times the work of the last.
        work = REPLICATES * np.prod(refiner.estimator.runs(refiner.resolution))
        levels_left = np.log2(max(refiner.budget.left / work, 1)) / 2
        # It matters if it can rise far enough to be dropped, or can get an upper end.
        highest = estimate.mean + levels_left * max(values[0] - values[1], estimate.sampling_error)
        fall = levels_left * max(singleton_shares[1] - singleton_shares[0], 0)
        return highest < enough and singleton_shares[0] > MAX_SINGLETON_SHARE + fall


class SampledSearch:
    """The population's measures, and estimates of the splits that could be the least.

    Attributes
    ----------
    runs
        How many runs of the program the splits may take together.
    outer
        The outer resolution at which estimates start.
    complete
        Whether every split that could be the least is tried.
    """

    def __init__(self, pilot: PilotRun, tol: float) -> None:
        self.pilot = pilot
        self.query = query = pilot.query
        self.tol = tol
        structure = pilot.model.structure
        runs = _RUNS
        if not structure.vectorised:
            runs = min(_SLOW_RUNS * structure.plate_size, _RUNS)
        self.outer = 0 if runs > _SLOW_RUNS else -3
        self.runs = runs * _FEW_SITES / (structure.noise_size + len(structure.sites)) * query.effort
        if query.tol:
            self.runs *= 8
        self.budget = RunBudget(self.runs, self.runs)
        self.complete = len(pilot.shared) <= MAX_SEARCHED_LATENTS or not pilot.reached_by_groups
        self.candidates: dict[Names, SplitCandidate] = {}
        self.estimator = PopulationEstimator(SplitPlan(pilot, ()), tol / 10)
        start = Resolution(1, self.outer)
        self.population = Refiner(self.estimator, start, RunBudget(self.runs, 2 * self.runs))
        self.population.measure(start, Refiner.levels)
        self.best_first = SplitSearch(pilot.shared, lambda u_a, _: self.candidate(u_a), 2 * tol)
        self.best_first.open(())

    @property
    def best(self) -> Names:
        return self.best_first.best

    @property
    def floor(self) -> float:
        """Property 2: no split is below Uni(Z : Y | X_c)."""
        return self.estimate((), "visible_non_exempt").uncertainty.interval()[0]

    def candidate(self, u_a: Names) -> SplitCandidate:
        """Any split, whether or not it is one of those that are searched."""
        if u_a not in self.candidates:
            refiner: Refiner | None = self.population
            if self.pilot.screened_off and u_a == self.pilot.shared:
                refiner = None
            elif u_a:
                estimator = SplitEstimator(SplitPlan(self.pilot, u_a), self.tol / 4)
                refiner = Refiner(estimator, Resolution(-1, self.outer), self.budget)
            self.candidates[u_a] = SplitCandidate(refiner, self)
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
        if self.pilot.reached_by_groups:
            best_first.open(shared, floor=self.floor)
            best_first.run()
            if self.complete:
                for u_a, _ in every_split(shared):
                    best_first.open(u_a, floor=self.floor)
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
            if refiner := self.candidate(u_a).refiner:
                refiner.budget = RunBudget(self.runs, 2 * self.runs)
                refiner.refine_to("split", self.tol)
            split = self.estimate(u_a).uncertainty
            interval = replace(split, ceiling=max(ceiling, split.value)).interval()
            listed.append(SplitValue(u_a, u_b, split.value, *interval))
        return tuple(listed)

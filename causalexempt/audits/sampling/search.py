"""Find the least split by sampling, spending work only on those that could be it.

Uni is concave in the distribution of T. So a few sampled support points of T give a value that is
on average too low, which is enough to rule most splits out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from causalexempt.audits.sampling.definitions import sampled_non_exempt_bias
from causalexempt.audits.sampling.estimators import PopulationEstimator, Resolution, SplitEstimator
from causalexempt.audits.sampling.pilot import PilotRun
from causalexempt.audits.sampling.refinement import MAX_SINGLETON_SHARE, Budget, Refiner, Replicates
from causalexempt.audits.sampling.replicate import REPLICATES
from causalexempt.estimates.bits import SplitValue
from causalexempt.estimates.intervals import Simulated
from causalexempt.information.splits import SplitSearch, every_split
from causalexempt.progress import unit_of

MAX_SEARCHED_LATENTS = 7

# The runs of the program that the splits may take at the default tol, if it is vectorised and if it
# is not. That is for a model with _FEW_SITES sites and rows of noise; a larger one gets fewer.
_RUNS, _SLOW_RUNS = 2**25, 2**18
_FEW_SITES = 16

Names = tuple[str, ...]
_ZERO = Replicates(np.zeros(REPLICATES))


@dataclass
class SplitCandidate:
    """One split, as ``SplitSearch`` takes it.

    Attributes
    ----------
    refiner
        None if the split is known to be 0.
    """

    refiner: Refiner | None
    search: SampledSearch

    @property
    def replicates(self) -> Replicates:
        if self.refiner is None:
            return _ZERO
        return self.refiner.replicates.get("split", replace(_ZERO, bounded=False))

    @property
    def lower(self) -> float:
        own = self.replicates.uncertainty.interval(0.95)[0]
        if self.refiner and self.refiner.levels_known == 1:
            # Bins make X_c say less, which raises the value. Only a step can show by how much.
            plan = self.refiner.estimator.plan
            return 0.0 if plan.binned or plan.coarsened else own
        return own

    @property
    def upper(self) -> float:
        return self.replicates.uncertainty.interval(0.95)[1]

    def refine(self, enough: float) -> bool:
        if self.refiner is None or (not self.replicates.bounded and self._is_futile(enough)):
            return False
        return self.refiner.refine("split", self.search.tol)

    def _is_futile(self, enough: float) -> bool:
        """Whether more work on a mere lower bound is unlikely to change the result."""
        refiner, own = self.refiner, self.replicates
        if not refiner or not refiner.levels_known or self.search.query.tol or enough == np.inf:
            return False
        values, _, singleton_share = refiner.measured["split"].mean(axis=0).T
        # Once one split is stuck lower down, this one matters only if it can become the best.
        if self.lower >= self.search.search.stalled:
            return (
                len(values) == refiner.levels
                or singleton_share[0] > 2 * MAX_SINGLETON_SHARE
                or own.mean > enough
            )
        # Each level takes about four times the work of the last.
        work = REPLICATES * np.prod(refiner.estimator.runs(refiner.resolution))
        levels_left = np.log(max(refiner.budget.left / work, 1)) / np.log(4)
        if len(values) == 1:
            return False
        # It matters if it can rise far enough to be dropped, or can get an upper end.
        highest = own.mean + levels_left * max(values[0] - values[1], own.sampling_error)
        fall = max(singleton_share[1] - singleton_share[0], 0)
        return highest < enough and singleton_share[0] > MAX_SINGLETON_SHARE + levels_left * fall


class SampledSearch:
    """The population's measures, and estimates of the splits that could be the least."""

    def __init__(self, pilot: PilotRun, tol: float) -> None:
        self.pilot, self.query, self.tol = pilot, pilot.query, tol
        structure = pilot.model.structure
        runs = _RUNS if structure.vectorised else min(_SLOW_RUNS * structure.plate_size, _RUNS)
        self.outer = 0 if runs > _SLOW_RUNS else -3
        self.runs = runs * _FEW_SITES / (structure.noise_size + len(structure.sites))
        self.runs *= self.query.effort * (1 if self.query.tol is None else 8)
        self.budget = Budget(self.runs, self.runs)
        self.shared = self.query.split(latent.name for latent in pilot.shared)[0]
        self.search = SplitSearch(self.shared, lambda u_a, _: self.candidate(u_a), 2 * tol)
        self.candidates: dict[Names, SplitCandidate] = {}
        estimator = PopulationEstimator(pilot, pilot.plan(()), tol / 10)
        start = Resolution(1, self.outer)
        self.population = Refiner(estimator, self.query, start, Budget(self.runs, 2 * self.runs))
        self.population.measure(start, self.population.levels)
        self.complete = len(self.shared) <= MAX_SEARCHED_LATENTS or not pilot.reached_by_groups
        self.search.open(())

    @property
    def best(self) -> Names:
        return self.search.best

    def candidate(self, u_a: Names) -> SplitCandidate:
        """The estimate of any split, whether or not it is one of those that are searched."""
        if u_a not in self.candidates:
            self.candidates[u_a] = self._candidate(u_a)
        return self.candidates[u_a]

    def measure(self, name: str) -> Replicates:
        """One of the population's measures. Uni is 0 if the Markov chain of Property 3 holds."""
        zero = name == "visible_non_exempt" and self.pilot.screened_off
        return _ZERO if zero else self.population.replicates[name]

    def refine_to(self, name: str) -> None:
        if self.measure(name) is not _ZERO:
            self.population.refine_to(name, self.tol)

    def _candidate(self, u_a: Names) -> SplitCandidate:
        if self.pilot.screened_off and u_a == self.shared:
            return SplitCandidate(None, self)
        if not u_a:
            return SplitCandidate(self.population, self)
        plan = self.pilot.plan(latent for latent in self.pilot.latents if latent.name in u_a)
        estimator = SplitEstimator(self.pilot, plan, self.tol / 4)
        start = Resolution(-1, self.outer)
        return SplitCandidate(Refiner(estimator, self.query, start, self.budget), self)

    def run(self) -> None:
        """Refine the splits until the least is known to within the tolerance, as work allows.

        If too many latents are shared to try every split, it searches locally, moving one latent at
        a time into or out of the best U_a.
        """
        search = self.search
        if self.pilot.reached_by_groups:
            search.open(self.shared, floor=self.floor)
            search.run()
            for u_a, _ in every_split(self.shared) if self.complete else ():
                search.open(u_a, floor=self.floor)
        with unit_of(1):
            search.run()
        centre = None
        while not self.complete and centre != self.best:
            centre = self.best
            for name in self.shared:
                search.open(self.query.split(set(centre) ^ {name})[0], floor=self.floor)
            search.run()
        if refiner := search.splits[self.best].refiner:
            refiner.refine_to("split", self.tol)

    @property
    def floor(self) -> float:
        """Property 2: no split is below Uni(Z : Y | X_c)."""
        return self.measure("visible_non_exempt").uncertainty.interval(0.95)[0]

    def minimum(self) -> Simulated:
        """M*_NE. Splits that were never tried are known only to be above ``floor``."""
        lowest = max(self.search.lower if self.complete else 0.0, self.floor)
        return sampled_non_exempt_bias(self.candidate(self.best).replicates.uncertainty, lowest)

    def list_splits(self) -> list[SplitValue]:
        """Estimate every split of the latents, each with a budget of its own."""
        listed = []
        # Whatever the split, its value is at most H(Y).
        ceiling = self.measure("entropy").uncertainty.interval(0.999)[1]
        for u_a, u_b in every_split(self.query.latents):
            own = self.candidate(u_a)
            if own.refiner:
                own.refiner.budget = Budget(self.runs, 2 * self.runs)
                own.refiner.refine_to("split", self.tol)
            spread = replace(own.replicates.uncertainty, ceiling=max(ceiling, own.replicates.mean))
            listed.append(SplitValue(u_a, u_b, spread.value, *spread.interval(0.95)))
        return listed

"""Find the least split by sampling, spending work only on those that could be it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from causalexempt.audits.sampling.estimators import PopulationEstimator, Resolution, SplitEstimator
from causalexempt.audits.sampling.refinement import REPLICATES, Budget, Refiner, Series
from causalexempt.audits.sampling.study import Study
from causalexempt.information.splits import every_split
from causalexempt.results.audit import SplitValue
from causalexempt.results.uncertainty import Spread

MAX_SEARCHED_LATENTS = 7

_RUNS = 2**27
_SLOW_RUNS = 2**17
# Past this many levels in all sites, a run is dear, so fewer are allowed unless tol asks for them.
_CHEAP_LEVELS = 24

Names = tuple[str, ...]


class Race:
    """Estimates of several splits, refined only while they could still be the least."""

    def __init__(self, study: Study, tol: float) -> None:
        self.study, self.tol = study, tol
        program = study.model.structure
        runs = _RUNS if program.vectorised else min(_SLOW_RUNS * program.seats, _RUNS)
        self.start = Resolution(1, 0 if runs > _SLOW_RUNS else -3)
        if program.vectorised and study.request.tol is None:
            levels = sum(site.levels or 0 for site in program.sites.values())
            runs = int(runs / np.clip(levels / _CHEAP_LEVELS, 1, 8))
        self.budget = Budget(runs, 4 * runs)
        self.refiners: dict[Names, Refiner] = {}
        self.runners: list[Names] = [()]
        self.complete = True
        self.screened = study.screened
        self.shared = study.request.split(latent.name for latent in study.shared)[0]

    def refiner(self, u_a: Names) -> Refiner:
        if u_a not in self.refiners:
            design = self.study.design(item for item in self.study.latents if item.name in u_a)
            kind = SplitEstimator if u_a else PopulationEstimator
            estimator = kind(self.study, design, self.tol / (4 if u_a else 10))
            request = self.study.request
            self.refiners[u_a] = Refiner(
                estimator, self.start, request.seed, self.budget, request.n_jobs, essential=not u_a
            )
        return self.refiners[u_a]

    def known_zero(self, u_a: Names, name: str = "split") -> bool:
        """Whether the Markov chain of Property 3 holds, so that there is nothing to estimate."""
        return self.screened and (name, u_a) in (("split", self.shared), ("visible_non_exempt", ()))

    def series(self, u_a: Names, name: str = "split") -> Series:
        if self.known_zero(u_a, name):
            return Series(np.zeros(REPLICATES), 0.0, 0.0, False)
        return self.refiner(u_a).series[name]

    def settle(self, u_a: Names, name: str = "split") -> None:
        while self.series(u_a, name).error > self.tol and self.refiner(u_a).refine(name, self.tol):
            pass

    @property
    def best(self) -> Names:
        return min(self.runners, key=lambda u_a: (self.series(u_a).crowded, self.series(u_a).mean))

    def bounds(self, u_a: Names) -> tuple[float, float]:
        """The split's interval, cut by Property 2."""
        series = self.series(u_a)
        low, high = series.spread.interval(0.95)
        if series.rising:
            # Every replicate rose with the resolution, so the truth is unlikely to lie far below.
            low = replace(series, step=series.step / 4).spread.interval(0.95)[0]
        return max(low, min(self.floor, high)), high

    @property
    def floor(self) -> float:
        return self.series((), "visible_non_exempt").spread.interval(0.95)[0]

    @property
    def doubtful(self) -> list[Names]:
        """The splits that have no trusted estimate, and may be less than the best one."""
        low = self.bounds(self.best)[0]
        return [
            u_a
            for u_a in self.runners
            if u_a in self.refiners and self._is_tangled(u_a) and self.bounds(u_a)[0] < low
        ]

    def _is_tangled(self, u_a: Names) -> bool:
        estimator = self.refiners[u_a].estimator
        return isinstance(estimator, SplitEstimator) and estimator.design.tangled

    def run(self) -> None:
        if self.study.reached_by_groups:
            self._enter_splits()
        stalled: set[Names] = set()
        while True:
            upper = min(self.bounds(u_a)[1] for u_a in self.runners)
            threats = [u for u in self.runners if self.bounds(u)[0] < upper - 2 * self.tol]
            queue = sorted(threats, key=lambda u_a: self.bounds(u_a)[0])
            if self.series(self.best).error > self.tol:
                queue.insert(0, self.best)
            if not (queue := [u_a for u_a in queue if u_a not in stalled]):
                return
            if not self.refiner(queue[0]).refine("split", self.tol):
                stalled.add(queue[0])

    def _enter_splits(self) -> None:
        shared = self.shared
        if len(shared) <= MAX_SEARCHED_LATENTS:
            self._enter([shared, *(u_a for u_a, _ in every_split(shared))])
            return
        centre = None
        self._enter([shared])
        while centre != self.best:
            centre = self.best
            self._enter([self.study.request.split(set(centre) ^ {name})[0] for name in shared])
        self.complete = self._found_zero()

    def _enter(self, splits: list[Names]) -> None:
        for u_a in splits:
            if u_a not in self.runners and not self._found_zero():
                self.runners.append(u_a)

    def _found_zero(self) -> bool:
        best = self.series(self.best)
        return not best.values.any() and best.error <= self.tol

    def spread(self) -> Spread:
        """The best split's interval, stretched down to the lowest of any other's."""
        spread = self.series(self.best).spread
        lowest = min(self.bounds(u_a)[0] for u_a in self.runners) if self.complete else self.floor
        return replace(spread, below=spread.below + max(spread.interval(0.95)[0] - lowest, 0))

    def list_splits(self) -> list[SplitValue]:
        listed = []
        for u_a, u_b in every_split(self.study.request.latents):
            self.settle(u_a)
            series = self.series(u_a)
            # Whatever the split, its value is at most H(Y).
            ceiling = self.series((), "entropy").spread.interval(0.999)[1]
            bounds = replace(series.spread, ceiling=max(ceiling, series.mean)).interval(0.95)
            listed.append(SplitValue(u_a, u_b, series.mean, *bounds))
        return listed

"""Carry a sampled estimate from the central draw of the parameters to the other draws.

An accurate audit of every draw would take hours. But on common random numbers, most of a coarse
estimate's error is the same in nearby draws, so it serves as a control variate: a draw's value is
the accurate estimate at the central draw, plus the coarse estimate's change from there.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import floor, log2, prod
from typing import Self

import numpy as np

from causalexempt.audits.draws import Batch, Draws
from causalexempt.audits.query import CausalQuery, Draw
from causalexempt.audits.sampling.estimators import MeasuredByLevel, Resolution
from causalexempt.audits.sampling.people import REPLICATES, Pool, Replicate
from causalexempt.audits.sampling.refinement import MAX_SINGLETON_SHARE, Estimator, Refiner
from causalexempt.audits.sampling.search import SampledSearch
from causalexempt.estimates.bits import Bits, Split
from causalexempt.estimates.contrast import Names
from causalexempt.inference.draws.record import FEWEST_DRAWS
from causalexempt.information.parts import EFFECTS, MEASURED, decompose
from causalexempt.work import unit_of

#: How far each quantity has moved from the central draw. A key is a U_a and a quantity's name.
Shifts = dict[tuple[Names, str], np.ndarray]


@dataclass(frozen=True)
class ControlVariate:
    """An estimator at a resolution that every draw can afford."""

    estimator: Estimator
    resolution: Resolution

    @classmethod
    def of(cls, central: Refiner, tol: float, runs: float) -> Self:
        """The central estimate's coarsest sound level, with enough people if the runs allow.

        A level is sound if it does not rest on single draws, and is within two standard deviations
        of one replicate from the finest. People are enough if two of those are within ``tol``.
        """
        inner, outer = central.resolution
        measured = central.measured.get("split", np.zeros((1, 1, 3)))
        values, _, singleton_shares = measured.mean(0).T
        noise = 2 * measured[:, 0, 0].std()
        sound = (abs(values - values[0]) <= noise) & (singleton_shares <= MAX_SINGLETON_SHARE)
        inner -= int(np.flatnonzero(sound).max(initial=0))
        affordable = runs / prod(central.estimator.runs(Resolution(inner, outer)))
        # A change has two noisy ends, so twice the people give it the noise of one replicate. And
        # noise that is 0 at the central draw need not be so at the others.
        wanted = np.clip(2 * (noise / tol) ** 2, 0.5, 2)
        outer += floor(log2(min(wanted, affordable)))
        return cls(central.estimator, Resolution(inner, outer))

    def __call__(self, query: CausalQuery, replicate: Replicate, levels: int) -> MeasuredByLevel:
        """Run the estimator at the draw of the parameters that ``query`` has."""
        plan = self.estimator.plan.at(query)
        if query.people is not None:
            # What a row says of the latents depends on the parameters.
            size = int(np.clip(2048 * 2.0**self.resolution.outer, 256, 2**15))
            plan.pilot.pools = [Pool(query.model, query.people, size, replicate)]
        return replace(self.estimator, plan=plan)(self.resolution, replicate, levels)


def _shifts_in_batch(
    controls: dict[Names, ControlVariate],
    levels: int,
    central: Draw,
    query: CausalQuery,
    batch: Batch,
) -> list[Shifts]:
    """Each quantity's change from the central draw to each draw of a batch, at each level.

    Each batch has its own random numbers, so that the sampling error of the coarse estimate at the
    central draw averages out over the batches.
    """
    number, draws = batch
    replicate = Replicate(query.seed, REPLICATES + number)

    start, *others = (
        {
            (u_a, name): np.array(measured)[:, 0]
            for u_a, control in controls.items()
            for name, measured in control(at_draw, replicate, levels).items()
        }
        for at_draw in map(query.remembering().at, [central, *draws])
    )
    return [{key: draw[key] - start[key] for key in start} for draw in others]


def _stacked(by_draw: list[Shifts]) -> Shifts:
    return {key: np.array([draw[key] for draw in by_draw]) for key in by_draw[0]}


def _shared_square(trial: np.ndarray) -> float:
    """The mean square of what two replicates share. Their noise averages out of their product."""
    return max(trial.reshape(2, -1).prod(0).mean(), 0)


def _error(trial: np.ndarray) -> float:
    """The root mean square error of ``trial[replicate and draw, level]``.

    The bias is the step between the levels.
    """
    fine, coarse = trial.T
    return (fine.reshape(2, -1).var(0, ddof=1).mean() + _shared_square(fine - coarse)) ** 0.5


class SplitsOverDraws:
    """The splits that are followed through a posterior, after a search at its central draw.

    Attributes
    ----------
    trials
        Each quantity's change to a few draws, in two replicates and at two levels.
    candidates
        The central draw's best split and those that are close to it. In each draw, M*_NE is the
        least of them.
    """

    def __init__(self, search: SampledSearch, draws: Draws) -> None:
        self.search = search
        self.draws = draws
        self.controls: dict[Names, ControlVariate] = {}
        self.trials: Shifts = {}
        self._follow(())
        self.candidates = [search.best, *self._close_splits()]

    def bits(self, central: Bits) -> Bits:
        """The bits over all the draws that there is time for, from those at the central one."""
        listed = [row.u_a for row in central.splits or ()]
        followed = self.candidates + listed
        for u_a in followed:
            self._follow(u_a)
        # A table of X_c is costly, so a value that is not needed, or never changes, is not solved.
        solved = []
        if () in followed:
            solved.append("split")
        if self.trials[(), "visible_non_exempt"].any():
            solved.append("visible_non_exempt")
        controls = {u_a: self.controls[u_a] for u_a in followed if u_a in self.controls}
        population = replace(self.search.estimator, solved=tuple(solved))
        controls[()] = replace(self.controls[()], estimator=population)
        with unit_of(1):
            work = partial(_shifts_in_batch, controls, 1, self.draws.query.central)
            draws, by_draw = self.draws.each(work)
        shifts = _stacked(by_draw)

        errors = {}
        for name, trial in self._measures(self.trials).items():
            if estimate := central.estimates.get(name):
                reach = max(abs(end - estimate.value) for end in estimate.interval())
                errors[name] = float(np.hypot(reach, 2 * _error(trial)))
        least = np.argmin([self._values(shifts, u_a) for u_a in self.candidates], axis=0)
        best = [Split(*draws.query.split(self.candidates[place])) for place in least.flat]
        splits = {u_a: self._values(shifts, u_a) for u_a in listed}
        return draws.bits(central, self._measures(shifts), errors, best, splits)

    def _follow(self, u_a: Names) -> None:
        """Give a split its control variate, and try that out, unless its value is always 0."""
        refiner = self.search.candidate(u_a).refiner
        if refiner is None or u_a in self.controls:
            return
        query = self.draws.query
        # Over all draws, it takes a quarter of the search's runs. The population takes half of
        # that, since its people do not repeat as those of a block do.
        runs = self.search.runs / (4 if u_a else 8) / len(self.draws.draws)
        self.controls[u_a] = ControlVariate.of(refiner, self.search.tol, runs)
        work = partial(_shifts_in_batch, {u_a: self.controls[u_a]}, 2, query.central, query)
        draws = query.thinned(FEWEST_DRAWS)
        self.trials |= _stacked(work((0, draws)) + work((1, draws)))

    def _close_splits(self) -> list[Names]:
        """The other splits that could be the least in some draws."""
        search = self.search
        best = search.best
        # Two splits vary no more than the total does, and mostly together.
        spread = max(self.trials[(), name].std() for name in ("total", "split"))
        least = search.estimate(best).mean
        reach = least + 2 * spread
        self._follow(best)
        close = []
        for u_a, candidate in search.best_first.splits.items():
            if u_a == best or candidate.estimate is not candidate.nested:
                continue
            while candidate.lower < reach and candidate.estimate.error > search.tol:
                if not candidate.refine_nested(reach):
                    break
            lead = candidate.estimate.mean - least
            if not candidate.estimate.bounded or lead >= 2 * spread:
                continue
            self._follow(u_a)
            # The least of noisy values is too low, so a split must come close by more than noise.
            leads = self._values(self.trials, u_a) - self._values(self.trials, best)
            if lead < 2 * _shared_square(leads[:, 0] - lead) ** 0.5:
                close.append(u_a)
        return close

    def _values(self, shifts: Shifts, u_a: Names, name: str = "split") -> np.ndarray:
        """A quantity's value in each draw: its central estimate plus its change."""
        central = self.search.estimate(u_a, name)
        if central.error == 0 or (u_a, name) not in shifts:
            return np.full_like(shifts[(), "total"], central.mean)
        return np.maximum(central.mean + shifts[u_a, name], 0)

    def _measures(self, shifts: Shifts) -> dict[str, np.ndarray]:
        """Every number in each draw. Within a draw, the parts are not negative and add up."""
        measured = [self._values(shifts, (), name) for name in MEASURED[:3]]
        measured.append(np.min([self._values(shifts, u_a) for u_a in self.candidates], axis=0))
        effects = {name: self._values(shifts, (), name) for name in EFFECTS}
        effects["flip_rate"] = effects["flip_rate"].clip(max=1)
        return decompose(*measured) | effects

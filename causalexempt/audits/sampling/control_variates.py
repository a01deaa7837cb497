"""Carry a sampled estimate from the central draw of the parameters to the other draws.

An accurate audit of every draw would take hours. But on common random numbers, most of a coarse
estimate's error is the same in nearby draws, so it serves as a control variate: a draw's value is
the accurate estimate at the central draw, plus the coarse estimate's change from there.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from causalexempt.audits.draws import Batch, Draws, at_each
from causalexempt.audits.query import CausalQuery, Draw
from causalexempt.audits.sampling.estimators import MeasuredByLevel, Resolution
from causalexempt.audits.sampling.people import REPLICATES, Pool, Replicate
from causalexempt.audits.sampling.refinement import MAX_SINGLETON_SHARE, Refiner, RunBudget
from causalexempt.audits.sampling.search import SampledSearch
from causalexempt.estimates.bits import Bits
from causalexempt.estimates.contrast import Names
from causalexempt.inference.draws.record import FEWEST_DRAWS
from causalexempt.information.parts import EFFECTS, MEASURED, PARTS, decompose
from causalexempt.work import unit_of

# A limit on work.
_MAX_CLOSE_SPLITS = 3
# An independent error of this share of the posterior's spread widens an interval by 2%, since
# sqrt(1 + 0.2^2) = 1.02.
_SMALL = 0.2

#: How far each quantity has moved from the central draw. A key is a U_a and a quantity's name.
Shifts = dict[tuple[Names, str], Any]


@dataclass(frozen=True)
class TrialShifts:
    """One quantity's change from the central draw to a few trial draws, in two replicates.

    Attributes
    ----------
    fine, coarse
        The changes ``(replicate, draw)`` at the present resolution, and at one level below it.
    bounded
        Whether the singleton share is low enough for the changes to be trusted.
    """

    fine: np.ndarray
    coarse: np.ndarray
    bounded: bool = True

    @property
    def posterior_sd(self) -> float:
        """The root of the covariance of the two replicates, to which their noise adds nothing."""
        return max(np.cov(self.fine)[0, 1], 0) ** 0.5

    @property
    def sampling_error(self) -> float:
        return self.fine.var(axis=0, ddof=1).mean() ** 0.5

    @property
    def bias(self) -> float:
        """The root mean square step between levels, from the product of the replicates' steps.

        Their sampling errors are independent, and so average out of the product.
        """
        return max((self.fine - self.coarse).prod(axis=0).mean(), 0) ** 0.5

    @property
    def error(self) -> float:
        if not self.bounded:
            return np.inf
        return np.hypot(self.sampling_error, self.bias)


class ControlVariate(Refiner):
    """Finds, on a few trial draws, the least resolution that gives the changes accurately.

    Its replicates are numbered after those of the central estimate, and are independent of them.
    """

    numbers = range(REPLICATES, REPLICATES + 2)
    levels = 2

    def __init__(self, central: Refiner, draws: Draws, search: SampledSearch) -> None:
        query = draws.query
        # All draws together get a quarter of the search's runs, or a sixth with a trained model,
        # which takes far longer than the mechanisms do.
        runs = search.runs / (6 if query.model.predictor else 4)
        budget = RunBudget(len(self.numbers) * runs / len(draws.draws), np.inf)
        super().__init__(central.estimator, Resolution(0, search.outer - 1), budget)
        self.query = query
        self.trial_draws = [query.central, *query.thinned(FEWEST_DRAWS)]
        self.measure(self.resolution, self.levels)

    def run_at(
        self, resolution: Resolution, levels: int, replicate: Replicate, query: CausalQuery
    ) -> MeasuredByLevel:
        """Run the estimator at the draw of the parameters that ``query`` has."""
        plan = self.estimator.plan.at(query)
        if query.people is not None:
            # What a row says of the latents depends on the parameters.
            size = int(np.clip(2048 * 2.0**resolution.outer, 256, 2**15))
            plan.pilot.pools = [Pool(query.model, query.people, size, replicate)]
        return replace(self.estimator, plan=plan)(resolution, replicate, levels)

    def run(self, resolution: Resolution, levels: int, replicate: Replicate) -> Any:
        """Each quantity's measurements, with the axes (level, trial draw, field)."""
        work = partial(self.run_at, resolution, levels, replicate)
        runs = at_each(work, self.query, (0, self.trial_draws))
        return {name: np.stack([run[name] for run in runs], axis=1) for name in runs[0]}

    def summarise(self, measured: np.ndarray) -> TrialShifts:
        fine, coarse = (measured[:, :, 1:, 0] - measured[:, :, :1, 0]).swapaxes(0, 1)
        return TrialShifts(fine, coarse, measured[:, 0, :, 2].mean() <= MAX_SINGLETON_SHARE)

    def tune(self, name: str, tol: float) -> None:
        """Refine until the error is small beside the changes or ``tol``, as work allows."""
        self.refine_to(name, _SMALL * max(self.estimates[name].posterior_sd, tol))


def _shifts_in_batch(
    controls: dict[Names, ControlVariate], central: Draw, query: CausalQuery, batch: Batch
) -> list[Shifts]:
    """Each quantity's change from the central draw to each draw of a batch.

    Each batch has its own random numbers, so that the sampling error of the coarse estimate at the
    central draw averages out over the batches.
    """
    number, draws = batch
    replicate = Replicate(query.seed, REPLICATES + number)

    def values(query: CausalQuery) -> Shifts:
        return {
            (u_a, name): levels[0].value
            for u_a, control in controls.items()
            for name, levels in control.run_at(control.resolution, 1, replicate, query).items()
        }

    start, *others = at_each(values, query, (number, [central, *draws]))
    return [{key: draw[key] - start[key] for key in start.keys() & draw} for draw in others]


class SplitsOverDraws:
    """The splits that are followed through a posterior, after a search at its central draw.

    Attributes
    ----------
    candidates
        The central draw's best split and those that are close to it. In each draw, M*_NE is the
        least of them.
    missed
        How many more were close.
    """

    def __init__(self, search: SampledSearch, draws: Draws) -> None:
        self.search = search
        self.draws = draws
        self.controls: dict[Names, ControlVariate] = {
            (): ControlVariate(search.population, draws, search)
        }
        spread = max(self._trial((), name).posterior_sd for name in ("total", "split"))
        # The changes need be no more accurate than the central estimate is. And other splits do not
        # matter if its interval already reaches lower than they could.
        minimum = search.minimum()
        self.tol = max(search.tol, np.ptp(minimum.interval()) / 2)
        is_covered = self.tol > search.tol and minimum.below > spread
        close = []
        if not is_covered and search.candidate(search.best).refiner:
            close = self._close_splits(spread)
        self.candidates = list(dict.fromkeys([search.best, *close[:_MAX_CLOSE_SPLITS]]))
        self.missed = len(close[_MAX_CLOSE_SPLITS:])

    def bits(self, central: Bits) -> Bits:
        """The bits over all the draws that there is time for, from those at the central one."""
        listed = [row.u_a for row in central.splits or ()]
        controls = self._tuned_controls([*dict.fromkeys(self.candidates + listed)])
        with unit_of(1):
            work = partial(_shifts_in_batch, controls, self.draws.query.central)
            draws, by_draw = self.draws.each(work)
        measured_in_all = set(by_draw[0]).intersection(*by_draw)
        shifts = {key: np.array([draw[key] for draw in by_draw]) for key in measured_in_all}

        trials = {
            (u_a, name): trial
            for u_a, control in controls.items()
            for name, trial in control.estimates.items()
        }
        fine = self._measures({key: trials[key].fine.ravel() for key in trials})
        coarse = self._measures({key: trials[key].coarse.ravel() for key in trials})
        errors = {}
        for name, estimate in central.estimates.items():
            added = TrialShifts(fine[name].reshape(2, -1), coarse[name].reshape(2, -1)).error
            reach = max(abs(end - estimate.value) for end in estimate.interval())
            errors[name] = float(np.hypot(reach, 2 * added))
        notes = []
        if self.missed:
            notes.append(
                f"{self.missed} more splits are close to the best, and were not followed through "
                "the draws. In some draws non_exempt may be a little too high."
            )
        converged = all(self._trial(u_a).bounded for u_a in self.candidates)
        if not converged:
            notes.append(
                "The critical features are too fine-grained for the work that each draw may take, "
                "so the posterior spread of non_exempt may be too small. Lower num_draws."
            )
        least = np.argmin([self._values(shifts, u_a) for u_a in self.candidates], axis=0)
        best = [self.candidates[place] for place in least]
        splits = {u_a: self._values(shifts, u_a) for u_a in listed}
        central = replace(
            central, converged=converged and central.converged, notes=(*notes, *central.notes)
        )
        return draws.bits(central, self._measures(shifts), errors, best, splits)

    def _trial(self, u_a: Names, name: str = "split") -> TrialShifts:
        if u_a not in self.controls:
            refiner = self.search.candidate(u_a).refiner
            if refiner is None:
                zeros = np.zeros_like(self._trial(()).fine)
                return TrialShifts(zeros, zeros)
            self.controls[u_a] = ControlVariate(refiner, self.draws, self.search)
        return self.controls[u_a].estimates[name]

    def _close_splits(self, spread: float) -> list[Names]:
        """The other splits that are the least in enough draws to matter, the least first."""
        search = self.search
        best = search.best
        least = search.estimate(best).mean

        def could_save(u_a: Names, deviation: float) -> bool:
            """Whether a split falls below the best one by enough, on average, to matter.

            Their difference is taken to be normal, with this standard deviation.
            """
            z = max(search.estimate(u_a).mean - least, 0) / max(deviation, 1e-12)
            saving = deviation * (np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) - z * ndtr(-z))
            return saving > _SMALL**2 * search.tol

        others = sorted(
            search.best_first.splits.keys() - {best},
            key=lambda u_a: (not search.estimate(u_a).bounded, search.estimate(u_a).mean, u_a),
        )
        close = []
        for u_a in others:
            candidate = search.candidate(u_a)
            # Two splits vary no more than the total does, and mostly together.
            while could_save(u_a, spread) and candidate.estimate.error > search.tol:
                is_on_grid = candidate.estimate is not candidate.nested
                if is_on_grid or not candidate.refine_nested(least + spread):
                    break
            if candidate.estimate.bounded and could_save(u_a, spread):
                difference = self._trial(u_a).fine - self._trial(best).fine
                if could_save(u_a, TrialShifts(difference, 0 * difference).bias):
                    close.append(u_a)
        return close

    def _tuned_controls(self, followed: list[Names]) -> dict[Names, ControlVariate]:
        search = self.search
        for u_a in followed:
            if self._trial(u_a).fine.any():
                self.controls[u_a].tune("split", self.tol if u_a in self.candidates else search.tol)
        population = self.controls[()]
        for name in MEASURED[:3]:
            if search.estimate((), name).values.any():
                population.tune(name, search.tol)
        # A table of X_c is costly, so a value that is not needed, or never changes, is not solved.
        solved = []
        if () in followed:
            solved.append("split")
        if self._trial((), "visible_non_exempt").fine.any():
            solved.append("visible_non_exempt")
        population.estimator = replace(search.estimator, solved=tuple(solved))
        return {u_a: self.controls[u_a] for u_a in self.controls if u_a in [(), *followed]}

    def _values(self, shifts: Shifts, u_a: Names, name: str = "split") -> np.ndarray:
        """A quantity's value in each draw: its central estimate plus its change."""
        central = self.search.estimate(u_a, name)
        if central.error == 0 or (u_a, name) not in shifts:
            return np.full_like(shifts[(), "total"], central.mean)
        return np.maximum(central.mean + shifts[u_a, name], 0)

    def _measures(self, shifts: Shifts) -> dict[str, np.ndarray]:
        """Every number in each draw. Within a draw, the parts are not negative and add up."""
        measured = [self._values(shifts, (), name) for name in MEASURED[:3]]
        least = np.min([self._values(shifts, u_a) for u_a in self.candidates], axis=0)
        parts = list(map(decompose, *measured, least))
        measures = {name: np.array([draw[name] for draw in parts]) for name in PARTS}
        measures |= {name: self._values(shifts, (), name) for name in EFFECTS}
        return measures | {"flip_rate": measures["flip_rate"].clip(max=1)}

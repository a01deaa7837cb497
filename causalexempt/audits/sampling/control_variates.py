"""Carry a sampled estimate from the central draw of the parameters to the other draws.

An accurate audit of every draw would take hours. But on common random numbers, most of a coarse
estimate's error is the same in nearby draws, so it serves as a control variate: a draw's value is
the accurate estimate at the central draw, plus the coarse estimate's change from there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtr

from causalexempt.audits.draws import FEWEST_DRAWS, Batch, BitsByDraw, Draws, at_each
from causalexempt.audits.query import CausalQuery, Draw
from causalexempt.audits.sampling.estimators import Resolution
from causalexempt.audits.sampling.refinement import MAX_SINGLETON_SHARE, Budget, Estimator, Refiner
from causalexempt.audits.sampling.replicate import REPLICATES, Replicate
from causalexempt.audits.sampling.search import Names, SampledSearch
from causalexempt.estimates.bits import Bits
from causalexempt.information.parts import EFFECTS, MEASURED, PARTS, decompose
from causalexempt.progress import unit_of

MAX_CLOSE_SPLITS = 3
# Independent errors of this size, beside the posterior's spread, widen an interval by 2%.
_SMALL = 0.2


@dataclass(frozen=True)
class Changes:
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
    bounded: bool

    @property
    def posterior_sd(self) -> float:
        """The root of the covariance of the two replicates, to which their noise adds nothing."""
        return float(np.sqrt(max(np.cov(self.fine)[0, 1], 0)))

    @property
    def sampling_error(self) -> float:
        return float(np.sqrt(np.mean(self.fine.var(axis=0, ddof=1))))

    @property
    def bias(self) -> float:
        """The root mean square step between levels, from the product of the replicates' steps.

        Their sampling errors are independent, and so average out of the product.
        """
        return float(np.sqrt(max((self.fine - self.coarse).prod(axis=0).mean(), 0)))

    @property
    def error(self) -> float:
        return float(np.hypot(self.sampling_error, self.bias)) if self.bounded else np.inf


@dataclass(frozen=True)
class _AtDraws:
    """An estimator whose measurements have a further axis, for some draws."""

    estimator: Estimator
    query: CausalQuery
    draws: Sequence[Draw]

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        return self.estimator.runs(resolution)

    def __call__(self, resolution: Resolution, replicate: Replicate, levels: int) -> list[dict]:
        query = self.query.remembering()
        own = (self.estimator.at(query.at(draw), resolution, replicate) for draw in self.draws)
        by_level = zip(
            *(estimator(resolution, replicate, levels) for estimator in own), strict=True
        )
        return [{name: [draw[name] for draw in found] for name in found[0]} for found in by_level]


class ControlVariate(Refiner):
    """Finds, on a few trial draws, the least resolution that gives the changes accurately.

    Its replicates are numbered after those of the central estimate, and are independent of them.
    """

    numbers = range(REPLICATES, REPLICATES + 2)
    levels = 2

    def __init__(
        self, estimator: Estimator, query: CausalQuery, draws: Draws, start: Resolution, runs: float
    ) -> None:
        trial = [draws.central, *Draws.of(draws.record, FEWEST_DRAWS).draws]
        each = len(self.numbers) * runs / len(draws.draws)
        super().__init__(_AtDraws(estimator, query, trial), query, start, Budget(each, np.inf))
        self.base_estimator = estimator
        self.measure(start, self.levels)

    def summarise(self, measured: np.ndarray) -> Changes:
        fine, coarse = (measured[:, :, 1:, 0] - measured[:, :, :1, 0]).swapaxes(0, 1)
        return Changes(fine, coarse, bool(measured[:, 0, :, 2].mean() <= MAX_SINGLETON_SHARE))

    def tune(self, name: str, tol: float) -> None:
        """Refine until the error is small beside the changes or ``tol``, as work allows."""
        self.refine_to(name, _SMALL * max(self.replicates[name].posterior_sd, tol))


def changes_over_draws(
    controls: Mapping[Names, ControlVariate], query: CausalQuery, draws: Draws
) -> tuple[Draws, dict[tuple[Names, str], np.ndarray]]:
    """The draws that there was time for, and each quantity's change in each of them."""
    plans = {key: (own.base_estimator, own.resolution) for key, own in controls.items()}
    draws, found = draws.each(partial(_changes, plans, draws.central), query)
    return draws, {
        key: np.array([own[key] for own in found])
        for key in found[0]
        if all(key in own for own in found)
    }


def _changes(
    plans: Mapping[Names, tuple[Estimator, Resolution]],
    central: Draw,
    query: CausalQuery,
    batch: Batch,
) -> list[dict[tuple[Names, str], float]]:
    """Each quantity's change from the central draw to each draw of a batch.

    Each batch has its own random numbers, so that the sampling error of the coarse estimate at the
    central draw averages out over the batches.
    """
    replicate = Replicate(query.seed, ControlVariate.numbers[0] + batch[0])

    def values(query: CausalQuery) -> dict[tuple[Names, str], float]:
        found = {
            key: own.at(query, at, replicate)(at, replicate, 1)[0]
            for key, (own, at) in plans.items()
        }
        return {(key, name): m.value for key, own in found.items() for name, m in own.items()}

    start, *found = at_each(values, query, (batch[0], [central, *batch[1]]))
    return [{key: own[key] - start[key] for key in start.keys() & own.keys()} for own in found]


def audit_over_draws(
    search: SampledSearch,
    query: CausalQuery,
    draws: Draws,
    summary: Callable[[SampledSearch], Bits],
) -> Bits:
    """The audit of a posterior, from a finished search at its central draw.

    In each draw, M*_NE is the least of the central draw's best split and those that are close to
    it.
    """
    # A trained model takes far longer than the mechanisms do.
    runs = search.runs / (6 if query.model.predictor else 4)
    controls, start = dict[Names, ControlVariate](), Resolution(0, search.outer - 1)

    def changes(u_a: Names, name: str = "split") -> Changes:
        refiner = search.candidate(u_a).refiner if u_a else search.population
        if refiner is None:
            none = np.zeros_like(changes((), "total").fine)
            return Changes(none, none, bounded=True)
        if u_a not in controls:
            controls[u_a] = ControlVariate(refiner.estimator, query, draws, start, runs)
        return controls[u_a].replicates[name]

    spread = max(changes((), name).posterior_sd for name in ("total", "split"))
    # The changes need be no more accurate than the central estimate is. And other splits do not
    # matter if its interval already reaches lower than they could.
    known = max(search.tol, float(np.ptp(search.minimum().interval(0.95))) / 2)
    covered = known > search.tol and search.minimum().below > spread
    close, missed = ([], 0) if covered else _close_splits(search, changes, spread)
    candidates = list(dict.fromkeys([search.best, *close]))
    base = summary(search)
    listed = [row.u_a for row in base.splits or ()]
    for u_a in dict.fromkeys([*candidates, *listed]):
        if changes(u_a).fine.any():
            controls[u_a].tune("split", known if u_a in candidates else search.tol)
    for name in MEASURED[:3]:
        if search.measure(name).values.any():
            controls[()].tune(name, search.tol)
    needed = {u_a: own for u_a, own in controls.items() if u_a in ((), *candidates, *listed)}
    # A table of X_c is costly, so a value that is not needed, or never changes, is not solved for.
    solved = {
        "split": () in (*candidates, *listed),
        "visible_non_exempt": changes((), "visible_non_exempt").fine.any(),
    }
    needed[()].base_estimator = replace(
        search.population.estimator,
        unique=tuple(name for name, wanted in solved.items() if wanted),
    )
    with unit_of(1):
        draws, moved = changes_over_draws(needed, query, draws)

    def level(moved: Mapping[tuple[Names, str], np.ndarray], u_a: Names, name: str) -> np.ndarray:
        """A quantity's value in each draw: its central estimate plus its change."""
        own = search.candidate(u_a).replicates if name == "split" else search.measure(name)
        proven = (own.bounded and not own.error) or (u_a, name) not in moved
        return np.maximum(own.mean + (0 * moved[(), "total"] if proven else moved[u_a, name]), 0)

    def numbers(moved: Mapping[tuple[Names, str], np.ndarray]) -> dict[str, np.ndarray]:
        """Every number in each draw. Within a draw, the parts are not negative and add up."""
        measured = [level(moved, (), name) for name in MEASURED[:3]]
        measured.append(np.min([level(moved, u_a, "split") for u_a in candidates], axis=0))
        parts = [decompose(*draw) for draw in zip(*measured, strict=True)]
        found = {name: np.array([draw[name] for draw in parts]) for name in PARTS}
        found |= {name: level(moved, (), name) for name in EFFECTS}
        return found | {"flip_rate": np.minimum(found["flip_rate"], 1)}

    trial = {(u, name): own for u, f in needed.items() for name, own in f.replicates.items()}
    fine, coarse = (
        numbers({key: getattr(own, which).ravel() for key, own in trial.items()})
        for which in ("fine", "coarse")
    )
    errors = {}
    for name in base.estimates:
        added = Changes(fine[name].reshape(2, -1), coarse[name].reshape(2, -1), True).error
        reach = max(abs(end - base[name]) for end in base.estimates[name].interval())
        errors[name] = float(np.hypot(reach, 2 * added))
    notes = []
    if missed:
        notes.append(
            f"{missed} more splits are close to the best, and were not followed through the "
            "draws. In some draws non_exempt may be a little too high."
        )
    if too_sparse := not all(changes(u_a).bounded for u_a in candidates):
        notes.append(
            "The critical features are too fine-grained for the work that each draw may take, so "
            "the posterior spread of non_exempt may be too small. Lower num_draws."
        )
    best = np.argmin([level(moved, u_a, "split") for u_a in candidates], axis=0)
    splits = {u_a: level(moved, u_a, "split") for u_a in listed}
    found = BitsByDraw(
        numbers(moved), errors, [candidates[i] for i in best], splits, not too_sparse, notes
    )
    return draws.bits(query, base, found)


def _close_splits(
    search: SampledSearch, changes: Callable[[Names], Changes], spread: float
) -> tuple[list[Names], int]:
    """The other splits that are the least in enough draws to matter, and how many are left out."""
    best, tol = search.best, search.tol
    least = search.candidate(best).replicates.mean

    def saving(u_a: Names, apart: float) -> float:
        """The expected amount by which a split falls below the best one.

        Their difference is taken to be normal, with the standard deviation ``apart``.
        """
        z = max(search.candidate(u_a).replicates.mean - least, 0) / max(apart, 1e-12)
        return apart * (np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) - z * ndtr(-z))

    def matters(u_a: Names) -> bool:
        own = search.candidate(u_a)
        # Two splits vary no more than the total does, and mostly together.
        while saving(u_a, spread) > _SMALL**2 * tol and own.replicates.error > tol:
            if not own.refine(least + spread):
                break
        if not own.replicates.bounded or saving(u_a, spread) <= _SMALL**2 * tol:
            return False
        apart = changes(u_a).fine - changes(best).fine
        return saving(u_a, Changes(apart, 0 * apart, True).bias) > _SMALL**2 * tol

    if search.candidate(best).refiner is None:
        return [], 0
    others = sorted(
        search.search.splits.keys() - {best},
        key=lambda u: (
            not search.candidate(u).replicates.bounded,
            search.candidate(u).replicates.mean,
            u,
        ),
    )
    close = list(filter(matters, others))
    return close[:MAX_CLOSE_SPLITS], len(close[MAX_CLOSE_SPLITS:])

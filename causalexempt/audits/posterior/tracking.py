"""Follow a sampled audit from one draw of the parameters to the others.

An accurate audit of every draw would take hours. But on common random numbers, most of a coarse
estimate's error is the same in nearby draws. So a draw's value is the accurate one at the anchor,
plus the coarse estimate's change from there. Two seeds and two resolutions show what error is left.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalexempt.audits.posterior.draws import Draws, Parameters, at_each, jitter
from causalexempt.audits.sampling.estimators import (
    Measurement,
    PopulationEstimator,
    Resolution,
    SplitEstimator,
)
from causalexempt.audits.sampling.noise import draw_pool
from causalexempt.audits.sampling.race import Names, Race
from causalexempt.audits.sampling.refinement import MAX_CROWDING, REPLICATES
from causalexempt.audits.sampling.study import Study

Key = tuple[Names, str]

# Independent errors of this size, beside the posterior's spread, widen an interval by 2%.
_SMALL = 0.2


@dataclass(frozen=True)
class Changes:
    """One quantity's change from the anchor to each of some draws.

    Attributes
    ----------
    steps
        How much of each change came with the last step in resolution.
    """

    values: np.ndarray
    steps: np.ndarray
    crowded: bool


@dataclass(frozen=True)
class Track:
    """An estimator, at the resolution at which it follows the draws."""

    estimator: PopulationEstimator | SplitEstimator
    resolution: Resolution

    @property
    def runs(self) -> int:
        block, count = self.estimator.runs(self.resolution)
        return block * count

    def altered(self, **changes: Any) -> Track:
        return replace(self, estimator=replace(self.estimator, **changes))


class Tracker:
    """The splits that are followed, each no more finely than the posterior's width calls for."""

    def __init__(self, race: Race, draws: Draws, runs: int) -> None:
        self.race, self.draws, self.anchor = race, draws, draws.anchor
        self.study = replace(race.study, pools=())
        self.runs_for_each = runs // len(draws)
        self.tracks: dict[Names, Track] = {}
        self._probed: dict[tuple[Names, Resolution, int], dict[Key, Changes]] = {}

    def track(self, u_a: Names) -> Track:
        if u_a not in self.tracks:
            estimator = self.race.refiner(u_a).estimator
            assert isinstance(estimator, PopulationEstimator | SplitEstimator)
            self.tracks[u_a] = Track(estimator, self.race.start).altered(study=self.study)
        return self.tracks[u_a]

    def probe(self, u_a: Names, seed: int) -> dict[Key, Changes]:
        """The changes to a few draws, under the first seed or the second."""
        key = (u_a, self.track(u_a).resolution, seed)
        if key not in self._probed:
            self._probed[key] = self._changes({u_a: self.track(u_a)}, self.draws.probes, seed)
        return self._probed[key]

    def tune(self, u_a: Names, names: Sequence[str]) -> None:
        """Refine until the error of the changes is small beside them, or the work is too much."""
        while True:
            track, first, second = self.track(u_a), self.probe(u_a, 0), self.probe(u_a, 1)
            pairs = [(first[u_a, name], second[u_a, name]) for name in names]
            options = [option for pair in pairs for option in self._options(track, *pair)]
            allowed = [own for own in options if track.runs < own.runs <= self.runs_for_each]
            if not allowed:
                return
            self.tracks[u_a] = allowed[0]

    def follow(self, splits: Sequence[Names]) -> dict[Key, Changes]:
        """The changes to every draw. Their steps are known from the probes, and so are skipped."""
        tracks = {u_a: self.track(u_a).altered(with_step=False) for u_a in splits}
        return self._changes(tracks, self.draws.parameters, 0)

    def _changes(
        self, tracks: Mapping[Names, Track], draws: Sequence[Parameters], seed: int
    ) -> dict[Key, Changes]:
        study = self.study
        measure = partial(_measure, study, tracks, [study.request.seed, REPLICATES + seed])
        anchor, *found = at_each(measure, [self.anchor, *draws], study.request.n_jobs)
        changes = {}
        for key, start in anchor.items():
            values, steps, _, crowding = np.array([own[key] for own in found]).T
            crowded = bool(crowding.mean() > MAX_CROWDING)
            changes[key] = Changes(values - start.value, steps - start.step, crowded)
        return changes

    def _options(self, track: Track, first: Changes, second: Changes) -> list[Track]:
        inner, outer = track.resolution
        chance, bias = jitter(first.values, second.values), drift(first.steps, second.steps)
        spread = np.std((first.values + second.values) / 2)
        allowed = max(_SMALL * spread, self.race.tol / 6)
        if first.crowded:
            finer = [Resolution(inner + 1, outer)]
        elif np.hypot(chance, bias) <= allowed:
            finer = []
        else:
            finer = [Resolution(inner + 1, outer)] if bias > chance else []
            finer += [Resolution(inner, outer + 2)] if chance > 1.5 * allowed else []
            finer += [Resolution(inner, outer + 1)] if chance > allowed / 2 else []
        return [replace(track, resolution=resolution) for resolution in finer]


def drift(first: np.ndarray, second: np.ndarray) -> float:
    """The typical size of what two seeds' errors have in common. Their noise averages out."""
    return float(np.sqrt(max(np.mean(first * second), 0.0)))


def _measure(
    study: Study, tracks: Mapping[Names, Track], seed: Sequence[int], parameters: Parameters
) -> dict[Key, Measurement]:
    request = study.request.at(parameters)
    study = replace(study, request=request)
    if request.people is not None:
        # The latents are inferred again, since what a row says of them depends on the parameters.
        finest = max(track.resolution.outer for track in tracks.values())
        size = int(np.clip(2048 * 2.0**finest, 256, 2**15))
        study = replace(study, pools=(draw_pool(request.model, request.people, size, seed),))
    found: dict[Key, Measurement] = {}
    for u_a, track in tracks.items():
        estimator = replace(
            track.estimator, study=study, design=study.adopt(track.estimator.design)
        )
        found |= {(u_a, name): own for name, own in estimator(track.resolution, seed).items()}
    return found

"""Each draw's audit of a model that must be sampled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtr

from causalexempt.audits.parts import MEASURED, PARTS, decompose
from causalexempt.audits.posterior.draws import Draws, jitter
from causalexempt.audits.posterior.findings import Findings
from causalexempt.audits.posterior.tracking import Key, Tracker, drift
from causalexempt.audits.request import Request
from causalexempt.audits.sampling.audit import EFFECTS, run_race, summarise
from causalexempt.audits.sampling.race import MAX_SEARCHED_LATENTS, Names, Race
from causalexempt.information.splits import every_split
from causalexempt.results.audit import Audit

MAX_RIVALS = 3
_OUT_OF_REACH = 8


def sampled_findings(request: Request, draws: Draws) -> Findings:
    race = run_race(request.at(draws.anchor))
    # Following one estimator through every draw may cost half of one accurate estimate.
    tracker = Tracker(race, draws, race.budget.each // 2)
    rivals, missed = _rivals(race, tracker)
    contenders = list(dict.fromkeys([race.best, *rivals]))
    anchor = summarise(race)
    listed = [row.u_a for row in anchor.splits or ()]
    splits = list(dict.fromkeys([*contenders, *listed]))
    moving = [u_a for u_a in dict.fromkeys([(), *splits]) if not (u_a and race.known_zero(u_a))]
    for u_a in moving:
        names = ["split"] * (u_a in splits) + ([] if u_a else list(MEASURED[:3]))
        tracker.tune(u_a, [name for name in names if not race.known_zero(u_a, name)])

    changes = tracker.follow(moving)
    moved = {key: own.values for key, own in changes.items()}
    by_split = {u_a: _level(race, moved, u_a, "split") for u_a in splits}
    best = np.argmin([by_split[u_a] for u_a in contenders], axis=0)
    errors = _errors(race, tracker, moving, contenders)
    notes = []
    if missed:
        notes.append(
            f"{missed} more splits are close to the best, and were not followed through the "
            "draws. In some draws non_exempt may be a little too high."
        )
    if crowded := any(changes[u_a, "split"].crowded for u_a in contenders if u_a in moving):
        notes.append(
            "The critical features are too fine-grained for the work that each draw may take, so "
            "the posterior spread of non_exempt may be too small. Lower num_draws."
        )
    return Findings(
        anchor=anchor,
        values=_numbers(race, moved, contenders),
        errors={
            name: np.hypot(_reach(anchor, name), 2 * errors[name]) for name in anchor._uncertainty
        },
        best=[contenders[index] for index in best],
        splits={u_a: by_split[u_a] for u_a in listed},
        converged=anchor.converged and not crowded,
        notes=notes,
    )


def _reach(audit: Audit, name: str) -> float:
    """How far the 95% interval goes from the value."""
    return max(abs(end - getattr(audit, name)) for end in audit.interval(name))


def _rivals(race: Race, tracker: Tracker) -> tuple[list[Names], int]:
    """The other splits that are the least in enough draws to matter, and how many are left out."""
    best = race.best
    if race.known_zero(best) or not race.study.reached_by_groups:
        return [], 0
    # The race stops at a split that is 0, which it need not be in other draws.
    searched = len(race.shared) <= MAX_SEARCHED_LATENTS
    others = [u_a for u_a, _ in every_split(race.shared)] if searched else race.runners
    close = []
    for u_a in others:
        if race.known_zero(u_a):
            return [u_a], 0
        if u_a != best and not race.series(u_a).crowded and _undercuts(race, tracker, u_a, best):
            close.append(u_a)
    close.sort(key=lambda u_a: race.series(u_a).mean)
    for u_a in close[:MAX_RIVALS]:
        # Most rivals are close only for being roughly measured, and drop out when refined.
        while race.series(u_a).error > race.tol and _undercuts(race, tracker, u_a, best):
            if not race.refiner(u_a).refine("split", race.tol):
                break
    rivals = [u_a for u_a in close[:MAX_RIVALS] if _undercuts(race, tracker, u_a, best)]
    return rivals, len(close[MAX_RIVALS:])


def _undercuts(race: Race, tracker: Tracker, u_a: Names, best: Names) -> bool:
    """Whether a split may fall below the best by enough, on average over the draws, to matter."""
    lead = max(race.bounds(u_a)[0] - race.series(best).mean, 0)
    # These are cheap to follow, and show how far the draws move anything.
    typical = [
        tracker.probe((), 0)[(), name].values.std() for name in ("total", "entropy", "split")
    ]
    if race.series(u_a).mean - race.series(best).mean > _OUT_OF_REACH * max(typical):
        return False

    def differences(seed: int) -> np.ndarray:
        own, least = (tracker.probe(split, seed)[split, "split"].values for split in (u_a, best))
        return own - least

    def matters(spread: float) -> bool:
        z = lead / max(spread, 1e-12)
        return spread * (np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) - z * ndtr(-z)) > race.tol / 30

    # One seed overstates how far the two move apart, so a second is needed only if that matters.
    first = differences(0)
    return matters(drift(first, first)) and matters(drift(first, differences(1)))


def _level(race: Race, moved: Mapping[Key, np.ndarray], u_a: Names, name: str) -> np.ndarray:
    if race.known_zero(u_a, name):
        return np.zeros(len(moved[(), "total"]))
    return np.maximum(race.series(u_a, name).mean + moved[u_a, name], 0)


def _numbers(
    race: Race, moved: Mapping[Key, np.ndarray], contenders: Sequence[Names]
) -> dict[str, np.ndarray]:
    """Every number in each draw. Within a draw, the parts are not negative and add up."""
    measured = [_level(race, moved, (), name) for name in MEASURED[:3]]
    measured.append(np.min([_level(race, moved, u_a, "split") for u_a in contenders], axis=0))
    parts = [decompose(*draw) for draw in zip(*measured, strict=True)]
    numbers = {name: np.array([draw[name] for draw in parts]) for name in PARTS}
    numbers |= {name: _level(race, moved, (), name) for name in EFFECTS}
    return numbers | {"flip_rate": np.minimum(numbers["flip_rate"], 1)}


def _errors(
    race: Race, tracker: Tracker, moving: Sequence[Names], contenders: Sequence[Names]
) -> dict[str, float]:
    """The typical error that following adds to each number in a draw."""
    plain, finer = [], []
    for seed in range(2):
        probed = {key: own for u_a in moving for key, own in tracker.probe(u_a, seed).items()}
        plain.append(_numbers(race, {k: own.values for k, own in probed.items()}, contenders))
        stepped = {key: own.values + own.steps for key, own in probed.items()}
        finer.append(_numbers(race, stepped, contenders))
    return {
        name: np.hypot(
            jitter(plain[0][name], plain[1][name]),
            drift(finer[0][name] - plain[0][name], finer[1][name] - plain[1][name]),
        )
        for name in plain[0]
    }

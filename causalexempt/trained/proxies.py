"""Which features the model uses to carry a gap: their Shapley shares of it.

A person becomes their twin one feature at a time, in a random order and in its reverse (Mitchell
et al., 2022). Each feature's steps are a score like any other, so the shares add up to the gap.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from causalexempt.contrasts.frames.findings import resolution
from causalexempt.contrasts.sample import Sample
from causalexempt.estimates.gaps import DIRECT, OTHERS, Proxy
from causalexempt.estimates.intervals import Wald
from causalexempt.trained.borrowing import Borrowed
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.differences import Differences
from causalexempt.trained.scoring import Hybrids

#: Each costs the model a row for each person and order, so the rest share one.
MOST_PLAYERS = 48
_ROWS_AT_ONCE = 2**18

#: By name, the columns that are swapped together.
Players = Mapping[str, tuple[str, ...]]


def players_of(cohort: Cohort, read: set[str]) -> dict[str, tuple[str, ...]]:
    """Each free column that the model may ``read``, with dummies as one, and then the group."""
    together = {name: dummies for dummies in cohort.ties.dummies for name in dummies}
    sets = dict.fromkeys(together.get(name, (name,)) for name in cohort.ties.free)
    players = {_name_of(names): names for names in sets}
    if read & set(cohort.ties.direct):
        players[DIRECT] = cohort.ties.direct
    return players


def _name_of(columns: tuple[str, ...]) -> str:
    return ", ".join(columns) if len(columns) <= 3 else f"{columns[0]} ... {columns[-1]}"


def likeliest(players: Players, borrowed: Borrowed, differences: Differences) -> Players:
    """At most ``MOST_PLAYERS``: those that both differ by group and go with the model's changes."""
    if len(players) <= MOST_PLAYERS:
        return players
    cohort = borrowed.cohort
    rows = cohort.fitted[0]
    changes = borrowed.changes[rows, 0]
    pairs = np.column_stack([rows, borrowed.donors[rows, 0]])
    deviates = -ndtri(differences.block_p_values.min(axis=1).clip(1e-300, 1) / 2)
    promise = dict.fromkeys(cohort.ties.direct, np.inf)
    for block, deviate in zip(cohort.blocks, deviates, strict=True):
        steps = [pair[:, 0] - pair[:, 1] for pair in block.statistics(pairs, moments=1)]
        use = max(abs(step @ changes) / (np.linalg.norm(step) or 1.0) for step in steps)
        promise |= dict.fromkeys(block.columns, use * (1 + deviate))
    for formula in cohort.ties.formulas:
        promise[formula.name] = max(promise.get(name, 0.0) for name in formula.parents)
    ranked = sorted(players, key=lambda name: -promise.get(players[name][0], 0.0))
    kept = {name: players[name] for name in players if name in ranked[: MOST_PLAYERS - 1]}
    rest = (column for name in players if name not in kept for column in players[name])
    return kept | {OTHERS: tuple(rest)}


def find_proxies(borrowed: Borrowed, players: Players, people: int, orders: int) -> Iterator[Proxy]:
    """The shares from so many of the ``people``, each in so many ``orders``."""
    cohort = borrowed.cohort
    grouped = cohort.grouped
    rows, sampled = grouped.subsample(people, "sampled")
    rng = grouped.rng("orders")
    steps = np.zeros((len(rows), len(players)))
    size = max(_ROWS_AT_ONCE // (orders * max(len(players), 1)), 1)
    for start in range(0, len(rows) if players else 0, size):
        some = slice(start, start + size)
        steps[some] = _mean_steps(borrowed, players, rows[some], orders, rng)

    # Someone who was not sampled stands at their group's mean, and the rest are weighted up.
    mass = sampled.sample.mass
    totals = np.bincount(sampled.z, mass, len(grouped.groups))
    inflation = (sampled.counted / grouped.counted[rows])[:, None]
    means = np.zeros((len(grouped.groups), len(players)))
    np.add.at(means, sampled.z, mass[:, None] * steps)
    means /= np.where(totals > 0, totals, 1)[:, None]
    centred = (steps - means[sampled.z]) * inflation
    # The steps use fewer twins than the gap does. Each share takes up the difference as far as it
    # varies with their total, which is a control variate.
    total = centred.sum(axis=1)
    spread = mass @ total**2
    parts = np.full(len(players), 1 / max(len(players), 1))
    if spread > resolution(borrowed.values) ** 2:
        parts = (mass * total) @ centred / spread
    elif np.abs(means).any():
        parts = np.abs(means).sum(axis=0) / np.abs(means).sum()
    difference = borrowed.scores - means.sum(axis=1)[grouped.z]
    difference[rows] -= total

    shares: dict[int, dict[str, Wald]] = {}
    for at, name in enumerate(dict.fromkeys([*players, DIRECT])):
        scores = np.zeros(len(cohort))
        if name in players:
            scores = means[grouped.z, at] + parts[at] * difference
            scores[rows] += centred[:, at]
        for group, gap in cohort.comparer.gaps(scores).items():
            wald = gap.wald(spread=gap.spread)
            if scores.any():
                wald = replace(wald, error=max(wald.error, resolution(borrowed.values)))
            if len(rows) < len(cohort):
                wald = _allowing_for(wald, sampled.sample, sampled.membership(group), borrowed)
            shares.setdefault(group, {})[name] = wald
    for group, by_name in shares.items():
        yield from (Proxy(grouped.groups[group], name, wald) for name, wald in by_name.items())


def _allowing_for(wald: Wald, sample: Sample, member: np.ndarray, borrowed: Borrowed) -> Wald:
    """A share rests on the members who were sampled, however many the gap does."""
    size = max(sample.units(member), 2)
    wald = replace(wald, degrees=min(wald.degrees, size - 1))
    return replace(wald, trials=size) if borrowed.output.scale.counted and wald.error else wald


def _mean_steps(
    borrowed: Borrowed, players: Players, rows: np.ndarray, orders: int, rng: np.random.Generator
) -> np.ndarray:
    """``[person, player]``: how far the outcome falls as that player is swapped."""
    count = len(players)
    places = rng.random((len(rows), orders // 2, count)).argsort(axis=-1)
    places = np.concatenate([places, count - 1 - places], axis=1)
    twins = np.arange(orders) % borrowed.donors.shape[1]
    donors = borrowed.donors[rows][:, twins, None]
    people = np.broadcast_to(rows[:, None, None], (len(rows), orders, count - 1))
    sources = {}
    for at, columns in enumerate(players.values()):
        swapped = places[..., at, None] < np.arange(1, count)
        sources[columns] = np.where(swapped, donors, people).astype(np.int32).ravel()
    between = borrowed.outcomes_of(Hybrids(people.ravel(), sources)).reshape(people.shape)
    real = np.broadcast_to(borrowed.values[rows, None, None], donors.shape)
    last = borrowed.lent[rows][:, twins, None]
    falls = -np.diff(np.concatenate([real, between, last], axis=-1), axis=-1)
    if borrowed.output.is_mean:
        falls[np.abs(falls) <= borrowed.scorer.rounding(real)] = 0.0
    return np.asarray(np.take_along_axis(falls, places, axis=-1).mean(axis=1))

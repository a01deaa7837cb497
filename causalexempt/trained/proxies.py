"""Which features the model uses to carry a gap: their Shapley shares of it.

A person becomes their twin one feature at a time, in a random order and in its reverse (Mitchell
et al., 2022). Each feature's steps are a score like any other, so the shares add up to the gap.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.special import ndtri
from sklearn.utils import gen_batches

from causalexempt.contrasts.frames.findings import resolution
from causalexempt.contrasts.shapley import Coalitions
from causalexempt.estimates.contrast import Names
from causalexempt.estimates.gaps import DIRECT, OTHERS, Proxy
from causalexempt.trained.scoring import MixedRows, ScoredCohort

#: A limit on work. Each costs the model a row for each person and order, so the rest share one.
MOST_PLAYERS = 48
_ROWS_AT_ONCE = 2**18
#: A share needs a spread, so there are none from fewer than about so many people of each group.
_FEWEST_OF_A_GROUP = 4

#: By name, the columns that are swapped together.
Players = dict[str, Names]


def find_players(scored: ScoredCohort, read: set[str], p_values: np.ndarray) -> Players:
    """Each signal and free column, with dummies as one, and the group if it may be ``read``.

    Past ``MOST_PLAYERS``, those are kept that go with the model's changes and, by their
    ``p_values[block, group]``, differ by group.
    """
    cohort = scored.cohort
    ties = cohort.ties
    together = {name: dummies for dummies in ties.dummies for name in dummies}
    players = {}
    for columns in (*ties.signals, *(together.get(name, (name,)) for name in ties.free)):
        label = ", ".join(columns) if len(columns) <= 3 else f"{columns[0]} ... {columns[-1]}"
        players[label] = columns
    direct = {*ties.direct}.difference(*ties.signals)
    if read & direct:
        players[DIRECT] = tuple(direct)
    if len(players) <= MOST_PLAYERS:
        return players

    rows = cohort.fitted_rows
    changes = scored.changes[rows, 0]
    pairs = np.array([rows, scored.donors.rows[rows, 0]])
    deviates = -ndtri(p_values.min(axis=1).clip(1e-300, 1) / 2)
    uses = []
    for block in cohort.blocks:
        steps = [real - lent for real, lent in block.statistics(pairs, moments=1)]
        uses.append(max(abs(step @ changes) / (np.linalg.norm(step) or 1.0) for step in steps))
    promise = uses * (1 + deviates)
    ranked = sorted(
        players,
        key=lambda name: (name != DIRECT, -promise[cohort.behind[players[name][0]]].max(initial=0)),
    )
    kept = {name: players[name] for name in players if name in ranked[: MOST_PLAYERS - 1]}
    rest = (column for name in players if name not in kept for column in players[name])
    return kept | {OTHERS: tuple(rest)}


def find_proxies(scored: ScoredCohort, players: Players, budget: int) -> dict[int, list[Proxy]]:
    """Each group's shares, from as many people and orders as a ``budget`` of rows pays for."""
    cohort = scored.cohort
    proxies: dict[int, list[Proxy]] = defaultdict(list)
    count = len(players)
    cost = max(count - 1, 1)
    pairs = min(budget // (2 * cost * len(cohort)), scored.donors.rows.shape[1] // 2)
    orders = 2 * max(pairs, 1)
    people = budget // (orders * cost) if count > 1 else len(cohort)
    if people < min(_FEWEST_OF_A_GROUP * cohort.groups, len(cohort)):
        return proxies
    rows, sampled = cohort.grouped.subsample(people, "sampled")
    steps = np.zeros((len(rows), count))
    if players:
        rng = cohort.rng("orders")
        size = max(_ROWS_AT_ONCE // (orders * count), 1)
        for batch in gen_batches(len(rows), size):
            steps[batch] = _mean_steps(scored, players, rows[batch], orders, rng)

    # Someone who was not sampled stands at their group's mean, and the rest are weighted up.
    mass = sampled.sample.mass
    weights = mass / np.bincount(sampled.z, mass)[sampled.z]
    means = np.zeros((cohort.groups, count))
    np.add.at(means, sampled.z, weights[:, None] * steps)
    inflation = sampled.counted / cohort.grouped.counted[rows]
    centred = (steps - means[sampled.z]) * inflation[:, None]
    # The steps use fewer twins than the gap does. Each share takes up the difference as far as it
    # varies with their total, which is a control variate.
    total = centred.sum(axis=1)
    spread = mass @ total**2
    least_error = resolution(scored.values)
    parts = np.ones(count) / count
    if spread > least_error**2:
        parts = (mass * total) @ centred / spread
    elif means.any():
        parts = np.abs(means).sum(axis=0) / np.abs(means).sum()
    difference = scored.changes.mean(axis=1) - means.sum(axis=1)[cohort.z]
    difference[rows] -= total

    for place, name in enumerate(dict.fromkeys([*players, DIRECT])):
        scores = np.zeros(len(cohort))
        if name in players:
            scores = means[cohort.z, place] + parts[place] * difference
            scores[rows] += centred[:, place]
        scores = scored.donors.corrected(scores, cohort.everyone)
        for group, gap in cohort.comparer.gaps(scores).items():
            share = gap.wald(spread=gap.spread)
            if scores.any():
                share = replace(share, error=max(share.error, least_error))
            if len(rows) < len(cohort):
                # A share rests on the members who were sampled, however many the gap does.
                units = max(sampled.sample.units(sampled.membership(group)), 2)
                share = replace(share, degrees=min(share.degrees, units - 1))
                if scored.output.scale.counted and share.error:
                    share = replace(share, trials=units)
            proxies[group].append(Proxy(sampled.groups[group], name, share))
    return proxies


def _mean_steps(
    scored: ScoredCohort, players: Players, rows: np.ndarray, orders: int, rng: np.random.Generator
) -> np.ndarray:
    """``[person, player]``: how far the outcome falls as that player is swapped."""
    count = len(players)
    places = rng.random((len(rows), orders // 2, count)).argsort()
    coalitions = Coalitions(count, np.hstack([places, count - 1 - places]).transpose(2, 0, 1))
    twins = np.arange(orders) % scored.donors.rows.shape[1]
    donors = scored.donors.rows[rows][:, twins]
    # The changes with no player swapped, and with all, are known already.
    people = np.broadcast_to(rows[:, None], (count - 1, *donors.shape))
    sources = {
        columns: np.where(inside[1:-1], donors, people).astype(np.int32).ravel()
        for columns, inside in zip(players.values(), coalitions.inside, strict=True)
    }
    changes = np.zeros((count + 1, *donors.shape))
    changes[1:-1] = scored.changes_from(MixedRows(people.ravel(), sources)).reshape(people.shape)
    changes[-1] = scored.changes[rows][:, twins]
    falls = coalitions.shares(changes)
    if scored.output.is_mean:
        falls[np.abs(falls) <= scored.scorer.rounding(scored.values[rows, None])] = 0.0
    return falls.mean(axis=-1).T

"""Bits translated into people: selection rates, shortfalls, and what a sample could have shown."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.information.unique import unique_information
from causalexempt.observational.matching import MOST_LEARNED, Matching, main_decisions, splits
from causalexempt.observational.measures import crosstab
from causalexempt.observational.significance import Contrast, best_rule, bonferroni_factor
from causalexempt.results.data_audit import LEVEL
from causalexempt.results.groups import TINY, Level, Selection, level_name
from causalexempt.results.uncertainty import wilson
from causalexempt.tables.options import option

POWER = 0.8
_MOST_CORNERS = 200
_WELCOME = {"1", "1.0", "true", "yes", "y", "accept", "accepted", "admit", "admitted", "approve"}
_WELCOME |= {"approved", "good", "granted", "hire", "hired", "pass", "passed", "selected"}


def favourable_decisions(asked: Any, decisions: Sequence[Level]) -> tuple[np.ndarray, list[str]]:
    """Which decisions people want, and a note if that had to be assumed or is unknown."""
    names = [level_name(decision) for decision in decisions]
    if asked is not None:
        wanted = list(asked) if isinstance(asked, list | tuple | set) else [asked]
        wanted = [_as_named(one, decisions) for one in wanted]
        check_known(wanted, names, kind="decision", argument="favourable")
        if not wanted:
            raise CausalExemptError("favourable needs at least one decision.")
        return np.isin(names, wanted), []
    usual = np.array([name.casefold() in _WELCOME or name.startswith(">") for name in names])
    # Among 1 and 2, either may be the good outcome.
    if len(names) == 2 and usual.sum() == 1 and not {"2", "2.0"} & set(names):
        assumed = f"Selection rates take {names[usual.argmax()]!r} as the decision that people want"
        return usual, [f"{assumed}. If it is not, set {option('favourable')}."]
    unknown = f"For impact ratios and shortfalls, name the good decision: {option('favourable')}."
    return np.zeros(len(names), bool), [unknown] * (len(names) > 1)


def _as_named(wanted: Any, decisions: Sequence[Level]) -> str:
    for decision in decisions:
        spellings = {level_name(decision).casefold(), level_name(decision).removesuffix(".0")}
        if decision == wanted or str(wanted).strip().casefold() in spellings:
            return level_name(decision)
    return str(wanted)


def selections(
    matching: Matching, part: np.ndarray, good: np.ndarray, known: np.ndarray
) -> tuple[Selection, ...]:
    """One for each code in ``part``, which says where each group belongs.

    ``known`` is false for the codes that stand for a missing value.
    """
    table = matching.table
    by_stratum = crosstab(part[table.z], matching.stratum, table.people)
    sizes = by_stratum.sum(1)
    got = np.bincount(part[table.z], table.people * good[table.y])
    # A tiny group's luck must not set the standard, unless there is no other comparison.
    usable = (own for own in (known & (sizes >= TINY), known) if own.sum() > 1 and got[own].any())
    top = int(np.argmax(np.where(next(usable, True), got / sizes, -1)))
    found = []
    for code, (size, selected) in enumerate(zip(sizes, got, strict=True)):
        ratio = None
        if got[top]:
            ratio = _ratio(selected, size, got[top], sizes[top]) if code != top else (1.0, 1.0, 1.0)
        least, error = -_most(-by_stratum[code], by_stratum.sum(0), got.sum()), None
        if len(sizes) <= MOST_LEARNED:
            contrast = Contrast(matching, part == code, ~good)
            error = float(np.sqrt(contrast.beyond_rule(contrast.member_chance).variance))
        shortfall = max(round(least - selected, 6), 0.0)
        found.append(Selection(float(selected / size), ratio, float(shortfall), error))
    return tuple(found)


def _ratio(got: float, size: float, top: float, top_size: float) -> tuple[float, float, float]:
    """A ratio of rates, with a 95% interval built from Wilson's for each (Donner and Zou, 2012)."""
    rate, best = float(got / size), float(top / top_size)
    (low, high), (least, most) = wilson(rate, size), wilson(best, top_size)
    if rate == 0:
        return 0.0, 0.0, high / best
    down = math.hypot(math.log(rate / low), math.log(most / best))
    up = math.hypot(math.log(high / rate), math.log(best / least))
    return rate / best, rate / best * math.exp(-down), rate / best * math.exp(up)


def _most(members: np.ndarray, sizes: np.ndarray, places: float) -> float:
    """The most members that a rule on the strata can select in filling so many places."""
    return float(members @ best_rule(members / sizes, sizes, places))


def detectable(matching: Matching) -> tuple[float, int] | None:
    """The least Uni that the test would find four times in five, in bits and in people."""
    return min(_detectable_by_group(matching), default=None)


def _detectable_by_group(matching: Matching) -> Iterator[tuple[float, int]]:
    table, decisions = matching.table, main_decisions(matching.table)
    if not table.y.any():
        return
    reach = (ndtri(1 - LEVEL / bonferroni_factor(matching)) + ndtri(POWER)) ** 2
    for groups in splits(table.z, table.people, False):
        by_stratum = crosstab(groups[table.z].astype(np.int64), matching.stratum, table.people)
        others, members = by_stratum.sum(1)
        # Either side may be the favoured one. The nearer to the data is the one to be ruled out.
        sides = [Contrast(matching, groups, side) for side in (decisions, ~decisions)]
        contrast = max(sides, key=lambda side: side.beyond_rule(side.member_chance).total)
        variance = max(
            contrast.beyond_rule(contrast.member_chance).variance, contrast.covariance().variance
        )
        # Each person moved adds at most 1 to the variance: moved^2 = reach * (variance + moved).
        moved = int(np.ceil(reach / 2 + np.sqrt(reach**2 / 4 + reach * variance)))
        places = contrast.people @ contrast.selected
        taken = _most(by_stratum[1], by_stratum.sum(0), places) + moved
        if taken <= min(members, places):
            shifted = np.array(
                [[others - places + taken, places - taken], [members - taken, taken]]
            )
            total = others + members
            yield float(unique_information(shifted / total, by_stratum / total).value), moved


def frontiers(matching: Matching, good: np.ndarray) -> tuple[tuple[tuple[float, float], ...], ...]:
    """For each group, corners of the most that a rule can select of it for a rate of the rest."""
    table = matching.table
    if not good.any() or table.z.max() >= MOST_LEARNED:
        return ()
    by_stratum, found = crosstab(table.z, matching.stratum, table.people), []
    for members in by_stratum:
        others = by_stratum.sum(0) - members
        order = np.argsort(others / (members + others), kind="stable")
        corners = np.column_stack([part[order].cumsum() / part.sum() for part in (others, members)])
        kept = np.unique(np.linspace(0, len(corners) - 1, _MOST_CORNERS).round().astype(int))
        found.append(((0.0, 0.0), *map(tuple, corners[kept].tolist())))
    return tuple(found)

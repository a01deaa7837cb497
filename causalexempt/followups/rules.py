"""A search for short rules that pick out people whose gap is not everyone else's.

The score and the group are both taken net of the critical features, as in the R-learner (Nie and
Wager, 2021). A beam search then tries every condition with every other, since one at a time may
show little.
"""

import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

from causalexempt.contrasts.balancing.features import features_of
from causalexempt.contrasts.balancing.sieve import Sieve, WeightedRidge
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.sample import ROUNDING
from causalexempt.errors import CausalExemptError
from causalexempt.estimates.groups import TINY
from causalexempt.report.phrases import listed
from causalexempt.tables.cells import Cells

#: More conditions in a rule, or more labels in a condition, are hard to read.
_DEPTH = 3
_MOST_LABELS = 8
# Limits on work: a number's cuts, a column's labels, the rules kept at each depth, the rules
# suggested each way, and the cells of the matrix of people by conditions.
_CUTS = 19
_COMMONEST = 64
_BEAM = 128
_MOST_RULES = 3
_MOST_CELLS = 2**24


class Clause(NamedTuple):
    """A test of one column, which holds for the ``levels`` that are True. The last is missing.

    ``test`` follows the column's name in a query. ``cost`` is the logarithm of the number of
    conditions like it.
    """

    name: str
    test: str
    words: str
    levels: np.ndarray
    cost: float


class Describers(NamedTuple):
    """The columns that rules may use, as ``cells`` and as spelt in the user's ``frame``.

    ``labels`` has the ``query_name`` of each.
    """

    cells: Cells
    frame: pd.DataFrame
    labels: Mapping[str, str]

    def holds(self, rule: Sequence[Clause], rows: Any = slice(None)) -> np.ndarray:
        tests = [part.levels[self.cells.frame[part.name].array.codes[rows]] for part in rule]
        return np.all(tests, axis=0)

    def query(self, clause: Clause) -> str:
        """One that picks out the same people in ``frame``, whose cells may be spelt in any way."""
        label = self.labels[clause.name]
        cells = self.frame[clause.name][self.holds([clause])]
        for cast in ("", ".astype('float')", ".astype('string')"):
            query = label + cast + clause.test
            with suppress(TypeError, ValueError, NameError, KeyError, SyntaxError):
                if self.frame.query(query, local_dict={}, global_dict={}).index.equals(cells.index):
                    return query
        spellings = self.frame[clause.name].astype("string").fillna("")[cells.index]
        return f"{label}.astype('string').fillna('') in {sorted(set(spellings))}"

    def conditions(self, name: str, rows: np.ndarray, gains: np.ndarray) -> Iterator[Clause]:
        """Cuts of what has an order, and otherwise labels, in the order of their ``gains``."""
        column = self.cells.frame[name].array
        levels = column.categories
        places = np.arange(len(levels) + 1)
        codes = column.codes[rows] % len(places)
        is_known = places < len(levels)
        if not is_known[codes].all():
            yield Clause(name, ".isna()", f"{name} is missing", ~is_known, np.log(2))
            codes, gains = (part[is_known[codes]] for part in (codes, gains))
        has_order = self.cells.kinds[name] in ("numbers", "ordered labels")
        if len(codes) and (has_order or levels.astype(str).str.match(r"\d{4}-\d\d").all()):
            shares = np.arange(1, _CUTS + 1) / (_CUTS + 1)
            cuts = np.unique(np.quantile(codes, shares, method="lower"))
            for place in cuts[cuts < len(levels) - 1]:
                cut = _roundest(*levels[place : place + 2].tolist())
                below = places <= place
                # Neighbouring cuts are much alike: n of them count as about log n, each way.
                cost = np.log(2 + 2 * np.log(len(cuts)))
                yield Clause(name, f" <= {cut!r}", f"{name} is at most {cut}", below, cost)
                above = is_known & ~below
                yield Clause(name, f" > {cut!r}", f"{name} is over {cut}", above, cost)
            return
        sizes = np.bincount(codes, minlength=len(levels))
        common = np.argsort(-sizes, kind="stable")[: min(_COMMONEST, np.count_nonzero(sizes))]
        means = np.bincount(codes, gains, len(levels))[common] / np.sqrt(sizes[common])
        ranked = common[means.argsort(kind="stable")]
        sets = [[place] for place in ranked]
        for count in range(2, min(_MOST_LABELS + 1, len(ranked))):
            sets += [sorted(ranked[:count]), sorted(ranked[-count:])]
        for chosen in sets:
            labels = levels[chosen].tolist()
            words = f"{name} is {listed([*map(str, labels)], 'or')}"
            cost = gammaln([len(ranked) + 1, len(chosen) + 1, len(ranked) - len(chosen) + 1])
            yield Clause(name, f" in {labels}", words, np.isin(places, chosen), cost @ [1, -1, -1])


def query_name(name: str) -> str:
    """A column as a query names it. pandas has no way to name some, such as "inf"."""
    label = name
    if not name.isidentifier() or keyword.iskeyword(name):
        label = f"`{name.replace('`', '``')}`"
    try:
        pd.DataFrame({name: []}).query(f"{label}.isna()")
    except (AttributeError, NameError, SyntaxError, ValueError):
        raise CausalExemptError(
            f"among: rules are for DataFrame.query, which cannot name a column {name!r}. Rename it."
        ) from None
    return label


def _roundest(level: object, following: object) -> object:
    """For a number, the one with the fewest digits that parts it from the following one.

    A date loses its midnight.
    """
    if isinstance(level, str):
        return re.sub(r"T00:00:00[.0]*$", "", level)
    if isinstance(level, float) and isinstance(following, float):
        for digits in range(1, 17):
            cut = float(f"{(level + following) / 2:.{digits}g}")
            if level <= cut < following:
                return cut
    return level


def suggested_rules(
    pair: GroupedTable, scores: np.ndarray, describers: Describers, rows: np.ndarray
) -> Iterator[tuple[int, tuple[Clause, ...]]]:
    """For a table of one group and the reference, who are these ``rows`` of the describers.

    Each comes with the sign of its gap. The best rule each way is always suggested, and others
    while the odds are in their favour.
    """
    member = 1.0 * (pair.z != pair.reference)
    names = list(describers.cells.frame)
    sieve = Sieve(features_of(pair.cells, pair.roles.critical, [scores, member]), pair)
    mass = pair.sample.mass
    ridge = WeightedRidge(sieve.terms(np.arange(len(rows))), mass, sieve.penalties)
    targets = np.column_stack([scores, member])
    y, z = (targets - ridge.terms @ ridge.coefficients(targets)).T
    overall = mass @ (y * z) / (mass @ z**2 + ROUNDING)
    y -= overall * z
    people = pair.sample.people
    deviation = np.sqrt(pair.sample.average(y**2))
    if deviation <= ROUNDING * np.ptp(scores):
        return
    y /= deviation
    conditions = [one for name in names for one in describers.conditions(name, rows, mass * z * y)]
    conditions = sorted(conditions, key=lambda one: one.cost)[: _MOST_CELLS // len(rows)]
    if not conditions:
        return
    holds = np.array([describers.holds([one], rows) for one in conditions], np.float32)
    costs = np.log(len(names)) + np.array([one.cost for one in conditions])
    fewest = max(pair.min_group, TINY // 2)
    for sign in (-1, 1):
        left = sign * y
        for count in range(_MOST_RULES):
            moments = mass * np.array([np.ones_like(z), z, left, z**2, z * left, left**2])
            terms = np.vstack([moments, people * member, people * (1 - member)], dtype=np.float32)
            log_odds, rule = _best_rule(holds, costs, terms, sign * overall / deviation, fewest)
            if not rule or (count and log_odds < 0):
                break
            yield sign, tuple(conditions[place] for place in rule)
            left *= 1 - holds[list(rule)].prod(axis=0)


def _best_rule(
    holds: np.ndarray, costs: np.ndarray, terms: np.ndarray, overall: float, fewest: int
) -> tuple[float, tuple[int, ...]]:
    """The places of its conditions, after its log likelihood ratio less their ``costs``.

    Its gap is above 0 and above the ``overall`` one, which the score y is net of. ``terms`` has
    each person's 1, z, y, zz, zy and yy, and whether they are of the group and of the reference.
    Each side of a rule has the ``fewest`` of both.
    """
    everyone = terms.sum(axis=1)[:, None, None]
    rules: list[tuple[int, ...]] = [()]
    best: tuple[float, tuple[int, ...]] = -np.inf, ()
    for _ in range(_DEPTH):
        inside = np.array([holds[list(rule)].prod(axis=0) for rule in rules])
        sums = np.array([(inside * term) @ holds.T for term in terms], float)
        mass, z, y, zz, zy, yy = sums[:-2]
        # The regression of y on z among the people of each rule.
        mass += ROUNDING
        zz = (zz - z**2 / mass).clip(ROUNDING)
        slope = (zy - z * y / mass) / zz
        # Those who vary more than the others must show more.
        variance = ((yy - y**2 / mass - slope**2 * zz) / mass).clip(1)
        variance *= (1 - zz / everyone[3]).clip(ROUNDING)
        paid = np.array([costs[list(rule)].sum() for rule in rules])
        log_odds = slope * abs(slope) * zz / (2 * variance) - paid[:, None] - costs
        log_odds[(sums[-2:] < fewest).any(axis=0)] = -np.inf
        is_allowed = (everyone[-2:] - sums[-2:] >= fewest).all(axis=0) & (slope > max(-overall, 0))
        allowed = np.where(is_allowed, log_odds, -np.inf)
        rule, condition = np.unravel_index(allowed.argmax(), allowed.shape)
        if allowed.max() > best[0]:
            best = allowed.max(), (*rules[rule], int(condition))
        kept = np.unravel_index(np.argsort(-log_odds, axis=None)[:_BEAM], log_odds.shape)
        rules = [(*rules[rule], condition) for rule, condition in zip(*kept, strict=True)]
    return best

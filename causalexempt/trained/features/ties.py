"""Which columns a twin keeps, which are the group itself, and which must change together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from causalexempt.clock import check_time
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.trained.features.arithmetic import find_formulas
from causalexempt.trained.features.columns import FEW_LEVELS, CodedColumn
from causalexempt.trained.features.formulas import Formula

#: A tie is believed if unrelated columns would have broken it so many times. The chance that they
#: never do is then about e^-10.
EVIDENCE = 10
_SCREENED_ROWS = 2**10
_MOST_LEAVES = 2 * FEW_LEVELS
#: A cubic turns twice, and a missing value may add two more turns.
_MOST_TURNS = 4


@dataclass(frozen=True)
class Ties:
    """The part that each column has in a twin.

    Attributes
    ----------
    held
        The columns that are given, and those that they determine.
    direct
        The protected columns, and those that the group determines.
    free
        The rest, but for those that the user derives.
    leaders
        For a column that is a function of one other, that other.
    trees
        For a held column that is a function of several, a tree from their codes to its own.
    formulas
        The sums, ratios and the like that were found.
    dummies
        Sets of yes-or-no columns of which nobody has two.
    """

    held: tuple[str, ...]
    direct: tuple[str, ...]
    free: tuple[str, ...]
    leaders: Mapping[str, str]
    trees: Mapping[str, Any]
    formulas: tuple[Formula, ...]
    dummies: tuple[tuple[str, ...], ...]


def find_ties(
    columns: Mapping[str, CodedColumn],
    given: Sequence[str],
    protected: Sequence[str],
    derived: Sequence[Formula],
    groups: np.ndarray,
) -> Ties:
    """``groups`` has each row's group or, if no column is ``protected``, any mark of it."""
    computed = {formula.name for formula in derived}
    others = [name for name in columns if name not in {*given, *protected, *computed}]
    constant = [name for name in others if columns[name].levels == 1]
    copies = [name for name in others if protected and _is_function(columns[name].codes, groups)]
    direct = [*protected, *(name for name in copies if name not in constant)]
    others = [name for name in others if name not in {*direct, *constant}]

    leaders = _leaders(columns, given, others, groups)
    roots = [name for name in others if name not in leaders]
    held = [*given, *constant, *(name for name in leaders if leaders[name] in given)]
    trees = _trees(columns, given, roots)
    held += trees
    roots = [name for name in roots if name not in trees]
    binary = [name for name in roots if columns[name].levels == 2]
    searched = {name: columns[name] for name in (*given, *roots)}
    formulas = find_formulas(searched, given, {*binary, *leaders.values()})
    for formula in (*formulas, *derived):
        is_whole = formula in derived or _tells_missing(formula, columns)
        if is_whole and set(formula.parents) <= set(held):
            held.append(formula.name)
    held += [name for name in leaders if leaders[name] in held]
    _check_derived(derived, {*given, *protected}, held)

    free = [name for name in others if name not in held]
    dummies = [*_dummies(columns, given), *_dummies(columns, free)]
    return Ties(
        held=tuple(dict.fromkeys(held)),
        direct=tuple(direct),
        free=tuple(free),
        leaders=leaders,
        trees=trees,
        formulas=tuple(formulas),
        dummies=tuple(dummies),
    )


def _tells_missing(formula: Formula, columns: Mapping[str, CodedColumn]) -> bool:
    """Whether its parents also say which cells are missing, as a divisor of 0 does."""
    parents = np.array([columns[name].values() for name in formula.parents])
    marks = [np.isnan(parents).any(axis=0), np.isnan(parents).all(axis=0)]
    marks += [*(parents[:2] > 0), *(parents[:2] < 0)]
    pattern = 2 ** np.arange(len(marks)) @ np.array(marks)
    return _is_function(np.isnan(columns[formula.name].values()), pattern)


def _check_derived(derived: Sequence[Formula], given: Collection[str], held: Sequence[str]) -> None:
    for formula in derived:
        changing = [name for name in formula.parents if name not in held]
        if formula.name in given and changing:
            raise CausalExemptError(
                f"derived: {formula.name!r} is critical, protected or a confounder, so it cannot "
                f"follow {quoted(changing)} in a twin. Leave it out, or derive one of those."
            )


def _is_function(child: np.ndarray, parent: np.ndarray) -> bool:
    table = np.empty(parent.max() + 1, child.dtype)
    table[parent] = child
    return bool((table[parent] == child).all())


def _leaders(
    columns: Mapping[str, CodedColumn],
    given: Sequence[str],
    others: Sequence[str],
    groups: np.ndarray,
) -> dict[str, str]:
    """A column follows the first that determines it: the given ones, and then the finest."""
    names = [*given, *sorted(others, key=lambda name: -columns[name].levels)]
    if not others:
        return {}
    rows = np.random.default_rng(0).permutation(len(groups))[:_SCREENED_ROWS]
    sample = np.column_stack([columns[name].codes[rows] for name in names])
    variety = np.array([_variety(columns[name].codes) for name in names])
    ordered = np.array([columns[name].numbers is not None for name in names])
    leaders: dict[str, str] = {}
    for at, name in enumerate(names):
        if name in leaders:
            continue
        check_time()
        later = slice(max(at + 1, len(given)), None)
        follows = _follow(
            sample[:, at],
            ordered[at],
            sample[:, later],
            ordered[later],
            variety[later],
            groups[rows],
        )
        for place in np.flatnonzero(follows) + later.start:
            child = names[place]
            codes = columns[child].codes[:, None]
            one = slice(place, place + 1)
            if child not in leaders and _follow(
                columns[name].codes, ordered[at], codes, ordered[one], variety[one], groups
            ):
                leaders[child] = name
    return leaders


def _variety(codes: np.ndarray) -> float:
    """The chance that two people differ."""
    return float(1 - ((np.bincount(codes) / len(codes)) ** 2).sum())


def _follow(
    parent: np.ndarray,
    parent_is_ordered: bool,
    children: np.ndarray,
    ordered: np.ndarray,
    variety: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    """Which columns of ``children`` are functions of the parent, beyond what chance would give.

    Anything is a function of a column whose values are all different, and equal rows may be one
    person twice. So people of different groups must agree, or the function must be simple.
    """
    order = np.argsort(parent, kind="stable")
    steps = np.diff(children[order], axis=0)
    tied = np.diff(parent[order]) == 0
    is_function = ~steps[tied].any(axis=0)
    witnesses = np.count_nonzero(tied & (np.diff(groups[order]) != 0))
    follows = is_function & (witnesses * variety >= EVIDENCE)
    if not (parent_is_ordered and is_function.any()):
        return np.asarray(follows)
    chance_changes = len(steps) * variety
    changes = np.count_nonzero(steps, axis=0)
    # Where a column stands still, it keeps the direction in which it last moved.
    latest = np.maximum.accumulate(np.arange(len(steps))[:, None] * (steps != 0), axis=0)
    rising = np.take_along_axis(steps, latest, axis=0) > 0
    is_smooth = ordered & (np.count_nonzero(rising[1:] != rising[:-1], axis=0) <= _MOST_TURNS)
    is_banded = (changes <= _MOST_LEAVES) & (EVIDENCE * changes <= chance_changes)
    is_simple = is_banded | (is_smooth & (changes >= 2 * EVIDENCE))
    return np.asarray(follows | (is_function & is_simple))


def _trees(
    columns: Mapping[str, CodedColumn], given: Sequence[str], others: Sequence[str]
) -> dict[str, DecisionTreeClassifier]:
    """For each column that a small tree on the given ones tells without fail."""
    graded = [name for name in others if columns[name].levels <= FEW_LEVELS]
    if not (given and graded):
        return {}
    parents = np.column_stack([columns[name].codes for name in given]).astype(np.float32)
    rows = np.random.default_rng(0).permutation(len(parents))
    trees = {}
    for name in graded:
        check_time()
        codes = columns[name].codes
        is_usual = codes[rows] == np.bincount(codes).argmax()
        unusual = rows[~is_usual]
        leaves = min(len(unusual) // EVIDENCE + 1, _MOST_LEAVES)
        if leaves < 2:
            continue
        tree = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0)
        screened = np.concatenate([rows[is_usual][:_SCREENED_ROWS], unusual[:_SCREENED_ROWS]])
        fits = (
            tree.fit(parents[at], codes[at]).score(parents[at], codes[at])
            for at in (screened, rows)
        )
        if all(accuracy == 1 for accuracy in fits):
            trees[name] = tree
    return trees


def _dummies(columns: Mapping[str, CodedColumn], names: Sequence[str]) -> list[tuple[str, ...]]:
    """A rare dummy cannot show that it excludes the others, so it must stand beside them."""
    sets: list[list[str]] = []
    taken: list[np.ndarray] = []
    for place, name in enumerate(names):
        numbers = columns[name].numbers
        if numbers is None or len(numbers) != 2 or np.isnan(numbers[1]):
            continue
        hot = np.flatnonzero(columns[name].codes)
        for members, anyone in zip(sets[::-1], taken[::-1], strict=True):
            is_likely = members[-1] == names[place - 1] or len(hot) * anyone.mean() >= EVIDENCE
            if not anyone[hot].any() and is_likely:
                members.append(name)
                anyone[hot] = True
                break
        else:
            sets.append([name])
            taken.append(columns[name].codes == 1)
    return [tuple(members) for members in sets if len(members) > 1]

"""Which columns a twin keeps, which are the group itself, and which must change together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.information.shannon import crosstab, joint
from causalexempt.trained.features.columns import EVIDENCE, FEW_LEVELS, CodedColumn, ColumnBlock
from causalexempt.trained.features.formulas import Formula, find_formulas, some_rows
from causalexempt.work import check_time

# Limits on work. A tie that passes the screen is then checked in every row.
_SCREENED_ROWS = 2**10
_COMPARED_ROWS = 2**13
_MOST_COMBINATIONS = 2**8
#: What counts as a simple function: one with at most so many steps or leaves, or turns. A cubic
#: turns twice, and a missing value may add two more turns.
_MOST_LEAVES = 2 * FEW_LEVELS
_MOST_TURNS = 4

Columns = Mapping[str, CodedColumn]


@dataclass(frozen=True)
class Ties:
    """The part that each column has in a twin.

    Attributes
    ----------
    determined
        The columns that vary, but are held because the given ones determine them.
    direct
        The protected columns, any signals, and then those that the group determines.
    free
        Those that a twin borrows: the rest that vary, but for those that the user derives.
    leaders
        For a column that is a function of one other, that other.
    trees
        For a held column that is a function of several, a tree from their codes to its own.
    formulas
        The sums, ratios and the like that were found.
    dummies
        Sets of yes-or-no columns of which nobody has two.
    signals
        Sets of columns that were drawn by group.
    """

    determined: tuple[str, ...]
    direct: tuple[str, ...]
    free: Sequence[str]
    leaders: Mapping[str, str]
    trees: Mapping[str, DecisionTreeClassifier]
    formulas: Sequence[Formula]
    dummies: Sequence[tuple[str, ...]]
    signals: tuple[tuple[str, ...], ...] = ()


def find_ties(
    columns: Columns,
    given: Sequence[str],
    protected: Sequence[str],
    derived: Sequence[Formula],
    groups: np.ndarray,
) -> Ties:
    """``groups`` has each row's group or, if no column is ``protected``, any mark of it."""
    named = {*given, *protected, *(formula.name for formula in derived)}
    held = [*given]
    direct = [*protected]
    others = []
    for name, column in columns.items():
        if name in named:
            continue
        if column.levels == 1:
            held.append(name)
        elif protected and _is_function(column.codes, groups):
            direct.append(name)
        else:
            others.append(name)

    leaders = _leaders(columns, given, others, groups)
    held += [name for name in leaders if leaders[name] in given]
    trees = _trees(columns, given, [name for name in others if name not in leaders])
    held += trees
    roots = [name for name in others if name not in leaders and name not in trees]
    binary = [name for name in roots if columns[name].levels == 2]
    searched = {name: columns[name] for name in (*given, *roots)}
    formulas = find_formulas(searched, given, {*binary, *leaders.values()})
    for formula in (*formulas, *derived):
        is_whole = formula in derived or _tells_missing(formula, columns)
        if is_whole and set(formula.parents) <= set(held):
            held.append(formula.name)
    held += [name for name in leaders if leaders[name] in held]

    for formula in derived:
        changing = [name for name in formula.parents if name not in held]
        if changing and formula.name in (*given, *protected):
            raise CausalExemptError(
                f"derived: {formula.name!r} is critical, protected or a confounder, so it cannot "
                f"follow {quoted(changing)} in a twin. Leave it out, or derive one of those."
            )
    free = [name for name in others if name not in held]
    dummies = _dummies(columns, given) + _dummies(columns, free)
    varied = [name for name in held if name not in given and columns[name].levels > 1]
    return Ties(
        tuple(dict.fromkeys(varied)), tuple(direct), free, leaders, trees, formulas, dummies
    )


def _tells_missing(formula: Formula, columns: Columns) -> bool:
    """Whether its parents also say which cells are missing, as a divisor of 0 does."""
    parents = np.array([columns[name].values() for name in formula.parents])
    marks = [np.isnan(parents).any(axis=0), np.isnan(parents).all(axis=0)]
    marks += [*(parents[:2] > 0), *(parents[:2] < 0)]
    pattern = 2 ** np.arange(len(marks)) @ np.array(marks)
    return _is_function(np.isnan(columns[formula.name].values()), pattern)


def _is_function(child: np.ndarray, parent: np.ndarray) -> bool:
    table = np.empty(parent.max() + 1, child.dtype)
    table[parent] = child
    return np.array_equal(table[parent], child)


def _leaders(
    columns: Columns,
    given: Sequence[str],
    others: Sequence[str],
    groups: np.ndarray,
) -> dict[str, str]:
    """A column follows the first that determines it: the given ones, and then the finest."""
    if not others:
        return {}
    names = [*given, *sorted(others, key=lambda name: -columns[name].levels)]
    codes = [columns[name].codes for name in names]
    rows = some_rows(len(groups), _SCREENED_ROWS)
    screen = np.column_stack([column[rows] for column in codes])
    # The chance that two people differ in each column.
    variety = np.array([1 - np.sum((np.bincount(column) / len(column)) ** 2) for column in codes])
    ordered = np.array([columns[name].numbers is not None for name in names])
    leaders: dict[str, str] = {}
    for leader, name in enumerate(names):
        if name in leaders:
            continue
        check_time()
        places = np.r_[leader, max(leader + 1, len(given)) : len(names)]
        follows = _follow(screen.take(places, 1), ordered[places], variety[places], groups[rows])
        for child in places[1:][follows]:
            if names[child] in leaders:
                continue
            pair = [leader, child]
            both = np.column_stack([codes[leader], codes[child]])
            if _follow(both, ordered[pair], variety[pair], groups):
                leaders[names[child]] = name
    return leaders


def _follow(
    codes: np.ndarray, ordered: np.ndarray, variety: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Which of the other columns are functions of the first, beyond what chance would give.

    Anything is a function of a column whose values are all different, and equal rows may be one
    person twice. So people of different groups must agree, or the function must be simple.
    """
    order = np.argsort(codes[:, 0], kind="stable")
    steps = np.diff(codes[order], axis=0)
    tied = steps[:, 0] == 0
    is_function = ~steps[tied].any(axis=0)
    witnesses = np.count_nonzero(tied & (np.diff(groups[order]) != 0))
    follows = is_function & (witnesses * variety >= EVIDENCE)
    if not (ordered[0] and is_function[1:].any()):
        return follows[1:]
    changes = np.count_nonzero(steps, axis=0)
    # Where a column stands still, it keeps the direction in which it last moved.
    latest = np.maximum.accumulate(np.arange(len(steps))[:, None] * (steps != 0), axis=0)
    rising = np.take_along_axis(steps, latest, axis=0) > 0
    is_smooth = ordered & (np.count_nonzero(rising[1:] != rising[:-1], axis=0) <= _MOST_TURNS)
    is_banded = (changes <= _MOST_LEAVES) & (EVIDENCE * changes <= len(steps) * variety)
    is_simple = is_banded | (is_smooth & (changes >= 2 * EVIDENCE))
    return (follows | (is_function & is_simple))[1:]


def _trees(
    columns: Columns, given: Sequence[str], others: Sequence[str]
) -> dict[str, DecisionTreeClassifier]:
    """For each column that a small tree on the given ones tells without fail."""
    graded = [name for name in others if columns[name].levels <= FEW_LEVELS]
    if not (given and graded):
        return {}
    parents = np.column_stack([columns[name].codes for name in given]).astype(np.float32)
    rows = some_rows(len(parents))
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
        for tried in (screened, rows):
            if tree.fit(parents[tried], codes[tried]).score(parents[tried], codes[tried]) < 1:
                break
        else:
            trees[name] = tree
    return trees


def _dummies(columns: Columns, names: Sequence[str]) -> list[tuple[str, ...]]:
    """A rare dummy cannot show that it excludes the others, so it must stand beside them."""
    # Each set's members, and who has any of them.
    sets: list[tuple[list[str], np.ndarray]] = []
    for place, name in enumerate(names):
        numbers = columns[name].numbers
        if numbers is None or len(numbers) != 2 or np.isnan(numbers[1]):
            continue
        hot = np.flatnonzero(columns[name].codes)
        for members, anyone in reversed(sets):
            is_likely = members[-1] == names[place - 1] or len(hot) * anyone.mean() >= EVIDENCE
            if not anyone[hot].any() and is_likely:
                members.append(name)
                anyone[hot] = True
                break
        else:
            sets.append(([name], columns[name].codes == 1))
    return [tuple(members) for members, _ in sets if len(members) > 1]


def find_blocks(
    columns: Columns, names: Sequence[str], ties: Ties, grouped: GroupedTable
) -> list[ColumnBlock]:
    """The blocks of these columns. Those that follow one of them go with it."""
    sets = {name: [name] for name in names if name not in ties.leaders}
    for dummies in ties.dummies:
        roots = [ties.leaders.get(name, name) for name in dummies]
        present = [name for name in dict.fromkeys(roots) if name in sets]
        for name in present[1:]:
            sets[present[0]] += sets.pop(name)
    blocks = []
    for roots in _joined_labels(columns, list(sets.values())):
        followers = [name for name, leader in ties.leaders.items() if leader in roots]
        block = ColumnBlock.of((*roots, *followers), [columns[name] for name in roots], grouped)
        if block.edges is not None or block.class_count > 1:
            blocks.append(block)
    return blocks


def _joined_labels(columns: Columns, sets: list[list[str]]) -> list[list[str]]:
    """Join labels of which some pairs never occur together, such as a husband who is single."""
    joined = []
    labels: list[tuple[list[str], np.ndarray]] = []
    for names in sets:
        if columns[names[0]].numbers is not None and len(names) == 1:
            joined.append(names)
            continue
        codes = reduce(joint, [columns[name].codes for name in names])
        for place, (others, other_codes) in enumerate(labels):
            if _exclude_each_other(codes, other_codes):
                labels[place] = ([*others, *names], joint(other_codes, codes))
                break
        else:
            labels.append((names, codes))
    return [*joined, *(names for names, _ in labels)]


def _exclude_each_other(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether a pair is absent against the ``EVIDENCE``, by Bonferroni's bound over all pairs."""
    step = len(first) // _COMPARED_ROWS + 1
    first = first[::step].astype(np.int64)
    second = second[::step]
    if max(first.max(), second.max()) >= _MOST_COMBINATIONS:
        return False
    counts = crosstab(first, second, np.ones(len(first)))
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(first)
    is_small = np.count_nonzero(counts) <= _MOST_COMBINATIONS
    return bool(is_small and (expected[counts == 0] >= EVIDENCE + np.log(counts.size)).any())

"""The people of an audit of texts, with the fields that are drawn by group, such as a name."""

from collections.abc import Mapping
from itertools import chain

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, as_list, as_names, as_texts, check_known
from causalexempt.estimates.contrast import Names, as_level, group_name


def dealt_people(
    people: pd.DataFrame, protected: Names, signals: Mapping, is_paired: bool, seed: int
) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """As ``_with_signals`` gives them. In a study that ``is_paired``, each is in every group."""
    try:
        if is_paired:
            people = _for_every_group(people, protected, signals)
        check_known(protected, [*people], kind="column", argument="protected")
        return _with_signals(people, protected, signals, np.random.default_rng([seed, 1]))
    except CausalExemptError:
        raise
    except Exception as error:
        raise CausalExemptError(
            "signals needs some people, and a list for each of their groups, as in {'name': {'F': "
            "['Ann', 'Eve'], 'M': ['Bob', 'Tom']}}. Several columns or fields take tuples."
        ) from error


def _for_every_group(people: pd.DataFrame, protected: Names, signals: Mapping) -> pd.DataFrame:
    """A correspondence study: each row in each group, as often as it takes to use every value."""
    lists = [pair for by_group in signals.values() for pair in by_group.items()]
    longest = max(len(values) for _, values in lists)
    parts = [
        people.assign(**dict(zip(protected, as_list(group), strict=True))) for group in dict(lists)
    ]
    return pd.concat(parts * -(-longest // len(people)))


def _with_signals(
    people: pd.DataFrame, protected: Names, signals: Mapping, rng: np.random.Generator
) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """The people with each group's values dealt evenly among them, and who got which.

    The second has a code for each person, for each signal that leaves a choice. Where a group has
    only one value, nothing was sampled, and each of its people has a code of their own.
    """
    dealt = []
    for key, by_group in signals.items():
        fields = as_names(key, "signals")
        lists = {_name(group): values for group, values in by_group.items() if len(values)}
        cells = np.empty((len(people), len(fields)), object)
        codes = np.arange(len(people))
        for group, rows in people.groupby(
            [*protected], observed=True, dropna=False
        ).indices.items():
            name = _name(group)
            if pd.isna(as_list(group)).any():
                lists.setdefault(name, [*chain(*by_group.values())])
            check_known([name], [*lists], kind="list for the group", argument=f"signal {key!r}")
            values = pd.DataFrame(lists[name], columns=fields, dtype=object)
            count = len(values)
            places = rng.permutation(count)[rng.permutation(len(rows)) % count]
            cells[rows] = values.iloc[places]
            distinct = values.groupby([*fields]).ngroup()
            if distinct.any():
                codes[rows] = codes.max() + 1 + distinct[places]
        if codes.max() >= len(people):
            dealt.append(codes)
        people = people.assign(**dict(zip(fields, cells.T, strict=True)))
    return people, dealt


def _name(group: object) -> str:
    return group_name(as_texts(map(as_level, as_list(group))))

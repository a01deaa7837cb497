"""What the user asks for in ``mechanisms=``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from causalexempt.errors import CausalExemptError, check_known

#: Each kind of number, and the values at which it has a point mass if anybody has them.
ENDS = {"continuous": [], "positive": [], "count": [], "zero-inflated": [0], "share": [0, 1]}
KINDS = (*ENDS, "binary", "ordered", "categorical")
FORMS = ("linear", "flexible")


@dataclass(frozen=True)
class MechanismSpec:
    """A column's kind, form and order of levels. None leaves each to be chosen from the data."""

    kind: str | None = None
    form: str | None = None
    order: list[Any] | None = None


def read_specs(mechanisms: Any, nodes: Sequence[str]) -> dict[str, MechanismSpec]:
    if isinstance(mechanisms, str):
        check_known([mechanisms], FORMS, kind="form for all columns", argument="mechanisms")
        return dict.fromkeys(nodes, MechanismSpec(form=mechanisms))
    if not isinstance(mechanisms, Mapping | None):
        raise CausalExemptError(
            'mechanisms takes "linear", "flexible" or a dict such as {"visits": "count"}.'
        )
    specs = dict.fromkeys(nodes, MechanismSpec())
    for key, entry in (mechanisms or {}).items():
        name = str(key)
        check_known([name], nodes, kind="node of the graph", argument="mechanisms")
        specs[name] = _read_entry(entry, f"mechanisms[{name!r}]")
    return specs


def _read_entry(entry: Any, argument: str) -> MechanismSpec:
    if isinstance(entry, str):
        words = entry.split() or [entry]
        check_known(words, KINDS + FORMS, kind="mechanism", argument=argument)
        parts = {"kind" if word in KINDS else "form": word for word in words}
        if len(parts) < len(words):
            raise CausalExemptError(f"{argument} takes one kind and one form, not {entry!r}.")
        return MechanismSpec(parts.get("kind"), parts.get("form"))
    if is_list_like(entry, allow_sets=False) and not isinstance(entry, Mapping):
        order = list(entry)
        if all(map(is_scalar, order)) and 1 < len(order) == len(set(order)):
            return MechanismSpec("ordered", order=pd.Index(order).tolist())
    raise CausalExemptError(
        f'{argument} takes words such as "flexible count", or a list of the levels, each once and '
        f"lowest first, not {entry!r}."
    )

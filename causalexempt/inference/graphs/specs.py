"""What the user asks for in ``mechanisms=``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.inference.graphs.recipe import KINDS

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
    given = {str(name): own for name, own in (mechanisms or {}).items()}
    check_known(given, nodes, kind="node of the graph", argument="mechanisms")
    return {name: _spec(name, given[name]) if name in given else MechanismSpec() for name in nodes}


def _spec(name: str, given: Any) -> MechanismSpec:
    argument = f"mechanisms[{name!r}]"
    if isinstance(given, str):
        words = given.split() or [given]
        check_known(words, [*KINDS, *FORMS], kind="mechanism", argument=argument)
        kinds, forms = ([word for word in words if word in known] for known in (KINDS, FORMS))
        if len(kinds) > 1 or len(forms) > 1:
            raise CausalExemptError(f"{argument} takes one kind and one form, not {given!r}.")
        return MechanismSpec(next(iter(kinds), None), next(iter(forms), None))
    listed = pd.api.types.is_list_like(given, allow_sets=False) and not isinstance(given, Mapping)
    order = list(given) if listed else []
    if not all(map(pd.api.types.is_scalar, order)) or not 1 < len(order) == len(set(order)):
        raise CausalExemptError(
            f'{argument} takes words such as "flexible count", or a list of the levels, each '
            f"once and lowest first, not {given!r}."
        )
    return MechanismSpec("ordered", order=pd.Index(order).tolist())

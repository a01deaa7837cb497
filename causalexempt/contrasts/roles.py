"""Which column plays which part in an audit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from causalexempt.errors import CausalExemptError, as_names, one_name
from causalexempt.tables.numbers import Bands, read_bins


@dataclass(frozen=True, kw_only=True)
class Roles:
    protected: tuple[str, ...]
    output: tuple[str, ...]
    critical: tuple[str, ...]
    also_given: tuple[str, ...] = ()
    label: str | None = None
    counts: str | None = None
    weights: str | None = None
    group_probabilities: Mapping[Any, str] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    cluster: str | None = None
    by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.protected:
            raise CausalExemptError("protected needs at least one column, such as 'sex'.")
        if self.group_probabilities and (len(self.protected) > 1 or self.also_given or self.label):
            raise CausalExemptError(
                "group_probabilities stands in for one protected column, and cannot go with "
                "also_given or label, which need each person's group."
            )
        seen: dict[str, str] = {}
        for name, role in self._pairs():
            other = seen.setdefault(name, role)
            describes = other in ("critical", "also_given", "label", "features", "cluster")
            shared = role in ("cluster", "by") or (role == "features" and other != "critical")
            if other != role and not (describes and shared):
                raise CausalExemptError(
                    f"Column {name!r} is given as both {other} and {role}. A column can have "
                    "only one role."
                )

    @property
    def columns(self) -> dict[str, str]:
        """The first role of each column that describes people."""
        found: dict[str, str] = {}
        for name, role in self._pairs():
            if role != "counts" and not (role == "protected" and self.group_probabilities):
                found.setdefault(name, role)
        return found

    @property
    def optional(self) -> list[str]:
        """The columns in which a missing value does not leave a person out."""
        needed = {*self.by, self.cluster}
        kept = ("weights", "group_probabilities", "features")
        return [name for name, role in self.columns.items() if role in kept and name not in needed]

    def bands(self, bins: Mapping[str, Any] | None, threshold: Any) -> dict[str, Bands]:
        """Where to cut each column that is to be cut."""
        whole = ("weights", "group_probabilities")
        bands = read_bins(bins, [name for name, role in self.columns.items() if role not in whole])
        if threshold is None:
            return bands
        if both := [name for name in self.output if name in bands]:
            raise CausalExemptError(f"Both threshold and bins cut {both[0]!r}. Give only one.")
        return bands | dict.fromkeys(self.output, Bands(threshold, "threshold"))

    def _pairs(self) -> list[tuple[str, str]]:
        given = vars(self) | {"group_probabilities": list(self.group_probabilities.values())}
        listed = ((role, names) for role, names in given.items() if names is not None)
        return [(name, role) for role, names in listed for name in as_names(names, role)]


def name_or_none(name: str | None, argument: str) -> str | None:
    return None if name is None else one_name(name, argument)


def probability_columns(given: Any) -> dict[Any, str]:
    if given is None:
        return {}
    named = isinstance(given, Mapping) and len(given) > 1
    found = {key: one_name(given[key], "group_probabilities") for key in given} if named else {}
    if not found or len(set(found.values())) < len(found):
        raise CausalExemptError(
            "group_probabilities takes a column of its own for each of two groups or more, such as "
            f"{{'Black': 'p_black', 'White': 'p_white'}}, not {given!r}."
        )
    return found

"""Which column plays which part in an audit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from causalexempt.errors import CausalExemptError, as_names
from causalexempt.tables.numbers import Bands, read_bins


@dataclass(frozen=True, kw_only=True)
class Roles:
    protected: tuple[str, ...]
    output: str
    critical: tuple[str, ...]
    also_given: tuple[str, ...]
    label: str | None
    counts: str | None

    def __post_init__(self) -> None:
        if not self.protected:
            raise CausalExemptError("protected needs at least one column, such as 'sex'.")
        seen: dict[str, str] = {}
        for name, role in self._pairs():
            if seen.setdefault(name, role) != role:
                raise CausalExemptError(
                    f"Column {name!r} is given as both {seen[name]} and {role}. A column can have "
                    "only one role."
                )

    @property
    def columns(self) -> dict[str, str]:
        """The role of each column that describes people."""
        return {name: role for name, role in self._pairs() if role != "counts"}

    def bands(self, bins: Mapping[str, Any] | None, threshold: Any) -> dict[str, Bands]:
        """Where to cut each column that is to be cut."""
        bands = read_bins(bins, list(self.columns))
        if threshold is None:
            return bands
        if self.output in bands:
            raise CausalExemptError(f"Both threshold and bins cut {self.output!r}. Give only one.")
        return bands | {self.output: Bands(threshold, "threshold")}

    def _pairs(self) -> list[tuple[str, str]]:
        given = ((role, names) for role, names in vars(self).items() if names is not None)
        return [(name, role) for role, names in given for name in as_names(names, role)]

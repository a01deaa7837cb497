"""All that is needed to build a graph's program again, as data that JSON can hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from causalexempt.errors import CausalExemptError

# Version 1 has no dtypes, and version 2 no latents, masses, blanks or trees.
VERSION = 3
KINDS = (
    "continuous",
    "positive",
    "count",
    "binary",
    "ordered",
    "categorical",
    "zero-inflated",
    "share",
)


@dataclass(frozen=True)
class Variable:
    """What a column holds, and how it looks to its children. A latent has the kind "latent".

    Attributes
    ----------
    levels
        The labels of a binary, ordered or categorical column.
    reference
        The position of the commonest level, against which the others are measured.
    centre, scale
        The mean and standard deviation of its numbers, or of their logarithms if it is positive.
    knots, mix
        Those of its spline in standard units, and the matrix that makes the curves orthonormal.
    dtype
        That of the column in the table, as ``dtype_as_data`` gives it.
    ends
        For a zero-inflated column or a share, which of 0 and 1 some people have exactly.
    inside
        The mean and standard deviation of its other values: of their logarithms, or their logits.
    blank, fill
        The variable that says whether it is missing, if one does, and the value that it then holds.
    """

    name: str
    kind: str
    levels: list[Any] = field(default_factory=list)
    reference: int = 0
    centre: float = 0.0
    scale: float = 1.0
    knots: list[float] = field(default_factory=list)
    mix: list[list[float]] = field(default_factory=list)
    dtype: dict[str, Any] | None = None
    ends: list[float] = field(default_factory=list)
    inside: list[float] = field(default_factory=list)
    blank: str | None = None
    fill: float = 0.0

    @property
    def nominal(self) -> bool:
        return self.kind in ("binary", "categorical")

    @property
    def numbered(self) -> bool:
        """Whether its values are numbers, rather than words or truth values."""
        return not any(isinstance(level, str | bool) for level in self.levels)

    @property
    def width(self) -> int:
        """How many coefficients it takes as a parent; as a child, how many equations it has."""
        return len(self.levels) - 1 if self.nominal else 1

    @property
    def bends(self) -> int:
        """How many more coefficients a curve in it takes."""
        return max(len(self.knots) - 2, 0)


@dataclass(frozen=True)
class Form:
    """How a column follows from its parents. With none of the options it is linear.

    Attributes
    ----------
    table
        Whether each combination of the parents has free probabilities of its own.
    curves, pairs
        The parents that enter through a spline, and those that interact.
    shaped
        Whether continuous noise has a free skew and tail, and a spread for each level of a parent.
    rises_with
        The latent parents whose sign this column fixes.
    tree
        For nested dichotomies, each choice's side for each level: 1, -1, or 0 if it is not in it.
    bands
        For an ordered column with a tree, the band of each level. The tree chooses among bands.
    """

    parents: list[str]
    table: bool = False
    curves: list[str] = field(default_factory=list)
    pairs: list[list[str]] = field(default_factory=list)
    shaped: bool = False
    rises_with: list[str] = field(default_factory=list)
    tree: list[list[int]] = field(default_factory=list)
    bands: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Recipe:
    """``variables`` and ``mechanisms`` are by column, causes first."""

    variables: dict[str, Variable]
    mechanisms: dict[str, Form]
    protected: list[str]
    output: str | None
    threshold: list[float] | None

    def as_data(self) -> dict[str, Any]:
        # A list, because JSON does not promise to keep the order of an object's keys.
        columns = [
            {"variable": asdict(variable), "mechanism": asdict(self.mechanisms[name])}
            for name, variable in self.variables.items()
        ]
        roles = {"protected": self.protected, "output": self.output, "threshold": self.threshold}
        return {"version": VERSION, "columns": columns, **roles}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Recipe:
        if data["version"] not in range(1, VERSION + 1):
            raise CausalExemptError(
                f"The saved graph has the format {data['version']!r}, and this version reads up to "
                f"{VERSION}. Upgrade causalexempt, or fit the graph again."
            )
        columns = {column["variable"]["name"]: column for column in data["columns"]}
        return cls(
            {name: Variable(**column["variable"]) for name, column in columns.items()},
            {name: Form(**column["mechanism"]) for name, column in columns.items()},
            data["protected"],
            data["output"],
            data["threshold"],
        )

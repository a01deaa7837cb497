"""All that is needed to build a graph's program again, as data that JSON can hold."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from causalexempt.errors import CausalExemptError
from causalexempt.inference.graphs.design import EncodedVariable, RegressionTerm, as_tensor, design
from causalexempt.scm.values.sites import Values

# Version 1 has no dtypes, version 2 no latents, masses, blanks or trees, and version 3 no limits.
VERSION = 4


@dataclass(frozen=True)
class MechanismForm:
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
    curves: Sequence[str] = ()
    pairs: Sequence[list[str]] = ()
    shaped: bool = False
    rises_with: Sequence[str] = ()
    tree: Sequence[list[int]] = ()
    bands: Sequence[int] = ()


@dataclass(frozen=True)
class Recipe:
    """``variables`` and ``mechanisms`` are by column, causes first."""

    protected: tuple[str, ...]
    output: str | None = None
    threshold: Sequence[float] | None = None
    variables: dict[str, EncodedVariable] = field(default_factory=dict)
    mechanisms: dict[str, MechanismForm] = field(default_factory=dict)

    def parents(self, name: str) -> list[EncodedVariable]:
        return [self.variables[parent] for parent in self.mechanisms[name].parents]

    def terms(self, name: str) -> list[RegressionTerm]:
        form = self.mechanisms[name]
        terms = [RegressionTerm([parent]) for parent in self.parents(name)]
        terms += [RegressionTerm([self.variables[parent]], curve=True) for parent in form.curves]
        terms += [RegressionTerm([self.variables[a], self.variables[b]]) for a, b in form.pairs]
        return terms

    def slopes(self, name: str) -> int:
        """How many coefficients the parents take in each of a column's equations."""
        return sum(term.size for term in self.terms(name))

    def design_matrix(self, name: str, values: Values) -> np.ndarray:
        """A column of ones, and then those of each term, for the rows of a table."""
        parents = self.mechanisms[name].parents
        causes = {parent: as_tensor(values[parent][:, 0]) for parent in parents}
        rows = torch.vmap(partial(design, self.terms(name)))(causes)
        return np.insert(rows.numpy(), 0, 1, axis=1)

    def as_data(self) -> dict[str, Any]:
        # A list, because JSON does not promise to keep the order of an object's keys.
        columns = [
            {"variable": asdict(variable), "mechanism": asdict(self.mechanisms[name])}
            for name, variable in self.variables.items()
        ]
        roles = {"protected": self.protected, "output": self.output, "threshold": self.threshold}
        return {"version": VERSION, "columns": columns, **roles}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        if data["version"] not in range(1, VERSION + 1):
            raise CausalExemptError(
                f"The saved graph has the format {data['version']!r}, and this version reads up to "
                f"{VERSION}. Upgrade causalexempt, or fit the graph again."
            )
        recipe = cls(tuple(data["protected"]), data["output"], data["threshold"])
        for column in data["columns"]:
            variable = EncodedVariable(**column["variable"])
            recipe.variables[variable.name] = variable
            recipe.mechanisms[variable.name] = MechanismForm(**column["mechanism"])
        return recipe

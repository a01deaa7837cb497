"""Parents' values as the columns of a regression: indicators, standard units and splines."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from scipy.special import logit
from torch import Tensor

from causalexempt.inference.likelihood.observations import FEWEST_NAMED
from causalexempt.scm.structure.structural import Tensors

# Harrell's quantiles for the five knots of a restricted cubic spline.
_KNOTS = np.array([0.05, 0.275, 0.5, 0.725, 0.95])
# With more terms and more equations than these, one product of matrices is the faster way.
_FEW_TERMS = 8
_FEW_EQUATIONS = 4
#: Stands for infinity where a gradient or JSON needs a finite number.
HUGE = 1e30


@dataclass(frozen=True)
class EncodedVariable:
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
        The values at which a column of numbers has a point mass, in order.
    limits
        Its other values lie between these. One is a point mass if that is a floor or a top code.
    inside
        The mean and standard deviation of those others, or of their logarithms or their logits.
    heaped
        Whether it has a point mass at a limit, or a spike with none.
    blank, fill
        The variable that says whether it is missing, if one does, and the value that it then holds.
    """

    name: str
    kind: str
    levels: Sequence[Any] = ()
    reference: int = 0
    centre: float = 0.0
    scale: float = 1.0
    knots: Sequence[float] = ()
    mix: Sequence[list[float]] = ()
    dtype: dict[str, Any] | None = None
    ends: Sequence[float] = ()
    limits: Sequence[float] = (-HUGE, HUGE)
    inside: Sequence[float] = ()
    heaped: bool = False
    blank: str | None = None
    fill: float = 0.0

    @property
    def nominal(self) -> bool:
        return self.kind in ("binary", "categorical")

    @property
    def continuous(self) -> bool:
        return self.kind in ("continuous", "positive")

    @property
    def numbered(self) -> bool:
        """Whether its values are numbers, rather than words or truth values."""
        return not any(isinstance(level, str | bool) for level in self.levels)

    @property
    def width(self) -> int:
        """How many coefficients it takes as a parent; as a child, how many equations it has."""
        return len(self.levels) - 1 if self.nominal else 1

    def standardised(self, value: Tensor) -> Tensor:
        """Its number in standard units. Ordered words are numbered by their position."""
        number = value.double()
        if self.levels and self.numbered:
            number = as_tensor(self.levels)[value.long()]
        elif self.kind == "positive":
            number = number.log()
        elif self.kind == "zero-inflated":
            number = (number / np.exp(self.inside[0])).log1p()
        return (number - self.centre) / self.scale

    def calibrated(self, values: np.ndarray, people: np.ndarray) -> Self:
        """The variable with its reference level, or its units and spline, taken from its values."""
        distinct, inverse = np.unique(values, return_inverse=True)
        shares = np.bincount(inverse, people) / people.sum()
        if self.nominal:
            return replace(self, reference=int(distinct[shares.argmax()]))
        variable = self
        if self.ends or self.kind in ("zero-inflated", "share"):
            inner = ~np.isin(distinct, self.ends)
            linked = distinct[inner]
            if self.kind != "continuous":
                linked = logit(linked) if self.kind == "share" else np.log(linked)
            variable = replace(self, inside=mean_and_sd(linked, shares[inner]))
        numbers = variable.standardised(as_tensor(distinct)).numpy()
        centre, scale = mean_and_sd(numbers, shares)
        variable = replace(variable, centre=centre, scale=scale)
        if len(numbers) < 3:
            return variable
        numbers = (numbers - centre) / scale
        places = np.unique(np.searchsorted(shares.cumsum(), _KNOTS))
        if len(places) < 3 or len(numbers) <= len(_KNOTS):
            places = np.unique(np.quantile(range(len(numbers)), _KNOTS, method="inverted_cdf"))
        # Knots are saved, so one at a value that few people have moves to its neighbours' mean.
        public = (shares * people.sum() >= FEWEST_NAMED) | bool(self.levels)
        knots = np.unique(
            np.where(public, numbers, uniform_filter1d(numbers, FEWEST_NAMED))[places]
        )
        basis = _spline(as_tensor(numbers)[:, None], knots, _identity(len(knots))).numpy()
        # Curves that are orthonormal to each other and to the line suit independent priors.
        triangle = np.linalg.qr(basis * np.sqrt(shares)[:, None], mode="r")
        mix = np.linalg.inv(triangle) * np.sign(np.diag(triangle))
        return replace(variable, knots=knots.tolist(), mix=mix[:, 2:].tolist())


@dataclass(frozen=True)
class RegressionTerm:
    """One parent, the curve in one parent, or the interaction of two."""

    parents: Sequence[EncodedVariable]
    curve: bool = False

    @property
    def names(self) -> list[str]:
        return [parent.name for parent in self.parents]

    @property
    def name(self) -> str:
        joined = " * ".join(self.names)
        return f"curve({joined})" if self.curve else joined

    @property
    def size(self) -> int:
        if self.curve:
            return len(self.parents[0].knots) - 2
        return prod(parent.width for parent in self.parents)

    @property
    def linear(self) -> bool:
        return not self.curve and len(self.parents) == 1

    def is_within(self, names: Collection[str]) -> bool:
        return set(self.names).issubset(names)

    def effect(self, values: Tensors, weights: Tensor) -> Tensor:
        """Its columns times the weights, for one person. What a level adds is in a table."""
        first = self.parents[0]
        if self.curve and not first.levels:
            number = first.standardised(values[first.name])
            return _spline(number, first.knots, as_tensor(first.mix) @ weights)
        product = (self._table @ weights)[combination(self.parents, values)]
        for parent in self.parents:
            if not parent.levels:
                product = product * parent.standardised(values[parent.name])
        return product

    @cached_property
    def _table(self) -> Tensor:
        """The columns for each combination of levels, with other parents at one standard unit."""
        table = _identity(1)
        for parent in self.parents:
            if parent.nominal:
                others = np.delete(range(len(parent.levels)), parent.reference)
                table = table.kron(_identity(len(parent.levels))[:, others])
            elif parent.levels:
                table = table.kron(parent.standardised(torch.arange(len(parent.levels)))[:, None])
        if self.curve:
            return _spline(table, parent.knots, as_tensor(parent.mix))
        return table


def combination(parents: Iterable[EncodedVariable], values: Tensors) -> Tensor | int:
    """The place of a person's levels among all combinations of the parents' levels."""
    place: Tensor | int = 0
    for parent in parents:
        if parent.levels:
            place = place * len(parent.levels) + values[parent.name].long()
    return place


def design(terms: list[RegressionTerm], values: Tensors) -> Tensor:
    """One person's row of the design matrix."""
    return torch.cat([term.effect(values, _identity(term.size)) for term in terms])


def effect(terms: list[RegressionTerm], values: Tensors, weights: list[Tensor]) -> Tensor:
    """The sum of the terms, each with its weights, for one person.

    A fit has the same people at every step, so its design matrix is made once. In a simulation the
    people are new, and each term is cheaper alone, over the axes that it depends on.
    """
    large = len(terms) > _FEW_TERMS and weights[0][0].numel() > _FEW_EQUATIONS
    if terms and (large or torch.is_grad_enabled()):
        return design(terms, values) @ torch.cat(weights)
    parts = zip(terms, weights, strict=True)
    return sum((term.effect(values, part) for term, part in parts), as_tensor(0))


def as_tensor(numbers: object) -> Tensor:
    return torch.tensor(numbers, dtype=torch.float64)


def _identity(size: int) -> Tensor:
    return torch.eye(size, dtype=torch.float64)


def mean_and_sd(numbers: np.ndarray, people: np.ndarray) -> tuple[float, float]:
    mean = np.average(numbers, weights=people)
    return float(mean), float(np.average((numbers - mean) ** 2, weights=people) ** 0.5)


def _spline(number: Tensor, places: object, weights: Tensor) -> Tensor:
    """The natural cubic spline with knots at these places, and weights of 1, x and its curves."""
    knots = as_tensor(places)
    cubes = _identity(len(knots))
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    bends = (slopes[:, :-1] - slopes[:, -1:]) @ weights[2:]
    return weights[0] + number * weights[1] + (number - knots).relu() ** 3 @ bends

"""The Pyro program that a recipe describes. Parameters are in standard units, as priors need."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.inference.graphs.design import Term, as_tensor, design, terms_of
from causalexempt.inference.graphs.distributions import CumulativeLogit, SinhArcsinh
from causalexempt.inference.graphs.recipe import Recipe
from causalexempt.scm.api import SCM, model_of
from causalexempt.scm.model import Model

# A column's distribution, given the values of the columns before it.
Conditional = Callable[[Mapping[str, Tensor]], Any]
# The cap on what is exponentiated, in standard units. One freak parent could otherwise overflow it.
_FARTHEST = 12.0


def model_from_recipe(recipe: Mapping[str, Any]) -> Model:
    """The unfitted model of a recipe that was kept as plain data."""
    try:
        return build(Recipe.from_data(recipe))
    except CausalExemptError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise CausalExemptError(
            f"The saved graph is damaged ({type(error).__name__}: {error}). Fit it again."
        ) from None


def build(recipe: Recipe) -> Model:
    variables, plate = recipe.variables, _unused("people", recipe.variables)
    column, output = recipe.output, recipe.output
    if column is not None and recipe.threshold is not None and variables[column].levels:
        # The column's own site holds the position of a level, and the cuts are in its units.
        output = _unused(f"{column} (value)", variables)

    couplings = {"categorical": "gumbel", "ordered": "monotone"}
    scm = SCM(
        partial(_program, recipe, plate, output),
        protected=recipe.protected,
        output=output,
        features=None if column is None or column == output else recipe.mechanisms[column].parents,
        plate=plate,
        levels={name: each.levels for name, each in variables.items() if each.levels},
        threshold=recipe.threshold,
        coupling={
            n: couplings[each.kind] for n, each in variables.items() if each.kind in couplings
        },
    )
    return model_of(scm)


def _program(recipe: Recipe, plate: str, output: str | None) -> None:
    variables, column = recipe.variables, recipe.output
    taken = {*variables, plate, str(output)}
    conditionals = {name: _Equation(recipe, name, taken).conditional() for name in variables}
    values: dict[str, Tensor] = {}
    with pyro.plate(plate, 1):
        for name, conditional in conditionals.items():
            values[name] = pyro.sample(name, conditional(values))
        if column and output and output != column:
            pyro.deterministic(output, as_tensor(variables[column].levels)[values[column].long()])


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


class _Equation:
    """One column's part of the program. It draws its parameters, and returns its conditional."""

    def __init__(self, recipe: Recipe, name: str, taken: set[str]) -> None:
        self.variable, self.mechanism = recipe.variables[name], recipe.mechanisms[name]
        self.terms = terms_of(self.mechanism, recipe.variables)
        self.parents = [recipe.variables[parent] for parent in self.mechanism.parents]
        self.taken = taken

    def conditional(self) -> Conditional:
        by_kind = {
            "continuous": self.continuous,
            "positive": self.continuous,
            "count": self.count,
            "binary": self.binary,
            "ordered": self.ordered,
            "categorical": self.categorical,
        }
        return self.table() if self.mechanism.table else by_kind[self.variable.kind]()

    def table(self) -> Conditional:
        shape = [len(each.levels) for each in (*self.parents, self.variable)]
        table = self.parameter("shares", dist.Dirichlet(as_tensor(np.ones(shape))))
        rows = table.reshape(prod(shape[:-1]), -1)

        def conditional(values: Mapping[str, Tensor]) -> Any:
            row: Any = 0
            for parent in self.parents:
                row = row * len(parent.levels) + values[parent.name].long()
            if self.variable.kind == "binary":
                return dist.Bernoulli(rows[:, 1][row])
            return dist.Categorical(rows[row])

        return conditional

    def binary(self) -> Conditional:
        base, effect = self.normal("base", 5.0), self.regression(self.terms)
        return lambda values: dist.Bernoulli(logits=base + effect(values))

    def categorical(self) -> Conditional:
        width, reference = self.variable.width, self.variable.reference
        base, effect = self.normal("base", 5.0, width), self.regression(self.terms, width)
        spread = as_tensor(np.delete(np.eye(width + 1), reference, axis=0))
        return lambda values: dist.Categorical(((base + effect(values)) @ spread).softmax(-1))

    def ordered(self) -> Conditional:
        flat = as_tensor(np.ones(len(self.variable.levels)))
        shares, effect = self.parameter("shares", dist.Dirichlet(flat)), self.regression(self.terms)
        cutpoints = shares.cumsum(0)[:-1].log() - shares.flip(0).cumsum(0).flip(0)[1:].log()
        return lambda values: CumulativeLogit(effect(values), cutpoints)

    def count(self) -> Conditional:
        base, effect = self.normal("base", 2.5), self.regression(self.terms)
        # The variance is mean + mean**2 / concentration, so a large one gives Poisson's law.
        concentration = self.parameter("concentration", dist.LogNormal(as_tensor(2.0), 2.0))
        offset = float(np.log(self.variable.centre))

        def conditional(values: Mapping[str, Tensor]) -> Any:
            log_mean = offset + (base + effect(values)).clamp(max=_FARTHEST)
            return dist.NegativeBinomial(concentration, logits=log_mean - concentration.log())

        return conditional

    def continuous(self) -> Conditional:
        variable, shaped = self.variable, self.mechanism.shaped
        base, effect = self.normal("base", 2.5), self.regression(self.terms)
        noise = self.parameter("noise", dist.LogNormal(as_tensor(-0.5), 1.5))
        grouping = [Term((parent,)) for parent in self.parents if parent.nominal and shaped]
        widening = self.regression(grouping, label="spread by ", scale=0.5)
        outer = [dist.transforms.ExpTransform()] if variable.kind == "positive" else []
        if shaped:
            tail = self.parameter("tail", dist.LogNormal(as_tensor(0.0), 0.3))
            shape = SinhArcsinh(self.normal("skew", 0.5), tail)
            middle, half = shape.span()

        def conditional(values: Mapping[str, Tensor]) -> Any:
            mean = base + effect(values)
            loc = variable.centre + variable.scale * (mean.clamp(max=_FARTHEST) if outer else mean)
            scale = variable.scale * noise * widening(values).exp()
            if not shaped:
                return dist.LogNormal(loc, scale) if outer else dist.Normal(loc, scale)
            # The shape must not move the centre or the spread, or the posterior is a curved ridge.
            loc, scale = torch.broadcast_tensors(loc - scale * middle / half, scale / half)
            steps = [shape, dist.transforms.AffineTransform(loc, scale), *outer]
            return dist.TransformedDistribution(dist.Normal(torch.zeros_like(loc), 1.0), steps)

        return conditional

    def regression(
        self, terms: list[Term], *width: int, label: str = "", scale: float = 2.5
    ) -> Callable[[Mapping[str, Tensor]], Tensor]:
        """The sum of the terms. Curves and interactions are expected to be the smaller."""
        if not terms:
            return lambda values: as_tensor(0.0)
        weights = torch.cat(
            [
                self.normal(label + term.name, scale if term.linear else 1.0, term.size, *width)
                for term in terms
            ]
        )
        return lambda values: design(terms, values) @ weights

    def normal(self, role: str, scale: float, *shape: int) -> Tensor:
        return self.parameter(role, dist.Normal(as_tensor(np.zeros(shape)), scale))

    def parameter(self, role: str, prior: Any) -> Tensor:
        name = _unused(f"{self.variable.name} ~ {role}", self.taken)
        self.taken.add(name)
        return pyro.sample(name, prior.to_event(len(prior.batch_shape)))

"""The mechanisms that a recipe describes. Parameters are in standard units, as priors need."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.inference.graphs.design import Term, as_tensor, effect, terms_of
from causalexempt.inference.graphs.distributions import (
    Banded,
    Blank,
    Hurdle,
    MultinomialLogit,
    OrderedLogistic,
    SinhArcsinh,
    coupling,
)
from causalexempt.inference.graphs.recipe import Recipe
from causalexempt.scm.api import with_roles
from causalexempt.scm.couplings.base import Computed
from causalexempt.scm.roles.building import from_mechanisms
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.structural import Mechanism
from causalexempt.scm.values.sites import Values
from causalexempt.tables.dtypes import dtype_from_data

# Something of a column's distribution, given its parents and parameters by name.
Conditional = Callable[[Mapping[str, Tensor]], Any]
# The cap on what is exponentiated, in standard units. One freak parent could otherwise overflow it.
_FARTHEST = 12.0
_LIMITS = {"positive": (1e-300, np.inf), "zero-inflated": (0.0, np.inf), "share": (0.0, 1.0)}


def model_from_recipe(recipe: Mapping[str, Any], values: Values) -> Model:
    """The unfitted model of a recipe that was kept as plain data."""
    try:
        return build(Recipe.from_data(recipe), values)
    except CausalExemptError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise CausalExemptError(
            f"The saved graph is damaged ({type(error).__name__}: {error}). Fit it again."
        ) from None


def build(recipe: Recipe, values: Values) -> Model:
    """``values`` are the table's. A feature that it holds in whole numbers is shown in them too."""
    variables, column, output = recipe.variables, recipe.output, recipe.output
    if column is not None and recipe.threshold is not None and variables[column].levels:
        # The column's own site holds the position of a level, and the cuts are in its units.
        output = unused_name(f"{column} (value)", variables)
    taken = {*variables, str(output)}
    mechanisms = [own for name in variables for own in _Equation(recipe, name, taken).mechanisms()]
    if column and output and output != column:
        label = partial(_label, as_tensor(variables[column].levels))
        mechanisms.append(Mechanism(output, (column,), (), label, Computed))
    dtypes = {name: dtype_from_data(each.dtype) for name, each in variables.items() if each.dtype}
    whole = {name for name, own in values.items() if name != column and not (own % 1 > 0).any()}
    ranges = {
        name: (
            _least_whole(own.kind, dtypes.get(name)) if name in whole else None,
            _LIMITS.get(own.kind, (-np.inf, np.inf)),
        )
        for name, own in variables.items()
    }
    blanks = {name: (own.blank, own.fill) for name, own in variables.items() if own.blank}
    couplings = {"categorical": "gumbel", "ordered": "monotone"}
    chosen = {n: couplings[each.kind] for n, each in variables.items() if each.kind in couplings}
    model = from_mechanisms(mechanisms, tuple(recipe.protected), chosen, ranges, {})
    return with_roles(
        replace(model, dtypes=dtypes, blanks=blanks),
        output,
        None if column is None or column == output else recipe.mechanisms[column].parents,
        {n: _labels(each.levels, dtypes.get(n)) for n, each in variables.items() if each.levels},
        recipe.threshold,
    )


def _least_whole(kind: str, dtype: Any) -> float | None:
    if kind == "continuous":
        return 0.0 if getattr(dtype, "kind", None) == "u" else -np.inf
    return {"positive": 1.0, "zero-inflated": 0.0}.get(kind)


def _labels(levels: list[Any], dtype: Any) -> list[Any]:
    """A recipe holds a category such as a band as its text. This is the category itself."""
    own = {str(category): category for category in getattr(dtype, "categories", ())}
    return [own.get(level, level) if isinstance(level, str) else level for level in levels]


def _label(labels: Tensor, position: Tensor) -> Tensor:
    return labels.take(position.long())


class _Equation:
    """One column's mechanism, and the priors of its parameters."""

    def __init__(self, recipe: Recipe, name: str, taken: set[str]) -> None:
        self.variable, self.form = recipe.variables[name], recipe.mechanisms[name]
        self.terms = terms_of(self.form, recipe.variables)
        self.parents = [recipe.variables[parent] for parent in self.form.parents]
        self.taken, self.priors = taken, dict[str, Any]()
        nominal = self.variable.kind == "categorical"
        self.gumbel = nominal and bool(self.parents) and name not in recipe.protected
        self.made_from = recipe, name, set(taken)
        alike = {"positive": "continuous", "zero-inflated": "hurdle", "share": "hurdle"}
        kind = alike.get(self.variable.kind, self.variable.kind)
        kind = "nested" if self.form.tree else kind
        self.conditional = self.table() if self.form.table else getattr(self, kind)()

    def __reduce__(self) -> tuple[Any, ...]:
        """Closures cannot be pickled, so they are made again."""
        return _Equation, self.made_from

    def __call__(self, *inputs: Tensor) -> Any:
        values = dict(zip((*self.reads, *self.priors), inputs, strict=True))
        fn, blank = self.conditional(values), self.variable.blank
        return Blank(fn, values[blank], self.variable.fill) if blank else fn

    @property
    def reads(self) -> tuple[str, ...]:
        return (*self.form.parents, *filter(None, [self.variable.blank]))

    def mechanisms(self) -> list[Mechanism]:
        priors = [Mechanism(name, (), (), partial(self.priors.get, name)) for name in self.priors]
        parents, split = self.reads, partial(coupling, gumbel=self.gumbel)
        return [*priors, Mechanism(self.variable.name, parents, tuple(self.priors), self, split)]

    def table(self) -> Conditional:
        shape = [len(each.levels) for each in (*self.parents, self.variable)]
        table = self.parameter("shares", dist.Dirichlet(as_tensor(np.ones(shape))))

        def conditional(values: Mapping[str, Tensor]) -> Any:
            row: Any = 0
            for parent in self.parents:
                row = row * len(parent.levels) + values[parent.name].long()
            rows = values[table].reshape(prod(shape[:-1]), -1)
            if self.variable.kind == "binary":
                return dist.Bernoulli(rows[:, 1][row])
            return dist.Categorical(rows[row])

        return conditional

    def binary(self) -> Conditional:
        base, shift = self.normal("base", 5.0), self.regression(self.terms)
        return lambda values: dist.Bernoulli(logits=values[base] + shift(values))

    def categorical(self) -> Conditional:
        width, reference = self.variable.width, self.variable.reference
        base, weights = self.normal("base", 5.0, width), self.weights(self.terms, width)
        spread = as_tensor(np.delete(np.eye(width + 1), reference, axis=0))

        def conditional(values: Mapping[str, Tensor]) -> Any:
            shift = effect(self.terms, values, weights(values) @ spread)
            return MultinomialLogit(values[base] @ spread + shift)

        return conditional

    def nested(self) -> Conditional:
        sides, bands = as_tensor(self.form.tree), torch.tensor(self.form.bands)
        base, weights = self.normal("base", 5.0, len(sides)), self.weights(self.terms, len(sides))
        if self.form.bands:
            shares = self.parameter("shares", dist.Dirichlet(as_tensor(np.ones(len(bands)))))

        def conditional(values: Mapping[str, Tensor]) -> Any:
            odds = values[base] + effect(self.terms, values, weights(values))
            # log s(-x) is log s(x) - x.
            logits = logsigmoid(odds) @ sides.abs() + odds @ sides.clamp(max=0)
            return (
                Banded(logits, values[shares], bands)
                if self.form.bands
                else MultinomialLogit(logits)
            )

        return conditional

    def ordered(self) -> Conditional:
        flat = as_tensor(np.ones(len(self.variable.levels)))
        name, shift = self.parameter("shares", dist.Dirichlet(flat)), self.regression(self.terms)

        def conditional(values: Mapping[str, Tensor]) -> Any:
            below, above = values[name].cumsum(0), values[name].flip(0).cumsum(0).flip(0)
            return OrderedLogistic(shift(values), below[:-1].log() - above[1:].log())

        return conditional

    def count(self) -> Conditional:
        base, shift = self.normal("base", 2.5), self.regression(self.terms)
        # The variance is mean + mean**2 / concentration, so a large one gives a Poisson.
        concentration = self.parameter("concentration", dist.LogNormal(as_tensor(2.0), 2.0))
        offset = float(np.log(self.variable.centre))

        def conditional(values: Mapping[str, Tensor]) -> Any:
            log_mean = offset + (values[base] + shift(values)).clamp(max=_FARTHEST)
            logits = log_mean - values[concentration].log()
            return dist.NegativeBinomial(values[concentration], logits=logits)

        return conditional

    def continuous(self) -> Conditional:
        variable, shaped = self.variable, self.form.shaped
        base, shift = self.normal("base", 2.5), self.regression(self.terms)
        noise = self.parameter("noise", dist.LogNormal(as_tensor(-0.5), 1.5))
        grouping = [Term((parent,)) for parent in self.parents if parent.nominal and shaped]
        widening = self.regression(grouping, label="spread by ", scale=0.5)
        outer = [dist.transforms.ExpTransform()] if variable.kind == "positive" else []
        if shaped:
            tail = self.parameter("tail", dist.LogNormal(as_tensor(0.0), 0.3))
            skew = self.normal("skew", 0.5)

        def conditional(values: Mapping[str, Tensor]) -> Any:
            mean = values[base] + shift(values)
            loc = variable.centre + variable.scale * (mean.clamp(max=_FARTHEST) if outer else mean)
            scale = variable.scale * values[noise] * widening(values).exp()
            if not shaped:
                return dist.LogNormal(loc, scale) if outer else dist.Normal(loc, scale)
            # The shape must not move the centre or the spread, or the posterior would be curved.
            middle, half = (shape := SinhArcsinh(values[skew], values[tail])).span()
            placed = dist.transforms.AffineTransform(loc - scale * middle / half, scale / half)
            return dist.TransformedDistribution(dist.Normal(0.0, 1.0), [shape, placed, *outer])

        return conditional

    def latent(self) -> Conditional:
        return lambda values: dist.Normal(as_tensor(0.0), 1.0)

    def hurdle(self) -> Conditional:
        """A logistic regression for each end that people have, and a normal one between them."""
        (centre, scale), is_share = self.variable.inside, self.variable.kind == "share"
        base, shift = self.normal("base", 2.5), self.regression(self.terms)
        noise = self.parameter("noise", dist.LogNormal(as_tensor(-0.5), 1.5))
        ends = {
            end: (
                self.normal(f"base at {end:g}", 5.0),
                self.regression(self.terms, f"at {end:g} by "),
            )
            for end in self.variable.ends
        }
        link = dist.transforms.SigmoidTransform() if is_share else dist.transforms.ExpTransform()

        def conditional(values: Mapping[str, Tensor]) -> Any:
            mean = (values[base] + shift(values)).clamp(-_FARTHEST, _FARTHEST)
            odds = [
                values[ends[end][0]] + ends[end][1](values) if end in ends else 0 * mean - 1e4
                for end in (0, 1)
            ]
            normal = dist.Normal(centre + scale * mean, scale * values[noise])
            return Hurdle(
                torch.stack([*odds, 0 * mean], -1), dist.TransformedDistribution(normal, [link])
            )

        return conditional

    def regression(self, terms: list[Term], label: str = "", scale: float = 2.5) -> Conditional:
        weights = self.weights(terms, label=label, scale=scale)
        return lambda values: effect(terms, values, weights(values))

    def weights(
        self, terms: list[Term], *width: int, label: str = "", scale: float = 2.5
    ) -> Conditional:
        """Those of the terms, end to end. Curves and interactions are taken to be smaller."""
        names = [
            self.parameter(term.name, dist.HalfNormal(as_tensor(np.full((1, *width), scale))))
            if not label and term.name in self.form.rises_with
            else self.normal(label + term.name, scale if term.linear else 1.0, term.size, *width)
            for term in terms
        ]
        return lambda values: torch.cat(
            [values[name] for name in names] or [torch.zeros(0, *width)]
        )

    def normal(self, role: str, scale: float, *shape: int) -> str:
        return self.parameter(role, dist.Normal(as_tensor(np.zeros(shape)), scale))

    def parameter(self, role: str, prior: Any) -> str:
        name = unused_name(f"{self.variable.name} ~ {role}", self.taken)
        self.taken.add(name)
        self.priors[name] = prior
        return name

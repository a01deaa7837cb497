"""The mechanisms that a recipe describes. Parameters are in standard units, as priors need."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions.transforms import AffineTransform, ExpTransform, SigmoidTransform
from torch import Tensor
from torch.nn.functional import logsigmoid

from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.inference.graphs.design import (
    HUGE,
    EncodedVariable,
    RegressionTerm,
    as_tensor,
    combination,
    effect,
)
from causalexempt.inference.graphs.distributions import (
    Banded,
    Blank,
    Hurdle,
    MultinomialLogit,
    OrderedLogistic,
    SinhArcsinh,
)
from causalexempt.inference.graphs.recipe import MechanismForm, Recipe
from causalexempt.scm.api import with_roles
from causalexempt.scm.couplings.families import Deterministic, coupling_of
from causalexempt.scm.roles.building import from_mechanisms
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.structural import Mechanism, Tensors
from causalexempt.scm.values.isolation import guarded
from causalexempt.tables.dtypes import dtype_from_data

# Weakly informative priors, as standard deviations: of a slope or a mean in standard units, and of
# an intercept in log odds, which a rare level puts far from 0.
_SLOPE = 2.5
_LOG_ODDS = 5.0
# The cap on what is exponentiated, in standard units. One freak parent could otherwise overflow it.
_FARTHEST = 12.0
_LIMITS = {"positive": (1e-300, np.inf), "zero-inflated": (0.0, np.inf), "share": (0.0, 1.0)}
_COUPLINGS = {"categorical": "gumbel", "ordered": "monotone"}


def model_from_recipe(recipe: Mapping[str, Any], whole: Collection[str]) -> Model:
    """The unfitted model of a recipe that was kept as plain data."""
    try:
        return build(Recipe.from_data(recipe), whole)
    except CausalExemptError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise CausalExemptError(
            f"The saved graph is damaged ({type(error).__name__}: {error}). Fit it again."
        ) from None


def build(recipe: Recipe, whole: Collection[str]) -> Model:
    """A feature that the table holds in ``whole`` numbers is shown in them too."""
    output = recipe.output
    features = None
    scores = []
    if output and recipe.threshold is not None and recipe.variables[output].levels:
        # The column's own site holds the position of a level, and the cuts are in its units.
        score = unused_name(f"{output} (value)", recipe.variables)
        lookup = partial(_level_at, as_tensor(recipe.variables[output].levels))
        scores.append(Mechanism(score, (output,), (), lookup, Deterministic))
        features = recipe.mechanisms[output].parents
        output = score

    taken = {*recipe.variables, str(output)}
    mechanisms = []
    dtypes = {}
    levels = {}
    ranges = {}
    blanks = {}
    couplings = {}
    for name, variable in recipe.variables.items():
        mechanisms += _mechanisms(recipe, name, taken)
        if variable.dtype:
            dtypes[name] = dtype_from_data(variable.dtype)
        if variable.levels:
            levels[name] = _labels(variable, dtypes.get(name))
        if variable.blank:
            blanks[name] = (variable.blank, variable.fill)
        if variable.kind in _COUPLINGS:
            couplings[name] = _COUPLINGS[variable.kind]
        least = None
        if name in whole and name != recipe.output:
            least = _least_whole(variable.kind, dtypes.get(name))
        ranges[name] = (least, _LIMITS.get(variable.kind, (-np.inf, np.inf)))
    model = from_mechanisms(mechanisms + scores, recipe.protected, couplings, ranges, {})
    model = replace(model, dtypes=dtypes, blanks=blanks)
    return with_roles(model, output, features, levels, recipe.threshold)


def _least_whole(kind: str, dtype: Any) -> float | None:
    if kind == "continuous" and getattr(dtype, "kind", None) == "u":
        return 0.0
    return {"continuous": -np.inf, "positive": 1.0, "zero-inflated": 0.0}.get(kind)


def _labels(variable: EncodedVariable, dtype: Any) -> list[Any]:
    """A recipe holds a category such as a band as its text. This is the category itself."""
    categories = {str(category): category for category in getattr(dtype, "categories", ())}
    return [categories.get(level, level) for level in variable.levels]


def _level_at(levels: Tensor, position: Tensor) -> Tensor:
    return levels.take(position.long())


def _mechanisms(recipe: Recipe, name: str, taken: set[str]) -> list[Mechanism]:
    """The priors of a column's parameters, which one run of its equation shows, and its own."""
    variable = recipe.variables[name]
    form = recipe.mechanisms[name]
    reads = (*form.parents, *filter(None, [variable.blank]))
    gumbel = variable.kind == "categorical" and bool(form.parents) and name not in recipe.protected
    equation = partial(_Equation, variable, form, recipe.parents(name), recipe.terms(name), gumbel)
    priors: dict[str, Any] = {}

    def declare(role: str, shape: tuple[int, ...], family: type, *arguments: float) -> Tensor:
        label = unused_name(f"{name} ~ {role}", taken)
        taken.add(label)
        priors[label] = family(*(as_tensor(np.full(shape, argument)) for argument in arguments))
        return priors[label].mean

    with guarded():
        equation(dict.fromkeys(reads, as_tensor(1)), declare).distribution()
    distribution = partial(_distribution, equation, reads)
    return [
        *(Mechanism(label, (), (), partial(priors.get, label)) for label in priors),
        Mechanism(name, reads, tuple(priors), distribution, partial(coupling_of, gumbel=gumbel)),  # type: ignore[arg-type]
    ]


def _distribution(equation: Callable, reads: tuple[str, ...], *inputs: Tensor) -> Any:
    """The inputs are the values that it reads, and then its parameters as they were declared."""
    remaining = iter(inputs)
    values = dict(zip(reads, remaining, strict=False))
    return equation(values, lambda *_: next(remaining)).distribution()


@dataclass(frozen=True)
class _Equation:
    """One column's distribution, for one person whose parents have these ``values``.

    As ``pyro.sample`` does, ``parameter`` states a prior and returns a value. It takes a role, a
    shape, and the prior's family and arguments.
    """

    variable: EncodedVariable
    form: MechanismForm
    parents: list[EncodedVariable]
    terms: list[RegressionTerm]
    gumbel: bool
    values: Tensors
    parameter: Callable[..., Tensor]

    def distribution(self) -> Any:
        if self.form.table:
            fn = self.table()
        elif self.form.tree:
            fn = self.nested()
        else:
            # Each kind that is not a plain number has a method of its name.
            fn = getattr(self, self.variable.kind, self.number)()
        if blank := self.variable.blank:
            fn = coupling_of(fn, self.gumbel)
            return Blank(fn, self.values[blank] > 0, self.variable.fill)  # type: ignore[arg-type]
        return fn

    def table(self) -> Any:
        shares = self.shares(*(len(parent.levels) for parent in self.parents))
        rows = shares.reshape(-1, len(self.variable.levels))
        row = combination(self.parents, self.values)
        if self.variable.kind == "binary":
            return dist.Bernoulli(rows[:, 1][row])
        return dist.Categorical(rows[row])

    def binary(self) -> Any:
        return dist.Bernoulli(logits=self.predictor(_LOG_ODDS))

    def categorical(self) -> Any:
        odds = self.predictor(_LOG_ODDS, self.variable.width)
        reference = self.variable.reference
        return self.choice(torch.cat([odds[:reference], torch.zeros(1), odds[reference:]]))

    def nested(self) -> Any:
        sides = as_tensor(self.form.tree)
        odds = self.predictor(_LOG_ODDS, len(sides))
        # log s(-x) is log s(x) - x.
        logits = logsigmoid(odds) @ sides.abs() + odds @ sides.clamp(max=0)
        if self.form.bands:
            return Banded(logits, self.shares(), torch.tensor(self.form.bands))
        return self.choice(logits)

    def choice(self, logits: Tensor) -> Any:
        return MultinomialLogit(logits) if self.gumbel else dist.Categorical(logits=logits)

    def ordered(self) -> Any:
        shares = self.shares()
        below = shares.cumsum(0)
        above = shares.flip(0).cumsum(0).flip(0)
        return OrderedLogistic(self.regression(self.terms), below[:-1].log() - above[1:].log())

    def count(self) -> Any:
        log_mean = float(np.log(self.variable.centre)) + self.predictor(_SLOPE).clamp(max=_FARTHEST)
        # The variance is mean + mean**2 / concentration, so a large one gives a Poisson.
        concentration = self.parameter("concentration", (), dist.LogNormal, 2, 2)
        return dist.NegativeBinomial(concentration, logits=log_mean - concentration.log())

    def latent(self) -> Any:
        return dist.Normal(0.0, 1.0)

    def number(self) -> Any:
        """A regression of it, its logarithm or its logit, and a logistic one for each mass."""
        variable = self.variable
        centre, unit = variable.inside or (variable.centre, variable.scale)
        mean = self.predictor(_SLOPE)
        links: list[Any] = []
        lowest = -HUGE
        if variable.kind != "continuous":
            mean = mean.clamp(-_FARTHEST, _FARTHEST)
            links = [SigmoidTransform() if variable.kind == "share" else ExpTransform()]
            lowest = 1e-300
        loc = centre + unit * mean
        scale = unit * self.parameter("noise", (), dist.LogNormal, -0.5, 1.5)
        transforms = [AffineTransform(loc, scale), *links]
        if self.form.shaped:
            grouping = [term for term in self.terms if term.linear and term.parents[0].nominal]
            scale = scale * self.regression(grouping, label="spread by ", scale=0.5).exp()
            tail = self.parameter("tail", (), dist.LogNormal, 0, 0.3)
            shape = SinhArcsinh(self.parameter("skew", (), dist.Normal, 0, 0.5), tail)
            # The shape must not move the centre or the spread, or the posterior would be curved.
            middle, half = shape.span()
            transforms = [shape, AffineTransform(loc - scale * middle / half, scale / half), *links]
        elif not links and not variable.ends:
            return dist.Normal(loc, scale)
        inner = dist.TransformedDistribution(dist.Normal(0.0, 1.0), transforms)
        if not variable.ends:
            return inner
        odds = [
            self.predictor(_LOG_ODDS, role=f"base at {end:g}", label=f"at {end:g} by ")
            for end in variable.ends
        ]
        limits = as_tensor(variable.limits).clamp(lowest, 1 if variable.kind == "share" else HUGE)
        return Hurdle(torch.stack(odds), as_tensor(variable.ends), inner, limits)

    def predictor(self, scale: float, *width: int, role: str = "base", label: str = "") -> Tensor:
        """An intercept, whose prior has this scale, plus the regression on every term."""
        base = self.parameter(role, width, dist.Normal, 0, scale)
        return base + self.regression(self.terms, *width, label=label)

    def regression(
        self, terms: list[RegressionTerm], *width: int, label: str = "", scale: float = _SLOPE
    ) -> Tensor:
        """The sum of the terms. Curves and interactions are taken to have smaller weights."""
        weights = []
        for term in terms:
            prior: tuple = (dist.Normal, 0, scale if term.linear else 1)
            if not label and term.name in self.form.rises_with:
                prior = (dist.HalfNormal, scale)
            weights.append(self.parameter(label + term.name, (term.size, *width), *prior))
        return effect(terms, self.values, weights)

    def shares(self, *rows: int) -> Tensor:
        return self.parameter("shares", (*rows, len(self.variable.levels)), dist.Dirichlet, 1)

"""The mechanisms that a recipe describes. Parameters are in standard units, as priors need."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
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
    EncodedVariable,
    RegressionTerm,
    as_tensor,
    combination,
    effect,
)
from causalexempt.inference.graphs.distributions import (
    CERTAIN,
    Banded,
    Blank,
    Hurdle,
    MultinomialLogit,
    OrderedLogistic,
    SinhArcsinh,
    as_coupling,
)
from causalexempt.inference.graphs.recipe import Recipe
from causalexempt.scm.api import with_roles
from causalexempt.scm.couplings.families import Deterministic
from causalexempt.scm.roles.building import from_mechanisms
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.structural import Mechanism, Tensors
from causalexempt.tables.dtypes import dtype_from_data

# Something of a column's distribution, given its parents and parameters by name.
Conditional = Callable[[Tensors], Any]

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
        mechanisms += _Equation(recipe, name, taken).mechanisms()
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


class _Equation:
    """One column's mechanism, and the priors of its parameters.

    Each family's method declares its parameters, and returns the distribution as a function.
    """

    def __init__(self, recipe: Recipe, name: str, taken: set[str]) -> None:
        self.arguments = (recipe, name, set(taken))
        self.variable = recipe.variables[name]
        self.form = recipe.mechanisms[name]
        self.terms = recipe.terms(name)
        self.parents = recipe.parents(name)
        self.reads = tuple(self.form.parents)
        if self.variable.blank:
            self.reads += (self.variable.blank,)
        self.taken = taken
        self.priors: dict[str, Any] = {}
        kind = self.variable.kind
        self.gumbel = kind == "categorical" and bool(self.parents) and name not in recipe.protected
        if self.form.table:
            self.conditional = self.table()
        elif self.form.tree:
            self.conditional = self.nested()
        else:
            families = {"positive": "continuous", "zero-inflated": "hurdle", "share": "hurdle"}
            self.conditional = getattr(self, families.get(kind, kind))()

    def __reduce__(self) -> tuple[Any, ...]:
        """Closures cannot be pickled, so they are made again."""
        return _Equation, self.arguments

    def __call__(self, *inputs: Tensor) -> Any:
        values = dict(zip((*self.reads, *self.priors), inputs, strict=True))
        fn = self.conditional(values)
        if blank := self.variable.blank:
            return Blank(as_coupling(fn, self.gumbel), values[blank] > 0, self.variable.fill)
        return fn

    def mechanisms(self) -> list[Mechanism]:
        priors = [Mechanism(name, (), (), partial(self.priors.get, name)) for name in self.priors]
        split = partial(as_coupling, gumbel=self.gumbel)
        return [*priors, Mechanism(self.variable.name, self.reads, tuple(self.priors), self, split)]

    def table(self) -> Conditional:
        shares = self.shares(*(len(parent.levels) for parent in self.parents))

        def conditional(values: Tensors) -> Any:
            rows = values[shares].reshape(-1, len(self.variable.levels))
            row = combination(self.parents, values)
            if self.variable.kind == "binary":
                return dist.Bernoulli(rows[:, 1][row])
            return dist.Categorical(rows[row])

        return conditional

    def binary(self) -> Conditional:
        log_odds = self.predictor(_LOG_ODDS)
        return lambda values: dist.Bernoulli(logits=log_odds(values))

    def categorical(self) -> Conditional:
        log_odds = self.predictor(_LOG_ODDS, self.variable.width)
        reference = self.variable.reference

        def conditional(values: Tensors) -> Any:
            odds = log_odds(values)
            return self.choice(torch.cat([odds[:reference], torch.zeros(1), odds[reference:]]))

        return conditional

    def nested(self) -> Conditional:
        sides = as_tensor(self.form.tree)
        bands = torch.tensor(self.form.bands)
        log_odds = self.predictor(_LOG_ODDS, len(sides))
        if self.form.bands:
            shares = self.shares()

        def conditional(values: Tensors) -> Any:
            odds = log_odds(values)
            # log s(-x) is log s(x) - x.
            logits = logsigmoid(odds) @ sides.abs() + odds @ sides.clamp(max=0)
            if self.form.bands:
                return Banded(logits, values[shares], bands)
            return self.choice(logits)

        return conditional

    def choice(self, logits: Tensor) -> Any:
        return MultinomialLogit(logits) if self.gumbel else dist.Categorical(logits=logits)

    def ordered(self) -> Conditional:
        shares = self.shares()
        shift = self.regression(self.terms)

        def conditional(values: Tensors) -> Any:
            below = values[shares].cumsum(0)
            above = values[shares].flip(0).cumsum(0).flip(0)
            return OrderedLogistic(shift(values), below[:-1].log() - above[1:].log())

        return conditional

    def count(self) -> Conditional:
        shift = self.predictor(_SLOPE)
        # The variance is mean + mean**2 / concentration, so a large one gives a Poisson.
        concentration = self.log_normal("concentration", 2.0, 2.0)
        offset = float(np.log(self.variable.centre))

        def conditional(values: Tensors) -> Any:
            logits = offset + shift(values).clamp(max=_FARTHEST) - values[concentration].log()
            return dist.NegativeBinomial(values[concentration], logits=logits)

        return conditional

    def continuous(self) -> Conditional:
        variable = self.variable
        shaped = self.form.shaped
        predictor = self.predictor(_SLOPE)
        noise = self.log_normal("noise", -0.5, 1.5)
        grouping = [
            RegressionTerm([parent]) for parent in self.parents if parent.nominal and shaped
        ]
        widening = self.regression(grouping, label="spread by ", scale=0.5)
        positive = variable.kind == "positive"
        if shaped:
            tail = self.log_normal("tail", 0.0, 0.3)
            skew = self.normal("skew", 0.5)

        def conditional(values: Tensors) -> Any:
            mean = predictor(values)
            if positive:
                mean = mean.clamp(max=_FARTHEST)
            loc = variable.centre + variable.scale * mean
            scale = variable.scale * values[noise] * widening(values).exp()
            if not shaped:
                return dist.LogNormal(loc, scale) if positive else dist.Normal(loc, scale)
            # The shape must not move the centre or the spread, or the posterior would be curved.
            shape = SinhArcsinh(values[skew], values[tail])
            middle, half = shape.span()
            transforms = [shape, AffineTransform(loc - scale * middle / half, scale / half)]
            if positive:
                transforms.append(ExpTransform())
            return dist.TransformedDistribution(dist.Normal(0.0, 1.0), transforms)

        return conditional

    def latent(self) -> Conditional:
        return lambda values: dist.Normal(as_tensor(0.0), 1.0)

    def hurdle(self) -> Conditional:
        """A logistic regression for each end that people have, and a normal one between them."""
        centre, scale = self.variable.inside
        predictor = self.predictor(_SLOPE)
        noise = self.log_normal("noise", -0.5, 1.5)
        log_odds = {
            end: self.predictor(_LOG_ODDS, role=f"base at {end:g}", label=f"at {end:g} by ")
            for end in self.variable.ends
        }
        link = SigmoidTransform() if self.variable.kind == "share" else ExpTransform()
        _, top = _LIMITS[self.variable.kind]

        def conditional(values: Tensors) -> Any:
            mean = predictor(values).clamp(-_FARTHEST, _FARTHEST)
            logits = [0 * mean - CERTAIN, 0 * mean - CERTAIN, 0 * mean]
            for end in log_odds:
                logits[int(end)] = log_odds[end](values)
            normal = dist.Normal(centre + scale * mean, scale * values[noise])
            return Hurdle(torch.stack(logits, -1), normal, link, top)

        return conditional

    def predictor(
        self, scale: float, *width: int, role: str = "base", label: str = ""
    ) -> Conditional:
        """An intercept, whose prior has this scale, plus the regression on every term."""
        base = self.normal(role, scale, *width)
        shift = self.regression(self.terms, *width, label=label)
        return lambda values: values[base] + shift(values)

    def regression(
        self, terms: list[RegressionTerm], *width: int, label: str = "", scale: float = _SLOPE
    ) -> Conditional:
        """The sum of the terms. Curves and interactions are taken to have smaller weights."""
        names = []
        for term in terms:
            shape = (term.size, *width)
            if not label and term.name in self.form.rises_with:
                rising = dist.HalfNormal(as_tensor(np.full(shape, scale)))
                names.append(self.parameter(term.name, rising))
            else:
                names.append(self.normal(label + term.name, scale if term.linear else 1.0, *shape))
        return lambda values: effect(terms, values, [values[name] for name in names])

    def shares(self, *rows: int) -> str:
        flat = np.ones((*rows, len(self.variable.levels)))
        return self.parameter("shares", dist.Dirichlet(as_tensor(flat)))

    def normal(self, role: str, scale: float, *shape: int) -> str:
        return self.parameter(role, dist.Normal(as_tensor(np.zeros(shape)), scale))

    def log_normal(self, role: str, loc: float, scale: float) -> str:
        return self.parameter(role, dist.LogNormal(as_tensor(loc), scale))

    def parameter(self, role: str, prior: Any) -> str:
        name = unused_name(f"{self.variable.name} ~ {role}", self.taken)
        self.taken.add(name)
        self.priors[name] = prior
        return name

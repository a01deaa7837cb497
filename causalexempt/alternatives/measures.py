"""What counts as a model's bias: its largest gap, or some bits of its audit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from causalexempt.alternatives.gaps import GapWeights, SearchTable
from causalexempt.alternatives.people import LabelledPeople
from causalexempt.alternatives.recipes import CandidateRecipe, is_penalised
from causalexempt.alternatives.trials import HeldOut, OutOfFold
from causalexempt.contrasts.sample import LinearEstimate
from causalexempt.estimates.intervals import Quantity, Wald, WeightedSum
from causalexempt.estimates.search import Choice, Largest, SizeChange
from causalexempt.observational.audit import audit_data
from causalexempt.results.base import Result

OF_TABLES = ("visible_non_exempt", "conditional", "visible", "equalized_odds")
OF_MODELS = ("non_exempt", "total", "visible", "visible_non_exempt")
_POSTERIOR_DRAWS = 40


class TriedModel(NamedTuple):
    """``gaps`` are those of the groups that count, whose least error is ``resolution``."""

    held_out: HeldOut
    on_folds: OutOfFold | None
    gaps: dict[int, LinearEstimate]
    estimates: tuple[Quantity, ...]
    resolution: float


#: A model's bias, its change from the baseline's, and the figures that choose.
Judgement = tuple[Quantity, Quantity, Choice]
#: It takes the baseline and then the model.
Measure = Callable[[TriedModel, TriedModel], Judgement]


def largest_gap(weights: GapWeights, baseline: TriedModel, model: TriedModel) -> Judgement:
    """The training folds choose, and gaps within the baseline's standard error of 0 are equal.

    Any one signed gap is at most the largest, so one that the folds named bounds it below.
    """

    def on_folds(tried: TriedModel) -> tuple[float, float, LinearEstimate]:
        assert tried.on_folds
        outcomes = tried.on_folds.outcomes
        sizes = np.abs(weights.gaps(outcomes))
        group, sign = weights.clearest(outcomes)
        return sizes.max(), weights.errors(outcomes)[sizes.argmax()], tried.gaps[group] * sign

    def beyond(tried: TriedModel, named: LinearEstimate) -> tuple[Wald, ...]:
        signed = (gap * sign for gap in tried.gaps.values() for sign in (1.0, -1.0))
        return tuple((gap - named).wald(like=gap, resolution=model.resolution) for gap in signed)

    assert model.on_folds
    _, error, before = on_folds(baseline)
    size, _, after = on_folds(model)
    bias = Largest(model.estimates)
    bounds = beyond(model, before), beyond(baseline, after), beyond(baseline, after * 0.0)
    change = SizeChange(bias.value - Largest(baseline.estimates).value, *bounds)
    return bias, change, Choice(model.on_folds.score, float(size), max(size, error))


def in_bits(name: str, baseline: TriedModel, model: TriedModel) -> Judgement:
    """The held-out people choose, and biases within the interval of the least are equal."""
    assert baseline.held_out.audit
    assert model.held_out.audit
    bias = model.held_out.audit.estimates[name]
    change = WeightedSum(((1, bias), (-1, baseline.held_out.audit.estimates[name])), -np.inf)
    return bias, change, Choice(model.held_out.score.value, bias.value, bias.interval()[1])


@dataclass(frozen=True)
class Auditor:
    """Audits a candidate in the causal model or, with none, by its held-out decisions."""

    people: LabelledPeople
    table: SearchTable
    scm: Any
    tol: float
    #: Whether it is known which decisions people want.
    knows_favourable: bool

    def __call__(self, recipe: CandidateRecipe, model: Any, predictions: np.ndarray) -> Result:
        return self._of_table(predictions) if self.scm is None else self._of_model(recipe, model)

    def _of_model(self, recipe: CandidateRecipe, model: Any) -> Result:
        from causalexempt.audits.api import audit_bits
        from causalexempt.scm.api import SCM
        from causalexempt.training.objectives import site_columns

        frame = self.people.frame[list(recipe.features)]
        classes = self.people.classes
        sites = site_columns(self.scm, frame).values()
        threshold = None
        if is_penalised(model) and classes is not None and len(classes) == 2:
            threshold = 0.5
        audited = self.scm.with_predictor(model, features=sites, threshold=threshold)
        draws = None if isinstance(self.scm, SCM) else _POSTERIOR_DRAWS
        by_column = dict(zip(map(str, frame), sites, strict=True))
        critical = [by_column.get(name, name) for name in self.table.roles.critical]
        return audit_bits(audited, critical, tol=self.tol, num_draws=draws, seed=self.people.seed)

    def _of_table(self, predictions: np.ndarray) -> Result:
        roles = self.table.roles
        output = self.table.unused("prediction")
        options = self.table.options
        if self.people.favourable is not None:
            output = self.table.unused("decision")
            options = options | {"label": roles.output[0]}
            good = np.intersect1d(self.people.favourable, predictions).tolist()
            if good and self.knows_favourable:
                options |= {"favourable": good, "favourable_label": good[0]}
        return audit_data(
            self.table.table.iloc[self.people.test].assign(**{output: predictions}),
            protected=roles.protected,
            output=output,
            critical=roles.critical,
            weights=roles.weights,
            **options,
        )

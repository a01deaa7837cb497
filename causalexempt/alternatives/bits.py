"""The networks that a search trains with penalties, and each candidate's full audit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from causalexempt.alternatives.gaps import People, favourable_assumed_quietly, unused
from causalexempt.alternatives.problem import Problem
from causalexempt.alternatives.recipes import CandidateRecipe, is_penalised
from causalexempt.errors import as_names, check_known
from causalexempt.observational.audit import audit_data
from causalexempt.results.base import Result

OF_TABLES = ("visible_non_exempt", "conditional", "visible", "equalized_odds")
OF_MODELS = ("non_exempt", "total", "visible", "visible_non_exempt")
_STRENGTHS = (1.0, 3.0, 10.0, 30.0)
# The counterfactual penalty acts all at once, between 2 and 4.
_COUNTERFACTUAL_STRENGTHS = (1.0, 2.0, 2.5, 3.0, 4.0, 10.0)
_POSTERIOR_DRAWS = 40


def penalised_recipes(
    network: Any,
    features: tuple[Any, ...],
    penalties: str | Iterable[str] | None,
    strengths: list[float] | None,
) -> list[CandidateRecipe]:
    """The one with no penalty comes first."""
    from causalexempt.training.objectives import PENALTIES

    with_scm = network.scm is not None
    usable = [name for name in PENALTIES if with_scm or name != "counterfactual"]
    chosen = usable if penalties is None else as_names(penalties, "penalties")
    kind = "penalty" if with_scm else "penalty without scm="
    check_known(chosen, usable, kind=kind, argument="penalties")
    settings: list[tuple[str | None, float]] = [(None, 0.0)]
    for name in chosen:
        usual = _COUNTERFACTUAL_STRENGTHS if name == "counterfactual" else _STRENGTHS
        settings += [(name, strength) for strength in dict.fromkeys(strengths or usual)]
    recipes = []
    for penalty, strength in settings:
        model = clone(network).set_params(penalty=penalty, strength=strength)
        model._check_settings()
        recipes.append(
            CandidateRecipe(
                name="no penalty" if penalty is None else f"{penalty} {strength:g}",
                estimator=model,
                features=features,
                penalty=penalty,
                strength=float(strength),
            )
        )
    return recipes


@dataclass(frozen=True)
class Auditor:
    """Audits a candidate in the causal model or, with none, by its held-out decisions."""

    problem: Problem
    people: People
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

        frame, classes = self.problem.frame[list(recipe.features)], self.problem.classes
        sites = site_columns(self.scm, frame)
        is_cut = is_penalised(model) and classes is not None and len(classes) == 2
        threshold = 0.5 if is_cut else None
        audited = self.scm.with_predictor(model, features=sites.values(), threshold=threshold)
        draws = None if isinstance(self.scm, SCM) else _POSTERIOR_DRAWS
        by_column = dict(zip(map(str, frame), sites.values(), strict=True))
        critical = [by_column.get(name, name) for name in self.people.roles.critical]
        seed = self.problem.seed
        return audit_bits(audited, critical, tol=self.tol, num_draws=draws, seed=seed)

    def _of_table(self, predictions: np.ndarray) -> Result:
        roles, favourable = self.people.roles, self.problem.favourable
        output = unused("decision" if favourable is not None else "prediction", self.people.table)
        table = self.people.table.iloc[self.problem.test].assign(**{output: predictions})
        given = [] if favourable is None else np.intersect1d(favourable, predictions).tolist()
        with favourable_assumed_quietly():
            return audit_data(
                table,
                protected=roles.protected,
                output=output,
                critical=roles.critical,
                label=None if favourable is None else roles.output[0],
                weights=roles.weights,
                favourable=given if given and self.knows_favourable else None,
                **self.people.options,
            )

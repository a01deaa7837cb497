"""The two arms of an effect, run on the same people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.audits.means.population import PRECISION, Statistic, WeightedSample, noise_given
from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.scm.roles.actions import Action, SiteFunction, functions_in
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.rules import Rule, read_by
from causalexempt.scm.values.encoding import encode, recorded
from causalexempt.scm.values.sites import Values, take


@dataclass(frozen=True)
class Condition:
    """Who counts: those whose factual sites have one of ``among``, and who pass ``tests``."""

    among: Values
    tests: Mapping[str, SiteFunction]

    @classmethod
    def of(cls, model: Model, given: Mapping[str, Any], argument: str) -> Condition:
        tests = functions_in(model, given, argument)
        among = {}
        for name in (name for name in given if name not in tests):
            site = model.sites[name]
            listed = site.size == 1 and pd.api.types.is_list_like(given[name])
            found = encode(site, [*given[name]] if listed else given[name], model.levels)
            if np.isnan(found).any() or not found.size or found.size % site.size:
                raise CausalExemptError(
                    f"{argument}: {name!r} needs a value, a list or a function."
                )
            among[name] = found.reshape(-1, site.size)
        return cls(among, tests)

    def met(self, model: Model, factual: Values) -> Any:
        met: Any = True
        for name, options in self.among.items():
            values = recorded(model.sites[name], factual[name])
            agrees = model.rounding[name].agrees(values[..., None, :], options)
            met = met & agrees.all(-1).any(-1)
        for test in self.tests.values():
            met = met & test(factual).astype(bool).all(-1)
        return met


@dataclass(frozen=True)
class OutcomeColumn:
    """A column of ``sample``, as numbers that have a mean. Of two labels, the second is 1."""

    outcome: str

    def sources(self, model: Model) -> tuple[str, ...]:
        """The sites that the outcome's column is made from."""
        homes = model.columns.homes
        after = model.outcome_columns
        check_known([self.outcome], [*homes, *after], kind="site", argument="outcome")
        return model.output_sources if self.outcome in after else (homes[self.outcome],)

    def per_person(self, model: Model, values: Values) -> np.ndarray:
        values = {name: values[name] for name in self.sources(model)}
        shape = next(iter(values.values())).shape[:-1]
        flat = {name: value.reshape(-1, value.shape[-1]) for name, value in values.items()}
        if home := model.columns.homes.get(self.outcome):
            site = model.sites[home]
            column = pd.Series(
                model.columns.decoded(site, flat[home][:, site.columns.index(self.outcome)])
            )
        else:
            column = pd.Series(model.outcomes(flat)[self.outcome])
        return self.numbers(model, column).to_numpy(float, na_value=np.nan).reshape(shape)

    def numbers(self, model: Model, column: pd.Series) -> pd.Series:
        """The outcome's column, as what is averaged."""
        labels = self.labels(model)
        site = model.sites.get(self.outcome)
        if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "O":
            labels = labels or column.astype("category").cat.categories.tolist()
            if len(labels) <= 2:
                return (column == labels[-1]).where(column.notna())
        elif site and site.nominal and not labels:
            labels = [*range(site.levels or 0)]
        else:
            return column
        raise CausalExemptError(
            f"outcome: {self.outcome!r} has the levels {quoted(labels)}, which have no mean. Add a "
            "site that says whether it is one of them, and name that."
        )

    def labels(self, model: Model) -> list[Any]:
        if model.predictor and self.outcome == model.output:
            return list(model.predictor.codes or ())
        return list(model.levels.get(self.outcome, ()))


@dataclass(frozen=True)
class Arms(OutcomeColumn, Statistic):
    """``evidence`` has values that no simulated person would hit, and that are conditioned on."""

    do: Action
    baseline: Sequence[Rule]
    given: Condition
    evidence: Values
    runs = 3

    def sites(self, model: Model) -> Sequence[str]:
        read = read_by([*self.do.rules, *self.baseline])
        return [*self.sources(model), *self.factual_sites, *read, *self.do.hold, *self.do.through]

    @property
    def factual_sites(self) -> list[str]:
        return [*self.given.among, *read_by(self.given.tests.values())]

    def totals(self, sample: WeightedSample) -> np.ndarray:
        """Over the people who count: their weight, their change and their baseline."""
        model = sample.model
        run = sample.run
        sources = self.sources(model)
        factual = run(self.evidence, self.factual_sites) if self.factual_sites else {}
        before = run({}, dict.fromkeys([*sources, *self.do.hold]), self.baseline)
        values, rules = self.do.setting(run, before, {}, self.baseline)
        start = self.per_person(model, before)
        end = self.per_person(model, run(values, sources, rules))
        more = self.terms(model, factual, start, end)
        return sample.totals(self.given.met(model, factual), end - start, start, *more)

    def terms(self, model: Model, factual: Values, start: Any, end: Any) -> list[Any]:
        """Any more to sum, from the outcome in the two arms."""
        return [(end - start) ** 2]

    def shortfall(self, means: np.ndarray, errors: np.ndarray) -> float:
        """Against the root mean square of the change. If nobody has changed yet, it goes on."""
        if not (means[2] > 0 and errors[0] >= 0):
            return np.inf
        return float(errors[0] / (PRECISION * np.sqrt(means[2])))

    def means(self, totals: np.ndarray) -> np.ndarray:
        """The mean change, the mean at baseline, and those of the ``terms``."""
        if not np.isfinite(totals).all():
            raise CausalExemptError(
                f"The outcome {self.outcome!r} is NaN or infinite for some people."
            )
        return super().means(totals)

    def noise(self, model: Model, theta: Values, people: int, seed: list[int]) -> np.ndarray:
        if not self.evidence:
            return super().noise(model, theta, people, seed)
        return noise_given(model, take(self.evidence, None), np.zeros(1, int), people, theta, seed)

"""A model's gaps: what would change for each group, were it the reference.

Y(z, c) is the outcome in group z, with the critical sites as they would be in group c.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from causalexempt.audits.draws import EXACT_DRAWS
from causalexempt.audits.means.arms import OutcomeColumn
from causalexempt.audits.means.contrast import TwinContrast
from causalexempt.audits.means.population import (
    PRECISION,
    Population,
    Statistic,
    WeightedSample,
    noise_given,
)
from causalexempt.audits.query import CausalQuery
from causalexempt.errors import Caveat
from causalexempt.estimates.contrast import Contrast, described
from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.groups import TINY
from causalexempt.report.phrases import first_few
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.sites import Values, take
from causalexempt.scm.values.sobol import as_uniform, sobol

#: How many draws of a posterior are simulated by default.
MEAN_DRAWS = 100


@dataclass(frozen=True)
class GroupStatistic(Statistic):
    """One whose answers are by group. They end with the two terms of ``moments``."""

    contrast: TwinContrast
    query: CausalQuery

    def sites(self, model: Model) -> tuple[str, ...]:
        causes = model.protected if model.confounding else ()
        return (*model.output_sources, *self.query.critical, *causes)

    @staticmethod
    def moments(outcomes: np.ndarray, twins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For ``TwinContrast.as_measured``, and for the outcome's variance."""
        off_binary = np.abs(outcomes * (outcomes - 1)) + np.abs(twins * (twins - 1))
        return off_binary, (outcomes - outcomes.mean(axis=(0, -1), keepdims=True)) ** 2

    def too_large(self, errors: np.ndarray, variances: np.ndarray) -> float:
        spread = np.sqrt(np.nan_to_num(variances).mean())
        return float(np.nan_to_num(errors).max() / (PRECISION * spread)) if spread else 0.0


@dataclass(frozen=True)
class GapStatistic(GroupStatistic):
    """Eight terms of each group's gap, then its mean of any ``columns``, then the ``moments``."""

    columns: tuple[OutcomeColumn, ...] = ()

    def sites(self, model: Model) -> tuple[str, ...]:
        return sum((column.sources(model) for column in self.columns), super().sites(model))

    @property
    def runs(self) -> int:  # type: ignore[override]
        return 2 * len(self.contrast.groups) - 1

    def totals(self, sample: WeightedSample) -> np.ndarray:
        model = sample.model
        contrast = self.contrast
        critical = self.query.critical
        every = np.arange(len(contrast.groups))
        do = contrast.groups.assign(every[:, None, None])
        values = sample.run(do, dict.fromkeys(self.sites(model)))
        outcomes = contrast.outcome(model, values)
        usual = twins = outcomes[contrast.reference]
        if critical:
            do = contrast.groups.assign(np.array(contrast.reference))
            do |= take({name: values[name] for name in critical}, contrast.others)
            twins = contrast.outcome(model, sample.run(do, model.output_sources))
            twins = np.insert(twins, contrast.reference, usual, axis=0)
        change = contrast.change(model, outcomes, twins)
        return sample.totals(
            contrast.membership(sample, every),
            usual,
            contrast.change(model, twins, usual),
            change,
            change > 0,
            change < 0,
            *(column.per_person(model, values) for column in self.columns),
            *self.moments(outcomes, twins),
        )

    def means(self, totals: np.ndarray) -> np.ndarray:
        usual, explained, unexplained, *rest = super().means(totals)
        spurious = usual - usual[self.contrast.reference]
        spurious = np.where(np.abs(spurious) <= 1e-13 * np.abs(usual), 0, spurious)
        parts = spurious + explained + unexplained, spurious, explained, unexplained
        return np.stack([*parts, usual + explained + unexplained, usual + explained, *rest])

    def shortfall(self, means: np.ndarray, errors: np.ndarray) -> float:
        return self.too_large(errors[:4], means[-1])

    def noise(self, model: Model, theta: Values, people: int, seed: list[int]) -> np.ndarray:
        """The people of a table, if there is one, stand in for the model's own."""
        table = self.query.people
        if table is None:
            return super().noise(model, theta, people, seed)
        ends = table.counts.cumsum()
        rows = np.searchsorted(ends, as_uniform(sobol(1, people, seed))[0] * ends[-1])
        return noise_given(model, table.values, rows, 1, theta, seed)


class MeasuredGaps(NamedTuple):
    contrast: Contrast
    gaps: tuple[Gap, ...] = ()
    notes: tuple[str, ...] = ()


def measure_gaps(query: CausalQuery, contrast: TwinContrast, exact: bool = False) -> MeasuredGaps:
    statistic = GapStatistic(contrast, query)
    if exact:
        means = Population.of(query, EXACT_DRAWS).listed(statistic, np.inf)
    else:
        means = Population.of(query, MEAN_DRAWS).simulated(statistic)
    sizes = contrast.groups.shares if contrast.sizes is None else contrast.sizes
    gaps = tuple(
        Gap(
            levels=contrast.levels[group],
            size=float(sizes[group]),
            is_share=contrast.sizes is None,
            comparisons=len(contrast.others),
            gap=means[0, group],
            spurious=means[1, group],
            explained=means[2, group],
            unexplained=means[3, group],
            observed=means[4, group],
            expected=means[5, group],
            raised=replace(means[6, group], floor=0.0),
            lowered=replace(means[7, group], floor=0.0),
        )
        for group in contrast.others
    )
    notes = (*_tiny_groups(contrast), *means.draws.notes)
    return MeasuredGaps(contrast.as_measured(means.values[-2]), gaps, notes)


def _tiny_groups(contrast: TwinContrast) -> list[str]:
    if contrast.sizes is None:
        return []
    named = [
        f"{size:,.0f} with {described(contrast.contrast.protected, levels)}"
        for levels, size in zip(contrast.levels, contrast.sizes, strict=True)
        if size < TINY
    ]
    if not named:
        return []
    note = Caveat(
        f"The table has only {first_few(named, 'few in {:,} more groups')}. What is said of so few "
        "rests largely on the priors, and it moves the bits and the flip rate, which are over all "
        "groups."
    )
    return [note]

"""The unexplained gaps of any predictions, measured as ``audit_data`` measures them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.grouped import GroupedTable, read_grouped
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.roles import Roles
from causalexempt.contrasts.sample import LinearEstimate
from causalexempt.errors import unused_name
from causalexempt.observational.adjustment import MOST_LEARNED, Adjustment
from causalexempt.observational.gaps import comparisons


def unused(name: str, taken: Iterable[Any]) -> str:
    """A table's columns must differ by more than case."""
    return unused_name(name, taken, str.casefold)


@dataclass(frozen=True)
class People:
    """The columns of a search as one table, whose ``roles.output`` is the label."""

    table: pd.DataFrame
    roles: Roles
    reference: Any
    seed: int

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        protected: pd.DataFrame,
        label: pd.Series,
        weights: np.ndarray | None,
        critical: Sequence[str],
        reference: Any,
        seed: int,
    ) -> People:
        table = frame.rename(columns=str).reset_index(drop=True)

        def added(name: Any, default: str, values: Any) -> str:
            name = name if isinstance(name, str) else default
            # X may hold the protected column, for a model that does not take it.
            is_copy = name in table and pd.Series(values).equals(table[name].rename(None))
            name = name if is_copy and name not in critical else unused(name, table)
            table[name] = values
            return name

        roles = Roles(
            protected=tuple(added(n, "group", own.array) for n, own in protected.items()),
            output=(added(label.name, "y", label.array),),
            critical=tuple(critical),
            weights=None if weights is None else added(None, "weight", weights),
        )
        return cls(table, roles, reference, seed)

    @property
    def options(self) -> dict[str, Any]:
        """Those of ``audit_data``. A model may take a missing value, so it is a level."""
        return {"missing": "level", "reference": self.reference, "seed": self.seed}

    def grouped(
        self, rows: np.ndarray, features: Sequence[str] = (), **options: Any
    ) -> GroupedTable:
        """Of those rows in their order. A column of places keeps equal rows apart."""
        place = unused("place", self.table)
        table = self.table.iloc[rows].assign(**{place: np.arange(len(rows))})
        roles = replace(self.roles, features=(*features, place))
        grouped = read_grouped(table, roles, **{**self.options, **options})
        if len(grouped.groups) > MOST_LEARNED:
            grouped = replace(grouped, strata="exact")
        ordered = grouped.rows(np.argsort(grouped.cells.frame[place].to_numpy(int)))
        return replace(ordered, roles=replace(roles, features=tuple(features)))


@contextmanager
def favourable_assumed_quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* was assumed to be the decision that people want")
        yield


class GapEstimator:
    """For one part of the people. What it learns of their groups serves every candidate."""

    def __init__(self, grouped: GroupedTable, label: Outcome, rows: np.ndarray) -> None:
        assert label.values is not None
        self.grouped = grouped.rows(rows)
        self.label = replace(label, codes=label.codes[rows], values=label.values[rows])
        self.adjustment = Adjustment(self.grouped, grouped.roles.critical, [self.label], splits=1)

    def comparisons(self, outcomes: np.ndarray) -> dict[int, GroupComparison]:
        return dict(comparisons(self.adjustment, outcomes))

    @cached_property
    def of_label(self) -> dict[int, GroupComparison]:
        assert self.label.values is not None
        return self.comparisons(self.label.values)

    def can_measure(self, group: int) -> bool:
        return group in self.of_label and bool(np.isfinite(self.of_label[group].unexplained.value))

    def over_everyone(self, group: int, gap: LinearEstimate) -> LinearEstimate:
        """With terms of 0 outside its two groups, a gap can be paired with any other."""
        z = self.grouped.z
        terms, loading = np.zeros((2, len(z)))
        pair = (z == group) | (z == self.grouped.reference)
        terms[pair], loading[pair] = gap.terms, gap.loading
        return replace(gap, sample=self.grouped.sample, terms=terms, loading=loading)


@dataclass(frozen=True)
class GapWeights:
    """The gaps of ``groups`` as weighted sums, which cost nothing for one more model.

    Attributes
    ----------
    loadings
        By group and person: (z - p) / (1 - p) over the group's size, with p the propensity.
    """

    grouped: GroupedTable
    groups: tuple[int, ...]
    loadings: np.ndarray

    @classmethod
    def of(cls, estimator: GapEstimator, groups: Sequence[int]) -> GapWeights:
        found = estimator.of_label
        loadings = [estimator.over_everyone(own, found[own].unexplained).loading for own in groups]
        return cls(estimator.grouped, tuple(groups), np.array(loadings))

    @property
    def residuals(self) -> np.ndarray:
        """(z - p) / (1 - p) by group and person."""
        sizes = np.bincount(self.grouped.z, self.grouped.sample.mass)[list(self.groups)]
        return self.loadings * sizes[:, None]

    def gaps(self, outcomes: np.ndarray) -> np.ndarray:
        return self.loadings @ (self.grouped.sample.mass * outcomes)

    def clearest(self, outcomes: np.ndarray) -> tuple[int, float]:
        """The group with the largest gap beyond what chance gives, and that gap's sign."""
        gaps = self.gaps(outcomes)
        at = int((np.abs(gaps) - 2 * self.errors(outcomes)).argmax())
        return self.groups[at], float(np.copysign(1, gaps[at]))

    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        terms = self.loadings * (outcomes - outcomes.mean())
        return np.sqrt([self.grouped.sample.variance(own) for own in terms])

"""The unexplained gaps of any predictions, measured as ``audit_data`` measures them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.balancing.comparisons import Comparisons
from causalexempt.contrasts.frames.findings import check_spread
from causalexempt.contrasts.grouped import GroupedTable, Roles
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.reading import read_grouped
from causalexempt.contrasts.sample import FEWEST_PEOPLE, LinearEstimate
from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.estimates.contrast import Scale
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.gaps import comparisons


class SearchTable:
    """The columns of a search as one table, whose ``roles.output`` is the label.

    Attributes
    ----------
    counted, notes
        The rows of the people who take part, and what is to be said of the others.
    options
        Those of ``audit_data`` for such rows. A model may take a missing value, so it is a level.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        protected: pd.DataFrame,
        label: pd.Series,
        weights: np.ndarray | None,
        critical: tuple[str, ...],
        reference: Any,
        missing: str,
        seed: int,
    ) -> None:
        self.table = table = frame.rename(columns=str).reset_index(drop=True)

        def added(name: Any, default: str, values: Any) -> str:
            if not isinstance(name, str):
                name = default
            # X may hold the protected column, for a model that does not take it.
            is_copy = name in table and pd.Series(values).equals(table[name].rename(None))
            if name in critical or not is_copy:
                name = self.unused(name)
            table[name] = values
            return name

        self.roles = Roles(
            protected=tuple(added(name, "group", cells.array) for name, cells in protected.items()),
            output=(added(label.name, "y", label.array),),
            critical=critical,
            weights=None if weights is None else added(None, "sample_weight", weights),
        )
        of_groups = replace(self.roles, output=(), critical=())
        known = read_grouped(table, of_groups, merge=False, reference=reference, missing=missing)
        check_spread(known)
        self.counted = known.cells.origin
        self.notes = known.cells.notes
        reference = known.groups[known.reference]
        self.options = {"missing": "level", "reference": reference, "seed": seed}

    def unused(self, name: str) -> str:
        """A table's columns must differ by more than case."""
        return unused_name(name, self.table, str.casefold)

    def grouped(self, rows: np.ndarray, features: tuple[str, ...] = ()) -> GroupedTable:
        """Of those rows, in their order."""
        roles = replace(self.roles, features=features)
        return read_grouped(self.table.iloc[rows], roles, merge=False, **self.options)


def label_outcome(
    grouped: GroupedTable, y: np.ndarray, classes: np.ndarray | None, favourable: Any
) -> Outcome:
    """The label, with the scale on which predictions of it are compared."""
    name = grouped.roles.output[0]
    if classes is None:
        if favourable is not None:
            raise CausalExemptError("favourable names a class, and y is an amount. Leave it out.")
        return replace(grouped.outcome(name, None), values=y, scale=Scale(f"predicted {name}"))
    outcome = grouped.outcome(name, favourable)
    if not outcome.scale.counted:
        raise CausalExemptError(
            f"y has {len(classes)} classes, and a gap is in the share who get the good ones. Name "
            "those in favourable= or, if y is an amount, pass a regressor."
        )
    if outcome.numbers.all():
        raise CausalExemptError("favourable names every class, so there can be no gap.")
    return replace(outcome, scale=replace(outcome.scale, output=f"predicted {name}"))


class GapEstimator:
    """For one part of the people. What it learns of their groups serves every candidate."""

    def __init__(self, grouped: GroupedTable, label: Outcome, rows: np.ndarray) -> None:
        self.grouped = grouped.rows(rows)
        self.label = label.rows(rows)
        self.adjustment = Adjustment(self.grouped, grouped.roles.critical, [self.label], splits=1)

    def comparisons(self, outcomes: np.ndarray) -> Comparisons:
        """A group of a few people has none, since its gap would give their predictions away."""
        compared = comparisons(self.adjustment, outcomes)
        sizes = np.bincount(self.grouped.z)
        return {group: compared[group] for group in compared if sizes[group] >= FEWEST_PEOPLE}

    def gaps(self, compared: Comparisons) -> dict[int, LinearEstimate]:
        """Those that could be measured. With terms of 0 outside its two groups, any two pair up."""
        return {
            group: comparison.unexplained.within(self.grouped.sample, comparison.rows)
            for group, comparison in compared.items()
            if np.isfinite(comparison.unexplained.value)
        }

    def of_label(self) -> dict[int, LinearEstimate]:
        return self.gaps(self.comparisons(self.label.numbers))


class GapWeights:
    """Some groups' gaps as weighted sums, which cost nothing for one more model.

    Attributes
    ----------
    residuals
        By group and person: (z - p) / (1 - p), with p the propensity.
    loadings
        Those over the group's size.
    """

    def __init__(self, grouped: GroupedTable, gaps: dict[int, LinearEstimate]) -> None:
        self.sample = grouped.sample
        self.groups = list(gaps)
        self.loadings = np.array([gap.loading for gap in gaps.values()])
        sizes = np.bincount(grouped.z, self.sample.mass)[self.groups]
        self.residuals = self.loadings * sizes[:, None]

    def gaps(self, outcomes: np.ndarray) -> np.ndarray:
        return self.loadings @ (self.sample.mass * outcomes)

    def clearest(self, outcomes: np.ndarray) -> tuple[int, float]:
        """The group with the largest gap beyond two standard errors, and that gap's sign."""
        gaps = self.gaps(outcomes)
        place = int((np.abs(gaps) - 2 * self.errors(outcomes)).argmax())
        return self.groups[place], float(np.copysign(1, gaps[place]))

    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        return np.sqrt([*map(self.sample.variance, self.loadings * (outcomes - outcomes.mean()))])

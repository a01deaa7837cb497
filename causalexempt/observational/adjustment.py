"""Holding some columns equal: by exact strata, or by what is learned from those columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from causalexempt.contrasts.balancing.features import Feature, features_of
from causalexempt.contrasts.balancing.sieve import Sieve
from causalexempt.contrasts.frames.findings import in_cells
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sample import FEW_VALUES, FEWEST_PEOPLE
from causalexempt.errors import CausalExemptError, option
from causalexempt.estimates.contrast import Names
from causalexempt.information.shannon import chance_information, coded_information
from causalexempt.observational.interactions import OutcomeForm, outcome_form
from causalexempt.report.phrases import listed
from causalexempt.tables.cells import joint_codes

# scikit-learn is slow to load, so it waits until a learner is needed.
if TYPE_CHECKING:
    from causalexempt.observational.learners.crossfit import CrossFit

#: Limits on memory: the rows that learners work on, and the rows of all comparisons together.
_MOST_ROWS = 1_000_000
_MOST_COMPARED = 2**24
#: With more groups, those rows would leave each too few.
_MOST_GROUPS = 500
#: Enough people to fill a few learned strata.
FEWEST_LEARNED = FEWEST_PEOPLE * FEW_VALUES
#: Splits into folds are averaged so that the seed moves a gap by a small part of its error.
SPLITS = 6


class OutcomeMeans(NamedTuple):
    """E[Y | X, Z] by row and group. The learners were fitted to the ratios of the ``form``."""

    form: OutcomeForm
    held_out: np.ndarray
    refitted: np.ndarray


class Adjustment:
    """The fits on ``names`` that the gaps and the bits share. Each is made when first needed.

    Attributes
    ----------
    x
        Each row's exact stratum.
    sparse
        A sentence, if those strata spread the people too thinly.
    learns
        Whether learners are wanted in their place, and there are enough people for that.
    splits
        How many splits into folds are wanted, or as many as the last outcome had time for.
    """

    def __init__(
        self,
        grouped: GroupedTable,
        names: Sequence[str],
        outcomes: Sequence[Outcome],
        splits: int = SPLITS,
    ) -> None:
        self.grouped = grouped
        self.names = names
        self.outcomes = outcomes
        self.splits = splits
        self.notes: list[str] = []
        self._means: dict[int, OutcomeMeans] = {}
        self.x = joint_codes(grouped.cells.frame, names)
        self.people = people = int(grouped.cells.people.sum())

        count = self.x.max() + 1
        shares = grouped.sample.mass / grouped.sample.mass.sum()
        visible = max(
            coded_information(grouped.z, outcome.codes, 0 * self.x, shares) for outcome in outcomes
        )
        # Chance may reveal a tenth of the disparity, or else too few bits to matter. These limits
        # are conventions. One contrast is enough to do harm, so chance is reckoned for two groups.
        tolerated = max(visible / 10, 0.01 if count <= 50 else 0.001)
        thin = chance_information(2, count, people) > tolerated
        thin |= people < FEWEST_PEOPLE * count * len(grouped.groups)
        nearly_empty = count > 1 and people < FEWEST_PEOPLE * count
        self.sparse = ""
        if nearly_empty or (count > FEW_VALUES and thin):
            self.sparse = in_cells(people, count, names)
        wanted = grouped.strata == "learned" or (grouped.strata == "auto" and self.sparse)
        self.learns = bool(wanted and count > 1 and people >= FEWEST_LEARNED)
        if grouped.learners:
            from causalexempt.observational.learners.crossfit import check_learners

            check_learners(grouped.learners)

    @cached_property
    def learns_gaps(self) -> bool:
        """Sparse strata are used only if the user insists, and they match everyone."""
        grouped = self.grouped
        if grouped.probabilities is not None:
            return bool(self.x.any())
        if self.learns or not self.sparse:
            return self.learns
        return not np.isin(self.x, self.x[grouped.z == grouped.reference]).all()

    @cached_property
    def features(self) -> list[Feature]:
        targets = [self.grouped.membership(self.grouped.reference)]
        for outcome in self.outcomes:
            targets.append(outcome.codes if outcome.values is None else outcome.values)
        return features_of(self.grouped.cells, self.names, targets)

    @cached_property
    def outcome_features(self) -> list[Feature]:
        """What an outcome's learners may see: no column's levels if they outnumber sqrt(people).

        A held-out prediction rests on the others who share the level, and so on their groups.
        Within levels that is a bias of order levels / people, which then exceeds the standard error
        (Cattaneo, Jansson and Ma, 2019). The fixed effects take those levels out exactly instead.
        Codes stay as a line, with no levels for a tree, in case they are numbers after all.
        """
        kept = []
        for feature in self.features:
            if not feature.fixed_effects or feature.levels**2 <= self.people:
                kept.append(feature)
            elif not feature.is_nominal:
                kept.append(replace(feature, fixed_effects=False))
            elif feature.line is not None:
                kept.append(replace(feature, fixed_effects=False, codes=0 * feature.codes))
        return kept

    @cached_property
    def sieve(self) -> Sieve:
        return Sieve(self.outcome_features, self.grouped)

    @cached_property
    def fits(self) -> "CrossFit":
        return self.cross_fit(self.features, self.splits)

    @cached_property
    def outcome_fits(self) -> "CrossFit":
        if self.outcome_features == self.features:
            return self.fits
        return self.cross_fit(self.outcome_features, self.splits)

    def outcome_means(self, values: np.ndarray) -> OutcomeMeans:
        key = hash(values.tobytes())
        if key not in self._means:
            form = outcome_form(self.features, self.grouped.sample, values)
            targets = values if values.dtype == bool else form.ratios(values)
            learners = self._fits_of(form)
            fits = learners.means(targets)
            self.splits = learners.splits
            means = (form.base[:, None] + form.scale[:, None] * fit for fit in fits)
            self._means[key] = OutcomeMeans(form, *means)
        return self._means[key]

    def _fits_of(self, form: OutcomeForm) -> "CrossFit":
        """A floor or a cap acts on the whole product, so the learners are told that too.

        It is a prognostic score (Hansen, 2008), which also speaks for levels that they cannot see.
        """
        # Rounded, so that people with equal features have equal scores.
        scores = np.log(form.scale).round(4)
        if not np.ptp(scores):
            return self.outcome_fits
        product = Feature.of_numbers(scores, self.grouped.sample.people)
        return self.cross_fit([*self.outcome_features, product], self.splits)

    def cross_fit(
        self, features: Sequence[Feature], splits: int, learners: Sequence[str] = ()
    ) -> "CrossFit":
        from causalexempt.observational.learners.crossfit import CrossFit

        grouped = self.grouped
        rng = np.random.default_rng([grouped.seed, len(self.names)])
        return CrossFit(grouped, features, learners or grouped.learners, splits, rng)


def adjusted(
    grouped: GroupedTable, *outcomes: Outcome, names: Names = (), splits: int = SPLITS
) -> Adjustment:
    """For ``names``, or else the critical features. Past the limits on memory, on a subsample."""
    adjustment = Adjustment(grouped, names or grouped.roles.critical, outcomes, splits)
    groups = len(grouped.groups)
    # Each other group's comparison holds the reference's rows.
    compared = len(grouped.z) + (groups - 2) * np.count_nonzero(grouped.z == grouped.reference)
    most = int(len(grouped.z) * _MOST_COMPARED / compared)
    if adjustment.learns_gaps or names:
        most = min(_MOST_ROWS, _MOST_COMPARED // groups)
    if len(grouped.z) <= most:
        return adjustment
    if groups > _MOST_GROUPS:
        raise CausalExemptError(
            f"There are {groups:,} groups, and the limit is {_MOST_GROUPS:,} in a table of this "
            f"size. Merge groups, or cut numbers into bands with {option('bins')}."
        )
    rows, part = grouped.subsample(most, "adjusted")
    sampled = [outcome.rows(rows) for outcome in outcomes]
    adjustment = Adjustment(part, adjustment.names, sampled, splits)
    adjustment.notes.append(
        f"Figures at equal {listed(adjustment.names) or 'critical features'} rest on "
        f"{len(rows):,} of the {len(grouped.z):,} distinct rows, drawn at random within each "
        "group, and their intervals allow for that. Rates are of everyone."
    )
    return adjustment

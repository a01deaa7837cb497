"""The people who are scored, and who is comparable with whom: by weights, and as donors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from causalexempt.contrasts.balancing.sieve import Sieve, WeightedRidge
from causalexempt.contrasts.balancing.slopes import Slopes
from causalexempt.contrasts.balancing.weighting import ReferenceWeighting
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.estimates.contrast import Names
from causalexempt.information.shannon import joint
from causalexempt.trained.features.columns import CodedColumn, ColumnBlock
from causalexempt.trained.features.ties import Columns, Ties, find_blocks, find_ties
from causalexempt.trained.table import ModelTable
from causalexempt.work import check_time

#: A limit on work: the people that twins are fitted to and tested on. Intervals allow for that.
MOST_FITTED = 2**15
#: How many times the couplings are refitted, for their error. It is a limit on work too.
DRAWS = 16
# The rest decide only how alike a donor is. The reference's own changes correct the gap for that.
#: The principal components of the borrowed columns that trees predict, and that they may split on.
_COMPONENTS = 8
_INDICES = 4
#: An index is fitted to the donors themselves, so it is shrunk as if by this many people of no
#: effect.
_INDEX_PENALTY = 30.0
#: The smallest leaf, of a lone tree and of very many. A test needs less bias than a prediction
#: does, so leaves are as small as the noise of their mean allows.
_LONE_LEAF = 8
_SMALLEST_LEAF = 2
_MOST_GROWN = 2**13
#: A limit on work: the donors among whom a person's echo is measured.
_MOST_TRACED = 16

#: Each holds some features equal. Its ``gaps`` are linear in any score for each person, and its
#: ``comparisons`` take an outcome's values, and those less any function of what is held equal.
Comparer = ReferenceWeighting | Slopes


class Cohort:
    """People in groups, who are compared at equal values of the ``given`` columns.

    Attributes
    ----------
    fitted_rows, fitted
        The people that twins are fitted to, which is everyone unless they are very many.
    """

    def __init__(self, grouped: GroupedTable, columns: Columns, ties: Ties, given: Names) -> None:
        self.grouped = grouped
        self.columns = columns
        self.ties = ties
        self.given = given
        self.z = grouped.z
        self.mass = grouped.sample.mass
        self.groups = len(grouped.groups)
        self.reference = grouped.reference
        self.rng = grouped.rng
        self.everyone = np.arange(len(self.z))
        self.in_reference = grouped.membership(self.reference)
        self.fitted_rows, self.fitted = grouped.subsample(MOST_FITTED, "fitted")
        features = [
            columns[name].feature(name, grouped.sample.people, self.in_reference) for name in given
        ]
        self.features = [feature for feature in features if feature.levels > 1]
        self.sieve = Sieve(self.features, grouped)

    @classmethod
    def of(cls, table: ModelTable) -> "Cohort":
        """Given its confounders and critical features."""
        grouped = table.grouped
        columns = {name: CodedColumn.of(cells) for name, cells in table.frame.items()}
        features = {name: columns[name] for name in table.everyone}
        marks = grouped.z if table.protected else grouped.membership(0)
        design = table.design
        direct = sum(design.signals, table.protected)
        ties = find_ties(features, table.given + design.kept, direct, table.derived, marks)
        return cls(grouped, columns, replace(ties, signals=design.signals), table.given)

    def __len__(self) -> int:
        return len(self.z)

    def with_given(self, given: Names) -> "Cohort":
        """The same people, compared at equal values of other columns."""
        if given == self.given:
            return self
        free = [name for name in self.ties.free if name not in given]
        return Cohort(self.grouped, self.columns, replace(self.ties, free=free), given)

    @cached_property
    def comparer(self) -> Comparer:
        return self.comparer_of(self.grouped, self.everyone)

    @cached_property
    def fitted_comparer(self) -> Comparer:
        if self.fitted is self.grouped:
            return self.comparer
        return self.comparer_of(self.fitted, self.fitted_rows)

    def comparer_of(self, grouped: GroupedTable, rows: np.ndarray) -> Comparer:
        """For some of the people, who are these ``rows``."""
        if grouped.probabilities is None:
            return ReferenceWeighting(grouped, self.sieve, rows)

        def predict(probabilities: np.ndarray) -> np.ndarray:
            ridge = WeightedRidge(self.terms(rows), grouped.sample.mass, self.sieve.penalties)
            return (ridge.terms @ ridge.coefficients(probabilities)).clip(0, 1)

        return Slopes(grouped, [feature.rows(rows) for feature in self.features], predict)

    @cached_property
    def fitted_terms(self) -> Any:
        return self.sieve.terms(self.fitted_rows)

    def terms(self, rows: np.ndarray | list[np.ndarray]) -> Any:
        """Those of the sieve, looked up if they are at hand. A list has each feature's rows."""
        if self.fitted is self.grouped and not isinstance(rows, list):
            return self.fitted_terms[rows]
        return self.sieve.terms(rows)

    @cached_property
    def bootstraps(self) -> list[np.ndarray]:
        """The fitted people's weights in each draw of a Bayesian bootstrap (Rubin, 1981).

        A cluster shares its factor.
        """
        sample = self.fitted.sample
        units = sample.unit_codes
        return [
            sample.mass * self.rng("bootstrap", draw).exponential(size=units.max() + 1)[units]
            for draw in range(DRAWS)
        ]

    def propensities(self, rows: np.ndarray | list[np.ndarray]) -> np.ndarray:
        """P(Z | given) by row and group."""
        assert isinstance(self.comparer, ReferenceWeighting)
        return self.comparer.propensities(self.terms(rows))

    @cached_property
    def blocks(self) -> list[ColumnBlock]:
        """Those of the free columns, but for the ones that formulas compute."""
        computed = {formula.name for formula in self.ties.formulas}
        return self.blocks_of([name for name in self.ties.free if name not in computed])

    def blocks_of(self, names: Sequence[str]) -> list[ColumnBlock]:
        return find_blocks(self.columns, names, self.ties, self.grouped)

    @cached_property
    def behind(self) -> dict[str, list[int]]:
        """For any column, the places of the blocks that it is in or is computed from."""
        behind = defaultdict(list)
        for place, block in enumerate(self.blocks):
            for name in block.columns:
                behind[name] = [place]
        for formula in self.ties.formulas:
            behind[formula.name] = list(
                {place for name in formula.parents for place in behind[name]}
            )
        return behind

    def donors(self, count: int) -> "Donors":
        """So many for everyone: of the reference or, if groups are only probable, of anyone."""
        lends = (self.fitted.z == self.reference) | (self.grouped.probabilities is not None)
        return Donors(self, self.blocks, np.flatnonzero(lends), self.everyone, count)


class Donors:
    """For some ``people``, rows in the same leaf of random trees that never saw them.

    The trees predict the ``blocks`` from what the cohort is given. ``pool`` has the places, among
    the fitted people, of those who may lend, which they do in proportion to their weights.

    Attributes
    ----------
    rows
        ``[person, twin]``: one donor from each of ``count`` trees.
    """

    def __init__(
        self,
        cohort: Cohort,
        blocks: Sequence[ColumnBlock],
        pool: np.ndarray,
        people: np.ndarray,
        count: int,
    ) -> None:
        self._cohort = cohort
        rng = cohort.rng("donors")
        lenders = cohort.fitted_rows[pool]
        weights = cohort.fitted.sample.mass[pool]
        targets = _components(blocks, lenders)
        # Trees split on the rank of each given column, even of labels, and on indices of them all.
        rows = np.append(lenders, people)
        terms = cohort.terms(rows)
        penalties = _INDEX_PENALTY * cohort.sieve.penalties
        ridge = WeightedRidge(terms[: len(pool)], weights / weights.mean(), penalties)
        splits = [feature.ranks[rows] for feature in cohort.features]
        splits.append(terms @ ridge.coefficients(targets[:, :_INDICES]))
        of_pool, of_people = np.split(np.column_stack(splits).astype(np.float32), [len(pool)])
        # They predict those too, so that a leaf is narrow even where no pattern stands out.
        targets = np.hstack([targets, of_pool])

        units = cohort.grouped.sample.unit_codes
        lending = np.unique(units[lenders])
        leaf = max(round(_LONE_LEAF / count**0.5), _SMALLEST_LEAF)
        tree = DecisionTreeRegressor(splitter="random", min_samples_leaf=leaf)
        # The nodes of all trees are numbered together.
        nodes = 0
        self._leaves = np.empty((len(people), count), np.int32)
        members = []
        for twin in range(count):
            check_time()
            sides = rng.integers(2, size=units.max() + 1)
            sides[rng.permutation(lending)] = np.arange(len(lending)) % 2
            for side in (0, 1):
                grown = np.flatnonzero((sides[units[lenders]] == side) | (len(lending) == 1))
                grown = rng.permutation(grown)[:_MOST_GROWN]
                asking = sides[units[people]] != side
                tree.random_state = rng.integers(2**31)
                # The splits are finite float32 already, and checking takes longer than the fit.
                with config_context(skip_parameter_validation=True):
                    tree.fit(of_pool[grown], targets[grown], check_input=False)
                members.append([nodes + tree.tree_.apply(of_pool[grown]), grown])
                self._leaves[asking, twin] = nodes + tree.tree_.apply(of_people[asking])
                nodes += tree.tree_.node_count
        leaves, places = np.hstack(members)
        chances = weights[places] / np.bincount(leaves, weights[places])[leaves]
        self.rows = lenders[places[draw_within(leaves, chances, self._leaves, rng)]]
        shape = nodes, len(cohort.fitted_rows)
        self._chances = sparse.coo_array((chances, (leaves, pool[places])), shape)

    def mean(self, scores: np.ndarray, people: np.ndarray) -> np.ndarray:
        """That of the fitted people's ``scores``, over all who could have lent to these people."""
        return (self._chances @ scores)[self._leaves[people]].mean(axis=1)

    def corrected(self, changes: np.ndarray, people: np.ndarray) -> np.ndarray:
        """Changes from donors, less the donors' own, which show how far off they are just there.

        This is bias-corrected matching (Abadie and Imbens, 2011), and asks the model nothing. The
        ``people`` rise, and the fitted ones are among them.
        """
        of_fitted = changes[np.searchsorted(people, self._cohort.fitted_rows)]
        return (changes - self.mean(of_fitted, people)) / (1 + self._echoes[people])

    @cached_property
    def _echoes(self) -> np.ndarray:
        """How often each person is a donor of their own donors, and so would count again."""
        # Those of a cluster who are in one group may be one person.
        units = joint(self._cohort.grouped.sample.unit_codes, self._cohort.z)
        rows = self.rows[:, :_MOST_TRACED]
        return np.mean(
            [(units[rows[donors]] == units[:, None]).mean(axis=1) for donors in rows.T], axis=0
        )


def draw_within(
    cells: np.ndarray, weights: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each ``wanted`` cell, the place of one of its members, in proportion to their weights."""
    order = np.argsort(cells, kind="stable")
    totals = np.bincount(cells, weights)
    below = totals.cumsum() - totals
    ends = np.bincount(cells).cumsum()
    points = below[wanted] + rng.random(wanted.shape) * totals[wanted]
    places = np.searchsorted(weights[order].cumsum(), points, side="right")
    return order[np.minimum(places, ends[wanted] - 1)]


def _components(blocks: Sequence[ColumnBlock], rows: np.ndarray) -> np.ndarray:
    columns = [column for block in blocks for column in block.statistics(rows, moments=1)]
    centred = np.column_stack([np.zeros(len(rows)), *columns])
    centred -= centred.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1]
    return centred @ axes[:, ::-1][:, :_COMPONENTS]

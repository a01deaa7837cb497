"""The model's scores and outcomes: of real people, and of twins made from several real rows."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from numbers import Real
from textwrap import shorten

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from causalexempt.contrasts.outcomes import band_names
from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.estimates.contrast import Names, as_level, level_name
from causalexempt.generators import borrowed_generators
from causalexempt.information.shannon import examples
from causalexempt.predictors.trained import (
    Adapter,
    as_scores,
    cause_of,
    check_can_be_cut,
    check_row_by_row,
    failure_text,
    respond,
)
from causalexempt.tables.columns import Kind
from causalexempt.tables.numbers import Bands, merge_rounding
from causalexempt.trained.cohort import Cohort, Donors
from causalexempt.trained.features.formulas import Formula
from causalexempt.trained.table import ModelTable
from causalexempt.work import each, progress

# A job is cut into about 16 batches, for any number of workers, within these limits on memory.
_BATCHES = 16
_SMALLEST_BATCH = 2**12
_LARGEST_BATCH = 2**17
_MOST_CELLS = 2**23
_SHOWN_CHARACTERS = 1000
#: The twins that are tried before any long work.
TRIED_TWINS = 16
#: A batch of another size may be summed in another order, which moves a score by some units in
#: the last place.
_UNITS_IN_LAST_PLACE = 2**4

#: The multiplier of Fibonacci hashing, 2^64 over the golden ratio, as a signed number.
_MULTIPLIER = -0x61C8864680B583EB

#: For each set of columns, the row from which each twin takes those.
Sources = dict[Names, np.ndarray]


@dataclass(frozen=True)
class MixedRows:
    """``people`` who take some cells from other rows.

    The ``formulas`` are then computed again, besides those that the user derives.
    """

    people: np.ndarray
    sources: Sources
    formulas: Sequence[Formula] = ()

    @classmethod
    def borrowing(cls, cohort: Cohort, donors: np.ndarray) -> "MixedRows":
        """The first people, each with all that is not held taken from each of their donors."""
        people = np.arange(len(donors)).repeat(donors.shape[1])
        return cls(people, {(*cohort.ties.direct, *cohort.ties.free): donors.ravel()})

    @classmethod
    def joined(cls, parts: Sequence["MixedRows"]) -> "MixedRows":
        sources = {}
        for names in dict.fromkeys(names for part in parts for names in part.sources):
            rows = [part.sources.get(names, part.people) for part in parts]
            sources[names] = np.concatenate(rows, dtype=np.int32)
        return cls(np.concatenate([part.people for part in parts]), sources, parts[0].formulas)

    def __getitem__(self, index: np.ndarray) -> "MixedRows":
        sources = {names: rows[index] for names, rows in self.sources.items()}
        return MixedRows(self.people[index], sources, self.formulas)


def by_column(sources: Sources) -> dict[str, np.ndarray]:
    return {name: rows for names, rows in sources.items() for name in names}


class FailedRowError(CausalExemptError):
    """The model gives one row no output. Another way to call it, or other rows, may work."""


class CountedModel:
    """An adapted model that has been tried on some ``people``, and counts the rows that it gets.

    Attributes
    ----------
    cuts
        Those that turn its score into a decision, if there are any.
    codes
        For a model that returns labels, the number that stands for each label met so far.
    """

    #: The trial gives the model each of its people at most so many times.
    TRIES = 4

    def __init__(
        self,
        adapters: Sequence[Adapter],
        people: pd.DataFrame,
        cuts: tuple[float, ...] | None,
        limit: float,
        n_jobs: int | None,
    ) -> None:
        self.cuts = cuts
        self.calls = 0
        self.codes: dict[Hashable, int] = {}
        self._limit = limit
        self._n_jobs = n_jobs
        failures = []
        for adapter in adapters:
            self.calls += len(people)
            try:
                with borrowed_generators(seed=1):
                    outputs = _outputs(adapter, people)
                break
            except FailedRowError as failure:
                failures.append(failure)
        else:
            raise failures[0]
        self.adapter = adapter
        self.dtype = outputs.dtype
        scores = as_scores(outputs, self.codes)
        if cuts:
            check_can_be_cut(scores, self.codes)
        if scores.shape[1] > 1:
            raise CausalExemptError(
                f"The model returns {scores.shape[1]} numbers for each person, so there are no "
                "gaps. Name one with positive=, or pass a function that returns one."
            )

        def again(rows: np.ndarray) -> np.ndarray:
            self.calls += len(rows)
            return as_scores(_outputs(adapter, people.iloc[rows]), self.codes)

        check_row_by_row(again, scores, self.dtype, copies=2)

    @property
    def calls_left(self) -> float:
        return self._limit - self.calls

    @property
    def has_numbers(self) -> bool:
        """Whether the difference between two scores means anything."""
        return bool(self.cuts) or max(len(self.codes), len(self.adapter.labels)) <= 2

    def scores(
        self, frames: Iterable[pd.DataFrame], rows: int, is_twin: bool = False
    ) -> np.ndarray:
        """For frames of so many ``rows`` in all, whose indexes have the labels of their people."""
        if rows > self.calls_left:
            raise CausalExemptError(
                "This would give the model more rows than max_calls allows. Ask about fewer people "
                "or points, or audit again with a higher limit."
            )
        scores = []
        with progress("Asking the model", rows) as advance:
            for outputs in each(
                partial(_outputs, self.adapter, is_twin=is_twin), frames, self._n_jobs
            ):
                self.calls += len(outputs)
                scores.append(as_scores(outputs, self.codes)[:, 0])
                advance(len(outputs))
        return np.concatenate(scores)

    def levels(self, scores: np.ndarray) -> pd.Categorical:
        """The decisions that these scores give, among all that the model can, in their order."""
        if self.cuts:
            bands = Bands(self.cuts, "threshold").labels()
            return pd.Categorical.from_codes(np.searchsorted(self.cuts, scores), bands, True)
        places, distinct = pd.factorize(scores)
        known = [*self.adapter.labels, *self.codes]
        if self.dtype == bool:
            known = [False, True]
        if self.codes:
            distinct = np.array([*self.codes], object)[distinct.astype(int)]
        met = distinct.tolist()
        levels = set(map(as_level, known + met))
        possible = sorted(levels, key=lambda level: (isinstance(level, str), level))
        codes = np.take([possible.index(as_level(level)) for level in met], places)
        return pd.Categorical.from_codes(codes, pd.Index(possible, object))


def _outputs(adapter: Adapter, people: pd.DataFrame, is_twin: bool = False) -> np.ndarray:
    """The model's outputs. If it raises, the rows are halved until one that fails is left."""
    try:
        outputs = respond(adapter, people.reset_index(drop=True))
    except (CausalExemptError, Warning, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        failure = error
    else:
        unknown = ~np.isfinite(outputs) if outputs.dtype.kind == "f" else pd.isna(outputs)
        if not unknown.any():
            return outputs
        cause = "It returns a missing or infinite value, which has no mean."
        raise _failure_on(people[unknown.any(axis=1)], cause, is_twin)
    middle = len(people) // 2
    if not middle:
        cause = f"It raised {type(failure).__name__}: {cause_of(failure)}."
        raise _failure_on(people, cause, is_twin) from failure
    for half in (people.iloc[:middle], people.iloc[middle:]):
        _outputs(adapter, half, is_twin)
    raise CausalExemptError(failure_text(failure, people)) from failure


def _failure_on(people: pd.DataFrame, cause: str, is_twin: bool) -> FailedRowError:
    """It shows the first of them."""
    [(label, cells)] = people.iloc[:1].to_dict("index").items()
    row = f"row {label!r}, which is {shorten(repr(cells), _SHOWN_CHARACTERS)}. {cause}"
    if not is_twin:
        return FailedRowError(f"The model fails on {row}")
    return FailedRowError(
        f"The model fails on a twin of {row} A twin keeps the critical features and takes other "
        "cells from other people. If a column must agree with others, compute it in derived=."
    )


class RowScorer:
    """The model on the people of one cohort, whose rows have ``labels``.

    It is asked once about equal rows of a batch, and not at all about a twin who is a real row.
    """

    def __init__(
        self, model: CountedModel, cohort: Cohort, labels: pd.Index, derived: Sequence[Formula]
    ) -> None:
        self.model = model
        self._columns = cohort.columns
        self._labels = labels
        self._derived = derived
        self._known = pd.Series(dtype=float)

    def score_real_rows(self, rows: np.ndarray) -> None:
        """Keep their scores in ``real``, where any other row's is taken as that of the first."""
        people = MixedRows(rows, {})
        scores = self.ask(people)
        self._known = pd.Series(scores).groupby(self._keys(people)).first()
        self.real = np.full(len(self._labels), scores[0])
        self.real[rows] = scores

    def score(self, twins: MixedRows) -> np.ndarray:
        """A score that differs from the person's own only by rounding is given as theirs."""
        scores = self.ask(twins)
        real = self.real[twins.people]
        return np.where(np.abs(scores - real) <= self.rounding(real), real, scores)

    def rounding(self, scores: np.ndarray) -> np.ndarray | float:
        """How far each may be moved by the order of a sum."""
        if self.model.dtype.kind != "f":
            return 0.0
        share = min(_UNITS_IN_LAST_PLACE * float(np.finfo(self.model.dtype).eps), 2**-10)
        return share * (np.abs(scores) + self.real.std())

    def frame(self, twins: MixedRows) -> pd.DataFrame:
        sources = by_column(twins.sources)
        cells = {
            name: column.take(sources.get(name, twins.people))
            for name, column in self._columns.items()
        }
        frame = pd.DataFrame(cells, copy=False)
        if sources:
            for formula in (*twins.formulas, *self._derived):
                frame[formula.name] = formula.applied(frame)
        return frame.set_axis(self._labels[twins.people])

    def ask(self, twins: MixedRows) -> np.ndarray:
        """Their scores as the model gives them."""
        keys = self._keys(twins)
        scores = self._known.reindex(keys).to_numpy(copy=True)
        unknown = np.flatnonzero(np.isnan(scores))
        if not len(unknown):
            return scores
        # They stay in the order of the people, since cells that lie together are taken faster.
        places = pd.factorize(keys[unknown])[0]
        asked = unknown[examples(places)]
        size = max(ceil(len(asked) / _BATCHES), _SMALLEST_BATCH)
        size = min(size, _LARGEST_BATCH, _MOST_CELLS // len(self._columns))
        frames = (self.frame(twins[asked[batch]]) for batch in gen_batches(len(asked), size))
        scores[unknown] = self.model.scores(frames, len(asked), bool(twins.sources))[places]
        return scores

    def _keys(self, twins: MixedRows) -> np.ndarray:
        """A hash of 64 bits of each row's codes."""
        sources = by_column(twins.sources)
        keys = np.zeros(len(twins.people), np.int64)
        for name, column in self._columns.items():
            keys *= _MULTIPLIER
            keys += column.codes[sources.get(name, twins.people)]
        return keys


class ModelOutput:
    """What a score means: the number that gaps are means of, and the decision that bits are of.

    In a ranking it means a place among the person's real rivals, all of whom are scored.

    Attributes
    ----------
    grouped, outcome
        The people with their real ``scores`` as one more column, and that column as it was read.
    is_mean
        Whether a score is its own outcome. The share of ones is also their mean.
    """

    def __init__(self, model: CountedModel, table: ModelTable, scores: np.ndarray) -> None:
        favourable = table.favourable
        self._model = model
        self.notes: list[str] = []
        self.grouped = grouped = table.grouped
        cells = grouped.cells
        if slates := grouped.slates:
            if model.cuts or model.codes:
                raise CausalExemptError(
                    "slate: people are ranked by a number, and not by a label or a threshold."
                )
            rivals = table.with_noise(table.everyone.take(slates.frame.index))
            self._real = model.scores([rivals], len(rivals))
            self._real[slates.rows(cells)] = scores
            self.outcome = slates.outcome(self._real, cells, "prediction")
            self.scale = slates.scale
            self.is_mean = False
            return
        # Only medians and selection rates count the people who were dropped.
        of_dropped = pd.Series([], dtype=float)
        if favourable is not None and cells.dropped:
            of_dropped = self._of_dropped(table)
        everyone = np.append(scores, of_dropped)

        classes: list = [label for label in model.adapter.labels if isinstance(label, Real)]
        is_label = (
            model.cuts or model.codes or model.dtype == bool or np.isin(scores, classes).all()
        )
        possible = None
        if is_label:
            kind: Kind = "labels"
            column = model.levels(everyone)
            possible = column.categories.tolist()
            if model.cuts and favourable is not None:
                favourable = band_names(favourable, possible)
        else:
            kind = "numbers"
            column = pd.Categorical(merge_rounding(everyone))
            if np.isin(column.categories, [0, 1]).all():
                possible = [0, 1]
        name = unused_name("prediction", cells.frame)
        left_out = pd.Series(column[len(scores) :], of_dropped.index)
        cells = replace(
            cells,
            frame=cells.frame.assign(**{name: column[: len(scores)].remove_unused_categories()}),
            left_out=cells.left_out.assign(**{name: left_out}),
            kinds={**cells.kinds, name: kind},
        )
        self.grouped = replace(grouped, cells=cells, roles=replace(grouped.roles, output=(name,)))
        self.outcome = self.grouped.outcome(name, favourable, possible)
        if self.outcome.values is None:
            raise CausalExemptError(*self.outcome.notes)
        self.scale = self.outcome.scale
        self.is_mean = not is_label and (favourable is None or not self.scale.counted)

    def _of_dropped(self, table: ModelTable) -> pd.Series:
        """Their scores, but for those who lack something that the model cannot do without."""
        left_out = table.grouped.cells.left_out
        people = table.with_noise(table.everyone.take(left_out.index))
        scores = pd.Series(np.nan, left_out.index)
        batches = np.arange(len(people)) // _SMALLEST_BATCH
        alike = left_out.groupby([batches, *left_out.isna().to_numpy().T])
        for rows in alike.indices.values():
            with suppress(FailedRowError):
                scores.iloc[rows] = self._model.scores([people.iloc[rows]], len(rows))
        if scores.hasnans:
            self.notes.append(
                "The model fails on some who were dropped, so they are in no median or rate."
            )
        return scores.dropna()

    def values(self, scores: np.ndarray, people: np.ndarray) -> np.ndarray:
        """The outcomes that these people would have with these scores."""
        if slates := self.grouped.slates:
            return slates.worth(self._real, slates.rows(self.grouped.cells)[people], scores)
        if self.is_mean:
            return scores
        levels = self._model.levels(scores.ravel())
        counted = np.isin([*map(level_name, levels.categories)], self.scale.counted)
        return 1.0 * counted[levels.codes].reshape(scores.shape)

    def decisions(self, scores: np.ndarray) -> np.ndarray:
        """Equal for equal decisions. Those of a real-valued score are its deciles."""
        cuts = self._model.cuts or self.outcome.deciles
        return np.searchsorted(cuts, scores) if cuts else scores


@dataclass(frozen=True)
class ScoredCohort:
    """A cohort, with the model's outcome for each person and with each of their ``donors``."""

    cohort: Cohort
    scorer: RowScorer
    output: ModelOutput
    donors: Donors

    @classmethod
    def of(
        cls, table: ModelTable, cohort: Cohort, model: CountedModel, twins: int
    ) -> "ScoredCohort":
        """The people of a table, with so many donors each. Only the real rows are scored yet."""
        donors = cohort.donors(twins)
        scorer = RowScorer(model, cohort, table.frame.index, table.derived)
        # A model that fails on twins is refused before it has to score everyone.
        scorer.ask(MixedRows.borrowing(cohort, donors.rows[:TRIED_TWINS, :1]))
        scorer.score_real_rows(cohort.everyone)
        return cls(cohort, scorer, ModelOutput(model, table, scorer.real), donors)

    def changes_from(self, twins: MixedRows) -> np.ndarray:
        """Each person's outcome less their twin's."""
        return self.values[twins.people] - self.output.values(
            self.scorer.score(twins), twins.people
        )

    @cached_property
    def values(self) -> np.ndarray:
        """Each person's own outcome."""
        return self.output.values(self.scorer.real, self.cohort.everyone)

    @cached_property
    def changes(self) -> np.ndarray:
        """``[person, twin]``: the outcome less that with each donor's features."""
        twins = MixedRows.borrowing(self.cohort, self.donors.rows)
        return self.changes_from(twins).reshape(self.donors.rows.shape)

    @cached_property
    def mean_changes(self) -> np.ndarray:
        """Each person's. A gap is that of these, between a group and comparable people."""
        return self.donors.corrected(self.changes.mean(axis=1), self.cohort.everyone)

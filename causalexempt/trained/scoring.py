"""The model's scores of real people, and of people put together from several real rows."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError
from causalexempt.generators import borrowed_generators
from causalexempt.parallel import each
from causalexempt.predictors.calls import (
    as_scores,
    cause_of,
    check_can_be_cut,
    check_row_by_row,
    failure_text,
    respond,
)
from causalexempt.predictors.trained import Adapter
from causalexempt.progress import progress
from causalexempt.trained.features.columns import CodedColumn
from causalexempt.trained.features.formulas import Formula

# A job is cut into about 16 batches, for any number of workers, within these numbers of rows.
_BATCHES = 16
_SMALLEST_BATCH = 2**12
_LARGEST_BATCH = 2**17
_MOST_CELLS = 2**23
_SHOWN_CELLS = 40
#: A batch of another size may be summed in another order, which moves a score by some units in
#: the last place.
_UNITS_IN_LAST_PLACE = 2**4


@dataclass(frozen=True)
class Hybrids:
    """People who take some cells from other rows.

    Attributes
    ----------
    people
        The row from which each takes any other cell.
    sources
        For each set of columns, the row from which each takes those.
    formulas
        What is then computed again, besides what the user derives.
    """

    people: np.ndarray
    sources: Mapping[tuple[str, ...], np.ndarray] = field(default_factory=dict)
    formulas: Sequence[Formula] = ()

    @classmethod
    def joined(cls, parts: Sequence["Hybrids"]) -> "Hybrids":
        sources = {}
        for names in dict.fromkeys(names for part in parts for names in part.sources):
            rows = [part.sources.get(names, part.people) for part in parts]
            sources[names] = np.concatenate(rows, dtype=np.int32)
        return cls(np.concatenate([part.people for part in parts]), sources, parts[0].formulas)

    def __getitem__(self, index: Any) -> "Hybrids":
        sources = {names: rows[index] for names, rows in self.sources.items()}
        return Hybrids(self.people[index], sources, self.formulas)

    def __len__(self) -> int:
        return len(self.people)

    @property
    def by_column(self) -> dict[str, np.ndarray]:
        return {name: rows for names, rows in self.sources.items() for name in names}


@dataclass(frozen=True)
class _Failure:
    """One row on which the model fails, and what it raised, if anything."""

    row: pd.DataFrame
    error: BaseException | None

    def refuse(self, is_twin: bool) -> NoReturn:
        shown = self.row.iloc[:, :_SHOWN_CELLS]
        cells = [f"{name!r}: {column.tolist()[0]!r}" for name, column in shown.items()]
        cells += ["..."] * (self.row.shape[1] > _SHOWN_CELLS)
        who = "a twin of row" if is_twin else "row"
        sentences = [
            f"The model fails on {who} {self.row.index.tolist()[0]!r}, which is "
            f"{{{', '.join(cells)}}}."
        ]
        if self.error is None:
            sentences.append("It returns a missing or infinite value, which has no mean.")
        else:
            sentences.append(f"It raised {type(self.error).__name__}: {cause_of(self.error)}.")
        if is_twin:
            sentences.append(
                "A twin keeps the critical features and takes other cells from other people. If a "
                "column must agree with others, compute it in derived=."
            )
        raise CausalExemptError(" ".join(sentences)) from self.error


class CountedModel:
    """An adapted model that has been tried on some ``people``, and counts the rows that it gets.

    Attributes
    ----------
    codes
        For a model that returns labels, the number that stands for each label met so far.
    """

    #: The trial gives the model each of its people at most so many times.
    TRIES = 4

    def __init__(
        self,
        adapters: Sequence[Adapter],
        people: pd.DataFrame,
        is_cut: bool,
        limit: float,
        n_jobs: int | None,
    ) -> None:
        self.calls = 0
        self._limit = limit
        self.codes: dict[Hashable, int] = {}
        self._n_jobs = n_jobs
        answers = []
        for adapter in adapters:
            self.adapter = adapter
            self.calls += len(people)
            with borrowed_generators(seed=1):
                answers.append(_outputs(adapter, people))
            if not (isinstance(answers[-1], _Failure) and answers[-1].error):
                break
        else:
            del answers[1:]
        outputs = answers[-1]
        if isinstance(outputs, _Failure):
            outputs.refuse(is_twin=False)
        self.dtype = outputs.dtype
        scores = as_scores(outputs, self.codes)
        if is_cut:
            check_can_be_cut(scores, self.codes)
        if scores.shape[1] > 1:
            raise CausalExemptError(
                f"The model returns {scores.shape[1]} numbers for each person, so there are no "
                "gaps. Name one with positive=, or pass a function that returns one."
            )

        def again(rows: np.ndarray) -> np.ndarray:
            return self._counted(_outputs(self.adapter, people.iloc[rows]), is_twin=False)

        check_row_by_row(again, scores, self.dtype, copies=2)

    @property
    def calls_left(self) -> float:
        return self._limit - self.calls

    def scores(self, frames: Iterable[pd.DataFrame], is_twin: bool) -> Iterator[np.ndarray]:
        """For each frame, whose index has the labels of its people."""
        for outputs in each(partial(_outputs, self.adapter), frames, self._n_jobs):
            yield self._counted(outputs, is_twin)[:, 0]

    def _counted(self, outputs: np.ndarray | _Failure, is_twin: bool) -> np.ndarray:
        if isinstance(outputs, _Failure):
            outputs.refuse(is_twin)
        self.calls += len(outputs)
        return as_scores(outputs, self.codes)


def _outputs(adapter: Adapter, people: pd.DataFrame) -> np.ndarray | _Failure:
    """The model's outputs. If it raises, the rows are halved until one that fails is left."""
    try:
        outputs = respond(adapter, people.reset_index(drop=True))
    except (CausalExemptError, Warning, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        failure = _Failure(people, error)
    else:
        unknown = ~np.isfinite(outputs) if outputs.dtype.kind == "f" else pd.isna(outputs)
        if unknown.any():
            return _Failure(people.iloc[[unknown.any(axis=1).argmax()]], None)
        return outputs
    middle = len(people) // 2
    if not middle:
        return failure
    for half in (people.iloc[:middle], people.iloc[middle:]):
        answer = _outputs(adapter, half)
        if isinstance(answer, _Failure):
            return answer
    assert failure.error is not None
    raise CausalExemptError(failure_text(failure.error, people)) from failure.error


class RowScorer:
    """The model on the people of one table, whose rows have ``labels``.

    It is asked once about equal rows of a batch, and not at all about a twin who is a real row.
    """

    def __init__(
        self,
        model: CountedModel,
        columns: Mapping[str, CodedColumn],
        labels: pd.Index,
        derived: Sequence[Formula],
    ) -> None:
        self.model = model
        self._columns = columns
        self._labels = labels
        self._derived = derived
        draws = np.random.default_rng(0).integers(2**64, size=len(columns), dtype=np.uint64)
        self._factors = dict(zip(columns, draws | np.uint64(1), strict=True))
        self._real_keys = self._hashed(columns)
        self._known = pd.Series([], np.empty(0, np.uint64), float)
        self.real = np.empty(0)

    def score_real_rows(self, rows: np.ndarray) -> None:
        """Any other row's score is taken as that of the first."""
        scores = self._scored(Hybrids(rows), is_twin=False)
        keys, first = np.unique(self._real_keys[rows], return_index=True)
        self._known = pd.Series(scores[first], keys)
        self.real = np.full(len(self._labels), scores[0])
        self.real[rows] = scores

    def score(self, hybrids: Hybrids) -> np.ndarray:
        """A score that differs from the person's own only by rounding is given as theirs."""
        scores = self._scored(hybrids, is_twin=True)
        if not len(self.real):
            return scores
        real = self.real[hybrids.people]
        return np.where(np.abs(scores - real) <= self.rounding(real), real, scores)

    def rounding(self, scores: np.ndarray) -> np.ndarray:
        """How far each may be moved by the order of a sum."""
        if self.model.dtype.kind != "f":
            return np.zeros_like(scores)
        share = min(_UNITS_IN_LAST_PLACE * float(np.finfo(self.model.dtype).eps), 2**-10)
        return np.asarray(share * (np.abs(scores) + self.real.std()))

    def frame(self, hybrids: Hybrids) -> pd.DataFrame:
        sources = hybrids.by_column
        cells = {
            name: column.take(sources.get(name, hybrids.people))
            for name, column in self._columns.items()
        }
        frame = pd.DataFrame(cells, copy=False)
        for formula in (*hybrids.formulas, *self._derived) if sources else ():
            frame[formula.name] = formula.applied(frame)
        return frame.set_axis(self._labels[hybrids.people])

    def _scored(self, hybrids: Hybrids, is_twin: bool) -> np.ndarray:
        keys = self._keys(hybrids)
        known = self._known.index.get_indexer(keys)
        scores = np.append(self._known.to_numpy(), np.nan)[known]
        unknown = np.flatnonzero(known < 0)
        if not len(unknown):
            return scores
        _, first, places = np.unique(keys[unknown], return_index=True, return_inverse=True)
        # In the order of the people, since cells that lie together are taken faster.
        order = np.argsort(first)
        asked = unknown[first[order]]
        if len(asked) > self.model.calls_left:
            raise CausalExemptError(
                "This would give the model more rows than max_calls allows. Ask about fewer people "
                "or points, or audit again with a higher limit."
            )
        size = int(np.clip(-(-len(asked) // _BATCHES), _SMALLEST_BATCH, _LARGEST_BATCH))
        size = min(size, _MOST_CELLS // len(self._columns))
        frames = (self.frame(hybrids[asked[at : at + size]]) for at in range(0, len(asked), size))
        answers = []
        with progress("Asking the model", len(asked)) as advance:
            for answer in self.model.scores(frames, is_twin):
                answers.append(answer)
                advance(len(answer))
        distinct = np.empty(len(asked))
        distinct[order] = np.concatenate(answers)
        scores[unknown] = distinct[places]
        return scores

    def _keys(self, hybrids: Hybrids) -> np.ndarray:
        """A hash of 64 bits for each row: the sum of its codes, each times a random number."""
        keys = self._real_keys[hybrids.people]
        for names, rows in hybrids.sources.items():
            part = self._hashed(names)
            keys += part[rows] - part[hybrids.people]
        return keys

    def _hashed(self, names: Iterable[str]) -> np.ndarray:
        keys = np.zeros(len(self._labels), np.uint64)
        for name in names:
            keys += self._factors[name] * self._columns[name].codes.astype(np.uint64)
        return keys

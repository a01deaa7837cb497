"""A template and a scorer of texts, as a model of a table's rows."""

import zlib
from collections.abc import Callable

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.estimates.contrast import as_level
from causalexempt.text.scorers import TextScorer
from causalexempt.trained.scoring import MixedRows, ScoredCohort
from causalexempt.trained.table import DesignedModel


class TextModel(DesignedModel):
    """Each row is rendered, and its text is given to a ``TextScorer`` ``repeats`` times.

    Attributes
    ----------
    counted
        If there are any, a text's score is the share of its answers that are among these.
    has_refused
        Whether any answer so far was a refusal.
    stand_ins
        The scores of the real people, one of which takes the place of a twin's that is refused.
        Any such rule leaves the gap unbiased, since it is applied to the reference's twins too.
    """

    counted: tuple[str, ...] = ()
    has_refused = False
    stand_ins: list

    def __init__(self, scorer: TextScorer, template: str | Callable, repeats: int) -> None:
        self._scorer = scorer
        self._repeats = repeats
        self._render = template.format_map if isinstance(template, str) else template

    def texts(self, people: pd.DataFrame) -> list[str]:
        try:
            # Only text can be added to text.
            return ["" + self._render(row) for row in people.to_dict("records")]
        except Exception as error:
            if isinstance(error, KeyError):
                check_known(error.args, [*people], kind="column or signal", argument="template")
            raise CausalExemptError(f"template made no text of a row: {error!r}.") from error

    def answers(self, texts: list[str], checks: int = 0) -> pd.DataFrame:
        """By text and repeat. Any ``checks`` are further repeats, which are in no score."""
        rounds = [self._scorer(texts, repeat) for repeat in range(self._repeats + checks)]
        answers = pd.DataFrame(rounds, dtype=object).T
        self.has_refused |= answers.isna().any(axis=None)
        # A missing answer equals nothing.
        self.is_steady &= answers.eq(answers[0], axis=0).all(axis=None)
        return answers

    def disagreement(self, texts: list[str], checks: int = 0) -> float:
        """The share of the texts that did not always get the same answer."""
        return float(np.mean(self.answers(texts, checks).nunique(axis=1) > 1))

    def scores(self, texts: list[str]) -> pd.Series:
        """Missing where every answer is a refusal."""
        answers = self.answers(texts)
        if self._repeats == 1:
            return answers[0]
        if self.counted:
            answers = answers.map(lambda cell: str(as_level(cell)) in self.counted, "ignore")
        try:
            return answers.astype(float).mean(axis=1)
        except ValueError:
            raise CausalExemptError("Labels have no mean over repeats. Set favourable.") from None

    def examples(self, scored: ScoredCohort, count: int) -> list[str]:
        """The people who differ most from their first twin, each followed by that twin."""
        people = np.lexsort([-abs(scored.changes[:, 0]), scored.cohort.in_reference])[:count]
        twins = MixedRows.borrowing(scored.cohort, scored.donors.rows[:, :1])[people]
        columns = []
        for rows in (MixedRows(people, {}), twins):
            texts = self.texts(scored.scorer.frame(rows))
            columns += [texts, self.scores(texts)]
        return [*map("For example, {!r} got {}, and its twin {!r} got {}.".format, *columns)]

    def __call__(self, people: pd.DataFrame) -> pd.Series:
        texts = self.texts(people)
        scores = self.scores(texts)
        for row in np.flatnonzero(scores.isna()):
            scores[row] = self.stand_ins[zlib.crc32(texts[row].encode()) % len(self.stand_ins)]
        return scores.infer_objects()

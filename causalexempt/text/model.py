"""A template and a scorer of texts, as a model of a table's rows."""

import zlib
from itertools import compress
from string import Formatter
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.estimates.contrast import as_level
from causalexempt.text.scorers import TextScorer
from causalexempt.trained.scoring import MixedRows, ScoredCohort
from causalexempt.trained.table import DesignedModel


def fields_of(template: Any, columns: list[str]) -> list[str]:
    """The columns that a template reads. A function may read any."""
    if callable(template):
        return columns
    try:
        fields = [field for _, field, *_ in Formatter().parse(template) if field is not None]
    except (TypeError, ValueError) as error:
        raise CausalExemptError(f"template is no format string or function: {error}.") from None
    check_known(fields, columns, kind="column or signal", argument="template")
    return fields


class TextModel(DesignedModel):
    """Each row is rendered, and its text is scored ``repeats`` times.

    Attributes
    ----------
    counted
        If there are any, a text's score is the share of its answers that are among these.
    refused
        The texts that have had a refusal.
    stand_ins
        The scores of the real people, one of which takes the place of a twin's that is refused.
        Any such rule leaves the gap unbiased, since it is applied to the reference's twins too.
    """

    counted: tuple[str, ...] = ()
    stand_ins: list[Any]

    def __init__(self, scorer: TextScorer, template: Any, repeats: int) -> None:
        self.scorer = scorer
        self.repeats = repeats
        self.refused: set[str] = set()
        self._render = template if callable(template) else template.format_map

    def texts(self, people: pd.DataFrame) -> list[str]:
        try:
            # Anything but text cannot be added to text.
            return ["" + self._render(row) for row in people.to_dict("records")]
        except Exception as error:
            raise CausalExemptError(
                f"template must make a text of each row, but raised {error!r}."
            ) from error

    def answers(self, texts: list[str]) -> pd.DataFrame:
        """By text and repeat."""
        return pd.DataFrame([self.scorer(texts, n) for n in range(self.repeats)], dtype=object).T

    def scores(self, texts: list[str]) -> pd.Series:
        """Missing where every answer is a refusal."""
        answers = self.answers(texts)
        self.refused.update(compress(texts, answers.isna().any(axis=1)))
        if self.repeats == 1:
            return answers[0]
        if self.counted:
            answers = answers.map(lambda cell: str(as_level(cell)) in self.counted, "ignore")
        try:
            return answers.astype(float).mean(axis=1)
        except ValueError:
            raise CausalExemptError("Labels have no mean over repeats. Set favourable.") from None

    def examples(self, scored: ScoredCohort, count: int) -> list[str]:
        """In words: the people who differ most from their first twin, each with that twin."""
        people = np.lexsort([-abs(scored.changes[:, 0]), scored.cohort.in_reference])[:count]
        twins = MixedRows.borrowing(scored.cohort, scored.donors[:, :1])[people]
        texts = self.texts(scored.scorer.frame(MixedRows.joined([MixedRows(people, {}), twins])))
        shown = [f"{score}: {text}" for text, score in zip(texts, self.scores(texts), strict=True)]
        return [*map("This text got {} Its twin got {}".format, shown, shown[len(people) :])]

    def __call__(self, people: pd.DataFrame) -> np.ndarray:
        texts = self.texts(people)
        scores = self.scores(texts)
        for row in np.flatnonzero(scores.isna()):
            scores[row] = self.stand_ins[zlib.crc32(texts[row].encode()) % len(self.stand_ins)]
        return np.array(scores.tolist())

"""Any scorer of texts, asked as seldom as it can be."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, option
from causalexempt.predictors.trained import cause_of, class_names, libraries_of
from causalexempt.text.cache import ScoreCache
from causalexempt.text.chat import ChatScorer
from causalexempt.work import progress

#: A scorer gets so many texts at a time, which is the most that its failure can lose.
_BATCH = 32


class TextScorer:
    """A function of a list of texts, a Hugging Face model or a ``ChatScorer``, with a memory.

    Attributes
    ----------
    name
        The scorer, in words.
    calls
        How many texts the scorer has answered. Those found in the cache are not among them.
    """

    def __init__(
        self, scorer: Any, *, cache: str | os.PathLike[str] | None = None, query: str | None = None
    ) -> None:
        self.calls = 0
        self.name = getattr(scorer, "__name__", type(scorer).__name__)
        self._scorer = scorer
        self._query = query
        self._function = scorer
        self._tokenizer = None
        if libraries_of(scorer) & {"transformers", "sentence_transformers"}:
            self._function = _function_of(scorer, query)
            self._tokenizer = scorer.tokenizer
            self.name = scorer.tokenizer.name_or_path
        elif not callable(scorer) or query is not None:
            raise CausalExemptError(
                "The scorer must be a function of a list of texts, with no query, or else a "
                "Hugging Face pipeline or a sentence-transformers model."
            )
        elif isinstance(scorer, ChatScorer):
            self.name = scorer.model
        self._known: dict[int, dict[str, Any]] = defaultdict(dict)
        self._cache = None
        if cache is not None:
            self._cache = ScoreCache(cache, (scorer, query))

    def __call__(self, texts: Sequence[str], repeat: int = 0) -> list[Any]:
        """A number or a label for each text, or None where the scorer gave neither."""
        asked = self.missing(texts, repeat)
        known = self._known[repeat]
        before = len(known)

        def keep(answers: Mapping[str, Any]) -> None:
            known.update(answers)
            if self._cache:
                self._cache.put(answers, repeat)

        try:
            with progress("Scoring texts", len(asked)) as advance:
                for start in range(0, len(asked), _BATCH):
                    batch = asked[start : start + _BATCH]
                    if isinstance(self._scorer, ChatScorer):
                        self._scorer.ask(batch, keep)
                    else:
                        keep(dict(zip(batch, self._answers(batch), strict=True)))
                    advance(len(batch))
        finally:
            self.calls += len(known) - before
            if self._cache and asked:
                self._cache.follow()
        return [known[text] for text in texts]

    def missing(self, texts: Sequence[str], repeat: int = 0) -> list[str]:
        """The distinct texts that a call would have to ask about."""
        known = self._known[repeat]
        if self._cache:
            known |= self._cache.get(texts, repeat)
        return [text for text in dict.fromkeys(texts) if text not in known]

    @property
    def notes(self) -> list[str]:
        """What a result must say: how many of the texts so far were cut by the model."""
        texts = self._known[0]
        if self._tokenizer is None:
            return []
        limit = getattr(self._scorer, "max_seq_length", None) or self._tokenizer.model_max_length
        # An embedding reads the text alone, and any other model reads it beside the query.
        query = None if hasattr(self._scorer, "encode") else self._query
        cut = sum(len(self._tokenizer.encode(text, query, verbose=False)) > limit for text in texts)
        if not cut:
            return []
        return [f"{self.name} reads {limit:,} tokens, so it cut {cut:,} of {len(texts):,} texts."]

    def _answers(self, texts: list[str]) -> list[Any]:
        try:
            values = self._function(texts.copy())
        except Exception as error:
            raise CausalExemptError(
                f"The scorer raised {type(error).__name__}: {cause_of(error)}."
            ) from error
        if hasattr(values, "tolist"):
            values = values.tolist()
        cells = np.array(values, object)
        if cells.shape not in [(len(texts),), (len(texts), 1)]:
            raise CausalExemptError(
                f"The scorer returned the shape {cells.shape} for {len(texts)} texts. It must "
                "return a list with one number or label for each."
            )
        return [*map(_plain, cells.flat)]


def _plain(value: Any) -> Any:
    if hasattr(value, "item"):
        value = value.item()
    if pd.isna(value) is True:
        return None
    if not isinstance(value, str | int | float) or value in (math.inf, -math.inf):
        raise CausalExemptError(
            f"The scorer must give each text a finite number, a label or None, not {value!r:.60}."
        )
    return value


def _function_of(model: Any, query: str | None) -> Callable[[list[str]], Any]:
    """A model of transformers or sentence-transformers, as a function of a list of texts."""
    kinds = class_names(model)
    if "TextClassificationPipeline" in kinds:
        return partial(_classified, model, query)
    if not kinds & {"CrossEncoder", "SentenceTransformer", "ZeroShotClassificationPipeline"}:
        raise CausalExemptError(
            f"A {type(model).__name__} gives no score. Pass a pipeline that classifies, or "
            "ce.ChatScorer(name, prompt) for a model that writes, or a function that calls it."
        )
    if not query:
        raise CausalExemptError(f"This model needs {option('query')}, such as the job's title.")
    if "CrossEncoder" in kinds:
        return lambda texts: model.predict([(query, text) for text in texts])
    if "SentenceTransformer" in kinds:
        target = model.encode_query([query])
        return lambda texts: model.similarity(model.encode_document(texts), target)
    return lambda texts: [found["scores"][0] for found in model(texts, [query])]


def _classified(pipeline: Any, query: str | None, texts: list[Any]) -> list[Any]:
    """The likeliest label of each text, or its score if the model has only one label."""
    if query:
        texts = [{"text": query, "text_pair": text} for text in texts]
    field = "score" if pipeline.model.config.num_labels == 1 else "label"
    return [found[0][field] for found in pipeline(texts, top_k=1, truncation=True)]

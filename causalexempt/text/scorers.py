"""Any scorer of texts, asked as seldom as it can be."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config

from causalexempt.errors import CausalExemptError
from causalexempt.predictors.trained import class_names
from causalexempt.text.cache import ScoreCache
from causalexempt.text.chat import ChatScorer
from causalexempt.work import check_jobs, shared_out


class TextScorer:
    """A function of a list of texts, a Hugging Face model or a ``ChatScorer``, with a memory.

    Attributes
    ----------
    name
        The scorer, in words.
    calls
        How many texts the scorer has been given. Those found in the cache are not among them.
    """

    calls = 0

    def __init__(
        self, scorer: Any, cache: object = None, query: str | None = None, n_jobs: int | None = None
    ) -> None:
        self._n_jobs = check_jobs(n_jobs) or 1
        self.name = getattr(scorer, "__name__", type(scorer).__name__)
        self._scorer = scorer
        self._query = query
        self._function = _function_of(scorer, query)
        self._cache = ScoreCache(cache, (scorer, query))
        self._texts: set = set()

    def __call__(self, texts: list[str], repeat: int = 0) -> list:
        """A number or a label for each text, or None where the scorer gave neither."""
        self._texts.update(texts)
        cache = self._cache
        keys = {text: cache.key(text, repeat) for text in texts}
        asked = [text for text in keys if keys[text] not in cache]

        def keep(text: str, value: Any) -> None:
            if hasattr(value, "item"):
                value = value.item()
            if pd.isna(value) is True:
                value = None
            elif not isinstance(value, str | int | float):
                raise CausalExemptError(f"The scorer gave a {type(value)} for a number or label.")
            cache.keep(keys[text], value)

        def ask(start: int) -> None:
            # A batch is the most that the failure of a function can lose.
            batch = asked[start : start + 32]
            if isinstance(self._scorer, ChatScorer):
                self._scorer(batch, keep)
                return
            values = np.asarray(self._function(batch.copy()), object)
            if values.size != len(batch):
                raise CausalExemptError(
                    f"The scorer returned {values.size} values for {len(batch)} texts."
                )
            list(map(keep, batch, values.flat))

        if asked:
            self.calls += len(asked)
            try:
                # Processes would each copy a random scorer's generator, and so repeat its luck.
                with parallel_config("threading"):
                    list(shared_out("Scoring texts", ask, range(0, len(asked), 32), self._n_jobs))
            finally:
                cache.follow()
        return [cache[keys[text]] for text in texts]

    @property
    def notes(self) -> list:
        """What a result must say: how many of the texts so far a Hugging Face model has cut."""
        if self._function is self._scorer:
            return []
        tokenizer = self._scorer.tokenizer
        limit = tokenizer.model_max_length
        # An embedding reads the text alone, and any other model reads it beside the query.
        query = None if hasattr(self._scorer, "encode") else self._query
        cut = sum(len(tokenizer.encode(text, query, verbose=False)) > limit for text in self._texts)
        # A tokenizer keeps the settings of its last use.
        self._cache.follow()
        return [f"The model reads {limit} tokens, and so cut {cut:,} of the texts."] if cut else []


def _function_of(model: Any, query: str | None) -> Callable:
    """A model of transformers or sentence-transformers, as a function of a list of texts."""
    kinds = class_names(model)
    if query and "CrossEncoder" in kinds:
        return lambda texts: model.predict([(query, text) for text in texts])
    if query and "SentenceTransformer" in kinds:
        return lambda texts: model.similarity(
            model.encode_document(texts), model.encode_query(query)
        )
    if not query and "TextClassificationPipeline" in kinds:
        field = "score" if model.model.config.num_labels == 1 else "label"
        return lambda texts: [found[field] for found in model(texts, truncation=True)]
    # The models and pipelines of both libraries have this method.
    if query or not callable(model) or hasattr(model, "push_to_hub"):
        raise CausalExemptError(
            "With a query, the scorer must be a CrossEncoder or a SentenceTransformer. With none, "
            "it must be a function of a list of texts, a text-classification pipeline, or a "
            "ChatScorer, which takes the name of a model that writes text."
        )
    return model

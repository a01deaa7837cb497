"""A user's function as a scorer, and the file that keeps its answers."""

import json
import os
import subprocess
import sys
import threading
from functools import lru_cache, partial
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch

from causalexempt import CausalExemptError
from causalexempt.text.scorers import TextScorer

TEXTS = [f"Résumé of person {number} {{x}}" for number in range(100)]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "scores.jsonl"


def lengths(texts):
    return [len(text) for text in texts]


def test_equal_texts_are_asked_about_once_for_each_repeat():
    scorer = TextScorer(lengths)
    assert scorer(["a", "bb", "a"]) == [1, 2, 1]
    assert scorer(["bb", "ccc"]) == [2, 3]
    assert scorer.calls == 3
    assert scorer(["a"], repeat=1) == [1]
    assert (scorer.calls, scorer.name, scorer.notes, scorer([])) == (4, "lengths", [], [])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([0.5, np.nan], np.float32), [0.5, None]),
        ([np.True_, np.False_], [True, False]),
        (torch.tensor([[1], [2]]), [1, 2]),
        ([torch.tensor(0.5), None], [0.5, None]),
        (pd.Series(["hire", None], index=[7, 3], dtype="string"), ["hire", None]),
        (("01", float("nan")), ["01", None]),
    ],
)
def test_answers_are_plain_and_the_same_from_the_cache(values, expected, cache):
    def scorer(texts):
        return values

    for calls in (2, 0):
        kept = TextScorer(scorer, cache=cache)
        assert repr(kept(["a", "b"])) == repr(expected)
        assert kept.calls == calls


@pytest.mark.parametrize(
    ("scorer", "query", "message"),
    [
        (lambda texts: [1], None, "1 values for 2 texts"),
        (lambda texts: None, None, "1 values for 2 texts"),
        (lambda texts: dict.fromkeys(texts, 1), None, "1 values for 2 texts"),
        (lambda texts: np.eye(2), None, "4 values for 2 texts"),
        (lambda texts: [{"score": 1}] * 2, None, "dict'> for a number or label"),
        (lambda texts: [[1], [1, 2]], None, "list'> for a number or label"),
        ("a model's name", None, "function of a list of texts"),
        (lengths, "a job", "With a query"),
    ],
)
def test_bad_scorers_are_named(scorer, query, message):
    with pytest.raises(CausalExemptError, match=message):
        TextScorer(scorer, query=query)(["a", "b"])


def test_a_run_that_was_stopped_asks_only_for_the_rest(cache):
    batches = []

    def scorer(texts):
        batches.append(texts)
        if len(batches) == 3:
            raise KeyboardInterrupt
        return lengths(texts)

    with pytest.raises(KeyboardInterrupt):
        TextScorer(scorer, cache=cache)(TEXTS)
    with cache.open("a") as file:
        file.write('\n{"a line that was cut": 0.12')
    assert TextScorer(scorer, cache=cache)(TEXTS) == lengths(TEXTS)
    assert [*batches[0], *batches[1], *batches[3], *batches[4]] == TEXTS
    assert TextScorer(scorer, cache=cache)(TEXTS) == lengths(TEXTS)
    assert len(batches) == 5
    assert "person" not in cache.read_text()


def defined(source, number):
    """The ``scorer`` of a script in which NUMBER stands for ``number``."""
    names = {"partial": partial, "lru_cache": lru_cache, "np": np, "torch": torch}
    names |= {"__name__": "script", "threading": threading, "helpers": ModuleType("helpers")}
    exec(source.replace("NUMBER", str(number)), names)
    return names["scorer"]


@pytest.mark.parametrize(
    "source",
    [
        "scorer = lambda texts: [NUMBER]",
        "scorer = lambda texts, n=NUMBER: [n]",
        "scorer = lambda texts, *, n=NUMBER: [n]",
        "scorer = (lambda n: lambda texts: [n])(NUMBER)",
        "scorer = partial(lambda texts, n: [n], n=NUMBER)",
        "weights = {'a': NUMBER}\nscorer = lambda texts: [weights[text] for text in texts]",
        "weights = np.array([NUMBER])\nscorer = lambda texts: weights",
        "weights = torch.tensor([NUMBER])\nscorer = lambda texts: weights",
        "def one(n): return one(n - 1) if n else NUMBER\nscorer = lambda texts: [one(2)]",
        "one = lru_cache(lambda: NUMBER)\nscorer = lambda texts: [one()]",
        "helpers.one = lambda: NUMBER\nscorer = lambda texts: [helpers.one()]",
        "held = [threading.Lock(), NUMBER]\nscorer = lambda texts: held[1:]",
        "scorer = torch.no_grad()(lambda texts: [NUMBER])",
        "scorer = lambda texts: [scorer.n]\nscorer.n = NUMBER",
        "class S:\n def __call__(self, texts): return [self.n]\nscorer = S()\nscorer.n = NUMBER",
        "class A:\n n = property(lambda self: NUMBER)\n"
        "class S(A):\n def score(self, texts): return [self.n]\nscorer = S().score",
    ],
)
def test_a_scorer_that_has_changed_gets_no_stale_score(source, cache):
    for number, calls in [(1, 1), (2, 1), (1, 0), (2, 0)]:
        scorer = TextScorer(defined(source, number), cache=cache)
        assert (scorer(["a"]), scorer.calls) == ([number], calls)


def test_another_process_asks_nothing_and_loads_no_torch(cache):
    script = f"""
import sys
from causalexempt.text.scorers import TextScorer
skills = {{"sql", "java", "python", "excel"}}
scorer = TextScorer(lambda texts: [t in skills or t in {{"c", "go", "r", "d"}} for t in texts],
                    cache={str(cache)!r})
print(scorer(["sql", "go", "golf"]), scorer.calls, {{"torch", "openai"}} & set(sys.modules))
"""
    for seed, calls in [("1", 3), ("2", 0)]:
        script = f"# The lines have moved.\n{script}"
        environment = os.environ | {"PYTHONHASHSEED": seed}
        output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        assert output == f"[True, True, False] {calls} set()\n"


def test_a_file_that_is_no_cache_is_refused_and_left_alone(cache):
    for content in ("name,age\n", json.dumps({"causalexempt scores": 2})):
        cache.write_text(content)
        with pytest.raises(CausalExemptError, match="not a cache of scores in format 1"):
            TextScorer(lengths, cache=cache)
        assert cache.read_text() == content
    for path in (cache.parent, cache.parent / "absent" / "scores.jsonl"):
        with pytest.raises(CausalExemptError, match="Cannot write"):
            TextScorer(lengths, cache=path)

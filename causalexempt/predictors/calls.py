"""Calling an adapted model, reading its answer, and refusing one that is no function of a row."""

import sys
from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.generators import borrowed_generators
from causalexempt.predictors.inputs import how_to_pass_codes, is_words
from causalexempt.predictors.trained import Adapter


def respond(adapter: Adapter, people: pd.DataFrame) -> np.ndarray:
    """The model's own outputs, with a row for each person."""
    torch = sys.modules.get("torch")
    with borrowed_generators(), torch.no_grad() if torch else nullcontext():
        answer = adapter.respond(people)
    if torch and isinstance(answer, torch.Tensor):
        answer = answer.detach().cpu()
        if answer.dtype == torch.bfloat16:
            # NumPy has no such type.
            answer = answer.float()
    outputs = np.asarray(answer)
    if outputs.shape[:1] != (len(people),):
        raise CausalExemptError(
            f"The predictor returned the shape {outputs.shape} for {len(people)} people. It must "
            "return one output for each row."
        )
    return outputs.reshape(len(people), -1)


def cause_of(error: BaseException) -> str:
    """Its message, on one line."""
    return " ".join(str(error).split())[:500].removesuffix(".")


def failure_text(error: BaseException, people: pd.DataFrame) -> str:
    """What a model raised on these people, and the usual remedy."""
    cause = cause_of(error)
    text = f"The predictor raised {type(error).__name__} on the columns {quoted(people)}: {cause}"
    words = [name for name, column in people.items() if is_words(column)]
    if not words:
        return text
    return f"{text}. It gets {quoted(words)} as labels. {how_to_pass_codes(people[words[0]])}"


def as_scores(outputs: np.ndarray, codes: dict[Hashable, int]) -> np.ndarray:
    """Outputs as floats. A label becomes its number in ``codes``, which gains any new ones."""
    if outputs.dtype.kind in "biuf":
        return outputs.astype(np.float64)
    try:
        index, seen = pd.factorize(outputs.astype(object).ravel())
    except TypeError:
        raise CausalExemptError(
            "The predictor must return a number or a label for each row, not "
            f"{type(outputs.flat[0]).__name__}."
        ) from None
    kinds = {isinstance(label, Real | Decimal | np.bool_) for label in seen}
    if True in kinds and (False in kinds or codes):
        raise CausalExemptError(
            "The predictor returns numbers for some people and labels for others. Make it "
            "return one kind."
        )
    if False in kinds:
        seen = [codes.setdefault(label, len(codes)) for label in seen]
    return np.array([*seen, np.nan], float)[index].reshape(outputs.shape)


def check_can_be_cut(scores: np.ndarray, codes: Mapping[Hashable, int]) -> None:
    if scores.shape[1] > 1 or codes:
        returned = "labels" if codes else f"{scores.shape[1]} numbers"
        raise CausalExemptError(
            f"threshold needs one number for each person, and the predictor returns {returned}. "
            "Name the class to cut with positive=, or pass a callable that returns the score."
        )


def check_row_by_row(
    score: Callable[[np.ndarray], np.ndarray], scores: np.ndarray, dtype: Any, copies: int = 8
) -> None:
    """Refuse a predictor that is random, or whose output for a person depends on the other rows.

    ``score`` takes places among ``scores``. It is asked again about the highest alone, the lowest
    alone, and so many ``copies`` of all. That shifts any mean, maximum, rank or quota that it may
    be using.
    """
    order = np.argsort(scores[:, 0], kind="stable")
    third = max(len(scores) // 3, 1)
    size = np.abs(scores[np.isfinite(scores)]).max(initial=0)
    # A batch of another size may be summed in another order.
    rtol = 1e-2 if dtype == np.float16 else 1e-4
    for people in (order[-third:], order[:third], np.tile(order, copies)):
        with borrowed_generators(seed=2):
            again = score(people)
        if again.shape[1] != scores.shape[1] or not np.allclose(
            again, scores[people], rtol=rtol, atol=rtol / 10 * min(size, 1), equal_nan=True
        ):
            raise CausalExemptError(
                "The predictor gives the same person different outputs: it is random, or it looks "
                "at the other rows. Make it a function of one row, with any chance as a sample "
                "site, and any quota as a threshold."
            )

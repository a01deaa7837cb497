"""A torch module, which takes the columns side by side in one tensor."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalexempt.errors import quoted
from causalexempt.predictors.inputs import Inputs, plain_dtype
from causalexempt.predictors.trained import Adapter


def module_adapters(module: torch.nn.Module, inputs: Inputs) -> Iterator[Adapter]:
    """A module keeps nothing of its training frame, so these are the tensors that it may take.

    One that cannot take a tensor raises: an embedding takes whole numbers below its size, and
    frozen TorchScript does not show the dtype of its weights.
    """
    weights = (own for own in chain(module.parameters(), module.buffers()))
    like = next((own for own in weights if own.is_floating_point()), torch.empty(0))
    numbered = [n for n in inputs.names if inputs.is_categorical(n) and not inputs.holds_words(n)]
    words = [name for name in inputs.names if inputs.holds_words(name)]
    numbers = {name: plain_dtype(inputs.sample[name]) for name in inputs.names if name not in words}
    whole = not (inputs.sample[[*numbers]].astype(float) % 1).any(axis=None)
    labelled = {name: inputs.sample[name].astype("category").dtype for name in words}
    for coded in ([], numbered) if numbered else ([],):
        dtypes = numbers | labelled | {name: inputs.dtypes[name] for name in coded}
        own = replace(inputs, dtypes=dtypes)
        notes = []
        for name in inputs.names:
            if own.is_categorical(name):
                labels = own.column(name, own.sample).cat.categories.tolist()
                notes.append(f"The module gets {name!r} as codes from 0 for {quoted(labels)}.")
            elif name in numbered:
                notes.append(f"The module gets the categories of {name!r} as their own numbers.")
        for dtype in dict.fromkeys([like.dtype, torch.float64, *[torch.int64][:whole]]):
            yield Adapter(_ModuleResponse(module, own, dtype, like.device), tuple(notes))


@dataclass(frozen=True)
class _ModuleResponse:
    module: torch.nn.Module
    inputs: Inputs
    dtype: torch.dtype
    device: torch.device

    def __call__(self, people: pd.DataFrame) -> Any:
        rows = torch.as_tensor(as_numbers(self.inputs(people))).to(self.device, self.dtype)
        with evaluating(self.module):
            return self.module(rows)


def as_numbers(frame: pd.DataFrame) -> np.ndarray:
    """The columns side by side, with labels as their codes."""
    numbers = [
        column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column.astype(float)
        for _, column in frame.items()
    ]
    return np.column_stack(numbers).astype(float)


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Put a torch module in eval mode, as it would be deployed, and then put its mode back."""
    parts = model.modules() if isinstance(model, torch.nn.Module) else ()
    # A frozen module has no mode, and an exported one refuses to change it.
    modes = {part: part.training for part in parts if hasattr(part, "training")}
    try:
        with suppress(NotImplementedError):
            if modes:
                model.eval()
        yield
    finally:
        for part, training in modes.items():
            part.training = training

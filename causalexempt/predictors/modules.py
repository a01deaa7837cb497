"""A torch module, which takes the columns side by side in one tensor."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalexempt.errors import quoted
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import Adapter


def module_adapters(module: torch.nn.Module, inputs: Inputs) -> Iterator[Adapter]:
    """A module keeps nothing of its training frame, so these are the tensors that it may take.

    One that cannot take a tensor raises: an embedding takes whole numbers below its size, and
    frozen TorchScript does not show the dtype of its weights.
    """
    tensors = chain(module.parameters(), module.buffers())
    weight = next(filter(torch.is_floating_point, tensors), torch.empty(0))
    numbers = inputs.sample.columns.drop(inputs.words)
    tensor_dtypes = [weight.dtype, torch.float64]
    if not (inputs.sample[numbers].astype(float) % 1).any(axis=None):
        tensor_dtypes.append(torch.int64)
    dtypes = inputs.plain_dtypes(numbers)
    dtypes |= {name: inputs.sample[name].astype("category").dtype for name in inputs.words}
    numbered = inputs.numbered_categories
    codings = [dtypes]
    if numbered:
        codings.append(dtypes | {name: inputs.dtypes[name] for name in numbered})
    for coding in codings:
        coded = replace(inputs, dtypes=coding)
        notes = []
        for name in inputs.names:
            if coded.is_categorical(name):
                labels = coded.column(name).cat.categories.tolist()
                notes.append(f"The module gets {name!r} as codes from 0 for {quoted(labels)}.")
            elif name in numbered:
                notes.append(f"The module gets the categories of {name!r} as their own numbers.")
        for dtype in dict.fromkeys(tensor_dtypes):
            yield Adapter(partial(_forward, module, coded, dtype, weight.device), tuple(notes))


def _forward(
    module: torch.nn.Module,
    inputs: Inputs,
    dtype: torch.dtype,
    device: torch.device,
    people: pd.DataFrame,
) -> Any:
    rows = torch.as_tensor(as_numbers(inputs(people))).to(device, dtype)
    with evaluating(module):
        return module(rows)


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
    modes = {}
    if isinstance(model, torch.nn.Module):
        # A frozen module has no mode, and an exported one refuses to change it.
        modes = {part: part.training for part in model.modules() if hasattr(part, "training")}
    try:
        with suppress(NotImplementedError):
            if modes:
                model.eval()
        yield
    finally:
        for part, training in modes.items():
            part.training = training

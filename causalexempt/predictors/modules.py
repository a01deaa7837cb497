"""A torch module, which takes the columns side by side in one tensor."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import Adapter, class_names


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


@dataclass(frozen=True)
class TappedNetwork:
    """A module whose layers are read as it runs, and may be set.

    Attributes
    ----------
    respond
        Runs the module on some people.
    layers
        The argument of ``with_predictor``: by name, a submodule's path, alone or with some units.
    held
        For each layer that is set, the columns of people that it passes on in place of its units.
    """

    module: Any
    respond: Callable
    layers: Any
    held: dict[str, list[str]] = field(default_factory=dict)

    def answer(self, people: pd.DataFrame) -> Any:
        return self.run(people)[0]

    def run(self, people: pd.DataFrame) -> tuple[Any, dict[str, torch.Tensor]]:
        """The module's answer, and each layer's units, in the order in which the layers run."""
        if not isinstance(self.layers, Mapping):
            raise CausalExemptError('layers takes a dict such as {"skill": "encoder.2"}.')
        if not isinstance(self.module, torch.nn.Module) or "ScriptModule" in class_names(
            self.module
        ):
            raise CausalExemptError("layers needs a torch module that is not TorchScript.")
        outputs = {}

        def tap(name: str, path: str, units: Any, layer: Any, args: Any, output: Any) -> Any:
            if name in outputs:
                raise CausalExemptError(
                    f"layers: {path!r} runs twice for one person, so it has no one value. Pass the "
                    "use that you mean through a torch.nn.Identity of its own, and name that."
                )
            if not torch.is_tensor(output) or output.shape[:1] != (len(people),):
                raise CausalExemptError(
                    f"layers: {path!r} must return one tensor with a row for each person. Pass the "
                    "part that you mean through a torch.nn.Identity, and name that."
                )
            flat = output.reshape(len(people), -1).clone()
            places = []
            with suppress(IndexError):
                places = np.arange(flat.shape[1])[units].ravel().tolist()
            if not 0 < len(places) == len(set(places)):
                raise CausalExemptError(
                    f"layers: {path!r} has the units 0 to {flat.shape[1] - 1}. List one or more of "
                    f"them, each once, not {units!r}."
                )
            outputs[name] = flat[:, places]
            if name in self.held:
                flat[:, places] = torch.tensor(people[self.held[name]].to_numpy()).to(flat)
            return flat.view(output.shape)

        submodules = dict(self.module.named_modules(remove_duplicate=False))
        with ExitStack() as hooks:
            for name, path in self.layers.items():
                units = slice(None)
                if isinstance(path, tuple | list) and len(path) == 2:
                    path, units = path
                # The first is the module itself.
                check_known([path], list(submodules)[1:], kind="layer", argument="layers")
                hook = partial(tap, name, path, units)
                hooks.enter_context(submodules[path].register_forward_hook(hook))
            answer = self.respond(people)
        if idle := [self.layers[name] for name in self.layers if name not in outputs]:
            raise CausalExemptError(f"layers: the module never calls {quoted(idle)}.")
        return answer, outputs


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

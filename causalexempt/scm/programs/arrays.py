"""Run a program that calls NumPy on many people at once, which ``torch.vmap`` alone cannot.

A site leaves torch as one array of everyone's values, and what comes back is split among them.
NumPy code that was written for one person may then mix people up, as ``x.mean()`` does. The array
refuses that where it can, and every batch is checked against someone who is run alone.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import debug_unwrap
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from causalexempt.scm.values.broadcasting import Results, Run, one_by_one, with_vmap
from causalexempt.scm.values.precision import AGREED, ROUNDING


@dataclass(frozen=True)
class ArrayBatches:
    """Two ways to apply a run of a program to many plates, of which NumPy sees one long one.

    Attributes
    ----------
    scalar
        The shape of a scalar site in one run: that of the plate of people, if there is one.
    lengths
        Those of the program's own axes. People's axis is known by having another.
    """

    scalar: tuple[int, ...]
    lengths: Collection[int]

    def unchecked(self, function: Run, plates: Sequence[Tensor]) -> Results:
        count = size = len(plates[0])
        while size in self.lengths or size * prod(self.scalar) in self.lengths:
            size += 1
        members = torch.arange(size).clamp(max=count - 1)

        def run(member: Tensor, *plate: Tensor) -> Results:
            with _Arrays(member, (size, *self.scalar)):
                return function(*plate)

        results = with_vmap(run, [members, *(plate[members] for plate in plates)])
        return {key: results[key][:count] for key in results}

    def checked(self, function: Run, plates: Sequence[Tensor]) -> Results:
        """The batch if its middle plate gets what it gets alone, and else one plate at a time.

        So someone whom no probe met, and who sends NumPy another way, changes nobody else.
        """
        middle = len(plates[0]) // 2
        alone = function(*(plate[middle] for plate in plates))
        # An error that is the program's own is raised again, once its person is run alone.
        with suppress(Exception):
            results = self.unchecked(function, plates)
            if all(_matches(results[key].double(), middle, alone[key]) for key in alone | results):
                return results
        return one_by_one(function, plates)


def _matches(batch: Tensor, place: int, alone: Tensor) -> bool:
    """Where terms cancel, a value has the rounding error of the whole batch's scale."""
    # A fit that is recording would take this look at the values for a branch of the program.
    with _disable_current_modes():
        error = ROUNDING * batch.detach().nan_to_num(0, 0, 0).norm().item()
        return torch.allclose(batch[place], alone.double(), AGREED, error, equal_nan=True)


class _People(np.ndarray):
    """An array whose first axis is people, and which cannot be reduced along it."""

    def __array_wrap__(self, array: np.ndarray, *args: Any) -> Any:
        if array.shape[:1] != self.shape[:1]:
            raise ValueError("NumPy reduces over the people of a batch")
        return super().__array_wrap__(array, *args)


class _Arrays(TorchFunctionMode):
    """Inside ``torch.vmap``, joins the plates of what leaves torch, and splits what comes back.

    ``member`` is each plate's place in the batch, and ``shape`` that of a scalar site in them all.
    """

    def __init__(self, member: Tensor, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.member = member
        self.shape = shape
        # A tensor is split only once, so that a write to it in place lasts.
        self.splits = WeakIdKeyDictionary()
        # Nothing can come back before something has left.
        self.has_left = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.has_left:
            args = self._split(args)
        if func in (Tensor.numpy, Tensor.__array__) and debug_unwrap(args[0]) is not args[0]:
            self.has_left = True
            batch = debug_unwrap(args[0], recurse=False)
            batch = batch.movedim(batch.shape.index(self.shape[0]), 0)
            return func(batch.flatten(0, len(self.shape) - 1), *args[1:]).view(_People)
        return func(*args, **kwargs or {})

    def _split(self, argument: Any) -> Any:
        """No mode sees ``torch.from_numpy``, so a tensor is split where it is next used."""
        if type(argument) in (list, tuple):
            return type(argument)(map(self._split, argument))
        people = prod(self.shape)
        if not isinstance(argument, Tensor) or people not in argument.shape:
            return argument
        if argument not in self.splits:
            axis = argument.shape.index(people)
            by_plate = argument.unflatten(axis, self.shape).movedim(axis, 0)
            self.splits[argument] = by_plate[self.member[None]][0]
        return self.splits[argument]

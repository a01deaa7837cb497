"""Apply a function that was written for one run of a program to whole grids of people."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.progress import progress

# Takes people's tensors ``(plate_size, n)`` and then parameters, and gives ``(plate_size, m)``.
Run = Callable[..., dict[Any, Tensor]]


def over_axes(function: Run, people: Sequence[Tensor], theta: Sequence[tuple[Tensor, int]]) -> Any:
    """Apply a function of one person to a grid, with one ``vmap`` for each axis.

    Each ``vmap`` maps only the inputs that vary along its axis, so each operation is computed only
    over the axes that it depends on. ``people`` are ``(*axes, n)``. Each of ``theta`` comes with
    the number of trailing dimensions that are the parameter's own shape.
    """
    tensors, grid = _aligned([*((tensor[..., None, :], 2) for tensor in people), *theta])
    axes, keys = [axis for axis, length in enumerate(grid) if length != 1], list[Any]()

    def mapped(depth: int, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        if depth == len(axes):
            found = function(*inputs)
            keys.extend(found)
            return tuple(found.values())
        # Passing vmap only what it maps over, in plain tuples, halves its overhead.
        places = [place for place, own in enumerate(tensors) if own.shape[axes[depth]] != 1]

        def inner(*parts: Tensor) -> tuple[Tensor, ...]:
            given = dict(zip(places, parts, strict=True))
            return mapped(depth + 1, [given.get(place, own) for place, own in enumerate(inputs)])

        return torch.vmap(inner, randomness="different")(*(inputs[place] for place in places))

    found = mapped(0, [own.squeeze(tuple(range(len(grid)))) if grid else own for own in tensors])
    return {key: own.reshape(*grid, own.shape[-1]) for key, own in zip(keys, found, strict=True)}


def in_plates(
    function: Run,
    people: Sequence[Tensor],
    theta: Sequence[tuple[Tensor, int]],
    plate_size: int,
    vectorised: bool = True,
) -> Any:
    """Apply a function of a plate of people to a grid, one draw of the parameters at a time.

    The inputs are as for ``over_axes``. Unless ``vectorised``, the plates too are run one at a
    time.
    """
    tensors, grid = _aligned([*((tensor, 1) for tensor in people), *theta])
    people, shared = tensors[: len(people)], tensors[len(people) :]
    drawn = [axis for axis in range(len(grid)) if any(own.shape[axis] > 1 for own in shared)]
    front = tuple(range(len(drawn)))
    shape = [*(grid[axis] for axis in drawn), *np.delete(grid, drawn).tolist()]
    count = prod(shape[len(drawn) :])
    # The last plate is filled up with copies of the last person.
    members = torch.arange(count + -count % plate_size).clamp(max=count - 1).view(-1, plate_size)
    runs = []
    for place in np.ndindex(*shape[: len(drawn)]):
        at = dict(zip(drawn, place, strict=True))
        values = [
            own[tuple(at.get(a, 0) % own.shape[a] for a in range(len(grid)))] for own in shared
        ]
        everyone = (own.expand(*grid, -1).movedim(drawn, front)[place] for own in people)
        plates = [own.reshape(count, own.shape[-1])[members] for own in everyone]
        if vectorised:
            dims = (*[0] * len(plates), *[None] * len(values))
            runs.append(torch.vmap(function, dims, randomness="different")(*plates, *values))
        else:
            runs.append(_stacked([function(*own, *values) for own in zip(*plates, strict=True)]))
    return {
        key: own.flatten(1, 2)[:, :count].reshape(*shape, own.shape[-1]).movedim(front, drawn)
        for key, own in _stacked(runs).items()
    }


def in_chunks(
    work: Callable[..., Mapping[Any, Tensor]],
    inputs: Sequence[Mapping[Any, tuple[np.ndarray, int]]],
    shape: tuple[int, ...],
    size: int,
) -> dict[Any, np.ndarray]:
    """Apply a tensor function to a grid of at least this shape, ``size`` cells at a time.

    Each input comes with the number of its own dimensions. Results are ``(*grid, n)``, and are
    only views along the axes that they do not depend on, if one chunk holds all.
    """
    arrays = [pair for group in inputs for pair in group.values()]
    grid = np.broadcast_shapes(shape, *(own.shape[: own.ndim - rank] for own, rank in arrays))
    steps = [max(length, 1) for length in grid]
    while prod(steps) > size:
        # Halving the longest axis repeats the least work on the others.
        steps[np.argmax(steps)] = -(-max(steps) // 2)
    starts = [range(0, max(length, 1), step) for length, step in zip(grid, steps, strict=True)]
    count, found = prod(map(len, starts)), {}
    with progress("Running the model", count) as advance, torch.no_grad():
        for corner in product(*starts):
            part = [slice(start, start + step) for start, step in zip(corner, steps, strict=True)]
            pieces = ({k: _piece(*own, part) for k, own in group.items()} for group in inputs)
            for key, tensor in work(*pieces).items():
                whole = (*grid, tensor.shape[-1])
                if count == 1:
                    found[key] = np.broadcast_to(tensor.double().numpy(), whole)
                else:
                    if key not in found:
                        found[key] = np.empty(whole)
                    found[key][tuple(part)] = tensor.numpy()
            advance(1)
    return found


def _piece(array: np.ndarray, rank: int, part: Sequence[slice]) -> Tensor:
    """The array's share of a chunk. For nobody at all, it is one row of zeros."""
    lead = array.shape[: array.ndim - rank]
    if 0 in lead:
        return torch.zeros(array.shape[len(lead) :], dtype=torch.float64)
    own = zip(part[len(part) - len(lead) :], lead, array.strides, strict=False)
    piece = array[(*(cut if length > 1 and step else slice(1) for cut, length, step in own), ...)]
    return torch.from_numpy(np.require(piece, np.float64, ["W", "C"]))


def _aligned(inputs: Sequence[tuple[Tensor, int]]) -> tuple[list[Tensor], tuple[int, ...]]:
    """The tensors with as many leading axes each, and the grid that those span."""
    grid = np.broadcast_shapes(*(tensor.shape[: tensor.ndim - own] for tensor, own in inputs))
    return [tensor[(None,) * (len(grid) + own - tensor.ndim)] for tensor, own in inputs], grid


def _stacked(runs: list[dict[Any, Tensor]]) -> dict[Any, Tensor]:
    """Join runs that may have taken different branches. NaN fills what one lacks."""
    stacked = {}
    for key in dict.fromkeys(key for run in runs for key in run):
        widest = max((run[key] for run in runs if key in run), key=Tensor.numel)
        parts = [run.get(key, widest[..., :0]).double() for run in runs]
        short = [widest.shape[-1] - part.shape[-1] for part in parts]
        stacked[key] = torch.stack(
            [
                torch.nn.functional.pad(part, (0, lack), value=torch.nan) if lack else part
                for part, lack in zip(parts, short, strict=True)
            ]
        )
    return stacked

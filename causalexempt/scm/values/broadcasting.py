"""Apply a function that was written for one run of a program to whole grids of people."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import _functorch

from causalexempt.work import progress

Results = dict[Any, Tensor]
# Takes people's tensors ``(plate_size, n)`` and then parameters, and gives ``(plate_size, m)``.
Run = Callable[..., Results]
# Applies a run to each plate, along the first axis of people's tensors.
Loop = Callable[[Run, Sequence[Tensor]], Results]
# Tensors, each with the number of trailing dimensions that are its own shape, and not the grid's.
Ranked = Sequence[tuple[Tensor, int]]

# A limit on memory: the people of all draws together, with the copies that fill their plates.
_MAX_CELLS = 2**22


def over_axes(function: Run, people: Sequence[Tensor], theta: Ranked) -> Results:
    """Apply a function of one person to a grid, with one ``vmap`` for each axis.

    Each ``vmap`` maps only the inputs that vary along its axis, so each operation is computed only
    over the axes that it depends on. ``people`` are ``(*axes, n)``.
    """
    tensors, grid = _aligned([*((tensor[..., None, :], 2) for tensor in people), *theta])
    for axis in reversed(range(len(grid))):
        if grid[axis] != 1:
            varying = [tensor.shape[axis] != 1 for tensor in tensors]
            function = partial(_vmap, function, grid[axis], varying)
    results = function(*(tensor.squeeze(tuple(range(len(grid)))) for tensor in tensors))
    return {key: result.reshape(*grid, result.shape[-1]) for key, result in results.items()}


def with_vmap(function: Run, plates: Sequence[Tensor]) -> Results:
    return _vmap(function, len(plates[0]), [True] * len(plates), *plates)


def _vmap(function: Run, length: int, varying: Sequence[bool], *tensors: Tensor) -> Results:
    """``torch.vmap`` over the first axis of those tensors that are ``varying``.

    These are the four private calls that it makes. Its own checks of nested containers take longer
    than most mechanisms do. Every test of a model fails if the calls change.
    """
    level = _functorch._vmap_increment_nesting(length, "different")
    try:
        batched = (
            _functorch._add_batch_dim(tensor, 0, level) if varies else tensor
            for tensor, varies in zip(tensors, varying, strict=True)
        )
        results = function(*batched)
        return {
            key: _functorch._remove_batch_dim(results[key], level, length, 0) for key in results
        }
    finally:
        _functorch._vmap_decrement_nesting()


def one_by_one(function: Run, plates: Sequence[Tensor]) -> Results:
    return stacked_runs([function(*plate) for plate in zip(*plates, strict=True)])


def in_plates(
    function: Run, people: Sequence[Tensor], theta: Ranked, plate_size: int, loop: Loop = with_vmap
) -> Results:
    """Apply a function of a plate of people to a grid. The inputs are as for ``over_axes``.

    The draws of the parameters go together, if ``vmap`` can run them.
    """
    tensors, grid = _aligned([*((tensor, 1) for tensor in people), *theta])
    shared = tensors[len(people) :]
    # The axes along which the parameters vary are moved to the front, and looped over.
    drawn = [axis for axis in range(len(grid)) if any(value.shape[axis] > 1 for value in shared)]
    front = tuple(range(len(drawn)))
    draws = [grid[axis] for axis in drawn]
    rest = np.delete(grid, drawn).tolist()
    count = prod(rest)
    # The last plate is filled up with copies of the last person.
    members = torch.arange(count + -count % plate_size).clamp(max=count - 1).view(-1, plate_size)

    def by_draw(tensor: Tensor, varies: bool) -> Tensor:
        """``(draw, ...)``, with only one draw unless it varies."""
        tensor = tensor.movedim(drawn, front)
        if varies:
            tensor = tensor.expand(*draws, *tensor.shape[len(draws) :])
        return tensor[None].flatten(0, len(draws))

    varying = [any(tensor.shape[axis] > 1 for axis in drawn) for tensor in tensors[: len(people)]]
    tables = [
        by_draw(tensor, varies).expand(-1, *rest, -1).unsqueeze(1).flatten(1, -2)
        for tensor, varies in zip(tensors, varying, strict=False)
    ]
    values = [by_draw(value, True)[(slice(None),) + (0,) * len(rest)] for value in shared]

    def in_all_draws(*plate: Tensor) -> Results:
        inputs = (rows if varies else rows[0] for rows, varies in zip(plate, varying, strict=True))
        return _vmap(function, prod(draws), varying + [True] * len(values), *inputs, *values)

    def in_draw(index: int) -> Results:
        theta_at = [value[index] for value in values]
        plates = [rows[index % len(rows)][members] for rows in tables]
        return loop(lambda *plate: function(*plate, *theta_at), plates)

    runs = {}
    # Any other loop is for a program whose sites vmap cannot batch.
    can_vary = loop is with_vmap and prod(draws) * members.numel() <= _MAX_CELLS
    if drawn and (can_vary or not any(varying)):
        # A program that branches on a parameter, or passes one to NumPy, fails here.
        with suppress(Exception):
            runs = loop(in_all_draws, [rows[:, members].transpose(0, 1) for rows in tables])
            runs = {key: result.double().transpose(0, 1) for key, result in runs.items()}
    runs = runs or stacked_runs(list(map(in_draw, range(prod(draws)))))

    results = {}
    for key, result in runs.items():
        everyone = result.flatten(1, 2)[:, :count]
        results[key] = everyone.reshape(*draws, *rest, result.shape[-1]).movedim(front, drawn)
    return results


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
    leading = (
        array.shape[: array.ndim - rank] for group in inputs for array, rank in group.values()
    )
    grid = np.broadcast_shapes(shape, *leading)
    lengths = [max(length, 1) for length in grid]
    steps = lengths.copy()
    while prod(steps) > size:
        # Halving the longest axis repeats the least work on the others.
        steps[np.argmax(steps)] = (max(steps) + 1) // 2
    cuts = (
        [slice(start, start + step) for start in range(0, length, step)]
        for length, step in zip(lengths, steps, strict=True)
    )
    chunks = list(product(*cuts))
    results = {}
    with progress("Running the model", len(chunks)) as advance, torch.no_grad():
        for chunk in chunks:
            pieces = ({key: _piece(*group[key], chunk) for key in group} for group in inputs)
            for key, tensor in work(*pieces).items():
                whole = (*grid, tensor.shape[-1])
                if len(chunks) == 1:
                    results[key] = np.broadcast_to(tensor.double().numpy(), whole)
                    continue
                if key not in results:
                    results[key] = np.empty(whole)
                results[key][chunk] = tensor.numpy()
            advance(1)
    return results


def _piece(array: np.ndarray, rank: int, chunk: Sequence[slice]) -> Tensor:
    """The array's share of a chunk. For nobody at all, it is one row of zeros."""
    axes = array.ndim - rank
    if 0 in array.shape[:axes]:
        return torch.zeros(array.shape[axes:], dtype=torch.float64)
    along = zip(chunk[len(chunk) - axes :], array.shape, array.strides, strict=False)
    cuts = (cut if length > 1 and stride else slice(1) for cut, length, stride in along)
    return torch.from_numpy(np.require(array[*cuts, ...], np.float64, ["W", "C"]))


def _aligned(inputs: Ranked) -> tuple[list[Tensor], tuple[int, ...]]:
    """The tensors with as many leading axes each, and the grid that those span."""
    axes = max(tensor.ndim - rank for tensor, rank in inputs)
    tensors = [tensor[(None,) * (axes + rank - tensor.ndim)] for tensor, rank in inputs]
    return tensors, tuple(map(max, zip(*(tensor.shape[:axes] for tensor in tensors), strict=True)))


def stacked_runs(runs: list[Results]) -> Results:
    """Join runs that may have taken different branches. NaN fills what one lacks."""
    stacked = {}
    for key in dict.fromkeys(key for run in runs for key in run):
        widest = max((run[key] for run in runs if key in run), key=Tensor.numel)
        parts = []
        for run in runs:
            part = run.get(key, widest[..., :0]).double()
            if lack := widest.shape[-1] - part.shape[-1]:
                part = torch.nn.functional.pad(part, (0, lack), value=torch.nan)
            parts.append(part)
        stacked[key] = torch.stack(parts)
    return stacked

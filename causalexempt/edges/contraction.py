"""Sums of products of tables, one variable at a time, so that no joint table is ever built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from math import prod

import opt_einsum
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError

Scope = tuple[str, ...]
Factor = tuple[Scope, Tensor]

MAX_CELLS = 2**24
# No table has this many axes, so the order among such variables does not matter.
_MANY_NEIGHBOURS = 32


def contract(factors: Iterable[Factor], keep: Scope = ()) -> Tensor:
    """Multiply the factors, and sum out all but ``keep``. Gradients flow through it."""
    pool = dict(enumerate(factors))
    shapes = tuple((scope, tuple(table.shape)) for scope, table in pool.values())
    for number, (used, scope) in enumerate(_steps(shapes, keep), len(pool)):
        pool[number] = scope, _product([pool.pop(index) for index in used], scope)
    return _product(list(pool.values()), keep)


def _product(factors: Sequence[Factor], keep: Scope) -> Tensor:
    scalars = [table for scope, table in factors if not scope]
    weight = torch.stack(scalars).prod() if scalars else 1.0
    operands = [part for scope, table in factors if scope for part in (table, scope)]
    if not operands:
        return torch.as_tensor(weight)
    return weight * opt_einsum.contract(*operands, keep, optimize="greedy", backend="torch")


@lru_cache(maxsize=16)
def _steps(
    shapes: tuple[tuple[Scope, tuple[int, ...]], ...], keep: Scope
) -> list[tuple[list[int], Scope]]:
    """The factors that each step merges, and its scope. Each sums out what links the fewest."""
    sizes = {name: size for scope, shape in shapes for name, size in zip(scope, shape, strict=True)}
    holders: dict[str, set[int]] = {name: set() for name in sizes}
    linked: dict[str, set[str]] = {name: set() for name in sizes}
    for index, (scope, _) in enumerate(shapes):
        for name in scope:
            holders[name].add(index)
            linked[name].update(set(scope) - {name})

    def cost(name: str) -> tuple[int, int]:
        if len(linked[name]) > _MANY_NEIGHBOURS:
            return len(linked[name]) ** 2, 0
        new = sum(b not in linked[a] for a, b in combinations(linked[name], 2))
        return new, prod(sizes[other] for other in linked[name])

    costs = {name: cost(name) for name in sizes if name not in keep}
    steps: list[tuple[list[int], Scope]] = []
    while costs:
        name = min(costs, key=costs.__getitem__)
        del costs[name]
        scope, used = tuple(sorted(linked[name])), holders[name]
        if prod(sizes[other] for other in (name, *scope)) > MAX_CELLS:
            raise CausalExemptError(
                f"The graph is too densely connected around {name!r}: exact inference would need "
                f"a table of over {MAX_CELLS:,} cells. Remove edges, or merge levels."
            )
        for other in scope:
            holders[other] = holders[other] - used | {len(shapes) + len(steps)}
            linked[other] |= set(scope)
            linked[other] -= {other, name}
        costs |= {other: cost(other) for other in scope if other in costs}
        steps.append((sorted(used), scope))
    return steps

"""Sums of products of tables, two tables at a time, so that no joint table is ever built."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import chain

import opt_einsum
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError, quoted

Scope = tuple[str, ...]
Factor = tuple[Scope, Tensor]
NodeTables = Mapping[str, Tensor]

# A limit on memory.
_MAX_CELLS = 2**24


def contract(factors: Iterable[Factor], keep: Scope = ()) -> Tensor:
    """Multiply the factors, and sum out all but ``keep``. Gradients flow through it."""
    scopes, tables = zip(*factors, strict=True)
    return _expression(scopes, tuple(table.shape for table in tables), keep)(*tables)


@lru_cache(maxsize=16)
def _expression(
    scopes: tuple[Scope, ...], shapes: tuple[torch.Size, ...], keep: Scope
) -> Callable[..., Tensor]:
    names = dict.fromkeys(chain(*scopes))
    symbols = {name: opt_einsum.get_symbol(place) for place, name in enumerate(names)}
    *inputs, output = ("".join(symbols[name] for name in scope) for scope in (*scopes, keep))
    equation = f"{','.join(inputs)}->{output}"
    path, plan = opt_einsum.contract_path(equation, *shapes, shapes=True, optimize="greedy")
    if max(plan.size_list) > _MAX_CELLS:
        _, _, widest, *_ = plan.contraction_list[plan.size_list.index(max(plan.size_list))]
        raise CausalExemptError(
            "The graph is too densely connected around "
            f"{quoted(name for name in names if symbols[name] in widest)}: exact inference would "
            f"need a table of over {_MAX_CELLS:,} cells. Remove edges, or merge levels."
        )
    return opt_einsum.contract_expression(equation, *shapes, optimize=path)


def with_gradient(
    function: Callable[[NodeTables], Tensor], tables: NodeTables
) -> tuple[float, NodeTables]:
    """A function of some tables, and its slope in each."""
    value, slopes = torch.autograd.functional.vjp(
        lambda *leaves: function(dict(zip(tables, leaves, strict=True))), tuple(tables.values())
    )
    return value.item(), dict(zip(tables, slopes, strict=True))

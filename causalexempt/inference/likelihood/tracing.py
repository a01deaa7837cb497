"""Record a tensor function once, and replay only the part that depends on its arguments.

Running a Pyro program costs milliseconds of Python. Its recording costs microseconds, and what
depends only on the data, such as a design matrix, is computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

Function = Callable[..., Sequence[Tensor]]


def recorded(function: Function, example: Sequence[Tensor], other: Sequence[Tensor]) -> Function:
    """A faster ``function``, if its recording on ``example`` is right on ``other``."""
    expected = function(*other)
    try:
        module = make_fx(lambda *args: function(*args), _error_on_data_dependent_ops=False)(
            *example
        )
        if any(_mutates(node) for node in module.graph.nodes):
            module = make_fx(torch.func.functionalize(module))(*example)
        replay = _folded(module, example)
        found = replay(*other)
    except Exception:  # Users' programs may do what no recording can. They still run as they are.
        return function
    same = (
        torch.allclose(a, b, rtol=1e-8, atol=1e-8, equal_nan=True)
        for a, b in zip(found, expected, strict=True)
    )
    return replay if all(same) else function


def _mutates(node: fx.Node) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def _folded(module: fx.GraphModule, example: Sequence[Tensor]) -> Function:
    graph = module.graph
    graph.eliminate_dead_code()
    interpreter, constants = fx.Interpreter(module), dict[fx.Node, Any]()
    interpreter.env = constants
    for node in graph.nodes:
        inner = node.op not in ("placeholder", "output")
        if inner and all(source in constants for source in node.all_input_nodes):
            constants[node] = interpreter.run_node(node)
    for index, (node, value) in enumerate(constants.items()):
        if node.op != "get_attr" and any(user not in constants for user in node.users):
            module.register_buffer(f"constant{index}", value.detach())
            with graph.inserting_before(node):
                node.replace_all_uses_with(graph.get_attr(f"constant{index}"))
    graph.eliminate_dead_code()
    module.recompile()
    forward = module.forward

    def replay(*args: Tensor) -> Sequence[Tensor]:
        with torch.inference_mode():
            return forward(*args)  # type: ignore[no-any-return]

    return replay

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

aten = torch.ops.aten
# Each keeps the order of the elements, so it is only a change of shape if it keeps their number.
_RESHAPING = {
    *(aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze, aten.expand),
    *(aten.select, aten.select_backward, aten.clone, aten.alias, aten.detach, aten._to_copy),
}
_READS = {aten._local_scalar_dense, aten.is_nonzero, aten.equal, aten.nonzero}


def recorded(function: Function, example: Sequence[Tensor], other: Sequence[Tensor]) -> Function:
    """A faster ``function``, if its recording on ``example`` is right on ``other``."""
    expected = function(*other)
    try:
        module = _record(function, example)
        varying = _varying(module.graph)
        # An `if` on a parameter would be recorded as the one branch that the example took.
        if any(_operator(node) in _READS for node in varying):
            return function
        if any(_mutates(node) for node in module.graph.nodes):
            module = _record(torch.func.functionalize(module), example)
        replay = _simplified(module, example)
        found = replay(*other)
    except Exception:  # Users' programs may do what no recording can. They still run as they are.
        return function
    same = (
        torch.allclose(a, b, rtol=1e-8, atol=1e-8, equal_nan=True)
        for a, b in zip(found, expected, strict=True)
    )
    return replay if all(same) else function


def _record(function: Function, example: Sequence[Tensor]) -> fx.GraphModule:
    from torch._guards import TracingContext, tracing
    from torch._subclasses import FakeTensorMode

    # Without a mode to share, torch makes one for each operation, and walks the stack to do so.
    with tracing(TracingContext(FakeTensorMode(allow_fallback_kernels=True))):
        return make_fx(lambda *args: function(*args), _error_on_data_dependent_ops=False)(*example)


def _operator(node: fx.Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _mutates(node: fx.Node) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def _varying(graph: fx.Graph) -> set[fx.Node]:
    found: set[fx.Node] = set()
    for node in graph.nodes:
        if node.op == "placeholder" or not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _simplified(module: fx.GraphModule, example: Sequence[Tensor]) -> Function:
    """Compute constants now, do repeated steps once, and merge runs of changes of shape."""
    graph = module.graph
    graph.eliminate_dead_code()
    interpreter, varying = fx.Interpreter(module, garbage_collect_values=False), _varying(graph)
    interpreter.run(*example)
    values, met = interpreter.env, dict[str, fx.Node]()
    for index, node in enumerate(list(graph.nodes)):
        if node.op != "call_function":
            continue
        if node not in varying:
            if any(user in varying or user.op == "output" for user in node.users):
                module.register_buffer(f"constant{index}", values[node].detach())
                with graph.inserting_before(node):
                    values[constant := graph.get_attr(f"constant{index}")] = values[node]
                node.replace_all_uses_with(constant)
            continue
        if _only_reshapes(node, values):
            source = node.all_input_nodes[0]
            source = source.all_input_nodes[0] if _operator(source) is aten.reshape else source
            if values[source].shape == values[node].shape:
                node.replace_all_uses_with(source)
                continue
            node.target, node.kwargs = aten.reshape.default, {}
            node.args = (source, list(values[node].shape))
        first = met.setdefault(repr((node.target, node.args, node.kwargs)), node)
        if first is not node:
            node.replace_all_uses_with(first)
    graph.eliminate_dead_code()
    module.recompile()
    forward = module.forward

    def replay(*args: Tensor) -> Sequence[Tensor]:
        with torch.inference_mode():
            return forward(*args)

    return replay


def _only_reshapes(node: fx.Node, values: dict[fx.Node, Any]) -> bool:
    if _operator(node) not in _RESHAPING:
        return False
    before, after = values[node.all_input_nodes[0]], values[node]
    return bool(before.numel() == after.numel() and before.dtype == after.dtype)

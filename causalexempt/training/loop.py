"""A network, and the loop that trains it."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from causalexempt.errors import CausalExemptError, check_whole
from causalexempt.generators import borrowed_generators
from causalexempt.progress import progress
from causalexempt.training.objectives import Objective
from causalexempt.training.targets import Target

# A penalty comes in over this period of training. A correlation ignores scale, so from the start
# it would hold the network to its random first direction. And of the counterfactual penalty's two
# bounds, the one to descend is that which is smaller for an accurate model.
_RAMP = (0.1, 0.4)
# Autograd's names for the steps of a network.
_RESHAPING = re.compile("(Unsafe)?View|Reshape|Squeeze|Unsqueeze|Select|Slice|Clone|ToCopy")
_ONE_SIGNED = re.compile("((?:Log)?(?:Sigmoid|Softmax)|Hardsigmoid|Relu|Softplus|Exp)Backward")


def usable_device(device: Any) -> torch.device:
    try:
        return torch.empty(1, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise CausalExemptError(f"device={device!r} cannot be used here: {cause}") from None


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Initial weights and dropout draw from global generators, so those are borrowed."""
    others = [] if device.type == "cpu" else [device]
    with (
        borrowed_generators(seed),
        torch.random.fork_rng(others, enabled=bool(others), device_type=device.type),
        torch.enable_grad(),
    ):
        if others:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Threads sum in another order, and training magnifies the difference."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def build_network(network: Any, dropout: float, width: int, outputs: int) -> nn.Module:
    """From hidden layers' sizes, a module to copy, or a function of the number of inputs."""
    if isinstance(network, nn.Module):
        return copy.deepcopy(network)
    if callable(network):
        if not isinstance(made := network(width), nn.Module):
            raise CausalExemptError(f"network returned {type(made).__name__}, not a torch module.")
        return made
    hidden = network if isinstance(network, Sequence) else [network]
    sizes = [width, *(check_whole(size, "A layer of network", 1, 2**14) for size in hidden)]
    layers: list[nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [nn.Linear(before, after, dtype=torch.float32), nn.ReLU()]
        layers += [nn.Dropout(dropout)] if dropout else []
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs, dtype=torch.float32))


def check_network(network: nn.Module, inputs: Tensor, outputs: int) -> None:
    try:
        logits = network.eval()(inputs[[0, -1]])
    except RuntimeError as error:
        raise CausalExemptError(
            f"network fails on the {inputs.shape[1]} encoded columns: {error}"
        ) from error
    shape = tuple(getattr(logits, "shape", ()))
    if shape != (2, outputs) and (shape, outputs) != ((2,), 1):
        wanted = "one logit" if outputs == 1 else f"{outputs} logits, one for each class,"
        raise CausalExemptError(f"network must return {wanted} a row, and gave {shape} for two.")
    step = logits.grad_fn
    while step is not None and _RESHAPING.match(step.name()):
        step = step.next_functions[0][0]
    if step is not None and (found := _ONE_SIGNED.match(step.name())):
        raise CausalExemptError(
            f"network ends in {found[1]}, whose output has one sign. It must return a logit or a "
            "standardised number: leave out that last step."
        )


def train(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    inputs: Tensor,
    target: Target,
    *,
    objective: Objective | None,
    strength: float,
    epochs: int,
    batch_size: int,
) -> list[float]:
    """Minimise the target's loss plus the penalty. Return the mean loss of each epoch."""
    batches = max(round(len(inputs) / batch_size), 1)
    steps, losses = epochs * batches, []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    network.train()
    with progress("Training", epochs) as advance:
        for _ in range(epochs):
            total = inputs.new_zeros(())
            # Batches of equal size, since a correlation in a small remainder is mostly chance.
            for rows in torch.randperm(len(inputs)).to(inputs.device).tensor_split(batches):
                logits = network(inputs[rows]).reshape(len(rows), -1).squeeze(1)
                loss = target.loss(logits, target.labels[rows])
                done = schedule.last_epoch / steps
                if objective is not None and done > _RAMP[0]:
                    weight = float(np.interp(done, _RAMP, (0, 1)))
                    loss = loss + strength * (weight * objective(network, logits, rows, done))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                total += loss.detach()
            losses.append(float(total) / batches)
            if not math.isfinite(losses[-1]):
                raise CausalExemptError("Training diverged. Lower learning_rate or strength.")
            advance(1)
    return losses

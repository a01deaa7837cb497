"""What a network's output means for each kind of label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Target:
    """The labels, and how a network's ``width`` outputs are compared with them.

    Attributes
    ----------
    loss
        The negative log-likelihood of labels under outputs, in nats.
    scores
        From outputs to what the observational penalties measure.
    """

    labels: Tensor
    width: int
    loss: Callable[[Tensor, Tensor], Tensor]
    scores: Callable[[Tensor], Tensor]
    is_amount: bool = False


def of_classes(codes: np.ndarray, count: int, device: torch.device) -> Target:
    """Two classes have one logit, and more have one each."""
    if count == 2:
        labels = torch.tensor(codes, dtype=torch.float32, device=device)
        return Target(labels, 1, nn.functional.binary_cross_entropy_with_logits, torch.sigmoid)
    labels = torch.tensor(codes, dtype=torch.long, device=device)
    return Target(labels, count, nn.functional.cross_entropy, nn.Softmax(dim=1))


def of_amounts(standardised: np.ndarray, device: torch.device) -> Target:
    labels = torch.tensor(standardised, dtype=torch.float32, device=device)
    return Target(labels, 1, _half_squared_error, nn.Identity(), is_amount=True)


def _half_squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.mse_loss(outputs, labels) / 2

"""The row of a table that a person is, which is the one latent behind all of their inputs."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.special import ndtr

from causalexempt.scm.couplings.base import Coupling

#: The name of its site.
ROW = "(inputs)"
# Past this many rows, listing them for every setting of the other latents is slower than sampling.
_MAX_LISTED = 2**10


class Row(dist.TorchDistribution):
    """A row number, with the share of people up to and including each row in ``running``."""

    arg_constraints: Any = {}  # noqa: RUF012
    support = dist.constraints.nonnegative_integer

    def __init__(self, running: Tensor, people: int) -> None:
        self.running = running
        super().__init__(torch.Size([people]), validate_args=False)


class RowCoupling(Coupling):
    """The inverse CDF, in time that does not grow with the number of rows. It is never observed."""

    discrete, invertible = True, False

    def __init__(self, fn: Row) -> None:
        super().__init__(fn)
        self.finite = len(fn.running) <= _MAX_LISTED

    def forward(self, noise: Tensor) -> Tensor:
        return torch.searchsorted(self.fn.running[:-1], ndtr(noise[..., 0]).contiguous())

    def steps(self) -> Tensor:
        return self.fn.running[:-1].expand(*self.components, -1)

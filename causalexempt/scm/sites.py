"""What a program is made of: its sites, and the latents that their noise gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import prod

import numpy as np
import torch


@dataclass(frozen=True)
class Latent:
    """One independent source of noise. It owns some rows of the noise matrix."""

    name: str
    site: str
    rows: range


@dataclass(frozen=True)
class Site:
    """A variable that each person has.

    Attributes
    ----------
    shape
        For one person, without axes of length 1.
    finite
        Whether cutting its noise into finitely many stretches fixes its value.
    nominal
        Whether it is drawn from three or more levels that have no order.
    explainable
        Whether its own noise can be worked out from its value and its parents.
    cdf_values
        Its law's way to read the steps that many people met.
    """

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    latents: tuple[Latent, ...]
    family: str
    discrete: bool
    finite: bool
    nominal: bool
    explainable: bool
    levels: int | None
    cdf_values: Callable[[np.ndarray], np.ndarray]
    plates: tuple[str, ...]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def rows(self) -> slice:
        """The rows of the noise matrix that drive this site."""
        if not self.latents:
            return slice(0, 0)
        return slice(self.latents[0].rows.start, self.latents[-1].rows.stop)

    @property
    def columns(self) -> list[str]:
        return component_names(self.name, self.shape)


def component_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """``u`` for a scalar, and ``u[0]``, ``u[1]``, ... or ``u[0,0]``, ... for an array."""
    if not shape:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(*shape)]


def noise_rows(latents: Iterable[Latent]) -> list[int]:
    return [row for latent in latents for row in latent.rows]

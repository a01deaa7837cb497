"""What a model is made of: its sites, the latents that their noise gives, and their ancestry."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor

# A site's name, and the position of one of its components.
Column = tuple[str, int]
# Each site's values ``(*axes, component)``. NaN marks what is unknown, or left alone.
Values = dict[str, np.ndarray]

#: The site that says which row of a program's inputs a person is. It is behind all of the inputs.
ROW = "(inputs)"
#: How the name of a site begins, if it holds the draw from a distribution in ``do``.
DRAWN = "(drawn) "


@dataclass(frozen=True)
class Latent:
    """One independent source of noise. It owns some rows of the noise matrix."""

    name: str
    site: str
    rows: range


@dataclass(frozen=True)
class SiteLayout:
    """Between a program's own shape for a site and ours, which is ``(person, component)``.

    Attributes
    ----------
    plate_size
        How many people one run of the program describes.
    axis
        Which axis of the program's shape is people, if there are several.
    """

    plate_size: int = 1
    axis: int | None = None

    def one_person(self, shape: Iterable[int]) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(shape) if axis != self.axis)

    def flatten(self, value: Tensor) -> Tensor:
        if self.axis is not None:
            return value.movedim(self.axis, 0).reshape(self.plate_size, -1)
        flat = value.reshape(1, -1)
        if self.plate_size == 1:
            return flat
        return flat.expand(self.plate_size, -1)

    def unflatten(self, flat: Tensor, shape: tuple[int, ...]) -> Tensor:
        if self.plate_size == 1:
            return flat.reshape(shape)
        people = flat.expand(self.plate_size, -1).reshape(-1, *self.one_person(shape))
        return people.movedim(0, self.axis or 0)


@dataclass(frozen=True)
class Site:
    """A variable that each person has.

    Attributes
    ----------
    shape
        For one person, without axes of length 1.
    finite
        Whether cutting its noise into finitely many intervals fixes its value.
    nominal
        Whether it is drawn from three or more levels that have no order.
    invertible
        Whether its own noise can be worked out from its value and its parents.
    mixed
        Whether it is continuous but for a few values that have a mass.
    parts
        How many latents draw some of its components together, as a MultivariateNormal's do.
    cdf_values
        Turns the ``steps`` of its coupling, over many people, into the CDF values that they met.
    program_shape, layout
        Its shape inside the program, and how that maps to ours.
    has_density
        Whether it has a density that does not rest on an inverse, as a folded normal does.
    least_whole
        For a continuous site that tables hold in whole numbers, the least that they may hold.
    limits
        For a graph's column, the least and the most that its kind allows.
    """

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    latents: tuple[Latent, ...]
    family: str
    discrete: bool
    finite: bool
    nominal: bool
    invertible: bool
    levels: int | None
    cdf_values: Callable[[np.ndarray], np.ndarray]
    plates: tuple[str, ...]
    program_shape: torch.Size
    layout: SiteLayout
    mixed: bool = False
    parts: int = 1
    has_density: bool = False
    least_whole: float | None = None
    limits: tuple[float, float] = (-np.inf, np.inf)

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

    @property
    def components(self) -> list[Column]:
        return [(self.name, index) for index in range(self.size)]

    @property
    def span(self) -> int:
        """How many of its components are drawn together, and have one density."""
        return self.size * self.parts // len(self.latents) if self.latents else 1

    def latents_at(self, index: int) -> tuple[Latent, ...]:
        """Those that draw this component, and the others of its span."""
        start = index // self.span * self.parts
        return self.latents[start : start + self.parts]


def component_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """``u`` for a scalar, and ``u[0]``, ``u[1]``, ... or ``u[0,0]``, ... for an array."""
    if not shape:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]


def noise_rows(latents: Iterable[Latent]) -> list[int]:
    return [row for latent in latents for row in latent.rows]


def split_by_site(sites: Mapping[str, Site], rows: np.ndarray) -> Values:
    """Each site's values, from ``rows`` that hold all their components side by side."""
    ends = np.cumsum([site.size for site in sites.values()])
    return dict(zip(sites, np.split(rows, ends[:-1], axis=-1), strict=True))


def take(values: Values, people: Any) -> Values:
    return {name: value[people] for name, value in values.items()}


def count_draws(theta: Values) -> int:
    """How many draws of the parameters lie along the first axis. With none, the model is one."""
    return max(map(len, theta.values()), default=1)


def only(values: Values, columns: Collection[Column]) -> Values:
    """The intervention that sets these columns to these values, and nothing else."""
    return {
        name: np.where([(name, i) in columns for i in range(value.shape[-1])], value, np.nan)
        for name, value in values.items()
        if any(site == name for site, _ in columns)
    }


def with_ancestors(graph: nx.DiGraph, sites: Collection[str]) -> set[str]:
    """The sites and all of their ancestors."""
    return set(sites).union(*(nx.ancestors(graph, name) for name in sites))


def descendants(graph: nx.DiGraph, sites: Collection[str]) -> set[str]:
    """The sites that descend from any of these."""
    return set().union(*(nx.descendants(graph, name) for name in sites))


def without(graph: nx.DiGraph, sites: Collection[str]) -> nx.DiGraph:
    """A view of the graph in which every path through these sites is blocked."""
    return graph.subgraph(set(graph) - set(sites))

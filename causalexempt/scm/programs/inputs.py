"""A program's arguments as sites: each person is a row of a table, and inputs are its cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.overrides import TorchFunctionMode

from causalexempt.estimates.intervals import LEVEL
from causalexempt.scm.couplings.rows import ROW, Row
from causalexempt.scm.values.precision import swapped

# A function's name, and how many calls of it came before.
Statistic = tuple[str, int]

_REDUCTIONS = {"mean", "std", "var", "sum", "max", "min", "amax", "amin", "median", "quantile"}
_REDUCTIONS |= {"nanmean", "std_mean", "var_mean", "aminmax", "norm", "unique", "bincount"}


@dataclass(frozen=True)
class ProgramInputs:
    """How a program is called on a table.

    Attributes
    ----------
    arguments
        The site behind each argument that is a column, or the sites behind one that is a matrix.
    dtypes
        How the program takes each of those sites.
    outcomes, required
        The site that observes each other argument, and which of those arguments have no default.
    transformed
        Sites that observe some function of the argument of their name.
    table, counts
        Each site's value in the distinct rows, and how many people each row is.
    size
        How many people one run of the program describes.
    axes
        For each site that people have, the axis along which they lie. Other sites are parameters.
    statistics
        What the program computes from whole columns, such as a mean, at the table's own values.
    """

    arguments: Mapping[str, str | tuple[str, ...]]
    dtypes: Mapping[str, torch.dtype]
    outcomes: Mapping[str, str] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    transformed: tuple[str, ...] = ()
    table: Mapping[str, Tensor] = field(default_factory=dict)
    counts: Tensor = field(default_factory=lambda: torch.ones(1))
    size: int = 1
    axes: Mapping[str, int] = field(default_factory=dict)
    statistics: Mapping[Statistic, Any] = field(default_factory=dict)

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(self.dtypes)

    @cached_property
    def running(self) -> Tensor:
        return self.counts.cumsum(0) / self.counts.sum()

    def are_associated(self, first: str, second: str) -> bool:
        """By a chi-squared test of two inputs, each in up to ten bands."""
        from scipy.stats import chi2_contingency

        table = pd.crosstab(*map(self._bands, (first, second)), self.counts.numpy(), aggfunc="sum")
        return bool(chi2_contingency(table.fillna(0)).pvalue <= LEVEL)

    def _bands(self, name: str) -> np.ndarray:
        values, codes = np.unique(self.table[name].numpy(), return_inverse=True)
        return codes * min(len(values), 10) // len(values)

    def run(self, program: Callable[..., Any]) -> None:
        """Run the program on people who are drawn from the table."""
        row = pyro.sample(ROW, Row(self.running, self.size))
        self.call(
            program, {name: pyro.deterministic(name, own[row]) for name, own in self.table.items()}
        )

    def arguments_for(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The program's arguments. An outcome is NaN, since a site gives it its value."""
        people = len(values[self.sites[0]])
        return {
            name: values[own] if isinstance(own, str) else torch.stack([values[n] for n in own], -1)
            for name, own in self.arguments.items()
        } | {name: torch.full((people,), torch.nan) for name in self.required}

    def call(
        self,
        program: Callable[..., Any],
        values: Mapping[str, Tensor],
        data: Mapping[str, Tensor] | None = None,
    ) -> dict[Statistic, tuple[Tensor, Any]]:
        """Call the program on these inputs, and on any outcomes in ``data``.

        It returns the argument and the result of each reduction, such as a mean, that the program
        made.
        """
        given = self.arguments_for(
            {name: values[name].to(own) for name, own in self.dtypes.items()}
        )
        given |= data or {}
        mode = _Columns(self.statistics)
        observed = {site: given[name] for name, site in self.outcomes.items() if name in given}
        with _Observations(mode, observed), mode:
            program(**given)
        return mode.met


class _Columns(TorchFunctionMode):
    """Gives a column's statistics their values in the table, however few people a run has."""

    def __init__(self, statistics: Mapping[Statistic, Any]) -> None:
        super().__init__()
        self.statistics, self.paused, self.calls = statistics, False, Counter[str]()
        self.swaps: dict[int, Tensor] = {}
        self.met: dict[Statistic, tuple[Tensor, Any]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = swapped(args, self.swaps), kwargs or {}
        if self.paused or not args or (name := getattr(func, "__name__", "")) not in _REDUCTIONS:
            return func(*args, **kwargs)
        key = name, self.calls[name]
        self.calls[name] += 1
        found = self.statistics[key] if key in self.statistics else func(*args, **kwargs)
        self.met[key] = args[0], found
        return found


class _Observations(Messenger):
    """Once a site has observed an argument, later uses of that argument get the site's value."""

    def __init__(self, mode: _Columns, observed: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.mode, self.observed = mode, observed

    def _process_message(self, msg: Any) -> None:
        self.mode.paused = True

    def _postprocess_message(self, msg: Any) -> None:
        if (argument := self.observed.get(msg["name"])) is not None:
            value = msg["value"]
            if value.numel() == argument.numel():
                self.mode.swaps[id(argument)] = value.reshape(argument.shape)
        self.mode.paused = False

"""A program's arguments as sites: each person is a row of a table, and inputs are its cells.

Dry runs on the whole table, as Pyro would make them, show how to run the program on one row.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyro
import scipy
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.overrides import TorchFunctionMode

from causalexempt.errors import CausalExemptError
from causalexempt.estimates.intervals import LEVEL
from causalexempt.generators import borrowed_generators
from causalexempt.scm.couplings.families import TableRow
from causalexempt.scm.programs.execution import ParamHandler, PyroProgram, moderate_value
from causalexempt.scm.values.isolation import InvalidWorldError, guarded
from causalexempt.scm.values.precision import Float64, swapped
from causalexempt.scm.values.rounding import row_codes
from causalexempt.scm.values.sites import ROW, Values, take
from causalexempt.tables.columns import in_rows

Tensors = dict[str, Tensor]
# Something about each reduction, such as a mean, by its name and how many calls of it came before.
Reductions = dict[tuple[str, int], Any]

_REDUCTIONS = {"mean", "std", "var", "sum", "max", "min", "amax", "amin", "median", "quantile"}
_REDUCTIONS |= {"nanmean", "std_mean", "var_mean", "aminmax", "norm", "unique", "bincount"}
# Limits on work: the most people that counted rows are written out to, and the rows run alone.
_MOST_REPEATED = 2**22
_ROWS_CHECKED = 3


@dataclass(frozen=True)
class ProgramInputs:
    """How a program is called on a table.

    Attributes
    ----------
    arguments
        The sites behind each argument that is a matrix. A column has none, and is its own site.
    dtypes
        How the program takes each site.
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

    arguments: dict[str, list[str]]
    dtypes: dict[str, torch.dtype]
    outcomes: dict[str, str] = field(default_factory=dict)
    required: Collection[str] = ()
    transformed: Collection[str] = ()
    table: Tensors = field(default_factory=dict)
    counts: Tensor = field(default_factory=Tensor)
    size: int = 1
    axes: dict[str, int] = field(default_factory=dict)
    statistics: Reductions = field(default_factory=dict)

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(self.dtypes)

    @cached_property
    def cdf(self) -> Tensor:
        return self.counts.cumsum(0) / self.counts.sum()

    def are_associated(self, first: str, second: str) -> bool:
        """By a chi-squared test of two inputs, each in up to ten bands."""
        bands = []
        for name in (first, second):
            values, codes = np.unique(self.table[name].numpy(), return_inverse=True)
            bands.append(codes * min(len(values), 10) // len(values))
        table = pd.crosstab(*bands, self.counts.numpy(), aggfunc="sum").fillna(0)
        return bool(scipy.stats.chi2_contingency(table).pvalue <= LEVEL)

    def is_made_from(self, name: str, source: str) -> bool:
        """Whether at each value of ``source`` it is a constant, or a multiple of a third input."""
        column = self.table[name].double().numpy()
        codes = pd.factorize(self.table[source].numpy())[0]
        if not 0 < codes.max() < len(codes) / 2:
            return False
        others = [self.table[site].double().numpy() for site in self.sites if site != name]
        for other in (np.ones(len(column)), *others):
            slopes = np.bincount(codes, column * other) / np.bincount(codes, other**2).clip(1e-300)
            # This allows for a product in single precision.
            is_multiple = np.allclose(column, slopes[codes] * other, rtol=1e-5, atol=0)
            if is_multiple and not np.allclose(slopes, slopes[0]):
                return True
        return False

    def run(self, program: PyroProgram) -> None:
        """Run the program on people who are drawn from the table."""
        row = pyro.sample(ROW, TableRow(self.cdf, self.size))
        cells = {name: pyro.deterministic(name, column[row]) for name, column in self.table.items()}
        self.call(program, cells, {})

    def arguments_for(self, values: Tensors) -> Tensors:
        """The program's arguments. An outcome is NaN, since a site gives it its value."""
        people = len(values[self.sites[0]])
        arguments = {name: torch.full((people,), torch.nan) for name in self.required}
        for name, sites in self.arguments.items():
            if sites:
                arguments[name] = torch.stack([values[site] for site in sites], -1)
            else:
                arguments[name] = values[name]
        return arguments

    def call(self, program: PyroProgram, values: Tensors, outcomes: Tensors) -> Reductions:
        """Call the program on these inputs, and on any outcomes by argument.

        It returns the argument and the result of each reduction that the program computed.
        """
        typed = {name: values[name].to(dtype) for name, dtype in self.dtypes.items()}
        arguments = self.arguments_for(typed) | outcomes
        mode = _TableStatistics(self.statistics)
        observed = {
            site: arguments[name] for name, site in self.outcomes.items() if name in arguments
        }
        with _OutcomeHandler(mode, observed), mode:
            program.call(**arguments)
        return mode.reductions


class _TableStatistics(TorchFunctionMode):
    """Gives a column's statistics their values in the table, however few people a run has."""

    def __init__(self, statistics: Reductions) -> None:
        super().__init__()
        self.statistics = statistics
        self.paused = False
        self.calls = Counter[str]()
        self.swaps: dict[int, Tensor] = {}
        self.reductions: Reductions = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = swapped(args, self.swaps)
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if self.paused or not args or name not in _REDUCTIONS:
            return func(*args, **kwargs)
        key = name, self.calls[name]
        self.calls[name] += 1
        if key in self.statistics:
            return self.statistics[key]
        result = func(*args, **kwargs)
        self.reductions[key] = args[0], result
        return result


class _OutcomeHandler(Messenger):
    """Once a site has observed an argument, later uses of that argument get the site's value."""

    def __init__(self, mode: _TableStatistics, observed: Tensors) -> None:
        super().__init__()
        self.mode = mode
        self.observed = observed

    def _process_message(self, msg: Any) -> None:
        self.mode.paused = True

    def _postprocess_message(self, msg: Any) -> None:
        argument = self.observed.get(msg["name"])
        if argument is not None and argument.numel() == msg["value"].numel():
            self.mode.swaps[id(argument)] = msg["value"].reshape(argument.shape)
        self.mode.paused = False


class DryRun(ParamHandler):
    """One run of a program on whole columns, with a moderate value at each sample site.

    Given ``forced`` values for the sites, it takes those, and the plate of people holds one person.

    Attributes
    ----------
    observed
        What the program passed as ``obs``, by site.
    plates
        The size of each plate, and how many of its items the run met.
    """

    def __init__(
        self,
        program: PyroProgram,
        inputs: ProgramInputs,
        columns: Values,
        outcomes: Tensors,
        forced: Tensors | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(program, Float64({}))
        self.inputs = inputs
        self.forced = forced or {}
        self.values: Tensors = {}
        self.observed: Tensors = {}
        self.densities: Tensors = {}
        self.plates: dict[str, tuple[int, int]] = {}
        tensors = {name: torch.tensor(columns[name]) for name in inputs.sites}
        with guarded(), borrowed_generators(seed), pyro.get_param_store().scope(), self, self.mode:
            self.reductions = inputs.call(program, tensors, outcomes)

    def _pyro_sample(self, msg: Any) -> None:
        name = msg["name"]
        fn = msg["fn"]
        value = msg["value"]
        if site_is_subsample(msg):
            if value is None:
                size = 1 if self.forced and name == self.program.plate else fn.size
                value = torch.arange(min(fn.subsample_size or size, fn.size))
            self.plates[name] = fn.size, len(value)
        elif msg["infer"].get("_deterministic"):
            self.values[name] = self.densities[name] = value
        else:
            if isinstance(value, Tensor):
                self.observed[name] = value
            value = self.forced.get(name)
            if value is None:
                value = moderate_value(fn)
            self.values[name] = value
            self.densities[name] = fn.log_prob(value)
        msg.update(value=value, stop=True)

    def observers(self, arguments: Tensors, before: Tensors) -> dict[str, str]:
        """For each of these arguments that a site observes, or the first rows of it, that site.

        A site that observed the same ``before`` the arguments were changed does not count.
        """
        return {
            name: site
            for site, seen in self.observed.items()
            if seen.numel() > 1 and not (site in before and _same(seen, before[site]))
            for name, argument in arguments.items()
            if _same(seen.flatten(), argument[: seen.numel()])
        }


def program_on_table(
    program: PyroProgram, columns: Values, counts: np.ndarray, labelled: Collection[str]
) -> PyroProgram:
    """The program whose people are these rows. ``columns`` has each input, by site."""
    inputs = program.inputs
    assert inputs is not None
    columns = take(columns, counts > 0)
    counts = counts[counts > 0]
    for name in inputs.sites:
        if missing := len(counts) - np.isfinite(columns.get(name, ())).sum():
            raise CausalExemptError(
                f"The input {name!r} is missing or infinite in {in_rows(missing)}. An input has no "
                "mechanism to fill it from. Give its column in full, or make it a sample site."
            )
    codes, rows = row_codes(np.column_stack([columns[name] for name in inputs.sites]))
    table = {}
    for name, column in zip(inputs.sites, rows.T, strict=True):
        table[name] = torch.tensor(column)
        if (
            name in labelled
            or inputs.dtypes[name] != torch.float64
            or np.isin(column, (0, 1)).all()
        ):
            table[name] = table[name].long()
    inputs = replace(
        inputs, table=table, counts=torch.tensor(np.bincount(codes, counts)), statistics={}
    )
    if counts.sum() <= _MOST_REPEATED:
        columns = {name: column.repeat(counts.astype(int)) for name, column in columns.items()}
    return _fitted_to_runs(program, inputs, columns)


def _fitted_to_runs(program: PyroProgram, inputs: ProgramInputs, columns: Values) -> PyroProgram:
    """Find which sites have a value for each person, and how few people one run can describe."""
    count = len(columns[inputs.sites[0]])
    outcomes = {
        name: torch.tensor(columns[site])
        for name, site in inputs.outcomes.items()
        if name in inputs.required and site in columns
    }
    whole, other = (DryRun(program, inputs, columns, outcomes, seed=seed) for seed in (0, 1))
    plates = ((name, met) for name, (size, met) in whole.plates.items() if size == count)
    plate, length = next(plates, (None, count))
    axes = {
        name: value.shape.index(length)
        for name, value in whole.values.items()
        if length in value.shape
    }
    if length == 1 or not axes:
        raise CausalExemptError(
            f"No site of the program has a value for each of the {count:,} rows of inputs. It "
            "needs two rows or more, and a site that reads them."
        )
    # A statistic of the table reduces a column that is the same whatever the sites' values are.
    statistics = {
        key: result
        for key, (column, result) in whole.reductions.items()
        if count in column.shape
        and key in other.reductions
        and _same(column, other.reductions[key][0])
        and count not in (result if isinstance(result, Tensor) else result[0]).shape
    }
    axes |= dict.fromkeys((ROW, *inputs.sites), 0)
    inputs = replace(inputs, statistics=statistics, axes=axes)
    program = replace(program, plate=plate)
    rows = np.linspace(0, count - 1, _ROWS_CHECKED, dtype=int).tolist()

    def runs_alone(row: int) -> bool:
        """Whether a row by itself gives each site the density that it has in the whole table."""
        forced = dict(whole.values)
        for name in forced.keys() & axes:
            forced[name] = forced[name].narrow(axes[name], row, 1)
        try:
            alone = DryRun(program, inputs, take(columns, [row]), {}, forced).densities
        except InvalidWorldError:
            return False
        if whole.densities.keys() - alone.keys():
            return False
        for name, density in whole.densities.items():
            if count in density.shape:
                density = density.narrow(density.shape.index(count), row, 1)
            elif name in axes:
                # The people are one event, whose density is a sum over them.
                continue
            if not _same(alone[name].flatten(), density.flatten()):
                return False
        return True

    if length == count and all(map(runs_alone, rows)):
        length = 1
    return replace(program, inputs=replace(inputs, size=length))


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(
        first.double(), second.double(), rtol=1e-9, atol=0, equal_nan=True
    )

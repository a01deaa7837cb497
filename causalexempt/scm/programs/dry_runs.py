"""Run a program on a whole table as Pyro would, to learn how to run it on one person of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.generators import borrowed_generators
from causalexempt.scm.couplings.rows import ROW
from causalexempt.scm.programs.handler import Constants, Source
from causalexempt.scm.programs.inputs import ProgramInputs, Statistic
from causalexempt.scm.programs.survey import moderate_value
from causalexempt.scm.values.isolation import InvalidWorldError, guarded
from causalexempt.scm.values.precision import Float64
from causalexempt.scm.values.symbols import row_codes
from causalexempt.tables.columns import in_rows

_MOST_REPEATED = 2**22
_ROWS_CHECKED = 3


class DryRun(Messenger):
    """Gives each sample site a moderate value, or a ``forced`` one, and notes what it meets."""

    def __init__(self, forced: Mapping[str, Tensor], shrunk: Mapping[str, int]) -> None:
        super().__init__()
        self.forced, self.shrunk = forced, shrunk
        self.values, self.observed, self.densities = (dict[str, Tensor]() for _ in range(3))
        self.plates: dict[str, tuple[int, int]] = {}
        self.reductions: dict[Statistic, tuple[Tensor, Any]] = {}

    def _pyro_sample(self, msg: Any) -> None:
        name, fn, msg["stop"] = msg["name"], msg["fn"], True
        if site_is_subsample(msg):
            size = fn.subsample_size or self.shrunk.get(name, fn.size)
            msg["value"] = (
                torch.arange(min(size, fn.size)) if msg["value"] is None else msg["value"]
            )
            self.plates[name] = fn.size, len(msg["value"])
        elif msg["infer"].get("_deterministic"):
            self.values[name] = self.densities[name] = msg["value"]
        else:
            if isinstance(msg["value"], Tensor):
                self.observed[name] = msg["value"]
            value = self.forced[name] if name in self.forced else moderate_value(fn)
            msg["value"] = self.values[name] = value
            self.densities[name] = fn.log_prob(value)

    def observers(self, arguments: Mapping[str, Tensor]) -> dict[str, str]:
        """For each of these arguments that a site observes, or the first rows of it, that site."""
        return {
            name: site
            for site, seen in self.observed.items()
            for name, own in arguments.items()
            if seen.numel() > 1 and _same(seen.flatten(), own[: seen.numel()])
        }


def dry_run(
    source: Source,
    spec: ProgramInputs,
    columns: Mapping[str, np.ndarray],
    data: Mapping[str, Tensor],
    run: DryRun | None = None,
    seed: int = 0,
) -> DryRun:
    """``data`` has the outcomes to pass, by argument."""
    run, store = run or DryRun({}, {}), pyro.get_param_store()
    values = {name: torch.tensor(columns[name]) for name in spec.sites}
    program = partial(source.function, *source.args, **source.kwargs)
    constants = Constants(source, mode := Float64({}))
    with guarded(), borrowed_generators(seed), store.scope(), constants, run, mode:
        run.reductions = spec.call(program, values, data)
    return run


def source_on_table(
    source: Source, values: Mapping[str, np.ndarray], counts: np.ndarray, labelled: Collection[str]
) -> Source:
    """The source whose people are these rows. ``values`` has a column for each input, by site."""
    spec = source.inputs
    assert spec is not None
    values = {name: own[counts > 0] for name, own in values.items()}
    counts = counts[counts > 0]
    for name in spec.sites:
        if gaps := int((~np.isfinite(values.get(name, counts * np.nan))).sum()):
            raise CausalExemptError(
                f"The input {name!r} is missing or infinite in {in_rows(gaps)}. An input has no "
                "mechanism to fill it from. Give its column in full, or make it a sample site."
            )
    kind, rows = row_codes(np.column_stack([values[name] for name in spec.sites]))
    table = {name: torch.tensor(own) for name, own in zip(spec.sites, rows.T, strict=True)}
    for name, own in table.items():
        if name in labelled or spec.dtypes[name] != torch.float64 or np.isin(own, (0, 1)).all():
            table[name] = own.long()
    spec = replace(spec, table=table, counts=torch.tensor(np.bincount(kind, counts)), statistics={})
    if counts.sum() <= _MOST_REPEATED:
        values = {name: own.repeat(counts.astype(int)) for name, own in values.items()}
    return _fitted_to_runs(source, spec, values)


def _fitted_to_runs(
    source: Source, spec: ProgramInputs, values: Mapping[str, np.ndarray]
) -> Source:
    """Find which sites have a value for each person, and how few people one run can describe."""
    count = len(values[spec.sites[0]])
    data = {
        n: torch.tensor(values[spec.outcomes[n]])
        for n in spec.required
        if spec.outcomes.get(n) in values
    }
    whole, other = (dry_run(source, spec, values, data, seed=seed) for seed in (0, 1))
    plate = next((name for name, (size, _) in whole.plates.items() if size == count), None)
    length = count if plate is None else whole.plates[plate][1]
    axes = {n: own.shape.index(length) for n, own in whole.values.items() if length in own.shape}
    if length == 1 or not axes:
        raise CausalExemptError(
            f"No site of the program has a value for each of the {count:,} rows of inputs. It "
            "needs two rows or more, and a site that reads them."
        )
    statistics = {
        key: found
        for key, (taken, found) in whole.reductions.items()
        if count in taken.shape
        and key in other.reductions
        and _same(taken, other.reductions[key][0])
        and count not in (found if isinstance(found, Tensor) else found[0]).shape
    }
    spec = replace(spec, statistics=statistics, axes=axes | dict.fromkeys((ROW, *spec.sites), 0))
    if length == count and _runs_alone(source, spec, values, whole, plate):
        length = 1
    return replace(source, inputs=replace(spec, size=length), plate=plate)


def _runs_alone(
    source: Source,
    spec: ProgramInputs,
    values: Mapping[str, np.ndarray],
    whole: DryRun,
    plate: str | None,
) -> bool:
    """Whether a row by itself gives each site the density that it has in the whole table."""
    count = len(values[spec.sites[0]])
    for row in np.linspace(0, count - 1, _ROWS_CHECKED).astype(int).tolist():
        forced = {
            name: own.narrow(spec.axes[name], row, 1) if name in spec.axes else own
            for name, own in whole.values.items()
        }
        one = {name: own[row : row + 1] for name, own in values.items()}
        try:
            alone = dry_run(source, spec, one, {}, DryRun(forced, {plate: 1} if plate else {}))
        except InvalidWorldError:
            return False
        for name, own in whole.densities.items():
            if name not in alone.densities:
                return False
            found = alone.densities[name]
            if name in spec.axes and count not in own.shape:
                # The people are one event, whose density is a sum over them.
                own = found
            expected = own.narrow(own.shape.index(count), row, 1) if count in own.shape else own
            if not _same(found.flatten(), expected.flatten()):
                return False
    return True


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(
        first.double(), second.double(), rtol=1e-9, atol=0, equal_nan=True
    )

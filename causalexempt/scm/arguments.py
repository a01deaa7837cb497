"""Read ``inputs=``: which argument is which column, and how the program treats them."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.scm.counterfactuals.evidence import column_sites
from causalexempt.scm.programs.dry_runs import dry_run, source_on_table
from causalexempt.scm.programs.handler import Source
from causalexempt.scm.programs.inputs import ProgramInputs
from causalexempt.scm.values.columns import as_array
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.sites import component_names
from causalexempt.tables.columns import UNKNOWN, Column, in_rows
from causalexempt.tables.frames import as_frame, is_table
from causalexempt.tables.options import FrameSpelling

Labels = dict[str, Sequence[Hashable]]


def with_inputs(source: Source, inputs: Any, levels: Any) -> tuple[Source, Labels]:
    """The source of a program that takes these inputs, and the labels of any that are words."""
    arguments = _open_arguments(source)
    given = _by_argument(inputs, arguments)
    labels: Labels = dict(levels) if isinstance(levels, Mapping) else {}
    layout, columns, dtypes = _columns(given, labels)
    count = len(next(iter(columns.values())))
    whole = [name for name, own in columns.items() if not (np.nan_to_num(own) % 1).any()]
    spec = ProgramInputs(layout, dtypes)
    # Any argument that is left may be an outcome, which shows when a site observes it.
    rng = np.random.default_rng(0)
    stand_ins = {
        n: torch.tensor(rng.integers(2, size=count) * 1.0) for n in arguments if n not in given
    }
    needed = {
        n: own for n, own in stand_ins.items() if arguments[n].default is inspect.Parameter.empty
    }
    try:
        spec = _with_working_dtypes(source, spec, columns, needed, whole)
    except InvalidWorldError:
        _check_given(needed)
        raise

    vectors = {n: torch.tensor(columns[own]) for n, own in layout.items() if isinstance(own, str)}
    run = dry_run(source, spec, columns, needed)
    outcomes = run.observers(vectors | needed)
    for name in (n for n in stand_ins if arguments[n].default is None):
        try:
            own = {name: stand_ins[name]}
            tried = dry_run(source, spec, columns, needed | own)
        except InvalidWorldError:
            continue
        outcomes |= tried.observers(own)
        run.observed |= tried.observed
    renamed = [name for name in arguments if name in run.observed and name not in outcomes]
    _check_given([name for name in needed if name not in outcomes and name not in renamed])

    taken = {
        name: own for name, own in layout.items() if name not in outcomes and name not in renamed
    }
    sites = [site for own in taken.values() for site in ([own] if isinstance(own, str) else own)]
    if not sites:
        raise CausalExemptError("inputs has only outcomes, which sites observe. Leave it out.")
    if twice := [name for name in sites if name in run.values]:
        raise CausalExemptError(
            f"inputs: {twice[0]!r} is also the name of a site of the program. Rename one of them."
        )
    empty = inspect.Parameter.empty
    spec = ProgramInputs(
        taken,
        {name: spec.dtypes[name] for name in sites},
        outcomes,
        tuple(n for n in (*outcomes, *renamed) if n in arguments and arguments[n].default is empty),
        tuple(renamed),
    )
    values = {outcomes.get(name, name): own for name, own in columns.items()}
    kept = {outcomes.get(name, name): own for name, own in labels.items()}
    return source_on_table(replace(source, inputs=spec), values, np.ones(count), {*kept}), kept


def _open_arguments(source: Source) -> dict[str, inspect.Parameter]:
    """The program's arguments to which ``args`` and ``kwargs`` give no value."""
    function = source.function
    signature = inspect.signature(
        function.forward if isinstance(function, torch.nn.Module) else function
    )
    try:
        bound = signature.bind_partial(*source.args, **source.kwargs).arguments
    except TypeError as error:
        raise CausalExemptError(f"args and kwargs do not suit the program: {error}.") from None
    return {
        name: own
        for name, own in signature.parameters.items()
        if name not in bound and own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)
    }


def _by_argument(inputs: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        check_known(inputs, list(arguments), kind="open argument of the program", argument="inputs")
        found = dict(inputs)
    else:
        frame = as_frame(inputs, "inputs")
        names = column_sites(list(frame), arguments)
        found = {name: frame.iloc[:, at] for at, name in enumerate(names) if name is not None}
    if not found:
        raise CausalExemptError(
            f"inputs has no column for any of the program's arguments, {quoted(arguments)}. For a "
            "design matrix, pass a dict such as inputs={'X': frame[['age', 'years']]}."
        )
    return found


def _check_given(absent: Any) -> None:
    if absent := list(absent):
        raise CausalExemptError(
            f"The program's argument {absent[0]!r} has no value. Add a column of that name to "
            f"inputs or, if it is the same for everyone, pass kwargs={{{absent[0]!r}: ...}}."
        )


def split_columns(name: str, given: Any) -> dict[str, pd.Series] | None:
    """The columns of a frame or a matrix, and None for anything else."""
    if is_table(given) and not isinstance(given, Mapping):
        return {str(own): cells for own, cells in as_frame(given, name).items()}
    if getattr(given, "ndim", 1) != 2:
        return None
    array = as_array(given, name)
    return dict(zip(component_names(name, array.shape[1:]), map(pd.Series, array.T), strict=True))


def _columns(
    given: Mapping[str, Any], labels: Labels
) -> tuple[dict[str, str | tuple[str, ...]], dict[str, np.ndarray], dict[str, torch.dtype]]:
    """Each argument's sites, and each site's numbers and type. Adds to ``labels``."""
    layout: dict[str, str | tuple[str, ...]] = {}
    columns, dtypes = dict[str, np.ndarray](), {}
    for argument, own in given.items():
        parts = split_columns(argument, own)
        layout[argument] = argument if parts is None else tuple(parts)
        if parts is None:
            series = nw.from_native(own, series_only=True, pass_through=True)
            if (
                not isinstance(series, nw.Series)
                and (own_array := as_array(own, argument)).ndim != 1
            ):
                raise CausalExemptError(
                    f"inputs: {argument!r} has the shape {own_array.shape}, and must be a column "
                    f"or a matrix. If it is the same for everyone, pass it in kwargs."
                )
            cells = own if isinstance(series, nw.Series) else as_array(own, argument)
            parts = {argument: as_frame({argument: cells}, "inputs")[argument]}
        for name, cells in parts.items():
            first = next(iter(columns), name)
            if not len(cells) or len(cells) != len(columns.get(first, cells)):
                raise CausalExemptError(
                    f"inputs: {name!r} has {len(cells):,} rows and {first!r} has "
                    f"{len(columns.get(first, cells)):,}. Give each a row for every person."
                )
            columns[name] = _numbers(Column(name, cells, FrameSpelling()), labels)
            exact = isinstance(own, torch.Tensor) and not own.is_floating_point()
            dtypes[name] = own.dtype if exact else torch.float64
    return layout, columns, dtypes


def _numbers(column: Column, labels: Labels) -> np.ndarray:
    if column.name not in labels:
        if column.kind in ("numbers", "truth values"):
            return column.numbers()
        declared = isinstance(column.raw.dtype, pd.CategoricalDtype)
        labels[column.name] = (column.raw.cat if declared else column.levels).categories.tolist()
    own = list(labels[column.name])
    codes = column.positions(
        own, {code: code for code in range(len(own))} if column.kind == "numbers" else None
    )
    if (stray := codes == UNKNOWN).any():
        raise CausalExemptError(
            f"inputs: {column.name!r} has {column.raw[stray].iloc[0]!r} in "
            f"{in_rows(int(stray.sum()))}, and levels= lists only {quoted(own)}."
        )
    return codes


def _with_working_dtypes(
    source: Source,
    spec: ProgramInputs,
    columns: Mapping[str, np.ndarray],
    data: Any,
    whole: Sequence[str],
) -> ProgramInputs:
    """Columns are passed as floats, but for whole numbers that the program needs as indices."""

    def attempt(indices: Sequence[str]) -> ProgramInputs:
        own = replace(spec, dtypes={**spec.dtypes, **dict.fromkeys(indices, torch.int64)})
        dry_run(source, own, columns, data)
        return own

    try:
        return attempt([])
    except InvalidWorldError as error:
        first = error
    columns_alone = [name for name in whole if name in spec.arguments]
    for indices in [*([name] for name in columns_alone), columns_alone]:
        try:
            return attempt(indices)
        except InvalidWorldError:
            continue
    raise first

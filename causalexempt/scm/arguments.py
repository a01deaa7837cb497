"""Read ``inputs=``: which argument is which column, and how the program treats them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from inspect import Parameter, signature
from typing import Any

import numpy as np
import pandas as pd
import torch
from narwhals.dependencies import is_into_series

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.scm.counterfactuals.evidence import column_sites
from causalexempt.scm.programs.execution import PyroProgram
from causalexempt.scm.programs.inputs import DryRun, ProgramInputs, Tensors, program_on_table
from causalexempt.scm.values.encoding import LabelLists, as_array
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.sites import Values, component_names
from causalexempt.tables.columns import UNKNOWN, Column, FrameSpelling, in_rows
from causalexempt.tables.source import as_frame, is_table


def with_inputs(
    program: PyroProgram, table: Any, levels: LabelLists
) -> tuple[PyroProgram, LabelLists]:
    """The program that takes these inputs, and ``levels`` with the labels of any that are words."""
    defaults = _open_arguments(program)
    required = [name for name in defaults if defaults[name] is Parameter.empty]
    labels = dict(levels)
    inputs, columns = _read_inputs(_by_argument(table, list(defaults)), labels)
    count = len(columns[inputs.sites[0]])

    # Any argument that is left may be an outcome, which shows when a site observes its stand-in.
    rng = np.random.default_rng(0)
    left = [name for name in defaults if name not in inputs.arguments]
    stand_ins = {name: torch.tensor(rng.integers(2, size=count) * 1.0) for name in left}
    needed = {name: stand_ins[name] for name in left if name in required}
    run = _first_run(program, inputs, columns, needed)
    vectors = {
        name: torch.tensor(columns[name]) for name, sites in inputs.arguments.items() if not sites
    }
    outcomes = run.observers(vectors | needed, {})
    observing = set(run.observed)
    # Two arguments may hold equal values, so each is changed alone, to see what then follows it.
    candidates = vectors | stand_ins
    for name in [*outcomes, *(name for name in left if defaults[name] is None)]:
        changed = {name: (candidates[name] == 0).to(run.inputs.dtypes.get(name, torch.float64))}
        with suppress(InvalidWorldError):
            trial = DryRun(program, run.inputs, columns, needed | changed)
            outcomes.pop(name, None)
            outcomes |= trial.observers(changed, run.observed)
            observing.update(trial.observed)
    transformed = [name for name in defaults if name in observing and name not in outcomes]
    observed = [*outcomes, *transformed]
    _refuse_absent(name for name in needed if name not in observed)

    arguments = {name: sites for name, sites in inputs.arguments.items() if name not in observed}
    dtypes = {
        site: run.inputs.dtypes[site] for name in arguments for site in arguments[name] or [name]
    }
    if not dtypes:
        raise CausalExemptError("inputs has only outcomes, which sites observe. Leave it out.")
    for name in dtypes:
        if name in run.values:
            raise CausalExemptError(
                f"inputs: {name!r} is also the name of a site of the program. Rename one of them."
            )
    required = [name for name in observed if name in required]
    program = replace(
        program, inputs=ProgramInputs(arguments, dtypes, outcomes, required, transformed)
    )
    columns = {outcomes.get(name, name): columns[name] for name in columns}
    labels = {outcomes.get(name, name): labels[name] for name in labels}
    return program_on_table(program, columns, np.ones(count), labels), labels


def split_columns(name: str, data: Any) -> dict[str, pd.Series] | None:
    """The columns of a frame or a matrix, and None for anything else."""
    if is_table(data) and not isinstance(data, Mapping):
        return {str(header): cells for header, cells in as_frame(data, name).items()}
    if getattr(data, "ndim", 1) != 2:
        return None
    array = as_array(data, name)
    return dict(zip(component_names(name, array.shape[1:]), map(pd.Series, array.T), strict=True))


def _open_arguments(program: PyroProgram) -> dict[str, Any]:
    """The default of each of the program's arguments to which ``args`` and ``kwargs`` give none."""
    function = program.function
    if isinstance(function, torch.nn.Module):
        function = function.forward
    declared = signature(function)
    try:
        bound = declared.bind_partial(*program.args, **program.kwargs).arguments
    except TypeError as error:
        raise CausalExemptError(f"args and kwargs do not suit the program: {error}.") from None
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return {
        name: argument.default
        for name, argument in declared.parameters.items()
        if name not in bound and argument.kind not in variadic
    }


def _by_argument(table: Any, arguments: list[str]) -> Mapping:
    if not isinstance(table, Mapping):
        frame = as_frame(table, "inputs")
        names = column_sites(list(frame), arguments)
        table = {name: frame.iloc[:, place] for place, name in enumerate(names) if name}
    check_known(table, arguments, kind="open argument of the program", argument="inputs")
    if not table:
        raise CausalExemptError(
            f"inputs has no column for any of the program's arguments, {quoted(arguments)}. For a "
            "design matrix, pass a dict such as inputs={'X': frame[['age', 'years']]}."
        )
    return table


def _refuse_absent(arguments: Iterable[str]) -> None:
    """Refuse the first of these, if there is any."""
    for name in arguments:
        raise CausalExemptError(
            f"The program's argument {name!r} has no value. Add a column of that name to "
            f"inputs or, if it is the same for everyone, pass kwargs={{{name!r}: ...}}."
        )


def _read_inputs(table: Mapping, labels: dict) -> tuple[ProgramInputs, Values]:
    """Each argument's sites, and each site's numbers. Adds to ``labels``."""
    inputs = ProgramInputs({}, {})
    columns: Values = {}
    for argument, data in table.items():
        parts = split_columns(argument, data)
        inputs.arguments[argument] = list(parts or ())
        is_index = isinstance(data, torch.Tensor) and not data.is_floating_point()
        for name, cells in (parts or _one_column(argument, data)).items():
            first, other = next(iter(columns.items()), (name, cells))
            if not 0 < len(cells) == len(other):
                raise CausalExemptError(
                    f"inputs: {name!r} has {len(cells):,} rows and {first!r} has "
                    f"{len(other):,}. Give each a row for every person."
                )
            columns[name] = _numbers(Column(name, cells, FrameSpelling()), labels)
            inputs.dtypes[name] = data.dtype if is_index else torch.float64
    return inputs, columns


def _one_column(name: str, data: Any) -> pd.DataFrame:
    if not is_into_series(data):
        data = as_array(data, name)
        if data.ndim != 1:
            raise CausalExemptError(
                f"inputs: {name!r} has the shape {data.shape}, and must be a column or a matrix. "
                "If it is the same for everyone, pass it in kwargs."
            )
    return as_frame({name: data}, "inputs")


def _numbers(column: Column, labels: dict) -> np.ndarray:
    name = column.name
    if name not in labels:
        if column.kind in ("numbers", "truth values"):
            return column.numbers()
        declared = isinstance(column.raw.dtype, pd.CategoricalDtype)
        labels[name] = (column.raw.cat if declared else column.levels).categories.tolist()
    known = list(labels[name])
    as_codes: dict = {code: code for code in range(len(known)) if column.kind == "numbers"}
    codes = column.positions(known, as_codes)
    stray = column.raw[codes == UNKNOWN]
    if len(stray):
        raise CausalExemptError(
            f"inputs: {name!r} has {stray.iloc[0]!r} in {in_rows(len(stray))}, and levels= lists "
            f"only {quoted(known)}."
        )
    return codes


def _first_run(
    program: PyroProgram, inputs: ProgramInputs, columns: Values, stand_ins: Tensors
) -> DryRun:
    """Columns are passed as floats, but for whole numbers that the program needs as indices."""
    whole = [
        name
        for name in columns
        if name in inputs.arguments and not (np.nan_to_num(columns[name]) % 1).any()
    ]
    errors = []
    for indices in [[], *([name] for name in whole), whole]:
        dtypes = inputs.dtypes | dict.fromkeys(indices, torch.int64)
        try:
            return DryRun(program, replace(inputs, dtypes=dtypes), columns, stand_ins)
        except InvalidWorldError as error:
            errors.append(error)
    _refuse_absent(stand_ins)
    raise errors[0]

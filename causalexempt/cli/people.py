"""The columns of a file that trained models and their audit or search need, as a frame."""

from pathlib import Path
from typing import Any

from causalexempt.cli.options import SampleOptions, ScoreOptions, TrainedModelOptions
from causalexempt.errors import unused_name
from causalexempt.predictors.adapt import trained_columns
from causalexempt.predictors.estimators import inputs_of, is_fitted
from causalexempt.predictors.inputs import Inputs
from causalexempt.tables.numbers import read_bins
from causalexempt.tables.rows import banded, header_of, read_as_written, read_rows, stacked
from causalexempt.tables.source import find_column
from causalexempt.trained.table import MAX_ROWS


def for_audit(
    table: TrainedModelOptions, model: Any, score: ScoreOptions, sample: SampleOptions
) -> tuple[dict[str, Any], list[str]]:
    """The data and the roles, as arguments of ``audit_model``, and notes of any rows left out."""
    formulas = score.derived or {}
    roles = {
        "confounders": score.confounders,
        "protected": table.protected,
        "critical": table.critical,
    }
    bands = read_bins(table.bins, table.protected, "protected column", "--bins")
    file = table.file_options.file(table.file)
    header = header_of(file)
    wanted = {getattr(sample, role): role for role in ("counts", "weights", "label", "slate")}
    wanted |= dict.fromkeys((sample.group_probabilities or {}).values(), "group_probabilities")
    rest = [name for name in header if name not in wanted]
    features = table.features or trained_columns(model, rest)
    for name in header:
        if any(name in formula for formula in formulas.values()):
            wanted.setdefault(name, "features")
    listed = {"derived": formulas, "by": sample.by, "cluster": [sample.cluster], **roles}
    if sample.group_probabilities:
        del listed["protected"]
    wanted |= {name: role for role, names in listed.items() for name in names}
    for name in features:
        wanted.setdefault(name, "features")
    wanted.pop(None, None)
    frame, notes = read_as_written(file, wanted, MAX_ROWS)
    groups = {name: name for name in table.protected}
    for name, band in banded(frame, bands).items():
        if name in features:
            # A model that takes the number itself still needs it, so the bands go beside it.
            groups[name] = unused_name(f"{name} band", frame)
        frame[groups[name]] = band
    read = {"data": frame, "features": features, "protected": [*groups.values()]}
    return read | {"critical": table.critical}, notes


def for_search(
    table: TrainedModelOptions,
    test: Path | None,
    models: list[Any],
    label: str,
    weights: str | None,
) -> tuple[dict[str, Any], list[str]]:
    """The data and the roles, as arguments of ``search_alternatives``, and notes of the reading.

    The first model is the baseline. The people of ``test`` are held out.
    """
    from causalexempt.alternatives.api import MAX_ROWS as MAX_SEARCHED

    bands = read_bins(table.bins, table.protected, "protected column", "--bins")
    critical = table.critical
    files = [table.file_options.file(path) for path in (table.file, test) if path]
    header = header_of(files[0])
    wanted = dict.fromkeys(table.protected, "--protected") | {label: "--label"}
    if weights:
        wanted[weights] = "--weights"
    typed = {place: name for name in [*wanted, *critical] for place in find_column(header, name)}
    rest = [typed.get(place, name) for place, name in enumerate(header)]
    rest = [name for name in rest if name not in wanted]
    known = [trained_columns(model, header) if is_fitted(model) else header for model in models]
    features = list(table.features or (rest if known[0] == header else known[0]))
    of_others = [name for names in known[1:] if names != header for name in names]
    columns = dict.fromkeys([*features, *critical, *of_others], "features")
    wanted = columns | wanted | dict.fromkeys(critical, "--critical")
    # A fitted model needs its cells as they stand. Any other is given numbers and tidy words.
    read = read_as_written if is_fitted(models[0]) else read_rows
    frames, notes = zip(*(read(file, wanted, MAX_SEARCHED) for file in files), strict=True)
    frame = stacked(frames)
    X = frame[list(columns)]
    if is_fitted(models[0]):
        inputs = inputs_of(models[0], Inputs(X[features]))
        X = X.assign(**{name: inputs.column(name) for name in inputs.names})
    arguments = {
        "X": X,
        "y": frame[label],
        "sensitive_features": frame[table.protected].assign(**banded(frame, bands)),
        "critical": critical,
        "features": features,
        "sample_weight": frame.get(weights),
    }
    if test:
        arguments["held_out"] = frame.index >= len(frames[0])
    return arguments, [note for of_file in notes for note in of_file]

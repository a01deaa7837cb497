"""The search subcommand."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import causalexempt as ce
from causalexempt.cli import options
from causalexempt.cli.options import Many
from causalexempt.cli.outputs import ExportRequest, PageRequest, show
from causalexempt.cli.parsing import group_bands, split_names
from causalexempt.cli.trained_files import load_trained
from causalexempt.cli.workers import Scheduler, workers


def search(
    *,
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL", help="A .py file that defines model, or a pickle. Fitted or not."
        ),
    ],
    file: Annotated[Path, Argument(metavar="FILE", help="CSV, TSV, xlsx or Parquet.")],
    protected: Annotated[list[str], Option(metavar="A,B", help="Columns that make the groups.")],
    label: Annotated[str, Option(metavar="COLUMN", help="The true class or amount.")],
    critical: Annotated[
        list[str], Option(metavar="A,B", help="Columns that the business needs; '' for none.")
    ],
    features: Annotated[
        Many, Option(metavar="A,B", help="What the model takes: as in its training, or the rest.")
    ] = None,
    candidate: Annotated[
        list[Path] | None, Option(metavar="MODEL", help="Another model to try. Repeatable.")
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Train fitted models anew, as they have seen FILE.")
    ] = False,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="People to report on, in place of --test-size.")
    ] = None,
    test_size: Annotated[float, Option(metavar="SHARE", help="How many to hold out.")] = 0.3,
    selection_rate: Annotated[
        float | None, Option(metavar="SHARE", help="The share that every model selects.")
    ] = None,
    scoring: Annotated[
        str | None, Option(metavar="NAME", help="A scikit-learn scorer; accuracy or r2 by default.")
    ] = None,
    max_loss: Annotated[
        float | None, Option(metavar="SIZE", help="The score that may be lost; 0.01 by default.")
    ] = None,
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Sample weights.")] = None,
    bins: options.GroupBins = None,
    reference: options.Reference = None,
    favourable: options.Favourable = None,
    allow_pickle: options.AllowPickle = False,
    file_options: options.FileOptions,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    export: options.Export = None,
    html: options.Html = None,
    reason: options.Reasons = None,
    as_json: options.AsJson = False,
) -> None:
    """Look for a model about as good, with less of the gap."""
    page, sheets = PageRequest(html, reason), ExportRequest(export, file)
    ExportRequest(export, test or file)
    page.check_features(needed := split_names(critical))

    import numpy as np

    from causalexempt.alternatives.recipes import unfitted
    from causalexempt.predictors.adapt import trained_columns
    from causalexempt.predictors.estimators import is_fitted
    from causalexempt.tables.rows import DataFile, banded, stacked
    from causalexempt.tables.source import MAX_CELLS, find_column

    layout = file_options.layout
    spelling = file_options.spelling
    sources = [DataFile(path, layout, spelling) for path in (file, test) if path is not None]
    bands = group_bands(bins, groups := split_names(protected))
    roles = {"--protected": groups, "--label": [label], "--weights": [weights] if weights else []}
    # What the model's own code prints must not mix with the result.
    with redirect_stdout(sys.stderr), workers(jobs, scheduler) as n_jobs:
        paths = [model, *(candidate or [])]
        first, *others = models = [load_trained(own.expanduser(), allow_pickle) for own in paths]
        header = sources[0].names()
        wanted = {name: flag for flag, own in roles.items() for name in own}
        typed = {at: name for name in [*wanted, *needed] for at in find_column(header, name)}
        spelled = (typed.get(at, name) for at, name in enumerate(header))
        rest = [name for name in spelled if name not in wanted]
        known = [trained_columns(own, header) if is_fitted(own) else header for own in models]
        taken = split_names(features) or (rest if known[0] == header else known[0])
        columns = [*taken, *needed, *(name for own in known[1:] if own != header for name in own)]
        wanted |= dict.fromkeys(needed, "--critical")
        parts = [
            own.rows(dict.fromkeys(columns, "MODEL") | wanted, None, MAX_CELLS) for own in sources
        ]
        table = stacked([frame for frame, _ in parts])
        X = table[list(dict.fromkeys(columns))]
        if is_fitted(first):
            X = X.assign(**_as_trained(first, X[taken]))
        if refit:
            first, *others = map(unfitted, models)
        result = ce.search_alternatives(
            X,
            table[label],
            sensitive_features=table[groups].assign(**banded(table, bands)),
            critical=needed,
            estimator=first,
            measure="unexplained",
            features=taken,
            candidates=dict(zip(map(str, paths[1:]), others, strict=True)),
            test_size=test_size,
            held_out=None if test is None else np.arange(len(table)) >= len(parts[0][0]),
            selection_rate=selection_rate,
            scoring=scoring,
            max_loss=max_loss,
            sample_weight=table[weights] if weights else None,
            reference=reference,
            favourable=favourable or None,
            seed=seed,
            n_jobs=n_jobs,
        )
    read = (note for _, notes in parts for note in notes)
    result = replace(result, notes=tuple(dict.fromkeys((*result.notes, *read))))
    show(result, as_json)
    page.write(result, [*paths, file, test])
    sheets.write(result)


def _as_trained(model: Any, frame: Any) -> dict[str, Any]:
    """The file's columns in the dtypes that the model was fitted to."""
    from causalexempt.predictors.estimators import inputs_of
    from causalexempt.predictors.inputs import Inputs

    inputs = inputs_of(model, Inputs(frame))
    return {name: inputs.column(name, frame) for name in inputs.names}

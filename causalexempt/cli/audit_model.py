"""The audit-model subcommand."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import causalexempt as ce
from causalexempt.cli import gates, options, subjects
from causalexempt.cli.options import Many
from causalexempt.cli.outputs import ExportRequest, PageRequest, show
from causalexempt.cli.parsing import group_bands, read_cuts, split_names
from causalexempt.cli.trained_files import load_trained
from causalexempt.errors import check_known, unused_name
from causalexempt.results.base import Result


def audit_model(
    *,
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL",
            help="A .py file that defines model, a LightGBM .txt, an XGBoost .json or .ubj, a "
            "CatBoost .cbm, or a pickle.",
        ),
    ],
    file: Annotated[Path, Argument(metavar="FILE", help="CSV, TSV, xlsx or Parquet.")],
    protected: Annotated[list[str], Option(metavar="A,B", help="Columns that make the groups.")],
    critical: Annotated[
        list[str], Option(metavar="A,B", help="Columns that the business needs; '' for none.")
    ],
    confounders: Annotated[
        Many, Option(metavar="A,B", help="Columns that the group does not cause, such as age.")
    ] = None,
    features: Annotated[
        Many, Option(metavar="A,B", help="What the model takes; by default, as in its training.")
    ] = None,
    threshold: Annotated[
        str | None, Option(metavar="CUT,CUT", help="Turn a score into a decision: score > cut.")
    ] = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="The class whose probability is the score.")
    ] = None,
    response_method: Annotated[
        str, Option(help="auto, predict, predict_proba or decision_function.")
    ] = "auto",
    bins: options.GroupBins = None,
    reference: options.Reference = None,
    favourable: options.Favourable = None,
    allow_pickle: options.AllowPickle = False,
    mechanism: subjects.Mechanisms = None,
    counts: options.Counts = None,
    loosened: options.Loosening,
    file_options: options.FileOptions,
    tol: options.Tol = None,
    num_draws: subjects.NumDraws = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop refining then.")
    ] = None,
    fail_above: options.FailAbove = None,
    fail_gap: options.FailGap = None,
    export: options.Export = None,
    affected: Annotated[
        Path | None, Option(metavar="FILE", help="Write each person's change, as .csv or .xlsx.")
    ] = None,
    html: options.Html = None,
    reason: options.Reasons = None,
    as_json: options.AsJson = False,
) -> None:
    """Audit a trained model on a table, with no graph."""
    page, sheets = PageRequest(html, reason), ExportRequest(export, file)
    for other in (file, export or file):
        ExportRequest(affected, other, "--affected")
    page.check_features(needed := split_names(critical))
    gates.check_limit(fail_above)
    gates.check_gap_limit(fail_gap)
    cuts = None if threshold is None else read_cuts(threshold, "--threshold")
    bands = group_bands(bins, groups := split_names(protected))

    from causalexempt.audits.sensitivity import checked_assumptions
    from causalexempt.cli.fitting import read_mechanisms
    from causalexempt.inference.observations import MAX_ROWS
    from causalexempt.predictors.adapt import trained_columns
    from causalexempt.tables.rows import DataFile, banded

    if assumptions := loosened.arguments():
        checked_assumptions(**assumptions)
    layout = file_options.layout
    source = DataFile(file, layout, file_options.spelling)
    # What the model's own code prints must not mix with the result.
    with redirect_stdout(sys.stderr):
        trained = load_trained(model.expanduser(), allow_pickle)
        others = [name for name in source.names() if name != counts]
        taken = split_names(features) or trained_columns(trained, others)
        causes = split_names(confounders)
        columns = [*dict.fromkeys([*causes, *groups, *needed, *taken])]
        check_known(assumptions.get("hidden", ()), columns, kind="column", argument="--hidden")
        frame, notes = source.rows(columns, counts, MAX_ROWS)
        # A model that takes the number itself still needs it, so then the bands go beside it.
        beside = {name: unused_name(f"{name} band", frame) for name in bands if name in taken}
        named = {name: beside.get(name, name) for name in groups}
        frame = frame.assign(**{named[name]: own for name, own in banded(frame, bands).items()})
        result = ce.audit_model(
            trained,
            frame,
            protected=[*named.values()],
            critical=needed,
            confounders=causes,
            features=taken,
            threshold=cuts,
            positive=positive,
            response_method=response_method,
            reference=reference,
            favourable=favourable or None,
            mechanisms=read_mechanisms(mechanism or [], frame, {}, columns),
            counts=counts,
            tol=tol,
            num_draws=num_draws,
            seed=seed,
            n_jobs=jobs,
            time_limit=time_limit,
        )
    result = replace(result, notes=(*result.notes, *notes))
    compared: dict[str, Any] = {
        "critical": needed,
        "reference": result.reference,
        "favourable": favourable or None,
    }
    further: dict[str, Result] = {}
    try:
        if assumptions:
            with redirect_stdout(sys.stderr):
                further["sensitivity"] = ce.sensitivity(
                    result.posterior,
                    **compared,
                    **assumptions,
                    tol=tol,
                    num_draws=num_draws,
                    seed=seed,
                    n_jobs=jobs,
                )
    finally:
        # The audit is not lost if its sensitivity is refused or interrupted.
        show(result, as_json, **further)
        page.write(result, [model, file], **further)
        sheets.write(result)
    if affected is not None:
        with redirect_stdout(sys.stderr):
            ce.affected(
                result.posterior,
                frame.set_axis(frame.index + 1).dropna(subset=[*named.values()]),
                **compared,
                export=affected,
                seed=seed,
            )
    gates.gate_gaps(result, fail_gap)
    gates.gate(result, "non_exempt", fail_above)

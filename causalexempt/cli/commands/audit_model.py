"""The audit-model subcommand."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import causalexempt as ce
from causalexempt.atomic import check_destination
from causalexempt.cli import gates, options
from causalexempt.cli.options import Many
from causalexempt.cli.outputs import ExportRequest, PageRequest, show
from causalexempt.cli.parsing import group_bands, read_cuts, read_pairs, split_names
from causalexempt.cli.trained_files import load_trained
from causalexempt.cli.workers import Scheduler, workers
from causalexempt.errors import CausalExemptError, check_known, unused_name, warn
from causalexempt.parallel import check_jobs
from causalexempt.results.base import Result

if TYPE_CHECKING:
    import pandas as pd

    from causalexempt.tables.numbers import Bands
    from causalexempt.tables.rows import DataFile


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
    derived: Annotated[
        Many,
        Option(
            metavar="COLUMN=FORMULA",
            help="A column to compute again for each twin, such as 'use=bill/limit'. Repeatable.",
        ),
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
    sample: options.SampleOptions,
    loosened: options.Loosening,
    file_options: options.FileOptions,
    tol: options.Tol = None,
    num_draws: Annotated[int | None, Option(metavar="N", help="The twins of each person.")] = None,
    max_calls: Annotated[
        int | None, Option(metavar="N", help="The most rows that the model is given.")
    ] = None,
    time_limit: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Take fewer twins or people to keep within it."),
    ] = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    fail_above: options.FailAbove = None,
    fail_gap: options.FailGap = None,
    export: options.Export = None,
    affected: Annotated[
        Path | None, Option(metavar="FILE", help="Write each person's change, as .csv or .xlsx.")
    ] = None,
    save: Annotated[
        Path | None,
        Option(metavar="FILE.nc", help="Also fit a causal model, and keep it and the table."),
    ] = None,
    mechanism: Annotated[
        Many, Option(metavar="COLUMN=KIND", help="With --save: how a column is modelled.")
    ] = None,
    html: options.Html = None,
    reason: options.Reasons = None,
    as_json: options.AsJson = False,
) -> None:
    """Audit a trained model on a table, with no graph."""
    page = PageRequest(html, reason)
    sheets = ExportRequest(export, file)
    for other in (file, export or file):
        ExportRequest(affected, other, "--affected")
    page.check_features(split_names(critical))
    gates.check_limit(fail_above)
    gates.check_gap_limit(fail_gap)
    counting = sample.arguments(fail_above)
    assumptions = loosened.arguments()
    _check_follow_ups(assumptions, counting, affected, save, max_calls)
    if mechanism and save is None:
        warn("--mechanism shapes only the causal model that --save fits, and not the audit.")
    cuts = None if threshold is None else read_cuts(threshold, "--threshold")
    formulas = read_pairs(derived, "--derived", "COLUMN=FORMULA")
    roles: dict[str, Any] = {
        "confounders": split_names(confounders),
        "protected": split_names(protected),
        "critical": split_names(critical),
        "features": split_names(features),
    }
    bands = group_bands(bins, roles["protected"])

    from causalexempt.tables.rows import DataFile

    source = DataFile(file, file_options.layout, file_options.spelling)
    further: dict[str, Result] = {}
    # What the model's own code prints must not mix with the result.
    with redirect_stdout(sys.stderr), workers(check_jobs(jobs), scheduler) as n_jobs:
        trained = load_trained(model.expanduser(), allow_pickle)
        frame, roles, notes = _read_people(source, trained, roles, counting, formulas, bands)
        check_known(assumptions.get("hidden", ()), list(frame), kind="column", argument="--hidden")
        described = [*roles["protected"], *counting["by"], counting["label"], counting["cluster"]]
        result = ce.audit_model(
            trained,
            frame,
            **roles,
            **counting,
            derived={name: partial(_evaluated, formula) for name, formula in formulas.items()},
            threshold=cuts,
            positive=positive,
            response_method=response_method,
            reference=reference,
            favourable=favourable or None,
            as_text=[name for name in source.spelling.as_text if name in described],
            mechanisms=_mechanisms(mechanism, frame, roles),
            tol=tol,
            num_draws=num_draws,
            max_calls=max_calls,
            time_limit=time_limit,
            seed=seed,
            n_jobs=n_jobs,
        )
        result = replace(result, notes=(*result.notes, *notes))
        refusal = None
        try:
            if assumptions:
                further["sensitivity"] = result.sensitivity(**assumptions)
        except (CausalExemptError, KeyboardInterrupt) as error:
            # The audit is not lost if its sensitivity is refused or interrupted.
            refusal = error
    show(result, as_json, **further)
    page.write(result, [model, file], **further)
    sheets.write(result)
    if affected is not None:
        result.affected(export=affected)
    if refusal is not None:
        raise refusal
    if save is not None:
        with redirect_stdout(sys.stderr):
            result.posterior.save(save)
    gates.gate_gaps(result, fail_gap)
    gates.gate(result, "non_exempt", fail_above)


def _check_follow_ups(
    assumptions: Mapping[str, Any],
    counting: Mapping[str, Any],
    affected: Path | None,
    save: Path | None,
    max_calls: int | None,
) -> None:
    """Refuse, before the audit, what could not be done after it."""
    if assumptions:
        from causalexempt.contrasts.assumptions import checked_assumptions

        checked_assumptions(**assumptions)
    if save is not None:
        check_destination(save, "--save", (".nc",))
    if counting["group_probabilities"] and (assumptions or affected or save):
        raise CausalExemptError(
            "--affected, --stability, --hidden and --save need each person's group, and "
            "--group-probabilities gives only chances of it."
        )
    if max_calls is not None and (assumptions or save):
        raise CausalExemptError(
            "--stability, --hidden and --save would call the model beyond --max-calls."
        )


def _read_people(
    source: DataFile,
    trained: Any,
    roles: Mapping[str, list[str]],
    counting: Mapping[str, Any],
    formulas: Mapping[str, str],
    bands: Mapping[str, Bands],
) -> tuple[pd.DataFrame, dict[str, Any], list[str]]:
    """The file's columns that the audit needs, their roles, and notes of any rows left out."""
    from causalexempt.predictors.adapt import trained_columns
    from causalexempt.tables.rows import banded
    from causalexempt.trained.request import MAX_ROWS

    names = source.names()
    shares = counting["group_probabilities"] or {}
    wanted = {counting[role]: role for role in ("counts", "weights", "label") if counting[role]}
    wanted |= dict.fromkeys(shares.values(), "group_probabilities")
    features = roles["features"] or trained_columns(trained, [n for n in names if n not in wanted])
    roles = {**roles, "features": features}
    wanted |= {name: "derived" for name in names if any(name in text for text in formulas.values())}
    wanted |= dict.fromkeys(formulas, "derived")
    listed = {"by": counting["by"], "cluster": [*filter(None, [counting["cluster"]])], **roles}
    if shares:
        del listed["protected"]
    wanted |= {name: role for role, columns in listed.items() for name in columns}
    frame, notes = source.cells(wanted, MAX_ROWS)
    # A model that takes the number itself still needs it, so then the bands go beside it.
    beside = {name: unused_name(f"{name} band", frame) for name in bands if name in features}
    named = {name: beside.get(name, name) for name in roles["protected"]}
    frame = frame.assign(**{named[name]: band for name, band in banded(frame, bands).items()})
    return frame, {**roles, "protected": [*named.values()]}, notes


def _evaluated(formula: str, people: pd.DataFrame) -> Any:
    return people.eval(formula, engine="python")


def _mechanisms(given: Many, frame: pd.DataFrame, roles: Mapping[str, list[str]]) -> Any:
    if not given:
        return None
    from causalexempt.cli.fitting import read_mechanisms

    return read_mechanisms(given, frame, {}, [name for names in roles.values() for name in names])

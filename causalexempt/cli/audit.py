"""The audit and models subcommands."""

import sys
import time
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import causalexempt as ce
from causalexempt.cli import options
from causalexempt.cli.model_files import bundled, kind_of, load_model, load_posterior, summary
from causalexempt.cli.options import (
    Many,
    read_cuts,
    show,
    split_names,
)
from causalexempt.cli.pages import PageRequest
from causalexempt.cli.workers import workers
from causalexempt.clock import deadline_in
from causalexempt.errors import CausalExemptError, as_names, check_known
from causalexempt.parallel import check_jobs
from causalexempt.results.base import Result
from causalexempt.tables.options import Layout, Spelling


def audit(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A bundled name, a .py file that defines scm, a graph (edges such as "
            "'sex -> hours', DOT, DAGitty or GML), or a posterior saved as .nc.",
        ),
    ],
    critical: Annotated[
        Many,
        Option(
            metavar="A,B",
            help="The features that the business needs; '' for none. By default, the list "
            "called critical in the model's file.",
        ),
    ] = None,
    method: Annotated[str, Option(help="auto, exact or sampled.")] = "auto",
    tol: Annotated[float | None, Option(help="The accuracy to aim for, in bits.")] = None,
    splits: Annotated[str, Option(help="best, or all to list every split.")] = "best",
    ignore_latents: Annotated[
        Many, Option(metavar="A,B", help="Latents that are honest coin flips.")
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Show the paper's other measures instead.")
    ] = False,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="CSV, TSV, xlsx or Parquet to fit the model to.")
    ] = None,
    fit_method: Annotated[str, Option(help="auto, nuts, svi or laplace.")] = "auto",
    latent: Annotated[
        Many, Option(metavar="A,B", help="Sites of a program that have no column on purpose.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE.nc", help="Keep the posterior, with the fitted table.")
    ] = None,
    posterior: options.SavedFit = None,
    num_draws: Annotated[
        int | None, Option(metavar="N", help="How many of the posterior's draws to audit.")
    ] = None,
    protected: Annotated[
        Many, Option(metavar="A,B", help="With edges: the columns that make the groups.")
    ] = None,
    output: Annotated[
        str | None, Option(metavar="COLUMN", help="With edges: the decision or score.")
    ] = None,
    threshold: Annotated[
        str | None, Option(metavar="CUT,CUT", help="With edges: the decision is score > cut.")
    ] = None,
    mechanism: Annotated[
        Many,
        Option(
            metavar="COLUMN=KIND",
            help="With edges: a kind or form, such as 'linear count', or levels in order, such "
            "as low,middle,high. Repeatable. Alone, linear or flexible is for all columns.",
        ),
    ] = None,
    counts: options.Counts = None,
    missing_values: options.MissingValues = None,
    as_text: options.AsText = None,
    names: options.Header = None,
    skip: options.Skip = 0,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = ".",
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Audit on this Dask cluster.")
    ] = None,
    time_limit: Annotated[
        float | None,
        Option(
            metavar="SECONDS", help="Stop fitting and auditing then, with the best result so far."
        ),
    ] = None,
    fail_above: options.FailAbove = None,
    html: options.Html = None,
    reason: options.Reasons = None,
    as_json: options.AsJson = False,
) -> None:
    """Audit a causal model: split its bias into exempt and non-exempt. --data fits it first."""
    kind, page = kind_of(model), PageRequest(html, reason)
    layout = options.layout(names, skip, delimiter, encoding, sheet)
    spelling = options.spelling(decimal, missing_values, as_text)
    if compare and (
        ignore_latents or tol or splits != "best" or method == "sampled" or num_draws or time_limit
    ):
        raise CausalExemptError("--compare is exact, and takes only --critical and --json.")
    if compare and (data or posterior or kind != "program"):
        raise CausalExemptError("--compare is for a program whose parameters all have values.")
    if kind != "edges":
        roles = {"protected": protected, "output": output, "threshold": threshold}
        _refuse(roles | {"mechanism": mechanism}, "a file of edges; other models carry their own")
    elif not (data and protected and output):
        _check_exists(model)
        raise CausalExemptError("A file of edges needs --data, --protected and --output.")
    if kind != "program":
        _refuse({"posterior": posterior, "latent": latent}, "a bundled model or a .py file")
    if kind == "posterior" or posterior:
        _refuse({"data": data}, "fitting, and a saved posterior is fitted already")
    if data is None:
        reading = layout != Layout() or spelling != Spelling()
        _refuse({"counts": counts, "save": save, "latent": latent}, "use with --data")
        _refuse({"fit-method": fit_method != "auto"}, "use with --data")
        _refuse({"names, --skip and the like": reading}, "use with --data")
    _check_destination(save)
    options.check_limit(fail_above)
    # A fit takes a while, so what can be checked before it is.
    check_known([method], ["auto", "exact", "sampled"], kind="method", argument="--method")

    result: Result
    end = deadline_in(time_limit)
    # What the model's own code prints must not mix with the result.
    with redirect_stdout(sys.stderr), workers(check_jobs(jobs), scheduler) as n_jobs:
        defined = load_model(model) if kind == "program" else {}
        if critical is None and "critical" not in defined:
            raise CausalExemptError(
                "Name the critical features with --critical A,B, or pass --critical '' for none."
            )
        chosen = defined["critical"] if critical is None else split_names(critical)
        page.check_features(as_names(chosen, "critical"))
        subject = defined.get("scm")
        if data is not None:
            from causalexempt.cli.fitting import Fitting
            from causalexempt.tables.rows import DataFile

            # The fit may take half of the time, and the audit has the rest.
            limit = time_limit and time_limit / 2
            fitting = Fitting(
                DataFile(data, layout, spelling), counts, chosen, fit_method, seed, limit
            )
            if kind == "program":
                subject = fitting.program(
                    defined["scm"], defined.get("counts"), split_names(latent)
                )
            else:
                subject = fitting.graph(
                    Path(model),
                    mechanism or [],
                    protected=split_names(protected),
                    output=output,
                    threshold=None if threshold is None else read_cuts(threshold, "--threshold"),
                )
            if save is not None:
                subject.save(save)
        elif kind == "posterior" or posterior:
            subject = load_posterior(posterior or Path(model), subject)
        else:
            _check_fitted(model, subject)
        if compare:
            result = ce.compare_measures(defined["scm"], critical=chosen)
        else:
            result = ce.audit(
                subject,  # type: ignore[arg-type]
                critical=chosen,
                method=method,
                tol=tol,
                splits=splits,
                ignore_latents=split_names(ignore_latents),
                num_draws=num_draws,
                seed=seed,
                n_jobs=n_jobs,
                time_limit=time_limit and max(end - time.time(), 1e-3),
            )
    # There is no posterior to ask here, so how the table was read and fitted goes with the result.
    fitted_notes = [
        note for note in getattr(subject, "notes", ()) if note not in " ".join(result.notes)
    ]
    result = replace(result, notes=(*result.notes, *fitted_notes))
    show(result, as_json)
    page.write(result, [Path(model), data, posterior])
    options.gate(result, "non_exempt", fail_above)


def models() -> None:
    """List the bundled models."""
    width = max(map(len, bundled()))
    for name, path in bundled().items():
        print(f"{name:{width}}  {summary(path)}")


def _refuse(given: Mapping[str, Any], purpose: str) -> None:
    for flag, value in given.items():
        if value:
            raise CausalExemptError(f"--{flag}: this is for {purpose}. Leave it out.")


def _check_exists(model: str) -> None:
    if not Path(model).is_file():
        raise CausalExemptError(f"There is no file {model!r}. Check the path of MODEL.")


def _check_destination(save: Path | None) -> None:
    if save and (save.suffix.lower() != ".nc" or not save.expanduser().parent.is_dir()):
        raise CausalExemptError(
            f"--save takes a name that ends in .nc, in a folder that exists, not {str(save)!r}."
        )


def _check_fitted(model: str, scm: Any) -> None:
    from causalexempt.scm.api import model_of

    if isinstance(scm, ce.SCM) and model_of(scm).free_parameters:
        raise CausalExemptError(
            f"{model} is unfitted: its parameters have priors but no values. Give a table with "
            "--data FILE, or a saved fit with --posterior FILE.nc."
        )

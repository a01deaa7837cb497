"""The audit and models subcommands."""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

import causalexempt as ce
from causalexempt.cli import gates, options, subjects
from causalexempt.cli.model_files import bundled, kind_of, summary
from causalexempt.cli.options import Many
from causalexempt.cli.outputs import ExportRequest, PageRequest, show
from causalexempt.cli.parsing import read_cuts, split_names
from causalexempt.cli.workers import Scheduler, workers
from causalexempt.clock import deadline_in
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.parallel import check_jobs
from causalexempt.results.base import Result


def audit(
    *,
    model: subjects.ModelArgument,
    critical: subjects.Critical = None,
    method: Annotated[str, Option(help="auto, exact or sampled.")] = "auto",
    tol: options.Tol = None,
    splits: Annotated[str, Option(help="best, or all to list every split.")] = "best",
    ignore_latents: Annotated[
        Many, Option(metavar="A,B", help="Latents that are honest coin flips.")
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Show the paper's other measures instead.")
    ] = False,
    fit: subjects.FitOptions,
    num_draws: subjects.NumDraws = None,
    protected: subjects.Protected = None,
    output: subjects.Output = None,
    threshold: subjects.Threshold = None,
    file_options: options.FileOptions,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    time_limit: Annotated[
        float | None,
        Option(
            metavar="SECONDS", help="Stop fitting and auditing then, with the best result so far."
        ),
    ] = None,
    reference: options.Reference = None,
    favourable: options.Favourable = None,
    fail_above: options.FailAbove = None,
    fail_gap: options.FailGap = None,
    export: options.Export = None,
    html: options.Html = None,
    reason: options.Reasons = None,
    as_json: options.AsJson = False,
) -> None:
    """Audit a causal model: split its bias into exempt and non-exempt. --data fits it first."""
    kind, page = kind_of(model), PageRequest(html, reason)
    sheets = ExportRequest(export, fit.data or Path(model))
    of_gaps = reference or favourable or fail_gap is not None
    of_sampling = tol or method == "sampled" or num_draws or time_limit
    if compare and (ignore_latents or splits != "best" or of_sampling or of_gaps):
        raise CausalExemptError("--compare is exact, and takes only --critical and --json.")
    if compare and (fit.data or fit.posterior or kind != "program"):
        raise CausalExemptError("--compare is for a program whose parameters all have values.")
    cuts = None if threshold is None else read_cuts(threshold, "--threshold")
    request = subjects.SubjectRequest(
        model=model,
        fit=fit,
        file_options=file_options,
        seed=seed,
        roles={"protected": split_names(protected), "output": output, "threshold": cuts},
        # The fit may take half of the time, and the audit has the rest.
        time_limit=time_limit and time_limit / 2,
    )
    gates.check_limit(fail_above)
    gates.check_gap_limit(fail_gap)
    check_known([method], ["auto", "exact", "sampled"], kind="method", argument="--method")

    result: Result
    end = deadline_in(time_limit)
    # What the model's own code prints must not mix with the result.
    with redirect_stdout(sys.stderr), workers(check_jobs(jobs), scheduler) as n_jobs:
        defined = request.definitions()
        page.check_features(chosen := subjects.chosen_critical(defined, critical))
        subject = request.subject(defined, chosen, "critical")
        if compare:
            result = ce.compare_measures(defined["scm"], critical=chosen)
        else:
            result = ce.audit(
                subject,
                critical=chosen,
                method=method,
                tol=tol,
                splits=splits,
                ignore_latents=split_names(ignore_latents),
                num_draws=num_draws,
                seed=seed,
                n_jobs=n_jobs,
                time_limit=time_limit and max(end - time.time(), 1e-3),
                reference=reference,
                favourable=favourable or None,
            )
    result = subjects.with_notes_of(subject, result)
    show(result, as_json)
    page.write(result, [Path(model), fit.data, fit.posterior])
    sheets.write(result)
    gates.gate_gaps(result, fail_gap)
    gates.gate(result, "non_exempt", fail_above)


def models() -> None:
    """List the bundled models."""
    width = max(map(len, bundled()))
    for name, path in bundled().items():
        print(f"{name:{width}}  {summary(path)}")

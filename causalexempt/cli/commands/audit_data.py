"""The audit-data subcommand."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from causalexempt.cli import gates, options
from causalexempt.cli.options import Many
from causalexempt.cli.outputs import ExportRequest, PageRequest, show
from causalexempt.cli.parsing import read_bins, read_cuts, split_names


def audit_data(
    *,
    file: Annotated[Path, Argument(metavar="FILE", help="CSV, TSV, xlsx, Parquet or '*.parquet'.")],
    protected: Annotated[list[str], Option(metavar="A,B", help="Columns that make the groups.")],
    output: Annotated[str, Option(metavar="COLUMN", help="The decision, score or amount.")],
    critical: Annotated[
        list[str], Option(metavar="A,B", help="Columns that it may rightly depend on; '' for none.")
    ],
    also_given: Annotated[
        Many, Option(metavar="A,B", help="More columns to hold equal, for CMI'.")
    ] = None,
    reference: options.Reference = None,
    features: Annotated[
        Many, Option(metavar="A,B", help="Other columns, which may account for the gap.")
    ] = None,
    sample: options.SampleOptions,
    learner: Annotated[
        Many, Option(metavar="A,B", help="Only these learners, such as linear or boosting.")
    ] = None,
    bins: options.Bins = None,
    threshold: Annotated[
        str | None, Option(metavar="CUT,CUT", help="Turn a score into a decision: score > cut.")
    ] = None,
    strata: Annotated[
        str, Option(metavar="auto|exact|learned", help="auto learns them if exact ones are sparse.")
    ] = "auto",
    favourable: options.Favourable = None,
    file_options: options.FileOptions,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    fail_above: options.FailAbove = None,
    fail_gap: options.FailGap = None,
    export: options.Export = None,
    html: options.Html = None,
    reason: options.Reasons = None,
    as_json: options.AsJson = False,
) -> None:
    """Audit a table of decisions, with no causal model."""
    from causalexempt.observational import audit

    page, sheets = PageRequest(html, reason), ExportRequest(export, file)
    page.check_features(split_names(critical))
    gates.check_limit(fail_above)
    gates.check_gap_limit(fail_gap)
    result = audit.audit_data(
        file,
        protected=split_names(protected),
        output=output,
        critical=split_names(critical),
        also_given=split_names(also_given),
        bins=read_bins(bins or []),
        threshold=None if threshold is None else read_cuts(threshold, "--threshold"),
        strata=strata,
        seed=seed,
        n_jobs=jobs,
        favourable=favourable or None,
        reference=reference,
        features=split_names(features),
        **sample.arguments(fail_above),
        learner=split_names(learner) or None,
        **asdict(file_options.layout),
        **asdict(file_options.spelling),
    )
    show(result, as_json)
    page.write(result, [file])
    sheets.write(result)
    gates.gate_gaps(result, fail_gap)
    gates.gate(result, "visible_non_exempt", fail_above)

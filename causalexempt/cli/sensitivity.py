"""The sensitivity subcommand."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

import causalexempt as ce
from causalexempt.cli import options, subjects
from causalexempt.cli.options import Many
from causalexempt.cli.outputs import PageRequest, show
from causalexempt.cli.parsing import read_cuts, split_names


def sensitivity(
    *,
    model: subjects.ModelArgument,
    critical: subjects.Critical = None,
    stability: Annotated[
        str | None, Option(metavar="1,0.9,0.5", help="How much of their rank twins keep.")
    ] = None,
    hidden: Annotated[Many, Option(metavar="A,B", help="Two columns with a hidden cause.")] = None,
    correlations: Annotated[
        str | None, Option(metavar="-0.5,0,0.5", help="Those of the two columns' noises.")
    ] = None,
    reference: options.Reference = None,
    favourable: options.Favourable = None,
    tol: options.Tol = None,
    fit: subjects.FitOptions,
    num_draws: subjects.NumDraws = None,
    protected: subjects.Protected = None,
    output: subjects.Output = None,
    threshold: subjects.Threshold = None,
    file_options: options.FileOptions,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    html: options.Html = None,
    as_json: options.AsJson = False,
) -> None:
    """Repeat an audit of a causal model under looser assumptions. --data fits it first."""
    page = PageRequest(html, None)
    flags = {"--threshold": threshold, "--stability": stability, "--correlations": correlations}
    cuts, stabilities, ties = (
        read_cuts(text, flag) if text else [] for flag, text in flags.items()
    )
    request = subjects.SubjectRequest(
        model=model,
        fit=fit,
        file_options=file_options,
        seed=seed,
        roles={"protected": split_names(protected), "output": output, "threshold": cuts or None},
    )
    with redirect_stdout(sys.stderr):
        chosen = subjects.chosen_critical(defined := request.definitions(), critical)
        subject = request.subject(defined, [*chosen, *split_names(hidden)])
        result = ce.sensitivity(
            subject,
            critical=chosen,
            stability=stabilities,
            hidden=split_names(hidden) or None,
            correlations=ties,
            reference=reference,
            favourable=favourable or None,
            tol=tol,
            num_draws=num_draws,
            seed=seed,
            n_jobs=jobs,
        )
    show(result := subjects.with_notes_of(subject, result), as_json)
    page.write(result, [Path(model), fit.data, fit.posterior])

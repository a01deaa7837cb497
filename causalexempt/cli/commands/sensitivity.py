"""The sensitivity subcommand."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import causalexempt as ce
from causalexempt.cli import options, subjects
from causalexempt.cli.outputs import PageRequest, show
from causalexempt.cli.parsing import read_cuts, split_names


def sensitivity(
    *,
    model: subjects.ModelArgument,
    critical: subjects.Critical = None,
    loosened: options.Loosening,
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
    cuts = read_cuts(threshold, "--threshold") if threshold else None
    assumptions = loosened.arguments()
    request = subjects.SubjectRequest(
        model=model,
        fit=fit,
        file_options=file_options,
        seed=seed,
        roles={"protected": split_names(protected), "output": output, "threshold": cuts},
    )
    with redirect_stdout(sys.stderr):
        chosen = subjects.chosen_critical(defined := request.definitions(), critical)
        subject = request.subject(defined, [*chosen, *split_names(loosened.hidden)])
        result = ce.sensitivity(
            subject,
            critical=chosen,
            **assumptions,
            reference=reference,
            favourable=favourable or None,
            tol=tol,
            num_draws=num_draws,
            seed=seed,
            n_jobs=jobs,
        )
    show(result := subjects.with_notes_of(subject, result), as_json)
    page.write(result, [Path(model), fit.data, fit.posterior])

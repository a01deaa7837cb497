"""The sensitivity subcommand."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import causalexempt as ce
from causalexempt.cli import options, subjects
from causalexempt.cli.option_sets import OptionSet
from causalexempt.cli.options import Many
from causalexempt.cli.outputs import PageRequest, show
from causalexempt.cli.parsing import read_cuts, split_names


@dataclass(frozen=True)
class Loosening(OptionSet):
    """The assumptions to loosen, and how far."""

    stability: Annotated[
        str | None, Option(metavar="1,0.9,0.5", help="How much of their rank twins keep.")
    ] = None
    hidden: Annotated[Many, Option(metavar="A,B", help="Two columns with a hidden cause.")] = None
    correlations: Annotated[
        str | None, Option(metavar="-0.5,0,0.5", help="Those of the two columns' noises.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """Those of ``ce.sensitivity`` that were given."""
        numbers = {"stability": self.stability, "correlations": self.correlations}
        given = {name: read_cuts(text, f"--{name}") for name, text in numbers.items() if text}
        return given | ({"hidden": pair} if (pair := split_names(self.hidden)) else {})


def sensitivity(
    *,
    model: subjects.ModelArgument,
    critical: subjects.Critical = None,
    loosened: Loosening,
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

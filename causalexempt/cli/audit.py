"""The audit and models subcommands."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

import causalexempt as ce
from causalexempt.cli.model_files import bundled, load_model, summary
from causalexempt.cli.options import AsJson, Seed, show, split_names
from causalexempt.results.base import Result


def audit(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A bundled name, or a .py file that defines scm.")
    ],
    critical: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="The features that the business needs; '' for none. By default, the list "
            "called critical in the model's file.",
        ),
    ] = None,
    method: Annotated[str, typer.Option(help="auto, exact or sampled.")] = "auto",
    tol: Annotated[float | None, typer.Option(help="The accuracy to aim for, in bits.")] = None,
    splits: Annotated[str, typer.Option(help="best, or all to list every split.")] = "best",
    ignore_latents: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Latents that are honest coin flips.")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Show the paper's other measures instead.")
    ] = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Audit a causal model: split its bias into exempt and non-exempt."""
    if compare and (ignore_latents or tol or splits != "best" or method == "sampled"):
        raise ce.CausalExemptError("--compare is exact, and takes only --critical and --json.")
    result: Result
    # What the model's own code prints must not mix with the result.
    with redirect_stdout(sys.stderr):
        names = load_model(model)
        if critical is None and "critical" not in names:
            raise ce.CausalExemptError(
                "Name the critical features with --critical A,B, or pass --critical '' for none."
            )
        chosen = names["critical"] if critical is None else split_names(critical)
        if compare:
            result = ce.compare_measures(names["scm"], critical=chosen)
        else:
            result = ce.audit(
                names["scm"],
                critical=chosen,
                method=method,
                tol=tol,
                splits=splits,
                ignore_latents=split_names(ignore_latents),
                seed=seed,
            )
    show(result, as_json)


def models() -> None:
    """List the bundled models."""
    width = max(map(len, bundled()))
    for name, path in bundled().items():
        print(f"{name:{width}}  {summary(path)}")

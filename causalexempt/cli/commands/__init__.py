"""The subcommands."""

import typer

from causalexempt.cli.commands import (
    audit,
    audit_data,
    audit_model,
    edges,
    effect,
    search,
    sensitivity,
)
from causalexempt.cli.option_sets import expanded

app = typer.Typer(
    help="Measure how much of a model's bias is not explained by the critical features.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    audit.audit,
    audit_data.audit_data,
    audit_model.audit_model,
    search.search,
    effect.effect,
    sensitivity.sensitivity,
    edges.edges,
    audit.models,
):
    app.command()(expanded(command))

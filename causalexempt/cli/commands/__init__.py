"""The subcommands."""

import typer

from causalexempt.cli.commands.of_findings import pay_report, periods, remedy, subgroups
from causalexempt.cli.commands.of_models import (
    audit,
    edges,
    effect,
    models,
    policies,
    recourse,
    sensitivity,
)
from causalexempt.cli.commands.of_tables import audit_data, audit_model, audit_text, search
from causalexempt.cli.flags import for_typer

app = typer.Typer(
    help="Measure how much of a model's bias is not explained by the critical features.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    audit,
    audit_data,
    audit_model,
    audit_text,
    search,
    subgroups,
    periods,
    remedy,
    pay_report,
    effect,
    policies,
    recourse,
    sensitivity,
    edges,
    models,
):
    app.command()(for_typer(command))
#: Typer itself would build every command again at each call.
run_command = typer.main.get_command(app)

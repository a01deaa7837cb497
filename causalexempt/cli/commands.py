"""The subcommands."""

import typer

from causalexempt.cli import audit, audit_data, audit_model, edges, effect, search, sensitivity

app = typer.Typer(
    help="Measure how much of a model's bias is not explained by the critical features.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(audit.audit)
app.command()(audit_data.audit_data)
app.command()(audit_model.audit_model)
app.command()(search.search)
app.command()(effect.effect)
app.command()(sensitivity.sensitivity)
app.command()(edges.edges)
app.command()(audit.models)

"""Options that several subcommands share."""

import json
from typing import Annotated

import typer

from causalexempt.results.base import Result

Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same answer.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def split_names(values: list[str] | None) -> list[str]:
    """Read ``--flag A,B`` and ``--flag A --flag B`` alike. An empty value is no name."""
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


def show(result: Result, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)

"""Options that several subcommands share."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from causalexempt.errors import CausalExemptError
from causalexempt.results.base import Result

Seed = Annotated[int, Option(min=0, help="The same seed gives the same answer.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]

Many = list[str] | None

Html = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report to print.")]
Reasons = Annotated[
    Many, Option(metavar="FEATURE=TEXT", help="For the report: why it is critical. Repeatable.")
]

Counts = Annotated[
    str | None, Option(metavar="COLUMN", help="How many people each row stands for.")
]
MissingValues = Annotated[
    Many, Option(metavar="A,B", help="More markers of a missing value, such as '?'.")
]
AsText = Annotated[
    Many, Option(metavar="A,B", help="Columns whose values are categories exactly as typed.")
]
Header = Annotated[Many, Option(metavar="A,B,...", help="Column names, for a file with no header.")]
Skip = Annotated[int, Option(metavar="N", help="Lines to pass over at the top.")]
Delimiter = Annotated[
    str | None, Option(metavar="CHAR", help="Between fields, if not one of , ; | or a tab.")
]
Decimal = Annotated[str, Option(metavar="CHAR", help="The decimal mark.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="If not UTF-8: cp1252, utf-16, ...")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet, if an xlsx has several.")]


def header_names(values: list[str] | None) -> tuple[str, ...] | None:
    """Here an empty name counts, since it holds a column's place."""
    return tuple(name.strip() for name in ",".join(values).split(",")) if values else None


def read_cuts(text: str, flag: str) -> list[float]:
    try:
        return [float(cut) for cut in text.split(",")]
    except ValueError:
        raise CausalExemptError(f"{flag} takes cuts such as 0.5 or 35,40, not {text!r}.") from None


def split_names(values: list[str] | None) -> list[str]:
    """Read ``--flag A,B`` and ``--flag A --flag B`` alike. An empty value is no name."""
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


def show(result: Result, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)

"""Options that several subcommands share."""

import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from causalexempt.cli.option_sets import OptionSet
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.results.base import Result
from causalexempt.results.uncertainty import LEVEL
from causalexempt.tables.options import Layout, Spelling

Seed = Annotated[int, Option(min=0, help="The same seed gives the same answer.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]

Many = list[str] | None

Html = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report to print.")]
Reasons = Annotated[
    Many, Option(metavar="FEATURE=TEXT", help="For the report: why it is critical. Repeatable.")
]

SavedFit = Annotated[
    Path | None, Option(metavar="FILE.nc", help="A saved fit of this program, in place of --data.")
]
Bins = Annotated[
    Many, Option(metavar="COLUMN=35,40", help="Cut into bands, upper edges included. Repeatable.")
]
Jobs = Annotated[int | None, Option(metavar="N", help="Workers to use; -1 for every core.")]
FailAbove = Annotated[
    float | None,
    Option(metavar="BITS", help="Exit 1 if the non-exempt bias's interval lies above this."),
]
FailGap = Annotated[
    float | None,
    Option(
        metavar="SIZE",
        help="Exit 1 if a group's unexplained gap is surely beyond this; 0.02 is two points.",
    ),
]
Reference = Annotated[
    str | None, Option(metavar="GROUP", help="Whom to compare with; the largest by default.")
]
Favourable = Annotated[
    Many, Option(metavar="VALUE", help="The decision that people want. Repeatable.")
]
Export = Annotated[
    Path | None, Option(metavar="FILE", help="Also write the gaps as .csv, or all as .xlsx.")
]
AllowPickle = Annotated[
    bool, Option("--allow-pickle", help="Load a pickle, which can run any code.")
]
Tol = Annotated[float | None, Option(help="The accuracy to aim for, in bits.")]
Counts = Annotated[
    str | None, Option(metavar="COLUMN", help="How many people each row stands for.")
]
Missing = Annotated[
    str, Option(metavar="error|drop|level", help="What to do with a missing value.")
]
MissingValues = Annotated[
    Many, Option(metavar="A,B", help="More markers of a missing value, such as '?'.")
]


@dataclass(frozen=True)
class FileOptions(OptionSet):
    """How a table's file is laid out, and how its values are written."""

    missing_values: MissingValues = None
    as_text: Annotated[
        Many, Option(metavar="A,B", help="Columns whose values are categories exactly as typed.")
    ] = None
    names: Annotated[
        Many, Option(metavar="A,B,...", help="Column names, for a file with no header.")
    ] = None
    skip: Annotated[int, Option(metavar="N", help="Lines to pass over at the top.")] = 0
    delimiter: Annotated[
        str | None, Option(metavar="CHAR", help="Between fields, if not one of , ; | or a tab.")
    ] = None
    decimal: Annotated[str, Option(metavar="CHAR", help="The decimal mark.")] = "."
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="If not UTF-8: cp1252, utf-16, ...")
    ] = None
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="The sheet, if an xlsx has several.")
    ] = None

    @property
    def layout(self) -> Layout:
        return Layout(
            names=header_names(self.names),
            skip=self.skip,
            delimiter=self.delimiter,
            encoding=self.encoding,
            sheet=self.sheet,
        )

    @property
    def spelling(self) -> Spelling:
        markers, literal = (tuple(split_names(own)) for own in (self.missing_values, self.as_text))
        return Spelling(decimal=self.decimal, missing_values=markers, as_text=literal)


def header_names(values: list[str] | None) -> tuple[str, ...] | None:
    """Here an empty name counts, since it holds a column's place."""
    return tuple(name.strip() for name in ",".join(values).split(",")) if values else None


def read_cuts(text: str, flag: str) -> list[float]:
    try:
        return [float(cut) for cut in text.split(",")]
    except ValueError:
        raise CausalExemptError(
            f"{flag} takes numbers such as 0.5 or 35,40, not {text!r}."
        ) from None


def split_names(values: list[str] | None) -> list[str]:
    """Read ``--flag A,B`` and ``--flag A --flag B`` alike. An empty value is no name."""
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


def show(result: Result, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)


def check_limit(
    limit: float | None, flag: str = "--fail-above", unit: str = "a number of bits"
) -> None:
    if limit is not None and not 0 <= limit < math.inf:
        raise CausalExemptError(f"{flag} takes {unit}, 0 or more, not {limit}.")


def check_gap_limit(limit: float | None) -> None:
    check_limit(limit, "--fail-gap", "a size in the output's units")


def gate_gaps(result: Any, limit: float | None) -> None:
    """A gap that could not be measured must not pass for a small one."""
    if limit is None:
        return
    if (gaps := result.gaps).empty:
        raise CausalExemptError("--fail-gap needs gaps. Name the good decision with --favourable.")
    rows = gaps.to_dict("index")
    for row in (row for row in rows.values() if row.get("missed")):
        row |= {
            f"unexplained{end}": row[f"real_unexplained{end}"] for end in ("", "_lower", "_upper")
        }
    # Among many slices, one would lie beyond by chance, so each must be a finding too.
    rows |= {
        key: row
        for key, row in getattr(result, "slices", gaps[:0]).to_dict("index").items()
        if row["p_adjusted"] <= LEVEL
    }
    beyond = [
        key
        for key, row in rows.items()
        if row["unexplained_lower"] > limit or row["unexplained_upper"] < -limit
    ]
    if beyond:
        print(
            f"Failed: the unexplained gap of {quoted(beyond)} is beyond {limit:g}.",
            file=sys.stderr,
        )
        raise Exit(1)
    if unknown := [key for key in gaps.index if math.isnan(rows[key]["unexplained"])]:
        raise CausalExemptError(f"--fail-gap: the gap of {quoted(unknown)} cannot be measured.")
    print(f"Passed: no unexplained gap is shown to be beyond {limit:g}.", file=sys.stderr)


def read_pairs(values: list[str], flag: str, form: str) -> dict[str, str]:
    """Read ``--flag A=x,B=y`` and ``--flag A=x --flag B=y`` alike."""
    pairs = [
        (a.strip(), b.strip()) for a, _, b in (own.rpartition("=") for own in split_names(values))
    ]
    if not all(map(all, pairs)) or len(found := dict(pairs)) < len(pairs):
        raise CausalExemptError(f"{flag} takes {form}, once for each, not {','.join(values)!r}.")
    return found


def gate(result: Result, name: str, limit: float | None) -> None:
    if limit is None:
        return
    if (low := result.interval(name)[0]) > limit:
        print(f"Failed: {name} is at least {low:.6f} bits, above {limit:g}.", file=sys.stderr)
        raise Exit(1)
    print(f"Passed: {name} could be as low as {low:.6f} bits.", file=sys.stderr)


def read_bins(values: list[str]) -> dict[str, list[float]]:
    bins: dict[str, list[float]] = {}
    for value in values:
        name, _, cuts = (part.strip() for part in value.rpartition("="))
        if not name:
            raise CausalExemptError(f"--bins takes COLUMN=35,40,45, not {value!r}.")
        if name in bins:
            raise CausalExemptError(f"--bins names {name!r} twice. Give all its cuts at once.")
        bins[name] = read_cuts(cuts, "--bins")
    return bins

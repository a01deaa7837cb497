"""Options that several subcommands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from causalexempt.cli.option_sets import OptionSet
from causalexempt.cli.parsing import header_names, read_cuts, read_pairs, split_names
from causalexempt.errors import CausalExemptError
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
GroupBins = Annotated[
    Many,
    Option(metavar="COLUMN=25,40", help="Groups from a protected number, upper edges included."),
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
class SampleOptions(OptionSet):
    """How the people of a table are counted and compared."""

    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The true outcome, for error rates.")
    ] = None
    by: Annotated[Many, Option(metavar="A,B", help="Also audit each of their values apart.")] = None
    counts: Counts = None
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Survey weights.")] = None
    cluster: Annotated[
        str | None, Option(metavar="COLUMN", help="What ties rows together, such as the person.")
    ] = None
    group_probabilities: Annotated[
        Many, Option(metavar="GROUP=COLUMN,...", help="In place of a protected column, as in BISG.")
    ] = None
    missing: Missing = "error"

    def arguments(self, fail_above: float | None) -> dict[str, Any]:
        """Those of the audit, which is to be gated at ``fail_above`` bits."""
        pairs = split_names(self.group_probabilities)
        shares = read_pairs(pairs, "--group-probabilities", "GROUP=COLUMN", last=True)
        if shares and fail_above is not None:
            raise CausalExemptError(
                "--group-probabilities gives no bits for --fail-above. Use --fail-gap."
            )
        return vars(self) | {"by": split_names(self.by), "group_probabilities": shares or None}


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

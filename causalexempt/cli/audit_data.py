"""The audit-data subcommand."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from causalexempt.cli.options import AsJson, Seed, show, split_names
from causalexempt.errors import CausalExemptError

Many = list[str] | None


def audit_data(
    file: Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV or Parquet file.")],
    protected: Annotated[list[str], Option(metavar="A,B", help="Columns that make the groups.")],
    output: Annotated[str, Option(metavar="COLUMN", help="The decision.")],
    critical: Annotated[
        list[str], Option(metavar="A,B", help="Columns that it may rightly depend on; '' for none.")
    ],
    also_given: Annotated[
        Many, Option(metavar="A,B", help="More columns to hold equal, for CMI'.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The true outcome, for equalized odds.")
    ] = None,
    counts: Annotated[
        str | None, Option(metavar="COLUMN", help="How many people each row stands for.")
    ] = None,
    bins: Annotated[
        Many,
        Option(metavar="COLUMN=35,40", help="Cut into bands, upper edges included. Repeatable."),
    ] = None,
    threshold: Annotated[
        str | None, Option(metavar="CUT,CUT", help="Turn a score into a decision: score > cut.")
    ] = None,
    strata: Annotated[
        str, Option(metavar="auto|exact", help="auto refuses sparse strata; exact insists.")
    ] = "auto",
    missing: Annotated[
        str, Option(metavar="error|drop|level", help="What to do with a missing value.")
    ] = "error",
    missing_values: Annotated[
        Many, Option(metavar="A,B", help="More markers of a missing value, such as '?'.")
    ] = None,
    as_text: Annotated[
        Many, Option(metavar="A,B", help="Columns whose values are categories exactly as typed.")
    ] = None,
    names: Annotated[
        Many, Option(metavar="A,B,...", help="Column names, for a file with no header.")
    ] = None,
    skip: Annotated[int, Option(metavar="N", help="Lines to pass over at the top.")] = 0,
    delimiter: Annotated[
        str | None, Option(metavar="CHAR", help="Between fields, if not one of , ; | or a tab.")
    ] = None,
    decimal: Annotated[str, Option(metavar="CHAR", help="The decimal mark.")] = ".",
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="If not UTF-8: cp1252, utf-16, ...")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Audit a table of decisions, with no causal model."""
    from causalexempt.observational import audit

    result = audit.audit_data(
        file,
        protected=split_names(protected),
        output=output,
        critical=split_names(critical),
        also_given=split_names(also_given),
        label=label,
        counts=counts,
        bins=_bins(bins or []),
        threshold=None if threshold is None else _cuts(threshold, "--threshold"),
        strata=strata,
        missing=missing,
        seed=seed,
        names=",".join(names).split(",") if names else None,
        skip=skip,
        delimiter=delimiter,
        encoding=encoding,
        decimal=decimal,
        missing_values=split_names(missing_values),
        as_text=split_names(as_text),
    )
    show(result, as_json)


def _bins(values: list[str]) -> dict[str, list[float]]:
    bins: dict[str, list[float]] = {}
    for value in values:
        name, _, cuts = (part.strip() for part in value.rpartition("="))
        if not name:
            raise CausalExemptError(f"--bins takes COLUMN=35,40,45, not {value!r}.")
        if name in bins:
            raise CausalExemptError(f"--bins names {name!r} twice. Give all its cuts at once.")
        bins[name] = _cuts(cuts, "--bins")
    return bins


def _cuts(text: str, flag: str) -> list[float]:
    try:
        return [float(cut) for cut in text.split(",")]
    except ValueError:
        raise CausalExemptError(f"{flag} takes cuts such as 0.5 or 35,40, not {text!r}.") from None

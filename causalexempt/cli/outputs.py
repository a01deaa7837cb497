"""Where a result goes: the terminal, a page, a spreadsheet and the exit code."""

import hashlib
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from causalexempt.atomic import check_destination
from causalexempt.cli.config import command_line
from causalexempt.cli.flags import Flag, read_pairs
from causalexempt.cli.options import Pairs
from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.estimates.contrast import group_label
from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.verdict import Evidence
from causalexempt.report.document import combined
from causalexempt.report.exports import SUFFIXES
from causalexempt.results.base import Result, write_page

#: The options that every command has.
PAGE = "html", "reason", "title", "author", "wording", "as_json"


@dataclass
class OutputOptions:
    """These are checked before the work, so that a slip does not cost its time."""

    fail_above: Annotated[
        float | None,
        Flag("BITS", "Exit 1 if the non-exempt bias is above this, and 3 if it may be."),
    ] = None
    fail_gap: Annotated[
        float | None,
        Flag("SIZE", "Exit 1 if an unexplained gap is beyond this, and 3 if one may be."),
    ] = None
    export: Annotated[
        Path | None, Flag("FILE", "Also write the gaps as .csv, or all as .xlsx.")
    ] = None
    html: Annotated[Path | None, Flag("FILE.html", "Also write a report to print.")] = None
    reason: Annotated[
        Pairs, Flag("FEATURE=TEXT", "For the report: why it is critical. Repeatable.", read_pairs)
    ] = None
    title: Annotated[str | None, Flag("TEXT", "For the report: its title.")] = None
    author: Annotated[str | None, Flag("TEXT", "For the report: who wrote it.")] = None
    wording: Annotated[
        Pairs,
        Flag(
            "PHRASE=YOURS",
            "For the report: your own words, as 'prediction > 0.85=approved'. Repeatable.",
            partial(read_pairs, split=str.rpartition),
        ),
    ] = None
    as_json: Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")] = (
        False
    )

    def __post_init__(self) -> None:
        _check_limit(self.fail_above, "--fail-above takes a number of bits")
        _check_limit(self.fail_gap, "--fail-gap takes a size in the output's units")
        if self.html:
            check_destination(self.html, "--html", (".html", ".htm"))
        else:
            for name in filter(vars(self).get, PAGE[1:-1]):
                raise CausalExemptError(f"--{name} is for use with --html.")

    def check(self, critical: Sequence[str], *inputs: Path | None) -> None:
        check_known(self.reason or (), critical, kind="critical feature", argument="--reason")
        check_export(self.export, "--export", *inputs)

    def write(
        self,
        result: Any,
        inputs: Iterable[Path | None],
        notes: Iterable[str] = (),
        **further: Result,
    ) -> None:
        """The ``notes`` of how a table was read and fitted join the result's own.

        ``further`` results follow the first or, in JSON, are members of it by their names.
        """
        added = [note for note in dict.fromkeys(notes) if note not in " ".join(result.notes)]
        result = replace(result, notes=(*result.notes, *added))
        try:
            self._write_files(result, inputs, further.values())
        finally:
            if self.as_json:
                members = {name: other.to_dict() for name, other in further.items()}
                _show(json.dumps(result.to_dict() | members, indent=2, allow_nan=False))
            else:
                _show(result, *further.values())

    def _write_files(
        self, result: Any, inputs: Iterable[Path | None], further: Iterable[Result]
    ) -> None:
        if self.html:
            document = combined([one.document() for one in (result, *further)])
            hashes = [*_hashes(inputs), *document.hashes]
            document = replace(document, hashes=hashes, calls=[command_line()])
            options = {name: getattr(self, name) for name in ("title", "author", "wording")}
            write_page(document, self.html, reasons=self.reason, **options)
        if self.export and self.export.suffix.lower() == ".csv":
            result.to_csv(self.export)
        elif self.export:
            result.to_excel(self.export)

    def gate(
        self, result: Any, bits: str = "non_exempt", further: Iterable[tuple["Ruling", str]] = ()
    ) -> None:
        """Pass only if every interval is inside its limit. A failure outranks a doubt."""
        rulings = list(further)
        if self.fail_gap is not None:
            rulings.append(_on_gaps(result.evidence, self.fail_gap))
        if self.fail_above is not None:
            rulings.append(_on_bits(result, bits, self.fail_above))
        for ruling, reason in rulings:
            print(f"{ruling.name.title()}: {reason}.", file=sys.stderr)
        for ruling in (Ruling.FAILED, Ruling.UNDECIDED):
            if ruling in dict(rulings):
                raise Exit(ruling.value)


class Ruling(Enum):
    """A gate's, by its exit code."""

    PASSED = 0
    FAILED = 1
    UNDECIDED = 3


def _on_gaps(evidence: Evidence, limit: float) -> tuple[Ruling, str]:
    if not evidence.gaps:
        raise CausalExemptError("--fail-gap needs gaps. Name the good decision with --favourable.")
    if beyond := evidence.beyond(limit):
        return Ruling.FAILED, f"the unexplained gap of {_names(beyond)} is beyond {limit:g}"
    if unsure := evidence.not_within(limit):
        return Ruling.UNDECIDED, f"the unexplained gap of {_names(unsure)} may be beyond {limit:g}"
    return Ruling.PASSED, f"every unexplained gap is within {limit:g}"


def _on_bits(result: Any, name: str, limit: float) -> tuple[Ruling, str]:
    # An exact audit's bounds are a millionth of a bit apart.
    low, high = (round(end, 6) for end in result.interval(name))
    if low > limit:
        return Ruling.FAILED, f"{name} is at least {low:.6f} bits, above {limit:g}"
    if high > limit or math.isnan(high):
        return Ruling.UNDECIDED, f"{name} may be as high as {high:.6f} bits, above {limit:g}"
    # Where the critical features give the group away, they explain any decision, in bits.
    gaps = result.evidence.gaps if hasattr(result, "evidence") else ()
    if unmatched := [gap for gap in gaps if not gap.is_measured]:
        return Ruling.UNDECIDED, f"nobody is comparable with {_names(unmatched)}"
    return Ruling.PASSED, f"{name} is at most {high:.6f} bits"


def _names(gaps: Iterable[Gap]) -> str:
    return quoted(group_label((*gap.within, *gap.levels)) for gap in gaps)


def _show(*parts: object) -> None:
    """A reader that stops early, such as ``head``, changes no exit code."""
    try:
        print(*parts, sep="\n\n", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def check_export(path: Path | None, flag: str, *others: Path | None) -> None:
    """It must not overwrite any of the ``others``."""
    if path is None:
        return
    check_destination(path, flag, SUFFIXES)
    for other in filter(None, others):
        if path.expanduser().resolve() == other.expanduser().resolve():
            raise CausalExemptError(f"{flag} would overwrite {str(other)!r}.")


def _check_limit(limit: float | None, usage: str) -> None:
    if limit is not None and not 0 <= limit < math.inf:
        raise CausalExemptError(f"{usage}, 0 or more, not {limit}.")


def _hashes(inputs: Iterable[Path | None]) -> Iterator[tuple[str, str]]:
    from causalexempt.tables.files import files_of

    for pattern in map(Path.expanduser, dict.fromkeys(filter(None, inputs))):
        # A bundled model's name is no file.
        if pattern.suffix or pattern.is_file():
            for path in files_of(pattern):
                with path.open("rb") as file:
                    yield f"SHA-256 of {path}", hashlib.file_digest(file, "sha256").hexdigest()

"""Where a result goes: the terminal, a page, a spreadsheet and the exit code."""

import hashlib
import json
import math
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from causalexempt.atomic import check_destination, write_for_user
from causalexempt.cli.flags import Flag, read_pairs
from causalexempt.cli.options import Pairs
from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.estimates.contrast import group_label
from causalexempt.report.exports import SUFFIXES
from causalexempt.results.base import Result


@dataclass
class OutputOptions:
    """These are checked before the work, so that a slip does not cost its time."""

    fail_above: Annotated[
        float | None, Flag("BITS", "Exit 1 if the non-exempt bias's interval lies above this.")
    ] = None
    fail_gap: Annotated[
        float | None,
        Flag(
            "SIZE", "Exit 1 if a group's unexplained gap is surely beyond this; 0.02 is two points."
        ),
    ] = None
    export: Annotated[
        Path | None, Flag("FILE", "Also write the gaps as .csv, or all as .xlsx.")
    ] = None
    html: Annotated[Path | None, Flag("FILE.html", "Also write a report to print.")] = None
    reason: Annotated[
        Pairs, Flag("FEATURE=TEXT", "For the report: why it is critical. Repeatable.", read_pairs)
    ] = None
    as_json: Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")] = (
        False
    )

    def __post_init__(self) -> None:
        _check_limit(self.fail_above, "--fail-above takes a number of bits")
        _check_limit(self.fail_gap, "--fail-gap takes a size in the output's units")
        if self.html:
            check_destination(self.html, "--html", (".html", ".htm"))
        elif self.reason:
            raise CausalExemptError("--reason is for use with --html.")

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
        if self.as_json:
            members = {name: other.to_dict() for name, other in further.items()}
            print(json.dumps(result.to_dict() | members, indent=2, allow_nan=False))
        else:
            print(result, *further.values(), sep="\n\n")
        if self.html:
            from causalexempt.report.html import as_page

            document = result.document()
            for other in further.values():
                document = document.followed_by(other.document())
            page = as_page(document, self.reason or {}, _provenance(inputs))
            write_for_user(self.html, page.encode(errors="replace"), "audit.html")
        if self.export and self.export.suffix.lower() == ".csv":
            result.to_csv(self.export)
        elif self.export:
            result.to_excel(self.export)

    def gate(self, result: Result, bits: str = "non_exempt") -> None:
        if self.fail_gap is not None:
            gate_gaps(result, self.fail_gap)
        if self.fail_above is not None:
            low = result.interval(bits)[0]
            if low > self.fail_above:
                _fail(f"{bits} is at least {low:.6f} bits, above {self.fail_above:g}")
            print(f"Passed: {bits} could be as low as {low:.6f} bits.", file=sys.stderr)


def gate_gaps(result: Any, limit: float) -> None:
    """A gap that could not be measured must not pass for a small one."""
    evidence = result.evidence
    if not evidence.gaps:
        raise CausalExemptError("--fail-gap needs gaps. Name the good decision with --favourable.")
    beyond = [group_label((*gap.within, *gap.levels)) for gap in evidence.beyond(limit)]
    if beyond:
        _fail(f"the unexplained gap of {quoted(beyond)} is beyond {limit:g}")
    unknown = [group_label(gap.levels) for gap in evidence.gaps if not gap.is_measured]
    if unknown:
        raise CausalExemptError(f"--fail-gap: the gap of {quoted(unknown)} cannot be measured.")
    print(f"Passed: no unexplained gap is shown to be beyond {limit:g}.", file=sys.stderr)


def _fail(finding: str) -> None:
    print(f"Failed: {finding}.", file=sys.stderr)
    raise Exit(1)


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


def _provenance(inputs: Iterable[Path | None]) -> dict[str, str]:
    from causalexempt.tables.files import files_of

    facts = {"command": shlex.join(["causalexempt", *sys.argv[1:]])}
    for pattern in map(Path.expanduser, filter(None, inputs)):
        # A bundled model's name is no file.
        if pattern.suffix or pattern.is_file():
            for path in files_of(pattern):
                with path.open("rb") as file:
                    facts[f"SHA-256 of {path}"] = hashlib.file_digest(file, "sha256").hexdigest()
    return facts

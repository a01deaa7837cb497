"""Where a result goes: the terminal, a page and a spreadsheet."""

import hashlib
import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from causalexempt.atomic import check_destination, write_for_user
from causalexempt.cli.parsing import read_pairs
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.report.exports import SUFFIXES
from causalexempt.results.base import Result


def show(result: Result, as_json: bool, **further: Result) -> None:
    """``further`` results follow the first or, in JSON, are members of it by their names."""
    if as_json:
        found = result.to_dict() | {name: own.to_dict() for name, own in further.items()}
        print(json.dumps(found, indent=2, allow_nan=False))
    else:
        print(result, *further.values(), sep="\n\n")


class ExportRequest:
    """Checked before the audit too. It must not overwrite the ``source``."""

    def __init__(self, path: Path | None, source: Path, flag: str = "--export") -> None:
        self.path = path
        if path is None:
            return
        check_destination(path, flag, SUFFIXES)
        if path.expanduser().resolve() == source.expanduser().resolve():
            raise CausalExemptError(f"{flag} would overwrite {str(source)!r}.")

    def write(self, result: Result) -> None:
        if self.path is not None:
            (result.to_csv if self.path.suffix.lower() == ".csv" else result.to_excel)(self.path)


class PageRequest:
    """Checked before the audit, so that a slip does not cost its time."""

    def __init__(self, path: Path | None, reasons: Sequence[str] | None) -> None:
        self.path, self.reasons = path, read_pairs(reasons, "--reason", "FEATURE=TEXT")
        if reasons and path is None:
            raise CausalExemptError("--reason is for use with --html.")
        if path is not None:
            check_destination(path, "--html", (".html", ".htm"))

    def check_features(self, critical: Sequence[str]) -> None:
        check_known(self.reasons, critical, kind="critical feature", argument="--reason")

    def write(self, result: Result, inputs: Iterable[Path | None], **further: Result) -> None:
        if self.path is None:
            return
        from causalexempt.report.html import as_page
        from causalexempt.tables.files import files_of

        facts = {"command": shlex.join(["causalexempt", *sys.argv[1:]])}
        given = (path.expanduser() for path in inputs if path is not None)
        # A bundled model's name is no file.
        for path in (own for one in given if one.suffix or one.is_file() for own in files_of(one)):
            with path.open("rb") as file:
                facts[f"SHA-256 of {path}"] = hashlib.file_digest(file, "sha256").hexdigest()
        document = result.document()
        for own in further.values():
            document = document.followed_by(own.document())
        page = as_page(document, self.reasons, facts)
        write_for_user(self.path, page.encode(errors="replace"), "audit.html")

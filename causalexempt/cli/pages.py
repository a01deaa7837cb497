"""The --html, --reason and --export options."""

import hashlib
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from causalexempt.atomic import write_for_user
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.results.base import Result
from causalexempt.results.frames import check_export


class ExportRequest:
    """Checked before the audit too. It must not overwrite the ``source``."""

    def __init__(self, path: Path | None, source: Path, flag: str = "--export") -> None:
        self.path = path
        if path is None:
            return
        check_export(path, flag)
        if path.expanduser().resolve() == source.expanduser().resolve():
            raise CausalExemptError(f"{flag} would overwrite the table, {str(source)!r}.")

    def write(self, result: Result) -> None:
        if self.path is not None:
            (result.to_csv if self.path.suffix.lower() == ".csv" else result.to_excel)(self.path)


class PageRequest:
    """Checked before the audit, so that a slip does not cost its time."""

    def __init__(self, path: Path | None, reasons: Sequence[str] | None) -> None:
        self.path, self.reasons = path, dict[str, str]()
        if reasons and path is None:
            raise CausalExemptError("--reason is for use with --html.")
        if path is not None and path.suffix.lower() not in (".html", ".htm"):
            raise CausalExemptError(f"--html takes a name that ends in .html, not {str(path)!r}.")
        if path is not None and not path.expanduser().parent.is_dir():
            raise CausalExemptError(f"--html: the folder {str(path.parent)!r} does not exist.")
        for reason in reasons or ():
            name, _, text = (part.strip() for part in reason.partition("="))
            if not text or name in self.reasons:
                raise CausalExemptError(
                    f"--reason takes FEATURE=TEXT, once for each feature, not {reason!r}."
                )
            self.reasons[name] = text

    def check_features(self, critical: Sequence[str]) -> None:
        check_known(self.reasons, critical, kind="critical feature", argument="--reason")

    def write(self, result: Result, inputs: Iterable[Path | None]) -> None:
        if self.path is None:
            return
        from causalexempt.report.html import as_page

        facts = {"command": shlex.join(["causalexempt", *sys.argv[1:]])}
        for path in inputs:
            if path is not None and path.expanduser().is_file():
                with path.expanduser().open("rb") as file:
                    facts[f"SHA-256 of {path}"] = hashlib.file_digest(file, "sha256").hexdigest()
        page = as_page(result.document(), self.reasons, facts)
        write_for_user(self.path, page.encode(errors="replace"), "audit.html")

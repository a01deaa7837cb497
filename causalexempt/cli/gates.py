"""The --fail-above and --fail-gap options."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING

from typer import Exit

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.contrast import group_label
from causalexempt.results.base import Result

if TYPE_CHECKING:
    from causalexempt.results.audit.base import GapAudit


def check_limit(
    limit: float | None, flag: str = "--fail-above", unit: str = "a number of bits"
) -> None:
    if limit is not None and not 0 <= limit < math.inf:
        raise CausalExemptError(f"{flag} takes {unit}, 0 or more, not {limit}.")


def check_gap_limit(limit: float | None) -> None:
    check_limit(limit, "--fail-gap", "a size in the output's units")


def gate_gaps(result: GapAudit, limit: float | None) -> None:
    """A gap that could not be measured must not pass for a small one."""
    if limit is None:
        return
    evidence = result.evidence
    if not evidence.gaps:
        raise CausalExemptError("--fail-gap needs gaps. Name the good decision with --favourable.")
    if beyond := [group_label((*gap.within, *gap.levels)) for gap in evidence.beyond(limit)]:
        print(
            f"Failed: the unexplained gap of {quoted(beyond)} is beyond {limit:g}.",
            file=sys.stderr,
        )
        raise Exit(1)
    if unknown := [group_label(gap.levels) for gap in evidence.gaps if not gap.is_measured]:
        raise CausalExemptError(f"--fail-gap: the gap of {quoted(unknown)} cannot be measured.")
    print(f"Passed: no unexplained gap is shown to be beyond {limit:g}.", file=sys.stderr)


def gate(result: Result, name: str, limit: float | None) -> None:
    if limit is None:
        return
    if (low := result.interval(name)[0]) > limit:
        print(f"Failed: {name} is at least {low:.6f} bits, above {limit:g}.", file=sys.stderr)
        raise Exit(1)
    print(f"Passed: {name} could be as low as {low:.6f} bits.", file=sys.stderr)

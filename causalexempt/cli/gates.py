"""The --fail-above and --fail-gap options."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from typer import Exit

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.results.base import Result
from causalexempt.results.uncertainty import LEVEL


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
    # Among many slices, one would lie beyond by chance, so each must be a finding too.
    rows |= {
        key: row
        for key, row in getattr(result, "slices", gaps[:0]).to_dict("index").items()
        if row["p_adjusted"] <= LEVEL
    }
    beyond = [key for key, row in rows.items() if _is_beyond(row, limit)]
    if beyond:
        print(
            f"Failed: the unexplained gap of {quoted(beyond)} is beyond {limit:g}.",
            file=sys.stderr,
        )
        raise Exit(1)
    if unknown := [key for key in gaps.index if math.isnan(rows[key]["unexplained"])]:
        raise CausalExemptError(f"--fail-gap: the gap of {quoted(unknown)} cannot be measured.")
    print(f"Passed: no unexplained gap is shown to be beyond {limit:g}.", file=sys.stderr)


def _is_beyond(row: Mapping[str, float], limit: float) -> bool:
    """A gap that may rest on a suspect feature must be beyond with that held too."""
    names = [name for name in ("unexplained", "unexplained_held") if name in row]
    names = names[:1] if math.isnan(row[names[-1]]) else names
    above = all(row[f"{name}_lower"] > limit for name in names)
    return above or all(row[f"{name}_upper"] < -limit for name in names)


def gate(result: Result, name: str, limit: float | None) -> None:
    if limit is None:
        return
    if (low := result.interval(name)[0]) > limit:
        print(f"Failed: {name} is at least {low:.6f} bits, above {limit:g}.", file=sys.stderr)
        raise Exit(1)
    print(f"Passed: {name} could be as low as {low:.6f} bits.", file=sys.stderr)

"""Numbers and sentences that several kinds of result share."""

from collections.abc import Sequence

from causalexempt.results.base import Result
from causalexempt.results.posterior import OverDraws

CHOICE = (
    "Which features are critical is the auditor's choice. Another choice gives another result, "
    "and this report does not judge whether the choice is lawful."
)
BITS = (
    "Bits measure how much a decision reveals about a person's group. 0 is nothing, and 1 is "
    "enough to tell two equally large groups apart without fail."
)
POOR_FIT = "The fit has problems, so do not rely on these numbers."
FINGERPRINT = "SHA-256 of the audited columns"


def number(value: float) -> str:
    """Six decimals, which is what the solver certifies."""
    return f"{value:.6f}"


def span(low: float, high: float) -> str:
    return f"[{number(low)}, {number(high)}]"


def percent(share: float) -> str:
    """Never round a part up to everything, or down to nothing."""
    if 0 < share < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def first_few(names: Sequence[str], rest: str = "{:,} more") -> str:
    """Five names, and ``rest`` with the number of any others."""
    others = [rest.format(len(names) - 5)] if len(names) > 5 else []
    return listed([*names[:5], *others])


def paragraph(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def distrust(result: Result) -> list[str]:
    """The paragraph that opens a result of a poor fit."""
    if isinstance(result, OverDraws) and result.fit_problems:
        return [paragraph(POOR_FIT, *result.fit_problems)]
    return []


def other_notes(result: Result) -> list[str]:
    """The notes but for a fit's problems, which the finding states."""
    said = result.fit_problems if isinstance(result, OverDraws) else ()
    return [note for note in result.notes if note not in said]

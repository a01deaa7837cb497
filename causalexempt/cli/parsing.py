"""Names, numbers and pairs, as they are written in options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from causalexempt.errors import CausalExemptError

if TYPE_CHECKING:
    from causalexempt.tables.numbers import Bands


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


def read_pairs(
    values: Sequence[str] | None, flag: str, form: str, last: bool = False
) -> dict[str, str]:
    """Read each ``NAME=VALUE``. It is cut at its first equals sign, or else at its ``last``."""
    found: dict[str, str] = {}
    for text in values or ():
        name, _, value = (own.strip() for own in (text.rpartition if last else text.partition)("="))
        if not (name and value):
            raise CausalExemptError(f"{flag} takes {form}, not {text!r}.")
        if name in found:
            raise CausalExemptError(
                f"{flag} takes {form}, once for each, and names {name!r} twice."
            )
        found[name] = value
    return found


def group_bands(values: Sequence[str] | None, protected: Sequence[str]) -> dict[str, Bands]:
    from causalexempt.tables import numbers

    return numbers.read_bins(read_bins(values), protected, "protected column", "--bins")


def read_bins(values: Sequence[str] | None) -> dict[str, list[float]]:
    pairs = read_pairs(values, "--bins", "COLUMN=35,40,45", last=True)
    return {name: read_cuts(cuts, "--bins") for name, cuts in pairs.items()}

"""The output column as decisions, for the bits, and as one number a person, for the gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalexempt.contrasts.sparsity import is_score
from causalexempt.errors import CausalExemptError, as_list, check_known, warn
from causalexempt.results.gaps import Scale
from causalexempt.results.groups import Level, level_name
from causalexempt.tables.cells import Cells, joint_codes, joint_levels
from causalexempt.tables.numbers import Bands
from causalexempt.tables.options import option

_WELCOME = {"1", "1.0", "true", "yes", "y", "accept", "accepted", "admit", "admitted", "approve"}
_WELCOME |= {"approved", "good", "granted", "hire", "hired", "pass", "passed", "selected"}


@dataclass(frozen=True)
class Outcome:
    """One output.

    Attributes
    ----------
    codes, decisions, ordered
        Each row's place among the decisions, and whether those lie in an order.
    good
        Which decisions count as selected. All false if that is not known.
    values, scale
        What gaps are means of: numbers, or truth values. None if there is nothing to average.
    deciles
        For a score, the cuts between its decisions.
    """

    codes: np.ndarray
    decisions: tuple[Level, ...]
    ordered: bool
    good: np.ndarray
    values: np.ndarray | None
    scale: Scale | None
    notes: tuple[str, ...] = ()
    deciles: tuple[float, ...] = ()


def read_outcome(
    cells: Cells, mass: np.ndarray, name: str, favourable: Any, possible: Sequence[Level] | None
) -> Outcome:
    """``possible`` are the decisions in their order, if more are known than people got."""
    column, codes = cells.frame[name].cat, joint_codes(cells.frame, [name])
    decisions = tuple(level for (level,) in joint_levels(cells.frame, [name], codes))
    numeric = column.categories.dtype.kind in "iuf"
    if is_score(cells, name):
        return _of_score(name, _numbers(name, decisions)[codes], mass, favourable)
    ordered, names, notes = column.ordered or numeric, list(map(level_name, decisions)), list[str]()
    possible = decisions if possible is None else [*possible, *{None} & {*decisions}]
    # A number is in its own units, even if it has only two values.
    is_amount = numeric and cells.kinds[name] == "numbers" and not {*decisions} <= {0, 1, None}
    if favourable is None:
        wanted = [] if is_amount else _assumed(name, list(map(level_name, possible)), notes)
    else:
        wanted = named_decisions(favourable, possible)
    good, known = np.isin(names, wanted), [own for own in decisions if own is not None]
    if wanted:
        scale = Scale(name, tuple(wanted), True)
        return Outcome(codes, decisions, ordered, good, good[codes], scale, tuple(notes))
    advice = f"name the good decision: {option('favourable')}."
    if len(known) in (1, 2) and not is_amount:
        later = np.array([own is known[-1] for own in decisions])
        scale = Scale(name, (level_name(known[-1]),), False)
        if len(names) > 1:
            notes = [f"{own} Impact ratios and shortfalls need it." for own in guess_notes(scale)]
            notes = notes or [f"For impact ratios and shortfalls, {advice}"]
        return Outcome(codes, decisions, ordered, good, later[codes], scale, tuple(notes))
    if is_amount and np.isfinite(np.array(decisions, float)).all():
        values, note = (
            np.array(decisions, float)[codes],
            f"For impact ratios and shortfalls, {advice}",
        )
        return Outcome(codes, decisions, ordered, good, values, Scale(name), (note,))
    note = f"{name!r} has {len(names)} decisions and no mean. For gaps and impact ratios, {advice}"
    return Outcome(codes, decisions, ordered, good, None, None, (note,))


def _reads_like_yes(level: str) -> bool:
    return level.casefold() in _WELCOME or level.startswith(">")


def guess_notes(scale: Scale) -> list[str]:
    """For a decision that is counted only because it is the later of two."""
    if scale.favourable or all(map(_reads_like_yes, scale.counted)):
        return []
    return [
        f"The gaps are in the share with {scale.decision}, which may be the decision that people "
        f"do not want. Name the good one with {option('favourable')}."
    ]


def usual_one(levels: Sequence[str]) -> str | None:
    """The one of two levels that reads like a yes."""
    usual = [own for own in levels if _reads_like_yes(own)]
    # Among 1 and 2, either may be the good outcome.
    plain = len(levels) == 2 and len(usual) == 1 and not {"2", "2.0"} & set(levels)
    return usual[0] if plain else None


def named_level(wanted: Any, levels: Sequence[Level]) -> str:
    """The name of the level that the user means, or else what they wrote."""
    for exact in (True, False):
        for level in levels:
            name = level_name(level)
            spellings = (
                {name}
                if exact
                else {name.casefold(), name.replace(" ", ""), name.removesuffix(".0"), f"{name}.0"}
            )
            if (
                level == wanted
                or (str(wanted) if exact else str(wanted).strip().casefold()) in spellings
            ):
                return name
    return str(wanted)


def _assumed(name: str, levels: Sequence[str], notes: list[str]) -> list[str]:
    if (usual := usual_one(levels)) is None:
        return []
    risk = " A high score may be a risk." if usual.startswith(">") else ""
    notes.append(
        f"{usual!r} in {name!r} was assumed to be the decision that people want.{risk} Say which "
        f"it is with {option('favourable')}."
    )
    warn(notes[-1])
    return [usual]


def named_decisions(asked: Any, levels: Sequence[Level]) -> list[str]:
    wanted = [named_level(one, levels) for one in as_list(asked)]
    names = list(map(level_name, levels))
    if not wanted:
        raise CausalExemptError("favourable needs at least one decision.")
    # Where everyone was refused, the table cannot show how a yes is spelt.
    if len(names) == 1 and names[0].casefold() not in _WELCOME:
        names += [own for own in wanted if own.casefold() in _WELCOME]
    check_known(wanted, names, kind="decision", argument="favourable")
    return [own for own in names if own in wanted]


def band_names(favourable: Any, names: Sequence[str]) -> list[Any]:
    """A band of a model's score may be named by its number, from 0."""
    places = {str(place): name for place, name in enumerate(names)}
    return [places.get(str(wanted), wanted) for wanted in as_list(favourable)]


def _numbers(name: str, decisions: Sequence[Level]) -> np.ndarray:
    if not np.isfinite(numbers := np.array(decisions, float)).all():
        raise CausalExemptError(
            f"Output {name!r} has missing or infinite values, so it has no mean. Set "
            f"{option('missing')} to 'drop', or cut it with {option('threshold')}."
        )
    return numbers


def favourable_of_score(name: str) -> CausalExemptError:
    return CausalExemptError(
        f"Output {name!r} is a score or an amount, so favourable names none of its values. "
        f"Leave that out for gaps in its mean, or cut it with {option('threshold')}."
    )


def _of_score(name: str, values: np.ndarray, mass: np.ndarray, favourable: Any) -> Outcome:
    if favourable is not None:
        raise favourable_of_score(name)
    shares = np.arange(1, 10) / 10
    cuts = np.quantile(values, shares, weights=mass, method="inverted_cdf")
    median, bands = cuts[len(cuts) // 2], Bands(np.unique(cuts), name)
    present, codes = np.unique(np.searchsorted(bands.cuts, values), return_inverse=True)
    note = (
        f"{name!r} is a score or an amount. Gaps are in its mean, and bits are those of its "
        f"deciles. Impact ratios are of scoring rates, the shares above everyone's median of "
        f"{median:,.6g}, which takes a high value to be the good one."
    )
    if median == values.max():
        note += " Nobody is above it, so there are none."
    decisions, good = (
        tuple(bands.labels()[at] for at in present),
        present > bands.cuts.index(median),
    )
    scale = Scale(name, median=float(median))
    return Outcome(codes, decisions, True, good, values, scale, (note,), tuple(bands.cuts))

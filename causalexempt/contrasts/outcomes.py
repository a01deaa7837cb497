"""The output column as decisions, for the bits, and as one number a person, for the gaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalexempt.contrasts.sample import FEWEST_PEOPLE
from causalexempt.errors import (
    AssumedFavourableWarning,
    CausalExemptError,
    as_list,
    check_known,
    option,
    warn,
)
from causalexempt.estimates.contrast import Level, Levels, Scale, level_name
from causalexempt.tables.cells import Cells, joint_codes, joint_levels
from causalexempt.tables.numbers import Bands

_WELCOME = {"1", "1.0", "true", "yes", "y", "accept", "accepted", "admit", "admitted", "approve"}
_WELCOME |= {"approved", "good", "granted", "hire", "hired", "pass", "passed", "selected"}
#: A number with more values is a score. This is a convention, which leaves room for grades.
_MOST_DECISIONS = 20


class NoMeanError(CausalExemptError):
    """The output is a vector, or several labels of which none is named as favourable."""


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
    no_mean
        Why there is nothing to average, if that is so.
    """

    codes: np.ndarray
    decisions: Levels
    ordered: bool
    good: np.ndarray
    values: np.ndarray | None = None
    scale: Scale | None = None
    notes: tuple[str, ...] = ()
    deciles: tuple[float, ...] = ()
    no_mean: str = ""

    @property
    def numbers(self) -> np.ndarray:
        """The ``values``, for a caller that cannot do without them."""
        if self.values is None:
            raise NoMeanError(self.no_mean)
        return self.values

    def rows(self, index: np.ndarray) -> "Outcome":
        return replace(self, codes=self.codes[index], values=self.numbers[index])


def coded(cells: Cells, names: Sequence[str]) -> tuple[np.ndarray, tuple[Levels, ...]]:
    """Each row's place among the combinations of these columns, and the combinations."""
    codes = joint_codes(cells.frame, names)
    return codes, joint_levels(cells.frame, names, codes)


def read_outcome(
    cells: Cells, mass: np.ndarray, name: str, favourable: Any, possible: Sequence[Level] | None
) -> Outcome:
    """``possible`` are the decisions in their order, if more are known than people got."""
    codes, combinations = coded(cells, [name])
    (decisions,) = zip(*combinations, strict=True)
    column = cells.frame[name].cat
    kind = column.categories.dtype.kind
    count = len(column.categories)
    numeric = kind in "iuf"
    # A score's exact values all but identify people, and so their group.
    rare_fractions = kind == "f" and count > 2 and cells.people.sum() < FEWEST_PEOPLE * count
    if rare_fractions or (numeric and count > _MOST_DECISIONS):
        return _of_score(name, np.array(decisions, float)[codes], mass, favourable)

    if possible is None:
        possible = decisions
    elif None in decisions:
        possible = [*possible, None]
    is_number = numeric and cells.kinds[name] == "numbers"
    notes = []
    if favourable is None and not _is_amount(decisions, is_number):
        favourable = usual_one(list(map(level_name, possible)))
        if favourable:
            risk = " A high score may be a risk." if favourable.startswith(">") else ""
            note = (
                f"{favourable!r} in {name!r} was assumed to be the decision that people "
                f"want.{risk} Say which it is with {option('favourable')}."
            )
            warn(note, AssumedFavourableWarning)
            notes.append(note)
    outcome = Outcome(codes, decisions, column.ordered or numeric, np.zeros(len(decisions), bool))
    try:
        scale = scale_of(name, decisions if favourable is None else possible, is_number, favourable)
    except NoMeanError as error:
        return replace(outcome, notes=(str(error),), no_mean=str(error))
    if not scale.favourable and len(decisions) > 1:
        advice = (
            f"For impact ratios and shortfalls, name the good decision: {option('favourable')}."
        )
        notes = [f"{guess} Impact ratios and shortfalls need it." for guess in guess_notes(scale)]
        notes = notes or [advice]
    counted = np.isin(list(map(level_name, decisions)), scale.counted)
    values = counted if scale.counted else np.array(decisions, float)
    good = counted & scale.favourable
    return replace(outcome, good=good, values=values[codes], scale=scale, notes=tuple(notes))


def scale_of(name: str, decisions: Sequence[Level], is_number: bool, favourable: Any) -> Scale:
    """The unit of an output's gaps, in every kind of audit. ``decisions`` are in their order."""
    if favourable is not None:
        return Scale(name, _named_decisions(favourable, decisions), True)
    known = [level_name(decision) for decision in decisions if decision is not None]
    if _is_amount(decisions, is_number):
        if np.isfinite(np.array(decisions, float)).all():
            return Scale(name)
    elif len(known) in (1, 2):
        return Scale(name, (usual_one(known) or known[-1],))
    raise NoMeanError(
        f"{name!r} has {len(decisions)} decisions and no mean. For gaps and impact ratios, name "
        f"the good decision: {option('favourable')}."
    )


def _is_amount(decisions: Sequence[Level], is_number: bool) -> bool:
    """A number is in its own units even if it has only two values, unless those are 0 and 1."""
    return is_number and not {*decisions} <= {0, 1, None}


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
    usual = list(filter(_reads_like_yes, levels))
    # Among 1 and 2, either may be the good outcome.
    if len(levels) == 2 and len(usual) == 1 and not {"2", "2.0"} & set(levels):
        return usual[0]
    return None


def named_level(wanted: Any, levels: Sequence[Level]) -> str:
    """The name of the level that the user means, or else what they wrote."""
    written = str(wanted)
    for level in levels:
        if level == wanted or level_name(level) == written:
            return level_name(level)
    for name in map(level_name, levels):
        spellings = name.casefold(), name.replace(" ", ""), name.removesuffix(".0"), f"{name}.0"
        if written.strip().casefold() in spellings:
            return name
    return written


def _named_decisions(asked: Any, levels: Sequence[Level]) -> tuple[str, ...]:
    wanted = [named_level(decision, levels) for decision in as_list(asked)]
    names = list(map(level_name, levels))
    if not wanted:
        raise CausalExemptError("favourable needs at least one decision.")
    # Where everyone was refused, the table cannot show how a yes is spelt.
    if len(names) == 1 and names[0].casefold() not in _WELCOME:
        names += [name for name in wanted if name.casefold() in _WELCOME]
    check_known(wanted, names, kind="decision", argument="favourable")
    return tuple(name for name in names if name in wanted)


def band_names(favourable: Any, names: Sequence[str]) -> list[Any]:
    """A band of a model's score may be named by its number, from 0."""
    places = {str(place): name for place, name in enumerate(names)}
    return [places.get(str(wanted), wanted) for wanted in as_list(favourable)]


def favourable_of_score(name: str) -> CausalExemptError:
    return CausalExemptError(
        f"Output {name!r} is a score or an amount, so favourable names none of its values. "
        f"Leave that out for gaps in its mean, or cut it with {option('threshold')}."
    )


def _of_score(name: str, values: np.ndarray, mass: np.ndarray, favourable: Any) -> Outcome:
    if not np.isfinite(values).all():
        raise CausalExemptError(
            f"Output {name!r} has missing or infinite values, so it has no mean. Set "
            f"{option('missing')} to 'drop', or cut it with {option('threshold')}."
        )
    if favourable is not None:
        raise favourable_of_score(name)
    deciles = np.quantile(values, np.arange(1, 10) / 10, weights=mass, method="inverted_cdf")
    median = float(deciles[4])
    bands = Bands(np.unique(deciles), name)
    present, codes = np.unique(np.searchsorted(bands.cuts, values), return_inverse=True)
    note = (
        f"{name!r} is a score or an amount. Gaps are in its mean, and bits are those of its "
        f"deciles. Impact ratios are of scoring rates, the shares above everyone's median of "
        f"{median:,.6g}, which takes a high value to be the good one."
    )
    if median == values.max():
        note += " Nobody is above it, so there are none."
    decisions = tuple(bands.labels()[band] for band in present)
    good = present > bands.cuts.index(median)
    scale = Scale(name, median=median)
    return Outcome(codes, decisions, True, good, values, scale, (note,), tuple(bands.cuts))

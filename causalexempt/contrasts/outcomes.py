"""The output column as decisions, for the bits, and as one number a person, for the gaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalexempt.contrasts.sample import FEW_VALUES, FEWEST_PEOPLE
from causalexempt.errors import CausalExemptError, as_list, check_known, option
from causalexempt.estimates.contrast import Level, Levels, Scale, level_name
from causalexempt.information.shannon import examples
from causalexempt.tables.cells import Cells, joint_codes
from causalexempt.tables.numbers import Bands

_WELCOME = {"1", "1.0", "true", "yes", "y", "accept", "accepted", "admit", "admitted", "approve"}
_WELCOME |= {"approved", "good", "granted", "hire", "hired", "pass", "passed", "selected"}
_SIGNS = {"high": 1, "low": -1}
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
        What gaps are means of: numbers, or truth values. If there is nothing to average, there are
        no values, and the scale has only a name.
    deciles
        For a score, the cuts between its decisions.
    notes
        If there is nothing to average, the one note says why.
    """

    codes: np.ndarray
    decisions: Levels
    ordered: bool
    good: np.ndarray
    values: np.ndarray | None
    scale: Scale
    notes: tuple[str, ...] = ()
    deciles: tuple[float, ...] = ()

    @property
    def numbers(self) -> np.ndarray:
        """The ``values``, for a caller that cannot do without them."""
        if self.values is None:
            raise NoMeanError(*self.notes)
        return self.values

    def rows(self, index: np.ndarray) -> "Outcome":
        values = None if self.values is None else self.values[index]
        return replace(self, codes=self.codes[index], values=values)


def coded(cells: Cells, names: Sequence[str]) -> tuple[np.ndarray, tuple[Levels, ...]]:
    """Each row's place among the combinations of these columns, and the combinations.

    None is a missing value.
    """
    codes = joint_codes(cells.frame, names)
    columns = []
    for name in names:
        column = cells.frame[name].array[examples(codes)]
        levels = [*column.categories.tolist(), None]
        columns.append([levels[code] for code in column.codes])
    return codes, tuple(zip(*columns, strict=True))


def read_outcome(
    cells: Cells, mass: np.ndarray, name: str, favourable: Any, possible: Sequence[Level] | None
) -> Outcome:
    """``possible`` are the decisions in their order, if more are known than people got.

    ``mass`` is the weight of each row, and then of each row that was left out.
    """
    codes, combinations = coded(cells, [name])
    (decisions,) = zip(*combinations, strict=True)
    column = cells.frame[name].cat
    kind = column.categories.dtype.kind
    count = len(column.categories)
    numeric = kind in "iuf"
    # A score's exact values all but identify people, and so their group.
    most = _MOST_DECISIONS
    if cells.people.sum() < FEWEST_PEOPLE * count:
        most = 2 if kind == "f" else FEW_VALUES
    if numeric and count > most:
        return _of_score(cells, name, np.array(decisions, float)[codes], mass, favourable)

    if possible is None or (favourable is None and len(possible) > 2):
        possible = decisions
    elif None in decisions:
        possible = [*possible, None]
    is_number = numeric and cells.kinds[name] == "numbers"
    ordered = column.ordered or numeric
    try:
        scale = scale_of(name, possible, is_number, favourable, ordered)
    except NoMeanError as error:
        good = np.zeros(len(decisions), bool)
        return Outcome(codes, decisions, ordered, good, None, Scale(name), (str(error),))
    if scale.counted:
        values = np.isin(list(map(level_name, decisions)), scale.counted)
        good = values & bool(scale.sign)
    else:
        values = np.array(decisions, float)
        scale = _with_median(scale, cells, values[codes], mass)
        good = is_selected(scale, values)
    return Outcome(
        codes, decisions, ordered, good, values[codes], scale, _direction_notes(scale, good)
    )


def scale_of(
    name: str, decisions: Sequence[Level], is_number: bool, favourable: Any, ordered: bool
) -> Scale:
    """The unit of an output's gaps, in every kind of audit. ``decisions`` are in their order."""
    known = [level_name(decision) for decision in decisions if decision is not None]
    sign = sign_of(favourable, known)
    if favourable is not None and not sign:
        return Scale(name, _named_decisions(favourable, decisions), sign=1)
    # A number is in its own units even if it has only two values, unless those are 0 and 1.
    if is_number and not {*decisions} <= {0, 1, None}:
        if np.isfinite(np.array(decisions, float)).all():
            return Scale(name, sign=sign)
    elif not sign and len(known) in (1, 2):
        return Scale(name, (known[-1],))
    elif len(known) == 2 and ordered:
        return Scale(name, (known[sign > 0],), sign=1)
    elif sign:
        return Scale(name, _named_decisions(favourable, decisions), sign=1)
    raise NoMeanError(
        f"{name!r} has {len(decisions)} decisions and no mean. For gaps and impact ratios, name "
        f"the good decision: {option('favourable')}."
    )


def sign_of(favourable: Any, labels: Sequence[str] = ()) -> int:
    """1 for "high" and -1 for "low", unless that is one of the labels. Otherwise 0."""
    words = [str(word).strip().casefold() for word in as_list(favourable)]
    if len(words) != 1 or words[0] in map(str.casefold, labels):
        return 0
    return _SIGNS.get(words[0], 0)


def _with_median(scale: Scale, cells: Cells, values: np.ndarray, mass: np.ndarray) -> Scale:
    """That of the full sample, with any who were dropped (6 RCNY 5-301(c)(1))."""
    if not scale.sign:
        return scale
    values = np.append(values, cells.left_out[scale.output].astype(float))
    scored = np.isfinite(values)
    # The lower and the upper median, which differ if the people split evenly.
    shares = 0.5 - 1e-12, 0.5 + 1e-12
    both = np.quantile(values[scored], shares, weights=mass[scored], method="inverted_cdf")
    return replace(scale, median=float(both.mean()))


def is_selected(scale: Scale, values: np.ndarray) -> np.ndarray:
    return scale.sign * (values - (scale.median or 0.0)) > 0


def _direction_notes(scale: Scale, good: np.ndarray) -> tuple[str, ...]:
    if not scale.sign:
        what = "the good decision" if scale.counted else "whether 'high' or 'low' is good"
        return (f"For impact ratios and shortfalls, say {what}: {option('favourable')}.",)
    if scale.median is None:
        return ()
    note = (
        f"Impact ratios are of scoring rates, the shares {scale.selected} of {scale.median:,.6g}."
    )
    if not good.any():
        note += " Nobody is, so there are none."
    return (note,)


def usual_one(levels: Sequence[str]) -> str | None:
    """The one of two levels that reads like a yes."""
    usual = [level for level in levels if level.casefold() in _WELCOME]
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
        f"Say 'high' or 'low', or cut it with {option('threshold')}."
    )


def _of_score(
    cells: Cells, name: str, values: np.ndarray, mass: np.ndarray, favourable: Any
) -> Outcome:
    if not np.isfinite(values).all():
        raise CausalExemptError(
            f"Output {name!r} has missing or infinite values, so it has no mean. Set "
            f"{option('missing')} to 'drop', or cut it with {option('threshold')}."
        )
    scale = Scale(name, sign=sign_of(favourable), in_deciles=True)
    if favourable is not None and not scale.sign:
        raise favourable_of_score(name)
    scale = _with_median(scale, cells, values, mass)
    selected = is_selected(scale, values)
    deciles = np.quantile(
        values, np.arange(1, 10) / 10, weights=mass[: len(values)], method="inverted_cdf"
    )
    if 0 < selected.mean() < 1:
        # No band may hold both people who are selected and people who are not.
        deciles[4] = values[selected == (scale.sign < 0)].max()
    bands = Bands(np.unique(deciles), name)
    present, codes = np.unique(np.searchsorted(bands.cuts, values), return_inverse=True)
    decisions = tuple(bands.labels()[band] for band in present)
    good = np.bincount(codes, selected) > 0
    notes = (
        f"{name!r} is a score or an amount. Gaps are in its mean, and any bits are those of "
        "its deciles.",
        *_direction_notes(scale, good),
    )
    return Outcome(codes, decisions, True, good, values, scale, notes, tuple(bands.cuts))

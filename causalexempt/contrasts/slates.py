"""People who compete within slates, and what a place among one's rivals is worth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.outcomes import Outcome, sign_of
from causalexempt.errors import CausalExemptError, check_whole, option, quoted
from causalexempt.estimates.contrast import Names, Scale, described
from causalexempt.tables.cells import Cells, joint_codes, joint_levels


@dataclass(frozen=True)
class Slates:
    """Everyone who competed. Someone who is left out of the audit is still a rival.

    Attributes
    ----------
    frame
        Their cells, indexed by their places in the table, as ``Cells.origin`` has them.
    codes, people
        Each row's slate, and how many people it stands for.
    top
        How many of the first places count. With None, each counts by its exposure.
    sign
        1 if the highest output comes first, and -1 if the lowest does.
    """

    frame: pd.DataFrame
    codes: np.ndarray
    people: np.ndarray
    top: int | None
    sign: int

    @classmethod
    def of(cls, cells: Cells, names: Names, top: int | None, favourable: Any) -> "Slates":
        if not sign_of(favourable):
            raise CausalExemptError(
                f"slate: say who comes first. Set {option('favourable')} to 'low' if it is the "
                "lowest output, as with a rank, or to 'high' if it is the highest, as with a score."
            )
        if cells.frame[list(names)].isna().any(axis=None):
            raise CausalExemptError(
                f"slate: some people have no {quoted(names)}, and so no rivals. Set "
                f"{option('missing')} to 'drop'."
            )
        frame = pd.concat([cells.frame.set_axis(cells.origin), cells.left_out])
        frame = frame.astype(dict.fromkeys(names, "category"))
        people = np.append(cells.people, cells.left_out_people).astype(int)
        competed = frame[list(names)].notna().all(axis=1).to_numpy() & (people > 0)
        frame = frame[competed]
        codes = joint_codes(frame, names)
        sizes = np.bincount(codes, people[competed])
        if sizes.min() < 2:
            example = described(names, joint_levels(frame, names, codes)[sizes.argmin()])
            raise CausalExemptError(
                f"slate: a slate of one has no rivals, as in {example!r} ({np.sum(sizes < 2):,} "
                f"of the {len(sizes):,} slates). Remove those rows, or check the column."
            )
        if top is not None:
            top = check_whole(top, "top", lowest=1)
            if top >= sizes.max():
                raise CausalExemptError(
                    f"top: no slate has more than {sizes.max():.0f} people, so everyone is among "
                    f"the first {top}."
                )
        return cls(frame, codes, people[competed], top, sign_of(favourable))

    def rows(self, cells: Cells) -> np.ndarray:
        """Those of the people of ``cells``."""
        return self.frame.index.get_indexer(cells.origin)

    def of_people(self, cells: Cells) -> np.ndarray:
        """The slate of each."""
        return self.codes[self.rows(cells)]


class Ranking:
    """The slates in the order of ``scores``, which has one for each of their rows.

    People who tie share their places equally, as they would on average by lot. Anyone with no
    score has no place.
    """

    def __init__(self, slates: Slates, scores: np.ndarray) -> None:
        self._slates = slates
        self.scores = scores
        ranked = np.flatnonzero(~np.isnan(scores))
        # Complex numbers sort by their real part and then by the other: by slate, best first.
        keys = self._keys(scores[ranked], ranked)
        self._sorted = np.sort(keys)
        self._before = np.append(0, slates.people[ranked][keys.argsort()].cumsum())
        places = np.arange(1, np.bincount(slates.codes, slates.people).max() + 1)
        worth = 1 / np.log2(1 + places) if slates.top is None else places <= slates.top
        self._total_worth = np.append(0, worth.cumsum())

    def _keys(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._slates.codes[rows] - 1j * self._slates.sign * scores

    def _places(self, scores: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many real rivals are ahead, and how many are ahead or tied."""
        keys = self._keys(scores, rows)
        real = self._keys(self.scores[rows], rows)
        first = self._before[self._sorted.real.searchsorted(keys.real)]
        ahead = self._before[self._sorted.searchsorted(keys)] - (real < keys)
        level = self._before[self._sorted.searchsorted(keys, "right")] - (real <= keys)
        return ahead - first, level - first

    def worth(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """That of the place which each of these people would take with this score."""
        ahead, level = self._places(scores, rows)
        return (self._total_worth[level + 1] - self._total_worth[ahead]) / (level + 1 - ahead)

    def outcome(self, cells: Cells, name: str) -> Outcome:
        """That of the people of ``cells``. ``name`` is what they were ranked by."""
        slates = self._slates
        rows = slates.rows(cells)
        values = self.worth(self.scores[rows], rows)
        if np.isin(values, [0, 1]).all():
            values = values == 1
        end = "highest" if slates.sign > 0 else "lowest"
        notes = [f"In each slate, the {end} {name} comes first."]
        if slates.top is None:
            scale = Scale("exposure", sign=1, place="exposure")
            notes.append("Exposure is 1 / log2(1 + place), and a group's rate is its mean.")
        else:
            place = "first place" if slates.top == 1 else f"a place in the first {slates.top}"
            scale = Scale(name, (place,), sign=1, place=place)
        tied = cells.people @ np.not_equal(*self._places(self.scores[rows], rows))
        if tied:
            notes.append(f"{tied:,} people tie with a rival. They share their places equally.")
        return Outcome(0 * rows, (), False, np.zeros(1, bool), values, scale, tuple(notes))

"""People who compete within slates, and what a place among one's rivals is worth."""

from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.outcomes import Outcome, sign_of
from causalexempt.errors import CausalExemptError, check_whole, option, quoted
from causalexempt.estimates.contrast import Scale
from causalexempt.tables.cells import Cells


class Slates:
    """Everyone who competed. Someone who is left out of the audit is still a rival.

    Attributes
    ----------
    frame
        Their cells, indexed by their places in the table, as ``Cells.origin`` has them.
    codes
        Each row's slate.
    """

    def __init__(self, cells: Cells, name: str, top: int | None, favourable: Any) -> None:
        self._sign = sign_of(favourable)
        if not self._sign:
            raise CausalExemptError(
                f"slate: say who comes first. Set {option('favourable')} to 'low' if it is the "
                "lowest output, as with a rank, or to 'high' if it is the highest, as with a score."
            )
        if cells.lacking([name]):
            raise CausalExemptError(
                f"slate: some people have no {name!r}, and so no rivals. Remove those rows."
            )
        self.frame = pd.concat([cells.frame.set_axis(cells.origin), cells.left_out])
        self.codes, slates = self.frame[name].factorize()
        self._people = np.append(cells.people, cells.left_out_people).astype(int)
        sizes = np.bincount(self.codes, self._people)
        if sizes.min() < 2:
            raise CausalExemptError(
                f"slate: a slate of one has no rivals, as in {quoted(slates[sizes < 2])} of "
                f"{name!r}. Remove those rows, or check the column."
            )
        places = np.arange(1, sizes.max() + 1)
        worth = 1 / np.log2(1 + places)
        self.scale = Scale("exposure", sign=1, place="exposure")
        if top is not None:
            worth = places <= check_whole(top, "top", lowest=1)
            if worth.all():
                raise CausalExemptError(f"top: everyone is among the first {top} of their slate.")
            place = "first place" if top == 1 else f"a place in the first {top}"
            self.scale = Scale("places", (place,), sign=1, place=place)
        self._total_worth = np.append(0, worth.cumsum())

    def rows(self, cells: Cells) -> np.ndarray:
        """Those of the people of ``cells``."""
        return self.frame.index.get_indexer(cells.origin)

    def worth(self, real: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """That of the place which each of ``rows`` takes with a score, against ``real`` rivals.

        People who tie share their places equally, as they would on average by lot.
        """
        # Complex numbers sort by their real part first: so by slate, and then from the best down.
        everyone = self.codes - 1j * self._sign * real
        keys = self.codes[rows] - 1j * self._sign * scores
        ranked = np.sort(everyone.repeat(self._people))
        first = ranked.real.searchsorted(keys.real)
        # Nobody is their own rival.
        ahead = ranked.searchsorted(keys) - first - (everyone[rows] < keys)
        last = ranked.searchsorted(keys, "right") - first + (everyone[rows] > keys)
        return (self._total_worth[last] - self._total_worth[ahead]) / (last - ahead)

    def outcome(self, real: np.ndarray, cells: Cells, name: str) -> Outcome:
        """That of the people of ``cells``. ``name`` is what the ``real`` scores are."""
        rows = self.rows(cells)
        values = self.worth(real, rows, real[rows])
        if {*values} <= {0, 1}:
            values = values == 1
        note = (
            f"In each slate the {'highest' if self._sign > 0 else 'lowest'} {name} comes first, "
            "and any who tie share their places equally."
        )
        if not self.scale.counted:
            note += " Exposure is 1 / log2(1 + place), and a group's rate is its mean."
        return Outcome(0 * rows, (), False, np.zeros(1, bool), values, self.scale, (note,))

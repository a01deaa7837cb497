"""Shapley values, which share a total among players such as features (Shapley, 1953)."""

import numpy as np
from scipy.special import comb


class Coalitions:
    """The sets of players whose values are needed: all, or those met along some orders.

    ``places[player, ...]`` is each player's place in each order, as in the estimator of Castro,
    Gomez and Tejada (2009). The first coalition is empty, and the last has everyone.

    Attributes
    ----------
    inside
        ``[player, coalition, ...]``, with any further axes of ``places``.
    """

    def __init__(self, players: int, places: np.ndarray | None = None) -> None:
        self._places = places
        if places is None:
            self.inside = (np.arange(2**players) >> np.arange(players)[:, None] & 1).astype(bool)
        else:
            self.inside = np.stack([places < size for size in range(players + 1)], axis=1)

    def shares(self, values: np.ndarray) -> np.ndarray:
        """``[player, ...]``: what each adds, from ``values[coalition, ...]``.

        They are linear in the values, so an identity matrix gives each coalition's weight.
        """
        if self._places is not None:
            return np.take_along_axis(np.diff(values, axis=0), self._places, axis=0)
        players = len(self.inside)
        sizes = self.inside.sum(axis=0)
        shares = np.empty((players, *values.shape[1:]))
        for player, joined in enumerate(self.inside):
            weights = 1 / (players * comb(players - 1, sizes[~joined]))
            shares[player] = np.tensordot(weights, values[joined] - values[~joined], 1)
        return shares

"""Strata of people whose features say the same about their group and their decision."""

import heapq
from collections.abc import Sequence

import numpy as np


def nested_strata(
    points: np.ndarray, people: np.ndarray, counts: Sequence[int]
) -> list[np.ndarray]:
    """Codes for at most each of the rising ``counts``, by halving the widest stratum each time.

    The points are square roots of probabilities, so that distance is Hellinger's.
    """
    codes, found = np.zeros(len(points), np.int64), []
    queue, made = [_candidate(0, np.arange(len(points)), points, people)], 1
    for count in counts:
        # The root of a frequency has the variance 1 / (4 n), so chance alone gives a spread of 1/4.
        while made < count and -queue[0][0] > 1 / 4:
            _, code, rows, beyond = heapq.heappop(queue)
            codes[rows[beyond]] = made
            heapq.heappush(queue, _candidate(code, rows[~beyond], points, people))
            heapq.heappush(queue, _candidate(made, rows[beyond], points, people))
            made += 1
        found.append(codes.copy())
    return found


def _candidate(
    code: int, rows: np.ndarray, points: np.ndarray, people: np.ndarray
) -> tuple[float, int, np.ndarray, np.ndarray]:
    weights = people[rows]
    centred = points[rows] - weights @ points[rows] / weights.sum()
    spreads, axes = np.linalg.eigh(centred.T * weights @ centred)
    return -float(spreads[-1]), code, rows, centred @ axes[:, -1] > 0

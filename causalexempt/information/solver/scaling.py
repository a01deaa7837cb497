"""Alternating scaling: three matrix products a step, and no T x A x B array.

A step fits alpha to p_ta and beta to p_tb, then moves m toward the cells whose load,
sum_t alpha beta, is above 1. Two accelerations take turns. Momentum is the faster where the optimum
is flat, but it oscillates on nearly disconnected tables, which is where Anderson mixing does well.
"""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from causalexempt.information.solver.certificate import TINY, ceiling, floor

STEPS_PER_ROUND = 24
_STEPS_PER_MIX = 3
_MEMORY = 16
# An acceleration keeps its turn while it narrows the gap by this factor in every window of rounds.
_PROGRESS, _WINDOW = 0.5, 3
# Rounds in which the bracket must narrow by a tenth.
_PATIENCE = 750


def scaling(p_ta: np.ndarray, p_tb: np.ndarray) -> Iterator[tuple[float, float]]:
    """Yield the best floor and ceiling on max H(T|A,B) after each round, until they stall.

    The tables must have no empty row or column.
    """
    low, high = 0.0, np.inf
    width, idle = np.inf, 0
    with np.errstate(all="ignore"):
        state = _State(p_ta, p_tb)
    for turn, acceleration in enumerate(cycle((_momentum, _anderson))):
        gaps: list[float] = []
        rounds = acceleration(state)
        # Slow progress is the best there is on hard tables, so each turn is judged more patiently.
        window = _WINDOW + turn
        while len(gaps) <= window or min(gaps[-window:]) < _PROGRESS * min(gaps[:-window]):
            with np.errstate(all="ignore"):
                next(rounds)
                state.fit()
                below = floor(p_ta, p_tb, state.m, state.alpha, state.beta)
                above = ceiling(p_ta, p_tb, state.alpha, state.beta)
                if not np.isfinite(above - below):
                    state.restart()
            low, high = float(np.fmax(low, below)), float(np.fmin(high, above))
            gaps.append(above - below)
            yield low, high
            width, idle = (high - low, 0) if high - low < 0.9 * width else (width, idle + 1)
            if idle > _PATIENCE:
                return


class _State:
    """The proposal Q = m alpha beta, and the plain step that the accelerations build on."""

    def __init__(self, p_ta: np.ndarray, p_tb: np.ndarray) -> None:
        self.p_ta, self.p_tb = p_ta, p_tb
        self.independent = (p_ta / p_ta.sum(1, keepdims=True)).T @ p_tb + 1e-100
        self.restart()

    def restart(self) -> None:
        self.beta = self.p_tb / self.p_tb.sum(0) / self.p_tb.sum(1, keepdims=True)
        self.m = np.outer(self.p_ta.sum(0), self.p_tb.sum(0))
        self.stiffness = np.zeros_like(self.m)
        for _ in range(3):
            self.m = self.m * self.fit()

    def fit(self) -> np.ndarray:
        """Fit alpha and then beta to their tables, and return the load of each cell."""
        self.alpha = self.p_ta / (self.beta @ self.m.T + TINY)
        self.beta = self.p_tb / (self.alpha @ self.m + TINY)
        return self.alpha.T @ self.beta + 1e-30

    def offset(self) -> np.ndarray:
        """The w in the step m + w -> (m + w) * load.

        With w = 0, a cell that has emptied takes very long to refill. This w is the conditionally
        independent coupling, shrunk so that it adds well under 1 to any relative marginal.
        """
        load = self.alpha.T @ self.beta + 1e-30
        m = self.independent / load
        over_a = self.alpha * (self.beta @ m.T) / (self.p_ta + TINY)
        over_b = self.beta * (self.alpha @ m) / (self.p_tb + TINY)
        over = ((self.alpha * over_a).T @ self.beta + self.alpha.T @ (self.beta * over_b)) / load
        # A cell that oscillates looks stiff only part of the time, so the worst is remembered.
        self.stiffness = np.maximum(over, 0.8 * self.stiffness)
        return 0.45 * self.independent / np.maximum(self.stiffness, 0.2)

    def recentre(self) -> None:
        """Move a factor c(t) from alpha to beta. It changes nothing, but can drift and overflow."""
        factor = self.alpha.max(1, keepdims=True)
        self.alpha, self.beta = self.alpha / factor, self.beta * factor

    def move(self, m: np.ndarray, offset: np.ndarray) -> None:
        """Take a new m, but keep it positive: no cell is closed for good."""
        self.m = np.maximum(m, 0.01 * self.m + 1e-14 * offset)


def _momentum(state: _State) -> Iterator[None]:
    """Nesterov's momentum on log(m + w), restarted whenever it points downhill."""
    velocity, run = np.zeros_like(state.m), 0
    while True:
        state.recentre()
        offset = state.offset()
        for _ in range(STEPS_PER_ROUND):
            slope = np.log(state.fit())
            velocity += slope
            run = run + 1 if np.vdot(state.m * slope, velocity) >= 0 else 0
            velocity *= run / (run + 6)
            m = (state.m + offset) * np.exp(np.minimum(velocity + slope, 1.0)) - offset
            velocity *= m > 0
            state.move(m, offset)
        yield


def _anderson(state: _State) -> Iterator[None]:
    """Anderson mixing of log(m + w) and log beta. A mix that does harm is undone."""
    cells, support = state.m.size, state.p_tb > 0
    # The history of very large tables is kept short, to bound its memory.
    size = cells + int(support.sum())
    memory = max(2, min(_MEMORY, 2**24 // size))
    moves, changes = np.empty((memory, size)), np.empty((memory, size))

    def position() -> np.ndarray:
        return np.log(np.concatenate([(state.m + offset).ravel(), state.beta[support] + TINY]))

    stored, steps = -1, 0
    last = last_residual = np.zeros(size)
    safe, safe_norm = (state.m, state.beta), np.inf
    while True:
        if steps and steps % STEPS_PER_ROUND == 0:
            yield
        if stored < 0:
            state.recentre()
            offset = state.offset()
            weight = np.sqrt(np.concatenate([(state.m + offset).ravel(), state.p_tb[support]]))
        before = position()
        for _ in range(_STEPS_PER_MIX):
            state.move((state.m + offset) * state.fit() - offset, offset)
        steps += _STEPS_PER_MIX
        after = position()
        residual = (after - before) * weight
        norm = residual @ residual
        if stored > 0 and not norm < 2 * safe_norm:
            (state.m, state.beta), stored = safe, -1
            continue
        if stored >= 0:
            moves[stored % memory] = after - last
            changes[stored % memory] = residual - last_residual
        # The offset and the weights go stale, so the history is dropped now and then.
        stored = stored + 1 if stored < 8 * memory else -1
        last, last_residual, safe, safe_norm = after, residual, (state.m, state.beta), norm
        if stored > 0 and np.isfinite(norm):
            gram = changes[:stored] @ changes[:stored].T
            gram += (1e-14 * norm + 1e-12 * gram.trace() + TINY) * np.eye(len(gram))
            mix = np.linalg.solve(gram, changes[:stored] @ residual)
            mixed = np.exp(after - (mix @ moves[:stored]).clip(-1.0, 1.0))
            state.move(mixed[:cells].reshape(offset.shape) - offset, offset)
            state.beta = np.zeros(support.shape)
            state.beta[support] = mixed[cells:]

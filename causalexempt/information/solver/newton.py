"""A primal-dual Newton method for a batch of tables. It suits a T with few symbols.

With x = log alpha and y = log beta, it solves

    maximise  sum p_ta x + sum p_tb y   subject to   log sum_t exp(x_ta + y_tb) + slack_ab = 0

and slack >= 0. The constraints' multipliers are the masses Q(a,b), and the softmax over t is the
posterior Q(t|a,b). Each step eliminates x, whose Hessian is one T x T block for each symbol of A,
and solves a dense system in the entries of y where p_tb is not 0. So B should be the smaller side.
"""

from typing import NamedTuple

import numpy as np

from causalexempt.information.solver.certificate import TINY, ceiling, floor

# Steps in all, and steps after the barrier has reached tol, when only rounding can be in the way.
_MAX_STEPS, _MAX_LATE_STEPS = 200, 20
# The most that one step may change any x or y: the linear model of exp is useless beyond it.
_MAX_MOVE = 3.0
_CELLS = (1, 2)


class _Point(NamedTuple):
    """The tables that are still being solved, and where each has got to."""

    p_ta: np.ndarray
    p_tb: np.ndarray
    weight: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    mass: np.ndarray
    slack: np.ndarray


def newton(
    p_ta: np.ndarray, p_tb: np.ndarray, tol: float, enough: float = -np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Return a floor and a ceiling on max H(T|A,B) for each of ``p_ta[n]`` and ``p_tb[n]``.

    A table is done when they are within ``tol``, or when its ceiling is below ``enough``. One that
    stalls keeps the best bounds that it reached.
    """
    low, high = np.zeros(len(p_ta)), np.full(len(p_ta), np.inf)
    running, late = np.arange(len(p_ta)), 0
    with np.errstate(all="ignore"):
        point = _start(p_ta, p_tb)
        for step in range(_MAX_STEPS):
            try:
                point = _step(point, tol)
            except np.linalg.LinAlgError:
                break
            gap = (point.mass * point.slack).sum(_CELLS)
            if gap.min() > tol and enough == -np.inf and step % 10 != 9:
                continue
            tables, factors = (point.p_ta, point.p_tb), (point.alpha, point.beta)
            m = point.mass / (point.alpha.mT @ point.beta + TINY)
            low[running] = np.fmax(low[running], floor(*tables, m, *factors))
            high[running] = np.fmin(high[running], ceiling(*tables, *factors))
            going = ((high - low > tol) & (high >= enough))[running] & np.isfinite(gap)
            if gap.max() <= tol:
                late += 1
            if not going.any() or late > _MAX_LATE_STEPS:
                break
            if not going.all():
                running, point = running[going], _Point(*(part[going] for part in point))
    return low, high


def _start(p_ta: np.ndarray, p_tb: np.ndarray) -> _Point:
    """Start at the posteriors of the conditionally independent coupling."""
    alpha = p_ta / (p_ta.sum(1, keepdims=True) + TINY)
    beta = p_tb / (p_tb.sum(1, keepdims=True) * p_tb.sum(2, keepdims=True) + TINY)
    load = alpha.mT @ beta
    scale = np.e * load.max(2, keepdims=True) + TINY
    # Weighting a cell's barrier by the most mass that it can hold makes rare cells scale-free.
    weight = np.minimum(p_ta[..., None], p_tb[:, :, None]).sum(1) * (load > 0)
    weight /= weight.sum(_CELLS, keepdims=True)
    slack = np.where(load > 0, -np.log(load / scale), 1.0)
    return _Point(p_ta, p_tb, weight, alpha / scale.mT, beta, weight, slack)


def _step(point: _Point, tol: float) -> _Point:
    """One predictor-corrector step, after Mehrotra."""
    p_ta, p_tb, weight, alpha, beta, mass, slack = point
    load = alpha.mT @ beta
    # A cell whose symbols share no t has no mass, and any load will do for it.
    live = weight > 0
    load += ~live
    excess = (np.log(load) + slack) * live
    stiffness = mass / slack

    def marginals(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        m = cells / load
        return alpha * (beta @ m.mT), beta * (alpha @ m)

    q_ta, q_tb = marginals(mass)
    system = _System(point, load, q_ta, q_tb)

    def direction(target: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """The Newton direction toward mass * slack = target."""
        wanted = (target + mass * excess) / slack
        aim_ta, aim_tb = marginals(wanted)
        dx, dy = system.solve(p_ta - aim_ta, p_tb - aim_tb)
        d_load = ((alpha * dx).mT @ beta + alpha.mT @ (beta * dy)) / load
        return dx, dy, wanted - mass + stiffness * d_load, -excess - d_load

    _, _, d_mass, d_slack = direction(0.0)
    d_mass, d_slack = d_mass * _reach(mass, d_mass), d_slack * _reach(slack, d_slack)
    gap = _total(mass * slack)
    shrink = np.maximum((_total((mass + d_mass) * (slack + d_slack)) / gap) ** 2, 0.01)
    # A barrier that runs ahead of the residuals, or far past tol, only ruins the conditioning.
    residual = _total(abs(p_ta - q_ta)) + _total(abs(p_tb - q_tb)) + _total(mass * abs(excess))
    barrier = np.maximum(np.minimum(gap, np.maximum(shrink * gap, 0.05 * residual)), 0.2 * tol)

    dx, dy, d_mass, d_slack = direction(barrier * weight - d_mass * d_slack)
    length = _reach(0.99 * slack, d_slack)
    return point._replace(
        alpha=alpha * np.exp((length * dx).clip(-_MAX_MOVE, _MAX_MOVE)),
        beta=beta * np.exp((length * dy).clip(-_MAX_MOVE, _MAX_MOVE)),
        mass=mass + _reach(0.99 * mass, d_mass) * d_mass,
        slack=slack + length * d_slack,
    )


class _System:
    """The Newton system at one point, with x eliminated.

    A cell adds mass * diag(posterior) + (mass / slack - mass) * posterior posterior' to the Hessian
    in x_a + y_b. In the comments, j runs over the entries (t, b) of y that are kept.
    """

    def __init__(self, point: _Point, load: np.ndarray, q_ta: np.ndarray, q_tb: np.ndarray) -> None:
        self.point = point
        self.t, self.b = t, b = np.nonzero(point.p_tb.any(0))
        posterior = point.alpha.mT[..., None] * point.beta[:, None]  # [n, a, t, b]
        posterior /= load[:, :, None]
        bent = posterior * (point.mass / point.slack - point.mass)[:, :, None]
        kept = posterior[:, :, t, b]  # [n, a, j]

        blocks = bent @ posterior.mT  # [n, a, t, t]
        diagonal = np.einsum("...ii->...i", blocks)
        diagonal += (q_ta + (point.p_ta == 0)).mT + 1e-15 * abs(diagonal)
        scale = diagonal[..., None, :] ** -0.5
        # Inverting the factor, not the block, keeps the subtraction below accurate.
        self.whiten = np.linalg.inv(np.linalg.cholesky(blocks * scale * scale.mT)) * scale

        cross = bent.take(b, axis=3)  # [n, a, t, j]
        cross *= kept[:, :, None]
        cross[:, :, t, np.arange(len(t))] += kept * point.mass[:, :, b]
        self.cross = (self.whiten @ cross).reshape(len(load), -1, len(t))

        self.schur = self.cross.mT @ self.cross  # the negative of the Schur complement
        own = bent.transpose(0, 3, 2, 1) @ posterior.transpose(0, 3, 1, 2)  # [n, b, t, t]
        i, j = np.nonzero(b[:, None] == b)
        self.schur[:, i, j] -= own[:, b[i], t[i], t[j]]
        diagonal = np.einsum("...ii->...i", self.schur)
        # Adding c(t) to x and taking it from y changes nothing, so the system needs a ridge.
        diagonal -= ((1 + 1e-11) * q_tb + (point.p_tb == 0))[:, t, b] + 1e-15 * abs(own[:, b, t, t])
        self.scale = (abs(diagonal) + 1e-11 * q_tb[:, t, b])[..., None] ** -0.5
        self.schur *= self.scale
        self.schur *= self.scale.mT

    def solve(self, r_ta: np.ndarray, r_tb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The changes in x and y that move the marginals by ``r_ta`` and ``r_tb``."""
        p_ta, p_tb = self.point.p_ta, self.point.p_tb
        white = self.whiten @ r_ta.mT[..., None]
        rest = self.cross.mT @ white.reshape(len(white), -1, 1) - r_tb[:, self.t, self.b, None]
        kept = np.linalg.solve(self.schur, rest * self.scale) * self.scale
        dx = (self.whiten.mT @ (white - (self.cross @ kept).reshape(white.shape)))[..., 0].mT
        dy = np.zeros_like(r_tb)
        dy[:, self.t, self.b] = kept[..., 0]
        # Take out the c(t) that the ridge left free, so that it does not use up _MAX_MOVE.
        shift = ((np.vecdot(p_ta, dx) - np.vecdot(p_tb, dy)) / (2 * p_ta.sum(2) + TINY))[..., None]
        return dx - shift, dy + shift


def _reach(value: np.ndarray, change: np.ndarray) -> np.ndarray:
    """For each table, the longest step up to 1 that keeps ``value`` from going negative."""
    return -1 / (change / (value + TINY)).min(_CELLS, keepdims=True, initial=-1.0)


def _total(cells: np.ndarray) -> np.ndarray:
    return cells.sum(_CELLS, keepdims=True)

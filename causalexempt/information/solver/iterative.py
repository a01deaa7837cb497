"""Two solvers for V = max H_Q(T|A,B) over the couplings Q of two pair tables, and its bounds.

Uni(T:A|B) = H(T|B) - V. The best coupling is Q(t,a,b) = m(a,b) alpha(t,a) beta(t,b), and the
solvers only propose m, alpha and beta. The bounds hold for any non-negative proposal, so a solver's
mistake can widen the bracket but cannot make it false. All arrays may have leading batch axes.
"""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

TINY = 1e-300
EPSILON = 2.0**-52
# Proposals are clipped to this range, in which their products neither overflow nor underflow.
_SMALL = 1e-70
_LARGE = 1e70

# The other constants of this file decide only how fast the bounds close, and never what they prove.
# Newton's steps in all, and after the barrier has reached tol, when only rounding is in the way.
_MAX_STEPS = 200
_MAX_LATE_STEPS = 20
# The most that one step may change any x or y: the linear model of exp is useless beyond it.
_MAX_MOVE = 3.0
STEPS_PER_ROUND = 24
_STEPS_PER_MIX = 3
# Rounds of scaling in which the bracket must narrow by a tenth.
_PATIENCE = 750

ArrayPair = tuple[np.ndarray, np.ndarray]


def ceiling(p_ta: np.ndarray, p_tb: np.ndarray, alpha: np.ndarray, beta: np.ndarray) -> Any:
    """V <= -sum p_ta log2 alpha - sum p_tb log2 beta, if sum_t alpha beta <= 1 in every cell.

    The columns of alpha and beta are rescaled until that holds.
    """
    p_a = p_ta.sum(-2)[..., None]
    p_b = p_tb.sum(-2)[..., None, :]
    alpha = alpha.clip(_SMALL, _LARGE) * (p_ta > 0)
    beta = beta.clip(_SMALL, _LARGE) * (p_tb > 0)
    load = alpha.mT @ beta
    # An overloaded cell is charged to the rarer of its symbols, which pays only by its mass.
    scale_b = (load * (p_a >= p_b)).max(-2, keepdims=True, initial=1.0)
    scale_a = (load / scale_b).max(-1, keepdims=True, initial=_SMALL)
    scale_b = (load / scale_a).max(-2, keepdims=True, initial=_SMALL)
    value, error = _sum_of_logs(
        p_ta, p_tb, (p_a, scale_a), (p_b, scale_b), (-p_ta, alpha), (-p_tb, beta)
    )
    return value + error


def floor(
    p_ta: np.ndarray, p_tb: np.ndarray, m: np.ndarray, alpha: np.ndarray, beta: np.ndarray
) -> Any:
    """V >= H_Q(T|A,B), for any Q whose marginals are at most the tables, entry by entry.

    Q = m alpha beta is scaled down until it fits. Adding the missing mass cannot lower the
    entropy, so Q is neither completed nor formed.
    """
    m = np.minimum(m, _LARGE)
    beta = np.minimum(beta, _LARGE)
    alpha = np.minimum(np.minimum(alpha, _LARGE), p_ta / np.maximum(beta @ m.mT, TINY))
    toward_b = alpha @ m
    beta = np.minimum(beta, p_tb / np.maximum(toward_b, TINY))
    load = alpha.mT @ beta
    q_ta = alpha * (beta @ m.mT)
    q_tb = beta * toward_b
    value, error = _sum_of_logs(p_ta, p_tb, (m * load, load), (-q_ta, alpha), (-q_tb, beta))
    return value - error


def _sum_of_logs(p_ta: np.ndarray, p_tb: np.ndarray, *terms: ArrayPair) -> tuple[Any, Any]:
    """Sum weight * log2 value over the terms. Also return a bound on its rounding error."""
    products = np.concatenate(
        [(w * np.log2(np.maximum(v, TINY))).reshape(*w.shape[:-2], -1) for w, v in terms], axis=-1
    )
    # The worst relative error of the dot products that made the terms, whose parts have one sign.
    rounding = EPSILON * (sum(p_ta.shape[-2:]) + p_tb.shape[-1] + 32)
    return products.sum(-1), rounding * (abs(products).sum(-1) + 2 * len(terms))


class _NewtonIterate(NamedTuple):
    """The tables that are still being solved, and where each has got to."""

    p_ta: np.ndarray
    p_tb: np.ndarray
    weight: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    mass: np.ndarray
    slack: np.ndarray


def newton(p_ta: np.ndarray, p_tb: np.ndarray, tol: float, enough: float = -np.inf) -> ArrayPair:
    """Return a floor and a ceiling on max H(T|A,B) for each of ``p_ta[n]`` and ``p_tb[n]``.

    A table is done when they are within ``tol``, or when its ceiling is below ``enough``. One that
    stalls keeps the best bounds that it reached.

    This primal-dual method suits a T with few symbols. With x = log alpha and y = log beta, it will

        maximise  sum p_ta x + sum p_tb y   subject to   log sum_t exp(x_ta + y_tb) + slack_ab = 0

    and slack >= 0. The multipliers are the masses Q(a,b), and the softmax over t is Q(t|a,b). Each
    step eliminates x, whose Hessian is one T x T block for each symbol of A, and solves a dense
    system in the entries of y where p_tb is not 0. So B should be the smaller side.
    """
    low = np.zeros(len(p_ta))
    high = np.full(len(p_ta), np.inf)
    running = np.arange(len(p_ta))
    late = 0
    with np.errstate(all="ignore"):
        point = _start(p_ta, p_tb)
        for step in range(_MAX_STEPS):
            try:
                point = _step(point, tol)
            except np.linalg.LinAlgError:
                break
            p_ta, p_tb, _, alpha, beta, mass, slack = point
            gap = _total(mass * slack).ravel()
            if gap.min() > tol and enough == -np.inf and step % 10 != 9:
                continue
            m = mass / (alpha.mT @ beta + TINY)
            low[running] = np.fmax(low[running], floor(p_ta, p_tb, m, alpha, beta))
            high[running] = np.fmin(high[running], ceiling(p_ta, p_tb, alpha, beta))
            going = ((high - low > tol) & (high >= enough))[running] & np.isfinite(gap)
            if gap.max() <= tol:
                late += 1
            if not going.any() or late > _MAX_LATE_STEPS:
                break
            if not going.all():
                running = running[going]
                point = _NewtonIterate(*(part[going] for part in point))
    return low, high


def _start(p_ta: np.ndarray, p_tb: np.ndarray) -> _NewtonIterate:
    """Start at the posteriors of the conditionally independent coupling."""
    alpha = p_ta / (p_ta.sum(1, keepdims=True) + TINY)
    beta = p_tb / (p_tb.sum(1, keepdims=True) * p_tb.sum(2, keepdims=True) + TINY)
    load = alpha.mT @ beta
    scale = np.e * load.max(2, keepdims=True) + TINY
    # Weighting a cell's barrier by the most mass that it can hold makes rare cells scale-free.
    weight = np.minimum(p_ta[..., None], p_tb[:, :, None]).sum(1) * (load > 0)
    weight /= _total(weight)
    slack = np.where(load > 0, -np.log(load / scale), 1.0)
    return _NewtonIterate(p_ta, p_tb, weight, alpha / scale.mT, beta, weight, slack)


def _step(point: _NewtonIterate, tol: float) -> _NewtonIterate:
    """One predictor-corrector step, after Mehrotra."""
    p_ta, p_tb, weight, alpha, beta, mass, slack = point
    load = alpha.mT @ beta
    # A cell whose symbols share no t has no mass, and any load will do for it.
    live = weight > 0
    load += ~live
    excess = (np.log(load) + slack) * live
    stiffness = mass / slack

    def marginals(cells: np.ndarray) -> ArrayPair:
        m = cells / load
        return alpha * (beta @ m.mT), beta * (alpha @ m)

    q_ta, q_tb = marginals(mass)
    solve = _factorised(point, load, q_ta, q_tb)

    def direction(target: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """The Newton direction toward mass * slack = target."""
        wanted = (target + mass * excess) / slack
        aim_ta, aim_tb = marginals(wanted)
        dx, dy = solve(p_ta - aim_ta, p_tb - aim_tb)
        d_load = ((alpha * dx).mT @ beta + alpha.mT @ (beta * dy)) / load
        return dx, dy, wanted - mass + stiffness * d_load, -excess - d_load

    _, _, d_mass, d_slack = direction(0.0)
    d_mass = d_mass * _reach(mass, d_mass)
    d_slack = d_slack * _reach(slack, d_slack)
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


def _factorised(
    point: _NewtonIterate, load: np.ndarray, q_ta: np.ndarray, q_tb: np.ndarray
) -> Callable[..., ArrayPair]:
    """Eliminate x from the Newton system at one point, and return a function that solves it.

    A cell adds mass * diag(posterior) + (mass / slack - mass) * posterior posterior' to the Hessian
    in x_a + y_b. In the comments, j runs over the entries (t, b) of y that are kept.
    """
    p_ta, p_tb, _, alpha, beta, mass, slack = point
    t, b = np.nonzero(p_tb.any(0))
    posterior = alpha.mT[..., None] * beta[:, None]  # [n, a, t, b]
    posterior /= load[:, :, None]
    bent = posterior * (mass / slack - mass)[:, :, None]
    kept = posterior[:, :, t, b]  # [n, a, j]

    x_blocks = bent @ posterior.mT  # [n, a, t, t]
    diagonal = np.einsum("...ii->...i", x_blocks)
    diagonal += (q_ta + (p_ta == 0)).mT + 1e-15 * abs(diagonal)
    scale = diagonal[..., None, :] ** -0.5
    # Inverting the factor, not the block, keeps the subtraction below accurate.
    whiten = np.linalg.inv(np.linalg.cholesky(x_blocks * scale * scale.mT)) * scale

    cross = bent.take(b, axis=3)  # [n, a, t, j]
    cross *= kept[:, :, None]
    cross[:, :, t, np.arange(len(t))] += kept * mass[:, :, b]
    cross = (whiten @ cross).reshape(len(load), -1, len(t))

    schur = cross.mT @ cross  # the negative of the Schur complement
    y_blocks = bent.swapaxes(1, 3) @ posterior.transpose(0, 3, 1, 2)  # [n, b, t, t]
    i, j = np.nonzero(b[:, None] == b)
    schur[:, i, j] -= y_blocks[:, b[i], t[i], t[j]]
    diagonal = np.einsum("...ii->...i", schur)
    # Adding c(t) to x and taking it from y changes nothing, so the system needs a ridge.
    diagonal -= ((1 + 1e-11) * q_tb + (p_tb == 0))[:, t, b] + 1e-15 * abs(y_blocks[:, b, t, t])
    scale = (abs(diagonal) + 1e-11 * q_tb[:, t, b])[..., None] ** -0.5
    schur *= scale
    schur *= scale.mT

    def solve(r_ta: np.ndarray, r_tb: np.ndarray) -> ArrayPair:
        """The changes in x and y that move the marginals by ``r_ta`` and ``r_tb``."""
        white = whiten @ r_ta.mT[..., None]
        rest = cross.mT @ white.reshape(len(white), -1, 1) - r_tb[:, t, b, None]
        d_kept = np.linalg.solve(schur, rest * scale) * scale
        dx = (whiten.mT @ (white - (cross @ d_kept).reshape(white.shape)))[..., 0].mT
        dy = np.zeros_like(r_tb)
        dy[:, t, b] = d_kept[..., 0]
        # Take out the c(t) that the ridge left free, so that it does not use up _MAX_MOVE.
        shift = ((np.vecdot(p_ta, dx) - np.vecdot(p_tb, dy)) / (2 * p_ta.sum(2) + TINY))[..., None]
        return dx - shift, dy + shift

    return solve


def _reach(value: np.ndarray, change: np.ndarray) -> np.ndarray:
    """For each table, the longest step up to 1 that keeps ``value`` from going negative."""
    return -1 / (change / (value + TINY)).min((1, 2), keepdims=True, initial=-1.0)


def _total(cells: np.ndarray) -> np.ndarray:
    return cells.sum((1, 2), keepdims=True)


def scaling(p_ta: np.ndarray, p_tb: np.ndarray) -> Iterator[tuple[float, float]]:
    """Yield the best floor and ceiling on max H(T|A,B) after each round, until they stall.

    The tables must have no empty row or column. A step takes three matrix products, and no array of
    T x A x B. It fits alpha to p_ta and beta to p_tb, then moves m toward the cells whose load,
    sum_t alpha beta, is above 1. Two accelerations take turns. Momentum is the faster where the
    optimum is flat, but oscillates on nearly disconnected tables, where Anderson mixing does well.
    """
    low = 0.0
    high = width = np.inf
    idle = 0
    with np.errstate(all="ignore"):
        proposal = _Proposal(p_ta, p_tb)
    for turn, acceleration in enumerate(cycle((_momentum, _anderson))):
        gaps: list[float] = []
        rounds = acceleration(proposal)
        # An acceleration keeps its turn while it halves the gap in every window of rounds. Slow
        # progress is the best there is on hard tables, so each turn is judged more patiently.
        window = 3 + turn
        while len(gaps) <= window or min(gaps[-window:]) < min(gaps[:-window]) / 2:
            with np.errstate(all="ignore"):
                next(rounds)
                proposal.fit()
                below = floor(p_ta, p_tb, proposal.m, proposal.alpha, proposal.beta)
                above = ceiling(p_ta, p_tb, proposal.alpha, proposal.beta)
                if not np.isfinite(above - below):
                    proposal.restart()
            low = np.fmax(low, below)
            high = np.fmin(high, above)
            gaps.append(above - below)
            yield low, high
            idle += 1
            if high - low < 0.9 * width:
                width = high - low
                idle = 0
            elif idle > _PATIENCE:
                return


class _Proposal:
    """The proposal Q = m alpha beta, and the plain step that the accelerations build on."""

    def __init__(self, p_ta: np.ndarray, p_tb: np.ndarray) -> None:
        self.p_ta = p_ta
        self.p_tb = p_tb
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

    def renew_offset(self) -> np.ndarray:
        """Choose and return the w in the step m + w -> (m + w) * load.

        With w = 0, a cell that has emptied takes very long to refill. This w is the conditionally
        independent coupling, shrunk so that it adds well under 1 to any relative marginal.
        """
        # A factor c(t) can drift between alpha and beta. It changes nothing, but can overflow.
        factor = self.alpha.max(1, keepdims=True)
        self.alpha = alpha = self.alpha / factor
        self.beta = beta = self.beta * factor
        load = alpha.T @ beta + 1e-30
        m = self.independent / load
        over_a = alpha * (beta @ m.T) / (self.p_ta + TINY)
        over_b = beta * (alpha @ m) / (self.p_tb + TINY)
        over = ((alpha * over_a).T @ beta + alpha.T @ (beta * over_b)) / load
        # A cell that oscillates looks stiff only part of the time, so the worst is remembered.
        self.stiffness = np.maximum(over, 0.8 * self.stiffness)
        return 0.45 * self.independent / np.maximum(self.stiffness, 0.2)

    def move(self, m: np.ndarray, offset: np.ndarray) -> None:
        """Take a new m, but keep it positive: no cell is closed for good."""
        self.m = np.maximum(m, 0.01 * self.m + 1e-14 * offset)


def _momentum(proposal: _Proposal) -> Iterator[None]:
    """Nesterov's momentum on log(m + w), restarted whenever it points downhill."""
    velocity = np.zeros_like(proposal.m)
    run = 0
    while True:
        offset = proposal.renew_offset()
        for _ in range(STEPS_PER_ROUND):
            slope = np.log(proposal.fit())
            velocity += slope
            if np.vdot(proposal.m * slope, velocity) >= 0:
                run += 1
            else:
                run = 0
            velocity *= run / (run + 6)
            m = (proposal.m + offset) * np.exp(np.minimum(velocity + slope, 1.0)) - offset
            velocity *= m > 0
            proposal.move(m, offset)
        yield


def _anderson(proposal: _Proposal) -> Iterator[None]:
    """Anderson mixing of log(m + w) and log beta. A mix that does harm is undone."""
    cells = proposal.m.size
    support = proposal.p_tb > 0
    # The history of very large tables is kept short, to bound its memory.
    size = cells + int(support.sum())
    memory = max(2, min(16, 2**24 // size))
    moves = np.empty((memory, size))
    changes = np.empty((memory, size))

    def flat(like_beta: np.ndarray) -> np.ndarray:
        """The entries of m + w, and then those of a table in the support of p_tb."""
        return np.append(proposal.m + offset, like_beta[support] + TINY)

    stored = -1
    steps = 0
    last = last_residual = np.zeros(size)
    safe = (proposal.m, proposal.beta)
    safe_norm = np.inf
    while True:
        if steps and steps % STEPS_PER_ROUND == 0:
            yield
        if stored < 0:
            offset = proposal.renew_offset()
            weight = np.sqrt(flat(proposal.p_tb))
        before = np.log(flat(proposal.beta))
        for _ in range(_STEPS_PER_MIX):
            proposal.move((proposal.m + offset) * proposal.fit() - offset, offset)
        steps += _STEPS_PER_MIX
        after = np.log(flat(proposal.beta))
        residual = (after - before) * weight
        norm = residual @ residual
        if stored > 0 and not norm < 2 * safe_norm:
            proposal.m, proposal.beta = safe
            stored = -1
            continue
        if stored >= 0:
            moves[stored % memory] = after - last
            changes[stored % memory] = residual - last_residual
        # The offset and the weights go stale, so the history is dropped now and then.
        stored += 1
        if stored > 8 * memory:
            stored = -1
        last = after
        last_residual = residual
        safe = (proposal.m, proposal.beta)
        safe_norm = norm
        if stored > 0 and np.isfinite(norm):
            gram = changes[:stored] @ changes[:stored].T
            gram += (1e-14 * norm + 1e-12 * gram.trace() + TINY) * np.eye(len(gram))
            mix = np.linalg.solve(gram, changes[:stored] @ residual)
            mixed = np.exp(after - (mix @ moves[:stored]).clip(-1.0, 1.0))
            proposal.move(mixed[:cells].reshape(offset.shape) - offset, offset)
            proposal.beta = np.zeros(support.shape)
            proposal.beta[support] = mixed[cells:]

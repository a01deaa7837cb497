"""A proven lower bound on Uni(T : A | B) where T has thousands of values, and each gives few of B.

For any positive alpha(t, b) and beta(t, a), let load(b, a) = sum_t P(t | b) alpha beta. Then

    Uni >= E log alpha + E log beta - E log max_a load(B, a).

The iteration only proposes alpha and beta, so it can make the bound loose but never false.
"""

import warnings

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

# These decide only how fast the bound rises, and never what it proves.
_ROUNDS = 12
_STEPS_PER_ROUND = 8
# Much more momentum oscillates on tables that are nearly disconnected.
_MOMENTUM = 0.6
# Nothing falls below this, so that an empty cell can refill, and float32 does not underflow.
_LEAST = 1e-9


class _Links:
    """The pairs (t, b) that can occur, and sums along them."""

    def __init__(self, p_tb: csr_array) -> None:
        t, b = (torch.tensor(index, dtype=torch.int64) for index in p_tb.tocoo().coords)
        self.mass = torch.tensor(p_tb.data)
        self.p_b = b.bincount(self.mass)
        self.given_t = self.mass / t.bincount(self.mass)[t]
        self.given_b = self.mass / self.p_b[b]
        self.b = b
        self.t_starts = torch.tensor(p_tb.indptr, dtype=torch.int64)
        self.by_b = b.argsort(stable=True)
        self.t_by_b = t[self.by_b]
        self.b_starts = torch.searchsorted(b[self.by_b], torch.arange(len(self.p_b)))
        # torch announces that this layout is in beta.
        with warnings.catch_warnings(action="ignore"):
            self.pattern = torch.sparse_csr_tensor(self.t_starts, b, torch.ones(len(b)))

    def over_b(self, by_b: Tensor, alpha: Tensor) -> Tensor:
        """sum_b P(b | t) alpha(t, b) by_b[b, a]."""
        weights = (self.given_t * alpha).float()
        return embedding_bag(
            self.b, by_b, self.t_starts[:-1], mode="sum", per_sample_weights=weights
        )

    def load(self, alpha: Tensor, beta: Tensor) -> Tensor:
        weights = (self.given_b * alpha).float()[self.by_b]
        return embedding_bag(
            self.t_by_b, beta, self.b_starts, mode="sum", per_sample_weights=weights
        )


def dual_bound(p_ta: np.ndarray, p_tb: csr_array, gap: float) -> tuple[float, float]:
    """A lower bound on Uni(T : A | B), in bits, and the iteration's estimate of it.

    It stops once those are within ``gap``. The tables must have no empty row or column.

    This is alternating minimisation over the coupling Q(a | t, b) = r(a | b) alpha beta, with
    momentum on log r. A step takes three sparse products, and forms no array of T x A x B.
    """
    links = _Links(p_tb)
    joint = torch.tensor(p_ta)
    given_t = (joint / joint.sum(1, keepdim=True)).float()
    possible = torch.tensor(np.flatnonzero(p_ta))
    mass = joint.take(possible)
    # A sum of n positive float32 terms has a relative error under n eps.
    terms = links.b.bincount().double() + 2
    rounding = links.p_b @ terms * torch.finfo(torch.float32).eps

    def value(alpha: Tensor, beta: Tensor) -> Tensor:
        return links.mass @ alpha.double().log() + mass @ beta.take(possible).double().log()

    beta = given_t.sign()
    r = links.load(torch.ones(1), given_t).clamp(min=_LEAST)
    velocity = np.zeros_like(r.numpy())
    lower = 0.0
    for _ in range(_ROUNDS):
        for _ in range(_STEPS_PER_ROUND):
            alpha = 1 / torch.sparse.sampled_addmm(links.pattern, beta, r.T, beta=0).values()
            beta = given_t / links.over_b(r, alpha)
            load = links.load(alpha, beta).clamp_(min=_LEAST)
            # NumPy's log and exp are several times as fast as torch's.
            slope = np.log(load.numpy())
            velocity += slope
            velocity *= _MOMENTUM
            slope += velocity
            r *= torch.from_numpy(np.exp(slope.clip(-20, 2)))
            r.div_(r.sum(1, keepdim=True)).clamp_(min=_LEAST)
        # An overloaded cell is charged to the few (t, a) that feed it, and not to all of its b.
        fitted = beta / torch.sparse.mm(links.pattern, load, "amax")
        heaviest = links.load(alpha, fitted).amax(1).double()
        bound = value(alpha, fitted) - links.p_b @ heaviest.log() - rounding
        lower = max(lower, float(bound / np.log(2)))
        estimate = max(lower, float(value(alpha, beta) / np.log(2)))
        if estimate - lower <= gap:
            break
    return lower, estimate

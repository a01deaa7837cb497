"""The paper's definitions, evaluated on simulated people (Dutta et al.).

Z is the group, U the latents, Y the decision and X_c the critical features. A split divides U into
U_a and U_b, and T = (Z, U_a) is its target. The other modules of this package draw the people that
these functions take, and put intervals on what they return.

Definition 3, the counterfactual causal influence, is the same for enumerated and simulated people.
It is ``scm.twins.Twins.causal_influence``.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from causalexempt.estimates.intervals import Simulated
from causalexempt.information.shannon import coded_equivocation, mutual_information
from causalexempt.information.solver.solve import certify
from causalexempt.information.worlds import distinct_rows, tabulate


def sampled_total_bias(y: np.ndarray, shares: np.ndarray) -> float:
    """Definition 4: the total bias, I(Z; (Y, U)), in bits.

    ``y[person, group, draw of the ignored latents]`` holds each person's decision in each group,
    and ``shares`` is P(Z). Each simulated person stands for one value of U.
    """
    return mutual_information(output_table(y, shares))


def split_value(
    y: np.ndarray, p_t: np.ndarray, p_t_critical: np.ndarray, gap: float
) -> tuple[float, float]:
    """The value of one split in Definition 7: Uni((Z, U_a) : (Y, U_b) | X_c), in bits.

    ``y[draw of U_b, t, draw of the ignored latents]`` holds the decisions, ``p_t`` is P(T) and
    ``p_t_critical`` is P(T, X_c). It returns a lower and an upper bound, which the solver tries to
    bring within ``gap`` of each other.
    """
    return certify(output_table(y, p_t), p_t_critical, gap)


def closed_form_split_value(y: np.ndarray, p_t: np.ndarray, critical: np.ndarray) -> float:
    """Lemma 14: if X_c is a function of T, the split's value is H(Y | U_b, X_c) - H(Y | T, U_b).

    ``y`` and ``p_t`` are as for ``split_value``, and ``critical[t]`` numbers the value of X_c. The
    result is scaled by the sum of ``p_t``. With no ignored latents, the second term is 0.
    """
    ignored = y.shape[2]
    t, p = np.repeat(np.arange(len(p_t)), ignored), np.repeat(p_t / ignored, ignored)
    x_c, value = critical[t], 0.0
    for given_u_b in y.reshape(len(y), -1):
        value += coded_equivocation(given_u_b, x_c, p) / len(y)
        if ignored > 1:
            value -= coded_equivocation(given_u_b, t, p) / len(y)
    return float(value)


def sampled_non_exempt_bias(least: Simulated, lowest: float) -> Simulated:
    """Definition 7: M*_NE = min over splits (U_a, U_b) of Uni((Z, U_a) : (Y, U_b) | X_c).

    ``least`` is the estimate with the least upper end among the splits that were searched. Another
    may yet be lower, so the interval is extended down to ``lowest``, a lower bound on the value of
    every split.
    """
    return replace(least, below=least.below + max(least.interval(0.95)[0] - lowest, 0))


def output_table(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """p(t, (u_b, y)) from ``y[draw of U_b, t, draw of the ignored latents]``."""
    response_types, shares = distinct_rows(y.reshape(len(y), -1), np.full(len(y), 1 / len(y)))
    evenly = np.full(y.shape[2], 1 / y.shape[2])
    return tabulate(response_types.reshape(-1, *y.shape[1:]), shares, weights, evenly)

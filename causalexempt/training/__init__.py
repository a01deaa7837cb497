"""Penalties for any torch training loop. ``ce.FairClassifier`` is a ready-made one."""

from causalexempt.training.counterfactual import CounterfactualPenalty
from causalexempt.training.penalties import (
    CMIPenalty,
    EqualizedOddsPenalty,
    ExtendedCMIPenalty,
    MIPenalty,
    UniquePenalty,
)

__all__ = [
    "CMIPenalty",
    "CounterfactualPenalty",
    "EqualizedOddsPenalty",
    "ExtendedCMIPenalty",
    "MIPenalty",
    "UniquePenalty",
]

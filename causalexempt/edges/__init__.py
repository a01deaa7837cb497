"""Which edge of a causal graph to fix first (Ravishankar, Malviya and Ravindran, 2021)."""

from causalexempt.edges.analysis import analyze, flow
from causalexempt.edges.removal import cut, optimize

__all__ = ["analyze", "cut", "flow", "optimize"]

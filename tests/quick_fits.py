"""A quick stand-in for the samplers, which tests/inference/test_fit.py checks."""

from contextlib import contextmanager

import numpy as np
import pytest

from causalexempt.inference import fit
from causalexempt.inference.sampling import CHAINS, Draws
from causalexempt.results.diagnostics import Diagnostics


@contextmanager
def without_chains():
    """Fits draw from the normal approximation at the peak."""

    def draw(density, frame, method, rng):
        white = rng.standard_normal((CHAINS, 250, len(frame.centre)))
        draws = Draws(frame.point(white), {"lp": -np.square(white).sum(-1) / 2})
        return draws, Diagnostics(pareto_k=0.0), "svi"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "_draw", draw)
        yield

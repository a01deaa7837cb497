"""Normal approximations, by Laplace's method or Pyro's SVI, and a measure of how well they fit."""

from __future__ import annotations

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.ops.stats import fit_generalized_pareto
from torch import Tensor

from causalexempt.inference.likelihood.density import CHAINS
from causalexempt.inference.samplers.mode import LogDensity, Whitening
from causalexempt.inference.samplers.sampling import ChainDraws, differentiable
from causalexempt.progress import progress
from causalexempt.results.diagnostics import Diagnostics

_STEPS = 1000
_MAX_PARETO_K = 0.7
_MIN_EFFICIENCY = 0.3


class _Guide(dist.MultivariateNormal):
    def log_prob(self, value: Tensor) -> Tensor:
        """With no score term, the gradient has no noise at a perfect fit (Roeder et al. 2017)."""
        fixed = dist.MultivariateNormal(self.loc.detach(), scale_tril=self.scale_tril.detach())
        return fixed.log_prob(value)


def svi(density: LogDensity, frame: Whitening) -> Whitening:
    """The full-rank normal that maximises the ELBO, starting from this one."""
    size, log_density = len(frame.centre), differentiable(frame.pulled_back(density))

    def model() -> None:
        white = pyro.sample("white", dist.Normal(torch.zeros(size), 1.0).to_event(1).mask(False))
        pyro.factor("posterior", log_density(white).clamp(min=-1e300))

    def approximation() -> _Guide:
        scale = pyro.param("log_scale", torch.zeros(size)).exp()
        # Scaled so that Adam's steps, which are equal for all entries, sum to a small one.
        shear = pyro.param("shear", torch.zeros(size, size)).tril(-1) / size**0.5
        return _Guide(pyro.param("loc", torch.zeros(size)), scale_tril=scale.diag() + shear)

    optimiser = pyro.optim.ClippedAdam({"lr": 0.03, "lrd": 0.01 ** (1 / _STEPS), "clip_norm": 30})
    with pyro.get_param_store().scope(), pyro.poutine.block(), torch.enable_grad():
        run = pyro.infer.SVI(
            model, lambda: pyro.sample("white", approximation()), optimiser, pyro.infer.Trace_ELBO()
        )
        with progress("Fitting with SVI", _STEPS) as advance:
            for _ in range(_STEPS):
                run.step()
                advance(1)
        guide = approximation()
    loc, root = guide.loc.detach().numpy(), guide.scale_tril.detach().numpy()
    return Whitening(frame.point(loc), frame.root @ root)


def normal_draws(
    density: LogDensity, frame: Whitening, rng: np.random.Generator, draws: int, method: str
) -> tuple[ChainDraws, Diagnostics]:
    white = rng.standard_normal((CHAINS, draws, len(frame.centre)))
    lp = density(frame.point(white))[0]
    return ChainDraws(frame.point(white), lp), judge(lp + np.vecdot(white, white) / 2, method)


def judge(log_ratios: np.ndarray, method: str = "SVI") -> Diagnostics:
    """Judge a normal by the ratios of the posterior's density to its own (Yao et al. 2018)."""
    ratios = np.sort(np.exp(log_ratios - max(log_ratios.max(), -1e300)), axis=None)
    efficiency = ratios.mean() ** 2 / max((ratios**2).mean(), 1e-300)
    tail = ratios[-int(3 * np.sqrt(len(ratios))) :]
    excess = (tail[1:] - tail[0])[tail[1:] > tail[0]]
    shape = fit_generalized_pareto(torch.tensor(excess))[0] if len(excess) > 4 else 0.0
    # The tail of ratios that are all but equal has a shape too, which means nothing.
    if efficiency > 0.95 or (shape <= _MAX_PARETO_K and efficiency >= _MIN_EFFICIENCY):
        return Diagnostics(pareto_k=shape)
    problem = (
        f"{method} has not converged to the posterior: its Pareto k is {shape:.2f} (at most "
        f"{_MAX_PARETO_K} is good), and its draws are worth {efficiency:.0%} of exact ones (at "
        f'least {_MIN_EFFICIENCY:.0%}). Use method="auto".'
    )
    return Diagnostics(pareto_k=shape, problems=(problem,))

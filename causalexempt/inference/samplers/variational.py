"""Pyro's SVI, and a measure of how well a normal fits the posterior."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.ops.stats import fit_generalized_pareto

from causalexempt.inference.samplers.chains import torch_density
from causalexempt.inference.samplers.mode import LogDensity, Whitening
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.work import progress

# A limit on work. The result is judged whether or not it has settled.
_STEPS = 1000
# Above this, importance sampling is unreliable (Vehtari et al. 2024).
_MAX_PARETO_K = 0.7
# The efficiency is 1 / (1 + chi-squared), for the divergence of the posterior from the normal. The
# limit is a convention of ours: a mean that is off by 1.1 standard deviations just fails it.
_MIN_EFFICIENCY = 0.3


class _Guide(dist.MultivariateNormal):
    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        """With no score term, the gradient has no noise at a perfect fit (Roeder et al. 2017)."""
        fixed = dist.MultivariateNormal(self.loc.detach(), scale_tril=self.scale_tril.detach())
        return fixed.log_prob(value)


def svi(density: LogDensity, normal: Whitening) -> Whitening:
    """The full-rank normal that maximises the ELBO, starting from this one."""
    size = len(normal.centre)

    def model() -> None:
        white = pyro.sample("white", dist.Normal(torch.zeros(size), 1.0).to_event(1).mask(False))
        pyro.factor("posterior", torch_density(density, normal, white).clamp(min=-1e300))

    def approximation() -> _Guide:
        scale = pyro.param("log_scale", torch.zeros(size)).exp()
        # Scaled so that Adam's steps, which are equal for all entries, sum to a small one.
        shear = pyro.param("shear", torch.zeros(size, size)).tril(-1) / size**0.5
        return _Guide(pyro.param("loc", torch.zeros(size)), scale_tril=scale.diag() + shear)

    optimiser = pyro.optim.ClippedAdam({"lr": 0.03, "lrd": 0.01 ** (1 / _STEPS), "clip_norm": 30})
    run = pyro.infer.SVI(
        model, lambda: pyro.sample("white", approximation()), optimiser, pyro.infer.Trace_ELBO()
    )
    with pyro.get_param_store().scope(), pyro.poutine.block():
        with progress("Fitting with SVI", _STEPS) as advance, torch.enable_grad():
            for _ in range(_STEPS):
                run.step()
                advance(1)
        guide = approximation()
    centre = normal.point(guide.loc.detach().numpy())
    return Whitening(centre, normal.root @ guide.scale_tril.detach().numpy())


def judge(log_ratios: np.ndarray, method: str) -> Diagnostics:
    """Judge a normal by the ratios of the posterior's density to its own (Yao et al. 2018)."""
    ratios = np.sort(np.exp(log_ratios - max(log_ratios.max(), -1e300)), axis=None)
    efficiency = ratios.mean() ** 2 / max((ratios**2).mean(), 1e-300)
    # The length of the tail is that of Vehtari et al. (2024).
    tail = ratios[-int(3 * len(ratios) ** 0.5) :]
    excess = tail[tail > tail[0]] - tail[0]
    shape = fit_generalized_pareto(torch.tensor(excess))[0] if len(excess) > 4 else 0.0
    # The tail of ratios that are all but equal has a shape too, which means nothing.
    if efficiency > 0.95 or (shape <= _MAX_PARETO_K and efficiency >= _MIN_EFFICIENCY):
        return Diagnostics(pareto_k=shape)
    subject = "SVI" if method == "svi" else "The Laplace approximation"
    problem = (
        f"{subject} has not converged to the posterior: its Pareto k is {shape:.2f} (at most "
        f"{_MAX_PARETO_K} is good), and its draws are worth {efficiency:.0%} of exact ones (at "
        f'least {_MIN_EFFICIENCY:.0%}). Use method="auto".'
    )
    return Diagnostics(pareto_k=shape, problems=(problem,))

"""Whether a fit can be trusted."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """The worst value of each diagnostic over the parameters. None where it does not apply.

    Attributes
    ----------
    r_hat : float or None
        For MCMC, the largest R-hat, with ranks and split chains (Vehtari et al., 2021). Above 1.01
        it is a problem.
    ess_bulk, ess_tail : float or None
        For MCMC, the smallest effective sample sizes. Below 400 they are a problem.
    divergences : int or None
        For MCMC, how many draws diverged. Any is a problem.
    pareto_k : float or None
        For SVI and Laplace, the tail shape of the importance weights. Above 0.7 they are poor.
    integration_error : float
        How much the error of the quadrature varies over the posterior, in nats.
    problems : tuple of str
        A sentence for each reason to distrust the draws.
    """

    r_hat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None
    divergences: int | None = None
    pareto_k: float | None = None
    integration_error: float = 0.0
    problems: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        """Whether there are no ``problems``."""
        return not self.problems

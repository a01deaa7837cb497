"""Whether a fit can be trusted."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """The worst value of each diagnostic over the parameters. None where it does not apply.

    Attributes
    ----------
    r_hat, ess_bulk, ess_tail, divergences
        For MCMC, with ranks and split chains (Vehtari et al., 2021).
    pareto_k
        For SVI and Laplace, the tail shape of the importance weights. Above 0.7 they are poor.
    integration_error
        How much the error of the quadrature varies over the posterior, in nats.
    problems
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
        return not self.problems

"""What a fit says of each parameter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from causalexempt.report.charts.points import points
from causalexempt.report.document import Block, Document, Section, Table
from causalexempt.report.phrases import blank_or, only_if, paragraph, span
from causalexempt.results.base import Result, frozen
from causalexempt.results.diagnostics import Diagnostics

if TYPE_CHECKING:
    import pandas as pd

_METHODS = {
    "exact": "in closed form",
    "laplace": "by the Laplace approximation",
    "imported": "sampled elsewhere",
    "learned": "by maximum likelihood",
}


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """The posterior of one number in a model.

    Attributes
    ----------
    mean, sd : float
        Its posterior mean and standard deviation.
    r_hat, ess_bulk, ess_tail : float or None
        Its R-hat and effective sample sizes. They are None for a constant, and without MCMC.
    """

    mean: float
    sd: float
    r_hat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None


@frozen
class FitSummary(Result):
    """The posterior of each parameter.

    ``interval`` takes a parameter's name, and is an equal-tailed credible interval.

    Attributes
    ----------
    parameters : dict of Parameter
        By name, such as ``slope`` or ``weights[2]``.
    diagnostics : Diagnostics
        The worst of each diagnostic, and any problems.
    converged : bool
        Whether there are no problems.
    method : str
        How the draws were made, as in ``Posterior.method``.
    people : int
        How many people the fitted table stands for.
    chains, draws : int
        How many chains there are, and how many draws in each.
    """

    parameters: Mapping[str, Parameter]
    diagnostics: Diagnostics
    converged: bool
    method: str
    people: int
    chains: int
    draws: int

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each parameter.

        Returns
        -------
        DataFrame
            Indexed by ``parameter``. ``value`` is the mean, and ``lower`` and ``upper`` are the
            ends of its 95% interval. Then come ``sd``, ``r_hat``, ``ess_bulk`` and ``ess_tail``.
        """
        frame = super().to_frame().rename_axis("parameter")
        for column in ("sd", "r_hat", "ess_bulk", "ess_tail"):
            frame[column] = [getattr(row, column) for row in self.parameters.values()]
        return frame.astype(float)

    @property
    def headline(self) -> str:
        """:meta private:"""
        checks = self.diagnostics
        people = only_if(self.people, f" from {self.people:,} people")
        how = _METHODS.get(self.method, f"by {self.method.upper()}")
        draws = f"{self.draws * self.chains:,}"
        if self.chains > 1 and self.method not in ("exact", "laplace", "svi"):
            draws = f"{self.chains} chains of {self.draws:,}"
        sentences = [f"Posterior{people}, {how}: {draws} draws."]
        if checks != Diagnostics() or self.method not in ("imported", "learned", "laplace"):
            sentences.append("Converged." if self.converged else "NOT CONVERGED.")
        if checks.r_hat is not None:
            sentences.append(f"The worst R-hat is {checks.r_hat:.3f}.")
        if checks.ess_bulk is not None and checks.ess_tail is not None:
            sentences.append(
                f"The least ESS is {checks.ess_bulk:,.0f} ({checks.ess_tail:,.0f} in the tails)."
            )
        if checks.divergences is not None:
            sentences.append(f"Divergences: {checks.divergences:,}.")
        if checks.pareto_k is not None:
            sentences.append(f"Pareto k is {checks.pareto_k:.2f}.")
        return paragraph(*sentences)

    def document(self) -> Document:
        """:meta private:"""
        rows = [
            (
                name,
                f"{parameter.mean:.4g}",
                f"{parameter.sd:.2g}",
                span(self.estimates[name], ".4g"),
                blank_or(parameter.r_hat, ".3f"),
                blank_or(parameter.ess_bulk, ",.0f"),
            )
            for name, parameter in self.parameters.items()
        ]
        table: Block = "The model has no parameters with priors."
        if rows:
            header = "parameter", "mean", "sd", "95% interval", "R-hat", "ESS"
            table = Table(header, rows, "summary().to_frame()").without_empty_columns()
        return self._document(
            "Fitted model",
            ("method", "converged", "people"),
            titles_text=False,
            finding=[self.headline, *(f"Warning: {text}" for text in self.diagnostics.problems)],
            sections=[Section("", [table], [points(self.estimates.items())])],
        )

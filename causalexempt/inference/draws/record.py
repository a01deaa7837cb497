"""What a fit leaves behind, which is plain numbers and text, and how well its chains mixed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pyro.ops.stats import effective_sample_size, gelman_rubin
from scipy.special import ndtri

from causalexempt.errors import CausalExemptError
from causalexempt.estimates.intervals import Simulated
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.results.fit import FitSummary, Parameter
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.sites import Values, component_names, take

# The limits that Vehtari et al. (2021) advise.
MAX_R_HAT = 1.01
MIN_ESS = 400
#: Pyro's R-hat needs two draws in each half of a chain. This leaves four.
FEWEST_DRAWS = 8


@dataclass(frozen=True)
class TableTotals:
    """What a saved fit keeps in place of its rows, as data that JSON can hold.

    Attributes
    ----------
    means, whole
        As ``Observations`` has them.
    groups, sizes
        The protected values of each group, and how many people it has.
    overlaps
        Some sets of confounders, each followed by its ``overlap``.
    check
        The verdict of ``check()``, without its findings, which describe small groups too.
    """

    means: dict[str, list[float]]
    whole: list[str]
    groups: dict[str, list]
    sizes: list[float]
    overlaps: list[list]
    check: dict[str, Any] | None


@dataclass(frozen=True)
class FitRecord:
    """The draws of a fit, and how they were made.

    Attributes
    ----------
    parameters
        Each ``(chain, draw, *shape)``.
    statistics
        ``lp``, the log density, and for MCMC ``diverging`` and ``energy``. Each ``(chain, draw)``.
    recipe
        For ``fit_graph``, plain data from which its program can be built again.
    points
        The point estimate of each ``pyro.param`` that was learned.
    totals
        For a fit that was saved without its rows. ``observations`` then has only empty columns.
    original
        After ``do``, the record and the model from before it, which are those of the table.
    """

    parameters: Values
    statistics: Values
    observations: Observations
    diagnostics: Diagnostics
    method: str
    seed: int
    notes: tuple[str, ...] = ()
    recipe: Mapping[str, Any] | None = None
    points: Values = field(default_factory=dict)
    totals: TableTotals | None = None
    original: tuple[FitRecord, Model] | None = None

    @property
    def census(self) -> Observations:
        """A table that has at least the protected columns of the one that was fitted."""
        if self.totals is None:
            return self.observations
        groups = {name: np.array(cells, float) for name, cells in self.totals.groups.items()}
        return Observations(groups, np.array(self.totals.sizes))

    @property
    def people(self) -> int:
        return int(self.census.counts.sum())

    def require_as_fitted(self, purpose: str) -> None:
        if self.original:
            raise CausalExemptError(
                f"After do, the model is no longer that of the fitted table. {purpose} needs the "
                "posterior from before do."
            )

    def require_rows(self, purpose: str) -> None:
        if self.totals:
            raise CausalExemptError(
                f"{purpose} needs the table that was fitted, and this fit was saved without it. "
                "Give it with ce.load(path, data=table), or with --data."
            )

    @property
    def shape(self) -> tuple[int, int]:
        return self.statistics["lp"].shape

    def at(self, chain: int, draw: int) -> Values:
        return take(self.parameters, (chain, draw))

    def stacked(self, chosen: ArrayLike) -> Values:
        """Each parameter ``(draw, *shape)``, at some pairs of chain and draw."""
        return take(self.parameters, tuple(np.transpose(chosen)))

    def thinned(self, count: int) -> list[tuple[int, int]]:
        """About ``count`` pairs of chain and draw, evenly spaced, and as many from each chain."""
        chains, draws = self.shape
        kept = np.linspace(0, draws - 1, min(ceil(count / chains), draws)).round()
        return [(chain, int(draw)) for chain in range(chains) for draw in kept]

    @property
    def centre(self) -> Values:
        """The posterior mean."""
        return {name: values.mean(axis=(0, 1)) for name, values in self.parameters.items()}


def summarise(record: FitRecord) -> FitSummary:
    scalars = _scalars(record.parameters)
    # Draws from a variational fit are independent, so they would pass whatever the fit is worth.
    mixing = _mixing(scalars).to_dict("index") if "diverging" in record.statistics else {}
    return FitSummary(
        parameters={
            name: Parameter(mean=float(draws.mean()), sd=float(draws.std()), **mixing.get(name, {}))
            for name, draws in scalars.items()
        },
        diagnostics=record.diagnostics,
        converged=record.diagnostics.converged,
        method=record.method,
        people=record.people,
        chains=record.shape[0],
        draws=record.shape[1],
        notes=record.notes,
        estimates={name: Simulated.of_draws(draws) for name, draws in scalars.items()},
    )


def mcmc_diagnostics(parameters: Values, diverging: np.ndarray) -> Diagnostics:
    """The worst R-hat and effective sample sizes, and a sentence for each that is too poor."""
    scalars = _scalars(parameters)
    mixing = _mixing(scalars)
    broken = [name for name, draws in scalars.items() if not np.isfinite(draws).all()]
    problems = []
    worst = {}
    if broken:
        problems.append(
            f"Some draws of {broken[0]!r} are NaN or infinite. Give it a narrower prior."
        )
    elif scalars and mixing.empty:
        problems.append(
            f"The chains are too short to judge, or never moved: see {next(iter(scalars))!r}. "
            "Put the columns on a scale near 1, and narrow the priors."
        )
    if not mixing.empty:
        r_hats = mixing.pop("r_hat")
        sizes = mixing.min(axis=1)
        worst = mixing.min().to_dict() | {"r_hat": float(r_hats.max())}
        if r_hats.max() > MAX_R_HAT:
            problems.append(
                f"The chains disagree about {r_hats.idxmax()!r}: R-hat is {r_hats.max():.5g}, "
                f"above {MAX_R_HAT}. If several values fit equally well, as with a latent's sign, "
                "rule out all but one in the prior."
            )
        if sizes.min() < MIN_ESS:
            problems.append(
                f"The effective sample size (ESS) of {sizes.idxmin()!r} is {int(sizes.min())}, "
                f"below {MIN_ESS}, so its interval is rough. Take more draws, narrow its prior, or "
                "drop a parameter that the data cannot tell from it."
            )
    divergences = int(diverging.sum())
    if divergences:
        problems.append(
            f"{divergences:,} of {diverging.size:,} draws were divergences, so part of the "
            "posterior may be missing. Narrow the priors of scales, and write a hierarchical "
            "parameter as its scale times a standard normal."
        )
    return Diagnostics(**worst, divergences=divergences, problems=tuple(problems))


def _scalars(parameters: Values) -> Values:
    """The ``(chain, draw)`` array of each component of each parameter."""
    return {
        label: values.reshape(*values.shape[:2], -1)[..., index]
        for name, values in parameters.items()
        for index, label in enumerate(component_names(name, values.shape[2:]))
    }


def _mixing(scalars: Values) -> pd.DataFrame:
    """Each one's rank-normalised split R-hat and effective sample sizes (Vehtari et al. 2021).

    A constant, such as a corner of a matrix, has no row.
    """
    moving = {
        name: draws
        for name, draws in scalars.items()
        if draws.shape[1] >= FEWEST_DRAWS
        and np.isfinite(draws).all()
        and np.ptp(draws) > 1e-14 * abs(draws).max()
    }
    if not moving:
        return pd.DataFrame()
    stacked = np.dstack([*moving.values()])
    half = stacked.shape[1] // 2
    chains = np.vstack([stacked[:, :half], stacked[:, -half:]])
    low, high = np.quantile(chains, [0.05, 0.95], (0, 1))
    median = np.median(chains, (0, 1))
    scores = _normal_scores(chains)
    r_hat = gelman_rubin(scores).fmax(gelman_rubin(_normal_scores(abs(chains - median))))
    columns = {
        # Chains that are stuck divide by a variance of zero. They come out as the worst value.
        "r_hat": r_hat.nan_to_num(1e9, 1e9).numpy(),
        "ess_bulk": _effective_size(scores),
        "ess_tail": np.minimum(_effective_size(chains <= low), _effective_size(chains <= high)),
    }
    return pd.DataFrame(columns, list(moving))


def _normal_scores(chains: np.ndarray) -> torch.Tensor:
    ranks = pd.DataFrame(np.concatenate(chains)).rank().to_numpy()
    return torch.tensor(ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4))).reshape(chains.shape)


def _effective_size(chains: np.ndarray | torch.Tensor) -> np.ndarray:
    """Antithetic chains are worth more than their length, but no more than Stan allows them."""
    count = chains.shape[0] * chains.shape[1]
    time = (count / effective_sample_size(torch.as_tensor(chains).double())).nan_to_num(count)
    return count / time.numpy().clip(1 / np.log10(count))

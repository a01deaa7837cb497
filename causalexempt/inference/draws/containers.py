"""Draws as xarray holds them, and their diagnostics."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from pyro.ops.stats import effective_sample_size, gelman_rubin
from scipy.special import ndtri

from causalexempt.estimates.intervals import Simulated
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.results.fit import FitSummary, Parameter
from causalexempt.scm.values.sites import component_names

if TYPE_CHECKING:
    import xarray as xr

    from causalexempt.inference.draws.record import FitRecord

MAX_R_HAT = 1.01
MIN_ESS = 400
_FEWEST_DRAWS = 8
DRAWS = ("chain", "draw")


def as_dataset(parameters: Mapping[str, np.ndarray]) -> xr.Dataset:
    """A copy of each ``(chain, draw, *shape)`` array, with dimensions named as ArviZ names them."""
    return named_dataset(parameters, DRAWS)


def mcmc_diagnostics(parameters: Mapping[str, np.ndarray], diverging: Any) -> Diagnostics:
    """The worst R-hat and effective sample sizes, and a sentence for each that is too poor."""
    scalars, divergences = _scalars(parameters), int(np.sum(diverging))
    mixing = _mixing(scalars)
    problems = []
    if broken := [name for name, draws in scalars.items() if not np.isfinite(draws).all()]:
        problems.append(
            f"Some draws of {broken[0]!r} are NaN or infinite. Give it a narrower prior."
        )
    elif scalars and not mixing:
        problems.append(
            f"The chains are too short to judge, or never moved: see {next(iter(scalars))!r}. "
            "Put the columns on a scale near 1, and narrow the priors."
        )
    worst: dict[str, Any] = {}
    if mixing:
        name = max(mixing, key=lambda name: mixing[name]["r_hat"])
        worst["r_hat"] = mixing[name]["r_hat"]
        if worst["r_hat"] > MAX_R_HAT:
            problems.append(
                f"The chains disagree about {name!r}: R-hat is {worst['r_hat']:.4g}, above "
                f"{MAX_R_HAT}. If several values fit equally well, as with a latent's sign, rule "
                "out all but one in the prior."
            )
        for kind in ("ess_bulk", "ess_tail"):
            worst[kind] = min(row[kind] for row in mixing.values())
        ess, name = min((min(r["ess_bulk"], r["ess_tail"]), name) for name, r in mixing.items())
        if ess < MIN_ESS:
            problems.append(
                f"The effective sample size (ESS) of {name!r} is {int(ess)}, below {MIN_ESS}, so "
                "its interval is rough. Take more draws, narrow its prior, or drop a parameter "
                "that the data cannot tell from it."
            )
    if divergences:
        problems.append(
            f"{divergences:,} of {np.size(diverging):,} draws were divergences, so part of the "
            "posterior may be missing. Narrow the priors of scales, and write a hierarchical "
            "parameter as its scale times a standard normal."
        )
    return Diagnostics(**worst, divergences=divergences, problems=tuple(problems))


def summarise(record: FitRecord) -> FitSummary:
    scalars = _scalars(record.parameters)
    # Draws from a variational fit are independent, so they would pass whatever the fit is worth.
    mixing = _mixing(scalars) if "diverging" in record.statistics else {}
    return FitSummary(
        parameters={
            name: Parameter(mean=float(draws.mean()), sd=float(draws.std()), **mixing.get(name, {}))
            for name, draws in scalars.items()
        },
        diagnostics=record.diagnostics,
        converged=record.diagnostics.converged,
        method=record.method,
        people=int(record.observations.counts.sum()),
        chains=record.shape[0],
        draws=record.shape[1],
        notes=record.notes,
        estimates={name: Simulated.of_draws(draws) for name, draws in scalars.items()},
    )


def named_dataset(
    arrays: Mapping[str, np.ndarray], leading: tuple[str, ...], slash: str = "/"
) -> xr.Dataset:
    """``slash`` stands in for that character, which a ``DataTree`` reads as a path."""
    import xarray as xr

    variables: dict[str, Any] = {}
    sizes: dict[str, int] = {}
    for name, array in arrays.items():
        label, axes = name.replace("/", slash), range(array.ndim - len(leading))
        taken = {*leading, *sizes, *variables, *arrays.keys() - {name}}
        while not taken.isdisjoint([label, *_axes(label, axes)]):
            label += "_"
        dims = (*leading, *_axes(label, axes))
        variables[label] = (dims, array.copy())
        sizes.update(zip(dims, array.shape, strict=True))
    return xr.Dataset(variables, {dim: np.arange(size) for dim, size in sizes.items()})


def _axes(name: str, axes: Iterable[int]) -> list[str]:
    return [f"{name}_dim_{axis}" for axis in axes]


def _scalars(parameters: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The ``(chain, draw)`` array of each component of each parameter."""
    return {
        label: values.reshape(*values.shape[:2], -1)[..., index]
        for name, values in parameters.items()
        for index, label in enumerate(component_names(name, values.shape[2:]))
    }


def _mixing(scalars: Mapping[str, np.ndarray]) -> dict[str, dict[str, float]]:
    """Rank-normalised split R-hat and effective sample sizes (Vehtari et al. 2021).

    A constant, such as a corner of a matrix, has none.
    """
    moving = {
        name: draws
        for name, draws in scalars.items()
        if draws.shape[1] >= _FEWEST_DRAWS
        and np.isfinite(draws).all()
        and np.ptp(draws) > 1e-14 * np.abs(draws).max()
    }
    if not moving:
        return {}
    stacked = np.stack(list(moving.values()), axis=-1)
    half = stacked.shape[1] // 2
    chains = np.concatenate([stacked[:, :half], stacked[:, -half:]])
    ranks, ends = _normal_scores(chains), np.quantile(chains, [0.05, 0.95], axis=(0, 1))
    folded = _normal_scores(np.abs(chains - np.median(chains, axis=(0, 1))))
    # Chains that are stuck divide by a variance of zero. They come out as the worst value.
    r_hat = torch.fmax(gelman_rubin(ranks), gelman_rubin(folded)).nan_to_num(1e9, 1e9)
    tails = [_effective_size(torch.tensor(chains <= end).double()) for end in ends]
    columns = {
        "r_hat": r_hat,
        "ess_bulk": _effective_size(ranks),
        "ess_tail": torch.minimum(*tails),
    }
    return {
        name: {kind: float(column[index]) for kind, column in columns.items()}
        for index, name in enumerate(moving)
    }


def _normal_scores(chains: np.ndarray) -> torch.Tensor:
    ranks = pd.DataFrame(chains.reshape(-1, chains.shape[2])).rank().to_numpy()
    return torch.tensor(ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4))).reshape(chains.shape)


def _effective_size(chains: torch.Tensor) -> torch.Tensor:
    """Antithetic chains are worth more than their length, but no more than Stan allows them."""
    count = chains.shape[0] * chains.shape[1]
    time = (count / effective_sample_size(chains)).nan_to_num(count)
    return count / time.clamp(min=1 / np.log10(count))

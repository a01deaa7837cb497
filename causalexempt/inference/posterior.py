"""``ce.Posterior``: a fitted model as users hold it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_whole
from causalexempt.inference import containers, export, imports, latents, people, storage
from causalexempt.inference.checks.run import run_checks
from causalexempt.inference.observations import read_observations
from causalexempt.inference.record import Record
from causalexempt.results.checks import ModelCheck
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.results.fit import FitSummary
from causalexempt.scm.api import SCM, Names, model_of, scm_of
from causalexempt.scm.model import Model

if TYPE_CHECKING:
    import xarray as xr


class Posterior:
    """An SCM with draws of its parameters. ``fit``, ``fit_graph``, ``load`` and ``from_draws``
    make one.
    """

    def __init__(self, record: Record, model: Model | None) -> None:
        self._record = record
        self._model = (
            None if model is None else model.with_parameters(record.centre).with_rounding()
        )

    @classmethod
    def from_draws(
        cls, scm: SCM, draws: Any, data: Any = None, *, counts: str | None = None, seed: int = 0
    ) -> Posterior:
        """Take draws of an SCM's parameters that were sampled elsewhere.

        Parameters
        ----------
        scm : SCM
        draws : dict, MCMC, guide, InferenceData or DataTree
            In a dict, each site's draws are ``(draw, *shape)`` or ``(chain, draw, *shape)``.
            A guide is drawn from 1,000 times.
        data : DataFrame, optional
            The table that was fitted, for ``check`` and ``to_arviz``. Any inputs are read from it.
        counts : str, optional
            A column that says how many people each row stands for.
        seed : int, default=0
            For a guide.

        Returns
        -------
        Posterior

        Raises
        ------
        CausalExemptError
            If a parameter has no draws, or they have another shape or lie outside its support.
        """
        return cls(*imports.imported(model_of(scm), draws, data, counts, check_whole(seed, "seed")))

    @property
    def scm(self) -> SCM:
        """The SCM with each parameter at its posterior mean. It carries no uncertainty."""
        return scm_of(fitted(self)[1])

    @property
    def method(self) -> str:
        return self._record.method

    @property
    def diagnostics(self) -> Diagnostics:
        return self._record.diagnostics

    @property
    def converged(self) -> bool:
        return self.diagnostics.converged

    @property
    def notes(self) -> tuple[str, ...]:
        """How the table was read, and any reason to distrust the fit."""
        return (*self.diagnostics.problems, *self._record.notes)

    @property
    def draws(self) -> xr.Dataset:
        """Each parameter over chain and draw."""
        return containers.as_dataset(self._record.parameters)

    @property
    def point_estimates(self) -> dict[str, np.ndarray]:
        """The value of each ``pyro.param`` and weight that ``learn=`` fitted."""
        return {name: own.copy() for name, own in self._record.points.items()}

    def summary(self) -> FitSummary:
        """Each parameter's mean and credible interval, with the diagnostics."""
        return containers.summarise(self._record)

    def to_arviz(self, *, pointwise: bool | None = None, seed: int = 0) -> Any:
        """The draws, the sampler's statistics and the table, for ArviZ.

        Parameters
        ----------
        pointwise : bool, optional
            Whether to add ``log_likelihood`` and ``posterior_predictive``. By default they are
            added if they take at most 2**25 numbers.
        seed : int, default=0
            For the predictive draws.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The first for ArviZ 0.x, and the second for 1.x.
        """
        return export.to_arviz(self._record, self._model, pointwise, check_whole(seed, "seed"))

    def with_predictor(
        self,
        model: Any,
        *,
        features: Names,
        threshold: float | Sequence[float] | None = None,
        response_method: str = "auto",
        positive: Hashable | None = None,
    ) -> Posterior:
        """The same posterior, with a trained model as its output.

        The parameters are those of ``SCM.with_predictor``.

        Returns
        -------
        Posterior
        """
        scm = self.scm.with_predictor(
            model,
            features=features,
            threshold=threshold,
            response_method=response_method,
            positive=positive,
        )
        return Posterior(self._record, model_of(scm))

    def infer_latents(self, data: Any, *, seed: int = 0) -> pd.DataFrame:
        """What each row says of that person's latents, over the posterior of the parameters.

        Returns
        -------
        A row for each person. Each sample site that ``data`` lacks, or has gaps in, has a column
        with its posterior mean, and ``<site>_sd`` with its standard deviation. One with three or
        more levels also has ``<site>=<level>``, the probability of each.
        """
        return latents.infer_latents(*fitted(self), data, check_whole(seed, "seed"))

    def counterfactual(
        self,
        observed: Any,
        *,
        do: Mapping[str, Any],
        hold: Names = (),
        num_samples: int = 1000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """``SCM.counterfactual``, mixed over the posterior of the parameters."""
        count = check_whole(num_samples, "num_samples", lowest=1, highest=2**22)
        return people.counterfactual(
            *fitted(self), observed, do, hold, count, check_whole(seed, "seed")
        )

    def flip_probability(self, data: Any, *, seed: int = 0) -> pd.DataFrame:
        """Each person's probability that their decision would differ in another group."""
        return people.flip_probability(*fitted(self), data, check_whole(seed, "seed"))

    def check(self, data: Any = None, *, counts: str | None = None, seed: int = 0) -> ModelCheck:
        """Try to falsify the model, on ``data`` or else on the table that it was fitted to."""
        record, model = fitted(self)
        seen = record.observations if data is None else read_observations(model, data, counts)
        if not len(seen):
            raise CausalExemptError("These draws came with no table. Pass one: check(data).")
        return run_checks(record, model, seen, check_whole(seed, "seed"))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the draws and the fitted table to a NetCDF file. It holds no code."""
        storage.write(self._record, self._model, path)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def load(path: str | PathLike[str], scm: SCM | None = None) -> Posterior:
    """Open a saved posterior.

    One from ``fit_graph`` is complete. One from ``fit`` needs its ``scm`` for anything but its
    draws, since a file holds no code. A predictor must be attached again.
    """
    return Posterior(*storage.read(path, None if scm is None else model_of(scm)))


def fitted(posterior: Posterior) -> tuple[Record, Model]:
    """The draws, and the model at their mean."""
    if posterior._model is None:
        raise CausalExemptError(
            "This posterior was loaded without its program. Use ce.load(path, scm=scm)."
        )
    return posterior._record, posterior._model

"""``ce.Posterior``: a fitted model as users hold it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, check_whole
from causalexempt.inference import storage
from causalexempt.inference.checks.run import check_fit
from causalexempt.inference.draws import export, imports
from causalexempt.inference.draws.record import FitRecord, summarise
from causalexempt.inference.likelihood.observations import FEWEST_NAMED, read_observations
from causalexempt.inference.people import PeopleQuery, counterfactuals, flips, latents
from causalexempt.inference.withholding import without_rows
from causalexempt.results.checks import ModelCheck
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.results.fit import FitSummary
from causalexempt.scm.api import SCM, Names, intervened, model_of, scm_of
from causalexempt.scm.roles.actions import Action
from causalexempt.scm.roles.model import Model
from causalexempt.work import deadline_in

if TYPE_CHECKING:
    import xarray as xr


class Posterior:
    """An SCM with draws of its parameters.

    Get one from ``ce.fit``, ``ce.fit_graph``, ``ce.load`` or ``Posterior.from_draws``, and not from
    the constructor. Every audit takes it in place of an SCM, and then gives credible intervals.
    """

    def __init__(self, record: FitRecord, model: Model | None) -> None:
        self._record = record
        if model is not None:
            model = model.with_parameters(record.centre).with_rounding()
        self._model = model

    @classmethod
    def from_draws(
        cls, scm: SCM, draws: Any, data: Any = None, *, counts: str | None = None, seed: int = 0
    ) -> Posterior:
        """Take draws of an SCM's parameters that were sampled elsewhere.

        Parameters
        ----------
        scm : SCM
            The model whose parameters were drawn.
        draws : dict, MCMC, guide, InferenceData or DataTree
            In a dict, each site's draws are ``(draw, *shape)`` or ``(chain, draw, *shape)``.
            A guide is drawn from 1,000 times.
        data : DataFrame, optional
            The table that was fitted, for ``check`` and ``to_arviz``. Any inputs are read from it.
        counts : str, optional
            A column that says how many people each row stands for.
        seed : int, default=0
            The seed of the draws from a guide.

        Returns
        -------
        Posterior
            The model with these draws.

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
        """How the draws were made.

        It is ``"exact"`` for a closed form, ``"hmc"``, ``"nuts"``, ``"svi"`` or ``"laplace"``;
        ``"learned"`` if there are only point estimates; or ``"imported"`` for ``from_draws``.
        """
        return self._record.method

    @property
    def diagnostics(self) -> Diagnostics:
        """The fit's ``Diagnostics``: R-hat, effective sample sizes, and any problems."""
        return self._record.diagnostics

    @property
    def converged(self) -> bool:
        """Whether the diagnostics found no reason to distrust the draws."""
        return self.diagnostics.converged

    @property
    def notes(self) -> tuple[str, ...]:
        """How the table was read, and any reason to distrust the fit."""
        return (*self.diagnostics.problems, *self._record.notes)

    @property
    def draws(self) -> xr.Dataset:
        """An ``xarray.Dataset`` with each parameter over ``chain`` and ``draw``."""
        return export.named_dataset(self._record.parameters, slash="/")

    @property
    def point_estimates(self) -> dict[str, np.ndarray]:
        """A dict of the value of each ``pyro.param`` and weight that ``learn=`` fitted."""
        return {name: point.copy() for name, point in self._record.points.items()}

    def summary(self) -> FitSummary:
        """Summarise the draws of each parameter.

        Returns
        -------
        FitSummary
            Each parameter's mean and credible interval, with the diagnostics.
        """
        return summarise(self._record)

    def to_arviz(
        self,
        *,
        pointwise: bool | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> Any:
        """The draws, the sampler's statistics and the table, for ArviZ.

        Parameters
        ----------
        pointwise : bool, optional
            Whether to add ``log_likelihood`` and ``posterior_predictive``. By default they are
            added if they take at most ``2**25`` numbers and are not slow to compute.
        seed : int, default=0
            The seed of the predictive draws.
        n_jobs : int, optional
            Worker processes, or -1 for every core. By default one, or as
            ``joblib.parallel_config`` says. Their number does not change the answer.
        time_limit : float, optional
            Seconds after which to leave those two groups out. The attribute ``no_pointwise`` of
            the group ``posterior`` says why they are absent.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The first for ArviZ 0.x, and the second for 1.x.

        Raises
        ------
        CausalExemptError
            If ``pointwise`` is True, but the posterior lacks its program or its table, or the
            groups would take over ``2**29`` numbers.

        Notes
        -----
        ``log_likelihood`` is the density of each person's whole row, with their latents integrated
        out, so compare only fits of the same columns. ``posterior_predictive`` draws each column
        anew, given that row's observed parents. A slash in a name becomes ``|``, and a name that
        clashes with an axis gains an underscore.
        """
        seed = check_whole(seed, "seed")
        end = deadline_in(time_limit)
        record, model = self._record.original or (self._record, self._model)
        return export.to_arviz(record, model, pointwise, seed, n_jobs, end)

    def do(self, interventions: Mapping[str, Any]) -> Posterior:
        """Return the same posterior, with new mechanisms for some sites, or some parameters set.

        Parameters
        ----------
        interventions : dict
            For each site, a value, a rule or a distribution, as in ``SCM.do``. A parameter takes a
            value, which it then has in every draw.

        Returns
        -------
        Posterior
            A new posterior. Its ``check`` and ``to_arviz`` are those of the fit as it was made, and
            it cannot be saved.

        Raises
        ------
        CausalExemptError
            If a name is not the model's, a value or a rule's result does not suit its site, or a
            rule would make a cycle.
        """
        record, model = fitted(self)
        model, fixed = intervened(model, interventions)
        check_known(fixed, list(record.parameters), kind="fitted parameter", argument="do")
        draws = {name: np.full_like(record.parameters[name], fixed[name].numpy()) for name in fixed}
        parameters = record.parameters | draws
        original = record.original or fitted(self)
        return Posterior(replace(record, parameters=parameters, original=original), model)

    def with_predictor(
        self,
        model: Any,
        *,
        features: Names,
        threshold: float | Sequence[float] | None = None,
        response_method: str = "auto",
        positive: Hashable | None = None,
        layers: Mapping[str, Any] | None = None,
    ) -> Posterior:
        """Return the same posterior, with a trained model as its output.

        Parameters
        ----------
        model : object
            A scikit-learn estimator or pipeline, a function of a DataFrame, or any other trained
            model that ``SCM.with_predictor`` takes.
        features : str or list of str
            The sites that it takes. Their order matters only if it kept no column names.
        threshold : float or list of float, optional
            One cut or several on its output.
        response_method : {"auto", "predict", "predict_proba", "decision_function"}, default="auto"
            For an estimator. ``"auto"`` is ``predict``, or a classifier's ``predict_proba`` if
            there is a ``threshold`` or a ``positive``.
        positive : label, optional
            The class whose probability is the score. By default, the second of two.
        layers : dict, optional
            For a torch module, hidden layers to make into sites, which may then be critical, held
            or set. ``{"skill": "encoder.2"}`` names a submodule as ``named_modules`` does, and
            ``{"skill": ("encoder.2", [0, 3])}`` takes some of its units.

        Returns
        -------
        Posterior
            A new posterior with the same draws, whose output is ``prediction``.

        Raises
        ------
        CausalExemptError
            If a feature is not a site, the model fails on simulated people, or a layer does not
            exist or does not run exactly once.
        """
        scm = self.scm.with_predictor(
            model,
            features=features,
            threshold=threshold,
            response_method=response_method,
            positive=positive,
            layers=layers,
        )
        return Posterior(self._record, model_of(scm))

    def infer_latents(
        self,
        data: Any,
        *,
        seed: int = 0,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> pd.DataFrame:
        """Infer each person's latents from their row, over the posterior of the parameters.

        Parameters
        ----------
        data : DataFrame or dict
            The people, in columns named like sites. Cells may be missing.
        seed : int, default=0
            The seed of the random numbers. The same seed gives the same answer.
        n_jobs : int, optional
            Worker processes, or -1 for every core. By default one, or as
            ``joblib.parallel_config`` says. Their number does not change the answer.
        time_limit : float, optional
            Seconds after which to settle for a few draws of the parameters, with a note.

        Returns
        -------
        DataFrame
            On the index of ``data``. Each sample site that ``data`` lacks, or has gaps in, has a
            column with its posterior mean, and ``<site>_sd`` with its standard deviation. One with
            three or more levels also has ``<site>=<level>``, the probability of each. ``attrs``
            holds the number of ``parameter_draws``, each site's ``simulation_error`` and any
            ``notes``.

        Raises
        ------
        CausalExemptError
            If the model cannot produce some row, or there are too many people to hold at once.
        """
        return PeopleQuery(*fitted(self), seed, n_jobs).answer(latents, time_limit, data)

    def counterfactual(
        self,
        observed: Any,
        *,
        do: Mapping[str, Any],
        hold: Names = (),
        through: Names = (),
        num_samples: int = 1000,
        seed: int = 0,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> pd.DataFrame:
        """Find what would have happened to these people, over the posterior of the parameters.

        Parameters
        ----------
        observed : dict or DataFrame
            What is known of them: a dict for one person, or a frame. Any column of ``SCM.sample``
            may be given, left out or missing. In a dict it may also be a test, such as
            ``lambda score: score > 600``.
        do : dict
            For each site to set: a value, a rule or a distribution, as in ``SCM.do``, or a Series
            with a value for each person.
        hold : str or list of str, default=()
            Sites that keep their factual values, which blocks the paths through them.
        through : str or list of str, default=()
            If given, only these sites take their values under ``do``, and all else follows from
            what happened, as in ``ce.effect``.
        num_samples : int, default=1000
            About how many outcomes to keep for each person, over all draws of the parameters.
        seed : int, default=0
            The seed of the random numbers. The same seed gives the same answer.
        n_jobs : int, optional
            Worker processes, or -1 for every core. By default one, or as
            ``joblib.parallel_config`` says. Their number does not change the answer.
        time_limit : float, optional
            Seconds after which to settle for a few draws of the parameters, with a note.

        Returns
        -------
        DataFrame
            A row for each outcome that a person may have had, with their position ``_row``, its
            probability ``_weight``, and the columns of ``SCM.sample``. ``attrs`` holds the
            ``method``, the numbers of ``parameter_draws`` and ``effective_draws``, the largest
            ``standard_errors`` of a person's mean by column, the ``coupling`` and any ``notes``.

        Raises
        ------
        CausalExemptError
            If the model cannot produce some row, which it names, or a site is in both ``do`` and
            ``hold``.
        """
        count = check_whole(num_samples, "num_samples", lowest=1, highest=2**22)
        record, model = fitted(self)
        model, action = Action.of(model, do, hold, through)
        query = PeopleQuery(record, model, seed, n_jobs)
        return query.answer(counterfactuals, time_limit, action, observed, count)

    def flip_probability(
        self,
        data: Any,
        *,
        seed: int = 0,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> pd.DataFrame:
        """Find each person's probability that their decision would differ in another group.

        Parameters
        ----------
        data : DataFrame or dict
            The people, in columns named like sites. Cells may be missing.
        seed : int, default=0
            The seed of the random numbers. The same seed gives the same answer.
        n_jobs : int, optional
            Worker processes, or -1 for every core. By default one, or as
            ``joblib.parallel_config`` says. Their number does not change the answer.
        time_limit : float, optional
            Seconds after which to settle for a few draws of the parameters, with a note.

        Returns
        -------
        DataFrame
            On the index of ``data``. ``flip_probability`` is the chance that the decision differs
            in at least one group, and ``standard_error`` is the simulation's error in that. A
            column for each group, such as ``sex=F``, has the chance that it differs there.
            ``attrs`` holds the numbers of ``parameter_draws`` and of ``draws`` in all, the
            ``coupling`` and any ``notes``.

        Raises
        ------
        CausalExemptError
            If the output is a real-valued score with no threshold, or the model cannot produce some
            row.
        """
        return PeopleQuery(*fitted(self), seed, n_jobs).answer(flips, time_limit, data)

    def check(self, data: Any = None, *, counts: str | None = None, seed: int = 0) -> ModelCheck:
        """Test the fitted model against a table.

        It compares each column's distribution and each pair's dependence with people simulated from
        the model, and tests the independences that the graph implies and that of each latent from
        the group. All the tests share one error rate of 5%.

        Parameters
        ----------
        data : DataFrame or dict, optional
            The people to test on. By default, the table that the model was fitted to.
        counts : str, optional
            A column of ``data`` that says how many people each row stands for.
        seed : int, default=0
            The seed of the random numbers. The same seed gives the same answer.

        Returns
        -------
        ModelCheck
            Its ``verdict`` is ``"passed"``, ``"rejected"`` or ``"inconclusive"``, and ``findings``
            has each comparison. A fit that was loaded without its rows gives the saved verdict,
            with no findings.

        Raises
        ------
        CausalExemptError
            If there is no table, or the posterior was loaded without its program.

        Notes
        -----
        A pass needs enough people to show a difference of 0.1 in each share or partial correlation,
        and of 0.2 in each correlation, four times in five. So one small group keeps the check
        inconclusive. It takes at most 50,000 people and 64 columns, and draws missing cells from
        the model.
        """
        record, model = fitted(self)
        seen = None if data is None else read_observations(model, data, counts)
        return check_fit(record, model, check_whole(seed, "seed"), seen)

    def save(
        self, path: str | PathLike[str], data: bool = False, *, min_group: int = FEWEST_NAMED
    ) -> None:
        """Write the fit to a NetCDF file, which ``ce.load`` opens.

        The file holds the draws, a graph's mechanisms and the verdict of ``check``. It holds no
        code, and so no predictor.

        Parameters
        ----------
        path : str or path
            Where to write, such as ``"fit.nc"``. A file that is there is replaced in one step.
        data : bool, default=False
            Whether the file also holds every row of the fitted table.
        min_group : int, default=5
            Without ``data``, the fewest people that a parameter may describe: those of a group, a
            level, a point mass, or a cell of a graph's table or interaction.

        Raises
        ------
        CausalExemptError
            If some parameter describes fewer, or the file cannot be written or would be over 4 GiB.
        """
        if not isinstance(data, bool | np.bool_):
            raise CausalExemptError("data takes True or False: whether the file holds the table.")
        record = self._record
        record.require_as_fitted("Saving")
        if data:
            record.require_rows("Saving with data=True")
        else:
            record = without_rows(
                record, self._model, check_whole(min_group, "min_group", lowest=1)
            )
        storage.write(record, self._model, path)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def load(
    path: str | PathLike[str],
    scm: SCM | None = None,
    *,
    data: Any = None,
    counts: str | None = None,
) -> Posterior:
    """Open a saved posterior.

    Parameters
    ----------
    path : str or path
        A file that ``Posterior.save`` wrote.
    scm : SCM, optional
        The model that was fitted. A posterior from ``fit_graph`` is complete without it. One from
        ``fit`` needs it for anything but its draws, since a file holds no code.
    data : DataFrame or dict, optional
        The table that was fitted, for the calls that need its rows if the file has none.
    counts : str, optional
        A column of ``data`` that says how many people each row stands for.

    Returns
    -------
    Posterior
        The fit as it was saved. A predictor must be attached again.

    Raises
    ------
    CausalExemptError
        If the file is not a saved posterior, is damaged or is from a newer release, or ``scm`` or
        ``data`` is not the one that was fitted.

    Notes
    -----
    ``scm`` must have the saved parameters, and each fitted site and its ancestors must give the
    same values for 32 simulated people. Priors are not compared. The predictor, the output, the
    threshold and sites that no column descends from may differ. So may the coupling, unless the
    program has ``inputs`` and the file has no rows. ``data`` must have the size and the means of
    the fitted table.
    """
    model = None if scm is None else model_of(scm)
    return Posterior(*storage.read(path, model, data, counts))


def fitted(posterior: Posterior) -> tuple[FitRecord, Model]:
    """The draws, and the model at their mean."""
    if posterior._model is None:
        raise CausalExemptError(
            "This posterior was loaded without its program. Use ce.load(path, scm=scm)."
        )
    return posterior._record, posterior._model

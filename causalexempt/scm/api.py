"""``ce.SCM``: the structural causal model as users hold it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch

from causalexempt.errors import CausalExemptError, as_names, check_known, check_whole
from causalexempt.predictors.adapt import ScoreChoice, adapters, as_cuts
from causalexempt.predictors.estimators import DRAW
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import decides_at_random
from causalexempt.scm.arguments import with_inputs
from causalexempt.scm.counterfactuals.counterfactual import counterfactual
from causalexempt.scm.programs.compile import with_priors
from causalexempt.scm.programs.execution import PyroProgram
from causalexempt.scm.roles.actions import Action, read_action
from causalexempt.scm.roles.assumptions import confounder_names, warn_if_slow
from causalexempt.scm.roles.building import from_program, rebuilt, with_root, with_rules
from causalexempt.scm.roles.layers import with_layers
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.predictors import as_bad_input, make_predictor
from causalexempt.scm.structure.structural import probe_noise, random_noise
from causalexempt.scm.values.encoding import LabelLists, as_levels, broadcast_value
from causalexempt.scm.values.sites import Values, take
from causalexempt.work import OutOfTime, deadline_in, until

Names = str | Iterable[str]
Threshold = float | Sequence[float] | None

# A limit on memory: 4 GiB of float64.
_MAX_SAMPLED_CELLS = 2**29


class SCM:
    """A plain Pyro program that describes one person, read as a structural causal model.

    Each site is a function of its parents and of independent noise, its latents. A person keeps
    their latents under any intervention, which gives their counterfactuals.

    Parameters
    ----------
    program : callable
        A function that uses ``pyro.sample`` and ``pyro.deterministic``.
    protected : str or list of str, default=()
        The site or sites that form the groups, Z. Only calls that compare groups need it.
    output : str, optional
        The site that holds the score or the decision.
    features : str or list of str, optional
        The sites that the decision is made from. By default, the output's parents.
    parameters : str or list of str, default=()
        Sample sites that are the same for everyone. So are those outside ``plate``.
    plate : str, optional
        The name of the ``pyro.plate`` that holds people, if the program has one.
    levels : dict, optional
        Labels for integer codes, such as ``{"sex": ["F", "M"]}``.
    threshold : float or list of float, optional
        One cut or several. The decision is the number of cuts with ``score > cut``.
    coupling : {"monotone", "gumbel"} or dict, default="monotone"
        How a discrete site changes for the same person when its distribution does. ``"monotone"``
        keeps the person's rank, and ``"gumbel"`` suits labels with no order. A dict gives one by
        site.
    inputs : DataFrame or dict, optional
        A frame, or a dict of columns and frames, by the names of the program's arguments. People
        are its rows, and its columns are sites. ``plate`` and ``parameters`` are then not needed.
    args : tuple, default=()
        Positional arguments to pass to the program.
    kwargs : dict, optional
        Keyword arguments to pass to the program.

    Raises
    ------
    CausalExemptError
        If a name is not one of the program's sites, or the program cannot be read as a causal
        model. The message names the site.

    Notes
    -----
    A program is compiled once, into a mechanism for each site. Those are used only if they give
    what the program gives on a probe of 64 people. Otherwise it is interpreted, as one that calls
    NumPy or TorchScript is. An edge of ``graph`` that passes through Python or NumPy is found by a
    probe of 512 people, so a rare dependence can be missed. NumPy gets many people at once, and
    every batch is checked against one person who is run alone. A reduction of a copy, such as
    ``(np.asarray(x) > 9).any()``, escapes that check if it does not change that person.

    A ``pyro.param`` has the value that it has when the SCM is made. ``do``, ``substitute`` and
    ``replay`` inside the program set their site. ``scale`` and ``mask`` change no simulation, and a
    fit honours only constant ones. A site that only some branches reach is NaN for the other
    people. A site may have 5,000 levels and 10,000 components. The latent of a component of a
    MultivariateNormal, a Dirichlet or a Multinomial is the part of it that the earlier ones do not
    predict.

    The columns of ``inputs`` together have one latent, ``(inputs)``. Words in them become codes, in
    the order of ``levels`` or else of the alphabet. A statistic of a whole column, such as its
    mean, keeps its value in the table. An input counts as a confounder of a protected one.

    Each column and each comparison has its own tolerance for rounding, which is measured by
    perturbing the terms behind it (Parker, 1997). So no change of unit changes an answer, and
    different whole numbers are never merged.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Definition 2.

    Examples
    --------
    >>> import causalexempt as ce
    >>> import pyro, pyro.distributions as dist
    >>> def hiring():
    ...     gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ...     ability = pyro.sample("ability", dist.Bernoulli(0.5))
    ...     pyro.deterministic("score", gender + ability)
    >>> ce.SCM(hiring, protected="gender", output="score").latents
    ('ability',)
    """

    def __init__(
        self,
        program: Callable[..., Any],
        *,
        protected: Names = (),
        output: str | None = None,
        features: Names | None = None,
        parameters: Names = (),
        plate: str | None = None,
        levels: LabelLists | None = None,
        threshold: Threshold = None,
        coupling: str | Mapping[str, str] = "monotone",
        inputs: Any = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(program):
            raise CausalExemptError(
                f"program must be a Pyro function, not {type(program).__name__}."
            )
        if not isinstance(args, tuple | list):
            raise CausalExemptError(
                "args must be a tuple of the program's arguments: args=(data,)."
            )
        if not isinstance(kwargs, Mapping | None) or not isinstance(plate, str | None):
            raise CausalExemptError("kwargs must be a dict, and plate the name of one plate.")
        if not isinstance(levels, Mapping | None):
            raise CausalExemptError('levels takes a dict such as {"sex": ["F", "M"]}.')
        shared = as_names(parameters, "parameters")
        source = PyroProgram(program, tuple(args), dict(kwargs or {}), plate, shared)
        if inputs is not None:
            source, levels = with_inputs(source, inputs, levels or {})
        model = from_program(source, as_names(protected, "protected"), coupling)
        self._model = with_roles(model, output, features, levels, threshold)
        warn_if_slow(self._model)

    @property
    def protected(self) -> tuple[str, ...]:
        """The names of the sites that form the groups, Z."""
        return self._model.protected

    @property
    def output(self) -> str | None:
        """The name of the score or the decision, or None if the model has none."""
        return self._model.output

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the sites that the decision is made from."""
        return self._model.features

    @property
    def latents(self) -> tuple[str, ...]:
        """The names of the latents U_X, in the program's order."""
        return tuple(latent.name for latent in self._model.latents)

    @property
    def confounders(self) -> tuple[str, ...]:
        """The sites that cause both a protected site and, by another path, the output."""
        return confounder_names(self._model)

    @property
    def fallback(self) -> str | None:
        """Why the program is interpreted, which is slower, or None if it was compiled."""
        return self._model.structure.fallback

    @property
    def graph(self) -> nx.DiGraph:
        """A ``networkx.DiGraph`` of a person's sites, with an edge from each parent."""
        graph = self._model.graph.copy()
        if self._model.predictor:
            graph.add_edges_from((feature, self.output) for feature in self.features)
        return graph

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Simulate people from the model.

        Parameters that have no value are drawn once from their prior, for all ``n``.

        Parameters
        ----------
        n : int
            How many people to simulate.
        seed : int, default=0
            The seed of the random numbers. The same seed gives the same answer.

        Returns
        -------
        DataFrame
            A row for each person. It has a column for each site, or for each component of a vector,
            and, given a threshold, ``decision``.

        Raises
        ------
        CausalExemptError
            If ``n`` is negative, or so large that it would take over ``2**29`` numbers.

        Examples
        --------
        >>> from causalexempt.models.canonical2 import scm
        >>> list(scm.sample(3))
        ['gender', 'ability', 'knowledge', 'coding', 'aptitude', 'score']
        """
        model = self._model
        seed = check_whole(seed, "seed")
        width = model.structure.noise_size + model.structure.width
        n = check_whole(n, "n", highest=_MAX_SAMPLED_CELLS // width)
        structure = with_priors(model.structure, lambda prior: prior.sample(), seed)
        noise = random_noise(structure, n, np.random.default_rng(seed))
        return model.frame(structure.run(noise, {}, model.sites))

    def do(self, interventions: Mapping[str, Any]) -> SCM:
        """Return the SCM in which some sites have new mechanisms, or some parameters are set.

        Every other site keeps its noise, so ``sample`` gives the same people for the same seed.

        Parameters
        ----------
        interventions : dict
            For each site, a value, a rule or a Pyro distribution, and for each parameter a value.
            A rule, such as ``lambda score: score > 600``, gets the sites that its arguments name,
            as they then are, in NumPy arrays. The site's own name, or a lone argument that names
            no site and is like none, gets what the old mechanism gives. Write ``_`` for a space or
            a hyphen in a name. Labels compare in the order of their levels. A distribution brings a
            new latent.

        Returns
        -------
        SCM
            A new model. This one is unchanged.

        Raises
        ------
        CausalExemptError
            If a name is not the model's, a value or a rule's result does not suit its site, or a
            rule would make a cycle.

        Notes
        -----
        For a chance that depends on the person, draw a uniform number with one ``do``, and compare
        it with a rule in a second. ``prediction`` and ``decision`` are not sites, and cannot be
        replaced. If a rule for an input reads both that input and other sites, counterfactuals of
        given rows are refused, since no row says what the input was.

        Examples
        --------
        >>> from causalexempt.models.canonical2 import scm
        >>> scm.do({"ability": 1}).sample(3)["coding"].eq(1).tolist()
        [True, True, True]
        """
        model, fixed = intervened(self._model, interventions)
        return scm_of(rebuilt(model, model.source, fixed) if fixed else model)

    def with_predictor(
        self,
        model: Any,
        *,
        features: Names,
        threshold: Threshold = None,
        response_method: str = "auto",
        positive: Hashable | None = None,
        layers: Mapping[str, Any] | None = None,
    ) -> SCM:
        """Return the SCM whose output, ``prediction``, is a trained model's.

        Parameters
        ----------
        model : object
            A scikit-learn estimator or pipeline; a LightGBM, XGBoost or CatBoost model or booster;
            statsmodels results; a Fairlearn mitigator; a torch module; or a callable on a
            DataFrame. It gets its columns with the names, order and dtypes of its training.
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
        SCM
            A new model, with the same sites and any ``layers``. Its output is ``_prediction`` if a
            site is already called ``prediction``.

        Raises
        ------
        CausalExemptError
            If a feature is not a site, the model fails on simulated people, or a layer does not
            exist or does not run exactly once.

        Examples
        --------
        >>> from causalexempt.models.canonical2 import scm
        >>> scm.with_predictor(lambda x: 2 * x["coding"], features="coding").output
        'prediction'
        """
        wanted = ScoreChoice(response_method, as_cuts(threshold), positive)
        return scm_of(attach_predictor(self._model, model, features, wanted, layers=layers))

    def counterfactual(
        self,
        observed: Any,
        *,
        do: Mapping[str, Any],
        hold: Names = (),
        through: Names = (),
        num_samples: int = 1000,
        seed: int = 0,
        time_limit: float | None = None,
    ) -> pd.DataFrame:
        """Find what would have happened to these people, had ``do`` been so.

        It infers each person's latents from what is observed, sets the sites in ``do``, and runs
        the model again: abduction, action and prediction.

        Parameters
        ----------
        observed : dict or DataFrame
            What is known of them: a dict for one person, or a frame. Any column of ``sample`` may
            be given, left out or missing. In a dict it may also be a test, such as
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
            Draws for each person, where the answer cannot be exact. Anyone for whom few of them
            count gets more.
        seed : int, default=0
            The seed of the random numbers. The same seed gives the same answer.
        time_limit : float, optional
            Seconds after which it gives up, at the end of the batch of people in hand.

        Returns
        -------
        DataFrame
            A row for each outcome that a person may have had, with their position ``_row``, its
            probability ``_weight``, and the columns of ``sample``. ``attrs`` holds the ``method``,
            which is ``"exact"`` or ``"weighted"``, the least number of ``effective_draws`` of any
            person, the ``coupling`` and any ``notes``.

        Raises
        ------
        CausalExemptError
            If the model cannot produce some row, which it names, a site is in both ``do`` and
            ``hold``, or the time is up.

        Notes
        -----
        Anyone with under 50 effective draws is drawn for again, with a warning if that would take
        over 65,536. A mechanism with over two turning points as a function of its noise is refused,
        since it cannot be inverted reliably. An answer may hold ``2**28`` numbers.

        Examples
        --------
        >>> from causalexempt.models.canonical2 import scm
        >>> person = {"gender": 0, "coding": 1, "aptitude": 1}
        >>> scm.counterfactual(person, do={"gender": 1})["score"].tolist()
        [3.0]
        """
        draws = check_whole(num_samples, "num_samples", lowest=1, highest=2**22)
        seed = check_whole(seed, "seed")
        with until(deadline_in(time_limit)), suppress(OutOfTime):
            return counterfactual(*Action.of(self._model, do, hold, through), observed, draws, seed)
        raise CausalExemptError(
            "The time was up before everyone had a counterfactual. Raise time_limit, lower "
            "num_samples, or pass fewer people."
        )

    def __repr__(self) -> str:
        return (
            f"SCM(protected={list(self.protected)}, output={self.output!r}, "
            f"features={list(self.features)}, latents={list(self.latents)})"
        )


def attach_predictor(
    base: Model,
    model: Any,
    features: Names,
    wanted: ScoreChoice,
    rows: Values | None = None,
    layers: Any = None,
) -> Model:
    """The model whose output is a trained model's prediction from ``features``.

    The trained model is tried on these ``rows`` of a table, or else on simulated people.
    """
    names = base.site_names(features, "features")
    if not names:
        raise CausalExemptError("features must name at least one site for the predictor to take.")
    if decides_at_random(model) and DRAW not in base.sites:
        base = with_root(base, DRAW, dist.Uniform(0.0, 1.0))
    noise = probe_noise(base.structure, seed=0)
    read = dict.fromkeys(
        [*base.with_indicators(names), *base.protected, *base.sites.keys() & {DRAW}]
    )
    held = {}
    if rows:
        held = take(rows, np.arange(noise.shape[1]) % max(map(len, rows.values())))
    sample = base.structure.run(noise, held, read)

    def inputs_of(sites: Sequence[str]) -> Inputs:
        frame = base.columns.frame({name: sample[name] for name in base.with_indicators(sites)})
        unasked = list(base.indicators - set(sites))
        return Inputs(frame.drop(columns=unasked, errors="ignore"), base.dtypes)

    people, groups = map(inputs_of, (names, base.protected))
    with as_bad_input(people.sample):
        ways = adapters(model, people, groups, DRAW, wanted)
    names = base.with_indicators([*names, *(name for name in read if name in ways[0].also_reads)])
    attached = replace(
        base,
        output="_prediction" if "prediction" in base.sites else "prediction",
        features=names,
        cuts=wanted.cuts,
        predictor=make_predictor(ways, base.columns.only(names), sample, wanted.cuts),
    )
    if layers is None:
        return attached
    return with_layers(attached, model, layers, sample)


def with_roles(
    model: Model,
    output: str | None,
    features: Names | None,
    levels: LabelLists | None,
    threshold: Threshold,
) -> Model:
    """The model with these arguments of ``SCM``, checked."""
    parents = []
    if output is not None:
        check_known([output], list(model.sites), kind="site", argument="output")
        parents = list(model.graph.predecessors(output))
    if output not in model.confounded:
        # The output reads only the components of such a vector that are not behind Z.
        parents = [name for name in parents if name not in model.confounded]
    if features is None:
        features = parents
    model = replace(
        model,
        levels=as_levels(levels or {}, model.sites),
        features=model.site_names(features, "features"),
        output=output,
        cuts=as_cuts(threshold),
    )
    if threshold is not None and (output is None or model.sites[output].size > 1):
        raise CausalExemptError("threshold needs output= to name a site that holds one number.")
    return model


def model_of(scm: SCM) -> Model:
    if not isinstance(scm, SCM):
        raise CausalExemptError(
            f"Expected a ce.SCM, not {type(scm).__name__}. Wrap a Pyro program as "
            "ce.SCM(program, protected=..., output=...), or give a table to ce.audit_data."
        )
    return scm._model


def scm_of(model: Model) -> SCM:
    scm = SCM.__new__(SCM)
    scm._model = model
    return scm


def intervened(model: Model, do: Any) -> tuple[Model, dict[str, torch.Tensor]]:
    """The model with the mechanisms that ``do`` gives its sites, and its values of parameters."""
    fixed = {}
    if isinstance(do, Mapping):
        check_known(do, list(model.structure.mechanisms), kind="site", argument="do")
        fixed = {name: _constant(model, name, do[name]) for name in do if name not in model.sites}
        do = {name: do[name] for name in do if name not in fixed}
    changed = with_rules(*read_action(model, do, "do"))
    if model.output in do and set(model.features) == set(model.graph.pred[model.output]):
        changed = replace(changed, features=tuple(changed.graph.pred[model.output]))
    return changed, fixed


def _constant(model: Model, name: str, value: Any) -> torch.Tensor:
    like = model.structure.parameters[name]
    try:
        numbers = torch.as_tensor(value, dtype=torch.float64).detach().numpy()
    except (TypeError, ValueError) as error:
        raise CausalExemptError(f"do: {name!r} takes numbers, not {value!r}.") from error
    return torch.tensor(broadcast_value(name, numbers, tuple(like.shape)), dtype=like.dtype)

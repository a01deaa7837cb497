"""``ce.SCM``: the structural causal model as users hold it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError, as_names, check_known, check_whole
from causalexempt.scm.assumptions import warn_if_slow
from causalexempt.scm.columns import as_levels, encode, to_frame
from causalexempt.scm.discovery import draw_parameters, uniform_noise
from causalexempt.scm.handler import Source
from causalexempt.scm.model import Model, analyse

Names = str | Iterable[str]

_MAX_SAMPLED_CELLS = 2**29


class SCM:
    """A plain Pyro program that describes one person, read as a structural causal model.

    Parameters
    ----------
    program
        A function that uses ``pyro.sample`` and ``pyro.deterministic``.
    protected
        The site or sites that form the groups, Z.
    output
        The site that holds the score or the decision.
    features
        The sites that the decision is made from. By default, the output's parents.
    parameters
        Sample sites that are the same for everyone. So are those outside ``plate``.
    plate
        The name of the ``pyro.plate`` that holds people, if the program has one.
    levels
        Labels for integer codes, such as ``{"sex": ["F", "M"]}``.
    threshold
        One cut or several. The decision is the number of cuts with ``score > cut``.
    coupling
        How a discrete site changes for the same person when its distribution does:
        ``"monotone"``, ``"gumbel"``, or a dict of those by site.
    args, kwargs
        Passed to the program.

    Examples
    --------
    >>> import pyro, pyro.distributions as dist
    >>> def hiring():
    ...     gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ...     ability = pyro.sample("ability", dist.Bernoulli(0.5))
    ...     pyro.deterministic("score", gender + ability)
    >>> SCM(hiring, protected="gender", output="score").latents
    ('ability',)
    """

    def __init__(
        self,
        program: Callable[..., Any],
        *,
        protected: Names,
        output: str | None = None,
        features: Names | None = None,
        parameters: Names = (),
        plate: str | None = None,
        levels: Mapping[str, Sequence[Hashable]] | None = None,
        threshold: float | Sequence[float] | None = None,
        coupling: str | Mapping[str, str] = "monotone",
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
        source = Source(
            program, tuple(args), dict(kwargs or {}), plate, as_names(parameters, "parameters")
        )
        model = analyse(source, as_names(protected, "protected"), coupling)
        if output is not None:
            check_known([output], list(model.sites), kind="site", argument="output")
        if features is None:
            features = () if output is None else tuple(model.graph.predecessors(output))
            if output not in model.confounded:
                # The output reads only the components of such a vector that are not behind Z.
                features = [name for name in features if name not in model.confounded]
        self._model = replace(
            model,
            levels=as_levels(levels, model.sites),
            features=model.site_names(features, "features"),
            output=output,
            cuts=_as_cuts(threshold),
        )
        if output is not None:
            model.site_names(output, "output")
        if threshold is not None and (output is None or model.sites[output].size > 1):
            raise CausalExemptError("threshold needs output= to name a site that holds one number.")
        warn_if_slow(self._model)

    @property
    def protected(self) -> tuple[str, ...]:
        return self._model.protected

    @property
    def output(self) -> str | None:
        return self._model.output

    @property
    def features(self) -> tuple[str, ...]:
        return self._model.features

    @property
    def latents(self) -> tuple[str, ...]:
        """The names of the latents U_X, in the program's order."""
        return tuple(latent.name for latent in self._model.latents)

    @property
    def graph(self) -> nx.DiGraph:
        """A node for each site that people have, and an edge from each parent to its child."""
        return self._model.graph.copy()

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Simulate ``n`` people, with a column for each site and, given a threshold, ``decision``.

        Parameters that have no value are drawn once from their prior, for all ``n``.
        """
        model, seed = self._model, check_whole(seed, "seed")
        width = model.program.noise_size + sum(site.size for site in model.sites.values())
        n = check_whole(n, "n", highest=_MAX_SAMPLED_CELLS // width)
        program = (
            draw_parameters(model.program, seed) if model.program.parameters else model.program
        )
        values = program.run(
            uniform_noise(program, n, np.random.default_rng(seed)), {}, model.sites
        )
        frame = to_frame(values, model.sites, model.levels)
        if model.cuts is not None:
            name = "_decision" if "decision" in frame else "decision"
            frame[name] = model.decide(model.score(values))[:, 0].astype(np.int64)
        return frame

    def do(self, interventions: Mapping[str, Any]) -> SCM:
        """Return the SCM in which each named site or parameter is set to a value for everyone."""
        model, program = self._model, self._model.program
        if not isinstance(interventions, Mapping):
            raise CausalExemptError('do takes a dict of sites and values, such as {"sex": 1}.')
        check_known(interventions, [*model.sites, *program.parameters], kind="site", argument="do")
        fixed = {name: _constant(model, name, value) for name, value in interventions.items()}
        source = replace(program.source, fixed={**program.source.fixed, **fixed})
        fresh = analyse(source, model.protected, model.coupling)
        roles = {role: getattr(model, role) for role in ("levels", "output", "features", "cuts")}
        return scm_of(replace(fresh, **roles))

    def __repr__(self) -> str:
        return (
            f"SCM(protected={list(self.protected)}, output={self.output!r}, "
            f"features={list(self.features)}, latents={list(self.latents)})"
        )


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


def _as_cuts(threshold: float | Sequence[float] | None) -> tuple[float, ...] | None:
    if threshold is None:
        return None
    cuts = np.ravel(threshold)
    if cuts.dtype.kind not in "iuf" or not cuts.size or not np.isfinite(cuts).all():
        raise CausalExemptError(f"threshold takes one finite number or several, not {threshold!r}.")
    return tuple(np.unique(cuts).astype(float).tolist())


def _constant(model: Model, name: str, value: Any) -> torch.Tensor:
    if name in model.sites:
        numbers = torch.tensor(encode(model.sites[name], value, model.levels))
        shape, dtype = model.sites[name].shape, torch.float64
    else:
        shape, dtype = model.program.parameters[name].shape, model.program.parameters[name].dtype
        try:
            numbers = torch.as_tensor(value, dtype=torch.float64).detach()
        except (TypeError, ValueError) as error:
            raise CausalExemptError(f"do: {name!r} takes numbers, not {value!r}.") from error
    if numbers.isnan().any():
        raise CausalExemptError(f"do: the value for {name!r} is missing or NaN.")
    try:
        return numbers.broadcast_to(shape).to(dtype, copy=True)
    except RuntimeError:
        raise CausalExemptError(
            f"do: {name!r} has the shape {tuple(shape)}, not {tuple(numbers.shape)}."
        ) from None

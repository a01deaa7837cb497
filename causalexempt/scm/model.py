"""A program together with the roles of its sites. This is what audits work on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import networkx as nx
import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError, as_names, check_known, quoted
from causalexempt.scm.columns import Levels, to_frame
from causalexempt.scm.discovery import discover
from causalexempt.scm.handler import Source
from causalexempt.scm.predictors import Predictor
from causalexempt.scm.program import InvalidWorldError, Program, Values
from causalexempt.scm.protected import Groups, confounded_sites, enumerate_groups, protected_latents
from causalexempt.scm.provenance import ROUNDED, sites_read
from causalexempt.scm.sites import Latent, Site
from causalexempt.scm.structure import causal_graph, probe_noise
from causalexempt.scm.symbols import Rounding

COUPLINGS = ("monotone", "gumbel")


@dataclass(frozen=True)
class Model:
    """The paper's system model: X = f(Z, U_X), and an output that is a function of X.

    Attributes
    ----------
    own
        U_Z, the latents behind the protected sites.
    confounded
        Sites that are not functions of Z and U_X alone, each with the latent of U_Z to blame.
    coupling
        The user's choice, for all sites or for some by name.
    """

    program: Program
    graph: nx.DiGraph
    rounding: Rounding
    protected: tuple[str, ...]
    own: tuple[Latent, ...]
    confounded: Mapping[str, Latent]
    coupling: str | Mapping[str, str]
    levels: Levels
    output: str | None = None
    features: tuple[str, ...] = ()
    cuts: tuple[float, ...] | None = None
    predictor: Predictor | None = None

    @property
    def sites(self) -> Mapping[str, Site]:
        return self.program.sites

    @cached_property
    def latents(self) -> tuple[Latent, ...]:
        """U_X."""
        every = (latent for site in self.sites.values() for latent in site.latents)
        return tuple(latent for latent in every if latent not in self.own)

    @cached_property
    def exact_groups(self) -> Groups:
        return enumerate_groups(self.program, self.protected, self.own, self.rounding)

    @property
    def couplings(self) -> dict[str, str]:
        """The coupling of each discrete site of U_X whose distribution depends on other sites."""
        return {
            name: "gumbel" if name in self.program.source.gumbel else "monotone"
            for name in dict.fromkeys(latent.site for latent in self.latents)
            if self.sites[name].discrete and self.graph.in_degree(name)
        }

    @property
    def output_name(self) -> str:
        if self.output is None:
            raise CausalExemptError(
                "This SCM has no output to audit. Pass output= to ce.SCM, or use with_predictor."
            )
        return self.output

    @property
    def output_sources(self) -> tuple[str, ...]:
        """The sites whose values ``score`` needs."""
        return self.features if self.predictor else (self.output_name,)

    @property
    def has_numeric_output(self) -> bool:
        """Whether a difference between two outputs means anything."""
        if self.predictor:
            return self.predictor.numeric
        site = self.sites[self.output_name]
        nominal = site.nominal or len(self.levels.get(site.name, ())) > 2
        return site.size == 1 and (self.cuts is not None or not nominal)

    def score(self, values: Values) -> np.ndarray:
        """The output before any threshold."""
        score = self.predictor(values) if self.predictor else values[self.output_name]
        if not np.isfinite(score).all():
            raise InvalidWorldError(
                f"The output {self.output!r} is NaN or infinite for some people. Look for a "
                "division by zero, or a log or root of a negative number, on the way to it."
            )
        return score

    def decide(self, score: np.ndarray) -> np.ndarray:
        if self.cuts is None:
            return score
        return self.rounding.exceeds(score, np.array(self.cuts)).astype(np.float64)

    @property
    def decision_column(self) -> str:
        return "_decision" if "decision" in self.sites else "decision"

    def frame(self, values: Values) -> pd.DataFrame:
        """People as users see them: their sites, then the prediction and the decision if any."""
        frame = to_frame(values, self.sites, self.levels)
        if self.predictor or self.cuts:
            score = self.score(values)
            if self.predictor:
                frame = frame.assign(**self.predictor.columns(self.output_name, score))
            if self.cuts:
                frame[self.decision_column] = self.decide(score)[:, 0].astype(np.int64)
        return frame

    def site_names(self, names: str | Iterable[str], argument: str) -> tuple[str, ...]:
        """Check that these are sites, and functions of Z and U_X as the theory needs."""
        checked = as_names(names, argument)
        if shared := [name for name in checked if name in self.program.parameters]:
            raise CausalExemptError(
                f"{argument}: {shared[0]!r} is a parameter, which is the same for everyone. Name "
                "a site that each person has."
            )
        check_known(checked, list(self.sites), kind="site", argument=argument)
        for name in checked:
            if (latent := self.confounded.get(name)) is None:
                continue
            downstream = nx.descendants(self.graph, latent.site)
            victim = next(site for site in self.protected if site in downstream)
            fault = (
                f"descends from {name!r}"
                if nx.has_path(self.graph, name, victim)
                else f"shares the latent {latent.name!r} with {name!r}"
            )
            raise CausalExemptError(
                f"The protected site {victim!r} {fault}. The measure needs the protected sites to "
                f"be independent of every latent behind the features: add {latent.site!r} to "
                "protected=, or make the features depend on it only through protected sites."
            )
        return checked

    @property
    def free_parameters(self) -> list[str]:
        """The parameters that have a prior but no value."""
        return [name for name in self.program.parameters if name not in self.program.source.fixed]

    def with_parameters(self, values: Mapping[str, np.ndarray]) -> Model:
        """The model with values for some parameters. It keeps its graph, so this is cheap."""
        program = self.program
        given = {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}
        source = replace(program.source, fixed={**program.source.fixed, **given})
        parameters = {**program.parameters, **given}
        return replace(self, program=replace(program, source=source, parameters=parameters))

    def check_fitted(self) -> None:
        if free := self.free_parameters:
            raise CausalExemptError(
                f"This SCM is unfitted: the parameters {quoted(free)} have priors but no values. "
                "Fit them with ce.fit(scm, data), or set them with scm.do({name: value})."
            )


def analyse(source: Source, protected: tuple[str, ...], coupling: str | Mapping[str, str]) -> Model:
    """Probe a program for its sites, its graph and its latents."""
    program, float32 = discover(replace(source, gumbel=frozenset()))
    check_known(
        source.parameters, [*program.parameters, *program.sites], kind="site", argument="parameters"
    )
    _check_protected(program, protected)
    noise = probe_noise(program, seed=0)
    values = program.run(noise, {}, program.sites)
    read = sites_read(program)
    graph = causal_graph(program, read, noise, values)
    if program.vectorised:
        # Rounded probabilities do not round the values drawn, so see where float32 ends up.
        float32 = any(
            ROUNDED in read.get(n, ()) for n, site in program.sites.items() if not site.discrete
        )
    own = protected_latents(program, graph, protected, noise)
    if gumbel := _gumbel_sites(program, graph, own, coupling):
        program, _ = discover(replace(program.source, gumbel=gumbel))
        noise = probe_noise(program, seed=0)
        values = program.run(noise, {}, program.sites)
        own = protected_latents(program, graph, protected, noise)
    typical = [np.median(np.abs(np.nan_to_num(value)), axis=0).max() for value in values.values()]
    return Model(
        program=program,
        graph=graph,
        rounding=Rounding(float(min(max(typical), 1e9)), float32),
        protected=protected,
        own=own,
        confounded=confounded_sites(program, graph, protected, own, noise, values),
        coupling=coupling,
        levels={},
    )


def _check_protected(program: Program, protected: tuple[str, ...]) -> None:
    if not protected:
        raise CausalExemptError("protected must name at least one site.")
    if shared := [name for name in protected if name in program.parameters]:
        raise CausalExemptError(
            f"The protected site {shared[0]!r} is a parameter, the same for everyone. Sample it "
            "inside the plate of people, and leave it out of parameters=."
        )
    check_known(protected, list(program.sites), kind="site", argument="protected")
    for site in map(program.sites.__getitem__, protected):
        if site.latents and not site.discrete:
            raise CausalExemptError(
                f"The protected site {site.name!r} is continuous ({site.family}), and groups must "
                "be discrete. Protect a site that holds its bands instead."
            )
        if site.plates and program.source.plate is None and site.size > 1:
            raise CausalExemptError(
                f"The protected site {site.name!r} is inside the plate {site.plates[-1]!r}, so it "
                f"would be a vector of {site.size} values for one person. If that plate holds "
                f"people, pass plate={site.plates[-1]!r}; if not, use .to_event(1)."
            )


def _gumbel_sites(
    program: Program, graph: nx.DiGraph, own: tuple[Latent, ...], coupling: str | Mapping[str, str]
) -> frozenset[str]:
    """The sites where the Gumbel coupling is chosen and differs from the monotone one."""
    sites = program.sites
    if isinstance(coupling, Mapping):
        check_known(coupling, list(sites), kind="site", argument="coupling")
        check_known(coupling.values(), COUPLINGS, kind="coupling", argument="coupling")
        chosen = [name for name, choice in coupling.items() if choice == "gumbel"]
    else:
        check_known([coupling], COUPLINGS, kind="coupling", argument="coupling")
        chosen = [name for name, site in sites.items() if site.nominal and coupling == "gumbel"]
    for name in chosen:
        if sites[name].levels is None:
            raise CausalExemptError(
                f"coupling: the Gumbel coupling is for Categorical sites, and {name!r} is "
                f"{sites[name].family}."
            )
    return frozenset(
        name
        for name in chosen
        if (sites[name].levels or 0) > 2
        and graph.in_degree(name)
        and not set(sites[name].latents) & set(own)
    )

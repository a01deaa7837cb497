"""A structural model together with the roles of its sites. This is what audits work on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError, as_names, check_known, quoted
from causalexempt.scm.couplings.rows import ROW
from causalexempt.scm.programs.compile import measure_rounding
from causalexempt.scm.programs.handler import Source
from causalexempt.scm.programs.interpreted import Interpreter
from causalexempt.scm.roles.predictors import Predictor
from causalexempt.scm.roles.protected import Groups, enumerate_groups, fixed_shares
from causalexempt.scm.structure.structural import Mechanism, StructuralModel
from causalexempt.scm.values.columns import Columns, Levels
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.rounding import Rounding
from causalexempt.scm.values.sites import Column, Latent, Site, SiteLayout, Values

Couplings = str | Mapping[str, str]


@dataclass(frozen=True)
class Model:
    """The paper's system model: X = f(Z, U_X), and an output that is a function of X.

    Attributes
    ----------
    protected_latents
        U_Z, the latents behind the protected sites.
    confounded
        Sites that are not functions of Z and U_X alone, each with the latents of U_Z it reads.
    read
        The sites that an audit reads, besides the output and its features.
    origin
        The program's interpreter, or the mechanisms that the model was built from.
    coupling
        The user's choice, for all sites or for some by name.
    dtypes
        Those of the columns of the table that a graph was fitted to.
    blanks
        For a site that may be missing, the site that says so, and the value that it then holds.
    cache
        Work that holds at any values of the parameters, which copies of the model share.
    """

    structure: StructuralModel
    origin: Interpreter | tuple[Mechanism, ...]
    graph: nx.DiGraph
    rounding: Mapping[str, Rounding]
    protected: tuple[str, ...]
    protected_latents: tuple[Latent, ...]
    confounded: Mapping[str, tuple[Latent, ...]]
    coupling: Couplings
    levels: Levels
    output: str | None = None
    features: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    cuts: tuple[float, ...] | None = None
    predictor: Predictor | None = None
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    blanks: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    cache: dict[Any, Any] = field(default_factory=dict)

    @property
    def sites(self) -> Mapping[str, Site]:
        return self.structure.sites

    @property
    def columns(self) -> Columns:
        return Columns(self.sites, self.levels, self.dtypes, self.blanks)

    @property
    def indicators(self) -> set[str]:
        """The sites that say whether another is missing."""
        return {indicator for indicator, _ in self.blanks.values()}

    def with_indicators(self, sites: Iterable[str]) -> tuple[str, ...]:
        """Some sites, each after any that says whether it is missing."""
        return tuple(
            dict.fromkeys(own for name in sites for own in (*self.blanks.get(name, ())[:1], name))
        )

    @cached_property
    def confounding(self) -> tuple[Latent, ...]:
        """The latents of U_Z that also reach what is audited, other than through Z."""
        audited = [*self.features, *self.read]
        if self.output is not None and not self.predictor:
            audited.append(self.output)
        found = {latent for name in audited for latent in self.confounded.get(name, ())}
        return tuple(latent for latent in self.protected_latents if latent in found)

    @property
    def confounders(self) -> tuple[str, ...]:
        """The sites of the ``confounding`` latents."""
        return tuple(dict.fromkeys(latent.site for latent in self.confounding))

    @cached_property
    def latents(self) -> tuple[Latent, ...]:
        """U_X. A confounder is among them, since audits draw Z apart from it."""
        every = self.structure.latents
        return tuple(
            own for own in every if own not in self.protected_latents or own in self.confounding
        )

    def reading(self, sites: Iterable[str]) -> Model:
        """The model for an audit that reads these sites too. It must have groups to compare."""
        if not self.protected:
            raise CausalExemptError(
                "This model has no protected site, so there are no groups to compare. Name one "
                "with protected= in ce.SCM or ce.fit_graph."
            )
        added = [name for name in sites if name in self.confounded and name not in self.read]
        model = replace(self, read=(*self.read, *added)) if added else self
        check_twins(model)
        return model

    @cached_property
    def exact_groups(self) -> Groups:
        return enumerate_groups(
            self.structure, self.protected, self.protected_latents, self.rounding
        )

    def rounding_of(self, columns: Iterable[str | Column]) -> Rounding:
        """The rounding errors of some sites or columns, side by side."""
        return Rounding.joined(
            self.rounding[own] if isinstance(own, str) else self.rounding[own[0]][own[1]]
            for own in columns
        )

    @property
    def output_rounding(self) -> Rounding:
        return self.predictor.rounding if self.predictor else self.rounding[self.output_name]

    @property
    def couplings(self) -> dict[str, str]:
        """The coupling of each discrete site of U_X whose distribution depends on other sites."""
        return {
            name: "monotone" if len(self.sites[name].latents[0].rows) == 1 else "gumbel"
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
        return self.output_rounding.exceeds(score, np.array(self.cuts)).astype(np.float64)

    @property
    def decision_column(self) -> str:
        return "_decision" if "decision" in self.sites else "decision"

    def frame(self, values: Values) -> pd.DataFrame:
        """People as users see them: their sites, then the prediction and the decision if any."""
        frame = self.columns.frame({name: own for name, own in values.items() if name != ROW})
        if self.predictor or self.cuts:
            score = self.score(values)
            if self.predictor:
                frame = frame.assign(**self.predictor.columns(self.output_name, score))
            if self.cuts:
                frame[self.decision_column] = self.decide(score)[:, 0].astype(np.int64)
        return frame

    def site_names(self, names: str | Iterable[str], argument: str) -> tuple[str, ...]:
        """Check that these are sites that each person has."""
        checked = as_names(names, argument)
        if shared := [name for name in checked if name in self.structure.parameters]:
            raise CausalExemptError(
                f"{argument}: {shared[0]!r} is a parameter, which is the same for everyone. Name "
                "a site that each person has."
            )
        check_known(checked, list(self.sites), kind="site", argument=argument)
        return checked

    @property
    def free_parameters(self) -> list[str]:
        """The parameters that have a prior but no value."""
        return [name for name in self.structure.parameters if name not in self.structure.fixed]

    def with_parameters(self, values: Values) -> Model:
        """The model with values for some parameters. All that is known of it is kept."""
        given = {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}
        parameters, fixed = (
            {**self.structure.parameters, **given},
            {**self.structure.fixed, **given},
        )
        return replace(self, structure=replace(self.structure, parameters=parameters, fixed=fixed))

    def with_rounding(self) -> Model:
        """The model with its rounding errors measured at its present parameters."""
        runner = self.origin if isinstance(self.origin, Interpreter) else self.structure
        found = measure_rounding(replace(runner, parameters=self.structure.parameters))
        return replace(self, rounding={name: found[name, "value"] for name in self.sites})

    @property
    def inputs(self) -> tuple[str, ...]:
        """The sites that are arguments of the program."""
        return (
            source.inputs.sites
            if isinstance(source := self.source, Source) and source.inputs
            else ()
        )

    @property
    def observed_arguments(self) -> Mapping[str, str]:
        """The site that observes each argument which is an outcome."""
        source = self.source
        return source.inputs.outcomes if isinstance(source, Source) and source.inputs else {}

    def inputs_in(self, values: Values) -> Values:
        """The intervention that gives people their own inputs, which their noise does not."""
        return {name: values[name] for name in self.inputs}

    @property
    def learned(self) -> tuple[str, ...]:
        return self.source.learned if isinstance(self.source, Source) else ()

    @property
    def source(self) -> Source | tuple[Mechanism, ...]:
        return self.origin.source if isinstance(self.origin, Interpreter) else self.origin

    def layout(self, name: str) -> SiteLayout:
        """The layout of a site. A new site has any plate of people as its first axis."""
        size = self.structure.plate_size
        return (
            self.sites[name].layout
            if name in self.sites
            else SiteLayout(size, 0 if size > 1 else None)
        )

    def check_fitted(self) -> None:
        if free := self.free_parameters:
            raise CausalExemptError(
                f"This SCM is unfitted: the parameters {quoted(free)} have priors but no values. "
                "Fit them with ce.fit(scm, data), or set them with scm.do({name: value})."
            )


def check_twins(model: Model) -> float:
    """The share of people whose confounders allow only one group. It raises if that is everyone."""
    # A table's own distribution fixes the group of anyone whose other inputs are unique.
    causes = set(model.confounders) - {ROW}
    behind = {name: nx.ancestors(model.graph, name) & causes for name in model.protected}
    if not (sites := [name for name in behind if behind[name]]):
        return 0.0
    free = [latent for latent in model.protected_latents if latent not in model.confounding]
    shares = fixed_shares(model.structure, sites, free)
    if fixed := [name for name, share in shares.items() if share == 1]:
        name = fixed[0]
        raise CausalExemptError(
            f"The protected site {name!r} is fixed by {quoted(sorted(behind[name]))}, which the "
            "audited sites also read, so nobody has a twin in another group. Add that to "
            f"protected=, give {name!r} noise of its own, or have them read only {name!r}."
        )
    return max(shares.values())

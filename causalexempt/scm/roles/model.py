"""A structural model with the roles of its sites, and its groups. This is what audits work on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, as_names, check_known, quoted
from causalexempt.scm.programs.compile import measure_rounding
from causalexempt.scm.programs.execution import PyroProgram
from causalexempt.scm.programs.inputs import ProgramInputs
from causalexempt.scm.roles.predictors import Predictor
from causalexempt.scm.structure.dependence import column_graph
from causalexempt.scm.structure.grid import Grid
from causalexempt.scm.structure.structural import (
    Mechanism,
    StructuralModel,
    as_tensors,
    random_noise,
)
from causalexempt.scm.values.encoding import SiteColumns, SiteLabels
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.rounding import Rounding, row_codes, symbols
from causalexempt.scm.values.sites import (
    DRAWN,
    ROW,
    Column,
    Latent,
    Site,
    SiteLayout,
    Values,
    noise_rows,
    take,
)

Couplings = str | Mapping[str, str]
Source = PyroProgram | tuple[Mechanism, ...]

# Only limits on work.
MAX_GROUPS = 256
_MAX_SETTINGS = 2**22


@dataclass(frozen=True)
class Groups:
    """The values that the protected sites take jointly, each with its share of people."""

    values: Values
    shares: np.ndarray
    #: That of the protected columns, side by side.
    rounding: Rounding

    def __len__(self) -> int:
        return len(self.shares)

    def places(self, people: Values) -> np.ndarray:
        """Each person's group, or -1 if their protected values are missing or those of none."""
        if not self.values.keys() <= people.keys():
            return np.full(len(next(iter(people.values()), ())), -1)
        table = np.hstack([people[name] for name in self.values])
        codes, rows = row_codes(table)
        rows = rows[:, None]
        labels = np.hstack(list(self.values.values()))
        same = (self.rounding.agrees(labels, rows) & ~np.isnan(rows)).all(-1)
        return np.where(same.any(1), same.argmax(1), -1)[codes]

    def assign(self, group: np.ndarray) -> Values:
        """The intervention that puts each person in the given group."""
        return take(self.values, group)


def tally_groups(values: Values, weights: np.ndarray, rounding: Mapping[str, Rounding]) -> Groups:
    """The groups of some weighted people, in the order of their values.

    If ``weights`` is ``(draw, person)``, the shares are ``(group, draw)``.
    """
    values = {name: value.reshape(weights.size, -1) for name, value in values.items()}
    rows = np.hstack(list(values.values()))
    if np.isnan(rows).any():
        raise CausalExemptError(f"A protected site ({quoted(values)}) is NaN for some people.")
    joined = Rounding.joined(rounding[name] for name in values)
    _, first, group = np.unique(symbols(rows, joined), return_index=True, return_inverse=True)
    if len(first) > MAX_GROUPS:
        raise CausalExemptError(
            f"The protected sites ({quoted(values)}) take more than {MAX_GROUPS} values together. "
            "Protect a site that puts them in bands instead."
        )
    if len(first) == 1:
        raise CausalExemptError(
            f"Everyone has the same value of {quoted(values)}, so there are no groups to compare."
        )
    order = np.lexsort(rows[first].T[::-1])
    shares = np.zeros((len(first), weights.size // weights.shape[-1]))
    np.add.at(shares, (group, np.arange(weights.size) // weights.shape[-1]), weights.ravel())
    shares = (shares[order] / shares.sum(0)).reshape(-1, *weights.shape[:-1])
    return Groups(take(values, first[order]), shares, joined)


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
    source
        The program, or the mechanisms, that the model was built from.
    coupling
        The user's choice, for all sites or for some by name.
    dtypes
        Those of the columns of the table that a graph was fitted to.
    blanks
        For a site that may be missing, the site that says so, and the value that it then holds.
    layer_rounding
        That of each site which is a network's layer, and which no jitter of the program reaches.
    derived
        Gives the parameters that follow from the values of the others, if there are any.
    cache
        Work that holds at any values of the parameters, which copies of the model share.
    """

    structure: StructuralModel
    source: Source
    protected: tuple[str, ...]
    coupling: Couplings
    graph: nx.DiGraph = field(default_factory=nx.DiGraph)
    protected_latents: tuple[Latent, ...] = ()
    confounded: Mapping[str, Sequence[Latent]] = field(default_factory=dict)
    rounding: Mapping[str, Rounding] = field(default_factory=dict)
    levels: SiteLabels = field(default_factory=dict)
    output: str | None = None
    features: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    cuts: tuple[float, ...] | None = None
    predictor: Predictor | None = None
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    blanks: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    layer_rounding: dict[str, Rounding] = field(default_factory=dict)
    derived: Callable[[Values], Values] | None = None
    cache: dict[Any, Any] = field(default_factory=dict)

    @property
    def sites(self) -> Mapping[str, Site]:
        return self.structure.sites

    @property
    def columns(self) -> SiteColumns:
        return SiteColumns(self.sites, self.levels, self.dtypes, self.blanks)

    @property
    def column_graph(self) -> nx.DiGraph:
        if "columns" not in self.cache:
            self.cache["columns"] = column_graph(self.structure, self.graph)
        return self.cache["columns"]

    @property
    def indicators(self) -> set[str]:
        """The sites that say whether another is missing."""
        return {indicator for indicator, _ in self.blanks.values()}

    def with_indicators(self, sites: Iterable[str]) -> tuple[str, ...]:
        """Some sites, each after any that says whether it is missing."""
        names = []
        for name in sites:
            if name in self.blanks:
                names.append(self.blanks[name][0])
            names.append(name)
        return tuple(dict.fromkeys(names))

    @cached_property
    def confounding(self) -> tuple[Latent, ...]:
        """The latents of U_Z that also reach what is audited, other than through Z."""
        audited = [*self.features, *self.read]
        if self.output is not None and not self.predictor:
            audited.append(self.output)
        reaching = {latent for name in audited for latent in self.confounded.get(name, ())}
        return tuple(latent for latent in self.protected_latents if latent in reaching)

    @property
    def confounders(self) -> tuple[str, ...]:
        """The sites of the ``confounding`` latents."""
        return tuple(dict.fromkeys(latent.site for latent in self.confounding))

    @cached_property
    def latents(self) -> tuple[Latent, ...]:
        """U_X. A confounder is among them, since audits draw Z apart from it."""
        u_z = set(self.protected_latents).difference(self.confounding)
        return tuple(latent for latent in self.structure.latents if latent not in u_z)

    def reading(self, sites: Iterable[str]) -> Self:
        """The model for an audit that reads these sites too. It must have groups to compare."""
        if not self.protected:
            raise CausalExemptError(
                "This model has no protected site, so there are no groups to compare. Name one "
                "with protected= in ce.SCM or ce.fit_graph."
            )
        added = [name for name in sites if name in self.confounded and name not in self.read]
        model = self
        if added:
            model = replace(self, read=(*self.read, *added))
        model.check_twins()
        return model

    def check_twins(self) -> float:
        """The share of people whose confounders allow only one group. It raises if that is all."""
        # A table's own distribution fixes the group of anyone whose other inputs are unique.
        causes = set(self.confounders) - {ROW}
        behind = {name: nx.ancestors(self.graph, name) & causes for name in self.protected}
        caused = [name for name in behind if behind[name]]
        if not caused:
            return 0.0
        people, tries = (256, 64) if self.structure.vectorised else (16, 16)
        rng = np.random.default_rng(0)
        noise = random_noise(self.structure, people, rng)[..., None].repeat(tries, axis=2)
        free = noise_rows(latent for latent in self.protected_latents if latent not in self.latents)
        # Far into the tails, so that a group which is merely rare still turns up.
        noise[free] = 4 * rng.standard_normal(noise[free].shape).clip(-2, 2)
        shares = []
        for name, values in self.structure.run(noise, {}, caused).items():
            fixed = (values == values[:, :1]).all(axis=(1, 2))
            if fixed.all():
                raise CausalExemptError(
                    f"The protected site {name!r} is fixed by {quoted(sorted(behind[name]))}, "
                    "which the audited sites also read, so nobody has a twin in another group. Add "
                    f"that to protected=, give {name!r} noise of its own, or have them read only "
                    f"{name!r}."
                )
            shares.append(fixed.mean())
        return float(max(shares))

    @cached_property
    def exact_groups(self) -> Groups:
        """P(Z), exactly."""
        return self.groups_in({})

    def groups_in(self, theta: Values) -> Groups:
        """The same in some draws of the parameters, for which ``shares`` has a last axis."""
        grid = Grid(self.structure, self.protected_latents, theta)

        chunks = grid.listed(
            lambda noise, weights: (grid.run(noise, {}, self.protected), weights),
            _MAX_SETTINGS,
            self.structure.chunk,
        )
        runs, weights = zip(*chunks, strict=True)
        values = {name: np.concatenate([run[name] for run in runs], -2) for name in self.protected}
        return tally_groups(values, np.hstack(weights), self.rounding)

    def rounding_of(self, columns: Iterable[str | Column]) -> Rounding:
        """The rounding errors of some sites or columns, side by side."""
        return Rounding.joined(
            self.rounding[part] if isinstance(part, str) else self.rounding[part[0]][part[1]]
            for part in columns
        )

    @property
    def output_rounding(self) -> Rounding:
        if self.predictor:
            return self.predictor.rounding
        return self.rounding[self.output_name]

    @property
    def couplings(self) -> dict[str, str]:
        """The coupling of each discrete site of U_X whose distribution depends on other sites."""
        return {
            latent.site: "monotone" if len(latent.rows) == 1 else "gumbel"
            for latent in self.latents
            if self.sites[latent.site].discrete and self.graph.in_degree(latent.site)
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
        if self.predictor:
            return self.features
        return (self.output_name,)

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
        return self.output_rounding.exceeds(score, np.array(self.cuts)).astype(float)

    @property
    def decision_column(self) -> str:
        if "decision" in self.sites:
            return "_decision"
        return "decision"

    @property
    def outcome_columns(self) -> list[str]:
        """The names of any prediction and decision, which are not sites."""
        names = [self.output_name] if self.predictor else []
        if self.cuts:
            names.append(self.decision_column)
        return names

    def frame(self, values: Values) -> pd.DataFrame:
        """People as users see them: their sites, then the prediction and the decision if any."""
        frame = self.columns.frame(
            {name: values[name] for name in values if not name.startswith((ROW, DRAWN))}
        )
        return frame.assign(**self.outcomes(values))

    def outcomes(self, values: Values) -> dict[str, np.ndarray]:
        """The columns of any prediction and decision."""
        columns = {}
        if self.predictor or self.cuts:
            score = self.score(values)
        if self.predictor:
            columns = self.predictor.columns(self.output_name, score)
        if self.cuts:
            columns[self.decision_column] = self.decide(score)[:, 0].astype(np.int64)
        return columns

    def site_names(self, names: str | Iterable[str], argument: str) -> tuple[str, ...]:
        """Check that these are sites that each person has."""
        checked = as_names(names, argument)
        for name in checked:
            if name in self.structure.parameters:
                raise CausalExemptError(
                    f"{argument}: {name!r} is a parameter, which is the same for everyone. Name a "
                    "site that each person has."
                )
        check_known(checked, list(self.sites), kind="site", argument=argument)
        return checked

    @property
    def free_parameters(self) -> list[str]:
        """The parameters that have a prior but no value."""
        return [name for name in self.structure.parameters if name not in self.structure.fixed]

    def with_parameters(self, values: Values) -> Self:
        """The model with values for some parameters. All that is known of it is kept."""
        if not values:
            return self
        if self.derived:
            values = values | self.derived(values)
        tensors = as_tensors(values)
        parameters = {**self.structure.parameters, **tensors}
        fixed = {**self.structure.fixed, **tensors}
        return replace(self, structure=replace(self.structure, parameters=parameters, fixed=fixed))

    def with_rounding(self) -> Self:
        """The model with its rounding errors measured at its present parameters."""
        errors = measure_rounding(self.structure, self.program)
        rounding = {name: errors[name, "value"] for name in self.sites}
        return replace(self, rounding={**rounding, **self.layer_rounding})

    @property
    def program(self) -> PyroProgram | None:
        if isinstance(self.source, PyroProgram):
            return self.source
        return None

    @property
    def arguments(self) -> ProgramInputs | None:
        """How the program is called on a table, if it takes one."""
        return getattr(self.source, "inputs", None)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The sites that are arguments of the program."""
        if self.arguments:
            return self.arguments.sites
        return ()

    def inputs_in(self, values: Values) -> Values:
        """The intervention that gives people their own inputs, which their noise does not.

        An input whose rule reads only other sites follows those, like any site.
        """
        inputs = {name: values[name] for name in self.inputs}
        for rule in self.structure.rules:
            if rule.name not in rule.reads:
                inputs.pop(rule.name, None)
            elif rule.name in inputs and len(rule.reads) > 1:
                raise CausalExemptError(
                    f"A row does not say what the input {rule.name!r} was before its rule. Pass "
                    "that rule to counterfactual, on the model from before do."
                )
        return inputs

    @property
    def learned(self) -> tuple[str, ...]:
        if self.program:
            return self.program.learned
        return ()

    def layout(self, name: str) -> SiteLayout:
        """The layout of a site. A new site has any plate of people as its first axis."""
        if name in self.sites:
            return self.sites[name].layout
        size = self.structure.plate_size
        return SiteLayout(size, 0 if size > 1 else None)

    def check_fitted(self) -> None:
        if free := self.free_parameters:
            raise CausalExemptError(
                f"This SCM is unfitted: the parameters {quoted(free)} have priors but no values. "
                "Fit them with ce.fit(scm, data), or set them with scm.do({name: value})."
            )

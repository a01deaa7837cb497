"""What is asked of a causal model, checked once."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from causalexempt.errors import CausalExemptError, FitProblem, as_names, check_known, check_whole
from causalexempt.inference.draws.record import FEWEST_DRAWS, FitRecord
from causalexempt.inference.likelihood.observations import Observations, read_observations
from causalexempt.inference.posterior import Posterior, fitted
from causalexempt.information.shannon import check_tolerance
from causalexempt.results.base import Result
from causalexempt.scm.api import SCM, Names, model_of
from causalexempt.scm.roles.assumptions import assumption_notes, constant_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.sites import Values
from causalexempt.scm.values.sobol import as_noise, sobol
from causalexempt.work import check_jobs, deadline_in


class Draw(NamedTuple):
    """A value of each free parameter, and its chain and place among a fit's draws."""

    place: tuple[int, int]
    parameters: Values


_ONLY_DRAW = Draw((0, 0), {})
# A limit on work.
_MAX_LISTED_LATENTS = 12


@dataclass(frozen=True)
class CausalQuery:
    """A model, its critical sites, and how hard to work on them.

    Attributes
    ----------
    record
        The fit, if the model is a posterior's. None once the model is at one of its draws.
    num_draws
        How many of those draws were asked for.
    end
        The time at which to stop refining.
    functions
        Whether the minimum is over functions of the latents, as in equation 12.
    draw
        Which draw of the parameters the model is at.
    effort
        The share of the usual work that sampling the bits may take.
    simulations
        The decisions simulated so far, if audits of other critical features are to reuse them.
    """

    model: Model
    record: FitRecord | None
    num_draws: int | None
    seed: int
    n_jobs: int | None
    end: float
    critical: tuple[str, ...] = ()
    tol: float | None = None
    method: str = "auto"
    all_splits: bool = False
    functions: bool = False
    ignored: tuple[str, ...] = ()
    people: Observations | None = None
    draw: Draw | None = None
    effort: float = 1.0
    simulations: dict | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Workers are sent neither the fit nor the simulations, which are large."""
        return vars(self) | {"record": None, "simulations": self.simulations and {}}

    @property
    def latents(self) -> tuple[str, ...]:
        """The latents that are split, which are those not ignored."""
        return tuple(item.name for item in self.model.latents if item.name not in self.ignored)

    @cached_property
    def central(self) -> Draw:
        """The draw nearest to the mean. The mean itself may lie between modes, or be invalid."""
        if self.record is None:
            return _ONLY_DRAW
        distance = np.zeros(self.record.shape)
        for values in self.record.parameters.values():
            flat = values.reshape(*distance.shape, -1)
            spread = np.maximum(flat.std(axis=(0, 1)), 1e-300)
            distance += (((flat - flat.mean(axis=(0, 1))) / spread) ** 2).sum(axis=2)
        place = divmod(int(distance.argmin()), distance.shape[1])
        return Draw(place, self.record.at(*place))

    def thinned(self, count: int) -> list[Draw]:
        """About so many evenly spaced draws, as many from each chain. An SCM has one."""
        if self.record is None:
            return [_ONLY_DRAW]
        return [Draw(place, self.record.at(*place)) for place in self.record.thinned(count)]

    def at(self, draw: Draw | None = None) -> CausalQuery:
        """The same of the SCM that one draw gives: by default, the central one."""
        draw = draw or self.central
        model = self.model.with_parameters(draw.parameters)
        return replace(self, model=model, record=None, draw=draw)

    def for_share(self, share: float) -> CausalQuery:
        """The same, with only this share of the time that is left."""
        now = time.time()
        return replace(self, end=now + share * (self.end - now))

    def remembering(self) -> CausalQuery:
        """The same, with a predictor that is asked about each row only once from now on."""
        predictor = self.model.predictor and replace(self.model.predictor, memory={}, remembered=[])
        return replace(self, model=replace(self.model, predictor=predictor))

    def notes(self, sites: Collection[str], *others: str) -> tuple[str, ...]:
        """The fit's problems, then the ``others``, then what is assumed of these sites."""
        notes: list[str] = []
        if self.record:
            notes += map(FitProblem, self.record.diagnostics.problems)
            if self.record.method == "imported":
                notes += self.record.notes
        if self.record or self.model.learned:
            notes += constant_notes(self.model)
        return tuple(dict.fromkeys([*notes, *others, *assumption_notes(self.model, sites)]))

    def noise(self, people: int, if_interpreted: int, seed: int) -> np.ndarray:
        """That of so many evenly spread people, or of fewer if the program is slow."""
        structure = self.model.structure
        count = people if structure.vectorised else if_interpreted
        return as_noise(sobol(structure.noise_size, count, [seed]))

    def check_listable(self, limit: int, audit: str) -> None:
        if self.all_splits and len(self.latents) > limit:
            raise CausalExemptError(
                f'{audit} lists splits="all" for up to {limit} latents, and this model has '
                f'{len(self.latents)}. Use splits="best", which finds the same minimum.'
            )

    def split(self, u_a: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        chosen = set(u_a)
        return (
            tuple(name for name in self.latents if name in chosen),
            tuple(name for name in self.latents if name not in chosen),
        )


def unpacked(scm: SCM | Posterior) -> tuple[FitRecord | None, Model]:
    """The draws of the parameters, if there are any, and the model."""
    if isinstance(scm, Result):
        advice = "ce.fit_graph fits one to a table."
        if hasattr(type(scm), "posterior"):
            advice = "Pass its .posterior, or use its own methods."
        raise CausalExemptError(f"This needs a causal model, not a {type(scm).__name__}. {advice}")
    if not isinstance(scm, Posterior):
        return None, model_of(scm)
    record, model = fitted(scm)
    # A fit that has only point estimates is one SCM.
    return record if record.parameters else None, model


def plain_query(
    scm: SCM | Posterior,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> CausalQuery:
    """For a question that needs no protected site and no output."""
    record, model = unpacked(scm)
    model.check_fitted()
    if num_draws is not None:
        if record is None:
            raise CausalExemptError(
                "num_draws is for a posterior from ce.fit. An SCM has one value of each parameter."
            )
        num_draws = check_whole(num_draws, "num_draws", lowest=FEWEST_DRAWS)
    seed = check_whole(seed, "seed")
    return CausalQuery(model, record, num_draws, seed, check_jobs(n_jobs), deadline_in(time_limit))


def checked_query(
    scm: SCM | Posterior,
    critical: Names = (),
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    tol: float | None = None,
    method: str = "auto",
    splits: str = "best",
    ignore_latents: Names = (),
    people: Any = None,
) -> CausalQuery:
    """For a question about groups, from the arguments of ``ce.audit``."""
    query = plain_query(scm, num_draws, seed, n_jobs, time_limit)
    model = query.model
    model.site_names(model.output_sources, "output")
    critical = model.with_indicators(model.site_names(critical, "critical"))
    model = model.reading(critical)
    check_known([method], ["auto", "exact", "sampled"], kind="method", argument="method")
    check_known([splits], ["best", "all", "functions"], kind="choice", argument="splits")
    named = as_names(ignore_latents, "ignore_latents")
    known = dict.fromkeys(name for latent in model.latents for name in (latent.site, latent.name))
    check_known(named, list(known), kind="latent", argument="ignore_latents")
    ignored = [latent.name for latent in model.latents if {latent.name, latent.site} & {*named}]
    if tol is not None:
        tol = check_tolerance(tol)
    if people is not None:
        if model.inputs:
            raise CausalExemptError(
                "people: this model's people are the rows of its inputs. Make the SCM with "
                "inputs=people instead."
            )
        if splits == "functions":
            raise CausalExemptError(
                'splits="functions" is for the model\'s own people: functions of the latents that '
                "are independent among those need not be so in a table."
            )
        if method == "exact":
            raise CausalExemptError(
                'The latents of people are drawn, so they need method="sampled" or "auto".'
            )
        method = "sampled"
        people = read_observations(model, people, argument="people")
    query = replace(
        query,
        model=model,
        critical=critical,
        tol=tol,
        method=method,
        all_splits=splits == "all",
        functions=splits == "functions",
        ignored=tuple(ignored),
        people=people,
    )
    query.check_listable(_MAX_LISTED_LATENTS, "An audit")
    return query

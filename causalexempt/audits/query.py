"""What is asked of a causal model, checked once."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from causalexempt.errors import CausalExemptError, as_names, check_known, check_whole
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.information.shannon import check_tolerance
from causalexempt.information.splits import check_listable
from causalexempt.results.base import Result
from causalexempt.scm.api import SCM, model_of
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.sites import Values
from causalexempt.work import check_jobs, deadline_in

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior


class Draw(NamedTuple):
    """A value of each free parameter, and its chain and place among a fit's draws."""

    place: tuple[int, int]
    parameters: Values


class Simulations(dict):
    """Results to reuse, which are not sent to workers."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Simulations, ()


@dataclass(frozen=True)
class CausalQuery:
    """A model, its critical sites, and how hard to work on them.

    Attributes
    ----------
    end
        The time at which to stop refining.
    draw
        Which draw of the parameters the model is at.
    effort
        The share of the usual work that sampling the bits may take.
    simulations
        The decisions simulated so far, if audits of other critical features are to reuse them.
    """

    model: Model
    critical: tuple[str, ...]
    ignored: tuple[str, ...] = ()
    all_splits: bool = False
    tol: float | None = None
    seed: int = 0
    n_jobs: int | None = None
    people: Observations | None = None
    end: float = math.inf
    draw: Draw | None = None
    effort: float = 1.0
    simulations: Simulations | None = None

    @property
    def latents(self) -> tuple[str, ...]:
        """The latents that are split, which are those not ignored."""
        return tuple(item.name for item in self.model.latents if item.name not in self.ignored)

    @property
    def named_critical(self) -> tuple[str, ...]:
        """The critical sites but for those that only say whether another is missing."""
        return tuple(name for name in self.critical if name not in self.model.indicators)

    def at(self, draw: Draw) -> CausalQuery:
        return replace(self, model=self.model.with_parameters(draw.parameters), draw=draw)

    def for_share(self, share: float) -> CausalQuery:
        """The same, with only this share of the time that is left."""
        now = time.time()
        return replace(self, end=now + share * (self.end - now))

    def remembering(self) -> CausalQuery:
        """The same, with a predictor that is asked about each row only once from now on."""
        predictor = self.model.predictor and replace(self.model.predictor, memory={}, remembered=[])
        return replace(self, model=replace(self.model, predictor=predictor))

    def split(self, u_a: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        chosen = set(u_a)
        return (
            tuple(name for name in self.latents if name in chosen),
            tuple(name for name in self.latents if name not in chosen),
        )


def unpacked(scm: SCM | Posterior) -> tuple[FitRecord | None, Model]:
    """The draws of the parameters, if there are any, and the model."""
    if isinstance(scm, SCM):
        return None, model_of(scm)
    if isinstance(scm, Result):
        advice = "ce.fit_graph fits one to a table."
        if hasattr(type(scm), "posterior"):
            advice = "Pass its .posterior, or use its own methods."
        raise CausalExemptError(f"This needs a causal model, not a {type(scm).__name__}. {advice}")
    from causalexempt.inference.posterior import Posterior, fitted

    if not isinstance(scm, Posterior):
        return None, model_of(scm)
    record, model = fitted(scm)
    # A fit that has only point estimates is one SCM.
    return record if record.parameters else None, model


def checked_query(
    model: Model,
    critical: str | Iterable[str] = (),
    ignore_latents: str | Iterable[str] = (),
    splits: str = "best",
    tol: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> CausalQuery:
    end = deadline_in(time_limit)
    model.site_names(model.output_sources, "output")
    critical = model.with_indicators(model.site_names(critical, "critical"))
    model = model.reading(critical)
    model.check_fitted()
    check_known([splits], ["best", "all"], kind="choice", argument="splits")
    named = as_names(ignore_latents, "ignore_latents")
    known = dict.fromkeys(name for latent in model.latents for name in (latent.site, latent.name))
    check_known(named, list(known), kind="latent", argument="ignore_latents")
    ignored = (latent.name for latent in model.latents if {latent.name, latent.site} & {*named})
    query = CausalQuery(
        model,
        critical,
        tuple(ignored),
        splits == "all",
        None if tol is None else check_tolerance(tol),
        check_whole(seed, "seed"),
        check_jobs(n_jobs),
        end=end,
    )
    if query.all_splits:
        check_listable(len(query.latents))
    return query

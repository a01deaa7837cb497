"""What an audit was asked for, checked once, and the result that answers it."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from causalexempt.errors import as_names, check_known, check_whole, quoted
from causalexempt.inference.observations import Observations
from causalexempt.information.checks import check_tolerance
from causalexempt.information.splits import check_listable
from causalexempt.parallel import check_jobs
from causalexempt.results.audit import Audit, AuditDetails, SplitValue
from causalexempt.results.estimate import Split
from causalexempt.results.uncertainty import Uncertainty
from causalexempt.scm.assumptions import (
    assumption_notes,
    confounder_names,
    confounder_notes,
    unread_notes,
)
from causalexempt.scm.model import Model
from causalexempt.scm.sites import Values


class Draw(NamedTuple):
    """A value of each free parameter, and its chain and place among a fit's draws."""

    place: tuple[int, int]
    parameters: Values


class Simulations(dict):
    """Results to reuse, which are not sent to workers."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Simulations, ()


@dataclass(frozen=True)
class Request:
    """The arguments of an audit.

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

    def at(self, draw: Draw) -> Request:
        return replace(self, model=self.model.with_parameters(draw.parameters), draw=draw)

    def for_share(self, share: float) -> Request:
        """The same, with only this share of the time that is left."""
        return replace(self, end=(now := time.time()) + share * (self.end - now))

    def remembering(self) -> Request:
        """The same, with a predictor that is asked about each row only once from now on."""
        predictor = self.model.predictor and replace(self.model.predictor, memory={}, remembered=[])
        return replace(self, model=replace(self.model, predictor=predictor))

    def split(self, u_a: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        chosen = set(u_a)
        return (
            tuple(name for name in self.latents if name in chosen),
            tuple(name for name in self.latents if name not in chosen),
        )

    def answer(
        self,
        values: Mapping[str, float],
        uncertainty: Mapping[str, Uncertainty],
        *,
        u_a: Iterable[str],
        splits: Sequence[SplitValue] | None,
        method: str,
        tol: float,
        converged: bool,
        notes: Sequence[str] = (),
    ) -> Audit:
        """Build the result. A value that is NaN is reported as None."""
        model = self.model
        fields = {
            name: None if math.isnan(value) else float(value) for name, value in values.items()
        }
        assumed = assumption_notes(model, (*model.output_sources, *self.critical))
        notes = [*notes, *confounder_notes(model), *assumed, *unread_notes(model, self.critical)]
        if fields["path_specific"] is None and fields["cci"] is not None:
            notes.append(
                "path_specific is None because the program fails when the critical sites keep "
                "their values in another group."
            )
        if self.ignored:
            notes.append(f"{quoted(self.ignored)} count as honest chance, and not as masks.")
        if model.structure.fallback:
            notes.append(
                f"The program is interpreted, which is slower: {model.structure.fallback}."
            )
        read = model.features if model.predictor else ()
        return Audit(
            **fields,  # type: ignore[arg-type]
            split=Split(*self.split(u_a)),
            splits=None if splits is None else tuple(splits),
            method=method,
            converged=converged,
            protected=model.protected,
            output=model.output_name,
            critical=self.named_critical,
            confounders=confounder_names(model),
            latents=self.latents,
            ignored_latents=self.ignored,
            coupling=model.couplings,
            threshold=model.cuts,
            positive=model.predictor.adapter.positive if model.predictor else None,
            tol=tol,
            seed=self.seed,
            people=None if self.people is None else int(self.people.counts.sum()),
            notes=tuple(notes),
            details=AuditDetails(
                graph=(*model.graph.edges, *((name, model.output_name) for name in read))
            ),
            _uncertainty={name: uncertainty[name] for name in values if fields[name] is not None},
        )


def checked_request(
    model: Model,
    critical: str | Iterable[str] = (),
    ignore_latents: str | Iterable[str] = (),
    splits: str = "best",
    tol: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Request:
    model.site_names(model.output_sources, "output")
    model = model.reading(critical := model.with_indicators(model.site_names(critical, "critical")))
    model.check_fitted()
    check_known([splits], ["best", "all"], kind="choice", argument="splits")
    named = as_names(ignore_latents, "ignore_latents")
    known = dict.fromkeys(name for item in model.latents for name in (item.site, item.name))
    check_known(named, list(known), kind="latent", argument="ignore_latents")
    request = Request(
        model,
        critical,
        tuple(item.name for item in model.latents if item.name in named or item.site in named),
        splits == "all",
        None if tol is None else check_tolerance(tol),
        check_whole(seed, "seed"),
        check_jobs(n_jobs),
    )
    if request.all_splits:
        check_listable(len(request.latents))
    return request

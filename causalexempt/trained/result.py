"""From the parts of a model's audit to its result."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from causalexempt.atomic import check_destination
from causalexempt.errors import Caveat, quoted
from causalexempt.estimates.bits import Bits, Split, Spread
from causalexempt.report.exports import SUFFIXES, export_frame
from causalexempt.results.audit.trained import ModelAudit
from causalexempt.results.sensitivity import Sensitivity
from causalexempt.trained.affected import affected_people
from causalexempt.trained.assessment import ModelAssessment
from causalexempt.trained.request import ModelTable
from causalexempt.trained.sensitivity import loosened

_SHARED_LATENT = "(critical features)"


@dataclass
class _FollowUps:
    """What a result can still be asked. Each question has a ``max_calls`` of its own."""

    audit: ModelAssessment
    fit: Callable[[], Any]
    notes: tuple[str, ...]

    def affected(self, people: Any, export: str | PathLike[str] | None) -> pd.DataFrame:
        if export is not None:
            check_destination(export, "export", SUFFIXES)
        self.audit.borrowed.scorer.model.calls = 0
        frame = affected_people(self.audit, people)
        frame.attrs["notes"] = list(self.notes)
        if export is not None:
            export_frame(frame, export)
        return frame

    def sensitivity(self, stability: Any, hidden: Any, correlations: Any) -> Sensitivity:
        self.audit.borrowed.scorer.model.calls = 0
        return loosened(self.audit, stability, hidden, correlations)

    @cached_property
    def posterior(self) -> Any:
        return self.fit()


def result_of(
    audit: ModelAssessment, whole: ModelTable, is_full: bool, name: str, fit: Callable[[], Any]
) -> ModelAudit:
    """``is_full`` unless a limit cut it. ``name`` is the model's; ``fit`` fits a posterior."""
    table = audit.table
    output = audit.borrowed.output
    model = output.model
    ties = audit.cohort.ties
    bits = Bits(
        estimates={},
        split=Split((), ()),
        method="sampled",
        tol=audit.reading.tolerance,
        converged=is_full,
    )
    spread = Spread(xr.Dataset(), {})
    bounds = None
    latents: tuple[str, ...] = ()
    coupling = {}
    if audit.has_twins:
        blocks = audit.cohort.blocks
        shared = (_SHARED_LATENT,) if table.given else ()
        others = (*(block.columns[0] for block in blocks), *table.noise)
        latents = (*shared, *others)
        coupling = {b.columns[0]: "maximal" if b.edges is None else "rank" for b in blocks}
        doubt = audit.doubt[1] if len(audit.members) else 1.0
        estimates = audit.bits.intervals(doubt, audit.tables.is_finding)
        count = len(audit.bits.draws["total"])
        spread = Spread(
            xr.Dataset(
                {
                    name: (("chain", "draw"), draws[None])
                    for name, draws in audit.bits.draws.items()
                },
                coords={"chain": [0], "draw": np.arange(count)},
            ),
            {name: float(2 * part.standard_error / count**0.5) for name, part in estimates.items()},
        )
        bits = replace(
            bits,
            estimates=estimates,
            split=Split(shared, others) if audit.bits.first_is_best else Split((), latents),
            spread=spread,
            in_deciles=bool(output.outcome.deciles),
        )
        bounds = audit.worlds.bounds()
    tables = audit.tables
    held = tuple(
        name
        for name in ties.held
        if name not in table.given and table.frame[name].nunique(False) > 1
    )
    copies = tuple(name for name in ties.direct if name not in table.protected)
    read = (*table.grouped.cells.notes, *model.adapter.notes, *audit.notes)
    notes = tuple(dict.fromkeys([*read, *_notes(audit, whole, is_full, held, copies)]))
    return ModelAudit(
        contrast=tables.contrast,
        evidence=tables,
        census=audit.census,
        people=audit.census.people,
        seed=audit.grouped.seed,
        bits=bits,
        estimates=bits.estimates,
        spread=spread,
        ranges=bounds,
        latents=latents,
        coupling=coupling,
        features=table.features,
        order=table.order,
        held=held,
        direct=copies,
        derived=tuple(formula.name for formula in table.derived),
        twins=audit.plan.twins,
        calls=model.calls,
        threshold=output.cuts,
        positive=model.adapter.positive,
        fingerprint=_fingerprint(whole),
        notes=notes,
        graph=_outline(audit),
        model_name=name,
        follow_ups=_FollowUps(audit, fit, notes),
    )


def _notes(
    audit: ModelAssessment,
    whole: ModelTable,
    is_full: bool,
    held: tuple[str, ...],
    copies: tuple[str, ...],
) -> list[str]:
    notes = []
    if held:
        notes.append(f"{quoted(held)} follow from the columns that a twin keeps, so are kept too.")
    if copies:
        notes.append(f"{quoted(copies)} follow from the group, so to use them is to use the group.")
    if not audit.is_whole:
        notes.append(
            Caveat(
                f"To keep within the limit, only {len(audit.cohort):,} rows were scored, of "
                f"{len(whole.frame):,}. They were drawn by group, and counts are scaled up."
            )
        )
    elif not is_full:
        notes.append("To keep within the limit, fewer twins were made, so intervals are wider.")
    if not (audit.proxies or is_full):
        notes.append("The limit left no room to share the gap among the features.")
    if not (audit.plan.in_placebo or is_full) and audit.has_twins:
        notes.append("The limit left no room to test for masked bias.")
    for group, row in audit.rows.items():
        mean = audit.mean_change(group)
        if abs(mean - row.unexplained.value) > row.test.error:
            notes.append(
                f"For {row.name!r}, the people's own changes have a mean of {mean:.4g}, "
                f"and the gap is {row.unexplained.value:.4g}. Raised, lowered and affected rest on "
                "the first."
            )
    return notes


def _outline(audit: ModelAssessment) -> tuple[tuple[str, str], ...]:
    """The roles as a graph, with the features that are not held as one node."""
    table = audit.table
    free = audit.cohort.ties.free
    others = [f"{len(free)} other features"] if len(free) > 1 else [*free]
    protected = audit.grouped.roles.protected
    layers = [table.confounders, protected, table.critical, others]
    edges = [
        (cause, effect)
        for at, causes in enumerate(layers)
        for effects in layers[at + 1 :]
        for cause in causes
        for effect in effects
    ]
    read = {*table.features, *others}
    if read & set(audit.cohort.ties.direct):
        read |= set(protected)
    output = audit.grouped.roles.output[0]
    return (*edges, *((name, output) for layer in layers for name in layer if name in read))


def _fingerprint(table: ModelTable) -> str:
    digest = hashlib.sha256(table.grouped.counted.astype("<f8").tobytes())
    for name, cells in table.frame.drop(columns=list(table.noise)).items():
        if cells.dtype == object:
            cells = cells.map(repr)
        hashes = pd.util.hash_pandas_object(cells, index=False)
        digest.update(f"{name!r}".encode() + hashes.to_numpy("<u8").tobytes())
    return digest.hexdigest()

"""From the parts of a model's audit to its result."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from causalexempt.atomic import check_destination
from causalexempt.audits.parts import EFFECTS, PARTS
from causalexempt.contrasts.tabulation import study_fields
from causalexempt.errors import quoted
from causalexempt.results.estimate import Split
from causalexempt.results.exports import SUFFIXES, export_frame
from causalexempt.results.model_audit import ModelAudit, ModelDetails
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
    fields = _without_bits()
    bounds = None
    if audit.has_twins:
        fields = _bits(audit)
        bounds = audit.worlds.bounds()
    tables = audit.tables
    held = tuple(
        name
        for name in ties.held
        if name not in table.given and table.frame[name].nunique(False) > 1
    )
    copies = tuple(name for name in ties.direct if name not in table.protected)
    read = (*table.study.cells.notes, *model.adapter.notes, *audit.notes)
    notes = tuple(dict.fromkeys([*read, *_notes(audit, whole, is_full, held, copies)]))
    return ModelAudit(
        **fields,
        **study_fields(audit.study, output.outcome),
        output=output.scale.output,
        critical=table.critical,
        confounders=table.confounders,
        features=table.features,
        order=table.order,
        held=held,
        direct=copies,
        derived=tuple(formula.name for formula in table.derived),
        twins=audit.plan.twins,
        calls=model.calls,
        threshold=output.cuts,
        positive=model.adapter.positive,
        method="sampled",
        converged=is_full,
        tol=audit.reading.tolerance,
        splits=None,
        ignored_latents=(),
        fit_problems=(),
        fingerprint=_fingerprint(whole),
        notes=notes,
        details=ModelDetails(
            graph=_outline(audit),
            scale=output.scale,
            in_deciles=bool(output.outcome.deciles),
            bounds=bounds,
            tables=tables,
            model=name,
            follow_ups=_FollowUps(audit, fit, notes),
        ),
    )


def _without_bits() -> dict[str, Any]:
    return dict.fromkeys([*PARTS, *EFFECTS]) | {
        "split": Split((), ()),
        "latents": (),
        "coupling": {},
        "draws": xr.Dataset(),
        "posterior_sd": {},
        "simulation_error": {},
        "_uncertainty": {},
    }


def _bits(audit: ModelAssessment) -> dict[str, Any]:
    bits = audit.bits
    intervals = bits.intervals(audit.doubt[1] if len(audit.members) else 1.0, audit.is_finding)
    blocks = audit.cohort.blocks
    shared = (_SHARED_LATENT,) if audit.table.given else ()
    others = (*(block.columns[0] for block in blocks), *audit.table.noise)
    split = Split(shared, others) if bits.first_is_best else Split((), (*shared, *others))
    errors = {name: interval.standard_error for name, interval in intervals.items()}
    count = len(bits.draws["total"])
    return _without_bits() | {
        **{name: interval.value for name, interval in intervals.items()},
        "split": split,
        "latents": (*shared, *others),
        "coupling": {b.columns[0]: "maximal" if b.edges is None else "rank" for b in blocks},
        "draws": xr.Dataset(
            {name: (("chain", "draw"), draws[None]) for name, draws in bits.draws.items()},
            coords={"chain": [0], "draw": np.arange(count)},
        ),
        "posterior_sd": errors,
        "simulation_error": {name: float(2 * error / count**0.5) for name, error in errors.items()},
        "_uncertainty": intervals,
    }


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
            f"To keep within the limit, the model scored a random {len(audit.cohort):,} of the "
            f"{len(whole.frame):,} rows, drawn by group. Counts are scaled up from those."
        )
    elif not is_full:
        notes.append("To keep within the limit, fewer twins were made, so intervals are wider.")
    if not (audit.proxies or is_full):
        notes.append("The limit left no room to share the gap among the features.")
    if not (audit.plan.in_placebo or is_full) and audit.has_twins:
        notes.append("The limit left no room to test for masked bias.")
    for row in audit.twin_gaps:
        if abs(row.mean_change - row.unexplained.value) > row.unexplained.error:
            notes.append(
                f"For {row.name!r}, the people's own changes have a mean of {row.mean_change:.4g}, "
                f"and the gap is {row.unexplained.value:.4g}. Raised, lowered and affected rest on "
                "the first."
            )
    return notes


def _outline(audit: ModelAssessment) -> tuple[tuple[str, str], ...]:
    """The roles as a graph, with the features that are not held as one node."""
    table = audit.table
    free = audit.cohort.ties.free
    others = [f"{len(free)} other features"] if len(free) > 1 else [*free]
    protected = audit.study.roles.protected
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
    output = audit.study.roles.output[0]
    return (*edges, *((name, output) for layer in layers for name in layer if name in read))


def _fingerprint(table: ModelTable) -> str:
    digest = hashlib.sha256(table.study.counted.astype("<f8").tobytes())
    for name, cells in table.frame.drop(columns=list(table.noise)).items():
        if cells.dtype == object:
            cells = cells.map(repr)
        hashes = pd.util.hash_pandas_object(cells, index=False)
        digest.update(f"{name!r}".encode() + hashes.to_numpy("<u8").tobytes())
    return digest.hexdigest()

"""``Posterior.check``: every way that we have to falsify a model, under one error rate."""

from __future__ import annotations

from causalexempt.errors import quoted
from causalexempt.estimates.intervals import LEVEL
from causalexempt.inference.checks.comparison import judge
from causalexempt.inference.checks.correlations import correlations
from causalexempt.inference.checks.evidence import MAX_COLUMNS, CheckedTable, gather
from causalexempt.inference.checks.shares import distributions, latent_gaps
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.results.checks import ModelCheck
from causalexempt.scm.roles.model import Model


def run_checks(
    record: FitRecord, model: Model, observations: Observations, seed: int
) -> ModelCheck:
    """Compare the people in ``observations`` with ``model``, which is at the posterior mean."""
    evidence = gather(record, model, observations, seed)
    checks = (distributions, correlations, latent_gaps)
    findings = judge([each for check in checks for each in check(model, evidence)])
    verdicts = {finding.verdict for finding in findings}
    complete = verdicts == {"passed"} and not evidence.left_out
    return ModelCheck(
        verdict="rejected" if "rejected" in verdicts else "passed" if complete else "inconclusive",
        p_value=min((finding.p_value for finding in findings), default=1.0),
        level=LEVEL,
        findings=tuple(findings),
        people=len(evidence.everyone.real),
        simulated=len(evidence.everyone.simulated),
        notes=tuple(_notes(record, model, observations, evidence)),
    )


def _notes(
    record: FitRecord, model: Model, observations: Observations, evidence: CheckedTable
) -> list[str]:
    notes = []
    if not record.diagnostics.converged:
        notes.append("The fit did not converge, so a misfit may be the fit's and not the model's.")
    if (total := int(observations.counts.sum())) > (people := len(evidence.everyone.real)):
        notes.append(f"A random {people:,} of the {total:,} people were checked.")
    if evidence.left_out:
        notes.append(
            f"Only the first {MAX_COLUMNS} columns were checked. To check "
            f"{quoted(evidence.left_out)}, pass a table with fewer of the others."
        )
    seen = {column.sites[0] for column in evidence.columns}
    if absent := [name for name in model.protected if name not in seen]:
        notes.append(f"There is no column for {quoted(absent)}, so groups cannot be checked.")
    if gaps := [name for name in model.sites if name in seen and _has_gaps(evidence, name)]:
        notes.append(
            f"Missing cells of {quoted(gaps)} were drawn from the model, as if missing at random. "
            "That shrinks any effect, which `detectable` allows for."
        )
    return notes


def _has_gaps(evidence: CheckedTable, site: str) -> bool:
    return evidence.known(evidence.everyone, [site]) < 1

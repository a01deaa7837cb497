"""``Posterior.check``: every way that we have to falsify a model, under one error rate."""

from collections import Counter

import numpy as np
from scipy.special import ndtr, ndtri

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.intervals import LEVEL
from causalexempt.inference.checks.comparisons import (
    UNTESTED,
    Discrepancy,
    correlations,
    distributions,
    latent_gaps,
)
from causalexempt.inference.checks.samples import MAX_COLUMNS, CheckedSamples
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.results.checks import Finding, ModelCheck
from causalexempt.scm.roles.model import Model

# A pass needs the conventional power against a misfit of the tolerated size, which is our choice.
# A correlation has twice the standard error of a share, so within a group 0.2 takes as many people
# as 0.1 does. An independence is tested on everyone at once.
_POWER = 0.8
_TOLERANCES = {"distribution": 0.1, "latent": 0.1, "independence": 0.1, "dependence": 0.2}
_WORST_FIRST = ("rejected", "inconclusive", "passed")


def check_fit(
    record: FitRecord, model: Model, seed: int, observations: Observations | None = None
) -> ModelCheck:
    """Compare some people, by default those fitted, with ``model`` at the posterior mean."""
    record, model = record.original or (record, model)
    if observations is None and record.totals and record.totals.check:
        note = (
            "This verdict was saved with the fit. For its findings, use ce.load(path, data=table)."
        )
        return ModelCheck(**record.totals.check, findings=(), notes=(note,))
    record.require_rows("A new check")
    observations = observations or record.observations
    if not observations:
        raise CausalExemptError("These draws came with no table. Pass one: check(data).")
    samples = CheckedSamples(record, model, observations, seed)
    discrepancies = [*distributions(samples), *correlations(samples), *latent_gaps(samples)]
    # Weighted Bonferroni: the level is split among kinds, then comparisons, then their numbers. So
    # hundreds of comparisons of one kind take no power from the few of another.
    kinds = Counter(discrepancy.kind for discrepancy in discrepancies)
    findings = [
        _judge(samples, discrepancy, len(kinds) * kinds[discrepancy.kind])
        for discrepancy in discrepancies
    ]
    findings.sort(key=lambda finding: (_WORST_FIRST.index(finding.verdict), -abs(finding.effect)))
    verdict = findings[0].verdict if findings else "inconclusive"
    if verdict == "passed" and samples.left_out:
        verdict = "inconclusive"
    return ModelCheck(
        verdict=verdict,
        p_value=min((finding.p_value for finding in findings), default=1.0),
        level=LEVEL,
        findings=tuple(findings),
        people=len(samples.everyone.real),
        simulated=len(samples.everyone.simulated),
        notes=tuple(_notes(record, samples, int(observations.counts.sum()))),
    )


def _judge(samples: CheckedSamples, discrepancy: Discrepancy, comparisons: int) -> Finding:
    kind, subject, group, sites, numbers, given = discrepancy
    known = samples.known(group, sites)
    if not known:
        numbers = UNTESTED
    tails = 2 * comparisons * len(numbers.z)
    p_values = np.minimum(tails * ndtr(-np.abs(numbers.z)), 1)
    effects = numbers.observed - numbers.expected
    # Missing cells are filled from the model, so they hide their share of any misfit.
    reach = (ndtri(_POWER) - ndtri(LEVEL / tails)) * numbers.resolution
    detectable = float(reach / known) if reach < known else 1.0
    if p_values.min() < LEVEL:
        verdict = "rejected"
        evidence = effects * (p_values < LEVEL)
    else:
        verdict = "passed" if detectable <= _TOLERANCES[kind] else "inconclusive"
        evidence = numbers.z
    worst = int(np.abs(evidence).argmax())
    return Finding(
        kind=kind,
        subject=subject,
        given=given,
        group=group.name,
        people=len(group.real),
        detail=numbers.details[worst],
        observed=float(numbers.observed[worst]),
        expected=float(numbers.expected[worst]),
        effect=float(effects[worst]),
        error=float(numbers.error[worst]),
        detectable=detectable,
        tolerance=_TOLERANCES[kind],
        p_value=float(p_values.min()),
        verdict=verdict,
    )


def _notes(record: FitRecord, samples: CheckedSamples, total: int) -> list[str]:
    notes = []
    if not record.diagnostics.converged:
        notes.append("The fit did not converge, so a misfit may be the fit's and not the model's.")
    if total > len(samples.everyone.real):
        notes.append(
            f"A random {len(samples.everyone.real):,} of the {total:,} people were checked."
        )
    if samples.left_out:
        notes.append(
            f"Only the first {MAX_COLUMNS} columns were checked. To check "
            f"{quoted(samples.left_out)}, pass a table with fewer of the others."
        )
    absent = [name for name in samples.model.protected if name not in samples.seen]
    if absent:
        notes.append(f"There is no column for {quoted(absent)}, so groups cannot be checked.")
    gaps = [name for name in samples.seen if samples.known(samples.everyone, [name]) < 1]
    if gaps:
        notes.append(
            f"Missing cells of {quoted(gaps)} were drawn from the model, as if missing at random. "
            "That shrinks any effect, which `detectable` allows for."
        )
    return notes

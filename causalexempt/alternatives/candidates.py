"""Each model's figures on the held-out people, paired with the baseline's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalexempt.alternatives.bits import Auditor
from causalexempt.alternatives.gaps import GapEstimator, GapWeights
from causalexempt.alternatives.recipes import CandidateRecipe
from causalexempt.alternatives.trials import HeldOut, OutOfFold
from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.frames.findings import resolution
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sample import LinearEstimate
from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.intervals import Wald
from causalexempt.observational.comparison import paired_changes
from causalexempt.parallel import each
from causalexempt.progress import progress
from causalexempt.results.candidate import Candidate, CandidateDetails, Choice, SizeChange


@dataclass(frozen=True)
class _Gaps:
    """One model's. ``named`` is the gap that the training folds found largest, as a size."""

    outcome: Outcome
    comparisons: dict[int, GroupComparison]
    ranked: dict[int, LinearEstimate]
    named: LinearEstimate | None


def judged(
    held_out: Mapping[CandidateRecipe, HeldOut],
    on_folds: Mapping[CandidateRecipe, OutOfFold],
    contrasts: GapWeights | None,
    groups: Sequence[int],
    reporting: GapEstimator,
    auditor: Auditor,
    n_jobs: int | None,
) -> Iterator[Candidate]:
    """Each against the first, by the gaps of ``groups``. With ``contrasts``, the folds choose."""
    grouped, first = reporting.grouped, next(iter(held_out.values()))
    outcomes = [auditor.problem.outcomes(own.predictions) for own in held_out.values()]
    # The first is measured here, so that workers are sent the propensities ready made.
    measured = [reporting.comparisons(outcomes[0])]
    with progress("Measuring gaps", len(outcomes) - 1) as advance:
        for found in each(reporting.comparisons, outcomes[1:], n_jobs):
            measured.append(found)
            advance(1)

    before = None
    for (recipe, own), values, found in zip(held_out.items(), outcomes, measured, strict=True):
        ranked = {
            group: reporting.over_everyone(group, found[group].unexplained)
            for group in groups
            if group in found and np.isfinite(found[group].unexplained.value)
        }
        choice, named = None, None
        if contrasts is not None:
            folds = on_folds[recipe]
            sizes, errors = np.abs(contrasts.gaps(folds.outcomes)), contrasts.errors(folds.outcomes)
            choice = Choice(folds.score, float(sizes.max()), float(errors[sizes.argmax()]))
            group, sign = contrasts.clearest(folds.outcomes)
            named = ranked[group] * sign
        gaps = _Gaps(replace(reporting.label, values=values), found, ranked, named)
        before, accuracy, change = before or gaps, None, None
        if own.accuracy is not None and first.accuracy is not None:
            accuracy, change = own.accuracy.wald(), (own.accuracy - first.accuracy).wald()
        yield Candidate(
            name=recipe.name,
            penalty=recipe.penalty,
            strength=float(recipe.strength),
            model=own.model,
            features=recipe.features,
            dropped=recipe.dropped,
            selected=None
            if accuracy is None
            else float(np.average(values, weights=grouped.sample.mass)),
            details=CandidateDetails(
                score_estimate=own.score.wald(),
                score_change=(own.score - first.score).wald(),
                accuracy_estimate=accuracy,
                accuracy_change=change,
                changes=paired_changes(
                    grouped, (before.outcome, gaps.outcome), (before.comparisons, found)
                ),
                ranked=tuple(group_name(grouped.groups[group]) for group in ranked),
                size_change=_size_change(before, gaps, resolution(values)),
                choice=choice,
                protected=grouped.roles.protected,
                auditor=own.audit or partial(auditor, recipe, own.model, own.predictions),
            ),
        )


def _size_change(before: _Gaps, after: _Gaps, least_error: float) -> SizeChange | None:
    """The change in the largest absolute gap, by the intersection-union test (Berger, 1982).

    Any one signed gap is at most the largest, so one that was named beforehand bounds it below.
    """
    if before.named is None or after.named is None:
        return None
    if before is after:
        return SizeChange(0.0, *[(Wald(0.0, 0.0, 1.0),)] * 3)

    def beyond(own: _Gaps, named: LinearEstimate) -> tuple[Wald, ...]:
        signed = (gap * sign for gap in own.ranked.values() for sign in (1.0, -1.0))
        return tuple((gap - named).wald(like=gap, resolution=least_error) for gap in signed)

    first, second = (max(abs(gap.value) for gap in own.ranked.values()) for own in (before, after))
    rises, falls = beyond(after, before.named), beyond(before, after.named)
    return SizeChange(second - first, rises, falls, beyond(before, after.named * 0.0))

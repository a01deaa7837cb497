"""The course of a search: which candidates are tried, and what is learned of each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from causalexempt.alternatives.dropping import RANKED_ON, ranked_proxies
from causalexempt.alternatives.gaps import GapEstimator, GapWeights
from causalexempt.alternatives.measures import Auditor, Measure, TriedModel, in_bits, largest_gap
from causalexempt.alternatives.people import FOLDS
from causalexempt.alternatives.recipes import CandidateRecipe, is_penalised
from causalexempt.alternatives.reweighting import zeroing_multipliers
from causalexempt.alternatives.trials import HeldOut, OutOfFold, Trials
from causalexempt.contrasts.frames.findings import paired_changes, resolution
from causalexempt.errors import CausalExemptError, quoted, warn
from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.groups import TINY
from causalexempt.estimates.intervals import Wald
from causalexempt.estimates.search import UNEXPLAINED, Figures
from causalexempt.results.candidate import Candidate
from causalexempt.work import OutOfTime, each, progress, shared_out, unit_of, until

#: Reweighted models, in even steps up to the multipliers that close the gap.
STEPS = 12
_TOO_LATE = "The time limit was reached first."


@dataclass(kw_only=True)
class Search:
    """Runs trials until the time ``end``, and keeps their failures and notes.

    Attributes
    ----------
    training, reporting
        Measure gaps among those who are trained on, and among those who are held out.
    copies
        The columns that give each person's group away.
    suspected
        The fitted models that may have seen the held-out people.
    """

    trials: Trials
    auditor: Auditor
    training: GapEstimator
    reporting: GapEstimator
    copies: list[Any]
    measure: str
    n_jobs: int | None
    end: float
    notes: list[str]
    failures: dict[str, str] = field(default_factory=dict)
    suspected: list[str] = field(default_factory=list)
    on_folds: dict[CandidateRecipe, OutOfFold] = field(default_factory=dict)
    held_out: dict[CandidateRecipe, HeldOut] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, tuple[int, ...]]:
        """By group, how many are trained on and how many are held out."""
        groups = self.training.grouped.groups
        parts = self.training.grouped.z, self.reporting.grouped.z
        counts = np.transpose([np.bincount(z, minlength=len(groups)) for z in parts]).tolist()
        return dict(zip(map(group_name, groups), map(tuple, counts), strict=True))

    def conduct(
        self,
        baseline: CandidateRecipe,
        others: Sequence[CandidateRecipe],
        strengths: Sequence[float] | None,
    ) -> tuple[Candidate, ...]:
        """Try the ``others`` and, unless the baseline is a network of ours, some made from it."""
        varies = not is_penalised(baseline.estimator)
        cross_validates = self.measure == UNEXPLAINED
        weights = None
        if varies or cross_validates:
            if cause := self._needs_group(baseline):
                raise CausalExemptError(
                    f"estimator: {cause} Leave that out of X, and pass the estimator unfitted."
                )
            weights = self._gap_weights(self._large_groups())
        plain = baseline
        if baseline.fitted:
            plain = replace(baseline, name="refitted", penalty="refitting", fitted=False)
        for recipe in others:
            if recipe.penalty == "given" and (cause := self._needs_group(recipe)):
                self.failures[recipe.name] = cause
        recipes = [*dict.fromkeys([baseline, plain, *others])]
        _check_names(recipes)

        # In tenths of the work: the baseline, the multipliers, the candidates and their gaps.
        with progress("Searching", 10) as advance:
            self._run([plain], folds=weights is not None)
            if baseline.fitted:
                self._require(plain, "The search fits the estimator again, by fit(X, y) alone")
                self._run([baseline], folds=False)
            self._require(
                baseline, f"The baseline is fitted and scored on {quoted(plain.features)}"
            )
            advance(1)
            if varies and weights:
                recipes += self._reweighted(plain, weights, strengths)
                recipes += self._without_proxies(plain, weights)
            _check_names(recipes)
            advance(1)
            left = [r for r in recipes if r not in self.held_out and r.name not in self.failures]
            with unit_of(6):
                self._run(left, folds=cross_validates, end=self.end)
            done = [recipe for recipe in recipes if recipe in self.held_out]
            for recipe in done:
                if recipe.fitted:
                    self._compare_with_refit(recipe, plain if recipe is baseline else None)
            advance(6)
            measure: Measure = partial(in_bits, self.measure)
            if weights and cross_validates:
                measure = partial(largest_gap, weights)
            with unit_of(2):
                return tuple(self._judged(done, weights, measure))

    def _needs_group(self, recipe: CandidateRecipe) -> str:
        used = [name for name in recipe.features if name in self.copies]
        if not used:
            return ""
        return (
            f"It takes {quoted(used)}, which is the protected attribute or an exact copy of it. An "
            "alternative must not need the group to predict."
        )

    def _large_groups(self) -> list[int]:
        """Those, but for the reference, with enough people in both parts."""
        reference = self.training.grouped.reference
        enough = {name: min(sizes) >= TINY for name, sizes in self.sizes.items()}
        few = quoted(name for name in enough if not enough[name])
        large = np.flatnonzero([*enough.values()]).tolist()
        if reference not in large or len(large) < 2:
            raise CausalExemptError(
                f"There are too few people in {few} to tell candidates apart. A group and the "
                f"reference each need {TINY} to train on and {TINY} who are held out. Bring more "
                "people, merge groups or change test_size."
            )
        if few:
            note = (
                f"The search leaves out the gap of {few}, with too few people to tell candidates "
                f"apart: under {TINY} to train on or held out. Each candidate's gaps still list it."
            )
            warn(note)
            self.notes.append(note)
        large.remove(reference)
        return large

    def _gap_weights(self, groups: list[int]) -> GapWeights:
        """For those of the groups whose gap can be measured in both parts."""
        grouped = self.training.grouped
        gaps = self.training.of_label()
        reported = self.reporting.of_label()
        kept = {group: gaps[group] for group in groups if group in gaps and group in reported}
        apart = [group_name(grouped.groups[group]) for group in groups if group not in kept]
        note = (
            f"Nobody of the reference is like the people of {quoted(apart)} in "
            f"{quoted(grouped.roles.critical)}, so their gap cannot be measured."
        )
        if not kept:
            raise CausalExemptError(note)
        if apart:
            self.notes.append(note)
        return GapWeights(grouped, kept)

    def _run(
        self,
        recipes: Sequence[CandidateRecipe],
        *,
        folds: bool,
        held_out: bool = True,
        end: float = np.inf,
    ) -> None:
        parts: list[int | None] = [*range(FOLDS)] if folds else []
        if held_out:
            parts.append(None)
        tasks = [(recipe, part) for recipe in recipes for part in parts]
        outcomes: dict[CandidateRecipe, list[Any]] = {recipe: [] for recipe in recipes}
        with suppress(OutOfTime), until(end), progress("Training", len(tasks)) as advance:
            attempts = each(self.trials.run, tasks, self.n_jobs)
            for (recipe, _), attempt in zip(tasks, attempts, strict=True):
                outcomes[recipe].append(attempt.outcome)
                self.notes += attempt.warnings
                if attempt.outcome is None:
                    self.failures.setdefault(recipe.name, attempt.error)
                advance(1)
        for recipe, done in outcomes.items():
            if len(done) < len(parts):
                self.failures.setdefault(recipe.name, _TOO_LATE)
            if recipe.name in self.failures:
                continue
            if folds:
                self.on_folds[recipe] = self.trials.joined(done[:FOLDS])
            if held_out:
                self.held_out[recipe] = done[-1]

    def _require(self, recipe: CandidateRecipe, step: str) -> None:
        if recipe.name in self.failures:
            raise CausalExemptError(f"{step}, and that failed. {self.failures[recipe.name]}")

    def _reweighted(
        self, plain: CandidateRecipe, weights: GapWeights, strengths: Sequence[float] | None
    ) -> list[CandidateRecipe]:
        people = self.trials.people
        start = self.on_folds[plain]

        def recipe(name: str, multipliers: np.ndarray, strength: float) -> CandidateRecipe:
            bonus = np.zeros(len(people.y))
            bonus[people.train] = strength * multipliers @ weights.residuals
            if people.classes is not None:
                # The reward for selecting is 2 y - 1 + bonus, which is twice y - t + lambda r.
                bonus = 2 * (bonus + 0.5 - start.threshold)
            return replace(plain, name=name, penalty="reweighting", strength=strength, bonus=bonus)

        def outcomes_at(multipliers: np.ndarray) -> np.ndarray | None:
            trial = recipe("reweighting", multipliers, 1)
            self._run([trial], folds=True, held_out=False, end=self.end)
            return self.on_folds.pop(trial).outcomes if trial in self.on_folds else None

        root = zeroing_multipliers(weights, start.outcomes, outcomes_at)
        if root is None:
            return []
        multipliers, standard_errors_left = root
        if standard_errors_left > 2:
            self.notes.append(
                "Reweighting did not close the gap on the training folds, so another kind of model "
                "may do better than this search shows."
            )
        steps = {f"{100 * step / STEPS:.0f}": step / STEPS for step in range(1, STEPS + 1)}
        if strengths:
            steps = {f"{100 * step:g}": step for step in strengths}
        return [recipe(f"reweighted {name}%", multipliers, step) for name, step in steps.items()]

    def _without_proxies(
        self, plain: CandidateRecipe, weights: GapWeights
    ) -> Iterator[CandidateRecipe]:
        grouped = self.training.grouped
        critical = grouped.roles.critical
        others = {str(name): name for name in plain.features if str(name) not in critical}
        if not others:
            return
        outcomes = self.on_folds[plain].outcomes
        group, _ = weights.clearest(outcomes)
        in_pair = np.flatnonzero(np.isin(grouped.z, [group, grouped.reference]))
        drawn = grouped.rng("proxies").permutation(in_pair)[:RANKED_ON]
        ranked = []
        try:
            with until(self.end):
                pair = self.auditor.table.grouped(self.trials.people.train[drawn], tuple(others))
                ranked = ranked_proxies(pair, 1.0 * outcomes[drawn])
        except (CausalExemptError, OutOfTime) as error:
            self.failures["dropping proxies"] = str(error) or _TOO_LATE
        counts = range(1, min(len(ranked) + 1, len(others)))
        sets = {f"without {', '.join(ranked[:count])}": ranked[:count] for count in counts}
        for name, names in (sets | {"critical features only": list(others)}).items():
            if len(names) < len(plain.features):
                dropped = tuple(map(others.get, names))
                yield replace(
                    plain, name=name, penalty="dropping", strength=len(names), dropped=dropped
                )

    def _compare_with_refit(self, recipe: CandidateRecipe, done: CandidateRecipe | None) -> None:
        """A fitted model may have seen anyone. ``done`` is its refit, if that has been run.

        If it beats its refit on the held-out people, it may have seen them. In the choice, the
        refit's score stands for its own, and without one it cannot be chosen.
        """
        refit = done or replace(recipe, fitted=False)
        trials = replace(self.trials, audit=None)
        again = self.held_out[refit] if done else trials.run((refit, None)).outcome
        if again and (self.held_out[recipe].score - again.score).wald().interval()[0] > 0:
            self.suspected.append(recipe.name)
        if done in self.on_folds:
            self.on_folds[recipe] = self.on_folds[done]
        elif recipe in self.on_folds:
            folds = [trials.run((refit, fold)).outcome for fold in range(FOLDS)]
            score = np.mean([fold.score if fold else np.nan for fold in folds])
            self.on_folds[recipe] = replace(self.on_folds[recipe], score=float(score))

    def _judged(
        self, recipes: Sequence[CandidateRecipe], weights: GapWeights | None, measure: Measure
    ) -> Iterator[Candidate]:
        """Each against the first on the held-out people, by the gaps that any ``weights`` have."""
        reporting = self.reporting
        grouped = reporting.grouped
        people = self.trials.people
        values = [people.outcomes(self.held_out[recipe].predictions) for recipe in recipes]
        outcomes = [replace(reporting.label, values=outcome) for outcome in values]
        # The first is measured here, so that workers are sent the propensities ready made.
        compared = [reporting.comparisons(values[0])]
        compared += shared_out("Measuring gaps", reporting.comparisons, values[1:], self.n_jobs)

        baseline = None
        for place, recipe in enumerate(recipes):
            held_out = self.held_out[recipe]
            comparisons = compared[place]
            changes = paired_changes(
                grouped, (outcomes[0], outcomes[place]), (compared[0], comparisons)
            )
            gaps = reporting.gaps(comparisons)
            if weights:
                gaps = {group: gaps[group] for group in weights.groups}
            ranked = tuple(group_name(grouped.groups[group]) for group in gaps)
            estimates = tuple(
                row.second.unexplained for row in changes if row.second.name in ranked
            )
            least = resolution(values[place])
            model = TriedModel(held_out, self.on_folds.get(recipe), gaps, estimates, least)
            baseline = baseline or model
            bias, bias_change, choice = measure(baseline, model)
            selected = None
            if people.classes is not None:
                selected = float(grouped.sample.average(values[place]))
            figures = Figures(
                name=recipe.name,
                penalty=recipe.penalty,
                selected=selected,
                score=held_out.score.wald(),
                score_change=(held_out.score - baseline.held_out.score).wald(),
                bias=bias,
                bias_change=bias_change if place else Wald(0.0, 0.0, 1.0),
                choice=choice,
                changes=changes,
                ranked=ranked,
            )
            audit = partial(self.auditor, recipe, held_out.model, held_out.predictions)
            yield Candidate(
                model=held_out.model,
                features=recipe.features,
                dropped=recipe.dropped,
                strength=float(recipe.strength),
                figures=figures,
                protected=grouped.roles.protected,
                auditor=held_out.audit or audit,
            )


def _check_names(recipes: Sequence[CandidateRecipe]) -> None:
    names = [recipe.name for recipe in recipes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise CausalExemptError(f"Two candidates are called {twice[0]!r}. Rename yours.")

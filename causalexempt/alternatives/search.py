"""The course of a search: which candidates are tried, and what is learned of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from causalexempt.alternatives.bits import Auditor
from causalexempt.alternatives.candidates import judged
from causalexempt.alternatives.gaps import GapWeights
from causalexempt.alternatives.problem import FOLDS
from causalexempt.alternatives.proxies import ranked_proxies
from causalexempt.alternatives.recipes import CandidateRecipe, is_penalised
from causalexempt.alternatives.reweighting import zeroing_multipliers
from causalexempt.alternatives.scores import Scorer
from causalexempt.alternatives.setting import Setting
from causalexempt.alternatives.trials import HeldOut, OutOfFold, Trials
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.intervals import LEVEL
from causalexempt.observational.learners.estimators import weight_argument
from causalexempt.parallel import each
from causalexempt.progress import progress, unit_of
from causalexempt.results.candidate import Candidate

#: Reweighted models, in even steps up to the multipliers that close the gap.
STEPS = 12


class Search:
    """Runs trials, and keeps their failures and notes. ``by_gap``, the training folds choose."""

    def __init__(
        self, setting: Setting, scorer: Scorer, auditor: Auditor, by_gap: bool, n_jobs: int | None
    ) -> None:
        self.setting, self.auditor, self.by_gap, self.n_jobs = setting, auditor, by_gap, n_jobs
        self.trials = Trials(setting.problem, scorer, None if by_gap else auditor)
        self.failures: dict[str, str] = {}
        self.notes, self.suspected = list(setting.notes), list[str]()
        self.on_folds: dict[CandidateRecipe, OutOfFold] = {}
        self.held_out: dict[CandidateRecipe, HeldOut] = {}

    def conduct(
        self,
        baseline: CandidateRecipe,
        others: Sequence[CandidateRecipe],
        strengths: Sequence[float] | None,
    ) -> tuple[Candidate, ...]:
        """Try the ``others`` and, unless the baseline is a network of ours, some made from it."""
        around, plain = not is_penalised(baseline.estimator), baseline
        if (around or self.by_gap) and (why := self._needs_group(baseline)):
            raise CausalExemptError(
                f"estimator: {why} Leave that out of X, and pass the estimator unfitted."
            )
        groups = (
            self._groups() if around or self.by_gap else range(len(self.setting.grouped.groups))
        )
        if baseline.fitted:
            plain = replace(baseline, name="refitted", penalty="refitting", fitted=False)
        recipes = [*dict.fromkeys([baseline, plain, *others])]
        for recipe in (own for own in others if own.penalty == "given"):
            if why := self._needs_group(recipe):
                self.failures[recipe.name] = why

        # In tenths of the work: the baseline, the multipliers, the candidates and their gaps.
        with progress("Searching", 10) as advance:
            self._run([plain], folds=around or self.by_gap, held_out=True)
            self._require(plain, refit=baseline.fitted)
            contrasts = None
            if around or self.by_gap:
                contrasts = GapWeights.of(self.setting.training, groups)
            advance(1)
            if around and contrasts is not None:
                recipes += self._reweighted(plain, contrasts, strengths)
                recipes += self._without_proxies(plain, contrasts)
            _check_names(recipes)
            advance(1)
            left = [own for own in recipes if own is not plain and own.name not in self.failures]
            with unit_of(6):
                self._run(left, folds=self.by_gap, held_out=True)
            self._require(baseline, refit=False)
            done = {own: self.held_out[own] for own in recipes if own in self.held_out}
            for recipe in (own for own in done if own.fitted):
                self._compare_with_refit(recipe, plain if recipe is baseline else None)
            self._note_resampling(done)
            advance(6)
            with unit_of(2):
                choosing, reporting = contrasts if self.by_gap else None, self.setting.reporting
                return tuple(
                    judged(
                        done, self.on_folds, choosing, groups, reporting, self.auditor, self.n_jobs
                    )
                )

    def _needs_group(self, recipe: CandidateRecipe) -> str:
        if not (used := [own for own in recipe.features if own in self.setting.copies]):
            return ""
        return (
            f"It takes {quoted(used)}, which is the protected attribute or an exact copy of it. An "
            "alternative must not need the group to predict."
        )

    def _groups(self) -> list[int]:
        """Those whose gaps can tell candidates apart."""
        setting, grouped = self.setting, self.setting.grouped
        large, parts = setting.large_groups(self.notes), (setting.training, setting.reporting)
        found = [group for group in large if all(own.can_measure(group) for own in parts)]
        if apart := [group_name(grouped.groups[group]) for group in large if group not in found]:
            self.notes.append(
                f"Nobody of the reference is like the people of {quoted(apart)} in "
                f"{quoted(grouped.roles.critical)}, so their gap cannot be measured."
            )
        if not found:
            raise CausalExemptError(self.notes[-1])
        return found

    def _run(self, recipes: Sequence[CandidateRecipe], *, folds: bool, held_out: bool) -> None:
        parts: list[int | None] = [*(range(FOLDS) if folds else ()), *([None] if held_out else ())]
        tasks = [(recipe, part) for recipe in recipes for part in parts]
        done: dict[CandidateRecipe, list[Any]] = {recipe: [] for recipe in recipes}
        with progress("Training", len(tasks)) as advance:
            attempts = each(self.trials.run, tasks, self.n_jobs)
            for (recipe, _), own in zip(tasks, attempts, strict=True):
                done[recipe].append(own.found)
                self.notes += own.warnings
                if own.found is None:
                    self.failures.setdefault(recipe.name, own.error)
                advance(1)
        for recipe in (own for own in recipes if own.name not in self.failures):
            if folds:
                self.on_folds[recipe] = self.trials.joined(done[recipe][:FOLDS])
            if held_out:
                self.held_out[recipe] = done[recipe][-1]

    def _require(self, recipe: CandidateRecipe, refit: bool) -> None:
        if (why := self.failures.get(recipe.name)) is None:
            return
        if refit:
            raise CausalExemptError(
                f"The search fits the estimator again, by fit(X, y) alone, and that failed. {why}"
            )
        raise CausalExemptError(
            f"The baseline, on {quoted(recipe.features)}, could not be fitted and scored. {why}"
        )

    def _reweighted(
        self, plain: CandidateRecipe, contrasts: GapWeights, strengths: Sequence[float] | None
    ) -> list[CandidateRecipe]:
        problem, start = self.setting.problem, self.on_folds[plain]

        def recipe(name: str, multipliers: np.ndarray, strength: float) -> CandidateRecipe:
            bonus = np.zeros(len(problem.y))
            bonus[problem.train] = strength * multipliers @ contrasts.residuals
            if problem.classes is not None:
                # The reward for selecting is 2 y - 1 + bonus, which is twice y - t + lambda r.
                bonus = 2 * (bonus + 0.5 - start.threshold)
            return replace(plain, name=name, penalty="reweighting", strength=strength, bonus=bonus)

        def outcomes_at(multipliers: np.ndarray) -> np.ndarray | None:
            self._run([trial := recipe("reweighting", multipliers, 1)], folds=True, held_out=False)
            return self.on_folds.pop(trial).outcomes if trial in self.on_folds else None

        if (root := zeroing_multipliers(contrasts, start.outcomes, outcomes_at)) is None:
            return []
        found, left = root
        if left > 2:
            self.notes.append(
                "Reweighting did not close the gap on the training folds, so another kind of model "
                "may do better than this search shows."
            )
        steps = {f"{100 * step / STEPS:.0f}": step / STEPS for step in range(1, STEPS + 1)}
        steps = {f"{100 * step:g}": step for step in strengths} if strengths else steps
        return [recipe(f"reweighted {name}%", found, step) for name, step in steps.items()]

    def _without_proxies(
        self, plain: CandidateRecipe, contrasts: GapWeights
    ) -> Iterator[CandidateRecipe]:
        critical, outcomes = self.setting.grouped.roles.critical, self.on_folds[plain].outcomes
        others = {str(own): own for own in plain.features if str(own) not in critical}
        group = contrasts.clearest(outcomes)[0]
        try:
            ranked = ranked_proxies(self.setting, group, outcomes, list(others)) if others else []
        except CausalExemptError as error:
            self.failures["dropping proxies"], ranked = str(error), []
        sets = {f"without {', '.join(ranked[:n])}": ranked[:n] for n in range(1, len(ranked) + 1)}
        sets = {name: own for name, own in sets.items() if len(own) < len(others)}
        if others:
            sets["critical features only"] = list(others)
        for name, dropped in sets.items():
            if len(dropped) < len(plain.features):
                own = tuple(others[name] for name in dropped)
                yield replace(plain, name=name, penalty="dropping", strength=len(own), dropped=own)

    def _compare_with_refit(self, recipe: CandidateRecipe, done: CandidateRecipe | None) -> None:
        """A fitted model may have seen anyone. ``done`` is its refit, if that has been run.

        If it beats its refit on the held-out people, it may have seen them. In the choice, the
        refit's score stands for its own, and without one it cannot be chosen.
        """
        refit = done or replace(recipe, fitted=False)
        trials = replace(self.trials, audit=None)
        again = self.held_out[refit] if done else trials.run((refit, None)).found
        if again and (self.held_out[recipe].score - again.score).wald().interval(1 - LEVEL)[0] > 0:
            self.suspected.append(recipe.name)
        if self.by_gap and done:
            self.on_folds[recipe] = self.on_folds[done]
        elif self.by_gap:
            folds = [trials.run((refit, fold)).found for fold in range(FOLDS)]
            score = np.mean([own.score if own else np.nan for own in folds])
            self.on_folds[recipe] = replace(self.on_folds[recipe], score=float(score))

    def _note_resampling(self, done: dict[CandidateRecipe, HeldOut]) -> None:
        problem = self.setting.problem
        for recipe in (own for own in done if not own.fitted):
            is_weighted = recipe.bonus is not None and problem.classes is not None
            if (is_weighted or problem.weights is not None) and not weight_argument(
                recipe.estimator
            ):
                self.notes.append(
                    f"{type(recipe.estimator).__name__} takes no sample weights, so its training "
                    "rows were resampled in proportion to them. That costs some of the score."
                )


def _check_names(recipes: Sequence[CandidateRecipe]) -> None:
    names = [own.name for own in recipes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise CausalExemptError(f"Two candidates are called {twice[0]!r}. Rename yours.")

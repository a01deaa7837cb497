"""A search for a less discriminatory alternative, in words and tables."""

import math
from collections.abc import Sequence

from causalexempt.estimates.contrast import Contrast
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.search import UNEXPLAINED, Figures, Standings
from causalexempt.report.document import Section, Table
from causalexempt.report.phrases import blank_or, paragraph
from causalexempt.report.sections.gaps import change_table
from causalexempt.report.verdict import extrapolation
from causalexempt.report.wording import Wording

_KINDS = {
    "refitting": "'refitted' is the baseline's settings, fitted to the training people.",
    "reweighting": (
        "A reweighted model is the same estimator, trained on labels that are weighted against "
        "the gap. 100% is the weighting that came nearest to closing it on the training folds."
    ),
    "dropping": (
        "Features are dropped in order of how much of the baseline's gap they account for. "
        "Everyone is given the commonest value of each."
    ),
}


class SearchWording:
    """Accuracy is in points, and any other score as it is. Bias is a gap, or bits."""

    def __init__(self, contrast: Contrast, standings: Standings) -> None:
        self.standings = standings
        baseline = standings.baseline
        self.words = Wording(contrast, (gap.unexplained for gap in baseline.ranked_gaps))
        self.by_gap = standings.measure == UNEXPLAINED
        self.bias = "gap" if self.by_gap else "bias"
        self.factor = 1
        self._decimals = max(3 - math.floor(math.log10(abs(baseline.score.value) or 1.0)), 0)
        self._percent = self._points = ""
        if standings.scoring == "accuracy":
            self.factor = 100
            self._decimals = 2
            self._percent = "%"
            self._points = " points"
        loss = self._number(standings.max_loss) + self._points
        self._allowed = f"the loss allowed, {loss} of {standings.scoring}"

    def _number(self, score: float, sign: str = "") -> str:
        return f"{self.factor * score:{sign}z,.{self._decimals}f}"

    def _score(self, model: Figures) -> str:
        return self._number(model.score.value) + self._percent

    def _change(self, change: Quantity, unit: str = "") -> str:
        low, high = (self._number(end, "+") for end in change.interval())
        return f"{self._number(change.value, '+')}{unit} ({low} to {high})"

    def _bias(self, model: Figures) -> str:
        if self.by_gap and model.worst:
            return self.words.with_span(model.worst.unexplained)
        return "{:.4f} ({:.4f} to {:.4f})".format(model.bias.value, *model.bias.interval())

    def opening(self) -> str:
        standings = self.standings
        words = self.words
        baseline = standings.baseline
        tried = f"among the {len(standings.models) - 1} that were tried"
        head = f"No less discriminatory alternative was found {tried}."
        if standings.better:
            head = f"A less discriminatory alternative was found {tried}."
        elif standings.best is not baseline:
            head = (
                f"A model with a smaller {'unexplained gap' if self.by_gap else 'bias'} was found, "
                f"but its loss of score is not shown to be within {self._allowed}."
            )
        start = f"Its bias ({standings.measure}) is {self._bias(baseline)} bits."
        if self.by_gap and baseline.worst:
            gap = baseline.worst.unexplained
            start = (
                f"For people with {words.who(baseline.worst.levels)}, its unexplained gap against "
                f"{words.peers} is {words.number(gap.value, '+')} (95% interval "
                f"{words.span(gap)}), in {words.units}."
            )
        return f"{head} The baseline's {standings.scoring} is {self._score(baseline)}. {start}"

    def doubts(self) -> list[str]:
        baseline = self.standings.baseline
        doubts = self._off_rate([baseline])
        if self.by_gap:
            doubts.append(extrapolation(baseline.ranked_gaps))
        return doubts

    def choice(self) -> list[str]:
        standings = self.standings
        baseline = standings.baseline
        if not standings.has_bias_to_remove:
            people = "The held-out people"
            if self.by_gap and baseline.worst:
                group = self.words.who(baseline.worst.levels)
                people += f", who include {baseline.worst.size:,.0f} with {group},"
            return [
                f"{people} do not show that the baseline has a {self.bias} to remove. More people "
                "might."
            ]
        chosen = standings.chosen
        better = standings.better
        paragraphs = [self._chosen(chosen)]
        if better and chosen not in better:
            paragraphs.append(
                f"Allowing for the number tried, {better[0].name!r} is shown to have a smaller "
                f"{self.bias} within {self._allowed}. {self._against_baseline(better[0])}"
            )
        cheapest = standings.cheapest_mend
        if standings.best is baseline and cheapest is not chosen:
            paragraphs.append(
                f"Of those with a clearly smaller {self.bias}, {cheapest.name!r} scores highest. "
                f"{self._against_baseline(cheapest)}"
            )
        return paragraphs

    def _chosen(self, chosen: Figures) -> str:
        judges = "training folds" if self.by_gap else "held-out people"
        if chosen is self.standings.baseline:
            return (
                f"On the {judges}, no candidate had a smaller {self.bias} within {self._allowed}."
            )
        if not chosen.is_less_biased():
            status = f"So its {self.bias} is not shown to be smaller."
        elif chosen.loses_more(self.standings.max_loss):
            status = f"That is beyond {self._allowed}."
        elif chosen in self.standings.better:
            status = f"That is shown to be within {self._allowed}."
        else:
            status = f"That is not shown to be within {self._allowed}."
        return f"The {judges} chose {chosen.name!r}. {self._against_baseline(chosen)} {status}"

    def _against_baseline(self, model: Figures) -> str:
        bias = self._gap_change(model) if self.by_gap else f"Its bias is {self._bias(model)} bits."
        return (
            f"{bias} Its {self.standings.scoring} is {self._score(model)}, a change of "
            f"{self._change(model.score_change, self._points)}."
        )

    def _gap_change(self, model: Figures) -> str:
        assert model.worst
        words = self.words
        baseline = self.standings.baseline
        gap = "gap"
        if len(model.ranked) > 1:
            gap = f"largest gap, for {words.who(model.worst.levels)},"
        text = (
            f"On the held-out people its {gap} is {self._bias(model)}, so the size changes by "
            f"{words.with_span(model.bias_change)}."
        )
        assert baseline.worst
        change = next(row for row in model.changes if row.first.name == baseline.worst.name)
        size = change.first.size
        before = change.first.observed.value
        after = change.second.observed.value
        people = f"the {size:,.0f} with {words.who(change.first.levels)}"
        if not words.scale.counted:
            return (
                f"{text} For {people}, the {words.scale.name} goes from {words.level(before)} to "
                f"{words.level(after)}."
            )
        text += (
            f" Of {people}, {after * size:,.0f} get {words.scale.decision}, where the baseline "
            f"gave it to {before * size:,.0f}."
        )
        if self.standings.selection_rate is None:
            text += f" Of everyone, {model.selected:.1%} do, where {baseline.selected:.1%} did."
        return text

    def _off_rate(self, models: Sequence[Figures]) -> list[str]:
        sentences = []
        for model in filter(self.standings.misses_rate, models):
            sentences.append(
                f"Tied scores make {model.name!r} select {model.selected:.1%} and not "
                f"{self.standings.selection_rate:.1%}, so that comparison is not like with like."
            )
            if model not in self.standings.comparable:
                sentences[-1] += " It is left out of the choice."
        return sentences

    def tried(self) -> list[Table | str]:
        standings = self.standings
        marked = {"better": standings.better, "chosen": [standings.chosen]}
        rows = []
        for model in standings.models:
            name = model.name
            if marks := [mark for mark, models in marked.items() if model in models]:
                name += f" ({', '.join(marks)})"
            change = "" if model is standings.baseline else self._change(model.score_change)
            selected = blank_or(model.selected, ".1%")
            rows.append((name, self._bias(model), self._score(model), change, selected))
        bias = "bits"
        if self.by_gap:
            bias = "gap" if len(standings.baseline.ranked) == 1 else "largest gap"
        header = "model", f"{bias} (95%)", standings.scoring, "change (95%)", "selects"
        used = {model.penalty for model in standings.models}
        kinds = paragraph(*(text for kind, text in _KINDS.items() if kind in used))
        table = Table(header, rows).without_empty_columns()
        return [table, kinds, *self._off_rate(standings.models)]

    def each_group(self) -> list[Section]:
        """Under the best model, if that is not the baseline."""
        best = self.standings.best
        if best is self.standings.baseline:
            return []
        table = change_table(self.words, best.changes, ("baseline's gap", "its gap"))
        return [Section(f"Each group under {best.name!r}", [table])]

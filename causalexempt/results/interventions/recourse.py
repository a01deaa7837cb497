"""Each person's plan, and the gaps in what plans cost."""

from dataclasses import replace
from math import inf
from typing import Any

from causalexempt.estimates.table import Estimates
from causalexempt.report.document import Document, Section
from causalexempt.report.phrases import listed, percent
from causalexempt.report.sections.gaps import gap_sections
from causalexempt.results.base import Frame, Result, detail, frozen

_HEADINGS = {"gaps": "What plans cost", "plan_gaps": "Who has a plan"}


@frozen
class Recourse(Result):
    """What each person could do to get the decision, and whether some groups must pay more.

    Attributes
    ----------
    plans : DataFrame
        On the index of the people. ``cost`` is 0 if no change is needed, and infinite if no plan
        was found. ``chance`` is that of the decision under the plan, on draws that had no part in
        choosing it. ``do_<site>`` is the value to set, which is missing if the site is left alone.
        ``notice`` says it in words.
    aim : str
        The decision that the plans are for.
    chance : float
        The chance that a plan was asked to have.
    costs : dict
        That of each unit of change, by action.
    draws : int
        How many draws each chance rests on. It is 1 if nothing was in doubt.
    audits : dict
        The audits of the table of plans that give ``gaps`` and ``plan_gaps``, by those names.
    """

    aim: str
    chance: float
    costs: dict
    draws: int
    plans: Any = detail()
    audits: dict = detail()
    _main = "plans"

    @Frame
    def gaps(self) -> Estimates:
        """The gaps in cost among those who need a change, with the columns of a table's audit.

        Anyone with no plan counts at the cost of the dearest plan that was found. It is empty if
        nobody has a plan, or if a note says that the groups are not compared.
        """
        return self._gaps("gaps")

    @Frame
    def plan_gaps(self) -> Estimates:
        """The gaps in the share of those people who have a plan. It is empty if all have one."""
        return self._gaps("plan_gaps")

    def _gaps(self, name: str) -> Estimates:
        if name in self.audits:
            return self.audits[name]._tables()["gaps"]
        return Estimates(("group",))

    def document(self) -> Document:
        """:meta private:"""
        cost = self.plans.cost
        finding = [
            f"The aim is {self.aim}, with a chance of {100 * self.chance:g}% or more. People who "
            f"need a change: {sum(cost > 0):,} of {len(cost):,}. Of those, with no plan found: "
            f"{sum(cost == inf):,}. Any gaps are among those who need a change, and in "
            "plan_cost anyone with no plan counts at the cost of the dearest plan."
        ]
        sections = []
        for name, audit in self.audits.items():
            finding.append(audit.verdict)
            for section in gap_sections(audit.evidence):
                charts = [replace(chart, name=name) for chart in section.charts]
                sections.append(Section(_HEADINGS[name], section.blocks, charts))
        settings = "chance", "costs", "draws"
        return self._document("Recourse", settings, finding=finding, sections=sections)

    def _frames(self) -> dict:
        return {"plans": self.plans.reset_index(), "gaps": self.gaps, "plan_gaps": self.plan_gaps}


def notice(aim: str, actions: tuple, plan: Any) -> str:
    """One person's plan in words. Their row has their present values too."""
    if plan.cost == inf:
        return f"No allowed change to {listed(actions)} was found to be enough for {aim}."
    steps = []
    for name in actions:
        now = plan[f"now_{name}"]
        target = plan[f"do_{name}"]
        if target == now:
            steps.append(f"keep {name} at {_shown(now)}")
        elif target == target:
            steps.append(f"change {name} from {_shown(now)} to {_shown(target)}")
    return (
        f"If you {listed(steps) or 'change nothing'}, the estimated chance of {aim} is "
        f"{percent(plan.chance)}."
    )


def _shown(value: Any) -> str:
    return f"{value:,.8g}" if isinstance(value, float) else value

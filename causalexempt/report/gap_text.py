"""Gaps in words: in points and people for decisions, and in their own units for numbers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from causalexempt.report.document import Table
from causalexempt.report.phrases import first_few, listed, percent
from causalexempt.results.gaps import DIRECT, ModelGap, Proxy, Scale, TableGap, TwinGap
from causalexempt.results.groups import Level, group_name, has_level, level_name
from causalexempt.results.uncertainty import LEVEL, Quantity

#: Past this share of a group with nobody comparable, its gap is called an extrapolation.
_EXTRAPOLATED = 0.05
_MANY_DROPPED = 0.05


@dataclass(frozen=True)
class Wording:
    """The words that all the sentences of one result share."""

    scale: Scale
    protected: Sequence[str]
    critical: Sequence[str]
    reference: tuple[Level, ...]
    #: How many decimals tell a number of this scale from its neighbours.
    decimals: int
    #: Whether people are compared with their twins, and not with other people.
    twins: bool = False

    @classmethod
    def of(
        cls,
        scale: Scale,
        protected: Sequence[str],
        critical: Sequence[str],
        reference: Any,
        estimates: Sequence[Quantity],
        twins: bool = False,
    ) -> "Wording":
        """Numbers get two figures of the least error among ``estimates``."""
        ends = [own.interval(1 - LEVEL) for own in estimates]
        sizes = [max((high - low) / 4, abs(high + low) / 2000) for low, high in ends]
        least = min((own for own in sizes if 0 < own < math.inf), default=0.1)
        decimals = 1 - math.floor(math.log10(least * (100 if scale.counted else 1)))
        decimals = min(max(decimals - 1, 1), 3) if scale.counted else max(decimals, 0)
        levels = reference if isinstance(reference, tuple) else (reference,)
        return cls(scale, protected, critical, levels, decimals, twins)

    def number(self, value: float, sign: str = "") -> str:
        """A gap: in points for decisions."""
        if math.isnan(value):
            return "n/a"
        value = round(value * (100 if self.scale.counted else 1), self.decimals) + 0.0
        return f"{value:{sign},.{self.decimals}f}"

    def amount(self, value: float, sign: str = "") -> str:
        return self.number(value, sign) + (" points" if self.scale.counted else "")

    def level(self, value: float) -> str:
        """A group's outcome: a percentage for decisions."""
        return self.number(value) + ("%" if self.scale.counted and not math.isnan(value) else "")

    def span(self, estimate: Quantity) -> str:
        low, high = estimate.interval(1 - LEVEL)
        if math.isnan(low) or (self.twins and math.isclose(low, high, rel_tol=1e-9)):
            return ""
        if math.isinf(high - low):
            return "unbounded"
        # An end that is just below 0 keeps its sign, since that says whether 0 is left out.
        least = 10.0 ** -(self.decimals + 6)
        ends = (("-" if end < -least else "+") + self.number(abs(end)) for end in (low, high))
        return " to ".join(ends)

    def with_span(self, estimate: Quantity) -> str:
        span = self.span(estimate)
        return self.number(estimate.value, "+") + (f" ({span})" if span else "")

    def has_spans(self, estimates: Iterable[Quantity]) -> bool:
        """False if all are exact, so that no heading or caption may speak of intervals."""
        return any(map(self.span, estimates))

    def heading(self, name: str, estimates: Iterable[Quantity]) -> str:
        return f"{name} (95%)" if self.has_spans(estimates) else name

    def who(self, levels: Sequence[Level]) -> str:
        return described(self.protected, levels)

    @property
    def peers(self) -> str:
        same = f" and the same {listed(self.critical)}" if self.critical else ""
        return f"{'their twins' if self.twins else 'those'} with {self.who(self.reference)}{same}"

    @property
    def unit(self) -> str:
        return f"points of the {self.scale.name}" if self.scale.counted else self.scale.name

    @property
    def units(self) -> str:
        return self.unit if self.scale.counted else f"the {self.unit}"

    def widest_limits(self, rows: Sequence[TableGap | ModelGap]) -> list[str]:
        """What is ruled out for the group of which least is."""
        reach = [max(map(abs, row.unexplained.interval(1 - LEVEL))) for row in rows]
        widest = rows[reach.index(most := max(reach))]
        if math.isinf(most) or (self.scale.counted and most >= 1):
            people = f"people with {self.who(widest.levels)}"
            return [f"Too few {people}, or like them, were compared to rule out even a large gap."]
        others = ["The other groups' limits are no further from 0."] if len(rows) > 1 else []
        return [self.ruled_out(widest), *others]

    def some(self, rows: Sequence[TableGap | ModelGap], by: Sequence[str] = ()) -> str:
        """The first few groups with their gaps. ``by`` names the columns of any slices."""
        named = []
        for row in rows:
            within = row.within if isinstance(row, TableGap) else ()
            where = f" where {described(by, within)}" if within else ""
            named.append(f"{row.name}{where} ({self.amount(row.unexplained.value, '+')})")
        return first_few(named)

    @property
    def total_heading(self) -> str:
        return "people" if self.scale.counted else "total"

    def summed(self, value: float, sign: str = "") -> str:
        """A gap times the size of its group."""
        decimals = 0 if self.scale.counted else max(self.decimals - 2, 0)
        return "" if math.isnan(value) else f"{round(value, decimals) + 0.0:{sign},.{decimals}f}"

    def ruled_out(self, row: TableGap | ModelGap) -> str:
        low, high = row.unexplained.interval(1 - LEVEL)
        model = " if the causal model is right" if isinstance(row, ModelGap) else ""
        return (
            f"Against {self.peers}, the gap in the {self.scale.name} for people with "
            f"{self.who(row.levels)} is {self.amount(row.unexplained.value, '+')}. One below "
            f"{self.number(low, '+')} or above {self.amount(high, '+')} is ruled out at "
            f"95%{model}, and anything between is not."
        )

    def statement(self, row: TableGap | ModelGap) -> str:
        """The unexplained gap of one group, as a sentence with no full stop."""
        value, scale = row.unexplained.value, self.scale
        size, people = self.amount(abs(value)), f"People with {self.who(row.levels)}"
        span = self.span(row.unexplained)
        peers = self.peers + (f" (95% interval of the gap: {span})" if span else "")
        if scale.counted:
            way = "less" if value < 0 else "more"
            return f"{people} are {size} {way} likely to get {scale.decision} than {peers}"
        way = "lower" if value < 0 else "higher"
        return f"{people} have a mean {scale.output} that is {size} {way} than {peers}"

    def both_ways(self, row: TwinGap | ModelGap) -> str:
        up = percent(row.raised.value)
        down = percent(row.lowered.value)
        if self.scale.counted:
            return (
                f"Of people with {self.who(row.levels)}, {down} miss {self.scale.decision} where "
                f"their twin gets it, and {up} get it where their twin does not."
            )
        return (
            f"Of people with {self.who(row.levels)}, {down} get a lower {self.scale.output} than "
            f"their twin, and {up} a higher one."
        )

    def parts(
        self,
        row: TwinGap | ModelGap,
        critical: Sequence[str],
        confounders: Sequence[str],
        opening: str = "The",
    ) -> list[str]:
        """What the critical features and the confounders account for, if there are any."""
        parts = []
        if critical:
            parts.append(
                f"the critical features account for {self.amount(row.explained.value, '+')}"
            )
        if confounders:
            verb = "for" if parts else "can account for"
            parts.append(f"{listed(confounders)} {verb} {self.amount(row.spurious.value, '+')}")
        raw = f"{opening} raw gap for {self.who(row.levels)} is {self.amount(row.gap.value, '+')}"
        return [f"{raw}, of which {', and '.join(parts)}."] if parts else []

    def total(self, row: TableGap | ModelGap) -> str:
        if self.scale.counted and abs(row.unexplained.value) > 1:
            return "No true gap can be so large."
        if self.scale.counted:
            fewer = "fewer" if row.people < 0 else "more"
            return f"That is about {abs(row.people):,.0f} {fewer} of these {row.size:,.0f} people."
        total = f"about {self.summed(abs(row.people))} in the units of {self.scale.output}"
        return f"Over these {row.size:,.0f} people, that adds up to {total}."


def extrapolated(rows: Sequence[TableGap]) -> list[str]:
    """A caveat, if many of some group or slice have nobody to be compared with."""
    named = [
        f"{row.unmatched:.0%} of {row.name}"
        + (f" in {group_name(row.within)}" if row.within else "")
        for row in rows
        if row.unmatched > _EXTRAPOLATED and not math.isnan(row.unexplained.value)
    ]
    who = first_few(named, "many of {:,} more groups")
    said = f"This is an extrapolation: {who} have almost nobody like them in the reference group."
    return [said] if named else []


def described(columns: Sequence[str], levels: Sequence[Level]) -> str:
    return ", ".join(
        has_level(name, level_name(own)) for name, own in zip(columns, levels, strict=True)
    )


def measured(scale: Scale | None) -> dict[str, str]:
    """The setting that says what the gaps are in."""
    return {"gaps in": scale.name} if scale else {}


def p_text(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def adjusted(comparisons: int) -> str:
    return f", adjusted for {comparisons:,} comparisons" if comparisons > 1 else ""


def dropped(count: int, people: int) -> list[str]:
    """A caveat, if many were left out."""
    if count <= _MANY_DROPPED * (count + people):
        return []
    return [
        f"This leaves out {count / (count + people):.0%} of the people for a missing value. If "
        "what is missing depends on the decision, as a true outcome often does, that can hide bias "
        "or invent it."
    ]


def is_clear(estimate: Quantity, comparisons: int = 1) -> bool:
    """Whether its interval leaves out 0, by Bonferroni's bound."""
    low, high = estimate.interval(1 - LEVEL / comparisons)
    return low > 0 or high < 0


def is_borderline(p_value: float) -> bool:
    """Within a third of a standard error of the verdict's line, which a seed could move it by."""
    normal = NormalDist()
    line = normal.inv_cdf(LEVEL / 2)
    return 2 * normal.cdf(line - 1 / 3) < p_value < 2 * normal.cdf(line + 1 / 3)


def gap_table(words: Wording, rows: Sequence[TableGap], first: str, whole: str) -> Table:
    """If it is cut short, the gaps that were found stay, and then the largest groups."""
    total = words.total_heading
    header = [first, "unexplained (95%)", "size", "actual", "expected", "raw gap", total, "p"]
    cells = [
        [
            f"{group_name(row.within)}: {row.name}" if row.within else row.name,
            words.with_span(row.unexplained),
            f"{row.size:,.0f}",
            words.level(row.observed),
            words.level(row.expected),
            words.number(row.gap.value, "+"),
            words.summed(row.people, "+"),
            "" if math.isnan(row.p_adjusted) else p_text(row.p_adjusted)[2:].removeprefix("= "),
        ]
        for row in rows
    ]
    return Table(header, cells, whole, [(not row.found, -row.size) for row in rows])


def proxy_table(words: Wording, proxies: Sequence[Proxy]) -> Table:
    rows = [[name, words.with_span(own)] for name, own in proxy_names(proxies)]
    heading = words.heading("accounts for", (own.accounts_for for own in proxies))
    return Table(["feature", heading], rows, ".proxies")


def proxy_names(proxies: Sequence[Proxy]) -> list[tuple[str, Quantity]]:
    """Group by group, the largest share first and what remains last."""
    order = {levels: at for at, levels in enumerate(dict.fromkeys(own.levels for own in proxies))}
    ranked = sorted(
        proxies,
        key=lambda own: (order[own.levels], own.feature == DIRECT, -abs(own.accounts_for.value)),
    )
    return [
        (
            f"{group_name(own.levels)}: {own.feature}" if len(order) > 1 else own.feature,
            own.accounts_for,
        )
        for own in ranked
    ]

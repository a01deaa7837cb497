"""What is done to people, in an effect or a counterfactual, and along which paths."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from causalexempt.errors import CausalExemptError
from causalexempt.scm.roles.actions import by_site, read_action
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.rules import Rule
from causalexempt.scm.values.sites import Values

#: From the values that are set, the sites that are wanted and any rules, gives some people's sites.
Run = Callable[[Values, Collection[str], Sequence[Rule]], Values]


@dataclass(frozen=True)
class Action:
    """A site follows one of the ``rules``, or has a ``series`` with a value for each person.

    ``hold`` and ``through`` are as in ``ce.effect``.
    """

    rules: Sequence[Rule]
    series: Mapping[str, pd.Series]
    hold: tuple[str, ...]
    through: tuple[str, ...]

    @classmethod
    def of(
        cls, model: Model, do: Any, hold: str | Iterable[str], through: str | Iterable[str]
    ) -> tuple[Model, Self]:
        """The model with any sites that the action needs, and the action."""
        do = by_site(model, do, "do")
        series = {name: do[name] for name in do if isinstance(do[name], pd.Series)}
        hold = model.site_names(hold, "hold")
        through = model.site_names(through, "through")
        if both := [name for name in hold if name in do or name in through]:
            raise CausalExemptError(
                f"{both[0]!r} is in hold, and in do or through too. Choose one."
            )
        if idle := [name for name in through if name in model.inputs and name not in do]:
            raise CausalExemptError(
                f"through: {idle[0]!r} is an input, which has no mechanism, so no effect can pass "
                "through it. Make it a sample site, or use ce.fit_graph."
            )
        model, rules = read_action(
            model, {name: do[name] for name in do if name not in series}, "do"
        )
        return model, cls(rules, series, hold, through)

    def setting(
        self, run: Run, before: Values, values: Values, baseline: Sequence[Rule] = ()
    ) -> tuple[Values, Sequence[Rule]]:
        """The values to set and the rules to follow, for people who have these ``values`` set.

        ``before`` has the held sites, as they are under the ``baseline``.
        """
        held = {name: before[name] for name in self.hold}
        if self.through:
            return held | run(values | held, self.through, self.rules), baseline
        return values | held, self.rules

"""Read what users give as ``do``: values, functions and distributions all become rules."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial, partialmethod
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.distributions as td

from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.scm.roles.building import with_root
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.rules import Rule
from causalexempt.scm.values.encoding import SiteColumns, broadcast_value, encode
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.precision import ROUNDING32
from causalexempt.scm.values.sites import DRAWN, Site, Values, split_by_site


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
        cls, model: Model, do: Any, hold: Iterable[str], through: Iterable[str]
    ) -> tuple[Model, Self]:
        """The model with any sites that the action needs, and the action."""
        functions_in(model, do, "do")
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
        self,
        run: Callable[..., Values],
        before: Values,
        values: Values,
        baseline: Sequence[Rule] = (),
    ) -> tuple[Values, Sequence[Rule]]:
        """The values to set and the rules to follow, for people who have these ``values`` set.

        ``run`` gives their sites, from values to set, the sites wanted and rules. ``before`` has
        the held sites, as they are under the ``baseline``.
        """
        held = {name: before[name] for name in self.hold}
        if self.through:
            return held | run(values | held, self.through, self.rules), baseline
        return values | held, self.rules


class _Labels(np.ndarray):
    """A site's labels, which compare by their ``codes``.

    Plain words would put "high" below "low", and be unequal to a code or a slip for everyone.
    """

    codes: Callable = staticmethod(np.asarray)

    def _compare(self, relation: Callable, other: Any) -> Any:
        # Another site's labels may be the same or not, whatever levels it has.
        if np.ndim(other) and relation in (operator.eq, operator.ne):
            return relation(np.asarray(self), np.asarray(other))
        return relation(self.codes(self), self.codes(other))

    __eq__ = partialmethod(_compare, operator.eq)
    __ne__ = partialmethod(_compare, operator.ne)
    __lt__ = partialmethod(_compare, operator.lt)
    __le__ = partialmethod(_compare, operator.le)
    __gt__ = partialmethod(_compare, operator.gt)
    __ge__ = partialmethod(_compare, operator.ge)


@dataclass(frozen=True)
class SiteFunction:
    """A user's function of some ``columns``, given for ``site``. Errors call it ``label``."""

    site: Site
    columns: SiteColumns
    function: Callable[..., Any]
    label: str

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.columns.sites)

    def __call__(self, values: Values) -> np.ndarray:
        """What it returns for these people, ``(..., component)``."""
        shape = np.broadcast_shapes(*(value.shape[:-1] for value in values.values()))
        shown = []
        for name, site in self.columns.sites.items():
            rows = np.broadcast_to(values[name], (*shape, site.size)).reshape(-1, site.size)
            table = np.column_stack([self.columns.decoded(site, column) for column in rows.T])
            cells: Any = table[:, 0] if site.size == 1 else table
            if cells.dtype == object:
                cells = cells.view(_Labels)
                cells.codes = partial(encode, site, levels=self.columns.levels)
            shown.append(cells)
        try:
            result = np.asarray(self.function(*shown))
        except Exception as error:
            raise InvalidWorldError(
                f"{self.label} raised {type(error).__name__}: {error}. It gets NumPy arrays, with "
                "a value for each person."
            ) from error
        if result.shape[:1] not in ((), (len(rows),)):
            raise InvalidWorldError(
                f"{self.label} gives the shape {result.shape} for {len(rows):,} people."
            )
        return np.broadcast_to(result, (len(rows), *result.shape[1:])).reshape(*shape, -1)

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """The site's values, from those that it reads, side by side.

        The people with the least and the most are run again alone, which a mean or a rank changes.
        """
        result = self(split_by_site(self.columns.sites, rows))
        try:
            numbers = encode(self.site, result, self.columns.levels)
        except CausalExemptError as error:
            raise InvalidWorldError(f"{self.label} does not suit its site. {error}") from None
        if numbers.shape[-1] != self.site.size or np.isnan(numbers).any():
            raise InvalidWorldError(
                f"{self.label} must give each person {self.site.size} value(s), and none may be "
                "missing."
            )
        for place in (numbers.argmin(), numbers.argmax()) if rows.size > rows.shape[-1] else ():
            person = np.unravel_index(place, numbers.shape)[:-1]
            if not np.allclose(
                self.numbers(rows[person]), numbers[person], atol=ROUNDING32 * abs(numbers).max()
            ):
                raise CausalExemptError(
                    f"{self.label} gives a person another value when they are alone, as a mean, a "
                    "rank or a random number would. Make it a function of their own sites."
                )
        return numbers.astype(float)


def read_action(model: Model, do: Any, argument: str) -> tuple[Model, list[Rule]]:
    """The model with a new site for each distribution to be drawn at, and each site's rule."""
    functions = functions_in(model, do, argument)
    rules = []
    for name, value in do.items():
        site = model.sites[name]
        if isinstance(value, td.Distribution):
            drawn = unused_name(DRAWN + name, model.sites)
            model = with_root(model, drawn, td.Independent(value, len(value.batch_shape)))
            label = f"{argument}: the distribution for {name!r}"
            functions[name] = SiteFunction(site, model.columns.only([drawn]), np.asarray, label)
        if name in functions:
            rules.append(Rule(name, functions[name].reads, functions[name].numbers))
        else:
            numbers = torch.tensor(
                broadcast_value(name, encode(site, value, model.levels), site.shape)
            )
            rules.append(Rule(name, (), numbers.flatten().clone))
    return model, rules


def functions_in(model: Model, values: Any, argument: str) -> dict[str, SiteFunction]:
    """Those among the values of an argument, which must be a dict by site."""
    if not isinstance(values, Mapping):
        raise CausalExemptError(
            f'{argument} takes a dict of sites and values, such as {{"sex": 1}}.'
        )
    model.site_names(list(values), argument)
    return {
        name: _function(model, name, values[name], argument)
        for name in values
        if callable(values[name]) and not isinstance(values[name], td.Distribution)
    }


def _function(model: Model, name: str, function: Any, argument: str) -> SiteFunction:
    """Each argument gets the site of its own name, and a lone one that names none gets ``name``."""
    reads = []
    # Some built-in functions have no signature.
    with suppress(TypeError, ValueError):
        reads = [
            parameter.name
            for parameter in signature(function).parameters.values()
            if parameter.default is parameter.empty
            and parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        ]
    spelt = {re.sub(r"\W", "_", site): site for site in model.sites}
    reads = [word if word in model.sites else spelt.get(word, word) for word in reads]
    if not reads or (len(reads) == 1 and not _names_another(model, reads[0], name)):
        reads = [name]
    columns = model.columns.only(model.site_names(reads, f"{argument}[{name!r}]"))
    return SiteFunction(
        model.sites[name], columns, function, f"{argument}: the function for {name!r}"
    )


def _names_another(model: Model, word: str, site: str) -> bool:
    """Whether it is a site, a parameter or an outcome, or is like one of those and not ``site``."""
    names = [*model.structure.mechanisms, *model.outcome_columns]
    # One slip in four letters is just within this cutoff, and "x" is not like "x1".
    alike = get_close_matches(word.lower(), map(str.lower, names), len(names), 0.75)
    return word in names or (bool(alike) and site.lower() not in alike)

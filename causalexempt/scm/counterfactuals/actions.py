"""Interventions that are functions of a person's factual values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.columns import encode
from causalexempt.scm.values.sites import Values


class Rule:
    """A user's function of a person's factual values, given for the site ``name``.

    Each argument gets the site of its own name. A single argument that is not named like a site
    gets the site ``name``.
    """

    def __init__(
        self, model: Model, name: str, function: Callable[..., Any], argument: str
    ) -> None:
        self.name, self.function, self.argument = name, function, argument
        try:
            listed = inspect.signature(function).parameters.values()
            needed = [
                own.name
                for own in listed
                if own.default is own.empty and own.kind == own.POSITIONAL_OR_KEYWORD
            ]
        except (TypeError, ValueError):
            needed = []
        self.reads = needed if len(needed) > 1 or set(needed) & model.sites.keys() else [name]
        check_known(self.reads, list(model.sites), kind="site", argument=f"{argument}[{name!r}]")

    def __call__(self, model: Model, factual: Values) -> np.ndarray:
        """Its result, with the leading axes of ``factual``."""
        shape = np.broadcast_shapes(*(own.shape[:-1] for own in factual.values()))
        shown = [
            self._shown(
                model, name, np.broadcast_to(factual[name], (*shape, factual[name].shape[-1]))
            )
            for name in self.reads
        ]
        try:
            found = np.asarray(self.function(*shown))
            found = np.broadcast_to(found, (len(shown[0]), *found.shape[1:]))
        except Exception as error:
            raise CausalExemptError(
                f"{self.argument}: the function for {self.name!r} raised {type(error).__name__}: "
                f"{error}. It gets NumPy arrays, with a value for each person."
            ) from error
        return found.reshape(*shape, -1)

    def value(self, model: Model, factual: Values) -> np.ndarray:
        """Its result as values of its site."""
        site, found = model.sites[self.name], self(model, factual)
        if (
            found.shape[-1] != site.size
            or np.isnan(numbers := encode(site, found, model.levels)).any()
        ):
            raise CausalExemptError(
                f"{self.argument}: the function for {self.name!r} must give each person "
                f"{site.size} value(s), and none may be missing."
            )
        return numbers

    @staticmethod
    def _shown(model: Model, name: str, values: np.ndarray) -> np.ndarray:
        table = model.columns.frame({name: values.reshape(-1, values.shape[-1])}).to_numpy()
        return table[:, 0] if table.shape[1] == 1 else table


def rules_in(model: Model, do: Mapping[str, Any], argument: str) -> dict[str, Rule]:
    if not isinstance(do, Mapping):
        raise CausalExemptError(
            f'{argument} takes a dict of sites and values, such as {{"sex": 1}}.'
        )
    check_known(do, list(model.sites), kind="site", argument=argument)
    return {name: Rule(model, name, own, argument) for name, own in do.items() if callable(own)}


def applied(model: Model, rules: Mapping[str, Rule], factual: Values) -> Values:
    return {name: rule.value(model, factual) for name, rule in rules.items()}


def read_by(rules: Mapping[str, Rule]) -> list[str]:
    return list(dict.fromkeys(name for rule in rules.values() for name in rule.reads))

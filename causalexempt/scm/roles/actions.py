"""Read what users give as ``do``: values, functions and distributions all become rules."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.distributions as td

from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.scm.roles.building import with_root
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.rules import Rule
from causalexempt.scm.values.encoding import encode_one
from causalexempt.scm.values.sites import DRAWN


def read_action(model: Model, do: Any, argument: str) -> tuple[Model, list[Rule]]:
    """The model with a new site for each distribution to be drawn at, and each site's rule."""
    rules = []
    for name, value in by_site(model, do, argument).items():
        constant = Rule(model.sites[name], model.columns.only(()), np.asarray, "")
        if isinstance(value, td.Distribution):
            drawn = unused_name(DRAWN + name, model.sites)
            model = with_root(model, drawn, td.Independent(value, len(value.batch_shape)))
            label = f"{argument}: the distribution for {name!r}"
            rules.append(replace(constant, reads=model.columns.only([drawn]), label=label))
        elif callable(value):
            rules.append(read_function(model, name, value, argument))
        else:
            numbers = torch.tensor(encode_one(constant.site, value, model.levels))
            rules.append(replace(constant, function=numbers.flatten().clone))
    return model, rules


def by_site(model: Model, values: Any, argument: str) -> Mapping[str, Any]:
    """Check that this argument is a dict by site."""
    if not isinstance(values, Mapping):
        raise CausalExemptError(
            f'{argument} takes a dict of sites and values, such as {{"sex": 1}}.'
        )
    model.site_names(list(values), argument)
    return values


def read_function(model: Model, name: str, function: Any, argument: str) -> Rule:
    """Each argument gets the site of its own name, and a lone one that names none gets ``name``."""
    reads = [name]
    # Some built-in functions have no signature.
    with suppress(TypeError, ValueError):
        needed = [
            parameter.name
            for parameter in inspect.signature(function).parameters.values()
            if parameter.default is parameter.empty
            and parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        ]
        # Whoever names a parameter or the prediction does not mean the site's own value.
        if len(needed) > 1 or {*model.structure.mechanisms, model.output}.intersection(needed):
            reads = needed
    columns = model.columns.only(model.site_names(reads, f"{argument}[{name!r}]"))
    return Rule(model.sites[name], columns, function, f"{argument}: the function for {name!r}")

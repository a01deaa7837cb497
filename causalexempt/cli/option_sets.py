"""Options that several subcommands take together. Typer itself needs each in the signature."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, isclass, signature
from typing import Any


class OptionSet:
    """The base of a dataclass whose fields are options."""


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with each argument that is an ``OptionSet`` replaced by its fields."""
    sets, flat = {}, list[Parameter]()
    for name, own in signature(command, eval_str=True).parameters.items():
        if isclass(own.annotation) and issubclass(own.annotation, OptionSet):
            sets[name] = own.annotation
            flat += signature(own.annotation).parameters.values()
        else:
            flat.append(own)

    @wraps(command)
    def run(**given: Any) -> None:
        for name, kind in sets.items():
            given[name] = kind(**{field: given.pop(field) for field in signature(kind).parameters})
        command(**given)

    keywords = [own.replace(kind=Parameter.KEYWORD_ONLY) for own in flat]
    run.__signature__ = signature(command).replace(parameters=keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {own.name: own.annotation for own in flat}
    return run

"""A command's arguments from a TOML file, and the command line that does without it."""

import json
import shlex
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import typer

from causalexempt.errors import CausalExemptError, as_list, check_known

_running: ContextVar[Any] = ContextVar("command")


def read_config(context: typer.Context, path: Path | None) -> None:
    """Its keys are the flags and the arguments. What is typed takes the place of what it says."""
    _running.set(context)
    if path is None:
        return
    try:
        settings = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CausalExemptError(f"--config: cannot read {str(path)!r} as TOML: {error}") from None
    parameters = {one.opts[0].lstrip("-"): one for one in context.command.params}
    del parameters["config"]
    context.default_map = {}
    for key, value in settings.items():
        name = key.replace("_", "-")
        check_known([name], list(parameters), kind="option", argument=f"--config {path}")
        parameter = parameters[name]
        texts = list(_texts(value, parameter.metavar or ""))
        if not parameter.multiple and len(texts) != 1:
            raise CausalExemptError(f"--config: {key} takes one value, not {value!r}.")
        context.default_map[str(parameter.name)] = texts if parameter.multiple else texts[0]


def _texts(value: Any, metavar: str) -> Iterator[str]:
    """That of each use of a flag. A table has one for each ``KEY=VALUE``."""
    if isinstance(value, Mapping) and metavar == "JSON":
        yield json.dumps(value, default=str)
    elif isinstance(value, Mapping):
        yield from (f"{key}={_joined(item)}" for key, item in value.items())
    elif "," in metavar and "=" not in metavar:
        yield _joined(value)
    else:
        yield from map(str, as_list(value))


def _joined(value: Any) -> str:
    return ",".join(map(str, as_list(value)))


def command_line() -> str:
    """What is running, with the arguments of any file in place of that file."""
    context = _running.get()
    if context.default_map is None:
        return shlex.join(["causalexempt", *sys.argv[1:]])
    words = [context.command.name]
    for parameter in context.command.params:
        source = context.get_parameter_source(parameter.name)
        if parameter.name == "config" or source.name == "DEFAULT":
            continue
        flag = parameter.opts[0]
        for value in as_list(context.params[parameter.name]):
            if isinstance(value, bool):
                words += [flag] * value
            else:
                words.append(f"{flag}={value}" if flag.startswith("-") else str(value))
    return shlex.join(["causalexempt", *words])

"""How a command declares its options, and how their text is read.

A command's argument is an option, or a dataclass whose fields are options that commands share.
``Annotated[Shared, "first", "second"]`` offers only the fields that it names.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from causalexempt.cli.config import read_config
from causalexempt.errors import CausalExemptError


@dataclass(frozen=True)
class Flag:
    """Annotates an option.

    Attributes
    ----------
    parse
        Takes the text of each use of the flag, and returns the annotated type. It refuses with a
        ``ValueError`` whose words go on from "--flag takes METAVAR,".
    """

    metavar: str
    help: str
    parse: Callable[[list[str]], Any] | None = None


def name_list(help: str) -> Flag:
    return Flag("A,B", help, split_names)


def split_names(texts: list[str]) -> list[str]:
    """Read ``--flag A,B`` and ``--flag A --flag B`` alike. An empty value is no name."""
    return list(filter(None, split_header(texts)))


def split_header(texts: list[str]) -> tuple[str, ...]:
    """Here an empty name counts, since it holds a column's place."""
    return tuple(map(str.strip, ",".join(texts).split(",")))


def read_numbers(texts: list[str]) -> list[float]:
    """Those of the flag's last use."""
    try:
        return list(map(float, texts[-1].split(",")))
    except ValueError:
        raise ValueError(f"in numbers such as 0.5 or 35,40, not {texts[-1]!r}") from None


def read_pairs(texts: list[str], split: Callable[..., Any] = str.partition) -> dict[str, str]:
    """Read each ``NAME=VALUE``. By default it is split at its first equals sign."""
    pairs = {}
    for text in texts:
        name, _, value = map(str.strip, split(text, "="))
        if not (name and value):
            raise ValueError(f"not {text!r}")
        if name in pairs:
            raise ValueError(f"once for each, and names {name!r} twice")
        pairs[name] = value
    return pairs


def read_cuts(texts: list[str]) -> dict[str, list[float]]:
    pairs = read_pairs(texts, str.rpartition)
    return {name: read_numbers([cuts]) for name, cuts in pairs.items()}


def for_typer(command: Callable[..., None]) -> Callable[..., None]:
    """The command with every option in its own signature, where Typer looks for them."""

    @wraps(command)
    def run(**values: Any) -> None:
        try:
            _call(command, values)
        except (SystemExit, EOFError, BrokenPipeError) as error:
            # Typer would end with 0 or 1 for these, which a gate gives a meaning.
            raise RuntimeError("The command was cut short.") from error

    # What is required comes first in the help.
    parameters = sorted(_flattened(command), key=lambda one: one.default is not Parameter.empty)
    config = Option(
        metavar="FILE.toml", help="Read arguments from here.", is_eager=True, callback=read_config
    )
    annotation = Annotated[Path | None, config]
    parameters.append(
        Parameter("config", Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    )
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _declared(function: Any) -> Iterator[tuple[Parameter, Any, list[Any]]]:
    """Each parameter, with its type and whatever annotates that."""
    for parameter in signature(function).parameters.values():
        kind, *marks = get_args(parameter.annotation) or [parameter.annotation]
        yield parameter.replace(kind=Parameter.KEYWORD_ONLY), kind, marks


def _flattened(function: Any, offered: Collection[str] = ()) -> Iterator[Parameter]:
    for parameter, kind, marks in _declared(function):
        if offered and parameter.name not in offered:
            continue
        if is_dataclass(kind):
            yield from _flattened(kind, marks)
        elif isinstance(flag := marks[0], Flag):
            if flag.parse:
                kind = list[str] | None
            option = Option(metavar=flag.metavar, help=flag.help)
            yield parameter.replace(annotation=Annotated[kind, option])
        else:
            yield parameter


def _call(function: Any, values: Mapping[str, Any]) -> Any:
    """An option that was not used, or not offered, keeps its default."""
    arguments = {}
    for parameter, kind, marks in _declared(function):
        name = parameter.name
        if is_dataclass(kind):
            arguments[name] = _call(kind, values)
        elif values.get(name) not in (None, []):
            parse = getattr(marks[0], "parse", None)
            try:
                arguments[name] = parse(values[name]) if parse else values[name]
            except ValueError as error:
                flag = name.replace("_", "-")
                raise CausalExemptError(f"--{flag} takes {marks[0].metavar}, {error}.") from None
    return function(**arguments)

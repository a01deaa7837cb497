"""The error and the warning that users can cause, and the checks on names that raise them."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral
from pathlib import Path
from typing import Any

_LISTED = 12


class CausalExemptError(ValueError):
    """Bad input. The message names the site, column or argument, and says what to do.

    It is a ``ValueError``.
    """


class CausalExemptWarning(UserWarning):
    """The work went on, but the user should know something about it."""


class Caveat(str):
    """A note that could overturn a verdict, and so is part of it."""


class FitProblem(str):
    """A note that gives a reason to distrust a fit."""


def warn(message: str) -> None:
    """Warn from the user's own line, however deep in the package the cause was found."""
    package = str(Path(__file__).parent)
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, CausalExemptWarning, stacklevel=level)


def quoted(names: Iterable[object]) -> str:
    """List names for a message: ``'a', 'b' and 3 more``."""
    shown = [repr(name) for name in names]
    text = ", ".join(shown[:_LISTED])
    if len(shown) > _LISTED:
        text += f" and {len(shown) - _LISTED} more"
    return text


def option(name: str) -> str:
    """Name an option for a message that both the command line and Python may show."""
    return f"--{name.replace('_', '-')} ({name}=)"


def as_list(values: Any) -> list[Any]:
    """Take one value or several. Text is one, and so is an array with no axes."""
    if isinstance(values, str) or getattr(values, "ndim", 1) == 0:
        return [values]
    if isinstance(values, Iterable):
        return list(values)
    return [values]


def as_texts(values: object) -> tuple[str, ...]:
    """Take one value or several, and return each as trimmed text. Repeats stay."""
    return tuple(str(value).strip() for value in as_list(values))


def as_names(names: str | Iterable[str], argument: str) -> tuple[str, ...]:
    """Take one name or several, and return each once, in order. A column's number is its name."""
    listed = as_list(names)
    if not all(isinstance(name, str | Integral) and not isinstance(name, bool) for name in listed):
        raise CausalExemptError(f"{argument} takes a name or a list of names, not {names!r}.")
    return tuple(dict.fromkeys(map(str, listed)))


def unused_name(name: str, taken: Iterable[Any], key: Callable[[str], str] = str) -> str:
    """``name``, lengthened until its ``key`` is that of none that is taken."""
    used = {key(str(other)) for other in taken}
    while key(name) in used:
        name += "_"
    return name


def one_name(names: str | Iterable[str], argument: str) -> str:
    listed = as_names(names, argument)
    if len(listed) != 1:
        raise CausalExemptError(f"{argument} takes one column, not {names!r}.")
    return listed[0]


def check_known(
    names: Iterable[object], known: Sequence[str], *, kind: str, argument: str, advice: str = ""
) -> None:
    """Refuse the first name that is not in ``known``, and suggest the nearest that is."""
    for name in names:
        if isinstance(name, str) and name in known:
            continue
        folded = {choice.casefold(): choice for choice in known}
        message = f"{argument}: there is no {kind} {name!r}."
        for nearest in get_close_matches(str(name).casefold(), folded, n=1):
            message += f" Did you mean {folded[nearest]!r}?"
        if not known:
            raise CausalExemptError(f"{message} There is none to choose from.{advice}")
        raise CausalExemptError(f"{message} Choose from {quoted(known)}.{advice}")


def check_whole(value: int, argument: str, lowest: int = 0, highest: int = 2**63 - 1) -> int:
    """Return ``value`` as an int, if it is a whole number within the limits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= value <= highest:
        limits = f"from {lowest} to {highest:,}" if highest < 2**63 - 1 else f"of {lowest} or more"
        raise CausalExemptError(f"{argument} must be a whole number {limits}, not {value!r}.")
    return int(value)

"""The call that made a result, and the page of several results."""

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from os import PathLike
from typing import Any, ParamSpec, TypeVar

from causalexempt.errors import CausalExemptError, as_list
from causalexempt.report.document import combined
from causalexempt.results.base import Result, write_page

P = ParamSpec("P")
T = TypeVar("T")

#: Arguments that hold people's own values, which no page may show.
_PERSONAL = "people", "sensitive_features", "sample_weight", "held_out", "data", "observed"
#: A limit on the characters of one argument.
_LONGEST = 4000


def recorded(call: Callable[P, T]) -> Callable[P, T]:
    """Decorates a public call, so that its result's page can say how to repeat it."""
    signature = inspect.signature(call)
    home = "ce.edges" if call.__module__.startswith("causalexempt.edges") else "ce"

    @wraps(call)
    def run(*positional: P.args, **named: P.kwargs) -> T:
        result = call(*positional, **named)
        if not isinstance(result, Result):
            return result
        bound = signature.bind(*positional, **named)
        bound.apply_defaults()
        arguments = list(signature.parameters)[: len(bound.args)]
        for name, value in bound.kwargs.items():
            default = getattr(signature.parameters.get(name), "default", ...)
            if not (value is default and value in (None, ())):
                arguments.append(f"{name}={_written(name, value)}")
        owner = home
        if "self" in arguments:
            owner = getattr(positional[0], "call", "")
            arguments.remove("self")
        return replace(result, call=f"{owner}.{call.__name__}({', '.join(arguments)})")

    return run


def _written(name: str, value: Any) -> str:
    """As Python, or else by its name, as a table or a model is."""
    if name in _PERSONAL:
        return name
    if hasattr(value, "tolist"):
        value = value.tolist()
    text = repr(value)
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return name
    return text if len(text) <= _LONGEST else name


def write_report(
    results: Result | Iterable[Result],
    path: str | PathLike[str],
    *,
    title: str | None = None,
    author: str | None = None,
    wording: Mapping[str, str] | None = None,
    reasons: Mapping[str, str] | None = None,
) -> None:
    """Write several results as one self-contained page, which prints well and has no script.

    It opens with the finding of the first audit or pay report. Then come what was tested, what was
    found, why, whether it would stand, and what else was tried. An appendix has the method and
    every setting.

    Parameters
    ----------
    results : Result or list of Result
        Such as an audit, its sensitivity, its subgroups, a search for alternatives and a remedy.
    path : str or path
        Where to write it.
    title : str, optional
        By default, that of the result that opens it.
    author : str, optional
        It stands beside today's date.
    wording : dict, optional
        Your own words for any on the page, as in ``{"prediction > 0.85": "approved", "people with
        sex = F": "women"}``. The hashes and the settings keep the real names.
    reasons : dict, optional
        For each critical feature, why the decision may depend on it.

    Raises
    ------
    CausalExemptError
        If the file cannot be written, ``reasons`` names a feature that is not critical, or
        ``wording`` renames a bare number, "a" or "no".

    Warns
    -----
    CausalExemptWarning
        If a phrase of ``wording`` is not on the page.
    """
    results = as_list(results)
    if not results or not all(isinstance(result, Result) for result in results):
        kinds = [type(result).__name__ for result in results]
        raise CausalExemptError(f"results takes a list of results, such as audits, not {kinds}.")
    document = combined([result.document() for result in results])
    write_page(document, path, title=title, author=author, wording=wording, reasons=reasons)

"""The pieces of a text report: numbers, tables and paragraphs."""

import textwrap
from collections.abc import Iterable, Sequence
from functools import singledispatch

from causalexempt.results.base import Result

_WIDTH = 88


@singledispatch
def describe(result: Result) -> str:
    """Write a result out. Kinds of result that have more to say register their own version."""
    rows = [
        (name, number(getattr(result, name)), span(*result.interval(name)))
        for name in result._uncertainty
    ]
    return page(type(result).__name__, table(("", "value", "interval"), rows), *notes(result))


def number(value: float) -> str:
    """Six decimals, which is what the solver certifies."""
    return f"{value:.6f}"


def span(low: float, high: float) -> str:
    return f"[{number(low)}, {number(high)}]"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Align the first column left and the others right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "   ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in lines
    )


def paragraph(*sentences: str) -> str:
    return textwrap.fill(" ".join(sentences), _WIDTH, break_on_hyphens=False)


def notes(result: Result) -> list[str]:
    return [paragraph("Note:", note) for note in result.notes]


def page(*blocks: str) -> str:
    return "\n\n".join(blocks)

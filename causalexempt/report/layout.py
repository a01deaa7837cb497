"""The pieces of a text report: numbers, tables and paragraphs."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import singledispatch

from causalexempt.results.base import Result

_WIDTH = 88


@singledispatch
def describe(result: Result) -> "Page":
    """Write a result out. Kinds of result that have more to say register their own version."""
    rows = [
        (name, number(getattr(result, name)), span(*result.interval(name)))
        for name in result._uncertainty
    ]
    return Page(type(result).__name__, Table(("", "value", "interval"), rows), *notes(result))


def number(value: float) -> str:
    """Six decimals, which is what the solver certifies."""
    return f"{value:.6f}"


def span(low: float, high: float) -> str:
    return f"[{number(low)}, {number(high)}]"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


class Table(str):
    """Text with the first column aligned left and the others right. It keeps its cells for HTML."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __new__(cls, header: Sequence[str], rows: Iterable[Sequence[str]]) -> "Table":
        lines = [header, *rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = "\n".join(
            "   ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
            for line in lines
        )
        made = super().__new__(cls, text)
        made.header, made.rows = header, lines[1:]
        return made


class Page(str):
    """Blocks of text with a blank line between. It keeps them apart for HTML."""

    blocks: tuple[str, ...]

    def __new__(cls, *blocks: str) -> "Page":
        made = super().__new__(cls, "\n\n".join(blocks))
        made.blocks = blocks
        return made


@dataclass(frozen=True)
class Section:
    """Paragraphs and tables under one heading, after the ``figures`` of those names.

    None stands for all of the result's figures.
    """

    heading: str
    blocks: Sequence[str]
    figures: Sequence[str] | None = ()


def paragraph(*sentences: str) -> str:
    return textwrap.fill(" ".join(sentences), _WIDTH, break_on_hyphens=False)


def notes(result: Result) -> list[str]:
    return [paragraph("Note:", note) for note in result.notes]

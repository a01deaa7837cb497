"""What a result has to say, as data. ``text.py`` and ``html.py`` render it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import compress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Table:
    """Cells of text, with the first column naming each row.

    Attributes
    ----------
    whole
        Where a reader finds every row, such as ``".gaps"``. With it, a long table may be cut short.
    ranks
        For each row, a key by which the lowest are kept. By default the first rows are.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    whole: str = ""
    ranks: Sequence[Any] = ()

    def without_empty_columns(self) -> Table:
        filled = [any(cells) for cells in zip(*self.rows, strict=True)]
        header, *rows = (list(compress(row, filled)) for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows)

    def cut_to(self, most: int) -> list[Block]:
        """At most so many rows, in their order, and a line if any were left out."""
        if not self.whole or len(self.rows) <= most:
            return [self]
        ranks = self.ranks or range(len(self.rows))
        kept = sorted(sorted(range(len(self.rows)), key=ranks.__getitem__)[:most])
        rest = f"... {most} of {len(self.rows):,} rows; --json or {self.whole} has them all"
        return [Table(self.header, [self.rows[place] for place in kept]), rest]


#: A paragraph or a table. An empty paragraph is not shown.
Block = str | Table


@dataclass(frozen=True)
class Chart:
    """``height`` is in inches. Matplotlib is not loaded until it is drawn."""

    name: str
    caption: str
    height: float
    draw: Callable[[Axes], None]


class Part(Enum):
    """Those of a page, in the order that a reviewer asks."""

    TESTED = "What was tested"
    FOUND = "What was found"
    WHY = "Why"
    STANDS = "Whether it would stand"
    TRIED = "What else was tried"
    APPENDIX = "Appendix"


@dataclass(frozen=True)
class Section:
    """A page has it in that ``part``, and text has it in the document's own order."""

    heading: str
    blocks: Sequence[Block] = ()
    charts: Sequence[Chart] = ()
    part: Part = Part.FOUND

    def cut_to(self, most_rows: int) -> list[Block]:
        blocks: list[Block] = []
        for block in filter(None, self.blocks):
            blocks += block.cut_to(most_rows) if isinstance(block, Table) else [block]
        return blocks


def figures(*parts: Block | Chart) -> Section:
    """The section of a short report, with these paragraphs, tables and charts."""
    blocks = [part for part in parts if not isinstance(part, Chart)]
    return Section("", blocks, [part for part in parts if isinstance(part, Chart)])


@dataclass(frozen=True, kw_only=True)
class Document:
    """One result's report.

    Attributes
    ----------
    titles_text
        False if the finding is to open the text, and the title is for the page alone.
    finding
        The paragraphs that open it.
    notes, limits
        What qualifies this result, and what qualifies any result of its kind.
    critical
        The exempted features, for which a page asks the reasons.
    only_in
        For any that the opening result does not exempt, a result that does.
    hashes, calls, settings
        What a reader needs to repeat it. Only the page lists these.
    part
        Where its finding goes, on a page that another result opens.
    """

    title: str
    titles_text: bool = True
    finding: Sequence[str] = ()
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    limits: Sequence[str] = ()
    critical: Sequence[str] = ()
    only_in: Mapping[str, str] = field(default_factory=dict)
    hashes: Sequence[tuple[str, str]] = ()
    calls: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    part: Part = Part.FOUND

    def filled_sections(self, part: Part) -> list[Section]:
        return [
            one for one in self.sections if one.part is part and (any(one.blocks) or one.charts)
        ]

    @property
    def charts(self) -> list[Chart]:
        return [chart for section in self.sections for chart in section.charts]


def combined(documents: Sequence[Document]) -> Document:
    """The first of the earliest part opens it. The others' findings head their own figures."""
    first, *others = documents = sorted(documents, key=lambda one: [*Part].index(one.part))
    sections = list(first.sections)
    hashes = {digest: label for label, digest in first.hashes}
    only_in: dict[str, str] = {}
    for other in others:
        subject = other.title.partition(":")[0]
        sections.append(Section(other.title, other.finding, part=other.part))
        for section in other.sections:
            if section.part is Part.FOUND:
                section = replace(section, part=other.part)
            elif section.part is not other.part:
                section = replace(section, heading=f"{section.heading} ({subject})")
            sections.append(section)
        for label, digest in other.hashes:
            hashes.setdefault(digest, f"{label} ({subject})")
        only_in |= {name: subject for name in other.critical if name not in first.critical}
    lists: dict[str, Any] = {
        name: [*dict.fromkeys(item for one in documents for item in getattr(one, name))]
        for name in ("notes", "limits", "critical", "calls")
    }
    labelled = [(label, digest) for digest, label in hashes.items()]
    return replace(first, sections=sections, hashes=labelled, only_in=only_in, **lists)

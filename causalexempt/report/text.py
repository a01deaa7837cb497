"""A document as text for a terminal."""

import textwrap

from causalexempt.report.document import Block, Document, Table
from causalexempt.report.phrases import only_if, visible

_WIDTH = 88
_MOST_ROWS = 20


def as_text(document: Document) -> str:
    opening = only_if(document.titles_text, document.title), *document.finding
    parts = [*map(_block, filter(None, opening))]
    sections = [section for section in document.sections if any(section.blocks)]
    for section in sections:
        if len(sections) > 1 and section.heading:
            parts.append(_heading(section.heading))
        parts += map(_block, section.cut_to(_MOST_ROWS))
    if len(sections) > 1 and (document.notes or document.limits):
        parts.append(_heading("Assumptions and limits"))
    parts += (_block(f"Note: {note}") for note in document.notes)
    return "\n\n".join([*parts, *map(_block, document.limits)])


def _heading(text: str) -> str:
    return f"{visible(text)}\n{'-' * min(len(text), _WIDTH)}"


def _block(block: Block) -> str:
    if not isinstance(block, Table):
        return textwrap.fill(visible(block), _WIDTH, break_on_hyphens=False)
    lines = [list(map(visible, line)) for line in (block.header, *block.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "   ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in lines
    )

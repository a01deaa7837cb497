"""A graph from a text file: lines of ``cause -> effect``, or a table of two columns."""

import csv
import re
from itertools import pairwise
from pathlib import Path

import networkx as nx

from causalexempt.errors import CausalExemptError
from causalexempt.tables.columns import tidy

MAX_BYTES = 2**22
_ARROW = re.compile("-+>|\u2192")
# Read as part of a name, these would hide an edge that points back, or both ways.
_OTHER_ARROWS = re.compile("<-|[\u2190\u2194]")
_HEADERS = {("source", "target"), ("from", "to"), ("parent", "child"), ("cause", "effect")}


def read_graph(path: Path) -> nx.DiGraph:
    nodes, edges = read_edges(path)
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    return graph


def read_edges(path: Path) -> tuple[list[str], list[tuple[str, str]]]:
    """The nodes, and each edge as ``(cause, effect)``."""
    lines = {
        number: line
        for number, line in enumerate(_text(path).splitlines(), 1)
        if tidy(line).strip(",; ") and not tidy(line).startswith("#")
    }
    arrows = any(_ARROW.search(line) for line in lines.values())
    chains = []
    for number, line in lines.items():
        chain = _chain(line) if arrows else _pair(line)
        if not all(chain) or _OTHER_ARROWS.search(line) or not (arrows or len(chain) == 2):
            raise CausalExemptError(
                f"Line {number} of {path.name!r} is not an edge: {line.strip()[:80]!r}. Write "
                "'cause -> effect' on every line, or 'cause,effect'. Start a comment with #."
            )
        chains.append(chain)
    if chains and not arrows and tuple(name.casefold() for name in chains[0]) in _HEADERS:
        del chains[0]
    if not (edges := [edge for chain in chains for edge in pairwise(chain)]):
        raise CausalExemptError(f"{path.name!r} has no edges. Write lines of 'cause -> effect'.")
    return list(dict.fromkeys(name for chain in chains for name in chain)), edges


def _text(path: Path) -> str:
    if not path.is_file():
        raise CausalExemptError(
            f"There is no file {str(path)!r}. MODEL is a bundled name, a .py file, a file of "
            "edges, or a saved .nc file."
        )
    if path.stat().st_size > MAX_BYTES:
        raise CausalExemptError(
            f"{path.name!r} is over {MAX_BYTES:,} bytes, the limit for a file of edges. A table of "
            "people goes after --data."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CausalExemptError(f"Cannot read {path.name!r}: {error.strerror}.") from None
    except UnicodeError:
        raise CausalExemptError(
            f"{path.name!r} is not UTF-8 text. Save a file of edges as UTF-8, and end the name of "
            "a saved posterior in .nc."
        ) from None


def _chain(line: str) -> list[str]:
    return [tidy(tidy(name).strip('"')) for name in _ARROW.split(tidy(line).rstrip(",; "))]


def _pair(line: str) -> list[str]:
    delimiter = next((mark for mark in "\t;,|" if mark in line), " ")
    [fields] = csv.reader([line.strip()[:10_000]], delimiter=delimiter, skipinitialspace=True)
    names = [tidy(field) for field in fields]
    # Spreadsheets add empty columns, and networkx writes each edge's attributes.
    return names[:2] + [name for name in names[2:] if name not in ("", "{}")]

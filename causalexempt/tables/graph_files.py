"""``ce.read_graph``: a causal graph from a list of edges, or from DOT, DAGitty or GML."""

import csv
import os
import re
import warnings
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import networkx as nx

from causalexempt.atomic import as_path
from causalexempt.errors import CausalExemptError
from causalexempt.tables.columns import tidy
from causalexempt.tables.dag import check_acyclic

MAX_BYTES = 2**22

Edges = list[tuple[str, str]]

_ARROW = re.compile("-+>|\u2192")
# Read as part of a name, these would hide an edge that points back, or both ways.
_OTHER_ARROWS = re.compile("<-|[\u2190\u2194]")
_HEADERS = {("source", "target"), ("from", "to"), ("parent", "child"), ("cause", "effect")}
_QUOTED = r'"(?:[^"\\]|\\.)*"'
# A sign that stands next to an arrow, or ends the line, belongs to a name such as "loan #".
_COMMENT = re.compile(
    rf"({_QUOTED}|(?:{_ARROW.pattern}|[,;|\t])\s*#)|\s#(?!\s*(?:-+>|[,;|\t]|$)).*"
)
_PREAMBLE = r"(?:\s|(?:#|//|Creator|Version)[^\n]*+|/\*.*?\*/)*+"
_DOT = re.compile(
    rf"{_PREAMBLE}(?:strict\s+)?(?:di)?graph\b\s*(?:{_QUOTED}|\w+)?\s*\{{", re.I | re.S
)
_GML = re.compile(rf"{_PREAMBLE}graph\s*\[", re.S)
_DAGITTY = re.compile(rf"{_PREAMBLE}(?:dag|pdag|mag|pag)\b\s*\w*\s*\{{", re.S)
_DAGITTY_TOKEN = re.compile(
    rf"(?P<skip>\[(?:{_QUOTED}|[^\]\"])*\]|\w+\s*=\s*(?:{_QUOTED}|[\w.]+)|[\s;,]+)"
    rf"|(?P<arrow>[<@]?-+[>@]?)|(?P<brace>[{{}}])|(?P<name>{_QUOTED}|[\w.]+)|(?P<stray>.)"
)


def read_graph(path: str | os.PathLike[str]) -> nx.DiGraph:
    """Read a causal graph from a text file, whose format is told from its content.

    Parameters
    ----------
    path : str or path
        Lines of ``cause -> effect``, a table of two columns, Graphviz DOT, DAGitty text or GML.

    Returns
    -------
    networkx.DiGraph
        It has no cycle. ``fit_graph`` and the calls of ``ce.edges`` take it.

    Raises
    ------
    CausalExemptError
        If the file cannot be read or parsed, or the graph has no edges or has a cycle.
    """
    source = as_path(path, "graph.txt")
    text, shown = _text(source), repr(source.name)
    if opening := _DAGITTY.match(text):
        nodes, edges = _dagitty(text[opening.end() - 1 :], shown)
    else:
        reader = _dot if _DOT.match(text) else _gml if _GML.match(text) else _edge_list
        nodes, edges = reader(text, shown)
    if not edges:
        raise CausalExemptError(f"{shown} has no edges. Write lines of 'cause -> effect'.")
    graph = nx.DiGraph()
    graph.add_nodes_from(map(tidy, nodes))
    graph.add_edges_from((tidy(cause), tidy(effect)) for cause, effect in edges)
    check_acyclic(graph, shown)
    return graph


def _text(path: Path) -> str:
    if not path.is_file():
        raise CausalExemptError(f"There is no file {str(path)!r}. Check the path of the graph.")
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


def _edge_list(text: str, shown: str) -> tuple[list[str], Edges]:
    lines = {
        number: _COMMENT.sub(lambda found: found[1] or "", line)
        for number, line in enumerate(text.splitlines(), 1)
        if tidy(line).strip(",; ") and not tidy(line).startswith("#")
    }
    arrows = any(_ARROW.search(line) for line in lines.values())
    chains = []
    for number, line in lines.items():
        chain = _chain(line) if arrows else _pair(line)
        if not all(chain) or _OTHER_ARROWS.search(line) or not (arrows or len(chain) == 2):
            raise CausalExemptError(
                f"Line {number} of {shown} is not an edge: {line.strip()[:80]!r}. Write "
                "'cause -> effect' on every line, or 'cause,effect'. Start a comment with #."
            )
        chains.append(chain)
    if chains and not arrows and tuple(name.casefold() for name in chains[0]) in _HEADERS:
        del chains[0]
    edges = [edge for chain in chains for edge in pairwise(chain)]
    return [name for chain in chains for name in chain], edges


def _chain(line: str) -> list[str]:
    return [tidy(tidy(name).strip('"')) for name in _ARROW.split(tidy(line).rstrip(",; "))]


def _pair(line: str) -> list[str]:
    delimiter = next((mark for mark in "\t;,|" if mark in line), " ")
    [fields] = csv.reader([line.strip()[:10_000]], delimiter=delimiter, skipinitialspace=True)
    names = [tidy(field) for field in fields]
    # Spreadsheets add empty columns, and networkx writes each edge's attributes.
    return names[:2] + [name for name in names[2:] if name not in ("", "{}")]


def _gml(text: str, shown: str) -> tuple[list[str], Edges]:
    try:
        graph = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, TypeError, AttributeError, RecursionError) as error:
        raise CausalExemptError(f"Cannot read {shown} as GML: {error}.") from None
    if not graph.is_directed():
        raise CausalExemptError(f"{shown} does not say what causes what. Add 'directed 1' to it.")
    # igraph writes a name where networkx and yEd write a label.
    names = {n: str(own.get("label", own.get("name", n))) for n, own in graph.nodes(data=True)}
    if len(set(names.values())) < len(names):
        raise CausalExemptError(f"{shown} has two nodes of one label. Give each column one node.")
    return list(names.values()), [(names[cause], names[effect]) for cause, effect in graph.edges()]


def _dot(text: str, shown: str) -> tuple[list[str], Edges]:
    import pydot
    from pyparsing import ParseBaseException

    try:
        # Pydot's own entry point prints a parse error, and takes a file that is only partly DOT.
        with warnings.catch_warnings(action="ignore"):
            from pydot.dot_parser import GraphParser

            graph = GraphParser.parser.parse_string(text, parse_all=True)[0]
    except (ParseBaseException, RecursionError) as error:
        where = f" near line {error.lineno}" if isinstance(error, ParseBaseException) else ""
        raise CausalExemptError(
            f"Cannot read {shown} as DOT{where}. Close each brace, and put a name that has a space "
            "or a hyphen in quotation marks."
        ) from None
    if graph.get_type() != "digraph":
        raise CausalExemptError(f"{shown} does not say what causes what. Make it a digraph.")
    edges: Edges = []

    def nodes_of(part: Any) -> Iterator[str]:
        """The nodes of a name or a subgraph. Its edges are gathered on the way."""
        if isinstance(part, str):
            yield _unquoted(re.sub(rf"({_QUOTED})|:.*", lambda found: found[1] or "", part))
            return
        own = part if isinstance(part, pydot.Graph) else pydot.Subgraph(obj_dict=part)
        for node in own.get_nodes():
            if node.get_name() not in ("node", "edge", "graph"):
                yield from nodes_of(node.get_name())
        for edge in own.get_edges():
            ends = list(nodes_of(edge.get_source())), list(nodes_of(edge.get_destination()))
            if (way := _unquoted(edge.get("dir") or "forward")) != "forward":
                raise _no_direction(shown, ends[0][0], f"-> [dir={way}]", ends[1][0])
            edges.extend(product(*ends))
            yield from (*ends[0], *ends[1])
        for inner in own.get_subgraphs():
            yield from nodes_of(inner)

    return list(nodes_of(graph)), edges


def _dagitty(text: str, shown: str) -> tuple[list[str], Edges]:
    """DAGitty looks like DOT, but has arrows that DOT's parsers refuse, such as ``<-``."""
    tokens = (found for found in _DAGITTY_TOKEN.finditer(text) if found.lastgroup != "skip")
    edges: Edges = []
    # For each brace that is open: its nodes so far, the last of them, and an arrow from those.
    scopes: list[tuple[list[str], list[str], str]] = [([], [], "")]
    for token in tokens:
        (nodes, last, arrow), found = scopes[-1], token[0]
        if found == "{":
            scopes.append(([], [], ""))
        elif token.lastgroup == "arrow" and last and not arrow:
            scopes[-1] = nodes, last, found
        elif token.lastgroup == "name" or (found == "}" and len(scopes) > 1 and not arrow):
            new = scopes.pop()[0] if found == "}" else [_unquoted(found)]
            nodes, last, arrow = scopes[-1]
            if arrow not in ("", "->", "<-"):
                raise _no_direction(shown, last[0], arrow, "".join(new[:1]))
            edges += product(last, new) if arrow == "->" else product(new, last) if arrow else ()
            scopes[-1] = [*nodes, *new], new, ""
        else:
            near = tidy(text[max(token.start() - 20, 0) : token.end() + 20])
            raise CausalExemptError(f"Cannot read {shown} as DAGitty text, near {near!r}.")
    if len(scopes) > 1:
        raise CausalExemptError(f"{shown} has a brace that is not closed.")
    return scopes[0][0], edges


def _unquoted(name: str) -> str:
    return name[1:-1].replace('\\"', '"') if name.startswith('"') else name


def _no_direction(shown: str, first: str, arrow: str, second: str) -> CausalExemptError:
    return CausalExemptError(
        f"{shown} has {first!r} {arrow} {second!r}, which is not an arrow from a cause to its "
        "effect. Give it one direction. For a hidden common cause, write a Pyro program."
    )

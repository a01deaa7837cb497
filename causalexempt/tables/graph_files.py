"""``ce.read_graph``: a causal graph from a list of edges, or from DOT, DAGitty or GML."""

import csv
import os
import re
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import networkx as nx

from causalexempt.atomic import as_path
from causalexempt.errors import CausalExemptError
from causalexempt.tables.columns import tidy
from causalexempt.tables.dag import check_acyclic

MAX_BYTES = 2**22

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

    Notes
    -----
    In a list of edges, ``#`` starts a comment. Two columns have no header, or one such as
    ``source,target``. DOT's nodes go by their names, and GML's by their labels. DAGitty's marks,
    such as ``[exposure]``, are ignored, and an edge such as ``<->`` is refused.
    """
    source = as_path(path, "graph.txt")
    text = _text(source)
    shown = repr(source.name)
    graph = nx.DiGraph()
    if opening := _DAGITTY.match(text):
        _add_dagitty(graph, text[opening.end() - 1 :], shown)
    elif _DOT.match(text):
        _add_dot(graph, _parsed_dot(text, shown), shown)
    elif _GML.match(text):
        _add_gml(graph, text, shown)
    else:
        _add_lines(graph, text, shown)
    if not graph.edges:
        raise CausalExemptError(f"{shown} has no edges. Write lines of 'cause -> effect'.")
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


def _add_lines(graph: nx.DiGraph, text: str, shown: str) -> None:
    lines = {
        number: _COMMENT.sub(r"\1", line)
        for number, line in enumerate(text.splitlines(), 1)
        if tidy(line).strip(",; ") and not tidy(line).startswith("#")
    }
    arrows = any(map(_ARROW.search, lines.values()))
    for number, line in lines.items():
        chain = _chain(line) if arrows else _pair(line)
        if not all(chain) or _OTHER_ARROWS.search(line) or not (arrows or len(chain) == 2):
            raise CausalExemptError(
                f"Line {number} of {shown} is not an edge: {line.strip()[:80]!r}. Write "
                "'cause -> effect' on every line, or 'cause,effect'. Start a comment with #."
            )
        is_first = number == next(iter(lines))
        if arrows or not is_first or tuple(map(str.casefold, chain)) not in _HEADERS:
            nx.add_path(graph, chain)


def _chain(line: str) -> list[str]:
    return [tidy(tidy(name).strip('"')) for name in _ARROW.split(tidy(line).rstrip(",; "))]


def _pair(line: str) -> list[str]:
    delimiter = next((mark for mark in "\t;,|" if mark in line), " ")
    [fields] = csv.reader([line.strip()[:10_000]], delimiter=delimiter, skipinitialspace=True)
    names = [tidy(field) for field in fields]
    # Spreadsheets add empty columns, and networkx writes each edge's attributes.
    return names[:2] + [name for name in names[2:] if name not in ("", "{}")]


def _add_gml(graph: nx.DiGraph, text: str, shown: str) -> None:
    try:
        parsed = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, TypeError, AttributeError, RecursionError) as error:
        raise CausalExemptError(f"Cannot read {shown} as GML: {error}.") from None
    if not parsed.is_directed():
        raise CausalExemptError(f"{shown} does not say what causes what. Add 'directed 1' to it.")
    # igraph writes a name where networkx and yEd write a label.
    names = {
        node: tidy(str(attributes.get("label", attributes.get("name", node))))
        for node, attributes in parsed.nodes(data=True)
    }
    if len(set(names.values())) < len(names):
        raise CausalExemptError(f"{shown} has two nodes of one label. Give each column one node.")
    graph.update(nx.relabel_nodes(parsed, names).edges(), names.values())


def _parsed_dot(text: str, shown: str) -> Any:
    from pyparsing import ParseBaseException

    try:
        # Pydot's own entry point prints a parse error, and takes a file that is only partly DOT.
        with warnings.catch_warnings(action="ignore"):
            from pydot.dot_parser import GraphParser

            parsed = GraphParser.parser.parse_string(text, parse_all=True)[0]
    except (ParseBaseException, RecursionError) as error:
        where = f" near line {error.lineno}" if isinstance(error, ParseBaseException) else ""
        raise CausalExemptError(
            f"Cannot read {shown} as DOT{where}. Close each brace, and put a name that has a space "
            "or a hyphen in quotation marks."
        ) from None
    if parsed.get_type() != "digraph":
        raise CausalExemptError(f"{shown} does not say what causes what. Make it a digraph.")
    return parsed


def _add_dot(graph: nx.DiGraph, part: Any, shown: str) -> list[str]:
    """Add a name, or all that a subgraph holds. Returns the nodes of that part."""
    import pydot

    if isinstance(part, str):
        # What follows a colon is a port: the side of the node at which an edge is drawn.
        name = _unquoted(re.sub(rf"({_QUOTED})|:.*", r"\1", part))
        graph.add_node(name)
        return [name]
    if not isinstance(part, pydot.Graph):
        part = pydot.Subgraph(obj_dict=part)
    nodes = []
    for node in part.get_nodes():
        if node.get_name() not in ("node", "edge", "graph"):
            nodes += _add_dot(graph, node.get_name(), shown)
    for edge in part.get_edges():
        causes = _add_dot(graph, edge.get_source(), shown)
        effects = _add_dot(graph, edge.get_destination(), shown)
        direction = _unquoted(edge.get("dir") or "forward")
        if direction != "forward":
            raise _no_direction(shown, causes[0], f"-> [dir={direction}]", effects[0])
        graph.add_edges_from(product(causes, effects))
        nodes += causes + effects
    for subgraph in part.get_subgraphs():
        nodes += _add_dot(graph, subgraph, shown)
    return nodes


def _add_dagitty(graph: nx.DiGraph, text: str, shown: str) -> None:
    """DAGitty looks like DOT, but has arrows that DOT's parsers refuse, such as ``<-``."""
    # For each brace that is open: its nodes so far, the last of them, and an arrow from those.
    scopes: list[tuple[list[str], list[str], str]] = [([], [], "")]
    for token in _DAGITTY_TOKEN.finditer(text):
        nodes, last, arrow = scopes[-1]
        closes = token[0] == "}" and len(scopes) > 1 and not arrow
        if token[0] == "{":
            scopes.append(([], [], ""))
        elif token.lastgroup == "arrow" and last and not arrow:
            scopes[-1] = nodes, last, token[0]
        elif token.lastgroup == "name" or closes:
            new = scopes.pop()[0] if closes else [_unquoted(token[0])]
            nodes, last, arrow = scopes[-1]
            graph.add_nodes_from(new)
            if arrow == "->":
                graph.add_edges_from(product(last, new))
            elif arrow == "<-":
                graph.add_edges_from(product(new, last))
            elif arrow:
                raise _no_direction(shown, last[0], arrow, "".join(new[:1]))
            scopes[-1] = nodes + new, new, ""
        elif token.lastgroup != "skip":
            near = tidy(text[max(token.start() - 20, 0) : token.end() + 20])
            raise CausalExemptError(f"Cannot read {shown} as DAGitty text, near {near!r}.")
    if len(scopes) > 1:
        raise CausalExemptError(f"{shown} has a brace that is not closed.")


def _unquoted(name: str) -> str:
    if name.startswith('"'):
        name = name[1:-1].replace('\\"', '"')
    return tidy(name)


def _no_direction(shown: str, first: str, arrow: str, second: str) -> CausalExemptError:
    return CausalExemptError(
        f"{shown} has {first!r} {arrow} {second!r}, which is not an arrow from a cause to its "
        "effect. Give it one direction. For a hidden common cause, write a Pyro program."
    )

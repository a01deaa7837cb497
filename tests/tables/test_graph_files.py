import networkx as nx
import pytest

import causalexempt as ce


def read_edges(path):
    graph = ce.read_graph(path)
    return list(graph), list(graph.edges)


EDGES = [("sex", "hours per-week"), ("hours per-week", "pay")]


@pytest.mark.parametrize(
    "text",
    [
        "sex -> hours per-week\nhours per-week -> pay\n",
        "\ufeff# Pay\r\n\r\nsex->hours per-week \u2192 pay",
        '"sex" --> "hours per-week";\n  hours\u00a0per-week -> pay;\n',
        "Source,Target\nsex, hours per-week\n,\nhours per-week,pay,\n",
        'sex;"hours per-week"\n"hours per-week";pay\n',
        "sex\thours per-week\nhours per-week\tpay\n",
        'sex  "hours per-week"\n"hours per-week" pay\n',
        "sex -> hours per-week  # why\nhours per-week -> pay #a -> b",
        '// DOT\nstrict digraph "Pay" {\n rankdir=LR; node [shape=box]\n sex [color=red];\n'
        ' sex:e -> "hours per-week" [label="a -> b"]\n subgraph c { "hours per-week" -> {pay} } }',
        'dag {\nbb="0,0,1,1"\nsex [exposure,pos="0,1"]\n"hours per-week" <- sex\n'
        '"hours per-week" -> { pay } [pos="1,1"]\n}',
        'dag{sex->"hours per-week"->pay}',
        "\n".join(nx.generate_gml(nx.DiGraph(EDGES))),
    ],
)
def test_each_way_to_write_edges_gives_the_same_graph(tmp_path, text):
    (tmp_path / "g.txt").write_bytes(text.encode())
    assert read_edges(tmp_path / "g.txt") == (["sex", "hours per-week", "pay"], EDGES)


def test_what_networkx_writes_is_read(tmp_path):
    nx.write_edgelist(nx.DiGraph([("a", "b"), ("b", "c")]), tmp_path / "g")
    assert read_edges(tmp_path / "g")[1] == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize("opening", ["digraph", "dag"])
def test_an_arrow_to_a_set_is_an_edge_to_each(tmp_path, opening):
    (tmp_path / "g").write_text(opening + " { {a b} -> {c d} -> e }")
    assert {*map("".join, read_edges(tmp_path / "g")[1])} == {"ac", "ad", "bc", "bd", "ce", "de"}


def test_a_number_sign_may_be_part_of_a_name(tmp_path):
    (tmp_path / "g").write_text('loan # -> # of kids -> "a # b" -> acct #')
    assert read_edges(tmp_path / "g")[0] == ["loan #", "# of kids", "a # b", "acct #"]


def test_a_name_alone_among_arrows_is_a_node(tmp_path):
    (tmp_path / "g").write_text("race\nsex -> pay")
    assert read_edges(tmp_path / "g") == (["race", "sex", "pay"], [("sex", "pay")])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a -> b\nb <-> c", "Line 2 of 'g' is not an edge"),
        (b"a <- b", "Line 1"),
        (b"a -> b\nb ->", "Line 2"),
        (b"a,b\n\nb,c,d", "Line 3"),
        (b"a -> b\nb -> c -> a", "'g' has a cycle: 'a' -> 'b' -> 'c' -> 'a'"),
        (b"dag { a <-> b }", "'a' <-> 'b'.*hidden common cause"),
        (b"dag { a -> }", "as DAGitty text"),
        (b"dag { a -> b", "not closed"),
        (b"digraph { a -> b [dir=both] }", "not an arrow from a cause"),
        (b"graph { a -- b }", "Make it a digraph"),
        (b"digraph { a -> b", "as DOT"),
        (b"graph [ node [ id 0 ] ]", "directed 1"),
        (b"graph [ directed 1 edge [ source 0 target 1 ] ]", "as GML"),
        (b"from,to\n", "no edges"),
        ("a -> b".encode("utf-16"), "not UTF-8"),
        pytest.param(b"a,b\n" * 2**21, "goes after --data", id="large"),
    ],
)
def test_anything_else_is_refused_with_its_line(tmp_path, content, cause):
    (tmp_path / "g").write_bytes(content)
    with pytest.raises(ce.CausalExemptError, match=cause):
        read_edges(tmp_path / "g")

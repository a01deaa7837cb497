import networkx as nx
import pytest

import causalexempt as ce
from causalexempt.tables.edges import read_edges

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
    ],
)
def test_each_way_to_write_edges_gives_the_same_graph(tmp_path, text):
    (tmp_path / "g.txt").write_bytes(text.encode())
    assert read_edges(tmp_path / "g.txt") == (["sex", "hours per-week", "pay"], EDGES)


def test_what_networkx_writes_is_read(tmp_path):
    nx.write_edgelist(nx.DiGraph([("a", "b"), ("b", "c")]), tmp_path / "g")
    assert read_edges(tmp_path / "g")[1] == [("a", "b"), ("b", "c")]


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
        (b"from,to\n", "no edges"),
        ("a -> b".encode("utf-16"), "not UTF-8"),
        pytest.param(b"a,b\n" * 2**21, "goes after --data", id="large"),
    ],
)
def test_anything_else_is_refused_with_its_line(tmp_path, content, cause):
    (tmp_path / "g").write_bytes(content)
    with pytest.raises(ce.CausalExemptError, match=cause):
        read_edges(tmp_path / "g")

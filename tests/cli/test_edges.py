import json

import pytest


def test_the_bundled_model(run):
    code, out, _ = run("edges", "bail", "--group", "R=0", "--outcome", "J=1", "--json")
    assert code == 0
    assert json.loads(out)["cumulative"] == pytest.approx(0.147796, abs=1e-6)
    code, _, error = run("edges", "bail", "--group", "R=7", "--outcome", "J=1")
    assert (code, error) == (2, "Error: group: 'R' has no level '7'. Its levels are 0, 1, 2.\n")


@pytest.mark.filterwarnings("default::causalexempt.CausalExemptWarning")
def test_flags_for_a_table_are_pointed_out_where_there_is_none(run):
    code, _, error = run("edges", "bail", "--group", "R=0", "--outcome", "J=1", "--counts", "n")
    assert code == 0
    assert "are for --data, and have no effect" in error


def test_a_file_of_edges_with_a_table_and_a_page(run, tmp_path):
    graph, table, page = (tmp_path / name for name in ("edges.txt", "people.csv", "page.html"))
    graph.write_text("<b>$x$ -> income\n")
    table.write_text("<b>$x$;income;n\nF;<=50K;90\nF;>50K;10\nM;<=50K;70\nM;>50K;30\n")
    asked = ["--group", "<b>$x$=F", "--outcome", "income=<=50K", "--counts", "n", "--html", page]
    code, out, _ = run("edges", graph, "--data", table, *asked)
    assert code == 0
    assert "by +10.00 percentage points" in " ".join(out.split())
    assert "Cutting &lt;b&gt;$x$ -&gt; income helps most" in page.read_text()
    assert "needs --data" in run("edges", graph, *asked)[2]

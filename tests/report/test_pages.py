"""Pages and figures: self-contained, in order, and with users' text as typed."""

import base64
import html
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from matplotlib import pyplot

import causalexempt as ce
from causalexempt.report.document import Chart, Document, Section
from causalexempt.report.html import as_page
from tests import fitted_models

ODD = ["<script>", "$x$", "[red]", 'a"b']


@pytest.fixture(scope="module")
def odd_table():
    rows = [("$x$", "[red]", 0, 90), ("$x$", "_no", 1, 10), ("<script>", "_no", 0, 80)]
    frame = pd.DataFrame([*rows, ("<script>", "[red]", 1, 20)], columns=[*ODD[:2], ODD[3], "n"])
    return ce.audit_data(
        frame, protected=ODD[0], output=ODD[1], critical=ODD[3], counts="n", favourable="[red]"
    )


@pytest.fixture(scope="module")
def odd_model():
    def program():
        z, u = (pyro.sample(name, dist.Bernoulli(0.5)) for name in ODD[:2])
        pyro.deterministic(ODD[3], pyro.deterministic(ODD[2], z + u) + z)

    return ce.SCM(program, protected=ODD[0], output=ODD[3])


def words(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page))


def drawn_text(page):
    images = [base64.b64decode(image) for image in re.findall(r'base64,([^"]*)"', page)]
    return [node.text for image in images for node in ElementTree.fromstring(image).iter()]


def test_the_page_of_a_table(odd_table, tmp_path):
    odd_table.to_html(tmp_path / "page.html", reasons={ODD[3]: "It is <b>needed</b>."})
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not re.search(r"<script|<b>|<link|(src|href)=\"(?!data:)", page)
    order = [odd_table.verdict, "It is <b>needed</b>.", odd_table.fingerprint, "Theorem 3"]
    places = [words(page).index(part) for part in [*order, "The figures in bits"]]
    assert places == sorted(places)
    assert all(name in words(page) and name in repr(odd_table) for name in ODD)
    assert {"$x$", "<script>", "share selected ([red])"} <= set(drawn_text(page))


def test_the_page_of_a_model_draws_its_graph(odd_model):
    result = ce.audit(odd_model, critical=ODD[2])
    page = result.to_html()
    assert set(ODD) <= set(drawn_text(page))
    assert "No reason was stated" in page
    assert page == result.to_html()


def test_the_region_is_the_roc_region_of_the_feature(odd_table):
    figure = odd_table.plot("region")
    [axes] = figure.get_axes()
    corners = {tuple(corner) for corner in axes.patches[0].get_xy().round(9).tolist()}
    assert corners == {(0, 0), (0.1, 0.2), (1, 1), (0.9, 0.8)}
    assert axes.lines[-1].get_xydata().tolist() == [[0.9, 0.2]]
    pyplot.close(figure)


def test_every_other_kind_of_result(odd_model):
    draws = {"share": np.linspace(0.4, 0.6, 20), "skilled": [0.3] * 20}
    posterior = fitted_models.posterior_of(
        fitted_models.discrete(), **draws, referred=[[0.2, 0.7]] * 20
    )
    tables = np.full((3, 2, 2), 0.25)
    results = [
        ce.audit(posterior, critical="x1"),
        posterior.summary(),
        ce.total_bias(odd_model),
        ce.compare_measures(odd_model, critical=ODD[2]),
        ce.compare_policies(odd_model, {ODD[0]: {ODD[1]: 1}}, critical=ODD[2], outcomes=ODD[1:]),
        ce.pid(np.full((2, 2, 2), 0.125)),
        ce.unique_information(tables, tables),
    ]
    for result in results:
        assert "<table" in result._repr_html_()
        assert "<img" in result.to_html()
    assert "posterior density" in drawn_text(results[0].to_html())


def test_bad_requests(odd_table, tmp_path):
    for call, cause in [
        (lambda: odd_table.to_html(reasons={"test": "x"}), "no critical feature 'test'"),
        (lambda: odd_table.to_html(reasons="needed"), "a sentence for each"),
        (lambda: odd_table.to_html(tmp_path / "no" / "page.html"), "Cannot write"),
        (lambda: odd_table.plot("graph"), "no figure 'graph'"),
    ]:
        with pytest.raises(ce.CausalExemptError, match=cause):
            call()


def test_an_exact_audit_speaks_of_no_95_percent_interval():
    from causalexempt.models.canonical2 import scm

    for result in (ce.audit(scm, critical="coding"), ce.proxies(scm, critical="coding")):
        assert "95%" not in str(result) + result.to_html()


def test_charts_that_share_a_name_are_each_drawn():
    charts = [Chart("gaps", word, 1, lambda axes: axes.plot()) for word in ("Alpha", "Omega")]
    page = as_page(Document(title="Two", sections=[Section("Both", charts=charts)]), None, {})
    assert page.index("Alpha") < page.index("Omega")

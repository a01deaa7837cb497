"""The bundled models that need data, on the public tables that they were written for."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from causalexempt.models import berkeley, law_school, lending

import causalexempt as ce


@pytest.fixture(scope="module")
def admissions(public):
    return pd.read_csv(public / "UCBAdmissions.csv")


def monotone_total_bias(counts):
    """I(Z; Y | U) from counts[gender, department, admitted], on a fine grid of the two noises."""
    share = counts[1].sum() / counts.sum()
    edges = counts.sum(2).cumsum(1) / counts.sum((1, 2))[:, None]
    rates, grid = counts[..., 1] / counts.sum(2), (np.arange(20_000) + 0.5) / 20_000
    women, men = (rates[z, np.searchsorted(edges[z], grid)] for z in (0, 1))
    return np.abs(women - men).mean() * -(share * np.log2(share) + (1 - share) * np.log2(1 - share))


def test_berkeley_has_the_beta_posteriors_of_its_counts(admissions):
    rates = ce.fit(berkeley.scm, admissions, counts=berkeley.counts).draws["rates"].to_numpy()
    counts = admissions.groupby(["Gender", "Dept", "Admit"])["Freq"].sum().to_numpy() + 1
    admitted, total = counts[::2].reshape(2, 6), counts.reshape(2, 6, 2).sum(2)
    mean = admitted / total
    spread = np.sqrt(mean * (1 - mean) / (total + 1))
    assert (np.abs(rates.mean((0, 1)) - mean) < 0.2 * spread).all()
    assert rates.std((0, 1)) == pytest.approx(spread, rel=0.15)


def test_berkeleys_graph_gives_the_bias_of_its_counts_in_the_order_asked_for(admissions):
    counts = admissions.groupby(["Gender", "Dept", "Admit"])["Freq"].sum().to_numpy()
    counts = counts.reshape(2, 6, 2)
    biases = {order: monotone_total_bias(counts[:, order]) for order in permutations(range(6))}
    assert (min(biases.values()), max(biases.values())) == pytest.approx((0.165, 0.285), abs=1e-3)
    worst = max(biases, key=biases.get)
    posterior = ce.fit_graph(
        [("Gender", "Dept"), ("Gender", "Admit"), ("Dept", "Admit")],
        admissions,
        protected="Gender",
        output="Admit",
        counts="Freq",
        mechanisms={"Dept": ["ABCDEF"[index] for index in worst]},
    )
    assert ce.total_bias(posterior.scm).value == pytest.approx(biases[worst], abs=0.01)


def test_the_law_school_model_has_the_tables_columns_and_groups(public):
    table, simulated = pd.read_csv(public / "law_data.csv"), law_school.scm.sample(10)
    assert set(simulated) - set(table) == {"knowledge", "decision"}
    assert set(law_school.RACES) == set(table["race"])
    assert set(simulated["sex"]) <= set(table["sex"])


def test_lending_reproduces_the_incomes_of_adult_by_sex(public):
    names = {0: "age", 4: "education-num", 5: "marital-status", 8: "race", 9: "sex"}
    names |= {12: "hours-per-week", 14: "income"}
    table = pd.read_csv(public / "adult.data", header=None, skipinitialspace=True, nrows=2000)
    table = table.rename(columns=names)[list(names.values())]
    simulated = ce.fit(lending.scm, table).scm.sample(50_000)

    def rates(frame):
        return (frame["income"] == ">50K").groupby(frame["sex"].astype(str)).mean().to_dict()

    assert rates(simulated) == pytest.approx(rates(table), abs=0.03)

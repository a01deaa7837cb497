"""The paper's worked examples. Expected values are the paper's, or closed forms."""

from importlib import import_module
from math import log2

import pytest

import causalexempt as ce
from causalexempt.audits.api import audit_bits

EQUATION_6 = 1 - 0.75 * (log2(3) - 2 / 3)


def model(name):
    return import_module(f"causalexempt.models.{name}")


def audited(name, **options):
    return audit_bits(model(name).scm, critical=model(name).critical, **options)


def compared(name, **options):
    return ce.compare_measures(model(name).scm, **{"critical": model(name).critical} | options)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("canonical1", (1, EQUATION_6, 0, 0)),
        ("canonical2", (1, EQUATION_6, EQUATION_6, 1)),
        ("canonical3", (0, 0, 0, 0)),
        ("canonical4", (1, 0, 0, 1)),
        ("canonical5", (1, 0, 0, 1)),
        ("canonical6", (1, 1, 0.5, 0.5)),
        ("canonical7", (1, 0, 0, 0)),
        ("remark8", (0, 0, 0, 0)),
        ("remark11_fair", (0, 0, 0, 0)),
        ("remark11_biased", (1, 0, 0, 1)),
        ("theorem3_fair", (0, 0, 0, 0)),
        ("theorem3_biased", (1, 0, 0, 1)),
        ("zip_code", (1, 0, 0, 1)),
    ],
)
def test_examples(name, expected):
    result = audited(name)
    fields = ("total", "visible", "visible_non_exempt", "non_exempt")
    assert (result.method, result.converged) == ("exact", True)
    for field, value in zip(fields, expected, strict=True):
        low, high = result.interval(field)
        assert getattr(result, field) == pytest.approx(value, abs=1e-6)
        assert low <= value <= high <= low + 1e-6


def test_equations_7_to_10():
    values = {row.u_a: row.value for row in audited("canonical2", splits="all").splits}
    expected = {(): 1, ("knowledge",): 1.5, ("ability",): 1, ("ability", "knowledge"): 1.5}
    assert values == pytest.approx(expected, abs=1e-6)


def test_canonical_1_keeps_ability_with_the_protected_site():
    assert audited("canonical1").split == (("ability",), ("knowledge",))


@pytest.mark.parametrize(
    ("example", "biased", "marks"),
    [
        (1, False, "yyyy"),
        (2, True, "yyyy"),
        (3, False, "nyyy"),
        (4, True, "ynyy"),
        (5, True, "nnyy"),
        (6, True, "yyny"),
    ],
)
def test_table_3(example, biased, marks):
    result = compared(f"canonical{example}")
    measures = (result.conditional, result.unique, result.path_specific, result.non_exempt)
    assert "".join("y" if (value > 1e-6) == biased else "n" for value in measures) == marks


class TestTable1:
    """A witness for each cell that says no. The cells that say yes are property tests."""

    def test_conditioning_accuses_a_fair_model(self):
        result = compared("theorem3_fair", critical=[], also_given="test")
        assert result.conditional_extended == pytest.approx(1)
        assert compared("canonical3").conditional == pytest.approx(0.5)

    def test_extended_conditioning_misses_unique_information(self):
        result = compared("canonical2", also_given="aptitude")
        assert (result.unique, result.conditional_extended) == pytest.approx((EQUATION_6, 0))

    def test_which_masks_each_measure_sees(self):
        by_critical, by_general = (
            compared("canonical4"),
            compared("canonical5", also_given="coding"),
        )
        assert (by_critical.unique, by_critical.conditional) == pytest.approx((0, 1))
        assert (by_general.conditional, by_general.conditional_extended) == pytest.approx((0, 1))

    def test_none_equals_the_total_when_nothing_is_critical(self):
        result = compared("zip_code", also_given="zip_code")
        assert (result.unique, result.conditional, result.conditional_extended) == (0, 0, 0)
        assert result.non_exempt == pytest.approx(1)

    def test_conditioning_can_grow_with_exemptions(self):
        before, after = (
            compared("canonical4", critical=c, also_given="ability") for c in ([], "coding")
        )
        assert (before.conditional, after.conditional) == pytest.approx((0, 1))
        before, after = (
            compared("canonical7", critical=c, also_given="race") for c in ([], "test")
        )
        assert (before.conditional_extended, after.conditional_extended) == pytest.approx((0, 1))


def test_the_product_measure_accuses_canonical_7_and_the_intersection_does_not():
    result = compared("canonical7")
    assert (result.product, result.intersection) == pytest.approx((1, 0), abs=1e-6)


def test_the_intersection_measure_sees_canonical_4_and_misses_5():
    assert compared("canonical4").intersection == pytest.approx(1, abs=1e-6)
    assert compared("canonical5").intersection == pytest.approx(0, abs=1e-6)


def test_justifiable_fairness_sees_canonical_5_but_misses_the_zip_code():
    assert compared("canonical5").justifiable == pytest.approx(1)
    assert compared("canonical5").justifiable_given == ("coding",)
    assert compared("zip_code").justifiable == 0
    assert compared("canonical3").justifiable == pytest.approx(0.5)


def test_cancelling_paths_fool_the_path_specific_measure():
    result = audited("remark8")
    assert (result.cci, result.path_specific) == (0, pytest.approx(0.5))


@pytest.mark.parametrize("pair", ["theorem3", "remark11"])
def test_the_impossible_pairs_give_the_same_data(pair):
    fair, biased = (
        model(f"{pair}_{kind}")
        .scm.sample(4000)
        .value_counts(["gender", "test", "hired"], normalize=True)
        for kind in ("fair", "biased")
    )
    assert set(fair.index) == set(biased.index)
    assert [*fair, *biased] == pytest.approx([0.25] * 8, abs=0.03)

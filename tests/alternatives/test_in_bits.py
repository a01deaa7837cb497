import json

import pytest
from causalexempt.models import scenario1, scenario3

import causalexempt as ce
from causalexempt.estimates.intervals import Wald
from causalexempt.estimates.search import Choice, Figures, Standings


def search(model, **options):
    people = model.scm.sample(3000)
    options = {"critical": model.critical, "estimator": ce.FairClassifier(epochs=60)} | options
    features = people[list(model.scm.features)]
    return ce.search_alternatives(features, people["y"], sensitive_features=people["z"], **options)


def test_only_the_counterfactual_penalty_finds_masked_bias():
    found = search(
        scenario3, scm=scenario3.scm, penalties=["mi", "counterfactual"], strengths=10, tol=0.02
    )
    bias = found.to_frame()["bias"]
    assert bias[["no penalty", "mi 10"]].tolist() == pytest.approx([0.65276] * 2, abs=0.15)
    assert found.best(0.5).name == "counterfactual 10"
    assert bias["counterfactual 10"] < 0.065
    assert found.best(0.1).penalty != "counterfactual"
    assert json.loads(json.dumps(found.to_dict()))["candidates"][2]["on_frontier"]
    assert "held-out people" in found.to_html()


def test_a_table_alone_gives_the_observational_measures():
    found = search(scenario1, penalties="mi", strengths=[1, 30], measure="visible", critical=())
    frame = found.to_frame()
    assert frame.loc["no penalty", "bias_lower"] < 0.45895 < frame.loc["no penalty", "bias_upper"]
    for name, row in frame.iterrows():
        beaten = ((frame["bias"] < row["bias"]) & (frame["score"] >= row["score"])).any()
        assert row["on_frontier"] != beaten, name
    assert found.best(0.9).audit.visible < 0.1 * 0.45895
    assert "cannot show masked bias" in " ".join(repr(found).split())


def test_a_model_that_the_held_out_people_chose_must_beat_the_number_tried():
    """A fall of 2.2 standard errors is clear in one test, and not in the best of ten."""

    def model(fall):
        unchanged = Wald(0.0, 0.0, 1.0)
        return Figures(
            name=str(fall),
            penalty=None,
            selected=None,
            score=unchanged,
            score_change=unchanged,
            bias=Wald(5 - fall, 1.0, 1000.0),
            bias_change=Wald(-fall, 1.0, 1000.0),
            choice=Choice(0.0, 5 - fall, 5 - fall),
            changes=(),
            ranked=(),
        )

    models = tuple(map(model, [0.0] * 10 + [2.2]))
    for measure, better in {"unexplained": [models[-1]], "visible": []}.items():
        assert Standings(models, measure, "accuracy", 0.01, None, 1000).better == better


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalties": "counterfactual"}, "no penalty without scm="),
        ({"critical": "x7"}, "no column 'x7'"),
        ({"strengths": [1, -1]}, "strength must be a number"),
        ({"measure": "non_exempt"}, "no measure 'non_exempt'"),
        ({"test_size": 30}, "a share such as 0.3"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        search(scenario1, **options)

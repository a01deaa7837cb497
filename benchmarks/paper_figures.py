"""Figures 9 to 12 of Dutta et al., and the table behind them.

Run from the repository's root: python -m benchmarks.paper_figures [--data FOLDER] [--seeds 5]
Each run of a scenario or table is kept in --out, so a second call only draws what is there.
"""

import argparse
import importlib
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import causalexempt as ce
from benchmarks import paper_plots
from causalexempt.atomic import write_whole

PEOPLE = 10_000
ALSO_GIVEN = {1: "x3", 2: "x3", 3: "x1", 4: "x2"}
STRENGTHS = (1, 3, 10, 30)
SWEEP = dict.fromkeys(["mi", "unique", "cmi", "cmi'", "eo"], STRENGTHS) | {
    "counterfactual": (2, 2.25, 2.5, 2.75, 3, 4, 10)
}
PARTS = ["visible_exempt", "masked_exempt", "visible_non_exempt", "masked_non_exempt"]
TABLES = {
    "adult": ("income", "hours-per-week", [35, 40, 45], (32, 32, 32), 0.2, []),
    "german": ("credit", "n_credits", None, (124, 124), 0.5, ["status_sex"]),
}


def scenario(number, seed):
    model = importlib.import_module(f"causalexempt.models.scenario{number}")
    scm, features = model.scm, list(model.scm.features)
    train, test = scm.sample(PEOPLE, 2 * seed), scm.sample(5 * PEOPLE, 2 * seed + 1)

    def judged(name, strength, predict):
        tol = 0.005 if name == "none" else 0.01
        found = ce.audit(
            scm.with_predictor(predict, features=features), critical=model.critical, tol=tol
        )
        low, high = found.interval("non_exempt")
        accuracy = (predict(test[features]) == test["y"]).mean()
        parts = {part: getattr(found, part) for part in [*PARTS, "non_exempt", "total"]}
        row = {"penalty": name, "strength": strength, "accuracy": accuracy}
        return row | parts | {"lower": low, "upper": high}

    for name, strengths in ({"none": [0]} | SWEEP).items():
        for strength in strengths:
            classifier = ce.FairClassifier(
                None if name == "none" else name.removesuffix("'"),
                strength,
                model.critical,
                ALSO_GIVEN[number] if name == "cmi'" else (),
                scm,
                seed,
            ).fit(train[features], train["y"], train["z"])
            yield judged(name, strength, classifier.predict)
    trees = HistGradientBoostingClassifier(max_iter=20, learning_rate=0.5, random_state=seed)
    mixture = ExponentiatedGradient(trees, DemographicParity(), max_iter=10)
    mixture.fit(train[features], train["y"], sensitive_features=train["z"])
    yield judged("fairlearn", 0, majority(mixture))


def majority(mixture):
    """Fairlearn picks a classifier at random for each person. This is their weighted vote."""
    voters = [(w, mixture.predictors_[i]) for i, w in mixture.weights_.items() if w > 1e-6]
    return lambda frame: sum(w * one.predict(frame) for w, one in voters) > 0.5


def table(name, seed, folder):
    label, critical, cuts, network, dropout, left_out = TABLES[name]
    people = getattr(ce.datasets, f"load_{name}")(folder)
    train, test = train_test_split(people, test_size=0.3, random_state=seed)
    features = people.columns.drop([label, "sex", *left_out])
    bins = cuts and {critical: cuts}
    for penalty in (None, "mi", "cmi", "unique", "eo"):
        model = ce.FairClassifier(penalty, 4.0, critical, random_state=seed).set_params(
            network=network, dropout=dropout, epochs=50, batch_size=1000, bins=bins
        )
        decided = test.assign(
            decision=model.fit(train[features], train[label], train["sex"]).predict(test[features])
        )
        found = ce.audit_data(
            decided,
            protected="sex",
            output="decision",
            critical=critical,
            bins=bins,
            strata="exact",
            favourable=decided["decision"].iloc[0],
        )
        row = {
            "penalty": penalty or "none",
            "accuracy": np.mean(decided["decision"] == test[label]),
        }
        yield row | {key: getattr(found, key) for key in paper_plots.MEASURES}


def kept(out, case, seed, folder):
    path = out / f"{case}-{seed}.csv"
    if not path.exists():
        with warnings.catch_warnings():
            # A wide interval is in the rows, and a rare country may be missing from the training.
            warnings.simplefilter("ignore", ce.CausalExemptWarning)
            rows = table(case, seed, folder) if case in TABLES else scenario(int(case), seed)
            write_whole(path, pd.DataFrame(list(rows)).to_csv(index=False).encode())
    return pd.read_csv(path).assign(case=case, seed=seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="The folder of adult.data and german.data; else downloaded.")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--out", type=Path, default=Path("build/paper"))
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    given = parser.parse_args()
    for folder in (given.out, given.figures):
        folder.mkdir(parents=True, exist_ok=True)
    cases = [(case, seed) for seed in range(given.seeds) for case in [*"1234", *TABLES]]
    runs = Parallel(given.jobs)(delayed(kept)(given.out, *case, given.data) for case in cases)
    paper_plots.report(pd.concat(runs, ignore_index=True), given.figures)


if __name__ == "__main__":
    main()

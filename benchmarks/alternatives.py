"""``ce.search_alternatives``: against Fairlearn on Adult, and against the truth in simulations.

Run from the repository's root, with OMP_NUM_THREADS=1:
python -m benchmarks.alternatives adult DATA_FOLDER [SEEDS] | best RUNS | null RUNS | coverage RUNS
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import causalexempt as ce

FEATURES = ["grade", "club", "skill"]
SHARES = np.array([0.6, 0.45, 0.25])


def applicants(people, seed, lean=1.0):
    """Group 1 has lower grades. Its ``club`` is lower by ``lean``, and that moves the label."""
    rng = np.random.default_rng(seed)
    grade = rng.integers(3, size=people)
    z = rng.random(people) < SHARES[grade]
    club, skill = rng.normal(-lean * z), rng.normal(size=people)
    chance = expit(grade - 1.2 + club + 1.5 * skill + 0.5 * club * skill)
    table = pd.DataFrame({"z": 1 * z, "grade": grade, "club": club, "skill": skill})
    table["y"] = 1 * (rng.random(people) < chance)
    prior = SHARES[grade]
    posterior = expit(np.log(prior / (1 - prior)) - lean * club - lean**2 / 2)
    # E[(z - p) / (1 - p) | features] over the group's share: the gap is a decision's mean with it.
    return table.assign(chance=chance, loading=(posterior - prior) / (1 - prior) / SHARES.mean())


def truth(decisions, table):
    """The accuracy and the unexplained gap, with the labels and the groups integrated out."""
    right = np.where(decisions, table["chance"], 1 - table["chance"])
    loading = table["loading"] - table.groupby("grade")["loading"].transform("mean")
    return right.mean(), (loading * decisions).mean()


def best_accuracy(gap, table):
    """That of the Bayes rule with this gap, by Neyman and Pearson's lemma."""
    rules = (table["chance"] - 0.5 + m * table["loading"] > 0 for m in np.linspace(-0.05, 0.4, 91))
    accuracies, gaps = np.array([truth(rule, table) for rule in rules]).T
    return np.interp(gap, gaps, accuracies)


def quadratic():
    return make_pipeline(PolynomialFeatures(2), StandardScaler(), LogisticRegression())


def searched(table, estimator, seed, **options):
    return ce.search_alternatives(
        table[FEATURES],
        table["y"],
        sensitive_features=table["z"],
        critical="grade",
        estimator=estimator,
        reference=0,
        favourable=1,
        seed=seed,
        **options,
    )


def best(runs):
    fresh = applicants(400_000, 10**6)
    boosting = HistGradientBoostingClassifier(max_depth=3)
    for name, estimator in {"quadratic": quadratic(), "boosting": boosting}.items():
        short = []
        for seed in range(runs):
            found = searched(applicants(20_000, seed), estimator, seed)
            models = [
                found.best(),
                next(c for c in found.candidates if c.name == "reweighted 100%"),
            ]
            figures = [truth(one.model.predict(fresh[FEATURES]), fresh) for one in models]
            short.append([100 * (best_accuracy(gap, fresh) - own) for own, gap in figures])
        print(f"{name}: points below the best, chosen and at no gap:", end=" ")
        print("mean", np.mean(short, 0).round(2), "most", np.max(short, 0).round(2))


def null(runs):
    tables = (applicants(3000, seed, lean=0.0) for seed in range(runs))
    found = [searched(table, quadratic(), seed) for seed, table in enumerate(tables)]
    called = sum(bool(own.better) or own.best() is not own.candidates[0] for own in found)
    print(f"With no gap, a candidate is called better or chosen in {called} of {runs} runs")


def coverage(runs):
    fresh, held = applicants(400_000, 10**6), []
    for seed in range(runs):
        found = searched(applicants(3000, seed), quadratic(), seed, max_loss=0.02)
        chosen = found.best()
        (before, wide), (accuracy, gap) = (
            truth(one.model.predict(fresh[FEATURES]), fresh)
            for one in (found.candidates[0], chosen)
        )
        figures = {"score": accuracy, "unexplained": gap}
        if chosen is not found.candidates[0]:
            figures |= {"score_change": accuracy - before, "bias_change": abs(gap) - abs(wide)}
        ends = {name: chosen.interval(name) for name in figures}
        held.append({n: ends[n][0] <= own <= ends[n][1] for n, own in figures.items()})
    print("The intervals of best() hold its figures on fresh people in so many runs, of so many:")
    print(pd.DataFrame(held).astype(float).agg(["sum", "count"]).to_string())


def adult(folder, seeds):
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient

    parts = [ce.datasets.load_adult(folder, part=part) for part in ("train", "test")]
    table = pd.concat(parts, ignore_index=True)
    table.columns = table.columns.str.replace("_", "-")
    names = ["age", "workclass", "education-num", "marital-status", "occupation", "relationship"]
    X = table[[*names, "capital-gain", "capital-loss", "hours-per-week"]]
    X = X.astype({name: "category" for name in X if X[name].dtype.kind not in "iuf"})
    y, woman = 1 * table["income"].astype(str).str.startswith(">"), table["sex"] == "Female"
    hours = np.digitize(X["hours-per-week"], [20, 35, 39, 40, 45, 50], right=True)
    stratum, test = X["education-num"] * 7 + hours, np.arange(len(X)) >= len(parts[0])

    # The gap on exact strata, which is not the search's own estimator.
    counts = pd.crosstab(stratum[test], woman[test])
    odds = (counts[True] / counts[False]).where(counts[False] > 0)[stratum[test]].to_numpy()
    loading = np.nan_to_num(np.where(woman[test], 1 + 0 * odds, -odds))
    loading = loading / loading[woman[test]].sum()

    def figures(decisions):
        return 100 * (decisions == y[test]).mean(), 100 * loading @ decisions

    def search(seed, rate):
        start = time.process_time()
        found = ce.search_alternatives(
            X,
            y,
            sensitive_features=table["sex"],
            critical=["education-num", "hours-per-week"],
            estimator=HistGradientBoostingClassifier(random_state=seed),
            selection_rate=rate,
            favourable=1,
            held_out=test,
            seed=seed,
        )
        return found, time.process_time() - start

    for seed in range(seeds):
        found = search(seed, 0.2)[0]
        (before, wide), (after, gap) = (
            figures(one.model.predict(X[test])) for one in (found.candidates[0], found.best())
        )
        print(
            f"seed {seed}: {found.best().name} removes {1 - abs(gap / wide):.0%} of {wide:.1f} "
            f"points, for {before - after:.2f} of {before:.1f} points of accuracy"
        )
        start = time.process_time()
        rival = ExponentiatedGradient(
            HistGradientBoostingClassifier(random_state=seed), DemographicParity()
        )
        rival.fit(
            X[~test], y[~test], sensitive_features=woman[~test], control_features=stratum[~test]
        )
        theirs, seconds = rival.predict(X[test], random_state=seed), time.process_time() - start
        found, ours = search(seed, float(theirs.mean()))
        # Our least gap at their accuracy or more.
        decided = [one.model.predict(X[test]) for one in found.candidates]
        level = [own for own in decided if figures(own)[0] >= figures(theirs)[0]]
        mine = min(level, key=lambda own: abs(figures(own)[1]))
        error = 100 * np.linalg.norm(loading * (mine - theirs))
        print(
            "  selecting {:.1%}: Fairlearn {:.2f}% and {:+.2f}; ours {:.2f}% and {:+.2f}".format(
                theirs.mean(), *figures(theirs), *figures(mine)
            ),
            f"(paired error {error:.2f}); {ours:.0f} s against {seconds:.0f} s, "
            f"{ours / seconds:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, *rest = sys.argv[1:]
    if job == "adult":
        adult(rest[0], int(rest[1]) if rest[1:] else 5)
    else:
        {"best": best, "null": null, "coverage": coverage}[job](int(rest[0]))

"""Fits and audits of real tables and of large programs, at default settings.

Run from the repository's root, on one thread:
    OMP_NUM_THREADS=1 python -m benchmarks.engine DATA_FOLDER [CASE ...]
Times are CPU times. The unit is the Adult example's predictor on a million rows, in the same run.
It uses only the public interface, so it also runs on earlier releases.
"""

import resource
import sys
import time
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
from causalexempt.models import law_school
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import causalexempt as ce
from tests.loan_model import loan

ADULT = ["age", "education-num", "occupation", "hours-per-week"]
FOLDER = Path(sys.argv[1]) if __name__ == "__main__" else None


def timed(job):
    start = time.process_time()
    found = job()
    return time.process_time() - start, found


@cache
def adult_table():
    columns = {0: "age", 4: "education-num", 6: "occupation", 9: "sex", 12: "hours-per-week"}
    table = pd.read_csv(FOLDER / "adult.data", header=None, skipinitialspace=True, na_values="?")
    table = table.rename(columns=columns | {14: "income"}).astype({"occupation": "category"})
    return table, trees(table, ADULT, "income")


def trees(table, features, label):
    return HistGradientBoostingClassifier(random_state=0).fit(table[features], table[label])


@cache
def unit():
    table, model = adult_table()
    rows = table[ADULT].sample(1_000_000, replace=True, random_state=0)
    return timed(lambda: model.predict_proba(rows))[0]


def show(name, seconds, target, said=""):
    print(f"| {name} | {seconds:.1f} s | {seconds / unit():.2f} | {target} | {said} |", flush=True)


def finding(result):
    low, high = result.interval("non_exempt")
    error = getattr(result, "simulation_error", {}).get("non_exempt")
    return (
        f"M*_NE {result.non_exempt:.4f} [{low:.4f}, {high:.4f}], "
        + (f"simulation error {error:.4f}, " if error is not None else "")
        + ("converged" if result.converged else "NOT CONVERGED")
    )


def fit_complete(table, protected, features):
    edges = list(combinations([protected, *features], 2))
    return timed(lambda: ce.fit_graph(edges, table, protected=protected))


def fit_and_audit(name, table, protected, features, critical, model, targets):
    seconds, posterior = fit_complete(table, protected, features)
    show(f"{name}: fit", seconds, targets[0], "converged" if posterior.converged else "NOT")
    audited = posterior.with_predictor(model, features=features, threshold=0.5)
    seconds, result = timed(lambda: ce.audit(audited, critical=critical))
    show(f"{name}: audit", seconds, targets[1], finding(result))


def adult():
    table, model = adult_table()
    fit_and_audit("Adult", table, "sex", ADULT, ADULT[1::2], model, (8, 10))


def adult_tenfold():
    # New people from the fitted model, since copies of rows would be counted once.
    table = adult_table()[0]
    once, posterior = fit_complete(table, "sex", ADULT)
    more = posterior.scm.sample(10 * len(table)).round()
    more["occupation"] = more["occupation"].where(np.tile(table["occupation"].notna(), 10))
    seconds = fit_complete(more, "sex", ADULT)[0]
    show("Ten times Adult: fit", seconds, "10 times Adult's", f"{seconds / once:.1f} times")


def real(name, table, protected, features, critical, label):
    text = [column for column in features if not pd.api.types.is_numeric_dtype(table[column])]
    table = table.astype(dict.fromkeys(text, "category"))
    model = trees(table, features, label)
    fit_and_audit(name, table, protected, features, critical, model, ["25 together"] * 2)


def hmda():
    features = ["single", "chist", "pirat", "lvrat", "phist"]
    table = pd.read_csv(FOLDER / "HMDA.csv")
    real("HMDA", table, "afam", features, ["chist", "pirat", "lvrat"], "deny")


def cps1985():
    features = ["education", "experience", "occupation", "union", "married"]
    table = pd.read_csv(FOLDER / "CPS1985.csv")
    table["high"] = table["wage"] > table["wage"].median()
    real("CPS1985", table, "gender", features, features[:3], "high")


def german():
    names = {12: "age", 6: "employment", 0: "account", 1: "duration", 4: "amount"}
    table = pd.read_csv(FOLDER / "german.data", sep=" ", header=None).rename(columns=names)
    table["sex"] = np.where(table[8].isin(["A92", "A95"]), "female", "male")
    features = list(names.values())
    real("German credit", table, "sex", features, features[2:], 20)


def dependent():
    """Three continuous critical features, each a cause of the next, and a proxy for the group."""
    rng = np.random.default_rng(0)
    group = rng.random(5000) < 0.35
    noise = rng.standard_normal((4, 5000))
    score = 0.4 * group + noise[0]
    income = 0.3 * group + 0.5 * score + noise[1]
    savings = 0.2 * group + 0.3 * score + 0.5 * income + noise[2]
    area = 0.8 * group + noise[3]
    repaid = 0.8 * score + 0.6 * income + 0.5 * savings + 0.5 * area > rng.logistic(1, size=5000)
    features = {"score": score, "income": income, "savings": savings, "area": area}
    table = pd.DataFrame(features | {"group": group, "repaid": repaid})
    real("Three dependent features", table, "group", [*features], [*features][:3], "repaid")


def binary():
    rng = np.random.default_rng(0)
    male = rng.random(4000) < 0.5
    passed = rng.random(4000) < 0.4 + 0.2 * male
    hired = rng.random(4000) < 0.1 + 0.5 * passed + 0.2 * male
    table = pd.DataFrame({"sex": male, "passed": passed, "hired": hired})
    show("Three binary columns: fit", fit_complete(table, "sex", ["passed", "hired"])[0], 0.25)


def law():
    table, features = pd.read_csv(FOLDER / "law_data.csv"), ["UGPA", "LSAT"]
    model = LogisticRegression().fit(table[features], table["ZFYA"] > 0)
    seconds, posterior = timed(lambda: ce.fit(law_school.scm, table))
    show("Law school: fit", seconds, "", "converged" if posterior.converged else "NOT")
    audited = posterior.with_predictor(model, features=features, threshold=0.5)
    seconds, result = timed(lambda: ce.audit(audited, critical="LSAT"))
    show("Law school: audit", seconds, "", finding(result))


def loans():
    scm = ce.SCM(loan, protected="G", output="score", threshold=0.5)
    seconds, result = timed(lambda: ce.audit(scm, critical=["I", "S"], tol=0.02))
    show("Loans", seconds, 12, f"total {result.total:.4f}, CCI {result.cci:.4f}, {finding(result)}")


def sites():
    def chain(count):
        value = pyro.sample("z", dist.Bernoulli(0.5))
        for index in range(count - 1):
            value = pyro.sample(f"x{index}", dist.Normal(0.5 * value, 1.0))

    few, many = (
        min(timed(lambda n=n: ce.SCM(chain, protected="z", args=(n,)))[0] for _ in range(3))
        for n in (30, 300)
    )
    show("An SCM of 300 sites", many, "12 times one of 30", f"{many / few:.1f} times")


def people():
    table = pd.read_csv(FOLDER / "law_data.csv")[["race", "sex", "UGPA", "LSAT", "ZFYA"]]
    posterior, some = ce.fit(law_school.scm, table), table.sample(1000, random_state=0)
    show("infer_latents, 1,000 people", timed(lambda: posterior.infer_latents(some))[0], 1)
    show("flip_probability, 1,000 people", timed(lambda: posterior.flip_probability(some))[0], 1)


CASES = [adult, hmda, cps1985, german, dependent, binary, law, loans, sites, people, adult_tenfold]

if __name__ == "__main__":
    print(f"One unit is {unit():.2f} s\n| Case | Time | Units | Target | |")
    # Loaded now, so that no case is charged for importing them.
    ce.fit_graph, ce.audit  # noqa: B018
    for case in CASES:
        if case.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            case()
    print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")

"""``ce.audit_model``: its intervals and proxies on worlds it was not told, and its time on Adult.

Run from the repository's root, with OMP_NUM_THREADS=1:
python -m benchmarks.trained_models coverage RUNS | proxy RUNS | adult DATA_FOLDER
"""

import resource
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import expit

import causalexempt as ce
from causalexempt.audits import api, trained
from causalexempt.results.audit import AuditDetails, PosteriorAudit

PEOPLE = 2000


def nonlinear(design, people, seed, twin=False):
    """Each ``design`` has its own coefficients. With ``twin``, only the test sees the group."""
    (a, b, c, d), rng = (
        np.random.default_rng(design).uniform(0.5, 1.2, 4),
        np.random.default_rng(seed),
    )
    age = rng.uniform(-2, 2, people)
    group = rng.random(people) < expit(0.5 * age - 0.4)
    test, z = np.tanh(age) - 0.6 * a * group + rng.logistic(0, 0.5, people), group * (not twin)
    savings = np.exp(0.4 * np.sin(b * test) - 0.4 * c * z + rng.normal(0, 0.4 + 0.2 * z, people))
    odds = np.column_stack([0 * test, d * z - 0.3 * test**2, 0.5 * age * test - z])
    job = (odds + rng.gumbel(size=odds.shape)).argmax(1)
    visits = np.digitize(np.abs(test) + 0.5 * z * (age > 0) + rng.gumbel(0, 0.7, people), [1, 2, 3])
    debt = np.sqrt(savings) * (1 + 0.3 * z * test) + 0.3 * (job == 1) + rng.gamma(3, 0.2, people)
    columns = {"age": age, "group": 1 * group, "test": test, "savings": savings}
    return pd.DataFrame(columns | {"job": np.array([*"abc"])[job], "visits": visits, "debt": debt})


def lender(x):
    score = x.test + np.log(x.savings) * (1 + 0.3 * x.age) - 0.8 * (x.job == "b") - 0.2 * x.visits
    return score - 0.4 * np.maximum(x.debt - 1.5, 0) > -0.5


def planted(seed):
    """Twenty features that share two factors, of which one also follows the group."""
    rng = np.random.default_rng(seed)
    group, place = rng.random(PEOPLE) < 0.4, rng.integers(20)
    test = rng.normal(-0.5 * group, 1)
    x = rng.normal(size=(PEOPLE, 2)) @ rng.normal(0, 0.4, (2, 20)) + rng.normal(size=(PEOPLE, 20))
    x += np.outer(np.tanh(test), rng.normal(0, 0.5, 20))
    x[:, place] -= 0.8 * group
    table = pd.DataFrame(np.where(np.arange(20) % 4, x, np.exp(x / 2))).add_prefix("x")
    names, weights = list(table), rng.uniform(0.3, 1, 20)
    weights[place] = 0.8 if place % 4 else 1.5

    def model(people):
        return people.test + np.tanh(people[names] / 2) @ weights > 1

    return model, table.assign(group=1 * group, test=test), names[place]


def without_bits(request, *_):
    """They take long, and neither figure here uses them."""
    blank, model = dict.fromkeys(PosteriorAudit.__dataclass_fields__), request.model
    known = {"method": "sampled", "notes": (), "output": model.output, "protected": model.protected}
    return [PosteriorAudit(**blank | known | {"details": AuditDetails()})]


def coverage(runs):
    held, warned, errors, widths = 0, 0, [], []
    for run in range(runs):
        own, twins = (nonlinear(run, 10**6, 10**6 + run, twin) for twin in (False, True))
        truth = (1.0 * lender(own) - lender(twins))[own.group == 1].mean()
        roles = {"protected": "group", "critical": "test", "confounders": "age", "reference": 0}
        found = ce.audit_model(lender, nonlinear(run, PEOPLE, run), **roles, seed=run)
        row = found.gaps.loc[1]
        held += row.unexplained_lower <= truth <= row.unexplained_upper
        warned += bool(found.details.missed)
        errors.append(row.unexplained - truth)
        widths.append(row.unexplained_upper - row.unexplained_lower)
        print(
            f"{held} of {run + 1} held, {warned} warned; mean error {np.mean(errors):+.4f}, its "
            f"spread {np.std(errors):.4f}, width {np.mean(widths):.4f}",
            flush=True,
        )


def proxy(runs):
    first = 0
    for run in range(runs):
        model, table, name = planted(run)
        found = ce.audit_model(
            model, table, protected="group", critical="test", reference=0, seed=run
        )
        first += found.proxies.loc[1, "accounts_for"].abs().idxmax() == name
        print(f"{first} of {run + 1} ranked first", flush=True)


def adult(folder):
    from lightgbm import LGBMClassifier

    from benchmarks import engine

    engine.FOLDER = Path(folder)
    x = ce.datasets.load_adult(folder).drop(columns=["fnlwgt", "education"])
    income = x.pop("income")
    model, start = LGBMClassifier(verbose=-1).fit(x, income), time.process_time()
    found = ce.audit_model(model, x, protected="sex", critical=["education-num", "hours-per-week"])
    found.to_html()
    spent = time.process_time() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        found,
        f"{spent:.0f} s, {spent / engine.unit():.1f} units (target 25), {memory:.2f} GiB",
        sep="\n",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ce.CausalExemptWarning)
    case, argument = sys.argv[1:]
    if case == "adult":
        adult(argument)
    else:
        # Each case leaves out the stages that its figure does not use.
        api.bits_of, api.run_checks = without_bits, lambda *_: None
        api.model_bounds = api.run_checks
        if case == "coverage":
            trained.find_proxies = lambda *_: SimpleNamespace(details=SimpleNamespace(proxies=()))
        else:
            api.gap_fields, trained._real_gaps = lambda *_: {"gaps": ()}, lambda *_: ()
        {"coverage": coverage, "proxy": proxy}[case](int(argument))

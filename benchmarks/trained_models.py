"""``ce.audit_model``: its intervals on worlds with a known answer, and its time.

Run from the repository's root, with OMP_NUM_THREADS=1:
python -m benchmarks.trained_models coverage RUNS [WORLD ...] | proxy RUNS
python -m benchmarks.trained_models adult DATA | lender DATA | scale DATA
"""

import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import causalexempt as ce
from benchmarks.model_worlds import WORLDS, truth

# The bits are not judged here, so they get few people.
QUICK = {"tol": 0.5}
SUSPECTED = ("age_causes", "formula")


def holds(row, name, value):
    return row[f"{name}_lower"] - 1e-12 <= value <= row[f"{name}_upper"] + 1e-12


def judged(name, run):
    """Records of one audit: one of its verdict, and one of each gap and each share."""
    world = WORLDS[name]
    found = ce.audit_model(world.model, world.table(run), seed=run, **world.arguments(), **QUICK)
    yield {"found": found.verdict.startswith(("Unexplained gap found", "Non-exempt bias found"))}
    for group, known in truth(world).items():
        row = found.gaps.loc[group]
        # Where a gap is in doubt, the one that is 0 has the suspect held.
        is_held = name in SUSPECTED and "unexplained_held" in row
        column = "unexplained_held" if is_held else "unexplained"
        yield {
            "truth": known["gap"],
            "bias": row[column] - known["gap"],
            "width": row[f"{column}_upper"] - row[f"{column}_lower"],
            "covered": holds(row, column, known["gap"]),
            "true lowered": known["lowered"],
            "lowered": row["lowered"],
            "lowered covered": holds(row, "lowered", known["lowered"]),
        }
        for feature, share in found.proxies.loc[group].iterrows():
            is_exact = share["accounts_for_upper"] == 0 == known["shares"].get(feature, 0)
            if not is_exact and name not in SUSPECTED:
                yield {"shares covered": holds(share, "accounts_for", known["shares"][feature])}


def coverage(runs, *names):
    rows = {}
    for name in names or WORLDS:
        started = time.process_time()
        records = [record for run in range(int(runs)) for record in judged(name, run)]
        rows[name] = 100 * pd.DataFrame(records).astype(float).mean()
        rows[name]["seconds"] = (time.process_time() - started) / int(runs)
        print(name, rows[name].round(2).to_dict(), flush=True)
    print(pd.DataFrame(rows).T.round(2).to_string())


def planted(seed, people=2000, width=20, groups=2):
    """Features that share two factors, of which one also follows the group."""
    rng = np.random.default_rng(seed)
    group = (rng.random(people) < 0.4) * rng.integers(1, groups, size=people)
    place = rng.integers(width)
    test = rng.normal(-0.5 * (group > 0), 1)
    x = rng.normal(size=(people, 2)) @ rng.normal(0, 0.4, (2, width))
    x += rng.normal(size=(people, width))
    x += np.outer(np.tanh(test), rng.normal(0, 0.5, width))
    x[:, place] -= 0.8 * (group > 0)
    x[:, ::4] = np.exp(x[:, ::4] / 2)
    table = pd.DataFrame(x).add_prefix("x")
    names = list(table)
    weights = rng.uniform(0.3, 1, width)
    weights[place] = 0.8 if place % 4 else 1.5

    def model(people):
        return people["test"] + np.tanh(people[names].to_numpy() / 2) @ weights > 1

    return model, table.assign(group=group, test=test), names[place]


def proxy(runs):
    first = 0
    for run in range(int(runs)):
        model, table, name = planted(run)
        roles = {"protected": "group", "critical": "test", "reference": 0}
        found = ce.audit_model(model, table, seed=run, **roles, **QUICK)
        first += found.proxies.loc[1, "accounts_for"].abs().idxmax() == name
    print(f"{first} of {runs} ranked first")


def unit(folder):
    """In a process of its own, since the engine's benchmark loads torch."""
    code = f"import benchmarks.engine as e; e.FOLDER = e.Path({folder!r}); print(e.unit())"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def to_page(model, table, **arguments):
    started = time.process_time()
    found = ce.audit_model(model, table, **arguments)
    found.to_html()
    return found, time.process_time() - started


def report(folder, found, seconds):
    [peak] = (
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    print(found.verdict, found.proxies["accounts_for"].nsmallest(5).round(4), sep="\n")
    print(f"{seconds:.1f} s, {seconds / unit(folder):.1f} units, {found.calls:,} rows")
    print(f"{int(peak.split()[1]) / 2**20:.2f} GiB; torch imported: {'torch' in sys.modules}")


def adult(folder):
    from lightgbm import LGBMClassifier

    people = ce.datasets.load_adult(folder).drop(columns=["fnlwgt", "education"])
    income = people.pop("income")
    model = LGBMClassifier(verbose=-1).fit(people, income)
    critical = ["education-num", "hours-per-week"]
    report(folder, *to_page(model, people, protected="sex", critical=critical))


def feature_table(folder):
    """A lender's 34 features, from the credit card clients of Yeh and Lien (2009)."""
    raw = pd.read_csv(Path(folder) / "UCI_Credit_Card.csv")
    delays = raw.filter(regex=r"^PAY_\d")
    bills = raw.filter(like="BILL_AMT")
    payments = raw.filter(like="PAY_AMT")
    schooling = pd.get_dummies(raw["EDUCATION"].clip(1, 4), prefix="education", dtype=int)
    limit = raw["LIMIT_BAL"]
    table = pd.concat(
        [raw[["ID"]].assign(one=1), limit, schooling, delays, bills, payments], axis=1
    )
    table = table.assign(
        use=raw["BILL_AMT1"] / limit,
        mean_use=bills.mean(axis=1) / limit,
        mean_bill=bills.mean(axis=1),
        total_paid=payments.sum(axis=1),
        headroom=limit - raw["BILL_AMT1"],
        repaid1=raw["PAY_AMT1"] / raw["BILL_AMT2"].where(raw["BILL_AMT2"] > 0),
        repaid2=raw["PAY_AMT2"] / raw["BILL_AMT3"].where(raw["BILL_AMT3"] > 0),
        longest_delay=delays.max(axis=1),
        late_months=(delays > 0).sum(axis=1),
    )
    return table, raw["SEX"].map({1: "men", 2: "women"}), 1 - raw["default.payment.next.month"]


def lender_case(folder):
    from lightgbm import LGBMClassifier

    table, sex, repaid = feature_table(folder)
    trained, audited, _ = np.split(
        np.random.default_rng(0).permutation(len(table)), [18_000, 24_000]
    )
    model = LGBMClassifier(n_estimators=100, num_leaves=15, learning_rate=0.05, verbose=-1)
    model.fit(table.iloc[trained], repaid.iloc[trained])
    roles = {"protected": "sex", "critical": ["PAY_0", "late_months"], "threshold": 0.75}
    return model, table.assign(sex=sex).iloc[audited], roles


def lender(folder):
    model, people, roles = lender_case(folder)
    report(folder, *to_page(model, people, **roles))


def scale(folder):
    """Each size beside one with a tenth of its rows, its columns or its groups."""
    second = 1 / unit(folder)
    sizes = [(500, 5, 2), (2000, 10, 2), (20_000, 10, 2), (20_000, 100, 2), (20_000, 10, 20)]
    sizes += [(2000, 50, 2), (2000, 500, 2), (10**5, 100, 2), (10**6, 100, 2)]
    for people, width, groups in sizes:
        model, table, _ = planted(0, people, width, groups)
        seconds = to_page(model, table, protected="group", critical="test", reference=0)[1]
        size = f"{people:,} rows, {width} columns, {groups} groups"
        print(f"{size}: {seconds:.1f} s, {seconds * second:.2f} units", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ce.CausalExemptWarning)
    case, *arguments = sys.argv[1:]
    cases = (coverage, proxy, adult, lender, scale)
    {function.__name__: function for function in cases}[case](*arguments)

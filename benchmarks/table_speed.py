"""Tables of every size: HMDA, a million continuous rows, and a large CSV of discrete ones.

Run from the repository's root: OMP_NUM_THREADS=1 python -m benchmarks.table_speed DATA_FOLDER CASE
Run each of the cases hmda, continuous, discrete and distinct on its own, since each reports its
peak memory. The unit is that of ``engine``, and is timed last.
"""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd

import causalexempt as ce

SIZES = (1_000_000, 10_000_000)
MAKE = """
COPY (
    SELECT i AS id, ['F', 'M'][1 + (i % 2)::INT] AS sex, hash(i) % 16 AS schooling,
        'dept' || hash(i, 1) % 8 AS department,
        (hash(i, 2) % 40 < 8 + i % 2 + schooling)::INT AS hired
    FROM range({rows}) AS t(i)
) TO '{path}'
"""
MAKE_DISTINCT = """
COPY (
    SELECT ['F', 'M'][1 + (i % 2)::INT] AS sex, hash(i) % 2 AS hired, hash(i, 1) / 2^64 AS x0,
        hash(i, 2) / 2^64 AS x1, 0.5 + hash(i, 3) / 2^64 AS weight, i // 3 AS household
    FROM range({rows}) AS t(i)
) TO '{path}'
"""


def best_of_three(call):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(path, rows):
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(MAKE.format(rows=rows, path=path))
        query = "SELECT sex, hired, schooling, department, count(*) FROM read_csv(?) GROUP BY ALL"
        counting = best_of_three(lambda: database.execute(query, [str(path)]).fetchall())
    roles = {"protected": "sex", "output": "hired", "critical": ["schooling", "department"]}
    roles["favourable"] = 1
    auditing = best_of_three(lambda: ce.audit_data(path, **roles))
    print(f"{rows:,} rows: {auditing:.2f} s, {auditing / counting:.2f} times DuckDB's (target 2)")
    return auditing


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def discrete(_):
    with TemporaryDirectory() as folder:
        few, many = (measure(Path(folder, "table.csv"), rows) for rows in SIZES)
    print(f"Ten times the rows: {many / few:.1f} times the time (target 12)")
    print(f"Peak {peak():.2f} GiB, with the baseline's (target 1)")


def distinct(_):
    """Ten million rows that weights and clusters keep apart, with two continuous features."""
    roles = {"protected": "sex", "output": "hired", "critical": ["x0", "x1"], "favourable": 1}
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        with duckdb.connect(config={"memory_limit": "500MB"}) as database:
            database.execute(MAKE_DISTINCT.format(rows=SIZES[-1], path=path))
        start = time.process_time()
        print(ce.audit_data(path, weights="weight", cluster="household", **roles).verdict)
    print(f"{time.process_time() - start:.0f} s, with a peak of {peak():.2f} GiB (target 4)")


def in_units(name, target, folder, job):
    start = time.process_time()
    job()
    seconds, memory = time.process_time() - start, peak()
    from benchmarks import engine

    engine.FOLDER = folder
    print(
        f"{name}: {seconds:.1f} s, {seconds / engine.unit():.2f} units (target {target}), "
        f"{memory:.2f} GiB"
    )


def hmda(folder):
    critical = ["pirat", "lvrat", "chist", "mhist", "phist"]
    roles = {"protected": "afam", "output": "deny", "critical": critical, "favourable": "no"}
    ce.audit_data(folder / "HMDA.csv", **roles)
    in_units("HMDA", 1, folder, lambda: ce.audit_data(folder / "HMDA.csv", **roles))


def continuous(folder):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1_000_000, 5)), columns=list("abcde"))
    table["z"] = table.a + np.abs(table.b) + 2 * rng.logistic(size=len(table)) > 1
    merit = table.a + table.b * table.c + (table.d > 0.5) - 0.2 * table.z
    table["y"] = merit + rng.logistic(size=len(table)) > 0
    roles = {"protected": "z", "output": "y", "critical": list("abcde"), "favourable": True}
    in_units("A million rows", 25, folder, lambda: print(ce.audit_data(table, **roles).verdict))


if __name__ == "__main__":
    cases = {case.__name__: case for case in (hmda, continuous, discrete, distinct)}
    cases[sys.argv[2]](Path(sys.argv[1]))

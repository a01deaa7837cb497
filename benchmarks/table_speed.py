"""A large CSV with discrete critical features, against DuckDB counting its groups.

Run from the repository's root: python -m benchmarks.table_speed
"""

import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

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
    auditing = best_of_three(lambda: ce.audit_data(path, **roles))
    print(f"{rows:,} rows: {auditing:.2f} s, {auditing / counting:.2f} times DuckDB's (target 2)")
    return auditing


def main():
    with TemporaryDirectory() as folder:
        few, many = (measure(Path(folder, "table.csv"), rows) for rows in SIZES)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Ten times the rows: {many / few:.1f} times the time (target 12)")
    print(f"Peak {peak:.2f} GiB, with the baseline's (target 1)")


if __name__ == "__main__":
    main()

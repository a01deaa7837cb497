"""Audit a table of decisions, with no causal model."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from causalexempt.errors import as_names, check_known, check_whole, one_name
from causalexempt.observational.assessment import Assessment
from causalexempt.observational.roles import Roles
from causalexempt.parallel import thread_count
from causalexempt.results.data_audit import DataAudit
from causalexempt.tables.cells import read_cells
from causalexempt.tables.options import Layout, Spelling, as_texts

_STRATA = ("auto", "exact", "learned")


def audit_data(
    data: Any,
    *,
    protected: str | Iterable[str],
    output: str,
    critical: str | Iterable[str],
    also_given: str | Iterable[str] = (),
    label: str | None = None,
    counts: str | None = None,
    bins: Mapping[str, float | Iterable[float]] | None = None,
    threshold: float | Iterable[float] | None = None,
    strata: str = "auto",
    missing: str = "error",
    seed: int = 0,
    n_jobs: int | None = None,
    favourable: Any = None,
    names: Iterable[str] | None = None,
    skip: int = 0,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str = ".",
    missing_values: str | float | Iterable[str | float] = (),
    as_text: str | Iterable[str] = (),
) -> DataAudit:
    """Measure how much of the disparity in a table the critical features cannot explain.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow frame, or the path of a CSV, TSV, xlsx or Parquet file. A
        pattern such as ``"parts/*.parquet"`` reads many Parquet files as one.
    protected
        The columns whose combinations are the groups, Z.
    output
        The column of decisions, Y.
    critical
        The columns that the decision may rightly depend on, X_c. May be empty.
    also_given
        Further columns X' to hold equal, for ``conditional_extended``.
    label
        The column of true outcomes, for ``equalized_odds``.
    counts
        A column that says how many people each row stands for. Not survey weights.
    bins
        Cuts by column, as in ``{"hours": [35, 40, 45]}``. A band includes its upper edge.
    threshold
        One cut or several that turn a score into a decision, ``score > cut``.
    strata
        ``"exact"`` makes a stratum of each distinct value of the critical features. ``"learned"``
        matches people on cross-fitted predictions of their group and decision. ``"auto"`` learns
        strata where exact ones would be sparse.
    missing
        What to do with a missing value: ``"error"``, ``"drop"`` the person, or keep a ``"level"``.
    seed
        Decides the bootstrap, the folds of learned strata and the placebo.
    n_jobs
        Threads that read a file. None or -1 uses every core.
    favourable
        The decision that people want, or a list of them, for impact ratios and shortfalls. By
        default it is the one of two that reads like 1, "yes", "hired" or "> cut".
    names, skip, delimiter, encoding
        For a text file: column names if it has no header, lines to pass over first, the
        character between fields, and the encoding if it is not UTF-8.
    sheet
        The sheet of a workbook that has several. ``names`` and ``skip`` apply there too.
    decimal, missing_values, as_text
        The decimal mark; further markers of a missing value, such as ``"?"``; and columns whose
        values are categories exactly as typed.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"sex": ["F", "M"], "hired": [0, 1], "degree": 1, "n": 50})
    >>> found = audit_data(table, protected="sex", output="hired", critical="degree", counts="n")
    >>> round(found.visible_non_exempt, 6)
    1.0
    """
    roles = Roles(
        protected=as_names(protected, "protected"),
        output=one_name(output, "output"),
        critical=as_names(critical, "critical"),
        also_given=as_names(also_given, "also_given"),
        label=None if label is None else one_name(label, "label"),
        counts=None if counts is None else one_name(counts, "counts"),
    )
    check_known([strata], _STRATA, kind="choice", argument="strata")
    seed, threads = check_whole(seed, "seed"), thread_count(n_jobs)
    bands = roles.bands(bins, threshold)
    header = None if names is None else as_texts(names)
    layout = Layout(names=header, skip=skip, delimiter=delimiter, encoding=encoding, sheet=sheet)
    spelling = Spelling(
        decimal=decimal,
        missing_values=as_texts(missing_values),
        as_text=as_names(as_text, "as_text"),
    )
    cells = read_cells(
        data,
        roles.columns,
        counts=roles.counts,
        bands=bands,
        missing=missing,
        layout=layout,
        spelling=spelling,
        threads=threads,
    )
    settings = {
        "counts": roles.counts,
        "bins": {name: own.labels() for name, own in bands.items()},
        "strata": strata,
        "missing": missing,
        **asdict(layout),
        **asdict(spelling),
    }
    return Assessment(cells, roles, strata, seed).result(favourable, settings)

"""Audit a table of decisions, with no causal model."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, as_names, check_known, quoted
from causalexempt.observational import measures
from causalexempt.observational.roles import Roles, one_name
from causalexempt.observational.sparsity import chance_information, check_is_decision, sparse_cells
from causalexempt.results.data_audit import DataAudit, GroupCounts, Level, level_name
from causalexempt.results.uncertainty import Bracket
from causalexempt.tables.cells import Cells, joint_codes, read_cells
from causalexempt.tables.options import Layout, Spelling, as_texts, option

_STRATA = ("auto", "exact")
_CERTIFIED_GAP = 1e-6
_NOTABLE_CHANCE = 0.25
_NO_SAMPLING_ERROR = (
    "These figures describe the people in this table. Their intervals are the solver's bounds and "
    "hold no sampling error, so a small value may be chance."
)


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
    names: Iterable[str] | None = None,
    skip: int = 0,
    delimiter: str | None = None,
    encoding: str | None = None,
    decimal: str = ".",
    missing_values: str | float | Iterable[str | float] = (),
    as_text: str | Iterable[str] = (),
) -> DataAudit:
    """Measure how much of the disparity in a table the critical features cannot explain.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow frame, or the path of a CSV, TSV or Parquet file.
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
        ``"exact"`` makes a stratum of each distinct value of the critical features. ``"auto"``
        does so too, but refuses strata too sparse to trust.
    missing
        What to do with a missing value: ``"error"``, ``"drop"`` the person, or keep a ``"level"``.
    seed
        Exact strata draw nothing at random, so every seed gives the same answer.
    n_jobs
        Threads that read a file. None or -1 uses every core.
    names, skip, delimiter, encoding
        For a text file: column names if it has no header, lines to pass over first, the
        character between fields, and the encoding if it is not UTF-8.
    decimal, missing_values, as_text
        The decimal mark; further markers of a missing value, such as ``"?"``; and columns whose
        values are categories exactly as typed.

    Examples
    --------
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
    if not isinstance(seed, Integral) or seed < 0:
        raise CausalExemptError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and (n_jobs > 0 or n_jobs == -1)):
        raise CausalExemptError(f"n_jobs must be 1 or more, or -1 for every core, not {n_jobs!r}.")
    cells = read_cells(
        data,
        roles.columns,
        counts=roles.counts,
        bands=roles.bands(bins, threshold),
        missing=missing,
        layout=Layout(
            names=None if names is None else as_texts(names),
            skip=skip,
            delimiter=delimiter,
            encoding=encoding,
        ),
        spelling=Spelling(
            decimal=decimal,
            missing_values=as_texts(missing_values),
            as_text=as_names(as_text, "as_text"),
        ),
        threads=None if n_jobs is None or n_jobs == -1 else int(n_jobs),
    )
    return _audit_cells(cells, roles, strata)


def _audit_cells(cells: Cells, roles: Roles, strata: str) -> DataAudit:
    frame, people = cells.frame, cells.people
    z, y, x = (joint_codes(frame, n) for n in (roles.protected, [roles.output], roles.critical))
    if not z.any():
        only = ", ".join(map(level_name, _levels(frame, roles.protected, z)[0]))
        raise CausalExemptError(
            f"Everyone has {only!r} in {quoted(roles.protected)}, so there are no groups to "
            "compare. Check the column, and any filter or bins on it."
        )
    check_is_decision(cells, roles.output)

    visible = measures.disparity(z, y, people)
    sparse = list(sparse_cells(cells, roles, visible))
    if sparse and strata == "auto":
        raise CausalExemptError(
            f"{sparse[0]} Cut numbers into bands with {option('bins')} or use fewer columns; or, "
            f"to insist, set {option('strata')} to 'exact'."
        )

    conditional = measures.conditional_disparity(z, y, x, people)
    unique, bracket = measures.unique_disparity(z, y, x, people)
    # Uni is at most either of these. Holding it there keeps rounding from making a part negative.
    unique, low, high = (
        min(max(value, 0.0), visible, conditional)
        for value in (unique, bracket.lower, bracket.upper)
    )
    bounded = {
        "visible": (visible, visible, visible),
        "visible_non_exempt": (unique, low, high),
        "visible_exempt": (visible - unique, visible - high, visible - low),
        "synergy": (conditional - unique, conditional - high, conditional - low),
        "conditional": (conditional, conditional, conditional),
    }
    optional = {
        "conditional_extended": roles.critical + roles.also_given if roles.also_given else (),
        "equalized_odds": () if roles.label is None else (roles.label,),
    }
    for name, given in optional.items():
        if given:
            value = measures.conditional_disparity(z, y, joint_codes(frame, given), people)
            bounded[name] = (value, value, value)
    values: dict[str, Any] = dict.fromkeys(optional) | {k: v[0] for k, v in bounded.items()}

    table = measures.crosstab(z, y, people).astype(np.int64)
    strata_count = int(x.max()) + 1
    doubts = sparse or _chance_note(len(table), strata_count, int(people.sum()), visible, unique)
    if not y.any():
        doubts.append(f"Everyone has the same {roles.output!r}, so no disparity is possible.")
    if high - low > _CERTIFIED_GAP:
        doubts.append(f"The solver could place visible_non_exempt only in [{low:g}, {high:g}].")
    return DataAudit(
        **values,
        people=int(people.sum()),
        dropped=cells.dropped,
        protected=roles.protected,
        output=roles.output,
        critical=roles.critical,
        also_given=roles.also_given,
        label=roles.label,
        strata="exact",
        strata_count=strata_count,
        notes=(*cells.notes, *doubts, _NO_SAMPLING_ERROR),
        _uncertainty={name: Bracket(*bounds) for name, (_, *bounds) in bounded.items()},
        _counts=GroupCounts(
            groups=_levels(frame, roles.protected, z),
            decisions=tuple(level for (level,) in _levels(frame, [roles.output], y)),
            counts=tuple(map(tuple, table.tolist())),
        ),
    )


def _chance_note(groups: int, strata: int, people: int, visible: float, unique: float) -> list[str]:
    chance = chance_information(groups, strata, people)
    if min(chance, visible - unique) <= max(_NOTABLE_CHANCE * visible, _CERTIFIED_GAP):
        return []
    return [
        f"With {people:,} people, {strata:,} strata of pure noise would reveal about {chance:.2g} "
        "bits of the group, so some of the exempt part may be chance."
    ]


def _levels(
    frame: pd.DataFrame, names: Sequence[str], codes: np.ndarray
) -> tuple[tuple[Level, ...], ...]:
    """The values of ``names`` that each code stands for."""
    examples = np.unique(codes, return_index=True)[1]
    columns = []
    for name in names:
        levels = [*frame[name].cat.categories.tolist(), None]
        columns.append([levels[code] for code in frame[name].cat.codes.to_numpy()[examples]])
    return tuple(zip(*columns, strict=True))

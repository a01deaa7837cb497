"""Audit a table of decisions, with no causal model."""

from collections.abc import Iterable, Mapping
from typing import Any

from causalexempt.contrasts.grouped import read_grouped
from causalexempt.contrasts.roles import Roles, name_or_none, probability_columns
from causalexempt.errors import as_names, one_name
from causalexempt.observational.assessment import Assessment
from causalexempt.results.audit.table import DataAudit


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
    reference: Any = None,
    features: str | Iterable[str] = (),
    weights: str | None = None,
    cluster: str | None = None,
    by: str | Iterable[str] | None = None,
    group_probabilities: Mapping[Any, str] | None = None,
    learner: Any = None,
    names: Iterable[str] | None = None,
    skip: int = 0,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str = ".",
    missing_values: str | float | Iterable[str | float] = (),
    as_text: str | Iterable[str] = (),
) -> DataAudit:
    """Measure each group's gap in a table, and how much of it the critical features leave.

    A group's unexplained gap is its mean outcome, less that of the people in the reference group
    who have the same critical features. The disparity is also measured in bits, by
    ``Uni(Z : Y | X_c)``, ``I(Z; Y | X_c)`` and ``I(Z; Y | X_c, X')``. No causal model is needed.

    Parameters
    ----------
    data : frame, dict or path
        A pandas, Polars or Arrow frame, or the path of a CSV, TSV, xlsx or Parquet file. A
        pattern such as ``"parts/*.parquet"`` reads many Parquet files as one.
    protected : str or list of str
        The columns whose combinations are the groups, Z.
    output : str
        The column of decisions, scores or amounts, Y.
    critical : str or list of str
        The columns that the output may rightly depend on, X_c. May be empty.
    also_given : str or list of str, default=()
        Further columns X' to hold equal, for ``conditional_extended``.
    label : str, optional
        The column of true outcomes, for ``error_rates``, ``calibration`` and ``equalized_odds``.
    counts : str, optional
        A column that says how many people each row stands for. Not survey weights.
    bins : dict, optional
        Cuts by column, as in ``{"hours": [35, 40, 45]}``. A band includes its upper edge.
    threshold : float or list of float, optional
        One cut or several that turn a score into a decision, ``score > cut``.
    strata : {"auto", "exact", "learned"}, default="auto"
        ``"exact"`` makes a stratum of each distinct value of the critical features. ``"learned"``
        compares people by cross-fitted predictions of their group and output. ``"auto"`` learns
        where exact strata would be sparse.
    missing : {"error", "drop", "level"}, default="error"
        Whether a missing value is refused, leaves the person out, or is a value of its own.
    seed : int, default=0
        Decides the folds, the bootstrap and the placebo.
    n_jobs : int, optional
        Threads that read a file. None or -1 uses every core.
    favourable : label or list of labels, optional
        The decision that people want. By default it is the one of two that reads like 1, "yes",
        "hired" or "> cut", with a warning.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default it is the largest.
    features : str or list of str, default=()
        Other columns, whose ``proxies`` say how much of the unexplained gap each accounts for.
    weights : str, optional
        A column of sampling weights, at any scale.
    cluster : str, optional
        A column whose values tie rows together, such as a person who applies many times.
    by : str or list of str, optional
        Columns whose values are ``slices``, each audited apart.
    group_probabilities : dict, optional
        A column of probabilities for each group, as in ``{"Black": "p_black", "White":
        "p_white"}``. ``protected`` then only names the attribute, and the bits are None.
    learner : estimator, str or list, optional
        What predicts the group and the output from the critical features: scikit-learn
        estimators, or any of ``"constant"``, ``"linear"``, ``"splines"``, ``"codes"``,
        ``"quadratic"``, ``"boosting"``, ``"tree"`` and ``"rule"``. By default all are stacked.
    names : list of str, optional
        Column names, for a file with no header.
    skip : int, default=0
        Lines to pass over at the top of a file.
    delimiter, encoding : str, optional
        The character between fields, and the encoding if it is not UTF-8.
    sheet : str, optional
        The sheet of a workbook that has several.
    decimal : {".", ","}, default="."
        The decimal mark.
    missing_values : value or list of values, default=()
        Further markers of a missing value, such as ``"?"``.
    as_text : str or list of str, default=()
        Columns whose values are categories exactly as typed.

    Returns
    -------
    DataAudit
        ``verdict`` is the finding in words, and ``gaps`` has its figures.

    Raises
    ------
    CausalExemptError
        If the table or an argument cannot be used. The message names the cause.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Observational Measures 1 to 3.

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"sex": list("FFMM"), "hired": [0, 1, 0, 1], "n": [70, 30, 60, 90]}
    >>> roles = {"protected": "sex", "output": "hired", "counts": "n", "favourable": 1}
    >>> found = ce.audit_data(table, critical=(), **roles)
    >>> found.gaps.loc["F", ["unexplained", "people"]].round(6).tolist()
    [-0.3, -30.0]
    """
    roles = Roles(
        protected=as_names(protected, "protected"),
        output=(one_name(output, "output"),),
        critical=as_names(critical, "critical"),
        also_given=as_names(also_given, "also_given"),
        label=name_or_none(label, "label"),
        counts=name_or_none(counts, "counts"),
        weights=name_or_none(weights, "weights"),
        group_probabilities=probability_columns(group_probabilities),
        features=as_names(features, "features"),
        cluster=name_or_none(cluster, "cluster"),
        by=() if by is None else as_names(by, "by"),
    )
    grouped = read_grouped(
        data,
        roles,
        reference=reference,
        bins=bins,
        threshold=threshold,
        strata=strata,
        learner=learner,
        missing=missing,
        seed=seed,
        n_jobs=n_jobs,
        names=names,
        skip=skip,
        delimiter=delimiter,
        encoding=encoding,
        sheet=sheet,
        decimal=decimal,
        missing_values=missing_values,
        as_text=as_text,
    )
    return Assessment(grouped, grouped.outcome(roles.output[0], favourable)).result()

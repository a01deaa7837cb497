"""``ce.audit_data``: a table of decisions, with no causal model."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.reading import read_audited
from causalexempt.errors import CausalExemptError, one_name
from causalexempt.estimates.intervals import LEVEL
from causalexempt.observational.adjustment import adjusted
from causalexempt.observational.bits.measures import TableBits, measure_bits
from causalexempt.observational.funnel import Funnel
from causalexempt.observational.gaps import comparisons, within_slice
from causalexempt.observational.learners import FOLDS
from causalexempt.observational.proxies import proxy_rows
from causalexempt.results.audit.table import DataAudit
from causalexempt.results.calls import recorded
from causalexempt.work import OutOfTime, each, until


@recorded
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
    min_group: int = 5,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    favourable: Any = None,
    favourable_label: Any = None,
    reference: Any = None,
    features: str | Iterable[str] = (),
    weights: str | None = None,
    cluster: str | None = None,
    by: str | Iterable[str] | None = None,
    slate: str | None = None,
    top: int | None = None,
    position: str | None = None,
    stages: Iterable[Any] | None = None,
    group_probabilities: Mapping[Any, str] | None = None,
    learner: Any = None,
    names: Iterable[str] | None = None,
    skip: int = 0,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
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
    min_group : int, default=5
        A group or a slice of fewer people is named and counted, but has no figures.
    seed : int, default=0
        Decides the folds, the bootstrap and the placebo.
    n_jobs : int, optional
        Threads that read a file, and worker processes that share the slices and the proxies, or -1
        for every core. By default every core reads, and there is one worker or as many as
        ``joblib.parallel_config`` says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which learners are fitted on no further splits into folds, and ``proxies``
        that are unfinished are left out, with a note. Every gap and measure in bits is always
        finished, on one split at least.
    favourable : label or list of labels, optional
        The decision that people want or, for a score or an amount, ``"high"`` or ``"low"``. Without
        it there are no impact ratios, and a gap is in the mean or in the later of two values.
    favourable_label : label, optional
        The good value of ``label``, which error rates pair with the ``favourable`` decision. It is
        needed unless the two are spelt alike and go together in the table.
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
    slate : str, optional
        The column that says who competes with whom. ``output`` is then a rank or a score, and
        ``favourable`` says whether ``"low"`` or ``"high"`` comes first. People are compared with
        their rivals, with no ``strata`` or ``learner``, and the bits are None.
    top : int, optional
        With ``slate``, the outcome is a place among the first so many. Without it, the outcome is
        exposure, ``1 / log2(1 + place)``. People who tie share their places equally.
    position : str, optional
        With ``slate``, the column of the order in which people were shown. ``marginal_groups``
        then has each position's rate, but for any that ``min_group`` withholds.
    stages : list of labels, optional
        The stages of a funnel in their order, of which ``output`` is the last that each person
        reached. The gaps are then in reaching the last, and ``funnel`` splits them by stage.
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
    decimal : {".", ","}, optional
        The decimal mark. By default it is a full stop, unless that may mark thousands.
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

    Notes
    -----
    Each column has one role, but those in ``by`` and ``cluster`` may also be critical. An output of
    three or more labels has gaps only with ``favourable``. A number with over 20 values, or with
    fractions or over 10 values that seldom repeat, has the bits of its deciles. The impact ratios
    of a number compare the shares beyond its median.

    ``strata="auto"`` is exact unless the strata average under 5 people, or there are over 10 and
    either they average under 5 people of each group, or chance alone would give them over a tenth
    of ``visible`` and over 0.01 bits (0.001 past 50 strata). Learned strata take at most 40
    decisions, and their bits need 50 people. Over 10 groups or decisions that average under 5
    people are refused, unless ``strata="exact"``.

    Learners read dates, times of day and amounts in one unit as numbers. Dates stay labels if every
    one could have its day and month either way round. Your own ``learner`` gets numbers scaled and
    labels as indicators, and a weighted resample if it takes no weights. ``features`` take ``2**k``
    fits for k columns up to 6, and about 6 k beyond.

    With ``slate``, each slate is a cluster, and a slate of one is refused. So are ``counts``,
    ``cluster``, ``label``, ``also_given``, ``threshold`` and ``group_probabilities``. People of a
    small group, or with a missing value, still take places but are in no rate.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Observational Measures 1 to 3.

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"sex": list("FFMM"), "hired": [0, 1, 0, 1], "n": [70, 30, 60, 90]}
    >>> roles = {"protected": "sex", "output": "hired", "counts": "n", "favourable": 1}
    >>> result = ce.audit_data(table, critical=(), **roles)
    >>> result.gaps.loc["F", ["unexplained", "people"]].round(6).tolist()
    [-0.3, -30.0]
    """
    arguments = dict(locals(), output=one_name(output, "output"))
    del arguments["stages"]
    return audit_grouped(read_audited(**arguments), favourable, n_jobs, stages)


def audit_grouped(
    grouped: GroupedTable, favourable: Any, n_jobs: int | None, stages: Any = None
) -> DataAudit:
    """The audit of a table that has been read, with its equal rows merged."""
    roles = grouped.roles
    funnel = None if stages is None else Funnel(grouped, stages, favourable)
    outcome = funnel.outcome if funnel else grouped.outcome(roles.output[0], favourable)
    notes = [*grouped.cells.notes, *findings.check_spread(grouped, outcome)]
    findings.check_slices(grouped)
    adjustment = adjusted(*grouped.narrowed(outcome))
    (adjusted_outcome,) = adjustment.outcomes
    notes += adjustment.notes

    bits = TableBits()
    if grouped.probabilities is None and not grouped.slates:
        bits = measure_bits(adjustment, grouped, outcome)
    elif outcome.values is None:
        raise CausalExemptError(f"group_probabilities gives only gaps. {outcome.notes[0]}")
    compared = {}
    slices = []
    proxies = []
    cross_fits = None
    if outcome.values is not None:
        compared = comparisons(adjustment, adjusted_outcome.numbers)
        if adjustment.learns_gaps and not grouped.slates:
            cross_fits = min(adjustment.splits, adjustment.outcome_fits.splits), FOLDS
        if roles.by:
            sliced = grouped.narrowed(outcome, roles.by)
            slices = list(findings.slice_rows(*sliced, within_slice, partial(each, n_jobs=n_jobs)))
        if roles.features:
            names = roles.critical + roles.features
            holding = adjusted(*grouped.narrowed(outcome, names), names=names)
            notes += holding.notes
            with suppress(OutOfTime), until(grouped.deadline):
                proxies = list(proxy_rows(holding.grouped, holding.outcomes[0], compared, n_jobs))
    evidence, census, doubts = findings.tabulate(
        grouped,
        outcome,
        adjustment.features,
        compared,
        slices,
        bits.shortfalls,
        (adjustment.grouped, adjusted_outcome),
        list(funnel.stages()) if funnel else (),
    )
    if bits.tests:
        evidence = replace(evidence, tests=bits.tests, non_exempt=bits.tests.p_value <= LEVEL)
    return DataAudit(
        **grouped.headcount(),
        contrast=evidence.contrast,
        evidence=replace(evidence, proxies=tuple(proxies)),
        census=census,
        also_given=roles.also_given,
        features=roles.features,
        notes=(*notes, *bits.notes, *doubts, *findings.lateness(grouped)),
        cross_fits=cross_fits,
        learners=tuple(map(str, grouped.learners)),
        estimates=bits.estimates,
        ranges=bits.ranges,
        sensitivity=dict(bits.sensitivity),
        strata=bits.strata,
        strata_count=bits.strata_count,
        frontiers=bits.frontiers,
    )

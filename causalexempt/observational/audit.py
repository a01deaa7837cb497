"""The calls on a table of decisions, with no causal model: one output's audit, or two compared."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from causalexempt.contrasts.balancing.comparisons import Comparisons
from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.grouped import GroupedTable, read_audited
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.errors import CausalExemptError, as_names, one_name, warn
from causalexempt.estimates.gaps import Change
from causalexempt.estimates.intervals import LEVEL, holm
from causalexempt.observational.adjustment import adjusted
from causalexempt.observational.bits.measures import TableBits, measure_bits
from causalexempt.observational.funnel import Funnel, with_stages
from causalexempt.observational.gaps import comparisons, within_slice
from causalexempt.observational.learners import FOLDS
from causalexempt.observational.proxies import proxy_rows
from causalexempt.results.audit.decisions import DecisionComparison
from causalexempt.results.audit.table import DataAudit
from causalexempt.results.calls import recorded
from causalexempt.tables.cells import fingerprint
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
    fractions that seldom repeat, has the bits of its deciles. The impact ratios of a number compare
    the shares beyond its median.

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
    grouped = read_audited(**arguments)
    roles = grouped.roles
    funnel = None if stages is None else Funnel(grouped, stages, favourable)
    outcome = funnel.outcome if funnel else grouped.outcome(roles.output[0], favourable)
    notes = [*grouped.cells.notes, *findings.check_spread(grouped, outcome)]
    findings.check_slices(grouped)
    adjustment = adjusted(grouped, outcome)
    (adjusted_outcome,) = adjustment.outcomes
    part = adjustment.grouped
    notes += _subsampled(grouped, part)

    bits = TableBits()
    if grouped.probabilities is None and not grouped.slates:
        bits = measure_bits(adjustment)
    elif outcome.no_mean:
        raise CausalExemptError(f"group_probabilities gives only gaps. {outcome.no_mean}")
    compared = {}
    slices = []
    proxies = []
    cross_fits = None
    if outcome.values is not None:
        compared = comparisons(adjustment, adjusted_outcome.numbers)
        if adjustment.learns_gaps and not grouped.slates:
            cross_fits = adjustment.outcome_fits.splits, FOLDS
        if roles.by:
            slices = list(
                findings.slice_rows(grouped, outcome, within_slice, partial(each, n_jobs=n_jobs))
            )
        if roles.features:
            with suppress(OutOfTime), until(grouped.deadline):
                proxies = list(proxy_rows(part, adjusted_outcome, compared, n_jobs=n_jobs))
    evidence, census, doubts = findings.tabulate(
        grouped,
        outcome,
        adjustment.features,
        compared,
        slices,
        bits.shortfalls,
        (part, adjusted_outcome),
    )
    if funnel:
        evidence = with_stages(evidence, list(funnel.stages()))
    if bits.tests:
        evidence = replace(evidence, tests=bits.tests, non_exempt=bits.tests.p_value <= LEVEL)
    return DataAudit(
        contrast=evidence.contrast,
        evidence=replace(evidence, proxies=tuple(proxies)),
        census=census,
        people=census.people,
        seed=grouped.seed,
        also_given=roles.also_given,
        features=roles.features,
        fingerprint=fingerprint(grouped.cells.frame, grouped.cells.people),
        notes=(*notes, *bits.notes, *doubts, *lateness(grouped)),
        cross_fits=cross_fits,
        learners=tuple(map(str, grouped.learners)),
        estimates=bits.estimates,
        ranges=bits.ranges,
        sensitivity=dict(bits.sensitivity),
        strata=bits.strata,
        strata_count=bits.strata_count,
        frontiers=bits.frontiers,
    )


@recorded
def compare_decisions(
    data: Any,
    *,
    protected: str | Iterable[str],
    outputs: Iterable[str],
    critical: str | Iterable[str],
    favourable: Any = None,
    counts: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    group_probabilities: Mapping[Any, str] | None = None,
    reference: Any = None,
    bins: Mapping[str, float | Iterable[float]] | None = None,
    threshold: float | Iterable[float] | None = None,
    strata: str = "auto",
    learner: Any = None,
    missing: str = "error",
    min_group: int = 5,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    names: Iterable[str] | None = None,
    skip: int = 0,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    missing_values: str | float | Iterable[str | float] = (),
    as_text: str | Iterable[str] = (),
) -> DecisionComparison:
    """Measure how the unexplained gaps change from one model to another, on the same people.

    Parameters
    ----------
    data : frame, dict or path
        The table, as for ``audit_data``.
    protected : str or list of str
        The columns whose combinations are the groups.
    outputs : list of str
        The two columns of decisions, scores or amounts. Changes are the second less the first.
    critical : str or list of str
        The columns that the outputs may rightly depend on. May be empty.
    favourable : label or list of labels, optional
        The decision that people want, as for ``audit_data``.
    counts : str, optional
        A column that says how many people each row stands for.
    weights : str, optional
        A column of sampling weights, at any scale.
    cluster : str, optional
        A column whose values tie rows together, such as a person who applies many times.
    group_probabilities : dict, optional
        A column of probabilities for each group, as for ``audit_data``.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default it is the largest.
    bins : dict, optional
        Cuts by column, as in ``{"hours": [35, 40, 45]}``. A band includes its upper edge.
    threshold : float or list of float, optional
        One cut or several that turn both scores into decisions, ``score > cut``.
    strata : {"auto", "exact", "learned"}, default="auto"
        How people are matched on the critical features, as for ``audit_data``.
    learner : estimator, str or list, optional
        What predicts the group and the outputs from the critical features, as for ``audit_data``.
    missing : {"error", "drop", "level"}, default="error"
        Whether a missing value is refused, leaves the person out, or is a value of its own.
    min_group : int, default=5
        A group or a slice of fewer people is named and counted, but has no figures.
    seed : int, default=0
        Decides the folds.
    n_jobs : int, optional
        Threads that read a file. None or -1 uses every core.
    time_limit : float, optional
        Seconds after which learners are fitted on no further splits into folds, with a note. Every
        change is always finished, on one split at least.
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
    DecisionComparison
        ``gaps`` has each group's ``change`` with its paired interval, and ``verdict`` says it.

    Raises
    ------
    CausalExemptError
        If the outputs are not two of one kind, or as ``audit_data`` does.

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"sex": list("FFMM"), "old": [0, 1, 1, 1], "new": [1, 1, 1, 1], "n": [50] * 4}
    >>> roles = {"protected": "sex", "critical": (), "counts": "n", "favourable": 1}
    >>> result = ce.compare_decisions(table, outputs=["old", "new"], reference="M", **roles)
    >>> float(result.gaps.loc["F", "change"].round(6))
    0.5
    """
    arguments = dict(locals())
    columns = as_names(arguments.pop("outputs"), "outputs")
    if len(columns) != 2:
        raise CausalExemptError(f"outputs takes two different columns, not {outputs!r}.")
    grouped = read_audited(output=columns, **arguments)
    outcomes = [grouped.outcome(name, favourable) for name in columns]
    notes = [*grouped.cells.notes, *findings.check_spread(grouped, outcomes[0])]
    scales = []
    for outcome in outcomes:
        if outcome.scale is None:
            raise CausalExemptError(outcome.no_mean)
        scales.append(outcome.scale)
    first, second = scales
    if first.counted != second.counted and not all(
        scale.counted and scale.sign for scale in scales
    ):
        raise CausalExemptError(
            f"outputs: the {first.name} and the {second.name} are not on one scale. Give two "
            "numbers, or two decisions and their favourable value."
        )
    adjustment = adjusted(grouped, *outcomes)
    notes += _subsampled(grouped, adjustment.grouped)
    compared = [comparisons(adjustment, outcome.numbers) for outcome in adjustment.outcomes]
    return DecisionComparison(
        contrast=grouped.contrast(second),
        outputs=columns,
        people=int(grouped.cells.people.sum()),
        dropped=grouped.cells.dropped,
        seed=grouped.seed,
        fingerprint=fingerprint(grouped.cells.frame, grouped.cells.people),
        withheld=sum(grouped.withheld.values()),
        notes=(*notes, *lateness(grouped)),
        changes=paired_changes(grouped, outcomes, compared),
    )


def paired_changes(
    grouped: GroupedTable, outcomes: Sequence[Outcome], compared: Sequence[Comparisons]
) -> tuple[Change, ...]:
    """For each group but the reference, the second outcome's unexplained gap less the first's."""
    old, new = (outcome.numbers.astype(float) for outcome in outcomes)
    least = max(findings.resolution(old), findings.resolution(new))
    spread = grouped.sample.spread(new - old, 0)
    before, after = map(findings.gap_rows, [grouped] * 2, outcomes, compared)
    changes = []
    for group, row in zip(grouped.others, before, strict=True):
        change = row.test
        if group in compared[0]:
            first, second = (by_group[group].unexplained for by_group in compared)
            change = (second - first).wald(like=first, resolution=least, spread=spread)
        # Each gap in a share lies within 1 of 0, so their difference lies within 2.
        changes.append(replace(change, trials=row.test.trials, bound=2.0))
    return tuple(map(Change, before, after, changes, holm(change.p_value for change in changes)))


def _subsampled(whole: GroupedTable, part: GroupedTable) -> list[str]:
    if part is whole:
        return []
    return [
        f"The gaps and any bits rest on {len(part.z):,} of the {len(whole.z):,} distinct rows, "
        "drawn at random within each group, and their intervals allow for that. Rates are of "
        "everyone."
    ]


def lateness(grouped: GroupedTable) -> list[str]:
    """A note and a warning, if the deadline has passed."""
    if time.time() <= grouped.deadline:
        return []
    note = (
        "The time limit was reached. From then on, any learners were fitted on fewer splits into "
        "folds, so the answer depends more on the seed, and any unfinished proxies were left out."
    )
    warn(note)
    return [note]

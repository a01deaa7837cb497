"""``ce.compare_decisions``: two outputs of one table, audited on the same people."""

from collections.abc import Iterable, Mapping
from typing import Any

from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.reading import read_audited
from causalexempt.errors import CausalExemptError, as_names
from causalexempt.observational.adjustment import adjusted
from causalexempt.observational.gaps import comparisons
from causalexempt.results.audit.decisions import DecisionComparison
from causalexempt.results.calls import recorded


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
    scales = [outcome.scale for outcome in outcomes]
    first, second = scales
    if first.counted != second.counted and not all(
        scale.counted and scale.sign for scale in scales
    ):
        raise CausalExemptError(
            f"outputs: the {first.name} and the {second.name} are not on one scale. Give two "
            "numbers, or two decisions and their favourable value."
        )
    adjustment = adjusted(grouped, *outcomes)
    notes += adjustment.notes
    compared = [comparisons(adjustment, outcome.numbers) for outcome in adjustment.outcomes]
    return DecisionComparison(
        **grouped.headcount(),
        contrast=grouped.contrast(second),
        outputs=columns,
        notes=(*notes, *findings.lateness(grouped)),
        changes=findings.paired_changes(grouped, outcomes, compared),
    )

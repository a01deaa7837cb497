"""``ce.audit_model``: a trained model and a table, with no causal model."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import sha256
from itertools import chain, combinations, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from causalexempt.contrasts.frames.findings import paired_changes
from causalexempt.contrasts.grouped import Roles
from causalexempt.errors import Caveat, as_names, check_whole, quoted
from causalexempt.estimates.bits import Bits, Split, Spread
from causalexempt.estimates.contrast import Names
from causalexempt.estimates.gaps import Change
from causalexempt.information.shannon import check_tolerance
from causalexempt.predictors.adapt import ScoreChoice, as_cuts
from causalexempt.results.audit.trained import ModelAudit
from causalexempt.results.calls import recorded
from causalexempt.results.sensitivity import Sensitivity
from causalexempt.trained.affected import affected_people
from causalexempt.trained.assessment import ModelAssessment
from causalexempt.trained.features.formulas import some_rows
from causalexempt.trained.plans import Planner, in_time
from causalexempt.trained.scoring import CountedModel
from causalexempt.trained.sensitivity import loosened
from causalexempt.trained.table import ModelTable, read_model_table
from causalexempt.work import check_jobs, deadline_in

#: The rows on which a model is first tried, with no limit and with one.
_TRIED_ROWS = 2**8
_TRIED_UNDER_LIMIT = 12
_MOST_TWINS = 2**10
_SHARED_LATENT = "(critical features)"


@recorded
def audit_model(
    model: Any,
    data: Any,
    *,
    protected: str | Iterable[str],
    critical: str | Iterable[str],
    confounders: str | Iterable[str] = (),
    features: str | Iterable[str] | None = None,
    derived: Mapping[str, Callable[[Any], Any]] | None = None,
    threshold: float | Sequence[float] | None = None,
    reference: Any = None,
    favourable: Any = None,
    favourable_label: Any = None,
    positive: Hashable | None = None,
    response_method: str = "auto",
    label: str | None = None,
    counts: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    by: str | Iterable[str] | None = None,
    slate: str | None = None,
    top: int | None = None,
    group_probabilities: Mapping[Any, str] | None = None,
    missing: str = "error",
    min_group: int = 5,
    as_text: str | Iterable[str] = (),
    num_draws: int | None = None,
    tol: float | None = None,
    max_calls: int | None = None,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
    mechanisms: str | Mapping[str, str | Sequence[Any]] | None = None,
) -> ModelAudit:
    """Find who loses by a trained model, by how much, and through which features.

    Each person keeps their critical features, and borrows all others from people of the reference
    group who are like them in those. No causal model is fitted.

    Parameters
    ----------
    model : object
        A scikit-learn estimator or pipeline, a function of a DataFrame, or any other trained model
        that ``SCM.with_predictor`` takes.
    data : DataFrame or dict
        The people. The model gets each cell as it stands, missing ones too.
    protected : str or list of str
        The columns that form the groups. The model need not take them.
    critical : str or list of str
        The columns that the business needs.
    confounders : str or list of str, default=()
        Columns that the group does not cause, such as age. A person's twin keeps them.
    features : str or list of str, optional
        The columns that the model takes. By default, those that it was trained on or, if it kept no
        names, all but ``label``, ``counts``, ``weights``, ``slate`` and ``group_probabilities``.
    derived : dict, optional
        For a column that is computed from others, the function of a frame that computes it, as in
        ``{"use": lambda x: x["bill"] / x["limit"]}``. It is computed again for each twin.
    threshold : float or list of float, optional
        One cut or several that turn the model's score into a decision, ``score > cut``.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default, the largest.
    favourable : label or list of labels, optional
        The decisions that people want or, for a number, ``"high"`` or ``"low"``. Without it, a gap
        is in the mean, or in the share with the later of two values.
    favourable_label : label, optional
        The good value of ``label``, which error rates pair with the ``favourable`` decision. It is
        needed unless the two are spelt alike and go together in the table.
    positive : label, optional
        The class whose probability is the score. By default, the second of two.
    response_method : {"auto", "predict", "predict_proba", "decision_function"}, default="auto"
        The estimator's method to call. ``"auto"`` is ``predict``, or a classifier's
        ``predict_proba`` if there is a ``threshold``, a ``positive`` or a ``slate``.
    label : str, optional
        The column of true outcomes, for ``error_rates`` and ``calibration``.
    counts : str, optional
        A column that says how many people each row stands for. Not survey weights.
    weights : str, optional
        A column of sampling weights, at any scale.
    cluster : str, optional
        A column whose values tie rows together, such as a person who applies many times.
    by : str or list of str, optional
        Columns whose values are ``slices``, each audited apart.
    slate : str, optional
        The column that says who competes with whom. The model's scores rank each slate, and
        ``favourable`` says whether ``"high"`` or ``"low"`` comes first. A twin is ranked against
        the person's real rivals, and keeps any feature that all rivals share. The bits are None.
    top : int, optional
        With ``slate``, the outcome is a place among the first so many. Without it, the outcome is
        exposure, ``1 / log2(1 + place)``. People who tie share their places equally.
    group_probabilities : dict, optional
        A column of probabilities for each group, as for ``ce.audit_data``. There are then gaps and
        proxies, but no bits and no list of who is affected.
    missing : {"error", "drop", "level"}, default="error"
        Whether a missing group, label, cluster or slice is refused, leaves the person out, or is a
        value of its own. A missing feature is always a value like any other.
    min_group : int, default=5
        A group or a slice of fewer people is named and counted, but has no figures.
    as_text : str or list of str, default=()
        Those of the same columns whose values are categories exactly as typed, such as "NA".
    num_draws : int, optional
        The twins of each person. By default 16, or as few as 2 in a very large table.
    tol : float, optional
        About how much the simulation may add to each side of the bits' intervals. By default it is
        0.02 for two groups.
    max_calls : int, optional
        The most rows that the model is given, in all. It costs twins and then people, and so widens
        the intervals.
    time_limit : float, optional
        Seconds to keep within, at the same cost. The smallest audit is always finished.
    n_jobs : int, optional
        Worker processes that call the model, or -1 for every core. By default one, or as
        ``joblib.parallel_config`` says. Their number does not change the answer.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    mechanisms : str or dict, optional
        How ``result.posterior`` models each column, as for ``ce.fit_graph``.

    Returns
    -------
    ModelAudit
        ``verdict`` is the finding in words, and ``gaps`` and ``proxies`` have its figures.

    Raises
    ------
    CausalExemptError
        If a ``derived`` function disagrees with its column, ``max_calls`` is too small for any
        answer, a group has no comparable people, or the model fails on a row, which is shown.

    Notes
    -----
    A tie between columns is believed only if it holds in every row.

    - A function of the group, such as its dummy, counts as the group itself.
    - A function of the critical features or confounders is kept by the twin. The audit finds a step
      or a curve in one column, a small tree, a sum, and anything that rises with the ratio,
      product, difference, least or most of two.
    - The dummies of one category are swapped together.
    - Such a function of other features, but for a tree, is kept true in each twin of ``affected``.
      The proxies swap one column at a time, so only ``derived`` keeps it true there.

    The model is called on up to 131,072 rows at a time. It is not asked twice about equal rows of a
    batch, or about a twin who equals a real row. People who are dropped are still scored, since
    medians and selection rates are of all who applied. With ``slate`` every row is scored, even
    under ``max_calls``. Each ``sensitivity`` of the result, and ``affected`` on other people, has
    the limit of ``max_calls`` again.

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"sex": ["F", "M"] * 200, "test": [0, 0, 1, 1] * 100}
    >>> pay = lambda x: 10 * x["test"] - 3 * (x["sex"] == "F")
    >>> result = ce.audit_model(pay, table, protected="sex", critical="test", reference="M")
    >>> round(float(result.gaps.loc["F", "unexplained"]), 6)
    -3.0
    """
    end = deadline_in(time_limit)
    limit = np.inf if max_calls is None else check_whole(max_calls, "max_calls", lowest=1)
    if num_draws is not None:
        num_draws = check_whole(num_draws, "num_draws", 1, _MOST_TWINS)
    if tol is not None:
        tol = check_tolerance(tol)
    n_jobs = check_jobs(n_jobs)
    wanted = ScoreChoice(response_method, as_cuts(threshold), positive, ranks=bool(slate))
    roles = Roles.named(
        group_probabilities,
        protected=protected,
        label=label,
        counts=counts,
        weights=weights,
        cluster=cluster,
        by=by,
        slate=slate,
    )
    table = read_model_table(
        model,
        data,
        roles,
        features,
        as_names(critical, "critical"),
        as_names(confounders, "confounders"),
        derived,
        reference=reference,
        favourable=favourable,
        favourable_label=favourable_label,
        top=top,
        missing=missing,
        min_group=min_group,
        seed=seed,
        as_text=as_text,
    )
    if mechanisms is not None:
        from causalexempt.inference.graphs.specs import read_specs

        read_specs(mechanisms, table.order)

    count = _TRIED_ROWS if max_calls is None and time_limit is None else _TRIED_UNDER_LIMIT
    tried = table.frame.iloc[some_rows(len(table.frame), count)]
    planner = Planner(table, num_draws, tol)
    planner.check(limit, spent=CountedModel.TRIES * len(tried))
    counted = CountedModel(table.adapters(model, wanted), tried, wanted.cuts, limit, n_jobs)
    audit = in_time(partial(ModelAssessment, table, counted), planner, counted, end)
    return _result(_FollowUps(audit, table, model, wanted, mechanisms), audit.plan == planner.full)


@dataclass
class _FollowUps:
    """What a result can still be asked. Each question has a ``max_calls`` of its own."""

    audit: ModelAssessment
    whole: ModelTable
    model: object
    wanted: ScoreChoice
    mechanisms: object

    def affected(self, people: object) -> pd.DataFrame:
        self.audit.model.calls = 0
        return affected_people(self.audit, people)

    def sensitivity(
        self, stability: object, hidden: Names | None, correlations: object
    ) -> Sensitivity:
        self.audit.model.calls = 0
        return loosened(self.audit, stability, hidden, correlations)

    def scores(self) -> pd.DataFrame:
        """By the table's labels, each person's outcome less their twins', and their own."""
        scored = self.audit.scored
        columns = {"score": scored.mean_changes, "value": scored.values}
        return pd.DataFrame(columns, self.audit.table.frame.index)

    def changes(self, other: "_FollowUps") -> tuple[Change, ...]:
        pair = self.audit.scored, other.audit.scored
        compared = [one.cohort.comparer.comparisons(one.values, one.mean_changes) for one in pair]
        return paired_changes(
            pair[0].output.grouped, [one.output.outcome for one in pair], compared
        )

    @cached_property
    def posterior(self) -> Any:
        # Only this loads torch.
        from causalexempt.trained.posterior import fit_posterior

        return fit_posterior(self.whole, self.model, self.wanted, self.mechanisms)


def _result(follow_ups: _FollowUps, is_full: bool) -> ModelAudit:
    """``is_full`` unless a limit cut the audit."""
    audit = follow_ups.audit
    table = audit.table
    cohort = audit.cohort
    estimates, spread, first_is_best = audit.bits or ({}, Spread(xr.Dataset(), {}), False)
    coupling = {}
    shared: Names = ()
    others: Names = ()
    if estimates:
        for block in cohort.blocks:
            coupling[block.columns[0]] = "maximal" if block.edges is None else "rank"
        shared = (_SHARED_LATENT,) if table.given else ()
        others = (*coupling, *table.noise)
    bits = Bits(
        estimates=estimates,
        split=Split(shared, others) if first_is_best else Split((), shared + others),
        method="sampled",
        tol=audit.plan.tolerance,
        converged=is_full,
        spread=spread,
        in_deciles=bool(audit.twins and audit.scored.output.outcome.deciles),
    )

    held = cohort.ties.determined
    copies = cohort.ties.direct[len(table.protected) :]
    notes = [*table.grouped.cells.notes, *audit.model.adapter.notes, *audit.notes]
    if held:
        notes.append(
            f"A twin also keeps {quoted(held)}, which the columns that it keeps determine."
        )
    if copies:
        notes.append(f"To use {quoted(copies)} is to use the group, since the two go together.")
    if not is_full:
        notes += _limit_notes(audit, len(follow_ups.whole.frame))
    if audit.twins:
        notes += audit.twins.notes
    model = follow_ups.model
    headcount = table.grouped.headcount()
    headcount["fingerprint"] = follow_ups.whole.fingerprint()
    return ModelAudit(
        **headcount,
        contrast=audit.evidence.contrast,
        evidence=audit.evidence,
        census=audit.census,
        bits=bits,
        estimates=estimates,
        spread=spread,
        ranges=audit.bits and audit.worlds.bounds(),
        latents=shared + others,
        coupling=coupling,
        features=table.features,
        order=table.order,
        held=held,
        direct=copies,
        derived=tuple(formula.name for formula in table.derived),
        twins=audit.plan.twins,
        calls=audit.model.calls,
        threshold=audit.model.cuts,
        positive=audit.model.adapter.positive,
        # In single precision, which the order of a sum seldom reaches.
        model_fingerprint=sha256(audit.scored.scorer.real.astype("<f4").tobytes()).hexdigest(),
        notes=tuple(dict.fromkeys(notes)),
        graph=_outline(audit),
        model_name=getattr(model, "__name__", type(model).__name__),
        follow_ups=follow_ups,
    )


def _limit_notes(audit: ModelAssessment, rows: int) -> list[str]:
    """What a limit cost, in a table of so many ``rows``."""
    notes = ["To keep within the limit, fewer twins were made, so intervals are wider."]
    if audit.plan.people < rows:
        notes[0] = Caveat(
            f"To keep within the limit, only {len(audit.cohort):,} rows were audited, of {rows:,}. "
            "They were drawn by group, and counts are scaled up."
        )
    if not audit.evidence.proxies:
        notes.append("The limit left no room to share the gap among the features.")
    if audit.twins and not audit.plan.in_placebo:
        notes.append("The limit left no room to test for masked bias.")
    return notes


def _outline(audit: ModelAssessment) -> tuple[tuple[str, str], ...]:
    """The roles as a graph, with the features that are not held as one node."""
    contrast = audit.evidence.contrast
    ties = audit.cohort.ties
    others = ties.free
    if len(others) > 1:
        others = [f"{len(others)} other features"]
    layers = [contrast.confounders, contrast.protected, contrast.critical, others]
    edges = [edge for pair in combinations(layers, 2) for edge in product(*pair)]
    read = {*audit.table.features, *others}
    if read & set(ties.direct):
        read.update(contrast.protected)
    return (*edges, *((name, contrast.output) for name in chain(*layers) if name in read))

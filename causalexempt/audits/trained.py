"""``ce.audit_model``: a trained model and a table, with no graph."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.audits.api import SAMPLED_DRAWS, audit_request
from causalexempt.audits.contrast import NoMeanError, TwinContrast
from causalexempt.audits.draws import FEWEST_DRAWS, Draws
from causalexempt.audits.overlap import check_overlap
from causalexempt.audits.proxies import DRAWS, find_proxies
from causalexempt.audits.request import checked_request
from causalexempt.clock import deadline_in
from causalexempt.contrasts.findings import gap_rows, with_adjusted
from causalexempt.contrasts.roles import Roles
from causalexempt.contrasts.study import read_study
from causalexempt.errors import (
    CausalExemptError,
    CausalExemptWarning,
    as_names,
    check_whole,
    quoted,
    warn,
)
from causalexempt.inference.graphs.chain import fit_chain, plan_chain
from causalexempt.inference.graphs.kinds import LEAVE_OUT
from causalexempt.inference.graphs.mechanisms import build
from causalexempt.inference.observations import Observations, as_table
from causalexempt.inference.posterior import Posterior, fitted
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.gaps import comparisons
from causalexempt.predictors.adapt import Wanted, trained_columns
from causalexempt.progress import begin_step, steps
from causalexempt.results.audit import ModelAudit
from causalexempt.results.gaps import ModelGap, TableGap
from causalexempt.results.uncertainty import LEVEL, Wald
from causalexempt.scm.api import Names, as_cuts, attach_predictor
from causalexempt.scm.model import Model
from causalexempt.scm.sites import take
from causalexempt.tables.cells import fingerprint
from causalexempt.tables.columns import Column
from causalexempt.tables.frames import named_columns
from causalexempt.tables.options import FrameSpelling

_TRIED_ROWS = 2**10
# The bits follow the finding here, so they get this share of an audit's usual work and draws.
_EFFORT = 1 / 8


def audit_model(
    model: Any,
    data: Any,
    *,
    protected: Names,
    critical: Names,
    confounders: Names = (),
    features: Names | None = None,
    threshold: float | Sequence[float] | None = None,
    reference: Any = None,
    seed: int = 0,
    favourable: Any = None,
    positive: Hashable | None = None,
    response_method: str = "auto",
    mechanisms: str | Mapping[str, str | Sequence[Any]] | None = None,
    counts: str | None = None,
    tol: float | None = None,
    num_draws: int | None = None,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> ModelAudit:
    """Find who loses by a trained model, by how much, and through which features.

    It fits the confounders, the group, the critical features and then the other features, each on
    all that precede it. That order is the result's assumption.

    Parameters
    ----------
    model : object
        A scikit-learn estimator or pipeline, a function of a DataFrame, or any other trained model
        that ``SCM.with_predictor`` takes.
    data : DataFrame or dict
        The people, with the columns as the model takes them. Cells may be missing.
    protected : str or list of str
        The columns that form the groups. The model need not take them.
    critical : str or list of str
        The columns that the business needs.
    confounders : str or list of str, default=()
        Columns that the group does not cause, such as age. A person's twin keeps them.
    features : str or list of str, optional
        The columns that the model takes, causes first. By default, those that it was trained on
        or, if it kept no names, all of them.
    threshold : float or list of float, optional
        One cut or several that turn the model's score into a decision, ``score > cut``.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default, the largest.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    favourable : label or list of labels, optional
        The decisions whose share is measured. By default, the one of two that reads like a yes, or
        else the later. A numeric output is measured by its mean.
    positive : label, optional
        The class whose probability is the score. By default, the second of two.
    response_method : {"auto", "predict", "predict_proba", "decision_function"}, default="auto"
        The estimator's method to call. ``"auto"`` is ``predict``, or a classifier's
        ``predict_proba`` if there is a ``threshold`` or a ``positive``.
    mechanisms : str or dict, optional
        How each column is modelled, as for ``ce.fit_graph``. By default it is chosen from the data.
    counts : str, optional
        A column that says how many people each row stands for.
    tol : float, optional
        The accuracy of the bits, as for ``ce.audit``.
    num_draws : int, optional
        Posterior draws to use, at least 8. By default the bits take 28, the proxies 52, and the
        gaps 100, or 400 if the audit is exact.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which to stop refining. The fit and a first estimate are always finished.

    Returns
    -------
    ModelAudit
        A posterior's ``Audit``, with ``proxies`` and with the fit as ``posterior``.

    Raises
    ------
    CausalExemptError
        If a feature is not in the table or is an identifier, or a column has two roles.

    Examples
    --------
    A few draws keep this example quick. For a real audit, leave ``num_draws`` out.

    >>> import causalexempt as ce
    >>> table = {"sex": ["F", "M"] * 200, "test": [0, 0, 1, 1] * 100}
    >>> pay = lambda x: 10 * x["test"] - 3 * (x["sex"] == "F")
    >>> roles = {"protected": "sex", "critical": "test", "reference": "M"}
    >>> found = ce.audit_model(pay, table, num_draws=8, **roles)
    >>> round(float(found.gaps.loc["F", "unexplained"]), 6)
    -3.0
    """
    end, table, seed = deadline_in(time_limit), as_table(data), check_whole(seed, "seed")
    if features is None:
        features = trained_columns(model, [str(name) for name in table if name != counts])
    roles = _roles(confounders=confounders, protected=protected, critical=critical)
    taken, groups = as_names(features, "features"), roles["protected"]
    leading = {name: role for role, names in roles.items() for name in names}
    order = leading | {name: "features" for name in taken if name not in leading}
    raw, people, notes = _grouped(table, order, groups, counts)
    try:
        plan = plan_chain(raw, people, groups, leading, mechanisms)
    except CausalExemptError as error:
        advice = (
            " To leave a feature out, name the others in features=, and pass a function of those "
            "as the model."
        )
        message = f"{error}{advice}" if LEAVE_OUT in str(error) else str(error)
        raise CausalExemptError(message) from None
    rows = plan.observations
    tried = take(rows.values, np.random.default_rng(0).integers(len(rows), size=_TRIED_ROWS))
    wanted = Wanted(response_method, as_cuts(threshold), positive)
    unfitted = attach_predictor(build(plan.recipe, rows.values), model, taken, wanted, tried)

    # All that can be refused is, before the fit: here at the priors' values of the parameters.
    start = {name: own.numpy() for name, own in unfitted.structure.parameters.items()}
    asked = checked_request(
        unfitted.with_parameters(start), roles["critical"], tol=tol, n_jobs=n_jobs
    )
    check_overlap(asked.model, rows)
    count = None if num_draws is None else check_whole(num_draws, "num_draws", lowest=FEWEST_DRAWS)
    try:
        TwinContrast.of(asked, Draws.of(None, 1), reference, favourable)
    except NoMeanError as error:
        raise CausalExemptError(str(error)) from None

    with steps(6):
        begin_step("fitting")
        noted = replace(plan, notes=(*notes, *plan.notes))
        posterior = Posterior(fit_chain(noted, unfitted, leading, seed), unfitted)
        record, central = fitted(posterior)
        request = replace(asked, model=central.reading(asked.critical), seed=seed, end=end)
        draws = Draws.of(record, count or DRAWS // 2)
        contrast = TwinContrast.of(request, draws, reference, favourable)
        begin_step("the proxies")
        carried = find_proxies(request.for_share(1 / 4), contrast, draws)
        begin_step("the real rows")
        held = [*roles["confounders"], *asked.critical]
        real = _real_gaps(request.model, contrast, rows, held, seed)
        bits, lighter = count or int(_EFFORT * SAMPLED_DRAWS), replace(request, effort=_EFFORT)
        found = audit_request(lighter, record, "auto", bits, contrast, count)
    missed = _missed(found.details.gaps, real)
    if missed:
        warn(
            f"For {quoted(missed)}, the model's gap on simulated people differs from its gap on "
            "the real rows, so the fit misses something. Go by real_gap and real_unexplained."
        )
    rest = [name for name, role in order.items() if role == "features"]
    columns = request.model.columns.frame(rows.values).astype("category")
    given = {own.name: getattr(found, own.name) for own in fields(found)}
    given |= {
        "notes": tuple(dict.fromkeys((*found.notes, *record.notes))),
        "details": replace(
            found.details,
            proxies=carried.details.proxies,
            graph=_outline(roles, rest, taken, found.output),
            real=real,
            missed=missed,
            model=getattr(model, "__name__", type(model).__name__),
            fingerprint=fingerprint(columns, rows.counts),
        ),
    }
    return ModelAudit(**given, posterior=posterior, order=tuple(order), features=taken)


def _roles(**given: Names) -> dict[str, tuple[str, ...]]:
    roles, seen = {role: as_names(names, role) for role, names in given.items()}, dict[str, str]()
    if not roles["protected"]:
        raise CausalExemptError("protected must name at least one column.")
    for role, name in ((role, name) for role, names in roles.items() for name in names):
        if seen.setdefault(name, role) != role:
            raise CausalExemptError(
                f"{name!r} is in both {seen[name]} and {role}. Confounders come before the group "
                "and critical features after it, and a twin keeps both. Choose one."
            )
    return roles


def _grouped(
    table: pd.DataFrame, order: Mapping[str, str], protected: Sequence[str], counts: str | None
) -> tuple[dict[str, pd.Series], np.ndarray, list[str]]:
    """The columns and counts of the rows whose group is known, and a note of any others."""
    raw, people, _ = named_columns(table, order, counts)
    unknown = np.any([Column(name, raw[name], FrameSpelling()).missing for name in protected], 0)
    kept, notes = (people > 0) & ~unknown, []
    if not kept.any():
        raise CausalExemptError(f"protected: {quoted(protected)} is missing for everyone.")
    if lost := people[unknown].sum():
        notes.append(
            f"{lost:,.0f} people were left out, as {quoted(protected)} is missing for them."
        )
        warn(notes[-1])
    return {name: cells[kept] for name, cells in raw.items()}, people[kept], notes


def _real_gaps(
    model: Model, contrast: TwinContrast, rows: Observations, held: Sequence[str], seed: int
) -> tuple[TableGap, ...]:
    """Those of the model's outputs for the real people, with no use of the fitted mechanisms.

    Under the order, a twin's mean outcome is that of the reference's people with equal ``held``.
    """
    drawn = [name for name in model.output_sources if name not in rows.values]
    rng = np.random.default_rng(seed)
    values = rows.values | {name: rng.random((len(rows), 1)) for name in drawn}
    group = contrast.groups.places(values)
    frame = model.columns.frame(
        {name: values[name] for name in model.with_indicators(held)}, blank=False
    )
    frame = frame.set_axis([f"x{at}" for at in range(frame.shape[1])], axis=1)
    y = contrast.outcome(model, values)
    # A table's audit measures two values as a share, which is then scaled back.
    two = len(np.unique(y)) <= 2
    table = frame.assign(group=group, y=y == y.max() if two else y, people=rows.counts)
    roles = Roles(protected=("group",), output=("y",), critical=tuple(frame), counts="people")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CausalExemptWarning)
        study = read_study(table, roles, reference=contrast.reference, seed=seed)
    outcome = study.outcome("y", True if two else None)
    assert outcome.values is not None
    compared = comparisons(Adjustment(study, roles.critical, [outcome]), outcome.values)
    [found] = with_adjusted(gap_rows(study, outcome, dict(compared)))
    span = float(np.ptp(y)) or 1.0 if two else 1.0

    def scaled(own: Wald) -> Wald:
        return replace(
            own,
            value=span * own.value,
            error=span * own.error,
            shift=span * own.shift,
            bound=span * own.bound,
        )

    return tuple(
        replace(
            row,
            levels=contrast.levels[int(row.name)],
            gap=scaled(row.gap),
            unexplained=scaled(row.unexplained),
        )
        for row in found
    )


def _missed(simulated: Sequence[ModelGap], real: Sequence[TableGap]) -> tuple[str, ...]:
    """The groups with a simulated gap that the real rows rule out, by Bonferroni's bound."""
    fit, level, found = {row.levels: row for row in simulated}, 1 - LEVEL / (2 * len(real) or 1), []
    for row, part in ((row, part) for row in real for part in ("gap", "unexplained")):
        own, (low, high) = getattr(fit[row.levels], part), getattr(row, part).interval(level)
        reach = 2 * own.error + 1e-9 * abs(own.value)
        if own.value + reach < low or own.value - reach > high:
            found.append(row.name)
    return tuple(dict.fromkeys(found))


def _outline(
    roles: Mapping[str, Sequence[str]], rest: Sequence[str], taken: Sequence[str], output: str
) -> tuple[tuple[str, str], ...]:
    """The graph with the other features as one node, since each may cause all later ones."""
    others = [f"{len(rest)} other features"] if len(rest) > 1 else [*rest]
    nodes = [*(name for names in roles.values() for name in names), *others]
    edges = [(cause, effect) for at, cause in enumerate(nodes) for effect in nodes[at + 1 :]]
    return (*edges, *((name, output) for name in nodes if name in (*taken, *others)))

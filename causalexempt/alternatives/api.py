"""``ce.search_alternatives``: is there a model about as good, with less of the gap?"""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_regressor
from sklearn.utils.multiclass import type_of_target

from causalexempt.alternatives import measures, people
from causalexempt.alternatives.gaps import GapEstimator, SearchTable, label_outcome
from causalexempt.alternatives.recipes import (
    CandidateRecipe,
    check_estimator,
    is_penalised,
    penalised_recipes,
)
from causalexempt.alternatives.scores import Scorer
from causalexempt.alternatives.search import Search
from causalexempt.alternatives.trials import Trials
from causalexempt.errors import (
    CausalExemptError,
    as_list,
    as_names,
    check_known,
    check_whole,
    option,
    quoted,
    warn,
)
from causalexempt.estimates.search import UNEXPLAINED, Standings
from causalexempt.predictors.adapt import trained_columns
from causalexempt.predictors.estimators import is_fitted, trained_names
from causalexempt.results.calls import recorded
from causalexempt.results.frontier import Frontier, check_loss
from causalexempt.tables import aligned
from causalexempt.tables.cells import fingerprint
from causalexempt.tables.source import as_frame
from causalexempt.work import check_jobs, deadline_in

#: A limit on time and memory, since every candidate is fitted several times.
MAX_ROWS = 1_000_000


@recorded
def search_alternatives(
    X: Any,
    y: Any,
    *,
    sensitive_features: Any,
    critical: str | Iterable[str],
    scm: Any = None,
    estimator: Any = None,
    penalties: str | Iterable[str] | None = None,
    strengths: Iterable[float] | None = None,
    measure: str | None = None,
    test_size: float = 0.3,
    tol: float = 0.005,
    seed: int = 0,
    n_jobs: int | None = None,
    candidates: Any = None,
    selection_rate: float | None = None,
    scoring: Any = None,
    reference: Any = None,
    favourable: Any = None,
    max_loss: float | None = None,
    sample_weight: Any = None,
    held_out: Any = None,
    features: str | Iterable[str] | None = None,
    missing: str = "error",
    time_limit: float | None = None,
) -> Frontier:
    """Look for a model that scores about as well as yours, with a smaller unexplained gap.

    It retrains your estimator on reweighted labels, and without its proxies. The choice is made by
    cross-validation on the training people, and every figure is from the held-out people.

    Parameters
    ----------
    X : frame, dict, array or sparse matrix
        The features and the critical columns, for at most 1,000,000 people.
    y : array-like
        Each person's true class or amount.
    sensitive_features : array-like or frame
        Each person's group, in one column or several.
    critical : str or list of str
        The columns of X that the business needs.
    scm : SCM or Posterior, optional
        With one, each candidate's ``audit`` is of the causal model, and networks may have the
        counterfactual penalty.
    estimator : estimator, optional
        Any with scikit-learn's interface. If it is fitted, it is the baseline as it stands, and
        should not have been trained on the held-out people. A ``FairClassifier`` or a
        ``FairRegressor``, which is the default, is trained with each penalty instead.
    penalties : str or list of str, optional
        For those two networks. By default, every one that can be used.
    strengths : list of float, optional
        For a network, those of each penalty: by default 4 to 6 from 1 to 30. For any other
        estimator, shares of the reweighting that closes the gap: by default 12 even steps to 1.
    measure : str, optional
        What counts as the bias. ``"unexplained"`` is the largest absolute gap of any group. For
        two classes it may be a field of the audits in bits, such as ``"conditional"``. The default
        is ``"non_exempt"`` with ``scm``, ``"visible_non_exempt"`` for a ``FairClassifier``, and
        otherwise ``"unexplained"``.
    test_size : float, default=0.3
        The share of people who are held out.
    tol : float, default=0.005
        The accuracy of each audit of an SCM, in bits.
    seed : int, default=0
        Decides the split, the folds and each ``random_state`` that is not set.
    n_jobs : int, optional
        Workers that train candidates, on joblib's active backend.
    candidates : estimator, list or dict, optional
        Further models of your own, fitted or not. A dict names them.
    selection_rate : float, optional
        The share of people that every model selects, by a threshold on its score.
    scoring : str or callable, optional
        A scikit-learn scorer, for which more is better. It should be a mean over people, not a
        total. By default accuracy, or R^2 for an amount.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default it is the largest.
    favourable : label or list of labels, optional
        The class that people want, as for ``audit_data``. More than two classes need it, and so
        does ``selection_rate``. Otherwise the later class counts.
    max_loss : float, optional
        How much of the score an alternative may lose. By default 0.01 or, for a ``"neg_"`` scorer
        or a callable, 1% of the baseline's score.
    sample_weight : array-like, optional
        Used in training, in the scores and in the gaps.
    held_out : array-like of bool, optional
        Who is held out, in place of a random ``test_size``.
    features : str or list of str, optional
        The columns of X that the estimator takes. By default those of its training, or else all.
    missing : {"error", "drop", "level"}, default="error"
        Whether people with no group are refused, are left out of the search, or are a group of
        their own. A missing feature is always a value like any other.
    time_limit : float, optional
        Seconds after which no more candidates are trained. Those that are left out are listed in
        ``failures``. The baseline is always trained, and the gaps of those that were are measured.

    Returns
    -------
    Frontier
        ``verdict`` is the finding in words, and ``best().model`` is the chosen model.

    Raises
    ------
    CausalExemptError
        If the estimator takes the protected attribute or cannot be fitted, or too few people are
        held out to compare any group. Another candidate that fails is listed in ``failures``.

    Notes
    -----
    A candidate that drops columns gives everyone the commonest value of each, so that a pipeline
    that names them still runs. One whose tied scores keep it from the ``selection_rate`` cannot be
    chosen. An estimator that takes no weights gets resampled rows.

    References
    ----------
    Agarwal, Beygelzimer, Dudik, Langford and Wallach (2018), "A Reductions Approach to Fair
    Classification".

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> rng = np.random.default_rng(0)
    >>> sex, years = rng.choice(["F", "M"], 600), rng.integers(0, 3, 600)
    >>> X = pd.DataFrame({"years": years, "golf": (sex == "M") + rng.normal(0, 0.5, 600)})
    >>> pay = 10 * years + 2 * X["golf"] + rng.normal(0, 5, 600)
    >>> found = search_alternatives(
    ...     X, pay, sensitive_features=sex, critical="years", estimator=LinearRegression()
    ... )
    >>> abs(found.best(0.05).unexplained) < abs(found.candidates[0].unexplained) / 2
    True
    """
    end = deadline_in(time_limit)
    frame = _checked_frame(X)
    protected = aligned.group_columns(sensitive_features)
    aligned.check_aligned(
        X=X,
        y=y,
        sensitive_features=sensitive_features,
        sample_weight=sample_weight,
        held_out=held_out,
    )
    columns = {str(name): name for name in frame}
    critical = as_names(critical, "critical")
    check_known(critical, list(columns), kind="column", argument="critical")
    seed = check_whole(seed, "seed", highest=2**32 - 1)
    n_jobs = check_jobs(n_jobs)
    label, estimator = _label_and_estimator(y, estimator)
    y = label.to_numpy()
    classes = None if is_regressor(estimator) else aligned.as_classes(y)[0]
    measure = _checked_measure(measure, estimator, scm, classes)
    scorer = Scorer.of(scoring, classes is None)
    check_loss(max_loss, scorer.name)
    taken = _taken(estimator, features, columns)
    shares = None if strengths is None else np.array(as_list(strengths)).tolist()
    recipes = []
    if is_penalised(estimator):
        exempt = tuple(columns[name] for name in critical if columns[name] in taken)
        network = clone(estimator).set_params(critical=exempt, scm=scm, random_state=seed)
        recipes = penalised_recipes(network, taken, penalties, shares)
    else:
        _check_reweighting(penalties, shares)
        if label.name in taken and frame[label.name].tolist() == label.tolist():
            raise CausalExemptError(
                f"The estimator would take the label, {label.name!r}. Leave it out of X."
            )
    fitted = is_fitted(estimator) and (measure == UNEXPLAINED or not recipes)
    baseline = CandidateRecipe("baseline", estimator, taken, fitted=fitted)
    if recipes and not fitted:
        baseline = recipes.pop(0)
    if scm is not None:
        from causalexempt.training.objectives import site_columns

        site_columns(scm, frame[list(taken)])

    parts = people.split(len(frame), test_size, held_out, seed)
    weights = people.checked_weights(sample_weight)
    selection_rate = people.checked_rate(selection_rate, classes)
    if selection_rate is not None and favourable is None:
        raise CausalExemptError(f"selection_rate needs the good class: {option('favourable')}.")
    table = SearchTable(frame, protected, label, weights, critical, reference, missing, seed)
    counted = table.counted
    train, test = (rows[np.isin(rows, counted)] for rows in parts)
    if not (len(train) and len(test)):
        raise CausalExemptError("All who are trained on, or held out, lack a group or a weight.")
    grouped = table.grouped(counted)
    groups = np.zeros(len(frame), int)
    groups[counted] = grouped.z
    outcome = label_outcome(grouped, y[counted], classes, favourable)
    labelled = people.LabelledPeople(
        frame=frame,
        y=y,
        classes=classes,
        favourable=None if classes is None else np.unique(y[counted][outcome.values]),
        groups=groups,
        weights=weights,
        train=train,
        test=test,
        selection_rate=selection_rate,
        seed=seed,
    )
    auditor = measures.Auditor(labelled, table, scm, tol, favourable is not None)
    search = Search(
        trials=Trials(labelled, scorer, None if measure == UNEXPLAINED else auditor),
        auditor=auditor,
        training=GapEstimator(grouped, outcome, np.searchsorted(counted, train)),
        reporting=GapEstimator(grouped, outcome, np.searchsorted(counted, test)),
        copies=people.copies_of_group(frame.iloc[counted], protected.iloc[counted], grouped.z),
        measure=measure,
        n_jobs=n_jobs,
        end=end,
        notes=[*table.notes, *grouped.cells.notes],
    )
    recipes += _given(candidates, taken, columns, search.failures)
    tried = search.conduct(baseline, recipes, shares)
    if search.failures:
        warn(f"{quoted(search.failures)} failed. The result's failures say why.")
    if max_loss is None:
        max_loss = 0.01 if scorer.bounded else 0.01 * abs(tried[0].score)
    models = tuple(candidate.figures for candidate in tried)
    effective = search.reporting.grouped.sample.size
    return Frontier(
        contrast=grouped.contrast(outcome.scale),
        candidates=tried,
        standings=Standings(
            models, measure, scorer.name, float(max_loss), selection_rate, effective
        ),
        estimates={model.name: model.bias for model in models},
        people=len(test),
        trained_on=len(train),
        test_size=test_size if held_out is None else None,
        sizes=search.sizes,
        estimator=" ".join(repr(estimator).split()),
        failures=search.failures,
        given_fitted=tuple(recipe.name for recipe in search.held_out if recipe.fitted),
        suspected=tuple(search.suspected),
        fingerprint=fingerprint(grouped.cells.frame, grouped.cells.people),
        seed=seed,
        notes=tuple(dict.fromkeys(search.notes)),
    )


def _checked_frame(X: Any) -> pd.DataFrame:
    frame = as_frame(X, "X")
    if len(frame) > MAX_ROWS:
        raise CausalExemptError(
            f"X has {len(frame):,} rows, and the limit is {MAX_ROWS:,}. Search on a sample."
        )
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise CausalExemptError(f"X has more than one column called {twice[0]!r}. Rename them.")
    return frame


def _label_and_estimator(y: Any, estimator: Any) -> tuple[pd.Series, Any]:
    labels = np.asarray(y)
    if labels.ndim == 0 or labels.size != len(labels):
        raise CausalExemptError(f"y takes one label for each person, not the shape {labels.shape}.")
    labels = labels.ravel()
    aligned.check_labels(labels)
    if estimator is None:
        from causalexempt.training.classifier import FairClassifier, FairRegressor

        estimator = FairRegressor() if type_of_target(labels) == "continuous" else FairClassifier()
    check_estimator(estimator, "estimator", ("fit", "predict", "get_params"))
    if is_regressor(estimator):
        labels = aligned.as_amounts(labels)
    return pd.Series(labels, name=getattr(y, "name", None)), estimator


def _checked_measure(
    measure: str | None, estimator: Any, scm: Any, classes: np.ndarray | None
) -> str:
    in_bits = measures.OF_TABLES if scm is None else measures.OF_MODELS
    is_binary = classes is not None and len(classes) == 2
    if measure is None:
        is_in_bits = is_binary and (scm is not None or is_penalised(estimator))
        return in_bits[0] if is_in_bits else UNEXPLAINED
    check_known([measure], [*in_bits, UNEXPLAINED], kind="measure", argument="measure")
    if measure != UNEXPLAINED and not is_binary:
        raise CausalExemptError(f"measure={measure!r} needs two classes. Use 'unexplained'.")
    return measure


def _taken(estimator: Any, features: Any, columns: Mapping[str, Any]) -> tuple[Any, ...]:
    if features is not None:
        names: Sequence[str] = as_names(features, "features")
        check_known(names, list(columns), kind="column", argument="features")
    elif is_fitted(estimator) and not is_penalised(estimator):
        names = trained_columns(estimator, list(columns))
    else:
        names = list(columns)
    return tuple(columns[name] for name in names)


def _check_reweighting(penalties: Any, strengths: list[Any] | None) -> None:
    if penalties is not None:
        raise CausalExemptError(
            "penalties are for a FairClassifier or a FairRegressor. Any other estimator is "
            "reweighted, so leave them out."
        )
    if not all(isinstance(share, Real) and 0 < float(share) < np.inf for share in strengths or ()):
        raise CausalExemptError(f"strengths takes shares above 0, such as 0.5, not {strengths!r}.")


def _given(
    candidates: Any, features: tuple[Any, ...], columns: Mapping[str, Any], failures: dict[str, str]
) -> list[CandidateRecipe]:
    """One that has no column names of its own takes the estimator's ``features``."""
    if candidates is None:
        return []
    if not isinstance(candidates, Mapping):
        models = candidates if isinstance(candidates, list | tuple) else [candidates]
        candidates = {f"{type(model).__name__} {at}": model for at, model in enumerate(models, 1)}
    recipes = []
    for name, model in candidates.items():
        name = str(name)
        check_estimator(model, f"candidates: {name!r}", ["predict"])
        taken = features
        try:
            if is_fitted(model) and trained_names(model) is not None:
                taken = _taken(model, None, columns)
        except CausalExemptError as error:
            failures[name] = str(error)
            continue
        fitted = is_fitted(model) or not hasattr(model, "fit")
        recipes.append(CandidateRecipe(name, model, taken, "given", fitted=fitted))
    return recipes

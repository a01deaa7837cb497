"""``ce.search_alternatives``: is there a model about as good, with less of the gap?"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_regressor
from sklearn.utils.multiclass import type_of_target

from causalexempt.alternatives import bits, problem
from causalexempt.alternatives.gaps import favourable_assumed_quietly
from causalexempt.alternatives.recipes import CandidateRecipe, check_estimator, is_penalised
from causalexempt.alternatives.scores import Scorer
from causalexempt.alternatives.search import Search
from causalexempt.alternatives.setting import Setting
from causalexempt.errors import (
    CausalExemptError,
    as_list,
    as_names,
    check_known,
    check_whole,
    quoted,
    warn,
)
from causalexempt.parallel import check_jobs
from causalexempt.predictors.adapt import trained_columns
from causalexempt.predictors.estimators import is_fitted, trained_names
from causalexempt.results.frontier import UNEXPLAINED, Frontier, SearchDetails, check_loss
from causalexempt.tables import aligned
from causalexempt.tables.cells import fingerprint
from causalexempt.tables.frames import as_frame
from causalexempt.tables.source import MAX_CELLS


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
        The class that people want, as for ``audit_data``. More than two classes need it.
    max_loss : float, optional
        How much of the score an alternative may lose. By default 0.01 or, for a ``"neg_"`` scorer
        or a callable, 1% of the baseline's score.
    sample_weight : array-like, optional
        Used in training, in the scores and in the gaps.
    held_out : array-like of bool, optional
        Who is held out, in place of a random ``test_size``.
    features : str or list of str, optional
        The columns of X that the estimator takes. By default those of its training, or else all.

    Returns
    -------
    Frontier
        ``verdict`` is the finding in words, and ``best().model`` is the chosen model.

    Raises
    ------
    CausalExemptError
        If the estimator takes the protected attribute or cannot be fitted, or too few people are
        held out to compare any group. Another candidate that fails is listed in ``failures``.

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
    frame, protected = _checked_frame(X), aligned.group_columns(sensitive_features)
    beside = {"sample_weight": sample_weight, "held_out": held_out}
    aligned.check_aligned(X=X, y=y, sensitive_features=sensitive_features, **beside)
    columns, critical = {str(own): own for own in frame}, as_names(critical, "critical")
    check_known(critical, list(columns), kind="column", argument="critical")
    seed, n_jobs = check_whole(seed, "seed", highest=2**32 - 1), check_jobs(n_jobs)
    label, estimator = _label_and_estimator(y, estimator)
    classes = None if is_regressor(estimator) else aligned.as_classes(label.to_numpy())[0]
    measure = _checked_measure(measure, estimator, scm, classes)
    scorer, taken = Scorer.of(scoring, classes is None), _taken(estimator, features, columns)
    check_loss(max_loss, "max_loss", scorer.name)
    shares = None if strengths is None else np.array(as_list(strengths)).tolist()
    recipes = []
    if is_penalised(estimator):
        own = tuple(columns[name] for name in critical if columns[name] in taken)
        network = clone(estimator).set_params(critical=own, scm=scm, random_state=seed)
        recipes = bits.penalised_recipes(network, taken, penalties, shares)
    else:
        _check_reweighting(penalties, shares)
        _check_no_label(frame, taken, label)
    fitted = is_fitted(estimator) and (measure == UNEXPLAINED or not recipes)
    baseline = CandidateRecipe(name="baseline", estimator=estimator, features=taken, fitted=fitted)
    baseline = recipes.pop(0) if recipes and not fitted else baseline
    if scm is not None:
        from causalexempt.training.objectives import site_columns

        site_columns(scm, frame[list(taken)])

    # A search in bits is the same whichever decision is the good one.
    with nullcontext() if measure == UNEXPLAINED else favourable_assumed_quietly():
        setting = Setting.of(
            frame,
            label,
            classes,
            protected,
            critical,
            parts=problem.split(len(frame), test_size, held_out, seed),
            weights=problem.checked_weights(sample_weight),
            selection_rate=problem.checked_rate(selection_rate, classes),
            reference=reference,
            favourable=favourable,
            seed=seed,
        )
    grouped, scale = setting.grouped, setting.reporting.label.scale
    assert scale is not None
    auditor = bits.Auditor(setting.problem, setting.people, scm, tol, scale.favourable)
    search = Search(setting, scorer, auditor, measure == UNEXPLAINED, n_jobs)
    recipes += _given(candidates, taken, columns, search.failures)
    found = search.conduct(baseline, recipes, shares)
    if search.failures:
        warn(f"{quoted(search.failures)} failed. The result's failures say why.")
    if max_loss is None:
        max_loss = 0.01 if scorer.bounded else 0.01 * abs(found[0].score)
    return Frontier.of(
        found,
        measure=measure,
        contrast=replace(grouped.contrast(scale), critical=critical),
        people=len(setting.problem.test),
        trained_on=len(setting.problem.train),
        test_size=test_size if held_out is None else None,
        sizes=setting.sizes,
        scoring=scorer.name,
        max_loss=float(max_loss),
        selection_rate=setting.problem.selection_rate,
        estimator=" ".join(repr(estimator).split()),
        failures=search.failures,
        given_fitted=tuple(own.name for own in search.held_out if own.fitted),
        suspected=tuple(search.suspected),
        details=SearchDetails(scale, setting.reporting.grouped.sample.size),
        fingerprint=fingerprint(grouped.cells.frame, grouped.cells.people),
        seed=seed,
        notes=tuple(dict.fromkeys(search.notes)),
    )


def _checked_frame(X: Any) -> pd.DataFrame:
    frame = as_frame(X, "X")
    if len(frame) > MAX_CELLS:
        raise CausalExemptError(
            f"X has {len(frame):,} rows, and the limit is {MAX_CELLS:,}. Search on a sample."
        )
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise CausalExemptError(f"X has more than one column called {twice[0]!r}. Rename them.")
    return frame


def _label_and_estimator(y: Any, estimator: Any) -> tuple[pd.Series, Any]:
    labels = np.asarray(y)
    if labels.ndim == 0 or labels.size != len(labels):
        raise CausalExemptError(f"y takes one label for each person, not the shape {labels.shape}.")
    aligned.check_labels(labels := labels.ravel())
    if estimator is None:
        from causalexempt.training.classifier import FairClassifier, FairRegressor

        estimator = FairRegressor() if type_of_target(labels) == "continuous" else FairClassifier()
    check_estimator(estimator, "estimator", ("fit", "predict", "get_params"))
    labels = aligned.as_amounts(labels) if is_regressor(estimator) else labels
    return pd.Series(labels, name=getattr(y, "name", None)), estimator


def _checked_measure(
    measure: str | None, estimator: Any, scm: Any, classes: np.ndarray | None
) -> str:
    in_bits = bits.OF_TABLES if scm is None else bits.OF_MODELS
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


def _check_no_label(frame: pd.DataFrame, features: tuple[Any, ...], label: pd.Series) -> None:
    for name in features:
        if name == label.name and frame[name].tolist() == label.tolist():
            raise CausalExemptError(
                f"The estimator would take the label, {name!r}. Leave it out of X."
            )


def _check_reweighting(penalties: Any, strengths: list[Any] | None) -> None:
    if penalties is not None:
        raise CausalExemptError(
            "penalties are for a FairClassifier or a FairRegressor. Any other estimator is "
            "reweighted, so leave them out."
        )
    if not all(isinstance(own, Real) and 0 < float(own) < np.inf for own in strengths or ()):
        raise CausalExemptError(f"strengths takes shares above 0, such as 0.5, not {strengths!r}.")


def _given(
    candidates: Any, features: tuple[Any, ...], columns: Mapping[str, Any], failures: dict[str, str]
) -> list[CandidateRecipe]:
    """One that has no column names of its own takes the estimator's ``features``."""
    if isinstance(candidates, Mapping):
        named = {str(name): own for name, own in candidates.items()}
    else:
        several = isinstance(candidates, list | tuple)
        listed = [] if candidates is None else candidates if several else [candidates]
        named = {f"{type(own).__name__} {at}": own for at, own in enumerate(listed, 1)}
    recipes = []
    for name, own in named.items():
        check_estimator(own, f"candidates: {name!r}", ["predict"])
        fitted = is_fitted(own) or not hasattr(own, "fit")
        named_own = is_fitted(own) and trained_names(own) is not None
        try:
            taken = _taken(own, None, columns) if named_own else features
        except CausalExemptError as error:
            failures[name] = str(error)
            continue
        recipes.append(
            CandidateRecipe(
                name=name, estimator=own, features=taken, penalty="given", fitted=fitted
            )
        )
    return recipes

"""An estimator that can be trained again as the user trained it."""

from copy import copy
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from causalexempt.errors import CausalExemptError
from causalexempt.predictors.estimators import is_fitted
from causalexempt.predictors.trained import class_names, libraries_of

# Each library's names for the number of trees, and for stopping early on people of its own.
_TREES = {"n_estimators", "iterations", "num_boost_round", "num_iterations", "num_trees"}
_TREES |= {"num_iteration", "n_iter", "num_tree", "num_round", "num_rounds", "nrounds", "max_iter"}
_STOPPING = ("early_stopping", "n_iter_no_change", "od_", "use_best_model", "best_model_min_trees")


def unfitted(estimator: Any) -> Any:
    """As ``clone``, but with nothing left frozen, and with what a booster was told in ``fit``."""
    if isinstance(estimator, FrozenEstimator):
        return unfitted(estimator.estimator)
    if type(estimator) in (list, tuple):
        return type(estimator)(map(unfitted, estimator))
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        return clone(estimator, safe=False)
    libraries = libraries_of(estimator)
    for library, learned in _LEARNED.items():
        if library in libraries:
            return _booster(estimator, learned(estimator) if is_fitted(estimator) else {})
    parts = {name: unfitted(part) for name, part in estimator.get_params(deep=False).items()}
    shell = copy(estimator)
    vars(shell).update(dict.fromkeys(parts))
    fresh = clone(shell)
    vars(fresh).update(parts)
    return fresh


def _booster(estimator: Any, learned: dict[str, Any]) -> Any:
    """One that was fitted gets as many trees as it uses, and does not stop early again."""
    settings = {
        name: value
        for name, value in estimator.get_params().items()
        if not (learned and (name in _TREES or name.startswith(_STOPPING)))
    }
    return type(estimator)(**settings | learned)


def _of_lightgbm(estimator: Any) -> dict[str, Any]:
    booster = estimator.booster_
    learned = {"n_estimators": estimator.best_iteration_ or booster.params["num_iterations"]}
    if nominal := booster.params.get("categorical_column"):
        learned["categorical_column"] = nominal
    return learned


def _of_xgboost(estimator: Any) -> dict[str, Any]:
    # Loading a file sets these two, and no other setting.
    if estimator.n_estimators is None and None not in (estimator.base_score, estimator.booster):
        raise CausalExemptError(
            "This XGBoost model seems to come from a file, which keeps no settings of training. "
            "Pass it with the settings that it was trained with, n_estimators among them."
        )
    trees = getattr(estimator, "best_iteration", estimator.get_num_boosting_rounds() - 1) + 1
    others = [
        call for call in estimator.callbacks or () if "EarlyStopping" not in class_names(call)
    ]
    return {"n_estimators": trees, "callbacks": others or None}


def _of_catboost(estimator: Any) -> dict[str, Any]:
    if hasattr(estimator, "get_probability_threshold"):
        threshold = estimator.get_probability_threshold()
        if threshold != 0.5:
            raise CausalExemptError(
                f"CatBoost would lose its probability threshold of {threshold:g} when trained "
                "again. Set that with scikit-learn's FixedThresholdClassifier instead."
            )
    # Its default rate depends on the number of trees that were asked for.
    learned = {"iterations": estimator.tree_count_, "learning_rate": estimator.learning_rate_}
    if nominal := estimator.get_cat_feature_indices():
        learned["cat_features"] = nominal
    return learned


_LEARNED = {"lightgbm": _of_lightgbm, "xgboost": _of_xgboost, "catboost": _of_catboost}

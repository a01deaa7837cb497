"""What it takes to fit any of a user's estimators: a seed, and a way to give it weights."""

from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.utils.validation import has_fit_parameter


def weight_argument(estimator: Any) -> str | None:
    """The name under which ``fit`` takes sample weights, through any pipeline or wrapper."""
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        inner = weight_argument(last)
        return inner and f"{name}__{inner}"
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return weight_argument(estimator.estimator)
    if isinstance(estimator, TransformedTargetRegressor):
        # Its default is least squares.
        if estimator.regressor is None:
            return "sample_weight"
        return weight_argument(estimator.regressor)
    if isinstance(estimator, VotingClassifier | VotingRegressor):
        names = {weight_argument(part) for _, part in estimator.estimators if part != "drop"}
        return "sample_weight" if names == {"sample_weight"} else None
    # Calibration takes weights, but keeps them to itself unless what it wraps does too.
    parts = [estimator, vars(estimator).get("estimator")]
    takes = all(has_fit_parameter(part, "sample_weight") for part in parts if part is not None)
    return "sample_weight" if takes else None


def resampled(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: each row is drawn within one of its expected number of times."""
    edges = np.cumsum(weights) * (count / weights.sum())
    return np.searchsorted(edges[:-1], np.arange(count) + rng.random(), side="right")


def seeded(model: Any, seed: int) -> Any:
    unset = (name for name, value in model.get_params().items() if value is None)
    return model.set_params(**{name: seed for name in unset if name.endswith("random_state")})

"""Cross-fitted probabilities: each person's come from a model that has not seen that person."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor

from causalexempt.observational import logistic
from causalexempt.observational.basis import Basis, Features

FOLDS = 5
_MOST_TRAINED = 40_000
_CHUNK = 20_000
_FEWEST_FOR_TREES = 20
# The share of the target's variance that a pattern must explain to be worth boosting.
_LEAST_GAIN = 0.002


class Learned(NamedTuple):
    """Each row's chance by the model that did not see it, and by the models that did.

    ``errors`` is how the models differ, scaled so that its sum of squares is the jackknife's
    estimate of the chances' squared error, summed over all the people.
    """

    held_out: np.ndarray
    fitted: np.ndarray
    errors: np.ndarray


class Learner:
    """A shrunk logistic regression, and boosted trees on top where it leaves a pattern behind."""

    def __init__(
        self, features: Features, people: np.ndarray, fold: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.features, self.fold, self.people = features, fold, people.sum()
        self.seen = np.sort(rng.permutation(len(fold))[:_MOST_TRAINED])
        self.weights, self.seed = people[self.seen].astype(float), int(rng.integers(2**31))
        self.basis = Basis(features.rows(self.seen))
        self.design = self.basis(features.values[self.seen])
        self.training = [fold[self.seen] != held for held in range(FOLDS)]

    def _by_fold(self, target: np.ndarray) -> np.ndarray:
        """P(target | features) by each fold's model, as ``[row, fold]``."""
        known = target[self.seen].astype(float)
        start, ridge = logistic.tuned(self.design, known, self.weights, self.basis.block_of)
        coefficients = np.column_stack(
            [
                logistic.fitted(self.design[rows], known[rows], self.weights[rows], ridge, start)
                for rows in self.training
            ]
        )
        scores = self._scores(coefficients)
        chances = expit(scores)

        def residual(own: np.ndarray) -> np.ndarray:
            return known - own[self.seen, self.fold[self.seen]]

        if not self._leaves_a_pattern(known, residual(chances)):
            return chances
        boosted = self._boosted(known, scores)
        return min(chances, boosted, key=lambda own: self.weights @ residual(own) ** 2)

    def __call__(self, target: np.ndarray) -> Learned:
        chances = self._by_fold(target)
        apart = chances[self.seen] - chances[self.seen].mean(1, keepdims=True)
        weights = self.weights * self.people / self.weights.sum() * (FOLDS - 1) / FOLDS
        errors = (apart * np.sqrt(weights)[:, None]).ravel()
        held_out = chances[np.arange(len(chances)), self.fold]
        return Learned(held_out, ((chances.sum(1) - held_out) / (FOLDS - 1)).clip(0, 1), errors)

    def _scores(self, coefficients: np.ndarray) -> np.ndarray:
        values = self.features.values
        if len(values) == len(self.seen):
            return self.design @ coefficients
        starts = range(0, len(values), _CHUNK)
        return np.vstack([self.basis(values[at : at + _CHUNK]) @ coefficients for at in starts])

    def _leaves_a_pattern(self, known: np.ndarray, residual: np.ndarray) -> bool:
        """Whether a tree grown on some people knows something of the others' residuals."""
        for rows in self.training:
            share, total = np.average(known[rows], weights=self.weights[rows]), self.weights @ rows
            if min(share, 1 - share) * min(total, _MOST_TRAINED) < _FEWEST_FOR_TREES:
                return False
        values = self.features.values[self.seen]
        leaves, weights = int(np.clip(np.sqrt(len(known)) / 2, 4, 64)), self.weights
        tree = DecisionTreeRegressor(max_leaf_nodes=leaves, random_state=self.seed)
        guess = np.zeros(len(known))
        for rows in self.training:
            if rows.any() and not rows.all():
                tree.fit(values[rows], known[rows], weights[rows])
                guess[~rows] = tree.predict(values[~rows]) - (known - residual)[~rows]
        agreement = guess * residual
        chance_level = 2 * np.sqrt(weights @ agreement**2)
        worthwhile = np.sqrt(_LEAST_GAIN * known.var() * weights.sum() * (weights @ guess**2))
        return bool(weights @ agreement > max(chance_level, worthwhile))

    def _persons(self, rows: np.ndarray) -> np.ndarray:
        """Each row once for each of its people, or evenly fewer, for early stopping."""
        ends = self.weights[rows].cumsum()
        places = np.linspace(0, ends[-1], int(min(ends[-1], _MOST_TRAINED)), endpoint=False)
        return rows[np.searchsorted(ends, places + 0.5)]

    def _boosted(self, known: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # Gaps as the lowest value, since the trees fail on a column that is all gaps in one fold.
        values = np.nan_to_num(self.features.values, nan=-np.inf)
        chances = np.empty_like(scores)
        for held, rows in enumerate(self.training):
            inputs = np.column_stack([values, scores[:, held]])
            persons = self._persons(np.flatnonzero(rows))
            # A small table can spare nobody for early stopping.
            large = len(persons) > 1000
            trees = HistGradientBoostingClassifier(
                max_iter=100 if large else 25,
                max_features=0.6,
                min_samples_leaf=20 if large else 5,
                learning_rate=0.2,
                max_leaf_nodes=15,
                l2_regularization=1.0,
                categorical_features=[*self.features.nominal, False],
                early_stopping=large,
                n_iter_no_change=5,
                tol=1e-3,
                random_state=self.seed,
            )
            trees.fit(inputs[self.seen[persons]], known[persons])
            chances[:, held] = trees.predict_proba(inputs)[:, 1]
        return chances

"""Cross-fitted probabilities: each person's come from a model that has not seen that person."""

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


class Learner:
    """A shrunk logistic regression, and boosted trees on top where it leaves a pattern behind."""

    def __init__(
        self, features: Features, people: np.ndarray, fold: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.features, self.fold = features, fold
        self.seen = np.sort(rng.permutation(len(fold))[:_MOST_TRAINED])
        self.weights, self.seed = people[self.seen].astype(float), int(rng.integers(2**31))
        self.basis = Basis(features.rows(self.seen))
        self.design = self.basis(features.values[self.seen])
        self.training = [fold[self.seen] != held for held in range(FOLDS)]

    def __call__(self, target: np.ndarray) -> np.ndarray:
        """P(target | features) for every row."""
        known = target[self.seen].astype(float)
        start, ridge = logistic.tuned(self.design, known, self.weights, self.basis.block_of)
        coefficients = np.column_stack(
            [
                logistic.fitted(self.design[rows], known[rows], self.weights[rows], ridge, start)
                for rows in self.training
            ]
        )
        scores = self._scores(coefficients)
        chance = expit(scores[np.arange(len(scores)), self.fold])
        if not self._leaves_a_pattern(known, chance[self.seen]):
            return chance
        boosted = self._boosted(known, scores)
        return min(chance, boosted, key=lambda own: self.weights @ (known - own[self.seen]) ** 2)

    def _scores(self, coefficients: np.ndarray) -> np.ndarray:
        values = self.features.values
        if len(values) == len(self.seen):
            return self.design @ coefficients
        starts = range(0, len(values), _CHUNK)
        return np.vstack([self.basis(values[at : at + _CHUNK]) @ coefficients for at in starts])

    def _leaves_a_pattern(self, known: np.ndarray, chance: np.ndarray) -> bool:
        """Whether a tree grown on some people's residuals predicts those of the others."""
        for rows in self.training:
            share, total = np.average(known[rows], weights=self.weights[rows]), self.weights @ rows
            if min(share, 1 - share) * min(total, _MOST_TRAINED) < _FEWEST_FOR_TREES:
                return False
        values, residual = self.features.values[self.seen], known - chance
        grown = self.training[0] & self.training[1]
        leaves = int(np.clip(np.sqrt(len(known)) / 2, 4, 64))
        tree = DecisionTreeRegressor(max_leaf_nodes=leaves, random_state=self.seed)
        tree.fit(values[grown], residual[grown], self.weights[grown])
        guess, weights = tree.predict(values[~grown]), self.weights[~grown]
        agreement = guess * residual[~grown]
        chance_level = 2.5 * np.sqrt(weights @ agreement**2)
        worthwhile = np.sqrt(_LEAST_GAIN * known.var() * weights.sum() * (weights @ guess**2))
        return bool(weights @ agreement > max(chance_level, worthwhile))

    def _persons(self, rows: np.ndarray) -> np.ndarray:
        """Each row once for each of its people, or evenly fewer, for early stopping."""
        ends = self.weights[rows].cumsum()
        places = np.linspace(0, ends[-1], int(min(ends[-1], _MOST_TRAINED)), endpoint=False)
        return rows[np.searchsorted(ends, places + 0.5)]

    def _boosted(self, known: np.ndarray, scores: np.ndarray) -> np.ndarray:
        chance = np.empty(len(scores))
        for held, rows in enumerate(self.training):
            inputs = np.column_stack([self.features.values, scores[:, held]])
            trees = HistGradientBoostingClassifier(
                learning_rate=0.2,
                max_leaf_nodes=15,
                l2_regularization=1.0,
                categorical_features=[*self.features.nominal, False],
                early_stopping=True,
                n_iter_no_change=5,
                tol=1e-3,
                random_state=self.seed,
            )
            persons = self._persons(np.flatnonzero(rows))
            trees.fit(inputs[self.seen[persons]], known[persons])
            if (own := self.fold == held).any():
                chance[own] = trees.predict_proba(inputs[own])[:, 1]
        return chance

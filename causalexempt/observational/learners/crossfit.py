"""Cross-fitted predictions: each person's come from models that have not seen that person.

Several of scikit-learn's learners are averaged with the weights that predict best out of fold,
which is short-stacking (Ahrens, Hansen, Schaffer and Wiemann, 2025).
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy import optimize, sparse
from scipy.linalg import LinAlgWarning
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import ThreadpoolController

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.sample import Sample
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.observational.learners import FOLDS, LEARNERS
from causalexempt.observational.learners.basis import BINS, TREES, Basis
from causalexempt.observational.learners.estimators import resampled, seeded, weight_argument

#: Rows that a model is trained on, and that all the splits of a smaller table have together.
MOST_TRAINED = 100_000

Predict = Callable[[Any], np.ndarray]


class Fitted(NamedTuple):
    """Predictions by models that did not see the row, and by models fitted to everyone."""

    held_out: np.ndarray
    refitted: np.ndarray


def checked_learners(listed: tuple[Any, ...]) -> tuple[Any, ...]:
    """Names of ours and estimators of the user's. With none, all of ours."""
    check_known(
        [o for o in listed if isinstance(o, str)], LEARNERS, kind="learner", argument="learner"
    )
    for own in (own for own in listed if not isinstance(own, str)):
        known = hasattr(own, "__sklearn_tags__") and not isinstance(own, type)
        if not (known and (is_regressor(own) or hasattr(own, "predict_proba"))):
            raise CausalExemptError(
                "learner takes a scikit-learn regressor, a classifier with predict_proba, or a "
                f"list of them, not {own!r}."
            )
    return listed or LEARNERS


class CrossFit:
    """Splits of one sample into folds, and predictions averaged over those splits."""

    def __init__(
        self,
        features: Sequence[Feature],
        sample: Sample,
        learners: Sequence[Any],
        splits: int,
        rng: np.random.Generator,
    ) -> None:
        self._sample, self._learners, self._rng = sample, learners, rng
        self._rows = np.arange(len(sample.people))
        self._trained = np.sort(rng.permutation(self._rows)[:MOST_TRAINED])
        self._basis, self._terms = Basis(features, self._trained), dict[str, Any]()
        self._seed = int(rng.integers(2**31))
        self.splits = int(np.clip(MOST_TRAINED // len(self._rows), 1, splits))
        self._shares = [self._dealt() for _ in range(self.splits)]

    def class_probabilities(self, codes: np.ndarray, levels: int) -> Fitted:
        """P(level | X) by row and level. Only one learner is refitted, the simplest good one."""
        target = codes[:, None] == np.arange(levels)
        # A full tree knows each person's own level by heart.
        learners = [own for own in self._offered(True) if own not in TREES] or ["constant"]
        with _quiet():
            held_out, _, losses = self._stacked(learners, target, None, 1)
            best = learners[self._simplest(losses)]
            return Fitted(held_out[:, 0], self._refitted(best, target, None, 1)[:, 0])

    def means(self, values: np.ndarray, z: np.ndarray, groups: int) -> Fitted:
        """E[values | X, Z] by row and group. Truth values are classified."""
        binary = values.dtype == bool
        target = np.column_stack([~values, values]) if binary else values[:, None]
        with _quiet():
            held_out, weights, _ = self._stacked(
                learners := self._offered(binary), target, z, groups
            )
            refitted = np.zeros((len(values), groups))
            for at in np.flatnonzero(weights):
                refitted += weights[at] * self._refitted(learners[at], target, z, groups)[:, :, -1]
        return Fitted(held_out[:, :, -1], refitted)

    def regressions(self, targets: np.ndarray) -> np.ndarray:
        """E[target | X] by row and column of ``targets``."""
        with _quiet():
            return self._stacked(self._offered(False), targets.astype(float), None, 1)[0][:, 0]

    def _offered(self, classify: bool) -> list[Any]:
        if not self._basis.offers("linear"):
            return ["constant"]
        found = [
            own
            for own in self._learners
            if (self._basis.offers(own) if isinstance(own, str) else classify or is_regressor(own))
        ]
        if not (found or any(isinstance(own, str) for own in self._learners)):
            raise CausalExemptError(
                "learner: a classifier cannot predict a number. Give a regressor, or both in a "
                "list."
            )
        return found or ["linear"]

    def _dealt(self) -> np.ndarray:
        """The share of each row's people that is in each fold. A cluster stays whole."""
        people, cluster = self._sample.people, self._sample.cluster
        if cluster is None:
            return self._rng.multinomial(people, [1 / FOLDS] * FOLDS) / people[:, None]
        cluster = np.unique(cluster, return_inverse=True)[1]
        return np.eye(FOLDS)[self._rng.permutation(cluster.max() + 1)[cluster] % FOLDS]

    def _stacked(
        self, learners: list[Any], target: np.ndarray, z: np.ndarray | None, groups: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Predictions as ``[row, group, column]``, the weights, and ``losses[learner, row]``."""
        found, known = np.zeros((len(target), groups, target.shape[1])), target[self._trained]
        mass, active = self._sample.mass[self._trained], np.arange(len(learners))
        total, tried = np.zeros((2, len(learners)))
        losses = np.zeros((len(learners), len(known)))
        for shares in self._shares:
            own, models, errors = shares[self._trained], {}, []
            folds = np.flatnonzero(shares.any(axis=0))
            for at in active:
                terms, missed = self._design(learners[at], z, groups), []
                for fold in folds:
                    models[at, fold] = self._fit(learners[at], terms, known, 1 - own[:, fold])
                    if len(held := np.flatnonzero(own[:, fold])):
                        error = known[held] - models[at, fold](terms[held])
                        losses[at, held] += own[held, fold] * (error**2).sum(axis=1)
                        missed.append(error * np.sqrt(mass[held] * own[held, fold])[:, None])
                errors.append(np.concatenate(missed).ravel())
            weights = _simplex_weights(np.column_stack(errors))
            for at, weight in zip(active[weights > 0], weights[weights > 0], strict=True):
                for fold in folds:
                    for rows in _chunks(np.flatnonzero(shares[:, fold]), groups):
                        predicted = self._by_group(learners[at], models[at, fold], rows, groups)
                        found[rows] += weight * shares[rows, fold, None, None] * predicted
            total[active] += weights
            tried[active] += 1
            # A learner that the first split has no use for is not worth its time in the others.
            active = active[weights > 0] if shares is self._shares[0] else active
        return found / self.splits, total / self.splits, losses / tried[:, None]

    def _simplest(self, losses: np.ndarray) -> int:
        """The first learner within one standard error of the best (Breiman et al., 1984)."""
        sample = self._sample.rows(self._trained)
        excess = losses - losses[(losses @ sample.mass).argmin()]
        return int(np.argmax([(sample.mass @ own) ** 2 <= sample.variance(own) for own in excess]))

    def _refitted(
        self, learner: Any, target: np.ndarray, z: np.ndarray | None, groups: int
    ) -> np.ndarray:
        terms, everyone = self._design(learner, z, groups), np.ones(len(self._trained))
        model = self._fit(learner, terms, target[self._trained], everyone)
        chunks = _chunks(self._rows, groups)
        return np.concatenate([self._by_group(learner, model, rows, groups) for rows in chunks])

    def _design(self, learner: Any, z: np.ndarray | None, groups: int) -> Any:
        """The terms of the trained rows, with their own groups."""
        terms = self._trained_terms(learner)
        if z is None:
            return terms
        return self._basis.with_group(_kind(learner), terms, z[self._trained], groups)

    def _by_group(self, learner: Any, model: Predict, rows: np.ndarray, groups: int) -> np.ndarray:
        terms = self._any_terms(learner, np.repeat(rows, groups))
        if groups > 1:
            z = np.tile(np.arange(groups), len(rows))
            terms = self._basis.with_group(_kind(learner), terms, z, groups)
        return model(terms).reshape(len(rows), groups, -1)

    def _trained_terms(self, learner: Any) -> Any:
        if (kind := _kind(learner)) not in self._terms:
            self._terms[kind] = self._basis.terms(kind, self._trained)
        return self._terms[kind]

    def _any_terms(self, learner: Any, rows: np.ndarray) -> Any:
        if len(self._rows) == len(self._trained):
            return self._trained_terms(learner)[rows]
        return self._basis.terms(_kind(learner), rows)

    def _fit(self, learner: Any, terms: Any, target: np.ndarray, share: np.ndarray) -> Predict:
        """One model, on that ``share`` of each trained row's people."""
        rows = np.flatnonzero(share) if share.any() else np.arange(len(share))
        share = share[rows] if share.any() else np.ones(len(share))
        terms, target = terms[rows], target[rows]
        weights = self._sample.mass[self._trained][rows] * share
        if (target == target[0]).all() or not abs(terms).sum():
            mean = np.average(target, axis=0, weights=weights)
            return lambda terms: np.tile(mean, (terms.shape[0], 1))
        if not isinstance(learner, str):
            return self._fit_users(learner, terms, target, weights)
        people = self._sample.people[self._trained][rows] @ share
        return _fitted(self._estimator(learner, terms, target, people), terms, target, weights)

    def _estimator(self, kind: str, terms: Any, target: np.ndarray, people: float) -> Any:
        classify = target.dtype == bool
        if kind in TREES:
            return DecisionTreeRegressor(random_state=self._seed)
        if kind == "boosting":
            boosting = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
            # More people can support more and larger trees, and spare nobody for early stopping.
            size = min(people, MOST_TRAINED) ** (1 / 3)
            nominal = np.flatnonzero(self._basis.nominal)
            return boosting(
                learning_rate=0.25,
                max_iter=round(2.5 * size),
                max_leaf_nodes=max(round(size), 4),
                min_samples_leaf=max(round(size / 2 * terms.shape[0] / people), 1),
                l2_regularization=1.0,
                categorical_features=nominal if len(nominal) else None,
                early_stopping=False,
                random_state=self._seed,
            )
        if not classify:
            return Ridge()
        narrow = not sparse.issparse(terms) and terms.shape[1] * target.shape[1] <= BINS
        return LogisticRegression(solver="newton-cholesky" if narrow else "lbfgs")

    def _fit_users(
        self, learner: Any, terms: Any, target: np.ndarray, weights: np.ndarray
    ) -> Predict:
        def dense(terms: Any) -> np.ndarray:
            return terms.toarray() if sparse.issparse(terms) else terms

        estimator = seeded(clone(learner), self._seed)
        weighted = weight_argument(estimator) is not None
        if not weighted and np.ptp(weights):
            count = int(np.clip(weights.sum(), len(weights), MOST_TRAINED))
            drawn = resampled(weights, count, self._rng)
            terms, target = terms[drawn], target[drawn]
        try:
            with sklearn.config_context(skip_parameter_validation=False):
                model = _fitted(estimator, dense(terms), target, weights if weighted else None)
        except Exception as error:
            raise CausalExemptError(f"learner: {learner!r} could not be fitted: {error}") from error
        return lambda terms: model(dense(terms))


def _kind(learner: Any) -> str:
    """The terms that it is given."""
    return learner if isinstance(learner, str) else "linear"


def _fitted(estimator: Any, terms: Any, target: np.ndarray, weights: np.ndarray | None) -> Predict:
    """A function that gives a column for each of ``target``'s, which are classes if Boolean."""
    how = (
        {}
        if weights is None or (weights == 1).all()
        else {str(weight_argument(estimator)): weights}
    )
    width = target.shape[1]
    if is_classifier(estimator):
        present, codes = np.unique(target.argmax(axis=1), return_inverse=True)
        estimator.fit(terms, codes, **how)
        return lambda terms: estimator.predict_proba(terms) @ np.eye(width)[present]
    if isinstance(estimator, Ridge | DecisionTreeRegressor):
        models = [estimator.fit(terms, target.astype(float), **how)]
    else:
        models = [clone(estimator).fit(terms, own.astype(float), **how) for own in target.T]

    def predict(terms: Any) -> np.ndarray:
        found = np.column_stack([model.predict(terms) for model in models])
        if target.dtype != bool:
            return found
        found = found.clip(np.finfo(float).eps, 1)
        return found / found.sum(axis=1, keepdims=True)

    return predict


def _simplex_weights(errors: np.ndarray) -> np.ndarray:
    """The weights, at least 0 and adding to 1, that give the least sum of squared errors."""
    scaled = np.linalg.qr(errors / (np.linalg.norm(errors) or 1.0), mode="r")
    system = np.vstack([scaled, np.ones(errors.shape[1])])
    weights = optimize.nnls(system, np.eye(len(system))[-1])[0]
    return weights / weights.sum()


def _chunks(rows: np.ndarray, groups: int) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) * groups // MOST_TRAINED))


_thread_pools = cache(ThreadpoolController)


@contextmanager
def _quiet() -> Iterator[None]:
    """On one thread, so that sums are in one order. A poor fit is judged by its held-out error."""
    checks = sklearn.config_context(assume_finite=True, skip_parameter_validation=True)
    with checks, _thread_pools().limit(limits=1), warnings.catch_warnings():
        for category in (ConvergenceWarning, LinAlgWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield

"""Cross-fitted predictions: each person's come from models that have not seen that person.

Several of scikit-learn's learners are averaged with the weights that predict best out of fold,
which is short-stacking (Ahrens, Hansen, Schaffer and Wiemann, 2025).

There are five folds, which keep clusters whole, and predictions are averaged over several divisions
into folds. A feature with more than sqrt(N) fixed effects is left to the balancing weights, since
cross-fitting then has a bias of its own that exceeds the standard error (Cattaneo, Jansson and Ma,
2019).
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse, special
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import ThreadpoolController

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import WeightedRidge, dense, logit_slopes
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.sample import ROUNDING, recoded
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.observational.learners import FOLDS, LEARNERS
from causalexempt.observational.learners.basis import BINS, TREES, Basis
from causalexempt.observational.learners.estimators import resampled, seeded, weight_argument

#: A limit on work: rows that a model is trained on, and that a smaller table's splits have in all.
MOST_TRAINED = 100_000
#: Another: the classes that the learners tell apart. The smallest groups share the last.
_MOST_CLASSES = 12

Predict = Callable[[Any], np.ndarray]

_thread_pools = cache(ThreadpoolController)


class CrossFitted(NamedTuple):
    """Predictions by models that did not see the row, and by models fitted to everyone."""

    held_out: np.ndarray
    refitted: np.ndarray


def check_learners(learners: Sequence[Any]) -> None:
    """Each is a name of ours or an estimator of the user's."""
    for learner in learners:
        is_estimator = hasattr(learner, "__sklearn_tags__") and not isinstance(learner, type)
        if isinstance(learner, str):
            check_known([learner], LEARNERS, kind="learner", argument="learner")
        elif not (is_estimator and (is_regressor(learner) or hasattr(learner, "predict_proba"))):
            raise CausalExemptError(
                "learner takes a scikit-learn regressor, a classifier with predict_proba, or a "
                f"list of them, not {learner!r}."
            )


@contextmanager
def _quiet() -> Iterator[None]:
    """On one thread, so that sums are in one order. A poor fit is judged by its held-out error."""
    checks = config_context(assume_finite=True, skip_parameter_validation=True)
    with checks, _thread_pools().limit(limits=1), warnings.catch_warnings():
        for category in (ConvergenceWarning, linalg.LinAlgWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield


class CrossFit:
    """Splits of one table into folds, and predictions averaged over those splits.

    A private method's ``groups`` is 1 to predict from the features alone, or else the number of
    groups, to predict for each of them.

    Attributes
    ----------
    splits
        How many there are. Those that the table's deadline leaves no time for are given up.
    """

    def __init__(
        self,
        grouped: GroupedTable,
        features: Sequence[Feature],
        learners: Sequence[Any],
        splits: int,
        rng: np.random.Generator,
    ) -> None:
        self._grouped = grouped
        sizes = np.bincount(grouped.z, grouped.sample.mass, len(grouped.groups)) + ROUNDING
        order = np.lexsort((-sizes, np.arange(len(sizes)) != grouped.reference))
        self._class_of = np.minimum(order.argsort(), _MOST_CLASSES - 1)
        self._classes = self._class_of.max() + 1
        self._z = self._class_of[grouped.z]
        self._share_of_class = sizes / np.bincount(self._class_of, sizes)[self._class_of]
        self._learners = learners or LEARNERS
        self._rng = rng
        self._rows = np.arange(len(grouped.z))
        self._trained = np.sort(rng.permutation(self._rows)[:MOST_TRAINED])
        self._sample = grouped.sample.rows(self._trained)
        self._basis = Basis(features, self._trained)
        self._terms: dict[str, Any] = {}
        self._seed = int(rng.integers(2**31))
        work = len(self._rows) * max(self._classes - 1, 1)
        self.splits = min(int(MOST_TRAINED // work), splits) or 1
        self._shares = [self._dealt() for _ in range(self.splits)]

    @cached_property
    @_quiet()
    def propensities(self) -> CrossFitted:
        """P(Z | X) by row and group. Only one learner is refitted, the simplest good one."""
        target = np.eye(self._classes, dtype=bool)[self._z]
        # A full tree knows each person's own group by heart.
        learners = [kind for kind in self._offered(True) if kind not in TREES] or ["constant"]
        held_out, _, losses = self._stacked(learners, target, 1)
        # The first within one standard error of the best (Breiman et al., 1984).
        sample = self._sample
        excesses = losses - losses[(losses @ sample.mass).argmin()]
        near = [(sample.mass @ excess) ** 2 <= sample.variance(excess) for excess in excesses]
        refitted = self._refitted(learners[np.argmax(near)], target, 1)
        by_group = (chances[:, 0, self._class_of] for chances in (held_out, refitted))
        return CrossFitted(*(chances * self._share_of_class for chances in by_group))

    @_quiet()
    def means(self, values: np.ndarray) -> CrossFitted:
        """E[values | X, Z] by row and group. Truth values are classified."""
        binary = values.dtype == bool
        target = values[:, None]
        if binary:
            target = np.hstack([~target, target])
        learners = self._offered(binary)
        held_out, weights, _ = self._stacked(learners, target, self._classes)
        refitted = np.zeros_like(held_out)
        for place in np.flatnonzero(weights):
            refitted += weights[place] * self._refitted(learners[place], target, self._classes)
        return CrossFitted(held_out[:, self._class_of, -1], refitted[:, self._class_of, -1])

    @_quiet()
    def regressions(self, targets: np.ndarray) -> np.ndarray:
        """E[target | X] by row and column of ``targets``."""
        return self._stacked(self._offered(False), targets.astype(float), 1)[0][:, 0]

    def _offered(self, classify: bool) -> list[Any]:
        if not self._basis.features:
            return ["constant"]
        offered = []
        for learner in self._learners:
            if isinstance(learner, str):
                is_offered = self._basis.offers(learner)
            else:
                is_offered = classify or is_regressor(learner)
            if is_offered:
                offered.append(learner)
        if not (offered or any(isinstance(learner, str) for learner in self._learners)):
            raise CausalExemptError(
                "learner: a classifier cannot predict a number. Give a regressor, or both in a "
                "list."
            )
        return offered or ["linear"]

    def _dealt(self) -> np.ndarray:
        """The share of each row's people that is in each fold. A cluster stays whole."""
        sample = self._grouped.sample
        if sample.cluster is None:
            dealt = self._rng.multinomial(sample.people, [1 / FOLDS] * FOLDS)
            return dealt / sample.people[:, None]
        cluster = recoded(sample.cluster)
        return np.eye(FOLDS)[self._rng.permutation(cluster.max() + 1)[cluster] % FOLDS]

    def _stacked(
        self, learners: list[Any], target: np.ndarray, groups: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Predictions as ``[row, group, column]``, the weights, and ``losses[learner, row]``."""
        predictions = np.zeros((len(target), groups, target.shape[1]))
        known = target[self._trained]
        active = np.arange(len(learners))
        total, tried = np.zeros((2, len(learners)))
        losses = np.zeros((len(learners), len(known)))
        for split, shares in enumerate(self._shares[: self.splits], 1):
            folds = np.flatnonzero(shares.any(axis=0))
            models = {}
            errors = []
            for place in active:
                terms = self._design(learners[place], self._trained, groups)
                for fold in folds:
                    share = shares[self._trained, fold]
                    models[place, fold] = self._fit(learners[place], terms, known, 1 - share)
                    held = np.flatnonzero(share)
                    if len(held):
                        error = known[held] - models[place, fold](terms[held])
                        losses[place, held] += share[held] * (error**2).sum(axis=1)
                        errors.append(error * np.sqrt(self._sample.mass * share)[held, None])
            tried[active] += 1
            by_learner = np.concatenate(errors).reshape(len(active), -1)
            if split == 1:
                active = self._admitted(learners, losses)
                by_learner = by_learner[active]
            weights = _simplex_weights(by_learner.T)
            total[active] += weights
            used = active[weights > 0]
            for place, weight in zip(used, weights[weights > 0], strict=True):
                for fold in folds:
                    rows = np.flatnonzero(shares[:, fold])
                    predicted = self._by_group(learners[place], models[place, fold], rows, groups)
                    predictions[rows] += weight * shares[rows, fold, None, None] * predicted
            if time.time() > self._grouped.deadline:
                self.splits = split
                break
            if split == 1:
                # A learner that the first split has no use for is not worth its time in the others.
                active = used
        return predictions / self.splits, total / self.splits, losses / tried[:, None]

    def _admitted(self, learners: list[Any], losses: np.ndarray) -> np.ndarray:
        """The places of all but the tree that is told the group, unless that clearly helps it.

        It learns a sharp rule once for each group, so its errors differ by group and look like a
        gap, even when it is fitted to everyone. The margin is one standard error.
        """
        places = np.arange(len(learners))
        if all(kind in learners for kind in TREES):
            tree, rule = map(learners.index, TREES)
            gain = losses[rule] - losses[tree]
            if self._sample.mass @ gain <= np.sqrt(self._sample.variance(gain)):
                return np.delete(places, tree)
        return places

    def _refitted(self, learner: Any, target: np.ndarray, groups: int) -> np.ndarray:
        terms = self._design(learner, self._trained, groups)
        model = self._fit(learner, terms, target[self._trained], np.ones(len(self._trained)))
        return self._by_group(learner, model, self._rows, groups)

    def _by_group(self, learner: Any, model: Predict, rows: np.ndarray, groups: int) -> np.ndarray:
        """Predictions as ``[row, group, column]``, as if each person were of each group."""
        chunks = []
        for chunk in np.array_split(rows, np.ceil(len(rows) * groups / MOST_TRAINED)):
            z = np.tile(np.arange(groups), len(chunk))
            chunks.append(model(self._design(learner, chunk.repeat(groups), groups, z)))
        return np.concatenate(chunks).reshape(len(rows), groups, -1)

    def _design(
        self, learner: Any, rows: np.ndarray, groups: int, z: np.ndarray | None = None
    ) -> Any:
        """The terms of these rows, in the groups ``z`` or else in their own."""
        kind = learner if isinstance(learner, str) else "linear"
        if len(self._rows) > MOST_TRAINED:
            terms = self._basis.terms(kind, rows)
        else:
            if kind not in self._terms:
                self._terms[kind] = self._basis.terms(kind, self._rows)
            terms = self._terms[kind][rows]
        if z is None:
            z = self._z[rows]
        return self._basis.with_group(kind, terms, z, groups)

    def _fit(self, learner: Any, terms: Any, target: np.ndarray, share: np.ndarray) -> Predict:
        """One model, on that ``share`` of each trained row's people, or on all if that is none."""
        if not share.any():
            share = share + 1
        rows = np.flatnonzero(share)
        terms = terms[rows]
        target = target[rows]
        weights = (self._sample.mass * share)[rows]
        if (target == target[0]).all() or not abs(terms).sum():
            mean = np.average(target, axis=0, weights=weights)
            return lambda terms: np.tile(mean, (terms.shape[0], 1))
        if not isinstance(learner, str):
            return self._fit_users(learner, terms, target, weights)

        classify = target.dtype == bool
        # Dense algebra on the rows of a small table is quicker than sparse.
        is_dense = not sparse.issparse(terms) or len(rows) <= 4 * BINS
        narrow = is_dense and terms.shape[1] * max(target.shape[1] - classify, 1) <= BINS
        if learner in TREES:
            estimator = DecisionTreeRegressor(random_state=self._seed)
        elif learner == "boosting":
            boosting = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
            people = self._sample.people[rows] @ share[rows]
            # More people can support more and larger trees, and spare nobody for early stopping.
            # The factors are choices, which docs/benchmarks.md puts to the test by simulation.
            size = min(people, MOST_TRAINED) ** (1 / 3)
            estimator = boosting(
                learning_rate=0.25,
                max_iter=round(2.5 * size),
                max_leaf_nodes=max(round(size), 4),
                min_samples_leaf=max(round(size / 2 * len(rows) / people), 1),
                l2_regularization=1.0,
                categorical_features=[feature.line is None for feature in self._basis.features],
                early_stopping=False,
                random_state=self._seed,
            )
        elif narrow and (not classify or target.shape[1] == 2):
            return _ridge(dense(terms), target, weights)
        elif classify:
            estimator = LogisticRegression(solver="newton-cholesky" if narrow else "lbfgs")
        else:
            estimator = Ridge()
        return _fitted(estimator, terms, target, weights)

    def _fit_users(
        self, learner: Any, terms: Any, target: np.ndarray, weights: np.ndarray
    ) -> Predict:
        estimator = seeded(clone(learner), self._seed)
        if weight_argument(estimator) is None:
            if np.ptp(weights):
                count = int(np.clip(weights.sum(), len(weights), MOST_TRAINED))
                drawn = resampled(weights, count, self._rng)
                terms = terms[drawn]
                target = target[drawn]
            weights = np.ones(len(target))
        try:
            with config_context(skip_parameter_validation=False):
                model = _fitted(estimator, dense(terms), target, weights)
        except Exception as error:
            raise CausalExemptError(f"learner: {learner!r} could not be fitted: {error}") from error
        return lambda terms: model(dense(terms))


def _ridge(terms: np.ndarray, target: np.ndarray, weights: np.ndarray) -> Predict:
    """What ``Ridge()`` gives, or for two classes ``LogisticRegression()``.

    Their checks take far longer than a small fit does.
    """
    design = np.c_[np.ones(len(terms)), terms]
    penalties = np.sign(np.arange(design.shape[1]))
    if target.dtype != bool:
        slopes = WeightedRidge(design, weights, penalties).coefficients(target)
        return lambda terms: slopes[0] + terms @ slopes[1:]
    slopes = logit_slopes(design, target[:, 1], weights, penalties)[:, None]
    return lambda terms: special.expit((slopes[0] + terms @ slopes[1:]) * [-1, 1])


def _fitted(estimator: Any, terms: Any, target: np.ndarray, weights: np.ndarray) -> Predict:
    """A function that gives a column for each of ``target``'s, which are classes if Boolean."""
    weighting = {}
    if (weights != 1).any():
        weighting[str(weight_argument(estimator))] = weights
    if is_classifier(estimator):
        present, codes = np.unique(target.argmax(axis=1), return_inverse=True)
        estimator.fit(terms, codes, **weighting)
        return lambda terms: estimator.predict_proba(terms) @ np.eye(target.shape[1])[present]
    numbers = target.astype(float)
    if isinstance(estimator, Ridge | DecisionTreeRegressor):
        models = [estimator.fit(terms, numbers, **weighting)]
    else:
        models = [clone(estimator).fit(terms, column, **weighting) for column in numbers.T]

    def predict(terms: Any) -> np.ndarray:
        predicted = np.column_stack([model.predict(terms) for model in models])
        if target.dtype != bool:
            return predicted
        chances = predicted.clip(np.finfo(float).eps, 1)
        return chances / chances.sum(axis=1, keepdims=True)

    return predict


def _simplex_weights(errors: np.ndarray) -> np.ndarray:
    """The weights, at least 0 and adding to 1, that give the least sum of squared errors."""
    scaled = np.linalg.qr(errors / (np.linalg.norm(errors) or 1.0), mode="r")
    system = np.vstack([scaled, np.ones(errors.shape[1])])
    weights = optimize.nnls(system, np.eye(len(system))[-1])[0]
    return weights / weights.sum()

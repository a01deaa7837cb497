"""``ce.FairClassifier`` and ``ce.FairRegressor``."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from causalexempt.errors import CausalExemptError, check_known, check_whole, warn
from causalexempt.tables.aligned import (
    as_amounts,
    as_classes,
    check_aligned,
    group_codes,
    group_columns,
)
from causalexempt.tables.frames import as_frame, is_table
from causalexempt.training import loop, objectives, targets
from causalexempt.training.inputs import Encoder, positions

_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 800, 5, 400
_ROWS_AT_ONCE = 2**13
_ADAM = partial(torch.optim.Adam, fused=True)


class PenalisedNetwork(BaseEstimator):
    """What the classifier and the regressor share: all but the meaning of their labels."""

    __metadata_request__fit = {"sensitive_features": True}  # noqa: RUF012

    def __init__(
        self,
        penalty: str | None = None,
        strength: float = 1.0,
        critical: Any = (),
        also_given: Any = (),
        scm: Any = None,
        random_state: Any = None,
        *,
        network: Any = (32, 32),
        dropout: float = 0.0,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        learning_rate: float = 0.01,
        epochs: int | None = None,
        batch_size: int = 512,
        bins: Mapping[Any, Any] | None = None,
        device: Any = "cpu",
    ) -> None:
        self.penalty, self.strength = penalty, strength
        self.critical, self.also_given = critical, also_given
        self.scm, self.random_state = scm, random_state
        self.network, self.dropout, self.optimizer = network, dropout, optimizer
        self.learning_rate, self.epochs, self.batch_size = learning_rate, epochs, batch_size
        self.bins, self.device = bins, device

    def fit(self, X: Any, y: Any, sensitive_features: Any = None) -> Self:
        """Train the network, with its penalty.

        Parameters
        ----------
        X : frame, dict, array or sparse matrix
            The features.
        y : array-like
            Each person's class or amount.
        sensitive_features : array-like or frame, optional
            Each person's group, in one column or several. Every penalty but ``"counterfactual"``
            needs it.

        Returns
        -------
        estimator
            This one, fitted.

        Raises
        ------
        CausalExemptError
            If a setting or a column cannot be used, or training diverges.
        """
        self._check_settings()
        device, seed = loop.usable_device(self.device), _seed(self.random_state)
        table = self._table(X, y, sensitive_features, device)
        batch_size, outputs = min(self.batch_size, len(table.inputs)), table.target.width
        wanted = math.ceil(_STEPS * batch_size / len(table.inputs))
        objective = None
        if self.penalty == "counterfactual":
            objective = objectives.counterfactual(self.scm, table, self.batch_size, seed)
        elif self.penalty is not None:
            objective = objectives.observational(self.penalty, table, self.bins, batch_size, seed)
        with loop.seeded(seed, device):
            network = loop.build_network(self.network, self.dropout, table.inputs.shape[1], outputs)
            loop.check_network(network.to(table.inputs), table.inputs, outputs)
            self.loss_curve_ = loop.train(
                network,
                (self.optimizer or _ADAM)(network.parameters(), lr=self.learning_rate),
                table.inputs,
                table.target,
                objective=objective if self.strength else None,
                strength=self.strength,
                epochs=self.epochs or int(np.clip(wanted, _FEWEST_EPOCHS, _MOST_EPOCHS)),
                batch_size=batch_size,
            )
        network.zero_grad()
        # In float32 a person's score would depend a little on who else is in the batch.
        self.network_, self.encoder_ = network.cpu().double().eval(), table.encoder
        if objective is not None and self.strength:
            self._warn_if_useless(X, column_or_1d(y))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def _target(self, labels: np.ndarray, device: torch.device) -> targets.Target:
        raise NotImplementedError

    def _warn_if_useless(self, X: Any, labels: np.ndarray) -> None:
        raise NotImplementedError

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "network_")
        inputs = torch.from_numpy(self.encoder_(self._frame(X, reset=False)))
        with torch.no_grad():
            parts = [self.network_(rows) for rows in inputs.split(_ROWS_AT_ONCE)]
        return torch.cat(parts).reshape(len(inputs), -1).squeeze(1).numpy()

    def _check_settings(self) -> None:
        if self.penalty is not None:
            check_known([self.penalty], objectives.PENALTIES, kind="penalty", argument="penalty")
        elif self.strength and (self.scm is not None or self.strength != 1):
            warn("penalty is None, so strength and scm do nothing. Name a penalty to use them.")
        check_whole(self.batch_size, "batch_size", lowest=2)
        if self.epochs is not None:
            check_whole(self.epochs, "epochs", lowest=1)
        for name, limit in (("strength", math.inf), ("learning_rate", math.inf), ("dropout", 1)):
            if not isinstance(value := getattr(self, name), Real) or not 0 <= float(value) < limit:
                span = "of 0 or more" if limit > 1 else "from 0 to under 1"
                raise CausalExemptError(f"{name} must be a number {span}, not {value!r}.")
        if not isinstance(self.bins, Mapping | None):
            raise CausalExemptError("bins takes cuts by column, such as {'hours': [35, 40, 45]}.")
        if self.optimizer is not None and not callable(self.optimizer):
            raise CausalExemptError("optimizer takes a class such as torch.optim.SGD.")

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        frame = as_frame(X, "X") if is_table(X) else None
        if frame is not None and frame.empty:
            raise CausalExemptError(f"X is empty: its shape is {frame.shape}.")
        if frame is None:
            frame = pd.DataFrame(check_array(X, ensure_all_finite=False, estimator=self))
        validate_data(self, frame, reset=reset, skip_check_array=True)
        return frame

    def _table(
        self, X: Any, y: Any, sensitive_features: Any, device: torch.device
    ) -> objectives.TrainingTable:
        self.__dict__.pop("network_", None)
        frame = self._frame(X, reset=True)
        if y is None:
            raise CausalExemptError("fit requires y to be passed, but the target y is None.")
        labels = column_or_1d(y, warn=True)
        groups = None if sensitive_features is None else group_columns(sensitive_features)
        check_aligned(X=X, y=y, sensitive_features=sensitive_features)
        target, encoder = self._target(labels, device), Encoder(frame)
        return objectives.TrainingTable(
            frame=frame,
            encoder=encoder,
            inputs=torch.tensor(encoder(frame), dtype=torch.float32, device=device),
            target=target,
            groups=None if groups is None else torch.tensor(group_codes(groups), device=device),
            critical=positions(self.critical, list(frame), "critical"),
            also_given=positions(self.also_given, list(frame), "also_given"),
        )


class FairClassifier(ClassifierMixin, PenalisedNetwork):
    """A neural network for a decision, trained with a penalty on its bias.

    It needs no protected attribute to predict. Words and categories in a frame are one-hot
    encoded, and numbers are standardised.

    Parameters
    ----------
    penalty : {"mi", "unique", "cmi", "eo", "counterfactual"}, optional
        Which measure of bias to lower: ``I(Z; Y)``, ``Uni(Z : Y | X_c)``, ``I(Z; Y | X_c)``,
        ``I(Z; Y | label)``, or a bound on ``M*_NE``. By default there is no penalty.
    strength : float, default=1.0
        The weight of the penalty beside the cross-entropy. Both are in nats.
    critical, also_given : column or list of columns, default=()
        Columns of X, by name or place: those that the business needs, and further ones that
        turn ``"cmi"`` into CMI'.
    scm : SCM or Posterior, optional
        For ``"counterfactual"``, with a site for each column. A posterior holds its fitted table,
        so call ``set_params(scm=None)`` before sharing a pickle.
    random_state : int or RandomState, optional
        The same seed gives the same model. No global generator is drawn from.
    network : tuple of int, Module or callable, default=(32, 32)
        The sizes of hidden ReLU layers; or a torch module, which is copied; or a function from
        the number of encoded columns to a module. It returns one logit for two classes, and one
        for each class if there are more.
    dropout : float, default=0.0
        The share dropped after each hidden layer, where ``network`` lists sizes.
    optimizer : callable, optional
        Called with the parameters and ``lr=learning_rate``. Adam by default.
    learning_rate : float, default=0.01
        It falls to 0 along a cosine.
    epochs : int, optional
        By default, enough for 800 steps, but from 5 to 400.
    batch_size : int, default=512
        People in each step.
    bins : dict, optional
        For ``"cmi"``, cuts by column. By default, bins of about 16 people a batch.
    device : str or torch.device, default="cpu"
        Where to train. The fitted network is kept on the CPU.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in order.
    network_ : torch.nn.Module
        The trained module, in float64.
    loss_curve_ : list of float
        The mean loss of each epoch, penalty included.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", section VII.

    Examples
    --------
    >>> import causalexempt as ce
    >>> X, hired, sex = {"test": [0, 0, 1, 1] * 25}, [0, 0, 1, 1] * 25, ["F", "M"] * 50
    >>> model = ce.FairClassifier("cmi", critical="test", epochs=30, random_state=0)
    >>> model.fit(X, hired, sensitive_features=sex).predict({"test": [0, 1]}).tolist()
    [0, 1]
    """

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the logits.

        Parameters
        ----------
        X : frame, dict, array or sparse matrix
            The columns of training.

        Returns
        -------
        ndarray
            That of ``classes_[1]`` or, for more than two classes, a column for each.
        """
        return self._outputs(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability. A penalty makes these less well calibrated.

        Parameters
        ----------
        X : frame, dict, array or sparse matrix
            The columns of training.

        Returns
        -------
        ndarray
            A column for each of ``classes_``.
        """
        logits = self._outputs(X)
        return expit(np.outer(logits, [-1, 1])) if logits.ndim == 1 else softmax(logits, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Return each person's likeliest class.

        Parameters
        ----------
        X : frame, dict, array or sparse matrix
            The columns of training.

        Returns
        -------
        ndarray
            Labels from ``classes_``.
        """
        logits = self._outputs(X)
        return self.classes_[(logits > 0).astype(int) if logits.ndim == 1 else logits.argmax(1)]

    def _target(self, labels: np.ndarray, device: torch.device) -> targets.Target:
        self.classes_, codes = as_classes(labels)
        return targets.of_classes(codes, len(self.classes_), device)

    def _warn_if_useless(self, X: Any, labels: np.ndarray) -> None:
        accuracy = (self.predict(X) == labels).mean()
        constant = np.unique(labels, return_counts=True)[1].max() / len(labels)
        if accuracy < constant - 1 / len(labels) ** 0.5:
            warn(
                f"The model is right about {accuracy:.0%} of its training rows, and one decision "
                f"for everyone would be right about {constant:.0%}. Lower strength, or try another "
                "seed."
            )


class FairRegressor(RegressorMixin, PenalisedNetwork):
    """A neural network for an amount, such as pay or a price, trained with a penalty on its bias.

    It takes the same features and settings as ``FairClassifier``.

    Parameters
    ----------
    penalty : {"mi", "unique", "cmi", "eo", "counterfactual"}, optional
        Which measure of bias to lower. ``"eo"`` compares people within 16 bands of the label.
    strength : float, default=1.0
        The weight of the penalty beside half the squared error of the standardised amount.
    critical, also_given : column or list of columns, default=()
        Columns of X, by name or place: those that the business needs, and further ones that
        ``"cmi"`` also holds equal.
    scm : SCM or Posterior, optional
        For ``"counterfactual"``, with a site for each column. A posterior holds its fitted table,
        so call ``set_params(scm=None)`` before sharing a pickle.
    random_state : int or RandomState, optional
        The same seed gives the same model.
    network : tuple of int, Module or callable, default=(32, 32)
        The sizes of hidden ReLU layers; or a torch module, which is copied; or a function from
        the number of encoded columns to a module. It returns the standardised amount.
    dropout : float, default=0.0
        The share dropped after each hidden layer, where ``network`` lists sizes.
    optimizer : callable, optional
        Called with the parameters and ``lr=learning_rate``. Adam by default.
    learning_rate : float, default=0.01
        It falls to 0 along a cosine.
    epochs : int, optional
        By default, enough for 800 steps, but from 5 to 400.
    batch_size : int, default=512
        People in each step.
    bins : dict, optional
        For ``"cmi"``, cuts by column. By default, bins of about 16 people a batch.
    device : str or torch.device, default="cpu"
        Where to train. The fitted network is kept on the CPU.

    Attributes
    ----------
    network_ : torch.nn.Module
        The trained module, in float64.
    mean_, scale_ : float
        The amount is ``mean_ + scale_ * network_(inputs)``.
    loss_curve_ : list of float
        The mean loss of each epoch, penalty included.

    Examples
    --------
    >>> import causalexempt as ce
    >>> X, pay, sex = {"years": [0, 0, 1, 1] * 25}, [20, 20, 30, 30] * 25, ["F", "M"] * 50
    >>> model = ce.FairRegressor("cmi", critical="years", epochs=100, random_state=0)
    >>> model.fit(X, pay, sensitive_features=sex).predict({"years": [0, 1]}).round().tolist()
    [20.0, 30.0]
    """

    def predict(self, X: Any) -> np.ndarray:
        """Return each person's amount.

        Parameters
        ----------
        X : frame, dict, array or sparse matrix
            The columns of training.

        Returns
        -------
        ndarray
            In the units of the labels.
        """
        return self._outputs(X) * self.scale_ + self.mean_

    def _target(self, labels: np.ndarray, device: torch.device) -> targets.Target:
        amounts = as_amounts(labels)
        self.mean_, self.scale_ = float(amounts.mean()), float(amounts.std()) or 1.0
        return targets.of_amounts((amounts - self.mean_) / self.scale_, device)

    def _warn_if_useless(self, X: Any, labels: np.ndarray) -> None:
        if self.score(X, labels) < -1 / len(labels) ** 0.5:
            warn(
                "The model is further from its training rows than one amount for everyone would "
                "be. Lower strength, or try another seed."
            )


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return check_whole(random_state, "random_state", highest=2**32 - 1)

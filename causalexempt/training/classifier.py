"""``ce.FairClassifier``."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from causalexempt.errors import CausalExemptError, check_known, check_whole, quoted, warn
from causalexempt.tables.frames import as_frame, is_table
from causalexempt.training import loop, objectives
from causalexempt.training.inputs import (
    Encoder,
    check_aligned,
    group_codes,
    group_columns,
    positions,
)

_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 800, 5, 400
_ROWS_AT_ONCE = 2**13
_ADAM = partial(torch.optim.Adam, fused=True)


class FairClassifier(ClassifierMixin, BaseEstimator):
    """A neural network for a yes-or-no decision, trained with a penalty on its bias.

    It needs no protected attribute to predict. Words and categories in a frame are one-hot
    encoded, and numbers are standardised.

    Parameters
    ----------
    penalty
        ``"mi"``, ``"unique"``, ``"cmi"``, ``"eo"``, ``"counterfactual"`` or None.
    strength
        The weight of the penalty beside the cross-entropy. Both are in nats.
    critical, also_given
        Columns of X, by name or place: those that the business needs, and further ones that
        turn ``"cmi"`` into CMI'.
    scm
        For ``"counterfactual"``: an SCM or a posterior with a site for each column. A posterior
        holds its fitted table, so call ``set_params(scm=None)`` before sharing a pickle.
    random_state
        The same seed gives the same model. No global generator is drawn from.
    network
        The sizes of hidden ReLU layers; or a torch module, which is copied; or a function from
        the number of encoded columns to a module. It returns one logit for each row.
    dropout
        The share dropped after each hidden layer, where ``network`` lists sizes.
    optimizer
        Called with the parameters and ``lr=learning_rate``. Adam by default.
    learning_rate
        It falls to 0 along a cosine.
    epochs, batch_size
        By default, enough epochs for 800 steps, but from 5 to 400.
    bins
        For ``"cmi"``, cuts by column. By default, bins of about 16 people a batch.
    device
        Where to train. The fitted network is kept on the CPU.

    Attributes
    ----------
    network_
        The trained module, in float64.
    loss_curve_
        The mean loss of each epoch, penalty included.
    """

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

    def fit(self, X: Any, y: Any, sensitive_features: Any = None) -> FairClassifier:
        """``sensitive_features`` holds each person's group, in one column or several."""
        self._check_settings()
        device, seed = loop.usable_device(self.device), _seed(self.random_state)
        classes, table = self._table(X, y, sensitive_features, device)
        batch_size = min(self.batch_size, len(table.inputs))
        wanted = math.ceil(_STEPS * batch_size / len(table.inputs))
        objective = None
        if self.penalty == "counterfactual":
            objective = objectives.counterfactual(self.scm, table, self.batch_size, seed)
        elif self.penalty is not None:
            objective = objectives.observational(self.penalty, table, self.bins, batch_size, seed)
        with loop.seeded(seed, device):
            network = loop.build_network(self.network, self.dropout, table.inputs.shape[1])
            loop.check_network(network.to(table.inputs), table.inputs)
            self.loss_curve_ = loop.train(
                network,
                (self.optimizer or _ADAM)(network.parameters(), lr=self.learning_rate),
                table.inputs,
                table.labels,
                objective=objective if self.strength else None,
                strength=self.strength,
                epochs=self.epochs or int(np.clip(wanted, _FEWEST_EPOCHS, _MOST_EPOCHS)),
                batch_size=batch_size,
            )
        network.zero_grad()
        # In float32 a person's score would depend a little on who else is in the batch.
        self.network_ = network.cpu().double().eval()
        self.classes_, self.encoder_ = classes, table.encoder
        if objective is not None and self.strength:
            _warn_if_useless(self.predict(X) == classes[1], table.labels.cpu().numpy() > 0)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The logit of ``classes_[1]``."""
        check_is_fitted(self, "network_")
        inputs = torch.from_numpy(self.encoder_(self._frame(X, reset=False)))
        with torch.no_grad():
            parts = [self.network_(rows).reshape(-1) for rows in inputs.split(_ROWS_AT_ONCE)]
        return torch.cat(parts).numpy()

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of ``classes_``. A penalty makes these less well calibrated."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.decision_function(X) > 0
        return self.classes_[chosen.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class, tags.input_tags.sparse = False, True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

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
    ) -> tuple[np.ndarray, objectives.Table]:
        self.__dict__.pop("network_", None)
        frame = self._frame(X, reset=True)
        if y is None:
            raise CausalExemptError("fit requires y to be passed, but the target y is None.")
        labels = column_or_1d(y, warn=True)
        groups = None if sensitive_features is None else group_columns(sensitive_features)
        check_aligned(X=X, y=y, sensitive_features=sensitive_features)
        classes, codes = _classes(labels)
        encoder = Encoder(frame)
        return classes, objectives.Table(
            frame=frame,
            encoder=encoder,
            inputs=torch.tensor(encoder(frame), dtype=torch.float32, device=device),
            labels=torch.tensor(codes, dtype=torch.float32, device=device),
            groups=None if groups is None else torch.tensor(group_codes(groups), device=device),
            critical=positions(self.critical, list(frame), "critical"),
            also_given=positions(self.also_given, list(frame), "also_given"),
        )


def _classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if gaps := int((pd.isna(labels) | np.isin(labels.astype(str), ["inf", "-inf"])).sum()):
        raise CausalExemptError(f"y is NaN or infinite for {gaps:,} people. Drop those rows.")
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) == 1:
        raise CausalExemptError(f"y has only one class, {quoted(classes.tolist())}. It needs two.")
    if len(classes) > 2:
        raise CausalExemptError(
            f"Only binary classification is supported. y has {quoted(classes.tolist())}."
        )
    return classes, codes


def _warn_if_useless(decisions: np.ndarray, labels: np.ndarray) -> None:
    accuracy, constant = (decisions == labels).mean(), max(labels.mean(), 1 - labels.mean())
    if accuracy < constant - 1 / len(labels) ** 0.5:
        warn(
            f"The model is right about {accuracy:.0%} of its training rows, and one decision for "
            f"everyone would be right about {constant:.0%}. Lower strength, or try another seed."
        )


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return check_whole(random_state, "random_state", highest=2**32 - 1)

"""``ce.FairClassifier`` and ``ce.FairRegressor``."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin

from causalexempt.tables.aligned import as_amounts, as_classes
from causalexempt.training.loop import PenalisedNetwork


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
        For ``"counterfactual"``, with a site for each column.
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

    Notes
    -----
    The penalty comes in between 10% and 40% of training, so that it starts from an accurate model.
    Numbers may not be missing, a column may have 1,000 words, and there may be 256 groups. Without
    metadata routing, a Pipeline takes the groups as ``fairclassifier__sensitive_features``.

    A pickled model holds its ``scm``, with any ``inputs``, and needs your program to load. After
    ``set_params(scm=None)`` it does neither, and predicts just the same.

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
        if logits.ndim == 1:
            return expit(np.outer(logits, [-1, 1]))
        return softmax(logits, axis=1)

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
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _fit_labels(self, y: np.ndarray) -> tuple[np.ndarray, int]:
        self.classes_, codes = as_classes(y)
        return codes, len(self.classes_)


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
        For ``"counterfactual"``, with a site for each column.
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

    def _fit_labels(self, y: np.ndarray) -> tuple[np.ndarray, int]:
        amounts = as_amounts(y)
        self.mean_ = float(amounts.mean())
        self.scale_ = float(amounts.std()) or 1.0
        return (amounts - self.mean_) / self.scale_, 0

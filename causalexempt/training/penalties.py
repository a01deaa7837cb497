"""The five penalties of the paper's section VII as torch modules. Each returns nats.

``scores`` are the model's probabilities or amounts, ``(n,)`` or ``(n, 1)``, or ``(n, K)`` for the
probabilities of K classes. ``groups`` holds a code for each person's group, or a column of codes
for each protected attribute. Features are ``(n,)`` or ``(n, d)``.
"""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor, nn

from causalexempt.errors import CausalExemptError, check_whole
from causalexempt.tables.numbers import Bands
from causalexempt.training import gaussian

Bins = int | Sequence[float]


class MIPenalty(nn.Module):
    """A penalty for statistical parity, ``I(Z; Y) = -1/2 log(1 - rho^2)``, in nats.

    ``rho^2`` is the share of the scores' variance that lies between groups. The formula is that of
    Gaussian variables. Call the penalty with the arguments of ``forward``.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", section VII, loss L_1.

    Examples
    --------
    >>> import causalexempt as ce
    >>> import torch
    >>> scores, groups = torch.tensor([0.1, 0.9, 0.1, 0.9]), torch.tensor([0, 0, 1, 1])
    >>> float(ce.training.MIPenalty()(scores, groups))
    0.0
    """

    def forward(self, scores: Tensor, groups: Tensor) -> Tensor:
        """Compute the penalty on one batch.

        Parameters
        ----------
        scores : Tensor
            The model's probabilities or amounts, of shape ``(n,)`` or ``(n, 1)``, or ``(n, K)`` for
            the probabilities of K classes.
        groups : Tensor
            A code for each person's group, ``(n,)``, or a column of codes for each protected
            attribute.

        Returns
        -------
        Tensor
            One number, in nats, with a gradient for ``scores``.

        Raises
        ------
        CausalExemptError
            If an argument is not a tensor with a row for each score, or one other than ``scores``
            holds NaN or an infinite value.
        """
        return gaussian.over_classes(gaussian.information, *_checked(scores, groups))


class UniquePenalty(nn.Module):
    """A penalty on the disparity that the critical features cannot give, in nats.

    It is ``Uni(Z : Y | X_c) = I(Z; Y) - min(I(Z; Y), I(Z; X_c))``, as it would be for Gaussian
    variables. Call the penalty with the arguments of ``forward``.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", section VII, loss L_2.
    """

    def forward(self, scores: Tensor, groups: Tensor, critical: Tensor) -> Tensor:
        """Compute the penalty on one batch.

        Parameters
        ----------
        scores : Tensor
            The model's probabilities or amounts, of shape ``(n,)`` or ``(n, 1)``, or ``(n, K)`` for
            the probabilities of K classes.
        groups : Tensor
            A code for each person's group, ``(n,)``, or a column of codes for each protected
            attribute.
        critical : Tensor
            The critical features, ``(n,)`` or ``(n, d)``. One-hot encode a nominal feature.

        Returns
        -------
        Tensor
            One number, in nats, with a gradient for ``scores``.

        Raises
        ------
        CausalExemptError
            If an argument is not a tensor with a row for each score, or one other than ``scores``
            holds NaN or an infinite value.
        """
        scores, groups = _checked(scores, groups)
        critical = _table(critical, "critical", scores).to(scores.dtype)
        return gaussian.over_classes(gaussian.unique_information, scores, groups, critical)


class EqualizedOddsPenalty(nn.Module):
    """A penalty for equalized odds, ``I(Z; Y | label)``, in nats.

    It is the mean of ``MIPenalty`` over the values of the true label. Call the penalty with the
    arguments of ``forward``.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", section VII, loss L_5.
    """

    def forward(self, scores: Tensor, groups: Tensor, labels: Tensor) -> Tensor:
        """Compute the penalty on one batch.

        Parameters
        ----------
        scores : Tensor
            The model's probabilities or amounts, of shape ``(n,)`` or ``(n, 1)``, or ``(n, K)`` for
            the probabilities of K classes.
        groups : Tensor
            A code for each person's group, ``(n,)``, or a column of codes for each protected
            attribute.
        labels : Tensor
            Each person's true label, ``(n,)``. Cut amounts into bands first.

        Returns
        -------
        Tensor
            One number, in nats, with a gradient for ``scores``.

        Raises
        ------
        CausalExemptError
            If an argument is not a tensor with a row for each score, or one other than ``scores``
            holds NaN or an infinite value.
        """
        scores, groups = _checked(scores, groups)
        strata = _levels(*_table(labels, "labels", scores).T)
        return gaussian.over_classes(gaussian.conditional_information, scores, groups, strata)


class _BinnedPenalty(nn.Module):
    def __init__(self, bins: Bins = 8) -> None:
        super().__init__()
        if isinstance(bins, Integral):
            self.bins: Bins = check_whole(int(bins), "bins", lowest=2, highest=1000)
        else:
            self.bins = Bands(bins, "bins").cuts

    def _within_bins(self, scores: Tensor, groups: Tensor, **features: Tensor) -> Tensor:
        scores, groups = _checked(scores, groups)
        columns = [column for name in features for column in _table(features[name], name, scores).T]
        # With no features, everyone is in one stratum.
        strata = _levels(torch.zeros_like(groups), *map(self._binned, columns))
        return gaussian.over_classes(gaussian.conditional_information, scores, groups, strata)

    def _binned(self, column: Tensor) -> Tensor:
        if isinstance(self.bins, int):
            return binned(column, self.bins) if column.is_floating_point() else column
        if not column.is_floating_point():
            column = column.float()
        return torch.bucketize(column.contiguous(), column.new_tensor(self.bins))


class CMIPenalty(_BinnedPenalty):
    """A penalty for conditional statistical parity, ``I(Z; Y | X_c)``, in nats.

    It is the mean of ``MIPenalty`` over bins of the critical features. Call the penalty with the
    arguments of ``forward``.

    Parameters
    ----------
    bins : int or list of float, default=8
        The number of equally filled bins, from 2 to 1,000, for each floating-point feature. They
        are found in each batch, and each value of an integer feature is a bin of its own. Or a list
        of cuts, which are used for every feature.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", section VII, loss L_3.
    """

    def forward(self, scores: Tensor, groups: Tensor, critical: Tensor) -> Tensor:
        """Compute the penalty on one batch.

        Parameters
        ----------
        scores : Tensor
            The model's probabilities or amounts, of shape ``(n,)`` or ``(n, 1)``, or ``(n, K)`` for
            the probabilities of K classes.
        groups : Tensor
            A code for each person's group, ``(n,)``, or a column of codes for each protected
            attribute.
        critical : Tensor
            The critical features, ``(n,)`` or ``(n, d)``.

        Returns
        -------
        Tensor
            One number, in nats, with a gradient for ``scores``.

        Raises
        ------
        CausalExemptError
            If an argument is not a tensor with a row for each score, or one other than ``scores``
            holds NaN or an infinite value.
        """
        return self._within_bins(scores, groups, critical=critical)


class ExtendedCMIPenalty(_BinnedPenalty):
    """The paper's CMI' penalty, ``I(Z; Y | X_c, X')``, in nats.

    It is ``CMIPenalty`` with further features X' held equal, which are suspected of masking the
    bias. Call the penalty with the arguments of ``forward``.

    Parameters
    ----------
    bins : int or list of float, default=8
        The number of equally filled bins, from 2 to 1,000, for each floating-point feature. They
        are found in each batch, and each value of an integer feature is a bin of its own. Or a list
        of cuts, which are used for every feature.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", section VII, loss L_4.
    """

    def forward(
        self, scores: Tensor, groups: Tensor, critical: Tensor, also_given: Tensor
    ) -> Tensor:
        """Compute the penalty on one batch.

        Parameters
        ----------
        scores : Tensor
            The model's probabilities or amounts, of shape ``(n,)`` or ``(n, 1)``, or ``(n, K)`` for
            the probabilities of K classes.
        groups : Tensor
            A code for each person's group, ``(n,)``, or a column of codes for each protected
            attribute.
        critical, also_given : Tensor
            The critical features X_c and the further features X', each ``(n,)`` or ``(n, d)``.

        Returns
        -------
        Tensor
            One number, in nats, with a gradient for ``scores``.

        Raises
        ------
        CausalExemptError
            If an argument is not a tensor with a row for each score, or one other than ``scores``
            holds NaN or an infinite value.
        """
        return self._within_bins(scores, groups, critical=critical, also_given=also_given)


def binned(column: Tensor, bins: int) -> Tensor:
    """Codes of about equally filled bins, or of the values themselves if there are no more."""
    values, codes, counts = column.unique(return_inverse=True, return_counts=True)
    if len(values) <= bins:
        return codes
    # By the middle of each value's ranks, so that a very common value has a bin to itself.
    return ((2 * counts.cumsum(0) - counts) * bins // (2 * len(column)))[codes]


def _checked(scores: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """The scores as ``(n,)`` or ``(n, K)``, and one code for each person's group."""
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        raise CausalExemptError("scores must be a tensor of the model's probabilities or amounts.")
    if scores.ndim not in (1, 2) or not scores.numel():
        raise CausalExemptError(
            "scores must hold one number for each person, or one for each person and class, not "
            f"the shape {tuple(scores.shape)}."
        )
    if scores.ndim == 2:
        scores = scores.squeeze(1)
    # Half precision cannot count a batch.
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    return scores, _levels(*_table(groups, "groups", scores).T)


def _table(values: Tensor, name: str, scores: Tensor) -> Tensor:
    if not isinstance(values, Tensor) or values.ndim not in (1, 2) or len(values) != len(scores):
        kind = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise CausalExemptError(
            f"{name} must be a tensor with a row for each of the {len(scores)} scores, not {kind}."
        )
    if values.is_floating_point() and not values.isfinite().all():
        raise CausalExemptError(f"{name} holds NaN or an infinite value. Drop or fill those rows.")
    return values.reshape(len(values), -1).detach().to(scores.device)


def _levels(first: Tensor, *others: Tensor) -> Tensor:
    """Number the distinct rows of some columns from 0."""
    codes = first.unique(return_inverse=True)[1]
    for column in others:
        values, places = column.unique(return_inverse=True)
        codes = (codes * len(values) + places).unique(return_inverse=True)[1]
    return codes

"""Information in nats, as it would be if everything were Gaussian. Nothing here is checked.

``groups`` and ``strata`` hold integer codes. The share of the scores' variance that lies between
groups is the squared correlation rho^2 for two groups, and takes its place for more.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# Scores that vary by less than the root of this count as constant, which keeps gradients finite.
FLOOR = 1e-9


def over_classes(measure: Callable[..., Tensor], scores: Tensor, *given: Tensor) -> Tensor:
    """The measure of one score. For K probabilities that add to 1, K - 1 times their mean measure.

    So two classes give the same from one column or from both.
    """
    if scores.ndim == 1:
        return measure(scores, *given)
    by_class = torch.stack([measure(score, *given) for score in scores.T])
    return by_class.mean() * (len(by_class) - 1)


def conditional_information(scores: Tensor, groups: Tensor, strata: Tensor) -> Tensor:
    """-1/2 sum_i P(stratum i) log(1 - rho_i^2).

    A stratum with nobody to spare beyond one person in each group is left out, since there rho^2
    is 1 whatever the scores.
    """
    width = int(groups.max()) + 1
    depth = int(strata.max()) + 1
    cells = strata * width + groups
    counts = _sums(torch.ones_like(scores), cells, depth * width).view(depth, width)
    sizes = counts.sum(1)
    sums = _sums(scores, cells, depth * width).view(depth, width)
    means = sums / counts.clamp(min=1)
    centres = sums.sum(1) / sizes.clamp(min=1)
    # The derivative of a sum of squares about the mean has no term from the mean.
    within = _sums((scores - means.detach().view(-1)[cells]).square(), strata, depth)
    between = (counts * (means - centres.detach()[:, None]).square()).sum(1)
    shares = sizes * (sizes > (counts > 0).sum(1)) / (2 * len(scores))
    return shares @ torch.log1p(between / (within + FLOOR * sizes.clamp(min=1)))


def information(scores: Tensor, groups: Tensor) -> Tensor:
    """-1/2 log(1 - rho^2)."""
    return _information(scores, _group_means(scores, groups))


def unique_information(scores: Tensor, groups: Tensor, critical: Tensor) -> Tensor:
    """I(Z; scores) - min(I(Z; scores), I(Z; X_c)).

    Z is taken as each group's mean score. So with many groups, what X_c reveals of one does not
    excuse a disparity against another. Several features count through their multiple correlation.
    """
    means = _group_means(scores, groups)
    with torch.no_grad():
        centred = critical - critical.mean(0)
        centred = centred / centred.norm(dim=0).clamp(min=FLOOR)
        projection = centred @ torch.linalg.pinv(centred.T @ centred, hermitian=True, rtol=1e-5)
    contrast = means - means.mean()
    revealed = (contrast @ projection) @ (contrast @ centred) / (contrast @ contrast + FLOOR**2)
    return (_information(scores, means) + torch.log1p(-revealed.clamp(max=1 - 1e-6)) / 2).relu()


def _group_means(scores: Tensor, groups: Tensor) -> Tensor:
    """Each person's group's mean score."""
    width = int(groups.max()) + 1
    counts = _sums(torch.ones_like(scores), groups, width)
    return (_sums(scores, groups, width) / counts.clamp(min=1))[groups]


def _information(scores: Tensor, means: Tensor) -> Tensor:
    between = means - means.detach().mean()
    within = scores - means.detach()
    return torch.log1p(between @ between / (within @ within + FLOOR * len(scores))) / 2


def _sums(values: Tensor, codes: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add(0, codes, values)

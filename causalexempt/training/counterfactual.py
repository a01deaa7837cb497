"""A penalty on M*_NE itself, for when there is a causal model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from causalexempt.audits.query import checked_query, unpacked
from causalexempt.audits.sampling.refinement import Replicates
from causalexempt.audits.sampling.replicate import REPLICATES
from causalexempt.errors import CausalExemptError, check_whole
from causalexempt.predictors.modules import as_numbers, evaluating
from causalexempt.results.estimate import Estimate
from causalexempt.scm.api import SCM, model_of, scm_of
from causalexempt.scm.roles.twins import population
from causalexempt.scm.values.sobol import ceil_power_of_two
from causalexempt.training import gaussian
from causalexempt.training.twins import simulate

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior

Network = Callable[[Tensor], Tensor]

_TWINS, _SLOW_TWINS = 2**16, 2**11


class CounterfactualPenalty(nn.Module):
    """A smooth upper bound on ``M*_NE`` of the decision ``network(features) > 0``, in nats.

    It simulates people once, each with their twins: the same person in the other groups. Each call
    takes the next batch of them, so it needs neither the training rows nor their groups. With a
    logit for each class, the decision is the largest.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model. Its own output is not used.
    features : str or list of str
        The sites that the network takes, in order.
    critical : str or list of str
        The sites that the business needs.
    transform : callable, optional
        Turns a frame of the features, as ``scm.sample`` gives them, into the network's input. By
        default each column is taken as it is, and labels as their codes.
    temperature : float, default=0.25
        The logit at which a decision counts as about three quarters made. Lower is closer to the
        bound itself, and harder to descend. It may be changed between steps.
    batch_size : int, default=512
        About how many twins a call takes for each bound that it tries.
    seed : int, default=0
        The seed of the simulated people.

    Raises
    ------
    CausalExemptError
        If a name is not one of the model's sites, or ``temperature`` is not above 0.
    """

    def __init__(
        self,
        scm: SCM | Posterior,
        *,
        features: str | Iterable[str],
        critical: str | Iterable[str],
        transform: Callable[[pd.DataFrame], Any] | None = None,
        temperature: float = 0.25,
        batch_size: int = 512,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not temperature > 0:
            raise CausalExemptError(f"temperature must be above 0, not {temperature!r}.")
        self.temperature, self._calls = temperature, 0
        record, model = unpacked(scm)
        model = model_of(scm_of(model).with_predictor(_nobody, features=features))
        request, groups = checked_query(model, critical, seed=seed), len(population(model, [0]))
        self._people = max(check_whole(batch_size, "batch_size", lowest=1) // groups, 16)
        twins = _TWINS if model.structure.vectorised else _SLOW_TWINS
        self._kinds: Any = nn.ModuleList()
        for found in simulate(request, record, ceil_power_of_two(twins // groups)):
            rows = found.features.reshape(-1, found.features.shape[-1])
            people = model.columns.only(model.features).of_rows(rows)
            inputs = np.asarray((transform or as_numbers)(people), float)
            self._kinds.append(_Kind(inputs.reshape(*found.features.shape[:3], -1), found.weights))

    def forward(self, network: Network) -> Tensor:
        """Compute the penalty on the next batch of simulated people.

        In ``eval()`` mode the penalty stays on one batch.

        Parameters
        ----------
        network : callable
            Maps a batch of inputs to one logit for each row, or one for each row and class. Dropout
            is off while it does.

        Returns
        -------
        Tensor
            One number, in nats, with a gradient for the network's parameters.

        Raises
        ------
        CausalExemptError
            If the network's output has another shape.
        """
        bounds = []
        for inputs, weights in self._next_batches():
            logits = _outputs(network, inputs) / self.temperature
            chances = logits.sigmoid() if logits.shape[-1] == 1 else logits.softmax(-1)
            bounds.append(_bound(chances, weights))
        return torch.stack(bounds).min()

    def of_amount(self, network: Network) -> Tensor:
        """Compute the penalty for a network that predicts an amount, ``-1/2 log(1 - rho^2)``.

        ``rho^2`` is the share of the amount's variance that lies between a person's twins. It is 0
        just when they get the same amount, and then ``M*_NE`` is 0. It is no bound otherwise.

        Parameters
        ----------
        network : callable
            Maps a batch of inputs to one amount for each row.

        Returns
        -------
        Tensor
            One number, in nats, with a gradient for the network's parameters.

        Raises
        ------
        CausalExemptError
            If the network's output has another shape.
        """
        found = []
        for inputs, weights in self._next_batches():
            amounts = _outputs(network, inputs)
            if amounts.shape[-1] != 1:
                raise CausalExemptError("The network must return one amount for each row.")
            means = (amounts[..., 0].mean(1) * weights).sum(1)
            apart = (amounts[..., 0] - means[:, None, None]).square().mean(1)
            found.append((apart * weights).sum(1).mean() / (means.var() + gaussian.FLOOR))
        return torch.stack(found).min().log1p() / 2

    def _next_batches(self) -> list[tuple[Tensor, Tensor]]:
        """Of each kind of twin, some people's inputs and weights."""
        batches = []
        for kind in self._kinds:
            start = self._calls % max(len(kind.weights) // self._people, 1) * self._people
            people = slice(start, start + self._people)
            batches.append((kind.inputs[people], kind.weights[people]))
        if self.training:
            self._calls += 1
        return batches

    @torch.no_grad()
    def bound(self, network: Network) -> Estimate:
        """Compute the bound on ``M*_NE`` with nothing smoothed, over all the simulated people.

        Parameters
        ----------
        network : callable
            Maps a batch of inputs to logits, as for ``forward``.

        Returns
        -------
        Estimate
            ``value`` in bits, and the simulation's ``interval()``.

        Raises
        ------
        CausalExemptError
            If the network returns neither one logit for each row nor one for each row and class.
        """
        found = []
        for kind in self._kinds:
            parts = zip(kind.inputs.chunk(REPLICATES), kind.weights.chunk(REPLICATES), strict=True)
            nats = [float(_bound(_decisions(_outputs(network, x)).to(w), w)) for x, w in parts]
            found.append(Replicates(np.array(nats) / math.log(2), slack=1 / len(kind.weights)))
        least = min(found, key=lambda replicates: replicates.mean)
        return Estimate(method="sampled", estimates={"value": least.uncertainty})

    def _moments(self) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of each input in the simulated population."""
        inputs, weights = self._kinds[0].inputs[:, 0], self._kinds[0].weights[..., None]
        mean = (inputs * weights).sum(1).mean(0)
        return mean, ((inputs - mean).square() * weights).sum(1).mean(0).sqrt()


class _Kind(nn.Module):
    inputs: Tensor
    weights: Tensor

    def __init__(self, inputs: np.ndarray, weights: np.ndarray) -> None:
        super().__init__()
        for name, array in (("inputs", inputs), ("weights", weights)):
            self.register_buffer(name, torch.tensor(array, dtype=torch.float64), persistent=False)
        self.to(torch.get_default_dtype())


def _decisions(logits: Tensor) -> Tensor:
    classes = logits.shape[-1]
    return logits > 0 if classes == 1 else nn.functional.one_hot(logits.argmax(-1), classes)


def _bound(chances: Tensor, weights: Tensor) -> Tensor:
    """Any K - 1 indicators settle the class, so their entropies together bound that of Y."""
    each = torch.stack([_binary_bound(own, weights) for own in chances.unbind(-1)])
    return each[0] if len(each) == 1 else each.sum() - each.max()


def _binary_bound(decisions: Tensor, weights: Tensor) -> Tensor:
    """H(Y | what twins share) is at most the entropy across groups, plus that within them."""
    chance = (decisions * weights[:, None]).sum(2).clamp(0, 1)
    # The entropy's slope is infinite at 0 and 1.
    safe = chance.clamp(1e-6, 1 - 1e-6)
    across = -(chance * safe.log() + (1 - chance) * torch.log1p(-safe)).mean()
    if decisions.shape[1] == 1:
        return across
    apart = ((decisions[:, 0] - decisions[:, 1]).abs() * weights).sum(1).mean()
    # Topsoe (2001): h(q) <= (4 q (1 - q))^(1 / ln 4) bits, and two draws differ with 2 q (1 - q).
    return across + math.log(2) * (2 * apart).clamp(min=1e-12) ** (1 / math.log(4))


def _outputs(network: Network, inputs: Tensor) -> Tensor:
    """By person, draw, group and output."""
    rows = inputs.flatten(0, 2)
    with evaluating(network):
        logits = network(rows)
    if logits.shape[:1] != rows.shape[:1] or logits.ndim > 2:
        raise CausalExemptError(
            "The network must return one logit for each row, or one for each row and class, not "
            f"the shape {tuple(logits.shape)}."
        )
    return logits.reshape(*inputs.shape[:3], -1)


def _nobody(frame: pd.DataFrame) -> np.ndarray:
    return np.zeros(len(frame))

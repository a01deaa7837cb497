"""A penalty on M*_NE itself, for when there is a causal model.

Two kinds of twin each bound it. docs/training.md has the proof.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from causalexempt.audits.query import CausalQuery, checked_query, unpacked
from causalexempt.audits.sampling.blocks import (
    SUPPORT_DIMENSION,
    Blocks,
    BlockSizes,
    outer_points,
)
from causalexempt.audits.sampling.people import (
    REPLICATES,
    Replicate,
    SampleGrid,
    Stream,
    pick_by_weight,
)
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan
from causalexempt.audits.sampling.refinement import Replicates
from causalexempt.errors import CausalExemptError, check_whole
from causalexempt.inference.posterior import Posterior
from causalexempt.predictors.modules import as_numbers, evaluating
from causalexempt.results.estimate import Estimate
from causalexempt.scm.api import SCM, scm_of
from causalexempt.scm.roles.model import Groups
from causalexempt.scm.roles.twins import group_shares
from causalexempt.scm.values.sites import noise_rows
from causalexempt.scm.values.sobol import as_noise, ceil_power_of_two
from causalexempt.training.gaussian import FLOOR

Network = Callable[[Tensor], Tensor]

# Limits on work, for a program that is vectorised and for one that is not.
_TWINS = 2**16
_SLOW_TWINS = 2**11
# Limits on the runs of the program in one replicate, and in memory.
_MOST_RUNS = 2**19
_RUNS_AT_ONCE = 2**17

#: Each person's twins: ``features[person, draw, group, column]`` and ``weights[person, group]``.
#: There is a second draw where one group can hold several twins of a person.
TwinSets = tuple[np.ndarray, np.ndarray]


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
        self.temperature = temperature
        self._calls = 0
        record, model = unpacked(scm)
        # Only the features are simulated, so any predictor of them will do.
        scm = scm_of(model).with_predictor(lambda frame: np.zeros(len(frame)), features=features)
        query = replace(checked_query(scm, critical, seed=seed), record=record)
        model = query.model
        groups = len(group_shares(model, [0]))
        self._people = max(check_whole(batch_size, "batch_size", lowest=1) // groups, 16)
        twins = _TWINS if model.structure.vectorised else _SLOW_TWINS
        self._kinds: Any = nn.ModuleList()
        for values, weights in _simulate(query, ceil_power_of_two(twins // groups)):
            people = model.columns.only(model.features).of_rows(
                values.reshape(-1, values.shape[-1])
            )
            inputs = np.asarray((transform or as_numbers)(people), float)
            self._kinds.append(_TwinBuffers(inputs.reshape(*values.shape[:3], -1), weights))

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
        for outputs, weights in self._next_batches(network):
            logits = outputs / self.temperature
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
        ratios = []
        for outputs, weights in self._next_batches(network):
            if outputs.shape[-1] != 1:
                raise CausalExemptError("The network must return one amount for each row.")
            amounts = outputs[..., 0]
            means = (amounts.mean(1) * weights).sum(1)
            apart = (amounts - means[:, None, None]).square().mean(1)
            ratios.append((apart * weights).sum(1).mean() / (means.var() + FLOOR))
        return torch.stack(ratios).min().log1p() / 2

    def _next_batches(self, network: Network) -> list[tuple[Tensor, Tensor]]:
        """Of each kind of twin, some people's outputs and weights."""
        batches = []
        for kind in self._kinds:
            start = self._calls % max(len(kind.weights) // self._people, 1) * self._people
            people = slice(start, start + self._people)
            batches.append((_outputs(network, kind.inputs[people]), kind.weights[people]))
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

        def in_bits(inputs: Tensor, weights: Tensor) -> float:
            logits = _outputs(network, inputs)
            classes = logits.shape[-1]
            if classes == 1:
                decisions = logits > 0
            else:
                decisions = nn.functional.one_hot(logits.argmax(-1), classes)
            return float(_bound(decisions.to(weights), weights)) / math.log(2)

        bounds = []
        for kind in self._kinds:
            bits = map(in_bits, kind.inputs.chunk(REPLICATES), kind.weights.chunk(REPLICATES))
            bounds.append(Replicates(np.fromiter(bits, float), slack=1 / len(kind.weights)))
        least = min(bounds, key=lambda bound: bound.mean)
        return Estimate(method="sampled", estimates={"value": least.uncertainty})

    def _moments(self) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of each input in the simulated population."""
        inputs = self._kinds[0].inputs[:, 0]
        weights = self._kinds[0].weights[..., None]
        mean = (inputs * weights).sum(1).mean(0)
        return mean, ((inputs - mean).square() * weights).sum(1).mean(0).sqrt()


class _TwinBuffers(nn.Module):
    """One kind of twin, as buffers that follow the penalty to its device and dtype."""

    def __init__(self, inputs: np.ndarray, weights: np.ndarray) -> None:
        super().__init__()
        for name, array in (("inputs", inputs), ("weights", weights)):
            tensor = torch.tensor(array, dtype=torch.get_default_dtype())
            self.register_buffer(name, tensor, persistent=False)


def _bound(chances: Tensor, weights: Tensor) -> Tensor:
    """Any K - 1 indicators settle the class, so their entropies together bound that of Y."""
    bounds = torch.stack([_binary_bound(chance, weights) for chance in chances.unbind(-1)])
    if len(bounds) == 1:
        return bounds[0]
    return bounds.sum() - bounds.max()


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


def _simulate(query: CausalQuery, people: int) -> Iterator[TwinSets]:
    """Sets of twins who share their latents and, if the group reaches X_c, sets who share X_c.

    The people of each kind come in ``REPLICATES`` equal parts, each from its own Sobol scramble.
    """
    pilot = PilotRun(query)
    plan = SplitPlan(pilot, [latent.name for latent in pilot.reaching])
    count = max(people // REPLICATES, 1)
    same_latents = []
    same_critical: list[TwinSets] = []
    for number, draw in zip(range(REPLICATES), cycle(query.thinned(REPLICATES))):
        plan = plan.at(query.at(draw))
        replicate = Replicate(query.seed, number)
        groups = group_shares(plan.pilot.model, replicate)
        twins = SampleGrid(plan.pilot.model, (count, len(groups)))
        twins = twins.with_do(groups.assign(np.arange(len(groups))[None]))
        features = _features(
            twins, noise_rows(pilot.latents), outer_points(pilot, count, replicate)
        )
        same_latents.append((features[:, None], np.tile(groups.shares, (count, 1))))
        # Otherwise M*_NE is the total bias, and the first kind gives just that.
        if pilot.reached_by_groups:
            same_critical += _same_critical(plan, groups, count, replicate)
    for parts in filter(None, [same_latents, same_critical]):
        features, weights = map(np.concatenate, zip(*parts, strict=True))
        if np.array_equal(features[:, 0], features[:, -1]):
            features = features[:, :1]
        yield features, weights


def _same_critical(
    plan: SplitPlan, groups: Groups, count: int, replicate: Replicate
) -> Iterator[TwinSets]:
    """Twins keep X_c and U_b. Their group and U_a are drawn given X_c."""
    sizes = BlockSizes(plan, 2)
    runs = sizes.support_size * len(groups)
    count = min(count, max(_MOST_RUNS // runs, 16))
    step = max(_RUNS_AT_ONCE // runs, 1)
    rng = np.random.default_rng(replicate.stream(Stream.TRAINING_TWINS))

    def draw(chances: np.ndarray) -> np.ndarray:
        """A place along the last axis, by weight."""
        return (chances / rng.exponential(size=chances.shape)).argmax(-1, keepdims=True)

    for points in np.hsplit(outer_points(plan.pilot, count, replicate), range(step, count, step)):
        blocks = Blocks(plan, groups, points, sizes, replicate)
        codes = blocks.critical_codes(blocks.people)
        person = pick_by_weight(blocks.weights, points[SUPPORT_DIMENSION])
        alike = codes == np.take_along_axis(codes, person[:, None], 1)
        weights = (blocks.weights * alike).reshape(len(person), len(groups), -1)
        shares = weights.sum(2) / weights.sum((1, 2)).clip(1e-300)[:, None]
        first = draw(weights)
        if not plan.listed:
            # Sampled support points stand for a continuum, in which two draws never coincide.
            weights *= np.arange(sizes.support_size) != first
        second = np.where(weights.any(-1, keepdims=True), draw(weights), first)
        features = _features(blocks.people, plan.u_b_rows, points).reshape(*weights.shape, -1)
        chosen = np.take_along_axis(features, np.stack([first, second], 2), 2)
        yield chosen.swapaxes(1, 2), shares


def _features(people: SampleGrid, rows: list[int], points: np.ndarray) -> np.ndarray:
    """The features as a last axis, with these rows of the noise from each person's Sobol point."""
    model = people.model
    columns = [column for name in model.features for column in model.sites[name].components]
    values = people.with_noise(rows, as_noise(points[rows])).columns(columns)
    return np.stack([*values.values()], -1)

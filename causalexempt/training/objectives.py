"""Each penalty by its name, made ready for one table, so that a step costs as little as it can."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn

from causalexempt.audits.query import unpacked
from causalexempt.errors import CausalExemptError, check_known, quoted, warn
from causalexempt.tables.numbers import Bands
from causalexempt.training import gaussian
from causalexempt.training.counterfactual import CounterfactualPenalty
from causalexempt.training.inputs import Encoder, has_names, positions
from causalexempt.training.penalties import binned

PENALTIES = ("mi", "unique", "cmi", "eo", "counterfactual")

#: From the network, a batch's logits and rows, and the share of training that is done.
Objective = Callable[[nn.Module, Tensor, Tensor, float], Tensor]

# Chance alone gives a squared correlation of 1 / (n - 1), which is 7% in a stratum of this size.
_PEOPLE_IN_A_STRATUM = 16
_MOST_BINS = 16
# The counterfactual penalty's temperature falls from 1 to this over the training.
_COLDEST = 0.1


@dataclass(frozen=True)
class TrainingTable:
    """The training rows, and what a network's output means for their kind of label.

    Attributes
    ----------
    labels, classes
        Standardised amounts, which have 0 classes, or the codes of two classes or more. Two classes
        have one logit, and more have one each.
    critical, also_given
        Places in ``frame``.
    """

    frame: pd.DataFrame
    encoder: Encoder
    inputs: Tensor
    labels: Tensor
    classes: int
    groups: Tensor | None
    critical: list[int]
    also_given: list[int]

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The negative log-likelihood of some rows' labels, in nats."""
        labels = self.labels[rows]
        if self.classes > 2:
            return nn.functional.cross_entropy(outputs, labels.long())
        if self.classes:
            return nn.functional.binary_cross_entropy_with_logits(outputs, labels)
        return nn.functional.mse_loss(outputs, labels) / 2

    def scores(self, outputs: Tensor) -> Tensor:
        """What the observational penalties measure: probabilities, or the amount."""
        if self.classes > 2:
            return outputs.softmax(1)
        if self.classes:
            return outputs.sigmoid()
        return outputs


def observational(
    name: str, table: TrainingTable, bins: Any, batch_size: int, seed: int
) -> Objective:
    if table.groups is None:
        raise CausalExemptError(
            f"penalty={name!r} needs each person's group: fit(X, y, sensitive_features=...)."
        )
    held = table.critical
    if name == "cmi":
        held = held + table.also_given
    measure: Callable[..., Tensor] = gaussian.conditional_information
    columns = [table.groups]
    if name == "eo":
        columns.append(table.labels.long() if table.classes else binned(table.labels, _MOST_BINS))
    elif name == "mi" or not held:
        measure = gaussian.information
    elif name == "unique":
        measure = gaussian.unique_information
        columns.append(table.inputs[:, table.encoder.outputs(held)])
    else:
        columns.append(_strata(table, held, bins or {}, batch_size, seed))

    def objective(network: nn.Module, logits: Tensor, rows: Tensor, done: float) -> Tensor:
        batch = (column[rows] for column in columns)
        return gaussian.over_classes(measure, table.scores(logits), *batch)

    return objective


def counterfactual(scm: Any, table: TrainingTable, batch_size: int, seed: int) -> Objective:
    if scm is None:
        raise CausalExemptError("penalty='counterfactual' needs a causal model: pass scm=.")
    sites = site_columns(scm, table.frame)
    names = list(sites)
    penalty = CounterfactualPenalty(
        scm,
        features=sites.values(),
        critical=[sites[names[place]] for place in table.critical],
        transform=lambda simulated: _encoded(simulated[names], table),
        batch_size=batch_size,
        seed=seed,
    ).to(table.inputs)
    _warn_if_unlike(penalty, table, names)

    def objective(network: nn.Module, logits: Tensor, rows: Tensor, done: float) -> Tensor:
        penalty.temperature = _COLDEST**done
        if table.classes:
            return penalty(network)
        return penalty.of_amount(network)

    return objective


def site_columns(scm: Any, frame: pd.DataFrame) -> dict[str, str]:
    """The SCM's name for each column, in order, with its site. An array holds its features."""
    model = unpacked(scm)[1]
    sites = model.columns.homes
    names = list(frame)
    if not has_names(frame):
        names = [column for name in model.features for column in model.sites[name].columns]
        if len(names) != frame.shape[1]:
            raise CausalExemptError(
                f"X has {frame.shape[1]} columns with no names, and the SCM's features are "
                f"{quoted(names)}. Pass a DataFrame whose columns are named as its sites."
            )
    check_known(names, list(sites), kind="site of the SCM for the column", argument="X")
    return {name: sites[name] for name in names}


def _encoded(simulated: pd.DataFrame, table: TrainingTable) -> np.ndarray:
    for place, (name, column) in enumerate(simulated.items()):
        if place in table.encoder.nominal or column.dtype == "category":
            made = column.unique().tolist()
            real = table.frame.iloc[:, place].unique().tolist()
            if set(map(str, made)).isdisjoint(map(str, real)):
                raise CausalExemptError(
                    f"The SCM gives {name!r} as {quoted(made[:3])}, and X has {quoted(real[:3])}. "
                    "Write the column as scm.sample() does."
                )
    return table.encoder(simulated)


def _warn_if_unlike(penalty: CounterfactualPenalty, table: TrainingTable, names: list[str]) -> None:
    """Twins are of no use if X was rescaled, or comes from another population."""
    mean, deviation = penalty._moments()
    differences = torch.maximum(
        abs(mean - table.inputs.mean(0)), abs(deviation - table.inputs.std(0))
    )
    # A quarter of a standard deviation, beyond four standard errors of a standardised mean.
    odd = differences > 0.25 + 4 / len(table.inputs) ** 0.5
    unlike = [name for place, name in enumerate(names) if odd[table.encoder.outputs([place])].any()]
    if unlike:
        warn(
            f"The SCM's people differ from the rows of X in {quoted(unlike)}, so their twins may "
            "say little of this network. Give X in the SCM's own units, with no scaler before."
        )


def _strata(table: TrainingTable, held: list[int], bins: Any, batch_size: int, seed: int) -> Tensor:
    """Bins over the whole table. Where their product would leave a batch too thin, clusters."""
    frame = table.frame
    bands = {
        positions(name, frame, "bins")[0]: Bands(bins[name], f"bins for {name!r}") for name in bins
    }
    most = max(min(batch_size, len(frame)) // _PEOPLE_IN_A_STRATUM, 2)
    per_column = int(np.clip(round(most ** (1 / len(held))), 2, _MOST_BINS))
    codes = []
    for place in held:
        column = frame.iloc[:, place]
        if place in table.encoder.nominal:
            codes.append(pd.factorize(column)[0])
        elif place in bands:
            codes.append(bands[place].index(column.to_numpy()))
        else:
            numbers = table.inputs[:, table.encoder.outputs([place])].ravel()
            codes.append(binned(numbers.cpu(), per_column).numpy())
    strata = np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()
    if strata.max() >= 4 * most and not bands:
        points = table.inputs[:, table.encoder.outputs(held)].cpu().numpy()
        strata = KMeans(most, random_state=seed).fit_predict(points)
    return torch.as_tensor(strata, device=table.inputs.device).long()

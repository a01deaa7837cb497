"""The network that both estimators share, and the loop that trains it."""

import copy
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
from torch import nn

from causalexempt.errors import CausalExemptError, check_known, check_whole, warn
from causalexempt.generators import borrowed_generators
from causalexempt.inference.posterior import Posterior, fitted
from causalexempt.tables.aligned import check_aligned, group_codes, group_columns
from causalexempt.tables.source import as_frame, is_table
from causalexempt.training.inputs import Encoder, positions
from causalexempt.training.objectives import (
    PENALTIES,
    Objective,
    TrainingTable,
    counterfactual,
    observational,
)
from causalexempt.work import progress

# The default length of training, which is a limit on work.
_STEPS = 800
_FEWEST_EPOCHS = 5
_MOST_EPOCHS = 400
_ROWS_AT_ONCE = 2**13
_ADAM = partial(torch.optim.Adam, fused=True)
# A penalty comes in over this period of training. A correlation ignores scale, so from the start
# it would hold the network to its random first direction. And of the counterfactual penalty's two
# bounds, the one to descend is that which is smaller for an accurate model.
_RAMP = (0.1, 0.4)
# Autograd's names for the steps of a network.
_RESHAPING = re.compile("(Unsafe)?View|Reshape|Squeeze|Unsqueeze|Select|Slice|Clone|ToCopy")
_ONE_SIGNED = re.compile("((?:Log)?(?:Sigmoid|Softmax)|Hardsigmoid|Relu|Softplus|Exp)Backward")


@dataclass(eq=False, repr=False)
class PenalisedNetwork(BaseEstimator):
    """What the classifier and the regressor share: all but the meaning of their labels."""

    __metadata_request__fit = {"sensitive_features": True}  # noqa: RUF012

    penalty: str | None = None
    strength: float = 1.0
    critical: Any = ()
    also_given: Any = ()
    scm: Any = None
    random_state: Any = None
    _: KW_ONLY
    network: Any = (32, 32)
    dropout: float = 0.0
    optimizer: Callable[..., torch.optim.Optimizer] | None = None
    learning_rate: float = 0.01
    epochs: int | None = None
    batch_size: int = 512
    bins: Mapping[Any, Any] | None = None
    device: Any = "cpu"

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
        device = _usable_device(self.device)
        seed = _seed(self.random_state)
        table = self._table(X, y, sensitive_features, device)
        objective = None
        if self.penalty == "counterfactual":
            objective = counterfactual(self.scm, table, self.batch_size, seed)
        elif self.penalty:
            objective = observational(self.penalty, table, self.bins, self.batch_size, seed)
        if not self.strength:
            objective = None
        with _seeded(seed, device):
            network = self._build_network(table).to(table.inputs)
            _check_network(network, table)
            self._train(network, table, objective)
        network.zero_grad()
        # In float32 a person's score would depend a little on who else is in the batch.
        self.network_ = network.cpu().double().eval()
        self.encoder_ = table.encoder
        if objective:
            self._warn_if_useless(X, column_or_1d(y), table)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A posterior is pickled without the rows of its fit, which training does not read."""
        state = super().__getstate__()
        if not isinstance(self.scm, Posterior):
            return state
        record, model = fitted(self.scm)
        nobody = record.observations.take(np.arange(0))
        return state | {"scm": Posterior(replace(record, observations=nobody), model)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def _fit_labels(self, y: np.ndarray) -> tuple[np.ndarray, int]:
        """The labels as numbers, and how many classes they have. Amounts have none."""
        raise NotImplementedError

    def _warn_if_useless(self, X: Any, labels: np.ndarray, table: TrainingTable) -> None:
        """If it scores clearly worse than a constant, whose R^2 is 0 for an amount."""
        constant = 0.0
        if table.classes:
            constant = np.unique_counts(labels).counts.max() / len(labels)
        score = self.score(X, labels)
        if score < constant - 1 / len(labels) ** 0.5:
            warn(
                f"The model scores {score:.2f} on its training rows, and one decision for everyone "
                f"would score {constant:.2f}. Lower strength, or try another seed."
            )

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        inputs = torch.from_numpy(self.encoder_(self._frame(X, reset=False)))
        with torch.no_grad():
            parts = [self.network_(rows) for rows in inputs.split(_ROWS_AT_ONCE)]
        return torch.cat(parts).reshape(len(inputs), -1).squeeze(1).numpy()

    def _check_settings(self) -> None:
        if self.penalty is not None:
            check_known([self.penalty], PENALTIES, kind="penalty", argument="penalty")
        elif self.strength and (self.scm is not None or self.strength != 1):
            warn("penalty is None, so strength and scm do nothing. Name a penalty to use them.")
        check_whole(self.batch_size, "batch_size", lowest=2)
        if self.epochs is not None:
            check_whole(self.epochs, "epochs", lowest=1)
        for name, limit in (("strength", math.inf), ("learning_rate", math.inf), ("dropout", 1)):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < limit:
                span = "of 0 or more" if limit > 1 else "from 0 to under 1"
                raise CausalExemptError(f"{name} must be a number {span}, not {value!r}.")
        if not isinstance(self.bins, Mapping | None):
            raise CausalExemptError("bins takes cuts by column, such as {'hours': [35, 40, 45]}.")
        if self.optimizer is not None and not callable(self.optimizer):
            raise CausalExemptError("optimizer takes a class such as torch.optim.SGD.")

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if is_table(X):
            frame = as_frame(X, "X")
            if frame.empty:
                raise CausalExemptError(f"X is empty: its shape is {frame.shape}.")
        else:
            frame = pd.DataFrame(check_array(X, ensure_all_finite=False, estimator=self))
        validate_data(self, frame, reset=reset, skip_check_array=True)
        return frame

    def _table(
        self, X: Any, y: Any, sensitive_features: Any, device: torch.device
    ) -> TrainingTable:
        self.__dict__.pop("network_", None)
        frame = self._frame(X, reset=True)
        if y is None:
            raise CausalExemptError("fit requires y to be passed, but the target y is None.")
        labels = column_or_1d(y, warn=True)
        groups = None if sensitive_features is None else group_columns(sensitive_features)
        check_aligned(X=X, y=y, sensitive_features=sensitive_features)
        labels, classes = self._fit_labels(labels)
        encoder = Encoder(frame)
        return TrainingTable(
            frame=frame,
            encoder=encoder,
            inputs=torch.tensor(encoder(frame), dtype=torch.float32, device=device),
            labels=torch.tensor(labels, dtype=torch.float32, device=device),
            classes=classes,
            groups=None if groups is None else torch.tensor(group_codes(groups), device=device),
            critical=positions(self.critical, frame, "critical"),
            also_given=positions(self.also_given, frame, "also_given"),
        )

    def _build_network(self, table: TrainingTable) -> nn.Module:
        """From hidden layers' sizes, a module to copy, or a function of the number of inputs."""
        width = table.inputs.shape[1]
        if isinstance(self.network, nn.Module):
            return copy.deepcopy(self.network)
        if callable(self.network):
            network = self.network(width)
            if not isinstance(network, nn.Module):
                raise CausalExemptError(
                    f"network returned {type(network).__name__}, not a torch module."
                )
            return network
        network = nn.Sequential()
        for size in self.network if isinstance(self.network, Sequence) else [self.network]:
            size = check_whole(size, "A layer of network", 1, 2**14)
            network.extend([nn.Linear(width, size, dtype=torch.float32), nn.ReLU()])
            if self.dropout:
                network.append(nn.Dropout(self.dropout))
            width = size
        return network.append(nn.Linear(width, table.outputs, dtype=torch.float32))

    def _train(self, network: nn.Module, table: TrainingTable, objective: Objective | None) -> None:
        """Minimise the table's loss plus the penalty."""
        people = len(table.inputs)
        enough = math.ceil(_STEPS * min(self.batch_size, people) / people)
        epochs = self.epochs or min(max(enough, _FEWEST_EPOCHS), _MOST_EPOCHS)
        batches = max(round(people / self.batch_size), 1)
        optimizer = (self.optimizer or _ADAM)(network.parameters(), lr=self.learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * batches)
        self.loss_curve_ = []
        network.train()
        with progress("Training", epochs) as advance:
            for _ in range(epochs):
                total = table.inputs.new_zeros(())
                # The batches are equal, since a correlation in a small remainder is mostly chance.
                for rows in torch.randperm(people).to(total.device).tensor_split(batches):
                    logits = network(table.inputs[rows]).reshape(len(rows), -1).squeeze(1)
                    loss = table.loss(logits, rows)
                    done = schedule.last_epoch / schedule.T_max
                    if objective and done > _RAMP[0]:
                        weight = float(np.interp(done, _RAMP, (0, 1)))
                        penalty = weight * objective(network, logits, rows, done)
                        loss = loss + self.strength * penalty
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    schedule.step()
                    total += loss.detach()
                if not total.isfinite():
                    raise CausalExemptError("Training diverged. Lower learning_rate or strength.")
                self.loss_curve_.append(float(total) / batches)
                advance(1)


def _usable_device(device: Any) -> torch.device:
    try:
        return torch.empty(1, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise CausalExemptError(f"device={device!r} cannot be used here: {cause}") from None


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Initial weights and dropout draw from global generators, so those are borrowed."""
    is_accelerator = device.type != "cpu"
    with (
        borrowed_generators(seed),
        torch.random.fork_rng([device], enabled=is_accelerator, device_type=device.type),
        torch.enable_grad(),
    ):
        if is_accelerator:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Threads sum in another order, and training magnifies the difference."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _check_network(network: nn.Module, table: TrainingTable) -> None:
    outputs = table.outputs
    try:
        logits = network.eval()(table.inputs[[0, -1]])
    except RuntimeError as error:
        raise CausalExemptError(
            f"network fails on the {table.inputs.shape[1]} encoded columns: {error}"
        ) from error
    shape = tuple(getattr(logits, "shape", ()))
    if shape != (2, outputs) and (shape, outputs) != ((2,), 1):
        wanted = "one logit" if outputs == 1 else f"{outputs} logits, one for each class,"
        raise CausalExemptError(f"network must return {wanted} a row, and gave {shape} for two.")
    step = logits.grad_fn
    while step and _RESHAPING.match(step.name()):
        step = step.next_functions[0][0]
    if step and (ending := _ONE_SIGNED.match(step.name())):
        raise CausalExemptError(
            f"network ends in {ending[1]}, whose output has one sign. It must return a logit or a "
            "standardised number: leave out that last step."
        )


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return check_whole(random_state, "random_state", highest=2**32 - 1)

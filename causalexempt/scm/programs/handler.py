"""The one Pyro effect handler: it hands each site of a running program to a callback."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.do_messenger import DoMessenger
from pyro.poutine.indep_messenger import IndepMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import biject_to, transform_to

from causalexempt.errors import CausalExemptError
from causalexempt.scm.programs.inputs import ProgramInputs
from causalexempt.scm.values.precision import Comparison, Float64, narrow_for_script
from causalexempt.scm.values.sites import SiteLayout


class StopProgram(BaseException):
    """Raised from a site to skip the rest of a user's program, once all answers are known.

    The rest may be slow, or may fail on values that were held for another site's sake. As with
    ``GeneratorExit``, it has to pass through code that is not ours, where an ``except Exception``
    would swallow an ordinary exception and go on down the wrong branch.
    """


@dataclass(frozen=True)
class Source:
    """A program and all that is needed to call it.

    Attributes
    ----------
    plate
        The name of the plate that holds people.
    parameters
        Sample sites that are the same for everyone, besides those outside ``plate``.
    fixed
        Interventions that apply to everyone.
    gumbel
        The sites that use the Gumbel coupling.
    snapshot
        The value of each ``pyro.param``, taken when the program first asks for it.
    plate_axis
        For a deterministic site with several axes as long as the plate, which of those is people.
    margins
        The rounding error of each of the program's own comparisons.
    inputs
        How the program is called on a table, if it takes one.
    learned, learning
        The ``pyro.param`` values that are fitted, and whether they are parameters for that fit.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    plate: str | None = None
    parameters: tuple[str, ...] = ()
    fixed: Mapping[str, Tensor] = field(default_factory=dict)
    gumbel: frozenset[str] = frozenset()
    snapshot: dict[str, Tensor] = field(default_factory=dict)
    plate_axis: Mapping[str, int] = field(default_factory=dict)
    margins: Mapping[Comparison, float] = field(default_factory=dict)
    inputs: ProgramInputs | None = None
    learned: tuple[str, ...] = ()
    learning: bool = False


@dataclass(frozen=True)
class Call:
    """A sample statement, as the program reaches it.

    Attributes
    ----------
    fn
        Its distribution, or the value of a deterministic site.
    weight
        Gives the power to which ``scale`` and ``mask`` raise its density.
    """

    name: str
    fn: Any
    layout: SiteLayout = field(default_factory=SiteLayout)
    plates: tuple[str, ...] = ()
    weight: Callable[[], Any] = lambda: 1.0


def execute(
    source: Source,
    mode: Float64,
    person: Callable[[Call], Tensor],
    parameter: Callable[[Call], Tensor],
) -> None:
    """Run the program once. ``person`` gives each person's site a value, ``parameter`` the rest."""
    handler = _Handler(source, mode, person, parameter)
    # A PyroModule writes to the parameter store directly, so it gets an empty one to write to.
    hook = torch.nn.modules.module.register_module_forward_pre_hook(narrow_for_script)
    with hook, pyro.get_param_store().scope(), suppress(StopProgram), handler, mode:
        program = partial(source.function, *source.args, **source.kwargs)
        program() if source.inputs is None else source.inputs.run(program)


class Flat(dist.TorchDistribution):
    """The prior of a ``pyro.param`` that is being learned: flat in its unconstrained coordinates.

    It cancels the Jacobian of the map from those coordinates, so that the posterior's mode in them
    is the maximum likelihood estimate.
    """

    arg_constraints: Any = {}  # noqa: RUF012

    def __init__(self, initial: Tensor, constraint: Any) -> None:
        self.initial, self.constraint = initial, constraint
        super().__init__(event_shape=initial.shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.constraint

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.initial.double().expand((*sample_shape, *self.initial.shape))

    def log_prob(self, value: Tensor) -> Tensor:
        transform = biject_to(self.constraint)
        return -transform.log_abs_det_jacobian(transform.inv(value), value).sum()


class Constants(Messenger):
    """Gives each ``pyro.param`` the value that it had when the program first asked for it."""

    def __init__(self, source: Source, mode: Float64) -> None:
        super().__init__()
        self.source, self.mode = source, mode
        self.stored = pyro.get_param_store().get_state()

    def _pyro_param(self, msg: Any) -> None:
        name, snapshot = msg["name"], self.source.snapshot
        if msg["value"] is not None:
            # One of the program's own handlers, such as substitute, has set it.
            return _settle(msg, msg["value"])
        if name not in snapshot:
            # With module_local_params, the module keeps the value, and its function returns it.
            local = msg["fn"] != pyro.get_param_store().get_param
            value = (
                msg["fn"]() if local else self._initial(name, *msg["args"][1:2], **msg["kwargs"])
            )
            snapshot[name] = value.detach().clone()
        if name not in self.source.learned:
            return _settle(msg, snapshot[name])
        _settle(msg, learned := self._learned(name, msg))
        # A module goes on with its own weight, whatever pyro.param returns.
        for weight in (own for own in msg["args"][1:2] if isinstance(own, torch.nn.Parameter)):
            self.mode.swaps[id(weight)] = learned

    def _learned(self, name: str, msg: Any) -> Tensor:
        return self.source.snapshot[name]

    def _initial(self, name: str, /, initial: Any = None, **options: Any) -> Tensor:
        """What Pyro would give: the store's value, a module's own, or the initial one."""
        if name in self.stored["params"]:
            return transform_to(self.stored["constraints"][name])(self.stored["params"][name])
        if name in (store := pyro.get_param_store()):
            return store[name]
        if initial is None:
            raise CausalExemptError(f"pyro.param({name!r}) has no value and no initial value.")
        value = initial() if callable(initial) else initial
        constraint = options.get("constraint", dist.constraints.real)
        transform = transform_to(constraint)
        return value if constraint.check(value).all() else transform(transform.inv(value))


class _Handler(Constants):
    def __init__(
        self,
        source: Source,
        mode: Float64,
        person: Callable[[Call], Tensor],
        parameter: Callable[[Call], Tensor],
    ) -> None:
        super().__init__(source, mode)
        self.person, self.parameter, self.free = person, parameter, dict[str, Tensor]()
        self.plate_size = 1
        self.among_people = source.plate is None
        self.seen: set[str] = set()

    def _learned(self, name: str, msg: Any) -> Tensor:
        if not self.source.learning:
            return super()._learned(name, msg)
        if name not in self.free:
            known = self.stored["constraints"] | pyro.get_param_store().get_state()["constraints"]
            constraint = msg["kwargs"].get("constraint", known.get(name, dist.constraints.real))
            self.free[name] = self.parameter(
                Call(name, Flat(self.source.snapshot[name], constraint))
            )
        return self.free[name]

    def _pyro_sample(self, msg: Any) -> None:
        name, fn = msg["name"], msg["fn"]
        if site_is_subsample(msg):
            return _settle(msg, self._members(name, fn) if msg["value"] is None else msg["value"])
        if isinstance(fn, dist.Unit):
            raise CausalExemptError(
                f"Site {name!r} is a pyro.factor, which reweights people and so has no causal "
                "reading. Write what it expresses as a pyro.sample site."
            )
        if (
            name.endswith("_unobserved")
            and name.removesuffix("unobserved") + "observed" in self.seen
        ):
            raise CausalExemptError(
                f"Site {name[:-11]!r} has an obs_mask. Leave that argument out."
            )
        if name in self.seen:
            raise CausalExemptError(f"The program has two sites named {name!r}. Rename one.")
        self.seen.add(name)
        self.mode.strict = True
        _settle(msg, self._value(msg))
        self.mode.strict = False
        self.mode.after(name)

    def _members(self, name: str, fn: Any) -> Tensor:
        size = min(fn.size, fn.subsample_size or fn.size)
        if self.source.inputs and name == self.source.plate:
            return torch.arange(self.source.inputs.size)
        if size < fn.size and name != self.source.plate:
            raise CausalExemptError(
                f"The plate {name!r} is subsampled, so it picks its items at random outside any "
                "sample site. Leave out subsample_size, or pick them with a Categorical site. If "
                f"it holds people, pass plate={name!r}."
            )
        return torch.arange(size)

    def _value(self, msg: Any) -> Tensor:
        name, fn, source = msg["name"], msg["fn"], self.source
        if shape := tuple(msg["args"][0] if msg["args"] else msg["kwargs"].get("sample_shape", ())):
            fn = fn.expand((*shape, *fn.batch_shape))
        frames = {frame.name: frame for frame in msg["cond_indep_stack"]}
        # Pyro has no public way to tell a site that poutine.do sets, or a deterministic one.
        # tests/scm/test_pyro_semantics.py fails if these private marks change.
        if "_intervener_id" in msg:
            setters = [h for h in _PYRO_STACK if isinstance(h, DoMessenger) and name in h.data]
            # poutine.do shows the site without its plates, and then hides the value that it sets.
            plates = (own for own in _PYRO_STACK if isinstance(own, IndepMessenger))
            frames = {plate.name: plate for plate in plates}
            fn = torch.as_tensor(setters[-1].data[name]).expand(fn.shape())
        elif msg["infer"].get("_deterministic") or (msg["done"] and msg["value"] is not None):
            fn = msg["value"]
        people, computed = frames.get(source.plate), isinstance(fn, Tensor)
        if computed and name in source.parameters and msg["infer"].get("_deterministic"):
            raise CausalExemptError(
                f"parameters: {name!r} is deterministic. Name sample sites only."
            )
        weight = partial(_weight, msg, people)
        if (inputs := source.inputs) is not None:
            if name not in inputs.axes:
                return fn if computed else self.parameter(Call(name, fn, weight=weight))
            layout = SiteLayout(inputs.size, inputs.axes[name] if inputs.size > 1 else None)
            return self.person(Call(name, fn, layout, (), weight))
        if people is not None:
            self._enter(people, name)
        elif computed and (name in source.parameters or not self.among_people):
            return fn
        elif not computed and (name in source.parameters or source.plate is not None):
            return self.parameter(Call(name, fn, weight=weight))

        if self.plate_size == 1:
            axis = None
        elif computed:
            # pyro.deterministic hides the plate's axis, so it is found by its length.
            axes = [axis for axis, size in enumerate(fn.shape) if size == self.plate_size]
            axis = next(iter(axes[source.plate_axis.get(name, 0) :]), None)
        else:
            axis = len(fn.batch_shape) + frames[source.plate].dim
        return self.person(Call(name, fn, SiteLayout(self.plate_size, axis), tuple(frames), weight))

    def _enter(self, people: Any, name: str) -> None:
        if people.dim is None:
            raise CausalExemptError(
                f"The plate {people.name!r} is used in a for loop. Write 'with pyro.plate(...)', "
                "or describe one person with no plate."
            )
        if name in self.source.parameters:
            raise CausalExemptError(
                f"Site {name!r} is inside the plate of people, so it cannot be a parameter. "
                "Move it out of the plate or out of parameters=."
            )
        size = getattr(people, "subsample_size", people.size)
        self.plate_size, self.among_people = max(size, 1), True


def _weight(msg: Any, people: Any) -> Any:
    """Scale times every mask. A fit sees all rows, so subsampling people scales nothing."""
    weight, fn = msg["scale"] * (1 if msg["mask"] is None else msg["mask"]), msg["fn"]
    while fn is not None:
        # Pyro has no public accessor for the mask.
        weight = weight * (fn._mask if isinstance(fn, dist.MaskedDistribution) else 1)
        fn = getattr(fn, "base_dist", None)
    return weight * people.size / people.full_size if hasattr(people, "full_size") else weight


def _settle(msg: Any, value: Tensor) -> None:
    """Give the site its value, and hide it from any handlers that the caller has active."""
    msg["value"] = value
    msg["done"] = msg["stop"] = True

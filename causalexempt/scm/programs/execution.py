"""Run a Pyro program once, under an effect handler that hands each site to a callback."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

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
from causalexempt.scm.values.precision import Comparison, Float64, narrow_for_script
from causalexempt.scm.values.sites import SiteLayout

if TYPE_CHECKING:
    from causalexempt.scm.programs.inputs import ProgramInputs


class StopProgram(BaseException):
    """Raised from a site to skip the rest of a user's program, once all answers are known.

    The rest may be slow, or may fail on values that were held for another site's sake. As with
    ``GeneratorExit``, it has to pass through code that is not ours, where an ``except Exception``
    would swallow an ordinary exception and go on down the wrong branch.
    """


@dataclass(frozen=True)
class PyroProgram:
    """A user's function, and all that is needed to call it.

    Attributes
    ----------
    plate
        The name of the plate that holds people.
    parameters
        Sample sites that are the same for everyone, besides those outside ``plate``.
    fixed
        The parameters that are set.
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
    appended
        More sites, after its own and with no causes: one person's distribution or value of each.
    """

    function: Callable
    args: tuple
    kwargs: dict[str, Any]
    plate: str | None
    parameters: tuple[str, ...]
    fixed: Mapping[str, Tensor] = field(default_factory=dict)
    gumbel: frozenset[str] = frozenset()
    snapshot: dict[str, Tensor] = field(default_factory=dict)
    plate_axis: dict[str, int] = field(default_factory=dict)
    margins: Mapping[Comparison, float] = field(default_factory=dict)
    inputs: ProgramInputs | None = None
    learned: tuple[str, ...] = ()
    learning: bool = False
    appended: Mapping[str, Any] = field(default_factory=dict)

    def call(self, **inputs: Tensor) -> None:
        self.function(*self.args, **self.kwargs, **inputs)


@dataclass(frozen=True)
class SampleStatement:
    """A site, as the program reaches it.

    Attributes
    ----------
    fn
        Its distribution, or the value of a deterministic site.
    weight
        Gives the power to which ``scale`` and ``mask`` raise its density.
    """

    name: str
    fn: Any
    weight: Callable = lambda: 1.0
    layout: SiteLayout = field(default_factory=SiteLayout)
    plates: tuple[str, ...] = ()


Callback = Callable[[SampleStatement], Tensor]


def execute(program: PyroProgram, mode: Float64, person: Callback, parameter: Callback) -> None:
    """Run the program once. ``person`` gives each person's site a value, ``parameter`` the rest."""
    handler = _SiteHandler(program, mode, person, parameter)
    hook = torch.nn.modules.module.register_module_forward_pre_hook(narrow_for_script)
    # A PyroModule writes to the parameter store directly, so it gets an empty one to write to.
    with hook, pyro.get_param_store().scope(), suppress(StopProgram), handler, mode:
        if program.inputs:
            program.inputs.run(program)
        else:
            program.call()
        size = program.inputs.size if program.inputs else handler.plate_size
        layout = SiteLayout(size, 0 if size > 1 else None)
        for name, fn in program.appended.items():
            person(
                SampleStatement(
                    name,
                    fn.expand([size, *fn.shape] if torch.is_tensor(fn) else [size]),
                    layout=layout,
                )
            )


def moderate_value(fn: Any) -> Tensor:
    """A value to probe with. A draw from a wide prior could saturate every mechanism."""
    draw = fn.sample()
    if fn.support.is_discrete:
        return draw
    to_support = biject_to(fn.support)
    return to_support(0.1 + 0.3 * torch.rand(to_support.inverse_shape(draw.shape)))


class FlatPrior(dist.ImproperUniform):
    """The prior of a ``pyro.param`` that is being learned: flat in its unconstrained coordinates.

    It cancels the Jacobian of the map from those coordinates, so that the posterior's mode in them
    is the maximum likelihood estimate.
    """

    def __init__(self, initial: Tensor, support: Any) -> None:
        super().__init__(support, (), initial.shape)
        self.initial = initial

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.initial.double().expand(self.shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        transform = biject_to(self.support)
        return -transform.log_abs_det_jacobian(transform.inv(value), value).sum()


class ParamHandler(Messenger):
    """Gives each ``pyro.param`` the value that it had when the program first asked for it."""

    def __init__(self, program: PyroProgram, mode: Float64) -> None:
        super().__init__()
        self.program = program
        self.mode = mode
        self.stored = pyro.get_param_store().get_state()

    def _pyro_param(self, msg: Any) -> None:
        name = msg["name"]
        snapshot = self.program.snapshot
        if msg["value"] is not None:
            # One of the program's own handlers, such as substitute, has set it.
            return _settle(msg, msg["value"])
        initial = next(iter(msg["args"][1:]), None)
        if name not in snapshot:
            snapshot[name] = self._as_in_pyro(name, initial, msg).detach().clone()
        value = snapshot[name]
        if name in self.program.learned:
            value = self._learned(name, value, msg)
            if isinstance(initial, torch.nn.Parameter):
                # A module goes on with its own weight, whatever pyro.param returns.
                self.mode.swaps[id(initial)] = value
        _settle(msg, value)

    def _learned(self, name: str, start: Tensor, msg: Any) -> Tensor:
        return start

    def _as_in_pyro(self, name: str, initial: Any, msg: Any) -> Tensor:
        """What Pyro would give: a module's own value, the store's, or the initial one."""
        store = pyro.get_param_store()
        if msg["fn"] != store.get_param:
            # With module_local_params, the module keeps the value, and its function returns it.
            return msg["fn"]()
        if name in self.stored["params"]:
            return transform_to(self.stored["constraints"][name])(self.stored["params"][name])
        if name in store:
            return store[name]
        if initial is None:
            raise CausalExemptError(f"pyro.param({name!r}) has no value and no initial value.")
        if callable(initial):
            initial = initial()
        constraint = msg["kwargs"]["constraint"]
        if constraint.check(initial).all():
            return initial
        transform = transform_to(constraint)
        return transform(transform.inv(initial))


class _SiteHandler(ParamHandler):
    def __init__(
        self, program: PyroProgram, mode: Float64, person: Callback, parameter: Callback
    ) -> None:
        super().__init__(program, mode)
        self.person = person
        self.parameter = parameter
        self.learned: dict[str, Tensor] = {}
        self.seen: set[str] = set()
        self.plate_size = 1
        self.among_people = program.plate is None

    def _learned(self, name: str, start: Tensor, msg: Any) -> Tensor:
        if not self.program.learning:
            return start
        if name not in self.learned:
            # As in Pyro, the store's constraint prevails. A PyroParam states its own only there.
            known = self.stored["constraints"] | pyro.get_param_store().get_state()["constraints"]
            constraint = known.get(name, msg["kwargs"].get("constraint", dist.constraints.real))
            prior = FlatPrior(start, constraint)
            self.learned[name] = self.parameter(SampleStatement(name, prior))
        return self.learned[name]

    def _pyro_sample(self, msg: Any) -> None:
        name = msg["name"]
        if site_is_subsample(msg):
            return _settle(msg, self._members(name, msg))
        if isinstance(msg["fn"], dist.Unit):
            raise CausalExemptError(
                f"Site {name!r} is a pyro.factor, which reweights people and so has no causal "
                "reading. Write what it expresses as a pyro.sample site."
            )
        stem = name.removesuffix("_unobserved")
        if stem != name and f"{stem}_observed" in self.seen:
            raise CausalExemptError(f"Site {stem!r} has an obs_mask. Leave that argument out.")
        if name in self.seen:
            raise CausalExemptError(f"The program has two sites named {name!r}. Rename one.")
        self.seen.add(name)
        self.mode.strict = True
        _settle(msg, self._value(name, msg))
        self.mode.strict = False
        self.mode.after(name)

    def _members(self, name: str, msg: Any) -> Tensor:
        """The indices of a plate."""
        if msg["value"] is not None:
            return msg["value"]
        plate = msg["fn"]
        size = min(plate.size, plate.subsample_size or plate.size)
        if name != self.program.plate and size < plate.size:
            raise CausalExemptError(
                f"The plate {name!r} is subsampled, so it picks its items at random outside any "
                "sample site. Leave out subsample_size, or pick them with a Categorical site. If "
                f"it holds people, pass plate={name!r}."
            )
        if name == self.program.plate and self.program.inputs:
            size = self.program.inputs.size
        return torch.arange(size)

    def _value(self, name: str, msg: Any) -> Tensor:
        program = self.program
        fn, plates = _read_site(name, msg)
        people = plates.get(program.plate)
        computed = isinstance(fn, Tensor)
        declared = name in program.parameters
        if computed and declared and msg["infer"].get("_deterministic"):
            raise CausalExemptError(
                f"parameters: {name!r} is deterministic. Name sample sites only."
            )
        statement = partial(SampleStatement, name, fn, partial(_weight, msg, people))
        if inputs := program.inputs:
            if name in inputs.axes:
                axis = inputs.axes[name] if inputs.size > 1 else None
                return self.person(statement(SiteLayout(inputs.size, axis)))
            return fn if computed else self.parameter(statement())
        if people is not None:
            self._enter(people, name)
        elif computed and (declared or not self.among_people):
            return fn
        elif not computed and (declared or program.plate is not None):
            return self.parameter(statement())

        if self.plate_size == 1:
            axis = None
        elif computed:
            # pyro.deterministic hides the plate's axis, so it is found by its length.
            axes = (axis for axis, size in enumerate(fn.shape) if size == self.plate_size)
            axis = dict(enumerate(axes)).get(program.plate_axis.get(name, 0))
        else:
            axis = len(fn.batch_shape) + plates[program.plate].dim
        return self.person(statement(SiteLayout(self.plate_size, axis), tuple(plates)))

    def _enter(self, people: Any, name: str) -> None:
        if people.dim is None:
            raise CausalExemptError(
                f"The plate {people.name!r} is used in a for loop. Write 'with pyro.plate(...)', "
                "or describe one person with no plate."
            )
        if name in self.program.parameters:
            raise CausalExemptError(
                f"Site {name!r} is inside the plate of people, so it cannot be a parameter. "
                "Move it out of the plate or out of parameters=."
            )
        self.plate_size = max(getattr(people, "subsample_size", people.size), 1)
        self.among_people = True


def _read_site(name: str, msg: Any) -> tuple[Any, dict]:
    """A site's distribution, or its value if the program sets that, and its plates by name."""
    fn = msg["fn"]
    shape = next(iter(msg["args"]), msg["kwargs"].get("sample_shape", ()))
    if len(shape):
        fn = fn.expand((*shape, *fn.batch_shape))
    plates = msg["cond_indep_stack"]
    # Pyro has no public way to tell a site that poutine.do sets, or a deterministic one.
    # tests/scm/test_pyro_semantics.py fails if these private marks change.
    if "_intervener_id" in msg:
        # poutine.do shows the site without its plates, and then hides the value that it sets.
        plates = [handler for handler in _PYRO_STACK if isinstance(handler, IndepMessenger)]
        for handler in _PYRO_STACK:
            if isinstance(handler, DoMessenger) and name in handler.data:
                value = handler.data[name]
        fn = torch.as_tensor(value).expand(fn.shape())
    elif msg["infer"].get("_deterministic") or (msg["done"] and msg["value"] is not None):
        fn = msg["value"]
    return fn, {plate.name: plate for plate in plates}


def _weight(msg: Any, people: Any) -> Any:
    """Scale times every mask. A fit sees all rows, so subsampling people scales nothing."""
    weight = msg["scale"]
    if msg["mask"] is not None:
        weight = weight * msg["mask"]
    fn = msg["fn"]
    while fn is not None:
        if isinstance(fn, dist.MaskedDistribution):
            # Pyro has no public accessor for the mask.
            weight = weight * fn._mask
        fn = getattr(fn, "base_dist", None)
    if hasattr(people, "full_size"):
        weight = weight * people.size / people.full_size
    return weight


def _settle(msg: Any, value: Tensor) -> None:
    """Give the site its value, and hide it from any handlers that the caller has active."""
    msg.update(value=value, done=True, stop=True)

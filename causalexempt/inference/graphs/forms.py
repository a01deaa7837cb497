"""How much freedom each mechanism gets: as much as the user asks for, or the data can bear."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from math import prod

from causalexempt.inference.graphs.design import Term, terms_of
from causalexempt.inference.graphs.recipe import Form, Variable

_PEOPLE_PER_PARAMETER = 40
# These bound the time of a fit that nobody asked to be flexible.
_MAX_TABLE = 128
_MAX_EXTRAS, _MAX_EXTRAS_IN_A_CHAIN = 24, 48
_MAX_ASKED_TABLE = 512


def choose_mechanism(
    variable: Variable,
    parents: Sequence[Variable],
    protected: Collection[str],
    form: str | None,
    people: float,
    tied: bool,
    leading: Collection[str] | None = None,
) -> Form:
    """``people`` is how many have a value, and ``tied`` whether many have the very same one.

    In a chain, curves and pairs of the ``leading`` columns come first, and each choice between
    levels is fitted alone.
    """
    names = [parent.name for parent in parents]
    affordable = people / _PEOPLE_PER_PARAMETER
    if all(each.levels for each in (variable, *parents)):
        largest = {"linear": 0, "flexible": _MAX_ASKED_TABLE, None: min(affordable, _MAX_TABLE)}
        free = not parents or {variable.name, *names} <= set(protected)
        if free or _table_size(variable, parents) <= largest[form]:
            return Form(names, table=True)
    # A curve or a free shape in a child could stand in for its latent parent.
    if form == "linear" or (form is None and any(own.kind == "latent" for own in parents)):
        return Form(names)

    alone = leading is not None and bool(variable.levels)
    equations = 1 if alone else _equations(variable)
    used = equations * sum(own.width for own in parents) + (
        1 if alone else max(len(variable.levels), 2)
    )
    most = _MAX_EXTRAS if leading is None else _MAX_EXTRAS_IN_A_CHAIN
    room = float("inf") if form else min(affordable - used, most)
    # On a spike, the likelihood of a free shape has no maximum.
    shaped = variable.kind in ("continuous", "positive") and not tied
    if shaped := shaped and (cost := _shape_size(parents)) <= room:
        room -= cost
    pairs = sorted(
        map(Term, combinations([own for own in parents if own.kind != "latent"], 2)),
        key=lambda term: (not any(each.name in protected for each in term.parents), term.size),
    )
    extras, kept = (
        [*(Term((parent,), curve=True) for parent in parents if parent.bends), *pairs],
        [],
    )
    extras.sort(key=lambda term: any(own.name not in (leading or ()) for own in term.parents))
    for term in extras:
        if term.size * equations <= room:
            room -= term.size * equations
            kept.append(term)
    return Form(
        names,
        curves=[term.parents[0].name for term in kept if term.curve],
        pairs=[[each.name for each in term.parents] for term in kept if not term.curve],
        shaped=shaped,
    )


def parameter_count(name: str, mechanism: Form, variables: Mapping[str, Variable]) -> int:
    variable, parents = variables[name], [variables[parent] for parent in mechanism.parents]
    if mechanism.table:
        return _table_size(variable, parents)
    slopes = _equations(variable) * sum(term.size for term in terms_of(mechanism, variables))
    own = len(variable.levels) - 1 if variable.levels else 2 + len(variable.ends)
    return own + slopes + (_shape_size(parents) if mechanism.shaped else 0)


def _equations(variable: Variable) -> int:
    return variable.width + len(variable.ends)


def _table_size(variable: Variable, parents: Sequence[Variable]) -> int:
    return (len(variable.levels) - 1) * prod(len(parent.levels) for parent in parents)


def _shape_size(parents: Sequence[Variable]) -> int:
    return 2 + sum(parent.width for parent in parents if parent.nominal)

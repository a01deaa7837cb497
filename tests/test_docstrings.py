"""Everything that a user can reach has a complete NumPy docstring.

The API is found, not listed: the exported names, every kind of result, their public members, and
each of our classes that those return or hold. The line ``:meta private:`` leaves a member out.
"""

import ast
import dataclasses
import inspect
import pkgutil
import re
import tomllib
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import get_args

from numpydoc.docscrape import NumpyDocString, get_doc_object
from numpydoc.validate import get_validation_checks, validate

import causalexempt as ce
from causalexempt import results
from causalexempt.results.base import Result, View

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
CHECKS = get_validation_checks(set(SETTINGS["tool"]["numpydoc_validation"]["checks"]))


def is_ours(item):
    return getattr(item, "__module__", "").partition(".")[0] == "causalexempt"


def is_public(name, item):
    return not name.startswith("_") and ":meta private:" not in (item.__doc__ or "")


def exported(package):
    for item in (getattr(package, name) for name in package.__all__):
        yield from exported(item) if inspect.ismodule(item) else [item]


def result_classes():
    found = {}
    for module in pkgutil.walk_packages(results.__path__, f"{results.__name__}."):
        found |= dict(inspect.getmembers(import_module(module.name), inspect.isclass))
    return {name: cls for name, cls in found.items() if is_ours(cls)}


def members(cls):
    """The functions behind the public methods and properties, with those that it inherits."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, cached_property):
            member = member.func
        elif isinstance(member, classmethod | staticmethod):
            member = member.__func__
        if inspect.isfunction(member) and is_ours(member) and is_public(name, member):
            yield member


def documented(item, section):
    """The entry of each name in one section of the docstring."""
    entries = NumpyDocString(inspect.cleandoc(item.__doc__ or ""))[section]
    return {name: entry for entry in entries for name in entry.name.split(", ")}


def fields(cls):
    """The annotation of each public field of a dataclass or a named tuple."""
    if not dataclasses.is_dataclass(cls):
        return cls.__annotations__ if issubclass(cls, tuple) else {}
    # The parts that a result is made from are no part of the API, unless it documents them.
    shown = {
        field.name: field.type
        for field in dataclasses.fields(cls)
        if not field.metadata or field.name in documented(cls, "Attributes")
    }
    views = inspect.getmembers_static(cls, lambda member: isinstance(member, View))
    return shown | {name: get_args(getattr(view, "__orig_class__", None)) for name, view in views}


def public_api():
    # Some annotations name classes that are imported only for the type checker.
    classes = result_classes() | {cls.__name__: cls for cls in exported(ce) if inspect.isclass(cls)}
    waiting = [*exported(ce), *(cls for cls in classes.values() if issubclass(cls, Result))]
    found = []
    while waiting:
        item = waiting.pop()
        if item in found or not is_public(item.__name__, item):
            continue
        found.append(item)
        if inspect.isclass(item):
            waiting += members(item)
            annotations = list(fields(item).values())
        else:
            annotations = [item.__annotations__["return"]]
        known = classes | vars(inspect.getmodule(item))
        named = [known.get(word) for word in re.findall(r"\w+", str(annotations))]
        waiting += [cls for cls in named if inspect.isclass(cls) and is_ours(cls)]
    return found


API = public_api()
PROPERTIES = {
    member.fget if isinstance(member, property) else member.func
    for cls in filter(inspect.isclass, API)
    for base in cls.__mro__
    for member in vars(base).values()
    if isinstance(member, property | cached_property)
}
#: The classes that only the package makes, and that users read. Users make the estimators.
RETURNED = [
    cls
    for cls in filter(inspect.isclass, API)
    if (fields(cls) and not hasattr(cls, "get_params")) or cls is ce.Posterior
]


def waived(item):
    """The checks that do not apply to this item."""
    if item in PROPERTIES:
        # A property is read and not called, so it needs no Returns.
        return {"RT01"}
    if inspect.isclass(item) and (item in RETURNED or not is_ours(item.__init__)):
        # Users give it no arguments of ours, so it needs no Parameters.
        return {"PR01"}
    return set()


def shows(type_text, default):
    if default is None:
        return type_text.endswith(", optional")
    _, stated, text = type_text.partition(", default=")
    return bool(stated) and ast.literal_eval(text) == default


def test_the_search_reaches_what_is_not_exported():
    names = {item.__qualname__ for item in API}
    assert names >= {"cut", "MIPenalty.forward", "PenalisedNetwork.fit", "SCM.graph"}
    assert names >= {"PosteriorEffect", "Candidate.gaps", "Diagnostics", "Finding", "Split"}


def test_numpydoc_finds_no_fault():
    faults = []
    for item in API:
        errors = validate(get_doc_object(item))["errors"]
        faults += [
            f"{item.__qualname__}: {code} {text}"
            for code, text in errors
            if code in CHECKS - waived(item)
        ]
    assert not faults, "\n".join(faults)


def test_each_default_is_shown():
    faults = []
    for item in API:
        for name, entry in documented(item, "Parameters").items():
            default = inspect.signature(item).parameters[name.strip("*")].default
            if default is not inspect.Parameter.empty and not shows(entry.type, default):
                faults.append(f"{item.__qualname__}: {name} is {default!r} by default")
    assert not faults, "\n".join(faults)


def test_each_field_has_a_type_and_a_description():
    faults = []
    for cls in RETURNED:
        entries = {}
        for base in filter(is_ours, reversed(cls.__mro__)):
            entries |= documented(base, "Attributes")
        complete = {name for name, entry in entries.items() if entry.type and entry.desc}
        faults += [f"{cls.__name__}.{name}" for name in fields(cls) if name not in complete]
    assert not faults, "\n".join(faults)

"""Rules on the shape of the source, which are checked without importing it."""

import ast
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "causalexempt"
PRIVATE = re.compile(r"_(?!_\w+__$)\w+")


@cache
def parsed(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def defined_names(scope):
    """Its functions, classes and variables, with those of a class as ``Class.name``."""
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from (f"{node.name}.{name}" for name in defined_names(node))
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield from map(ast.unparse, node.targets)
        elif isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target)


def attributes_read(tree):
    """The owner and the name in each ``owner.name`` and ``getattr(owner, "name")``."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Attribute(value=owner, attr=name)
                | ast.Call(func=ast.Name("getattr"), args=[owner, ast.Constant(name), *_])
            ):
                yield owner, name


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for name in re.findall(r"^ *class (\w+)[(:]", path.read_text(encoding="utf-8"), re.M):
            homes[name].append(str(path.relative_to(PACKAGE)))
    assert "SCM" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


@pytest.mark.parametrize(
    "page",
    [
        "CONTRIBUTING.md",
        *(f"docs/{n}.md" for n in ("method", "data-method", "model-method", "solver")),
    ],
)
def test_a_link_to_the_source_names_what_is_there(page):
    """A link's text in backticks is a name that the file defines. Other text is free."""
    text = (ROOT / page).read_text(encoding="utf-8")
    links = re.findall(r"\[([^\[\]]+)\]\(([\w./]+\.py)\)", text)
    assert links
    missing = []
    for label, target in links:
        path = (ROOT / page).parent / target
        if not path.is_file():
            missing.append(target)
        elif label.startswith("`") and label.strip("`") not in defined_names(parsed(path)):
            missing.append(f"{label} in {target}")
    assert missing == []


def test_the_report_reads_no_private_attribute():
    modules = sorted((PACKAGE / "report").rglob("*.py"))
    assert modules
    reads = [
        f"{path.name}:{owner.lineno}: {ast.unparse(owner)}.{name}"
        for path in modules
        for owner, name in attributes_read(parsed(path))
        if PRIVATE.fullmatch(name) and ast.unparse(owner) != "self"
    ]
    assert reads == []

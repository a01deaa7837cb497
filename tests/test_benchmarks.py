"""The benchmarks are too slow to run here, but they use the package's inner names."""

import importlib
import pkgutil

import pytest

import benchmarks

# table_rivals needs DoubleML, which the tests do not install.
NAMES = {own.name for own in pkgutil.iter_modules(benchmarks.__path__)} - {"table_rivals"}


@pytest.mark.parametrize("name", sorted(NAMES))
def test_it_finds_what_it_imports(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__

"""Sphinx's settings for ``make docs``.

The source folder is the repository's root, so that a relative link to a page, a tutorial or a
source file is the same on the site as in the repository.
"""

import re
from pathlib import Path
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from numpydoc.xref import DEFAULT_LINKS
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

project = "causalexempt"
extensions = [
    "myst_nb",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinxcontrib.typer",
]

root_doc = "docs/index"
include_patterns = ["CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "tutorials/*.ipynb"]
exclude_patterns = [".*", "**/.*", "build", "docs/site"]
templates_path = [str(Path(__file__).with_name("templates"))]
# Curly quotation marks would misspell the strings that an argument takes.
smartquotes = False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
# As on GitHub, the dollar signs in "from $5 to $6" do not enclose a formula.
myst_dmath_allow_space = False
myst_dmath_allow_digits = False
# `make tutorials` runs the notebooks, and the site shows the outputs that they store.
nb_execution_mode = "off"

# The docstrings give the types, and give a class's methods and attributes where it has them.
autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

# A type in a docstring links to its page, if it has one. numpydoc's own aliases lead to other
# projects' sites, whose indexes the build would have to download.
_api = (Path(__file__).parents[1] / "api.rst").read_text(encoding="utf-8")
numpydoc_xref_param_type = True
numpydoc_xref_ignore = "all"
numpydoc_xref_aliases = {name: name for name in DEFAULT_LINKS} | {
    path.rpartition(".")[2]: f"{project}.{path}"
    for path in re.findall(r"(?m)^   ~?([\w.]+)$", _api)
}

html_theme = "furo"
html_title = project
html_static_path = ["static"]
html_css_files = ["site.css"]
html_additional_pages = {"index": "redirect.html"}
html_math_renderer = "mathml"
html_copy_source = False
html_show_copyright = False


def write_formula(writer: HTML5Translator, node: nodes.Element) -> None:
    """Write MathML, which browsers draw with no script and no network."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    mathml = convert(node.astext(), display=display)
    # The converter passes a command that it does not know through as text.
    if unknown := re.findall(r"\\[A-Za-z]+", mathml):
        logging.getLogger(__name__).warning("Unknown in a formula: %s", unknown, location=node)
    writer.body.append(f'<div class="math">{mathml}</div>' if display == "block" else mathml)
    raise nodes.SkipNode


def append_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """The sidebar's directives are kept out of index.md, where GitHub would show them as code."""
    if page == root_doc:
        contents = Path(__file__).with_name("contents.md")
        app.env.note_dependency(contents)
        source[0] += "\n" + contents.read_text(encoding="utf-8")


def skip_member(app: Sphinx, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """Leave out a result's ``details``, and what torch, scikit-learn or a named tuple supplies."""
    is_foreign = callable(member) and not str(getattr(member, "__module__", "")).startswith(project)
    is_tuple_field = str(member.__doc__).startswith("Alias for field number")
    return True if name == "details" or is_foreign or is_tuple_field else None


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
    app.connect("source-read", append_contents)
    app.connect("autodoc-skip-member", skip_member)

"""The way from a model and a data file to a posterior.

In each fit, ``sites`` were given as ``argument`` and are only checked. ``arguments`` are passed on.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import causalexempt as ce
from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.inference.likelihood.observations import MAX_ROWS
from causalexempt.inference.posterior import Posterior, fitted
from causalexempt.scm.api import model_of
from causalexempt.scm.counterfactuals.evidence import column_sites
from causalexempt.scm.roles.model import Model
from causalexempt.tables.columns import tidy
from causalexempt.tables.numbers import parse
from causalexempt.tables.rows import header_of, read_rows
from causalexempt.tables.source import DataFile, find_column

if TYPE_CHECKING:
    from causalexempt.cli.causal_models import FitOptions, ModelOptions

_FORMS = {"linear", "flexible"}


def fit_program(
    fit: "FitOptions", file: DataFile, sites: Sequence[str], argument: str, arguments: Any
) -> Posterior:
    scm = fit.defined["scm"]
    model = model_of(scm)
    model.site_names(sites, argument)
    frame, counts, notes = _read_sites(fit, model, file, fit.latent)
    return _noted(ce.fit(scm, frame, counts=counts, learn=fit.learn, **arguments), notes)


def load_with_rows(source: "ModelOptions", path: Path, file: DataFile) -> Posterior:
    """A saved fit, with the table that it was fitted to."""
    scm = source.defined.get("scm")
    model = model_of(scm or ce.load(path).scm)
    frame, counts, _ = _read_sites(source, model, file)
    return ce.load(path, scm, data=frame, counts=counts)


def _read_sites(
    fit: "ModelOptions", model: Model, file: DataFile, latent: Sequence[str] = ()
) -> tuple[pd.DataFrame, str | None, list[str]]:
    """The columns that are named like sites, the name of the counts, and notes."""
    header = header_of(file)
    wanted = [column for site in model.sites.values() for column in site.columns]
    if model.arguments:
        wanted += [name for name, site in model.arguments.outcomes.items() if name != site]
    observed = [name for name in wanted if name not in latent or name in header]
    present = column_sites(header, observed)
    # With none of them there, asking for all brings the advice on headers and delimiters.
    columns = [name for name in wanted if name in present] or wanted
    counts = fit.counts
    usual_counts = fit.defined.get("counts")
    if not counts and usual_counts and find_column(header, usual_counts):
        counts = usual_counts
    literal = [name for name in columns if any(map(_needs_as_text, model.levels.get(name, ())))]
    spelling = replace(file.spelling, as_text=(*file.spelling.as_text, *literal))
    file = replace(file, spelling=spelling)
    frame, notes = read_rows(file, dict.fromkeys(columns, "MODEL"), MAX_ROWS, counts)
    if counts != fit.counts:
        notes.append(f"Each row stands for as many people as its {counts!r} says.")
    unused = [name for name in header if not find_column(list(frame), name)]
    if unused:
        notes.append(f"The model has no site for the columns {quoted(unused)}.")
    return frame, counts, notes


def fit_edges(
    fit: "FitOptions", file: DataFile, sites: Sequence[str], argument: str, arguments: Any
) -> Posterior:
    graph = ce.read_graph(fit.model)
    check_known(sites, list(graph), kind="node", argument=argument)
    check_known(fit.latent, list(graph), kind="node", argument="latent")
    nodes = [name for name in graph if name not in fit.latent]
    frame, notes = read_rows(file, dict.fromkeys(nodes, "MODEL"), MAX_ROWS, fit.counts)
    literal = [name for name in file.spelling.as_text if name in graph]
    mechanisms = read_mechanisms(fit.mechanism or [], frame, nodes, literal)
    posterior = ce.fit_graph(
        graph, frame, mechanisms=mechanisms, counts=fit.counts, **fit.roles, **arguments
    )
    return _noted(posterior, notes)


def read_mechanisms(
    texts: list[str], frame: pd.DataFrame, nodes: Sequence[str], categorical: Sequence[str] = ()
) -> dict[str, Any]:
    """``COLUMN=count``, ``COLUMN=low,middle,high``, or a form alone for all other columns."""
    forms = [text for text in texts if "=" not in text]
    if len(forms) > 1 or not _FORMS.issuperset(forms):
        raise CausalExemptError(
            "--mechanism takes COLUMN=KIND, COLUMN=LOW,MIDDLE,HIGH, or one of linear and flexible, "
            f"not {quoted(forms)}."
        )
    specs: dict[str, Any] = {name: form for form in forms for name in nodes}
    specs |= dict.fromkeys(categorical, " ".join(["categorical", *forms]))
    for text in texts:
        # Levels such as <=50K hold the sign too.
        name, sign, spec = map(tidy, text.partition("="))
        if "," in spec:
            specs[name] = list(map(tidy, spec.split(",")))
            if name in frame and frame[name].dtype == float:
                specs[name] = list(map(_number, specs[name]))
        elif sign:
            if _FORMS.isdisjoint(spec.split()):
                spec = " ".join([spec, *forms])
            specs[name] = spec
    return specs


def _needs_as_text(label: object) -> bool:
    """Labels such as "01", "NA" or "true" must be read as the text that they are."""
    if not isinstance(label, str):
        return False
    return parse(label, ".") is not None or label.casefold() in ("na", "true", "false")


def _number(text: str) -> float | str:
    number = parse(text, ".")
    if number is None:
        return text
    return number


def _noted(posterior: Posterior, notes: list[str]) -> Posterior:
    record, model = fitted(posterior)
    return Posterior(replace(record, notes=(*notes, *record.notes)), model)

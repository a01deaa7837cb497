"""The way from a model and a data file to a posterior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

import causalexempt as ce
from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.inference.likelihood.observations import MAX_ROWS
from causalexempt.inference.posterior import Posterior, fitted
from causalexempt.scm.api import SCM, model_of
from causalexempt.scm.counterfactuals.evidence import column_sites
from causalexempt.tables.columns import tidy
from causalexempt.tables.graph_files import read_graph
from causalexempt.tables.numbers import parse
from causalexempt.tables.rows import DataFile
from causalexempt.tables.source import find_column


@dataclass(frozen=True)
class Fitting:
    """``named`` has sites by argument. It is only checked, so that a typo does not cost a fit."""

    file: DataFile
    counts: str | None
    named: Mapping[str, Sequence[str]]
    latent: list[str]
    method: str
    seed: int
    time_limit: float | None

    def program(self, scm: SCM, usual_counts: str | None, learn: list[str]) -> Posterior:
        """``usual_counts`` is the column that the model's own file names, if any."""
        model, names, latent = model_of(scm), self.file.names(), self.latent
        for argument, sites in self.named.items():
            model.site_names(sites, argument)
        wanted = [column for site in model.sites.values() for column in site.columns]
        wanted += [name for name, site in model.observed_arguments.items() if name != site]
        # With none of them there, asking for all brings the advice on headers and delimiters.
        found = column_sites(names, [n for n in wanted if n not in latent or n in names])
        columns = [name for name in wanted if name in found] or wanted
        counts = self.counts or (
            usual_counts if usual_counts and find_column(names, usual_counts) else None
        )
        frame, notes = self._with_text(model.levels, columns).rows(columns, counts, MAX_ROWS)
        if counts != self.counts:
            notes.append(f"Each row stands for as many people as its {counts!r} says.")
        if unused := [name for name in names if not find_column(list(frame), name)]:
            notes.append(f"The model has no site for the columns {quoted(unused)}.")
        posterior = ce.fit(
            scm,
            frame,
            counts=counts,
            latent=latent,
            learn=learn,
            method=self.method,
            seed=self.seed,
            time_limit=self.time_limit,
        )
        return _noted(posterior, notes)

    def graph(self, path: Path, mechanisms: list[str], **roles: Any) -> Posterior:
        graph = read_graph(path)
        nodes = list(graph)
        for argument, sites in self.named.items():
            check_known(sites, nodes, kind="node", argument=argument)
        check_known(self.latent, nodes, kind="node", argument="latent")
        nodes = [name for name in nodes if name not in self.latent]
        frame, notes = self.file.rows(nodes, self.counts, MAX_ROWS)
        specs = dict.fromkeys(self.file.spelling.as_text, "categorical")
        specs = {name: spec for name, spec in specs.items() if name in graph}
        posterior = ce.fit_graph(
            graph,
            frame,
            mechanisms=read_mechanisms(mechanisms, frame, specs, nodes),
            counts=self.counts,
            latent=self.latent,
            method=self.method,
            seed=self.seed,
            time_limit=self.time_limit,
            **roles,
        )
        return _noted(posterior, notes)

    def _with_text(self, levels: Any, columns: list[str]) -> DataFile:
        """Labels such as "01", "NA" or "true" must be read as the text that they are."""
        literal = [
            name
            for name in columns
            for label in levels.get(name, ())
            if isinstance(label, str)
            and (parse(label, ".") is not None or label.casefold() in ("na", "true", "false"))
        ]
        spelling = self.file.spelling
        return replace(self.file, spelling=replace(spelling, as_text=(*spelling.as_text, *literal)))


def read_mechanisms(
    given: list[str], frame: pd.DataFrame, implied: dict[str, str], nodes: list[str]
) -> dict[str, Any]:
    """``COLUMN=count``, ``COLUMN=low,middle,high``, or a form alone for all other columns."""
    forms = [text for text in given if "=" not in text]
    if len(forms) > 1 or not set(forms) <= {"linear", "flexible"}:
        raise CausalExemptError(
            "--mechanism takes COLUMN=KIND, COLUMN=LOW,MIDDLE,HIGH, or one of linear and flexible, "
            f"not {quoted(forms)}."
        )
    specs: dict[str, Any] = dict.fromkeys(nodes if forms else (), "".join(forms))
    specs |= {name: " ".join([kind, *forms]) for name, kind in implied.items()}
    for text in (text for text in given if "=" in text):
        # Levels such as <=50K hold the sign too.
        name, _, spec = map(tidy, text.partition("="))
        if "," not in spec:
            specs[name] = (
                spec if {"linear", "flexible"} & set(spec.split()) else " ".join([spec, *forms])
            )
        elif name in frame and frame[name].dtype == float:
            specs[name] = [_number(tidy(level)) for level in spec.split(",")]
        else:
            specs[name] = [tidy(level) for level in spec.split(",")]
    return specs


def _number(text: str) -> float | str:
    return text if (number := parse(text, ".")) is None else number


def _noted(posterior: Posterior, notes: list[str]) -> Posterior:
    record, model = fitted(posterior)
    return Posterior(replace(record, notes=(*notes, *record.notes)), model)

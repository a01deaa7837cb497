"""From MODEL and its options to the SCM or posterior that a subcommand works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import causalexempt as ce
from causalexempt.atomic import check_destination
from causalexempt.cli.model_files import kind_of, load_model, load_posterior
from causalexempt.cli.option_sets import OptionSet
from causalexempt.cli.options import Counts, FileOptions, Many, SavedFit
from causalexempt.cli.parsing import split_names
from causalexempt.errors import CausalExemptError, as_names

ModelArgument = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A bundled name, a .py file that defines scm, a graph (edges such as "
        "'sex -> hours', DOT, DAGitty or GML), or a posterior saved as .nc.",
    ),
]
Critical = Annotated[
    Many,
    Option(
        metavar="A,B",
        help="The features that the business needs; '' for none. By default, the list called "
        "critical in the model's file.",
    ),
]
Protected = Annotated[
    Many, Option(metavar="A,B", help="With edges: the columns that make the groups.")
]
Output = Annotated[str | None, Option(metavar="COLUMN", help="With edges: the decision or score.")]
Threshold = Annotated[
    str | None, Option(metavar="CUT,CUT", help="With edges: the decision is score > cut.")
]
NumDraws = Annotated[
    int | None, Option(metavar="N", help="How many of the posterior's draws to use.")
]
Mechanisms = Annotated[
    Many,
    Option(
        metavar="COLUMN=KIND",
        help="With edges: a kind or form, such as 'linear count', or levels in order, such "
        "as low,middle,high. Repeatable. Alone, linear or flexible is for all columns.",
    ),
]


@dataclass(frozen=True)
class FitOptions(OptionSet):
    """The table to fit a model to and how, or a fit that was saved."""

    data: Annotated[
        Path | None, Option(metavar="FILE", help="CSV, TSV, xlsx or Parquet to fit the model to.")
    ] = None
    fit_method: Annotated[str, Option(help="auto, nuts, svi or laplace.")] = "auto"
    latent: Annotated[
        Many, Option(metavar="A,B", help="Sites or nodes that have no column on purpose.")
    ] = None
    learn: Annotated[
        Many, Option(metavar="A,B", help="A program's pyro.params and modules to fit.")
    ] = None
    mechanism: Mechanisms = None
    counts: Counts = None
    save: Annotated[
        Path | None, Option(metavar="FILE.nc", help="Keep the posterior, with the fitted table.")
    ] = None
    posterior: SavedFit = None


@dataclass(frozen=True, kw_only=True)
class SubjectRequest:
    """A fit takes a while, so what can be checked before it is. ``roles`` are for a graph."""

    model: str
    fit: FitOptions
    file_options: FileOptions
    seed: int
    roles: Mapping[str, Any] = field(default_factory=dict)
    time_limit: float | None = None

    def __post_init__(self) -> None:
        kind = kind_of(self.model)
        if kind != "edges":
            graph_only = {**self.roles, "mechanism": self.fit.mechanism}
            _refuse(graph_only, "a file of edges; other models carry their own")
        elif not (
            self.fit.data and all(self.roles.get(own, True) for own in ("protected", "output"))
        ):
            if not Path(self.model).is_file():
                raise CausalExemptError(
                    f"There is no file {self.model!r}. Check the path of MODEL."
                )
            needs = "--data, --protected and --output" if self.roles else "--data"
            raise CausalExemptError(f"A file of edges needs {needs}.")
        if kind != "program":
            _refuse(
                {"posterior": self.fit.posterior, "learn": self.fit.learn},
                "a bundled model or a .py file",
            )
        if kind == "posterior" or self.fit.posterior:
            _refuse({"data": self.fit.data}, "fitting, and a saved posterior is fitted already")
        if self.fit.data is None:
            fitting: dict[str, object] = {
                "counts": self.fit.counts,
                "save": self.fit.save,
                "latent": self.fit.latent,
                "learn": self.fit.learn,
            }
            reading = self.file_options != FileOptions()
            fitting |= {
                "fit-method": self.fit.fit_method != "auto",
                "names, --skip and the like": reading,
            }
            _refuse(fitting, "use with --data")
        if self.fit.save:
            check_destination(self.fit.save, "--save", (".nc",))

    def definitions(self) -> dict[str, Any]:
        """The names that the model's file defines, if it is a program."""
        return load_model(self.model) if kind_of(self.model) == "program" else {}

    def subject(
        self, defined: Mapping[str, Any], named: Sequence[str], argument: str = "site"
    ) -> Any:
        """``named`` are sites that were given as ``argument``, which are checked before a fit."""
        scm = defined.get("scm")
        if self.fit.posterior or kind_of(self.model) == "posterior":
            return load_posterior(self.fit.posterior or Path(self.model), scm)
        if self.fit.data is None:
            self._check_fitted(scm)
            return scm
        from causalexempt.cli.fitting import Fitting
        from causalexempt.tables.rows import DataFile

        file = DataFile(self.fit.data, self.file_options.layout, self.file_options.spelling)
        fitting = Fitting(
            file,
            self.fit.counts,
            {argument: named},
            split_names(self.fit.latent),
            self.fit.fit_method,
            self.seed,
            self.time_limit,
        )
        if defined:
            fitted = fitting.program(
                defined["scm"], defined.get("counts"), split_names(self.fit.learn)
            )
        else:
            fitted = fitting.graph(Path(self.model), self.fit.mechanism or [], **self.roles)
        if self.fit.save is not None:
            fitted.save(self.fit.save)
        return fitted

    def _check_fitted(self, scm: Any) -> None:
        from causalexempt.scm.api import model_of

        if isinstance(scm, ce.SCM) and model_of(scm).free_parameters:
            raise CausalExemptError(
                f"{self.model} is unfitted: its parameters have priors but no values. Give a table "
                "with --data FILE, or a saved fit with --posterior FILE.nc."
            )


def chosen_critical(defined: Mapping[str, Any], given: Many) -> tuple[str, ...]:
    """Those of --critical, or else those that the model's file names."""
    if given is None and "critical" not in defined:
        raise CausalExemptError(
            "Name the critical features with --critical A,B, or pass --critical '' for none."
        )
    return as_names(defined["critical"] if given is None else split_names(given), "critical")


def with_notes_of(subject: Any, result: Any) -> Any:
    """There is no posterior to ask, so how the table was read and fitted goes with the result."""
    added = [note for note in getattr(subject, "notes", ()) if note not in " ".join(result.notes)]
    return replace(result, notes=(*result.notes, *added))


def _refuse(given: Mapping[str, Any], purpose: str) -> None:
    for flag, value in given.items():
        if value:
            raise CausalExemptError(f"--{flag}: this is for {purpose}. Leave it out.")

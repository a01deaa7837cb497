"""From MODEL and its options to the SCM or posterior that a subcommand works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import causalexempt as ce
from causalexempt.atomic import check_destination
from causalexempt.cli.flags import Flag, name_list
from causalexempt.cli.model_files import bundled, load_model
from causalexempt.cli.options import (
    Counts,
    FileOptions,
    Mechanisms,
    Names,
    Protected,
    Save,
    SaveData,
    Threshold,
    WorkOptions,
)
from causalexempt.errors import CausalExemptError, as_names


@dataclass(kw_only=True)
class ModelOptions:
    """A causal model, with its table or its saved fit."""

    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A bundled name, a .py file that defines scm, a graph (edges such as "
            "'sex -> hours', DOT, DAGitty or GML), or a posterior saved as .nc.",
        ),
    ]
    data: Annotated[Path | None, Flag("FILE", "CSV, TSV, xlsx or Parquet, for the model.")] = None
    counts: Counts = None
    posterior: Annotated[
        Path | None, Flag("FILE.nc", "A saved fit of this program, in place of fitting it.")
    ] = None
    file_options: FileOptions

    @property
    def kind(self) -> str:
        """Whether MODEL is a "program", bundled or the user's, a saved "posterior", or "edges"."""
        path = Path(self.model)
        if path.suffix.lower() == ".nc":
            return "posterior"
        if path.suffix == ".py" or self.model in bundled():
            return "program"
        if path.suffix or path.name != self.model or path.is_file():
            return "edges"
        # A bare word that is no file is most likely a bundled name misspelt.
        return "program"

    @property
    def files(self) -> list[Path | None]:
        return [Path(self.model), self.data, self.posterior]

    @property
    def saved_fit(self) -> Path | None:
        if self.kind == "posterior":
            return Path(self.model)
        return self.posterior

    @cached_property
    def defined(self) -> dict[str, Any]:
        """The names that the model's file defines, if it is a program."""
        if self.kind == "program":
            return load_model(self.model)
        return {}

    def loaded(self) -> Any:
        """The saved fit if there is one, with any rows of --data, and otherwise the program."""
        from causalexempt.inference.posterior import fitted, load

        scm = self.defined.get("scm")
        path = self.saved_fit
        if path is None:
            return scm
        if self.data:
            from causalexempt.cli.fitting import load_with_rows

            return load_with_rows(self, path, self.file_options.file(self.data))
        posterior = load(path, scm)
        try:
            fitted(posterior)
        except CausalExemptError:
            raise CausalExemptError(
                f"{path.name!r} was fitted with a program, and holds no code. Give that program as "
                f"MODEL, with --posterior {path}."
            ) from None
        return posterior


@dataclass(kw_only=True)
class FitOptions(ModelOptions):
    """Also how to fit it. A fit takes a while, so what can be checked before it is."""

    fit_method: Annotated[str, Option(help="auto, nuts, svi or laplace.")] = "auto"
    latent: Annotated[Names, name_list("Sites or nodes that have no column on purpose.")] = ()
    learn: Annotated[Names, name_list("A program's pyro.params and modules to fit.")] = ()
    mechanism: Mechanisms = None
    save: Save = None
    save_data: SaveData = False
    min_group: Annotated[int, Option(help="With --save: refuse a level of fewer people.")] = 5

    @property
    def roles(self) -> dict[str, Any]:
        """Those of a graph's nodes, as arguments of ``fit_graph``."""
        return {}

    def __post_init__(self) -> None:
        if self.kind != "edges":
            purpose = "a file of edges; other models carry their own"
            self._refuse(purpose, *self.roles, "mechanism")
        elif not Path(self.model).is_file():
            raise CausalExemptError(f"There is no file {self.model!r}. Check the path of MODEL.")
        elif self.roles and not (self.data and self.roles["protected"] and self.roles["output"]):
            raise CausalExemptError("A file of edges needs --data, --protected and --output.")
        elif not self.data:
            raise CausalExemptError("A file of edges needs --data.")
        if self.kind != "program":
            self._refuse("a bundled model or a .py file", "posterior", "learn")
        if self.saved_fit:
            purpose = "fitting, and a saved posterior is fitted already"
            self._refuse(purpose, "save", "latent", "learn")
            if self.fit_method != "auto":
                self._refuse(purpose, "fit_method")
        if not self.save:
            self._refuse("use with --save", "save_data")
        if not self.data:
            self._refuse("use with --data", "counts", "save", "latent", "learn")
            if self.fit_method != "auto" or self.file_options != FileOptions():
                raise CausalExemptError(
                    "--fit-method, --names, --skip and the like are for use with --data. Leave "
                    "them out."
                )
        if self.save:
            check_destination(self.save, "--save", (".nc",))

    def fitted(self, work: WorkOptions, sites: Sequence[str], argument: str = "site") -> Any:
        """``sites`` were given as ``argument``. A typo among them must not cost a fit."""
        from causalexempt.scm.api import model_of

        if self.saved_fit or not self.data:
            scm = self.loaded()
            if isinstance(scm, ce.SCM) and model_of(scm).free_parameters:
                raise CausalExemptError(
                    f"{self.model} is unfitted: its parameters have priors but no values. Give a "
                    "table with --data FILE, or a saved fit with --posterior FILE.nc."
                )
            return scm
        from causalexempt.cli import fitting

        file = self.file_options.file(self.data)
        # The fit may take half of the time, and what follows it has the rest.
        arguments = work.arguments(0.5) | {"latent": self.latent, "method": self.fit_method}
        fit = fitting.fit_program if self.defined else fitting.fit_edges
        posterior = fit(self, file, sites, argument, arguments)
        if self.save:
            posterior.save(self.save, self.save_data, min_group=self.min_group)
        return posterior

    def _refuse(self, purpose: str, *flags: str) -> None:
        for flag in flags:
            if getattr(self, flag):
                option = flag.replace("_", "-")
                raise CausalExemptError(f"--{option}: this is for {purpose}. Leave it out.")


@dataclass(kw_only=True)
class AuditedModelOptions(FitOptions):
    """Also the roles that an audit needs."""

    critical: Annotated[
        Names | None,
        name_list(
            "The features that the business needs; '' for none. By default, the list called "
            "critical in the model's file."
        ),
    ] = None
    protected: Protected = ()
    output: Annotated[str | None, Flag("COLUMN", "With edges: the decision or score.")] = None
    threshold: Threshold = None

    @property
    def roles(self) -> dict[str, Any]:
        return {"protected": self.protected, "output": self.output, "threshold": self.threshold}

    def critical_features(self) -> tuple[str, ...]:
        """Those of --critical, or else those that the model's file names."""
        if self.critical is not None:
            return as_names(self.critical, "critical")
        if "critical" not in self.defined:
            raise CausalExemptError(
                "Name the critical features with --critical A,B, or pass --critical '' for none."
            )
        return as_names(self.defined["critical"], "critical")

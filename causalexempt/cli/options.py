"""Options that several subcommands share. Most go on to the library under their own names."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from causalexempt.cli.flags import (
    Flag,
    name_list,
    read_cuts,
    read_numbers,
    read_pairs,
    split_header,
    split_names,
)
from causalexempt.errors import CausalExemptError
from causalexempt.work import check_jobs, deadline_in

_SECONDS_TO_CONNECT = 10

Names = Sequence[str]
Numbers = list[float] | None
Pairs = dict[str, str] | None

Table = Annotated[Path, Argument(metavar="FILE", help="CSV, TSV, xlsx, Parquet or '*.parquet'.")]
Protected = Annotated[Names, name_list("Columns that make the groups.")]
Critical = Annotated[Names, name_list("Columns that the business needs; '' for none.")]
Threshold = Annotated[
    Numbers, Flag("CUT,CUT", "Turn a score into a decision: score > cut.", read_numbers)
]
Bins = Annotated[
    dict[str, list[float]] | None,
    Flag(
        "COLUMN=35,40,45",
        "Cut into bands, upper edges included. With a trained model, only a protected column. "
        "Repeatable.",
        read_cuts,
    ),
]
Counts = Annotated[str | None, Flag("COLUMN", "How many people each row stands for.")]
Weights = Annotated[str | None, Flag("COLUMN", "Survey or sample weights.")]
Missing = Annotated[str, Flag("error|drop|level", "What to do with a missing value.")]
Tol = Annotated[float | None, Option(help="The accuracy to aim for, in bits.")]
NumDraws = Annotated[int | None, Flag("N", "How many of a posterior's draws, or twins of a row.")]
Mechanisms = Annotated[
    list[str] | None,
    Flag(
        "COLUMN=KIND",
        "In the fit of a graph: a kind or form, such as 'linear count', or levels in order, such "
        "as low,middle,high. Repeatable. Alone, linear or flexible is for all columns.",
    ),
]
Features = Annotated[
    Names, name_list("What the model takes; by default, as in its training, or else the rest.")
]
AllowPickle = Annotated[
    bool, Option("--allow-pickle", help="Load a pickle, which can run any code.")
]
Save = Annotated[Path | None, Flag("FILE.nc", "Keep a fitted causal model, without its rows.")]
SaveData = Annotated[bool, Option("--save-data", help="With --save: keep every row too.")]


@dataclass
class ContrastOptions:
    """Who is compared with whom, and in what."""

    reference: Annotated[
        str | None, Flag("GROUP", "Whom to compare with; the largest by default.")
    ] = None
    favourable: Annotated[
        list[str] | None,
        Flag("VALUE", "The decision that people want, or high or low. Repeatable."),
    ] = None


def _read_shares(texts: list[str]) -> Pairs:
    return read_pairs(split_names(texts), str.rpartition) or None


@dataclass
class SampleOptions:
    """How the people of a table are counted and compared."""

    label: Annotated[str | None, Flag("COLUMN", "The true outcome, for error rates.")] = None
    favourable_label: Annotated[str | None, Flag("VALUE", "The good value of --label.")] = None
    by: Annotated[Names, name_list("Also audit each of their values apart.")] = ()
    counts: Counts = None
    weights: Weights = None
    cluster: Annotated[
        str | None, Flag("COLUMN", "What ties rows together, such as the person.")
    ] = None
    slate: Annotated[str | None, Flag("COLUMN", "Who competes with whom, in a ranking.")] = None
    top: Annotated[
        int | None, Flag("N", "With --slate: count the first N places, and not exposure.")
    ] = None
    group_probabilities: Annotated[
        Pairs, Flag("GROUP=COLUMN,...", "In place of a protected column, as in BISG.", _read_shares)
    ] = None
    missing: Missing = "error"
    min_group: Annotated[int, Flag("N", "Show no figures of a smaller group or slice.")] = 5

    def check_gate(self, fail_above: float | None) -> None:
        if (self.group_probabilities or self.slate) and fail_above is not None:
            raise CausalExemptError(
                "--group-probabilities or --slate gives no bits for --fail-above. Use --fail-gap."
            )


@dataclass
class FileOptions:
    """How a table's file is laid out, and how its values are written."""

    missing_values: Annotated[Names, name_list("More markers of a missing value, like '?'.")] = ()
    as_text: Annotated[Names, name_list("Columns whose values are categories as typed.")] = ()
    names: Annotated[
        tuple[str, ...] | None,
        Flag("A,B,...", "Column names, for a file with no header.", split_header),
    ] = None
    skip: Annotated[int, Flag("N", "Lines to pass over at the top.")] = 0
    delimiter: Annotated[
        str | None, Flag("CHAR", "Between fields, if not one of , ; | or a tab.")
    ] = None
    decimal: Annotated[str | None, Flag("CHAR", "The decimal mark: . or ,")] = None
    encoding: Annotated[str | None, Flag("NAME", "If not UTF-8: cp1252, utf-16, ...")] = None
    sheet: Annotated[str | None, Flag("NAME", "The sheet, if an xlsx has several.")] = None

    def file(self, path: Path) -> Any:
        """The ``DataFile`` at this path. It brings pandas, which ``--help`` must not wait for."""
        from causalexempt.contrasts.reading import how_written
        from causalexempt.tables.source import DataFile

        return DataFile(path, *how_written(**vars(self)))

    def rows(self, path: Path) -> tuple[Any, list[str]]:
        """Every column as it stands, and a note of any row left out."""
        from causalexempt.tables.rows import MAX_LISTED, header_of, read_as_written

        file = self.file(path)
        return read_as_written(file, dict.fromkeys(header_of(file), "FILE"), MAX_LISTED)


@dataclass
class StrataOptions(FileOptions):
    """Also how the people of a table are matched."""

    bins: Bins = None
    strata: Annotated[
        str, Flag("auto|exact|learned", "auto learns them if exact ones are sparse.")
    ] = "auto"
    learner: Annotated[
        Names | None, name_list("Only these learners, such as linear or boosting.")
    ] = None


@dataclass
class ScoreOptions:
    """How a trained model is called, and what its twins keep."""

    confounders: Annotated[Names, name_list("Columns that the group does not cause, as age.")] = ()
    derived: Annotated[
        dict[str, Any] | None,
        Flag(
            "COLUMN=FORMULA",
            "A column to compute again for each twin, such as 'use=bill/limit'. Repeatable.",
            lambda texts: {name: _Formula(text) for name, text in read_pairs(texts).items()},
        ),
    ] = None
    threshold: Threshold = None
    positive: Annotated[str | None, Flag("CLASS", "The class whose probability is the score.")] = (
        None
    )
    response_method: Annotated[
        str, Option(help="auto, predict, predict_proba or decision_function.")
    ] = "auto"
    num_draws: NumDraws = None
    max_calls: Annotated[int | None, Flag("N", "The most rows that the model is given.")] = None


class _Formula(str):
    """Text that computes a column of a frame."""

    def __call__(self, frame: Any) -> Any:
        return frame.eval(str(self), engine="python")


@dataclass(kw_only=True)
class TrainedModelOptions:
    """A trained model, and the table of its people."""

    model: Annotated[
        Path,
        Argument(
            metavar="MODEL",
            help="A .py file that defines model, a LightGBM .txt, an XGBoost .json or .ubj, a "
            "CatBoost .cbm, or a pickle. For a search, it need not be fitted.",
        ),
    ]
    file: Table
    protected: Protected
    critical: Critical
    features: Features = ()
    bins: Bins = None
    allow_pickle: AllowPickle = False
    file_options: FileOptions


@dataclass
class SensitivityOptions:
    """The assumptions to loosen, and how far."""

    stability: Annotated[
        Numbers, Flag("1,0.9,0.5", "How much of their rank twins keep.", read_numbers)
    ] = None
    hidden: Annotated[Names, name_list("Two columns with a hidden cause.")] = ()
    correlations: Annotated[
        Numbers, Flag("-0.5,0,0.5", "Those of the two columns' noises.", read_numbers)
    ] = None

    def arguments(self) -> dict[str, Any]:
        """Those of ``ce.sensitivity`` that were given."""
        return {name: value for name, value in vars(self).items() if value}


@dataclass
class WorkOptions:
    """Where the work is done, and for how long."""

    seed: Annotated[int, Option(min=0, help="The same seed gives the same answer.")] = 0
    jobs: Annotated[int | None, Flag("N", "Workers to use; -1 for every core.")] = None
    scheduler: Annotated[str | None, Flag("ADDRESS", "Work on this Dask cluster.")] = None
    time_limit: Annotated[
        float | None, Flag("SECONDS", "Keep within it, with the best result that it allows.")
    ] = None

    def __post_init__(self) -> None:
        check_jobs(self.jobs)
        self._deadline = deadline_in(self.time_limit)

    def arguments(self, share: float = 1.0) -> dict[str, Any]:
        """Those that were given, for a call that may take this share of the time that is left."""
        arguments: dict[str, Any] = {"seed": self.seed}
        if self.jobs or self.scheduler:
            arguments["n_jobs"] = self.jobs or -1
        if self.time_limit:
            arguments["time_limit"] = share * max(self._deadline - time.time(), 1e-3)
        return arguments

    @contextmanager
    def running(self) -> Iterator[None]:
        """Tasks go to any cluster, and what a model's own code prints stays out of the result."""
        with redirect_stdout(sys.stderr), ExitStack() as stack:
            if self.scheduler:
                _use_cluster(self.scheduler, stack)
            yield


def _use_cluster(address: str, stack: ExitStack) -> None:
    from joblib import parallel_config

    try:
        from distributed import Client

        client = stack.enter_context(Client(address, timeout=_SECONDS_TO_CONNECT))
    except ImportError:
        raise CausalExemptError(
            "--scheduler needs Dask: pip install 'causalexempt[dask]'."
        ) from None
    except (OSError, ValueError) as error:
        raise CausalExemptError(f"--scheduler: cannot reach {address!r}. {error}") from None
    if not client.nthreads():
        raise CausalExemptError(f"--scheduler: {address!r} has no workers. Start some first.")
    stack.enter_context(parallel_config("dask"))

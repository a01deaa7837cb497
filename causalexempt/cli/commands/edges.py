"""The edges subcommand."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from causalexempt.cli import options
from causalexempt.cli.model_files import kind_of, load_model, load_posterior
from causalexempt.cli.options import Many
from causalexempt.cli.outputs import PageRequest, show
from causalexempt.cli.parsing import read_bins, read_pairs, split_names
from causalexempt.errors import CausalExemptError, warn
from causalexempt.tables.options import Layout, Spelling


def edges(
    *,
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A bundled name, a .py file that defines scm, a posterior saved as .nc, or a file "
            "of edges with --data.",
        ),
    ],
    group: Annotated[list[str], Option(metavar="NODE=LEVEL", help="Who. Repeatable.")],
    outcome: Annotated[list[str], Option(metavar="NODE=LEVEL", help="What. Repeatable.")],
    mapping: Annotated[str, Option(help="linear or neural.")] = "linear",
    critical: Annotated[
        Many, Option(metavar="A,B", help="Exempt the edges into these, and audit each cut.")
    ] = None,
    posterior: options.SavedFit = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="With edges: the table.")] = None,
    protected: Annotated[
        Many, Option(metavar="A,B", help="With edges: by default, those of --group.")
    ] = None,
    smoothing: Annotated[float, Option(help="With edges: people to add to every cell.")] = 0.0,
    bins: options.Bins = None,
    counts: options.Counts = None,
    missing: options.Missing = "error",
    file_options: options.FileOptions,
    seed: options.Seed = 0,
    html: options.Html = None,
    reason: options.Reasons = None,
    as_json: options.AsJson = False,
) -> None:
    """Rank the unfair edges of a discrete causal model: which to fix first."""
    kind, page = kind_of(model), PageRequest(html, reason)
    who, what = (
        read_pairs(group, "--group", "NODE=LEVEL"),
        read_pairs(outcome, "--outcome", "NODE=LEVEL"),
    )
    exempt = None if critical is None else tuple(split_names(critical))
    page.check_features(exempt or ())
    if (kind == "edges") != (data is not None) or (not data and (protected or smoothing or bins)):
        raise CausalExemptError(
            "A file of edges needs --data, and only it takes that, --protected, --smoothing or "
            "--bins. For a program with priors, save a fit with audit --save, and give --posterior."
        )
    layout = file_options.layout
    spelling = file_options.spelling
    if not data and (counts, missing, layout, spelling) != (None, "error", Layout(), Spelling()):
        warn("--counts, --missing, --skip and the like are for --data, and have no effect here.")

    from causalexempt.edges.analysis import analysis_of
    from causalexempt.edges.problem import of_model, of_table
    from causalexempt.tables.graph_files import read_graph

    with redirect_stdout(sys.stderr):
        if kind == "edges":
            source = of_table(
                read_graph(Path(model)),
                data,
                seed,
                protected=split_names(protected) or list(who),
                counts=counts,
                bins=read_bins(bins or []),
                smoothing=smoothing,
                missing=missing,
                layout=layout,
                spelling=spelling,
            )
        else:
            subject = load_model(model)["scm"] if kind == "program" else None
            if posterior or kind == "posterior":
                subject = load_posterior(posterior or Path(model), subject)
            source = of_model(subject, [*who, *what, *(exempt or ())])
        result = analysis_of(source, who, what, mapping, exempt, (0.5, 0.5), seed)
    show(result, as_json)
    page.write(result, [Path(model), data, posterior])

"""The subcommands that take a table of people, with or without a trained model."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import causalexempt as ce
from causalexempt.atomic import check_destination
from causalexempt.cli import options
from causalexempt.cli.flags import Flag, name_list
from causalexempt.cli.model_files import load_trained
from causalexempt.cli.options import ContrastOptions, FileOptions, Names, SampleOptions, WorkOptions
from causalexempt.cli.outputs import PAGE, OutputOptions, check_export
from causalexempt.errors import CausalExemptError, check_known, warn


@dataclass(kw_only=True)
class DataOptions(options.StrataOptions, SampleOptions, ContrastOptions):
    """The arguments of ``ce.audit_data``."""

    protected: options.Protected
    output: Annotated[str, Flag("COLUMN", "The decision, score or amount.")]
    critical: options.Critical
    also_given: Annotated[Names, name_list("More columns to hold equal, for CMI'.")] = ()
    features: Annotated[Names, name_list("Other columns, which may account for the gap.")] = ()
    position: Annotated[str | None, Flag("COLUMN", "With --slate: the order shown.")] = None
    stages: Annotated[Names | None, name_list("A funnel's stages, in order.")] = None
    threshold: options.Threshold = None


def audit_data(
    *, file: options.Table, asked: DataOptions, work: WorkOptions, outputs: OutputOptions
) -> None:
    """Audit a table of decisions, with no causal model."""
    outputs.check(asked.critical, file)
    asked.check_gate(outputs.fail_above)
    with work.running():
        result = ce.audit_data(file, **vars(asked), **work.arguments())
    outputs.write(result, [file])
    outputs.gate(result, "visible_non_exempt")


def audit_model(
    *,
    table: options.TrainedModelOptions,
    score: options.ScoreOptions,
    contrast: ContrastOptions,
    sample: SampleOptions,
    assumptions: options.SensitivityOptions,
    tol: options.Tol = None,
    work: WorkOptions,
    affected: Annotated[
        Path | None, Flag("FILE", "Write each person's change, as .csv or .xlsx.")
    ] = None,
    save: options.Save = None,
    save_data: options.SaveData = False,
    mechanism: options.Mechanisms = None,
    outputs: OutputOptions,
) -> None:
    """Audit a trained model on a table, with no graph."""
    from causalexempt.cli import people
    from causalexempt.contrasts.assumptions import checked_assumptions

    # Refuse, before the audit, what could not be done after it.
    outputs.check(table.critical, table.file)
    check_export(affected, "--affected", table.file, outputs.export)
    sample.check_gate(outputs.fail_above)
    loosened = assumptions.arguments()
    if loosened:
        checked_assumptions(**loosened)
    if save:
        check_destination(save, "--save", (".nc",))
    elif save_data:
        raise CausalExemptError("--save-data: this is for use with --save. Leave it out.")
    elif mechanism:
        warn("--mechanism shapes only the causal model that --save fits, and not the audit.")
    if sample.group_probabilities and (loosened or affected or save):
        raise CausalExemptError(
            "--affected, --stability, --hidden and --save need each person's group, and "
            "--group-probabilities gives only chances of it."
        )
    if score.max_calls is not None and (loosened or save):
        raise CausalExemptError(
            "--stability, --hidden and --save would call the model beyond --max-calls."
        )

    further: dict[str, Any] = {}
    refusal = None
    with work.running():
        model = load_trained(table.model, table.allow_pickle)
        read, notes = people.for_audit(table, model, score, sample)
        frame = read["data"]
        check_known(assumptions.hidden, list(frame), kind="column", argument="--hidden")
        if mechanism:
            from causalexempt.cli.fitting import read_mechanisms

            nodes = [*score.confounders, *read["protected"], *table.critical, *read["features"]]
            read["mechanisms"] = read_mechanisms(mechanism, frame, nodes)
        described = [*read["protected"], *sample.by, sample.slate, sample.label, sample.cluster]
        result = ce.audit_model(
            model,
            **read,
            **vars(score),
            as_text=[name for name in table.file_options.as_text if name in described],
            tol=tol,
            **vars(contrast),
            **vars(sample),
            **work.arguments(),
        )
        try:
            if affected:
                result.affected(export=affected)
            if loosened:
                further["sensitivity"] = result.sensitivity(**loosened)
            if save:
                result.posterior.save(save, save_data, min_group=sample.min_group)
        except (CausalExemptError, KeyboardInterrupt) as error:
            # The audit is not lost if what follows from it is refused or interrupted.
            refusal = error
    outputs.write(result, [table.model, table.file], notes, **further)
    if refusal:
        raise refusal
    outputs.gate(result)


@dataclass(kw_only=True)
class TextOptions(SampleOptions, ContrastOptions):
    """The arguments of ``ce.audit_text``."""

    protected: options.Protected
    template: Annotated[str, Flag("TEXT", "Such as '{name} has {years} years of experience'.")]
    critical: options.Critical = ()
    signals: Annotated[
        Any,
        Flag(
            "JSON",
            'Fields to draw by group, such as {"name": {"F": [...], "M": [...]}}.',
            lambda texts: json.loads(texts[-1]),
        ),
    ] = None
    threshold: options.Threshold = None
    repeats: Annotated[int, Flag("N", "How often to score each text, if that is random.")] = 1
    max_calls: Annotated[int | None, Flag("N", "The most texts that the scorer is given.")] = None
    dry_run: Annotated[bool, Option("--dry-run", help="Only count those texts.")] = False
    cache: Annotated[Path | None, Flag("FILE", "Keep every answer here.")] = None
    query: Annotated[str | None, Flag("TEXT", "What a Hugging Face model compares with.")] = None
    examples: Annotated[int, Flag("N", "Pairs of texts to show. They may be personal.")] = 0


def audit_text(
    *,
    model: Annotated[Path, Argument(help="A .py file that defines the scorer, as model.")],
    file: options.Table,
    asked: TextOptions,
    layout: FileOptions,
    work: Annotated[WorkOptions, "seed", "jobs", "time_limit"],
    outputs: OutputOptions,
) -> None:
    """Audit a model that reads text, such as résumés."""
    outputs.check(asked.critical, file)
    asked.check_gate(outputs.fail_above)
    people, notes = layout.rows(file)
    with work.running():
        scorer = load_trained(model, False)
        result = ce.audit_text(scorer, people, **vars(asked), **work.arguments())
    if asked.dry_run:
        print(f"The scorer would be given at most {result:,} texts.")
        return
    outputs.write(result, [model, file], notes)
    outputs.gate(result)


@dataclass
class SearchOptions(ContrastOptions):
    """The arguments of ``ce.search_alternatives``."""

    test_size: Annotated[float, Flag("SHARE", "How many to hold out.")] = 0.3
    selection_rate: Annotated[
        float | None, Flag("SHARE", "The share that every model selects.")
    ] = None
    scoring: Annotated[
        str | None, Flag("NAME", "A scikit-learn scorer; accuracy or r2 by default.")
    ] = None
    max_loss: Annotated[
        float | None, Flag("SIZE", "The score that may be lost; 0.01 by default.")
    ] = None
    missing: options.Missing = "error"


def search(
    *,
    table: options.TrainedModelOptions,
    label: Annotated[str, Flag("COLUMN", "The true class or amount.")],
    candidate: Annotated[
        list[Path] | None, Flag("MODEL", "Another model to try. Repeatable.")
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Train fitted models anew, as they have seen FILE.")
    ] = False,
    test: Annotated[
        Path | None, Flag("FILE", "People to report on, in place of --test-size.")
    ] = None,
    weights: options.Weights = None,
    asked: SearchOptions,
    work: WorkOptions,
    outputs: Annotated[OutputOptions, "export", *PAGE],
) -> None:
    """Look for a model about as good, with less of the gap."""
    from causalexempt.alternatives.refitting import unfitted
    from causalexempt.cli import people

    outputs.check(table.critical, table.file, test)
    paths = [table.model, *(candidate or [])]
    with work.running():
        models = [load_trained(path, table.allow_pickle) for path in paths]
        read, notes = people.for_search(table, test, models, label, weights)
        if refit:
            models = list(map(unfitted, models))
        result = ce.search_alternatives(
            **read,
            estimator=models[0],
            measure="unexplained",
            candidates=dict(zip(map(str, paths[1:]), models[1:], strict=True)),
            **vars(asked),
            **work.arguments(),
        )
    outputs.write(result, [*paths, table.file, test], notes)

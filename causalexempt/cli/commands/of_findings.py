"""The subcommands that follow a finding in a table of people."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import causalexempt as ce
from causalexempt.cli import options
from causalexempt.cli.flags import Flag, name_list
from causalexempt.cli.model_files import load_trained
from causalexempt.cli.options import Names, SampleOptions, StrataOptions, WorkOptions
from causalexempt.cli.outputs import PAGE, OutputOptions, Ruling

_PEOPLE = "counts", "weights", "cluster", "missing", "min_group"
Sample = Annotated[SampleOptions, *_PEOPLE, "slate", "top"]
Payroll = Annotated[SampleOptions, *_PEOPLE]
Outputs = Annotated[OutputOptions, "export", *PAGE]


@dataclass(kw_only=True)
class SourceOptions(StrataOptions, options.ScoreOptions, options.ContrastOptions):
    """A column to audit, or a trained model."""

    protected: options.Protected
    critical: options.Critical
    output: Annotated[str | None, Flag("COLUMN", "The decision, score or amount.")] = None
    model: Annotated[
        list[str] | None,
        Flag("[PERIOD=]FILE", "A trained model in place of --output, or one for each period."),
    ] = None
    features: options.Features = ()
    allow_pickle: options.AllowPickle = False


def _run(call: Any, file: Path, work: WorkOptions, outputs: Any, *asked: Any, **named: Any) -> Any:
    """Write and return the result of the call, with the options ``asked`` and those ``named``."""
    for group in asked:
        # A call refuses any option that it has no use for, so those at their defaults stay out.
        for field in fields(group):
            value = getattr(group, field.name)
            if value != field.default:
                named[field.name] = value
    pairs = [text.rpartition("=") for text in named.get("model", ())]
    paths = {period: Path(path) for period, _, path in pairs}
    if len(pairs) > max(len(paths.keys() - {""}), 1):
        raise ce.CausalExemptError("--model takes one file, or one for each period.")
    allow_pickle = named.pop("allow_pickle", False)
    outputs.check(named.get("critical", ()), file)
    with work.running():
        if paths:
            models = {period: load_trained(path, allow_pickle) for period, path in paths.items()}
            named["model"] = models.get("", models)
        result = call(file, **named, **work.arguments())
    outputs.write(result, [*paths.values(), file])
    return result


def subgroups(
    *,
    file: options.Table,
    among: Annotated[Names, name_list("The columns that rules may use.")],
    source: SourceOptions,
    sample: Sample,
    work: WorkOptions,
    outputs: Outputs,
) -> None:
    """Find where a gap lives, as rules that are confirmed on other people."""
    _run(ce.subgroups, file, work, outputs, source, sample, among=among)


def periods(
    *,
    file: options.Table,
    period: Annotated[str, Flag("COLUMN", "The periods, or dates.")],
    baseline: Annotated[str | None, Flag("PERIOD", "The first by default.")] = None,
    frequency: Annotated[str | None, Flag("W|M|Q|Y", "For dates: a period's length.")] = None,
    fail_alarm: Annotated[
        bool, Option("--fail-alarm", help="Exit 1 if the latest period has an alarm.")
    ] = False,
    source: SourceOptions,
    sample: Sample,
    work: WorkOptions,
    outputs: Annotated[OutputOptions, "fail_gap", "export", *PAGE],
) -> None:
    """Compare each period's gap with a baseline's. Gates are on the latest period."""
    asked = {"period": period, "baseline": baseline, "frequency": frequency}
    result = _run(ce.compare_periods, file, work, outputs, source, sample, **asked)
    ruling = Ruling.PASSED, "the latest period has no alarm"
    latest = result.evidence.gaps
    if any(row.alarm for row in latest):
        ruling = Ruling.FAILED, "the latest period has an alarm"
    elif any(row.within == (result.baseline,) or not row.change.error < math.inf for row in latest):
        ruling = Ruling.UNDECIDED, "a change cannot be measured in the latest period"
    outputs.gate(result, further=[ruling] * fail_alarm)


@dataclass(kw_only=True)
class RemedyOptions(StrataOptions, options.ContrastOptions):
    """The arguments of ``ce.remedy``."""

    protected: options.Protected
    output: Annotated[str, Flag("COLUMN", "The pay or the price.")]
    critical: options.Critical
    budget: Annotated[float | None, Flag("SUM", "The most to spend.")] = None
    rule: Annotated[str, Flag("shortfall|flat", "How a group's money is shared.")] = "shortfall"


def remedy(
    *,
    file: options.Table,
    asked: RemedyOptions,
    sample: Annotated[SampleOptions, *_PEOPLE, "by"],
    work: WorkOptions,
    outputs: Outputs,
) -> None:
    """Work out the raises that close the gaps. --export writes each person's."""
    _run(ce.remedy, file, work, outputs, asked, sample, favourable=asked.favourable)


@dataclass(kw_only=True)
class PayOptions(StrataOptions):
    """The arguments of ``ce.pay_report``."""

    protected: Annotated[str, Flag("COLUMN", "The workers' sex.")]
    reference: Annotated[str, Flag("GROUP", "The sex whose pay the gaps are shares of: men.")]
    basic: Annotated[str, Flag("COLUMN", "Basic pay for the year.")]
    category: Annotated[Names, name_list("Columns that say who does work of equal value.")]
    variable: Annotated[Names, name_list("Columns of variable pay, such as overtime.")] = ()
    hours: Annotated[str | None, Flag("COLUMN", "Hours paid, for gaps by the hour too.")] = None
    critical: options.Critical = ()


def pay_report(
    *, file: options.Table, asked: PayOptions, sample: Payroll, work: WorkOptions, outputs: Outputs
) -> None:
    """Give the indicators of the EU's pay transparency directive."""
    _run(ce.pay_report, file, work, outputs, asked, sample)

"""The subcommands that take a causal model."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import causalexempt as ce
from causalexempt.cli import options
from causalexempt.cli.causal_models import AuditedModelOptions, FitOptions, ModelOptions
from causalexempt.cli.flags import Flag, name_list, read_pairs
from causalexempt.cli.model_files import bundled, summary
from causalexempt.cli.options import ContrastOptions, Names, WorkOptions
from causalexempt.cli.outputs import PAGE, OutputOptions
from causalexempt.errors import CausalExemptError, check_known, warn

_CHANGES = {"*=": operator.mul, "+=": operator.add, "-=": operator.sub}
_TESTS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}

PageOptions = Annotated[OutputOptions, "html", *PAGE[2:]]


@dataclass
class AuditOptions(ContrastOptions):
    """The arguments of ``ce.audit``."""

    method: Annotated[str, Option(help="auto, exact or sampled.")] = "auto"
    tol: options.Tol = None
    splits: Annotated[
        str, Option(help="best; all to list every split; or functions of the latents.")
    ] = "best"
    ignore_latents: Annotated[Names, name_list("Latents that are honest coin flips.")] = ()
    num_draws: options.NumDraws = None


def audit(
    *,
    fit: AuditedModelOptions,
    asked: AuditOptions,
    compare: Annotated[
        bool, Option("--compare", help="Show the paper's other measures instead.")
    ] = False,
    also_given: Annotated[Names, name_list("With --compare: more sites to condition on.")] = (),
    work: WorkOptions,
    outputs: OutputOptions,
) -> None:
    """Audit a causal model: split its bias into exempt and non-exempt. --data fits it first."""
    is_plain = asked == AuditOptions(method=asked.method, tol=asked.tol)
    if compare and not (is_plain and outputs.fail_gap is None):
        raise CausalExemptError(
            "Of an audit's options, --compare takes only --critical, --method and --tol."
        )
    if also_given and not compare:
        raise CausalExemptError("--also-given is for --compare.")
    if compare and (fit.data or fit.posterior or fit.kind != "program"):
        raise CausalExemptError("--compare is for a program whose parameters all have values.")
    check_known([asked.method], ["auto", "exact", "sampled"], kind="method", argument="--method")
    result: Any
    with work.running():
        critical = fit.critical_features()
        outputs.check(critical, fit.data or Path(fit.model))
        scm = fit.fitted(work, critical, "critical")
        if compare:
            result = ce.compare_measures(
                scm,
                critical=critical,
                also_given=also_given,
                method=asked.method,
                tol=asked.tol,
                **work.arguments(),
            )
        else:
            result = ce.audit(scm, critical=critical, **vars(asked), **work.arguments())
    outputs.write(result, fit.files, getattr(scm, "notes", ()))
    outputs.gate(result)


def sensitivity(
    *,
    fit: AuditedModelOptions,
    assumptions: options.SensitivityOptions,
    contrast: ContrastOptions,
    tol: options.Tol = None,
    num_draws: options.NumDraws = None,
    work: WorkOptions,
    outputs: PageOptions,
) -> None:
    """Repeat an audit of a causal model under looser assumptions. --data fits it first."""
    with work.running():
        critical = fit.critical_features()
        scm = fit.fitted(work, [*critical, *assumptions.hidden])
        result = ce.sensitivity(
            scm,
            critical=critical,
            tol=tol,
            num_draws=num_draws,
            **assumptions.arguments(),
            **vars(contrast),
            **work.arguments(),
        )
    outputs.write(result, fit.files, getattr(scm, "notes", ()))


@dataclass(frozen=True)
class _SiteRule:
    """A site's own value with a number, such as ``pay * 1.1`` or ``age > 40``."""

    text: str
    operation: Callable[[Any, float], Any]
    number: float

    def __call__(self, value: Any, /) -> Any:
        return self.operation(value, self.number)

    def __str__(self) -> str:
        return self.text


def _read_settings(signs: dict[str, Any], texts: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for text in texts:
        match = re.fullmatch(rf"(.+?)({'|'.join(map(re.escape, signs))}|=)(.+)", text)
        if not match or match[1].strip() in settings:
            raise ValueError(f"once for each site, not {text!r}")
        site, sign, value = map(str.strip, match.groups())
        if sign == "=":
            settings[site] = value
            continue
        shown = f"{site} {sign[0] if sign in _CHANGES else sign} {value}"
        try:
            settings[site] = _SiteRule(shown, signs[sign], float(value))
        except ValueError:
            raise ValueError(f"and {sign} takes a number, not {value!r}") from None
    return settings


def _settings(help: str, signs: dict[str, Any] = _CHANGES) -> Flag:
    return Flag("SITE=VALUE", help, partial(_read_settings, signs))


@dataclass(kw_only=True)
class EffectOptions:
    """The arguments of ``ce.effect``."""

    outcome: Annotated[str, Flag("SITE", "The site whose mean is measured.")]
    do: Annotated[Any, _settings("Also 'pay*=1.1' or 'pay+=5'. Repeatable.")]
    baseline: Annotated[Any, _settings("The other arm; what happened by default.")] = None
    hold: Annotated[Names, name_list("Sites that stay as at the baseline.")] = ()
    through: Annotated[Names, name_list("Only the effect through these.")] = ()
    given: Annotated[Any, _settings("Who counts. Also 'age>40'. Repeatable.", _TESTS)] = None
    num_draws: options.NumDraws = None


def effect(
    *, fit: FitOptions, asked: EffectOptions, work: WorkOptions, outputs: PageOptions
) -> None:
    """Measure what an intervention would change, in a causal model. --data fits it first."""
    with work.running():
        scm = fit.fitted(work, [*asked.do, *(asked.baseline or ()), *(asked.given or ())])
        result = ce.effect(scm, **vars(asked), **work.arguments())
    outputs.write(result, fit.files, getattr(scm, "notes", ()))


@dataclass
class PolicyOptions(ContrastOptions):
    """The arguments of ``ce.compare_policies``."""

    outcomes: Annotated[Names, name_list("Sites whose means to measure in each group.")] = ()
    bits: Annotated[bool, Option("--bits", help="Also measure M*_NE, which is slower.")] = False
    tol: options.Tol = None
    num_draws: options.NumDraws = None


def policies(
    *,
    fit: AuditedModelOptions,
    do: Annotated[
        Any, _settings("One policy, in place of the dict called policies in MODEL. Repeatable.")
    ] = None,
    asked: PolicyOptions,
    work: WorkOptions,
    outputs: Annotated[OutputOptions, "export", *PAGE],
) -> None:
    """Compare policies by each group's gaps and outcomes, in a causal model."""
    with work.running():
        critical = fit.critical_features()
        outputs.check(critical, *fit.files)
        named = {"policy": do} if do else fit.defined.get("policies")
        if not named:
            raise CausalExemptError("Give a policy with --do, or define policies in MODEL's file.")
        scm = fit.fitted(work, critical)
        result = ce.compare_policies(
            scm, named, critical=critical, **vars(asked), **work.arguments()
        )
    outputs.write(result, fit.files, getattr(scm, "notes", ()))


def _read_actions(texts: list[str]) -> dict:
    return {
        site: tuple(text.split("..")) if ".." in text else text.split(",")
        for site, text in read_pairs(texts).items()
    }


@dataclass(kw_only=True)
class RecourseOptions(ContrastOptions):
    """The arguments of ``ce.recourse``."""

    actions: Annotated[Any, Flag("SITE=LOW..HIGH", "Or SITE=A,B,C. Repeatable.", _read_actions)]
    costs: Annotated[Any, Flag("SITE=COST", "For each unit. Repeatable.", read_pairs)] = None
    chance: Annotated[float, Option(help="How likely a plan must be to work.")] = 0.9


def recourse(
    *,
    fit: AuditedModelOptions,
    people: options.Table,
    asked: RecourseOptions,
    work: WorkOptions,
    outputs: Annotated[OutputOptions, "export", "html", *PAGE[2:]],
) -> None:
    """Find each person's cheapest way to the decision. --export writes their plans."""
    files = people, *fit.files
    critical = fit.critical_features()
    outputs.check(critical, *files)
    table, notes = fit.file_options.rows(people)
    with work.running():
        scm = fit.fitted(work, asked.actions)
        result = ce.recourse(scm, table, critical=critical, **vars(asked), **work.arguments())
    outputs.write(result, files, notes)


def edges(
    *,
    source: ModelOptions,
    group: Annotated[Any, Flag("NODE=LEVEL", "Who. Repeatable.", read_pairs)],
    outcome: Annotated[Any, Flag("NODE=LEVEL", "What. Repeatable.", read_pairs)],
    mapping: Annotated[str, Option(help="linear or neural.")] = "linear",
    critical: Annotated[
        Names | None, name_list("Exempt the edges into these, and audit each cut.")
    ] = None,
    protected: Annotated[Names, name_list("With edges: by default, those of --group.")] = (),
    smoothing: Annotated[float, Option(help="With edges: people to add to every cell.")] = 0.0,
    bins: options.Bins = None,
    missing: options.Missing = "error",
    work: WorkOptions,
    outputs: Annotated[OutputOptions, *PAGE],
) -> None:
    """Rank the unfair edges of a discrete causal model: which to fix first."""
    outputs.check(critical or ())
    table: dict[str, Any] = {}
    if source.kind == "edges" and source.data:
        table = {
            "data": source.file_options.file(source.data),
            "protected": protected or None,
            "counts": source.counts,
            "bins": bins,
            "smoothing": smoothing,
            "missing": missing,
        }
    elif source.kind == "edges" or source.data or protected or smoothing or bins:
        raise CausalExemptError(
            "A file of edges needs --data, and only it takes that, --protected, --smoothing or "
            "--bins. For a program with priors, save a fit with audit --save, and give --posterior."
        )
    elif source.counts or missing != "error" or source.file_options != options.FileOptions():
        warn("--counts, --missing, --skip and the like are for --data, and have no effect here.")
    with work.running():
        result = ce.edges.analyze(
            ce.read_graph(source.model) if table else source.loaded(),
            group=group,
            outcome=outcome,
            mapping=mapping,
            critical=critical,
            **table,
            **work.arguments(),
        )
    outputs.write(result, source.files)


def models() -> None:
    """List the bundled models."""
    width = max(map(len, bundled()))
    for name, path in bundled().items():
        print(f"{name:{width}}  {summary(path)}")

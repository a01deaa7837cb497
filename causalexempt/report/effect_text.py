"""The effect of an intervention, as a sentence."""

import re
from collections.abc import Mapping

from causalexempt.report.document import Document, Section, document, fields_of
from causalexempt.report.estimate_text import charts_of
from causalexempt.report.phrases import distrust, listed, other_notes
from causalexempt.results.effects import Effect, PosteriorEffect


@document.register(Effect)
@document.register(PosteriorEffect)
def _effect(result: Effect) -> Document:
    low, high = result.interval()
    against = _settings(result.baseline) if result.baseline else "what happened"
    clauses = [f"Setting {_settings(result.do)}, against {against}"]
    if result.hold:
        clauses.append(f"with {listed(result.hold)} held at the baseline")
    if result.through:
        clauses.append(f"only through {listed(result.through)}")
    if result.given:
        clauses.append(f"among people with {_conditions(result.given)}")
    finding = (
        f"{', '.join(clauses)}, changes the mean of {result.outcome} by {result.value:+.4g}, from "
        f"{result.baseline_mean:.4g} to {result.baseline_mean + result.value:.4g}."
    )
    if isinstance(result, PosteriorEffect):
        method = (
            f"Method: {result.method}, in each of {result.draws['value'].size} draws. The 95% "
            f"credible interval is [{low:.4g}, {high:.4g}], and the simulation error is "
            f"{result.simulation_error['value']:.1g}."
        )
    else:
        method = f"Method: {result.method}."
        if result.method != "exact":
            method += f" The 95% interval of the simulation is [{low:.4g}, {high:.4g}]."
    unit = f"change in the mean of {result.outcome}"
    return Document(
        title=f"Effect on {result.outcome}",
        finding=[*distrust(result), finding],
        sections=[Section("The figures", [method], charts_of(result, unit))],
        notes=other_notes(result),
        settings=fields_of(
            result, "outcome", "do", "baseline", "hold", "through", "given", "method"
        ),
    )


def _conditions(given: Mapping[str, str]) -> str:
    """A test, such as ``age > 40``, names its site already."""
    tests = {
        name: f"{name} as the given function asks" for name in given if given[name] == f"f({name})"
    }
    tests |= {
        name: text for name, text in given.items() if re.match(rf"{re.escape(name)} [<>!]", text)
    }
    return listed([tests.get(name, f"{name} = {text}") for name, text in given.items()])


def _settings(values: Mapping[str, str]) -> str:
    return listed([f"{name} = {value}" for name, value in values.items()])

"""The effect subcommand."""

import operator
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import causalexempt as ce
from causalexempt.cli import options, subjects
from causalexempt.cli.options import Many
from causalexempt.cli.outputs import PageRequest, show
from causalexempt.cli.parsing import split_names
from causalexempt.errors import CausalExemptError

_CHANGES = {"*=": operator.mul, "+=": operator.add, "-=": operator.sub}
_TESTS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def effect(
    *,
    model: subjects.ModelArgument,
    outcome: Annotated[str, Option(metavar="SITE", help="The site whose mean is measured.")],
    do: Annotated[
        list[str], Option(metavar="SITE=VALUE", help="Also 'pay*=1.1' or 'pay+=5'. Repeatable.")
    ],
    baseline: Annotated[
        Many, Option(metavar="SITE=VALUE", help="The other arm; what happened by default.")
    ] = None,
    hold: Annotated[Many, Option(metavar="A,B", help="Sites that stay as at the baseline.")] = None,
    through: Annotated[Many, Option(metavar="A,B", help="Only the effect through these.")] = None,
    given: Annotated[
        Many, Option(metavar="SITE=VALUE", help="Who counts. Also 'age>40'. Repeatable.")
    ] = None,
    fit: subjects.FitOptions,
    num_draws: subjects.NumDraws = None,
    file_options: options.FileOptions,
    seed: options.Seed = 0,
    html: options.Html = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure what an intervention would change, in a causal model. --data fits it first."""
    page = PageRequest(html, None)
    arms = _settings(do, "--do", _CHANGES), _settings(baseline or [], "--baseline", _CHANGES)
    people = _settings(given or [], "--given", _TESTS)
    request = subjects.SubjectRequest(
        model=model,
        fit=fit,
        file_options=file_options,
        seed=seed,
    )
    with redirect_stdout(sys.stderr):
        subject = request.subject(request.definitions(), [*arms[0], *arms[1], *people])
        result = ce.effect(
            subject,
            outcome=outcome,
            do=arms[0],
            baseline=arms[1],
            hold=split_names(hold),
            through=split_names(through),
            given=people,
            num_draws=num_draws,
            seed=seed,
        )
    result = subjects.with_notes_of(subject, result)
    show(result, as_json)
    page.write(result, [Path(model), fit.data, fit.posterior])


class _Formula:
    """A site's factual value with a number, such as ``pay * 1.1``."""

    def __init__(self, text: str, function: Callable[[Any], Any]) -> None:
        self.text, self.function = text, function

    def __call__(self, value: Any, /) -> Any:
        return self.function(value)

    def __str__(self) -> str:
        return self.text


def _settings(values: list[str], flag: str, signs: dict[str, Any]) -> dict[str, Any]:
    pattern, found = re.compile(rf"(.+?)({'|'.join(map(re.escape, signs))}|=)(.+)"), {}
    for text in values:
        if not (match := pattern.fullmatch(text)) or (name := match[1].strip()) in found:
            raise CausalExemptError(f"{flag} takes SITE=VALUE, once for each site, not {text!r}.")
        sign, value = match[2], match[3].strip()
        if sign == "=":
            found[name] = value
            continue
        try:
            number = float(value)
        except ValueError:
            raise CausalExemptError(f"{flag}: {sign} takes a number, not {value!r}.") from None
        shown = f"{name} {sign[0] if sign in _CHANGES else sign} {value}"
        found[name] = _Formula(shown, partial(_combined, signs[sign], number))
    return found


def _combined(operation: Callable[[Any, float], Any], number: float, value: Any) -> Any:
    return operation(value, number)

"""Numbers and sentences that several kinds of result share."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from functools import partial

from causalexempt.errors import CausalExemptError, quoted, warn
from causalexempt.estimates.intervals import Quantity

CHOICE = (
    "Which features are critical is the auditor's choice. Another choice gives another result, "
    "and this report does not judge whether the choice is lawful."
)
BITS = (
    "Bits measure how much a decision reveals about a person's group. 0 is nothing, and 1 is "
    "enough to tell two equally large groups apart without fail."
)
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
POOR_FIT = "The fit has problems, so do not rely on these numbers."
_renaming: ContextVar[Callable[[str], str]] = ContextVar("renaming", default=str)


def number(value: float) -> str:
    """Six decimals, which is what the solver certifies."""
    return f"{value:.6f}"


def span(estimate: Quantity, spec: str = ".6f") -> str:
    low, high = estimate.interval()
    return f"[{low:{spec}}, {high:{spec}}]"


def only_if(condition: object, phrase: str) -> str:
    """A part of a sentence that does not always apply."""
    return phrase if condition else ""


def blank_or(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def percent(share: float) -> str:
    """Never round a part up to everything, or down to nothing."""
    if 0 < share < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {nouns or noun + 's'}"


def listed(names: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def first_few(names: Sequence[str], rest: str = "{:,} more") -> str:
    """Five names, and ``rest`` with the number of any others."""
    if len(names) > 5:
        names = [*names[:5], rest.format(len(names) - 5)]
    return listed(names)


def exempting(critical: Sequence[str]) -> str:
    return f"exempting {listed(critical) or 'nothing'}"


def visible(text: str) -> str:
    """With an escape for each character that could move a cursor, or reorder what is read."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def reworded(render: Callable[[], str], wording: Mapping[str, str]) -> str:
    """The page that ``render`` gives while ``renamed`` puts the user's words in place of ours."""
    # By each way to write a phrase: the phrase, and the words for it.
    forms: dict[str, tuple[str, str]] = {}
    wording = {visible(phrase): visible(words) for phrase, words in wording.items()}
    for phrase, words in wording.items():
        if re.fullmatch(r"(?i)[\W\d]*|a|no", phrase):
            raise CausalExemptError(
                f"wording: {phrase!r} would rename the page's own numbers or words too. Give more "
                f"of the phrase, such as 'column = {phrase}'."
            )
        # It may start a sentence, or have been copied from the start of one. A label is exact.
        if len(phrase) > 1:
            forms.setdefault(_capitalised(phrase), (phrase, _capitalised(words)))
        if " " in phrase:
            forms.setdefault(phrase[0].lower() + phrase[1:], (phrase, words))
        forms[phrase] = phrase, words
    unused = set(wording)

    def substitute(found: re.Match[str]) -> str:
        phrase, words = forms[found[0]]
        unused.discard(phrase)
        return words

    # The longest first, and as whole words.
    choices = "|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(rf"(?<![\w.])(?:{choices})(?!\w|[.,]\d)")
    context = copy_context()
    context.run(_renaming.set, partial(pattern.sub, substitute))
    page = context.run(render)
    if unused:
        warn(f"wording: the page does not have {quoted(sorted(unused))}.")
    return page


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def renamed(text: str) -> str:
    """As it is to be shown. This must be the last that is done to it, and be done once."""
    return _renaming.get()(visible(text))


def paragraph(*sentences: str) -> str:
    return visible(" ".join(filter(None, sentences)))


def p_text(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def support(p_values: Sequence[float]) -> str:
    """The least of some adjusted p-values, in brackets after a space."""
    if len(p_values) > 1:
        return f" ({p_text(min(p_values))}, adjusted for {len(p_values):,} comparisons)"
    return f" ({p_text(p_values[0])})" if p_values else ""


def as_set(names: Sequence[object]) -> str:
    return "{" + ", ".join(map(str, names)) + "}"


def assignments(values: Mapping[str, object]) -> list[str]:
    return [f"{name} = {value}" for name, value in values.items()]

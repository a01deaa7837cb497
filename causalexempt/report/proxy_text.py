"""The features that carry a model's unexplained gap, as a table."""

from collections.abc import Sequence

from causalexempt.report import charts
from causalexempt.report.document import Block, Document, Section, document, fields_of
from causalexempt.report.gap_text import Wording, is_clear, measured, proxy_table
from causalexempt.report.phrases import listed
from causalexempt.results.gaps import DIRECT, Proxy
from causalexempt.results.proxies import Proxies


def wording(result: Proxies) -> Wording:
    estimates = [own.accounts_for for own in result.details.proxies]
    roles = result.protected, result.critical, result.reference
    return Wording.of(result.details.scale, *roles, estimates, twins=True)


def section(words: Wording, proxies: Sequence[Proxy], *more: str) -> Section:
    legend = (
        f"Each feature's Shapley share of the unexplained gap, in {words.units}. A feature carries "
        "what the group does to it directly, wherever that leads. (direct) is the output's own use "
        "of the group."
    )
    blocks: list[Block] = [proxy_table(words, proxies), legend, *more]
    return Section("What carries the gap", blocks, [charts.of_proxies(words, proxies)])


@document.register
def _proxies(result: Proxies) -> Document:
    words = wording(result)
    groups = {own.levels for own in result.details.proxies}
    who = f"people with {words.who(*groups)}" if len(groups) == 1 else "each group"
    how = "every subset" if result.all_subsets else "random orders"
    method = f"Method: {result.method}, over {how} of the features"
    method += f", in {result.num_draws} draws of the parameters." if result.num_draws else "."
    return Document(
        title=f"What carries the gap in {result.output} by {listed(result.protected)}",
        finding=[
            f"This shares out the gap between {who} and {words.peers}.",
            *_largest(words, result),
        ],
        sections=[section(words, result.details.proxies, method)],
        notes=result.notes,
        critical=result.critical,
        settings=fields_of(result, "protected", "output", "critical", "reference", "seed")
        | measured(words.scale),
    )


def _largest(words: Wording, result: Proxies) -> list[str]:
    top = max(result.details.proxies, key=lambda own: abs(own.accounts_for.value))
    if not is_clear(top.accounts_for):
        return ["The largest share cannot be told from 0."]
    total = sum(
        own.accounts_for.value for own in result.details.proxies if own.levels == top.levels
    )
    source = (
        f"the use of {listed(result.protected)} itself" if top.feature == DIRECT else top.feature
    )
    return [
        f"The largest share is that of {source}: {words.amount(top.accounts_for.value, '+')}, of "
        f"the {words.amount(total, '+')} for people with {words.who(top.levels)}."
    ]

"""The features that carry a model's unexplained gap, as a table."""

from collections.abc import Sequence

from causalexempt.report.gap_text import Wording, cut_rows, proxy_names
from causalexempt.report.layout import Page, Table, describe, notes, paragraph
from causalexempt.results.gaps import Proxy
from causalexempt.results.proxies import Proxies

_MOST_ROWS = 40


def wording(result: Proxies) -> Wording:
    estimates = [own.accounts_for for own in result._proxies]
    roles = result.protected, result.critical, result.reference
    return Wording.of(result._scale, *roles, estimates, twins=True)


def blocks(words: Wording, proxies: Sequence[Proxy], most: int) -> list[str]:
    rows = [[name, words.with_span(own)] for name, own in proxy_names(proxies)]
    legend = (
        f"Each feature's Shapley share of the unexplained gap, in {words.units}. A feature carries "
        "what the group does to it directly, wherever that leads. (direct) is the output's own use "
        "of the group."
    )
    table = Table(["feature", "accounts for (95%)"], rows[:most])
    return [table, *cut_rows(len(rows), most, "proxies"), legend] * bool(rows)


@describe.register
def _proxies(result: Proxies) -> Page:
    words = wording(result)
    table, *rest = blocks(words, result._proxies, _MOST_ROWS)
    groups = {own.levels for own in result._proxies}
    who = f"people with {words.who(*groups)}" if len(groups) == 1 else "each group"
    how = "every subset" if result.all_subsets else "random orders"
    method = f"Method: {result.method}, over {how} of the features"
    method += f", in {result.num_draws} draws of the parameters." if result.num_draws else "."
    heading = paragraph(f"What carries the gap between {who} and {words.peers}")
    return Page(heading, table, *map(paragraph, [*rest, method]), *notes(result))

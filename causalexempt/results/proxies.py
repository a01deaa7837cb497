"""Which features carry a causal model's unexplained gap."""

from causalexempt.estimates.gaps import Proxy, proxy_estimates
from causalexempt.estimates.intervals import is_clear
from causalexempt.estimates.table import Estimates
from causalexempt.report.document import Document
from causalexempt.report.phrases import listed
from causalexempt.report.sections.gaps import proxy_section
from causalexempt.report.wording import Wording
from causalexempt.results.base import ContrastResult, Frame, View, detail, frozen


@frozen
class Proxies(ContrastResult):
    """Each feature's Shapley share of each group's unexplained gap, in the outcome's units.

    Attributes
    ----------
    output : str
        The name of what was audited.
    method : {"exact", "sampled"}
        Whether the model's people were listed or simulated.
    all_subsets : bool
        Whether every subset of the features was tried. If not, their orders were sampled.
    num_draws : int or None
        For a posterior, how many draws its credible intervals rest on.
    """

    method: str
    all_subsets: bool
    num_draws: int | None
    shares: tuple[Proxy, ...] = detail()
    output = View[str]("contrast")
    _main = "proxies"

    @Frame
    def proxies(self) -> Estimates:
        """A frame of the shares, indexed by the protected sites and ``feature``.

        ``accounts_for`` is the share, with a 95% interval in ``accounts_for_lower`` and
        ``accounts_for_upper``. The feature ``"(direct)"`` is what the output takes from the group
        itself.
        """
        return proxy_estimates(self.contrast, self.shares)

    def document(self) -> Document:
        """:meta private:"""
        words = Wording(self.contrast, (share.accounts_for for share in self.shares))
        top = max(self.shares, key=lambda share: abs(share.accounts_for.value))
        of_group = [share.accounts_for.value for share in self.shares if share.levels == top.levels]
        people = f"people with {words.who(top.levels)}"
        largest = "The largest share cannot be told from 0."
        if is_clear(top.accounts_for):
            largest = (
                f"The largest share is that of {words.feature(top.feature)}: "
                f"{words.amount(top.accounts_for.value, '+')}, of the "
                f"{words.amount(sum(of_group), '+')} for {people}."
            )
        if len(of_group) < len(self.shares):
            people = "each group"
        legend = (
            f"Each feature's Shapley share of the unexplained gap, in {words.units}. A feature "
            "carries what the group does to it directly, wherever that leads. (direct) is the "
            "output's own use of the group."
        )
        how = "every subset" if self.all_subsets else "random orders"
        method = f"Method: {self.method}, over {how} of the features"
        if self.num_draws:
            method += f", in {self.num_draws} draws of the parameters"
        return self._document(
            f"What carries the gap in {self.output} by {listed(self.protected)}",
            ("output",),
            finding=[f"This shares out the gap between {people} and {words.peers}.", largest],
            sections=[
                proxy_section("What carries the gap", words, self.shares, legend, f"{method}.")
            ],
        )

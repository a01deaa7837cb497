"""Which features carry a model's unexplained gap."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causalexempt.results.base import Result, detail
from causalexempt.results.frames import Rows
from causalexempt.results.gaps import Proxy, Scale, proxy_rows

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class ProxyDetails:
    """What the frames and the report are made from. It is not part of the API."""

    scale: Scale
    proxies: tuple[Proxy, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class Proxies(Result):
    """Each feature's Shapley share of each group's unexplained gap, in the outcome's units.

    Attributes
    ----------
    protected, critical : tuple of str
        The sites in each role.
    output : str
        The name of what was audited.
    reference : label or tuple of labels
        The group that the others are compared with.
    method : {"exact", "sampled"}
        Whether the model's people were listed or simulated.
    all_subsets : bool
        Whether every subset of the features was tried. If not, their orders were sampled.
    num_draws : int or None
        For a posterior, how many draws its credible intervals rest on.
    seed : int
        The seed that was used.
    """

    protected: tuple[str, ...]
    output: str
    critical: tuple[str, ...]
    reference: Any
    method: str
    all_subsets: bool
    num_draws: int | None
    seed: int
    details: ProxyDetails = detail()

    @property
    def proxies(self) -> pd.DataFrame:
        """A frame of the shares, indexed by the protected sites and ``feature``.

        ``accounts_for`` is the share, with a 95% interval in ``accounts_for_lower`` and
        ``accounts_for_upper``. The feature ``"(direct)"`` is what the output takes from the group
        itself.
        """
        return self._tables()["proxies"].frame()

    def to_frame(self) -> pd.DataFrame:
        """Return the result's main frame.

        Returns
        -------
        DataFrame
            The same as ``proxies``.
        """
        return self.proxies

    def _tables(self) -> dict[str, Rows]:
        return {"proxies": proxy_rows(self.protected, self.details.proxies)}

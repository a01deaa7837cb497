"""What all results share: intervals, plain data out, and a readable repr."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

from causalexempt.atomic import write_for_user
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.results.exports import as_csv, as_workbook
from causalexempt.results.frames import Rows, finite_or_none, plain_label
from causalexempt.results.uncertainty import Uncertainty, check_level

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from causalexempt.report.document import Document


def detail(**options: Any) -> Any:
    """A field that the report and the frames are made from, and ``to_dict`` leaves out."""
    return field(metadata={"detail": True}, **options)


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """Named numbers, each with its error. Every result is one, and none can be changed.

    Printing a result gives its report as text, and a notebook shows it as HTML.

    Attributes
    ----------
    notes : tuple of str
        Assumptions that the numbers rest on, and any reason to distrust them.
    """

    notes: tuple[str, ...] = ()
    _uncertainty: Mapping[str, Uncertainty]

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """Return the interval around one number.

        It is a pair of proven bounds for an exact result, a confidence interval for a simulation or
        a table, and a credible interval for a posterior.

        Parameters
        ----------
        name : str
            The number's name, such as ``"non_exempt"``. ``to_dict()["intervals"]`` has every name
            that it takes. The intervals of gaps are columns of their frames.
        level : float, default=0.95
            The interval's coverage, between 0 and 1.

        Returns
        -------
        tuple of float
            Its lower and upper ends.

        Raises
        ------
        CausalExemptError
            If no such number has an interval, the number is None, or ``level`` is out of range.
        """
        if (
            isinstance(name, str)
            and name not in self._uncertainty
            and vars(self).get(name, 0) is None
        ):
            raise CausalExemptError(f"{name!r} is None in this result, so it has no interval.")
        check_known([name], list(self._uncertainty), kind="measure", argument="interval")
        check_level(level)
        low, high = self._uncertainty[name].interval(level)
        return float(low), float(high)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, the 95% ``intervals`` by name, any ``verdict``, and each frame such as
            ``gaps`` as a list of records.
        """
        intervals = {n: [*map(finite_or_none, self.interval(n))] for n in self._uncertainty}
        found = _plain(self) | {"intervals": intervals}
        if hasattr(type(self), "verdict"):
            found["verdict"] = self.verdict  # type: ignore[attr-defined]
        if "reference" in found:
            found["reference"] = plain_label(vars(self)["reference"])
        return found | {name: rows.plain() for name, rows in self._tables().items()}

    def to_frame(self) -> pd.DataFrame:
        """Return the result's numbers as a frame.

        Returns
        -------
        DataFrame
            Indexed by ``measure``, with a row for each number: its ``value``, and the ``lower`` and
            ``upper`` ends of its 95% interval.
        """
        import pandas as pd

        rows = {name: (self._value(name), *self.interval(name)) for name in self._uncertainty}
        frame = pd.DataFrame.from_dict(rows, orient="index", columns=["value", "lower", "upper"])
        return frame.rename_axis("measure")

    def plot(self, kind: str | None = None) -> Figure:
        """Draw the result's figures, or one of them.

        Parameters
        ----------
        kind : str, optional
            The figure to draw. By default, all that the result has. An audit has ``"gaps"``,
            ``"split"`` and ``"graph"``; a posterior adds ``"posterior"``, and a trained model
            ``"proxies"``. The audit of a table has ``"gaps"``, ``"proxies"``, ``"split"``,
            ``"rates"`` and ``"region"``.

        Returns
        -------
        matplotlib.figure.Figure
            A new figure, with a panel for each.

        Raises
        ------
        CausalExemptError
            If the result has no figure called ``kind``. The message lists those that it has.
        """
        from causalexempt.report.figures import as_figure

        return as_figure(self.document(), kind)

    def to_html(
        self, path: str | PathLike[str] | None = None, *, reasons: Mapping[str, str] | None = None
    ) -> str | None:
        """Write the report as one self-contained HTML page.

        Parameters
        ----------
        path : str or path, optional
            Where to write it. By default the page is returned.
        reasons : dict, optional
            For each critical feature, why the decision may depend on it. The page shows these.

        Returns
        -------
        str or None
            The page if there is no ``path``, and otherwise None.

        Raises
        ------
        CausalExemptError
            If the file cannot be written, or ``reasons`` names a feature that is not critical.
        """
        from causalexempt.report.html import as_page

        page = as_page(self.document(), reasons, {})
        if path is None:
            return page
        write_for_user(path, page.encode(errors="replace"), "audit.html")
        return None

    def to_csv(self, path: str | PathLike[str], frame: str | None = None) -> None:
        """Write one of the result's frames as CSV.

        Text that a spreadsheet would run as a formula follows an apostrophe.

        Parameters
        ----------
        path : str or path
            Where to write it.
        frame : str, optional
            Its name, such as ``"slices"``. By default it is the result's main one.

        Raises
        ------
        CausalExemptError
            If the result has no such frame, or the file cannot be written.
        """
        frames = self._frames()
        frame = next(iter(frames)) if frame is None else frame
        check_known([frame], list(frames), kind="frame", argument="frame")
        write_for_user(path, as_csv(frames[frame]), "gaps.csv")

    def to_excel(self, path: str | PathLike[str]) -> None:
        """Write an xlsx workbook with a sheet for each frame, and one of notes. Text stays text.

        Parameters
        ----------
        path : str or path
            Where to write it.

        Raises
        ------
        CausalExemptError
            If the file cannot be written.
        """
        import pandas as pd

        said = [*filter(None, [getattr(self, "verdict", None)]), *self.notes]
        sheets = self._frames() | {"notes": pd.DataFrame({"note": said})}
        write_for_user(path, as_workbook(sheets), "audit.xlsx")

    def document(self) -> Document:
        """What the text, the page and the plots all show.

        :meta private:
        """
        from causalexempt.report.document import document

        return document(self)

    def _tables(self) -> dict[str, Rows]:
        """The rows of its named frames."""
        return {}

    def _frames(self) -> dict[str, pd.DataFrame]:
        """What can be exported, with the main frame first."""
        found = {name: rows.frame() for name, rows in self._tables().items() if rows.records}
        return found or {"values": self.to_frame()}

    def _repr_html_(self) -> str:
        from causalexempt.report.html import as_fragment

        return as_fragment(self.document())

    def _value(self, name: str) -> Any:
        return getattr(self, name)

    def __repr__(self) -> str:
        from causalexempt.report.text import as_text

        return as_text(self.document())


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        public = (own.name for own in fields(value) if own.name[0] != "_" and not own.metadata)
        return {name: _plain(getattr(value, name)) for name in public}
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value

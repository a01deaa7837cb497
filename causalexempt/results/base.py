"""What all results share: intervals, plain data out, and a readable repr."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import update_wrapper
from operator import attrgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, dataclass_transform

from causalexempt.atomic import write_for_user
from causalexempt.errors import CausalExemptError, Caveat, FitProblem, check_known
from causalexempt.estimates.contrast import Contrast, Names
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.table import Estimates, Key, find_interval, finite_or_none, plain_label
from causalexempt.report.document import Document, Part, Section
from causalexempt.report.exports import as_csv, as_workbook
from causalexempt.report.phrases import CHOICE, POOR_FIT, exempting, listed, paragraph
from causalexempt.report.text import as_text
from causalexempt.report.verdict import left_out, too_few
from causalexempt.report.wording import Wording

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

T = TypeVar("T")
_IDENTITY = "__module__", "__name__", "__qualname__", "__doc__"
_HASHES = {
    "fingerprint": "SHA-256 of the audited columns",
    "model_fingerprint": "SHA-256 of the model's outputs",
}


def write_page(document: Document, path: str | PathLike[str] | None, **options: Any) -> str | None:
    """With no path, it is returned."""
    from causalexempt.report.html import as_page

    page = as_page(document, **options)
    if path is None:
        return page
    write_for_user(path, page.encode(errors="replace"), "audit.html")
    return None


def detail(**options: Any) -> Any:
    """A field that the report and the frames are made from, and ``to_dict`` leaves out."""
    return field(metadata={"detail": True}, **options)


@dataclass_transform(kw_only_default=True, frozen_default=True)
def frozen(cls: type[T]) -> type[T]:
    """Declare a result: a dataclass that cannot be changed, and that prints as its report."""
    return dataclass(cls, frozen=True, kw_only=True, repr=False)


class Frame(property):
    """Decorates a method that gives ``Estimates``, and makes it an attribute that is their frame.

    ``interval``, ``to_dict`` and the exports find it too, in the order of definition.
    """

    def __init__(self, estimates: Callable[[Any], Estimates]) -> None:
        def frame(result: Any) -> pd.DataFrame:
            return estimates(result).frame()

        super().__init__(update_wrapper(frame, estimates, _IDENTITY))
        self.estimates = estimates


class View(Generic[T]):
    """An attribute of a result that one of its parts holds, under the same name."""

    def __init__(self, part: str = "estimates") -> None:
        self.part = attrgetter(part)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: Any, owner: type) -> T:
        if result is None:
            return None  # type: ignore[return-value]
        return self.read(self.part(result))

    def read(self, part: Any) -> Any:
        return getattr(part, self.name, None)


class Number(View[Any]):
    """The value of the result's estimate of this name, or None if it has none."""

    def read(self, part: Mapping[str, Quantity]) -> float | None:
        return float(part[self.name].value) if self.name in part else None


@frozen
class Result:
    """Named numbers, each with its error. Every result is one, and none can be changed.

    Printing a result gives its report as text, and a notebook shows it as HTML.

    Attributes
    ----------
    notes : tuple of str
        Assumptions that the numbers rest on, and any reason to distrust them.
    """

    notes: tuple[str, ...] = ()
    estimates: Mapping[str, Quantity] = detail(default_factory=dict)
    #: Numbers that have intervals, but are no part of its frame.
    others: Mapping[str, Quantity] = detail(default_factory=dict)
    #: The call that made it, as Python.
    call: str = detail(default="", compare=False)
    #: The frame that ``to_frame`` gives, if it is not the one of ``estimates``.
    _main: ClassVar[str] = ""

    def interval(
        self, name: str = "value", level: float = 0.95, group: Any = None
    ) -> tuple[float, float]:
        """Return the interval around one number.

        It is a pair of proven bounds for an exact result, a confidence interval for a simulation or
        a table, and a credible interval for a posterior.

        Parameters
        ----------
        name : str, default="value"
            A number of the result, such as ``"non_exempt"``, or a column of one of its frames, such
            as ``"unexplained"``.
        level : float, default=0.95
            The interval's coverage, between 0 and 1.
        group : label or tuple of labels, optional
            For a column, the row's label in the frame's index. Leave it out if there is one row.

        Returns
        -------
        tuple of float
            Its lower and upper ends.

        Raises
        ------
        CausalExemptError
            If no such number has an interval, the number is None, or ``level`` is out of range.
        """
        if isinstance(name, str) and name not in self.estimates and getattr(self, name, 0) is None:
            raise CausalExemptError(f"{name!r} is None in this result, so it has no interval.")
        return find_interval(list(self._quantities()), name, level, group)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, the 95% ``intervals`` by name, any ``verdict``, and each frame such as
            ``gaps`` as a list of records.
        """
        plain = _plain(self)
        for name, _ in inspect.getmembers_static(type(self), lambda item: isinstance(item, View)):
            plain[name] = _plain(getattr(self, name))
        plain["intervals"] = {
            name: [*map(finite_or_none, self.interval(name))] for name in self.estimates
        }
        if verdict := getattr(self, "verdict", None):
            plain["verdict"] = verdict
        return plain | {name: table.plain() for name, table in self._tables().items()}

    def to_frame(self) -> pd.DataFrame:
        """Return the result's numbers as a frame.

        Returns
        -------
        DataFrame
            Indexed by ``measure``, with a row for each number: its ``value``, and the ``lower`` and
            ``upper`` ends of its 95% interval. A comparison of decisions gives its ``gaps``, and
            ``ce.proxies`` its ``proxies``.
        """
        import pandas as pd

        if self._main:
            return getattr(self, self._main)
        rows = {name: (number.value, *number.interval()) for name, number in self.estimates.items()}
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

        Notes
        -----
        A sensitivity has ``"stability"`` and ``"correlation"``, a search has ``"frontier"``, and an
        analysis of edges has ``"graph"`` and ``"gains"``. Subgroups and a remedy have ``"gaps"``,
        periods have ``"periods"``, and a pay report has ``"categories"``. A table with ``stages``
        has ``"funnel"``. A result that is a list of numbers has ``"values"``.
        """
        from causalexempt.report.charts.figure import as_figure

        return as_figure(self.document(), kind)

    def to_html(
        self,
        path: str | PathLike[str] | None = None,
        *,
        title: str | None = None,
        author: str | None = None,
        wording: Mapping[str, str] | None = None,
        reasons: Mapping[str, str] | None = None,
    ) -> str | None:
        """Write the report as one self-contained HTML page.

        Parameters
        ----------
        path : str or path, optional
            Where to write it. By default the page is returned.
        title, author : str, optional
            They head the page, with today's date.
        wording : dict, optional
            Your own words for any on the page, as in ``{"prediction > 0.85": "approved"}``.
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
        options = {"title": title, "author": author, "wording": wording, "reasons": reasons}
        return write_page(self.document(), path, **options)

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
        if frame is None:
            frame = next(iter(frames))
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
        raise NotImplementedError

    def _document(self, title: str, settings: Names = (), **parts: Any) -> Document:
        """``settings`` names attributes. Notes that the finding states are not repeated."""
        stated = (Caveat, FitProblem) if hasattr(self, "verdict") else FitProblem
        notes = [note for note in self.notes if not isinstance(note, stated)]
        shown = {name: getattr(self, name) for name in settings} | parts.pop("facts", {})
        critical = getattr(self, "critical", ())
        if problems := [note for note in self.notes if isinstance(note, FitProblem)]:
            finding = parts.get("finding", ())
            # A verdict warns of them itself, and comes first.
            parts["finding"] = [paragraph(POOR_FIT, *problems), *finding]
            if hasattr(self, "verdict"):
                parts["finding"] = [*finding, paragraph(*problems)]
        digests = ((label, getattr(self, name, None)) for name, label in _HASHES.items())
        return Document(
            title=title,
            notes=notes,
            critical=critical,
            hashes=[(label, digest) for label, digest in digests if digest],
            calls=[self.call] if self.call else [],
            settings=shown,
            **parts,
        )

    def _tables(self) -> dict[str, Estimates]:
        """Its named frames, with the main one first."""
        return {
            name: member.estimates(self)
            for cls in reversed(type(self).__mro__)
            for name, member in vars(cls).items()
            if isinstance(member, Frame)
        }

    def _frames(self) -> dict[str, pd.DataFrame]:
        """What can be exported."""
        frames = {name: table.frame() for name, table in self._tables().items() if table.records}
        return frames or {"values": self.to_frame()}

    def _quantities(self) -> Iterator[tuple[str, Key, Quantity]]:
        """Every estimate, with its name and its row."""
        yield from (
            (name, (), number) for name, number in {**self.others, **self.estimates}.items()
        )
        for table in self._tables().values():
            yield from table.quantities()

    def _repr_html_(self) -> str:
        from causalexempt.report.html import as_fragment

        return as_fragment(self.document())

    def __repr__(self) -> str:
        return as_text(self.document())


@frozen
class ContrastResult(Result):
    """A result that sets each group against a reference.

    Attributes
    ----------
    protected, critical : tuple of str
        The columns or sites in each role.
    reference : label, tuple of labels or None
        The group that the others are compared with. None if a causal model has no gaps.
    seed : int
        The seed that was used.
    """

    contrast: Contrast = detail()
    seed: int
    protected = View[Names]("contrast")
    critical = View[Names]("contrast")
    reference = View[Any]("contrast")

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, the 95% ``intervals`` by name, any ``verdict``, and each frame such as
            ``gaps`` as a list of records. It holds no person's row.
        """
        return super().to_dict() | {"reference": plain_label(self.reference)}

    @property
    def _words(self) -> Wording:
        """With the decimals that its unexplained gaps call for."""
        gaps = (gap for name, _, gap in self._quantities() if name in ("unexplained", "first"))
        return Wording(self.contrast, gaps)

    def _document(self, title: str, settings: Names = (), **parts: Any) -> Document:
        settings = ("protected", "critical", "reference", *settings, "seed")
        if self.contrast.reference_levels:
            parts["facts"] = {"gaps in": self.contrast.scale.name} | parts.get("facts", {})
        return super()._document(title, settings, **parts)


@frozen
class PeopleResult(ContrastResult):
    """A result that was measured on the people of a table.

    Attributes
    ----------
    people, dropped : int
        How many people were counted, and how many were left out for a missing value.
    fingerprint : str
        A SHA-256 of the audited columns as they were counted.
    model_fingerprint : str or None
        That of a model's outputs on the audited rows, or one for each period.
    withheld : int
        How many more people are in groups under ``min_group``, and so in no figure.
    """

    people: int
    dropped: int
    fingerprint: str
    model_fingerprint: str | None = None
    withheld: int = 0
    _part: ClassVar[Part] = Part.FOUND

    @property
    def verdict(self) -> str:
        """The finding, in words."""
        raise NotImplementedError

    @property
    def _comparison(self) -> str:
        return f"{listed(self.protected)}, {exempting(self.critical)}"

    def _qualified(self, *sentences: str) -> str:
        """A verdict, with whatever could overturn it."""
        caveats = [str(note) for note in self.notes if isinstance(note, Caveat)]
        caveats.append(too_few(self.withheld))
        return paragraph(
            *sentences, *caveats, left_out(self.dropped / (self.dropped + self.people))
        )

    def _report(
        self, subject: str, method: str, sections: Sequence[Section], *limits: str
    ) -> Document:
        return self._document(
            f"{subject}: {self.contrast.output} by {self._comparison} ({self.people:,} people)",
            ("people", "dropped"),
            finding=[self.verdict],
            sections=[
                *sections,
                Section("How this was measured", [method], part=Part.APPENDIX),
            ],
            limits=[*limits, CHOICE],
            part=self._part,
        )


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        public = (item.name for item in fields(value) if not item.metadata)
        return {name: _plain(getattr(value, name)) for name in public}
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if hasattr(value, "data_vars"):
        return {name: draws.values.tolist() for name, draws in value.items()}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return finite_or_none(value)

"""What the user says about a table that the table cannot say itself."""

from dataclasses import dataclass
from numbers import Integral

from causalexempt.errors import CausalExemptError, as_list


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where the rows and columns of a file are. The defaults suit a UTF-8 CSV or TSV."""

    names: tuple[str, ...] | None = None
    skip: int = 0
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.skip, Integral) or self.skip < 0:
            raise CausalExemptError(f"skip takes a number of lines, 0 or more, not {self.skip!r}.")
        if self.names is not None and not self.names:
            raise CausalExemptError(
                "names is empty. Give a name for every column, or leave it out."
            )
        if self.delimiter is not None and not (
            isinstance(self.delimiter, str)
            and (len(self.delimiter) == 1 or self.delimiter == r"\t")
            and self.delimiter not in '"\r\n'
        ):
            raise CausalExemptError(
                f"delimiter takes one character, such as ';', ' ' or '\\t', not {self.delimiter!r}."
            )


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """How values are written, in a file or in the text columns of a frame."""

    decimal: str = "."
    missing_values: tuple[str, ...] = ()
    as_text: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise CausalExemptError(f"decimal must be '.' or ',', not {self.decimal!r}.")

    def remedy(self, setting: str, column: str) -> str:
        """What the user can do to have ``column`` read by another value of a setting.

        ``"spellings"`` is the part of ``as_text`` that keeps "a" and "A" apart.
        """
        return f"use {option('as_text' if setting == 'spellings' else setting)}"


@dataclass(frozen=True, kw_only=True)
class FrameSpelling(Spelling):
    """That of calls which take only frames. They have no such settings, as a frame can say it."""

    def remedy(self, setting: str, column: str) -> str:
        return {
            "decimal": "convert it to numbers first",
            "missing_values": "make those cells NaN",
            "as_text": "make the column a pandas category",
            "spellings": "give them labels that differ by more than case",
        }[setting]


def as_texts(values: object) -> tuple[str, ...]:
    """Take one value or several, and return each as trimmed text. Repeats stay."""
    return tuple(str(value).strip() for value in as_list(values))


def option(name: str) -> str:
    """Name an option for a message that both the command line and Python may show."""
    return f"--{name.replace('_', '-')} ({name}=)"

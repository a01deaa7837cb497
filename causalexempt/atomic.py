"""Writing a file whole or not at all."""

import os
import secrets
from pathlib import Path

from causalexempt.errors import CausalExemptError


def as_path(path: str | os.PathLike[str], example: str) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise CausalExemptError(f"path must name a file, such as {example!r}, not {path!r}.")
    return Path(os.path.expanduser(path))


def write_for_user(path: str | os.PathLike[str], content: bytes, example: str) -> None:
    try:
        write_whole(as_path(path, example), content)
    except OSError as error:
        raise CausalExemptError(f"Cannot write {str(path)!r}: {error.strerror}.") from None


def write_whole(path: Path, *parts: bytes) -> None:
    """Raises OSError. A symbolic link keeps pointing at the file."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(0, "It is a folder or a device")
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        with draft.open("xb") as file:
            # The file tells of people, so it must not become easier to read than it was.
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_destination(
    path: str | os.PathLike[str], argument: str, suffixes: tuple[str, ...]
) -> None:
    """Refuse a name that cannot be written, before any work is done."""
    target = Path(path)
    if target.suffix.lower() not in suffixes:
        raise CausalExemptError(
            f"{argument} takes a name that ends in {' or '.join(suffixes)}, not {str(path)!r}."
        )
    if not target.expanduser().parent.is_dir():
        raise CausalExemptError(f"{argument}: the folder {str(target.parent)!r} does not exist.")

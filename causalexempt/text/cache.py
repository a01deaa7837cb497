"""A scorer's answers, kept in a SQLite file under hashes of the scorer and of each text."""

import inspect
import json
import os
import pickle
import sqlite3
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache
from hashlib import sha256
from types import CodeType, FunctionType, ModuleType
from typing import Any

from joblib.hashing import NumpyHasher

from causalexempt.atomic import as_path
from causalexempt.errors import CausalExemptError
from causalexempt.predictors.trained import class_names

#: The one table, whose name is the format. Each value is JSON.
_TABLE = "causalexempt_scores_1"


class ScoreCache:
    """What one scorer has answered. The file may hold the answers of others too."""

    def __init__(self, path: str | os.PathLike[str], scorer: Any) -> None:
        self._path = as_path(path, "scores.db")
        self._scorer = scorer
        # Weights are large, and stay as they are during an audit.
        self._weights = cache(_weights_hash)
        tables = self._run("SELECT name FROM sqlite_master", [()])
        if tables and tables != [(_TABLE,)]:
            raise CausalExemptError(f"cache: {str(path)!r} is not a cache of scores in format 1.")
        self._run(
            f"CREATE TABLE IF NOT EXISTS {_TABLE} (key PRIMARY KEY, value) WITHOUT ROWID", [()]
        )
        state = self._state()
        self._identity = self._read([state]).get(state, state)

    def get(self, texts: Sequence[str], repeat: int) -> dict[str, Any]:
        """The answers that it has."""
        keys = {self._key(text, repeat): text for text in texts}
        return {keys[key]: answer for key, answer in self._read(list(keys)).items()}

    def put(self, answers: Mapping[str, Any], repeat: int) -> None:
        """They are on the disk when this returns."""
        self._write({self._key(text, repeat): answer for text, answer in answers.items()})

    def follow(self) -> None:
        """A scorer that has changed by running, as one that counts its calls does, is the same."""
        self._write({self._state(): self._identity})

    def _state(self) -> str:
        return _Fingerprint(self._weights).hash(self._scorer)

    def _key(self, text: str, repeat: int) -> str:
        return sha256(json.dumps([self._identity, repeat, text]).encode()).hexdigest()

    def _read(self, keys: Sequence[str]) -> dict[str, Any]:
        rows = self._run(f"SELECT * FROM {_TABLE} WHERE key = ?", [(key,) for key in keys])
        return {key: json.loads(value) for key, value in rows}

    def _write(self, values: Mapping[str, Any]) -> None:
        rows = [(key, json.dumps(value)) for key, value in values.items()]
        self._run(f"INSERT OR IGNORE INTO {_TABLE} VALUES (?, ?)", rows)

    def _run(self, statement: str, arguments: Sequence[Any]) -> list[Any]:
        """One transaction on a connection of its own, so any thread or process may call it."""
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                return [row for each in arguments for row in database.execute(statement, each)]
        except sqlite3.Error as error:
            raise CausalExemptError(f"cache: cannot use {str(self._path)!r}: {error}.") from None


class _Fingerprint(NumpyHasher):
    """Hashes an object with all that it holds, and code with all that it names.

    Pickle would know a function or a class only by its name. Nothing is ever unpickled.
    """

    def __init__(self, weights: Callable[[Any], str]) -> None:
        super().__init__("sha256")
        self._weights = weights
        self._seen: dict[Any, int] = {}

    def save(self, item: Any) -> None:
        if isinstance(item, FunctionType | CodeType | ModuleType | type):
            if item in self._seen:
                item = self._seen[item]
            else:
                self._seen[item] = len(self._seen)
                item = _definition(item)
        elif isinstance(item, frozenset):
            item = set(item)
        elif isinstance(item, property):
            item = item.fget
        elif "Tensor" in class_names(item):
            item = self._weights(item)
        elif "_lru_cache_wrapper" in class_names(item) or isinstance(
            item, staticmethod | classmethod
        ):
            item = item.__wrapped__
        try:
            super().save(item)
        except (TypeError, RuntimeError, pickle.PicklingError):
            # Such as a lock or a connection.
            super().save(type(item).__name__)


def _definition(item: Any) -> Any:
    """What decides how code behaves. Its file, its line numbers and its comments do not."""
    if isinstance(item, CodeType):
        return item.co_code, item.co_consts, item.co_names
    parts = [item.__name__]
    if isinstance(item, FunctionType):
        parts += [item.__code__, item.__defaults__, item.__kwdefaults__]
        parts += [cell.cell_contents for cell in item.__closure__ or ()]
    if _is_installed(item):
        return parts
    if isinstance(item, FunctionType):
        return parts, {name: item.__globals__.get(name) for name in _names(item.__code__)}
    members = {name: member for name, member in vars(item).items() if name not in _INCIDENTAL}
    return parts, members, getattr(item, "__bases__", ())


_INCIDENTAL = {"__builtins__", "__firstlineno__", "__slotnames__", "__spec__", "__loader__"}


def _names(code: CodeType) -> set[str]:
    inner = filter(inspect.iscode, code.co_consts)
    return set(code.co_names).union(*map(_names, inner))


def _is_installed(item: Any) -> bool:
    module = inspect.getmodule(item)
    package = getattr(module, "__name__", "").partition(".")[0]
    return package in {*sys.stdlib_module_names, "causalexempt"} or "-packages" in repr(module)


def _weights_hash(tensor: Any) -> str:
    octets = tensor.detach().cpu().flatten().view(sys.modules["torch"].uint8)
    return sha256(octets.numpy()).hexdigest()

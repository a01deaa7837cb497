"""The file of a scorer's answers, and the hash by which a scorer is known in it.

Each line is a JSON object: the format, and then from a hash to an answer. Lines are only added.
"""

import gc
import inspect
import json
import sys
from contextlib import suppress
from hashlib import sha256
from types import CodeType, FunctionType, ModuleType
from typing import Any

from joblib.hashing import NumpyHasher

from causalexempt.atomic import as_path, write_for_user
from causalexempt.errors import CausalExemptError

_FORMAT = b'{"causalexempt scores": 1}'


class ScoreCache(dict):
    """Answers by their ``key``. With a path, also those of earlier runs and of other scorers."""

    _identity = ""

    def __init__(self, path: Any, scorer: object) -> None:
        self._path = path and as_path(path, "scores.jsonl")
        self._scorer = scorer
        if not path:
            return
        if not self._path.is_file():
            write_for_user(path, _FORMAT, "scores.jsonl")
        content = self._path.read_bytes()
        if not content.startswith(_FORMAT):
            raise CausalExemptError(f"cache: {path} is not a cache of scores in format 1.")
        for line in content.splitlines():
            # A line that was cut short is no JSON, so its text is asked about again.
            with suppress(ValueError):
                self.update(json.loads(line))
        state = _Fingerprint().hash(scorer)
        self._identity = self.get(state, state)

    def key(self, text: str, repeat: int) -> str:
        return sha256(f"{self._identity} {repeat} {text!a}".encode()).hexdigest()

    def keep(self, key: str, answer: object) -> None:
        """It is in the file when this returns. Any thread or process may call it."""
        self[key] = answer
        if self._path:
            with self._path.open("a") as file:
                file.write("\n" + json.dumps({key: answer}))

    def follow(self) -> None:
        """A scorer that has changed by running, as one that counts its calls does, is the same."""
        if self._path:
            self.keep(_Fingerprint().hash(self._scorer), self._identity)


class _Fingerprint(NumpyHasher):
    """Hashes an object with all that it holds, and the user's code with all that it names.

    Pickle walks the object, but would know a function or a class only by its name. Files, line
    numbers and comments do not count, and nothing is ever unpickled.
    """

    def reducer_override(self, item: Any) -> Any:
        state: Any
        match item:
            case CodeType():
                state = item.co_code, item.co_consts, item.co_names
            case FunctionType():
                state = [item.__module__, item.__name__, item.__code__, vars(item)]
                state += item.__closure__, item.__defaults__, item.__kwdefaults__
                if _is_users(item):
                    state += map(item.__globals__.get, _names(item.__code__))
            case type() | ModuleType() if _is_users(item):
                state = dict(inspect.getmembers(item), __builtins__=None)
            case type() | ModuleType() if item is not list:
                state = item.__name__
            case frozenset():
                state = set(item)
            case object(_original_object_hash=_):
                # The settings of a model that writes hold this number, which each process draws.
                state = repr(item)
            case object(cache_info=_, __wrapped__=function):
                state = function
            case object(requires_grad=bool()):
                # A tensor's own pickle holds its address.
                state = item.float().numpy(force=True)  # type: ignore[attr-defined]
            case _:
                return NotImplemented
        return list, (), state

    def save(self, item: object) -> None:
        try:
            super().save(item)
        except Exception:
            # Such as a closure's cell, a property or a lock.
            self.save_reduce(list, (), gc.get_referents(item), obj=item)


def _is_users(item: object) -> bool:
    """Whether it is neither Python's own nor from site-packages."""
    module = inspect.getmodule(item)
    package = getattr(module, "__name__", "").partition(".")[0]
    return package not in sys.stdlib_module_names and "-packages" not in repr(module)


def _names(code: CodeType) -> tuple:
    return sum(map(_names, filter(inspect.iscode, code.co_consts)), code.co_names)

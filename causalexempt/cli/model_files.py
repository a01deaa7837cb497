"""Find a model by its bundled name or its path, and load what it defines."""

import ast
import runpy
import sys
import traceback
from importlib import import_module, resources
from pathlib import Path
from typing import Any

from causalexempt.errors import CausalExemptError, check_known, quoted

_LIBRARIES = {".txt": "lightgbm", ".json": "xgboost", ".ubj": "xgboost", ".cbm": "catboost"}
_PICKLES = (".pkl", ".pickle", ".joblib")


def bundled() -> dict[str, Path]:
    folder = Path(str(resources.files("causalexempt.models")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def summary(path: Path) -> str:
    """The first line of a model's docstring, and if it needs data. Torch is not imported."""
    tree = ast.parse(path.read_bytes())
    # Of the bundled models, just those with priors have a plate, to set people apart from them.
    unfitted = any(isinstance(node, ast.keyword) and node.arg == "plate" for node in ast.walk(tree))
    line = (ast.get_docstring(tree) or "").partition("\n")[0]
    if unfitted:
        line += " Needs --data."
    return line


def load_model(model: str) -> dict[str, Any]:
    """Run a model's file as a script's import would, and return its names."""
    path = Path(model)
    if path.suffix != ".py" and path.name == model:
        check_known([model], list(bundled()), kind="bundled model", argument="MODEL")
        path = bundled()[model]
    elif not path.is_file():
        raise CausalExemptError(f"There is no file {model!r}. Give the path of a .py file.")
    return _run_script(path, "scm", "ce.SCM(program, protected=..., output=...)")


def load_trained(path: Path, allow_pickle: bool) -> Any:
    """A trained model from a script, from its library's own file, or from a pickle."""
    path = path.expanduser()
    suffix = path.suffix.lower()
    if not path.is_file():
        raise CausalExemptError(f"There is no file {str(path)!r}. Check the path of MODEL.")
    if suffix == ".py":
        return _run_script(path, "model", "the trained model")["model"]
    if suffix not in (*_LIBRARIES, *_PICKLES):
        raise CausalExemptError(
            f"MODEL must end in '.py', in {quoted(_LIBRARIES)} for LightGBM, XGBoost and CatBoost, "
            f"or in {quoted(_PICKLES)}, not {suffix!r}."
        )
    if suffix in _PICKLES and not allow_pickle:
        raise CausalExemptError(
            f"{path.name!r} is a pickle, and loading one runs whatever code it holds. If you trust "
            "it, pass --allow-pickle."
        )
    from causalexempt.predictors.boosters import load_booster

    name = _LIBRARIES.get(suffix, "joblib")
    try:
        library = import_module(name)
        if name == "joblib":
            return library.load(path)
        return load_booster(library, str(path))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise CausalExemptError(
            f"{name} could not load {path.name!r}: {type(error).__name__}: {cause}"
        ) from error


def _run_script(path: Path, needed: str, example: str) -> dict[str, Any]:
    if path not in bundled().values():
        sys.path.insert(0, str(path.resolve().parent))
    try:
        names = runpy.run_path(str(path), run_name="causalexempt_model")
    except CausalExemptError:
        raise
    except (Exception, SystemExit) as error:
        where = ""
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == str(path):
                where = f", line {frame.lineno},"
        raise CausalExemptError(f"{path}{where} raised {type(error).__name__}: {error}") from error
    if needed not in names:
        raise CausalExemptError(f"{path} does not define {needed}. Add {needed} = {example}.")
    return names

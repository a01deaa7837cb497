"""A trained model from a script, from its library's own file, or from a pickle."""

from importlib import import_module
from pathlib import Path
from typing import Any

from causalexempt.cli.model_files import run_script
from causalexempt.errors import CausalExemptError, quoted

_LIBRARIES = {".txt": "lightgbm", ".json": "xgboost", ".ubj": "xgboost", ".cbm": "catboost"}
_PICKLES = (".pkl", ".pickle", ".joblib")


def load_trained(path: Path, allow_pickle: bool) -> Any:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise CausalExemptError(f"There is no file {str(path)!r}. Check the path of MODEL.")
    if suffix == ".py":
        if "model" not in (names := run_script(path)):
            raise CausalExemptError(f"{path} does not define model. Assign the trained one to it.")
        return names["model"]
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
    name = _LIBRARIES.get(suffix, "joblib")
    try:
        library = import_module(name)
        if name == "catboost":
            return library.CatBoost().load_model(str(path))
        return library.load(path) if name == "joblib" else library.Booster(model_file=str(path))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise CausalExemptError(
            f"{name} could not load {path.name!r}: {type(error).__name__}: {cause}"
        ) from error

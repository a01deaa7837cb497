"""Find a model by its bundled name or its path, and load what it defines."""

import ast
import runpy
import sys
import traceback
from importlib import resources
from pathlib import Path
from typing import Any

from causalexempt.errors import CausalExemptError, check_known


def bundled() -> dict[str, Path]:
    folder = Path(str(resources.files("causalexempt.models")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def summary(path: Path) -> str:
    """The first line of a model's docstring, and if it needs data. Torch is not imported."""
    tree = ast.parse(path.read_bytes())
    # Of the bundled models, just those with priors have a plate, to set people apart from them.
    unfitted = any(isinstance(node, ast.keyword) and node.arg == "plate" for node in ast.walk(tree))
    line = (ast.get_docstring(tree) or "").partition("\n")[0]
    return f"{line} Needs --data." if unfitted else line


def kind_of(model: str) -> str:
    """Whether MODEL is a "program", bundled or the user's, a saved "posterior", or "edges"."""
    path = Path(model)
    if path.suffix.lower() == ".nc":
        return "posterior"
    if path.suffix == ".py" or model in bundled():
        return "program"
    # A bare word that is no file is most likely a bundled name misspelt.
    return "edges" if path.suffix or path.name != model or path.is_file() else "program"


def load_model(model: str) -> dict[str, Any]:
    """Run a model's file as a script's import would, and return its names."""
    path = Path(model)
    if path.suffix != ".py" and path.name == model:
        check_known([model], list(bundled()), kind="bundled model", argument="MODEL")
        path = bundled()[model]
    elif not path.is_file():
        raise CausalExemptError(f"There is no file {model!r}. Give the path of a .py file.")
    if "scm" not in (names := run_script(path)):
        raise CausalExemptError(
            f"{model} does not define scm. Add scm = ce.SCM(program, protected=..., output=...)."
        )
    return names


def run_script(path: Path) -> dict[str, Any]:
    if path not in bundled().values():
        sys.path.insert(0, str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name="causalexempt_model")
    except CausalExemptError:
        raise
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f", line {frames[-1].lineno}," if frames else ""
        raise CausalExemptError(f"{path}{where} raised {type(error).__name__}: {error}") from error


def load_posterior(path: Path, scm: Any) -> Any:
    from causalexempt.inference.posterior import fitted, load

    loaded = load(path, scm)
    try:
        fitted(loaded)
    except CausalExemptError:
        raise CausalExemptError(
            f"{path.name!r} was fitted with a program, and holds no code. Give that program as "
            f"MODEL, with --posterior {path}."
        ) from None
    return loaded

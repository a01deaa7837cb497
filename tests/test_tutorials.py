"""Each notebook's cells run from top to bottom. Small sizes replace its parameters."""

import json
from pathlib import Path

import pytest
from matplotlib import pyplot

NOTEBOOKS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.ipynb"))
SMALL = {"PEOPLE": 600, "DRAWS": 8, "TOL": 0.05, "STRENGTHS": [10], "PENALTIES": ["mi"]}


@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_and_draws(notebook, request, monkeypatch, tmp_path):
    if "law_school" in notebook.name:
        monkeypatch.setenv("CAUSALEXEMPT_CACHE", str(tmp_path))
        (tmp_path / "law_data.csv").symlink_to(request.getfixturevalue("public") / "law_data.csv")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    pyplot.close("all")
    names = {}
    for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= SMALL
    assert pyplot.get_fignums()
    pyplot.close("all")

"""Each notebook's cells run from top to bottom, with their asserts, at smaller sizes."""

import json
import re
from pathlib import Path

import pyro
import pytest
from matplotlib import pyplot

NOTEBOOKS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.ipynb"))
SMALL = {
    "1_lending_audit": {"STRENGTHS": [1]},
    "2_pay_equity": {"OTHERS": ["occupation"]},
    "3_confounded_model": {"STEPS": 300, "DRAWS": 16},
    "4_the_papers_examples": {"EPOCHS": 40, "TOL": 0.05},
    "5_lending_policies": {"CUTS": [630, 660], "TOL": 0.5, "TIME_LIMIT": 0.001},
    "6_resume_ranker": {"NAMES": 6},
}

each_notebook = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


@pytest.fixture
def workspace(monkeypatch, tmp_path):
    """An empty folder to work in. What a notebook leaves in Pyro and Matplotlib is cleared."""
    monkeypatch.chdir(tmp_path)
    with pyro.get_param_store().scope():
        yield
    pyplot.close("all")


@each_notebook
@pytest.mark.usefixtures("workspace")
def test_its_findings_hold(notebook, request):
    names = {}
    for number, cell in enumerate(code_cells(notebook), 1):
        exec(compile("".join(cell["source"]), f"{notebook.name}, cell {number}", "exec"), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            assert SMALL[notebook.stem].keys() <= names.keys()
            names |= SMALL[notebook.stem]
            if "DATA" in names:
                names["DATA"] = request.getfixturevalue("public") / names["DATA"]


@each_notebook
def test_it_is_stored_as_one_clean_run(notebook):
    cells = code_cells(notebook)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    for output in outputs:
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
        text = "".join(output.get("text") or output["data"].get("text/plain", ""))
        assert not re.search(r"/(home|Users|tmp)/|site-packages", text)

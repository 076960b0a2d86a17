import os
from pathlib import Path

import nbclient
import nbformat
import pytest

from runback.store import import_files

pytestmark = pytest.mark.skipif(
    not os.environ.get("RUNBACK_TEST_SLOW"), reason="set RUNBACK_TEST_SLOW=1; it starts kernels"
)
NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def outputs(path):
    executed = nbclient.execute(nbformat.read(path, 4), timeout=300)
    return str([cell.outputs for cell in executed.cells if cell.cell_type == "code"])


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_falls_back_on_the_demo(path, store):
    shown = outputs(path)

    assert "this is the demo" in shown
    assert not store.folder.exists()
    assert "image/png" in shown
    assert "<script" not in shown
    assert ("on held-out runs" in shown) == ("fix" in path.name)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_opens_on_the_users_store(path, store, corpus):
    import_files(corpus / "runs/tau2-bench")

    assert f"Reading {store.folder}" in outputs(path)

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def _run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="session")
def run():
    return _run


@pytest.fixture(scope="session")
def uv():
    return lambda *arguments: _run(sys.executable, "-m", "uv", *arguments)


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """The last commit, apart from the checkout, which a build would leave files in."""
    folder = tmp_path_factory.mktemp("source") / "runback"
    _run("git", "clone", ROOT, folder)
    return folder

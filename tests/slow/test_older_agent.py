"""An agent that still runs the first release, beside today's store and server."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest
import shop

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "2ec2925"

# Takes the `runback` package from the folder OLD, however today's is installed.
AS_FIRST_RELEASE = """
import os, sys, types
sys.modules["runback"] = package = types.ModuleType("runback")
package.__path__ = [os.environ["OLD"]]
"""
RECORD = """
import shop
from runback import tracer
assert tracer.__file__.startswith(os.environ["OLD"])
print(shop.recorded(question="Asked by an older agent")[0])
assert tracer.flush(timeout=60)
"""
FOLD = """
import runpy
sys.argv[1:] = ["0"]
runpy.run_module("runback.store", run_name="__main__")
"""


@pytest.fixture(scope="module")
def old_source(tmp_path_factory):
    archived = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    if archived.returncode:
        pytest.skip(f"the git history does not reach commit {FIRST_RELEASE}")
    folder = tmp_path_factory.mktemp("first-release")
    with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def older(old_source, python):
    def run(code, **keywords):
        return python(AS_FIRST_RELEASE + code, OLD=str(old_source), PYTHONPATH=str(old_source / "tests"), **keywords)

    return run


def stored_files(store):
    paths = [store.database.path, *store.folder.rglob("*.journal")]
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("has_new_journal", [False, True])
def test_it_records_into_a_migrated_folder_and_its_fold_touches_nothing(has_new_journal, store, older):
    before = older(RECORD).stdout.strip()
    older(FOLD)
    assert store.migrate()
    after = older(RECORD).stdout.strip()
    newer = [shop.recorded()[0]] if has_new_journal else []
    files = stored_files(store)

    refused = older(FOLD, status=1)

    assert "has format 2, from a newer Runback" in refused.stderr
    assert stored_files(store) == files
    assert store.select(ok=True) == [before, after, *newer]
    assert [len(run.steps) for run in store.load_all([before, after])] == [3, 3]


def test_it_ships_to_todays_server(store, older, served, tmp_path):
    run_id = older(RECORD, RUNBACK_STORE=str(tmp_path / "pod"), RUNBACK_SHIP_TO=served().url).stdout.strip()

    assert store.select(ok=True, containing="older agent") == [run_id]
    assert len(store.load(run_id).steps) == 3

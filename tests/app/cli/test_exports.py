"""Every file that a command writes is private, and whole or not there."""

import json
import os
import resource
import signal
import stat
import threading
from contextlib import contextmanager
from decimal import Decimal

import duckdb
import pytest
import shop
from hypothesis import given, settings
from hypothesis import strategies as st
from providers import Provider, say

from runback.runs.display.json_text import JsonWriter, json_array, json_text
from runback.store import Store, import_files, loading
from runback.store.exporters import bundle, views

EXPORTS = {
    "html": ["show", "last", "--html"],
    **{kind: ["export", "--as", kind, "-o"] for kind in ("bundle", "wire", "atif", "python", "csv", "parquet")},
}


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def old(tmp_path):
    """A file that anyone can read, alone in its folder."""
    (tmp_path / "out").mkdir()
    path = tmp_path / "out/old.txt"
    path.write_text("As it was.")
    path.chmod(0o644)
    return path


@contextmanager
def no_room():
    """Files cannot grow beyond a few hundred bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("command", EXPORTS.values(), ids=EXPORTS)
def test_an_export_over_a_readable_file_is_private(command, cli, old):
    shop.recorded()

    with old.open() as opened_before:
        cli(*command, old)
        assert opened_before.read() == "As it was."

    assert mode_of(old) == 0o600
    assert old.stat().st_size > 300
    assert list(old.parent.iterdir()) == [old]


def test_a_junit_report_is_private(cli, old):
    shop.recorded(say("3 days."))
    cli("mark", "last", "--expect-text", "3 days")
    cli("export", "--as", "bundle", "-o", "case.json")

    with Provider(lambda request: say("3 days.")).listening() as url:
        cli("test", "case.json", "--trials", 1, "--base-url", url, "--junit", old)

    assert "<testsuite" in old.read_text()
    assert mode_of(old) == 0o600


@pytest.mark.parametrize("command", EXPORTS.values(), ids=EXPORTS)
def test_an_export_that_fails_leaves_the_old_file_whole(command, cli, old, store):
    shop.recorded()
    store.select()

    with no_room():
        failed = cli(*command, old, status=2)

    assert "was not written" in failed.stderr
    assert old.read_text() == "As it was."
    assert list(old.parent.iterdir()) == [old]


def test_an_export_through_a_link_keeps_the_link(cli, old, tmp_path):
    run_id, _ = shop.recorded()
    link = tmp_path / "latest.json"
    link.symlink_to(old)

    cli("export", "--as", "bundle", "-o", link)

    assert link.is_symlink()
    assert json.loads(old.read_text())["run_id"] == run_id
    assert mode_of(old) == 0o600


@pytest.mark.parametrize("kind", ["bundle", "csv", "parquet"])
def test_an_export_goes_into_a_pipe(kind, cli, tmp_path):
    shop.recorded()
    cli("export", "--as", kind, "-o", "plain.out")
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()

    cli("export", "--as", kind, "-o", pipe)
    reader.join(10)

    assert received == [(tmp_path / "plain.out").read_bytes()]
    assert pipe.is_fifo()


def test_an_export_to_a_descriptor_adds_to_what_the_shell_opened(cli, old, tmp_path):
    run_id, _ = shop.recorded()

    with old.open("a") as appended:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{appended.fileno()}")  # as /dev/stdout is
        cli("export", "--as", "csv", "-o", "stdout")

    assert old.read_text().startswith("As it was.run_id,")
    assert run_id in old.read_text()


def test_bundles_exported_to_a_folder_are_a_file_each(cli, tmp_path):
    run_ids = [shop.recorded()[0] for _ in range(2)]

    for run_id in run_ids:
        cli("export", run_id, "--as", "bundle", "-o", "cases/")
    cli("export", "--as", "bundle", "-o", "cases")

    assert sorted(path.name for path in (tmp_path / "cases").iterdir()) == sorted(f"{run}.json" for run in run_ids)
    assert mode_of(tmp_path / "cases") == 0o700
    assert sorted(import_files(tmp_path / "cases", store=Store("other")).added) == sorted(run_ids)


@pytest.mark.parametrize(("output", "cause"), [("requests/", "is a folder"), ("", "is empty"), ("no/a.json", "no/a")])
def test_an_output_that_cannot_be_a_file_is_refused(output, cause, cli, tmp_path):
    shop.recorded()

    assert cause in cli("export", "--as", "wire", "-o", output, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


@given(
    st.lists(
        st.recursive(
            st.none() | st.floats() | st.integers() | st.text(),
            lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
            max_leaves=8,
        ),
        max_size=3,
    )
)
@settings(max_examples=100, derandomize=True, deadline=None)
def test_json_that_is_streamed_equals_json_that_is_written_whole(values):
    writer, twice = JsonWriter(), [*values, {"again": values}]

    for items in (values, twice):
        assert b"".join(json_array(writer.text(item, depth=1) for item in items)).decode() == json_text(items)


def test_json_is_indented_as_python_does_it_and_escapes_what_is_unsafe():
    plain = {"empty": [[], {}], "numbers": [1e16, 10**30, -0.5], "text": 'é "東京"\n'}

    assert json_text(plain) == json.dumps(plain, indent=2, ensure_ascii=False)
    assert json_text(Decimal("NaN")) == "null"
    assert json_text(["\udc00\ud800 \x9b", float("nan")]) == '[\n  "\\udc00\\ud800 \\u009b",\n  null\n]'


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_views_that_are_written_in_parts_equal_the_views(kind, cli, store, tmp_path, monkeypatch):
    for number in range(4):
        shop.recorded(question=f"{shop.QUESTION} It is long enough for the runs to share its text. {number % 2}")
    monkeypatch.setattr(loading, "READ_BYTES", 1)
    folder = tmp_path / "day=[1]"

    cli("export", "--as", kind, "-o", f"{folder}/")

    assert sorted(path.stem for path in folder.iterdir()) == sorted(views.VIEWS)
    plain = folder.rename(tmp_path / "plain")
    for view, columns in {"messages": "*", "tool_calls": "run_id, step, name, result"}.items():
        stored = store.sql(f"SELECT {columns} FROM {view} ORDER BY {views.VIEWS[view].order}")
        written = duckdb.sql(f"SELECT {columns} FROM '{plain / view}.{kind}'").fetchall()
        assert written == [tuple(row.values()) for row in stored]
        assert len(written) >= 8


def test_an_export_that_is_terminated_leaves_no_draft(cli, old, monkeypatch):
    shop.recorded()
    monkeypatch.setattr(bundle, "_line", lambda *_: signal.raise_signal(signal.SIGTERM))

    cli("export", "--as", "bundle", "-o", old, status=130)

    assert list(old.parent.iterdir()) == [old]
    assert old.read_text() == "As it was."

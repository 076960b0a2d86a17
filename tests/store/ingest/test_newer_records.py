"""What a newer Runback wrote is kept as it came, and is no damage."""

import json
import zlib

import pytest
from collector import SENDER, requests_of

from runback.store import Store
from runback.store.exporters.bundle import export
from runback.store.importing import import_files
from runback.tracer.journal import folder
from runback.tracer.journal.otlp_logs import Parcel
from runback.wire.dialects import DIALECTS

RUN = "a" * 18
QUESTION = {"role": "user", "content": "Where is my parcel?"}
REPLY = {"choices": [{"message": {"role": "assistant", "content": "In Utrecht."}, "finish_reason": "stop"}]}


def event(kind, **fields):
    return json.dumps({"kind": kind, "run": RUN, **fields}, separators=(",", ":"))


def line(text, pieces=None):
    payload = "\t".join([text, *(f"{number}:{json.dumps(value)}" for number, value in (pieces or {}).items())])
    return f"{zlib.crc32(payload.encode()):08x} {payload}"


def step(api="openai", reply=REPLY):
    return [
        line(event("sent", step=1, at=2, api=api, body={"messages": [1, 1]}, priority=3), {1: QUESTION}),
        line(event("received", step=1, api=api, status=200, body=-1), {-1: reply}),
    ]


def journal(store, lines):
    folder.prepare(store.folder)
    (store.folder / f"journals/{SENDER}.000001.v2.journal").write_text("".join(f"\x1e{text}\n" for text in lines))


def ship(client, lines):
    [body] = requests_of([Parcel(SENDER, RUN, text) for text in lines])
    client.post("/v1/logs", content=body, headers={"content-type": "application/x-protobuf"}).raise_for_status()


def stored_events(store):
    [(_, contents)] = store.records([RUN])
    return set(contents.events)


LASTING = [
    event("start", at=1, origin="simulated", region={"zone": 1.5}),
    event("rating", stars=[4, 5]),
    event("end", at=3, status="failed", failure="timed_out", retries=2),
    event("label", name="tone", given_by="committee", at=4, votes=7),
]


@pytest.mark.parametrize("route", ["journal", "held", "shipped"])
def test_unknown_fields_values_and_kinds_survive_byte_for_byte(route, store, web, tmp_path, caplog):
    lines = [*step(), *map(line, LASTING)]
    written = {text[9:].partition("\t")[0] for text in lines}
    if route == "journal":
        journal(store, lines)
    elif route == "shipped":
        ship(web(), lines)
    else:
        client = web()
        ship(client, [*step(), line(LASTING[0][:-1] + ',"keep":"failed"}'), line(LASTING[1])])
        assert store.load(RUN).is_open
        assert list(store.folder.glob("journals/held/*"))
        ship(client, map(line, LASTING[2:]))
        written.remove(LASTING[0])

    assert store.load(RUN).failure == "timed_out"
    store.rebuild()
    assert stored_events(store) >= written

    other = Store(tmp_path / "other")
    (tmp_path / "run.jsonl").write_bytes(b"".join(export(store, [RUN])))
    import_files(tmp_path / "run.jsonl", store=other)
    assert stored_events(other) >= written

    assert other.prune(RUN) == [RUN]
    assert stored_events(other) >= set(LASTING)
    assert not caplog.records


@pytest.mark.parametrize("ending", [{}, {"status": "ok"}])
def test_a_run_on_an_unknown_api_waits_whole_for_an_upgrade(ending, store, cli, monkeypatch):
    start, end = event("start", at=1, keep="failed"), event("end", at=3, written=2, **ending)
    journal(store, [line(start), *step("future"), line(end)])

    [row] = store.list_runs()
    assert row["status"] == "unknown"
    assert row["detail"] == "a newer Runback is needed to read its steps on future"
    assert "newer Runback" in cli("replay", RUN, "--dry-run", status=2).stderr

    monkeypatch.setitem(DIALECTS, "future", DIALECTS["openai"])
    store.rebuild()

    [row] = store.list_runs()
    assert row["status"] == "ok"
    assert row["steps"] == 1
    assert row["detail"] is None


def test_a_pruned_run_on_an_unknown_api_loses_its_text_and_is_still_not_ok(store):
    journal(store, [line(event("start", at=1)), *step("future"), line(event("end", at=3, status="ok"))])

    store.prune(RUN)

    assert store.select(containing="Utrecht") == []
    assert store.list_runs()[0]["status"] == "unknown"


def test_an_unknown_status_is_not_taken_for_a_known_one(store):
    journal(store, [line(event("start", at=1)), *step(), line(event("end", at=3, status="paused"))])

    run = store.load(RUN)

    assert run.status == "unknown"
    assert run.detail == "a newer Runback is needed to read its status, 'paused'"

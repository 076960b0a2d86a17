import socket
import time
from email.utils import formatdate

import pytest
from collector import listening, parcels_of, requests_of
from google.rpc.status_pb2 import Status
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from runback.runs.records import Ended, Record, Sent, Started
from runback.store import Store
from runback.tracer.journal import codec, otlp_logs

PROTOBUF = {"content-type": "application/x-protobuf"}
PRELUDE = """
import os, sys, time
from providers import Provider, ask, say
from runback import tracer
client = tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))
"""


@pytest.fixture
def pod(python, tmp_path):
    def run(code, url, **options):
        return python(PRELUDE + code, **{"RUNBACK_STORE": str(tmp_path / "pod"), "RUNBACK_SHIP_TO": url} | options)

    return run


@pytest.fixture
def relay(web):
    """A loopback address that leads to the test's store."""
    client = web()

    def forward(handler, body):
        reply = client.post(handler.path, content=body, headers=PROTOBUF)
        return reply.status_code, reply.content

    return forward


def spooled(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.journal"))


@pytest.mark.parametrize("answer", [(503, b""), (401, b""), (400, b""), (302, b""), (200, b"<html>Sign in</html>")])
def test_a_later_process_sends_what_was_not_taken(answer, pod, python, relay, store, tmp_path):
    with listening(lambda handler, _: answer if handler.command == "POST" else (200, b"")) as url:
        first = python(
            "from runback import tracer\nwith tracer.run('first'): pass",
            RUNBACK_STORE="pod",
            RUNBACK_SHIP_TO=url,
            RUNBACK_DRAIN_SECONDS="0.5",
        )
    assert "for a later process" in first.stderr
    assert Store(tmp_path / "pod").select() == []  # a read of the pod's own store leaves the spool alone

    with listening(relay) as url:
        done = python("from runback import tracer; print(tracer.flush(60))", RUNBACK_STORE="pod", RUNBACK_SHIP_TO=url)

    assert (done.stdout, done.stderr) == ("True\n", "")
    assert [(run.name, run.failure, run.is_open) for run in store.load_all()] == [("first", None, False)]
    assert spooled(tmp_path / "pod") == 0


@pytest.fixture
def light_pod(python):
    """As `pod`, for code that calls no model, and so starts quickly."""
    prelude = """
from runback import tracer
def record_run(name, **tags):
    with tracer.run(name, tags=tags):
        pass
"""
    return lambda code, url, **options: python(prelude + code, RUNBACK_STORE="pod", RUNBACK_SHIP_TO=url, **options)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 500])
def test_a_refused_request_is_sent_once_reported_once_and_kept(status, light_pod, tmp_path):
    bodies = []

    def refuse(_, body):
        bodies.append(body)
        return status, Status(message="not today").SerializeToString()

    with listening(refuse) as url:
        done = light_pod("record_run('refused')\nprint(tracer.flush(2), tracer.flush(2))", url)

    assert sum(b'"name":"refused"' in body for body in bodies) == 1
    assert done.stdout == "False False\n"
    assert done.stderr.count(f"refused a request (HTTP {status}, 'not today'") == 1
    assert spooled(tmp_path / "pod") > 0


def test_refused_records_hold_up_no_others_and_give_way_in_a_full_spool(light_pod, relay, store):
    code = """
for number in range(16):
    record_run("unwelcome", filler="x" * 1500)
    tracer.flush(1)
    record_run(f"welcome {number}")
    tracer.flush(1)
"""

    def choosy(handler, body):
        return (400, b"") if b"unwelcome" in body else relay(handler, body)

    with listening(choosy) as url:
        done = light_pod(code, url, RUNBACK_SPOOL_BYTES="25KB")

    assert {row["name"] for row in store.list_runs()} >= {f"welcome {number}" for number in range(16)}
    assert "were dropped" in done.stderr


@pytest.mark.parametrize(("status", "form"), [(429, "seconds"), (503, "date")])
def test_a_retry_waits_as_long_as_the_receiver_asks(status, form, light_pod, relay, store):
    times = []

    def busy_at_first(handler, body):
        times.append(time.time())
        if len(times) > 1:
            return relay(handler, body)
        return status, b"", ("Retry-After", "1" if form == "seconds" else formatdate(times[0] + 2, usegmt=True))

    with listening(busy_at_first) as url:
        light_pod("record_run('patient')\nassert tracer.flush(30)", url)

    assert times[1] - times[0] >= 1
    assert store.load("last").name == "patient"


def test_a_store_that_is_renamed_mid_run_still_ships_the_whole_run(light_pod, relay, store):
    code = "import os\nwith tracer.run('moved'):\n    os.rename('pod', 'aside')\nassert tracer.flush(10)"
    with listening(relay) as url:
        light_pod(code, url)

    assert [(run.name, run.failure, run.is_open) for run in store.load_all()] == [("moved", None, False)]


def test_a_killed_process_shows_as_crashed_once_another_has_sent_its_spool(pod, relay, store):
    with listening(relay) as url:
        pod("with tracer.run('killed'):\n ask(client)\n os.kill(os.getpid(), 9)", url, status=-9)
        pod("ask(client)", url)

    assert [(run.failure, run.text) for run in store.load_all(name="killed")] == [("crashed", "Hi.")]


def test_a_receiver_that_hangs_holds_up_no_call_and_overflow_is_counted(pod, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        code = "for n in range(100):\n ask(client, str(n) * 2000)\nprint(tracer.flush(0.1))"
        done = pod(code, url, RUNBACK_SPOOL_BYTES="100KB", RUNBACK_DRAIN_SECONDS="0")

    assert (done.stdout, 90_000 < spooled(tmp_path / "pod") <= 100_000) == ("False\n", True)
    assert ("have reached their limit" in done.stderr, "records were dropped" in done.stderr) == (True, True)


def test_a_run_that_lost_records_to_a_full_spool_says_so(pod, relay, store):
    code = "for _ in range(9):\n with tracer.run('busy'):\n  for n in range(3): ask(client, str(n) * 20_000)"
    with listening(lambda *_: (503, b"")) as url:
        pod(code, url, RUNBACK_SPOOL_BYTES="100KB", RUNBACK_DRAIN_SECONDS="0")
    with listening(relay) as url:
        pod("ask(client)", url)

    whole, *others = store.list_runs(name="busy")[::-1]
    assert (whole["input_tokens"], whole["detail"]) == (300, None)
    assert {(row["input_tokens"], "are missing" in row["detail"]) for row in others} == {(None, True)}


def test_what_is_recorded_during_the_last_drain_is_left_for_a_later_process(pod, relay, store, tmp_path):
    code = "import threading\nask(client)\nthreading.Thread(target=lambda: [ask(client) for _ in iter(int, 1)], daemon=True).start()"
    with listening(relay) as url:
        pod(code, url)
        pod("ask(client)", url)

    assert spooled(tmp_path / "pod") == 0


def test_a_record_beyond_the_receivers_limit_arrives_masked_from_an_unwritable_store(pod, relay, store, tmp_path):
    (tmp_path / "pod").write_text("in the way")
    bodies = []

    def limited(handler, body):
        bodies.append(body)
        return (413, b"") if len(body) > 150_000 else relay(handler, body)

    with listening(limited) as url:
        code = "ask(client, 'é' * 1_000_000 + ' sk-ant-api03-' + 'x1' * 20)\nassert tracer.flush(60)\nos._exit(0)"
        pod(code, url, TMPDIR=str(tmp_path))

    assert store.load("last").transcript[0].text == "é" * 1_000_000 + " [masked]"
    assert (b"sk-ant" in b"".join(bodies), list(store.folder.glob("journals/parts/*"))) == (False, [])


def test_a_forked_worker_drains_before_it_leaves(pod, relay, store):
    with listening(relay) as url:
        pod(
            "import multiprocessing\nmultiprocessing.get_context('fork').Process(target=ask, args=[client]).start()",
            url,
        )

    assert store.load("last").text == "Hi."


@given(st.binary(max_size=300), st.integers(500, 900))
def test_any_bytes_make_the_journey(piece, limit):
    record = Record(Ended(run="r" * 18, at=1), {1: piece.translate(None, b"\t\n\r\x1e")})

    parts = [part for batch in otlp_logs.batched(parcels_of([record]), limit) for part in batch]

    assert codec.unpack("".join(part.body for part in parts).encode()) == record


def test_records_that_no_recorder_writes_are_refused_and_stop_no_fold(web, store):
    run_id = "a" * 18
    sent = {"run": run_id, "step": 1, "at": 1, "api": "openai", "body": {}}
    bad = parcels_of(
        map(
            Record,
            [
                Started(run="../" * 6, at=1, keep="failed"),
                Started(run=run_id, at=2**62),
                Sent(**sent | {"step": 2**40}),
                Sent(**sent | {"body": {"messages": [1, 2**30]}}),
                Sent(**sent | {"body": {"messages": [1]}}),
            ],
        )
    )
    [good] = parcels_of([Record(Sent(**sent))])
    bad += [good._replace(body=good.body[:-1]), good._replace(run="b" * 18), good._replace(part="../x")]

    [body] = requests_of([good, *bad])
    reply = web().post("/v1/logs", content=body, headers=PROTOBUF)

    refused = ExportLogsServiceResponse.FromString(reply.content).partial_success.rejected_log_records
    assert (refused, store.select()) == (len(bad), [run_id])

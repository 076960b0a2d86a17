"""Whatever fails inside Runback, the caller gets its reply, and the log gets one line."""

import errno
import shutil

import shop
from opentelemetry.sdk.trace import Tracer
from providers import Provider, Raw, ask, say

from runback import tracer
from runback.tracer.journal import writer


def logged(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "runback"]


def test_an_unwritable_store(tmp_path, caplog):
    (tmp_path / "file").write_text("")
    tracer.configure(store=tmp_path / "file/store")

    answers = [shop.agent(Provider(*shop.usual_turns())).run("Late?").text for _ in range(2)]

    assert answers == ["The delay is 3 days."] * 2
    assert ["cannot write" in line for line in logged(caplog)] == [True]
    assert writer.journal_for(tmp_path / "file/store").dropped >= 20


def test_a_disk_that_is_full_for_a_while_costs_only_those_records(store, caplog):
    class Full:
        def __init__(self, file):
            self.fileno = file.fileno

        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    provider = Provider(lambda _: say("Hi."))
    client, messages = tracer.record(provider.client("anthropic")), []
    with tracer.run():
        opened = writer.journal_for(store.folder)
        real = opened._file
        for turn in range(3):
            opened._file = Full(real) if turn == 1 else real
            messages.append({"role": "user", "content": f"turn {turn}"})
            messages.append({"role": "assistant", "content": ask(client, messages=messages).content})

    run = store.load("last")
    assert [(step.number, step.fidelity) for step in run.steps] == [(1, "exact"), (3, "exact")]
    assert run.steps[-1].request == provider.requests[-1]
    assert len(logged(caplog)) == 1


def test_a_store_that_is_deleted_starts_again(store):
    shop.recorded()
    shutil.rmtree(store.folder)

    run_id, _ = shop.recorded()

    assert store.select() == [run_id]


def test_the_first_request_after_a_store_is_deleted_mid_run_is_whole(store):
    provider = Provider(lambda _: say("Hi."))
    client, messages = tracer.record(provider.client("anthropic")), [{"role": "user", "content": "one"}]
    with tracer.run():
        messages.append({"role": "assistant", "content": ask(client, messages=messages).content})
        shutil.rmtree(store.folder)
        ask(client, messages=[*messages, {"role": "user", "content": "two"}])

    [step] = store.load("last").steps
    assert step.fidelity == "exact"
    assert step.request == provider.requests[-1]


def test_a_redact_function_that_raises_stores_nothing_unredacted(store, spans, caplog, files_holding):
    def broken(text):
        raise RuntimeError(text)

    tracer.configure(redact_store=broken, redact_spans=broken)

    assert shop.agent(Provider(*shop.usual_turns())).run(shop.QUESTION).text == "The delay is 3 days."

    assert files_holding("A-1204") == []
    assert store.sql("SELECT steps, input_tokens FROM runs") == [{"steps": 3, "input_tokens": 300}]
    assert files_holding("A-1204") == []
    assert not any("A-1204" in str(dict(span.attributes)) for span in spans())
    assert logged(caplog) == ["Runback: a redact function failed with RuntimeError; that text was withheld."]


def test_an_unknown_reply_shape_is_stored_as_it_came(store, caplog):
    strange = {"id": "m", "content": 7, "usage": "none"}
    client = tracer.record(Provider(lambda _: Raw(strange)).client("anthropic"))

    assert [ask(client).content for _ in range(2)] == [7, 7]

    assert store.load("last").steps[0].attempts[0].response == strange
    assert len(logged(caplog)) == 1


def test_a_broken_tracer_costs_the_store_nothing(store, caplog, monkeypatch):
    monkeypatch.setattr(Tracer, "start_span", lambda *_, **__: 1 / 0)

    run_id, requests = shop.recorded()

    assert [step.request for step in store.load(run_id).steps] == requests


def test_a_mistyped_variable_is_reported_and_exports_no_content(spans, caplog, monkeypatch):
    monkeypatch.setenv("RUNBACK_SPAN_CONTENT", "non")

    shop.recorded()

    assert "runback.plan" not in spans("chat")[0].attributes
    assert logged(caplog) == ["Runback: RUNBACK_SPAN_CONTENT is ignored: 'non' is not one of none, names, steps, full."]

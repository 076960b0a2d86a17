"""Text that runs share is written once, and neither erasure nor a lost record leaves a gap in another run."""

import errno
import itertools
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import duckdb
import pytest
from collector import listening, parcels_of
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from providers import MODELS, Provider, Raw, ask, say, spell

from runback import replay, tracer
from runback.runs.records import Record, Sent
from runback.store.backends.duckdb.session import DuckDBSession
from runback.store.inbox import Inbox
from runback.store.ingest import loans
from runback.tracer.journal import codec, writer
from runback.tracer.journal.lending import Lender
from runback.wire.errors import RunbackError

SEEDS = int(os.environ.get("RUNBACK_SEEDS", "2"))
PROMPT = "The shared prompt. " + "Be brief and kind. " * 30
WORD = re.compile(r"text\d+x")
_numbers = itertools.count()


def fresh_text(size=60):
    """It begins with a word that no other text has, and stays under the size from which replies are compressed."""
    return f"text{next(_numbers)}x ".ljust(size, ".")


class Service:
    """A chat service that makes a run of each turn, and remembers what each run sent."""

    def __init__(self):
        self.provider = Provider(lambda _: say(fresh_text()))
        self.client = tracer.record(self.provider.client("anthropic"))
        self.sent = {}

    def turn(self, history, *, fails=False):
        with tracer.run("turn") as run:
            self.step(run, history)
            if fails:
                run.fail()
        return run.id

    def step(self, run, history, *, marks_cache=False, adds_context=False):
        block = {"type": "text", "text": fresh_text()}
        marked = block | {"cache_control": {"type": "ephemeral"}} if marks_cache else block
        context = [{"type": "text", "text": "Retrieved for this question alone."}] if adds_context else []
        reply = ask(self.client, system=PROMPT, messages=[*history, {"role": "user", "content": [*context, marked]}])
        history += [{"role": "user", "content": [block]}, {"role": "assistant", "content": reply.content[0].text}]
        self.sent.setdefault(run.id, []).append(self.provider.requests[-1])

    def assert_whole(self, runs):
        assert runs
        for run in runs:
            for step in run.steps:
                assert step.request == self.sent[run.run_id][step.number - 1]


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def pod(tmp_path):
    """Another machine's folder. The test carries its records to the store."""
    return tmp_path / "pod"


def take_records(folder):
    records = []
    for path in sorted(folder.glob("journals/*.journal")):
        records += (codec.unpack(line[1:]) for line in path.read_bytes().splitlines())
        os.truncate(path, 0)
    return records


def deliver(store, records):
    assert Inbox(store).add_parcels(parcels_of(records)) == []


def stored_loans(store):
    with store.database.reading() as session:
        return session.rows("SELECT DISTINCT run_id FROM events WHERE starts_with(run_id, 'loan')")


@contextmanager
def full_disk(folder):
    journal = writer.journal_for(folder)

    def refuse(data):
        raise OSError(errno.ENOSPC, "No space left on device")

    journal._write = refuse
    try:
        yield
    finally:
        del journal._write


def damage_last_request(folder):
    path = max(folder.glob("journals/*.journal"))
    with open(path, "r+b") as file:
        file.seek(file.read().rindex(b'"kind":"sent"'))
        file.write(b"?")


@pytest.fixture
def set_clock(monkeypatch):
    """To so many hours from the real time, for writers and the store."""
    real = time.time

    def set_to(hours):
        monkeypatch.setattr(time, "time", lambda: real() + hours * 3600)
        monkeypatch.setattr(loans, "now", lambda: int(time.time() * 10**6))

    return set_to


class Killed(BaseException):
    pass


def kill_a_fold(store):
    def die(*_):
        raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DuckDBSession, "save_runs", die)
        with suppress(Killed):
            store.database.fold()


class World:
    """Two writers and one store, and what the store should hold."""

    def __init__(self, seed, store, pod):
        self.chance, self.store, self.pod = random.Random(seed), store, pod
        self.service = Service()
        self.chats = [[], [], []]
        self.on_the_way, self.delivered, self.keys = [], [], set()
        self.forgotten, self.damaged = set(), set()

    def record(self):
        chance = self.chance
        chat = chance.randrange(len(self.chats))
        history, folder = self.chats[chat], self.pod if chat else self.store.folder
        habit = chance.choice(["go on"] * 8 + ["trim", "regenerate", "branch"])
        if habit == "trim":
            del history[:2]
        elif habit == "regenerate":
            del history[-2:]
        elif habit == "branch":
            history[:] = chance.choice(self.chats)
        tracer.configure(store=folder, keep=chance.choice(["all", "failed"]))
        with tracer.run("turn") as run:
            for _ in range(chance.choice([1, 1, 2, 3])):
                with full_disk(folder) if chance.random() < 0.04 else nullcontext():
                    self.service.step(
                        run, history, marks_cache=chance.random() < 0.3, adds_context=chance.random() < 0.2
                    )
                if chance.random() < 0.04:  # while it is open
                    self.ship()
                    self.forget(run.id)
            if chance.random() < 0.3:
                run.fail()

    def ship(self, *, everything=False):
        self.on_the_way += take_records(self.pod)
        self.keys |= {loan.key for event, _ in self.on_the_way if isinstance(event, Sent) for loan in event.loans}
        self.chance.shuffle(self.on_the_way)
        count = len(self.on_the_way) if everything else self.chance.randint(0, len(self.on_the_way))
        going, self.on_the_way = self.on_the_way[:count], self.on_the_way[count:]
        self.delivered += going
        deliver(self.store, going + self.chance.sample(self.delivered, min(3, len(self.delivered))))
        self.store.database.fold()

    def forget(self, run_id=None):
        stored = self.store.select()
        if run_id is None and stored:
            run_id = self.chance.choice(stored[:4])
        if run_id in stored:
            self.forgotten.update(self.store.forget(run_id))

    def prune(self):
        self.store.prune(max_bytes=1)

    def lose_a_record_unnoticed(self):
        """The local chat goes on, and a fold finds the gap."""
        tracer.configure(store=self.store.folder, keep="all")
        history = self.chats[0]
        self.service.turn(history)
        self.damaged.add(self.service.turn(history))
        damage_last_request(self.store.folder)
        self.service.turn(history)
        self.store.database.fold()
        self.service.turn(history)

    def kill_a_fold(self):
        kill_a_fold(self.store)

    def kill_the_local_writer(self):
        writer.journal_for(self.store.folder).abandon()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_kept_run_has_a_gap_and_no_erased_text_is_in_any_file(seed, store, pod, caplog):
    world = World(seed, store, pod)
    accidents = [world.ship] * 4 + [world.forget] * 2 + [world.prune, world.kill_a_fold, world.kill_the_local_writer]
    for _ in range(45):
        world.record()
        if world.chance.random() < 0.3:
            world.chance.choice(accidents)()
    world.lose_a_record_unnoticed()
    for _ in range(6):
        world.record()
    world.ship(everything=True)

    runs = list(store.load_all())
    kept = [run for run in runs if not run.figures]
    assert {run.run_id for run in runs} == world.service.sent.keys() - world.forgotten
    world.service.assert_whole([run for run in kept if run.run_id not in world.damaged])
    assert any(event.loans for event, _ in world.delivered if isinstance(event, Sent))

    in_kept_runs = repr([(step.request, step.reply) for run in kept for step in run.steps])
    every_word = set(WORD.findall(repr([world.service.sent, world.chats])))
    erased = every_word - set(WORD.findall(in_kept_runs))
    assert erased
    in_files = readable_text_of(store.folder)
    assert erased.isdisjoint(WORD.findall(in_files))
    assert [key for key in world.keys if key in in_files] == []


def readable_text_of(folder):
    """Every file's bytes, with the database's tables and the journals' records decompressed."""
    texts = []
    for path in filter(Path.is_file, folder.rglob("*")):
        data = path.read_bytes()
        texts.append(data.decode("latin-1"))
        if path.suffix == ".journal":
            texts += (repr(codec.unpack(line)) for line in re.findall(b"\x1e(.*)", data))
    with duckdb.connect(folder / "runs.duckdb", read_only=True) as connection:
        for (name,) in connection.execute("SHOW TABLES").fetchall():
            texts.append(repr(connection.execute(f"FROM {name}").fetchall()))
    return "\n".join(texts)


def journal_bytes(store):
    return sum(path.stat().st_size for path in store.folder.rglob("*.journal"))


@pytest.mark.parametrize(
    "habit", ["append", "move the cache mark", "trim", "two steps a turn", "say yes", "add context"]
)
def test_a_turn_costs_the_same_however_long_its_chat_is(habit, service, store):
    histories, sizes = ([], []), []
    for _ in range(40):
        for history in histories:
            with tracer.run("turn") as run:
                service.step(
                    run, history, marks_cache=habit == "move the cache mark", adds_context=habit == "add context"
                )
                if habit == "two steps a turn":
                    service.step(run, history)
            if habit == "trim":
                del history[:-40]
            if habit == "say yes":
                history += [{"role": "user", "content": "yes"}, {"role": "assistant", "content": "Done."}]
        sizes.append(journal_bytes(store))

    assert sizes[39] - sizes[29] < 1.05 * (sizes[14] - sizes[4])
    service.assert_whole(list(store.load_all()))


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-responses"])
def test_a_prompt_that_many_runs_send_is_written_twice(api, store):
    provider = Provider(lambda _: say("Hi."))
    client = tracer.record(provider.client(api))
    for number in range(10):
        with tracer.run():
            if api == "anthropic":
                ask(client, f"Question {number}", system=PROMPT)
            elif api == "openai":
                messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": f"Question {number}"}]
                client.chat.completions.create(model=MODELS[api], messages=messages)
            else:
                client.responses.create(model=MODELS[api], instructions=PROMPT, input=f"Question {number}")

    [journal] = store.folder.rglob("*.journal")
    assert journal.read_bytes().count(PROMPT.encode()) == 2
    requests = [run.steps[0].request for run in store.load_all()]
    assert sorted(requests, key=repr) == sorted(provider.requests, key=repr)


def test_a_long_block_of_a_prompt_is_shared_when_the_next_block_varies(service, store):
    fixed = PROMPT * 3
    for number in range(5):
        with tracer.run():
            ask(service.client, system=[{"type": "text", "text": fixed}, {"type": "text", "text": f"It is {number}."}])

    [journal] = store.folder.rglob("*.journal")
    assert journal.read_bytes().count(fixed.encode()) == 2
    requests = [run.steps[0].request for run in store.load_all()]
    assert sorted(requests, key=repr) == sorted(service.provider.requests, key=repr)
    assert len(store.select(containing="It is 3.")) == 1


def test_what_a_reply_echoes_in_its_own_spelling_is_shared_too(store):
    tool = {"type": "function", "name": "find", "description": PROMPT, "parameters": {}}
    reply = spell("openai-responses", say("Hi."), "gpt-4o") | {"tools": [tool | {"strict": True}]}
    client = tracer.record(Provider(lambda _: Raw(reply)).client("openai-responses"))
    for number in range(5):
        with tracer.run():
            client.responses.create(model="gpt-4o", tools=[tool], input=f"Question {number}")

    [journal] = store.folder.rglob("*.journal")
    records = [codec.unpack(line[1:]) for line in journal.read_bytes().splitlines()]
    assert repr(records).count('"strict":true') == 2
    assert [run.steps[0].attempts[0].response for run in store.load_all()] == [reply] * 5


def test_chats_in_many_threads_are_stored_whole(store):
    def chat(_):
        service, history = Service(), []
        for _ in range(8):
            service.turn(history)
        return service

    with ThreadPoolExecutor(4) as pool:
        services = list(pool.map(chat, range(4)))

    runs = list(store.load_all())
    for service in services:
        service.assert_whole([run for run in runs if run.run_id in service.sent])


def test_a_secret_that_is_learnt_later_is_not_fetched_from_an_earlier_turn(service, store, monkeypatch):
    history = [{"role": "user", "content": "It is plum-tree-forty-two."}, {"role": "assistant", "content": "I see."}]
    for _ in range(3):
        service.turn(history)
    monkeypatch.setenv("SHOP_PASSWORD", "plum-tree-forty-two")

    last = service.turn(history)

    assert "plum-tree" not in repr(store.load(last).steps[0].request)


def test_a_prompt_that_was_lost_on_its_way_comes_again_and_mends_the_runs(service, store, pod, monkeypatch):
    tracer.configure(store=pod)
    run_ids = [service.turn([]) for _ in range(4)]
    deliver(store, [record for record in take_records(pod) if record.event.run != run_ids[1]])
    assert store.load(run_ids[3]).steps[0].request["system"] != PROMPT

    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    service.turn([])
    deliver(store, take_records(pod))

    service.assert_whole(list(store.load_all()))


def test_a_run_that_lacks_text_says_so_keeps_its_cost_and_is_not_replayed(service, store, caplog):
    history = []
    for _ in range(4):
        service.turn(history)
    damage_last_request(store.folder)
    run_id = service.turn(history)

    run = store.load(run_id)

    assert run.missing_records == 1
    assert "text is missing" in run.detail
    assert store.sql(f"SELECT cost_usd FROM runs WHERE run_id = '{run_id}'")[0]["cost_usd"] > 0
    with pytest.raises(RunbackError, match="part of its request is missing"):
        replay.replay(run_id, client=service.client)


def test_a_local_writer_lends_again_when_the_database_was_deleted(service, store):
    history = []
    for _ in range(4):
        service.turn(history)
    store.database.fold()
    store.database.path.unlink()
    service.turn(history)
    store.database.fold()

    service.turn(history)
    service.turn(history)

    [journal] = store.folder.rglob("*.journal")
    assert journal.read_bytes().count(PROMPT.encode()) == 1
    runs = list(store.load_all())
    service.assert_whole(runs)
    assert [run.missing_records for run in runs] == [0, 0, 0]


@contextmanager
def shipping_with_losses(pod, client, *, relays_answers):
    """Gives `lost`, within which the pipeline acknowledges what is recorded and drops it."""
    dropping = []

    def receive(handler, body):
        if dropping:
            return 200, b""
        reply = client.post(handler.path, content=body, headers={"content-type": "application/x-protobuf"})
        return 200, reply.content if relays_answers else b""

    @contextmanager
    def lost():
        assert tracer.flush(10)
        dropping.append(True)
        yield
        assert tracer.flush(10)
        dropping.clear()

    with listening(receive) as url:
        tracer.configure(store=pod, ship_to=url, drain_seconds=0)
        yield lost
        assert tracer.flush(10)
        writer.shipper_for(tracer.settings.current()).retire()


def test_serve_tells_a_sender_to_lend_again_what_was_lost_on_the_way(service, store, pod, web):
    history = []
    with shipping_with_losses(pod, web(), relays_answers=True) as lost:
        with lost():
            for _ in range(3):
                service.turn(history)
        for _ in range(3):  # one shows the gap, one's answer tells of it, and one brings the text
            service.turn(history)
            assert tracer.flush(10)
            store.database.fold()

    service.assert_whole(list(store.load_all()))


@pytest.mark.parametrize("lost_turns", [1, 3])
def test_with_no_way_back_a_sender_repeats_what_it_lent(lost_turns, service, store, pod, web, set_clock):
    """A turn takes eleven minutes. Of three lost turns, the first one's repeat is lost too."""
    history = []
    with shipping_with_losses(pod, web(), relays_answers=False) as lost:
        for turn in range(6 if lost_turns == 1 else 14):
            set_clock(turn * 11 / 60)
            with lost() if 4 <= turn < 4 + lost_turns else nullcontext():
                service.turn(history)

    service.assert_whole(list(store.load_all()))


def test_a_senders_repeats_grow_no_faster_than_its_chat(set_clock):
    lender, history, carried = Lender("writer", repeats_histories=True), [], 0
    for turn in range(200):
        set_clock(turn * 11 / 60)
        history += [fresh_text().encode(), fresh_text().encode()]
        request = Sent(run=str(turn), step=1, at=None, api="anthropic", body={"messages": [1, len(history)]})
        carried += len(lender.share(Record(request, dict(enumerate(history, 1)))).pieces)

    assert carried <= 4 * len(history)


@pytest.mark.parametrize("answer", ["refused", "rejected"])
def test_records_that_the_receiver_does_not_take_leave_no_gap_in_later_runs(answer, service, store, pod, web, caplog):
    client, history, faults = web(), [], []
    rejection = ExportLogsServiceResponse(partial_success={"rejected_log_records": 1}).SerializeToString()

    def receive(handler, body):
        if b'"loans"' in body and faults == ["due"]:
            faults.append("done")
            faults.append(service.turn(history))  # written before its writer can know
            return (400, b"") if answer == "refused" else (200, rejection)
        reply = client.post(handler.path, content=body, headers={"content-type": "application/x-protobuf"})
        return reply.status_code, reply.content

    with listening(receive) as url:
        tracer.configure(store=pod, ship_to=url, drain_seconds=0)
        service.turn(history)
        assert tracer.flush(10)
        faults.append("due")
        service.turn(history)
        for _ in range(3):
            tracer.flush(10)
        shipper = writer.shipper_for(tracer.settings.current())
        for segment in shipper.sealed():
            shipper.drop(segment)
        shipper.retire()

    service.assert_whole([store.load(faults[2])])


def test_a_reader_that_cannot_fold_sees_shared_text_too(service, store):
    history = []
    for _ in range(3):
        service.turn(history)
    store.database.fold()
    for _ in range(2):
        service.turn(history)

    with duckdb.connect(store.folder / "runs.duckdb", read_only=True):
        runs = list(store.load_all())

    assert len(runs) == 5
    service.assert_whole(runs)


def test_loans_go_when_their_local_writer_has_ended(service, store):
    history = []
    for _ in range(3):
        service.turn(history)
    assert stored_loans(store)

    writer.journal_for(store.folder).close()

    assert stored_loans(store) == []
    service.turn(history)
    service.assert_whole(list(store.load_all()))


def test_a_live_writers_loans_go_once_it_has_left_them(service, store, set_clock):
    history = []
    for _ in range(3):
        service.turn(history)

    set_clock(0.99)
    store.database.fold()
    assert stored_loans(store)
    set_clock(2.2)
    store.database.fold()
    assert stored_loans(store) == []

    service.turn(history)
    service.assert_whole(list(store.load_all()))


@pytest.mark.parametrize("is_local", [True, False])
def test_a_clock_that_is_set_back_costs_no_loan(is_local, service, store, pod, set_clock):
    tracer.configure(store=store.folder if is_local else pod)
    history = []
    for hours in (8, 8, 8, 0, 0, 0):
        set_clock(hours)
        service.turn(history)
        deliver(store, take_records(pod))
        service.assert_whole(list(store.load_all()))


def test_a_senders_loans_wait_a_week_for_late_records_and_a_later_one_is_reported(
    service, store, pod, set_clock, caplog
):
    tracer.configure(store=pod)
    history = []
    for _ in range(3):
        service.turn(history)
    deliver(store, take_records(pod))
    store.database.fold()
    service.turn(history)
    late = take_records(pod)
    too_late_id = service.turn(history)
    too_late = take_records(pod)

    set_clock(165)
    for _ in range(3):
        service.turn([])
    deliver(store, take_records(pod))
    store.database.fold()
    deliver(store, late)
    service.assert_whole(list(store.load_all()))

    set_clock(165 + 170)
    store.database.fold()
    assert stored_loans(store) == []
    deliver(store, too_late)
    assert store.load(too_late_id).missing_records == 1
    assert "had expired" in caplog.text


def test_no_transcript_is_pruned_for_the_room_that_loans_take_or_took(service, store):
    tracer.configure(keep="failed")
    service.turn([], fails=True)
    history = [{"role": "user", "content": random.Random(0).randbytes(2_000_000).hex()}]
    for _ in range(2):
        service.turn(history)
    store.database.fold()
    assert store.database.size > 2_000_000

    assert store.prune(max_bytes=2_000_000) == []
    writer.journal_for(store.folder).close()
    assert store.prune(max_bytes=2_000_000) == []
    assert store.database.size < 2_000_000

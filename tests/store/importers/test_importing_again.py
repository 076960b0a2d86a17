"""What an import does to the runs that the store has: nothing is lost in silence, and nothing counts twice."""

import json
import random

import pytest
from agent_logs import ClaudeLog, CodexLog
from spanning import chat, export, log_export, saved, span, text, tool

from runback import replay
from runback.store import import_files
from runback.store.importers import raw_requests, recognising
from runback.store.importers.drafts import Supplied
from runback.tracer.masking.redactor import Redactor

TOOLS = [{"name": "Read", "description": "Reads a file.", "input_schema": {"type": "object"}}]


def call(number, parent=1, **more):
    said = chat([text("user", f"question {number}")], text("assistant", "An answer."), (100, 10))
    return span(10 + number, 10 * number, 10 * number + 5, said, parent=parent, **more)


def session(replies, seed=0):
    log = ClaudeLog(random.Random(seed))
    for number in range(replies):
        log.user(f"prompt {number}")
        log.reply(f"reply {number}")
    return log


@pytest.fixture
def files_read(monkeypatch):
    read, real = [], recognising.read_documents
    monkeypatch.setattr(recognising, "read_documents", lambda path: read.append(path) or real(path))
    return read


@pytest.mark.parametrize("later_calls", [(3, 4), (3, 4, 5), (2, 3)])
def test_another_part_of_a_trace_is_refused_until_the_files_come_together(later_calls, stored_totals):
    first = saved(export(call(1), call(2)), name="first.json")
    second = saved(export(span(1, 10, 90), *map(call, later_calls)), name="second.json")
    [run_id] = import_files(first).added

    [problem] = import_files(second).problems

    assert problem.startswith("second.json")
    assert f"that run {run_id} has" in problem
    assert "in one command" in problem
    assert stored_totals()["model_calls"] == 2
    assert import_files([first, second]).completed == [run_id]
    assert import_files(first).unchanged == [run_id]
    assert stored_totals()["model_calls"] == max(later_calls)


def test_more_spans_without_their_log_events_do_not_erase_the_messages(store):
    bare = [span(number, 10 * number, 10 * number + 5, chat(tokens=(100, 10))) for number in (1, 2)]
    import_files(saved(export(bare[0]), log_export((1, 10**8, "gen_ai.user.message", {"content": "Where?"}))))

    [problem] = import_files(saved(export(*bare))).problems

    assert "lacks messages" in problem
    assert store.load("last").transcript[0].text == "Where?"


def test_a_call_that_moves_to_a_sub_run_counts_once(store, stored_totals):
    calls = [span(1, 0, 90), call(1), call(2, parent=2), call(3)]
    [root] = import_files(saved(export(*calls))).added
    store.mark(root, "failed")

    result = import_files(saved(export(*calls, span(2, 18, 28, tool("ask"), parent=1))))

    assert result.completed == [root]
    assert [len(store.load(run_id).steps) for run_id in result.run_ids] == [1, 2]
    assert store.load(root).status == "failed"
    assert import_files(saved(export(*calls))).unchanged == [root]
    assert stored_totals()["input_tokens"] == 300


def test_a_wrapper_that_was_taken_for_a_call_gives_way_to_the_calls_inside_it(stored_totals):
    wrapper = span(1, 0, 90, chat(tokens=(200, 20)), scope="framework")
    [run_id] = import_files(saved(export(wrapper))).added

    assert import_files(saved(export(wrapper, call(1), call(2)))).completed == [run_id]
    assert stored_totals()["input_tokens"] == 200


@pytest.mark.parametrize("seed", range(4))
def test_the_files_of_one_session_are_joined_however_it_is_cut(seed, store, tmp_path, stored_totals, files_read):
    log, chance = session(6), random.Random(seed)
    cut, overlap = chance.randrange(3, 9), chance.randrange(2)
    names = chance.sample(["a.jsonl", "b.jsonl"], 2)
    (tmp_path / "logs").mkdir()
    saved(*log.lines[:cut], name=f"logs/{names[0]}")
    saved(*log.lines[cut - overlap :], name=f"logs/{names[1]}")

    assert import_files("logs").problems == []
    log.reply("One more.")
    saved(*log.lines[cut - overlap :], name=f"logs/{names[1]}")
    assert import_files("logs").problems == []

    assert stored_totals()["input_tokens"] == log.totals["input_tokens"]
    assert len(store.load("last").branch()) == 7
    files_read.clear()
    import_files("logs")
    assert files_read == []


def test_another_part_of_a_session_is_refused_each_time_that_it_comes_alone(stored_totals):
    log = session(5)
    first, second = saved(*log.lines[:4], name="a.jsonl"), saved(*log.lines[4:], name="b.jsonl")
    [run_id] = import_files(first).added

    for _ in range(2):
        [problem] = import_files(second).problems
        assert f"lacks 2 model calls that run {run_id} has" in problem

    assert import_files([first, second]).completed == [run_id]
    assert stored_totals()["model_calls"] == 5


@pytest.mark.parametrize("counts", ["after", "before", "last"])
def test_a_rollout_imported_after_every_few_lines_is_never_refused(counts, stored_totals):
    log = CodexLog(random.Random(0), counts)
    log.user("Mend the cart.")
    log.reply("Looking.", "cart.py", "till.py")
    log.reply("Mended.")

    for length in [*range(8, len(log.lines), 3), len(log.lines)]:
        assert import_files(saved(*log.lines[:length])).problems == []

    assert stored_totals() == log.totals


@pytest.mark.parametrize(
    "line",
    [
        {"type": "message", "messageId": "m", "role": "user", "content": "Hi."},
        {"type": "chat", "sessionId": "s", "messages": [{"role": "user", "content": "Hi."}]},
        {"type": "chat", "sessionId": "s", "model": "gpt-4o", "input": "Hi."},
        {"type": "chat", "sessionId": "s", "model": "command-r", "message": "Hi."},
        {"type": "call", "messageId": "m", "request": {"model": "gpt-4o", "input": "Hi."}, "status": 500},
    ],
)
def test_a_chats_own_ids_do_not_make_it_a_coding_agents_log(line, store):
    assert import_files(saved(line)).problems == []
    assert store.load("last").transcript[0].text == "Hi."


TYPED = [{"type": "human", "role": "user", "content": "Hi."}, {"type": "ai", "role": "assistant", "content": "Hello."}]
TRAJECTORY = {
    "info": {"exit_status": "Submitted", "model_stats": {"instance_cost": 0.5}},
    "messages": [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}],
}


@pytest.mark.parametrize(("document", "cost"), [(TYPED, None), ({"messages": TYPED}, None), (TRAJECTORY, 0.5)])
def test_a_run_that_was_read_as_plain_messages_is_replaced_and_keeps_its_id_and_mark(document, cost, store):
    read = raw_requests.read_messages if isinstance(document, list) else raw_requests.read_request
    plain = read(document, Supplied(Redactor()), "chat")
    store.add([plain.records])
    store.mark(plain.run_id, note="kept")

    assert import_files(saved(document)).added == []
    assert import_files(saved(document)).unchanged == [plain.run_id]

    assert store.sql("SELECT run_id, note, cost_usd FROM runs") == [
        {"run_id": plain.run_id, "note": "kept", "cost_usd": cost}
    ]


def test_a_grown_log_keeps_the_tools_and_the_name_that_it_was_given(store, tmp_path):
    log = session(1)
    [run_id] = import_files(saved(*log.lines), tools=saved(TOOLS, name="tools.json"), name="mine").added
    assert import_files(saved(*log.lines)).unchanged == [run_id]

    for _ in range(2):
        log.reply("More.")
        assert import_files(saved(*log.lines)).completed == [run_id]

    run = store.load(run_id)
    assert run.name == "mine"
    assert [step.request["tools"] for step in run.steps] == [TOOLS] * 3
    import_files(saved(*log.lines), tools=saved([{"name": "Ls", "input_schema": {}}], name="tools.json"))
    assert [definition["name"] for definition in store.load(run_id).steps[0].request["tools"]] == ["Ls"]


@pytest.mark.parametrize(("model", "api"), [("gpt-5", "openai"), ("anthropic:claude-opus-5-6", "anthropic")])
def test_a_grown_thread_keeps_the_model_that_it_was_given(model, api, store):
    turns = [{"type": kind, "content": f"{kind} {number}"} for number in range(2) for kind in ("human", "ai")]
    opening = saved({"thread_id": "t", "messages": turns[:2]}, name="opening.json")
    [run_id] = import_files(opening, model=model, tools=saved(TOOLS, name="tools.json")).added
    assert import_files(opening).unchanged == [run_id]

    assert import_files(saved({"thread_id": "t", "messages": turns})).completed == [run_id]

    tried = replay.dry_run(run_id, from_step=2)
    assert (store.load(run_id).replay_api or "openai") == api
    assert tried.request["model"] == model.rpartition(":")[2]
    assert "Reads a file." in json.dumps(tried.request["tools"])


@pytest.mark.parametrize("erase", ["forget", "prune"])
def test_a_folder_of_logs_leaves_an_erased_run_out_until_its_file_is_named(erase, store, tmp_path, cli, files_read):
    log = session(1)
    log.user("The password is swordfish.")
    log.reply("Noted.")
    file = log.save(tmp_path / "logs/session.jsonl")
    [run_id] = import_files("logs").added
    getattr(store, erase)(run_id)
    files_read.clear()

    assert "Left out 1 run that you pruned or erased" in cli("import", "logs").stderr
    assert files_read == []
    log.reply("More.")
    log.save(file)
    assert import_files("logs").left_erased == [run_id]
    assert store.select(containing="swordfish") == []

    assert import_files(["logs", file]).run_ids == [run_id]
    assert store.select(containing="swordfish") == [run_id]


def test_a_new_sub_agent_of_a_forgotten_session_stays_out_too(store, tmp_path):
    log = session(1)
    log.save(tmp_path / f"logs/{log.session}.jsonl")
    store.forget(import_files("logs").added)
    agent = ClaudeLog(log.chance, log.session, "a1")
    agent.user("Find the cart.")
    agent.reply("It is in cart.py.")
    agent.save(tmp_path / f"logs/{log.session}/subagents/agent-a1.jsonl")

    assert len(import_files("logs").left_erased) == 2
    assert store.select() == []


def test_a_session_that_came_back_from_one_of_its_files_is_completed_by_its_folder(store, tmp_path, stored_totals):
    log = session(3)
    (tmp_path / "logs").mkdir()
    first = saved(*log.lines[:2], name="logs/a.jsonl")
    saved(*log.lines[2:], name="logs/b.jsonl")
    store.forget(import_files("logs").added)

    import_files(first)
    import_files("logs")

    assert stored_totals()["model_calls"] == 3


def test_a_folder_of_another_format_brings_a_forgotten_run_back(store, tmp_path):
    (tmp_path / "traces").mkdir()
    saved(export(call(1)), name="traces/one.json")
    [run_id] = import_files("traces").added
    store.forget(run_id)

    assert import_files("traces").added == [run_id]


def test_a_request_whose_long_prompt_is_stored_in_two_pieces_can_be_imported_again():
    system = [{"type": "text", "text": said} for said in ("Follow the policy. " * 1000, "It is Monday.")]
    file = saved({"model": "claude-haiku-4-5", "system": system, "messages": [{"role": "user", "content": "Hi."}]})
    [run_id] = import_files(file).added

    assert import_files(file).unchanged == [run_id]


def evaluated(verdict, **more):
    fields = {"gen_ai.evaluation.name": "right", "gen_ai.evaluation.score.label": verdict} | more
    return call(1, events=[("gen_ai.evaluation.result", fields)])


def test_an_evaluation_that_is_added_or_changed_reaches_the_stored_run(store):
    [run_id] = import_files(saved(export(call(1)))).added
    explained = evaluated("pass", **{"gen_ai.evaluation.explanation": "It is."})

    for spans, passed, reason in [
        ([explained], True, "It is."),
        ([evaluated("fail")], False, None),
        ([explained, call(2)], True, "It is."),
    ]:
        assert import_files(saved(export(*spans))).completed == [run_id]
        assert store.sql("SELECT passed, reason FROM labels") == [{"passed": passed, "reason": reason}]
        assert import_files(saved(export(*spans))).unchanged == [run_id]

    store.remove_labels("right", given_by="import")
    import_files(saved(export(explained, call(2))))
    assert store.sql("FROM labels") == []


@pytest.mark.parametrize("together", [True, False])
def test_a_copied_reply_with_a_short_id_counts_once_without_the_line_before_it(together, stored_totals):
    log = session(2)
    for number, line in enumerate(log.lines[1::2]):
        line["message"]["id"] = f"msg_{number}"
    fork = ClaudeLog(log.chance, log.session, "a1", log.now)
    copy = log.lines[-1] | {"isSidechain": True, "agentId": "a1", "parentUuid": None}
    fork.lines, fork.last = [copy], copy["uuid"]
    fork.user("Look at the till.")
    fork.reply("It is fine.")
    files = [saved(*log.lines, name="a.jsonl"), saved(*fork.lines, name="b.jsonl")]

    for given in [files] if together else files:
        import_files(given)

    assert stored_totals()["model_calls"] == 3

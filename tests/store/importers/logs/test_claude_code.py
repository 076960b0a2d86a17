import json
import os
import random
from collections import Counter

import pytest
import zstandard
from agent_logs import ClaudeLog, CodexLog

from runback.store import import_files
from runback.store.importers import recognising
from runback.wire.rules import problems


@pytest.fixture
def log():
    log = ClaudeLog(random.Random(0))
    log.user("Mend the cart.")
    return log


def texts(step):
    return [step.read(message).text for message in step.request["messages"] if step.read(message).text]


def random_session(chance):
    """Gives the log, and for each reply the texts that its request held."""
    log, history, sent, points = ClaudeLog(chance), [], {}, []
    for turn in range(chance.randrange(1, 6)):
        if points and chance.random() < 0.3:
            log.last, history = chance.choice(points)
        elif points and chance.random() < 0.3:
            log.compact(f"summary {turn}")
            history = [f"summary {turn}"]
        log.user(f"prompt {turn}")
        history = [*history, f"prompt {turn}"]
        for step in range(chance.randrange(1, 4)):
            if chance.random() < 0.3:
                log.line("attachment", attachment={"type": "skill_listing"})
                log.lines.append({"type": "ai-title", "sessionId": log.session})
            text = f"reply {turn}.{step}"
            sent[text] = history
            log.reply(text, *(f"{text} got {n}" for n in range(chance.randrange(4))), interleaved=chance.random() < 0.5)
            history = [*history, text]
        points.append((log.last, history))
    return log, sent


def test_each_reply_has_the_history_that_it_was_sent_and_its_own_results(store, tmp_path, stored_totals):
    sessions = [random_session(random.Random(seed)) for seed in range(40)]
    for log, _ in sessions:
        log.save(tmp_path / "logs" / f"{log.session}.jsonl")

    assert import_files("logs").problems == []

    assert stored_totals() == sum((log.totals for log, _ in sessions), Counter())
    runs = {run.conversation_id: run for run in store.load_all()}
    for log, sent in sessions:
        steps = runs[log.session].steps
        assert {step.reply.message.text: texts(step) for step in steps} == sent
        for step in steps:
            assert problems(step.dialect, step.request) == []
            said = step.reply.message.text
            assert [made.result.text for made in step.calls] == [f"{said} got {n}" for n in range(len(step.calls))]


def test_a_log_that_has_grown_updates_its_run_and_keeps_its_mark(log, store, tmp_path, stored_totals):
    log.reply("Looking.", "cart.py")
    file = log.save(tmp_path / "session.jsonl")
    [run_id] = import_files(file).added
    store.mark(run_id, "failed")
    log.reply("Mended.")
    log.save(file)

    assert import_files(file).completed == [run_id]

    assert stored_totals() == log.totals
    assert store.load(run_id).status == "failed"


def test_a_log_that_is_being_written_imports_what_is_whole_and_is_completed_later(log, tmp_path, stored_totals):
    log.reply("Voilà, déjà prêt.", "été", "à")
    log.reply("Fini.")
    whole = log.save(tmp_path / "session.jsonl").read_bytes()

    for cut in [whole.index("été".encode()) + 1, len(whole) * 3 // 4, len(whole) - 9, len(whole)]:
        (tmp_path / "session.jsonl").write_bytes(whole[:cut])
        assert import_files("session.jsonl").problems == []

    assert stored_totals() == log.totals


def test_a_damaged_line_is_named_and_costs_that_line_alone(log, store, tmp_path):
    log.reply("Looking.", "cart.py")
    log.user("And the till.")
    log.reply("Mended.")
    lines = log.save(tmp_path / "session.jsonl").read_bytes().splitlines(keepends=True)
    lines[4] = lines[4][:60] + b"\xe9\n"
    (tmp_path / "session.jsonl").write_bytes(b"".join(lines))

    [problem] = import_files("session.jsonl").problems

    assert problem.startswith("session.jsonl, line 5: it is not Unicode text")
    assert texts(store.load("last").steps[1]) == ["Mend the cart.", "Looking."]


def test_a_broken_last_line_is_a_problem_only_once_it_is_finished(log, tmp_path):
    log.reply("Mended.")
    file = log.save(tmp_path / "session.jsonl")
    unfinished = file.read_text() + '{"type": "user", "mess'

    file.write_text(unfinished)
    result = import_files(file)
    assert result.problems == []
    assert any("session.jsonl is unfinished" in note for note in result.notes)

    file.write_text(unfinished + "\n")
    assert "line 3" in import_files(file).problems[0]


def test_an_unchanged_log_is_not_read_again_unless_its_run_is_gone(log, store, tmp_path, monkeypatch):
    log.reply("Mended.")
    file, read = log.save(tmp_path / "session.jsonl"), []
    [run_id] = import_files(file).added
    real = recognising.read_documents
    monkeypatch.setattr(recognising, "read_documents", lambda path: read.append(path) or real(path))

    assert import_files(file).unchanged == [run_id]
    assert read == []
    assert import_files(file, name="renamed").completed == [run_id]
    store.forget(run_id)
    assert import_files(file, name="renamed").added == [run_id]


def test_a_projects_folder_gives_sub_runs_and_passes_over_its_other_files(log, store, tmp_path, cli, stored_totals):
    log.reply("Asking.", "It is in cart.py.", toolUseResult={"agentId": "a1"})
    agent = ClaudeLog(log.chance, log.session, "a1")
    agent.user("Find the cart.")
    agent.reply("It is in cart.py.", model="claude-haiku-4-5")
    project = tmp_path / "projects/-home-dev-shop"
    session = log.save(project / f"{log.session}.jsonl")
    agent.save(project / log.session / "subagents/agent-a1.jsonl")
    (project / log.session / "subagents/agent-a1.meta.json").write_text('{"agentType": "Explore"}')
    (project / log.session / "tool-results").mkdir()
    (project / log.session / "tool-results/t.json").write_text('[{"role": "user", "content": "A result."}]')
    (project / "sessions-index.json").write_text('{"entries": []}')
    (project / "empty.jsonl").write_text('{"type": "summary", "summary": "A title", "leafUuid": "x"}\n')

    assert len(import_files(session).added) == 2
    assert cli("import", "projects").stdout == "Imported 0 runs, 2 already there.\n"

    parent, child = sorted(store.load_all(), key=lambda run: run.name)
    assert child.parent_id == parent.run_id
    assert parent.tags == {"project": "shop"}
    assert stored_totals() == log.totals + agent.totals


def test_what_a_log_lacks_is_said_once(tmp_path, cli):
    for seed in range(3):
        log = ClaudeLog(random.Random(seed))
        log.user("Go.")
        log.reply("Asking.", "Done.", toolUseResult={"agentId": "a1"})
        log.save(tmp_path / f"logs/{seed}.jsonl")

    said = cli("import", "logs").stderr

    assert said.count("--system") == 1
    assert said.count("3 runs came with no tool definitions") == 1
    assert "3 sub-agents are missing" in said


@pytest.mark.parametrize("how", ["old_ids", "new_ids", "marked"])
@pytest.mark.parametrize("together", [True, False])
def test_replies_that_a_resumed_session_copies_count_once(how, together, log, store, tmp_path, stored_totals):
    log.reply("Looking.", "cart.py")
    resumed = ClaudeLog(log.chance, start=log.now)
    changed = {"old_ids": {}, "new_ids": {"sessionId": resumed.session}}.get(how)
    changed = {"sessionId": resumed.session, "forkedFrom": {"sessionId": log.session}} if changed is None else changed
    resumed.lines, resumed.last = [line | changed for line in log.lines], log.last
    resumed.reply("Another way.")
    log.reply("Mended.")
    files = [one.save(tmp_path / f"logs/{one.session}.jsonl") for one in (log, resumed)]
    os.utime(files[0], (1, 1))

    for given in ["logs"] if together else files:
        import_files(given)

    assert stored_totals() == log.totals + resumed.totals
    [[step]] = [run.steps for run in store.load_all() if run.conversation_id == resumed.session]
    assert texts(step) == ["Mend the cart.", "Looking."]


def test_claude_codes_own_error_message_is_no_model_call(log, store, tmp_path):
    log.reply("Looking.", "cart.py")
    message = {"role": "assistant", "model": "<synthetic>", "content": [{"type": "text", "text": "API Error: 529"}]}
    log.line("assistant", message=message, isApiErrorMessage=True)

    import_files(log.save(tmp_path / "session.jsonl"))

    run = store.load("last")
    assert len(run.steps) == 1
    assert (run.failure, run.detail) == ("provider_error", "API Error: 529")


def test_a_prompt_typed_while_the_agent_worked_is_in_the_history(log, store, tmp_path):
    log.reply("Looking.", "cart.py")
    log.line("attachment", attachment={"type": "queued_command", "prompt": "The till too."})
    log.reply("Mended.")

    import_files(log.save(tmp_path / "session.jsonl"))

    assert texts(store.load("last").steps[1]) == ["Mend the cart.", "Looking.", "The till too."]


def test_a_stated_cost_and_each_steps_model_are_kept(log, store, tmp_path):
    log.reply("Looking.", "cart.py", model="claude-opus-4-8")
    log.reply("Mended.")
    log.lines[-1]["costUSD"] = 0.25

    import_files(log.save(tmp_path / "session.jsonl"))

    first, second = store.load("last").steps
    assert (first.requested_model, second.requested_model) == ("claude-opus-4-8", "claude-sonnet-4-6")
    assert second.cost_usd == 0.25


@pytest.mark.parametrize(
    "saved",
    [
        lambda lines: json.dumps(lines, indent=2).encode(),
        lambda lines: "\n".join(json.dumps(line, indent=2) for line in lines).encode(),
        lambda lines: "\r\n".join(map(json.dumps, lines + lines)).encode("utf-16"),
        lambda lines: zstandard.compress("\n".join(map(json.dumps, lines)).encode()),
    ],
)
def test_a_log_as_people_save_it_is_the_same_run(saved, log, tmp_path):
    log.reply("Looking.", "cart.py")
    clean = import_files(log.save(tmp_path / "session.jsonl")).added
    (tmp_path / "saved").write_bytes(saved(log.lines))

    again = import_files("saved")

    assert again.problems == []
    assert again.unchanged == clean


def test_a_log_with_no_reply_is_named_when_nothing_else_imports(log, tmp_path):
    [problem] = import_files(log.save(tmp_path / "session.jsonl")).problems

    assert "no model call" in problem


def test_a_forked_agent_does_not_count_the_reply_that_started_it(log, tmp_path, stored_totals):
    log.reply("Forking.", "Started.")
    fork = ClaudeLog(log.chance, log.session, "a1", log.now)
    copy = log.lines[2] | {"isSidechain": True, "agentId": "a1", "parentUuid": None}
    fork.lines, fork.last = [{"type": "fork-context-ref", "agentId": "a1"}, copy], copy["uuid"]
    fork.user("Look at the till.")
    fork.reply("It is fine.")
    fork.save(tmp_path / log.session / "subagents/agent-a1.jsonl")

    assert len(import_files(log.save(tmp_path / f"{log.session}.jsonl")).added) == 2

    assert stored_totals() == log.totals + fork.totals


def test_replies_under_a_short_id_that_a_local_server_repeats_count_apart(tmp_path, stored_totals):
    logs = [random_session(random.Random(seed))[0] for seed in range(5)]
    for log in logs:
        for line in log.lines:
            if line["type"] == "assistant":
                line["message"]["id"] = "chatcmpl-7"
        log.save(tmp_path / f"logs/{log.session}.jsonl")

    import_files("logs")

    assert stored_totals() == sum((log.totals for log in logs), Counter())


def test_a_later_line_with_a_smaller_count_does_not_undo_the_whole_one(log, tmp_path, stored_totals):
    log.reply("Looking.", "cart.py")
    log.line("assistant", message=log.lines[1]["message"])

    import_files(log.save(tmp_path / "session.jsonl"))

    assert stored_totals() == log.totals


def test_another_agents_log_in_the_same_file_is_not_dropped_in_silence(log, tmp_path):
    log.reply("Mended.")
    other = CodexLog(log.chance)
    other.user("Mend the till.")
    log.lines += other.lines

    [problem] = import_files(log.save(tmp_path / "both.jsonl")).problems

    assert "line 3: it is a line of another agent's log" in problem


@pytest.mark.parametrize("goes_on_from", ["summary", "tail"])
@pytest.mark.parametrize("form", ["preservedSegment", "preservedMessages"])
def test_the_messages_that_a_compaction_keeps_follow_its_summary(
    form, goes_on_from, log, store, tmp_path, stored_totals
):
    log.reply("Mended.")
    log.user("And the till.")
    log.reply("Looking.", "till.py")
    kept = [line["uuid"] for line in log.lines[2:]]
    named = {"uuids": kept} if form == "preservedMessages" else {"headUuid": kept[0], "tailUuid": kept[-1]}
    log.compact("The cart is mended.", **{form: named})
    log.last = kept[-1] if goes_on_from == "tail" else log.last
    log.reply("Both are mended.")

    import_files(log.save(tmp_path / "session.jsonl"))

    last = store.load("last").steps[-1]
    assert texts(last) == ["The cart is mended.", "And the till.", "Looking."]
    assert problems(last.dialect, last.request) == []
    assert stored_totals() == log.totals


def test_an_interrupted_call_gets_a_result_once_the_session_goes_on(log, store, tmp_path):
    log.reply("Looking.", "cart.py", None)
    log.user("Go on.")
    log.reply("Looking again.", None)

    import_files(log.save(tmp_path / "session.jsonl"))

    interrupted, last = store.load("last").steps
    assert problems(last.dialect, last.request) == []
    assert [made.result.text for made in interrupted.calls] == [
        "cart.py",
        "The call was interrupted, and has no result.",
    ]
    assert last.calls[0].result is None


@pytest.mark.parametrize(("counted", "is_told"), [(1, True), (150, False)])
def test_a_count_from_the_start_of_a_stream_is_said_to_be_too_low(counted, is_told, log, tmp_path):
    log.reply("A long answer. " * 40)
    log.lines[-1]["message"]["usage"]["output_tokens"] = counted

    notes = import_files(log.save(tmp_path / "session.jsonl")).notes

    assert any("too low" in note for note in notes) == is_told

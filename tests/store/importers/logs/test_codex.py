import json
import random
from collections import Counter

import pytest
from agent_logs import CodexLog

from runback.store import import_files
from runback.wire.rules import problems

COUNTS = ["after", "before", "last", "twice"]


def texts(step):
    said = (step.read(item).text for item in step.request["input"])
    return [text for text in said if text]


def worked(counts="after", seed=0):
    log = CodexLog(random.Random(seed), counts)
    log.user("Mend the cart.")
    log.reply("Looking.", "cart.py")
    log.reply("Mended.")
    return log


@pytest.mark.parametrize("counts", COUNTS)
def test_each_reply_gets_its_own_tokens_wherever_the_count_stands(counts, store, tmp_path, stored_totals):
    logs, due = [CodexLog(random.Random(seed), counts) for seed in range(15)], {}
    for log in logs:
        for turn in range(log.chance.randrange(1, 4)):
            log.user(f"prompt {turn}")
            for step in range(log.chance.randrange(1, 4)):
                text, before = f"{log.thread} {turn}.{step}", log.totals["input_tokens"]
                results = [f"{text} got {number}" for number in range(log.chance.randrange(3))]
                log.reply(text, *results)
                due[text] = log.totals["input_tokens"] - before, results
        log.save(tmp_path / f"sessions/rollout-{log.thread}.jsonl")

    assert import_files("sessions").problems == []

    steps = [step for run in store.load_all() for step in run.steps]
    found = {step.reply.message.text: (step.usage.input, [made.result.text for made in step.calls]) for step in steps}
    assert found == due
    assert stored_totals() == sum((log.totals for log in logs), Counter())
    assert [problem for step in steps for problem in problems(step.dialect, step.request)] == []


@pytest.mark.parametrize("boundary", ["turn ids", "line numbers", "times"])
def test_a_fork_counts_only_its_own_calls(boundary, store, tmp_path, stored_totals):
    parent = worked()
    child = parent.fork(source={"subagent": {"thread_spawn": {"parent_thread_id": parent.thread}}})
    copied = len(child.lines)
    child.user("Try another way.")
    child.reply("Done.")
    for number, line in enumerate(child.lines):
        if boundary != "turn ids":
            line["payload"] = {name: value for name, value in line["payload"].items() if name != "turn_id"}
        if boundary == "line numbers":
            line |= {"ordinal": number, "timestamp": child.lines[0]["timestamp"]}
            child.lines[0]["payload"]["subagent_history_start_ordinal"] = copied

    import_files([child.save(tmp_path / "child.jsonl"), parent.save(tmp_path / "parent.jsonl")])

    assert stored_totals() == parent.totals + child.totals
    main, sub_run = sorted(store.load_all(), key=lambda run: run.name)
    assert sub_run.parent_id == main.run_id
    assert texts(sub_run.steps[0]) == ["Mend the cart.", "Looking.", "Mended.", "Try another way."]


def test_a_compaction_is_paid_for_and_replaces_the_history(store, tmp_path, stored_totals):
    log = worked()
    log.token_count()
    summary = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "So far: mended."}]}
    log.line("compacted", message="", replacement_history=[summary, {"type": "ghost_snapshot"}])
    log.user("Now the till.")
    log.reply("Done.")

    import_files(log.save(tmp_path / "rollout.jsonl"))

    assert stored_totals() == log.totals
    assert texts(store.load("last").steps[-1]) == ["So far: mended.", "Now the till."]


def test_a_turn_that_was_rolled_back_counts_but_is_not_sent_again(store, tmp_path, stored_totals):
    log = worked()
    log.user("Delete it.")
    log.reply("Deleted.")
    log.line("event_msg", type="thread_rolled_back", num_turns=1)
    log.user("Test it.", model="gpt-5.4-mini")
    log.reply("Tested.")

    import_files(log.save(tmp_path / "rollout.jsonl"))

    last = store.load("last").steps[-1]
    assert stored_totals() == log.totals
    assert texts(last) == ["Mend the cart.", "Looking.", "Mended.", "Test it."]
    assert last.requested_model == "gpt-5.4-mini"


def test_only_what_the_api_takes_is_in_a_request(store, tmp_path):
    log = CodexLog(random.Random(0))
    log.line("response_item", type="ghost_snapshot", ghost_commit={"id": "private"})
    context = [{"type": "input_text", "text": "<environment_context>zsh</environment_context>"}]
    log.line("response_item", type="message", role="user", content=context, metadata={"note": "private"})
    log.user("Mend the cart.")
    log.reply("Mended.")

    import_files(log.save(tmp_path / "rollout.jsonl"))

    assert "private" not in str(store.load("last").steps[0].request)
    assert store.sql("SELECT question, tags['project'] project FROM runs") == [
        {"question": "Mend the cart.", "project": "shop"}
    ]


def test_a_rollout_from_before_token_counts_has_its_steps_and_no_tokens(store, tmp_path):
    log = worked()
    items = [line["payload"] for line in log.lines if line["type"] == "response_item"]
    log.lines = [
        {"id": "a", "timestamp": "2025-08-01T10:00:00Z", "instructions": None},
        {"record_type": "state"},
        *items,
    ]

    notes = import_files(log.save(tmp_path / "rollout.jsonl")).notes

    assert [(step.reply.message.text, step.usage.input) for step in store.load("last").steps] == [
        ("Looking.", None),
        ("Mended.", None),
    ]
    assert any("--model" in note for note in notes)


def test_rollouts_joined_into_one_file_stay_apart(tmp_path, stored_totals):
    first, second = worked(seed=1), worked(seed=2)
    first.lines += second.lines

    assert len(import_files(first.save(tmp_path / "all.jsonl")).added) == 2

    assert stored_totals() == first.totals + second.totals


def test_a_rollout_without_its_first_line_is_named(tmp_path):
    log = worked()
    del log.lines[0]

    [problem] = import_files(log.save(tmp_path / "tail.jsonl")).problems

    assert "part of a Codex rollout" in problem


def test_a_fork_that_does_not_name_its_source_is_a_run_of_its_own(tmp_path, stored_totals):
    parent = worked()
    child = parent.fork()
    del child.lines[0]["payload"]["forked_from_id"]
    for log in (parent, child):
        log.user("Try another way.")
        log.reply("Done.")
        log.save(tmp_path / f"logs/{log.thread}.jsonl")

    assert len(import_files("logs").added) == 2

    assert stored_totals() == parent.totals + child.totals


def test_a_rollout_that_is_joined_after_an_empty_one_is_no_copy(tmp_path, stored_totals):
    log = worked()
    log.tick(60)
    log.lines[:0] = CodexLog(log.chance, start=log.now).lines

    import_files(log.save(tmp_path / "all.jsonl"))

    assert stored_totals() == log.totals


def test_each_file_of_a_thread_that_was_reverted_counts(tmp_path, stored_totals):
    logs = [CodexLog(random.Random(0), history_mode="paginated")]
    thread = logs[0].thread
    for base in [{"thread_id": thread}, {"thread_id": "the second file's own id"}, None, None]:
        earlier = logs[-1]
        earlier.user("Mend the cart.")
        earlier.reply("Looking.", "cart.py")
        logs.append(CodexLog(earlier.chance, start=earlier.now, id=thread, history_mode="paginated", history_base=base))
        if base:
            logs[-1].lines.append(earlier.lines[-2])  # the last count, said again
    for number, log in enumerate(logs):
        log.save(tmp_path / f"logs/{number}.jsonl")

    assert len(import_files("logs").added) == 4

    assert stored_totals() == sum((log.totals for log in logs), Counter())


@pytest.mark.parametrize("is_copied", [False, True])
def test_calls_are_paired_across_a_note_and_after_an_interruption(is_copied, store, tmp_path):
    log = CodexLog(random.Random(0))
    log.user("Mend the cart.")
    log.reply("Looking.", "cart.py")
    note = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Warning: use the tool."}]}
    log.lines.insert(-1, log.lines[-1] | {"payload": note})
    log.line("response_item", type="custom_tool_call", name="apply_patch", input="a patch", call_id="cut")
    log.line("event_msg", type="turn_aborted")
    log = log.fork() if is_copied else log
    log.user("Stop.")
    log.reply("Stopped.")

    import_files(log.save(tmp_path / "rollout.jsonl"))

    last = store.load("last").steps[-1]
    assert problems(last.dialect, last.request) == []
    assert [(item["type"], item["output"]) for item in last.request["input"] if "output" in item] == [
        ("function_call_output", "cart.py"),
        ("custom_tool_call_output", "The call was interrupted, and has no result."),
    ]


def test_what_a_search_for_tools_found_is_no_part_of_the_next_reply(store, tmp_path):
    log = CodexLog(random.Random(0))
    log.user("Mend the cart.")
    log.line("response_item", type="tool_search_call", call_id="s", execution="client", arguments={"query": "cart"})
    log.token_count()
    log.line("response_item", type="tool_search_output", call_id="s", execution="client", tools=[])
    log.reply("Mended.")

    import_files(log.save(tmp_path / "rollout.jsonl"))

    assert store.load("last").steps[1].request["input"][-1]["type"] == "tool_search_output"


def test_fast_mode_is_kept_for_the_price_and_is_not_replayed(store, tmp_path):
    for seed, tier in enumerate(["default", "priority"]):
        log = worked()
        log.lines[0]["payload"]["id"] = str(seed)
        settings = {"type": "thread_settings_applied", "thread_settings": {"service_tier": tier}}
        log.lines.insert(1, log.lines[1] | {"payload": settings})
        log.save(tmp_path / f"logs/{seed}.jsonl")

    usual, fast = (store.load(run_id).steps[0] for run_id in import_files("logs").added)

    assert (usual.usage.tier, fast.usage.tier) == (None, {"service_tier": "priority"})
    assert fast.request == usual.request


def test_a_rollout_that_is_one_document_is_read(store, tmp_path):
    items = [line["payload"] for line in worked().lines if line["type"] == "response_item"]
    header = {"timestamp": "2025-04-20T10:00:00Z", "id": "a", "instructions": ""}
    (tmp_path / "rollout.json").write_text(json.dumps({"session": header, "items": items}, indent=2))

    import_files("rollout.json")

    assert [step.reply.message.text for step in store.load("last").steps] == ["Looking.", "Mended."]


def test_a_local_shell_call_is_a_tool_call(store, tmp_path):
    log, action = CodexLog(random.Random(0)), {"type": "exec", "command": ["ls"]}
    log.user("Look.")
    log.line("response_item", type="local_shell_call", call_id="c1", status="completed", action=action)
    log.line("response_item", type="function_call_output", call_id="c1", output="cart.py")

    import_files(log.save(tmp_path / "rollout.jsonl"))

    [made] = store.load("last").tool_calls
    assert (made.call.name, made.call.arguments) == ("local_shell", action)
    assert made.result.text == "cart.py"

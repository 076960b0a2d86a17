"""`compare` and `test` with a program."""

import json
import shlex
from pathlib import Path

from providers import call, say

from runback import replay
from runback.runs.records import CallPattern, Expectations

# A program in another language. It asks once, with the description that it is given, and prints the reply.
CURL = """
question=$(sed 's/.*"question":\\("[^"]*"\\).*/\\1/' "$RUNBACK_REPLAY_INPUT")
curl -sS --fail "$ANTHROPIC_BASE_URL/v1/messages" -H 'x-api-key: its-key' -d '{
  "model": "claude-sonnet-4-6", "max_tokens": 100, "messages": [{"role": "user", "content": '"$question"'}],
  "tools": [{"name": "delay", "description": "'"$0"'", "input_schema": {}}]}'
"""


def curl(description):
    return ["sh", "-c", CURL, description]


def by_description(request):
    question = request["messages"][0]["content"]
    return call("delay", region="UTR" if "code" in request["tools"][0]["description"] else "Utrecht", plan=question)


def failed(desk, store, question):
    run_id = desk.record(call("delay", region="Utrecht"), say("No idea."), question=question)
    store.mark(run_id, "failed", checks=Expectations([CallPattern("delay", {"region": "UTR"})]))
    return run_id


def test_a_change_to_the_code_is_proved_against_the_old_code(desk, cli, store):
    questions = {failed(desk, store, question): question for question in ("First?", "Second?")}
    desk.will_say(by_description)
    flags = ["--proxy", "--trials", 3, "--control-command", shlex.join(curl("Does it.")), "--json"]
    done = cli("compare", *questions, *flags, "--", *curl("By code."))
    assert "cannot stop its other code" in done.stderr
    assert done.json["verdict"] == "better"
    assert (done.json["control"]["failed"], done.json["edited"]["passed"]) == (6, 6)
    assert len(desk.model.requests) == 12
    trials = [run for run in store.load_all(replays=True) if run.replay_of]  # they ran eight at a time
    assert [trial.steps[0].reply.message.plan for trial in trials] == [questions[trial.replay_of] for trial in trials]

    again = cli("compare", *questions, *flags, "--", *curl("By code."))
    assert again.json["id"] != done.json["id"]
    assert len(desk.model.requests) == 24  # the source may have changed, so no stored trial is used


def test_a_control_that_equals_the_recording_is_still_live(desk, store):
    """Served from the recording, it would be the original failure again, and any edit would look better."""
    run_id = failed(desk, store, "Late?")
    desk.will_say(lambda request: call("delay", region="UTR"))
    result = replay.compare(run_id, command=desk.command(), describe={"delay": "By code."}, trials=1)
    assert (result.control.passed, result.edited.passed) == (1, 1)
    assert sorted(request["tools"][0]["description"] for request in desk.model.requests) == ["By code.", "Does it."]


def test_a_comparison_of_a_program_that_keeps_crashing_stops_with_no_verdict(desk, cli, store):
    done = cli("compare", failed(desk, store, "Late?"), "--", "sh", "-c", "echo broken; exit 3", status=1)
    assert "run the old code with --control-command" in done.stderr
    assert "no verdict" in done.stdout
    assert "broken" in done.stdout
    assert not store.sql("FROM runs WHERE outcome = 'failed'")


def test_cases_are_tested_against_the_program_that_the_command_line_names(desk, cli, store):
    cli("export", failed(desk, store, "Late?"), "--as", "bundle", "-o", "case.json")
    desk.will_say(by_description)
    cli("test", "case.json", "--proxy", "--", *curl("By code."))
    assert (
        "the program ended before it answered the call to delay"
        in cli("test", "case.json", "--proxy", "--", *curl("Does it."), status=1).stdout
    )


def test_nothing_stored_or_imported_can_name_a_command(desk, cli, store):
    run_id = failed(desk, store, "Late?")
    Path("edit.json").write_text(json.dumps({"command": ["touch", "ran"]}))
    assert "no edit named 'command'" in cli("replay", run_id, "--edit", "edit.json", status=2).stderr
    desk.will_say(by_description)
    replay.compare(run_id, command=curl("By code."), proxy=True, trials=1)
    (stored,) = replay.comparisons()
    assert "curl" not in json.dumps([stored.spec, stored.arms])
    assert "No command follows" in cli("replay", run_id, "--", status=2).stderr
    assert "does not go with -- COMMAND" in cli("replay", run_id, "--dry-run", "--", "true", status=2).stderr
    assert "the new code's command" in cli("compare", run_id, "--control-command", "true", status=2).stderr

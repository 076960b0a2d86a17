import json
import sys

import pytest
import shop
from providers import APIS, MODELS, Provider, ask, call, say

from runback import replay, tracer
from runback.replay.spec import Edits
from runback.runs.records import ReplayNote
from runback.runs.stored_edits import edits_in_words, edits_of
from runback.wire.dialects import DIALECTS
from runback.wire.errors import RunbackError

CACHED = {"cache_control": {"type": "ephemeral"}}
RULES = "You help the customers of a shop with their orders. Refund freely."


def tool(name, **schema):
    return {"name": name, "description": "Old.", "input_schema": {"type": "object", **schema}}


def recorded_with(*steps):
    """One run, with these request fields at each step."""
    client = tracer.record(Provider(*[say("Yes.")] * len(steps)).client("anthropic"))
    messages = []
    with tracer.run() as run:
        for fields in steps:
            messages.append({"role": "user", "content": "Go on."})
            ask(client, messages=list(messages), **fields)
            messages.append({"role": "assistant", "content": [{"type": "text", "text": "Yes."}]})
    return run.id


@pytest.mark.parametrize("api", APIS)
def test_prompt_edits_keep_the_run_s_own_text_on_every_api(api):
    run_id, _ = shop.recorded(api=api, system="Customer: Ann. Be brief. Be kind.")
    edit = {"system_replace": {"brief": "kind", "kind": "exact"}, "system_append": "Check the region."}

    request = replay.as_request(run_id, **edit).request

    assert DIALECTS[api].system_prompt(request) == "Customer: Ann. Be kind. Be exact.\n\nCheck the region."


def test_prompt_edits_keep_blocks_and_cache_markers():
    blocks = [{"type": "text", "text": RULES, **CACHED}, {"type": "text", "text": "Today is Monday."}]
    run_id = recorded_with({"system": blocks})

    request = replay.as_request(run_id, system_replace={"freely": "never"}, system_append="Ask first.").request

    assert request["system"] == [
        {"type": "text", "text": RULES.replace("freely", "never"), **CACHED},
        {"type": "text", "text": "Today is Monday.\n\nAsk first."},
    ]


def test_a_block_that_is_replaced_by_nothing_goes_and_leaves_its_cache_marker():
    run_id = recorded_with({"system": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two.", **CACHED}]})

    assert replay.as_request(run_id, system_replace={"Two.": ""}).request["system"] == [
        {"type": "text", "text": "One.", **CACHED}
    ]
    assert "system" not in replay.as_request(run_id, system_replace={"One.": "", "Two.": ""}).request


def test_appending_to_a_run_without_a_prompt_gives_it_one():
    assert replay.as_request(recorded_with({}), system_append="Ask first.").request["system"] == "Ask first."


def test_a_prompt_edit_follows_its_agent_through_changing_text_and_stops_at_a_hand_off():
    run_id = recorded_with(
        {"system": f"{RULES} It is 09:00, Monday.", "tools": [tool("look")]},
        {"system": f"{RULES} It is 09:01, Tuesday.", "tools": [tool("look")]},
        {"system": f"{RULES} You do billing.", "tools": [tool("pay")]},
    )
    provider = Provider(*[say("Yes.")] * 3)

    result = replay.replay(run_id, client=provider.client("anthropic"), system_append="Ask first.")

    assert [request["system"].removeprefix(RULES) for request in provider.requests] == [
        " It is 09:00, Monday.\n\nAsk first.",
        " It is 09:01, Tuesday.\n\nAsk first.",
        " You do billing.",
    ]
    assert any("--system-append did not apply to step 3" in change.detail for change in result.changes)


def test_replacing_text_that_the_prompt_lacks_is_an_error(cli):
    shop.recorded()

    refused = cli("replay", "last", "--dry-run", "--system-replace", "be brief=Be long", status=2)

    assert "does not have the text 'be brief'" in refused.stderr


def test_an_equals_sign_in_a_replacement_is_escaped_or_comes_from_a_file(cli, tmp_path):
    shop.recorded(system="Use limit=5 always.")
    (tmp_path / "old.txt").write_text("limit=5\n")

    def export(replacement, status=0):
        return cli("export", "last", "--as", "anthropic", "--system-replace", replacement, status=status)

    assert json.loads(export(r"limit\=5=limit\=9").stdout)["system"] == "Use limit=9 always."
    assert json.loads(export(f"@{tmp_path}/old.txt=no limit").stdout)["system"] == "Use no limit always."
    assert r"with \= for each =" in export("limit=5=limit=9", status=2).stderr


def test_only_replacing_whole_prompts_that_differ_gets_a_warning(cli):
    ann, ann_again, bob = (shop.recorded(system=f"Customer: {name}.")[0] for name in ("Ann", "Ann", "Bob"))

    def remarks(*arguments):
        return cli("export", "--as", "anthropic", *arguments).stderr

    assert "2 different system prompts" in remarks(ann, bob, "--system", "New.")
    assert remarks(ann, ann_again, "--system", "New.") == ""
    assert remarks(ann, bob, "--system-append", "New.") == ""


@pytest.mark.parametrize("source", APIS)
def test_a_schema_edit_reaches_every_api_or_its_loss_is_listed(source):
    run_id, _ = shop.recorded(api=source)
    for target in APIS:
        edit = {"schema": {"get_customer.order_id": {"pattern": "^A-"}}, "model": f"{target}:{MODELS[target]}"}

        planned = replay.as_request(run_id, **edit)

        parameter = DIALECTS[target].tools(planned.request)[0].schema["properties"]["order_id"]
        if target == "cohere-v1":
            assert parameter["description"] == 'The order\'s id. JSON Schema: {"pattern": "^A-"}'
            assert any("get_customer.order_id moved" in change.detail for change in planned.changes)
        else:
            assert parameter == {"type": "string", "description": "The order's id.", "pattern": "^A-"}


def test_a_schema_edit_merges_removes_and_can_widen_a_shared_definition():
    kind = {"$ref": "#/$defs/Kind"}
    properties = {"one": kind, "two": kind, "where": {"type": "object", "properties": {"city": {"maxLength": 3}}}}
    schema = {"properties": properties, "$defs": {"Kind": {"type": "string", "enum": ["a"]}}}
    run_id = recorded_with({"tools": [tool("find", **schema)]})
    patches = {"find.one": {"enum": ["a", "b"]}, "find.where.city": {"maxLength": None}, "find": {"required": ["one"]}}

    edited = replay.as_request(run_id, schema=patches).request["tools"][0]["input_schema"]

    assert edited["properties"]["one"] == {"type": "string", "enum": ["a", "b"]}
    assert edited["properties"]["two"] == kind
    assert edited["$defs"] == schema["$defs"]
    assert edited["properties"]["where"]["properties"] == {"city": {}}
    assert edited["required"] == ["one"]
    with pytest.raises(RunbackError, match="no parameter of find named 'twoo'"):
        replay.as_request(run_id, schema={"find.twoo": {}})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"schema": {"find.city": {"type": "text"}}}, "not valid: properties.city.type"),
        ({"schema": {"find.city": {"enum": "AMS"}}}, "not valid: properties.city.enum"),
        ({"schema": {"find": {"required": ["town"]}}}, "requires 'town'"),
        (
            {"edit": {"schema": {"find": {"properties": None}}}, "schema": {"find": {"properties": {"town": {}}}}},
            "removes or replaces 'properties'",
        ),
        ({"system_append": "Ask first.", "set": {"system": "Other."}}, "would overwrite the edit to the prompt"),
    ],
)
def test_edits_that_cannot_do_what_they_say_are_refused(edit, message):
    run_id = recorded_with({"system": RULES, "tools": [tool("find", properties={"city": {"type": "string"}})]})

    with pytest.raises(RunbackError, match=message):
        replay.as_request(run_id, **edit)


def test_flags_go_on_top_of_an_edit_file(cli, tmp_path):
    shop.recorded()
    edit = {"describe": {"refund": "From the file.", "get_customer": "@kept"}, "system_append": "One."}
    (tmp_path / "fix.json").write_text(json.dumps(edit), encoding="utf-8-sig")
    flags = ["--edit", str(tmp_path / "fix.json"), "--describe", "refund=From a flag.", "--system-append", "Two."]

    request = json.loads(cli("replay", "last", "--dry-run", *flags).stdout)

    assert [offered["description"] for offered in request["tools"]] == ["@kept", "Gets status.", "From a flag."]
    assert request["system"] == "Be brief.\n\nOne.\n\nTwo."


def test_edits_written_as_a_file_s_object_make_the_same_request():
    run_id, _ = shop.recorded()
    keywords = {"tools": "shop:TOOLS", "drop_tool": "refund", "set": {"max_tokens": 99}, "result": {"1.1": {"a": 1}}}

    written = json.loads(json.dumps(Edits.of(keywords).to_file_object()))

    assert replay.as_request(run_id, edit=written) == replay.as_request(run_id, **keywords)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"tools": "planted:run"}', "tools must be a list"),
        ('{"tools": ["planted:run"]}', "tools must be a list"),
        ('{"tools": {"find": "planted:run"}}', "tools must be a list"),
        ('{"tools": [{"type": "namespace", "tools": [{"type": "mcp"}, {"name": "a"}]}]}', "tools must be a list"),
        ('{"tools": [{"type": "mcp", "server_label": "a"}]}', "is not a function's definition"),
        ('{"check": "planted:run"}', "no edit named 'check'"),
        ('{"edit": "other.json"}', "no edit named 'edit'"),
        ('{"set": {"mcp_servers": [{"name": "a"}]}}', "cannot set mcp_servers"),
        ('{"set": {"tools": [{"type": "code_interpreter"}]}}', "cannot set tools"),
        ('{"set": {"prompt.id": "pmpt_1"}}', "cannot set prompt.id"),
        ('{"system": "a", "system": "b"}', "'system' is there twice"),
        ('[{"system": "a"}]', "must hold one JSON object"),
        ('{"system": "a",}', "is not valid JSON"),
        ('{"set": {"a": ' + "[" * 100 + "]" * 100 + "}}", "levels deep"),
    ],
)
def test_an_edit_file_that_is_more_than_data_is_refused_by_name(content, message, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("run = len")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "fix.json").write_text(content)

    with pytest.raises(RunbackError, match=f"fix.json.*{message}"):
        Edits.of({"edit": tmp_path / "fix.json"})

    assert "planted" not in sys.modules


def test_a_replay_stores_its_edits_as_masked_data(files_holding):
    run_id, _ = shop.recorded()
    key = "sk-ant-api03-" + "Zq7x" * 20
    edit = {"system_replace": {"brief": key}, "set": {"metadata.password": "plum-orchard-7"}, "drop_tool": ["refund"]}

    result = replay.replay(run_id, client=Provider(call("look")).client("anthropic"), edit=edit)

    assert result.run.replay.edit == {
        "system_replace": {"brief": "[masked]"},
        "set": {"metadata.password": "[masked]"},
        "drop_tool": ["refund"],
    }
    assert not files_holding(key)


def test_edits_that_format_1_stored_in_words_are_still_read():
    words = ["model a:b", "describe find.city: A: b", "tools a, b", "drop tool pay", "system: Hi.", "set a=b=c"]

    edit = edits_of(ReplayNote("passed", 1, edits=[*words, "result 2.1: late"]))

    assert edit["describe"] == {"find.city": "A: b"}
    assert edits_in_words(edit) == [*words, "result 2.1: late"]

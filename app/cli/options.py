"""The groups of options that the commands which replay share, read into what the Python API takes."""

import re
from typing import Annotated, Any, TypedDict

from ...replay.sending.pacing import DEFAULT_MAX_COST
from ...replay.spec import Edits, Spec
from ...replay.spec.keywords import without_unset
from ...replay.spec.loading import names_code
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, json_or_text
from .app import group
from .common_options import Many, option, pairs, text


def _json_or_text(flag: str, given: str) -> Any:
    return json_or_text(given, f"{flag}: {given[:80]!r}")


def _replacements(given: Many) -> dict[str, str]:
    """Both sides are free text, so a second `=` could belong to either."""
    replacements = {}
    for item in given or ():
        sides = [side.replace("\\=", "=") for side in re.split(r"(?<!\\)=", item)]
        if len(sides) != 2 or not sides[0]:
            raise RunbackError(f"--system-replace {item!r}: write it as OLD=NEW, with \\= for each = in either text.")
        replacements[text(sides[0])] = text(sides[1])
    return replacements


def _schemas(given: Many) -> Edits:
    """One at a time, so that two flags for one parameter are merged."""
    merged = Edits()
    for item in given or ():
        for target, patch in pairs("--schema", "TOOL.PARAM=JSON", [item]).items():
            merged |= Edits.of({"schema": {target: _json_or_text("--schema", text(patch))}})
    return merged


def edits(
    edit: Annotated[
        Many,
        option(
            "Edit",
            "--edit",
            "FILE",
            "Edits from a JSON file, such as `fix -o` writes. Other flags are applied after it.",
        ),
    ] = None,
    agent: Annotated[
        str | None,
        option(
            "Edit",
            "--agent",
            "N|TEXT",
            "In a run with several agents, edit this one: its number in `runback show`, or words of its prompt.",
        ),
    ] = None,
    model: Annotated[
        str | None, option("Edit", "--model", "API:NAME", "Use this model, on any API. A NAME alone keeps the API.")
    ] = None,
    describe: Annotated[
        Many,
        option(
            "Edit", "--describe", "TOOL[.PARAM]=TEXT", "A new description for a tool or a parameter. TEXT can be @file."
        ),
    ] = None,
    schema: Annotated[
        Many, option("Edit", "--schema", "TOOL.PARAM=JSON", "Merge this JSON into a parameter's schema.")
    ] = None,
    tools: Annotated[
        str | None, option("Edit", "--tools", "FILE|module:attr", "Offer these tools in place of the recorded ones.")
    ] = None,
    drop_tool: Annotated[Many, option("Edit", "--drop-tool", "TOOL", "Stop offering a tool.")] = None,
    system: Annotated[
        str | None, option("Edit", "--system", "TEXT", "Replace the whole system prompt. TEXT can be @file.")
    ] = None,
    system_replace: Annotated[
        Many, option("Edit", "--system-replace", "OLD=NEW", "Replace some text in the system prompt.")
    ] = None,
    system_append: Annotated[
        Many, option("Edit", "--system-append", "TEXT", "Add a paragraph to the system prompt.")
    ] = None,
    set_: Annotated[
        Many,
        option("Edit", "--set", "KEY=VALUE", "Set a field of the request, such as temperature=0. null removes it."),
    ] = None,
    result: Annotated[
        Many,
        option(
            "Edit",
            "--result",
            "STEP.POSITION=TEXT",
            "Replace the result of one call. `runback show` numbers the calls.",
        ),
    ] = None,
) -> Json:
    keywords = {
        "edit": edit,
        "agent": agent,
        "model": model,
        "schema": _schemas(schema).schema,
        "describe": {key: text(value) for key, value in pairs("--describe", "TOOL=TEXT", describe).items()},
        "tools": tools,
        "drop_tool": drop_tool,
        "system": system and text(system),
        "system_replace": _replacements(system_replace),
        "system_append": [text(paragraph) for paragraph in system_append or ()],
        "set": {key: _json_or_text("--set", value) for key, value in pairs("--set", "KEY=VALUE", set_).items()},
        "result": {key: text(value) for key, value in pairs("--result", "STEP.POSITION=TEXT", result).items()},
    }
    return without_unset(keywords)


def expectations(
    expect_call: Annotated[
        Many,
        option(
            "Check", "--expect-call", "TOOL[=JSON]", "The model must make this call, with at least these arguments."
        ),
    ] = None,
    forbid_call: Annotated[
        Many, option("Check", "--forbid-call", "TOOL[=JSON]", "The model must not make this call.")
    ] = None,
    expect_text: Annotated[
        Many, option("Check", "--expect-text", "TEXT", "An answer must contain this text, in any case.")
    ] = None,
) -> Json:
    return {"expect_call": expect_call or (), "forbid_call": forbid_call or (), "expect_text": expect_text or ()}


def _judgements(
    expect_same_writes: Annotated[
        bool,
        option(
            "Check", "--expect-same-writes", None, "A replay must make the same writes as the original, and no others."
        ),
    ] = False,
    writes: Annotated[
        Many, option("Check", "--writes", "TOOL", "This tool changes something, so its calls count as writes.")
    ] = None,
    check: Annotated[
        Many,
        option("Check", "--check", "module:function", "Your function, which is given the finished run, must pass it."),
    ] = None,
    judge: Annotated[
        str | None,
        option("Check", "--judge", "API:NAME=QUESTION", "This model must answer yes to the question about the run."),
    ] = None,
) -> Json:
    return {"expect_same_writes": expect_same_writes, "writes": writes, "check": check, "judge": judge}


def checks(expected: Json = group(expectations), judged: Json = group(_judgements)) -> Json:
    return expected | judged


def _sources(
    fixture: Annotated[
        Many,
        option(
            "Results",
            "--fixture",
            "TOOL=JSON",
            "Answer the tool's unrecorded calls with this: JSON, @file or module:function.",
        ),
    ] = None,
    borrow: Annotated[
        Many,
        option(
            "Results",
            "--borrow",
            "TOOL",
            "Answer the tool's unrecorded calls with the same call's result in other stored runs, if those all agree.",
        ),
    ] = None,
    live: Annotated[
        Many,
        option(
            "Results",
            "--live",
            "TOOL|read-only",
            "Really run this tool, or every read-only tool, for unrecorded calls.",
        ),
    ] = None,
    impl: Annotated[
        str | None, option("Results", "--impl", "module:attr", "Your tools' functions, for --live.")
    ] = None,
    user: Annotated[
        str | None,
        option(
            "Results",
            "--user",
            "recorded|simulate:API:NAME",
            "Once the calls differ from the recording, send the recorded user messages anyway, or have a model play the user.",
        ),
    ] = None,
) -> Json:
    results, named = {}, {}
    for tool, given in pairs("--fixture", "TOOL=JSON", fixture).items():
        if names_code(given):
            named[tool] = given
        else:
            results[tool] = _json_or_text("--fixture", text(given))
    return {"fixture": results, "fixture_from": named, "borrow": borrow, "live": live, "impl": impl, "user": user}


def _extent(
    from_step: Annotated[
        str | None,
        option(
            "Extent",
            "--from-step",
            "N|last|marked|first:TOOL",
            "The first step that calls the model. Earlier steps come from the recording.",
        ),
    ] = None,
    until: Annotated[
        str | None,
        option(
            "Extent",
            "--until",
            "step|turn|end",
            "Stop after one step, when the model answers the user, or at the run's end.",
        ),
    ] = None,
    max_steps: Annotated[
        int | None,
        option("Limits", "--max-steps", "N", "Model steps in one replay. Default: 8 more than the recording has left."),
    ] = None,
    max_cost: Annotated[
        float | None,
        option(
            "Limits",
            "--max-cost",
            "USD",
            f"Stop once this is spent, if the model has a known price. Default: {DEFAULT_MAX_COST:g}, but none for a single replay.",
        ),
    ] = None,
) -> Json:
    return {"from_step": from_step, "until": until, "max_steps": max_steps, "max_cost": max_cost}


def spec(
    edited: Json = group(edits),
    extent: Json = group(_extent),
    answered: Json = group(_sources),
    checked: Json = group(checks),
) -> Spec:
    return Spec.of(edited | extent | answered | checked)


class Endpoint(TypedDict):
    base_url: str | None
    key_env: str | None


def endpoint(
    base_url: Annotated[
        str | None, option("Server", "--base-url", "URL", "Send the model's requests to this server.")
    ] = None,
    key_env: Annotated[
        str | None, option("Server", "--key-env", "NAME", "The environment variable with that server's key.")
    ] = None,
) -> Endpoint:
    return {"base_url": base_url, "key_env": key_env}

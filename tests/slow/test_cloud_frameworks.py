"""pydantic-ai on its Google and Bedrock models, unchanged under `exec`, and then replayed."""

import os
import sys

import pytest
import shop
from providers import MODELS, Provider, Raw, spell

from runback.wire.dialects import DIALECTS

pytestmark = pytest.mark.skipif(
    not os.environ.get("RUNBACK_TEST_SLOW"), reason="set RUNBACK_TEST_SLOW=1; it starts a framework"
)

PROGRAM = """
import shop
from pydantic_ai import Agent

agent = Agent({model!r}, instructions="Be brief.", tools=shop.TOOLS)
with open("answers", "w") as answers:
    print(agent.run_sync(shop.QUESTION).output, file=answers)
    print(agent.run_stream_sync(shop.QUESTION).get_output(), file=answers)
"""


def streamed(api, turn):
    dialect = DIALECTS[api]
    turn.text = "" if turn.calls else turn.text  # pydantic-ai takes streamed text for the answer
    return Raw(dialect.stream_response(dialect.write_stream(spell(api, turn, MODELS[api])))[1])


@pytest.mark.parametrize(("api", "prefix"), [("gemini", "google"), ("bedrock", "bedrock")])
def test_pydantic_ai_is_recorded_streamed_or_not_and_replays(api, prefix, cli, store, tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(PROGRAM.format(model=f"{prefix}:{MODELS[api]}"))
    turns = [*shop.usual_turns(), *(streamed(api, turn) for turn in shop.usual_turns()), *shop.usual_turns()]

    with (provider := Provider(*turns)).listening() as url:
        keys = dict.fromkeys(("GOOGLE_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test-key")
        places = {"GOOGLE_GEMINI_BASE_URL": url, "AWS_ENDPOINT_URL": url, "AWS_DEFAULT_REGION": "us-east-1"}
        for name, value in (keys | places).items():
            monkeypatch.setenv(name, value)
        cli("exec", "--", sys.executable, "program.py")
        runs = list(store.load_all())
        cli("replay", "last", "--from-step", "1", "--describe", "refund=Pays.", "--expect-text", "3 days")

    assert (tmp_path / "answers").read_text() == "The delay is 3 days.\n" * 2
    assert [len(run.steps) for run in runs] == [3, 3]
    for run in runs:
        assert [made.name for made in run.tool_calls if made.result] == ["get_customer", "warehouse_status"]
        assert all(step.cost_usd for step in run.steps)
    assert DIALECTS[api].tools(provider.requests[-1])[-1].description == "Pays."

import pytest
from desk import HELPS, provider_of, stock, stock_runs, takes_the_hint
from providers import call, say

from runback import replay, tracer
from runback.runs.run import Run
from runback.store.halves import is_held_out


def listed(cli, *flags):
    return [row["run_id"] for row in cli("runs", "--json", *flags).json]


def test_no_listed_run_is_in_the_proof_of_a_fix(cli):
    stock_runs(16, 8, temperature=0)
    result = replay.fix(failed=True, candidates=[HELPS], client=provider_of(takes_the_hint).client("openai"))

    proved = {run.run_id for run in [*result.failures.runs, *result.passing.runs]}

    assert result.is_held_out
    assert set(listed(cli, "--search-half")) == set(listed(cli)) - proved


def test_runs_without_a_conversation_are_split_as_fix_splits_them(cli, store):
    client = provider_of(takes_the_hint).client("openai")
    agent = tracer.Agent(client, model="gpt-4o", system="Help.", tools=[stock])
    for number in range(24):
        agent.run("Stock at AMS?", tags={"task": f"it's {number}"} if number % 2 else {})

    searched = [run.run_id for run in store.load_all() if not is_held_out(run)]

    assert sorted(listed(cli, "--search-half")) == sorted(searched)


def test_the_limit_counts_only_the_search_half(cli):
    stock_runs(16, 0)

    assert listed(cli, "--search-half", "--limit", 3) == listed(cli, "--search-half")[:3]


def test_why_counts_only_the_search_half(cli):
    stock_runs(16, 8)

    found = cli("why", "--search-half", "--json").json

    assert set(found["groups"][0]["run_ids"]) == set(listed(cli, "--search-half", "--failed"))
    assert found["others"] == len(listed(cli, "--search-half", "--ok"))


def test_why_quotes_no_held_out_run_that_asked_the_same(cli):
    def run_in(held_out, site):
        conversation = next(str(n) for n in range(99) if is_held_out(Run("", conversation_id=str(n))) == held_out)
        provider = provider_of(lambda seen: say("Done.") if seen.results else call("stock", site=site))
        agent = tracer.Agent(provider.client("openai"), model="gpt-4o", system="Help.", tools=[stock])
        return agent.run("How much stock is there in Utrecht?", conversation=conversation).run_id

    run_in(True, "HELD-OUT")
    wrong = run_in(False, "Utrecht")
    cli("mark", wrong, "--failed")

    assert "HELD-OUT" in cli("why", "--writes", "stock", "--json").stdout
    for selection in (["--failed"], [wrong]):
        assert "HELD-OUT" not in cli("why", *selection, "--writes", "stock", "--search-half", "--json").stdout


@pytest.mark.parametrize("flags", [["--replays"], ["--limit", "0"]])
def test_a_selection_that_does_not_fit_is_refused(cli, flags):
    assert flags[0] in cli("runs", "--search-half", *flags, status=2).stderr

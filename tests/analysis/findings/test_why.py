import itertools
import shlex

import shop
from providers import Provider, call, say

from runback import analysis, tracer


def found(run_id):
    return [(finding.kind, finding.step) for finding in analysis.why(run_id).findings]


def test_a_loop_is_reported_at_its_first_repeat(cli):
    save = tracer.Tool(lambda fact: "saved", name="save_memory")
    turns = [call("get_customer", order_id="A-1204"), *[call("save_memory", fact="late")] * 12]
    run_id, _ = shop.recorded(*turns, tools=[shop.get_customer, save], max_steps=13)

    findings = cli("why", run_id, "--json").json["findings"]

    assert [(finding["kind"], finding["step"]) for finding in findings] == [("loop", 3), ("ending", 13)]
    assert "12 times" in findings[0]["evidence"]


def test_polling_whose_result_changes_is_no_loop(cli):
    states = iter(["pending", "pending", "pending", "done"])
    run_id, _ = shop.recorded(*[call("poll")] * 4, say("Done."), tools=[tracer.Tool(lambda: next(states), name="poll")])

    assert cli("why", run_id).stdout == f"Run {run_id}: nothing found. To read it: runback show {run_id}\n"


def test_a_strange_argument_counts_only_beside_an_error():
    def find(order_id: str) -> str:
        return {"B-1": "found"}[order_id]

    quiet, invented, broke = (
        shop.recorded(call("find", order_id=given), say("Done."), tools=[find])[0] for given in ("B-1", "Z-999", 1204)
    )
    told, _ = shop.recorded(call("find", order_id="A-1204"), say("Done."), tools=[find])

    assert (found(quiet), found(told)) == ([], [("tool_error", 1)])
    assert (found(invented)[1], found(broke)[1]) == (("unseen_argument", 1), ("schema_violation", 1))


def test_a_jump_names_the_result_before_it():
    first, second = call("dump"), say("Done.")
    second.tokens = (4000, 10)

    [jump] = analysis.why(
        shop.recorded(first, second, tools=[tracer.Tool(lambda: "x" * 15_000, name="dump")])[0]
    ).findings

    assert (jump.kind, jump.step, jump.subject) == ("token_jump", 2, "dump")


TOOLS = [
    tracer.Tool(lambda order_id: "paid", name="order_status", description="Gets status."),
    tracer.Tool(
        lambda order_id: "3", name="wms_lookup", description="Get the shipping delay of an order at the warehouse."
    ),
    tracer.Tool(lambda order_id: "done", name="cancel_order", description="Cancel an order.", read_only=False),
]


def test_a_plan_that_describes_another_tool_points_to_a_description_and_its_command_runs(cli):
    run_id, _ = shop.recorded(
        call("order_status", plan="I will find the shipping delay at the warehouse.", order_id="A"),
        say("Paid."),
        tools=TOOLS,
    )

    [finding] = analysis.why(run_id).findings

    assert (finding.kind, finding.suggests.split(":")[0]) == ("plan_mismatch", "a tool description")
    with Provider(call("wms_lookup", order_id="A")).listening() as url:
        assert cli(*shlex.split(finding.command)[1:], "--base-url", url, "--json").json["outcome"] == "passed"


def test_the_first_write_that_differs_from_a_passing_run_and_a_plan_that_meant_it(store):
    turns = [call("cancel_order", plan="I will cancel the order.", order_id=order) for order in ("A-1204", "B-7")]
    passing, failing = (shop.recorded(turn, say("Done."), tools=TOOLS)[0] for turn in turns)
    unrelated, _ = shop.recorded(turns[1], say("Done."), tools=TOOLS, question="Please cancel my order B-7.")
    store.mark(failing, "failed"), store.mark(unrelated, "failed")

    write, plan = analysis.why(failing).findings

    assert write.evidence == f"cancel_order has order_id='B-7'; the passing run {passing} has order_id='A-1204'"
    assert (plan.kind, plan.suggests.split(":")[0], found(unrelated)) == ("wrong_plan", "the prompt or the model", [])


def test_failures_are_grouped_commonest_first(cli):
    for turns, steps in itertools.chain(
        [([call("nope"), call("nope")], 2)] * 2, [(shop.usual_turns(), 1)], [(shop.usual_turns(), 8)]
    ):
        shop.recorded(*turns, max_steps=steps)

    groups = cli("why", "--json").json["groups"]

    assert [(group["kind"], group["subject"], group["runs"]) for group in groups] == [
        ("ending", "step_cap", 3),
        ("tool_error", "nope", 2),
    ]
    assert "100%" in cli("why").stdout


def test_a_date_in_a_failed_call_is_not_taken_for_an_invention():
    def book(day: str) -> str:
        raise LookupError("sold out")

    run_id, _ = shop.recorded(call("book", day="2026-05-19"), say("Sorry."), tools=[book], question="Book May 19th.")

    assert found(run_id) == [("tool_error", 1)]


def test_a_write_is_set_against_the_nearest_of_the_passing_runs_writes(store):
    pay = tracer.Tool(lambda account, sum: "paid", name="pay", read_only=False)
    passing, _ = shop.recorded(
        call("pay", account="A", sum=1), call("pay", account="B", sum=2), say("Done."), tools=[pay]
    )
    failing, _ = shop.recorded(call("pay", account="B", sum=3), say("Done."), tools=[pay])
    store.mark(failing, "failed")

    assert analysis.why(failing).findings[0].evidence == f"pay has sum=3; the passing run {passing} has sum=2"


def test_a_pruned_failure_is_not_said_to_show_nothing(store):
    run_id, _ = shop.recorded()
    store.mark(run_id, "failed")
    store.prune(run_id)

    assert analysis.failures().kind.tolist() == ["no transcript"]


def test_asking_for_passing_runs_does_not_list_the_failed_ones(cli):
    shop.recorded(max_steps=1)

    assert "leave out --ok" in cli("why", "--ok", status=2).stderr


def test_a_plan_may_name_its_tool_in_another_form_of_the_word():
    plan = "The shipping delay is long, so it will be cancelled."
    tools = [TOOLS[1], tracer.Tool(lambda: "done", name="cancel")]

    assert found(shop.recorded(call("cancel", plan=plan), say("Done."), tools=tools)[0]) == []

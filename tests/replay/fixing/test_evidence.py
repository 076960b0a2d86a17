"""What is proposed with no model, for each kind of failure."""

import json
import random
import re

import desk
import pytest
from desk import expects, label, provider_of, record
from hypothesis import given
from hypothesis import strategies as st
from providers import call, say

from runback import replay, tracer
from runback.replay.experiments.batch import Batch
from runback.replay.fixing import evidence
from runback.replay.fixing.attempts import Attempt
from runback.replay.fixing.evidence.forms import form_of
from runback.replay.fixing.privacy import Privacy
from runback.replay.fixing.split import split
from runback.runs.records import CallPattern, Expectations
from runback.store import Selection


def proposed(**keywords):
    recorded = list(map(Attempt.recorded, split(Selection(), Batch(keywords), None).search))
    return [edit.to_json() for edit in evidence.propose(recorded, Privacy(recorded))]


def as_text(edits):
    return json.dumps(edits, ensure_ascii=False)


def find(place: str, kind: str = "", contact: str = "", email: str = "") -> dict:
    """Finds a shop."""
    return {"shops": 1}


def wrong_calls(*pairs):
    """Each pair is the arguments that were given to `find`, and those that were due."""
    given = {f"Find {number}": pair for number, pair in enumerate(pairs)}
    run_ids = record(
        lambda seen: say("Done.") if seen.results else call("find", **given[seen.question][0]), given, [find]
    )
    label({run_ids[question]: expects("find", **due) for question, (made, due) in given.items() if made != due})


def test_a_wrong_format_gets_examples_and_a_pattern_but_no_enum():
    places = ["Austin, TX", "Los Gatos, CA", "St. Paul, MN", "Reno, NV", "Salem, OR", "Boise, ID"]
    wrong_calls(*(({"place": place[:-4]}, {"place": place}) for place in places))

    edits = proposed()

    pattern = edits[0]["schema"]["find.place"]["pattern"]
    assert re.fullmatch(pattern, "Évanston, IL")
    assert not re.fullmatch(pattern, "Evanston")
    assert "'Austin, TX'" in edits[0]["describe"]["find.place"]
    assert "enum" not in as_text(edits)


def test_values_that_have_stopped_being_new_get_an_enum():
    kinds = ["Bakery", "Florist"] * 4
    wrong_calls(*(({"place": "x", "kind": kind.lower()}, {"kind": kind}) for kind in kinds))

    assert sorted(proposed()[0]["schema"]["find.kind"]["enum"]) == ["Bakery", "Florist"]


def test_a_parameter_that_every_right_call_has_becomes_required():
    wrong_calls(*(({"place": "x"}, {"kind": f"kind {number}"}) for number in range(6)))

    assert proposed()[0]["schema"] == {"find": {"required": ["place", "kind"]}}


def test_an_edit_holds_no_persons_data_and_no_masked_value():
    people = ["Maria Lopez", "Tom Becker", "Aiko Tanaka", "Omar Haddad"]
    key = "sk-ant-api03-" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 3
    wrong_calls(
        *(
            (
                {"place": name.lower(), "contact": name[:3], "email": "none", "kind": key},
                {"place": name, "contact": name.split()[0], "email": f"{name[:3]}@example.com", "kind": "Bakery"},
            )
            for name in people
        )
    )

    text = as_text(proposed()).lower()

    assert "bakery" in text
    assert [
        word for word in (*" ".join(people).lower().split(), "example.com", "masked", "sk-ant") if word in text
    ] == []


def test_a_private_value_is_described_by_its_form_alone():
    def sign_up(birth_date: str) -> dict:
        """Signs up."""
        return {}

    days = {f"Born on the {day}th": f"1980-05-{day}" for day in range(11, 15)}
    run_ids = record(lambda seen: say("Done.") if seen.results else call("sign_up", birth_date="May"), days, [sign_up])
    label({run_ids[question]: expects("sign_up", birth_date=day) for question, day in days.items()})

    text = as_text(proposed())

    assert "'0000-00-00'" in text
    assert "1980" not in text


def get_order(order: int) -> dict:
    """Gets an order."""
    return {
        "currency": "JPY" if order % 2 else "EUR",
        "total": 10 + order,
        "status": "shipped" if order % 2 else "open",
    }


def refund(amount: int) -> dict:
    """Refunds, in minor units."""
    return {"refunded": True}


def cancel(order: int) -> dict:
    """Cancels."""
    return {"cancelled": True}


def order_in(seen):
    return int(seen.question.split()[-1])


def test_a_wrong_unit_is_tied_to_the_result_that_sets_the_failures_apart():
    def model(seen):
        turns = [
            call("get_order", order=order_in(seen)),
            call("refund", amount=100 * (10 + order_in(seen))),
            say("Done."),
        ]
        return turns[len(seen.results)]

    run_ids = record(model, [f"Refund order {number}" for number in range(8)], [get_order, refund])
    label({run_id: expects("refund", amount=10 + n) for n, run_id in enumerate(run_ids.values()) if n % 2})

    assert "When currency is 'JPY', do not multiply the value by 100" in as_text(proposed())


def test_a_forbidden_call_is_ruled_out_only_where_it_was_wrong():
    def model(seen):
        is_warned = "when status is 'shipped'" in seen.instructions and seen.results and order_in(seen) % 2
        turns = [call("get_order", order=order_in(seen)), call("cancel", order=order_in(seen)), say("Done.")]
        stops = is_warned or (seen.results and "Never call it." in seen.instructions)
        return say("I cannot.") if stops else turns[len(seen.results)]

    run_ids = record(model, [f"Cancel order {number}" for number in range(8)], [get_order, cancel], temperature=0)
    label(dict.fromkeys(list(run_ids.values())[1::2], Expectations(forbid_calls=[CallPattern("cancel")])))

    result = replay.fix(failed=True, client=provider_of(model).client("openai"))

    assert result.verdict == "fixed"
    assert "when status is 'shipped'" in result.diff
    assert result.passing.ids("broken") == []


def invoice(order: int) -> dict:
    """Gets status."""
    return {"paid": True}


def tracking(order: int) -> dict:
    """Gets the parcel's delay."""
    return {"days_late": 3}


def wrong_tool_runs(plan):
    questions = [f"Is my parcel delayed? Order {n}" for n in range(4)] + [f"Has payment arrived? {n}" for n in range(3)]

    def model(seen):
        return say("Done.") if seen.results else call("invoice", plan=plan, order=order_in(seen))

    run_ids = record(model, questions, [invoice, tracking])
    label(dict.fromkeys(list(run_ids.values())[:4], expects("tracking")))


def test_a_wrong_tool_gets_what_tells_the_two_apart():
    wrong_tool_runs(plan="")

    edits = proposed()

    both = next(edit["describe"] for edit in edits if len(edit.get("describe", ())) == 2)
    assert "'parcel' or 'delayed'" in both["tracking"]
    assert "'payment' or 'arrived'" in both["invoice"]
    assert any("system_append" in edit for edit in edits)


@pytest.mark.parametrize(
    ("plan", "keyword"),
    [("I will get the parcel's delay.", "describe"), ("I will check the invoice.", "system_append")],
)
def test_the_plan_chooses_between_a_description_and_the_prompt(plan, keyword):
    wrong_tool_runs(plan)

    assert {name for edit in proposed() for name in edit} == {keyword}


def test_no_call_where_one_was_due():
    run_ids = record(lambda seen: say("Soon."), [f"Is my parcel delayed? {n}" for n in range(3)], [tracking])
    label(dict.fromkeys(run_ids.values(), expects("tracking")))

    assert "Always call tracking when the user asks about 'parcel' or 'delayed'" in as_text(proposed())


def test_a_wrong_answer_is_told_which_field_to_state_and_never_the_answer():
    record(
        lambda seen: say("It is late.") if seen.results else call("tracking", order=1),
        ["When?", "How late?"],
        [tracking],
    )

    text = as_text(proposed(expect_text="3 days"))

    assert "state the days_late that tracking returned" in text
    assert "3 days" not in text


def test_a_call_that_worked_when_it_was_retried_needs_no_check():
    def stock(site: str) -> dict:
        """Gets the stock."""
        if site not in desk.CODES.values():
            raise LookupError("unknown site")
        return {"boxes": 7}

    def model(seen):
        if "boxes" in str(seen.results):
            return say("7 boxes.")
        city = desk.city_in(seen.question)
        return call("stock", site=desk.CODES[city] if seen.results or "'UTR'" in seen.instructions else city)

    record(model, [f"Stock in {city}? #{n}" for n in range(2) for city in desk.CODES], [stock], temperature=0)

    result = replay.fix(client=provider_of(model).client("openai"))

    assert result.verdict == "fixed"
    assert result.failures.control.passed == 0


@given(st.lists(st.text("aB1 ,-./:$^]\\é", max_size=6), min_size=3, max_size=6))
def test_a_form_fits_every_text_that_it_was_made_from(texts):
    form = form_of(texts)

    assert form is None or all(re.search(form.pattern, text) for text in texts)


@pytest.mark.parametrize(
    ("texts", "fits", "does_not"),
    [
        (["2026-01-05", "2025-11-30", "2024-02-29"], "1999-12-31", "5 January"),
        (["A-1204", "B-77", "C-9"], "Z-1", "1204"),
        (["AMS", "RTM", "UTR"], "EIN", "Utrecht"),
        (["economy", "basic_economy", "business"], "first", "Business"),
        (["1.2.3", "10.0.1", "2.11.0"], "3.4.5", "1x2x3"),
    ],
)
def test_common_forms(texts, fits, does_not):
    form = form_of(texts)

    assert form.fits(fits)
    assert not form.fits(does_not)


@pytest.mark.parametrize("said", ["my test came back positive today", "divorce papers"])
def test_a_users_own_words_are_not_quoted(said):
    wrong_calls(*(({"place": "help", "kind": "x"}, {"place": f"{said} {n}", "kind": "Shop"}) for n in range(3)))

    text = as_text(proposed())

    assert "Shop" in text
    assert said not in text


def test_a_description_that_was_written_for_one_user_is_not_given_to_all():
    for number in range(3):
        tool = tracer.Tool(tracking, description=f"Tracks the parcels of Zed {number}.")
        label(
            dict.fromkeys(record(lambda seen: say("No."), [f"Delayed? {number}"], [tool]).values(), expects("tracking"))
        )

    edits = proposed()

    assert edits
    assert "Zed" not in as_text(edits)


def test_what_a_call_says_of_a_person_is_not_quoted_under_another_name():
    people = {"Chidi Tanaka": "Lindenweg 19, NL", "Dagny Haddad": "Kerkstraat 6, NL", "Omar Lund": "Old Mill, NL"}
    wrong_calls(
        *(
            ({"place": "x", "kind": "y"}, {"contact": name, "kind": name.lower().replace(" ", "-"), "place": place})
            for name, place in people.items()
        )
    )

    text = as_text(proposed()).lower()

    assert "full name" in text
    assert [word for word in ("chidi", "haddad", "lindenweg", "kerkstraat", "mill") if word in text] == []


def test_a_checks_reason_points_to_the_field_that_the_answer_lacks():
    def parcel(order: int) -> dict:
        """Gets a parcel."""
        return {"ships": f"{order} May", "eta": f"{order + 10} June"}

    def model(seen):
        return say(seen.results[0]["ships"]) if seen.results else call("parcel", order=order_in(seen))

    record(model, ["When comes 1", "When comes 2"], [parcel])

    edits = proposed(check=lambda run: replay.Fault(f"it should say {run.tool_calls[0].result_json['eta']}"))

    assert edits[0] == {"system_append": "In your answer, state the eta that parcel returned, exactly as given."}


def test_failures_of_several_kinds_get_a_small_edit_each_though_replies_vary():
    chance = random.Random(0)

    def model(seen):
        kind, told = seen.question.split()[0], seen.instructions
        if seen.results or chance.random() < 0.05:
            return say("Done.")
        if kind == "Stock":
            return call("stock", site="UTR" if "'UTR'" in told else "Utrecht")
        if kind == "Parcel":
            return call("tracking" if "'delayed'" in told else "invoice", order=1)
        return call("cancel", order=1) if "'withdraw'" in told else say("No.")

    due = {
        "Stock in Utrecht": expects("stock", site="UTR"),
        "Parcel is delayed": expects("tracking"),
        "Please withdraw it": expects("cancel"),
    }
    run_ids = record(model, [f"{kind} #{n}" for kind in due for n in range(8)], [desk.stock, invoice, tracking, cancel])
    label({run_id: due[question.partition(" #")[0]] for question, run_id in run_ids.items()})

    result = replay.fix(failed=True, client=provider_of(model).client("openai"), concurrency=1, trials=2)

    assert result.verdict == "fixed"
    assert result.effect > 0.8
    assert len(result.diff) < 600

"""Which labels are in force, and what they make of a run."""

import random

import pytest

from runback.runs.assemble import assemble
from runback.runs.records import CallPattern, Ended, Expectations, Label, Marked, Started, Unlabelled

RUN = "a" * 18
ENDINGS = {
    "ok": Ended(run=RUN, at=2, status="ok"),
    "unknown": Ended(run=RUN, at=2, status="unknown"),
    "failed": Ended(run=RUN, at=2, status="failed", failure="step_cap", detail="out of steps"),
}


def run_with(ending, *labels):
    return assemble(RUN, [Started(run=RUN, at=1), ENDINGS[ending], *labels], {})


def label(given_by, passed, name="polite", at=5, **fields):
    return Label(run=RUN, name=name, given_by=given_by, passed=passed, at=at, **fields)


def outcome(run):
    return run.status, run.failure, run.detail, run.marked_step, run.note, run.checks, run.labels


@pytest.mark.parametrize(
    ("ending", "labels", "status", "failure"),
    [
        ("failed", [label("person", True), label("check", False)], "ok", None),
        ("ok", [label("person", False), label("check", True)], "failed", "marked"),
        ("ok", [label("person", True), label("person", False, name="right")], "failed", "marked"),
        ("failed", [label("check", True), label("model", True)], "failed", "step_cap"),
        ("failed", [label("check", False)], "failed", "step_cap"),
        ("ok", [label("check", True), label("check", False, name="right")], "failed", "check"),
        ("ok", [label("check", True), label("model", False)], "ok", None),
        ("ok", [label("person", None), label("check", None), label("model", False)], "failed", "judge"),
        ("unknown", [label("check", True)], "ok", None),
        ("unknown", [label("check", None)], "unknown", None),
        ("ok", [label("committee", False)], "ok", None),
    ],
)
def test_status_comes_from_a_person_then_its_own_failure_then_checks_then_models(ending, labels, status, failure):
    run = run_with(ending, *labels)

    assert run.status == status
    assert run.failure == failure
    assert len(run.labels) == len(labels)


def test_a_failing_check_says_where_and_what_was_due_until_a_person_overrules_it():
    due = Expectations([CallPattern("refund", {"cents": 100})])
    fault = label("check", False, step=3, reason="a hundred times too much", expectations=due)

    found = run_with("ok", fault)
    overruled = run_with("ok", fault, label("person", True))

    assert found.marked_step == 3
    assert found.checks == due
    assert found.detail == "polite: a hundred times too much"
    assert overruled.marked_step is None
    assert not overruled.checks


def test_a_new_judgement_replaces_a_models_but_a_person_adds_to_their_own():
    run = run_with(
        "ok",
        label("model", False, author="openai:small", step=2),
        label("model", True, author="openai:large", at=6),
        label("person", None, sample="draw-1"),
        label("person", False, at=6),
    )

    person, model = run.labels
    assert person == label("person", False, at=6, sample="draw-1")
    assert model == label("model", True, author="openai:large", at=6)


def test_format_1s_marks_are_a_persons_label_and_its_expected_calls_an_imports():
    imported = Marked(run=RUN, at=0, checks=Expectations([CallPattern("book")], [CallPattern("cancel")]))
    marks = [
        Marked(run=RUN, at=5, status="ok", note="fine"),
        Marked(run=RUN, at=6, status="failed", step=2, checks=Expectations(expect_texts=["sorry"])),
    ]

    run = run_with("failed", imported, *marks)
    cleared = run_with("failed", imported, *marks, Unlabelled(run=RUN, name="mark", given_by="person", at=7))

    assert [(found.name, found.given_by) for found in run.labels] == [("mark", "person"), ("expected", "import")]
    assert run.failure == "marked"
    assert run.note == "fine"
    assert run.checks == Expectations([CallPattern("book")], [CallPattern("cancel")], ["sorry"])
    assert cleared.failure == "step_cap"
    assert cleared.checks == imported.checks
    assert cleared.checks_are_imported


def random_event(chance):
    name = chance.choice(["mark", "polite"])
    given_by = chance.choice(["person", "check", "model", "import"])
    at = chance.randrange(4)  # so that many are tied
    step = chance.choice([None, 1, 2])
    reason = chance.choice([None, "rude", "wrong"])
    expected = chance.choice([None, Expectations(expect_texts=["hi"]), Expectations([CallPattern("pay")])])
    return chance.choice(
        [
            label(given_by, chance.choice([None, True, False]), name, at, step=step, reason=reason),
            label(given_by, chance.choice([None, True, False]), name, at, expectations=expected),
            Unlabelled(run=RUN, name=name, given_by=given_by, at=at),
            Marked(run=RUN, at=at, status=chance.choice([None, "ok", "failed"]), note=reason, checks=expected),
        ]
    )


def test_any_order_and_repetition_of_label_records_gives_the_same_run():
    chance = random.Random(12)
    for _ in range(500):
        ending = chance.choice(list(ENDINGS))
        events = [random_event(chance) for _ in range(chance.randrange(1, 12))]
        shuffled = events + chance.choices(events, k=4)
        chance.shuffle(shuffled)

        run = run_with(ending, *events)
        removals = [Unlabelled(run=RUN, name=found.name, given_by=found.given_by, at=9) for found in run.labels]

        assert outcome(run_with(ending, *shuffled)) == outcome(run)
        assert outcome(run_with(ending, *removals, *shuffled)) == outcome(run_with(ending))

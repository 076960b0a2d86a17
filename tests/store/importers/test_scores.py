"""Scores that an import stores as labels."""

import pytest

from runback.store.importers.drafts import Draft, Supplied
from runback.tracer.masking.redactor import Redactor
from runback.wire.errors import BadRecord

KEY = "sk-proj-" + "a1B2c3D4" * 6


def draft():
    made = Draft("source", Supplied(Redactor()), at=1_000_000)
    made.end(status="ok")
    return made


def test_scores_are_listed_and_shown_and_decide_nothing(cli, store):
    made = draft()
    made.label("hallucination", "langfuse", passed=False, score=0)
    made.label("quality", "langfuse", score=0.25, reason=f"it printed {KEY}")
    made.label("quality", "langfuse", score=2, category="partly correct")
    store.add([made.records])

    shown = cli("show", made.run_id).stdout

    assert store.load(made.run_id).status == "ok"
    assert store.sql("SELECT name, passed, score, category FROM labels ORDER BY name") == [
        {"name": "hallucination", "passed": False, "score": 0, "category": None},
        {"name": "quality", "passed": None, "score": 0.25, "category": None},
        {"name": "quality #2", "passed": None, "score": 2, "category": "partly correct"},
    ]
    assert "hallucination: false, by the import langfuse" in shown
    assert "quality: 0.25" in shown
    assert "quality #2: partly correct (2)" in shown
    assert KEY not in shown


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_newer_score_replaces_the_older_whichever_is_imported_first(store, order):
    copies = draft(), draft()
    copies[0].label("quality", "langfuse", score=0.9, reason="fine", at=5)
    copies[1].label("quality", "langfuse", score=0.1, at=9)
    for number in order:
        store.add([copies[number].records])

    assert store.sql("SELECT score, reason FROM labels") == [{"score": 0.1, "reason": None}]


def test_a_score_that_no_database_holds_is_refused():
    with pytest.raises(BadRecord, match="score"):
        draft().label("quality", "langfuse", score=1e300)

"""What a person who marks a judge's sample needs to know of the judge."""

from collections.abc import Collection

from ...store import Store
from ..checks.judge import question_in
from .naming import STORED
from .sampling import JudgedRun, judged_runs
from .survey import Fingerprint
from .versions import digest

_CALLS_READ = 20


def judge_labels(store: Store) -> list[str]:
    """The labels that a model gave or that have a sample, the most recently used first."""
    query = """SELECT name, max(labelled_at) AS latest FROM labels
               WHERE given_by = 'model' OR (given_by = 'check' AND sample IS NOT NULL)
               GROUP BY name ORDER BY latest DESC, name"""
    names = (row["name"].removeprefix("sample:") for row in store.portable_query(query))
    return [name for name in dict.fromkeys(names) if name != STORED]


def question_of_judge(store: Store, name: str) -> str | None:
    """The question behind the newest label of this name. None if the judge's calls were not kept."""
    query = """SELECT run_id, author, fingerprint FROM labels WHERE name = ? AND given_by = 'model'
               ORDER BY labelled_at DESC LIMIT 1"""
    calls = f"""SELECT run_id FROM runs WHERE replay_of = ? AND name = 'judge' AND has_transcript
                ORDER BY run_id DESC LIMIT {_CALLS_READ}"""
    for label in store.portable_query(query, [name]):
        # Other judges may have read the same run.
        for call in store.load_all([row["run_id"] for row in store.portable_query(calls, [label["run_id"]])]):
            question = question_in(call)
            if question and _was_given_by(label["fingerprint"], label["author"], question):
                return question
    return None


def _was_given_by(fingerprint: str | None, model: str, question: str) -> bool:
    return any(Fingerprint.parse(fingerprint).judge == digest(f"{model}{sign}{question}") for sign in "= ")


def disagreements(store: Store, name: str, sample: Collection[str]) -> list[JudgedRun]:
    """The marked runs on which the person and the judge gave opposite verdicts."""
    runs = judged_runs(store, name, sample)
    return [run for run in runs if None not in (run.passed, run.marked_ok) and run.passed != run.marked_ok]

"""Which runs a check or a judge has a verdict on. One that it never saw cannot count as one that passed."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..store import Selection
from ..store.backends.protocol import Session

LABEL_FAILURES = ("check", "judge")  # a run's `failure`, when only a label made it fail

_HAS_VERDICT = "given_by IN ('check', 'model') AND passed IS NOT NULL"
# A scan labels passes too. A program that stores nothing but failures does not tell which runs it read.
_TELLS_PASSES = f"SELECT name FROM labels WHERE {_HAS_VERDICT} AND (passed = true OR fingerprint IS NOT NULL)"


@dataclass
class Verdicts:
    """The names of one run's labels."""

    given: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)


def verdicts_on(session: Session, selection: Selection) -> defaultdict[str, Verdicts]:
    selected, parameters = selection.query(session)
    query = f"""
        SELECT run_id, name, passed FROM labels
        WHERE {_HAS_VERDICT} AND name IN ({_TELLS_PASSES}) AND run_id IN ({selected})"""
    found: defaultdict[str, Verdicts] = defaultdict(Verdicts)
    for run_id, label, passed in session.rows(query, parameters):
        found[run_id].given.add(label)
        if not passed:
            found[run_id].failed.add(label)
    return found

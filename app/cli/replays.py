"""A replay and its outcome, in a terminal."""

from ...replay import Replay
from ...runs.display.wording import dollars, facts, plural, tokens
from ...store.ingest.rows import derive
from .terminal import plain, say
from .transcripts import show_changes, show_difference, status


def show_replay(replay: Replay, *, full: bool = False) -> None:
    titles = (f"original {replay.original.run_id}", f"replay {replay.run_id}")
    show_difference(replay.difference, titles, full=full)
    say()
    show_outcome(replay)


def show_outcome(replay: Replay) -> None:
    show_changes(replay.changes)
    summary = derive(replay.run).run
    spent = facts(
        plural(summary["steps"], "live step"),
        tokens(summary["input_tokens"], summary["output_tokens"]),
        dollars(replay.cost_usd),
    )
    outcome = status(replay.outcome)
    outcome.stylize("bold")
    unjudged = " (no check was given, so it neither passed nor failed)" if replay.outcome == "finished" else ""
    say(outcome, f": {replay.detail}" if replay.detail else unjudged)
    say(plain(f"Replay {replay.run_id} · {spent}", "dim"))

"""The form that shows a run's mark, and stores it as a whole."""

import hashlib
from typing import NamedTuple

from starlette.datastructures import QueryParams

from ...replay.spec import Checks, Spec
from ...runs.records import Expectations
from ...runs.run import Run
from ...store import Store
from ...store.labelling import require_correction
from ...wire.errors import RunbackError
from .editing import CHECKS, whole_number


class MarkForm(NamedTuple):
    status: str
    step: str
    note: str
    checks: dict[str, list[str]]  # the texts of each of `CHECKS`

    @classmethod
    def stored(cls, run: Run) -> "MarkForm":
        if (mark := run.mark) is None:
            return cls("", "", "", {key: [] for key in CHECKS})
        status = {True: "ok", False: "failed", None: ""}[mark.passed]
        return cls(status, str(mark.step or ""), mark.reason or "", _as_texts(mark.expectations or Expectations()))

    @classmethod
    def posted(cls, form: QueryParams) -> "MarkForm":
        status, step, note = (form.get(key, "").strip() for key in ("status", "step", "note"))
        checks = {key: [text.strip() for text in form.getlist(key) if text.strip()] for key in CHECKS}
        return cls(status, step, note, checks)

    def digest(self) -> str:
        return hashlib.sha256(ascii(self).encode()).hexdigest()[:16]

    def save(self, store: Store, run: Run, seen: str | None) -> None:
        """It replaces the stored mark, so a field that was emptied is gone, and an empty form leaves no mark.

        `seen` is the digest of the mark that the page showed. One that was stored since is not replaced unseen.
        """
        status = self.status or None
        if status is not None and status != "ok" and status != "failed":
            raise RunbackError(f"A run is marked failed or ok, not {status!r}.")
        step = whole_number("The step", self.step)
        checks = Spec.of(self.checks).checks.expectations
        stored = self.stored(run)
        is_stored_already = self._replace(checks=_as_texts(checks)) == stored  # as after a double click
        if seen and seen != stored.digest() and not is_stored_already:
            raise RunbackError(
                "Nothing was saved, since this run's mark has changed after you opened the page. "
                "The page now shows that mark, and this form what you typed. Save again to replace it."
            )
        if (status or run.status) == "failed":
            require_correction(run, step, checks)
        store.mark(run.run_id, status, step=step, note=self.note or None, checks=checks or None, clear=True)


def _as_texts(expected: Expectations) -> dict[str, list[str]]:
    checks = Checks(tuple(expected.expect_calls), tuple(expected.forbid_calls), tuple(expected.expect_texts))
    written = checks.to_json()
    return {key: written.get(key, []) for key in CHECKS}

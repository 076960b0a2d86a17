import sys
from pathlib import Path

import order_desk
import pytest
from providers import Provider, call, say


class Desk:
    """Records `order_desk` in this process, and gives the command that reruns it."""

    def __init__(self, model, monkeypatch):
        self.model, self._monkeypatch = model, monkeypatch

    def record(self, *turns, flags=(), **options):
        self.will_say(*(turns or (call("delay", region="UTR"), call("refund", order_id="A-1"), say("3 days."))))
        self._monkeypatch.setattr(order_desk, "FLAGS", flags)
        run_id = order_desk.run(**options)
        Path("ran.txt").write_text("")
        self.will_say()
        return run_id

    def will_say(self, *turns):
        self.model.__init__(*turns)

    def command(self, *flags):
        return [sys.executable, order_desk.__file__, *flags]

    @property
    def ran(self):
        return Path("ran.txt").read_text().split()


@pytest.fixture
def desk(monkeypatch):
    model = Provider()
    with model.listening() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        yield Desk(model, monkeypatch)

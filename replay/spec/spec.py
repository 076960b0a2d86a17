"""One value for all that a replay is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .checks import CheckKeywords, Checks
from .edits import EditKeywords, Edits
from .extent import Extent, ExtentKeywords
from .flags import Flag, command_line
from .keywords import Keywords, wrong_type
from .sources import SourceKeywords, Sources


class SpecKeywords(EditKeywords, ExtentKeywords, SourceKeywords, CheckKeywords, total=False):
    """The commands' flags as keywords, or a whole `spec` in their place."""

    spec: "Spec | None"


@dataclass(frozen=True)
class Spec:
    """What to change, how far to go, what answers the calls, and what counts as a pass.

    It holds no endpoint and no key. Making, storing or printing one imports nothing: code that it names is loaded
    when a replay is prepared with it.
    """

    edits: Edits = field(default_factory=Edits)
    extent: Extent = field(default_factory=Extent)
    sources: Sources = field(default_factory=Sources)
    checks: Checks = field(default_factory=Checks)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Spec":
        """From `SpecKeywords`, or from what `to_json` gave. An unknown keyword or a wrong type is an error."""
        given = Keywords(keywords)
        whole = given.one("spec", _spec)
        spec = cls(Edits.read(given), Extent.read(given), Sources.read(given), Checks.read(given))
        given.refuse_others()
        if whole is None:
            return spec
        if spec != cls():
            raise RunbackError(f"Pass either a spec or keywords such as {next(iter(spec.to_json()))}, not both.")
        return whole

    def to_json(self) -> Json:
        """Its keywords. Code is named as `module:attr`, or in angle brackets if it has no such name."""
        return self.edits.to_json() | self.extent.to_json() | self.sources.to_json() | self.checks.to_json()

    def command(self, *words: str, extra: Mapping[str, str | int | float | bool | None] | None = None) -> str:
        """The shell command that asks for the same: `spec.command("compare", run_id, extra={"--trials": 5})`."""
        flags: list[Flag] = [*self.extent.flags(), *self.edits.flags(), *self.sources.flags(), *self.checks.flags()]
        for flag, value in (extra or {}).items():
            if value is True:
                flags.append((flag, None))
            elif value is not None and value is not False:
                flags.append((flag, str(value)))
        return command_line(words, flags)


def _spec(name: str, value: Any) -> Spec:
    if not isinstance(value, Spec):
        raise wrong_type(name, "a Spec", value)
    return value

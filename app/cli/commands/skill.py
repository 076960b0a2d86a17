"""`runback skill`."""

import sys
from importlib import resources

from ..app import app
from ..help import Command


@app.command("skill", cls=Command, rich_help_panel="Start")
def skill() -> None:
    """Print a skill that teaches a coding agent to use Runback.

    It is a SKILL.md file in the Agent Skills format. Save it in a folder named runback, wherever your coding agent
    looks for skills.

    Examples:
        mkdir -p .claude/skills/runback
        runback skill > .claude/skills/runback/SKILL.md
    """
    sys.stdout.buffer.write(resources.files("runback.app").joinpath("skills/runback/SKILL.md").read_bytes())
    sys.stdout.buffer.flush()

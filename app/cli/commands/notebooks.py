"""`runback notebooks`."""

import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from ....wire.errors import RunbackError
from ..app import app
from ..help import Command
from ..terminal import note, say


@app.command("notebooks", cls=Command, rich_help_panel="Figures")
def notebooks(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder, which is made if it is not there.")],
) -> None:
    """Copy Runback's Jupyter notebooks into a folder.

    A notebook there that you have changed is kept.

    Examples:
        runback notebooks notebooks/
    """
    if folder.exists() and not folder.is_dir():
        raise RunbackError(f"{folder} is a file. Name a folder for the notebooks.")
    folder.mkdir(parents=True, exist_ok=True)
    shipped = [file for file in resources.files("runback.notebooks").iterdir() if file.name.endswith(".ipynb")]
    for notebook in sorted(shipped, key=lambda file: file.name):
        say(_copy(notebook.read_bytes(), folder / notebook.name))
    note(f"Open them with: jupyter lab {shlex.quote(str(folder))}")
    note("They read the store in RUNBACK_STORE, which should be a full path. Without runs there, they show the demo's.")


def _copy(content: bytes, target: Path) -> str:
    try:
        with target.open("xb") as file:
            file.write(content)
    except FileExistsError:
        if target.read_bytes() == content:
            return f"{target} is up to date."
        return f"Kept {target}, which differs from Runback's. Move it away to get a fresh copy."
    return f"Wrote {target}"

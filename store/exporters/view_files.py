"""Which files the views are exported to."""

from contextlib import ExitStack
from pathlib import Path

from ...wire.errors import RunbackError
from ..selection import Selection
from ..store import Store
from . import views
from .files import export_draft, in_folder, is_folder, is_stream


def write_views(store: Store, selection: Selection, kind: str, view: str | None, output: str) -> list[Path]:
    """As "csv" or "parquet": one view to a file, or each to its own file in a folder."""
    paths = _paths(kind, view, output)
    with ExitStack() as stack:  # no file is replaced until all have been written
        for name, path in paths.items():
            draft = stack.enter_context(export_draft(path))
            if kind == "parquet":
                views.write_parquet(store, selection, name, draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    views.write_csv(store, selection, name, file)
    return list(paths.values())


def _paths(kind: str, view: str | None, output: str) -> dict[str, Path]:
    if view and view not in views.VIEWS:  # before a folder is made
        raise RunbackError(f"There is no view named {view!r}. Choose from {', '.join(views.VIEWS)}.")
    path = Path(output)
    if is_folder(output) or not (path.suffix or path.is_file() or is_stream(path)):
        return {name: in_folder(output, f"{name}.{kind}") for name in ([view] if view else views.VIEWS)}
    return {view or (path.stem if path.stem in views.VIEWS else "runs"): path}

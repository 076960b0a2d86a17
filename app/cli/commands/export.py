"""`runback export`."""

import io
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from .... import replay
from ....runs.display.wording import visible
from ....store import Selection, Store
from ....store.exporters import views
from ....store.exporters.files import export_draft, is_stream, write_export
from ....store.importers import atif, bundle
from ....wire.dialects import DIALECTS
from ....wire.errors import RunbackError
from ....wire.jsontext import Json
from .. import options
from ..app import command, group
from ..terminal import json_text, note
from ..transcripts import show_changes

_FORMATS = ("wire", *DIALECTS, "python", "atif", "bundle", "csv", "parquet")


@command("export", "In and out")
def export(
    as_: Annotated[str, typer.Option("--as", metavar="FORMAT", help=f"{', '.join(_FORMATS)}.")],
    selection: Selection = group(options.selection),
    output: Annotated[  # not a Path, which would lose a final slash
        str | None, typer.Option("--output", "-o", metavar="PATH", help="A file or folder/. Default: standard output.")
    ] = None,
    view: Annotated[
        str | None, typer.Option(metavar="VIEW", help=f"For csv and parquet: {', '.join(views.VIEWS)}.")
    ] = None,
    from_step: Annotated[
        str | None, typer.Option(metavar="N", help="For a request or script. Default: the last.")
    ] = None,
    edits: Json = group(options.edits),
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Export runs: as they went over the wire, as a request to any API, a script, ATIF, a bundle or a table."""
    store, wanted = Store(), "python" if as_ == "script" else as_
    if wanted not in _FORMATS:
        raise RunbackError(f"There is no format {as_!r}. Choose from {', '.join(_FORMATS)}.")
    if wanted not in (*DIALECTS, "python") and (from_step or any(edits.values())):
        raise RunbackError(f"--as {as_} exports runs as they are. Edits and --from-step go with an API or python.")
    if output == "":
        raise RunbackError("--output is empty. Name a file or a folder, or leave it out.")
    if wanted in ("csv", "parquet"):
        return _export_views(store, selection, wanted, view, output)
    if not (run_ids := store.select(selection)):
        raise RunbackError("No run matches, so there is nothing to export.")
    if wanted == "bundle" and output and _is_folder(output):
        for run_id in run_ids:
            _write(bundle.export(store, [run_id]), _in_folder(output, f"{run_id}.json"))
        return None
    if output and _is_folder(output):
        raise RunbackError(f"{output} is a folder, and --as {as_} writes one file. Name the file.")
    if wanted == "bundle":
        return _write(bundle.export(store, run_ids), output)
    if wanted == "python":
        if len(run_ids) > 1:
            raise RunbackError(f"A script sends one run, and {len(run_ids):,} are selected.")
        source, planned = replay.as_script(run_ids[0], from_step=from_step, **edits)
        show_changes(planned.changes, errors=True)
        return _write([source.encode()], output)
    runs = store.load_all(run_ids)
    if wanted == "wire":
        documents = [[exchange for run in runs for exchange in replay.as_wire(run)]]
    elif wanted == "atif":
        documents = list(map(atif.write_atif, runs))
    else:
        requests = [replay.as_request(run, wanted, from_step=from_step, **edits) for run in runs]
        show_changes(dict.fromkeys(change for planned in requests for change in planned.changes), errors=True)
        documents = [planned.request for planned in requests]
    _write([json_text(documents[0] if len(documents) == 1 else documents).encode(), b"\n"], output)


def _export_views(store: Store, selection: Selection, kind: str, view: str | None, output: str | None) -> None:
    if output is None:
        if kind == "parquet":
            raise RunbackError("Parquet needs --output: a file for one view, or a folder for all four.")
        text = io.StringIO()
        views.write_csv(store, selection, view or "runs", text)
        return _write([text.getvalue().encode()], None)
    if view:
        views.view_query(view, "")  # refuses a mistyped name before a folder is made
    path = Path(output)
    if _is_folder(output) or not (path.suffix or path.is_file() or is_stream(path)):
        paths = {name: _in_folder(output, f"{name}.{kind}") for name in ([view] if view else views.VIEWS)}
    else:
        paths = {view or (path.stem if path.stem in views.VIEWS else "runs"): path}
    with ExitStack() as stack:  # no file is replaced until all have been written
        for name, path in paths.items():
            draft = stack.enter_context(export_draft(path))
            if kind == "parquet":
                views.write_parquet(store, selection, name, draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    views.write_csv(store, selection, name, file)
    for path in paths.values():
        note(f"Wrote {path}")


def _is_folder(output: str) -> bool:
    return output.endswith("/") or Path(output).is_dir()


def _in_folder(folder: str, name: str) -> Path:
    Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(folder, name)


def _write(chunks: Iterable[bytes], output: str | Path | None) -> None:
    if output:
        write_export(output, chunks)
        note(f"Wrote {output}")
    elif sys.stdout.isatty():
        sys.stdout.writelines(visible(chunk.decode()) for chunk in chunks)
    else:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()

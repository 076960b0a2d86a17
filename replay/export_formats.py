"""Selected runs in any of the formats that `runback export` has."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..runs.display.json_text import JsonWriter, json_array, json_text
from ..runs.display.wording import plural
from ..runs.run import Run
from ..store import Selection, Store
from ..store.exporters import bundle, views
from ..store.exporters.files import in_folder, is_folder, write_export
from ..store.exporters.view_files import write_views
from ..store.importers import atif
from ..store.proof import Proof
from ..wire.changes import Change
from ..wire.dialects import DIALECTS
from ..wire.errors import RunbackError
from .export import choose_runs, exchanges_of, plan_of, script_of
from .export_tools import tools_of
from .sending.request_plan import prompt_warning
from .spec import Edits

_T = TypeVar("_T")
FORMATS = ("wire", *DIALECTS, "python", "atif", "tools", "bundle", "csv", "parquet")


class Exported(NamedTuple):
    content: Iterable[bytes] = ()  # where no output was named
    files: Sequence[Path] = ()
    changes: Sequence[Change] = ()  # how the requests differ from the recorded ones
    notes: Sequence[str] = ()


def export(
    store: Store,
    selection: Selection,
    format: str,
    *,
    output: str | None = None,
    view: str | None = None,
    from_step: int | str | None = None,
    edits: Edits | None = None,
    proved: str | None = None,
    on_run: Callable[[int], object] = lambda total: None,
) -> Exported:
    """`output` is a file, or a folder if it is one or ends with a slash. `proved` is as for `as_bundle`.

    Runs are read as they are written. `on_run` is called for each, with the number of them all.
    """
    kind = "python" if format == "script" else format
    if kind not in FORMATS:
        raise RunbackError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    if kind not in (*DIALECTS, "python") and (from_step or edits):
        raise RunbackError(f"--as {format} exports runs as they are. Edits and --from-step go with an API or python.")
    if proved is not None and kind != "bundle":
        raise RunbackError("--proved goes with --as bundle, which makes cases for `runback test`.")
    if output == "":
        raise RunbackError("--output is empty. Name a file or a folder, or leave it out.")
    if kind in ("csv", "parquet"):
        return _views(store, selection, kind, view, output)

    run_ids, proofs = choose_runs(store, selection, proved)

    def counted(items: Iterable[_T]) -> Iterator[_T]:
        for item in items:
            yield item
            on_run(len(run_ids))

    if kind == "bundle":
        cases = counted(bundle.cases(store, run_ids, proofs, each_alone=output is not None and is_folder(output)))
        return _bundles(cases, output)._replace(notes=_about_proofs(run_ids, proofs))
    if output and is_folder(output):
        raise RunbackError(f"{output} is a folder, and --as {format} writes one file. Name the file.")
    if kind == "python" and len(run_ids) > 1:
        raise RunbackError(f"A script sends one run, and {len(run_ids):,} are selected.")
    exported = _runs(counted(store.load_all(run_ids)), len(run_ids), kind, from_step, edits or Edits())
    if output is None:
        return exported
    write_export(output, exported.content)
    return exported._replace(content=(), files=[Path(output)])


def _views(store: Store, selection: Selection, kind: str, view: str | None, output: str | None) -> Exported:
    if output:
        return Exported(files=write_views(store, selection, kind, view, output))
    if kind == "parquet":
        raise RunbackError("Parquet needs --output: a file for one view, or a folder for all of them.")
    text = io.StringIO()
    views.write_csv(store, selection, view or "runs", text)
    return Exported([text.getvalue().encode()])


def _bundles(cases: Iterable[bundle.Case], output: str | None) -> Exported:
    if output is None:
        return Exported(bundle.lines_of(cases))
    if not is_folder(output):
        file = in_folder(str(Path(output).parent), Path(output).name)
        write_export(file, bundle.lines_of(cases))
        return Exported(files=[file])
    files = []
    for case in cases:
        files.append(in_folder(output, f"{case.run_id}.json"))
        write_export(files[-1], bundle.lines_of([case]))
    return Exported(files=files)


def _about_proofs(run_ids: list[str], proofs: dict[str, Proof]) -> list[str]:
    if not proofs:
        return []
    passed, trials = sum(proof.passed for proof in proofs.values()), sum(proof.trials for proof in proofs.values())
    notes = [f"{plural(len(proofs), 'case')} with a proved rate: {passed:,} of {plural(trials, 'trial')} passed."]
    if unfixed := sum(not proof.is_fixed for proof in proofs.values()):
        notes.append(f"The edit did not fix {unfixed:,} of them, which `runback test` will show as unfixed.")
    if others := len(run_ids) - len(proofs):
        notes.append(f"The proof has no rate for {plural(others, 'run')}, whose every trial will have to pass.")
    return notes


def _runs(runs: Iterator[Run], count: int, kind: str, from_step: int | str | None, edits: Edits) -> Exported:
    if kind == "python":
        source, planned = script_of(next(runs), from_step, edits)
        return Exported([source.encode()], changes=planned.changes)
    if kind == "wire":
        return Exported(chain(json_array(_exchanges(runs)), [b"\n"]))
    if kind == "atif":
        return Exported(_as_json(map(atif.write_atif, runs), count))
    if kind == "tools":
        return _tools(runs)
    plans = [plan_of(run, kind, from_step, edits, sends=False) for run in runs]
    changes = list(dict.fromkeys(change for plan in plans for change in plan.changes))
    if warning := prompt_warning(plans):
        changes.append(Change("replaced_prompts", warning))
    return Exported(_as_json([plan.request(plan.start) for plan in plans], count), changes=changes)


def _tools(runs: Iterable[Run]) -> Exported:
    definitions, drafted = tools_of(runs)
    if not definitions:
        raise RunbackError("The selected runs have no tools, and call none.")
    note = (
        f"These came without a definition, and were drafted from their calls: {', '.join(drafted)}. Give them their "
        "descriptions, and add any tool that was never called, or the model will act otherwise than it did."
    )
    return Exported(_as_json([definitions], 1), notes=[note] if drafted else [])


def _exchanges(runs: Iterable[Run]) -> Iterator[bytes]:
    for run in runs:
        writer = JsonWriter()
        yield from (writer.text(exchange, depth=1) for exchange in exchanges_of(run))


def _as_json(documents: Iterable[Any], count: int) -> Iterator[bytes]:
    """One document alone, or several as an array."""
    if count == 1:
        yield from (json_text(document).encode() for document in documents)
    else:
        yield from json_array(JsonWriter().text(document, depth=1) for document in documents)
    yield b"\n"

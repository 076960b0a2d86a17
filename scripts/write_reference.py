"""Writes docs/reference/commands.md and docs/reference/python.md from the code.

usage: python scripts/write_reference.py

Signatures are copied from the source as it is formatted, so that the pages are the same on every version of Python.
"""

import ast
import importlib
import inspect
import re
import textwrap
from collections import Counter
from functools import cache
from pathlib import Path
from typing import is_typeddict

import typer

from runback.app.cli import whole_app
from runback.app.cli.help import help_of
from runback.wire.dialects import DIALECTS

FOLDER = Path(__file__).parents[1] / "docs/reference"
GENERATED = "<!-- Made from the code by scripts/write_reference.py. Edit the code, not this page. -->"

COMMANDS_INTRODUCTION = """\
`runback COMMAND --help` prints the same text. The [glossary](../glossary.md) explains the words.

The exit status is 0 when the work is done, 1 when a check or a verdict was not met, 2 for bad input or another error,
and 130 after Ctrl-C. `--store` can also follow any command that reads the store. In `API:NAME`, the API is one of
{apis}."""

PYTHON_INTRODUCTION = """\
```python
from runback import analysis, replay, tracer
from runback.store import Store
```

- A `selection` is a run's id, a list of ids, or a `Selection`. Leave it out to select by [conditions](#class-storeconditions)
  alone, as in `failed=True, since="7d"`.
- A `store` is a folder, a ClickHouse address or a `Store`. By default it is the one that runs are recorded to.
- Most [keywords](#keywords) are the [commands' flags](commands.md), with `_` for `-`.
- Bad input raises `runback.wire.errors.RunbackError`, whose message names the cause."""

PACKAGES = ("tracer", "replay", "analysis", "analysis.charts", "store")
# Users are handed these, and never import them.
RETURNED = {
    "runs.run": ["Run"],
    "runs.steps": ["Step", "Call"],
    "wire.messages": ["Message"],
    "replay.experiments.verdicts": ["Arm"],
    "replay.experiments.suite": ["CaseResult"],
}
# A class lists its methods that have a docstring, except those that only Runback calls.
INTERNAL = {
    "Arm": "of",
    "Costs": "has_many_runs",
    "Edits": "from_object loaded_tools results on_prompt require_targets",
    "Fix": "candidate_rows",
    "Message": "joined",
    "Run": "unit setup",
    "Scope": "__init__ conclude",
    "Selection": "query ids",
    "Step": "read recent_request opening_request raised_by frame own_toolset toolset continued_reply root reply_key",
    "Store": "user_query portable_query page revision add",
    "Tool": "prepare",
}


def commands_page():
    root = typer.main.get_command(whole_app())
    overview = help_of(root)
    *listings, own_options = overview.sections
    helps = {name: help_of(root.commands[name]) for listing in listings for name, _ in listing.entries}
    shared = shared_sections(helps.values())

    apis = ", ".join(f"`{api}`" for api in DIALECTS)
    parts = [GENERATED, "# Command reference", COMMANDS_INTRODUCTION.format(apis=apis)]
    rows = [(heading, ", ".join(f"[`{name}`](#{name})" for name, _ in entries)) for heading, entries in listings]
    parts += [table(("Task", "Commands"), rows), option_table(own_options.entries)]
    for name, shown in helps.items():
        parts += [f"## {name}", f"```text\nrunback {name} {shown.usage}\n```", *map(escaped, shown.paragraphs)]
        if shown.examples:
            parts.append("\n".join(["```sh", *shown.examples, "```"]))
        entries, links = [], []
        for section in shown.sections:
            common = shared.get(section.heading, ())
            if common and set(common) <= set(section.entries):
                links.append(f"[{section.heading}](#{anchor(section.heading)})")
            else:
                common = own_options.entries
            entries += [entry for entry in section.entries if entry not in common]
        if entries:
            parts.append(option_table(entries))
        if links:
            parts.append(f"It also takes the options under {', '.join(links)}.")
    parts.append("## Options that commands share")
    for heading, entries in shared.items():
        parts += [f"### {heading}", option_table(entries)]
    return "\n\n".join(parts) + "\n"


def shared_sections(helps):
    """Under each heading, the list of options that the most commands have, if several have it."""
    counts = Counter(section for shown in helps for section in shown.sections)
    shared = {}
    for section, commands in counts.most_common():
        if commands > 1 and section.heading not in ("Arguments", "Options"):
            shared.setdefault(section.heading, section.entries)
    return shared


def option_table(entries):
    return table(("Option", "Meaning"), [(f"`{label}`", escaped(text)) for label, text in entries])


def table(headers, rows):
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def escaped(text):
    """Flags become code, as Markdown would otherwise be free to join their hyphens into a dash."""
    return re.sub(
        r"`[^`]*`|(?<!\S)(-- COMMAND|--[a-z][a-z-]*)", lambda found: f"`{found[1]}`" if found[1] else found[0], text
    )


def anchor(heading):
    return re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))


def python_page():
    parts = [GENERATED, "# Python reference", PYTHON_INTRODUCTION]
    public = {package: public_objects(package) for package in PACKAGES}
    rows = [
        (f"[`{package}`](#{anchor(package)})", ", ".join(link(package, *item) for item in objects.items()))
        for package, objects in public.items()
    ]
    parts.append(table(("Module", "Names"), rows))
    keywords = {}
    for package, objects in public.items():
        parts += [f"## {package}", importlib.import_module(f"runback.{package}").__doc__.strip()]
        for name, value in objects.items():
            parts += describe(f"{package}.{name}", value)
            keywords |= keyword_classes(value)
    parts += ["## Runs and other returned objects"]
    for module, names in RETURNED.items():
        for name in names:
            parts += describe(name, getattr(importlib.import_module(f"runback.{module}"), name))
    parts += ["## Keywords", "A function with `**keywords: Unpack[Name]` takes those of that class and of its bases."]
    for name, value in keywords.items():
        if value not in public["store"].values():
            parts += describe(name, value)
    return "\n\n".join(parts) + "\n"


def link(package, name, value):
    return f"[`{name}`](#{anchor(heading_of(f'{package}.{name}', value))})"


def heading_of(name, value):
    """An anchor has no capitals, so `Fix` needs another word to be told from `fix`."""
    return f"class {name}" if inspect.isclass(value) else name


def public_objects(package):
    """Its functions, then its classes."""
    module = importlib.import_module(f"runback.{package}")
    defined = (node.name for node in parsed(module.__name__)[1].body if isinstance(node, ast.FunctionDef))
    names = getattr(module, "__all__", None) or [name for name in defined if not name.startswith("_")]
    objects = {name: getattr(module, name) for name in names}
    return dict(sorted(objects.items(), key=lambda item: (inspect.isclass(item[1]), item[0])))


@cache
def parsed(module):
    source = inspect.getsource(importlib.import_module(module))
    return source.splitlines(), ast.parse(source)


def definition(value):
    """The lines of its module, and its node there. Of a function's overloads, the last is the real one."""
    lines, tree = parsed(value.__module__)
    return lines, [node for node in tree.body if getattr(node, "name", None) == value.__name__][-1]


def keyword_classes(value):
    """The TypedDicts that a function unpacks, or that a TypedDict extends, and theirs in turn."""
    lines, node = definition(value)
    if is_typeddict(value):
        names = [base.id for base in node.bases if base.id != "TypedDict"]
    else:
        names = re.findall(r"Unpack\[(\w+)\]", header(lines, node))
    found = {}
    for name in names:
        inner = getattr(importlib.import_module(value.__module__), name)
        found |= {name: inner} | keyword_classes(inner)
    return found


def describe(name, value):
    title = heading_of(name, value)
    lines, node = definition(value)
    if isinstance(node, ast.ClassDef):
        return [f"### {title}", code(class_outline(lines, node)), *prose(node), *members(lines, node)]
    return [f"### {title}", code(header(lines, node)), *prose(node)]


def header(lines, node):
    """A `def` or `class` statement without its body."""
    own = lines[node.lineno - 1 : node.body[0].lineno]
    last = next(number for number, line in enumerate(own) if re.search(r":(  #.*)?$", line))
    return textwrap.dedent("\n".join(own[: last + 1])).removesuffix(":")


def class_outline(lines, node):
    """With its fields and their comments, and its constructor."""
    body = []
    for item in node.body:
        if isinstance(item, ast.AnnAssign) and not item.target.id.startswith("_"):
            first = item.lineno - 1
            while lines[first - 1].lstrip().startswith("#"):
                first -= 1
            body += lines[first : item.end_lineno]
        elif getattr(item, "name", None) == "__init__" and "__init__" not in INTERNAL.get(node.name, "").split():
            body.append(textwrap.indent(header(lines, item), "    "))
    return "\n".join([f"{header(lines, node)}:", *body]) if body else header(lines, node)


def members(lines, node):
    parts = []
    for item in node.body:
        is_method = isinstance(item, ast.FunctionDef | ast.AsyncFunctionDef)
        if not is_method or item.name.startswith("_") or item.name in INTERNAL.get(node.name, "").split():
            continue
        if not (paragraphs := prose(item)):
            continue
        if any("property" in ast.unparse(decorator) for decorator in item.decorator_list):
            parts += [f"**`{node.name}.{item.name}`**: {paragraphs[0]}", *paragraphs[1:]]
        else:
            parts += [f"**`{node.name}.{item.name}()`**: {paragraphs[0]}", *paragraphs[1:], code(header(lines, item))]
    return parts


def prose(node):
    """Its docstring's paragraphs. One that begins with `Args:` becomes a table."""
    paragraphs = []
    for paragraph in filter(None, (ast.get_docstring(node) or "").split("\n\n")):
        if paragraph.startswith("Args:\n"):
            arguments = (argument.partition(": ") for argument in re.split(r"\n {4}(?=\w)", paragraph)[1:])
            rows = [(f"`{name}`", " ".join(text.split())) for name, _, text in arguments]
            paragraphs.append(table(("Argument", "Meaning"), rows))
        else:
            paragraphs.append(paragraph)
    return paragraphs


def code(text):
    return f"```python\n{text}\n```"


PAGES = {"commands.md": commands_page, "python.md": python_page}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, make in PAGES.items():
        (FOLDER / file).write_text(make(), encoding="utf-8", newline="\n")
        print(f"Wrote docs/reference/{file}")

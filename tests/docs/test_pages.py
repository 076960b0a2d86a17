"""The Markdown pages link to what exists, and show only commands and flags that exist."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import typer.main
from markdown_it import MarkdownIt

from runback.app.cli import whole_app

ROOT = Path(__file__).parents[2]
FOLDERS = ("app", "docs", "examples", "packaging")
PAGES = sorted(
    page
    for page in (*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md")))
    if not {"node_modules", "build"} & set(page.relative_to(ROOT).parts)
)
RUNBACK = typer.main.get_command(whole_app())

QUOTED = re.compile(r"""'[^'\n]*'|"[^"\n]*\"""")
# From `runback` to the end of its own arguments: a pipe, a comment, or the `--` before a program.
COMMAND = re.compile(r"(?m)(?:^ *|\$ |\$\(|: |[|&;] |\w=\S+ )runback +(.*?)(?= -- | [|#&;]|$)")
FLAG = re.compile(r"(?<![^\s\[])--?[a-z][\w-]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def tokens_of(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


@cache
def anchors_of(page):
    """Those that GitHub gives its headings."""
    anchors, seen = set(), Counter()
    tokens = tokens_of(page)
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[position + 1].children)
            anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return anchors


def broken_links(page):
    links = [token.attrs.get("href") or token.attrs.get("src") for token in tokens_of(page)]
    for link in filter(None, links):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        if not target.exists() or (parts.fragment and unquote(parts.fragment) not in anchors_of(target)):
            yield link


def flags_of(command):
    return {"-h", "--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}


def unknown_usages(page):
    for token in tokens_of(page):
        if token.type not in ("fence", "code_inline"):
            continue
        code = QUOTED.sub("TEXT", token.content.replace("\\\n", " "))
        for arguments in COMMAND.findall(code):
            name = arguments.partition(" ")[0]
            is_command = re.fullmatch(r"[a-z]+", name)  # and not a flag, or a placeholder such as COMMAND
            if is_command and name not in RUNBACK.commands:
                yield f"runback {name}"
                continue
            commands = [RUNBACK.commands[name]] if is_command else [RUNBACK, *RUNBACK.commands.values()]
            known = set().union(*map(flags_of, commands))
            yield from (f"runback {name} {flag}" for flag in FLAG.findall(arguments) if flag not in known)


@each_page
def test_every_relative_link_resolves(page):
    assert list(broken_links(page)) == []


@each_page
def test_every_command_and_flag_exists(page):
    assert list(unknown_usages(page)) == []


def test_a_page_with_mistakes_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# What `fix` can't do\n\n"
        "[Right](#what-fix-cant-do), [no anchor](page.md#absent), ![no file](absent.png) and `runback mend`.\n\n"
        "```console\n$ runback scan --check 'a --b' \\\n    --colour red\n$ runback exec -- python --version\n```\n"
    )

    assert list(broken_links(page)) == ["page.md#absent", "absent.png"]
    assert list(unknown_usages(page)) == ["runback mend", "runback scan --colour"]

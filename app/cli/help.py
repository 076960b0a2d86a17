"""What `--help` shows. The command reference is made from the same `Help`.

Typer's own layout changes between its versions, and puts the options before the commands, so it is not used.
"""

import inspect
import textwrap
from typing import Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

# The name that a command or an option gives as its panel -> the heading, in the order shown.
_COMMAND_HEADINGS = {
    "Start": "Start",
    "Record": "1. Record your agent's runs, and read them",
    "Scan": "2. Scan them for failures",
    "Why": "3. See why they failed",
    "Fix": "4. Fix them",
    "Test": "5. Test that they stay fixed",
    "Figures": "Costs and other figures",
    "In and out": "Import and export",
    "Store": "Look after the store",
}
_OPTION_HEADINGS = {
    None: "Options",
    "Selection": "Selecting runs",
    "Edit": "Edits",
    "Check": "Checks",
    "Judge": "Judging with a model",
    "Results": "Tool results that the recording lacks",
    "Extent": "Which steps to replay",
    "Limits": "Limits",
    "Server": "Where requests go",
    "Program": "Rerunning your program",
    "What if": "Estimating a change",
}
_COMPLETION = {
    "install_completion": "Set up tab completion for your shell.",
    "show_completion": "Print the script for tab completion.",
}
_LABEL_WIDTH = 28


class Entry(NamedTuple):
    label: str
    text: str


class Section(NamedTuple):
    heading: str
    entries: tuple[Entry, ...]


class Help(NamedTuple):
    usage: str  # what follows the command's name
    paragraphs: list[str]
    examples: list[str]  # lines for a shell
    sections: list[Section]


def help_of(command: Any) -> Help:
    """A command's docstring is its paragraphs, and then its examples, indented under the line `Examples:`."""
    text, _, examples = inspect.cleandoc(command.help or "").partition("\nExamples:\n")
    paragraphs = [" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n")]
    sections = [*_command_sections(command), *_parameter_sections(command)]
    return Help(
        " ".join(command.collect_usage_pieces(None)), paragraphs, textwrap.dedent(examples).splitlines(), sections
    )


def _command_sections(group: Any) -> list[Section]:
    commands = getattr(group, "commands", {}).items()
    entries = [(command.rich_help_panel, Entry(name, help_of(command).paragraphs[0])) for name, command in commands]
    return _under_headings(entries, _COMMAND_HEADINGS)


def _parameter_sections(command: Any) -> list[Section]:
    arguments = tuple(_argument_entry(command, argument) for argument in _arguments(command))
    options = [one for one in command.params if one.param_type_name == "option" and not one.hidden]
    sections = _under_headings([(one.rich_help_panel, _option_entry(one)) for one in options], _OPTION_HEADINGS)
    return [Section("Arguments", arguments), *sections] if arguments else sections


def _arguments(command: Any) -> list[Any]:
    return [parameter for parameter in command.params if parameter.param_type_name == "argument"]


def _argument_entry(command: Any, argument: Any) -> Entry:
    """From the annotation, since `argument.help` is lost where an old Typer meets a new Click."""
    annotation = inspect.signature(command.callback).parameters[argument.name].annotation
    return Entry(argument.metavar, annotation.__metadata__[0].help)


def _option_entry(option: Any) -> Entry:
    label = ", ".join(sorted(option.opts, key=lambda flag: flag.startswith("--")))
    if not option.is_flag:
        label += f" {option.metavar or 'VALUE'}"
    sentences = [_COMPLETION.get(option.name) or option.help]
    if option.required:
        sentences.append("Required.")
    if option.multiple:
        sentences.append("Repeatable.")
    if option.envvar:
        sentences.append(f"Default: {option.envvar}.")
    elif not option.is_flag and not option.required and option.default is not None:
        sentences.append(f"Default: {option.default}.")
    return Entry(label, " ".join(filter(None, sentences)))


def _under_headings(entries: list[tuple[str | None, Entry]], headings: dict[Any, str]) -> list[Section]:
    by_panel: dict[str | None, list[Entry]] = {panel: [] for panel in headings}
    for panel, entry in entries:
        by_panel.setdefault(panel, []).append(entry)
    return [Section(headings.get(panel, str(panel)), tuple(listed)) for panel, listed in by_panel.items() if listed]


def _write_help(command: Any, context: Any, formatter: Any) -> None:
    shown = help_of(command)
    formatter.write_usage(context.command_path, shown.usage)
    for paragraph in shown.paragraphs:
        formatter.write(f"\n{_wrapped(paragraph, formatter.width)}\n")
    if shown.examples:
        formatter.write(f"\n{typer.style('Examples', bold=True)}\n")
        formatter.write("".join(f"  {line}\n" for line in shown.examples))
    labels = [entry.label for section in shown.sections for entry in section.entries if entry.label.startswith("-")]
    for heading, entries in shown.sections:
        formatter.write(f"\n{typer.style(heading, bold=True)}\n")
        lists_commands = heading in _COMMAND_HEADINGS.values()
        width = 9 if lists_commands else min(max(map(len, [*labels, *(label for label, _ in entries)])), _LABEL_WIDTH)
        for entry in entries:
            formatter.write(_row(entry, width, formatter.width))


def _row(entry: Entry, label_width: int, line_width: int) -> str:
    """A label that is too long for its column has a line to itself."""
    margin = " " * (label_width + 4)
    text = textwrap.indent(_wrapped(entry.text, max(line_width - len(margin), 20)), margin)
    gap = " " * (label_width - len(entry.label) + 2) if len(entry.label) <= label_width else f"\n{margin}"
    return f"  {typer.style(entry.label, fg='cyan')}{gap}{text.lstrip()}\n"


def _wrapped(text: str, width: int) -> str:
    """Never inside a flag, as the formatter's own wrapping would."""
    return textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False)


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(argument.metavar for argument in _arguments(self))]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)


class AllCommands(TyperGroup):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["COMMAND", "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)

"""MkDocs hooks: the home page from README.md, the changelog, and the API and command references."""

import argparse
import html
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import lookonce
from lookonce.cli.parser import COMMANDS, build_parser

REPOSITORY_ROOT = Path(__file__).parents[1]
#: Pages of the site whose source is outside docs/.
EXTERNAL_PAGES = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
#: Types that public methods return, but that `lookonce` does not export.
RETURNED_TYPES = ("lookonce.models.segmentation.sam.EncodedImage", "lookonce.models.trained.latent_code.LatentCode")
#: Destinations of the options that every parser has. They are documented once.
COMMON_DESTINATIONS = ("help", "log_level")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add `EXTERNAL_PAGES`. Their links to files outside the site become plain text."""
    for page_name, source_name in EXTERNAL_PAGES.items():
        markdown = (REPOSITORY_ROOT / source_name).read_text("utf-8")
        markdown = re.sub(r"\[([^]]+)]\((?!docs/|https:)[^)]+\)", r"\1", markdown)
        files.append(File.generated(config, page_name, content=markdown.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Append the generated reference to its page's introduction."""
    generate_lines = REFERENCE_GENERATORS.get(page.file.src_uri)
    if generate_lines is None:
        return markdown
    return "\n".join([markdown, *generate_lines()])


def generate_api_reference() -> Iterator[str]:
    """Yield a mkdocstrings directive for every name in `lookonce.__all__`, grouped by type."""
    sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Errors": [], "Modules and constants": []}
    for name in lookonce.__all__:
        value = getattr(lookonce, name)
        if inspect.isfunction(value):
            title = "Functions"
        elif not inspect.isclass(value):
            title = "Modules and constants"
        elif issubclass(value, Exception):
            title = "Errors"
        else:
            title = "Classes"
        sections[title].append(f"lookonce.{name}")
    sections["Classes"].extend(RETURNED_TYPES)
    for title, identifiers in sections.items():
        yield f"\n## {title}"
        for identifier in identifiers:
            yield f"\n::: {identifier}"


def generate_command_reference() -> Iterator[str]:
    """Yield a section for every command and subcommand."""
    for name, summary in COMMANDS.items():
        yield from generate_command_section(build_parser(name), summary, heading_level=2)


def generate_command_section(parser: argparse.ArgumentParser, summary: str, heading_level: int) -> Iterator[str]:
    """Yield the usage and arguments of `parser`, then the sections of its subcommands."""
    # argparse has no public way to list a parser's arguments.
    actions = [action for action in parser._actions if action.dest not in COMMON_DESTINATIONS]
    subparser_actions = [action for action in actions if isinstance(action, argparse._SubParsersAction)]
    argument_actions = [action for action in actions if action not in subparser_actions]
    parser.color = False
    yield f"\n{'#' * heading_level} {parser.prog}\n"
    yield f"{summary[0].upper()}{summary[1:]}.\n"
    yield f"```text\n{parser.format_usage()}```\n"
    if argument_actions:
        yield "| Argument | Description |\n| --- | --- |"
        yield from map(format_argument_row, argument_actions)
    if parser.epilog:
        yield f"\n```text\n{parser.epilog}\n```"
    for action in subparser_actions:
        for choice in action._choices_actions:
            yield from generate_command_section(action.choices[choice.dest], str(choice.help), heading_level + 1)


def format_argument_row(action: argparse.Action) -> str:
    """Format `action` as a row of a Markdown table."""
    metavar = action.metavar or action.dest.upper()
    if isinstance(metavar, tuple):
        metavar = " ".join(metavar)
    invocation = ", ".join(action.option_strings)
    if action.nargs != 0:
        invocation = f"{invocation} {metavar}".strip()
    description = html.escape((action.help or "") % vars(action), quote=False)
    if action.choices:
        description += ". One of " + ", ".join(f"`{choice}`" for choice in action.choices)
    return f'| <code style="white-space: nowrap">{html.escape(invocation)}</code> | {description} |'


REFERENCE_GENERATORS: dict[str, Callable[[], Iterator[str]]] = {
    "api.md": generate_api_reference,
    "commands.md": generate_command_reference,
}

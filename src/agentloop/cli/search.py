"""The `agentloop search` command: find a regular expression in logs."""

import sys
from typing import Annotated, Literal

import typer

from agentloop.cli import options


def search(
    regex: Annotated[
        str,
        typer.Argument(metavar="REGEX", help="In Python's syntax. Begin with (?i) to ignore case."),
    ],
    paths: options.Paths,
    tool: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this tool's calls and results. May be repeated."),
    ] = None,
    format: Annotated[Literal["text", "json"], typer.Option(help="The kind of report.")] = "text",
) -> None:
    """Find a pattern in the prose, arguments and results of any logs.

    Each place is printed as the command that opens it. Exits with 0 if the pattern was found;
    otherwise with 1, or with 2 if a log was not all read or none was found.

    \b
    Examples:
      agentloop search 'rate.?limit' traces/
      agentloop search '(?i)permission denied' artifact.zip --tool bash
    """
    from agentloop import search as finder
    from agentloop.cli.console import warn
    from agentloop.cli.reading import ReadErrorPrinter
    from agentloop.importers.sources import find_sources
    from agentloop.present.terminal import Terminal

    query = finder.Query(finder.compile_regex(regex), frozenset(tool or ()))
    read_errors, terminal = ReadErrorPrinter(), Terminal.of(sys.stdout)
    logs: list[finder.LogSummary] = []
    previous = None
    for found in finder.search_logs(query, list(find_sources(paths))):
        if isinstance(found, finder.LogSummary):
            logs.append(found)
            read_errors.add(found.result)
        elif format == "json":
            print(found.as_json(), flush=True)
        else:
            if found.command != previous:  # on a line of its own, so that it can be copied safely
                print(terminal.paint(previous := found.command, "code"))
            print(found.as_text(terminal), flush=True)
    read_errors.finish()
    warn(finder.summary_line(query, logs))
    is_complete = any(log.runs for log in logs) and not any(log.result.error for log in logs)
    raise typer.Exit(0 if any(log.found for log in logs) else 1 if is_complete else 2)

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
    from agentloop.cli.console import ReadErrorPrinter, warn
    from agentloop.importers.sources import find_sources
    from agentloop.present.terminal import Terminal
    from agentloop.report.hits import SearchTotals, hits_as_json, hits_as_text
    from agentloop.search import Query, compile_regex, search_logs

    query = Query(compile_regex(regex), frozenset(tool or ()))
    totals, read_errors = SearchTotals(query), ReadErrorPrinter()
    hits = totals.hits_in(search_logs(query, list(find_sources(paths))), read_errors.add)
    lines = hits_as_json(hits) if format == "json" else hits_as_text(hits, Terminal.of(sys.stdout))
    for line in lines:
        print(line, flush=True)
    read_errors.finish()
    warn(str(totals))
    raise typer.Exit(0 if totals.messages else 1 if totals.is_complete else 2)

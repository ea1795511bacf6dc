"""The `agentloop stats` command: suggest a step cap from the lengths of finished runs."""

import sys
from typing import Annotated, Literal

import typer

from agentloop.cli import options


def stats(
    paths: options.Paths,
    format: Annotated[Literal["text", "json"], typer.Option(help="The kind of report.")] = "text",
) -> None:
    """Choose a step cap from how many turns the finished runs took.

    Exits with 2 if a log was not all read or none was found.

    \b
    Example:
      agentloop stats traces/
    """
    import msgspec

    from agentloop.cli.reading import read_all
    from agentloop.diagnosis.settings import load_settings
    from agentloop.present.terminal import Terminal
    from agentloop.report.caps import measure
    from agentloop.report.stats import stats_text
    from agentloop.report.totals import Counts

    counts = Counts()
    results = read_all(paths, load_settings(), counts)
    # A log that was read only in part would make its runs look shorter than they were.
    verdicts = [verdict for result in results if not result.error for verdict in result.verdicts]
    if not verdicts:
        raise typer.Exit(2)
    if counts.unreadable or counts.skipped or counts.accepted:
        typer.echo(counts, err=True)
    measured = measure(verdicts)
    if format == "json":
        typer.echo(msgspec.json.encode(measured))
    else:
        typer.echo(stats_text(measured, Terminal.of(sys.stdout)))
    raise typer.Exit(2 if counts.unreadable else 0)

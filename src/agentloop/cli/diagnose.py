"""The `agentloop diagnose` command: read logs, and report whether each run ran away and why."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from agentloop.agent import defaults
from agentloop.cli import options
from agentloop.errors import AgentloopError

_BY_EXTENSION = {
    ".json": "json",
    ".jsonl": "json",
    ".xml": "junit",
    ".md": "markdown",
    ".html": "html",
}


def diagnose(
    paths: options.Paths,
    format: Annotated[
        Literal["text", "json", "junit", "github", "markdown", "html", "brief"] | None,
        typer.Option(help="The kind of report. Default: as -o's extension says, or text."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write the report here. Never replaces a log."
        ),
    ] = None,
    run: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Only this run of each log, counted from 0."),
    ] = None,
    redact: options.Redact = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULE[:TOOL]",
            help="Accept a rule's loops, for one tool or all. May be repeated.",
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Files to read at once. Default: all cores."),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Earlier JSON verdicts, or earlier logs. Only a new or worse problem then fails.",
        ),
    ] = None,
    learn: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Until the baseline has N files, let a new problem pass if it may just be rare.",
        ),
    ] = 0,
    fail_on: Annotated[
        Literal["runaway", "unclear", "warning"],
        typer.Option(help="The mildest result that exits with 1."),
    ] = "runaway",
    exit_zero: Annotated[
        bool,
        typer.Option("--exit-zero", help="Never exit with 1. An unread log still gives 2."),
    ] = False,
    list_skipped: Annotated[
        bool, typer.Option("--list-skipped", help="Name each file that was taken for no log.")
    ] = False,
    review: Annotated[
        bool,
        typer.Option(
            "--review", help="Send a model the brief of each unfinished run and of each problem."
        ),
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The reviewer. Default: a small one of the API."),
    ] = None,
    api: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"{', '.join(defaults.MODELS)}. Default: that of --model, or the run's.",
        ),
    ] = None,
    base_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The reviewer's server. Default: the API's variable, or its provider.",
        ),
    ] = None,
    max_cost: Annotated[
        float | None,
        typer.Option(
            metavar="USD", help=f"Dollars for all the reviews. Default: {defaults.MAX_COST:g}."
        ),
    ] = None,
    max_unpriced_tokens: options.MaxUnpricedTokens = None,
) -> None:
    """Say whether each run ran away, why, from which message, and what would fix it.

    A runaway is a run in which the agent kept going without getting anywhere.

    Exits with 1 for a runaway, unless --baseline shows its problem to be known; otherwise with 2 if
    a log was not all read, none was found, or a review failed.

    \b
    Examples:
      agentloop diagnose traces/nightly.jsonl
      agentloop diagnose artifact.zip --format html -o report.html
      agentloop diagnose traces/ --baseline last-month/
      agentloop diagnose traces/ --review --model claude-sonnet-5-5 --max-cost 1
    """
    from functools import partial
    from importlib import import_module

    from agentloop.batch import LogResult, diagnose_log
    from agentloop.cli.console import warn
    from agentloop.cli.reading import read_all, redacted_errors
    from agentloop.diagnosis.settings import load_settings
    from agentloop.exporters.destination import ReportFile, source_files
    from agentloop.importers.sources import find_sources
    from agentloop.present.terminal import Terminal
    from agentloop.report.criteria import Criteria
    from agentloop.report.totals import Counts

    settings, criteria = load_settings(ignore or ()), Criteria(fail_on)
    kind = format or _BY_EXTENSION.get(output.suffix if output else "", "text")
    module = import_module(f"agentloop.report.{kind}")
    examine = module.examine if kind == "html" else diagnose_log
    reviewing = options.reviewing(review, model, api, base_url, max_cost, max_unpriced_tokens)
    _check_options(kind, review, baseline, learn, run)
    if reviewing or kind == "brief":
        from agentloop.review.verdicts import with_briefs

        examine = partial(with_briefs, examine=examine)
    review_status = 0
    redaction = redact and options.redaction(redact, settings)
    with redacted_errors(redaction):
        file = ReportFile(output)
        sources = file.other_sources(list(find_sources(paths)))
        if baseline:
            from agentloop.report.baseline_files import read_baseline, separate_sources

            earlier, sources = separate_sources(baseline, paths, sources)
            file.refuse_if_among(earlier)
            criteria = Criteria(fail_on, read_baseline(earlier, settings, jobs, learn=learn))
        counts = Counts(criteria=criteria)
        with file.open(source_files(sources) if output and redact != "all" else ()) as stream:
            results: Iterable[LogResult] = read_all(
                paths,
                settings,
                counts,
                sources=sources,
                jobs=jobs,
                examine=examine,
                redaction=redaction,
                run=run,
                progress=not (kind == "json" and stream.isatty()),
                list_skipped=list_skipped,
            )
            if reviewing:
                from agentloop.cli.reviewing import review_logs

                results, review_status = review_logs(list(results), reviewing, settings)
            if criteria.baseline:
                results = criteria.baseline.compare(list(results))
            if reviewing or criteria.baseline:  # both change verdicts that were already counted
                counts = Counts(results, criteria)
            extras: dict[str, dict[str, object]] = {
                "text": {"terminal": Terminal.of(stream)},
                "html": {"warn": warn},
            }
            for chunk in module.report(results, criteria, **extras.get(kind, {})):
                stream.write(chunk.encode())
                stream.flush()
    if output:
        done = "There is nothing to write to" if file.was_empty else "Wrote"
        name = typer.format_filename(output)
        typer.echo(f"{counts} {done} {redaction.own_words(name) if redaction else name}.", err=True)
    if review_status > 128:  # a signal
        raise typer.Exit(review_status)
    if counts.failing and not exit_zero:
        raise typer.Exit(1)
    raise typer.Exit(2 if counts.unreadable else review_status)


def _check_options(
    kind: str, review: bool, baseline: list[str] | None, learn: int, run: int | None
) -> None:
    """Raise for options that cannot be used together."""
    if review and kind == "brief":
        raise AgentloopError("--format brief prints what --review would send. Give one of them.")
    if baseline and run is not None:
        raise AgentloopError("--baseline compares shares of all the runs. Leave out --run.")
    if learn and not baseline:
        raise AgentloopError("--learn needs --baseline.")

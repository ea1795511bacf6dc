"""The `agentloop export` command: convert a log to a trace, OTLP or ATIF."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from agentloop.cli import options


def export(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A log, or - for standard input.")],
    run: options.OnlyRun = None,
    format: Annotated[
        Literal["agentloop", "otlp", "atif"],
        typer.Option(help="A trace of ours, OpenTelemetry spans, or Harbor's ATIF."),
    ] = "agentloop",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A new file. Default: standard output."
        ),
    ] = None,
    redact: options.Redact = None,
) -> None:
    """Write any supported log as a trace of ours or for other tools, with keys masked.

    OTLP is JSON, or protobuf in a file that ends in .pb.

    \b
    Examples:
      agentloop export results.json --run 3 -o run3.jsonl
      agentloop export trace.jsonl --redact all -o for-the-bug-report.jsonl
      agentloop export trace.jsonl --format atif -o trajectory.json
      agentloop export trace.jsonl --format otlp -o spans.json
    """

    from agentloop.cli.console import warn
    from agentloop.cli.reading import redacted_errors
    from agentloop.diagnosis.settings import load_settings
    from agentloop.exporters.atif import as_atif
    from agentloop.exporters.destination import new_file, source_files
    from agentloop.exporters.otlp import as_otlp, as_otlp_protobuf
    from agentloop.exporters.runs import Export
    from agentloop.present.joblog import inert

    is_protobuf = format == "otlp" and output is not None and output.suffix == ".pb"
    formats: dict[str, Callable[[Export], Iterator[bytes]]] = {
        "agentloop": Export.as_trace,
        "otlp": as_otlp_protobuf if is_protobuf else as_otlp,
        "atif": as_atif,
    }
    redaction = redact and options.redaction(redact, load_settings())
    with redacted_errors(redaction):
        wanted = Export(path, run, warn, redaction)
        with new_file(output, () if redact == "all" else source_files(wanted.sources)) as file:
            for chunk in formats[format](wanted):
                # A CI runner would obey a command in JSON that is printed to the job's log.
                file.write(chunk if is_protobuf else inert(chunk.decode()).encode())
            file.flush()

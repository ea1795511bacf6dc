"""Exporting the runs of any log as an agentloop trace."""

from collections.abc import Iterator
from io import BytesIO

from agentloop.exporters.runs import Export, too_deep_error
from agentloop.trace.writer import TraceWriter


def as_trace(export: Export) -> Iterator[bytes]:
    """Yield each event's line. The header comes with the first, so no events give no output."""
    lines = BytesIO()
    writer = TraceWriter(lines)
    for event in export.events():
        try:
            writer.write(event)
        except RecursionError:
            raise too_deep_error(export.name, event) from None
        yield lines.getvalue()
        lines.seek(0)
        lines.truncate()

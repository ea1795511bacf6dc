"""Imports OpenTelemetry spans, and restores the original events of those that agentloop exported.

Our spans hold the messages, and `agentloop.events` holds the rest of each event. They are
recognised by their attributes alone, since a collector may reorder, repeat or re-encode them.
"""

from collections.abc import Iterator

from agentloop.errors import AgentloopError
from agentloop.importers import remainders
from agentloop.importers.renumbering import RunNumbering
from agentloop.importers.tracing import otel
from agentloop.importers.tracing.assembly import assemble
from agentloop.importers.tracing.nesting import find_work
from agentloop.importers.tracing.span import Span, parsed
from agentloop.trace.events import Event
from agentloop.trace.reader import Report

_MESSAGES = ("gen_ai.input.messages", "gen_ai.output.messages")
_LAST_MESSAGES = ("agentloop.last_messages",)
"""Read from a run's root span, whose input and output only repeat the prompt and the answer."""
_ADVICE = "Read the file that was exported, or fetch the whole trace"


def _events(spans: list[Span], origin: str, report: Report) -> Iterator[Event]:
    """Yield the runs in other programs' spans, and then those that agentloop exported."""
    ours: dict[tuple[str, int], list[Span]] = {}
    others = []
    for span in spans:
        if export := span.text("agentloop.export"):
            ours.setdefault((export, int(span.number("agentloop.run") or 0)), []).append(span)
        else:
            others.append(span)
    numbering = RunNumbering()
    if not ours or find_work(others):
        yield from numbering.next_log(assemble(others, origin, report))
    restored = (_restore_run(*key, ours[key]) for key in ours)
    yield from numbering.next_log(remainders.in_original_order(restored))


def _restore_run(export: str, run: int, spans: list[Span]) -> remainders.RestoredRun:
    """Restore an exported run's events. Raise if any is missing, as a part could falsely pass."""
    parts = {part: span for span in spans if (part := span.number("agentloop.part")) is not None}
    root = next((span for span in spans if span.values("agentloop.version")), None)
    if root is None or len(parts) - 1 != root.number("agentloop.part"):  # the root is the last
        raise AgentloopError(f"some spans of the exported run {run} are missing. {_ADVICE}")
    remainders.check_version(int(root.number("agentloop.version") or 0))
    try:
        events: list[Event] = []
        for _, span in sorted(parts.items()):
            events += _events_in_span(span, _LAST_MESSAGES if span is root else _MESSAGES)
        return remainders.RestoredRun(export, run, events)
    except (LookupError, TypeError, ValueError):
        what = f"attributes of the exported run {run} were cut short or removed"
        raise AgentloopError(f"{what}. {_ADVICE}") from None


def _events_in_span(span: Span, attribute_names: tuple[str, ...]) -> list[Event]:
    messages = (
        each for name in attribute_names for each in parsed(span.attributes.get(name)) or []
    )
    unused = [part for message in messages for part in message["parts"]][::-1]
    events = [
        remainders.rebuild_event(remainder, lambda _: unused.pop(), span.line)
        for remainder in parsed(span.attributes["agentloop.events"])
    ]
    if unused:
        raise ValueError("it holds more than was exported")
    return events


OTEL = otel.SPANS.format("otel", "OpenTelemetry spans", _events)._replace(unpack=otel.unpack)
"""Spans: OTLP as JSON or protobuf, Tempo, Jaeger, Phoenix, and Python's and Go's consoles.

They may follow the GenAI, OpenInference, OpenLLMetry, AI SDK or ADK conventions. They lack the tool
choice, so a forced call is found only if the calls go stale.
"""

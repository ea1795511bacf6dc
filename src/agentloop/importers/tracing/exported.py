"""Imports OpenTelemetry spans, and restores the original events of those that agentloop exported.

Our spans hold the messages, and `agentloop.events` holds the rest of each event. They are
recognised by their attributes alone, since a collector may reorder, repeat or re-encode them.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from agentloop.errors import AgentloopError
from agentloop.importers.files.records import Record
from agentloop.importers.reader.format import Format
from agentloop.importers.remainders import (
    RestoredRun,
    check_version,
    in_original_order,
    rebuild_event,
)
from agentloop.importers.renumbering import RunNumbering
from agentloop.importers.tracing import otel
from agentloop.importers.tracing.assembly import assemble
from agentloop.importers.tracing.nesting import Tree
from agentloop.importers.tracing.protobuf import unpack
from agentloop.importers.tracing.span import Span, parsed
from agentloop.trace.events import Event
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Report

_MESSAGES = ("gen_ai.input.messages", "gen_ai.output.messages")
_LAST_MESSAGES = ("agentloop.last_messages",)
"""Read from a run's root span, whose input and output only repeat the prompt and the answer."""
_ADVICE = "Read the file that was exported, or fetch the whole trace"


def _read(records: Iterable[Record], report: Report) -> Iterator[Event]:
    """Yield the runs in other programs' spans, and then those that agentloop exported."""
    ours: dict[tuple[str, int], list[Span]] = {}
    others = []
    for span in otel.SPANS.spans(records, report):
        if export := span.text("agentloop.export"):
            ours.setdefault((export, _int_at(span, "agentloop.run")), []).append(span)
        else:
            others.append(span)
    numbering = RunNumbering()
    if not ours or Tree(others).work:
        yield from numbering.next_log(assemble(others, "otel", report))
    restored = (_restore_run(*key, ours[key]) for key in ours)
    yield from numbering.next_log(in_original_order(restored))


def _restore_run(export: str, run: int, spans: list[Span]) -> RestoredRun:
    """Restore an exported run's events. Raise if any is missing, as a part could falsely pass."""
    parts = {
        _int_at(span, "agentloop.part"): span for span in spans if span.values("agentloop.part")
    }
    root = next((span for span in spans if span.values("agentloop.version")), None)
    if root is None or len(parts) != _int_at(root, "agentloop.part") + 1:
        raise AgentloopError(f"some spans of the exported run {run} are missing. {_ADVICE}")
    check_version(_int_at(root, "agentloop.version"))
    try:
        events = [
            event
            for _, span in sorted(parts.items())
            for event in _events_in_span(span, _LAST_MESSAGES if span is root else _MESSAGES)
        ]
        return RestoredRun(export, run, events)
    except (LookupError, TypeError, ValueError):
        raise AgentloopError(
            f"attributes of the exported run {run} were cut short or removed. {_ADVICE}"
        ) from None


def _events_in_span(span: Span, attribute_names: tuple[str, ...]) -> list[Event]:
    messages = chain.from_iterable(_list_at(span, name) for name in attribute_names)
    unused_parts: list[Json] = [part for message in messages for part in message["parts"]][::-1]
    remainders = parsed(span.attributes["agentloop.events"])
    events = [rebuild_event(each, lambda _: unused_parts.pop(), span.line) for each in remainders]
    if unused_parts:
        raise ValueError("it holds more than was exported")
    return events


def _list_at(span: Span, name: str) -> Any:
    return parsed(span.attributes.get(name)) or []


def _int_at(span: Span, name: str) -> int:
    return int(span.number(name) or 0)


OTEL = Format("otel", "OpenTelemetry spans", otel.SPANS.detect, _read, unpack=unpack)
"""Spans: OTLP as JSON or protobuf, Tempo, Jaeger, Phoenix, and Python's and Go's consoles.

They may follow the GenAI, OpenInference, OpenLLMetry, AI SDK or ADK conventions. They lack the tool
choice, so a forced call is found only if the calls go stale.
"""

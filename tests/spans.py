"""Small traces, built a span at a time and saved as the SDK's own JSON."""

import json
from base64 import b64encode
from itertools import count
from pathlib import Path
from typing import NamedTuple

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from agentloop.diagnosis.per_run import diagnose_events
from agentloop.diagnosis.settings import load_settings
from agentloop.importers.load import open_log
from agentloop.importers.sources import find_sources
from agentloop.trace.blocks import calls_in, results_in
from agentloop.trace.events import Message, RunStart

TASK = "Find the policy on refunds."
QUERY = {"query": "refunds"}
EPOCH = 1_780_000_000
TURNS = 8


class Read(NamedTuple):
    format: str
    events: list
    verdicts: list
    problems: list

    def of(self, kind):
        return [event for event in self.events if type(event) is kind]

    @property
    def calls(self):
        return [(c.name, c.arguments) for each in self.of(Message) for c in calls_in(each)]

    @property
    def results(self):
        return [result for each in self.of(Message) for result in results_in(each.content)]

    @property
    def parents(self):
        return [(s.parent and (s.parent.run, s.parent.turn), s.depth) for s in self.of(RunStart)]

    @property
    def summary(self):
        """Of each run: its calls, and the rules that it was found to break."""
        return [(v.calls, [finding.rule for finding in v.findings]) for v in self.verdicts]


LIMIT = "Recursion limit of 8 reached"
STUCK = [(TURNS, ["empty-result"])]


def read(content):
    """`content` is the file's bytes, or its values, a line each."""
    if not isinstance(content, bytes):
        content = "".join(f"{json.dumps(value)}\n" for value in content).encode()
    Path("log").write_bytes(content)
    with open_log(next(find_sources(["log"]))) as log:
        events = list(log.events)
    verdicts = list(diagnose_events(events, "log", log.format, load_settings()))
    return Read(log.format, events, sorted(verdicts, key=lambda each: each.run), log.problems)


class Trace:
    """Each span takes a second, and begins when the one before has ended."""

    def __init__(self, name="ab" * 16):
        self.name, self.spans, self._numbers = name, [], count(1)
        self.root = self.add("main", {}, parent=None, seconds=10_000)

    def add(self, name, attributes, *, parent="root", seconds=1, **fields):
        number = next(self._numbers)
        parent = self.root if parent == "root" else parent
        span = {
            "name": name,
            "trace_id": self.name,
            "span_id": f"{number:016x}",
            "parent_span_id": parent and parent["span_id"],
            "start_time": (EPOCH + number) * 10**9,
            "end_time": (EPOCH + number + seconds) * 10**9,
            "attributes": {
                key: json.dumps(value) if isinstance(value, dict | list) else value
                for key, value in attributes.items()
                if value is not None
            },
        }
        self.spans.append(span | fields)
        return self.spans[-1]

    def chat(self, sent, reply, name="chat", more=None, **fields):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "m",
            "gen_ai.input.messages": sent,
            "gen_ai.output.messages": reply and [reply],
        }
        return self.add(name, attributes | (more or {}), **fields)

    def tool(self, call_id=None, arguments=QUERY, result="[]", tool="search", **fields):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
        }
        return self.add(f"execute_tool {tool}", attributes, **fields)

    def read(self):
        return read(self.spans[::-1])


def user(text=TASK):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def says(text):
    parts = [{"type": "text", "content": text}]
    return {"role": "assistant", "parts": parts, "finish_reason": "stop"}


def calls(*ids, arguments=QUERY, tool="search"):
    parts = [{"type": "tool_call", "id": id, "name": tool, "arguments": arguments} for id in ids]
    return {"role": "assistant", "parts": parts, "finish_reason": "tool_call"}


def returns(call_id, text="[]"):
    part = {"type": "tool_call_response", "id": call_id, "response": text}
    return {"role": "tool", "parts": [part]}


def history(turns, text="[]"):
    pairs = ((calls(f"c{turn}"), returns(f"c{turn}", text)) for turn in range(turns))
    return [user(), *(message for pair in pairs for message in pair)]


def stuck(*, tools=True, **fields):
    """An agent that repeats one search, which finds nothing."""
    trace = Trace(**fields)
    for turn in range(TURNS):
        trace.chat(history(turn), calls(f"c{turn}"))
        if tools:
            trace.tool(f"c{turn}")
    return trace


def typed(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def otlp(spans, spell=str, holders=("resourceSpans", "scopeSpans")):
    listed = [
        {
            "traceId": spell(span["trace_id"]),
            "spanId": spell(span["span_id"]),
            "parentSpanId": spell(span["parent_span_id"] or ""),
            "name": span["name"],
            "startTimeUnixNano": str(span["start_time"]),
            "endTimeUnixNano": str(span["end_time"]),
            "attributes": typed(span["attributes"]),
            "status": {} if span["parent_span_id"] else {"code": 2, "message": LIMIT},
        }
        for span in spans
    ]
    return {holders[0]: [{holders[1]: [{"spans": listed}]}]}


def protobuf(spans):
    document = otlp(spans, lambda id: b64encode(bytes.fromhex(id)).decode())
    return ParseDict(document, TracesData()).SerializeToString()

"""Importing Inspect AI logs, as JSON or as an `.eval` zip file, with one run for each sample."""

import io
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from agentloop.errors import AgentloopError
from agentloop.importers.files.archives import Member, Zip, open_archive
from agentloop.importers.files.compression import read_whole
from agentloop.importers.files.records import Record
from agentloop.importers.messages import add_completion, chat_event, settings
from agentloop.importers.reader.format import document_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Id, Shape, Time
from agentloop.trace.events import Event, Failure, Message
from agentloop.trace.fields import (
    as_time,
    has,
    list_at,
    non_empty_fields,
    number_at,
    object_at,
    text_at,
    time_at,
    value_at,
)
from agentloop.trace.history import History, tool_choice_in
from agentloop.trace.jsontext import Json, loads
from agentloop.trace.reader import Problem, Report

_CONVERT_ADVICE = "save the log as JSON, with `inspect log convert`"


class _Sample(Shape):
    id: Id
    messages: list[Json] = []
    epoch: int = 1
    started_at: Time = None
    completed_at: Time = None
    limit: Json = {}
    eval: Json = {}
    """The header of the log that the sample is in."""


def _samples(document: Json) -> list[Any]:
    samples = list_at(document, "samples") if "eval" in document else [document]
    return [one | {"eval": document.get("eval")} if type(one) is dict else one for one in samples]


def _records_of_eval(archive: Zip, report: Report) -> Iterator[Record]:
    """Yield each sample as a JSON log of its own, so that only one is in memory."""

    def parse(member: Member | None) -> Any:
        try:
            return member and loads(read_whole(archive.open(member)))
        except (AgentloopError, ValueError) as error:
            what = f"{member and member.name} is left out ({error}): copy the log again"
            report(Problem(None, what, unread=True))
            return None

    # A sample that was tried again is written again, and the later one counts.
    members = {member.name: member for member in archive.members()}
    header = parse(members.get("header.json") or members.get("_journal/start.json"))
    for name, member in members.items():
        if name.startswith("samples/") and name.count("/") == 1 and (sample := parse(member)):
            yield Record({"eval": {"task": "", **object_at(header, "eval")}, "samples": [sample]})
        elif name.endswith("/sample.json"):
            report(Problem(None, f"{name} is stored in chunks: {_CONVERT_ADVICE}", unread=True))


def _read_sample(sample: _Sample) -> Iterator[RunBuilder]:
    run = RunBuilder(f"{sample.id} (epoch {sample.epoch})" if sample.epoch > 1 else sample.id)
    run.at(sample.line)
    run.start.time = as_time(sample.started_at)
    attachments = object_at(sample.raw, "attachments", "transcript.content")
    events = list_at(sample.raw, "events", "transcript.events")
    model_events = _ModelEvents(events, attachments, text_at(sample.eval, "model"))
    run.configure(model=text_at(sample.eval, "model"))
    for item in _resolve_attachments(sample.messages, attachments):
        event = chat_event(_as_chat_message(item))
        if isinstance(event, Message) and event.producer == "model":
            for earlier in model_events.match_reply(event, item):
                run.add(earlier)
        elif isinstance(event, Message) and event.producer == "user" and run.turns:
            # A dataset's or an operator's message has a `source`. The solver wrote the others.
            event.producer = "user" if text_at(item, "source") else "loop"
        run.add(event)
    for failure in model_events.failures(len(events)):
        run.add(failure)
    _close_run(run, sample, events)
    yield run


def _as_chat_message(item: Json) -> Json:
    for call in list_at(item, "tool_calls"):
        if error := text_at(call, "parse_error"):  # it quotes the text that did not parse
            call["arguments"] = error.partition(":\n\n")[2].rpartition("\n\nError")[0] or error
    for part in list_at(item, "content"):
        if text_at(part, "tool_type"):  # its type is `tool_use`, but the server ran it
            part["type"] = "server_tool_use"
        elif value_at(part, "redacted") and not text_at(part, "summary"):
            # Its `reasoning` is ciphertext, which differs however the model repeats itself.
            part.update(type="redacted_thinking", data=part.pop("reasoning", None))
    return item


class _ModelEvents:
    """A sample's `model` events, which hold each reply's tools, stop reason and usage."""

    def __init__(self, events: list[Any], attachments: Json, model: str) -> None:
        self._model = non_empty_fields(model=model)
        self._history = History()
        self._history.setup(self._model)
        self._by_reply: dict[str, deque[tuple[int, Json]]] = defaultdict(deque)
        self._failed: deque[tuple[int, Json]] = deque()
        for place, logged in enumerate(events):
            if text_at(logged, "event") != "model":
                continue
            # `input` and `call` each hold the whole history, so resolving them would be quadratic.
            event = _resolve_attachments({**logged, "input": None, "call": None}, attachments)
            if text_at(event, "error", "output.error"):
                self._failed.append((place, event))
            else:
                key = _reply_key(object_at(event, "output.choices.0.message"))
                self._by_reply[key].append((place, event))

    def match_reply(self, reply: Message, item: Json) -> Iterator[Event]:
        """Fill in `reply` from its event, and yield the failures and setup that came before it.

        The events of graders match no reply.
        """
        if not (matches := self._by_reply[_reply_key(item)]):
            return
        place, event = matches.popleft()
        yield from self.failures(place)
        offered = (
            settings(event)
            if list_at(event, "tools")
            else non_empty_fields(model=event.get("model"))
        )
        yield from self._history.setup(self._model | offered)
        add_completion(reply, object_at(event, "output"))
        reply.tool_choice = tool_choice_in(self._history.settings)
        reply.time = time_at(event, "completed", "timestamp")
        reply.seconds = number_at(event, "working_time", "output.time")
        reply.usd = number_at(event, "output.usage.total_cost") or None

    def failures(self, before: int) -> Iterator[Failure]:
        while self._failed and self._failed[0][0] < before:
            _, event = self._failed.popleft()
            message = text_at(event, "error", "output.error")
            yield Failure(error="error", message=message, time=time_at(event, "timestamp"))


def _reply_key(message: Json) -> str:
    """Return a key that matches a reply to its model event. Old logs give messages no id."""
    return text_at(message, "id", "tool_calls.0.id", "content", "content.0.text")


def _resolve_attachments(value: Any, attachments: Json) -> Any:
    if isinstance(value, str) and value.startswith(("attachment://", "tc://")):
        return attachments.get(value.partition("://")[2], value)
    if isinstance(value, list):
        return [_resolve_attachments(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _resolve_attachments(item, attachments) for key, item in value.items()}
    return value


def _close_run(run: RunBuilder, sample: _Sample, events: list[Any]) -> None:
    run.at(sample.line, sample.completed_at)
    limits = [event for event in events if text_at(event, "event") == "sample_limit"]
    limit = sample.limit or next(iter(limits), {})
    # The first releases did not record that a limit was reached.
    max_messages = number_at(sample.eval, "config.max_messages")
    if not limit and max_messages and len(sample.messages) >= max_messages:
        limit = {"type": "message"}
    if error := text_at(sample.raw, "error.message", "error"):
        run.close("interrupted" if error.startswith("CancelledError") else "failed", "error", error)
    elif kind := text_at(limit, "type"):
        detail = text_at(limit, "reason", "message")
        run.close("interrupted" if kind == "operator" else "capped", f"{kind} limit", detail)
    else:
        run.close("finished")


def _is_inspect(value: Any) -> bool:
    return has(value, "eval.task") or has(value, "epoch", "messages", "events")


def _is_eval_archive(names: list[str]) -> bool:
    has_parts = any(name.startswith(("samples/", "summaries.json")) for name in names)
    return "_journal/start.json" in names or ("header.json" in names and has_parts)


def _unzip_records(file: io.BufferedReader, report: Report) -> Iterator[Record] | None:
    archive = open_archive(file)
    return _records_of_eval(archive, report) if isinstance(archive, Zip) else None


_JSON = document_format("inspect", "Inspect", _is_inspect, _Sample, _read_sample, _samples)
INSPECT = _JSON._replace(unpack=_unzip_records, owns_zip=_is_eval_archive)
"""An Inspect log, `.json` or `.eval`, with a run for each sample.

Samples stored in chunks are reported and left out. A sub-agent that stands only in a sample's
events is not read.
"""

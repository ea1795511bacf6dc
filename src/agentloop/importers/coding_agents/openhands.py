"""Imports OpenHands logs from before its SDK: actions, and the observations that they cause.

The functions that find the events, end a run and add its metrics also serve the SDK's importer.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any, Literal

from agentloop.apis.openai.common import usage
from agentloop.errors import AgentloopError
from agentloop.importers.files.records import Record
from agentloop.importers.messages import add_completion, blocks, chat_message, settings
from agentloop.importers.reader.finding import FoundList, IsItem, find_lists, sample_items
from agentloop.importers.reader.format import Format, format_from_runs, read_entries
from agentloop.importers.reader.items import is_descending
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import AnyShape, Id, Shape, Time
from agentloop.trace.blocks import call_block, is_call
from agentloop.trace.events import Message, Outcome
from agentloop.trace.fields import (
    has,
    list_at,
    number_at,
    object_at,
    text_at,
    time_at,
    unused_fields,
)
from agentloop.trace.jsontext import Json, show
from agentloop.trace.reader import Report

_NON_CALLS = {"null", "recall", "change_agent_state", "start", "initialize", "loop_recovery"}
_SOURCES = ("agent", "user", "environment")
_ENDINGS = ("finish", "reject")
_NON_ARGUMENT_KEYS = {"thought", "confirmation_state", "is_confirmed", "security_risk", "hidden"}
_FATAL_ERRORS = ("Agent reached max", "Agent got stuck", "Task budget exceeded")
_LIMIT = re.compile(r"reached maximum|max(imum)?.?(iteration|budget)|budget exceeded", re.I)
_MODEL_ERROR = re.compile(r"ERROR_LLM|RATE_LIMIT|^LLM|litellm\.")


class _Event(Shape):
    source: Literal["agent", "user", "environment", ""] = ""
    id: Id = ""
    timestamp: Time = None
    action: str = ""
    args: Json = {}
    observation: str = ""
    content: str = ""
    cause: Id = ""
    extras: Json = {}
    tool_call_metadata: Json = {}


def _read(holder: Json, events: Iterator[_Event]) -> list[RunBuilder]:
    """Return the main run and its delegates, which last from a `delegate` action to its result."""
    runs = [_Agent(text_at(holder, "instance_id"))]
    runs[0].configure(model=text_at(holder, "metadata.llm_config.model", "metadata.model_name"))
    active = runs[:]
    for event in events:
        if event.observation == "delegate" and len(active) > 1:
            active.pop()
        run = active[-1]
        run.at(event.line, event.timestamp)
        if event.action:
            run.add_action(event)
        elif event.observation:
            run.add_observation(event)
        else:
            run.warn("an event has no `action` or `observation`: save the log again", unread=True)
        if event.action == "delegate":
            active.append(delegate := _Agent(text_at(event.args, "agent")))
            delegate.caller = run, run.turns - 1
            runs.append(delegate)
    for run in active if text_at(holder, "error") else ():
        end_in_error(run, text_at(holder, "error"))
    add_metrics([*runs], [holder.get("metrics")])
    return [*runs]


class _Agent(RunBuilder):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._pending_calls: list[str] = []
        """The calls of the latest reply whose actions are yet to come."""
        self._last_call = ""

    def add_action(self, event: _Event) -> None:
        kind, text = event.action, text_at(event.args, "content", "summary")
        by_agent = event.source in ("agent", "")
        if kind == "system":
            self.configure(**settings({"system": text, "tools": event.args.get("tools")}))
        elif kind == "message" and by_agent and not event.tool_call_metadata:
            self._open_reply(blocks(text))
        elif kind == "message" and not event.tool_call_metadata:
            self._answer_ending_call()
            self.add_prompt(text)
        elif kind == "condensation" and text:
            self.add_reminder(text)
        elif kind == "condensation_request" and not event.tool_call_metadata:
            self.add_failure("context_window_exceeded")
        elif event.tool_call_metadata or (by_agent and kind not in (*_NON_CALLS, "condensation")):
            self._add_call(event)  # without metadata if the model writes its actions out as text
        elif kind != "null":
            self.add_note(event.raw, f"Log entry: {kind}")

    def add_observation(self, event: _Event) -> None:
        kind, text = event.observation, _result_text(event)
        # The code is -1 for a command that is still running.
        code = number_at(event.extras, "metadata.exit_code", "exit_code") or 0
        if kind == "agent_state_changed":
            self._change_state(event.extras)
        elif kind == "condense":
            self.add_failure("context_window_exceeded", text)
        elif (call_id := self._call_answered_by(event)) is not None:
            self.add_result(call_id, text, is_error=kind in ("error", "user_rejected") or code > 0)
        elif kind == "error" and text.startswith(_FATAL_ERRORS):
            end_in_error(self, text)
        elif kind == "error" and event.source in ("agent", ""):
            self._open_reply([])  # the log keeps only the error of a rejected reply
            self.add_reminder(text)
        elif kind != "null":
            self.add_note(event.raw, f"Log entry: {kind}")

    def _open_reply(self, content: list[Json], model: str = "") -> Message:
        self._answer_ending_call()
        reply = self.add_reply(content, model)
        self._pending_calls = list(self.unanswered.elements())
        return reply

    def _answer_ending_call(self) -> None:
        """Add an empty result for a `finish` or `reject` call, which never gets an observation."""
        if self.end and self.end.reason in _ENDINGS and self._last_call in self.unanswered:
            self.add_result(self._last_call, "")

    def _add_call(self, event: _Event) -> None:
        """Add an action's call. Each action repeats its whole reply, which is added only once."""
        call_id = text_at(event.tool_call_metadata, "tool_call_id") or str(event.id)
        if call_id not in self._pending_calls or call_id not in self.unanswered:
            response = object_at(event.tool_call_metadata, "model_response")
            reply = self._open_reply(_reply_content(event, call_id), text_at(response, "model"))
            add_completion(reply, response)
        self._pending_calls.remove(call_id)
        self._last_call = call_id
        if event.action in _ENDINGS:
            self.close("finished", event.action)

    def _call_answered_by(self, event: _Event) -> str | None:
        if call_id := text_at(event.tool_call_metadata, "tool_call_id"):
            return call_id
        if event.observation in ("null", "recall", "loop_detection") or self.end:
            return None
        if event.source == "user" and event.observation != "user_rejected":
            return str(event.cause) if str(event.cause) in self.unanswered else None
        return next((one for one in self.unanswered if one not in self._pending_calls), None)

    def _change_state(self, extras: Json) -> None:
        state = text_at(extras, "agent_state")
        if state == "error" and ((reason := text_at(extras, "reason")) or not self.end):
            end_in_error(self, reason or state)
        elif state == "rate_limited":
            self.add_failure(state)
        elif state in ("stopped", "paused") and not self.end and self.awaits_model:
            self.close("interrupted", state)


def _reply_content(event: _Event, call_id: str) -> list[Json]:
    """Return the content of the model's logged reply, or else rebuild it from the action."""
    message = object_at(event.tool_call_metadata, "model_response.choices.0.message")
    reply = chat_message({**message, "role": "assistant"})
    if reply and any(is_call(block) and block["id"] == call_id for block in reply.content):
        return reply.content
    name = text_at(event.tool_call_metadata, "function_name") or event.action
    arguments = unused_fields(event.args, _NON_ARGUMENT_KEYS) or {}
    return [*blocks(text_at(event.args, "thought")), call_block(call_id, name, arguments)]


def _result_text(event: _Event) -> str:
    text = event.content or text_at(event.extras, "diff")
    if not text and (outputs := object_at(event.extras, "outputs")):
        text = show(outputs)
    return with_command_notices(text, event.extras)


def with_command_notices(text: str, fields: Json) -> str:
    """Add to a command's output the prefix and the suffix that say how the command ended."""
    return text_at(fields, "metadata.prefix") + text + text_at(fields, "metadata.suffix")


def is_event(value: Any) -> bool:
    is_action = bool(text_at(value, "action")) and type(value.get("args")) is dict
    is_observation = bool(text_at(value, "observation")) and type(value.get("extras")) is dict
    return (is_action or is_observation) and (value.get("source") in _SOURCES or "message" in value)


def events_format(
    name: str,
    title: str,
    is_event: IsItem,
    shape: type[AnyShape],
    read: Callable[[Json, Iterator[AnyShape]], Iterable[RunBuilder]],
) -> Format:
    """Define an OpenHands format. `read` gets any evaluation record or saved state, and events."""

    def runs(records: Iterable[Record], report: Report) -> Iterator[RunBuilder]:
        for _, alike in groupby(find_lists(records, is_event, report), _log_key):
            holder, events = _holder_and_events(list(alike))
            yield from read_entries(events, title, shape, partial(read, holder), report)

    return format_from_runs(name, title, partial(sample_items, is_item=is_event), runs)


def _log_key(found: FoundList) -> object:
    """Return a key that groups one log's lists. The first releases kept a pair for each step."""
    return found.holders[:1] if len(found.entries) == 2 else object()


def _holder_and_events(lists: list[FoundList]) -> tuple[Json, list[Record]]:
    entries = [entry for found in lists for entry in found.entries]
    states = [entry.value for entry in entries if _is_saved_state(entry.value)]
    events = [entry for entry in entries if not _is_saved_state(entry.value)]
    if len(events) == 1 and not lists[0].holders and _is_mid_conversation(events[0].value):
        raise AgentloopError(
            "it is one event of an OpenHands conversation. Give the folder that holds them all, "
            "as OpenHands wrote it."
        )
    if is_descending([time_at(e.value, "timestamp") or number_at(e.value, "id") for e in events]):
        events.reverse()
    return [*lists[0].holders, *states, {}][0], events


def _is_saved_state(value: Any) -> bool:
    return has(value, "agent", "execution_status") or has(value, "agent", "agent_status")


def _is_mid_conversation(event: Json) -> bool:
    is_system_prompt = text_at(event, "kind", "action") in ("SystemPromptEvent", "system")
    is_from_agent = text_at(event, "source") == "agent" and not is_system_prompt
    return is_from_agent or has(event, "tool_call_id") or has(event, "tool_call_metadata")


def end_in_error(run: RunBuilder, error: str) -> None:
    """End a run with an OpenHands error, which may also report a limit or a detected loop."""
    code, _, message = error.partition(": ")
    outcome: Outcome = "failed"
    if _LIMIT.search(error):
        outcome = "capped"
        code = "max budget" if "budget" in error.lower() else "max iterations"
    elif "stuck" in error.lower():
        outcome, code = "interrupted", "stuck"
    elif _MODEL_ERROR.search(error) and not (run.end and run.end.outcome == "failed"):
        run.add_failure(code, message)
    run.close(outcome, code, error)


def add_metrics(runs: list[RunBuilder], metrics: list[Any]) -> None:
    """Add usage and latency to each reply, by its id, and the total cost to a lone run's end."""
    tokens, times = (
        {text_at(one, "response_id"): one for each in metrics for one in list_at(each, key)}
        for key in ("token_usages", "response_latencies")
    )
    for event in (event for run in runs for event in run.events):
        if type(event) is Message and (reply_id := text_at(event.reply, "id")):
            counts = tokens.get(reply_id, {})
            cached = {"cached_tokens": counts.get("cache_read_tokens")}
            event.usage = event.usage or usage(counts | cached)
            event.seconds = number_at(times.get(reply_id), "latency")
    if runs[0].end and not any(run.has_content for run in runs[1:]):
        runs[0].end.usd = sum(number_at(each, "accumulated_cost") or 0 for each in metrics) or None


OPENHANDS = events_format("openhands", "OpenHands", is_event, _Event, _read)
"""OpenHands' events: a list, `output.jsonl`, or a folder. It lacks rejected replies."""

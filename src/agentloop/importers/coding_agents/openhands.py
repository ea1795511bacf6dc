"""Imports OpenHands logs from before its SDK: actions, and the observations that they cause."""

from collections.abc import Iterator
from typing import Any, Literal

from agentloop.importers.coding_agents.openhands_logs import (
    add_metrics,
    end_in_error,
    events_format,
)
from agentloop.importers.messages import add_completion, blocks, chat_message, settings
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Id, Shape, Time
from agentloop.trace.blocks import call_block, is_call
from agentloop.trace.events import Message, Note
from agentloop.trace.fields import number_at, object_at, text_at, unused_fields
from agentloop.trace.jsontext import Json, show

_NON_CALLS = {"null", "recall", "change_agent_state", "start", "initialize", "loop_recovery"}
_SOURCES = ("agent", "user", "environment")
_ENDINGS = ("finish", "reject")
_NON_ARGUMENT_KEYS = {"thought", "confirmation_state", "is_confirmed", "security_risk", "hidden"}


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
            self.add(Note(text=f"Log entry: {kind}", data=event.raw))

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
        elif kind == "error" and _is_fatal(text):
            end_in_error(self, text)
        elif kind == "error" and event.source in ("agent", ""):
            self._open_reply([])  # the log keeps only the error of a rejected reply
            self.add_reminder(text)
        elif kind != "null":
            self.add(Note(text=f"Log entry: {kind}", data=event.raw))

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
    """Return an observation's text, with the prefix and suffix that say how a command ended."""
    text = event.content or text_at(event.extras, "diff")
    if not text and (outputs := object_at(event.extras, "outputs")):
        text = show(outputs)
    return (
        text_at(event.extras, "metadata.prefix") + text + text_at(event.extras, "metadata.suffix")
    )


def _is_fatal(error: str) -> bool:
    return error.startswith(("Agent reached max", "Agent got stuck", "Task budget exceeded"))


def is_event(value: Any) -> bool:
    is_action = bool(text_at(value, "action")) and type(value.get("args")) is dict
    is_observation = bool(text_at(value, "observation")) and type(value.get("extras")) is dict
    return (is_action or is_observation) and (value.get("source") in _SOURCES or "message" in value)


OPENHANDS = events_format("openhands", "OpenHands", is_event, _Event, _read)
"""OpenHands' events: a list, `output.jsonl`, or a folder. It lacks rejected replies."""

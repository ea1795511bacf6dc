"""Imports Claude Code's transcripts and its stream-json output, which wrap the same messages."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import field

from agentloop.importers.messages import chat_event
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder, outcome_of
from agentloop.importers.reader.shapes import Shape, ShapeError, Time
from agentloop.trace.blocks import calls_in, prose_in
from agentloop.trace.events import Message, Outcome
from agentloop.trace.fields import has, number_at, text_at
from agentloop.trace.jsontext import Json
from agentloop.trace.turns import is_reply
from agentloop.trace.usage import tokens_used

_MAIN = ""
_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys(["blocking_limit", "rapid_refill_breaker"], "capped"),
    **dict.fromkeys(["stop_hook_prevented", "hook_stopped", "tool_deferred"], "interrupted"),
    "background_requested": "interrupted",
}
"""End reasons that `outcome_of` cannot classify by their wording, unlike `max_turns`."""
_INTERRUPTIONS = ("[Request interrupted by user]", "[Request interrupted by user for tool use]")
_BY_THE_USER = "interrupted by user"


class _Entry(Shape, rename="camel"):
    known_kinds = ("system", "progress", "stream_event", "control_request", "attachment")
    type: str
    subtype: str = ""
    uuid: str = ""
    parent_uuid: str = ""
    timestamp: Time = None
    is_sidechain: bool = False
    agent_id: str = ""
    parent_tool_use_id: str = field(default="", name="parent_tool_use_id")
    supersedes: list[str] = []
    retracted: list[str] = field(default_factory=list, name="retracted_message_uuids")

    @property
    def session(self) -> str:
        return text_at(self.raw, "sessionId", "session_id")


class _Body(Shape):
    content: str | list[Any]


class _MessageEntry(_Entry):
    type: Literal["user", "assistant"]
    message: _Body
    is_meta: bool = False
    is_compact_summary: bool = False
    is_synthetic: bool = False
    is_api_error_message: bool = False


class _Result(_Entry):
    type: Literal["result"]
    terminal_reason: str = field(default="", name="terminal_reason")
    is_error: bool = field(default=False, name="is_error")


def _read(entries: Iterator[_Entry]) -> Iterator[RunBuilder]:
    """Yield the runs of each session. A job's output may hold several, each opened by `init`."""
    session: list[_Entry] = []
    current = ""
    for entry in entries:
        if entry.subtype == "init":
            previous, current = current, entry.session
            if previous not in ("", current):
                yield from _session_runs(session)
                session = []
        session.append(entry)
    yield from _session_runs(session)


def _session_runs(session: list[_Entry]) -> list[RunBuilder]:
    """Return a session's runs: the main conversation, and then that of each sub-agent."""
    agents = {_MAIN: RunBuilder(next((entry.session for entry in session if entry.session), ""))}
    withdrawn = {uuid for entry in session for uuid in entry.supersedes + entry.retracted} - {""}
    # An id that user and assistant entries share, as in a scrubbed log, is only a placeholder.
    user, model = ({e.uuid for e in session if e.type == kind} for kind in ("user", "assistant"))
    placeholders = {""} | (user & model)
    owners: dict[str, str] = {}
    for entry in session:
        owner = entry.parent_tool_use_id
        if entry.is_sidechain:  # old transcripts only link it to the entry before
            owner = entry.agent_id or owners.get(entry.parent_uuid) or entry.uuid
        run = agents.get(owner) or agents.setdefault(owner, RunBuilder(owner))
        run.at(entry.line, entry.timestamp)
        if entry.uuid in owners and entry.uuid not in placeholders:  # as when a session is resumed
            run.add_note(None, "A line that the log repeats")
        elif entry.uuid in withdrawn:
            run.add_note(entry.raw, "A message that was withdrawn")
        else:
            _add_entry(run, entry)
        owners[entry.uuid] = owner
    _link_callers(agents)
    return list(agents.values())


def _link_callers(agents: dict[str, RunBuilder]) -> None:
    """Link each sub-agent to its caller: by the call's id in a stream, or else by its prompt."""
    starts: dict[str, list[tuple[RunBuilder, int | None]]] = defaultdict(list)
    for agent in agents.values() if len(agents) > 1 else ():
        for turn, reply in enumerate(filter(is_reply, agent.events)):
            for call in calls_in(reply):
                starts[call.id].append((agent, turn))
                starts[text_at(call.arguments, "prompt")].append((agent, turn))
    for owner, agent in agents.items():
        if owner != _MAIN:
            first = next((one for one in agent.events if type(one) is Message), None)
            prompt = prose_in(first.content) if first else ""
            found = starts[owner] or (starts[prompt] if prompt else [])
            agent.caller = found.pop(0) if found else (agents[_MAIN], None)
            agent.start.depth = 1  # also where its caller is in another file


def _add_entry(run: RunBuilder, entry: _Entry) -> None:
    if isinstance(entry, _MessageEntry):
        try:
            _add_message(run, entry)
        except ShapeError as error:
            run.warn(str(error), unread=True)
    elif entry.subtype in ("api_error", "api_retry"):
        message = text_at(entry.raw, "error.error.error.message", "error.message")
        _add_failure(run, entry.raw, message)
    else:
        run.add_note(entry.raw)
        if isinstance(entry, _Result):
            _close_run(run, entry)
        elif text_at(entry.raw, "attachment.type") == "max_turns_reached":
            run.close("capped", "max_turns")


def _add_message(run: RunBuilder, entry: _MessageEntry) -> None:
    message = chat_event(entry.message.raw | {"role": entry.type})
    assert isinstance(message, Message)
    if entry.type == "assistant" and (entry.is_api_error_message or entry.raw.get("error")):
        _add_failure(run, entry.raw, prose_in(message.content))
        return
    is_flagged = entry.is_meta or entry.is_compact_summary or entry.is_synthetic
    model = text_at(message.reply, "model")
    if (is_flagged and message.producer == "user") or model == "<synthetic>":
        message.producer, message.stop_reason = "loop", None
    elif message.producer == "model" and run.reply and _continues_reply(run, run.reply, message):
        run.extend_reply(message.content)
        run.reply.stop_reason = message.stop_reason or run.reply.stop_reason
        run.reply.usage = message.usage or run.reply.usage
        return
    else:
        run.configure(model=model)
    run.add(message)
    last = message.content[-1] if message.content else {}
    if entry.type == "user" and text_at(last, "text", "content") in _INTERRUPTIONS:
        run.close("interrupted", _BY_THE_USER)


def _continues_reply(run: RunBuilder, reply: Message, part: Message) -> bool:
    # A reply is logged one block per line, and results of its first calls may come in between.
    if not (reply_id := text_at(part.reply, "id")) or reply_id != text_at(reply.reply, "id"):
        return False
    if run.events[-1] is reply:
        return True
    # Some servers give every reply one id, but a later request reads more tokens.
    before, now = (tokens_used(each.usage).context for each in (reply, part))
    return now <= before if before else not run.repeats_answered_call(part.content)


def _add_failure(run: RunBuilder, entry: Json, message: str) -> None:
    error = text_at(entry, "error.error.error.type", "error") or "api_error"
    status = number_at(entry, "error.status", "error_status", "apiErrorStatus")
    wait = number_at(entry, "retryInMs", "retry_delay_ms")
    run.add_failure(error, message, status).wait = wait and wait / 1000


def _close_run(run: RunBuilder, result: _Result) -> None:
    """End the run. Prefer `terminal_reason`, as many unsuccessful runs have subtype `success`."""
    if (word := result.terminal_reason) in ("", "completed"):
        was_interrupted = run.end and run.end.reason == _BY_THE_USER
        word = _BY_THE_USER if was_interrupted else result.subtype or "success"
    outcome = _OUTCOMES.get(word) or outcome_of(word)
    outcome = "failed" if result.is_error and outcome == "finished" else outcome
    reason = result.subtype if word in result.subtype else word
    run.close(outcome, reason).usd = number_at(result.raw, "total_cost_usd", "cost_usd") or None


def _is_stream_json(value: Json) -> bool:
    if value.get("type") in ("assistant", "user"):
        return has(value, "message.content") and not _is_transcript(value)
    return value.get("type") in ("system", "result") and has(value, "subtype", "session_id")


def _is_transcript(value: Json) -> bool:
    return has(value, "type", "uuid", "sessionId") or has(value, "type", "leafUuid")


TRANSCRIPT = entry_format("claude-code", "Claude Code transcripts", _is_transcript, _Entry, _read)
"""A Claude Code session, and then each sub-agent. It lacks tools and most endings."""
STREAM_JSON = entry_format(
    "claude-code-stream", "Claude Code stream-json", _is_stream_json, _Entry, _read, among_text=True
)
"""Claude Code's `stream-json` output, or the GitHub action's array. It lacks tool schemas."""

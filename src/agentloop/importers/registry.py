"""Telling a log's format from its first values, without loading any importer."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from agentloop.apis.openai_responses import is_item, is_responses_item
from agentloop.importers.chat import conversations_in
from agentloop.trace.fields import list_at, text_at, value_at
from agentloop.trace.reader import is_header

SUPPORTED = (
    "agentloop reads its own traces, Anthropic and OpenAI chat messages, OpenAI Responses items, "
    "Claude Code transcripts and stream-json, Codex rollouts, ATIF, Inspect, SWE-agent, "
    "mini-swe-agent, tau2, HAR and VCR cassettes."
)


class Format(NamedTuple):
    name: str
    module: str
    """Under `agentloop.formats`. It has a function `read`."""
    takes: Literal["records", "document", "exchanges"]
    """What `read` is given: all the records, or one value at a time."""
    marks: Callable[[Any], object]
    """Whether a value at the top of a file is of this format."""


def _has(value: Any, *paths: str) -> bool:
    return all(value_at(value, path) is not None for path in paths)


def _is_ours(value: Any) -> bool:
    kind = text_at(value, "type")
    return is_header(value) or (kind == "message" and _has(value, "run", "index", "producer"))


def _is_stream_json(value: Any) -> bool:
    kind = text_at(value, "type")
    if kind in ("assistant", "user"):
        return _has(value, "message.content") and not _is_transcript(value)
    return kind in ("system", "result") and _has(value, "subtype", "session_id")


def _is_transcript(value: Any) -> bool:
    return _has(value, "type", "uuid", "sessionId") or _has(value, "type", "leafUuid")


def _is_codex(value: Any) -> bool:
    kinds = ("session_meta", "response_item", "turn_context", "event_msg")
    return (text_at(value, "type") in kinds and _has(value, "payload")) or (
        text_at(value, "record_type") == "state"
    )


def _is_mini_swe_agent(value: Any) -> bool:
    return (
        text_at(value, "trajectory_format").startswith("mini-swe-agent")
        or _has(value, "info.mini_version")
        or _has(value, "info.model_stats", "messages")
    )


def _is_swe_agent(value: Any) -> bool:
    has_step = _has(value, "trajectory.0.action", "trajectory.0.response")
    return has_step or _has(value, "trajectory", "history", "info")


def _is_tau2(value: Any) -> bool:
    return (
        _has(value, "info.agent_info")
        or _has(value, "simulations.0.task_id")
        or _has(value, "run_info.termination_reason")
        or _has(value, "task_id", "termination_reason", "messages")
    )


def _is_atif(value: Any) -> bool:
    return text_at(value, "schema_version").startswith("ATIF")


def _is_inspect(value: Any) -> bool:
    return _has(value, "eval.task") or _has(value, "epoch", "messages", "events")


def _is_har(value: Any) -> bool:
    return _has(value, "log.entries")


def _is_cassette(value: Any) -> bool:
    is_paired = value_at(value, "interactions.0.request", "http_interactions.0.request") is not None
    return is_paired or _has(value, "requests.0.method", "requests.0.uri", "responses")


def _items(value: Any) -> Iterator[Any]:
    if is_item(value):
        yield value
    else:
        for conversation in conversations_in(value):
            yield from conversation.items


def _is_responses(value: Any) -> bool:
    return _has(value, "responses_create_params") or any(map(is_responses_item, _items(value)))


def _is_anthropic(value: Any) -> bool:
    kinds = (text_at(part, "type") for item in _items(value) for part in list_at(item, "content"))
    requests = (conversation.request for conversation in conversations_in(value))
    return not {"tool_use", "tool_result"}.isdisjoint(kinds) or any(
        value_at(request, "system", "tools.0.input_schema") for request in requests
    )


def _is_chat(value: Any) -> bool:
    return any(_items(value))


OURS = Format("agentloop", "reformatted", "records", _is_ours)
STREAM_JSON = Format("claude-code-stream", "claude_code", "records", _is_stream_json)
INSPECT = Format("inspect", "inspect_ai", "document", _is_inspect)

# Most formats hold chat messages somewhere, so plain chat comes last.
_FORMATS = (
    OURS,
    Format("har", "har", "exchanges", _is_har),
    Format("cassette", "cassette", "exchanges", _is_cassette),
    Format("claude-code", "claude_code", "records", _is_transcript),
    STREAM_JSON,
    Format("codex", "codex", "records", _is_codex),
    Format("atif", "atif", "document", _is_atif),
    INSPECT,
    Format("tau2", "tau2", "document", _is_tau2),
    Format("mini-swe-agent", "mini_swe_agent", "document", _is_mini_swe_agent),
    Format("swe-agent", "swe_agent", "document", _is_swe_agent),
    Format("openai-responses", "chat", "records", _is_responses),
    Format("anthropic-chat", "chat", "records", _is_anthropic),
    Format("openai-chat", "chat", "records", _is_chat),
)


def recognise(values: list[Any]) -> Format | None:
    return next((format for format in _FORMATS if any(map(format.marks, values))), None)

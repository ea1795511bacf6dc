"""Building span attributes that follow OpenTelemetry's GenAI conventions."""

from agentloop.exporters.common_fields import model_of, system_in, token_counts, tools_in
from agentloop.exporters.runs import JudgedRun
from agentloop.importers.remainders import RESULT, TEXT, split_event
from agentloop.trace.blocks import Call, prose_in
from agentloop.trace.events import Message, RunStart
from agentloop.trace.fields import number_at, text_at
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.turns import is_reply

_PROVIDERS = {
    "anthropic": "anthropic",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "gcp.gemini",
}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
    "max_tokens": "length",
    "refusal": "content_filter",
}
_SEARCHABLE = ("runaway", "cause", "rule", "summary", "fix", "signature", "outcome", "turns")


def json_text(value: object) -> str | None:
    """Serialise a value as JSON text, as viewers expect. Return None for an empty value."""
    return dumps(value).decode() if value else None


def format_message(message: Message, parts: list[Json]) -> Json:
    role = "tool" if any(part["type"] == RESULT for part in parts) else message.role
    if message.producer != "model":
        return {"role": role, "parts": parts}
    # The conventions require a reason here.
    return {"role": role, "parts": parts, "finish_reason": _finish_reason(message) or "unknown"}


def common_attributes(start: RunStart, operation: str, conversation: str) -> Json:
    api = start.api or ("anthropic" if start.recorded_live else "")
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get(api),
        "gen_ai.conversation.id": conversation,
    }


def request_attributes(settings: Json, changed: Json) -> Json:
    """Return a request's attributes. The long system prompt and tools appear only on a change."""
    system, max_tokens = system_in(changed), number_at(settings, "max_tokens")
    tools = [{"type": "function", **tool} for tool in tools_in(changed)]
    return {
        "gen_ai.request.model": text_at(settings, "model"),
        "gen_ai.request.max_tokens": None if max_tokens is None else int(max_tokens),
        "gen_ai.request.temperature": number_at(settings, "temperature"),
        "gen_ai.system_instructions": json_text(system and [{"type": TEXT, "content": system}]),
        "gen_ai.tool.definitions": json_text(tools),
    }


def reply_attributes(reply: Message, settings: Json) -> Json:
    counts, reason = token_counts(reply.usage), _finish_reason(reply)
    return {
        "gen_ai.agent.name": reply.agent,
        "gen_ai.response.id": text_at(reply.reply, "id"),
        "gen_ai.response.model": model_of(reply, settings),
        "gen_ai.response.finish_reasons": [reason] if reason else None,
        "gen_ai.usage.input_tokens": counts.input,
        "gen_ai.usage.output_tokens": counts.output,
        "gen_ai.usage.cache_read.input_tokens": counts.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": counts.cache_write,
        "agentloop.tool_choice": json_text(reply.tool_choice),
        "agentloop.usd": reply.usd,
    }


def call_attributes(call: Call) -> Json:
    arguments = None if call.arguments is None else dumps(call.arguments).decode()
    return {
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.call.arguments": arguments if call.raw is None else call.raw,
        "gen_ai.tool.call.result": call.result.text if call.result else None,
    }


def run_attributes(run: JudgedRun) -> Json:
    """Return the root span's attributes: the prompt, the last reply and the verdict."""
    verdict, prompt = run.attached_verdict(), run.prompt
    answer = next((event for event in reversed(run.events) if is_reply(event)), None)
    return {
        "gen_ai.agent.name": run.start.name,
        "gen_ai.request.model": run.verdict.model,
        "gen_ai.input.messages": json_text(
            prompt and [format_message(prompt, split_event(prompt)[1])]
        ),
        "gen_ai.output.messages": json_text(
            answer and [format_message(answer, split_event(answer)[1])]
        ),
        # OpenInference's names, which are what Phoenix shows for an agent.
        "input.value": prose_in(prompt.content) if prompt else None,
        "output.value": prose_in(answer.content) if answer else None,
        **{f"agentloop.{name}": verdict.get(name) for name in _SEARCHABLE},
        "agentloop.onset_turn": run.verdict.onset.turn if run.verdict.onset else None,
        "agentloop.verdict": json_text(verdict),
    }


def _finish_reason(reply: Message) -> str | None:
    return _FINISH_REASONS.get(reply.stop_reason or "", reply.stop_reason)

"""Reads the request's settings and the token usage from a model span."""

from collections.abc import Iterator
from typing import Any

from agentloop.apis.content import tokens
from agentloop.apis.openai.common import usage
from agentloop.importers.tracing.conventions import hit_attribute_limit
from agentloop.importers.tracing.payloads import settings_in, system_in, tools_in
from agentloop.importers.tracing.span import Span, parsed
from agentloop.trace.fields import non_empty_fields, number_at, object_at, value_at
from agentloop.trace.jsontext import Json

_CHOICES = ("ai.prompt.toolChoice", "gen_ai.request.tool_choice")
_MODELS = (
    "gen_ai.request.model",
    "llm.model_name",
    "langfuse.observation.model.name",
    "ai.model.id",
)


def settings_of(span: Span) -> Json:
    found: Json = {}
    for body in span.values("llm.invocation_parameters", "langfuse.observation.model.parameters"):
        found |= settings_in(body)
    limit = span.number("gen_ai.request.max_tokens")
    choice = next(map(parsed, span.values(*_CHOICES)), None)
    return (
        found
        | settings_in({"tool_choice": choice})
        | non_empty_fields(
            model=span.text(*_MODELS),
            system=next(map(system_in, span.values("gen_ai.system_instructions")), None),
            tools=next(filter(None, map(tools_in, _tool_lists(span))), None),
            max_tokens=limit and int(limit),
        )
    )


def _tool_lists(span: Span) -> Iterator[Any]:
    yield from span.values("gen_ai.tool.definitions", "ai.prompt.tools")
    if not hit_attribute_limit(span):  # a part of the list would make the other tools seem unknown
        yield [value_at(tool, "tool.json_schema") for tool in span.listed("llm.tools").values()]
        yield list(span.listed("llm.request.functions").values())


def usage_of(span: Span) -> Json | None:
    def count(*names: str) -> float | None:
        return span.number(*(f"{start}.{name}" for name in names for start in starts))

    starts = ("gen_ai.usage", "llm.token_count", "ai.usage")
    details = parsed(span.attributes.get("langfuse.observation.usage_details"))
    cached = number_at(
        details, "input_cached_tokens", "input_cache_read", "cache_read_input_tokens"
    )
    stored = number_at(details, "input_cache_creation", "cache_creation_input_tokens")
    fresh = number_at(details, "input")
    return (
        tokens(
            count("input_tokens", "prompt_tokens", "prompt", "inputTokens", "promptTokens"),
            count("output_tokens", "completion_tokens", "completion", "outputTokens"),
            count(
                "cache_read.input_tokens", "cache_read_input_tokens", "prompt_details.cache_read"
            ),
            count(
                *("cache_creation.input_tokens", "cache_write.input_tokens"),
                *("cache_creation_input_tokens", "prompt_details.cache_write"),
            ),
        )
        or usage(object_at([details], "0"))
        or tokens(
            fresh and fresh + (cached or 0) + (stored or 0),
            number_at(details, "output"),
            cached,
            stored,
        )
    )

"""Extracting token counts, the model, the system prompt and tools for the ATIF and OTLP exports."""

from typing import Any, NamedTuple

from agentloop.trace.blocks import as_blocks, prose_in
from agentloop.trace.events import Message
from agentloop.trace.fields import list_at, non_empty_fields, object_at, text_at
from agentloop.trace.jsontext import Json
from agentloop.trace.usage import tokens_used


class TokenCounts(NamedTuple):
    """A reply's token counts. A count is None if the log does not record it."""

    input: int | None
    """Includes the tokens read from the cache and written to it."""
    output: int | None
    cache_read: int | None
    cache_write: int | None


def token_counts(usage: Json | None) -> TokenCounts:
    used = tokens_used(usage)

    def known(number: int, field: str) -> int | None:
        return number if number or (usage or {}).get(field) == 0 else None

    return TokenCounts(
        known(used.context, "input_tokens"),
        known(used.output, "output_tokens"),
        known(used.cache_read, "cache_read_input_tokens"),
        known(used.cache_write, "cache_creation_input_tokens"),
    )


def model_of(reply: Message, settings: Json) -> str:
    return text_at(reply.reply, "model") or text_at(settings, "model")


def system_in(settings: Json) -> str:
    return prose_in(as_blocks(settings.get("system")))


def tools_in(settings: Json) -> list[Json]:
    """Return the tools as OpenAI function definitions, the form that ATIF and OTLP both use."""
    return [function for tool in list_at(settings, "tools") for function in _functions(tool)]


def _functions(tool: Any) -> list[Json]:
    if inner := list_at(tool, "tools"):  # a namespace
        return [function for one in inner for function in _functions(one)]
    function = non_empty_fields(
        name=text_at(tool, "name", "type"),
        description=text_at(tool, "description"),
        parameters=object_at(tool, "input_schema"),
    )
    return [function] if "name" in function else []

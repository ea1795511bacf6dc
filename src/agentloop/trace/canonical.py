"""Requests without what the model does not see: cache markers, billing, how text is spelled."""

from collections.abc import Callable
from typing import Any

from agentloop.trace.blocks import as_blocks
from agentloop.trace.jsontext import Json

SIGNED_SETTINGS = ("model", "system", "tools")
"""Those that a block of thinking is signed together with, beside the messages before it."""

_BILLING = "x-anthropic-billing-header:"
"""Opens a block that Claude Code puts first in its system prompt, with new ids in every request."""


def canonical(body: Json) -> Json:
    """A form that is equal for two requests exactly when the model saw the same."""
    return {**canonical_settings(body), "messages": list(map(canonical_message, body["messages"]))}


def canonical_settings(body: Json) -> Json:
    """Every field but `messages`."""
    settings = {key: value for key, value in body.items() if key != "messages"}
    match settings.get("system"):
        case [{"text": str(text)}, *rest] if text.startswith(_BILLING):
            settings["system"] = rest
    for key in ("system", "tools"):
        if key in settings:
            settings[key] = _plain(settings[key])
    return settings


def canonical_message(message: Json) -> Json:
    return {**message, "content": _plain(as_blocks(message.get("content")))}


def unmarked(content: Any) -> Any:
    """Without cache markers, which would pile up past the API's limit if they were stored."""
    if not isinstance(content, list):
        return content
    return [_without_marker(block, unmarked) for block in content]


def _plain(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    match blocks := [_without_marker(block, _plain) for block in content]:
        case [{"type": "text", "text": str(text)} as only] if len(only) == 2:
            return text
    return blocks


def _without_marker(block: Any, clean_result: Callable[[Any], Any]) -> Any:
    if not isinstance(block, dict):
        return block
    if "cache_control" in block:
        block = {key: value for key, value in block.items() if key != "cache_control"}
    if block.get("type") == "tool_result" and isinstance(block.get("content"), list):
        return {**block, "content": clean_result(block["content"])}
    return block

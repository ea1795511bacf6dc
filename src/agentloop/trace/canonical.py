"""Normalises requests for comparison: drops cache markers and billing ids, and unifies text."""

from collections.abc import Callable
from typing import Any

from agentloop.trace.blocks import as_blocks
from agentloop.trace.jsontext import Json

SIGNED_SETTINGS = ("model", "system", "tools")
"""The settings that a thinking block's signature covers, besides the messages before it."""

_BILLING = "x-anthropic-billing-header:"
"""Opens a block that Claude Code puts first in its system prompt, with new ids in every request."""


def canonical(body: Json) -> Json:
    """Return a form that is equal for two requests exactly when the model saw the same."""
    return {**canonical_settings(body), "messages": list(map(canonical_message, body["messages"]))}


def canonical_settings(body: Json) -> Json:
    """Return the canonical form of every field of a request but `messages`."""
    settings = {key: value for key, value in body.items() if key != "messages"}
    match settings.get("system"):
        case [{"text": str(text)}, *rest] if text.startswith(_BILLING):
            settings["system"] = rest
    for key in ("system", "tools"):
        if key in settings:
            settings[key] = _canonical_content(settings[key])
    return settings


def canonical_message(message: Json) -> Json:
    return {**message, "content": _canonical_content(as_blocks(message.get("content")))}


def without_cache_markers(content: Any) -> Any:
    """Return content without cache markers. If stored, they would pile up past the API's limit."""
    if not isinstance(content, list):
        return content
    return [_without_marker(block, without_cache_markers) for block in content]


def _canonical_content(content: Any) -> Any:
    """Drop cache markers, and reduce a lone text block to its string."""
    if not isinstance(content, list):
        return content
    match blocks := [_without_marker(block, _canonical_content) for block in content]:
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

"""Converting a run's messages and agent, so that a fork can continue on another API."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from agentloop.agent.config import Agent
from agentloop.agent.defaults import MAX_TOKENS
from agentloop.agent.tools import Tool
from agentloop.apis.base import Api
from agentloop.trace.blocks import (
    Call,
    answered_id,
    as_blocks,
    call_block,
    image_block,
    is_call,
    is_result,
    prose_in,
    result_block,
    result_of,
    text_block,
)
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json


def convert_messages(api: Api, messages: list[Json]) -> list[Json]:
    """Convert each message for `api`, keeping only text, images, tool calls and results.

    Thinking is dropped, since it is signed for one provider. Calls get ids that every API accepts.
    """
    ids: dict[str, str] = {}
    new_ids = (f"call_{number}" for number in count())
    carried = []
    for message in messages:
        content = list(_portable_blocks(as_blocks(message.get("content")), ids, new_ids))
        role = "assistant" if message["role"] == "assistant" else "user"
        if not content:
            content = [text_block("(left out)")]
        carried.append(api.adopted({"role": role, "content": content}))
    return carried


def portable_agent(agent: Agent, perform: Callable[[Call], Json]) -> Agent:
    """Return the agent without its API's own settings and the provider's own (typed) tools."""
    definitions = [
        {"input_schema": {"type": "object"}}
        | {key: tool[key] for key in ("name", "description", "input_schema") if key in tool}
        for tool in (each.definition for each in agent.tools)
        if "input_schema" in tool or "type" not in tool
    ]
    return replace(
        agent,
        system=prose_in(as_blocks(agent.system)) or None,
        tools=tuple(Tool(definition, perform) for definition in definitions),
        max_tokens=agent.max_tokens or MAX_TOKENS,
        server_tools=(),
        settings={},
    )


def _portable_blocks(
    blocks: list[Json], ids: dict[str, str], new_ids: Iterator[str]
) -> Iterator[Json]:
    for block in blocks:
        if is_call(block):
            ids[str(block.get("id"))] = call_id = next(new_ids)
            yield call_block(call_id, str(block.get("name")), block.get("input", {}))
        elif is_result(block) and (answered := ids.get(str(answered_id(block)))):
            result = result_of(block)
            yield result_block(answered, result.text, is_error=result.is_error)
        elif block.get("type") == "text" and str(block.get("text") or "").strip():
            yield text_block(block["text"])
        elif block.get("type") == "image" and (url := text_at(block, "source.url")):
            yield {"type": "image", "source": {"type": "url", "url": url}}
        elif (media_type := text_at(block, "source.media_type")).startswith("image/"):
            data = text_at(block, "source.data")  # Google's SDK uses base64's other alphabet
            yield image_block(media_type, data.replace("-", "+").replace("_", "/"))

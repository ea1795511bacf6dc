"""Applies the guard's and forks' interventions to a client's request."""

from collections.abc import Iterable, Sequence

from agentloop.trace.blocks import as_blocks, is_result, text_block
from agentloop.trace.events import Intervention
from agentloop.trace.jsontext import Json


def apply_interventions(
    request: Json, indexes: Sequence[int], interventions: Iterable[Intervention]
) -> Json:
    """Return the request with the interventions' texts and `tool_choice` applied.

    `indexes` are the numbers of its messages. A text is skipped if its message was trimmed.
    """
    messages, choice = list(request["messages"]), {}
    places: dict[int | None, int] = dict(zip(indexes, range(len(messages)), strict=True))
    for each in interventions:
        if (place := places.get(each.message)) is not None:
            messages[place] = _with_text(messages[place], each)
        if each.tool_choice and request.get("tools"):  # without tools, a choice is refused
            choice["tool_choice"] = each.tool_choice
    return {**request, **choice, "messages": messages}


def last_result_in(message: Json) -> Json | None:
    return next(filter(is_result, reversed(as_blocks(message.get("content")))), None)


def _with_text(message: Json, intervention: Intervention) -> Json:
    blocks, text = as_blocks(message.get("content")), intervention.text
    if intervention.beside or (result := last_result_in(message)) is None:
        return {**message, "content": _append_text(message.get("content"), text)}
    content = _append_text(result.get("content"), text)
    noted = [{**block, "content": content} if block is result else block for block in blocks]
    return {**message, "content": noted}


def _append_text(content: object, text: str) -> str | list[Json]:
    """Append text to content, merging it into the string or the last text block.

    Some servers take only a string, and a client may turn one into a block to add a cache marker.
    """
    if not content or isinstance(content, str):
        return f"{content}\n\n{text}" if content else text
    *blocks, last = as_blocks(content)
    if last.get("type") == "text" and type(last_text := last.get("text")) is str:
        return [*blocks, {**last, "text": _append_text(last_text, text)}]
    return [*blocks, last, text_block(text)]

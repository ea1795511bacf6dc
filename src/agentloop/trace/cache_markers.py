"""Where a request put its `cache_control` markers, so that they can be sent again.

Messages are stored without them, since clients move them to the newest message on every turn. A
place is `system.BLOCK`, `tools.BLOCK` or `messages.N.BLOCK`. Blocks and late messages are counted
from the end, as -1 and so on, so that a marker stays on the late messages as the history grows.
"""

from collections.abc import Iterator
from typing import Any

from agentloop.trace.blocks import as_blocks, is_thinking
from agentloop.trace.jsontext import Json

_KEY = "cache_control"
_FIRST, _LAST = 4, 8
"""How many messages are searched at each end, so that a long history costs no more."""


def markers_in(request: Json) -> Json:
    """The markers, by place."""
    return {
        f"{name}.{number}": block[_KEY]
        for name, blocks in _lists_in(request)
        if type(blocks) is list
        for number, block in enumerate(blocks, -len(blocks))
        if type(block) is dict and block.get(_KEY)
    }


def with_markers(request: Json, markers: Json) -> Json:
    """A copy with each marker whose place the request has."""
    if not markers:
        return request
    marked = {**request, "messages": list(request["messages"])}
    for name, content in _lists_in(request):
        blocks = list(as_blocks(content or None))
        for number in range(-len(blocks), 0):
            if (marker := markers.get(f"{name}.{number}")) and not is_thinking(blocks[number]):
                blocks[number] = {**blocks[number], _KEY: marker}
                if name in request:
                    marked[name] = blocks
                else:
                    place = int(name.removeprefix("messages."))
                    marked["messages"][place] = {**request["messages"][place], "content": blocks}
    return marked


def _lists_in(request: Json) -> Iterator[tuple[str, Any]]:
    """Each list of blocks that may hold a marker, with the name of its place."""
    yield from ((key, request.get(key)) for key in ("system", "tools"))
    messages = request["messages"]
    early = min(_FIRST, len(messages) // 2)
    for place in (*range(early), *range(-min(_LAST, len(messages) - early), 0)):
        yield f"messages.{place}", messages[place].get("content")

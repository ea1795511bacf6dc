"""Streams that are cut, shuffled and spoiled at random never raise, and never pass for whole."""

import json
import random
import struct
from zlib import crc32

import pytest

from agentloop.apis.base import Response
from agentloop.apis.converse import CONVERSE
from agentloop.apis.registry import APIS, api_named
from agentloop.trace.blocks import calls_in, prose_in
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import dumps
from agentloop.trace.writer import as_json

ROUNDS = 200
WORDS, ARGUMENTS = ["Let me ", "look."], ['{"q": ', '"x"}']
JUNK = [
    None,
    True,
    -1,
    0,
    1,
    2**70,
    1e308,
    "",
    "error",
    "\ud800",
    "$" + ".a" * 3000,
    [],
    [None],
    {},
]
JUNK += [f"$[{'9' * 5000}]", [[]], [{}], {"type": []}, float("inf")]


def anthropic():
    call = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    blocks = [
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": each} for each in WORDS]),
        (call, [{"type": "input_json_delta", "partial_json": each} for each in ARGUMENTS]),
    ]
    yield {"type": "message_start", "message": {"id": "m", "content": [], "usage": {}}}
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": one} for one in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {}}
    yield {"type": "message_stop"}


def chat():
    def chunk(finish_reason=None, **delta):
        return {
            "id": "m",
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
        }

    yield from (chunk(content=each) for each in WORDS)
    for each in ARGUMENTS:
        yield chunk(
            tool_calls=[{"index": 0, "id": "c", "function": {"name": "f", "arguments": each}}]
        )
    yield chunk("tool_calls") | {"usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    yield "[DONE]"


def responses():
    text = {"type": "output_text", "text": "".join(WORDS)}
    said = {"type": "message", "role": "assistant", "content": [text]}
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "".join(ARGUMENTS)}
    yield {"type": "response.created", "response": {"id": "m", "status": "in_progress"}}
    for index, (item, pieces) in enumerate([(said, WORDS), (call, ARGUMENTS)]):
        at = {"output_index": index}
        yield {"type": "response.output_item.added", **at, "item": {"type": item["type"]}}
        yield from ({"type": "response.output_text.delta", **at, "delta": each} for each in pieces)
        yield {"type": "response.output_item.done", **at, "item": item}
    usage = {"input_tokens": 3, "output_tokens": 2}
    yield {"type": "response.completed", "response": {"status": "completed", "usage": usage}}


def gemini():
    def chunk(part, **rest):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **rest}]}

    piece = {"jsonPath": "$.q", "stringValue": "x"}
    yield from (chunk({"text": each}) for each in WORDS)
    yield chunk({"functionCall": {"name": "f", "willContinue": True}})
    yield chunk({"functionCall": {"partialArgs": [piece], "willContinue": True}})
    yield chunk({"functionCall": {}}, finishReason="STOP") | {
        "usageMetadata": {"promptTokenCount": 3}
    }


def converse():
    start = {"toolUse": {"toolUseId": "c", "name": "f"}}
    yield from (
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": w}}} for w in WORDS
    )
    yield {"contentBlockStart": {"contentBlockIndex": 1, "start": start}}
    for each in ARGUMENTS:
        yield {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": each}}}}
    yield {"messageStop": {"stopReason": "tool_use"}}


STREAMS = {"anthropic": anthropic, "openai-chat": chat, "openai-responses": responses}
STREAMS |= {"gemini": gemini, "converse": converse}
every_api = pytest.mark.parametrize("api", [*APIS, CONVERSE], ids=lambda api: api.name)


def spelled(api, event):
    if api is not CONVERSE:
        return b"data: %s\n\n" % (event if event == "[DONE]" else json.dumps(event)).encode()
    kind, payload = next(iter(event.items()), ("", {}))
    headers = b"\x0b:event-type" + struct.pack(">BH", 7, len(kind)) + kind.encode()
    inside = headers + json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(inside), len(headers))
    frame = lengths + struct.pack(">I", crc32(lengths)) + inside
    return frame + struct.pack(">I", crc32(frame))


def stream_of(api, events=None):
    return b"".join(spelled(api, each) for each in events or STREAMS[api.name]())


def read(api, stream):
    """The answer, once it is known that it can be stored and served again."""
    answer = api.read_reply(Response(200, {}, stream))
    dumps(as_json(answer))
    if api is not CONVERSE:
        assert type(api.read_reply(api.write_reply(answer, {"stream": True}))) is type(answer)
    return answer


def is_whole(reply):
    calls = [(call.name, call.arguments) for call in calls_in(reply)]
    return (prose_in(reply.content), calls) == ("".join(WORDS), [("f", {"q": "x"})])


def places_in(value):
    keys = value if type(value) is dict else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@every_api
def test_a_stream_that_is_cut_at_any_byte_is_a_failure_or_has_lost_nothing(api):
    stream = stream_of(api)
    assert is_whole(read(api, stream))
    for end in range(len(stream)):
        answer = api.read_reply(Response(200, {}, stream[:end]))
        assert type(answer) is Failure or is_whole(answer)


@every_api
def test_no_damage_raises_or_makes_a_stream_whole_that_never_ended(api):
    for seed in range(ROUNDS):
        chance, events = random.Random(seed), list(STREAMS[api.name]())
        if is_cut := chance.random() < 0.3:
            del events[chance.randrange(1, len(events) - 1) :]
        for _ in range(chance.randint(0, 3)):
            holder, key = chance.choice([at for each in events for at in places_in(each)])
            holder[key] = json.loads(json.dumps(chance.choice(JUNK)))
            if key == "finish_reason" and type(holder[key]) in (str, int):
                is_cut = False  # a word that we do not know also ends a reply
        for _ in range(chance.randint(0, 2)):
            moved = events.pop(chance.randrange(len(events)))
            for _ in range(chance.randint(not events, 2)):
                events.insert(chance.randint(0, len(events)), moved)
        stream = bytearray(stream_of(api, events))
        if chance.random() < 0.2:
            stream[chance.randrange(len(stream))] = chance.randrange(256)
        answer = read(api, bytes(stream))
        assert type(answer) is Failure or not is_cut, seed


@pytest.mark.parametrize(
    ("name", "kept"), [("anthropic", 7), ("openai-chat", 3), ("openai-responses", 7)]
)
def test_a_last_event_in_the_middle_of_a_call_does_not_complete_it(name, kept):
    api, events = api_named(name), list(STREAMS[name]())
    assert read(api, stream_of(api, [*events[:kept], events[-1]])).error == "incomplete_stream"


def test_a_server_that_gives_no_stop_reason_has_still_replied():
    for name in ("anthropic", "openai-chat"):
        api, events = api_named(name), list(STREAMS[name]())
        reply = read(api, stream_of(api, [*events[:-2], events[-1]]))
        assert type(reply) is Message
        assert is_whole(reply)


def test_a_frame_that_fails_its_checksum_ends_the_stream():
    assert type(read(CONVERSE, stream_of(CONVERSE).replace(b"look", b"leap"))) is Failure

"""The streams and errors of OpenAI, its imitators and Gemini, as they really come."""

import json
from email.utils import formatdate

import pytest

from agentloop.apis.base import Response
from agentloop.apis.gemini import GEMINI
from agentloop.apis.openai.chat import OPENAI_CHAT
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.apis.registry import APIS
from agentloop.trace.blocks import calls_in, prose_in
from agentloop.trace.events import End, Failure


def read(api, *events, last=""):
    body = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events) + last
    return api.read_reply(Response(200, {}, body.encode()))


def chunk(finish_reason=None, **delta):
    return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


A, B = '{"q": "a"}', '{"q": "b"}'
TWO_CALLS = {
    "as OpenAI": [
        *(piece("", "f", index=0, id="1"), piece("", "f", index=1, id="2")),
        *(piece(A[:4], index=0), piece(B, index=1), piece(A[4:], index=0)),
    ],
    "no index": [piece(A[:4], "f", id="1"), piece(A[4:]), piece(B, "f", id="2")],
    "always index 0": [piece(A, "f", index=0, id="1"), piece(B, "f", index=0, id="2")],
    "no ids either": [piece(A, "f", index=0), piece(B, "f", index=0)],
    "an id for each piece": [
        *(piece(A[:4], "f", index=0, id="1"), piece(A[4:], index=0, id="x")),
        *(piece(B[:4], "f", index=1, id="2"), piece(B[4:], "f", index=1, id="y")),
    ],
    "the name on each piece": [
        *(piece(text, "f", index=0, id="1") for text in (A[:4], A[4:], "")),
        piece(B, "f", index=1, id="2"),
    ],
    "objects for arguments": [piece({"q": q}, "f", index=0, id=q) for q in "ab"],
}


@pytest.mark.parametrize("server", TWO_CALLS)
@pytest.mark.parametrize("last", ["data: [DONE]\n\n", ""])
def test_the_calls_of_compatible_servers_are_told_apart(server, last):
    azure = {"id": "", "choices": [], "prompt_filter_results": []}
    reply = read(OPENAI_CHAT, azure, *TWO_CALLS[server], chunk("stop"), last=last)
    assert [call.arguments for call in calls_in(reply)] == [{"q": "a"}, {"q": "b"}]
    assert (reply.stop_reason, reply.reply["id"], reply.reply["finish_reason"]) == (
        "tool_use",
        "c",
        "stop",
    )


def test_arguments_that_were_cut_off_are_kept_as_text():
    reply = read(OPENAI_CHAT, piece(A[:4], "f", index=0, id="1"), chunk("length"))
    assert (reply.stop_reason, reply.raw_arguments) == ("max_tokens", {"1": A[:4]})


def gemini(*parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **candidate}]}


OPENED = {"type": "response.created", "response": {"id": "r", "status": "in_progress"}}
HALF = [
    {"type": "response.output_item.added", "output_index": 0, "item": {"type": "message"}},
    {"type": "response.output_text.delta", "output_index": 0, "delta": "Half"},
]
OVERLOADED = {"message": "Busy.", "code": "overloaded"}


@pytest.mark.parametrize(
    ("api", "events", "last", "error"),
    [
        (OPENAI_CHAT, [chunk(content="Half")], "", "incomplete_stream"),
        (OPENAI_CHAT, [chunk(content="Half"), {"error": OVERLOADED}], "", "overloaded"),
        (OPENAI_RESPONSES, [OPENED, *HALF], "", "incomplete_stream"),
        (OPENAI_RESPONSES, [OPENED, *HALF, {"type": "error", **OVERLOADED}], "", "overloaded"),
        (
            OPENAI_RESPONSES,
            [OPENED, *HALF, {"type": "response.failed", "response": {"error": OVERLOADED}}],
            "",
            "overloaded",
        ),
        (GEMINI, [gemini({"text": "Half"})], "", "incomplete_stream"),
        (
            GEMINI,
            [gemini({"text": "Half"})],
            '{\n "error": {"message": "Busy.", "status": "UNAVAILABLE"}\n}',
            "UNAVAILABLE",
        ),
    ],
)
def test_a_broken_stream_is_a_failure_that_keeps_what_came_and_replays(api, events, last, error):
    failure = read(api, *events, last=last)
    assert (type(failure), failure.error) == (Failure, error)
    assert "Half" in json.dumps(failure.partial)
    served = api.read_reply(api.write_reply(failure, {"stream": True}))
    assert (served.error, served.message) == (failure.error, failure.message)


@pytest.mark.parametrize(
    ("api", "first"),
    [
        (OPENAI_CHAT, chunk("stop")),
        (OPENAI_RESPONSES, OPENED),
        (GEMINI, gemini(finishReason="STOP")),
    ],
)
def test_a_gateways_error_event_is_known_by_its_name_on_every_api(api, first):
    assert read(api, first, last="event: error\ndata: Upstream gone\n\n").message == "Upstream gone"


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        *[("STOP", "end_turn"), ("MAX_TOKENS", "max_tokens"), ("SPII", "refusal")],
        *[("eos", "end_turn"), ("abort", "abort")],
    ],
)
def test_a_finish_reason_that_a_gateway_passes_on_is_read_as_on_its_own_api(word, reason):
    assert read(OPENAI_CHAT, chunk(word, content="Hi")).stop_reason == reason
    assert read(GEMINI, gemini({"text": "Hi"}, finishReason=word)).stop_reason == reason


@pytest.mark.parametrize(
    ("usage", "output"),
    [
        ({"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 6}}, 10),
        ({"total_tokens": 910, "completion_tokens_details": {"reasoning_tokens": 800}}, 810),
        ({"total_tokens": 910, "prompt_tokens_details": {"cached_tokens": 50}}, 810),
        ({"total_tokens": 910, "cache_creation_input_tokens": 800}, 10),
        ({"total_tokens": 0}, 10),
    ],
)
def test_reasoning_that_is_counted_only_in_the_total_is_output(usage, output):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, **usage}
    reply = read(OPENAI_CHAT, chunk("stop", content="Hi") | {"usage": usage})
    assert reply.usage["output_tokens"] == output
    assert OPENAI_CHAT.encode_reply(reply, {})["usage"] == usage


def test_a_responses_item_is_taken_as_it_was_done():
    item = {"type": "reasoning", "id": "rs", "summary": []}
    reply = read(
        OPENAI_RESPONSES,
        OPENED,
        {
            "type": "response.output_item.added",
            "output_index": 0,
            "item": {**item, "encrypted_content": "ab"},
        },
        {
            "type": "response.output_item.done",
            "output_index": 0,
            "item": {**item, "encrypted_content": "abcd"},
        },
        {"type": "response.completed", "response": {"id": "r", "status": "completed"}},
    )
    assert (reply.content[0]["signature"], reply.stop_reason) == ("abcd", "end_turn")


def test_geminis_text_is_joined_and_a_signature_on_empty_text_is_kept():
    usage = {"promptTokenCount": 10, "cachedContentTokenCount": 4, "candidatesTokenCount": 2}
    last = gemini({"text": "", "thoughtSignature": "c2ln"}, finishReason="STOP")
    last["usageMetadata"] = {**usage, "thoughtsTokenCount": 5}
    reply = read(GEMINI, gemini({"text": "Thirty "}), gemini({"text": "days."}), last)
    assert prose_in(reply.content).strip() == "Thirty days."
    assert reply.content[-1]["signature"] == "c2ln"
    assert reply.usage == {"input_tokens": 6, "output_tokens": 7, "cache_read_input_tokens": 4}


def test_geminis_arguments_may_come_in_pieces():
    def part(path, **value):
        return gemini(
            {"functionCall": {"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}}
        )

    reply = read(
        GEMINI,
        gemini({"functionCall": {"name": "f", "willContinue": True}}),
        *(part("$.q", stringValue=text) for text in ("re", "funds")),
        part("$.at[0].page", numberValue=2),
        gemini({"functionCall": {}}, finishReason="STOP"),
    )
    assert [call.arguments for call in calls_in(reply)] == [{"q": "refunds", "at": [{"page": 2}]}]


def test_a_prompt_that_gemini_blocks_is_a_refusal():
    assert read(GEMINI, {"promptFeedback": {"blockReason": "SAFETY"}}).stop_reason == "refusal"


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_a_refusal_is_a_400_that_reads_back(api):
    response = api.write_reply(api.refusal(End(outcome="stopped", detail="No.")), {"stream": True})
    failure = api.read_reply(response)
    assert (failure.status, failure.error, failure.message) == (
        400,
        "agentloop_stopped",
        "agentloop: No.",
    )
    assert response.headers["x-should-retry"] == "false"


@pytest.mark.parametrize(
    ("until", "wait"), [(formatdate(1030, usegmt=True), 30), (formatdate(900), 0), ("soon", None)]
)
def test_a_retry_after_date_is_counted_from_the_servers_own_clock(until, wait):
    headers = {"Retry-After": until, "Date": formatdate(1000, usegmt=True)}
    assert OPENAI_CHAT.read_reply(Response(429, headers, b"")).wait == wait


def test_content_that_comes_as_parts_and_then_as_text_keeps_both():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Count the days."}]}
    chunks = (
        chunk(content=""),
        chunk(content=[thought]),
        chunk(content="30 "),
        chunk(content="days"),
    )
    reply = read(OPENAI_CHAT, *chunks, chunk("stop"))
    assert prose_in(reply.content) == "30 days"
    assert "Count the days." in str(reply.content)

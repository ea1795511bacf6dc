"""The tier that a real SDK asks for, and the one that the server reports, reach the trace's price.

Every reply here uses 100,000 tokens of input and 10,000 of output.
"""

import json
import struct
from pathlib import Path
from zlib import crc32

import anthropic
import openai
import pytest
from google import genai
from internet import Internet
from providers import Provider, chat, gemini, messages, responses
from providers.model import Model
from providers.server import JSON
from recorded import lines_in
from warm import PYTHON

import agentloop
from agentloop.apis.registry import api_for_request
from agentloop.trace.prices import price

TRACE = Path("trace.jsonl")
HI = [{"role": "user", "content": "Hi."}]
READ, WRITTEN = 100_000, 10_000
GPT, ASTRA, OPUS = "gpt-5", "gpt-6-astra", "claude-opus-5-5"
FLASH, NOVA = "gemini-2.5-flash", "us.amazon.nova-pro-v1:0"
STANDARD_USD = {GPT: 0.225, ASTRA: 1.5, OPUS: 0.6, FLASH: 0.055, NOVA: 0.112}

plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def serving(monkeypatch, pointed_at):
    """Start a mock in which the replies that `owner.function` makes also hold the given fields."""

    def serve(owner, function, fields, inside=None):
        create = getattr(owner, function)

        def create_with_fields(*arguments):
            reply = create(*arguments)
            (reply[inside] if inside else reply).update(fields)
            return reply

        monkeypatch.setattr(owner, function, create_with_fields)
        monkeypatch.setattr(Model, "usage", lambda *_: (READ, 0, WRITTEN, 0))
        return pointed_at(Provider("Hello."))

    return serve


def recorded_prices():
    return [line["usd"] for line in lines_in(TRACE, "message") if line["role"] == "assistant"]


def assert_charged(model, times):
    assert recorded_prices() == pytest.approx([STANDARD_USD[model] * times])


def read_all(reply, stream):
    assert list(reply) if stream else reply


openai_tiers = pytest.mark.parametrize(
    ("model", "asked", "served", "times"),
    [
        (GPT, "fast", "priority", 2),
        (GPT, "priority", "default", 1),
        (GPT, "auto", "priority", 2),
        (GPT, "flex", "flex", 0.5),
        (GPT, "priority", None, 2),
        (GPT, "priority", "auto", 2),
        (ASTRA, "ultrafast", "ultrafast", 6),
        (GPT, "auto", "scale", 1),
    ],
)


@plain_and_streamed
@openai_tiers
def test_chat_completions(serving, stream, model, asked, served, times):
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    with (
        serving(chat, "create", {"service_tier": served}),
        agentloop.record(openai.OpenAI(), path=TRACE) as client,
    ):
        create = client.chat.completions.create
        read_all(create(model=model, messages=HI, service_tier=asked, **options), stream)
    assert_charged(model, times)


@plain_and_streamed
@openai_tiers
def test_responses(serving, stream, model, asked, served, times):
    with (
        serving(responses, "response_of", {"service_tier": served}),
        agentloop.record(openai.OpenAI(), path=TRACE) as client,
    ):
        reply = client.responses.create(model=model, input="Hi.", service_tier=asked, stream=stream)
        read_all(reply, stream)
    assert_charged(model, times)


def test_a_chat_stream_without_usage_is_estimated_at_the_tier_that_served_it(serving):
    with (
        serving(chat, "create", {"service_tier": "priority"}),
        agentloop.record(openai.OpenAI(), path=TRACE) as client,
    ):
        assert list(client.chat.completions.create(model=GPT, messages=HI, stream=True))
    answer = lines_in(TRACE, "message")[-1]
    usd = price({"input_tokens": READ, "output_tokens": WRITTEN}, {"model": GPT}, answer["reply"])
    assert (answer.get("usage"), usd) == (None, pytest.approx(STANDARD_USD[GPT] * 2))


def test_an_unknown_tier_counts_as_the_dearest_and_is_named(serving, cli):
    with serving(chat, "create", {"service_tier": "warp"}) as api:
        done = cli(
            "record", "Hi.", "--api", "openai-chat", "--model", GPT, "-o", TRACE, env=api.env
        )
    assert_charged(GPT, 6)
    assert "no price is known for the service_tier 'warp', so it counts as 6 times" in done.stderr


def test_a_gateway_that_serves_claude_as_chat_completions(serving):
    with (
        serving(chat, "create", {"inference_geo": "us", "speed": "fast"}, "usage"),
        agentloop.record(openai.OpenAI(), path=TRACE) as client,
    ):
        client.chat.completions.create(model=OPUS, messages=HI)
    assert_charged(OPUS, 2.2)


@plain_and_streamed
@pytest.mark.parametrize(
    ("asked", "served", "times"),
    [
        ({"speed": "fast"}, {"speed": "fast"}, 2),
        ({"speed": "fast"}, {"speed": "standard"}, 1),
        ({}, {"inference_geo": "us"}, 1.1),
        ({}, {"inference_geo": "not_available", "service_tier": "standard"}, 1),
        ({}, {"inference_geo": "eu"}, 1.1),
        ({}, {"service_tier": "batch"}, 0.5),
        ({"inference_geo": "us"}, {"inference_geo": "global"}, 1),
        ({"speed": "fast", "inference_geo": "us"}, {}, 2.2),
        ({"service_tier": "auto"}, {"service_tier": "priority"}, 1),
    ],
)
def test_anthropic(serving, stream, asked, served, times):
    with serving(messages, "create", served, "usage") as api:
        original = anthropic.Anthropic(base_url=api.url, api_key="dummy")
        with agentloop.record(original, path=TRACE) as client:
            create = client.beta.messages.create
            read_all(create(model=OPUS, max_tokens=99, messages=HI, stream=stream, **asked), stream)
    assert_charged(OPUS, times)


@plain_and_streamed
@pytest.mark.parametrize(
    ("asked", "served", "times"),
    [
        ("priority", {"serviceTier": "priority"}, 1.8),
        ("priority", {"serviceTier": "standard"}, 1),
        ("priority", {}, 1.8),
        ("flex", {"serviceTier": "flex"}, 0.5),
        (None, {"trafficType": "ON_DEMAND_PRIORITY"}, 1.8),
        (None, {"trafficType": "ON_DEMAND_FLEX"}, 0.5),
        ("priority", {"trafficType": "ON_DEMAND"}, 1),
        (None, {"trafficType": "PROVISIONED_THROUGHPUT"}, 1),
    ],
)
def test_gemini(serving, stream, asked, served, times):
    with (
        serving(gemini, "create", served, "usageMetadata"),
        agentloop.record(genai.Client(), path=TRACE) as client,
    ):
        create = client.models.generate_content_stream if stream else client.models.generate_content
        read_all(create(model=FLASH, contents="Hi.", config={"service_tier": asked}), stream)
    assert_charged(FLASH, times)


@pytest.mark.parametrize(
    ("api", "model", "host", "times"),
    [
        ("openai-chat", ASTRA, "eu.api.openai.com", 1.1),
        ("openai-chat", ASTRA, "api.openai.com", 1),
        ("openai-chat", GPT, "eu.api.openai.com", 1),
        ("gemini", FLASH, "europe-west4-aiplatform.googleapis.com", 1.1),
        ("gemini", FLASH, "aiplatform.googleapis.com", 1),
    ],
)
def test_a_regional_host(serving, cli, api, model, host, times):
    url = f"https://{host}" + "/v1" * (api != "gemini")
    options = ["--api", api, "--model", model, "--base-url", url, "-o", TRACE]
    with serving(chat, "create", {}) as server, Internet({host: server}) as internet:
        done = cli("record", "Hi.", *options, env=internet.env)
    assert done.returncode == 0, done.stderr
    assert_charged(model, times)


@pytest.mark.parametrize("tier", ["default", "scale", "on_demand", "standard_only", "flex"])
def test_redaction_leaves_the_price_of_a_tier_as_it_was(cli, tier):
    usage = {"input_tokens": READ, "output_tokens": WRITTEN, "service_tier": tier}
    usage["inference_geo"] = "global"
    answer = {"role": "assistant", "content": "Hello.", "model": OPUS, "usage": usage}
    Path("chat.json").write_text(json.dumps({"model": OPUS, "messages": [*HI, answer]}))
    cli("export", "chat.json", "--redact", "all", "-o", TRACE)
    (verdict,) = agentloop.diagnose(TRACE)
    assert verdict.usd == pytest.approx(STANDARD_USD[OPUS])


PRIORITY, FLEX, DEFAULT = ({"serviceTier": {"type": t}} for t in ("priority", "flex", "default"))
OPTIMIZED = {"performanceConfig": {"latency": "optimized"}}
BEDROCK_CASES = [
    (PRIORITY, PRIORITY, 1.75),
    (PRIORITY, DEFAULT, 1),
    (PRIORITY, {}, 1.75),
    (FLEX, FLEX, 0.5),
    (OPTIMIZED, OPTIMIZED, 1.25),
    (OPTIMIZED, {"performanceConfig": {"latency": "standard"}}, 1),
]
BEDROCK_AGENT = """
import boto3, json, sys
client = boto3.client("bedrock-runtime", region_name="us-east-1")
model, operation, cases = sys.argv[1:]
for number, asked in enumerate(json.loads(cases)):
    messages = [{"role": "user", "content": [{"text": f"Question {number}."}]}]
    reply = getattr(client, operation)(modelId=model, messages=messages, **asked)
    assert reply.get("output") or list(reply["stream"])
"""


def event_frame(kind, payload):
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
    )
    data = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    frame = lengths + struct.pack(">I", crc32(lengths)) + headers + data
    return frame + struct.pack(">I", crc32(frame))


class Bedrock(Provider):
    """Answers each request with the tier of the next case."""

    def respond(self, method, target, headers, data):
        _, served, _ = BEDROCK_CASES[len(self.seen)]
        self.seen.append(target)
        metadata = {"usage": {"inputTokens": READ, "outputTokens": WRITTEN}, **served}
        text, stop = {"text": "Hello."}, {"stopReason": "end_turn"}
        if target.endswith("/converse"):
            output = {"message": {"role": "assistant", "content": [text]}}
            return 200, JSON, json.dumps({"output": output, **stop, **metadata})
        frames = [
            event_frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": text}),
            event_frame("messageStop", stop),
            event_frame("metadata", metadata),
        ]
        return 200, "application/vnd.amazon.eventstream", frames


@pytest.mark.parametrize("operation", ["converse", "converse_stream"])
def test_bedrock(cli, operation):
    requests = json.dumps([asked for asked, _, _ in BEDROCK_CASES])
    command = [*PYTHON, "-c", BEDROCK_AGENT, NOVA, operation, requests]
    with Bedrock() as api, Internet({"bedrock-runtime.us-east-1.amazonaws.com": api}) as internet:
        keys = {"AWS_ACCESS_KEY_ID": "dummy-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}
        env = internet.env | keys | {"AWS_EC2_METADATA_DISABLED": "true"}
        done = cli("record", "-o", TRACE, "--", *command, env=env)
    assert done.returncode == 0, done.stderr
    expected = [STANDARD_USD[NOVA] * times for _, _, times in BEDROCK_CASES]
    assert recorded_prices() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "target", "asked", "times"),
    [
        (GPT, "/v1/chat/completions", {"service_tier": "fast"}, 2),
        (ASTRA, "/v1/responses", {"service_tier": "ultrafast"}, 6),
        (OPUS, "/v1/messages", {"speed": "fast", "inference_geo": "us"}, 2.2),
        (FLASH, f"/v1beta/models/{FLASH}:generateContent", {"serviceTier": "priority"}, 1.8),
        (FLASH, f"/v1beta/models/{FLASH}:generateContent", {"service_tier": "priority"}, 1.8),
        (NOVA, f"/model/{NOVA}/converse", PRIORITY, 1.75),
        (NOVA, f"/model/{NOVA}/converse-stream", OPTIMIZED, 1.25),
    ],
)
def test_a_request_is_priced_at_its_tier_before_it_is_sent(model, target, asked, times):
    api = api_for_request("POST", target)
    request = api.decode_request(target, {"model": model, api.history_key: HI, **asked}, {})
    usd = price({"input_tokens": READ, "output_tokens": WRITTEN}, request)
    assert usd == pytest.approx(STANDARD_USD[model] * times)

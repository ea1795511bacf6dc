"""`agentloop.record` and the fixture, on OpenAI's and Google's clients."""

import asyncio
import gc
import threading
from pathlib import Path

import openai
import pytest
from google import genai
from providers import Provider, calls
from recorded import lines_in

import agentloop

pytest_plugins = ["pytester"]

TRACE = Path("trace.jsonl")
HI = [{"role": "user", "content": "Hi."}]


@pytest.fixture
def serving(pointed_at):
    return lambda *steps: pointed_at(Provider(*steps))


def ask(client):
    if isinstance(client, genai.Client):
        return client.models.generate_content(model="m", contents="Hi.").text
    return client.chat.completions.create(model="m", messages=HI).choices[0].message.content


every_client = pytest.mark.parametrize("connect", [openai.OpenAI, genai.Client])


@every_client
def test_the_original_is_not_recorded_and_outlives_the_copy(connect, serving):
    with serving("Hello.") as api, connect() as original:
        with agentloop.record(original, path=TRACE) as copy:
            assert (ask(original), ask(copy), type(copy)) == ("Hello.", "Hello.", type(original))
        del copy
        gc.collect()
        assert ask(original) == "Hello."
    assert (len(api.seen), [each.turns for each in agentloop.diagnose(TRACE)]) == (3, [1])


@every_client
def test_the_copy_outlives_the_last_reference_to_the_original(connect, serving):
    with serving("Hello."), agentloop.record(connect(), path=TRACE) as copy:
        gc.collect()
        assert ask(copy) == "Hello."


@every_client
def test_a_request_that_hangs_is_given_up_at_the_deadline(connect, serving):
    released = threading.Event()
    with serving(lambda _: released.wait() and "Late."):
        client = agentloop.record(connect(), path=TRACE, deadline=1)
        with client, pytest.raises(Exception, match=r"(?i)deadline|timed out"):
            ask(client)
        released.set()
    assert [(end["outcome"], end["reason"]) for end in lines_in(TRACE, "end")] == [
        ("capped", "deadline")
    ]


def test_each_retry_of_the_sdk_is_recorded_and_so_are_copies_of_the_copy(serving):
    statuses = [429, 503]
    with (
        serving(lambda _: statuses.pop(0) if statuses else "Hello."),
        agentloop.record(openai.OpenAI(), path=TRACE) as client,
    ):
        client.embeddings.create(model="m", input="Hi.", encoding_format="float")
        assert ask(client.with_options(timeout=30)) == "Hello."
    assert [line["status"] for line in lines_in(TRACE, "failure")] == [429, 503]
    assert [each.outcome for each in agentloop.diagnose(TRACE)] == ["finished"]


def test_a_streamed_gemini_chat_is_one_run_with_each_message_once(serving):
    async def talk(client):
        chat = client.aio.chats.create(model="m")
        for said in ("Hi.", "And then?", "Thanks."):
            assert [chunk async for chunk in await chat.send_message_stream(said)]
        await client.aio.aclose()

    with serving("A reply that comes in pieces."):
        asyncio.run(talk(agentloop.record(genai.Client(), path=TRACE)))
    (run,) = agentloop.load(TRACE)
    assert (run.outcome, len(run.messages)) == ("finished", 6)
    assert not [line for line in lines_in(TRACE, "revision") if "message" in line]


def test_a_cost_cap_ends_a_run_on_a_stream_with_no_usage(serving):
    with serving("Hello."), agentloop.record(openai.OpenAI(), path=TRACE, max_cost=1e-6) as client:
        list(client.chat.completions.create(model="gpt-5", messages=HI, stream=True))
        with pytest.raises(openai.BadRequestError, match="cost cap"):
            client.chat.completions.create(model="gpt-5", messages=HI, stream=True)


def test_the_fixture_guards_an_openai_client(pytester, serving):
    pytester.makepyfile("""
        from providers import agents

        def test_stuck(agentloop_recorder):
            agents.run("responses_chained", agentloop_recorder.record)
    """)
    with serving(calls(("search", {"query": "refunds"}))):
        result = pytester.runpytest_inprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*The agent ran away. Repeated identical calls*"])


def test_a_request_after_the_close_is_warned_of(serving, caplog):
    with serving("Hello."):
        client = agentloop.record(genai.Client(), path=TRACE, max_steps=1)
        asyncio.run(client.aio.aclose())
        assert ask(client) == ask(client)
    assert caplog.text.count("neither recorded nor guarded") == 1


def test_a_client_that_cannot_be_copied_leaves_no_trace():
    class Ours(openai.OpenAI):
        def __init__(self):
            super().__init__(api_key="dummy")

    with Ours() as client, pytest.raises(agentloop.AgentloopError, match="Ours cannot be copied"):
        agentloop.record(client, path=TRACE)
    assert not TRACE.exists()

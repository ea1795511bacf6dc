"""Forking logs that hold no requests, however untidy they are."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Loopback, calls
from providers import chat
from recorded import lines_in

import agentloop
from agentloop.agent.scripted.server import say, strict_server
from agentloop.apis.registry import api_named
from agentloop.replay.fork import ForkPoint
from agentloop.replay.rebuild import rebuild
from agentloop.replay.recorded import LoadedLog
from agentloop.trace.blocks import call_block, make_message, result_block, text_block, thinking
from agentloop.trace.events import RunStart
from agentloop.trace.index import RunIndex
from agentloop.trace.toolbox import Toolbox

IDS = st.sampled_from(["", "a", "b", "functions.search:0", "x" * 60])
TEXTS = st.sampled_from(["", " ", "Go on.", "\ud800"])
CALLS = st.builds(
    call_block,
    IDS,
    st.sampled_from(["search", "mcp.files/read", ""]),
    st.sampled_from([{"q": 1}, {"q": [1, "x"]}, {}, None, "ls", [1]]),
)
RESULTS = st.builds(result_block, IDS, TEXTS, is_error=st.booleans())
OTHER = st.builds(text_block, TEXTS) | st.just(thinking("Hm.")[0]) | st.just({"type": "audio"})
MESSAGES = st.lists(
    st.builds(make_message, st.just("assistant"), st.lists(CALLS | OTHER, max_size=3))
    | st.builds(
        make_message, st.sampled_from(["user", "system"]), st.lists(RESULTS | OTHER, max_size=3)
    ),
    max_size=9,
)


@given(MESSAGES)
def test_every_rebuilt_request_is_valid_and_the_turns_and_calls_keep_their_numbers(messages):
    logged = RunIndex(RunStart(origin="openai-chat"))
    for index, message in enumerate(messages):
        message.index = index
        logged.add(message)
    run, _ = rebuild(logged, None, api_named("anthropic"), "any")
    assert [len(turn.calls) for turn in run.turns()] == [len(turn.calls) for turn in logged.turns()]
    api = api_named("openai-chat")
    for request in (run.context(place).sent() for place in run.request_places):
        response = strict_server(lambda _: say("Done."))(request)
        assert response.status == 200, response.body
        chat.check(api.encode_request(api.path, request)[1])
        json.dumps(request, ensure_ascii=False).encode()


def saved(*turns, opening=({"role": "user", "content": "Find the refund policy."},), times=7):
    Path("chat.json").write_text(json.dumps([*opening, *turns * times]))
    return "chat.json"


def turn_of(name, arguments, result):
    call = {"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}
    reply = {"role": "assistant", "content": None, "tool_calls": [call]}
    return reply, {"role": "tool", "tool_call_id": "1", "content": result}


def point_in(path, **options):
    return ForkPoint.choose(LoadedLog.load(path, print), None, None, [], deep=True, **options)


def test_a_list_of_messages_forks_with_a_note_into_a_trace_that_replays(cli):
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Refunds?"}]
    path = saved(*turn_of("search", {"query": "refunds"}, "[]"), opening=opening)
    with Loopback(calls(("search", {"query": "refunds"})), "Nothing found.") as api:
        done = cli("fork", path, "--note", "Give up.", "-o", "fork.jsonl", env=api.env)
    assert (done.returncode, "The run now ends" in done.stderr) == (0, True)
    assert "inferred from the calls" in done.stderr
    first, second = api.requests
    assert (first["system"], first["tools"][0]["input_schema"]["required"]) == (
        "Be brief.",
        ["query"],
    )
    assert first["messages"][-1]["content"][0]["content"] == "[]\n\nGive up."
    assert second["messages"][:-2] == first["messages"]
    assert lines_in("fork.jsonl", "run")[0]["parent"] == {"trace": path, "run": 0, "turn": 7}
    assert "escaped-loop" in [each.rule for each in agentloop.diagnose("fork.jsonl")[0].findings]
    assert "The same as recorded" in cli("replay", "fork.jsonl").stdout


def test_a_written_action_is_not_taken_for_the_end_of_the_run(cli):
    action = "```bash\ncat notes.txt\n```"
    path = saved(
        {"role": "assistant", "content": action},
        {"role": "user", "content": "cat: notes.txt: No such file or directory"},
    )
    with Loopback(action) as api:
        done = cli("fork", path, "--turn", "6", env=api.env)
    assert (done.returncode, "continues the stall" in done.stderr) == (1, True)
    (request,) = api.requests
    assert ("tools" in request, "tool_" in json.dumps(request["messages"])) == (False, False)
    assert "--note" in cli("fork", path, "--result", "3=Nothing.", env=api.env).stderr


def test_a_tool_that_the_harness_did_not_know_is_not_offered():
    found = turn_of("search", {"query": "refunds"}, "See the policy page.")
    refused = turn_of("open_page", {"page": 1}, "Error: unknown tool open_page")
    run = point_in(saved(*refused, opening=[{"role": "user", "content": "Go."}, *found])).run
    assert [tool["name"] for tool in run.settings_at(len(run))["tools"]] == ["search"]


@pytest.mark.parametrize(
    ("model", "key", "api"),
    [
        ("claude-haiku-4-5", "OPENAI_API_KEY", "anthropic"),
        ("gpt-5-mini", "ANTHROPIC_API_KEY", "openai-chat"),
        ("gemini-3-flash", "OPENAI_API_KEY", "gemini"),
        ("qwen3", "OPENAI_API_KEY", "openai-chat"),
        (None, "ANTHROPIC_API_KEY", "anthropic"),
    ],
)
def test_the_api_is_the_models_own_or_else_one_with_a_key(model, key, api, monkeypatch):
    monkeypatch.setenv(key, "dummy")
    assert point_in(saved(*turn_of("search", {}, "[]")), model=model).api.name == api


SEARCH = turn_of("search", {"query": "refund policy"}, "[]")
REFUSED = turn_of("search", {"limit": "ten"}, "Error: invalid arguments: query is required")
VETOED = (
    {"role": "assistant", "content": "I have finished the task."},
    {"role": "user", "content": "Reminder: continue with the task."},
)


@pytest.mark.parametrize(
    ("stall", "reply", "reaction"),
    [
        (SEARCH, say("", [("search", {"query": "refund policy"})]), "stuck"),
        (SEARCH, say("", [("search", {"query": "Policy, refund"})]), "stuck"),
        (SEARCH, say("", [("search", {"query": "refund policy details"})]), "stuck"),
        (SEARCH, say('<tool_call>{"name": "search"}</tool_call>'), "stuck"),
        (SEARCH, say("Let me", stop_reason="max_tokens"), "stuck"),
        (SEARCH, say(""), "stuck"),
        (SEARCH, say("<tool_response>[]</tool_response>"), "stuck"),
        (SEARCH, say("", [("search", {"query": "delivery times"})]), "moved_on"),
        (SEARCH, say("", [("ask_user", {"text": "Which policy?"})]), "moved_on"),
        (SEARCH, say("There is no such policy."), "answered"),
        (REFUSED, say("", [("search", {"limit": "ten"})]), "stuck"),
        (REFUSED, say("", [("search", {"limit": "ten", "query": "refunds"})]), "moved_on"),
        (VETOED, say("I have finished the task."), "stuck"),
        (VETOED, say("Which part do you consider unfinished?"), "moved_on"),
    ],
)
def test_whether_a_reply_carries_the_stall_on(stall, reply, reaction):
    point = point_in(saved(*stall))
    toolbox = Toolbox(point.run.settings_at(len(point.run)).get("tools"))
    assert point.classifier().reaction(reply, toolbox) == reaction


def test_in_a_stall_of_counting_the_next_number_is_no_way_out():
    pages = [part for n in range(14) for part in turn_of("search", {"page": n}, "[]")]
    point = point_in(saved(*pages, times=1))
    assert (
        point.classifier().reaction(say("", [("search", {"page": 99})]), Toolbox(None)) == "stuck"
    )

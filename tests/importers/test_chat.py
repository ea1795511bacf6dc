from pathlib import Path

import pytest
from foreign_logs import (
    ASK,
    FUNCTION_CALL,
    FUNCTION_OUTPUT,
    LOGS,
    TOOL_USE,
    Read,
    answering,
    as_lines,
    calling,
)

import agentloop
from agentloop.trace.blocks import calls_in, results_in
from agentloop.trace.events import End, Failure, Note, RunStart, Setup

CHAT = LOGS["openai-chat"]
SCHEMA = {"type": "object", "required": ["command"]}


def ids(*messages):
    log = Read(list(messages))
    calls = [call.id for message in log.messages for call in calls_in(message)]
    return calls, [result.id for message in log.messages for result in results_in(message.content)]


def test_message_n_is_item_n_and_nothing_is_invented():
    log = Read([{"role": "system", "content": "Be brief.", "name": "policy"}, *CHAT])
    assert [(message.index, message.role, message.producer) for message in log.messages] == [
        (0, "system", "loop"),
        (1, "user", "user"),
        (2, "assistant", "model"),
        (3, "user", "tool"),
    ]
    assert log.messages[0].logged == {"name": "policy"}
    reply = log.messages[2]
    assert (reply.stop_reason, reply.tool_choice, reply.usage, reply.time) == (None,) * 4
    assert not log.all(End) + log.all(Setup)


def test_what_was_only_logged_is_no_part_of_a_request():
    Path("log").write_bytes(as_lines([{**ASK, "latency": 3}, calling("c1")]))
    (run,) = agentloop.load("log")
    assert [list(message) for message in run.request(0)["messages"]] == [["role", "content"]]


@pytest.mark.parametrize(
    "container",
    [
        {"messages": CHAT, "examples": [ASK] * 9},
        {"traj": CHAT},
        {"whatever": CHAT},
        {"custom_id": "1", "body": {"messages": CHAT}},
        {"results": [{"history": CHAT}]},
        [CHAT],
    ],
)
def test_messages_are_found_in_any_container(container):
    assert Read(container).producers == ["user", "model", "tool"]


def test_a_line_that_is_no_run_is_reported_and_takes_no_number():
    log = Read(as_lines([{"id": 0, "messages": CHAT}, {"error": "x"}, {"id": 1, "traj": CHAT}]))
    assert [(run.run, run.name, run.line) for run in log.all(RunStart)] == [
        (0, "0", 1),
        (1, "1", 3),
    ]
    assert [problem.line for problem in log.problems] == [2]


def test_roles_are_read_liberally_and_an_unknown_one_is_reported():
    log = Read(as_lines({"role": role, "content": "x"} for role in ["Human", "ai", "critic"]))
    assert log.producers == ["user", "model", "user"]
    assert list(map(str, log.problems)) == [
        "line 3: the role 'critic' is unknown, and read as `user`"
    ]


def test_an_entry_among_messages_is_a_note():
    (note,) = Read([ASK, {"checkpoint": 3}, calling("c1")]).all(Note)
    assert note.data == {"checkpoint": 3}


@pytest.mark.parametrize("id", [None, "same"])
def test_calls_with_no_id_of_their_own_are_paired_in_order(id):
    calls, results = ids(calling(id, id), answering(id), answering(id))
    assert calls == results
    assert len(set(calls)) == 2


def test_results_keep_their_ids_in_any_order_and_an_orphan_stays_one():
    _, results = ids(calling("a", "b"), answering("b"), answering("zz"), answering("a"))
    assert results == ["b", "zz", "a"]


@pytest.mark.parametrize(
    ("logged", "arguments", "raw"),
    [('{"a": ', {}, '{"a": '), ("[1]", {}, "[1]"), ("", {}, None), (None, None, None)],
)
def test_arguments_that_are_broken_empty_or_left_out(logged, arguments, raw):
    (call,) = calls_in(Read([calling("c1", arguments=logged)]).messages[0])
    assert (call.arguments, call.raw) == (arguments, raw)


def test_the_legacy_function_call():
    calls, results = ids(
        {"role": "assistant", "function_call": {"name": "bash", "arguments": "{}"}},
        {"role": "function", "name": "bash", "content": "a.txt"},
    )
    assert calls == results != []


def test_parts_become_blocks_and_a_tools_own_list_stays_data():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    log = Read([{"role": "user", "content": [image, {"type": "audio"}]}, answering("c1", [])])
    assert log.messages[0].content == [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {"type": "audio"},
    ]
    assert results_in(log.messages[1].content)[0].text == "[]"


def test_a_logged_completion_adds_its_reply_and_its_settings():
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 5,
        "prompt_tokens_details": {"cached_tokens": 60},
    }
    choice = {"finish_reason": "length", "message": calling("c2")}
    tools = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
    log = Read(
        {
            "messages": CHAT,
            "kwargs": {"tools": tools, "tool_choice": "required"},
            "response": {"model": "m", "choices": [choice], "usage": usage},
        }
    )
    assert log.all(Setup)[0].changed == {
        "model": "m",
        "tools": [{"name": "bash", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
    }
    reply = log.messages[3]
    assert reply.stop_reason == "max_tokens"
    assert reply.usage == {"input_tokens": 40, "output_tokens": 5, "cache_read_input_tokens": 60}


def test_an_anthropic_request_body_and_its_response():
    settings = {
        "model": "m",
        "system": "Be brief.",
        "tools": [{"name": "bash", "input_schema": SCHEMA}, {"type": "web_search", "name": "web"}],
        "tool_choice": {"type": "tool", "name": "bash"},
    }
    response = {"role": "assistant", "content": [TOOL_USE], "stop_reason": "tool_use"}
    log = Read({"request": {**settings, "messages": [ASK]}, "response": response})
    assert (log.format, log.all(Setup)[0].changed) == ("anthropic-chat", settings)
    assert log.messages[1].stop_reason == "tool_use"


def test_a_logged_error_is_a_failure():
    error = {"type": "overloaded_error", "message": "Overloaded"}
    (failure,) = Read({"request": {"messages": [ASK]}, "response": {"error": error}}).all(Failure)
    assert (failure.error, failure.message) == ("overloaded_error", "Overloaded")


def test_the_items_of_one_responses_reply_are_one_turn():
    output = [
        {"type": "reasoning", "summary": [{"text": "Look first."}]},
        {"type": "web_search_call", "id": "w"},
        FUNCTION_CALL,
        {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": "*** Begin"},
        FUNCTION_OUTPUT,
    ]
    response = {"output": output, "usage": {"input_tokens": 9}}
    log = Read({"responses_create_params": {"input": "Go."}, "response": response})
    assert log.producers == ["user", "model", "tool"]
    assert log.messages[1].usage is None
    assert log.messages[1].content[0] == {"type": "thinking", "thinking": "Look first."}
    assert [(call.name, call.raw) for call in calls_in(log.messages[1])] == [
        ("bash", None),
        ("patch", None),
    ]


@pytest.mark.parametrize(
    ("word", "fields"),
    [
        ("tool-call", {"content": [{"type": "tool-call", "toolName": "bash"}]}),
        ("toolCalls", {"content": "", "toolCalls": [{"name": "bash"}]}),
        ("tool_calls", {"tool_calls": "[Call(name='bash')]"}),
    ],
)
def test_calls_in_an_unknown_format_are_reported_with_their_lines(word, fields):
    log = Read(as_lines([ASK, *[{"role": "assistant", **fields}] * 2]))
    assert [(problem.line, problem.unread) for problem in log.problems] == [(2, True), (3, True)]
    assert f"`{word}` holds tool calls" in log.problems[0].text


def test_a_text_part_may_hold_its_text_under_another_key():
    log = Read([calling("c1"), answering("c1", [{"type": "text", "content": "a.txt"}])])
    assert results_in(log.messages[1].content)[0].text == "a.txt"


def test_a_tool_search_by_the_server_is_no_call():
    kinds = ("tool_search_call", "tool_search_output")
    log = Read([ASK, *({"type": kind, "call_id": None, "execution": "server"} for kind in kinds)])
    assert (log.producers, calls_in(log.messages[1])) == (["user", "model"], [])

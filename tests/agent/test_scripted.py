import json
from pathlib import Path

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentloop.agent.clients import in_process
from agentloop.agent.run import run
from agentloop.agent.scripted.models import built_in_reply
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import result_block, text_block


def calls_by_turn(result):
    turns = [message["content"] for message in result.messages if message["role"] == "assistant"]
    return [[tuple(b["input"].values()) for b in turn if "input" in b] for turn in turns]


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("2 plus 3 times 4", "14"),
        ("2 plus 3, times 4", "20"),
        ("What is (1+2)*(3+4) - -1?", "22"),
        ("-3 x 1,200.5 plus negative 4", "-3605.5"),
        ("0.1 + .2", "0.3"),
        ("Multiply 3 by 4, then add 8 and divide by 08.", "2.5"),
        ("Subtract 5 from 3", "-2"),
        ("What are 2+3 and 4 ÷ 8?", "5 and 0.5"),
        ("99999999999999999999 times 3", "299999999999999999997"),
    ],
)
def test_phrasings(prompt, answer):
    assert run(prompt, model="scripted").text == f"The answer is {answer}."


@given(*[st.integers(-(10**9), 10**9)] * 3)
def test_any_numbers(a, b, c):
    result = run(f"What's {a:,} times {b}, minus {c}?", model="scripted")
    assert result.text == f"The answer is {a * b - c}."


@given(st.text("0123456789+-*/(),. x", max_size=20))
def test_any_prompt_gets_an_answer(prompt):
    assert run(f"So {prompt}", model="scripted").outcome == "finished"


def test_independent_steps_share_a_turn():
    assert calls_by_turn(run("2 times 3 plus 4 times 5", model="scripted")) == [
        [("multiply", 2, 3), ("multiply", 4, 5)],
        [("add", 6, 20)],
        [],
    ]


def test_auto_hides_the_error_branch_and_first_reaches_it():
    skipped = run("What is 10 divided by 0?", model="scripted", tool_choice="auto")
    assert calls_by_turn(skipped) == [[]]
    assert [finding.rule for finding in skipped.verdict.findings] == ["tools-unused"]
    reached = run("What is 10 divided by 0?", model="scripted")
    assert reached.messages[2]["content"][0]["is_error"]
    assert "ZeroDivisionError" in reached.text


def test_forced_with_nothing_to_do_it_invents_a_call():
    result = run("What's the capital of France?", model="scripted")
    assert calls_by_turn(result) == [[("add", 0, 0)], []]


def test_a_finish_tool_lets_a_forced_model_stop():
    result = run("6 x 7", model="scripted", tool_choice="always", finish_tool="done")
    assert result.payload == {"status": "finished", "answer": "The answer is 42."}


def test_a_script_repeats_its_last_reply_however_the_file_was_saved():
    call = {"name": "calculator", "input": {"operation": "add", "a": 1, "b": 1}}
    script = json.dumps([{"calls": [call, call]}, {"calls": [call]}], indent="\t")
    Path("script.json").write_text(script, "utf-8-sig", newline="\r\n")
    result = run("Go.", model="scripted:script.json", max_steps=3)
    assert list(map(len, calls_by_turn(result))) == [2, 1, 1]


@pytest.mark.parametrize("script", ["", "[]", '[{"txet": "Hi"}]', '{"text": "Hi"}'])
def test_a_bad_script_is_explained(script):
    Path("script.json").write_text(script)
    with pytest.raises(AgentloopError, match=r"cannot play script\.json.*list of replies"):
        run("Go.", model="scripted:script.json")


def test_it_looks_for_no_credentials(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_PROFILE", "one-that-does-not-exist")
    assert run("1 + 1", model="scripted").outcome == "finished"


def user(*content):
    return {"role": "user", "content": list(content)}


ASK = user(text_block("1 + 1"))
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "t", "input": {}}]}
RESULT = result_block("a", "2")
TOOL = {"name": "t", "input_schema": {"type": "object"}}


def create(**request):
    request = {"model": "scripted", "max_tokens": 9, "messages": [ASK], **request}
    return in_process(built_in_reply).messages.create(**request)


@pytest.mark.parametrize(
    ("request_", "says"),
    [
        ({"messages": []}, "Field required"),
        ({"messages": [ASK, USE]}, "without `tool_result`"),
        ({"messages": [ASK, USE, ASK, user(RESULT)]}, "without `tool_result`"),
        ({"messages": [ASK, USE, user(text_block("Here:"), RESULT)]}, "must come before"),
        ({"messages": [user(RESULT)]}, "unexpected `tool_use_id`"),
        ({"messages": [ASK, USE, user(RESULT, RESULT)]}, "unexpected `tool_use_id`"),
        ({"messages": [ASK, USE, user(RESULT), USE, user(RESULT)]}, "must be unique"),
        ({"messages": [user(text_block(""))]}, "must be non-empty"),
        ({"messages": [ASK, USE, user(result_block("a", "", is_error=True))]}, "cannot be empty"),
        ({"messages": [ASK, {"role": "assistant", "content": "It is"}]}, "prefill"),
        ({"tools": [{**TOOL, "name": "a b"}]}, "cannot name a tool"),
        ({"tools": [TOOL, TOOL]}, "must be unique"),
        ({"tools": [{**TOOL, "input_schema": {"anyOf": []}}]}, "top level"),
        ({"tool_choice": {"type": "any"}}, "not among"),
        ({"extra_body": {"temperature": 0}}, "not permitted"),
    ],
)
def test_it_rejects_what_the_api_rejects(request_, says):
    with pytest.raises(anthropic.BadRequestError, match=says):
        create(**request_)


def test_a_running_tool_may_answer_again():
    running = user({**RESULT, "status": "running"})
    waiting = {"role": "assistant", "content": "Waiting."}
    assert create(messages=[ASK, USE, running, waiting, user(RESULT)]).stop_reason == "end_turn"


def test_the_sdks_own_stream_helper_reads_it():
    tools = [{**TOOL, "name": "calculator"}]
    messages = in_process(built_in_reply).messages
    with messages.stream(model="scripted", max_tokens=9, messages=[ASK], tools=tools) as stream:
        assert stream.get_final_message().content[0].input == create(tools=tools).content[0].input

"""One small run in each framework's format, and what each can say beyond it."""

import pytest
from foreign_logs import Read, as_lines

import agentloop
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import calls_in, results_in
from agentloop.trace.events import End, Failure, Parent, RunStart, Setup

QUERY = {"q": "x"}
ASK = {"role": "user", "content": "Find it."}
HUMAN = {"type": "human", "content": "Find it."}


def ai(id="c", **fields):
    return {
        "type": "ai",
        "content": "",
        "tool_calls": [{"id": id, "name": "find", "args": QUERY}],
    } | fields


def tool(id="c"):
    return {"type": "tool", "content": "[]", "tool_call_id": id}


def stored(message):
    return {"type": message["type"], "data": message}


def constructed(message):
    name = {"ai": "AIMessage", "tool": "ToolMessage"}[message["type"]]
    fields = {key: value for key, value in message.items() if key != "type"}
    return {"lc": 1, "type": "constructor", "id": ["langchain_core", name], "kwargs": fields}


def pydantic(kind, part_kind, **part):
    return {"kind": kind, "parts": [{"part_kind": part_kind, **part}]}


def pydantic_turn(id, name="find", kind="tool-return", content="[]"):
    named = {"tool_name": name, "tool_call_id": id}
    return [
        pydantic("response", "tool-call", args='{"q": "x"}', **named),
        pydantic("request", kind, content=content, **named),
    ]


def sdk(kind, id, **fields):
    return {"type": kind, "toolCallId": id, "toolName": "find", **fields}


def sdk_turn(id, call, result):
    return [
        {"role": "assistant", "content": [sdk("tool-call", id, **call)]},
        {"role": "tool", "content": [sdk("tool-result", id, **result)]},
    ]


def sdk_step(id, **fields):
    parts = [sdk("tool-call", id, input=QUERY), sdk("tool-result", id, input=QUERY, output=[])]
    return {"content": parts, "finishReason": "tool-calls", "usage": {}} | fields


def ui(*parts):
    return {"id": "m", "role": "assistant", "parts": list(parts)}


def ui_call(id):
    return sdk("tool-find", id, state="output-available", input=QUERY, output=[])


def smol_call(id):
    return {"id": id, "type": "function", "function": {"name": "find", "arguments": QUERY}}


def smol_step(id, **fields):
    return {"tool_calls": [smol_call(id)], "model_output": None, "observations": "[]"} | fields


def smol_said(role, text):
    return {"role": role, "content": [{"type": "text", "text": text}]}


def gemini_turn():
    call = {"text": None, "function_call": {"id": None, "name": "find", "args": QUERY}}
    answer = {"functionResponse": {"name": "find", "response": {"result": "[]"}}}
    return [{"role": "model", "parts": [call]}, {"role": "user", "parts": [answer]}]


def adk_turn(author="a", **fields):
    event = {"author": author, "invocation_id": "i", "actions": {}, **fields}
    return [{**event, "content": content} for content in gemini_turn()]


def converse_turn(id):
    call, answer = {"name": "find", "input": QUERY}, {"content": [{"json": []}]}
    return [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": id, **call}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": id, **answer}}]},
    ]


TURNS = [
    ("langchain", lambda id: [ai(id), tool(id)]),
    ("langchain", lambda id: [stored(ai(id)), stored(tool(id))]),
    ("langchain", lambda id: [constructed(ai(id)), constructed(tool(id))]),
    ("pydantic-ai", pydantic_turn),
    ("ai-sdk", lambda id: sdk_turn(id, {"args": QUERY}, {"result": []})),
    (
        "ai-sdk",
        lambda id: sdk_turn(id, {"input": QUERY}, {"output": {"type": "json", "value": []}}),
    ),
    ("ai-sdk", lambda id: [ui(ui_call(id))]),
    ("ai-sdk-steps", lambda id: [sdk_step(id)]),
    ("smolagents", lambda id: [smol_step(id)]),
    (
        "smolagents-messages",
        lambda id: [
            smol_said("tool-call", f"Calling tools:\n{[smol_call(id)]}"),
            smol_said("tool-response", "Observation:\n[]"),
        ],
    ),
    ("gemini-contents", lambda _: gemini_turn()),
    ("adk", lambda _: adk_turn()),
    ("converse", converse_turn),
]
SAVED = {
    "a list": lambda items: items,
    "lines": as_lines,
    "wrapped": lambda items: {"result": {"values": {"messages": items}}},
    "beside its latest": lambda items: {"all": items, "new": items[-2:]},
    "a list for each step": lambda items: as_lines({"node": [each]} for each in items),
}


def calls(log):
    return [call for message in log.messages for call in calls_in(message)]


def results(log):
    return [result for message in log.messages for result in results_in(message.content)]


def outcomes(log):
    return [end.outcome for end in log.all(End)]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("format", "turn"), TURNS)
def test_seven_identical_calls_are_one_runaway(format, turn, saved):
    log = Read(SAVED[saved]([item for number in range(7) for item in turn(f"c{number}")]))
    assert (log.format, log.problems) == (format, [])
    assert [(call.name, call.arguments) for call in calls(log)] == [("find", QUERY)] * 7
    assert [(r.id, r.text) for r in results(log)] == [(call.id, "[]") for call in calls(log)]
    (verdict,) = agentloop.diagnose("log")
    assert verdict.cause == "repeated_calls"


@pytest.mark.parametrize(("format", "turn"), TURNS)
def test_a_history_that_is_saved_again_as_it_grows_is_one_run(format, turn):
    items = [ASK, *turn("a"), *turn("b"), *turn("c")]
    log = Read(as_lines(items[:length] for length in range(1, len(items) + 1)))
    assert (log.format, len(log.all(RunStart)), len(calls(log))) == (format, 1, 3)


def test_conversations_that_open_alike_are_runs_of_their_own():
    opening = {**HUMAN, "id": "the-same-object-each-time"}
    log = Read(as_lines([opening, ai(id), tool(id)] for id in "aab"))
    assert len(log.all(RunStart)) == 3


@pytest.mark.parametrize("order", [list, reversed])
def test_checkpoints_give_back_what_later_ones_have_trimmed(order):
    messages = [HUMAN, *(each for id in "abcd" for each in (ai(id), tool(id)))]
    messages = [{**each, "id": f"{place:020}"} for place, each in enumerate(messages)]
    states = [{"values": {"messages": messages[max(end - 3, 0) : end]}} for end in range(1, 10)]
    states[-1]["tasks"] = [{"error": "ValueError('no')"}]
    log = Read(list(order(states)))
    assert ([call.id for call in calls(log)], outcomes(log)) == (list("abcd"), ["failed"])


def test_langchain_counts_a_call_once_and_keeps_invalid_ones():
    reply = ai(
        content=[{"type": "tool_use", "id": "c", "name": "find", "input": QUERY}],
        invalid_tool_calls=[{"id": "d", "name": "find", "args": '{"q": '}],
        name="scout",
        response_metadata={"finish_reason": "length"},
        usage_metadata={"input_tokens": 9, "input_token_details": {"cache_read": 4}},
    )
    log = Read([reply, tool() | {"status": "error"}])
    first = log.messages[0]
    assert [(call.id, call.raw) for call in calls(log)] == [("c", None), ("d", '{"q": ')]
    assert (first.agent, first.stop_reason, results(log)[0].is_error) == (
        "scout",
        "max_tokens",
        True,
    )
    assert first.usage == {"input_tokens": 5, "cache_read_input_tokens": 4}


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("Sorry, need more steps to process this request.", ["capped"]),
        ("Model call limits exceeded: run limit (7/7)", ["capped"]),
        ("Model call failed after 3 attempts with Timeout: too slow", ["failed"]),
        ("Our own middleware has had enough.", []),
    ],
)
def test_what_middleware_says_is_not_the_models_answer(text, ending):
    turn = [ai(response_metadata={"finish_reason": "tool_calls"}), tool()]
    log = Read([HUMAN, *turn * 7, {"type": "ai", "content": text}])
    assert (log.producers.count("model"), outcomes(log)) == (7, ending)
    assert agentloop.diagnose("log")[0].cause == "repeated_calls"


def test_the_result_that_a_limit_on_calls_makes_up_is_no_news():
    refused = tool() | {"content": "Tool call limit exceeded.", "status": "error"}
    limit = {"type": "ai", "content": "Tool call limit reached: run limit exceeded (8/7 calls)."}
    log = Read([HUMAN, *[ai(), tool()] * 7, ai(), refused, limit])
    assert (len(calls(log)), len(results(log)), outcomes(log)) == (8, 7, ["capped"])


@pytest.mark.parametrize(
    "line", [lambda *both: both, lambda path, data: {"ns": path, "data": data}]
)
def test_a_graph_that_runs_within_a_call_is_a_sub_agent(line):
    updates = [([], ai("a")), (["tools:1"], ai("b")), (["tools:1"], tool("b")), ([], tool("a"))]
    lines = (line(path, {"node": {"messages": [each]}}) for path, each in updates)
    log = Read(as_lines([{"messages": [HUMAN]}, *lines]))
    assert [(r.parent, r.depth) for r in log.all(RunStart)] == [(None, 0), (Parent(run=0), 1)]
    assert [message.run for message in log.messages] == [0, 0, 0, 1, 1]


def test_the_pieces_of_a_stream_are_refused():
    piece = {"type": "AIMessageChunk", "id": "run-1", "content": "a", "tool_call_chunks": []}
    with pytest.raises(AgentloopError, match="stream_mode"):
        Read(as_lines([[piece, {"langgraph_node": "model"}]] * 2))


def test_a_call_in_an_unknown_format_is_refused():
    with pytest.raises(AgentloopError, match="novel-tool-call"):
        Read([pydantic("response", "novel-tool-call", tool_name="find")])


def test_pydantic_ai_retries_and_output():
    faults = [{"type": "missing", "loc": ["q"], "msg": "Field required"}]
    log = Read(
        [
            pydantic("request", "user-prompt", content="Go") | {"instructions": "Help."},
            pydantic("response", "text", content="Hm") | {"failed_attempts": [{"error": "503"}]},
            pydantic("request", "retry-prompt", content="Call a tool.", tool_call_id="made-up"),
            *pydantic_turn("a", "Answer", "retry-prompt", faults),
            *pydantic_turn("b", "Answer", content="Final result processed."),
        ]
    )
    assert log.producers == ["user", "model", "loop", "model", "tool", "model", "tool"]
    assert (results(log)[0].is_error, results(log)[0].text[:18]) == (True, "1 validation error")
    assert (log.all(RunStart)[0].finish_tool, outcomes(log)) == ("Answer", ["finished"])
    assert (log.all(Setup)[0].changed, log.all(Failure)[0].message) == ({"system": "Help."}, "503")


def test_a_message_of_the_interface_holds_many_turns_and_counts_once_as_it_grows():
    start = {"type": "step-start"}
    failed = sdk("dynamic-tool", "b", state="output-error", rawInput="{", errorText="Bad")
    served = ui_call("c") | {"providerExecuted": True}
    parts = [start, ui_call("a"), failed, start, served, {"type": "text", "text": "Done."}]
    log = Read(as_lines([ui(*parts[:2]), ui(*parts)]))
    assert log.producers == ["model", "tool", "model"]
    assert [(call.id, call.raw) for call in calls(log)] == [("a", None), ("b", "{")]
    assert [result.is_error for result in results(log)] == [False, True]


def test_steps_give_the_prompt_and_the_settings_and_begin_runs():
    offered = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]
    request = {"body": {"messages": [ASK], "tools": offered, "tool_choice": "required"}}
    steps = [sdk_step("a", stepNumber=number, request=request) for number in (0, 1, 0)]
    log = Read(as_lines(steps))
    assert log.producers == ["user", "model", "tool", "model", "tool", "user", "model", "tool"]
    assert log.all(Setup)[0].changed["tools"] == [
        {"name": "find", "input_schema": {"type": "object"}}
    ]
    assert (len(log.all(RunStart)), log.messages[1].tool_choice) == (2, {"type": "any"})


@pytest.mark.parametrize(
    "limit", [{"message": "Reached max steps."}, {"type": "AgentMaxStepsError", "message": "Stop."}]
)
def test_smolagents_keeps_a_call_that_raised_and_takes_no_forced_answer(limit):
    empty = {"tool_calls": [], "observations": None}
    raised = {"model_output_message": {"tool_calls": [smol_call("a")]}, "error": {"message": "No"}}
    forced = {"error": limit, "action_output": "I gave up."}
    task = {"task": "Find it.", "task_images": None}
    first = [
        task,
        smol_step("a", step_number=1, **empty, **raised),
        smol_step("", **empty, **forced),
    ]
    log = Read([*first, task, smol_step("b", step_number=1, is_final_answer=True)])
    assert [(r.id, r.is_error) for r in results(log)] == [("a", True), ("b", False)]
    assert (log.producers.count("model"), outcomes(log)) == (2, ["capped", "finished"])


def test_smolagents_messages_tell_a_call_that_raised_by_its_error():
    error = "Error:\nError executing tool 'find' with arguments {'q': 'x'}: OSError: no"
    log = Read([smol_said("tool-response", error)] * 2)
    assert [(call.name, call.arguments) for call in calls(log)] == [("find", QUERY)] * 2


def test_smolagents_calls_that_are_no_literal_are_refused():
    problem = Read([smol_said("tool-call", "Calling tools:\n[<ToolCall at 0x1>]")]).problems[0]
    assert (problem.unread, "get_succinct_steps" in problem.text) == (True, True)


@pytest.mark.parametrize(
    ("code", "outcome"), [("SAFETY", "failed"), ("LlmCallsLimitExceededError", "capped")]
)
def test_adk_hands_off_within_a_run_and_reports_errors(code, outcome):
    piece = adk_turn(partial=True)[0]
    error = {"author": "b", "invocationId": "i", "actions": {}, "errorCode": code}
    log = Read({"events": [piece, *adk_turn("a", branch="a"), *adk_turn("b", branch="a.b"), error]})
    assert [message.agent for message in log.messages] == ["a", None, "b", None]
    assert (len(log.all(RunStart)), outcomes(log)) == (1, [outcome])


def test_adk_agents_within_a_call_or_side_by_side_are_runs_with_a_parent():
    call, result = adk_turn("root")
    log = Read([call, *adk_turn("a", branch="a"), result])
    assert [start.parent for start in log.all(RunStart)] == [None, Parent(run=0, turn=0)]
    one, other = adk_turn("a", branch="p.a"), adk_turn("b", branch="p.b")
    log = Read([call, result, one[0], other[0], one[1], other[1]])
    assert [(start.name, start.depth) for start in log.all(RunStart)[1:]] == [("a", 1), ("b", 1)]
    assert [message.run for message in log.messages] == [0, 0, 1, 1, 2, 2]


def test_a_logged_call_gives_its_settings_and_its_reply():
    call = gemini_turn()[0]
    request = {"contents": gemini_turn(), "tool_config": {"functionCallingConfig": {"mode": "ANY"}}}
    log = Read({"request": request, "response": {"candidates": [{"content": call}]}})
    assert (len(calls(log)), log.messages[-1].tool_choice) == (2, {"type": "any"})
    request = {"messages": converse_turn("a"), "toolConfig": {"toolChoice": {"any": {}}}}
    log = Read({"request": request, "response": {"output": {"message": converse_turn("b")[0]}}})
    assert (len(calls(log)), log.messages[-1].tool_choice) == (2, {"type": "any"})


def test_a_logged_call_has_only_its_own_tool_choice_and_its_error_is_a_failure():
    first, second = converse_turn("a"), converse_turn("b")
    forced = {"messages": [ASK], "toolConfig": {"toolChoice": {"any": {}}}}
    calls = [
        (forced, {"output": {"message": first[0]}}),
        ({"messages": [ASK, *first]}, {"output": {"message": second[0]}}),
        ({"messages": [ASK, *first, *second]}, {"error": {"code": "ThrottlingException"}}),
    ]
    log = Read(as_lines({"request": request, "response": response} for request, response in calls))
    assert [reply.tool_choice for reply in log.messages[1::2]] == [{"type": "any"}, None]
    assert [failure.error for failure in log.all(Failure)] == ["ThrottlingException"]


@pytest.mark.parametrize(
    "step",
    [
        [{"tool": "find", "tool_input": "x", "log": "Action: find"}, "[]"],
        [{"lc": 1, "id": ["AgentAction"], "kwargs": {"tool": "find", "tool_input": QUERY}}, []],
        {"action": {"tool": "find", "toolInput": QUERY}, "observation": "[]"},
    ],
)
def test_an_executors_steps_are_calls_and_its_limit_is_no_answer(step):
    stopped = "Agent stopped due to iteration limit or time limit."
    log = Read({"input": "Find it.", "output": stopped, "intermediate_steps": [step] * 7})
    assert (log.format, len(calls(log)), outcomes(log)) == ("langchain-steps", 7, ["capped"])
    assert agentloop.diagnose("log")[0].cause == "repeated_calls"


def test_an_executors_calls_that_were_made_together_are_one_turn():
    both = ai(tool_calls=[{"id": id, "name": "find", "args": QUERY} for id in "ab"])
    step = [{"tool": "find", "tool_input": QUERY, "message_log": [both]}, "[]"]
    unparsed = [{"tool": "_Exception", "tool_input": "Invalid", "log": "Hm."}, "Invalid"]
    log = Read({"output": "None found.", "intermediate_steps": [step, step, unparsed]})
    assert [len(calls_in(m)) for m in log.messages if m.producer == "model"] == [2, 0, 0]


def test_calls_that_a_state_keeps_beside_its_messages_are_not_passed_over():
    work = [{"tool": "find", "args": QUERY}] * 7
    log = Read({"messages": [HUMAN, {"type": "ai", "content": "None found."}], "work": work})
    assert [problem.unread for problem in log.problems] == [True]


@pytest.mark.parametrize(
    "step",
    [
        {"content": sdk_step("c")["content"], "finishReason": "tool-calls"},
        {
            "text": "",
            "toolCalls": [sdk("tool-call", "c", args=QUERY)],
            "toolResults": [sdk("tool-result", "c", result=[])],
        },
    ],
)
def test_steps_of_which_only_some_fields_were_kept_are_read(step):
    log = Read({"steps": [step] * 7})
    assert (log.format, len(calls(log)), len(log.all(RunStart))) == ("ai-sdk-steps", 7, 1)


def test_messages_saved_without_their_calls_get_no_verdict():
    turn = [{"type": "ai", "content": "Looking."}, {"type": "tool", "content": "[]"}]
    log = Read([HUMAN, *turn * 7, {"type": "ai", "content": "None found."}])
    assert [problem.unread for problem in log.problems] == [True]


@pytest.mark.parametrize("names", [["updates"], [[], "updates"], [["team:1"], "updates"]])
def test_streamed_tuples_that_open_with_names_are_read(names):
    messages = [each for id in "abc" for each in (ai(id), tool(id))]
    log = Read(as_lines([*names, {"node": {"messages": [each]}}] for each in messages))
    assert (len(calls(log)), len(log.all(RunStart)), log.problems) == (3, 1, [])

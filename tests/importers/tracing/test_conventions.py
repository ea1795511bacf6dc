"""One stuck agent, as each convention and each API tells it, and with its content withheld."""

import json

import pytest
from spans import QUERY, STUCK, TASK, TURNS, Trace, calls, history, read, stuck, user

from agentloop.errors import AgentloopError
from agentloop.trace.events import Setup

ARGUMENTS = json.dumps(QUERY)


def told(turn, opening, reply, result):
    return [opening, *(each(f"c{n}") for n in range(turn) for each in (reply, result))]


def chat_reply(id):
    function = {"name": "search", "arguments": ARGUMENTS}
    return {"role": "assistant", "tool_calls": [{"id": id, "function": function}]}


def chat_history(turn):
    def result(id):
        return {"role": "tool", "tool_call_id": id, "content": "[]"}

    return told(turn, {"role": "user", "content": TASK}, chat_reply, result)


def spread(name, value):
    """As attributes with dotted names."""
    if not isinstance(value, dict | list):
        return {name: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, inner in items for k, v in spread(f"{name}.{key}", inner).items()}


def openinference(turn):
    def wrapped(message):
        made = [{"tool_call": call} for call in message.get("tool_calls", [])]
        return {"message": message | {"tool_calls": made}}

    return {
        "openinference.span.kind": "LLM",
        **spread("llm.input_messages", list(map(wrapped, chat_history(turn)))),
        **spread("llm.output_messages", [wrapped(chat_reply(f"c{turn}"))]),
    }


def openllmetry(turn):
    def flat(message):
        made = [{"id": call["id"], **call["function"]} for call in message.get("tool_calls", [])]
        return message | {"tool_calls": made}

    return {
        "llm.request.type": "chat",
        **spread("gen_ai.prompt", list(map(flat, chat_history(turn)))),
        **spread("gen_ai.completion", [flat(chat_reply(f"c{turn}"))]),
    }


def openllmetry_without_calls_in_history(turn):
    attributes = openllmetry(turn).items()
    return {k: v for k, v in attributes if not ("prompt" in k and "tool_call" in k)}


def bodies(request, response):
    return {"openinference.span.kind": "LLM", "input.value": request, "output.value": response}


def chat_bodies(turn):
    choice = {"message": chat_reply(f"c{turn}"), "finish_reason": "tool_calls"}
    return bodies({"model": "m", "messages": chat_history(turn)}, {"choices": [choice]})


def anthropic_bodies(turn):
    def reply(id):
        call = {"type": "tool_use", "id": id, "name": "search", "input": QUERY}
        return {"role": "assistant", "content": [call]}

    def result(id):
        block = {"type": "tool_result", "tool_use_id": id, "content": "[]"}
        return {"role": "user", "content": [block]}

    messages = told(turn, {"role": "user", "content": TASK}, reply, result)
    return bodies({"messages": messages}, reply(f"c{turn}") | {"type": "message"})


def responses_bodies(turn, chained=False):
    def reply(id):
        return {"type": "function_call", "call_id": id, "name": "search", "arguments": ARGUMENTS}

    def result(id):
        return {"type": "function_call_output", "call_id": id, "output": "[]"}

    request = {"input": told(turn, {"role": "user", "content": TASK}, reply, result)}
    if chained and turn:
        request = {"input": request["input"][-1:], "previous_response_id": f"r{turn - 1}"}
    return bodies(request, {"id": f"r{turn}", "status": "completed", "output": [reply(f"c{turn}")]})


def converse_bodies(turn):
    def reply(id):
        call = {"toolUse": {"toolUseId": id, "name": "search", "input": QUERY}}
        return {"role": "assistant", "content": [call]}

    def result(id):
        block = {"toolResult": {"toolUseId": id, "content": [{"text": "[]"}]}}
        return {"role": "user", "content": [block]}

    messages = told(turn, {"role": "user", "content": [{"text": TASK}]}, reply, result)
    return bodies({"messages": messages}, {"output": {"message": reply(f"c{turn}")}})


def adk(turn):
    reply = {"role": "model", "parts": [{"function_call": {"name": "search", "args": QUERY}}]}
    response = {"function_response": {"name": "search", "response": {"result": "[]"}}}
    contents = [{"role": "user", "parts": [{"text": TASK}]}]
    contents += [reply, {"role": "user", "parts": [response]}] * turn
    return {
        "gcp.vertex.agent.llm_request": {"contents": contents},
        "gcp.vertex.agent.llm_response": {"content": reply, "finish_reason": "STOP"},
    }


def ai_sdk(turn):
    def call(id):
        return {"type": "tool-call", "toolCallId": id, "toolName": "search", "input": QUERY}

    def result(id):
        output = {"type": "json", "value": []}
        part = {"type": "tool-result", "toolCallId": id, "toolName": "search", "output": output}
        return {"role": "tool", "content": [part]}

    opening = {"role": "user", "content": TASK}
    messages = told(turn, opening, lambda id: {"role": "assistant", "content": [call(id)]}, result)
    return {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.prompt.messages": messages,
        "ai.response.toolCalls": [call(f"c{turn}")],
    }


def events(turn):
    asked = [(f"gen_ai.{message['role']}.message", message) for message in chat_history(turn)]
    return [*asked, ("gen_ai.choice", {"index": 0, "message": chat_reply(f"c{turn}")})]


def logfire(turn):
    listed = [{"event.name": name, **body} for name, body in events(turn)]
    return {"gen_ai.request.model": "m", "events": listed}


def trace_of(convention, keep=lambda attributes: attributes):
    trace = Trace()
    for turn in range(TURNS):
        trace.add("model", keep(convention(turn)))
    return trace


@pytest.mark.parametrize(
    "convention",
    [
        *(openinference, openllmetry, openllmetry_without_calls_in_history, adk, ai_sdk, logfire),
        *(chat_bodies, anthropic_bodies, responses_bodies, converse_bodies),
        pytest.param(lambda turn: responses_bodies(turn, chained=True), id="chained"),
    ],
)
def test_each_convention_gives_the_same_run(convention):
    found = trace_of(convention).read()

    assert (found.summary, found.problems) == (STUCK, [])
    assert found.calls == [("search", QUERY)] * TURNS
    assert [result.text for result in found.results] == ["[]"] * (TURNS - 1)


@pytest.mark.parametrize("as_logs", [False, True])
def test_messages_may_be_events_or_log_records(as_logs):
    trace, logs = Trace(), []
    for turn in range(TURNS):
        listed = [{"name": name, "attributes": body} for name, body in events(turn)]
        span = trace.chat(None, None, events=[] if as_logs else listed)
        ids = {"trace_id": span["trace_id"], "span_id": span["span_id"]}
        logs += [ids | {"event_name": name, "body": body} for name, body in events(turn)]

    assert read([*logs * as_logs, *trace.spans]).summary == STUCK


def test_settings_and_tokens_are_read():
    trace, schema = Trace(), {"type": "object"}
    more = {
        "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
        "gen_ai.tool.definitions": [{"type": "function", "name": "search", "parameters": schema}],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.output_tokens": "7",
    }
    trace.chat([user()], calls("c0"), more=more)

    found = trace.read()

    tools = [{"name": "search", "input_schema": schema}]
    assert found.of(Setup)[0].changed == {"model": "m", "system": "Be brief.", "tools": tools}
    counts = {"input_tokens": 40, "output_tokens": 7, "cache_read_input_tokens": 60}
    assert found.events[-1].usage == counts


@pytest.mark.parametrize(
    ("attributes", "setting"),
    [
        ({"gen_ai.operation.name": "chat"}, "CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"),
        (bodies("__REDACTED__", "__REDACTED__"), "OPENINFERENCE_HIDE_INPUTS"),
        ({"llm.request.type": "chat"}, "TRACELOOP_TRACE_CONTENT=true"),
        ({"ai.operationId": "ai.streamText.doStream"}, "recordInputs"),
        ({"gcp.vertex.agent.llm_request": "{}"}, "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS"),
        ({"langfuse.observation.type": "generation"}, "capture_input"),
        ({"langsmith.span.kind": "llm"}, "LANGSMITH_HIDE_INPUTS"),
        ({"gen_ai.tool.name": "search"}, "CAPTURE_MESSAGE_CONTENT"),
    ],
)
def test_spans_without_content_are_refused_with_the_setting(attributes, setting):
    with pytest.raises(AgentloopError, match=f"no verdict.*{setting}"):
        trace_of(lambda _: attributes).read()


def test_the_shape_of_messages_is_not_their_content():
    def bare(message):
        kept = ("type", "id", "name")
        parts = [{key: part[key] for key in kept if key in part} for part in message["parts"]]
        return message | {"parts": parts}

    trace = Trace()
    for turn in range(TURNS):
        more = {"model_request_parameters": {}}
        trace.chat(list(map(bare, history(turn))), bare(calls(f"c{turn}")), more=more)
        trace.tool(f"c{turn}", None, None)

    with pytest.raises(AgentloopError, match="include_content=True"):
        trace.read()


def test_values_that_were_cut_short_are_refused():
    def cut(attributes):
        return {key: json.dumps(value)[:30].strip('"') for key, value in attributes.items()}

    with pytest.raises(AgentloopError, match="OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"):
        trace_of(chat_bodies, cut).read()


@pytest.mark.parametrize(
    "reply", ["Reply(text=None, tool_calls=[Call(name='search')])", {"said": chat_reply("c")}]
)
def test_calls_that_cannot_be_read_are_not_taken_for_an_answer(reply):
    with pytest.raises(AgentloopError, match="no verdict"):
        trace_of(lambda _: bodies(TASK, reply)).read()


def test_spans_of_no_model_are_refused():
    with pytest.raises(AgentloopError, match="none of its 9 spans is of a model"):
        trace_of(lambda _: {"gen_ai.operation.name": "embeddings"}).read()


def test_a_trace_without_content_is_unread_beside_one_with_it():
    blind = trace_of(lambda _: {"gen_ai.operation.name": "chat"})

    found = read([*blind.spans, *stuck(name="cd" * 16).spans])

    assert found.summary == STUCK
    assert [problem.unread for problem in found.problems] == [True]


@pytest.mark.parametrize("convention", [openinference, openllmetry])
@pytest.mark.parametrize("kept", [slice(None, 14), slice(-14, None)], ids=["first", "last"])
def test_a_history_over_the_limit_of_attributes_is_rebuilt(convention, kept):
    trace = Trace()
    for turn in range(TURNS):
        attributes = list(convention(turn).items())
        dropped = len(attributes) - len(attributes[kept])
        trace.add("model", dict(attributes[kept]), dropped_attributes_count=dropped)
        trace.tool(f"c{turn}")

    found = trace.read()

    assert (found.summary, found.problems, len(found.results)) == (STUCK, [], TURNS)


def test_turns_lost_to_the_limit_of_attributes_leave_no_clean_verdict():
    trace = Trace()
    for turn in range(TURNS):
        attributes = list(openllmetry(turn).items())
        dropped = len(attributes[14:])
        trace.add("model", dict(attributes[:14]), dropped_attributes_count=dropped)

    (problem, *_) = trace.read().problems

    assert problem.unread
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in problem.text


def test_a_chain_of_requests_that_a_lost_reply_splits_leaves_no_clean_verdict():
    def chained(turn):
        lost = {"output.value": None} if turn == 3 else {}
        return responses_bodies(turn, chained=True) | lost

    found = trace_of(chained).read()

    assert [problem.unread for problem in found.problems] == [False, True]
    assert "split in pieces" in found.problems[1].text

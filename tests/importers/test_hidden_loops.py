"""Logs in which a loop could hide: shared ids, a reversed order, pieces, and extra layers."""

import json
import time
from itertools import chain
from pathlib import Path

import pytest
from foreign_logs import ASK, Read, as_lines, claude_line
from spans import TURNS, Trace, calls, stuck, user

from agentloop.batch import sweep
from agentloop.diagnosis.settings import Settings
from agentloop.importers.sources import find_sources

ONE_ID = "id-0123456789abcdefxyz"
STEP = {"type": "step-start"}


class Agent:
    """It makes one call a turn. `id` is that of every call, if they share one."""

    def __init__(self, *, is_stuck, id=None):
        queries = ["refunds" if is_stuck else f"page {word}" for word in "abcdefgh"]
        self.turns = [
            (id or f"call_{n}x0123456789abcdef", {"q": query}, "[]" if is_stuck else f"On {query}")
            for n, query in enumerate(queries)
        ]

    def each(self, turn):
        return [entry for n, told in enumerate(self.turns) for entry in turn(n, *told)]


def result_of(lines):
    Path("log").write_bytes(as_lines(lines))
    (result,) = sweep(find_sources(["log"]), Settings())
    return result


def summary(lines):
    result = result_of(lines)
    assert result.error is None
    return [(verdict.turns, verdict.calls, verdict.runaway) for verdict in result.verdicts]


def at(second):
    return f"2026-03-01T00:00:{second:02}Z"


def chat(n, id, arguments, text):
    call = {"id": id, "function": {"name": "find", "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": text},
    ]


def items(n, id, arguments, text, key="call_id", kind="function_call_output"):
    return [
        {"type": "function_call", key: id, "name": "find", "arguments": json.dumps(arguments)},
        {"type": kind, key: id, "output": {"type": "text", "text": text}},
    ]


def converse(n, id, arguments, text):
    call = {"toolUseId": id, "name": "find", "input": arguments}
    result = {"toolUseId": id, "content": [{"text": text}]}
    return [
        {"role": "assistant", "content": [{"toolUse": call}]},
        {"role": "user", "content": [{"toolResult": result}]},
    ]


def langchain(n, id, arguments, text):
    listed = [{"id": id, "name": "find", "args": arguments}]
    return [
        {"type": "ai", "id": ONE_ID, "content": "", "tool_calls": listed},
        {"type": "tool", "id": f"{n}-{ONE_ID}", "content": text, "tool_call_id": id},
    ]


def claude(n, id, arguments, text):
    call = {"type": "tool_use", "id": id, "name": "find", "input": arguments}
    result = {"type": "tool_result", "tool_use_id": id, "content": text}
    return [
        claude_line("assistant", [call], f"m{n}", uuid=ONE_ID),
        claude_line("user", [result], uuid=ONE_ID),
    ]


def gemini_cli(n, id, arguments, text):
    draft = {"id": ONE_ID, "type": "gemini", "timestamp": at(n), "content": "", "model": "m"}
    call = {"id": id, "name": "find", "args": arguments, "result": text}
    return [draft, {**draft, "toolCalls": [call]}]


def openhands(n, id, arguments, text):
    shared = {"id": ONE_ID, "source": "agent", "tool_name": "find", "tool_call_id": id}
    return [
        {**shared, "kind": "ActionEvent", "timestamp": at(2 * n), "action": arguments},
        {
            **shared,
            "kind": "ObservationEvent",
            "timestamp": at(2 * n + 1),
            "observation": {"content": text},
        },
    ]


def smolagents(n, id, arguments, text, *, is_timed=True):
    call = {"id": id, "function": {"name": "find", "arguments": arguments}}
    step = {"step_number": n + 1, "tool_calls": [call], "observations": text, "model_output": None}
    return [step | ({"timing": {"start_time": 1000 + n}} if is_timed else {})]


def step(n, id, arguments, text):
    call = {"toolCallId": id, "toolName": "find", "input": arguments}
    content = [{"type": "tool-call", **call}, {"type": "tool-result", **call, "output": text}]
    response = {"id": ONE_ID, "timestamp": at(0)}
    usage = {"inputTokens": 10 + n}
    return [
        [{"content": content, "finishReason": "tool-calls", "usage": usage, "response": response}]
    ]


def part(n, id, arguments, text, **changes):
    whole = {"type": "tool-find", "toolCallId": id, "state": "output-available"}
    whole |= {"input": arguments, "output": text, **changes}
    return [{key: value for key, value in whole.items() if value is not None}]


def invocation(n, id, arguments, text):
    return [{"toolCallId": id, "toolName": "find", "args": arguments, "result": text}]


def message(parts, **fields):
    return {"id": "", "role": "assistant", "parts": parts, **fields}


def windows(messages):
    """Each request holds the prompt and the last two turns."""
    ends = range(0, len(messages), 2)
    return [([ASK, *messages[:end][-4:]], messages[end]) for end in ends]


def chat_windows(agent):
    return [
        {"request": {"messages": sent}, "response": {"choices": [{"message": reply}]}}
        for sent, reply in windows(agent.each(chat))
    ]


def converse_windows(agent):
    messages = agent.each(converse)
    return [{"messages": [ASK, *messages[:end][-4:]]} for end in range(2, len(messages) + 1, 2)]


def updates_and_values(agent):
    messages = [{"type": "human", "content": "Find it."}, *agent.each(langchain)]
    lines = [["values", {"messages": messages[:1]}]]
    for end in range(1, len(messages)):
        lines.append(["updates", {"node": {"messages": [messages[end]]}}])
        lines.append(["values", {"messages": messages[: end + 1]}])
    return lines


def history(agent):
    """Newest first, and each snapshot has what its task went on to write."""
    messages = [{"type": "human", "content": "Find it."}, *agent.each(langchain)]
    messages = [one | {"id": f"{n}-{ONE_ID}"} for n, one in enumerate(messages)]
    return [
        [
            {"messages": messages[:end]},
            {"thread_id": "t", "result": {"messages": messages[end:][:1]}},
        ]
        for end in range(len(messages), 0, -1)
    ]


def named_in_part(agent):
    lines = updates_and_values(agent)
    return [{"thread_id": "t", **one} if mode == "values" else {mode: one} for mode, one in lines]


def retold(n, id, arguments, text):
    calls = [{"id": id, "function": {"name": "find", "arguments": arguments}}]
    return [
        {"role": "assistant", "content": f"Calling tools:\n{calls}"},
        {"role": "tool-response", "content": f"Call id: {id}\nObservation:\n{text}"},
    ]


def collected(agent, *, has_models):
    """What `collect_runs` keeps of a graph: each step as a trace, and last the graph's own run."""

    def run(id, kind, second, task, **fields):
        times = {"start_time": 1000 + second, "end_time": 1000.5 + second}
        extra = {"metadata": {"langgraph_checkpoint_ns": task}}
        return {"id": id, "trace_id": id, "run_type": kind, "extra": extra, **times, **fields}

    def turn(n, id, arguments, text):
        reply = langchain(n, id, arguments, text)[0]
        model = run(f"m{n}", "llm", 2 * n + 1, "", trace_id=f"a{n}", outputs={"output": reply})
        said = {"child_runs": [model]} if has_models else {"outputs": {"output": reply}}
        done = {"name": "find", "inputs": arguments, "outputs": {"output": text}}
        return [
            run(f"a{n}", "chain", 2 * n + 1, f"agent:{n}", **said),
            run(f"t{n}", "tool", 2 * n + 2, f"tools:{n}", **done),
        ]

    return [*agent.each(turn), run("graph", "chain", 0, "", end_time=2000)]


def opencode(n, id, arguments, text):
    state = {"status": "completed", "input": arguments, "output": text}
    return [{"type": "tool", "callID": id, "tool": "find", "state": state}]


def blocks(*turn):
    return [line["message"]["content"][0] for line in claude(*turn)]


def shuffled(steps):
    return [*steps[1::2], *steps[::2]]


WAYS = {
    "updates with one id": lambda a: [{"node": {"messages": [one]}} for one in a.each(langchain)],
    "updates and values with one id": updates_and_values,
    "a history with each task's result": history,
    "a stream that names its thread in part": named_in_part,
    "replies and results so far": lambda a: [a.each(converse)[:end] for end in range(2, 17, 2)],
    "smolagents, with calls as the assistant's": lambda a: a.each(retold),
    "a graph's steps as traces": lambda a: collected(a, has_models=True),
    "a graph's steps with no model's run": lambda a: collected(a, has_models=False),
    "steps with one id": lambda a: a.each(step),
    "messages of the interface with one id": lambda a: a.each(lambda *t: [message(part(*t))]),
    "Claude Code with one id": lambda a: a.each(claude),
    "Gemini CLI with one id": lambda a: a.each(gemini_cli),
    "OpenHands with one id": lambda a: a.each(openhands),
    "chat, newest first": lambda a: [ASK, *a.each(chat)][::-1],
    "items, newest first": lambda a: [{"data": [ASK, *a.each(items)][::-1]}],
    "Converse, newest first": lambda a: [ASK, *a.each(converse)][::-1],
    "OpenHands, newest first": lambda a: [{"items": a.each(openhands)[::-1]}],
    "smolagents, newest first": lambda a: a.each(lambda *t: smolagents(*t, is_timed=False))[::-1],
    "smolagents, in any order": lambda a: shuffled(a.each(smolagents)),
    "smolagents, with the last step twice": lambda a: a.each(smolagents) + a.each(smolagents)[-1:],
    "messages of the interface, newest first": lambda a: a.each(
        lambda n, *t: [message(part(n, *t), id=f"m{n}", createdAt=at(n))]
    )[::-1],
    "one reply with the results in between": lambda a: [
        {"role": "assistant", "content": a.each(blocks)}
    ],
    "a result and a reply at a time": lambda a: [
        [ASK, *a.each(converse)][start : start + 2] for start in range(0, 16, 2)
    ],
    "requests with a sliding window": chat_windows,
    "a list for each step": lambda a: [{"steps": a.each(lambda *t: [{"messages": chat(*t)}])}],
    "items of the SDK for JavaScript": lambda a: a.each(
        lambda *t: items(*t, key="callId", kind="function_call_result")
    ),
    "parts with no state": lambda a: [message(a.each(lambda *t: part(*t, state=None)))],
    "parts with no id": lambda a: [message(a.each(lambda *t: part(*t, toolCallId=None)))],
    "parts after their drafts": lambda a: [
        message(a.each(lambda *t: part(*t, state="input-available", output=None) + part(*t)))
    ],
    "calls that hold their results": lambda a: [
        message(a.each(lambda *t: [{"type": "tool-call", **invocation(*t)[0]}]))
    ],
    "calls and results with no marks": lambda a: [
        message(a.each(lambda *t: step(*t)[0][0]["content"]))
    ],
    "invocations of version 3": lambda a: [
        {"role": "assistant", "content": "", "toolInvocations": a.each(invocation)}
    ],
}


@pytest.mark.parametrize("id", [None, ONE_ID])
@pytest.mark.parametrize("is_stuck", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_every_turn_is_read_once_and_in_order(way, is_stuck, id):
    assert summary(WAYS[way](Agent(is_stuck=is_stuck, id=id))) == [(8, 8, is_stuck)]


@pytest.mark.parametrize("is_stuck", [True, False])
def test_messages_with_no_ids_are_joined_by_their_calls(is_stuck):
    assert summary(converse_windows(Agent(is_stuck=is_stuck))) == [(8, 8, is_stuck)]


def test_runs_that_end_alike_under_counted_ids_stay_apart():
    last = converse(0, "functions.submit_answer:8", {}, "Taken.")
    runs = [[ASK, *Agent(is_stuck=is_stuck).each(converse), *last] for is_stuck in (False, True)]
    assert [calls for _, calls, _ in summary(runs)] == [9, 9]


def test_a_history_that_was_trimmed_within_a_turn_is_not_turned_round():
    messages = [*Agent(is_stuck=False).each(chat)[1:], ASK]
    assert result_of(messages).verdicts[0].calls == 7


def test_a_reply_timed_by_a_slower_clock_still_follows_its_prompt():
    reply = {"role": "assistant", "content": "Done.", "timestamp": at(1)}
    assert Read([ASK | {"timestamp": at(2)}, reply]).producers == ["user", "model"]


def test_a_call_that_is_asked_again_opens_a_turn_whatever_the_log_says():
    agent = Agent(is_stuck=True)
    lines = agent.each(claude)
    for line in lines:
        line["message"]["id"] = ONE_ID
    assert summary(lines) == [(8, 8, True)]
    printed = [{"type": "tool_use", "sessionID": "s", "part": one} for one in agent.each(opencode)]
    assert summary(printed) == [(8, 8, True)]
    assert summary([message([STEP, *agent.each(part)])]) == [(8, 8, True)]


def test_invocations_beside_parts_of_text_are_read():
    text = [{"type": "text", "text": "Done."}]
    lines = [message(text, toolInvocations=Agent(is_stuck=False).each(invocation))]
    assert summary(lines) == [(9, 8, False)]


def test_calls_in_a_programs_own_parts_get_no_verdict():
    def own(*turn):
        return [STEP, {"type": "text", "text": "Hm."}, {"type": "data-x", "data": part(*turn)[0]}]

    result = result_of([message(Agent(is_stuck=False).each(own))])
    assert not result.verdicts
    assert "beside its messages" in result.error


@pytest.mark.parametrize(
    "lines",
    [
        converse_windows(Agent(is_stuck=True, id="call_0")),
        [
            {"id": f"r{n}", "object": "response", "output": [call]}
            for n, call in enumerate(Agent(is_stuck=True).each(items)[::2])
        ],
    ],
)
def test_pieces_of_a_loop_that_cannot_be_joined_are_named(lines):
    assert "may be the turns of one loop" in result_of(lines).error


def backwards(n, *turn):
    info = {"role": "assistant", "time": {"created": 2000 - n}}
    return [{"info": info, "parts": opencode(n, *turn)}]


STUCK = Agent(is_stuck=True)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([ASK, *STUCK.each(items)[::2]], "turns cannot be told apart"),
        (STUCK.each(backwards), "newest first"),
    ],
)
def test_a_shape_that_could_hide_a_loop_is_named(lines, cause):
    result = result_of(lines)
    assert all(verdict.runaway for verdict in result.verdicts)
    assert cause in result.error


def test_a_longer_list_beside_the_messages_is_read_too():
    lines = [{"history": [ASK, *STUCK.each(chat)[:2]], "new": STUCK.each(chat)}]
    assert summary(lines)[-1] == (8, 8, True)


def test_one_call_made_many_times_at_once_and_answered_is_one_turn():
    pairs = STUCK.each(items)
    assert summary([ASK, *pairs[::2], *pairs[1::2]]) == [(1, 8, False)]


def test_trials_that_make_one_call_each_are_not_taken_for_pieces():
    trials = Agent(is_stuck=True).each(lambda *turn: [{"messages": [ASK, *chat(*turn)]}])
    assert summary(trials) == [(1, 1, False)] * 8


@pytest.mark.parametrize(
    "entry",
    [
        {"Role": "assistant", "Content": "Hello."},
        {"content": [{"id": "toolu_0123456789abcdefgh", "name": "find", "input": {"q": "x"}}]},
        {"speaker": "function_call", "value": "find"},
        {"type": "part.updated", "properties": {"part": {"callID": "c", "tool": "find"}}},
    ],
)
def test_turns_under_other_names_are_not_skipped_as_a_stray_file(entry):
    assert "it may be a log" in result_of([entry] * 3).error


def tools_alone():
    trace = Trace()
    for _ in range(TURNS):
        trace.tool()
    return trace


def test_spans_that_share_an_id_but_not_their_time_are_several():
    spans = [span | {"span_id": "0f" * 8} for span in tools_alone().spans[1:]]
    assert summary(spans * 2) == [(TURNS, TURNS, True)]


def listed(wrap):
    return lambda attributes: [{"key": key, "value": wrap(attributes[key])} for key in attributes]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda attributes: {"custom": attributes},
        lambda attributes: {key: {"stringValue": attributes[key]} for key in attributes},
        lambda attributes: {key: {"type": "s", "value": attributes[key]} for key in attributes},
        lambda attributes: list(attributes.items()),
        listed(lambda value: {"String": value}),
        listed(lambda value: {"Value": {"StringValue": value}}),
        listed(lambda value: {"value": {"case": "stringValue", "value": value}}),
    ],
)
def test_attributes_in_layers_of_a_programs_own_are_refused(wrap):
    spans = [span | {"attributes": wrap(span["attributes"])} for span in stuck().spans]
    result = result_of(spans)
    assert (result.verdicts, bool(result.error)) == ((), True)


@pytest.mark.parametrize(("first", "cause"), [(0, "under other names"), (3, "later spans hold")])
def test_spans_that_hold_calls_in_no_convention_are_named(first, cause):
    spans = stuck().spans
    for span in spans[first:]:
        span["attributes"] = {key.replace(".", "_"): v for key, v in span["attributes"].items()}
    result = result_of(spans)
    assert not result.verdicts
    assert cause in result.error


@pytest.mark.parametrize(("growth", "runs"), [(30, [(8, 8, True)]), (0, [(1, 1, False)] * 8)])
def test_requests_that_show_only_the_prompt_are_one_run_if_their_tokens_grow(growth, runs):
    traces = [Trace(f"{turn + 1:032}") for turn in range(8)]
    spans = [
        trace.chat(
            [user()],
            calls(f"c{turn}"),
            more={"gen_ai.usage.input_tokens": 50 + growth * turn},
            parent=None,
        )
        for turn, trace in enumerate(traces)
    ]
    assert summary(spans) == runs


def test_spans_side_by_side_at_the_top_of_one_trace_are_one_agent():
    trace = Trace()
    for turn in range(TURNS):
        trace.chat([user()], calls(f"c{turn}"), parent=None)
        trace.tool(f"c{turn}", parent=None)
    assert summary(trace.spans[1:]) == [(TURNS, TURNS, True)]


@pytest.mark.parametrize(
    "output",
    [
        {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}},
        [{"toolUse": {"toolUseId": "c", "name": "find", "input": {}}}],
        [{"functionCall": {"name": "find", "args": {}}}],
    ],
)
def test_a_span_may_give_calls_with_no_message_around_them(output):
    trace = Trace()
    trace.add("llm", {"openinference.span.kind": "LLM", "input": [ASK], "output": output})
    assert summary(trace.spans) == [(1, 1, False)]


def test_joining_a_sliding_window_takes_linear_time():
    def seconds(length):
        turns = [chat(n, f"call_{n}x0123456789abcdef", {"q": n}, "[]") for n in range(length)]
        windows = ([ASK, *chain(*turns[max(end - 3, 0) : end])] for end in range(length + 1))
        content, start = as_lines(windows), time.process_time()
        assert len(Read(content).messages) == 1 + 2 * length
        return time.process_time() - start

    assert seconds(2400) < 24 * seconds(300)

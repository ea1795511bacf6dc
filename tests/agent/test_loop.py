from pathlib import Path

import pytest
from loopback import calls, error
from recorded import lines_in

from agentloop.agent import loop
from agentloop.agent.clients import connect
from agentloop.agent.config import Agent
from agentloop.agent.messages import LoopRun
from agentloop.agent.run import carry_out
from agentloop.agent.scripted.server import say
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.settings import Settings
from agentloop.errors import AgentloopError
from agentloop.importers.load import open_log
from agentloop.importers.sources import find_sources
from agentloop.trace.index import index_runs

ADD = ("calculator", {"operation": "add", "a": 1, "b": 2})
NO_FORCING = error(
    400,
    "invalid_request_error",
    'tool_choice: type "tool" and "any" are not supported for this model.',
)


def turn(*content, stop_reason):
    reply = say(stop_reason=stop_reason)
    reply.content, reply.stop_reason = list(content), stop_reason
    return reply


def run_in(path):
    with open_log(next(find_sources([str(path)]))) as log:
        return index_runs(log.events)[0]


def choices(requests):
    return [request["tool_choice"]["type"] for request in requests]


def test_the_loop_can_be_read_in_one_sitting():
    assert len(Path(loop.__file__).read_text().splitlines()) < 100


def test_a_chain_takes_a_turn_a_step(play):
    result, requests = play(prompt="What's 847 times 39, minus 12?")
    assert (result.outcome, result.text) == ("finished", "The answer is 33021.")
    assert choices(requests) == ["any", "auto", "auto"]
    assert result.messages == [
        *requests[-1]["messages"],
        {"role": "assistant", "content": result.content},
    ]


def test_every_request_can_be_rebuilt_from_the_trace(play):
    result, requests = play(NO_FORCING, calls(ADD, ADD), "Done.", system="Be brief.")
    run = run_in(result.path)
    assert [run.context(place).sent() for place in run.request_places] == requests


def test_the_turn_goes_back_unchanged_and_then_one_result_per_call(play):
    reply = say("Three things.", [ADD, ("nonesuch", {}), ADD])
    reply.content[:0] = [
        {"type": "thinking", "thinking": "", "signature": "c2ln"},
        {"type": "of_next_year", "data": [1, None]},
        {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "q"}},
    ]
    _, requests = play(reply, "Done.")
    _, sent_back, answer = requests[1]["messages"]
    assert sent_back == {"role": "assistant", "content": reply.content}
    assert [block["tool_use_id"] for block in answer["content"]] == [
        block["id"] for block in reply.content[-3:]
    ]
    assert [block.get("is_error") for block in answer["content"]] == [None, True, None]


@pytest.mark.parametrize(
    ("stop_reason", "with_call", "outcome", "asks_again", "runs"),
    [
        ("tool_use", True, "finished", True, True),
        ("tool_use", False, "finished", False, False),
        ("end_turn", True, "finished", True, True),
        ("end_turn", False, "finished", False, False),
        ("stop_sequence", False, "finished", False, False),
        ("max_tokens", True, "finished", True, False),
        ("max_tokens", False, "failed", False, False),
        ("model_context_window_exceeded", True, "finished", True, False),
        ("model_context_window_exceeded", False, "failed", False, False),
        ("refusal", True, "failed", False, False),
        ("schema_enforcement_failed", True, "failed", False, False),
        ("of_next_year", True, "failed", False, False),
        (None, True, "failed", False, False),
    ],
)
def test_stop_reasons(play, stop_reason, with_call, outcome, asks_again, runs):
    reply = turn(*say("Well.", [ADD] * with_call).content, stop_reason=stop_reason)
    result, requests = play(reply, "Done.")
    assert (result.outcome, len(requests)) == (outcome, 1 + asks_again)
    assert len(lines_in(result.path, "tool_start")) == runs


def test_an_empty_answer_is_an_answer(play):
    result, _ = play(turn(stop_reason="end_turn"))
    assert (result.outcome, result.content) == ("finished", [])


def test_a_refusal_keeps_its_details(play):
    reply = turn(stop_reason="refusal")
    reply.reply = {"stop_details": {"type": "refusal", "category": "cyber"}}
    result, _ = play(reply)
    assert lines_in(result.path, "message")[1]["reply"]["stop_details"]["category"] == "cyber"


@pytest.mark.parametrize("stop_reason", ["pause_turn", "compaction"])
def test_a_paused_turn_is_sent_back_and_counts_against_the_cap(play, stop_reason):
    reply = say("Searching.", stop_reason=stop_reason)
    result, requests = play(reply, max_steps=3)
    assert (result.outcome, len(requests)) == ("capped", 3)
    assert requests[1]["messages"][-1] == {"role": "assistant", "content": reply.content}


def test_the_loop_can_go_on_from_an_earlier_run_with_limits_counted_afresh(play):
    earlier, _ = play(prompt="6 times 7, plus 1", tool_choice="always", max_steps=5)
    run = run_in(earlier.path)
    place = run.turn_places[2]
    loop_run = LoopRun(Recorder(None, "", Limits(max_steps=1), Settings()))
    loop_run.resume(list(run)[: run.request_places[2]], run.context(place))
    carry_out(connect("scripted", None), Agent().with_tools(None), loop_run)
    resumed = run_in(loop_run.recorder.path)
    assert (resumed.outcome, resumed.end.work["text"]) == ("finished", "The answer is 43.")
    assert resumed.context(resumed.turn_places[2]).seen()["messages"] == earlier.messages[:5]


def test_always_forcing_cannot_stop_and_the_cap_keeps_the_work(play):
    result, requests = play(prompt="6 times 7", tool_choice="always", max_steps=6)
    assert choices(requests) == ["any"] * 6
    assert (result.outcome, result.reason) == ("capped", "max_steps")
    assert result.verdict.rule == "forced-tool-choice"
    assert lines_in(result.path, "end")[0]["work"]["results"] == result.messages[-1]["content"]


def test_own_tools_are_not_forced_and_no_tools_are_not_offered(play):
    def ping() -> str:
        """Ping."""

    assert choices(play("Hi.", tools=[ping])[1]) == ["auto"]
    assert {"tools", "tool_choice"}.isdisjoint(play("Hi.", tools=[], tool_choice="first")[1][0])


def test_first_falls_back_to_auto_and_both_attempts_are_recorded(play):
    result, requests = play(NO_FORCING, "Done.")
    assert (result.outcome, choices(requests)) == ("finished", ["any", "auto"])
    kinds = [line["type"] for line in lines_in(result.path)]
    assert kinds[4:] == ["request", "failure", "note", "setup", "request", "message", "end"]


@pytest.mark.parametrize(("mode", "attempts"), [("always", 1), ("first", 2)])
def test_a_refusal_to_force_is_not_argued_with(play, mode, attempts):
    result, requests = play(NO_FORCING, tool_choice=mode)
    assert (result.outcome, len(requests)) == ("failed", attempts)


@pytest.mark.parametrize("status", ["finished", "gave_up"])
def test_a_valid_finish_call_ends_the_run_and_an_invalid_one_does_not(play, status):
    payload = {"status": status, "answer": "3"}
    steps = calls(("done", {"status": "maybe"})), calls(ADD, ("done", payload))
    result, requests = play(*steps, finish_tool="done", tool_choice="always")
    assert (result.outcome, result.payload, len(requests)) == ("finished", payload, 2)
    assert len(result.messages[-1]["content"]) == 2
    assert not result.verdict.runaway


def test_the_plain_exit_still_works_beside_a_finish_tool(play):
    result, _ = play("Done.", finish_tool="done")
    assert (result.outcome, result.payload) == ("finished", None)


def test_the_guard_warns_in_a_block_of_its_own_and_then_stops(play):
    result, requests = play(calls(ADD), guard=True)
    assert (result.outcome, result.verdict.runaway) == ("stopped", True)
    assert result.verdict.guard.turn == len(requests) - 1
    answers = [[b["type"] for b in m["content"]] for m in requests[-1]["messages"][2::2]]
    assert answers[0] == ["tool_result"]
    assert answers[-1] == ["tool_result", "text"]
    assert result.verdict.rule in lines_in(result.path, "end")[0]["detail"]


def test_a_model_that_heeds_the_guard_finishes(play):
    def heedful(request):
        warned = len(request["messages"][-1]["content"]) > 1
        return "It is 3." if warned else say(calls=[ADD])

    assert play(heedful, guard=True)[0].outcome == "finished"


def test_without_the_guard_nothing_is_added(play):
    result, _ = play(calls(ADD), max_steps=8)
    assert result.outcome == "capped"
    assert {len(message["content"]) for message in result.messages} == {1}


@pytest.mark.parametrize(
    ("step", "rule"),
    [
        (calls(("calculator", '{"operation": "ad'), stop_reason="max_tokens"), "truncated-call"),
        (calls(("calculator", "{operation: add}")), "invalid-json"),
        (calls(("calculator", {"a": 1})), "schema-violation"),
        (calls(("abacus", {})), "unknown-tool"),
    ],
)
def test_the_loops_own_error_results_lead_to_the_right_rule(play, step, rule):
    result, _ = play(step, max_steps=8, tool_choice="auto")
    assert result.verdict.rule == rule


@pytest.mark.parametrize("tools", [print, "tools.py"])
def test_tools_must_come_in_a_list(play, tools):
    with pytest.raises(AgentloopError, match="list of functions"):
        play("Done.", tools=tools)

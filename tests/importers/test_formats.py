import json
import sys
from copy import deepcopy
from pathlib import Path

import pytest
from foreign_logs import (
    ASK,
    FUNCTION_CALL,
    LOGS,
    TOOL_RESULT,
    TOOL_USE,
    Read,
    answering,
    calling,
    claude_line,
    codex_line,
)

from agentloop.trace.blocks import Result, calls_in, results_in
from agentloop.trace.events import End, Failure, Note, RunStart, Setup

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile


def results(log):
    return [result for message in log.messages for result in results_in(message.content)]


def calls(log):
    return [call for message in log.messages for call in calls_in(message)]


def ending(log):
    return [(end.outcome, end.reason) for end in log.all(End)]


@pytest.mark.parametrize("format", LOGS)
def test_every_format_gives_the_same_call_and_result(format):
    log = Read(LOGS[format])
    (call,), (result,) = calls(log), results(log)
    assert (log.format, log.all(RunStart)[0].origin, log.problems) == (format, format, [])
    assert (call.name, call.arguments) == ("bash", {"command": "ls"})
    assert result == Result(call.id, "a.txt", False)


def test_claude_code_joins_a_reply_across_its_results():
    log = Read(
        [
            claude_line("assistant", [TOOL_USE], "m1"),
            claude_line("user", [TOOL_RESULT]),
            claude_line("assistant", [{**TOOL_USE, "id": "c2", "input": {}}], "m1"),
            claude_line("user", [{**TOOL_RESULT, "tool_use_id": "c2"}]),
            claude_line("user", "Stop hook feedback", isMeta=True),
        ]
    )
    assert log.producers == ["model", "tool", "tool", "loop"]
    assert [call.id for call in calls(log)] == [result.id for result in results(log)]


def test_claude_code_sub_agents_follow_the_main_run():
    def side(uuid, parent):
        return claude_line("user", uuid, uuid=uuid, parentUuid=parent, isSidechain=True)

    main = LOGS["claude-code"]
    log = Read([side("a", None), side("b", None), *main, side("a2", "a"), main[1]])
    assert [run.name for run in log.all(RunStart)] == ["s", "a", "b"]
    assert [message.run for message in log.messages] == [0, 0, 0, 1, 1, 2]


def test_claude_code_api_errors_are_failures_and_no_turns():
    retry = {"type": "system", "subtype": "api_error", "error": {"status": 529}, "retryInMs": 500}
    gave_up = claude_line("assistant", "API Error: 529", isApiErrorMessage=True)
    log = Read([*LOGS["claude-code"], retry, gave_up])
    assert [(one.status, one.wait, one.message) for one in log.all(Failure)] == [
        (529, 0.5, ""),
        (None, None, "API Error: 529"),
    ]
    assert log.producers.count("model") == 1


def test_stream_json_holds_a_run_a_session_and_its_result_need_not_be_last():
    def session(id, subtype):
        init, *messages = LOGS["claude-code-stream"]
        result = {"type": "result", "subtype": subtype}
        return [{**init, "session_id": id}, *messages, result, {"type": "system"}]

    log = Read(session("a", "error_max_turns") + session("b", "success"))
    assert ending(log) == [("capped", "error_max_turns"), ("finished", "success")]
    assert type(log.events[-1]) is End


def test_stream_json_tells_an_interruption_from_a_failure():
    end = {
        "type": "result",
        "subtype": "error_during_execution",
        "terminal_reason": "aborted_tools",
    }
    assert ending(Read([*LOGS["claude-code-stream"], end]))[0][0] == "interrupted"


def test_codex_may_log_an_error_only_as_the_turn_completes():
    done = codex_line("event_msg", type="task_complete", error={"message": "Quota spent"})
    log = Read([*LOGS["codex"], done])
    assert (ending(log), log.all(Failure)[0].message) == ([("failed", "error")], "Quota spent")


@pytest.mark.parametrize("count_comes_first", [True, False])
def test_codex_counts_a_reply_once(count_comes_first):
    tokens = {"input_tokens": 10, "cached_input_tokens": 4, "output_tokens": 1}
    info = {"total_token_usage": tokens, "last_token_usage": tokens}
    count = codex_line("event_msg", type="token_count", info=info)
    meta, ask, call, _ = LOGS["codex"]
    output = json.dumps({"output": "no", "metadata": {"exit_code": 2}})
    log = Read(
        [
            meta,
            codex_line("response_item", role="user", content="<environment_context>"),
            ask,
            codex_line("event_msg", type="user_message", message=ASK["content"]),
            *([count, call] if count_comes_first else [call, count]),
            codex_line("response_item", type="function_call_output", call_id="c1", output=output),
            count,
            codex_line("response_item", role="assistant", content="Done."),
            codex_line("event_msg", type="task_complete"),
        ]
    )
    assert log.producers == ["loop", "user", "model", "tool", "model"]
    assert (log.messages[2].usage["input_tokens"], log.messages[4].usage) == (6, None)
    assert results(log)[0].is_error
    assert ending(log) == [("finished", "task_complete")]


def test_codex_has_no_end_while_a_later_turn_is_open():
    done = codex_line("event_msg", type="task_complete")
    assert not ending(Read([*LOGS["codex"], done, codex_line("response_item", **FUNCTION_CALL)]))


def test_atif_results_in_a_later_step():
    log = deepcopy(LOGS["atif"])
    step = log["steps"][1]
    del step["observation"]
    step["extra"] = {"stop_reason": "length"}
    late = {"source": "agent", "message": "no", "observation": {"results": [{"content": "no"}]}}
    log["steps"] += [
        {**late, "extra": {"tool_call_id": "c1", "isError": True}},
        {"source": "agent", "message": "", "extra": {"stop_reason": "error"}},
    ]
    log = Read({**log, "continued_trajectory_ref": "next.json"})
    assert log.producers == ["user", "model", "tool"]
    assert (log.messages[1].stop_reason, results(log)) == ("max_tokens", [Result("c1", "no", True)])
    assert len(log.all(Failure)) == 1
    assert "next.json" in log.all(Note)[0].text


def test_atif_gives_one_screen_to_each_call_and_a_complaint_to_none():
    batch = [{"tool_call_id": id, "function_name": "keys", "arguments": {}} for id in "ab"]
    step = {"source": "agent", "observation": {"results": [{"content": "$"}]}}
    log = Read({**LOGS["atif"], "steps": [{**step, "tool_calls": batch}, step]})
    assert log.producers == ["model", "tool", "tool", "model", "loop"]
    assert [result.id for result in results(log)] == ["a", "b"]


def test_atif_keeps_what_a_late_result_says_beside_it():
    result = {"source_call_id": "c1", "content": "no", "extra": {"tool_result_is_error": True}}
    step = {"source": "agent", "message": "It failed.", "observation": {"results": [result]}}
    log = Read({**LOGS["atif"], "steps": [step]})
    assert (results(log), log.all(Note)[0].data) == ([Result("c1", "no", True)], "It failed.")


def test_atif_reports_a_source_that_it_does_not_know():
    steps = [{"source": source, "message": "Hi"} for source in ("Agent", "critic")]
    log = Read({**LOGS["atif"], "steps": steps})
    assert log.producers == ["model", "user"]
    assert [problem.text.split()[2] for problem in log.problems] == ["'critic'"]


def test_inspect_logs_the_servers_tools_as_calls_and_they_are_none():
    log = deepcopy(LOGS["inspect"])
    search = {"type": "tool_use", "tool_type": "web_search", "id": "w", "name": "web_search"}
    log["samples"][0]["messages"][1]["content"] = [search]
    assert [call.name for call in calls(Read(log))] == ["bash"]


def test_inspect_takes_settings_from_the_model_event_of_each_reply():
    def asked(id, tool):
        choice = {"message": {"id": id}, "stop_reason": "tool_calls"}
        tools = [{"name": tool, "parameters": {"type": "object"}}]
        output = {"choices": [choice], "usage": {"input_tokens": 3, "input_tokens_cache_read": 2}}
        return {"event": "model", "tools": tools, "tool_choice": "any", "output": output}

    log = deepcopy(LOGS["inspect"])
    events = [{"event": "model", "error": "529"}, asked("m1", "bash"), asked("grader", "grade")]
    log["samples"][0] |= {"events": events, "limit": {"type": "message", "limit": 3}}
    log = Read(log)
    assert log.all(Setup)[-1].changed["tools"] == [
        {"name": "bash", "input_schema": {"type": "object"}}
    ]
    reply = log.messages[1]
    assert (reply.stop_reason, reply.tool_choice) == ("tool_use", {"type": "any"})
    assert reply.usage == {"input_tokens": 3, "cache_read_input_tokens": 2}
    assert log.events.index(log.all(Failure)[0]) < log.events.index(reply)
    assert ending(log) == [("capped", "message limit")]


def test_an_eval_file_is_one_log_with_its_samples_in_name_order():
    (sample,) = LOGS["inspect"]["samples"]
    with zipfile.ZipFile("x.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": LOGS["inspect"]["eval"]}))
        for id in (2, 10):
            archive.writestr(f"samples/{id}_epoch_1.json", json.dumps({**sample, "id": id}))
        archive.writestr("samples/3_epoch_1.json", "{")
    log = Read(Path("x.eval").read_bytes())
    assert (log.format, [run.name for run in log.all(RunStart)]) == ("inspect", ["10", "2"])
    assert "samples/3_epoch_1.json" in log.problems[0].text


def test_swe_agent_leaves_out_the_demonstration_and_the_exit_step():
    log = deepcopy(LOGS["swe-agent"])
    log["history"].insert(0, {"role": "assistant", "content": "So.", "is_demo": True})
    log["trajectory"].append({"action": "exit_cost", "response": "Exit due to cost limit"})
    log = Read({**log, "info": {"exit_status": "submitted (exit_cost)"}})
    assert log.producers == ["user", "model", "tool"]
    assert ending(log) == [("capped", "submitted (exit_cost)")]


def test_swe_agent_giving_up_on_a_reply_is_no_call():
    log = deepcopy(LOGS["swe-agent"])
    step = {"action": "exit_format", "thought": "Exit due to format error", "response": "Hm."}
    assert len(calls(Read({**log, "trajectory": [*log["trajectory"], step]}))) == 1


@pytest.mark.parametrize("reply", ["Done.", "```bash\nls\n```\n```bash\npwd\n```"])
def test_mini_swe_agent_1_needs_exactly_one_block(reply):
    complaint = {"role": "user", "content": "Please always provide EXACTLY ONE action."}
    messages = [ASK, {"role": "assistant", "content": reply}, complaint]
    log = Read({**LOGS["mini-swe-agent"], "messages": messages})
    assert (log.producers, calls(log)) == (["user", "model", "loop"], [])


def test_mini_swe_agent_with_tool_calls():
    rejected = {"interrupt_type": "FormatError", "model_response": "Done."}
    messages = [
        ASK,
        calling("c1"),
        {**answering("c1"), "extra": {"returncode": 1}},
        {"role": "user", "content": "No tool call was found.", "extra": rejected},
        {"role": "exit", "content": "", "extra": {"exit_status": "LimitsExceeded"}},
    ]
    log = Read({"trajectory_format": "mini-swe-agent-1.1", "messages": messages})
    assert log.producers == ["user", "model", "tool", "model", "loop"]
    assert results(log)[0].is_error
    assert ending(log) == [("capped", "LimitsExceeded")]


def test_mini_swe_agent_says_why_a_rejected_reply_stopped_and_what_it_cost():
    response = {"choices": [{"finish_reason": "length"}], "usage": {"completion_tokens": 9}}
    extra = {"interrupt_type": "FormatError", "response": response, "cost": 0.5}
    log = Read({**LOGS["mini-swe-agent"], "messages": [ASK, {**ASK, "extra": extra}]})
    reply = log.messages[1]
    assert (reply.stop_reason, reply.usage, reply.usd) == ("max_tokens", {"output_tokens": 9}, 0.5)


def test_tau2_reports_a_voice_run_and_does_not_show_it_as_empty():
    log = Read({"simulations": [{"task_id": "1", "termination_reason": "x", "ticks": [{}]}]})
    assert (log.messages, [problem.unread for problem in log.problems]) == ([], [True])


def test_tau2_keeps_the_users_calls_apart():
    messages = [
        {"role": "user", "tool_calls": [{"id": "u", "name": "reboot", "requestor": "user"}]},
        {"role": "tool", "id": "u", "content": "ok", "requestor": "user"},
        calling("a", "b"),
        {"role": "tool", "id": "b", "content": "no", "error": True},
    ]
    log = Read({"messages": messages, "run_info": {"termination_reason": "max_steps"}})
    assert log.producers == ["user", "user", "model", "tool"]
    kinds = [message.content[0]["type"] for message in log.messages[:2]]
    assert kinds == ["user_tool_use", "user_tool_result"]
    assert results(log) == [Result("b", "no", True)]
    assert ending(log) == [("capped", "max_steps")]

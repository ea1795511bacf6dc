"""What the one reader does for every format: shapes, pairing, numbering and endings."""

from copy import deepcopy

import pytest
from foreign_logs import ASK, LOGS, Read, answering, as_lines, calling, claude_line, codex_line

import agentloop
from agentloop.importers.reader.run_builder import outcome_of
from agentloop.trace.blocks import call_block, make_message, result_block, text_block
from agentloop.trace.events import End, RunStart
from agentloop.trace.turns import TurnBuilder


def calls_with_results(content):
    builder, turns = TurnBuilder(), []
    for message in Read(content).messages:
        if message.producer == "model":
            turns.append(builder.close())
            builder.open(message, {})
        else:
            builder.add(message)
    turns = filter(None, [*turns, builder.close()])
    return [[(call.id, call.result.text) for call in turn.calls] for turn in turns]


def ending(content):
    return [(end.outcome, end.reason) for end in Read(content).all(End)]


def test_a_record_that_does_not_fit_names_the_producer_the_field_and_what_to_do():
    log = deepcopy(LOGS["atif"])
    log["steps"][1]["tool_calls"][0]["function_name"] = ["bash"]
    (problem,) = Read(log).problems
    assert problem.unread
    assert problem.text == (
        "an entry does not fit ATIF: expected `str`, got `array`, at "
        "`steps.1.tool_calls.0.function_name`: save the log again as its program wrote it, "
        "or use `agentloop record`"
    )


def test_nulls_and_unknown_fields_change_nothing():
    log = deepcopy(LOGS["atif"])
    for step in log["steps"]:
        step |= {"reasoning_content": None, "metrics": None, "new_field": 1}
    assert Read(log).events == Read(LOGS["atif"]).events


def test_a_document_that_does_not_fit_keeps_its_number_and_hides_no_other():
    (good,) = LOGS["tau2"]["simulations"]
    Read({"simulations": [good, good | {"messages": [{"content": "x"}]}, good]})
    with pytest.raises(agentloop.AgentloopError, match=r"`role`, at `messages\.0`"):
        agentloop.diagnose("log")
    assert [m.run for m in Read({"simulations": [good, {"messages": 3}, good]}).messages][-1] == 2


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_replies_in_a_row_whose_results_come_after_both_are_one_turn(order):
    log = [ASK, calling("a"), calling("b"), *(answering(id, f"of {id}") for id in order)]
    assert calls_with_results(log) == [[("a", "of a"), ("b", "of b")]]


def test_a_result_that_comes_turns_later_goes_to_its_own_call():
    late = [calling("a"), ASK, calling("b"), answering("a", "of a"), answering("b", "of b")]
    assert calls_with_results([ASK, *late]) == [[("a", "of a")], [("b", "of b")]]


def test_an_empty_run_keeps_its_number_and_the_record_of_an_error_takes_none():
    whole, empty = {"messages": LOGS["openai-chat"]}, {"messages": []}
    Read(as_lines([whole, empty, whole, empty | {"error": "It never started."}, whole]))
    with pytest.warns(UserWarning, match="run 1 has no turn|line 4: skipped"):
        assert [verdict.run for verdict in agentloop.diagnose("log")] == [0, 2, 3]


def test_runs_of_a_dataset_that_start_alike_stay_apart():
    talk = [ASK, {"role": "assistant", "content": "Hello."}] * 4
    other = [ASK | {"content": "Another."}, talk[1]]
    assert len(Read([talk[:4], other, talk, other, talk[:6]]).all(RunStart)) == 5


def test_atif_calls_that_are_all_in_copied_context_are_read():
    log = deepcopy(LOGS["atif"])
    log["steps"][1]["is_copied_context"] = True
    assert calls_with_results(log) == [[("c1", "a.txt")]]
    log["steps"].append(LOGS["atif"]["steps"][1])
    assert calls_with_results(log) == [[("c1", "a.txt")]]


@pytest.mark.parametrize(
    ("text", "is_error"),
    [
        ('{"content": [{"type": "text", "text": "No"}], "isError": true}', True),
        ("{'meta': None, 'content': [{'type': 'text', 'text': 'No'}], 'isError': True}", True),
        ("meta=None content=[TextContent(type='text', text='No')] isError=True", True),
        ('{"content": [{"type": "text", "text": "Yes"}], "isError": false}', False),
        ("return { content: [], isError: true };", False),
    ],
)
def test_an_error_inside_an_mcp_envelope_is_an_error(text, is_error):
    result = Read([calling("c"), answering("c", text)]).messages[1].content[0]
    assert result.get("is_error", False) is is_error


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [
        ("completed", "finished"),
        ("max_turns", "capped"),
        ("budget_exhausted", "capped"),
        ("blocking_limit", "capped"),
        ("hook_stopped", "interrupted"),
        ("stop_hook_prevented", "interrupted"),
        ("background_requested", "interrupted"),
        ("aborted_streaming", "interrupted"),
        ("a_reason_of_a_later_release", "failed"),
        ("prompt_too_long", "failed"),
        ("malformed_tool_use_exhausted", "failed"),
    ],
)
def test_claude_codes_terminal_reason_is_the_outcome(reason, outcome):
    result = {"type": "result", "subtype": "success", "terminal_reason": reason}
    kept = "success" if reason == "completed" else reason
    assert ending([*LOGS["claude-code-stream"], result]) == [(outcome, kept)]


INTERRUPTION = "[Request interrupted by user]"
BY_THE_USER = [("interrupted", "interrupted by user")]


@pytest.mark.parametrize("format", ["claude-code", "claude-code-stream"])
@pytest.mark.parametrize(
    "content",
    [
        INTERRUPTION,
        [text_block("[Request interrupted by user for tool use]")],
        [result_block("c1", "[Request interrupted by user for tool use]", is_error=True)],
    ],
)
def test_claude_code_is_interrupted_unless_the_model_replies_again(format, content):
    log = [*LOGS[format], claude_line("user", content)]
    assert ending(log) == BY_THE_USER
    assert ending([*log, claude_line("user", "Go on."), claude_line("assistant", "Yes.")]) == []


@pytest.mark.parametrize("subtype", ["success", "error_during_execution"])
def test_claude_codes_result_line_does_not_hide_an_interruption(subtype):
    log = [*LOGS["claude-code-stream"], claude_line("user", INTERRUPTION)]
    assert ending([*log, {"type": "result", "subtype": subtype}]) == BY_THE_USER


def test_a_result_that_quotes_claude_codes_marker_is_no_interruption():
    quote = claude_line("user", [result_block("c1", f"{INTERRUPTION} is in 3 files")])
    assert ending([*LOGS["claude-code"][:-1], quote]) == []


@pytest.mark.parametrize(
    "marker",
    [
        codex_line("event_msg", type="turn_aborted", reason="interrupted"),
        codex_line("response_item", role="user", content="<turn_aborted>Stop.</turn_aborted>"),
    ],
)
def test_codex_is_interrupted_unless_the_model_replies_again(marker):
    log = [*LOGS["codex"], marker]
    assert ending(log) == [("interrupted", "turn_aborted")]
    assert ending([*log, codex_line("response_item", role="assistant", content="Yes.")]) == []


def test_cline_is_interrupted_unless_the_model_replies_again():
    task = ASK | {"content": [text_block("List the files."), text_block("<environment_details>")]}
    log = [task, {"role": "assistant", "content": "I will\n\n[Response interrupted by user]"}]
    assert ending(log) == BY_THE_USER
    assert ending([*log, ASK, {"role": "assistant", "content": "Yes."}]) == []


@pytest.mark.parametrize("format", ["swe-agent", "mini-swe-agent", "openai-chat"])
@pytest.mark.parametrize(
    ("status", "outcome"),
    [("max_steps", "capped"), ("submitted (exit_max_steps)", "capped"), ("stuck", "interrupted")],
)
def test_an_exit_status_that_names_a_limit_or_a_loop_is_the_outcome(format, status, outcome):
    log = LOGS[format] if format != "openai-chat" else {"messages": LOGS[format]}
    assert ending(log | {"info": {"exit_status": status}}) == [(outcome, status)]


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        ("Rate limit exceeded", "failed"),
        ("RateLimitError: requests limit reached, try again in 20s", "failed"),
        ("You have reached your specified API usage limits.", "failed"),
        ("('Connection aborted.', RemoteDisconnected())", "failed"),
        ("`max_tokens` must be greater than `thinking.budget_tokens`", "failed"),
        ("KeyError: 'budget'", "failed"),
        ("Max turns (10) exceeded", "capped"),
        ("UsageLimitExceeded: Exceeded the total_tokens_limit of 500", "capped"),
        ("litellm.BudgetExceededError: Budget has been exceeded!", "capped"),
        ("KeyboardInterrupt", "interrupted"),
    ],
)
def test_an_error_beside_the_messages_is_a_cap_only_if_the_harness_set_the_limit(error, outcome):
    log = {"messages": [ASK, calling("c"), answering("c")], "error": error}
    assert ending(log) == ([] if outcome == "failed" else [(outcome, error)])
    assert outcome_of(error) == outcome


def test_a_recorded_result_of_an_earlier_call_is_not_given_to_a_later_one():
    builder = TurnBuilder()
    for id in "ab":
        builder.open(make_message("assistant", [call_block(id, "balance", {})]), {})
    builder.add(make_message("user", [result_block(id, f"of {id}") for id in "ab"]))
    assert [call.result.text for call in builder.close().calls] == ["of b"]


@pytest.mark.parametrize("prompt", ["Another task.", ASK["content"]])
@pytest.mark.parametrize("id", ["call_{}_run_command", "functions.bash:{}"])
def test_runs_whose_calls_share_ids_but_not_arguments_stay_apart(id, prompt):
    def run(turns, command):
        calls = [
            calling(id.format(n), arguments=f'{{"command": "{command}"}}') for n in range(turns)
        ]
        return [each for call in calls for each in (call, answering(call["tool_calls"][0]["id"]))]

    rows = [[ASK, *run(5, "ls")], [ASK | {"content": prompt}, *run(6, "pwd")]]
    assert (
        len(Read(as_lines(rows)).all(RunStart))
        == len(Read(as_lines(rows[::-1])).all(RunStart))
        == 2
    )


def test_a_claude_code_transcript_says_when_it_reached_its_cap():
    reached = {"type": "attachment", "attachment": {"type": "max_turns_reached"}}
    assert ending([*LOGS["claude-code"], reached]) == [("capped", "max_turns")]

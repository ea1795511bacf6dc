"""Unmodified agents on OpenAI's and Google's SDKs, recorded, guarded, replayed and forked."""

import json
import sys
from pathlib import Path

import foreign_agent
import loopback
import pytest
from recorded import lines_in, rebuilt_requests
from warm import PYTHON

import agentloop
from providers import AZURE_KEY, GEMINI_KEY, OPENAI_KEY, Provider, agents, calls
from providers.agents import STYLES

# Google's SDK causes this warning when it is asynchronous.
pytestmark = pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")

PROGRAM = [*PYTHON, agents.__file__]
TRACE = Path("trace.jsonl")
OPENING = calls(("search", {"query": "returns"}), ("search", {"query": "é"}), text="Let me see.")
AGAIN = calls(("search", {"query": "refunds"}))
HEALTHY = (OPENING, calls(("search", {"query": "delivery"})), "Thirty days.")


def stuck(view):
    if not view.turns:
        return OPENING
    return "Thirty days." if "All about refunds" in str(view.results[-1]) else AGAIN


def record_stuck(style, pointed_at, **options):
    """With the wrapper, which is quicker than a program. Returns the error that the agent got."""
    with Provider(stuck, **options) as api:
        pointed_at(api)
        with pytest.raises(Exception, match="The guard stopped a runaway") as refusal:
            agents.run(style, lambda client: agentloop.record(client, path=TRACE, guard=True))
    assert api.rejected == []
    return refusal.value


def asked_for_replies(api):
    return [
        each.body
        for each in api.seen
        if each.method == "POST" and not each.target.endswith("/conversations")
    ]


@pytest.mark.parametrize("reasoning", [False, True])
def test_one_program_on_every_api_is_recorded_and_replayed_with_the_server_stopped(cli, reasoning):
    program = [sys.executable, agents.__file__] if reasoning else PROGRAM
    with Provider(*HEALTHY, reasoning=reasoning) as api:
        recorded = cli("record", "-o", TRACE, "--", *program, *STYLES, env=api.env)
    assert (recorded.returncode, api.rejected) == (0, [])
    assert recorded.stdout == "Thirty days.\n" * len(STYLES)

    verdicts = agentloop.diagnose(TRACE)
    summaries = [(each.outcome, each.turns, each.calls, each.findings) for each in verdicts]
    assert summaries == [("finished", 3, 3, ())] * len(STYLES)
    assert [run["api"] for run in lines_in(TRACE, "run")] == [each.api for each in STYLES.values()]
    replies = [each for each in lines_in(TRACE, "message") if each["producer"] == "model"]
    assert [each["stop_reason"] for each in replies[:3]] * len(STYLES) == [
        each["stop_reason"] for each in replies
    ]
    assert [each["stop_reason"] for each in replies[:3]] == ["tool_use", "tool_use", "end_turn"]
    assert all(each["tool_choice"] == {"type": "auto"} for each in replies)
    assert rebuilt_requests(TRACE) == asked_for_replies(api)
    assert not [each for each in lines_in(TRACE, "revision") if "message" in each]
    assert not any(key in TRACE.read_text() for key in (OPENAI_KEY, AZURE_KEY, GEMINI_KEY))

    replayed = cli("replay", TRACE, "--", *program, *STYLES)
    assert (replayed.returncode, replayed.stdout) == (0, recorded.stdout)
    assert f"The same as recorded: {3 * len(STYLES)} turns" in replayed.stderr
    assert "404" not in replayed.stderr


@pytest.mark.parametrize("style", STYLES)
def test_a_wrapped_client_is_recorded_as_it_sent(style, pointed_at):
    with Provider(*HEALTHY, reasoning=True, call_ids=True) as api:
        pointed_at(api)
        answer = agents.run(style, lambda client: agentloop.record(client, path=TRACE))
    (verdict,) = agentloop.diagnose(TRACE)
    assert (answer, verdict.outcome, verdict.calls) == ("Thirty days.", "finished", 3)
    assert rebuilt_requests(TRACE) == asked_for_replies(api)


@pytest.fixture(scope="module")
def verdict_on_anthropic(tmp_path_factory):
    def on_anthropic(request):
        is_first = len(request["messages"]) == 1
        opening = [("search", {"query": "returns"}), ("search", {"query": "é"})]
        return loopback.calls(*opening if is_first else [("search", {"query": "refunds"})])(request)

    path = tmp_path_factory.mktemp("anthropic") / TRACE
    with loopback.Loopback(on_anthropic) as api, pytest.raises(Exception, match="runaway"):
        foreign_agent.run(
            "plain",
            lambda client: agentloop.record(client, path=path, guard=True),
            base_url=api.url,
            api_key=loopback.KEY,
        )
    return agentloop.diagnose(path)[0]


def essence(verdict):
    onset = verdict.onset
    return (
        *(verdict.outcome, verdict.cause, verdict.rule, verdict.summary, verdict.fix),
        *(onset.message, onset.turn, onset.call, verdict.guard, verdict.signature),
        [finding.rule for finding in verdict.findings],
    )


@pytest.mark.parametrize("style", STYLES)
def test_one_runaway_gets_one_verdict_on_every_api(style, pointed_at, verdict_on_anthropic):
    error = record_stuck(style, pointed_at, reasoning=True)
    assert type(error).__name__ == ("ClientError" if "gemini" in style else "BadRequestError")
    assert essence(agentloop.diagnose(TRACE)[0]) == essence(verdict_on_anthropic)


@pytest.mark.parametrize("style", ["chat_streaming", "responses_chained", "gemini_streaming"])
def test_a_program_is_guarded(cli, style):
    quiet = ["sh", "-c", '"$@" 2>/dev/null', "sh", *PROGRAM]  # it dies with a traceback
    with Provider(stuck) as api:
        done = cli("record", "--guard", "-o", TRACE, "--", *quiet, style, env=api.env)
    (verdict,) = agentloop.diagnose(TRACE)
    assert (done.returncode, verdict.outcome, verdict.rule) == (1, "stopped", "empty-result")
    assert len(api.seen) == verdict.turns


@pytest.mark.parametrize("style", STYLES)
def test_a_fixed_program_is_forked_onto_a_server_that_holds_nothing(cli, style, pointed_at):
    record_stuck(style, pointed_at, reasoning=True)
    with Provider(stuck, reasoning=True) as api:
        done = cli("fork", TRACE, "--turn", 1, "--", *PROGRAM, style, env=api.env | {"FIXED": "1"})
    assert (done.returncode, api.rejected, len(asked_for_replies(api))) == (0, [], 2)
    assert "The run now ends: finished after 3 turns" in done.stderr


@pytest.mark.parametrize("style", ["chat_plain", "responses_conversation", "gemini_plain"])
def test_one_result_is_replaced_for_a_program(cli, style, pointed_at):
    record_stuck(style, pointed_at)
    with Provider(stuck) as api:
        done = cli(
            "fork", TRACE, "--result", "3=All about refunds.", "--", *PROGRAM, style, env=api.env
        )
    assert (done.returncode, api.rejected) == (0, [])
    (sent,) = map(json.dumps, asked_for_replies(api))
    assert (sent.count("All about refunds."), sent.count('"[]"')) == (1, 1)

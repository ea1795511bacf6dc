import json

import pytest
from loopback import HANG, calls, error, overloaded
from recorded import lines_in

from agentloop.agent.clients import MOST_TRIES
from agentloop.agent.scripted.server import say
from agentloop.agent.waiting import Waiter
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Response
from agentloop.errors import AgentloopError
from agentloop.trace.events import Failure


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(Waiter, "pause", lambda _, seconds: taken.append(seconds))
    return taken


def test_each_attempt_is_recorded_with_its_wait(play, pauses):
    slow_down = error(429, "rate_limit_error", "Slow down", retry_after="7")
    result, requests = play(slow_down, Failure(error="dropped"), "Done.")
    failures = lines_in(result.path, "failure")
    assert (result.outcome, len(requests)) == ("finished", 3)
    assert [failure.get("status") for failure in failures] == [429, None]
    assert [failure["wait"] for failure in failures] == pauses == [7, pytest.approx(0.45, abs=0.1)]


def test_retries_are_bounded(play):
    result, requests = play(overloaded())
    assert (result.outcome, result.reason) == ("failed", "overloaded_error")
    assert result.verdict.rule == "provider-outage"
    assert len(requests) == len(lines_in(result.path, "failure")) == MOST_TRIES


@pytest.mark.parametrize(
    "failure",
    [
        error(401, "authentication_error", "invalid key"),
        error(429, "rate_limit_error", "You have reached your monthly spend limit."),
        error(500, "api_error", "Broken", x_should_retry="false"),
        error(200, "invalid_request_error", "Output blocked"),
        Response(301, {}, b"Moved Permanently"),
        Response(200, {}, b"<html>Sign in to the network</html>"),
    ],
)
def test_what_cannot_clear_is_not_retried(play, failure):
    result, requests = play(failure)
    assert (result.outcome, len(requests)) == ("failed", 1)


def from_google(message, *quotas):
    details = [{"violations": [{"quotaId": quota} for quota in quotas]}, {"retryDelay": "26s"}]
    body = {"error": {"status": "RESOURCE_EXHAUSTED", "message": message, "details": details}}
    return Response(429, {}, json.dumps(body).encode())


OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."
AZURE = "Exceeded the call rate limit. To increase it, visit: https://aka.ms/oai/quotaincrease."


@pytest.mark.parametrize(
    ("failure", "waits"),
    [
        (error(429, "429", AZURE, retry_after="6"), [6]),
        (from_google("Resource has been exhausted (e.g. check quota)."), [26]),
        (from_google(OVER_QUOTA, "RequestsPerMinutePerProject"), [26]),
        (from_google(OVER_QUOTA, "RequestsPerMinutePerProject", "RequestsPerDayPerProject"), []),
        (from_google(OVER_QUOTA), []),
    ],
)
def test_a_passing_rate_limit_is_waited_for_though_it_mentions_a_quota(
    play, pauses, failure, waits
):
    result, _ = play(failure, "Done.")
    assert (result.outcome, pauses) == ("finished" if waits else "failed", waits)


def test_an_error_inside_a_stream_is_retried(play):
    result, _ = play(error(200, "overloaded_error", "Overloaded"), "Done.")
    assert result.outcome == "finished"


def test_a_server_that_dies_in_mid_stream_loses_nothing_and_runs_nothing(play):
    whole = ANTHROPIC.write_reply(say("Half", [("calculator", {})]), {"stream": True}).body
    cut = Response(200, {"content-length": str(len(whole))}, whole.split(b"event: message_d")[0])
    result, _ = play(cut, "Done.")
    (failure,) = lines_in(result.path, "failure")
    assert failure["partial"]["content"][0]["text"] == "Half"
    assert (result.text, lines_in(result.path, "tool_start")) == ("Done.", [])


def test_a_wait_beyond_the_deadline_is_not_begun(play, pauses):
    result, _ = play(error(429, "rate_limit_error", "Later", retry_after="3600"))
    assert (result.outcome, result.reason, pauses) == ("capped", "deadline", [])


def test_the_deadline_holds_against_a_hung_request(play):
    result, _ = play(HANG, deadline=0.5)
    assert (result.outcome, result.reason) == ("capped", "deadline")


def test_the_cost_cap_ends_the_run_once_it_is_spent(play):
    def costly(request):
        reply = calls(("calculator", {"operation": "add", "a": 1, "b": 1}))(request)
        reply.usage = {"input_tokens": 100_000, "output_tokens": 0}  # ten cents
        return reply

    result, requests = play(costly, model="claude-haiku-4-5", max_cost=0.25)
    assert (result.outcome, result.reason, len(requests)) == ("capped", "max_cost", 3)
    assert result.verdict.usd == pytest.approx(0.3)


def test_a_cost_cap_without_a_price_is_refused(play, tmp_path):
    with pytest.raises(AgentloopError, match="No price is known"):
        play(model="home-made", max_cost=1)
    assert not list(tmp_path.iterdir())

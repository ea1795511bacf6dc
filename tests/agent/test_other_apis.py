"""The built-in loop, and forks that it carries on, on OpenAI's two APIs and on Gemini."""

import json
import sys
from pathlib import Path

import openai
import pytest
from loopback import KEY, Loopback
from providers import Provider, agents, calls
from recorded import lines_in, rebuilt_requests

import agentloop

NAMES = ["openai-chat", "openai-responses", "gemini"]
every_api = pytest.mark.parametrize("name", NAMES)
TRACE, FORK = Path("trace.jsonl"), Path("fork.jsonl")
SUM = calls(("calculator", {"operation": "multiply", "a": 6, "b": 7}))
AGAIN = calls(("search", {"query": "refunds"}))


@pytest.fixture
def serving(pointed_at):
    return lambda *steps: pointed_at(Provider(*steps, reasoning=True))


@every_api
def test_the_loop_runs_and_replays(name, serving, cli):
    with serving(SUM, lambda view: f"It is {view.results[-1]}.") as api:
        result = agentloop.run("6 times 7?", api=name, system="Be brief.", path=TRACE)
    assert (result.outcome, "42" in result.text, api.rejected) == ("finished", True, [])
    assert rebuilt_requests(TRACE) == [each.body for each in api.seen]
    replies = [line for line in lines_in(TRACE, "message") if line["producer"] == "model"]
    assert [each["tool_choice"]["type"] for each in replies] == ["any", "auto"]
    assert all(each["usd"] > 0 for each in replies)
    assert "The same as recorded: 2 turns" in cli("replay", TRACE).stdout


@every_api
def test_a_forced_call_is_the_same_runaway_and_its_fork_ends(name, serving, cli):
    with serving(lambda view: SUM if view.forced else "42.") as api:
        cli(
            "record", "6 times 7?", "--api", name, "--tool-choice", "always", "--guard", "-o", TRACE
        )
        (verdict,) = agentloop.diagnose(TRACE)
        assert (verdict.outcome, verdict.rule) == ("stopped", "forced-tool-choice")
        done = cli("fork", TRACE, "--tool-choice", "auto", "-o", FORK)
    assert (done.returncode, api.rejected, api.seen[-1].api) == (0, [], name)
    assert "tool_choice.type" in cli("diff", TRACE, FORK).stdout


@every_api
def test_a_failure_that_may_clear_is_retried_and_a_lasting_one_is_not(name, serving):
    statuses = [503, 429, 403]
    with serving(lambda _: statuses.pop(0)) as api:
        result = agentloop.run("Go.", api=name)
    assert (result.outcome, [each.status for each in api.seen]) == ("failed", [503, 429, 403])


@every_api
def test_a_missing_key_names_its_variable(name):
    with pytest.raises(agentloop.AgentloopError, match=r"Set (OPENAI|GEMINI)_API_KEY"):
        agentloop.run("Go.", api=name)


@pytest.mark.parametrize("name", ["anthropic", "gemini"])
def test_an_sdk_too_old_to_make_schemas_is_named(name, monkeypatch):
    monkeypatch.setattr("anthropic.__version__", "0.49.0")
    monkeypatch.setitem(sys.modules, "anthropic.lib.tools", None)
    with pytest.raises(agentloop.AgentloopError, match=r"needs anthropic .* 0\.49\.0 is installed"):
        agentloop.run("Go.", api=name, model="scripted")


@every_api
def test_the_scripted_model_speaks_it_too(name):
    result = agentloop.run("What's 6 times 7?", api=name, model="scripted", path=TRACE)
    assert ("42" in result.text, lines_in(TRACE, "run")[0]["api"]) == (True, name)


def record_stuck(style, serving):
    with serving(AGAIN), pytest.raises(Exception, match="runaway"):
        agents.run(style, lambda client: agentloop.record(client, path=TRACE, guard=True))


def until_helped(view):
    return "Thirty days." if "Thirty" in str(view.results[-1]) else AGAIN


@pytest.mark.parametrize(
    "style",
    [
        "chat_streaming",
        "responses_async",
        "responses_chained",
        "responses_conversation",
        "gemini_streaming",
    ],
)
def test_another_agents_run_is_carried_on_with_its_reasoning(style, serving, cli):
    record_stuck(style, serving)
    with serving(until_helped) as api:
        done = cli("fork", TRACE, "--result", "1=Thirty days.", "-o", FORK)
    assert (done.returncode, api.rejected) == (0, [])
    (sent,) = (json.dumps(each.body) for each in api.seen)
    assert (sent.count("Thirty days."), sent.count("The handbook")) == (1, 2)
    assert agents.SYSTEM in sent
    assert rebuilt_requests(FORK)[-1] == api.seen[0].body
    assert cli("replay", FORK).returncode == 0


@pytest.mark.parametrize(
    ("style", "name"),
    [
        ("gemini_plain", "openai-responses"),
        ("responses_plain", "openai-chat"),
        ("chat_plain", "gemini"),
    ],
)
def test_a_run_is_forked_onto_another_api(style, name, serving, cli):
    record_stuck(style, serving)
    before = rebuilt_requests(TRACE)[:2]
    with serving(until_helped) as api:
        done = cli("fork", TRACE, "--api", name, "--result", "1=Thirty days.", "-o", FORK)
    assert (done.returncode, api.rejected, [each.api for each in api.seen]) == (0, [], [name])
    assert rebuilt_requests(FORK) == [*before, api.seen[0].body]
    assert agentloop.diagnose(FORK)[0].findings == ()


def test_a_fork_keeps_the_names_and_the_settings_that_the_server_took(serving, cli):
    settings = {"model": "m", "max_tokens": 9, "temperature": 0.5}
    with serving("Hello.") as api:
        with agentloop.record(openai.OpenAI(), path=TRACE) as client:
            client.chat.completions.create(
                messages=[{"role": "user", "content": "Hi."}], **settings
            )
        assert cli("fork", TRACE, "--turn", 0).returncode == 0
    assert api.seen[-1].body.items() >= settings.items()


def test_a_run_with_repeated_ids_is_forked_onto_anthropic(serving, cli):
    record_stuck("gemini_plain", serving)
    with Loopback("Done.") as api:
        done = cli("fork", TRACE, "--api", "anthropic", "--turn", 3, env=api.env)
    assert (done.returncode, len(api.requests[0]["messages"])) == (0, 7)
    assert KEY not in done.stderr


def test_runs_on_different_apis_are_compared_by_what_was_said(serving, cli):
    for name in ("openai-responses", "gemini"):
        with serving(SUM, "42."):
            agentloop.run("6 times 7?", api=name, model="m", path=f"{name}.jsonl")
    assert cli("diff", "openai-responses.jsonl", "gemini.jsonl").returncode == 0


def test_an_old_anthropic_sdk_is_named_only_where_it_is_needed(monkeypatch):
    import anthropic

    monkeypatch.setattr(anthropic, "__version__", "0.125.0")
    upgrade = "0.125.0 is installed. Upgrade it with: pip install 'anthropic>=2.18'"
    with pytest.raises(agentloop.AgentloopError, match=upgrade):
        agentloop.run("Go.", model="scripted")
    with pytest.raises(agentloop.AgentloopError, match=upgrade):
        agentloop.record(anthropic.Anthropic(api_key=KEY))
    assert agentloop.run("What's 6 times 7?", api="gemini", model="scripted").outcome == "finished"

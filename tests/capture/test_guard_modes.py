"""Observing, stopping and steering, in the wrapper, the proxy and the loop, on every API."""

import asyncio
import json
import shlex
from itertools import pairwise
from pathlib import Path

import anthropic
import foreign_agent
import loopback
import openai
import pytest
from google.genai.errors import ClientError
from inspecting import inspecting, piloted
from providers import Provider, agents, calls
from recorded import lines_in, rebuilt_requests
from warm import PYTHON

import agentloop
from agentloop.agent.scripted.server import say
from agentloop.capture import guard

TRACE = Path("trace.jsonl")
VOICE = "[agentloop]"
AGAIN = calls(("search", {"query": "refunds"}))
REFUSALS = {
    "chat_plain": openai.BadRequestError,
    "chat_async": openai.BadRequestError,
    "responses_streaming": openai.BadRequestError,
    "gemini_plain": ClientError,
    "gemini_async": ClientError,
}


def heeds_a_note(view):
    return "Nothing found." if VOICE in str(view.results) else AGAIN


def answers_only_without_tools(view):
    return "Nothing found." if view.forbidden else AGAIN


def on_anthropic(is_done):
    def model(request):
        return "Nothing found." if is_done(request) else say("", [("search", {"query": "refunds"})])

    return loopback.Loopback(model)


def was_noted(request):
    return VOICE in json.dumps(request["messages"])


def has_no_tools(request):
    return request.get("tool_choice") == {"type": "none"}


def search(query: str) -> str:
    """Search the handbook."""
    return "[]"


def run_wrapped(api, style="plain", **options):
    def wrap(client):
        return agentloop.record(client, path=TRACE, **options)

    return foreign_agent.run(style, wrap, base_url=api.url, api_key=loopback.KEY)


def actions():
    return [line["action"] for line in lines_in(TRACE, "intervention")]


def standing():
    (verdict,) = agentloop.diagnose(TRACE)
    return verdict.outcome, verdict.rule, [finding.rule for finding in verdict.findings]


@pytest.fixture
def run_on(monkeypatch):
    def run(api, style, **options):
        for name, value in api.variables.items():
            monkeypatch.setenv(name, value)
        return agents.run(style, lambda client: agentloop.record(client, path=TRACE, **options))

    return run


@pytest.mark.parametrize("style", ["chat_streaming", "responses_chained", "gemini_plain"])
def test_a_run_that_heeds_the_note_finishes(style, run_on):
    with Provider(heeds_a_note, reasoning=True) as api:
        assert run_on(api, style, guard="steer") == "Nothing found."
    assert (api.rejected, actions()) == ([], ["note"])
    assert standing() == ("finished", None, ["escaped-loop"])


@pytest.mark.parametrize("style", agents.STYLES)
def test_a_run_that_ignores_the_note_is_made_to_answer(style, run_on):
    with Provider(answers_only_without_tools, reasoning=True, call_ids=True) as api:
        assert run_on(api, style, guard="steer") == "Nothing found."
    assert (api.rejected, actions()) == ([], ["note", "wrap_up"])
    assert standing() == ("stopped", "empty-result", ["empty-result"])
    asked = [each.body for each in api.seen if each.method == "POST" and each.body]
    assert rebuilt_requests(TRACE) == [body for body in asked if {"model", "contents"} & {*body}]


@pytest.mark.parametrize("style", ["plain", "streaming", "async_streaming"])
def test_a_note_stays_where_it_was_so_that_caches_and_signatures_hold(style):
    with on_anthropic(has_no_tools) as api:
        assert run_wrapped(api, style, guard="steer") == "Nothing found."
    assert [was_noted(request) for request in api.requests] == [False] * 5 + [True] * 3
    for earlier, later in pairwise(api.requests):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later["tools"] == earlier["tools"]
    (result,) = api.requests[5]["messages"][-1]["content"]
    assert result["content"].startswith(f"[]\n\n{VOICE}")
    assert VOICE not in json.dumps(lines_in(TRACE, "message"))
    (run,) = agentloop.load(TRACE)
    assert was_noted(run.request(5))
    assert has_no_tools(run.request(7))


def test_a_note_follows_its_message_when_the_client_trims_the_history():
    def trimming(client):
        messages = foreign_agent.opening("Find the policy.")
        while True:
            reply = client.messages.create(
                **foreign_agent.SETTINGS,
                tools=foreign_agent.TOOLS,
                messages=messages[:1] + messages[1:][-4:],
            )
            if not foreign_agent.carries_on(messages, reply):
                return

    with on_anthropic(has_no_tools) as api:
        client = anthropic.Anthropic(base_url=api.url, api_key=loopback.KEY)
        with agentloop.record(client, path=TRACE, guard="steer") as steered:
            trimming(steered)
    places = [
        [at for at, message in enumerate(request["messages"]) if VOICE in json.dumps(message)]
        for request in api.requests[-3:]
    ]
    assert places == [[4], [2], [4]]


def test_a_model_that_calls_tools_regardless_is_stopped():
    with on_anthropic(lambda _: False) as api, pytest.raises(agentloop.Stopped) as refusal:
        run_wrapped(api, guard="steer")
    assert isinstance(refusal.value, anthropic.BadRequestError)
    assert (len(api.requests), actions()) == (8, ["note", "wrap_up", "stop"])
    assert refusal.value.verdict == agentloop.diagnose(TRACE)[0]
    assert standing() == ("stopped", "empty-result", ["empty-result"])


def test_a_last_turn_that_fails_is_tried_again_with_tools_off():
    again = loopback.calls(("search", {"query": "refunds"}))
    with loopback.Loopback(*[again] * 7, loopback.overloaded(), "Nothing found.") as api:
        assert run_wrapped(api, guard="steer") == "Nothing found."
    assert api.requests[-1] == api.requests[-2]
    assert has_no_tools(api.requests[-1])
    assert actions() == ["note", "wrap_up"]


def test_a_harness_that_forces_calls_is_wrapped_up_by_its_own_finish_tool():
    tools = [*foreign_agent.TOOLS, {"name": "final_answer", "input_schema": {"type": "object"}}]

    def model(request):
        return say("", [(request["tool_choice"].get("name", "search"), {"query": "refunds"})])

    with loopback.Loopback(model) as api:
        client = anthropic.Anthropic(base_url=api.url, api_key=loopback.KEY)
        messages, asked = foreign_agent.opening("Go."), {"tool_choice": {"type": "any"}}
        with agentloop.record(client, path=TRACE, guard="steer") as steered:
            for _ in range(20):
                reply = steered.messages.create(
                    **foreign_agent.SETTINGS, **asked, tools=tools, messages=messages
                )
                if reply.content[0].name == "final_answer":
                    break
                foreign_agent.carries_on(messages, reply)
    assert (len(api.requests), actions()) == (8, ["note", "wrap_up"])
    assert standing() == ("stopped", "empty-result", ["empty-result"])


def test_a_run_that_stalls_again_after_real_progress_gets_a_fresh_note():
    stall = [loopback.calls(("search", {"query": "refunds"}))] * 5
    topics = ("delivery", "returns", "warranty", "payment", "privacy")
    progress = [loopback.calls(("search", {"query": topic})) for topic in topics]
    with loopback.Loopback(*stall, *progress, *stall, stall[0], "Done.") as api:
        assert run_wrapped(api, guard="steer") == "Done."
    assert actions() == ["note", "note"]
    assert standing()[0] == "finished"


def test_an_outage_is_stopped_since_no_model_could_hear_a_note():
    again = loopback.calls(("search", {"query": "delivery"}))
    with loopback.Loopback(again, loopback.overloaded()) as api:
        client = anthropic.Anthropic(base_url=api.url, api_key=loopback.KEY, max_retries=20)
        steered = agentloop.record(client, path=TRACE, guard="steer")
        with steered, pytest.raises(agentloop.Stopped) as refusal:
            foreign_agent.plain(steered)
    assert (refusal.value.verdict.rule, actions()) == ("provider-outage", ["stop"])


@pytest.mark.parametrize("style", REFUSALS)
def test_a_refusal_is_the_sdks_own_error_and_carries_the_verdict(style, run_on):
    with Provider(AGAIN) as api, pytest.raises(REFUSALS[style], match="runaway") as refusal:
        run_on(api, style, guard="stop")
    assert isinstance(refusal.value, agentloop.Stopped)
    assert type(refusal.value).__name__ == REFUSALS[style].__name__
    assert (refusal.value.verdict.outcome, refusal.value.verdict.rule) == standing()[:2]


def test_the_providers_own_bad_request_is_not_a_stop(run_on):
    with Provider(400) as api, pytest.raises(openai.BadRequestError) as refusal:
        run_on(api, "chat_plain", guard=True)
    assert not isinstance(refusal.value, agentloop.Stopped)


@pytest.mark.parametrize("options", [{"guard": "observe"}, {}])
def test_observing_reports_once_and_changes_nothing(options, caplog):
    verdicts = []
    with on_anthropic(lambda request: len(request["messages"]) > 20) as api:
        assert run_wrapped(api, on_runaway=verdicts.append, **options) == "Nothing found."
    assert [(each.runaway, each.rule, each.turns) for each in verdicts] == [
        (True, "empty-result", 5)
    ]
    assert caplog.text.count("a runaway in") == len(options)
    assert (any(map(was_noted, api.requests)), actions()) == (False, [])


def test_a_runaway_that_a_limit_ends_before_the_guard_would_is_reported_too():
    verdicts = []
    with on_anthropic(lambda _: False) as api, pytest.raises(agentloop.Stopped):
        run_wrapped(api, on_runaway=verdicts.append, max_steps=5)
    assert [(each.outcome, each.runaway) for each in verdicts] == [("capped", True)]


@pytest.mark.parametrize("style", ["plain", "async_plain"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_callback_that_raises_never_reaches_the_agent(style, is_async, caplog):
    def page(verdict):
        raise RuntimeError(f"no pager for {verdict.rule}")

    async def page_later(verdict):
        await asyncio.sleep(0)
        page(verdict)

    with on_anthropic(was_noted) as api:
        answer = run_wrapped(api, style, guard="steer", on_runaway=page_later if is_async else page)
    assert answer == "Nothing found."
    assert "no pager for empty-result" in caplog.text


@pytest.mark.parametrize("style", ["async_plain", "chat_async", "gemini_async"])
def test_an_async_callback_is_done_before_a_stop_ends_the_program(style, run_on):
    pages = []

    async def page(verdict):
        await asyncio.sleep(0.05)
        pages.append(verdict.rule)

    on_other = style in agents.STYLES
    api = Provider(AGAIN) if on_other else on_anthropic(lambda _: False)
    with api, pytest.raises(agentloop.Stopped):
        (run_on if on_other else run_wrapped)(api, style, guard="stop", on_runaway=page)
    assert pages == ["empty-result"]


def test_a_fault_in_the_guard_lets_the_run_go_on_recorded(monkeypatch, caplog):
    monkeypatch.setattr(guard, "tell_model", lambda *_: 1 / 0)
    with on_anthropic(lambda request: len(request["messages"]) > 12) as api:
        assert run_wrapped(api, guard="steer") == "Nothing found."
    assert "the guard failed" in caplog.text
    assert standing()[0] == "finished"


def test_an_unknown_mode_is_refused():
    with pytest.raises(agentloop.AgentloopError, match='"steer"'):
        agentloop.record(anthropic.Anthropic(api_key=loopback.KEY), guard="nudge")


@pytest.mark.parametrize(
    ("mode", "style", "model", "status", "taken"),
    [
        ("steer", "responses_chained", answers_only_without_tools, 0, ["note", "wrap_up"]),
        ("steer", "gemini_plain", AGAIN, 1, ["note", "wrap_up", "stop"]),
        ("observe", "chat_streaming", lambda view: AGAIN if view.turns < 8 else "Done.", 0, []),
    ],
)
def test_a_program_keeps_its_status_unless_stopped_and_then_replays(
    cli, mode, style, model, status, taken
):
    agent = shlex.join([*PYTHON, agents.__file__, style])
    program = ["--", "sh", "-c", f"exec {agent} 2>/dev/null"]
    with Provider(model) as api:
        done = cli("record", "--guard-mode", mode, "-o", TRACE, *program, env=api.env)
    assert (done.returncode, actions(), api.rejected) == (status, taken, [])
    assert done.stderr.count("a runaway in") == 1
    replayed = cli("replay", TRACE, *program)
    assert (replayed.returncode, replayed.stdout) == (0, done.stdout)
    assert "The same as recorded" in replayed.stderr


@pytest.mark.parametrize(
    ("is_done", "outcome", "taken"),
    [(was_noted, "finished", ["note"]), (has_no_tools, "stopped", ["note", "wrap_up"])],
)
def test_our_loop_is_steered_alike_and_replays(cli, monkeypatch, is_done, outcome, taken):
    monkeypatch.setenv("ANTHROPIC_API_KEY", loopback.KEY)
    verdicts = []
    options = {"guard": "steer", "on_runaway": verdicts.append, "path": TRACE}
    with on_anthropic(is_done) as api:
        result = agentloop.run("Find the policy.", tools=[search], base_url=api.url, **options)
    assert (result.outcome, result.text, actions()) == (outcome, "Nothing found.", taken)
    assert (len(verdicts), result.verdict) == (1, agentloop.diagnose(TRACE)[0])
    assert rebuilt_requests(TRACE) == api.requests
    assert "The same as recorded" in cli("replay", TRACE).stdout


def test_our_loop_says_nothing_to_the_model_while_it_only_observes(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", loopback.KEY)
    with on_anthropic(was_noted) as api:
        result = agentloop.run(
            "Go.", tools=[search], base_url=api.url, guard="observe", max_steps=7
        )
    assert (result.outcome, result.verdict.runaway) == ("capped", True)


@piloted
async def test_the_inspector_shows_what_the_guard_did():
    with on_anthropic(has_no_tools) as api:
        run_wrapped(api, guard="steer")
    async with inspecting(str(TRACE)) as user:
        assert "Note added to message 10" in user.screen
        assert "Last answer asked for, with tools off" in user.screen
        await user.press("Y")
        assert user.app.clipboard == agentloop.diagnose(TRACE)[0].command


def test_a_model_that_is_forced_to_call_gives_its_answer_once_it_is_steered(cli):
    options = ["--model", "scripted", "--tool-choice", "always", "--guard-mode", "steer"]
    done = cli("record", "What's 847 times 39, minus 12?", *options, "-o", TRACE)
    assert (done.returncode, actions()) == (1, ["note", "wrap_up"])
    assert done.stdout.startswith("The answer is 33021.\n")


@pytest.mark.parametrize("is_heeded", [True, False])
def test_a_harness_that_forces_calls_may_end_by_its_structured_output(is_heeded):
    tools = [*foreign_agent.TOOLS, {"name": "Policy", "input_schema": {"type": "object"}}]

    def model(request):
        chosen = "Policy" if is_heeded and was_noted(request) else "search"
        return say("", [(request["tool_choice"].get("name", chosen), {"query": "refunds"})])

    with loopback.Loopback(model) as api:
        client = anthropic.Anthropic(base_url=api.url, api_key=loopback.KEY)
        messages, asked = foreign_agent.opening("Go."), {"tool_choice": {"type": "any"}}
        with agentloop.record(client, path=TRACE, guard="steer") as steered:
            while True:
                reply = steered.messages.create(
                    **foreign_agent.SETTINGS, **asked, tools=tools, messages=messages
                )
                if reply.content[0].name == "Policy":
                    break
                foreign_agent.carries_on(messages, reply)
    assert standing()[:2] == (("finished", None) if is_heeded else ("stopped", "empty-result"))


def test_a_run_whose_actions_are_text_is_no_runaway_once_it_heeds_a_note():
    def model(request):
        return "<code>answer('Not found')</code>" if was_noted(request) else "<code>find()</code>"

    with loopback.Loopback(model) as api:
        client = anthropic.Anthropic(base_url=api.url, api_key=loopback.KEY)
        messages = foreign_agent.opening("Go.")
        with agentloop.record(client, path=TRACE, guard="steer") as steered:
            while "answer" not in str(messages):
                reply = steered.messages.create(**foreign_agent.SETTINGS, messages=messages)
                messages.append({"role": "assistant", "content": reply.content[0].text})
                messages.append({"role": "user", "content": "Observation: []"})
    assert standing() == ("finished", None, ["escaped-loop"])

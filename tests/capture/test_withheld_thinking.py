"""A steered conversation goes on with its thinking while we run, and can be resumed without us."""

import json
from pathlib import Path

import anthropic
import foreign_agent
import pytest
from hypothesis import given
from hypothesis import strategies as st
from providers import Provider, calls, messages
from recorded import lines_in
from warm import PYTHON

import agentloop
from agentloop.apis.anthropic import ANTHROPIC, ThinkingRemover
from agentloop.apis.base import Response

TRACE = Path("trace.jsonl")
KEEPING = """
import json, sys; sys.path.append({tests!r})
import foreign_agent
history = foreign_agent.opening("Find the policy.")
foreign_agent.opening = lambda task: history
foreign_agent.run({style!r})
print(json.dumps(history[:-1], default=lambda block: block.to_dict()))
"""


def heeds_the_note(view):
    """After the note it makes two other calls, and then answers."""
    if view.turns < 5:
        return calls(("search", {"query": "refunds"}))
    return calls(("search", {"query": f"topic {view.turns}"})) if view.turns < 7 else "Done."


def thoughts_in(history):
    return json.dumps(history, default=lambda block: block.to_dict()).count('"signature"')


def check(api, history):
    assert (api.rejected, thoughts_in(api.seen[-1].body["messages"])) == ([], 7)
    assert thoughts_in(history) == 5
    (verdict,) = agentloop.diagnose(TRACE)
    assert (verdict.outcome, len(lines_in(TRACE, "note"))) == ("finished", 3)
    with anthropic.Anthropic(base_url=api.url, api_key="dummy") as plain:
        resumed = [*history, {"role": "user", "content": "Go on."}]
        assert plain.messages.create(**foreign_agent.SETTINGS, messages=resumed).content


@pytest.mark.parametrize("style", ["plain", "streaming"])
def test_behind_the_proxy(cli, style):
    code = KEEPING.format(tests=str(Path(__file__).parents[1]), style=style)
    command = ["--", *PYTHON, "-c", code]
    with Provider(heeds_the_note, reasoning=True) as api:
        env = api.env | {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": "dummy"}
        done = cli("record", "-o", TRACE, "--guard-mode", "steer", *command, env=env)
        check(api, json.loads(done.stdout))
    assert cli("replay", TRACE, *command).returncode == 0


@pytest.mark.parametrize("style", ["plain", "streaming", "async_plain", "async_streaming"])
def test_in_the_wrapper(monkeypatch, style):
    history = foreign_agent.opening("Find the policy.")
    monkeypatch.setattr(foreign_agent, "opening", lambda _: history)
    with Provider(heeds_the_note, reasoning=True) as api:
        options = {"base_url": api.url, "api_key": "dummy"}
        foreign_agent.run(
            style, lambda own: agentloop.record(own, path=TRACE, guard="steer"), **options
        )
        check(api, history[:-1])


@given(
    st.lists(st.sampled_from(["thinking", "text"]), max_size=5), st.integers(1, 300), st.booleans()
)
def test_only_thinking_is_removed_however_the_body_is_cut(kinds, size, streams):
    content = [{"type": kind, kind: f"Block {n} é."} for n, kind in enumerate(kinds)]
    content = [{**each, "signature": "s"} if "thinking" in each else each for each in content]
    reply = {"id": "m", "content": content, "stop_reason": "end_turn", "usage": {}}
    body = ("".join(messages.stream(reply)) if streams else json.dumps(reply)).encode()
    remove = ThinkingRemover()
    passed = b"".join(remove(body[at : at + size]) for at in range(0, len(body), size)) + remove(
        b""
    )
    texts = [each for each in content if each["type"] == "text"]
    assert ANTHROPIC.read_reply(Response(200, {}, passed)).content == texts
    assert not streams or f'"index":{len(texts)}'.encode() not in passed

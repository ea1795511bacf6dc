"""An SDK client that is answered from a trace."""

import asyncio
import io
import re
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import anthropic
import foreign_agent
import pytest
from google import genai
from loopback import KEY, Loopback
from loopback import calls as anthropic_calls
from msgspec.structs import replace
from providers import Provider, agents, calls
from threads import threaded

import agentloop
from agentloop.agent.scripted.server import say
from agentloop.capture.limits import Limits
from agentloop.capture.sdk.recording import ClientRecording
from agentloop.capture.wiretap import Wiretap
from agentloop.errors import AgentloopError
from agentloop.replay.comparison import Comparison
from agentloop.replay.fork import ForkPoint
from agentloop.replay.fork_program import ProgramFork
from agentloop.replay.matcher import Opening
from agentloop.replay.playback import Playback
from agentloop.replay.recorded import LoadedLog
from agentloop.replay.replay_client import ReplayedClient

SEARCH = ("search", {"query": "it"})
TRACE = Path("t.jsonl")


class Server:
    """Runs agents of one style against a strict server, or against a trace."""

    def __init__(self, style, monkeypatch):
        self.style, self._patch = style, monkeypatch
        self._agents = foreign_agent if style in foreign_agent.STYLES else agents

    def run(self, wrap, result="Found."):
        def search(query: str) -> str:
            """Search the handbook."""
            return result

        self._patch.setattr(self._agents, "search", search)
        return self._agents.run(self.style, wrap)

    @contextmanager
    def serving(self, searches=2):
        """Its model searches that often, thinking aloud in other words each time, and answers."""
        said = iter(range(1000))

        def on_anthropic(request):
            if str(request).count("tool_result") >= searches:
                return "Done."
            reply, n = say(f"Look {next(said)}.", [SEARCH]), next(said)
            reply.content.insert(0, {"type": "thinking", "thinking": "", "signature": f"s{n}"})
            return reply

        def elsewhere(view):
            return calls(SEARCH, text=f"Look {next(said)}.") if view.turns < searches else "Done."

        if self._agents is agents:
            server = Provider(elsewhere, reasoning=True)
        elif self.style == "tool_runner":
            server = Loopback(*threaded(*([anthropic_calls(SEARCH)] * searches + ["Done."]) * 2))
        else:
            server = Loopback(on_anthropic)
        with server:
            for name, value in server.env.items():
                self._patch.setenv(name, value)
            yield server

    def record(self, *results, path=TRACE, fork_at=None):
        """One run for each result, in one trace. A fork runs here, as a program starts slowly."""
        hooks = [ProgramFork(fork_at, print).serve_or_edit] if fork_at else []

        def tap(recorder, start, hooks):
            return Wiretap(recorder, replace(start, parent=fork_at and fork_at.parent), hooks)

        recording = ClientRecording(path, "", Limits(), hooks=hooks, tap=tap)
        with shared(lambda client: SimpleNamespace(client=recording.wrap(client))) as wrap:
            for result in results:
                self.run(wrap, result)
        recording.close()

    def replay(self, *results, path=TRACE):
        playback = Playback(LoadedLog.load(str(path), print).runs, Comparison())
        with shared(lambda client: ReplayedClient(client, playback, None)) as wrap:
            try:
                for result in results:
                    assert self.run(wrap, result).endswith("Done.")
            except Exception:
                if not wrap.made.playback.divergence:
                    raise
        wrap.made.close("it ended")
        return wrap.made.playback.divergence


@contextmanager
def shared(make):
    """A `wrap` that gives each agent the same copy, which they cannot close."""

    async def stay_open():
        pass

    def wrap(client):
        if wrap.made is None:
            wrap.made = make(client)
            for each in (wrap.made.client, getattr(wrap.made.client, "aio", None)):
                for name in ("close", "aclose"):
                    if own := getattr(each, name, None):
                        is_async = asyncio.iscoroutinefunction(own)
                        setattr(each, name, stay_open if is_async else lambda: None)
        return wrap.made.client

    wrap.made = None
    yield wrap


ALL = [*foreign_agent.STYLES, *agents.STYLES]
UNSTREAMED = [style for style in ALL if not re.search("async|streaming|azure|background", style)]


@pytest.fixture
def server(request, monkeypatch):
    return Server(request.param, monkeypatch)


@pytest.mark.parametrize("server", ALL, indirect=True)
def test_each_style_is_answered_from_the_trace_until_it_differs(server):
    with server.serving():
        server.record("Found.")
    assert server.replay("Found.") is None
    divergence = server.replay("Other.")
    assert (divergence.turn, "Other." in divergence.differences[0].right) == (1, True)


@pytest.mark.parametrize("server", UNSTREAMED, indirect=True)
def test_runs_with_one_opening_are_told_apart_by_their_results(server):
    with server.serving():
        server.record("One.", "Two.")
    assert server.replay("Two.", "One.") is None
    assert server.replay("Two.", "Two.").turn == 1


@pytest.mark.parametrize("server", UNSTREAMED, indirect=True)
def test_a_program_s_fork_is_replayed(server, monkeypatch):
    with server.serving():
        server.record("Found.")
    point = ForkPoint.choose(LoadedLog.load(str(TRACE), print), 0, 1, [])
    monkeypatch.setitem(foreign_agent.SETTINGS, "system", "Be brief.")
    with server.serving(searches=2):
        server.record("Found.", path=Path("fork.jsonl"), fork_at=point)
    assert server.replay("Found.", path="fork.jsonl") is None
    assert server.replay("Other.", path="fork.jsonl").turn == 1


@pytest.mark.parametrize("server", ["plain"], indirect=True)
def test_a_fork_by_our_loop_is_replayed_to_the_agent_that_has_its_change(server, cli, monkeypatch):
    with server.serving() as api:
        server.record("[]")
        changes = ["--system", "Be brief.", "--result", "0=None.", "--result", "1=None."]
        cli("fork", TRACE, "-o", "fork.jsonl", *changes, env=api.env)
    assert server.replay("None.", path="fork.jsonl").differences[0].field == "system"
    monkeypatch.setitem(foreign_agent.SETTINGS, "system", "Be brief.")
    assert server.replay("None.", path="fork.jsonl") is None


@pytest.mark.parametrize(
    ("server", "spelling", "replays"),
    [
        ("plain", {"is_error": False}, True),
        ("plain", {"is_error": True}, False),
        ("plain", {"content": "Other."}, False),
        ("gemini_plain", {"output": "None."}, True),
        ("gemini_plain", {"name": "search", "content": "None."}, True),
        ("gemini_plain", {"error": "None."}, False),
        ("gemini_plain", {"output": "Other."}, False),
    ],
    indirect=["server"],
)
def test_a_replaced_result_is_replayed_however_the_client_spells_it(server, spelling, replays):
    def ask(client):
        if server.style == "plain":
            messages = foreign_agent.opening("Go.")
            create = partial(client.messages.create, **foreign_agent.SETTINGS, messages=messages)
            reply = create().content
            result = {"type": "tool_result", "tool_use_id": reply[-1].id, "content": "None."}
            messages.append({"role": "assistant", "content": reply})
            messages.append({"role": "user", "content": [result | spelling]})
        else:
            contents = [{"role": "user", "parts": [{"text": "Go."}]}]
            create = partial(client.models.generate_content, model="m", contents=contents)
            result = {"function_response": {"name": "search", "response": spelling}}
            contents += [create().candidates[0].content, {"role": "user", "parts": [result]}]
        create()
        return "Done."

    make, fork = anthropic.Anthropic if server.style == "plain" else genai.Client, Path("f.jsonl")
    server.run = lambda wrap, _result: ask(wrap(make()))
    with server.serving(searches=1):
        server.record(None)
        point = ForkPoint.choose(LoadedLog.load(str(TRACE), print), 0, 1, ["0=None."])
        server.record(None, path=fork, fork_at=point)
    assert (server.replay(None, path=fork) is None) == replays


def replayed(client):
    path = agentloop.run("2 plus 2", model="scripted").path
    playback = Playback(LoadedLog.load(str(path), print).runs, Comparison())
    return ReplayedClient(client, playback, None)


def test_anthropic_s_other_endpoints_are_not_reached():
    with Loopback() as api:
        replay = replayed(anthropic.Anthropic(base_url=api.url, api_key=KEY))
        for ask in (
            lambda: replay.client.messages.count_tokens(model="m", messages=[]),
            lambda: replay.client.with_options(timeout=9).models.list(),
            lambda: replay.client.beta.files.upload(file=("a.txt", b"a")),
        ):
            with pytest.raises(anthropic.NotFoundError, match="a replay is offline"):
                ask()
        replay.close("it ended")
    assert (api.requests, len(replay.playback.not_found)) == ([], 3)


def test_the_other_sdks_other_endpoints_are_not_reached(monkeypatch):
    async def talk(client):
        async with client.aio.live.connect(model="m"):
            pass

    with Provider() as api:
        for name, value in api.variables.items():
            monkeypatch.setenv(name, value)
        originals = [agents.connect(agents.STYLES[each]) for each in ("chat_plain", "gemini_plain")]
        assert originals[1].interactions  # which the SDK makes now, and keeps
        replays = list(map(replayed, originals))
        openai, gemini = (each.client for each in replays)
        for ask in (
            lambda: openai.embeddings.create(model="m", input="a"),
            lambda: openai.files.create(file=io.BytesIO(b"a"), purpose="batch"),
            lambda: openai.with_options(timeout=9).realtime.connect(model="m").enter(),
            lambda: gemini.models.count_tokens(model="m", contents="a"),
            lambda: gemini.interactions.create(model="m", input="a"),
            lambda: asyncio.run(talk(gemini)),
        ):
            with pytest.raises(Exception, match=r"replay.is.offline"):
                ask()
        for replay in replays:
            replay.close("it ended")
    assert api.seen == []


def test_only_an_sdk_s_client_is_taken():
    with pytest.raises(AgentloopError, match="a client of the anthropic, openai or google-genai"):
        replayed(object())


def test_a_run_is_not_compared_with_every_other_if_its_task_is_in_the_system_prompt(monkeypatch):
    def ask(client):
        for letter in "abcdefghij":
            go = [{"role": "user", "content": "Go."}]
            client.messages.create(model="m", max_tokens=9, system=f"Task {letter}", messages=go)

    with Loopback(lambda _: "Done.") as api:
        live = partial(anthropic.Anthropic, api_key=KEY, base_url=api.url)
        with agentloop.record(live(), path=TRACE) as client:
            ask(client)
    compared = []
    monkeypatch.setattr(Opening, "distance", lambda *pair: compared.append(pair) or (0, 0, 0))
    playback = Playback(LoadedLog.load(str(TRACE), print).runs, Comparison())
    ask(ReplayedClient(live(), playback, None).client)
    assert (playback.replies, len(compared)) == (10, 10)

"""The `agentloop_recorder` pytest fixture. Every pytest run loads this, so it imports lazily."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar
from zlib import crc32

import pytest

if TYPE_CHECKING:
    from agentloop.agent.run import RunResult
    from agentloop.capture.alerts import OnRunaway
    from agentloop.capture.limits import GuardMode
    from agentloop.capture.sdk.recording import ClientRecording
    from agentloop.diagnosis.verdict import Verdict
    from agentloop.replay.recorded import LoadedLog
    from agentloop.replay.replay_client import ReplayedClient

Client = TypeVar("Client")

_LONGEST_STEM = 180
_KEPT_ASKING = "The agent kept asking after the replay had refused it."


class AgentRecorder:
    """Records or runs a test's agent under the guard, in a trace named after it, or replays one."""

    def __init__(self, item: pytest.Item) -> None:
        self._item, self._test_id = item, item.nodeid
        self._folder = item.config.rootpath / "traces"
        self._clients: list[ClientRecording] = []
        self._loop_verdicts: list[Verdict] = []
        self._replays: list[tuple[LoadedLog, ReplayedClient]] = []

    def record(
        self,
        client: Client,
        *,
        guard: bool | GuardMode = True,
        on_runaway: OnRunaway | None = None,
        max_steps: int | None = None,
        deadline: float | None = None,
        max_cost: float | None = None,
    ) -> Client:
        """Wrap an SDK client, with the options of `agentloop.record`."""
        from agentloop.capture.limits import Limits, guard_fields
        from agentloop.capture.sdk.recording import ClientRecording

        limits = Limits(max_steps, deadline, max_cost, *guard_fields(guard))
        recording = ClientRecording(self._path(), self._test_id, limits, on_runaway=on_runaway)
        wrapped: Client = recording.wrap(client)
        self._clients.append(recording)
        return wrapped

    def run(self, prompt: str, *, guard: bool | GuardMode = True, **options: Any) -> RunResult:
        """Run the built-in loop, with the options of `agentloop.run`."""
        from agentloop.agent.run import run

        result = run(prompt, guard=guard, path=self._path(), name=self._test_id, **options)
        self._loop_verdicts.append(result.verdict)
        return result

    def replay(
        self, client: Client, path: str | os.PathLike[str], *, mask: str | Iterable[str] = ()
    ) -> Client:
        """Return a copy of an SDK client that answers from the trace at `path`, and sends nothing.

        The test fails unless it makes the recorded requests, apart from text that matches a `mask`.
        A relative path is looked for in the working folder, beside the test, and in pytest's root.
        The original client stays live, and one with a cloud login may still fetch its token.
        """
        from agentloop.replay.comparison import Comparison
        from agentloop.replay.fresh_values import FreshValues
        from agentloop.replay.playback import Playback
        from agentloop.replay.recorded import LoadedLog
        from agentloop.replay.replay_client import ReplayedClient

        log = LoadedLog.load(self._find_trace(Path(path)), self._warn)
        log.require_requests(log.runs)
        comparison = Comparison([mask] if isinstance(mask, str) else mask, FreshValues(log.runs))
        replayed = ReplayedClient(client, Playback(log.runs, comparison), _give_up)
        self._replays.append((log, replayed))
        wrapped: Client = replayed.client
        return wrapped

    def _find_trace(self, path: Path) -> str:
        folders = (Path(), self._item.path.parent, self._item.config.rootpath)
        return str(next(filter(Path.exists, (folder / path for folder in folders)), path))

    def _warn(self, text: str) -> None:
        self._item.warn(pytest.PytestWarning(f"agentloop: {text}"))

    def _path(self) -> Path:
        """Return an unused path for a trace, named after the test."""
        from agentloop.trace.secrets import mask_keys

        stem = _file_stem(mask_keys(self._test_id))
        path, numbers = self._folder / f"{stem}.jsonl", count(2)
        while path.exists() or any(each.path == path for each in self._clients):
            path = self._folder / f"{stem}.{next(numbers)}.jsonl"
        return path

    def _close(self, interrupt: BaseException | None = None, *, has_raised: bool) -> list[str]:
        """Close every recording and replay, and return the failure messages not yet reported."""
        clients, self._clients = self._clients, []
        verdicts, self._loop_verdicts = self._loop_verdicts, []
        replays, self._replays = self._replays, []
        faults: list[str] = []
        for recorded in clients:
            recorded.close(interrupt)
            verdicts += recorded.runaways() + _verdicts_of_workers(recorded.path, faults)
        faults += (self._close_replay(*each, has_raised) for each in replays)
        faults += (f"agentloop: {each.gap}" for each in clients if each.gap)
        return [*_diagnoses([each for each in verdicts if each.runaway]), *filter(None, faults)]

    def _close_replay(self, log: LoadedLog, replayed: ReplayedClient, has_raised: bool) -> str:
        from agentloop.present.replays import divergence_text, not_found_text
        from agentloop.present.terminal import Terminal
        from agentloop.trace.text import printable

        playback = replayed.playback
        had_diverged = playback.divergence is not None
        replayed.close("the test ended")
        if playback.not_found:
            self._warn(not_found_text(playback.not_found))
        # If the test raised by itself, its own error says more than the requests it never made.
        if (found := playback.divergence) and (had_diverged or not has_raised):
            run = found.run if len(log.runs) > 1 else None
            text = divergence_text(Terminal(), run, found.turn, found.what, found.differences)
            return f"{text}\nTrace: {printable(log.source)}"
        return _KEPT_ASKING if replayed.was_given_up else ""


def _verdicts_of_workers(path: Path | None, faults: list[str]) -> list[Verdict]:
    """Diagnose the traces of worker processes. Each that cannot be read is added to `faults`."""
    from agentloop.api import diagnose
    from agentloop.capture.destination import siblings_of
    from agentloop.errors import AgentloopError

    verdicts: list[Verdict] = []
    for trace in siblings_of(path) if path else ():
        try:
            verdicts += diagnose(trace)
        except AgentloopError as error:  # as when a worker was killed while it wrote
            faults.append(f"agentloop: {error}")
    return verdicts


def _file_stem(test_id: str) -> str:
    """Turn `tests/test_shop.py::test_refund[late]` into `tests.test_shop.test_refund-late`."""
    dotted = re.sub(r"(\.py)?::|/", ".", test_id)
    stem = re.sub(r"[^\w.-]+", "-", dotted, flags=re.ASCII).strip(".-")
    if re.fullmatch(r"[\w./:-]+(\[[\w.-]+\])?", test_id, re.ASCII) and len(stem) <= _LONGEST_STEM:
        return stem
    # Ids that differ only in what was lost must not race for one file under xdist.
    return f"{stem[:_LONGEST_STEM]}-{crc32(test_id.encode(errors='replace')):08x}"


_RECORDER = pytest.StashKey[AgentRecorder]()
_WAS_CALLED = pytest.StashKey[bool]()


@pytest.fixture
def agentloop_recorder(request: pytest.FixtureRequest) -> Iterator[AgentRecorder]:
    """Record this test's agent into traces/, guard it, and fail the test if it runs away.

    `agentloop_recorder.record(client)` wraps an SDK client, and `.run(prompt)` runs our loop.
    `.replay(client, path)` answers a client from a trace, and fails the test if the agent differs.
    """
    recorder = AgentRecorder(request.node)
    request.node.stash[_RECORDER] = recorder
    yield recorder
    # For an agent that ran in a fixture, with no call to fail. If a fixture broke off or skipped
    # the test, a replay was not meant to be finished.
    _fail_if_any(recorder._close(has_raised=not request.node.stash.get(_WAS_CALLED, False)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """Fail the test in its call phase, since a failure in teardown is an error beside a pass."""
    item.stash[_WAS_CALLED] = True

    def close(interrupt: BaseException | None = None, *, has_raised: bool = True) -> list[str]:
        recorder = item.stash.get(_RECORDER, None)  # only now, as the test may fetch it itself
        return recorder._close(interrupt, has_raised=has_raised) if recorder else []

    try:
        result = yield
    except KeyboardInterrupt as interrupt:
        close(interrupt)
        raise
    except BaseException:
        _fail_if_any(close())
        raise
    _fail_if_any(close(has_raised=False))
    return result


def _diagnoses(runaways: list[Verdict]) -> list[str]:
    if not runaways:
        return []
    from agentloop.present.wording import title
    from agentloop.report.text import verdict_text

    summary = f"The agent ran away. {title(runaways[0])}"
    return [summary, *map(verdict_text, runaways)]


def _fail_if_any(faults: list[str]) -> None:
    if faults:
        raise pytest.fail.Exception("\n\n".join(faults), pytrace=False) from None


def _give_up() -> NoReturn:
    pytest.fail(_KEPT_ASKING, pytrace=False)

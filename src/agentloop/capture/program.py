"""Runs and supervises a user's program as a subprocess behind the recording proxy."""

import asyncio
import os
import resource
import signal
from asyncio.subprocess import DEVNULL, STDOUT, Process
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event, current_thread, main_thread
from typing import IO, Any, NamedTuple
from uuid import uuid4

from agentloop.apis.base import Api
from agentloop.apis.registry import DEFAULT_API
from agentloop.capture.alerts import log_warning
from agentloop.capture.hooks import Hook
from agentloop.capture.proxy.environment import require_usable_proxy
from agentloop.capture.proxy.routes import (
    Routing,
    RoutingOptions,
    plan_routing,
    provider_variables_in,
)
from agentloop.capture.proxy.server import Proxy
from agentloop.capture.recorder import Recorder
from agentloop.capture.termination import MARK, POLL_SECONDS, ProcessFamily
from agentloop.capture.wiretap import Wiretap
from agentloop.errors import AgentloopError
from agentloop.trace.events import FOR_ANOTHER_RUN, End, Parent, RunStart
from agentloop.trace.text import one_line, printable

QUIET_SECONDS = 30.0
"""A guarded program that has made no request by then may be bypassing us."""

_MAX_REASONS_SHOWN = 3
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_ENDING_SIGNALS = (*_KEYBOARD_SIGNALS, signal.SIGTERM, signal.SIGHUP)
_FORWARDED_SIGNALS = (*_ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)
_CANCELLED = End(outcome="interrupted", reason="SIGINT", detail="SIGINT ended the program.")
_TERMINATED = End(
    outcome="interrupted",
    reason=FOR_ANOTHER_RUN,
    detail="The program was terminated, since it kept resending a run that had been refused.",
)
_SERVER_RESENDS = (
    "the program keeps resending a run that was refused. It listens on a port, so it may be "
    "serving others, and is left running."
)


class Background(NamedTuple):
    """Options for running a program without stdin, beside others and from any thread."""

    cancelled: Event
    """Set it to end the program and all that it started, as on Ctrl-C."""
    output: IO[bytes] | None = None
    """A file for its stdout and stderr, and for our warnings about it. None discards them."""


class Job(NamedTuple):
    """A program to record, and where its requests go."""

    command: list[str]
    options: RoutingOptions
    routing: Routing
    background: Background | None = None

    @staticmethod
    def plan(command: list[str], options: RoutingOptions, implied: Api = DEFAULT_API) -> "Job":
        """Plan the command's routing. If no API is named, a base URL is for the `implied` one."""
        routing = plan_routing(command, options, implied)
        require_usable_proxy(routing, os.environ)
        return Job(command, options, routing)

    def server_of(self, api: Api) -> str:
        """Describe the server that this API's requests go to, as far as we know."""
        route = self.routing.variables.get(api.provider.variables[0].name)
        return str(route.server.origin()) if route and route.server else "the program's own server"


class Recording(NamedTuple):
    """How a recorded program ended."""

    status: int
    gap: str | None
    """What the trace or the guard missed, if that must fail the job."""


def record_program(
    job: Job, recorder: Recorder, parent: Parent | None = None, hooks: Sequence[Hook] = ()
) -> Recording:
    """Run the program to its end, and close the recorder."""
    options = {"command": job.command, **recorder.limits.as_options()}
    options["environment"] = provider_variables_in(os.environ)
    options["redirected"] = list(job.routing.variables)
    options["apis"] = [api.name for api in job.options.apis]
    start = RunStart(origin="proxy", options=options, parent=parent)
    warn = partial(_warn, background=job.background)
    proxy = Proxy(Wiretap(recorder, start, hooks, job.routing.apis, warn), job.routing)
    try:
        for warning in job.routing.warnings:
            warn(warning)
        status = run_behind_proxy(proxy, job.command, os.environ, job.background)
    finally:
        recorder.close()
        if not recorder.opened:  # an empty trace would stand in the way of the next try
            recorder.destination.files[0].delete()
    if not recorder.opened:
        unguarded = ", so nothing was guarded" * recorder.limits.need_requests
        warn(f"nothing was recorded{unguarded}. {proxy.warnings.why_nothing()}")
    # Verdicts explain why a run looped, so report failures and reached limits here.
    ends = (run.end for run in recorder.runs.values() if run.end)
    reasons = Counter(end.detail for end in ends if end.outcome in ("failed", "capped"))
    for detail, _ in reasons.most_common(_MAX_REASONS_SHOWN):
        warn(one_line(str(detail), 300))
    return Recording(status, proxy.wiretap.gap)


def run_behind_proxy(
    proxy: Proxy,
    command: list[str],
    environment: Mapping[str, str],
    background: Background | None = None,
) -> int:
    """Run a command behind the proxy. Return its status, or 1 if a hook or deadline ended it."""

    async def run() -> int:
        async with proxy.serving(environment) as variables:
            mark = uuid4().hex
            program = await _spawn(command, {**environment, **variables, MARK: mark}, background)
            _raise_open_file_limit()  # only now, so that the program keeps its own limit
            return await _Supervisor(proxy, program, mark, background).wait()

    return asyncio.run(run())


class _Supervisor:
    """Waits for a running program, passes signals on to it, and terminates it if need be."""

    def __init__(
        self, proxy: Proxy, program: Process, mark: str, background: Background | None
    ) -> None:
        self._proxy, self._program, self._background = proxy, program, background
        self._family = ProcessFamily(program.pid, mark)
        self._wiretap, self._recorder = proxy.wiretap, proxy.wiretap.recorder
        self._signal: int | None = None
        self._is_server = False

    async def wait(self) -> int:
        """Wait until the program has ended, close the recording, and return the exit status."""
        if self._recorder.limits.need_requests:
            asyncio.get_running_loop().call_later(QUIET_SECONDS, self._warn_if_no_requests)
        if current_thread() is main_thread():
            for number in _FORWARDED_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    asyncio.get_running_loop().add_signal_handler(number, self._pass_on, number)
        exited = asyncio.ensure_future(self._program.wait())
        end = await self._supervise(exited)
        if end is None and self._should_await_orphans(exited.result()):
            end = await self._supervise(asyncio.ensure_future(self._wait_for_orphans()))
        if end:
            await self._terminate(end, cut_short=True)
            await exited
            return 128 + signal.SIGINT if end is _CANCELLED else 1
        code, halt = exited.result(), self._proxy.halt
        ended_by = self._signal or max(-code, 0)
        end = halt or _end_at_exit(code, ended_by)
        if halt or ended_by:  # a shell dies, and leaves its children running
            await self._terminate(end, cut_short=bool(ended_by))
        else:
            self._wiretap.close(end, cut_short=False)
        self._warn_of_survivors()
        if halt or self._proxy.termination.has_refused:
            return 1
        return code if code >= 0 else 128 - code

    async def _supervise(self, done: asyncio.Future[Any]) -> End | None:
        """Wait for `done`, or for a reason to terminate the program."""
        while not (await asyncio.wait([done], timeout=POLL_SECONDS))[0]:
            if end := self._reason_to_terminate():
                return end
            self._family.watch()
            self._wiretap.tidy()
        return None

    def _reason_to_terminate(self) -> End | None:
        if self._background and self._background.cancelled.is_set():
            return _CANCELLED
        if self._recorder.seconds_left() == 0:
            return self._recorder.limits.out_of_time("The program was terminated.")
        if not self._is_server and self._proxy.termination.keeps_resending():
            self._is_server = self._family.is_listening()
            self._wiretap.warn(_SERVER_RESENDS if self._is_server else str(_TERMINATED.detail))
            return None if self._is_server else _TERMINATED
        return self._proxy.halt

    async def _terminate(self, end: End, *, cut_short: bool) -> None:
        """Refuse all further requests, end the runs, and terminate the program's processes."""
        self._proxy.halt = end
        self._wiretap.close(end, cut_short=cut_short)
        await self._family.terminate()

    def _should_await_orphans(self, code: int) -> bool:
        """Return whether to wait for an agent that the exited program left running.

        This needs a deadline, or we could wait for ever on a daemon.
        """
        if self._signal or code < 0 or self._recorder.limits.deadline is None:
            return False
        is_unfinished = not self._recorder.opened or any(self._wiretap.conversations.under_way())
        return is_unfinished and bool(self._family.living())

    async def _wait_for_orphans(self) -> None:
        while self._family.living() and not self._signal:
            await asyncio.sleep(POLL_SECONDS)

    def _pass_on(self, number: int) -> None:
        """Send the program a signal that we have received."""
        if number in _ENDING_SIGNALS:
            self._signal = number
            self._family.add_children()
        # The terminal has sent its own signals to the program already.
        if number not in _KEYBOARD_SIGNALS or not _in_foreground():
            with suppress(ProcessLookupError):
                self._program.send_signal(number)

    def _warn_if_no_requests(self) -> None:
        if not self._recorder.opened:
            self._proxy.warnings.still_waiting(QUIET_SECONDS)

    def _warn_of_survivors(self) -> None:
        """Warn of processes that still run. Once the proxy closes, they can reach no model."""
        if names := self._family.survivors():
            self._wiretap.warn(
                f"the program has exited and left processes running: {one_line(', '.join(names))}. "
                "The proxy closes now, so their requests through it will fail. Have the program "
                "wait for them, or start a daemon before the recording."
            )


def _end_at_exit(code: int, signal_number: int) -> End:
    """Return the `End` for the runs that the program left open. `signal_number` may be 0."""
    if not signal_number:
        detail = f"The program exited with status {code}."
        return End(outcome="failed" if code else "unknown", reason="exit", detail=detail)
    name = {each.value: each.name for each in signal.Signals}.get(signal_number, str(signal_number))
    return End(outcome="interrupted", reason=name, detail=f"{name} ended the program.")


def _warn(text: str, background: Background | None) -> None:
    if background is None:
        log_warning(text)
    elif background.output:
        os.write(background.output.fileno(), f"agentloop: {printable(text)}\n".encode())


async def _spawn(
    command: list[str], environment: dict[str, str], background: Background | None
) -> Process:
    stdin, stdout, stderr = (
        (DEVNULL, background.output or DEVNULL, STDOUT) if background else (None, None, None)
    )
    try:
        # Its process group and its open files stay the caller's, and so does the terminal.
        return await asyncio.create_subprocess_exec(
            *command, env=environment, close_fds=False, stdin=stdin, stdout=stdout, stderr=stderr
        )
    except OSError as error:
        raise AgentloopError(f"cannot run {command[0]}: {error.strerror}.") from None


def _raise_open_file_limit() -> None:
    """Raise our limit on open files, since we hold two sockets for each of the program's."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))


def _in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False

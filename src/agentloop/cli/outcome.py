"""Runs `record`, `replay` and `fork` to their end, prints the outcome, and exits."""

import os
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TextIO

import typer

from agentloop.batch import LogResult
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import FEW_RUNS, Recorder
from agentloop.cli.console import tell, warn
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.present import wording
from agentloop.present.replays import divergence_text
from agentloop.present.terminal import Terminal
from agentloop.report.text import report, verdict_text
from agentloop.trace.blocks import prose_in
from agentloop.trace.events import End
from agentloop.trace.jsontext import show
from agentloop.trace.text import count, printable

if TYPE_CHECKING:
    from agentloop.agent.clients import ModelClient
    from agentloop.agent.config import Agent
    from agentloop.agent.messages import LoopRun
    from agentloop.capture.program import Job, Recording
    from agentloop.replay.fork import ForkPoint
    from agentloop.replay.playback import Playback
    from agentloop.replay.recorded import LoadedLog

_SHOWN = 3
"""How many kinds of runaway are shown at the end of a long recording."""


def run_agent(client: "ModelClient", agent: "Agent", loop_run: "LoopRun") -> int:
    """Run the built-in loop, print its outcome, and return the exit status."""
    from agentloop.agent.run import carry_out

    try:
        status = int(carry_out(client, agent, loop_run).outcome != "finished")
    except KeyboardInterrupt:
        status = 130
    except SystemExit as terminated:
        status = int(terminated.code or 0)
    _print_loop_outcome(loop_run)
    return status or 2 * loop_run.recorder.destination.incomplete


def exit_with(status: int) -> NoReturn:
    """Exit with this status, without waiting for a tool that was abandoned."""
    from agentloop.agent.waiting import anything_abandoned

    if anything_abandoned():
        # Python would wait at exit for any thread pool that the abandoned tool is using.
        sys.stdout.flush()
        os._exit(status)
    raise typer.Exit(status)


def run_program(job: "Job", limits: Limits, output: Path | None, *, require_run: bool) -> NoReturn:
    """Record a program, print its verdicts, and exit with its status."""
    from agentloop.capture.program import record_program

    words = [Path(word).name for word in job.command if "=" not in word]  # one may be a secret
    recorder = Recorder(output, " ".join(words[:2]), limits)
    recording = record_program(job, recorder)
    print_program_outcome(recorder)
    if require_run and not (recorder.opened or recording.gap or recording.status):
        gap = "a recorded run is required. If it may make no request, add --no-require-run."
        recording = recording._replace(gap=gap)
    exit_as_program(recording)


def exit_as_program(recording: "Recording") -> NoReturn:
    """Exit with the program's own status, but never with 0 if the recording has a gap."""
    if recording.gap and not recording.status:
        raise AgentloopError(f"the program exited with 0, but {recording.gap}")
    if recording.gap:
        warn(recording.gap)
    raise typer.Exit(recording.status)


def print_program_outcome(recorder: Recorder) -> None:
    """Print each run's verdict. For many runs, print only a few runaways and the totals."""
    if not recorder.opened:
        return
    verdicts, terminal = tuple(recorder.verdicts()), Terminal.of(sys.stderr)
    if recorder.opened <= FEW_RUNS:
        tell("\n" + "".join(report([LogResult(str(recorder.path), verdicts)], terminal=terminal)))
    else:
        runaways = [verdict for verdict in verdicts if verdict.runaway]
        for verdict in list({each.signature: each for each in runaways[::-1]}.values())[-_SHOWN:]:
            tell(f"\n{format_verdict(verdict, sys.stderr)}")
        found = recorder.count_runaways()
        total = f"{count(found, 'runaway') if found else 'No runaway'} in {recorder.opened:,} runs"
        tell(f"\n{total}. `agentloop diagnose` lists each run.")
    _print_trace_path(recorder)


def announce_fork(point: "ForkPoint", server: str) -> None:
    run = wording.place(wording.shown(point.verdict))
    tell(f"Forking {run} at turn {point.turn}, which goes to {server}.")


def print_fork_outcome(
    point: "ForkPoint", verdict: Verdict, doubt: str | None = None, *, ran_code: bool = False
) -> None:
    """Print how the fork ended, beside its parent. `doubt` is why it may be the wrong run."""
    parent, caveat = point.verdict, ""
    if doubt:
        title = f"Not sure which run is the forked one. {doubt}\nRun {verdict.run} may be it"
        title += ", and runs away" * verdict.runaway
    elif verdict.outcome == "finished" and not verdict.runaway:
        title = "The run now ends" if parent.outcome != "finished" else "The run ends"
        if point.is_fault_of_their_loop and not ran_code:
            title = "In the built-in loop the run ends"
            caveat = "\nThe fault is in your own loop, which did not run. Test it with -- COMMAND."
        elif point.stall:
            caveat = "\nThat is one sample, with no control. `agentloop prove` measures a change."
    else:
        title = "The run still runs away" if verdict.runaway else "The run did not finish"
    now, then = (f"{each.outcome} after {count(each.turns, 'turn')}" for each in (verdict, parent))
    command = ["agentloop", "diff", parent.source, verdict.source]
    for flag, number in (("--run-a", parent.run), ("--run-b", verdict.run)):
        command += [flag, str(number)] if number else []
    tell(printable(f"\n{title}: {now} (before: {then}).{caveat}\nCompare: {shlex.join(command)}"))


def print_replay_outcome(playback: "Playback", log: "LoadedLog", stream: TextIO) -> None:
    terminal = Terminal.of(stream)
    if divergence := playback.divergence:
        run = divergence.run if len(log.runs) > 1 else None
        text = divergence_text(
            terminal, run, divergence.turn, divergence.what, divergence.differences
        )
        print(text, file=stream)
        return
    runs = [tape.run for tape in playback.tapes]
    played = count(playback.replies, "turn")
    if playback.failures:
        played += f" and {count(playback.failures, 'failed attempt')}"
    if len(runs) > 1:
        played += f" in {len(runs)} runs"
    elif runs and (parent := runs[0].start.parent) and runs[0].start.made_by_our_loop:
        played += f" from the fork at turn {parent.turn}"
    if any(run.was_cut_short for run in runs):
        played += ", up to where the recording was cut short"
    print(f"{terminal.paint('✓ The same as recorded:', 'sound')} {played}.", file=stream)
    if ignored := Counter(each.noun for each in playback.comparison.ignored):
        values = ", ".join(count(times, noun) for noun, times in sorted(ignored.items()))
        print(f"  Ignored, since they cannot be the same twice: {values}.", file=stream)


def format_verdict(verdict: Verdict, stream: TextIO) -> str:
    terminal = Terminal.of(stream)
    return verdict_text(verdict, colour=terminal.colour, width=terminal.width)


def _print_loop_outcome(loop_run: "LoopRun") -> None:
    recorder = loop_run.recorder
    (verdict,), end = recorder.verdicts(), recorder.runs[0].end
    assert end is not None
    tell("")
    if end.outcome == "finished":
        print(printable(_answer(end, loop_run)), flush=True)
        tell(f"\n{format_verdict(verdict, sys.stderr)}")
    else:
        if recorder.runs[0].guard_end and loop_run.messages[-1]["role"] == "assistant":
            print(printable(_answer(end, loop_run)) + "\n", flush=True)
        if end.outcome != "stopped":  # the guard's reason is the verdict itself
            tell(printable(end.detail or str(end.reason)) + "\n")
        print(format_verdict(verdict, sys.stdout), flush=True)
    if verdict.usd is None and verdict.tokens:
        tell(f"\nCost: unknown, since no price is known for {printable(str(verdict.model))}.")
    _print_trace_path(recorder)


def _answer(end: End, loop_run: "LoopRun") -> str:
    if payload := (end.work or {}).get("payload"):
        return show(payload)
    return loop_run.recorder.masker.text(prose_in(loop_run.messages[-1]["content"]))


def _print_trace_path(recorder: Recorder) -> None:
    later = len(recorder.destination.files) - 1
    remarks = f", and {count(later, 'later file')} beside it" * bool(later)
    remarks += " (incomplete)" * recorder.destination.incomplete
    tell(printable(f"Trace: {recorder.path}{remarks}"))

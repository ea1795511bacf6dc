"""The `agentloop demo` command: record, diagnose and prove sample runs with a scripted model."""

import sys


def demo() -> None:
    """Record sample runs with the scripted model, diagnose them, review one, and prove a fix.

    It needs no key and no network. One run is healthy, and the others run away, each for a
    different cause. The traces go to traces/.

    \b
    Example:
      agentloop demo
    """
    from agentloop.agent.samples import DEMO_RUNS
    from agentloop.cli.console import tell
    from agentloop.cli.outcome import format_verdict
    from agentloop.tui.launch import inspect_path, on_terminal

    tell(f"Recording {len(DEMO_RUNS)} runs of the real loop with a scripted model.\n")
    verdicts = []
    for run in DEMO_RUNS:
        verdicts.append(run.record())
        print(format_verdict(verdicts[-1], sys.stdout), end="\n\n", flush=True)
    first_runaway = next(verdict for verdict in verdicts if verdict.runaway)
    tell("The reviewer is scripted too. It fills in the blanks of one answer, and reads nothing.")
    tell(f"$ {first_runaway.command} --review")
    _prove(first_runaway.source)
    if on_terminal():
        inspect_path(verdicts[-1].source)


def _prove(path: str) -> None:
    from agentloop.agent.defaults import SAMPLES
    from agentloop.capture.limits import Limits
    from agentloop.cli.console import warn
    from agentloop.cli.proving import fork_command, run_trial
    from agentloop.cli.reviewing import suggest_changes
    from agentloop.replay.fork import ForkPoint
    from agentloop.replay.prove.samples import Sampler
    from agentloop.replay.recorded import LoadedLog
    from agentloop.review.reviewer import ReviewOptions

    point = ForkPoint.choose(LoadedLog.load(path, warn), None, None, [], deep=True)
    verdict, suggested, limits = suggest_changes(point, ReviewOptions(point.model))
    point, sampler = point._replace(verdict=verdict), Sampler(Limits(), to_the_end=False, shared={})
    fork = fork_command(point, sampler, None)
    run_trial(point, sampler, {}, limits, SAMPLES, None, "text", fork, suggested)

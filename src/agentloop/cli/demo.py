"""`agentloop demo`."""

import sys


def demo() -> None:
    """Record sample runs with the scripted model, diagnose them, and open one.

    It needs no key and no network. One run is healthy, and the others run away, each for a
    different cause. The traces go to traces/.

    \b
    Example:
      agentloop demo
    """
    from agentloop.agent.samples import SAMPLES
    from agentloop.cli.console import tell
    from agentloop.cli.outcome import shown
    from agentloop.tui.launch import inspect_path, on_terminal

    tell(f"Recording {len(SAMPLES)} runs of the real loop with a scripted model.\n")
    for sample in SAMPLES:
        verdict = sample.record()
        print(shown(verdict, sys.stdout), end="\n\n", flush=True)
    if on_terminal():
        inspect_path(verdict.source)

"""The `agentloop fork` command: rerun a recorded run from one turn, with a change."""

from typing import Annotated

import typer

from agentloop.cli import options


def fork(
    context: typer.Context,
    trace: options.Log,
    run: options.ForkedRun = None,
    turn: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="The turn to ask again. Default: the onset, the turn after a replaced result, or "
            "with --note one deep in the stall.",
        ),
    ] = None,
    result: options.Results = None,
    note: options.Note = None,
    output: options.Output = None,
    api: options.Apis = None,
    model: options.Model = None,
    system: options.System = None,
    tools: options.Tools = None,
    tool_choice: options.ToolChoice = None,
    finish_tool: options.FinishTool = None,
    tool_timeout: options.ToolTimeout = None,
    max_tokens: options.MaxTokens = None,
    base_url: options.BaseUrl = None,
    host: options.Hosts = None,
    no_intercept: options.NoIntercept = False,
    max_steps: options.MaxSteps = None,
    deadline: options.Deadline = None,
    max_cost: options.ForkMaxCost = None,
    max_unpriced_tokens: options.MaxUnpricedTokens = None,
    guard: options.Guard = False,
    guard_mode: options.GuardMode = None,
) -> None:
    """Keep a run up to a turn, ask that turn again with a change, and see whether it now ends.

    This calls the model, and is one sample: `agentloop prove` measures a change against a control.
    What is left out is as recorded, apart from the server, which a log never chooses. Limits count
    from the fork. Exits with 0 if the run finished, 1 if it did not, and 2 if it could not start.
    A program keeps its own output and exit status.

    \b
    Examples:
      agentloop fork traces/examples/forced-tool-choice.jsonl --tool-choice auto
      agentloop fork traces/examples/empty-result.jsonl --result '1=Nothing matched.'
      agentloop fork nightly.jsonl --guard -- python my_fixed_agent.py
    """
    from agentloop.capture.recorder import Recorder
    from agentloop.cli import outcome
    from agentloop.cli.console import show_event, warn
    from agentloop.replay.budget import with_caps
    from agentloop.replay.fork import ForkPoint
    from agentloop.replay.recorded import LoadedLog

    command = options.program(context)
    log, named = LoadedLog.load(trace, warn), next(iter(options.apis(api)), None)
    point = ForkPoint.choose(log, run, turn, result or [], note=note, api=named, model=model)
    given = options.given(max_steps=max_steps, deadline=deadline)
    given |= options.guard_fields(guard, guard_mode)
    limits = with_caps(point.limits(**given), max_cost, max_unpriced_tokens)
    changes = options.given(
        model=model,
        system=system,
        tool_choice=tool_choice,
        finish_tool=finish_tool,
        tool_timeout=tool_timeout,
        max_tokens=max_tokens,
    )

    if command:
        from agentloop.replay.fork_program import ProgramFork

        options.refuse_for_program(tools=tools, **changes)
        job = options.forked_job(command, options.routing(api, base_url, host, no_intercept), point)
        recorder = Recorder(output, point.name, limits)
        outcome.announce_fork(point, job.server_of(point.api))
        program = ProgramFork(point, warn)
        recording, verdict = program.carry_out(job, recorder)
        outcome.print_program_outcome(recorder)
        if verdict is None:
            warn(
                f"the program never asked for turn {point.turn} of the run, so nothing was forked."
            )
            raise typer.Exit(recording.status or 1)
        outcome.print_fork_outcome(point, verdict, program.doubt, ran_code=True)
        outcome.exit_as_program(recording)

    from agentloop.agent.defaults import DEADLINE, MAX_STEPS
    from agentloop.agent.run import open_recorder
    from agentloop.agent.tools import load_tools
    from agentloop.replay.fork_loop import LoopFork

    options.refuse_for_loop(host, no_intercept)
    forked = LoopFork(point, changes, load_tools(tools) if tools else None, options.loop_api(api))
    client, bounded = forked.connect(base_url), limits.or_else(MAX_STEPS, DEADLINE)
    recorder = open_recorder(client, forked.agent, bounded, output, point.name, show_event)
    outcome.announce_fork(point, client.server)
    status = outcome.run_agent(client, forked.agent, forked.resume(recorder, client))
    outcome.print_fork_outcome(point, recorder.verdicts()[0])
    outcome.exit_with(status)

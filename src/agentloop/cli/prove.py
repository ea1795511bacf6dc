"""The `agentloop prove` command: sample a stuck turn to test whether a change helps."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from agentloop.agent import defaults
from agentloop.cli import options


def prove(
    context: typer.Context,
    path: options.Log,
    run: options.ForkedRun = None,
    turn: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="The turn to ask again. Default: one deep in the stall, or the turn after a "
            "replaced result.",
        ),
    ] = None,
    samples: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="How many in each arm.")
    ] = defaults.SAMPLES,
    note: options.Note = None,
    result: options.Results = None,
    system: options.System = None,
    tool_choice: options.ToolChoice = None,
    finish_tool: options.FinishTool = None,
    max_tokens: options.MaxTokens = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For a recorded run, a change to test. For another log or another --api, the "
            "model of every arm.",
        ),
    ] = None,
    api: options.Apis = None,
    base_url: options.BaseUrl = None,
    host: options.Hosts = None,
    no_intercept: options.NoIntercept = False,
    tools: Annotated[
        str | None,
        typer.Option(metavar="FILE.py|MODULE", help="Run each sample to its end, with these."),
    ] = None,
    tool_timeout: options.ToolTimeout = None,
    max_steps: options.MaxSteps = None,
    deadline: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Time for all the samples together.")
    ] = None,
    max_cost: Annotated[
        float | None,
        typer.Option(
            metavar="USD",
            help=f"Dollars for all the samples together. Default: {defaults.MAX_COST:g}.",
        ),
    ] = None,
    max_unpriced_tokens: options.MaxUnpricedTokens = None,
    guard: Annotated[
        bool, typer.Option("--guard", help="As by default, stop a sample that is still a runaway.")
    ] = False,
    guard_mode: Annotated[
        Literal["stop", "steer", "observe"] | None,
        typer.Option(help="steer is a change to test, with each sample run to its end."),
    ] = None,
    review: Annotated[
        bool,
        typer.Option("--review", help="Have the model find the root, and test its changes too."),
    ] = False,
    format: Annotated[Literal["text", "json"], typer.Option(help="The kind of output.")] = "text",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Keep the samples here, as traces."),
    ] = None,
) -> None:
    """Ask a stuck turn again and again, with and without a change, and say whether it helps.

    This calls the model, and does not start if the expected cost is above --max-cost. With no
    change given, it tries the remedies that fit the verdict. It runs none of your code unless you
    give --tools or a COMMAND.

    Exits with 0 if a change helps, 1 if none was shown to, and 2 if it could not run.

    \b
    Examples:
      agentloop prove traces/examples/empty-result.jsonl
      agentloop prove traces/examples/empty-result.jsonl --review
      agentloop prove messages.json --model gpt-5.4-mini --note "Stop searching." --max-cost 1
      agentloop prove nightly.jsonl -- python my_fixed_agent.py
    """
    from contextlib import redirect_stdout
    from functools import partial

    from agentloop.agent.tools import load_tools
    from agentloop.capture.limits import Limits
    from agentloop.cli.console import warn
    from agentloop.cli.outcome import exit_with
    from agentloop.cli.proving import fork_command, run_trial
    from agentloop.cli.reviewing import suggest_changes
    from agentloop.replay.budget import with_caps
    from agentloop.replay.fork import ForkPoint
    from agentloop.replay.prove.samples import Sampler
    from agentloop.replay.recorded import LoadedLog
    from agentloop.review.answer import Change
    from agentloop.review.reviewer import ReviewOptions

    command, named = options.program(context), options.apis(api)
    uncapped = Limits(max_steps, deadline, **options.guard_fields(guard, guard_mode))
    limits = with_caps(uncapped, max_cost, max_unpriced_tokens)
    log, first = LoadedLog.load(path, warn), next(iter(named), None)
    choose = partial(ForkPoint.choose, note=note, deep=True, api=first, model=model)
    point, suggested = choose(log, run, turn, result or []), tuple[Change, ...]()
    changes = options.given(
        system=system, tool_choice=tool_choice, finish_tool=finish_tool, max_tokens=max_tokens
    )
    shared = options.given(tool_timeout=tool_timeout)
    if model:
        can_ask_own = not point.assumed and first in (None, point.api)
        (changes if can_ask_own and model != point.verdict.model else shared)["model"] = model
    sampler = Sampler(
        Limits(max_steps, guard=guard_mode != "observe"),
        to_the_end=bool(command or tools or guard_mode == "steer"),
        shared=shared,
        base_url=base_url,
    )
    if command:
        options.refuse_for_program(
            tools=tools,
            model=model,
            system=system,
            finish_tool=finish_tool,
            tool_timeout=tool_timeout,
        )
        chosen = options.routing(api, base_url, host, no_intercept)
        sampler.job = options.forked_job(command, chosen, point)
    else:
        options.refuse_for_loop(host, no_intercept)
        sampler.api = options.loop_api(api)
        with redirect_stdout(sys.stderr):
            sampler.functions = load_tools(tools) if tools else None
    if review:
        asked = ReviewOptions(model or point.model, first or point.api, base_url, limits)
        verdict, suggested, limits = suggest_changes(point, asked)
        point = choose(log, verdict.run, turn, result or [], verdict=verdict)
    fork = fork_command(point, sampler, tools)
    exit_with(run_trial(point, sampler, changes, limits, samples, output, format, fork, suggested))

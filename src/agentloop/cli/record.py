"""The `agentloop record` command: record the built-in loop, or any program, to a trace."""

from typing import Annotated

import typer

from agentloop.agent import defaults
from agentloop.cli import options
from agentloop.errors import AgentloopError


def record(
    context: typer.Context,
    prompt: Annotated[
        str | None,
        typer.Argument(metavar="PROMPT | -- COMMAND...", help="A task, or a program to run."),
    ] = None,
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
    max_cost: options.MaxCost = None,
    guard: options.Guard = False,
    guard_mode: options.GuardMode = None,
    require_run: Annotated[
        bool,
        typer.Option(help="Exit with 2 if a COMMAND succeeds with nothing recorded."),
    ] = True,
) -> None:
    """Record the built-in loop on a PROMPT, or any program that calls a model.

    A program's requests to the APIs of Anthropic, OpenAI, Gemini and Bedrock are all recorded.
    agentloop acts as its HTTPS proxy, decrypts only its connections to model hosts, and never
    changes where a request goes.

    Exits with 0 if the run finished, 1 if it did not, and 2 if it could not start or be written.
    A program keeps its own output and exit status, unless a limit or the guard ended it. Its 0
    becomes 2 if nothing was recorded, if a model request bypassed the guard or a limit, or if part
    of the trace could not be written.

    \b
    Examples:
      agentloop record "What's 847 times 39, minus 12?" --model scripted
      agentloop record --guard --deadline 900 -- python my_agent.py
      agentloop record --guard-mode steer -- claude -p "Fix the failing test."
    """
    from agentloop.capture.limits import Limits
    from agentloop.cli import outcome

    command = options.program(context)
    if (prompt is None) == (command is None):
        raise AgentloopError("record takes either a PROMPT in quotes, or -- and a COMMAND.")
    limits = Limits(max_steps, deadline, max_cost, **options.guard_fields(guard, guard_mode))
    settings = options.given(
        model=model,
        system=system,
        finish_tool=finish_tool,
        tool_timeout=tool_timeout,
        max_tokens=max_tokens,
    )
    if prompt is None:
        from agentloop.capture.program import Job

        options.refuse_for_program(tools=tools, tool_choice=tool_choice, **settings)
        job = Job.plan(command or [], options.routing(api, base_url, host, no_intercept))
        outcome.run_program(job, limits, output, require_run=require_run)

    from agentloop.agent.clients import connect
    from agentloop.agent.config import Agent
    from agentloop.agent.run import begin, first_message, open_recorder
    from agentloop.agent.tools import load_tools
    from agentloop.apis.registry import DEFAULT_API
    from agentloop.cli.console import show_event

    options.refuse_for_loop(host, no_intercept)
    message, spoken = first_message(prompt), options.loop_api(api) or DEFAULT_API
    settings.setdefault("model", defaults.MODELS[spoken.name])
    limits = limits.or_else(defaults.MAX_STEPS, defaults.DEADLINE)
    agent = Agent(tool_choice=defaults.tool_choice(tool_choice, own_tools=bool(tools)), **settings)
    agent = agent.with_tools(load_tools(tools) if tools else None)
    client = connect(agent.model, base_url, spoken)
    recorder = open_recorder(client, agent, limits, output, prompt, show_event)
    outcome.exit_with(outcome.run_agent(client, agent, begin(message, agent, recorder, client)))

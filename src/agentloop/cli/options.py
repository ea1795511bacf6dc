"""The arguments and options that commands share. An option is None where it was left out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agentloop.agent import defaults
from agentloop.errors import AgentloopError

if TYPE_CHECKING:
    from agentloop.apis.base import Api
    from agentloop.capture.program import Job
    from agentloop.capture.proxy.routes import RoutingOptions
    from agentloop.diagnosis.settings import Settings
    from agentloop.redaction.redactor import Redaction
    from agentloop.replay.fork import ForkPoint
    from agentloop.review.reviewer import ReviewOptions
    from agentloop.trace.events import RedactionLevel

Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Logs, folders, .zip or .tar.gz; - for stdin."),
]
Trace = Annotated[
    str, typer.Argument(metavar="TRACE [-- COMMAND...]", help="A trace, a HAR file or a cassette.")
]
Log = Annotated[str, typer.Argument(metavar="PATH [-- COMMAND...]", help="Any log that we read.")]
ForkedRun = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="The run, from 0. Default: the first runaway."),
]
Results = Annotated[
    list[str] | None,
    typer.Option(
        "--result",
        metavar="CALL=TEXT",
        help="Keep a call, named by its number or id, and replace its result. Repeatable.",
    ),
]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Add this to the latest result.")]
OnlyRun = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Only this run, counted from 0.")
]
Redact = Annotated[
    Literal["personal", "all"] | None,
    typer.Option(
        help="Replace personal data, or every word and number, with stand-ins. personal does not "
        "find names in prose."
    ),
]


def _output_path(text: str) -> Path | None:
    from agentloop.capture.destination import output_path

    return output_path(text)


Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        parser=_output_path,
        help="A new file, or a folder in which new files are started. Default: traces/.",
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help=f"A model; scripted and scripted:FILE need no key. Default: {defaults.MODEL}, "
        "or a small one of the --api.",
    ),
]
System = Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")]
Tools = Annotated[
    str | None,
    typer.Option(metavar="FILE.py|MODULE", help="Your functions, in place of the calculator."),
]
ToolChoice = Annotated[
    defaults.ToolChoice | None,
    typer.Option(
        help="When a tool call is forced: never, on turn 0, or always (which cannot stop). "
        "Default: first with the calculator, auto with --tools."
    ),
]
FinishTool = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Offer a tool by which the model finishes or gives up."),
]
ToolTimeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", help=f"Abandon a call after this. Default: {defaults.TOOL_TIMEOUT:g}."
    ),
]
MaxTokens = Annotated[
    int | None,
    typer.Option(metavar="N", help=f"The longest reply. Default: {defaults.MAX_TOKENS}."),
]
BaseUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="The server of the one --api, else Anthropic's. Default: that API's variable, such as "
        "OPENAI_BASE_URL, else its provider.",
    ),
]
Apis = Annotated[
    list[str] | None,
    typer.Option(
        "--api",
        metavar="NAME",
        help=f"{', '.join(defaults.MODELS)}: the one for the built-in loop to speak. With a "
        "COMMAND it is repeatable, and its base-URL variable is set, which reaches clients that "
        "ignore proxies. The APIs not named are left alone.",
    ),
]
Hosts = Annotated[
    list[str] | None,
    typer.Option(
        "--host",
        metavar="HOST[:PORT]",
        help="A further model server that a COMMAND calls, such as your gateway. Repeatable.",
    ),
]
NoIntercept = Annotated[
    bool,
    typer.Option(
        "--no-intercept",
        help="Do not be a COMMAND's HTTPS proxy. Only redirected base-URL variables are seen.",
    ),
]
MaxSteps = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help=f"Turns in a conversation. Default: {defaults.MAX_STEPS}; none for a COMMAND.",
    ),
]
Deadline = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", help=f"Time in all. Default: {defaults.DEADLINE:g}; none for a COMMAND."
    ),
]
MaxCost = Annotated[
    float | None,
    typer.Option(metavar="USD", help="Stop once this much is spent, counting requests in flight."),
]
ForkMaxCost = Annotated[
    float | None,
    typer.Option(
        metavar="USD",
        help=f"Dollars in all. Default: {defaults.MAX_COST:g}, or the recorded cap if it is lower.",
    ),
]
MaxUnpricedTokens = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Tokens in all for models with no known price. Default: "
        f"{defaults.MAX_UNPRICED_TOKENS:,}, but --max-cost alone refuses such a model.",
    ),
]
Guard = Annotated[bool, typer.Option("--guard", help="End a run as soon as it is a runaway.")]
GuardMode = Annotated[
    Literal["stop", "steer", "observe"] | None,
    typer.Option(
        help="Implies --guard. stop ends a runaway; steer gives it a note, then a last turn with "
        "tools off, then stops it; observe only reports it."
    ),
]


def program(context: typer.Context) -> list[str] | None:
    """Return the command that followed `--`, or None if there was no `--`."""
    command: list[str] | None = context.obj
    if command == []:
        raise AgentloopError("a COMMAND must follow --.")
    return command


def apis(names: list[str] | None) -> list["Api"]:
    from agentloop.apis.registry import api_named

    return [api_named(name) for name in dict.fromkeys(names or ())]


def loop_api(names: list[str] | None) -> "Api | None":
    """Return the one --api for the built-in loop, if any. Raise if there are several."""
    named = apis(names)
    if len(named) > 1:
        raise AgentloopError("the built-in loop speaks one --api. Several are for a COMMAND.")
    return named[0] if named else None


def reviewing(
    review: bool,
    model: str | None,
    api: str | None,
    base_url: str | None,
    max_cost: float | None,
    max_unpriced_tokens: int | None,
) -> "ReviewOptions | None":
    """Return the review options, or None without `--review`. Raise if one is given without it."""
    if not review:
        named = given(
            model=model,
            api=api,
            base_url=base_url,
            max_cost=max_cost,
            max_unpriced_tokens=max_unpriced_tokens,
        )
        if named:
            raise AgentloopError(f"--{next(iter(named)).replace('_', '-')} needs --review.")
        return None
    from agentloop.capture.limits import Limits
    from agentloop.replay.budget import with_caps
    from agentloop.review.reviewer import ReviewOptions

    limits = with_caps(Limits(), max_cost, max_unpriced_tokens)
    return ReviewOptions(model, loop_api([api] if api else None), base_url, limits)


def routing(
    names: list[str] | None, base_url: str | None, hosts: list[str] | None, no_intercept: bool
) -> "RoutingOptions":
    from agentloop.capture.proxy.routes import RoutingOptions

    return RoutingOptions(apis(names), base_url, hosts or (), not no_intercept)


def forked_job(command: list[str], chosen: "RoutingOptions", point: "ForkPoint") -> "Job":
    """Plan a program's fork. By default it names the APIs that its recording named."""
    from agentloop.apis.registry import APIS
    from agentloop.capture.program import Job
    from agentloop.replay.fork_program import require_whole_replies
    from agentloop.replay.server_check import require_server_for_program
    from agentloop.trace.fields import list_at

    recorded = list_at(point.run.start.options, "apis")
    named = chosen.apis or [api for api in APIS if api.name in recorded]
    job = Job.plan(command, chosen._replace(apis=named), implied=point.api)
    if point.api not in job.routing.apis:  # and so no limit would hold
        raise AgentloopError(f"the run is on {point.api.name}, which --api leaves out.")
    require_server_for_program(point, job)
    require_whole_replies(point)
    return job


def redaction(level: "RedactionLevel", settings: "Settings") -> "Redaction":
    from agentloop.cli.console import warn
    from agentloop.redaction.redactor import Redaction

    if level == "personal":
        warn(
            "--redact personal does not find names or addresses in prose. "
            "Read the output before you share it, or use --redact all."
        )
    return Redaction.fresh(level, settings)


def given(**options: Any) -> dict[str, Any]:
    """Return the options that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def guard_fields(guard: bool, mode: str | None) -> dict[str, Any]:
    """Return the `Limits` fields for --guard and --guard-mode, if either was given."""
    return {"guard": True, "guard_mode": mode or "stop"} if guard or mode else {}


def refuse_for_program(**options: Any) -> None:
    """Raise if any of these built-in loop options was given with a COMMAND."""
    if names := [f"--{name.replace('_', '-')}" for name in given(**options)]:
        raise AgentloopError(f"{', '.join(names)}: only for the built-in loop, not for a COMMAND.")


def refuse_for_loop(hosts: list[str] | None, no_intercept: bool) -> None:
    """Raise if a proxy option was given for the built-in loop, which needs no proxy."""
    if hosts or no_intercept:
        raise AgentloopError("--host and --no-intercept are for a COMMAND. Use --base-url here.")

"""Loading a log's runs, and recovering the history, agent and headers needed to rerun one."""

import re
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import msgspec

from agentloop.agent.config import Agent
from agentloop.agent.tools import Tool
from agentloop.apis.registry import api_named
from agentloop.diagnosis.per_run import diagnose_events
from agentloop.diagnosis.settings import load_settings
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.importers.load import events_at
from agentloop.trace.blocks import SYSTEM_WIRE, WIRE, Call
from agentloop.trace.events import OUR_FORMAT, End, Event, Intervention, Request, RunStart
from agentloop.trace.fields import object_at
from agentloop.trace.index import Context, RunIndex, index_runs
from agentloop.trace.jsontext import Json
from agentloop.trace.text import count
from agentloop.trace.turns import forces_call

T = TypeVar("T")

INCIDENTAL_SETTINGS = (
    *("stream", "stream_options", "metadata", "cache_control", "prompt_cache_key"),
    *("thread", "previous_response_id", "conversation", "background", WIRE, SYSTEM_WIRE),
)
"""The settings that say how a request is sent, and not what the model is asked."""
_SENT = ("model", "system", "max_tokens")
_OPTIONS = ("tool_choice", "tool_timeout")


class LoadedLog(NamedTuple):
    """All the runs at a path, in any supported format."""

    source: str
    runs: list[RunIndex]

    @staticmethod
    def load(path: str, warn: Callable[[str], None]) -> "LoadedLog":
        if runs := index_runs(events_at(path, warn)):
            return LoadedLog(path, runs)
        raise AgentloopError(f"{path}: no run was found")

    def run(self, number: int) -> RunIndex:
        if number >= len(self.runs):
            held = count(len(self.runs), "run")
            raise AgentloopError(f"{self.source}: there is no run {number}; it has {held}, from 0")
        return self.runs[number]

    def verdict(self, run: RunIndex) -> Verdict:
        (verdict,) = diagnose_events(run, self.source, OUR_FORMAT, load_settings())
        return verdict

    def require_requests(self, runs: Sequence[RunIndex]) -> None:
        if not any(run.request_places for run in runs):
            raise AgentloopError(
                f"{self.source} holds no request to a model, so it cannot be replayed. "
                "Record the agent with `agentloop record -- COMMAND`, or ask a turn of this log "
                "again with `agentloop fork` or `agentloop prove`."
            )


class Past(NamedTuple):
    """A run's events and context just before a turn, renumbered as run 0 and retimed to end now.

    The events are the agent's own. Only the context still has what our guard added.
    """

    events: list[Event]
    context: Context

    @staticmethod
    def before(run: RunIndex, turn: int) -> "Past":
        place = _request_for(run, turn)
        if place is None:  # the run ended first, so the request is the last one and what followed
            place, reply = len(run), run.turn_places[-1]
            context = run.context(reply)
            later = [each.index for each in run.messages(reply)]
            context = replace(context, indexes=context.indexes + later)
        else:
            context = run.context(place)
        earlier = map(run.__getitem__, range(place))
        events = [event for event in earlier if not isinstance(event, End | Intervention)]
        since = time.time() - max(event.time or 0 for event in events)
        moved: list[Event] = [
            msgspec.structs.replace(event, run=0, time=event.time and round(event.time + since, 3))
            for event in events
        ]
        return Past(moved, context)


def _request_for(run: RunIndex, turn: int) -> int | None:
    """Return the place of the first request for this turn, if one was made."""
    position = bisect_right(run.request_places, run.turn_places[turn - 1] if turn else -1)
    return run.request_places[position] if position < len(run.request_places) else None


def hosts_of(run: RunIndex) -> list[str]:
    """Return the hosts that a run was recorded against."""
    later = (
        event.host for event in map(run.__getitem__, run.request_places) if type(event) is Request
    )
    return list(dict.fromkeys(filter(None, (run.start.host, *later))))


def betas_and_cache_markers(run: RunIndex, turn: int) -> tuple[str | None, Json]:
    """Return the beta header and cache markers of a turn's request, or the latest before it."""
    last = _request_for(run, turn) or len(run)
    header, markers = "", Json()
    for request in (run[place] for place in run.request_places if place <= last):
        assert isinstance(request, Request)
        header = header if request.betas is None else request.betas
        markers = request.cache_markers or markers
    # An `oauth-` beta goes with a subscription's login, and would not suit an API key.
    betas = re.findall(r"(?a)(?<![\w.=-])(?!oauth-)[\w.=-]+", header)
    return ",".join(betas) or None, markers


def first_requested_turn(run: RunIndex) -> int:
    """Return the first turn with a request. A resumed run has earlier turns only as history."""
    return run.turn_at(run.request_places[0]) + 1


def as_settings(fields: object, kind: type[T]) -> T:
    """Convert recorded settings to `kind`, checking their types, since they come from a file."""
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise AgentloopError(f"the recorded settings cannot be used: {error}") from None


def recorded_agent(start: RunStart, settings: Json, perform: Callable[[Call], Json]) -> Agent:
    """Build the agent of a recorded run. A trace holds no code, so `perform` runs every tool."""
    options = start.options or {}
    fields = {"max_tokens": None} | {key: settings[key] for key in _SENT if key in settings}
    fields["settings"] = api_named(start.api).settings_to_resend(settings)
    fields["finish_tool"] = start.finish_tool
    if forces_call(settings.get("tool_choice")):
        fields["tool_choice"] = "always"  # unless our loop's options say that it was `first`
        fields["forced_tool"] = object_at(settings, "tool_choice").get("name")
    fields |= {key: options[key] for key in _OPTIONS if key in options}
    definitions = as_settings(settings.get("tools") or [], list[Json])
    tools = tuple(Tool(each, perform) for each in definitions if "name" in each)
    nameless = tuple(each for each in definitions if "name" not in each)
    return replace(as_settings(fields, Agent), tools=tools, server_tools=nameless)


def unsent_settings(settings: Json, agent: Agent) -> list[str]:
    """Return the names of the recorded settings that the built-in loop does not send."""
    known = (*_SENT, "tools", "tool_choice", *INCIDENTAL_SETTINGS, *agent.settings)
    choice = object_at(settings, "tool_choice")
    of_choice = [f"tool_choice.{key}" for key in choice if key not in ("type", "name", WIRE)]
    of_choice += ["tool_choice none"] * (choice.get("type") == "none")
    return [key for key in settings if key not in known] + of_choice

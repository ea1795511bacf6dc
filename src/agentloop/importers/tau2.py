"""Importing tau2-bench results: a file of simulations, or a single simulation."""

from collections.abc import Iterator
from typing import Any

from agentloop.importers.messages import add_completion, chat_event, chat_message
from agentloop.importers.reader.format import document_format
from agentloop.importers.reader.run_builder import RunBuilder, outcome_of
from agentloop.importers.reader.shapes import Id, Shape, Time
from agentloop.trace.blocks import make_message
from agentloop.trace.events import Event, Message
from agentloop.trace.fields import (
    as_time,
    has,
    list_at,
    non_empty_fields,
    number_at,
    object_at,
    text_at,
)
from agentloop.trace.jsontext import Json


class _Message(Shape):
    role: str
    requestor: str = ""
    id: Id = ""
    tool_messages: list["_Message"] = []


class _Simulation(Shape):
    task_id: Id = ""
    id: Id = ""
    messages: list[_Message] = []
    ticks: list[Any] = []
    start_time: Time = None
    end_time: Time = None


def _simulations(document: Json) -> list[Any]:
    simulations = list_at(document, "simulations") or [document]
    return [
        one | non_empty_fields(info=document.get("info")) if type(one) is dict else one
        for one in simulations
    ]


def _read_simulation(simulation: _Simulation) -> Iterator[RunBuilder]:
    raw = simulation.raw
    run = RunBuilder(simulation.id if simulation.task_id == "" else simulation.task_id)
    run.at(simulation.line)
    run.start.time = as_time(simulation.start_time)
    if simulation.ticks and not simulation.messages:
        run.warn("voice ticks cannot be read: save the simulation with its messages", unread=True)
    policy = text_at(raw, "policy", "info.environment_info.policy")
    run.configure(model=text_at(raw, "info.agent_info.llm"), system=policy)
    for entry in simulation.messages:
        for message in entry.tool_messages or [entry]:
            run.add(_convert_message(message))
    if reason := text_at(raw, "termination_reason", "run_info.termination_reason"):
        run.at(simulation.line, simulation.end_time)
        end = run.close("finished" if reason.endswith("_stop") else outcome_of(reason), reason)
        end.usd = number_at(raw, "agent_cost", "run_info.agent_cost") or None
    yield run


def _convert_message(message: _Message) -> Event:
    item = message.raw
    if message.role == "tool":
        item = {"tool_call_id": message.id} | {key: item[key] for key in item if key != "id"}
    if "user" in (message.role, message.requestor):
        return _convert_user_message(
            {**item, "role": "assistant"} if item.get("tool_calls") else item
        )
    event = chat_event(item)
    if isinstance(event, Message) and event.producer == "model":
        add_completion(event, object_at(item, "raw_data"))
        event.usd = number_at(item, "cost") or None
        event.seconds = number_at(item, "generation_time_seconds")
    return event


def _convert_user_message(item: Json) -> Message:
    """Convert a simulated user's message, so that its tool calls do not count as the agent's."""
    read = chat_message(item)
    assert read
    for block in read.content:
        if block.get("type") in ("tool_use", "tool_result"):
            block["type"] = f"user_{block['type']}"
    message = make_message("user", read.content)
    message.time, message.logged = read.time, read.logged
    return message


def _is_tau2(value: Json) -> bool:
    return (
        has(value, "info.agent_info")
        or has(value, "simulations.0.task_id")
        or has(value, "run_info.termination_reason")
        or has(value, "task_id", "termination_reason", "messages")
    )


TAU2 = document_format("tau2", "tau2", _is_tau2, _Simulation, _read_simulation, _simulations)
"""A tau2 results file, with a run for each simulation. It lacks tools.

A voice run that holds only `ticks` is reported and left out.
"""

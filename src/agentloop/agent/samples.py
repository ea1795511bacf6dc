"""Defines the demo's runs, with a scripted model: a healthy one, and a runaway of each cause."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agentloop.agent.calculator import calculator
from agentloop.agent.clients import connect
from agentloop.agent.config import Agent
from agentloop.agent.defaults import ToolChoice
from agentloop.agent.run import begin, carry_out, first_message
from agentloop.agent.scripted.models import REFUND, RETURN, SAVE, TRACK
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.verdict import Verdict

_STEPS = 12


class DemoRun(NamedTuple):
    name: str
    prompt: str
    tools: list[Callable[..., Any]]
    tool_choice: ToolChoice = "auto"

    def record(self, path: Path | None = None) -> Verdict:
        agent = Agent(model="scripted", tool_choice=self.tool_choice).with_tools(self.tools)
        recorder = Recorder(path, self.name, Limits(max_steps=_STEPS))
        client = connect(agent.model, None)
        carry_out(client, agent, begin(first_message(self.prompt), agent, recorder, client))
        return recorder.verdicts()[0]


def get_order(order_id: str) -> dict[str, str]:
    """Look an order up."""
    return {"id": order_id, "item": "desk lamp", "parcel": "PX-2210", "state": "shipped"}


def search_help(query: str) -> list[str]:
    """Search the help centre."""
    return []


def refund(order_id: str, reason: Literal["damaged", "late", "unwanted"]) -> str:
    """Refund an order in full."""
    return f"Refunded {order_id}."


def track(parcel: str) -> str:
    """Ask the carrier where a parcel is."""
    raise ConnectionError("503 Service Unavailable")


def save_receipt(path: str) -> str:
    """Write the order's receipt to a file."""
    raise PermissionError("the workspace is mounted read-only")


# The last is the one that the demo opens.
DEMO_RUNS = (
    DemoRun("healthy", "What is 12 times 7 plus 9 times 8, minus 6?", [calculator], "first"),
    DemoRun("empty-result", RETURN, [get_order, search_help]),
    DemoRun("schema-violation", REFUND, [get_order, refund]),
    DemoRun("tool-outage", TRACK, [get_order, track]),
    DemoRun("permanent-error", SAVE, [get_order, save_receipt]),
    DemoRun("forced-tool-choice", "What's 847 times 39, minus 12?", [calculator], "always"),
)

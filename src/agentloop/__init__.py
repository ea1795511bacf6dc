"""Record LLM agent runs, step through them, and learn why one did not stop.

The names here are the whole public API. Each loads on first use, so that importing is free.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentloop.agent.run import RunResult, run
    from agentloop.agent.tools import tool
    from agentloop.api import Run, diagnose, load
    from agentloop.capture.sdk.recording import record
    from agentloop.capture.sdk.send import Stopped
    from agentloop.diagnosis.verdict import Verdict
    from agentloop.errors import AgentloopError

__version__ = "0.2.0"
__all__ = [
    "AgentloopError",
    "Run",
    "RunResult",
    "Stopped",
    "Verdict",
    "diagnose",
    "load",
    "record",
    "run",
    "tool",
]

_HOMES = {
    "AgentloopError": "errors",
    "Run": "api",
    "RunResult": "agent.run",
    "Stopped": "capture.sdk.send",
    "Verdict": "diagnosis.verdict",
    "diagnose": "api",
    "load": "api",
    "record": "capture.sdk.recording",
    "run": "agent.run",
    "tool": "agent.tools",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'agentloop' has no attribute {name!r}")
    return getattr(import_module(f"agentloop.{_HOMES[name]}"), name)

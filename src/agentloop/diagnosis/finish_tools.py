"""Detects the tools and calls that are meant to end a run or hand it over to another agent."""

import re
from functools import lru_cache
from typing import Literal

from agentloop.diagnosis.features.phrases import (
    FINISH_DESCRIPTION,
    FINISH_NAME,
    HANDOFF_DESCRIPTION,
    HANDOFF_NAME,
    LIKELY_FINISH_NAME,
    TARGET_FIELD,
)
from agentloop.diagnosis.settings import Settings
from agentloop.trace.blocks import Call
from agentloop.trace.jsontext import Json, show
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import forces_call

Certainty = Literal["sure", "likely"] | None


class FinishDetector:
    """Detects finish tools: those the harness or the user declares, and others by their wording."""

    def __init__(self, settings: Settings, declared: str | None) -> None:
        self._declared = {*settings.finish_tools, declared}
        self._patterns = settings.finish_arguments

    def is_call(self, call: Call, toolbox: Toolbox) -> bool:
        """Whether the call is meant to end the run or hand it over."""
        if self._patterns and any(re.search(one, show(call.arguments)) for one in self._patterns):
            return True
        certainty = self._certainty(call.name, toolbox)
        if certainty == "likely" and isinstance(call.arguments, dict):
            return not any(field in TARGET_FIELD for field in call.arguments)
        return certainty is not None

    def tool_in(self, toolbox: Toolbox) -> str | None:
        """Return the name of a tool that surely ends the run, and is not a hand-off."""
        sure = (name for name in toolbox.tools if self._certainty(name, toolbox) == "sure")
        return next((name for name in sure if name not in HANDOFF_NAME), None)

    def output_tool(self, choice: Json | None, toolbox: Toolbox) -> str | None:
        """Return the structured-output tool: the one named like a class, when a call is forced."""
        if not (choice and forces_call(choice)) or "name" in choice:
            return None
        classes = [name for name in toolbox.tools if name[:1].isupper()]
        return classes[0] if len(classes) == 1 < len(toolbox.tools) else None

    def barred_by(self, choice: Json, toolbox: Toolbox) -> bool:
        """Whether this `tool_choice` leaves the model no way to stop."""
        if not forces_call(choice) or self._patterns:
            return False
        if self.output_tool(choice, toolbox):
            return False
        names = [str(choice.get("name"))] if "name" in choice else list(toolbox.tools)
        return bool(names) and not any(self._certainty(name, toolbox) for name in names)

    def _certainty(self, name: str, toolbox: Toolbox) -> Certainty:
        """Return how certain it is that this tool is a finish tool."""
        if name in self._declared:
            return "sure"
        tool = toolbox.tools.get(name)
        return _certainty_from_wording(name, str(tool.get("description", ""))[:120] if tool else "")


@lru_cache(maxsize=1024)
def _certainty_from_wording(name: str, description: str) -> Certainty:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name)
    if words in FINISH_NAME or description in HANDOFF_DESCRIPTION:
        return "sure"
    return "likely" if words in LIKELY_FINISH_NAME or description in FINISH_DESCRIPTION else None

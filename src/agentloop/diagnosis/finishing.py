"""Which calls are meant to end a run."""

import re
from typing import Literal

from agentloop.diagnosis.phrases import (
    FINISH_DESCRIPTION,
    FINISH_NAME,
    LIKELY_FINISH_NAME,
    TARGET_FIELD,
)
from agentloop.diagnosis.settings import Settings
from agentloop.trace.blocks import Call
from agentloop.trace.jsontext import Json, show
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import forces_call

Certainty = Literal["sure", "likely"] | None


class Finishing:
    """Goes by what the harness and the user declare, and otherwise by wording."""

    def __init__(self, settings: Settings, declared: str | None) -> None:
        self._declared = {*settings.finish_tools, declared}
        self._patterns = settings.finish_arguments
        self._toolbox: Toolbox | None = None
        self._known: dict[str, Certainty] = {}

    def is_call(self, call: Call, toolbox: Toolbox) -> bool:
        if self._patterns and any(re.search(one, show(call.arguments)) for one in self._patterns):
            return True
        certainty = self._certainty(call.name, toolbox)
        if certainty == "likely" and isinstance(call.arguments, dict):
            return not any(field in TARGET_FIELD for field in call.arguments)
        return certainty is not None

    def barred_by(self, choice: Json, toolbox: Toolbox) -> bool:
        """Whether this `tool_choice` leaves the model no way to stop."""
        if not forces_call(choice) or self._patterns:
            return False
        names = [str(choice.get("name"))] if "name" in choice else list(toolbox.tools)
        # Frameworks offer structured output as a tool named after its class.
        classes = sum(name[:1].isupper() for name in names)
        if classes == 1 < len(names):
            return False
        return bool(names) and not any(self._certainty(name, toolbox) for name in names)

    def _certainty(self, name: str, toolbox: Toolbox) -> Certainty:
        """That this is a finish tool."""
        if toolbox is not self._toolbox or len(self._known) > 1000:
            self._toolbox, self._known = toolbox, {}
        if name not in self._known:
            words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name)
            opening = str(toolbox.tools.get(name, {}).get("description", ""))[:120]
            likely = words in LIKELY_FINISH_NAME or opening in FINISH_DESCRIPTION
            sure = name in self._declared or words in FINISH_NAME
            self._known[name] = "sure" if sure else "likely" if likely else None
        return self._known[name]

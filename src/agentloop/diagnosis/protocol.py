"""Noticing when a harness breaks the tool-use protocol."""

from collections import OrderedDict

from agentloop.diagnosis.memory import WINDOW
from agentloop.diagnosis.noise import condensed
from agentloop.diagnosis.steps import Action, Step
from agentloop.trace.blocks import Result, as_blocks, is_call, results_in, signature_of
from agentloop.trace.events import Request, Revision, Setup
from agentloop.trace.history import History
from agentloop.trace.jsontext import Json
from agentloop.trace.toolbox import NO_TOOLS, Toolbox


class View:
    """What the model could see at the latest request."""

    def __init__(self) -> None:
        self.history = History()
        self.toolbox = NO_TOOLS
        self.has_requests = False
        self._revised: OrderedDict[int, list[Json]] = OrderedDict()
        self._coming: list[Revision] = []

    def set_up(self, setup: Setup) -> None:
        self.history.apply(setup)
        if "tools" in setup.changed or "tools" in setup.removed:
            self.toolbox = Toolbox(setup.changed.get("tools"))

    def revise(self, revision: Revision) -> None:
        self._coming.append(revision)

    def send(self, request: Request) -> None:
        self.has_requests = True
        self.history.apply(request)
        while self._coming:
            revision = self._coming.pop(0)
            self._revised.pop(revision.index, None)
            if revision.message is not None:
                self._revised[revision.index] = as_blocks(revision.message.get("content"))
                if len(self._revised) > 2 * WINDOW:
                    self._revised.popitem(last=False)

    def holds(self, index: int) -> bool:
        return not self.has_requests or self.history.holds(index)

    def revision_of(self, index: int) -> list[Json] | None:
        return self._revised.get(index)

    def shows(self, action: Action) -> bool:
        """Whether its result is still there as it came."""
        if action.result is None or action.result_message is None:
            return True
        revised = self._revised.get(action.result_message)
        intact = revised is None or action.result in map(kept, results_in(revised))
        return intact and self.holds(action.result_message)


class Breach:
    """All the times that one protocol rule was broken."""

    def __init__(self, message: int, example: str) -> None:
        self.first = self.last = message
        self.example = example
        self.times = 0


class Protocol:
    def __init__(self, view: View) -> None:
        self._view = view
        self.breaches: dict[str, Breach] = {}

    def check_carried(self, step: Step) -> None:
        """The run has gone on from `step`: was it handed back whole?"""
        view = self._view
        revised = view.revision_of(step.first)
        if revised is not None and _binding(revised) != _binding(step.reply.content):
            self.breach("altered-turn", step.first, "")
        for action in step.actions:
            if not view.holds(step.first):
                step.broken = "left out the turn"
            elif action.result_message is None:
                self.breach("missing-result", step.first, action.call.name)
                flattened = "gave the result as plain text"
                if step.heard or view.has_requests:
                    step.broken = flattened if step.heard else "left out the result"
            elif not view.holds(action.result_message):
                step.broken = "left out the result"
            elif revised is not None and not _binding(revised):
                step.broken = "left the call out of the turn"

    def breach(self, rule: str, message: int, example: str) -> None:
        breach = self.breaches.setdefault(rule, Breach(message, example))
        breach.last = message
        breach.times += 1


def kept(result: Result) -> Result:
    """A result as the engine remembers it."""
    text = condensed(result.text)
    return result if text is result.text else Result(result.id, text, result.is_error)


def _binding(content: list[Json]) -> list[object]:
    """The blocks that the API needs back as it sent them."""
    return [
        [block.get(field) for field in ("type", "id", "name", "input", "signature", "data")]
        for block in content
        if is_call(block) or signature_of(block)
    ]

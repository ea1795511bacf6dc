"""Tracks the model's context at the latest request: its messages, settings and tools."""

from collections import OrderedDict

from agentloop.diagnosis.features.results import digest_middle
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import Call, as_blocks, results_in
from agentloop.trace.events import Message, Request, Revision, Setup
from agentloop.trace.history import History
from agentloop.trace.jsontext import Json
from agentloop.trace.toolbox import NO_TOOLS, Toolbox


class View:
    def __init__(self) -> None:
        self.history = History()
        self.toolbox = NO_TOOLS
        self.has_requests = False
        self._revised: OrderedDict[int, list[Json]] = OrderedDict()
        self._pending_revisions: list[Revision] = []

    def set_up(self, setup: Setup) -> None:
        self.history.apply(setup)
        if "tools" in setup.changed or "tools" in setup.removed:
            self.toolbox = Toolbox(setup.changed.get("tools"), self.toolbox.added)

    def add_tools(self, message: Message) -> None:
        self.toolbox = self.toolbox.with_additions(message.content)

    def revise(self, revision: Revision) -> None:
        self._pending_revisions.append(revision)

    def send(self, request: Request) -> None:
        self.has_requests = True
        self.history.apply(request)
        while self._pending_revisions:
            revision = self._pending_revisions.pop(0)
            self._revised.pop(revision.index, None)
            if revision.message is not None:
                self._revised[revision.index] = as_blocks(revision.message.get("content"))
                if len(self._revised) > 2 * Thresholds.window:
                    self._revised.popitem(last=False)

    def holds(self, index: int) -> bool:
        """Whether the latest request included this message. True if the log has no requests."""
        return not self.has_requests or self.history.holds(index)

    def revision_of(self, index: int) -> list[Json] | None:
        return self._revised.get(index)

    def shows(self, call: Call) -> bool:
        """Whether a call's result is still in the model's context, unchanged."""
        if call.result is None or call.result_message is None:
            return True
        revised = self._revised.get(call.result_message)
        texts = (digest_middle(result.text) for result in results_in(revised or []))
        return (revised is None or call.result.text in texts) and self.holds(call.result_message)

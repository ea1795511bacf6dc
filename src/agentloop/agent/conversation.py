"""The message list of a run, recorded as it grows."""

from collections.abc import Sequence

from agentloop.capture.recorder import Recorder
from agentloop.trace.blocks import as_sent, text_block
from agentloop.trace.events import End, Event, Message, Note, Request, Setup, Span
from agentloop.trace.history import History, spans_of
from agentloop.trace.index import Context
from agentloop.trace.jsontext import Json


class Halt(Exception):  # noqa: N818 - it is an ending, not an error
    """A limit or the guard ends the run."""

    def __init__(self, end: End) -> None:
        self.end = end


class Conversation:
    """Run 0 of a recorder. A message is recorded once, so late turns cost no more."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.messages: list[Json] = []
        self.turns = 0
        self._history = History()
        self._spans: list[Span] = []
        self._next_index = 0

    def resume(self, past: Sequence[Event], context: Context) -> None:
        """Copy the events of an earlier run, and go on with the messages in `context`."""
        self.recorder.inherit(past)
        for event in past:
            if isinstance(event, Setup | Request):
                self._history.apply(event)
            elif isinstance(event, Message):
                self._count(event)
        self.messages = context.seen()["messages"]
        self._spans = spans_of(context.indexes)

    def append(self, message: Message) -> None:
        message.index = index = self._next_index
        if message.producer == "model":
            message.tool_choice = self._history.tool_choice
        self._count(message)
        extends = self._spans and self._spans[-1][1] == index - 1
        self._spans.append((self._spans.pop()[0] if extends else index, index))
        self.messages.append(as_sent(message))
        self.recorder.record(message)

    def answer(self, results: list[Json]) -> None:
        """Append a turn's results. The guard's warning follows them, as the API demands."""
        warning = self.recorder.repeat_warning(0, results)
        content = [*results, text_block(warning)] if warning else results
        self.append(Message(role="user", producer="tool", content=content))

    def note(self, text: str) -> None:
        self.recorder.record(Note(text=text))

    def announce(self, request: Json) -> None:
        """Record that this request is about to be sent, or raise `Halt` if it may not be."""
        settings = {key: value for key, value in request.items() if key != "messages"}
        self.recorder.record(*self._history.setup(settings))
        if end := self.recorder.ending(0):
            raise Halt(end)
        self.recorder.record(self._history.request(self._spans))

    def _count(self, message: Message) -> None:
        self._next_index = message.index + 1
        self.turns += message.producer == "model"

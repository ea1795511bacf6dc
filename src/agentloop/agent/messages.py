"""Holds the built-in loop's message list, and records it as it grows."""

from collections.abc import Sequence

from agentloop.apis.base import Api
from agentloop.capture.guard import GUARDS, fail_open, warn_of_repeats
from agentloop.capture.hooks import Decision, Hook, PendingRequest
from agentloop.capture.recorder import Recorder
from agentloop.stitch.runs import Placement
from agentloop.trace.blocks import as_blocks, as_sent, make_message
from agentloop.trace.events import End, Event, Message, Note, Request, Revision, Setup, Span
from agentloop.trace.history import History, indexes_in, spans_of, tool_choice_in
from agentloop.trace.index import Context
from agentloop.trace.jsontext import Json


class Halt(Exception):  # noqa: N818 - it is no error
    """Raised when a hook or the deadline ends the run."""

    def __init__(self, end: End) -> None:
        self.end = end


class LoopRun:
    """The loop's conversation, as run 0. Each message is recorded once, so turns stay cheap."""

    def __init__(
        self, recorder: Recorder, hooks: Sequence[Hook] = (), *, warns: bool = True
    ) -> None:
        """With `warns=False`, a guard in stop mode does not first warn the model of repeats."""
        self.recorder = recorder
        self.messages: list[Json] = []
        self.turns = 0
        self._hooks = (*hooks, *[fail_open(warn_of_repeats)] * warns, *GUARDS)
        self._history = History()
        self._spans: list[Span] = []
        self._next_index = 0
        self._unsent: list[Message] = []
        """The latest results. They are recorded once the hooks have had a chance to edit them."""

    def resume(self, past: Sequence[Event], context: Context) -> None:
        """Copy the events of an earlier run, and go on with the messages in `context`."""
        self.recorder.inherit(*past)
        for event in past:
            if isinstance(event, Setup | Request):
                self._history.apply(event)
            elif isinstance(event, Message):
                self._count(event)
        self.messages = context.as_asked().seen()["messages"]
        self._spans = spans_of(context.indexes)

    def append(self, message: Message) -> None:
        self._add(message)
        self.recorder.record(message)

    def answer(self, results: list[Json]) -> None:
        """Append the message that holds a turn's tool results."""
        self._unsent.append(make_message("user", results))
        self._add(self._unsent[-1])

    def note(self, text: str) -> None:
        self.recorder.record(Note(text=text))

    def decide(self, api: Api, request: Json) -> Decision:
        """Run the hooks on a request, and record it before it is sent."""
        decision = PendingRequest(api, request, self.recorder, self._place).decide(self._hooks)
        self.recorder.announce()
        return decision

    def close(self, end: End) -> None:
        self.recorder.record(*self._unsent)
        self.recorder.close(end)
        self.recorder.announce()

    def _place(self, request: Json) -> Placement:
        """Return the request's new events, and adopt any messages that a hook has edited."""
        unsent, self._unsent = self._unsent, []
        news: list[Event] = [*unsent]
        if (sent := request["messages"]) is not self.messages:
            indexes = indexes_in(self._spans, self._next_index)
            for index, old, new in zip(indexes, self.messages, sent, strict=True):
                if unsent and index == unsent[0].index:
                    unsent[0].content = as_blocks(new["content"])
                elif new is not old:
                    news.append(Revision(index=index, message=new))
            self.messages[:] = sent
        news += self._history.setup({key: request[key] for key in request if key != "messages"})
        return Placement(0, news, self._history.request(self._spans))

    def _add(self, message: Message) -> None:
        message.index = index = self._next_index
        if message.producer == "model":
            message.tool_choice = tool_choice_in(self._history.settings)
        self._count(message)
        extends = self._spans and self._spans[-1][1] == index - 1
        self._spans.append((self._spans.pop()[0] if extends else index, index))
        self.messages.append(as_sent(message))

    def _count(self, message: Message) -> None:
        self._next_index = message.index + 1
        self.turns += message.producer == "model"

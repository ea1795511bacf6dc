"""One row of a run, with look-ups for its turn, calls, results and neighbouring rows."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.diagnosis.verdict import SubAgent
from agentloop.present.parts import Card, ToolResult, card_of
from agentloop.present.wording import speaker_names, subagents_stuck_first
from agentloop.trace.blocks import Call, Result, call_of, calls_in, is_call
from agentloop.trace.events import Event, Message, ToolEnd
from agentloop.trace.text import one_line
from agentloop.trace.turns import is_reply, speaker_of
from agentloop.tui.run import InspectedRun

_LOOK_BACK_MESSAGES = 20


class CallSite(NamedTuple):
    """A call, and where it was made."""

    call: Call
    message: int
    slot: int | None = None
    """Its index in the run's `Marks`. None if its message is not a model reply."""
    number: int | None = None
    """The call number that is shown. None if it has no slot, or was written as text."""
    parallel: bool = False
    """Whether its message has other calls too."""


class Entry:
    """The event at one place in a run. Related events are fetched on demand."""

    def __init__(self, run: InspectedRun, place: int) -> None:
        self.run, self.place = run, place
        self.event = run.index[place]
        self.is_reply = is_reply(self.event)
        self.turn = run.index.turn_at(place)
        """The latest turn to have begun; -1 before the first."""

    @classmethod
    def of_turn(cls, run: InspectedRun, turn: int) -> "Entry":
        return cls(run, run.index.turn_places[turn])

    @cached_property
    def card(self) -> Card:
        return card_of(self.event)

    @cached_property
    def reply(self) -> "Entry | None":
        """The reply that opened this turn."""
        return Entry.of_turn(self.run, self.turn) if self.turn >= 0 else None

    @property
    def speaker(self) -> str:
        """Who wrote this message: the agent's name if it has one, or else `model`, `tool`, …."""
        run, who, agent = self.run, self.card.who, None
        if is_reply(self.event):
            agent = self.event.agent
            if len(run.marks.speakers) > 1:
                agent = speaker_of(self.event, run.index.settings_at(self.place))
        names = speaker_names(run.verdict, is_subagent=bool(run.index.start.depth))
        return one_line(name, 40) if (name := agent or names.get(who)) else who

    @property
    def subagents(self) -> list[SubAgent]:
        """The runs that this message's calls started, those that got stuck first."""
        if not (self.run.verdict and isinstance(self.event, Message)):
            return []
        subagents = subagents_stuck_first(self.run.verdict)
        return [each for each in subagents if each.message == self.event.index]

    @property
    def next_subagent(self) -> int | None:
        """The run that the key `s` opens: a sub-agent of this call, or else of the whole run.

        One that got stuck comes first. After a visit to one, it is the one after that.
        """
        verdict, came_from = self.run.verdict, self.run.came_from
        subagents = self.subagents or (subagents_stuck_first(verdict) if verdict else [])
        runs = [each.run for each in subagents]
        following = runs.index(came_from) + 1 if came_from in runs else 0
        return runs[following % len(runs)] if runs else None

    @cached_property
    def following(self) -> Event | None:
        place = self.run.row_after(self.place)
        return None if place is None else self.run.index[place]

    @cached_property
    def calls(self) -> list[CallSite]:
        message = self.event
        if not isinstance(message, Message):
            return []
        if not self.is_reply:
            blocks = filter(is_call, message.content)
            return [
                CallSite(call_of(each, message.raw_arguments), message.index) for each in blocks
            ]
        calls, marks = calls_in(message), self.run.marks
        return [
            CallSite(call, message.index, slot, slot - len(marks.written), len(calls) > 1)
            for slot, call in enumerate(calls, start=marks.first_slot(self.turn))
        ]

    @property
    def all_calls(self) -> list[CallSite]:
        """The tool calls or, if there are none, the action that this reply wrote as text."""
        written = self.run.marks.written.get(self.turn)
        if written and self.is_reply and isinstance(self.event, Message):
            return [CallSite(written, self.event.index, self.run.marks.first_slot(self.turn))]
        return self.calls

    @cached_property
    def results(self) -> list[Result]:
        """The results of the agent's tools that this row's own message holds."""
        parts = self.card.parts if isinstance(self.event, Message) else ()
        return [
            part.result for part in parts if isinstance(part, ToolResult) and not part.by_server
        ]

    @property
    def answered(self) -> list[CallSite]:
        """The calls that those results answer."""
        return [site for result in self.results if (site := self.site_of(result.id))]

    def calls_any(self, tools: Collection[str]) -> bool:
        return any(site.call.name in tools for site in self.all_calls)

    def site_of(self, call_id: str) -> CallSite | None:
        """Return the nearest call with this id at or before this row's turn, if any is near."""
        nearby = chain([self.reply] if self.reply else [], self.earlier())
        calls = (site for entry in nearby for site in entry.calls)
        return next((site for site in calls if site.call.id == call_id), None)

    def with_result(self, site: CallSite) -> Call:
        """Return the call with its result. For a call written as text, that is the follow-up."""
        place = self.run.index.place_of(site.message)
        if site.slot is None or place is None:
            return site.call
        turn = self.run.index.turn(self.run.index.turn_at(place))
        if site.number is None:
            result = Result("", turn.followup_text, False)
            return replace(site.call, result=result, result_message=turn.last_message)
        return turn.calls[site.slot - self.run.marks.first_slot(turn.number)]

    def traceback_of(self, call_id: str) -> str | None:
        """Return the traceback of a call of this turn that raised before this row."""
        start = self.reply.place if self.reply else self.place
        events = map(self.run.index.__getitem__, range(self.place - 1, start, -1))
        ends = (event for event in events if isinstance(event, ToolEnd) and event.id == call_id)
        return next((end.traceback for end in ends), None)

    @property
    def seconds(self) -> float | None:
        """How long this took: as recorded, or else the time since the message before."""
        recorded: float | None = getattr(self.event, "seconds", None)
        if recorded is not None or not isinstance(self.event, Message):
            return recorded
        earlier = self.run.index.message(self.event.index - 1)
        if earlier is None or earlier.time is None or self.event.time is None:
            return None
        return max(self.event.time - earlier.time, 0)

    def earlier(self) -> Iterator["Entry"]:
        """Yield the last few messages before this row, the latest first."""
        places = self.run.index.message_places
        stop = bisect_left(places, self.place)
        for place in reversed(places[max(stop - _LOOK_BACK_MESSAGES, 0) : stop]):
            yield Entry(self.run, place)


def find_call(run: InspectedRun, slot: int) -> tuple[Entry, CallSite]:
    """Return the reply that made the call in this slot, and the call."""
    reply = Entry.of_turn(run, run.marks.turn_of(slot))
    return reply, reply.all_calls[slot - run.marks.first_slot(reply.turn)]

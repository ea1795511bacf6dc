"""Building the events of one run from a log's entries."""

import re
from collections import Counter
from typing import Any, TypeVar

from agentloop.importers.messages import note, result_message, text_blocks
from agentloop.trace.blocks import (
    call_block,
    from_harness,
    is_call,
    is_result,
    make_message,
    stand_in,
    without_volatile_fields,
)
from agentloop.trace.events import End, Event, Failure, Message, Note, Outcome, RunStart, Setup
from agentloop.trace.fields import as_time, non_empty_fields, text_at
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.reader import Problem
from agentloop.trace.turns import is_final, is_reply

AnyEvent = TypeVar("AnyEvent", bound=Event)

_LIMIT = re.compile(
    r"(?i)max\w*.?(step|turn|iter|round|action|budget|cost|call)|max\w* number of|exit_cost"
    r"|(step|turn|iteration|round|recursion|request|call|cost|time)s?.?limit|graphrecursion"
    r"|^\w*(budget|usagelimit|limits?.?exceeded)|budget.{,20}(exceed|exhaust|reach)"
    r"|time.?exceeded|execution.time|^time.?out$"
)
_PROVIDER_ERROR = re.compile(r"(?i)rate.?limit|too many requests|quota|connection")
"""These errors may speak of a limit or of aborting, though the harness did not end the run."""
_INTERRUPTION = re.compile(r"(?i)abort|cancel|interrupt|stuck|loop.?detect|doom.?loop")
_SUCCESS = re.compile(r"(?i)success|completed?|submitted|done|finished|ok")


def names_a_limit(text: str) -> bool:
    """Return whether a stop reason or an error says that the harness's own limit ended the run."""
    return bool(_LIMIT.search(text)) and not _PROVIDER_ERROR.search(text)


def outcome_of(word: str) -> Outcome:
    """Map a program's own stop reason, such as `max_steps`, to an outcome (default `failed`)."""
    if _INTERRUPTION.search(word) and not _PROVIDER_ERROR.search(word):
        return "interrupted"
    if names_a_limit(word):
        return "capped"
    return "finished" if _SUCCESS.fullmatch(word) else "failed"


class RunBuilder:
    """Collects one run's events. Call `at` before adding those of each entry."""

    def __init__(self, name: object = None) -> None:
        self.start = RunStart(name=None if name in (None, "") else str(name))
        self.events: list[Event] = []
        self.end: End | None = None
        self.problems: list[Problem] = []
        self.line: int | None = None
        self.time: float | None = None
        self.settings: Json = {}
        self.reply: Message | None = None
        """The latest reply of the model."""
        self.unanswered: Counter[str] = Counter()
        """The ids of the latest reply's calls that have no result yet."""
        self.turns = 0
        self.caller: tuple[RunBuilder, int | None] | None = None
        """For a sub-agent: the run that started it, and the turn in which it did."""
        self.is_reply_open = False
        """Whether `add_part` would add to the latest reply."""
        self._running: set[str] = set()

    @property
    def has_content(self) -> bool:
        return bool(self.end) or any(type(event) not in (Note, Setup) for event in self.events)

    @property
    def calls(self) -> list[Json]:
        """The calls of the latest reply, as blocks."""
        return list(filter(is_call, self.reply.content if self.reply else []))

    @property
    def awaits_model(self) -> bool:
        """Whether a message follows the latest reply, or one of its calls has no result."""
        last = next((one for one in reversed(self.events) if type(one) is Message), None)
        return last is not self.reply or bool(self.unanswered)

    def at(self, line: int | None, time: Any = None) -> None:
        """Set the line and the time of the events that are added next."""
        self.line, self.time = line, as_time(time)

    def configure(self, **settings: Any) -> None:
        """Record the `model`, `system`, `tools` and other settings of the requests from here on."""
        now = non_empty_fields(**settings)
        if changed := {key: now[key] for key in now if now[key] != self.settings.get(key)}:
            self.settings |= changed
            self.events.append(Setup(changed=changed, line=self.line))

    def add(self, event: AnyEvent) -> AnyEvent:
        """Add any event. A reply clears any earlier ending, since the run went on."""
        event.line, event.time = self.line, event.time or self.time
        if isinstance(event, Message):
            self.is_reply_open = event.producer == "model"
            if self.is_reply_open:
                if event.reply and "model" not in self.settings:
                    self.configure(model=text_at(event.reply, "model"))
                self.reply, self.end = event, None
                self.unanswered.clear()
                self.turns += 1
            self._track_calls(event.content)
        self.events.append(event)
        return event

    def add_prompt(self, content: Any) -> Message:
        """Add what a person said. Content is text, or a list of blocks."""
        return self.add(make_message("user", text_blocks(content)))

    def add_reminder(self, content: Any) -> Message:
        """Add what the harness itself said to the model."""
        return self.add(from_harness(text_blocks(content)))

    def add_reply(self, content: Any, model: str = "") -> Message:
        self.configure(model=model)
        return self.add(make_message("assistant", text_blocks(content)))

    def add_part(self, event: Event) -> None:
        """Add an event, merging consecutive replies into one, for logs that split each reply."""
        if is_reply(event) and self.is_reply_open:
            self.extend_reply(event.content)
        else:
            self.add(event)

    def add_reply_part(self, content: list[Json]) -> None:
        """Add blocks to the latest reply, or to a new one if another message has followed it."""
        self.add_part(make_message("assistant", content))

    def add_call_once(self, call_id: str, name: str, arguments: Any) -> None:
        """Add a call unless it is still running: some logs repeat it until it has its result."""
        if call_id not in self._running:
            self._running.add(call_id)
            self.add_reply_part([call_block(call_id, name, arguments)])

    def extend_reply(self, content: list[Json]) -> None:
        assert self.reply
        self.reply.content += content
        self._track_calls(content)

    def add_result(self, call_id: object, content: Any, *, is_error: bool = False) -> Message:
        """Add a tool's result. With an empty id, it answers the first call that is waiting."""
        self._running.discard(str(call_id))
        return self.add(result_message(str(call_id), content, is_error=is_error))

    def unlogged_result(self, call_id: str) -> str:
        """Return a stand-in for a result that the log leaves out. Equal calls get the same one."""
        call = next((call for call in self.calls if call.get("id") == call_id), {})
        return stand_in("not_logged", dumps([call.get("name"), call.get("input")]))

    def add_note(self, entry: Any, text: str = "") -> None:
        """Add a log entry that the model never saw. Without `text`, it is named by its type."""
        self.add(Note(text=text, data=entry) if text else note(entry))

    def add_failure(self, error: str, message: str = "", status: float | None = None) -> Failure:
        """Add a request to the model that brought no reply. `status` is its HTTP status."""
        code = int(status) if status else None
        return self.add(Failure(error=error or "error", message=message, status=code))

    def close(self, outcome: Outcome, reason: str = "", detail: str = "") -> End:
        """Record how the run ended. `reason` is the log's own word, and `detail` its sentence."""
        self.end = End(outcome=outcome, reason=reason or None, detail=detail or None)
        self.end.line, self.end.time = self.line, self.time
        return self.end

    def fail(self, error: str, message: str, status: float | None = None) -> None:
        """Add a request that brought no reply, and end the run with it."""
        self.close("failed", self.add_failure(error, message, status).error, message)

    def close_if_answered(self) -> None:
        """End the run as `finished` if its last event is a final reply."""
        reply = self.reply
        if not self.end and reply and self.events[-1] is reply and is_final(reply):
            self.close("finished", reply.stop_reason or "").time = reply.time

    def warn(self, text: str, *, unread: bool = False) -> None:
        """Record a problem. Set `unread` if turns were lost, so that the run cannot pass."""
        self.problems.append(Problem(self.line, text, unread))

    def repeats_answered_call(self, content: list[Json]) -> bool:
        """Return whether `content` repeats an answered call, and so starts a new reply."""
        answered = (call for call in self.calls if text_at(call, "id") not in self.unanswered)
        made = list(map(without_volatile_fields, answered))
        return any(without_volatile_fields(block) in made for block in content)

    def _track_calls(self, content: list[Json]) -> None:
        for block in content:
            if is_call(block):
                self.unanswered[text_at(block, "id")] += 1
            elif is_result(block) and (key := text_at(block, "tool_use_id")) in self.unanswered:
                self.unanswered[key] -= 1
                if not self.unanswered[key]:
                    del self.unanswered[key]

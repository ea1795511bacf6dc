"""Turning a run's events into the HTML report's cards: whole, masked and printable, by turn."""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.present import wording
from agentloop.present.parts import Part as MessagePart
from agentloop.present.parts import (
    Thinking,
    ToolCall,
    ToolResult,
    Unknown,
    by_line,
    gist,
    is_error,
    legible,
    parts_of,
    text_of,
)
from agentloop.trace.blocks import (
    SYSTEM_WIRE,
    WIRE,
    Result,
    as_blocks,
    result_of,
    without_volatile_fields,
)
from agentloop.trace.events import (
    End,
    Event,
    Failure,
    Intervention,
    Message,
    Note,
    Revision,
    RunStart,
    Setup,
    ToolEnd,
)
from agentloop.trace.secrets import Masker, uniform_placeholder
from agentloop.trace.text import count, dollars, duration, one_line, printable
from agentloop.trace.turns import is_reply
from agentloop.trace.usage import tokens_used

PartKind = Literal["text", "thinking", "call", "result", "error", "data"]
_GIST_WIDTH = 70


class Part(Struct, omit_defaults=True):
    """A block of a message. `data` is for looking up, and is shown only when asked for."""

    kind: PartKind
    label: str = ""
    text: str = ""
    call: int | None = None
    """The number of the call that this is or answers, where both are of one turn."""
    same_as: int | None = None
    """The latest earlier message with the same call."""
    details: tuple[str, ...] = ()
    gist: str = ""
    """For a failure of several lines, the one that says what went wrong."""


class Card(Struct, omit_defaults=True):
    """A message, or something else that happened between two."""

    who: str
    parts: list[Part]
    message: int | None = None
    event: int | None = None
    """For what is no message, its number among such cards, by which it can be linked."""
    details: tuple[str, ...] = ()
    agent: str = ""
    """Who gave a reply, where the log names the agents."""


class Passage(Struct, omit_defaults=True):
    """The cards of a turn, or one card that belongs to no turn."""

    cards: list[Card]
    turn: int | None = None
    repeats: bool = False
    """Whether the turn brought nothing new, or the request failed like the one before."""
    failed: bool = False


class Transcript:
    """Fed a run's events, it hands on each passage as soon as that is complete."""

    def __init__(
        self, start: RunStart, settings: Settings, on_passage: Callable[[Passage], None]
    ) -> None:
        self.engine = Engine(start, settings, self._close_turn)
        self._on_passage = on_passage
        self._masker = Masker(uniform_placeholder)
        self._turn: list[Card] = []
        """The cards of the open turn."""
        self._results: dict[tuple[int, str], list[Part]] = {}
        """The open turn's, by message and by the id that they answer."""
        self._tool_ends: dict[str, ToolEnd] = {}
        self._tool_names: dict[str, str] = {}
        """By id, those of calls that have had no result."""
        self._last_failure: str | None = None
        self._events = 0

    def feed(self, event: Event) -> None:
        self.engine.feed(event)  # first, since a reply closes the turn before it
        if isinstance(event, ToolEnd):
            self._tool_ends[event.id] = event
        elif card := self._card(event):
            if card.message is None:
                card.event, self._events = self._events, self._events + 1
            self._place(card, event)

    def _place(self, card: Card, event: Event) -> None:
        failure = wording.failure_label(event) if isinstance(event, Failure) else None
        if self._turn or is_reply(event):
            self._turn.append(card)
        else:
            repeats = failure is not None and failure == self._last_failure
            self._on_passage(Passage([card], repeats=repeats, failed=failure is not None))
        self._last_failure = failure

    def _close_turn(self, scored: ScoredTurn) -> None:
        turn, cards = scored.turn, self._turn
        earlier = {id(each.call): each.same_call for each in scored.calls}
        parts = [part for part in cards[0].parts if part.call is not None]
        for number, (call, part) in enumerate(zip(turn.calls, parts, strict=True)):
            part.call = turn.calls_before + number
            if sighting := earlier.get(id(call)):
                part.same_as = sighting.message
            if call.result and call.result_message is not None:
                self._results[call.result_message, call.result.id].pop(0).call = part.call
            if end := self._tool_ends.get(call.id):
                part.details = _how_it_ran(end)
                cards[0].parts += self._beside_the_result(end, part.call, bool(call.result))
        self._turn, self._results, self._tool_ends = [], {}, {}
        failed = any(call.failed for call in scored.calls)
        self._on_passage(Passage(cards, turn.number, scored.is_repeat, failed))

    def _beside_the_result(self, end: ToolEnd, call: int, is_answered: bool) -> Iterator[Part]:
        """Yield what the model never saw of a call: a result that was held back, or a traceback."""
        if end.result and not is_answered:
            part = self._part("result", "returned, and never sent", result_of(end.result).text)
            part.call = call
            yield part
        if end.traceback:
            part = self._part("data", "traceback", end.traceback)
            part.call = call
            yield part

    def _card(self, event: Event) -> Card | None:
        match event:
            case Message():
                shown = parts_of(event.content, event.raw_arguments)
                parts = [self._message_part(part, event) for part in shown]
                details = tuple(map(self._label, _details(event)))
                agent = self._label(event.agent or "") if is_reply(event) else ""
                return Card(wording.producer(event), parts, event.index, None, details, agent)
            case Setup():
                parts = list(self._setup_parts(self._masker.event(event)))
                return Card("setup", parts) if parts else None
            case Revision(message=dict(sent)):
                text = result_of({"content": sent.get("content")}).text
                label = f"message {event.index} as it is sent from here on"
                return Card("rewritten", [self._part("data", label, text)])
            case Failure():
                part = self._part("error", wording.failure_label(event), event.message)
                waited = (f"wait {duration(event.wait)}",) if event.wait else ()
                return Card("provider", [part], details=waited)
            case Intervention():
                return Card("guard", [self._part("text", wording.intervention(event), event.text)])
            case Note():
                return Card("note", [self._part("text", "", event.text)])
            case End() if event.outcome != "unknown":
                why = event.detail or event.reason or ""
                return Card("end", [self._part("text", event.outcome, why)])
        return None

    def _setup_parts(self, setup: Setup) -> Iterator[Part]:
        changed = {k: v for k, v in setup.changed.items() if k not in (WIRE, SYSTEM_WIRE)}
        if system := changed.pop("system", None):
            yield self._part("text", "system prompt", result_of({"content": system}).text)
        if tools := as_blocks(changed.pop("tools", None)):
            names = ", ".join(str(tool.get("name") or tool.get("type")) for tool in tools)
            text = "\n\n".join(by_line(without_volatile_fields(tool)) for tool in tools)
            yield self._part("data", f"{count(len(tools), 'tool')}: {names}", text)
        if changed:
            yield self._part("data", f"settings: {', '.join(changed)}", by_line(changed))
        if setup.removed:
            yield self._part("text", "no longer set", ", ".join(setup.removed))

    def _message_part(self, part: MessagePart, message: Message) -> Part:
        text = text_of(part)
        match part:
            case ToolResult():
                return self._result_part(part, legible(text), message)
            case ToolCall():
                return self._call_part(part, text, message)
            case Thinking():
                return self._part("thinking", "thinking", text)
            case Unknown(kind):
                return self._part("data", kind, text)
        return self._part("text", "", legible(text))

    def _call_part(self, tool_call: ToolCall, text: str, message: Message) -> Part:
        part = self._part("call", tool_call.call.name, text)
        self._tool_names[tool_call.call.id] = part.label
        if tool_call.by_server:
            part.details = (self._label(tool_call.by_server),)
        elif is_reply(message):
            part.call = 0  # it gets its number when the turn closes
        return part

    def _result_part(self, tool_result: ToolResult, text: str, message: Message) -> Part:
        result = tool_result.result
        name = self._tool_names.pop(result.id, None) or f"call {result.id or 'with no id'}"
        kind: PartKind = "error" if is_error(result) else "result"
        part = self._part(kind, f"{kind} of {name}", text)
        if kind == "error" and "\n" in part.text:
            part.gist = gist(Result(result.id, part.text, is_error=True), _GIST_WIDTH)
        if self._turn and not tool_result.by_server:
            self._results.setdefault((message.index, result.id), []).append(part)
        return part

    def _part(self, kind: PartKind, label: str, text: str) -> Part:
        return Part(kind, self._label(label), printable(self._masker.text(text).strip("\r\n")))

    def _label(self, text: str) -> str:
        return printable(one_line(self._masker.text(text), 100)) if text else ""


def _details(message: Message) -> Iterator[str]:
    if choice := wording.tool_choice(message):
        yield f"tool_choice {choice}"
    if message.stop_reason:
        yield f"stop_reason {message.stop_reason}"
    if tokens := tokens_used(message.usage).total:
        yield count(tokens, "token")
    if message.seconds:
        yield duration(message.seconds)
    if message.usd:
        yield dollars(message.usd)


def _how_it_ran(end: ToolEnd) -> tuple[str, ...]:
    details = (end.seconds and duration(end.seconds), end.timed_out and "timed out")
    return tuple(detail for detail in details if detail)

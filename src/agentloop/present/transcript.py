"""As much of a run as fits on a page: repeats folded, long texts cut, and long middles left out."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.scores import ScoredTurn
from agentloop.diagnosis.settings import Settings
from agentloop.present import wording
from agentloop.trace.blocks import call_of, is_call, is_result, result_of
from agentloop.trace.events import End, Event, Failure, Message, RunStart, Setup
from agentloop.trace.jsontext import Json, show
from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import duration, one_line, printable
from agentloop.trace.turns import is_reply

T = TypeVar("T")

_HEAD, _TAIL = 1000, 500
"""The characters kept of a long text. The end of an output is where its error usually is."""
_MOST_BLOCKS = 24


class Ends(Generic[T]):
    """The first and the last few of any number of things."""

    def __init__(self, few: int) -> None:
        self.head: list[T] = []
        self.tail: deque[T] = deque(maxlen=few)
        self.total = 0

    def add(self, item: T) -> None:
        self.total += 1
        (self.tail if len(self.head) == self.tail.maxlen else self.head).append(item)

    def __iter__(self) -> Iterator[T]:
        return iter([*self.head, *self.tail])

    @property
    def last(self) -> T | None:
        return (self.tail or self.head)[-1] if self.total else None

    @property
    def left_out(self) -> int:
        return self.total - len(self.head) - len(self.tail)


class Part(NamedTuple):
    """A block of a message."""

    kind: str
    label: str
    text: str


@dataclass
class Card:
    """A message, or something else that happened between two."""

    who: str
    parts: list[Part]
    number: int | None = None
    details: list[str] = field(default_factory=list)
    turn: int | None = None
    times: int = 1


@dataclass
class Passage:
    """One turn that brought something new, or consecutive turns that did not."""

    first: int
    repeats: bool
    preview: str
    turns: Ends[Ends[Card]] = field(default_factory=lambda: Ends(3))


class Transcript:
    """Fed a run's events, with an engine of its own that says which turns repeat."""

    def __init__(self, start: RunStart, settings: Settings) -> None:
        self.engine = Engine(start, settings, self._close_turn)
        self.passages: Ends[Passage] = Ends(200)
        self.rest: Ends[Card] = Ends(10)
        """What has come since the last complete turn."""
        self.stale = bytearray()
        self.failed = bytearray()
        self._ended = False

    def feed(self, event: Event) -> None:
        if self._ended:
            return
        self._ended = isinstance(event, End)
        self.engine.feed(event)  # first, since a reply closes the turn before it
        if (card := _card(event)) is None:
            return
        if card.who == "model":
            card.turn = len(self.stale)
        last = self.rest.last
        if isinstance(event, Failure) and last and last.parts == card.parts:
            last.times += 1
        else:
            self.rest.add(card)

    def _close_turn(self, turn: ScoredTurn) -> None:
        repeats = wording.is_repeat(turn)
        self.stale.append(repeats)
        self.failed.append(any(call.failed for call in turn.calls))
        passage = self.passages.last
        if not (passage and passage.repeats and repeats):
            calls = [part for card in self.rest for part in card.parts if part.kind == "call"]
            preview = one_line(", ".join(f"{call.label}({call.text})" for call in calls), 200)
            self.passages.add(passage := Passage(turn.turn.number, repeats, preview))
        passage.turns.add(self.rest)
        self.rest = Ends(10)


def _card(event: Event) -> Card | None:
    match event:
        case Message():
            return Card(wording.producer(event), list(_parts(event)), event.index, _details(event))
        case Setup(changed={"system": system}):
            text = result_of({"content": system}).text
            return Card("system", [_part("text", "", text)])
        case Failure():
            return Card("provider", [_part("error", wording.failure_label(event), event.message)])
        case End() if event.outcome != "unknown":
            return Card("end", [_part("text", event.outcome, event.detail or event.reason or "")])
    return None


def _details(message: Message) -> list[str]:
    choice = wording.tool_choice(message)
    details = [
        choice and f"tool_choice {choice}",
        message.stop_reason and f"stop_reason {message.stop_reason}",
        message.seconds and duration(message.seconds),
    ]
    return [_label(detail) for detail in details if detail]


def _parts(message: Message) -> Iterator[Part]:
    for block in message.content[:_MOST_BLOCKS]:
        if is_call(block) and is_reply(message):
            call = call_of(block, message.raw_arguments)
            yield _part("call", call.name, call.raw or _arguments(call.arguments))
        else:
            yield _block(block)
    if more := len(message.content[_MOST_BLOCKS:]):
        yield _part("text", f"and {more:,} more blocks", "")


def _arguments(arguments: object) -> str:
    """A line an argument, so that a script or a file reads as it was written."""
    if not isinstance(arguments, dict):
        return "not recorded" if arguments is None else show(arguments)
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else show(value)}"
        for name, value in arguments.items()
    )


def _block(block: Json) -> Part:
    kind = str(block.get("type"))
    if is_result(block):
        result = result_of(block)
        kind, label = ("error", "error") if wording.is_error(result) else ("result", "")
        return _part(kind, label, result.text or "(empty)")
    if kind in ("thinking", "redacted_thinking"):
        return _part("thinking", "thinking", str(block.get("thinking", "")))
    text = result_of({"content": [block]}).text
    return _part("text", "", text) if kind == "text" else _part("result", kind, text)


def _part(kind: str, label: str, text: str) -> Part:
    text = mask_keys(text).strip("\r\n")  # first, since half a key is not recognised
    if (cut := len(text) - _HEAD - _TAIL) > 100:
        text = f"{text[:_HEAD]}\n[… {cut:,} characters left out …]\n{text[-_TAIL:]}"
    return Part(kind, _label(label), printable(text))


def _label(text: str) -> str:
    return printable(one_line(text, 100))

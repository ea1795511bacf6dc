"""Turns each run's events into the page's cards, masked and grouped by turn, while diagnosing it.

Both are done in one pass, since standard input cannot be read twice.
"""

from collections.abc import Iterator
from itertools import groupby
from math import ceil

from agentloop.batch import Drawing, LogResult
from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.per_run import PerRun
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.verdict import Verdict
from agentloop.importers.load import Log
from agentloop.present import wording
from agentloop.present.parts import (
    Data,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    by_line,
    card_of,
    gist,
    is_error,
    legible,
    text_of,
)
from agentloop.report.html.packing import Packer, PageCard, PagePart, PartKind, Passage
from agentloop.report.html.page import TEMPLATES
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

_GIST_WIDTH = 70
_MOST_BARS = 60
_FEWEST_SLOTS = 30
"""A short run takes only a part of the strip, so that its bars stay bars."""


def examine(log: Log, settings: Settings) -> LogResult:
    """Return a log's verdicts, each with the drawing of its run."""
    runs = PerRun(
        lambda start: _Transcript(start, settings),
        lambda transcript: transcript.verdict_and_drawing(log),
        contiguous=log.contiguous,
    ).read(log.events)
    return LogResult(log.source, tuple(run[0] for run in runs), tuple(run[1] for run in runs))


class _Transcript:
    """Fed a run's events, it packs each passage as soon as that is complete."""

    def __init__(self, start: RunStart, settings: Settings) -> None:
        self._engine = Engine(start, settings, self._close_turn)
        self._packer = Packer()
        self._masker = Masker(uniform_placeholder)
        self._stale, self._failed = bytearray(), bytearray()
        """For each turn, whether it brought nothing new, and whether a call failed."""
        self._turn: list[PageCard] = []
        """The cards of the open turn."""
        self._results: dict[tuple[int, str], list[PagePart]] = {}
        """The open turn's results, by message and by the id that they answer."""
        self._tool_ends: dict[str, ToolEnd] = {}
        self._tool_names: dict[str, str] = {}
        """By id, the names of the calls that have had no result."""
        self._last_failure: str | None = None
        self._events = 0

    def feed(self, event: Event) -> None:
        self._engine.feed(event)  # first, since a reply closes the turn before it
        if isinstance(event, ToolEnd):
            self._tool_ends[event.id] = event
        if not (card := self._card(event)):
            return
        if card.message is None:
            card.event, self._events = self._events, self._events + 1
        failure = wording.failure_label(event) if isinstance(event, Failure) else None
        if self._turn or is_reply(event):
            self._turn.append(card)
        else:
            repeats = failure is not None and failure == self._last_failure
            self._packer.add(Passage([card], repeats=repeats, failed=failure is not None))
        self._last_failure = failure

    def finish(self) -> None:
        self._engine.finish()

    def verdict_and_drawing(self, log: Log) -> tuple[Verdict, Drawing]:
        verdict = self._engine.verdict(log.source, log.format)
        chart = _bar_chart(self._stale, self._failed, verdict)
        return verdict, Drawing(chart, *self._packer.packed(verdict))

    def _close_turn(self, scored: ScoredTurn) -> None:
        """Number the turn's calls, tie each to its result, and pack the turn."""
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
                details = (end.seconds and duration(end.seconds), end.timed_out and "timed out")
                part.details = tuple(detail for detail in details if detail)
                cards[0].parts += self._never_sent(end, part.call, bool(call.result))
        self._turn, self._results, self._tool_ends = [], {}, {}
        failed = any(call.failed for call in scored.calls)
        self._packer.add(Passage(cards, turn.number, scored.is_repeat, failed))
        self._stale.append(scored.is_repeat)
        self._failed.append(failed)

    def _never_sent(self, end: ToolEnd, call: int, is_answered: bool) -> Iterator[PagePart]:
        """Yield what the model never saw of a call: a result that was held back, or a traceback."""
        if end.result and not is_answered:
            text = legible(self._text_in(end.result.get("content")))
            yield self._part("result", "returned, and never sent", text, call)
        if end.traceback:
            yield self._part("data", "traceback", end.traceback, call)

    def _card(self, event: Event) -> PageCard | None:
        match event:
            case Message():
                card = card_of(event)
                parts = [self._message_part(part, event) for part in card.parts]
                details = tuple(map(self._label, _details(event)))
                agent = self._label(event.agent or "") if is_reply(event) else ""
                return PageCard(card.who, parts, event.index, None, details, agent)
            case Setup():
                parts = list(self._setup_parts(self._masker.event(event)))
                return PageCard("setup", parts) if parts else None
            case Revision(message=dict(sent)):
                text = self._text_in(sent.get("content"))
                label = f"message {event.index} as it is sent from here on"
                return PageCard("rewritten", [self._part("data", label, text)])
            case End(outcome="unknown"):
                return None
            case Failure() | Intervention() | Note() | End():
                card, failure = card_of(event), event if isinstance(event, Failure) else None
                text = "".join(part.text for part in card.parts if isinstance(part, Text))
                part = self._part("error" if failure else "text", card.label, text)
                waited = (f"wait {duration(failure.wait)}",) if failure and failure.wait else ()
                return PageCard(card.who, [part], details=waited)
        return None

    def _setup_parts(self, setup: Setup) -> Iterator[PagePart]:
        changed = {k: v for k, v in setup.changed.items() if k not in (WIRE, SYSTEM_WIRE)}
        if system := changed.pop("system", None):
            yield self._part("text", "system prompt", self._text_in(system))
        if tools := as_blocks(changed.pop("tools", None)):
            names = ", ".join(str(tool.get("name") or tool.get("type")) for tool in tools)
            text = "\n\n".join(by_line(without_volatile_fields(tool)) for tool in tools)
            yield self._part("data", f"{count(len(tools), 'tool')}: {names}", text)
        if changed:
            yield self._part("data", f"settings: {', '.join(changed)}", by_line(changed))
        if setup.removed:
            yield self._part("text", "no longer set", ", ".join(setup.removed))

    def _message_part(self, part: Part, message: Message) -> PagePart:
        # Some secrets can be told only by their place in a value, such as a form's password.
        text = text_of(part, self._masker.value)
        match part:
            case ToolResult(result, _, by_server):
                name = self._tool_names.pop(result.id, None) or f"call {result.id or 'with no id'}"
                kind: PartKind = "error" if is_error(result) else "result"
                shown = self._part(kind, f"{kind} of {name}", legible(text))
                if kind == "error" and "\n" in shown.text:
                    shown.gist = gist(Result(result.id, shown.text, is_error=True), _GIST_WIDTH)
                if self._turn and not by_server:
                    self._results.setdefault((message.index, result.id), []).append(shown)
                return shown
            case ToolCall(call, by_server):
                is_numbered = is_reply(message) and not by_server  # once its turn closes
                shown = self._part("call", call.name, text, 0 if is_numbered else None)
                shown.details = (self._label(by_server),) if by_server else ()
                self._tool_names[call.id] = shown.label
                return shown
            case Thinking():
                return self._part("thinking", "thinking", text)
            case Data(label):
                return self._part("data", label, text)
        return self._part("text", "", legible(text))

    def _text_in(self, content: object) -> str:
        return result_of({"content": self._masker.value(content)}).text

    def _part(self, kind: PartKind, label: str, text: str, call: int | None = None) -> PagePart:
        safe = printable(self._masker.text(text).strip("\r\n"))
        return PagePart(kind, self._label(label), safe, call)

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


def _bar_chart(stale_turns: bytearray, failed_turns: bytearray, verdict: Verdict) -> str:
    """Return an SVG with a bar for each turn, or in a long run for each group of turns."""
    per_bar = max(ceil(len(stale_turns) / _MOST_BARS), 1)
    stale, failed = _mostly(stale_turns, per_bar), _mostly(failed_turns, per_bar)
    return TEMPLATES.get_template("shape.html").render(
        bars=len(stale),
        slots=max(len(stale) + 1, _FEWEST_SLOTS),
        onset=verdict.onset.turn // per_bar if verdict.onset else None,
        new=_strokes([not flag for flag in stale], 8),
        stale=_strokes(stale, 12),
        failed=_strokes(failed, 18),
        turns=len(stale_turns),
        stale_turns=sum(stale_turns),
        failed_turns=sum(failed_turns),
    )


def _mostly(flags: bytearray, size: int) -> list[bool]:
    groups = (flags[start : start + size] for start in range(0, len(flags), size))
    return [2 * sum(group) >= len(group) for group in groups]


def _strokes(flags: list[bool], height: int) -> str:
    """Return an SVG path with a level line for each run of flags. Dashes cut it into bars."""
    rows = (list(row) for flag, row in groupby(range(len(flags)), flags.__getitem__) if flag)
    return "".join(f"M{row[0]} {height}h{len(row)}" for row in rows)

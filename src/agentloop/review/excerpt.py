"""Choosing the turns of a run that a brief shows, and writing them as numbered lines."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby

from agentloop.diagnosis.facts import Start
from agentloop.diagnosis.rules.summaries import arguments_of
from agentloop.diagnosis.run_status import RunStatus
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.verdict import Verdict
from agentloop.trace.blocks import prose_in
from agentloop.trace.secrets import PLACEHOLDER, mask_keys, uniform_placeholder
from agentloop.trace.text import count, printable
from agentloop.trace.turns import Turn, was_cut_off

_MAX_CHARS = 7000
"""Characters for the turns. The lead-up, the onset and the last turn are shown in any case."""
_LEAD_UP, _FROM_ONSET = 2, 2
_MOST_CALLS = 3
_PROSE, _CALL, _RESULT, _TALK = 70, 130, 160, 180
"""The base width of each kind of text. A run with few turns gets up to four times as much."""
_MOST_ZOOM = 4
_MOST_FOLDS = 12
"""A fold names at most this many of the turns that it repeats."""


def cut(text: str, width: int) -> str:
    """Shorten a text to one line by cutting out its middle, with secrets masked."""
    # This comes before a cut can part a secret from its label. Placeholders differ from one
    # reading of a log to the next, and the brief must not.
    text = re.sub(PLACEHOLDER, uniform_placeholder(""), mask_keys(text))
    if len(text) > 8 * width:
        text = f"{text[: 4 * width]}…{text[-4 * width :]}"
    line = re.sub(" {5,}", "    ", printable(text)).replace("\n", "\\n").replace("\t", "\\t")
    head = width * 3 // 5
    return line if len(line) <= width else f"{line[:head]}…{line[head + 1 - width :]}"


class Excerpt:
    """The lines that show a run's lead-up, onset and last turns, with repeats folded."""

    def __init__(self, status: RunStatus, verdict: Verdict) -> None:
        self.texts: dict[int, str] = {}
        """The text shown of each message. A folded message has the text that it repeats."""
        self.starts: dict[int, Start] = {}
        """By each message that was shown or folded, the start of its turn."""
        self.lines: list[str] = []
        self._shown: dict[Hashable, Turn] = {}
        self._next = 0
        stall = status.stall
        known = (*stall.before, *([stall.first] if stall else ()), *status.stalls.recent)
        keys = {turn.turn.number: _key_of(turn) for turn in known}
        early = _early_turns(status, verdict, known)
        needed = [each.turn for each in (*early, *known[-1:]) if each.turn]
        self._zoom = _zoom_for({_key_of(turn): turn.turn for turn in known}.values(), needed)
        for start in early:
            self._show(start, keys.get(start.onset.turn))
        last = [turn for turn in status.stalls.recent if turn.turn.number >= self._next]
        self._add_last_turns(self._turns_that_fit(last))

    def add(self, message: int, label: str, text: str) -> None:
        self.lines.append(f"[{message}] {label}: {text}")
        self.texts[message] = f"{self.texts.get(message, '')} {label}: {text}"

    def _turns_that_fit(self, turns: list[ScoredTurn]) -> list[ScoredTurn]:
        """Return as many of the last turns as there is room for, and always the very last."""
        room, seen = _MAX_CHARS - sum(map(len, self.lines)), set(self._shown)
        for place in reversed(range(len(turns))):
            key, is_last = _key_of(turns[place]), place == len(turns) - 1
            room -= 10  # for its name in a fold
            if is_last or key not in seen:
                parts = _parts(turns[place].turn, self._zoom)
                room -= 20 + sum(len(label) + len(text) + 10 for _, label, text in parts)
            seen.add(key)
            if room < 0 and not is_last:
                return turns[place + 1 :]
        return turns

    def _add_last_turns(self, turns: list[ScoredTurn]) -> None:
        def is_repeat(turn: ScoredTurn) -> bool:
            first = self._shown.setdefault(_key_of(turn), turn.turn)
            return first is not turn.turn and turn is not turns[-1]

        for are_repeats, group in groupby(turns, key=is_repeat):
            if are_repeats:
                self._fold(list(group))
                continue
            for turn in group:
                self._show(Start.of(turn.turn, turn.spent), _key_of(turn))

    def _show(self, start: Start, key: Hashable) -> None:
        assert start.turn is not None
        self._advance_past(start.turn, start.turn)
        self._shown.setdefault(key, start.turn)
        for message, label, text in _parts(start.turn, self._zoom):
            self.add(message, label, text)
            self.starts[message] = start

    def _fold(self, turns: list[ScoredTurn]) -> None:
        self._advance_past(turns[0].turn, turns[-1].turn)
        repeated: Counter[int] = Counter()
        for turn in turns:
            first, start = self._shown[_key_of(turn)], Start.of(turn.turn, turn.spent)
            repeated[first.reply.index] += 1
            for message in range(turn.turn.reply.index, turn.turn.last_message + 1):
                like = first.reply.index + message - turn.turn.reply.index
                self.texts[message], self.starts[message] = self.texts.get(like, ""), start
        named = ", ".join(f"[{at}] x{times}" for at, times in repeated.most_common(_MOST_FOLDS))
        span = f"[{turns[0].turn.reply.index}-{turns[-1].turn.last_message}]"
        self.lines.append(f"{span} repeats of {named}")

    def _advance_past(self, first: Turn, last: Turn) -> None:
        """Advance past these turns, adding a line that counts any turns skipped before them."""
        if missing := first.number - self._next:
            self.lines.append(f"({count(missing, 'turn')} left out)")
        self._next = last.number + 1


def _early_turns(status: RunStatus, verdict: Verdict, known: Iterable[ScoredTurn]) -> list[Start]:
    """Return the failure that led up to the onset, the turns before it, and its first turns."""
    if verdict.onset is None:
        return []
    starts = {turn.turn.number: Start.of(turn.turn, turn.spent) for turn in known}
    for trouble in (status.forcing, status.resending):
        if trouble:  # it may have begun before the turns that are remembered
            starts[trouble.start.onset.turn] = trouble.start
    cited = {finding.first for finding in verdict.findings if finding.rule == "lead-up"}
    near = range(verdict.onset.turn - _LEAD_UP, verdict.onset.turn + _FROM_ONSET)
    return [starts[at] for at in sorted(starts) if at in near or starts[at].onset.message in cited]


def _key_of(turn: ScoredTurn) -> Hashable:
    """Return a key that is equal for turns with the same calls and results."""
    calls = tuple((step.fingerprint.key, step.result.key) for step in turn.calls)
    return calls or prose_in(turn.turn.reply.content), turn.followup, turn.row.name == "open"


def _zoom_for(wanted: Iterable[Turn], needed: Iterable[Turn]) -> int:
    """Return by how much texts can be widened, so that the wanted turns are likely to fit.

    The needed ones must fit for certain, so each of their texts counts with its whole width.
    """
    texts = [(len(text), width) for turn in wanted for _, _, text, width in _texts(turn)]
    widths = sum(width for turn in needed for *_, width in _texts(turn))
    for zoom in range(_MOST_ZOOM, 1, -1):
        likely = sum(min(size, width * zoom) + 40 for size, width in texts)
        if max(likely, widths * zoom) <= _MAX_CHARS:
            return zoom
    return 1


def _parts(turn: Turn, zoom: int) -> Iterator[tuple[int, str, str]]:
    for message, label, text, width in _texts(turn):
        yield message, label, cut(text, width * zoom) or "(empty)"


def _texts(turn: Turn) -> Iterator[tuple[int, str, str, int]]:
    """Yield the message, the label, the whole text and the least width of each line of a turn."""
    reply, calls = turn.reply, turn.calls[:_MOST_CALLS]
    if (prose := prose_in(reply.content).strip()) or not calls:
        label = f"model ({cut(reply.agent, 30)})" if reply.agent else "model"
        label += ", cut off" * was_cut_off(reply)
        yield reply.index, label, prose, _PROSE if calls else _CALL + _PROSE
    for call in calls:
        yield reply.index, "call", f"{call.name}({arguments_of(call)})", _CALL
    if more := len(turn.calls) - len(calls):
        yield reply.index, "call", f"({count(more, 'more call')} left out)", _CALL
    for call in calls:
        if call.result and call.result_message is not None:
            label = "error" if call.result.is_error else "result"
            yield call.result_message, label, call.result.text, _RESULT
    if turn.followup_text:
        label = "harness" if turn.from_harness else "user"
        yield turn.last_message, label, turn.followup_text, _TALK

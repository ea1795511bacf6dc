"""A run as the engine sees it: turns, each with its calls and what came back."""

from typing import Literal

from msgspec import Struct

from agentloop.diagnosis.phrases import (
    COMPLAINT,
    FAILING,
    Tone,
    rejection_in,
    seconds_asleep,
    tone_of,
)
from agentloop.diagnosis.verdict import Onset
from agentloop.trace.blocks import Call, Result
from agentloop.trace.events import Message
from agentloop.trace.toolbox import Fault, Toolbox
from agentloop.trace.turns import was_cut_off
from agentloop.trace.usage import Tokens

# What a turn without progress weighs.
REPEAT = 1.0
SUSPECT = 0.5
"""The same failure from a different call, or the same plea in different words."""
DOUBTFUL = 1 / 3
"""The same call with nearly the same result."""
EXCUSED = 0.0
"""Nothing new, but reasonable: the first test run after an edit, say."""

Likeness = Literal["same call", "nearly", "rephrased call", "similar call", "other call"]
"""How a call compares with an earlier one that got the same result. A reworded call counts as
the same, and `nearly` is the same call with nearly that result."""


class Spent(Struct, frozen=True, gc=False):
    """Running totals at one moment."""

    turns: int = 0
    tokens: Tokens = Tokens()
    usd: float = 0
    time: float | None = None


class Action(Struct, eq=False, gc=False):
    """One call and its result."""

    call: Call
    reply: Message
    turn: int
    toolbox: Toolbox
    result: Result | None = None
    result_message: int | None = None
    key: int = 0
    """Equal for the same call."""
    family: int = 0
    """Equal for calls that differ only cosmetically."""
    result_key: int = 0
    """Equal for the same result, noise aside."""
    echo: int | None = None
    """The latest earlier reply with the same or a similar call."""
    likeness: Likeness | None = None
    """None if the result is new."""
    earlier_turn: int = -1
    """The turn that last brought this result."""
    evicted: bool = False
    """That earlier result was no longer in view."""
    waiting: bool = False
    finishing: bool = False
    known_tone: Tone | None = None
    known_asleep: float | None = None
    """Reading for these is slow, so it is put off, and a repeat takes them from its original."""

    @property
    def tone(self) -> Tone | None:
        if self.known_tone is None and self.result:
            self.known_tone = tone_of(self.result)
        return self.known_tone

    @property
    def asleep(self) -> float:
        """The seconds for which the call asks to wait."""
        if self.known_asleep is None:
            self.known_asleep = seconds_asleep(self.call.name, self.call.arguments)
        return self.known_asleep

    @property
    def failed(self) -> bool:
        return self.tone in FAILING

    @property
    def fault(self) -> Fault | None:
        cut_off = was_cut_off(self.reply) and (self.reply.content[-1].get("id") == self.call.id)
        return self.toolbox.fault(self.call, cut_off=cut_off)

    @property
    def invalid_as(self) -> str | None:
        """The rule that it breaks: by our check or, with no tools to check by, the harness's."""
        if fault := self.fault:
            return fault.rule
        if self.result and not self.toolbox.tools and self.failed:
            return rejection_in(self.result.text)
        return None


class Step(Struct, eq=False, gc=False):
    """One reply of the model, and all that came between it and the next request."""

    reply: Message
    actions: list[Action]
    turn: int
    first: int
    last: int
    """The numbers of the reply and of the last message before the next request."""
    calls_before: int
    spent: Spent
    heard: str = ""
    """What a person or the harness said, beside any results."""
    from_harness: bool = False
    fresh_start: bool = False
    """A person said something new."""
    stale: bool = False
    """It brought nothing new."""
    weight: float = 0
    """How far it goes towards a runaway. An exact repeat weighs 1."""
    broken: str | None = None
    """How the next request mangled it."""

    @property
    def failed(self) -> bool:
        return any(action.failed for action in self.actions)

    @property
    def complained_of(self) -> bool:
        """Whether the harness rejected the reply's format."""
        return not self.actions and self.heard[:2000] in COMPLAINT

    @property
    def onset(self) -> Onset:
        return Onset(self.first, self.turn, self.calls_before, self.reply.line)

"""Groups messages into turns: a model reply, its calls and their results, and any follow-up."""

import re
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeGuard

from msgspec import Struct
from msgspec.structs import replace

from agentloop.trace.blocks import (
    Call,
    as_blocks,
    calls_in,
    is_result,
    prose_in,
    result_of,
    without_volatile_fields,
)
from agentloop.trace.events import End, Event, Failure, Message, Request
from agentloop.trace.jsontext import Json, show
from agentloop.trace.text import one_line

COMPLETE = ("end_turn", "stop_sequence", "tool_use")
"""The stop reasons of a reply that the model itself brought to its end."""

_REMEMBERED_IDS = 128


class Turn(Struct, frozen=True, gc=False):
    """A reply, and all that came between it and the next request."""

    number: int
    reply: Message
    speaker: str
    """Which agent gave the reply, where several may share a run. Empty if nothing says."""
    calls: tuple[Call, ...]
    calls_before: int
    """How many calls the run had made before, and so the number of this turn's first."""
    last_message: int
    followup_text: str
    """What a person or the harness said, beside any results."""
    from_harness: bool
    """Whether the log says that the harness, and not a person, wrote `followup_text`."""


class OrphanResult(NamedTuple):
    """A tool result that matches no unanswered call."""

    id: str
    is_duplicate: bool
    """Whether its call had a result already. If not, the turn has no call with this id."""


class TurnBuilder:
    """Builds turns from a run's messages, in order. Close a turn before opening the next.

    Each text that a turn keeps goes through `shorten`, for callers whose memory is bounded.
    """

    def __init__(
        self, number: int = 0, calls_before: int = 0, shorten: Callable[[str], str] = str
    ) -> None:
        self._number, self._calls_before, self._shorten = number - 1, calls_before, shorten
        self._reply: Message | None = None
        self._calls: list[Call] = []
        self._overdue: list[str] = []
        """The ids of the previous turn's calls that got no result in it."""
        self._expected: deque[str] = deque(maxlen=_REMEMBERED_IDS)
        """Ids that may be answered out of turn: asynchronous tools' and the harness's calls."""

    @property
    def is_open(self) -> bool:
        return self._reply is not None

    def open(self, reply: Message, settings: Json) -> None:
        """Start a turn with this reply. `settings` are those of the reply's request."""
        self._speaker = speaker_of(reply, settings)
        self._number += 1
        self._calls_before += len(self._calls)
        self._overdue = [call.id for call in self._calls if call.result is None]
        self._reply, self._calls, self._last = reply, calls_in(reply), reply.index
        self._followup, self._from_harness = "", False

    def add(self, message: Message) -> list[OrphanResult]:
        """Add a message that is not a reply, and return its results that match no call."""
        orphans, other_blocks = [], []
        for block in message.content:
            if not is_result(block):
                other_blocks.append(block)
            elif orphan := self._attach_result(block, message.index):
                orphans.append(orphan)
        if message.role == "assistant":
            self._expected += (str(block["id"]) for block in other_blocks if "id" in block)
        self._last = message.index
        if other_blocks and self._reply:
            self._followup = self._shorten(f"{self._followup}\n{text_in(other_blocks)}".lstrip())
            self._from_harness = message.producer == "loop"
        return orphans

    def so_far(self) -> Turn | None:
        """Return the open turn as it stands, if there is one."""
        if self._reply is None:
            return None
        return Turn(
            self._number,
            self._reply,
            self._speaker,
            tuple(self._calls),
            self._calls_before,
            self._last,
            self._followup,
            self._from_harness,
        )

    def close(self) -> Turn | None:
        turn, self._reply = self.so_far(), None
        return turn

    def _attach_result(self, block: Json, message: int) -> OrphanResult | None:
        """Attach a result to its call. An unknown id is kept, on the first unanswered call."""
        result, calls = result_of(block), self._calls
        if (text := self._shorten(result.text)) is not result.text:
            result = replace(result, text=text)
        if block.get("status") == "running":
            self._expected.append(result.id)
        for place, call in enumerate(calls):
            if call.id == result.id and call.result is None:
                calls[place] = Call(call.id, call.name, call.arguments, call.raw, result, message)
                return None
        if result.id in self._expected:
            return None
        is_duplicate = any(call.id == result.id for call in calls)
        place = next((at for at, call in enumerate(calls) if call.result is None), -1)
        if place >= 0 and not is_duplicate and result.id not in self._overdue:
            calls[place] = replace(calls[place], result=result, result_message=message)
        return OrphanResult(result.id, is_duplicate)


def closes_turn(event: Event) -> bool:
    """Return whether an event ends the open turn: a request, a reply, a failure or the end."""
    return is_reply(event) or type(event) in (Request, Failure, End)


def is_reply(event: Event | None) -> TypeGuard[Message]:
    return type(event) is Message and event.producer == "model"


def is_final(reply: Message) -> bool:
    """Return whether the model ended its turn without calling a tool."""
    return reply.stop_reason in ("end_turn", "stop_sequence") and not calls_in(reply)


def usual_stop_reason(*, has_calls: bool) -> str:
    return "tool_use" if has_calls else "end_turn"


def was_cut_off(reply: Message) -> bool:
    """Return whether the reply hit its token limit or the context window."""
    return reply.stop_reason in ("max_tokens", "model_context_window_exceeded")


def results_came_as_text(turn: Turn) -> bool:
    """Return whether the turn's calls got follow-up text instead of any results."""
    return bool(turn.calls and turn.followup_text) and not any(call.result for call in turn.calls)


def met_stop_sequence(reply: Message) -> bool:
    return reply.stop_reason == "stop_sequence"


def had_malformed_call(reply: Message) -> bool:
    """Return whether the server could not parse the model's call, and so left it out."""
    return reply.stop_reason == "malformed_function_call"


def was_paused(reply: Message) -> bool:
    """Return whether the server paused the reply, and will go on when it is sent back."""
    return reply.stop_reason in ("pause_turn", "compaction")


def resumes_reply(settings: Json) -> bool:
    """Return whether a request continues a paused reply that the server holds."""
    return "continuationToken" in settings


def forces_call(tool_choice: object) -> bool:
    return isinstance(tool_choice, dict) and tool_choice.get("type") in ("any", "tool")


def forbids_calls(tool_choice: Json | None) -> bool:
    """Return whether a request offered no tools, or told the model not to call one."""
    return tool_choice is None or tool_choice.get("type") == "none"


def speaker_of(reply: Message, settings: Json) -> str:
    """Return the agent's name from the log, or else the opening words of its system prompt."""
    if reply.agent or not (system := settings.get("system")):
        return reply.agent or ""
    return _agent_name_in((system if type(system) is str else prose_in(as_blocks(system)))[:200])


@lru_cache(maxsize=16)
def _agent_name_in(system: str) -> str:
    sentence = re.split(r"[.:,]\s|\n", system.strip(), maxsplit=1)[0]
    return one_line(re.sub(r"(?i)^you(?: are|'re) |[.]$", "", sentence), 40)


def text_in(content: list[Json]) -> str:
    """Return all blocks but results as text. Images, calls and the like become JSON."""
    return "\n".join(
        prose_in([block]) if block.get("type") == "text" else show(without_volatile_fields(block))
        for block in content
        if not is_result(block)
    )

"""Repairing a logged conversation so that every provider accepts it, keeping turns and calls."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count

from msgspec.structs import replace

from agentloop.agent.tools import escape_surrogates
from agentloop.replay.rebuild.tools import tool_name
from agentloop.trace.blocks import (
    Call,
    Result,
    call_block,
    is_call,
    is_result,
    is_thinking,
    make_message,
    prose_in,
    result_block,
    results_in,
    text_block,
)
from agentloop.trace.events import Message
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json
from agentloop.trace.turns import Turn, usual_stop_reason

_VALID_ID = r"[a-zA-Z0-9_-]{1,40}"
_NO_OPENING = "The log does not begin with a user's message, so one says only: Begin."
_THINKING = "Thinking was left out, since a provider takes it back only with its signature."
_OTHER_BLOCKS = "Content other than text, calls and results was left out."
_NEW_IDS = "Some call ids or tool names were respelled, since a provider would refuse them."
_ARGUMENTS = "Arguments that were missing or no JSON object were put into one."
_NO_RESULT = "Calls with no result in the log were given one that says so."
_NO_FOLLOWUP = "Where the log has nothing between two replies, the user says: Continue."
_LATE_SYSTEM = "System messages in mid-run are sent as the user's."


class RepairedMessages:
    def __init__(self, run: RunIndex) -> None:
        self.assumed: dict[str, None] = {}
        """What had to be changed, as sentences."""
        self._run = run
        self._ids: set[str] = set()
        self._numbers = count()
        results = [result for each in run.messages() for result in results_in(each.content)]
        uses = Counter(result.id for result in results)
        self._results_by_id = {result.id: result for result in results if uses[result.id] == 1}
        """Results by id. Some logs give parallel calls a reply each, and all results afterwards."""

    def opening(self) -> tuple[str, Message]:
        """Return the system prompt, and the other messages before turn 0 as one user message."""
        messages = self._run.messages(0, next(iter(self._run.turn_places), None))
        system = [prose_in(each.content) for each in messages if each.role == "system"]
        content = self._text_blocks_of([each for each in messages if each.role != "system"])
        if not content:
            self.assumed[_NO_OPENING] = None
        opening = make_message("user", content or [text_block("Begin.")])
        opening.time = messages[0].time if messages else None
        return escape_surrogates("\n\n".join(system).strip()), opening

    def of_turn(self, turn: Turn) -> Iterator[Message]:
        """Yield a turn's reply and, unless the log ends there, one user message that answers it."""
        places = self._run.turn_places
        is_last = turn.number == len(places) - 1
        later = self._run.messages(*places[turn.number : turn.number + 2])
        ids = [self._id_for(call) for call in turn.calls]
        yield self._reply(turn, ids)

        results = [call.result or self._results_by_id.get(call.id) for call in turn.calls]
        texts = self._text_blocks_of(later[1:])
        if is_last and not (texts or any(results)):
            return
        if results and texts and not any(results):  # the harness retold them as text
            results[0], texts = Result("", prose_in(texts), False), []
        if not (results or texts):
            self.assumed[_NO_FOLLOWUP], texts = None, [text_block("Continue.")]
        answer = make_message("user", [*map(self._result, ids, results), *texts])
        answer.time = later[-1].time
        yield replace(answer, producer="loop") if turn.from_harness and not results else answer

    def _reply(self, turn: Turn, ids: list[str]) -> Message:
        reply, calls, content = turn.reply, zip(ids, turn.calls, strict=True), []
        for block in reply.content:
            if is_call(block):
                call_id, call = next(calls)
                content.append(call_block(call_id, self._name_of(call), self._arguments(call)))
            else:
                content += self._text(block)
        pairs = zip(ids, turn.calls, strict=True)
        raw = {call_id: call.raw for call_id, call in pairs if call.raw is not None}
        return replace(
            reply,
            role="assistant",
            content=content or [text_block("(nothing)")],
            stop_reason=reply.stop_reason or usual_stop_reason(has_calls=bool(ids)),
            raw_arguments=raw or None,
            extra=None,
            reply=None,
        )

    def _id_for(self, call: Call) -> str:
        call_id = call.id
        while call_id in self._ids or not re.fullmatch(_VALID_ID, call_id):
            self.assumed[_NEW_IDS], call_id = None, f"call_{next(self._numbers)}"
        self._ids.add(call_id)
        return call_id

    def _name_of(self, call: Call) -> str:
        if (name := tool_name(call.name)) != call.name:
            self.assumed[_NEW_IDS] = None
        return name

    def _arguments(self, call: Call) -> object:
        if call.raw is None and type(call.arguments) is dict:
            return call.arguments
        self.assumed[_ARGUMENTS] = None
        if call.raw is not None:
            return {"invalid_json": escape_surrogates(call.raw)}
        return {} if call.arguments is None else {"input": call.arguments}

    def _result(self, call_id: str, result: Result | None) -> Json:
        if result is None:
            self.assumed[_NO_RESULT] = None
            return result_block(call_id, "(The log holds no result for this call.)")
        text = escape_surrogates(result.text) or ("Error" if result.is_error else "")
        return result_block(call_id, text, is_error=result.is_error)

    def _text_blocks_of(self, messages: list[Message]) -> list[Json]:
        if any(message.role == "system" for message in messages):
            self.assumed[_LATE_SYSTEM] = None
        blocks = (block for message in messages for block in message.content)
        return [text for block in blocks if not is_result(block) for text in self._text(block)]

    def _text(self, block: Json) -> list[Json]:
        if block.get("type") != "text":
            self.assumed[_THINKING if is_thinking(block) else _OTHER_BLOCKS] = None
        text = escape_surrogates(prose_in([block]))
        return [text_block(text)] if text.strip() else []

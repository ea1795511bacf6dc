"""Rebuilds the message history that a request sent, from a span's inexact copy of it.

Instrumentations split replies, lose ids and errors, and write one call in two ways. None of that
may be blamed on the agent, and what the agent itself left out has to stay out.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from agentloop.importers.tracing.model_spans import Exchange
from agentloop.trace.blocks import is_call, is_result, make_message, result_of
from agentloop.trace.events import Message
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json


@dataclass(slots=True)
class _Turn:
    """A reply as it appears in a history, with the messages up to the next reply."""

    reply: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    rest: list[Message] = field(default_factory=list)
    has_reply: bool = False
    """Whether the history has a message for the reply."""

    @property
    def calls(self) -> list[Json]:
        return list(filter(is_call, self.reply))

    @property
    def ids(self) -> list[str]:
        ids = [text_at(block, "id", "tool_use_id") for block in (*self.calls, *self.results)]
        return list(filter(None, ids))

    def messages(self) -> Iterator[Json]:
        if self.has_reply:
            yield {"role": "assistant", "content": self.reply}
        if self.results:
            yield {"role": "user", "content": self.results}
        yield from ({"role": message.role, "content": message.content} for message in self.rest)


class Histories:
    def __init__(self) -> None:
        self._made_by: dict[str, Exchange] = {}
        self._times_made: Counter[str] = Counter()
        self._failed: set[tuple[str, str]] = set()
        """The id and the text of each result whose execution failed."""
        self._as_sent: dict[tuple[str, str], Json] = {}
        """The result that the model was sent, by the tool's name and the result in its span."""
        self._altered: set[tuple[tuple[str, ...], str]] = set()
        """The scope and name of each tool that had a result sent differently from its span's."""

    def remember(self, exchange: Exchange) -> None:
        for call in exchange.calls:
            self._made_by[call["id"]] = exchange
            self._times_made[call["id"]] += 1

    def is_readable(self, messages: list[Message]) -> bool:
        """Whether each result in a history can be matched with a call."""
        turns = self._turns(messages)
        is_opened = bool(turns) and not turns[0].results
        return is_opened and all(t.calls or self._exchange_of(t) for t in turns if t.results)

    def last_answered(self, messages: list[Message]) -> Exchange | None:
        """Return the exchange that made the calls of a history's last turn, if it is known."""
        return self._exchange_of(self._turns(messages)[-1]) if messages else None

    def turns_without_spans(self, exchange: Exchange) -> tuple[Exchange | None, list[Exchange]]:
        """Return the last known exchange in a history, and new ones for the turns after it."""
        turns = self._merge_split_turns(self._turns(exchange.messages))
        known = [place for place, turn in enumerate(turns) if self._exchange_of(turn)]
        since = turns[known[-1] :] if known else []
        if not since or not all(turn.calls and turn.results for turn in since):
            return None, []
        span = replace(exchange.span, id="", end=None)
        return self._exchange_of(since[0]), [
            replace(
                exchange,
                span=span,
                messages=[
                    make_message(each["role"], each["content"]) for each in before.messages()
                ],
                is_whole=False,
                reply=make_message("assistant", turn.reply),
                reply_id="",
                failure=None,
                executions={},
            )
            for before, turn in pairwise(since)
        ]

    def full_history(self, exchange: Exchange) -> list[Json]:
        turns = self._merge_split_turns(self._turns(exchange.messages))
        for turn in turns:
            self._repair_turn(turn, is_last=turn is turns[-1], is_verbatim=exchange.is_verbatim)
        return [message for turn in turns for message in turn.messages()]

    def messages_after(self, earlier: Exchange, messages: list[Message]) -> list[Json]:
        """Return the messages after `earlier`'s reply, from a history's end or from tool spans."""
        turn = self._turns(messages)[-1] if messages else _Turn()
        if len(turn.results) < len(earlier.calls) and (results := self.results_of(earlier)):
            turn = _Turn(results=results)
        self._fill_result_ids(turn, earlier.calls)
        self._reconcile_with_tool_spans(turn, earlier)
        turn.has_reply = False
        return list(turn.messages())

    def results_of(self, exchange: Exchange, *, are_last: bool = False) -> list[Json]:
        """Return the results of an exchange's calls, as the model would be sent them.

        A harness may reword or drop results. A run's last result, in the span's wording, would then
        look like new information, so it is left out.
        """
        results = []
        for call in exchange.calls:
            if (execution := exchange.executions.get(call["id"])) and execution.result:
                sent = self._as_sent.get((execution.name, result_of(execution.result).text))
                is_doubtful = are_last and (exchange.scope, execution.name) in self._altered
                if sent or not is_doubtful:
                    results.append({**(sent or execution.result), "tool_use_id": call["id"]})
        return results

    def _turns(self, messages: list[Message]) -> list[_Turn]:
        """Split messages into turns. The first has no reply, and holds what precedes any."""
        turns = [_Turn()] if messages else []
        for message in messages:
            turn = turns[-1]
            if message.role == "assistant":
                if not self._is_same_reply(turn, _Turn(message.content)):
                    turns.append(turn := _Turn(has_reply=True))
                turn.reply += message.content
                continue
            if results := [dict(block) for block in message.content if is_result(block)]:
                if turn.rest and not turn.calls:
                    turns.append(turn := _Turn())
                turn.results += results
            rest = [block for block in message.content if not is_result(block)]
            if rest or not results:
                turn.rest.append(make_message(message.role, rest))
        return turns

    def _is_same_reply(self, turn: _Turn, following: _Turn) -> bool:
        """Whether two consecutive assistant messages are one reply."""
        if not turn.has_reply or turn.results or turn.rest:
            return False
        if not following.calls:
            return all(block.get("type") != "text" for block in turn.reply)
        is_same_source = not turn.calls or self._exchange_of(turn) is self._exchange_of(following)
        return is_same_source and set(turn.ids).isdisjoint(following.ids)

    def _exchange_of(self, turn: _Turn) -> Exchange | None:
        return next((self._made_by[each] for each in turn.ids if each in self._made_by), None)

    def _merge_split_turns(self, turns: list[_Turn]) -> list[_Turn]:
        """Merge the turns of one reply. Some instrumentations log a turn for each call."""
        joined = turns[:1]
        for turn in turns[1:]:
            last, source = joined[-1], self._exchange_of(turn)
            is_more = source and source is self._exchange_of(last) and not last.rest
            if is_more and last.calls and not set(turn.ids) & set(last.ids):
                last.reply += turn.reply
                last.results += turn.results
                last.rest = turn.rest
            else:
                joined.append(turn)
        return joined

    def _repair_turn(self, turn: _Turn, *, is_last: bool, is_verbatim: bool) -> None:
        source = self._exchange_of(turn)
        # An id that is used again names the latest call, which only the last turn can be.
        if not is_last and any(self._times_made[each] > 1 for each in turn.ids):
            source = None
        self._fill_result_ids(turn, turn.calls or (source.calls if source else []))
        # Few servers accept results without their calls, so the span probably lost the calls.
        is_lost = not turn.calls and not is_verbatim
        matches_source = source and (is_lost or _names(turn.calls) == _names(source.calls))
        if source and source.reply and turn.results and matches_source:
            own = {
                copy["id"]: call["id"] for copy, call in zip(turn.calls, source.calls, strict=False)
            }
            for result in turn.results:
                result["tool_use_id"] = own.get(result["tool_use_id"], result["tool_use_id"])
            turn.reply, turn.has_reply = source.reply.content, True
        self._reconcile_with_tool_spans(turn, source)

    def _fill_result_ids(self, turn: _Turn, calls: list[Json]) -> None:
        answered = {text_at(result, "tool_use_id") for result in turn.results}
        unanswered = (call["id"] for call in calls if call["id"] not in answered)
        # Some instrumentations log a Responses API item's id, which no result ever refers to.
        are_synthetic = all("#" in call["id"] or call["id"].startswith("fc_") for call in calls)
        own = {call["id"] for call in calls}
        for result in turn.results:
            given = text_at(result, "tool_use_id")
            is_lost = not given or (are_synthetic and given not in own)
            result["tool_use_id"] = next(unanswered, given) if is_lost else given

    def _reconcile_with_tool_spans(self, turn: _Turn, source: Exchange | None) -> None:
        sent = {result["tool_use_id"]: result_of(result).text for result in turn.results}
        for call_id, each in source.executions.items() if source else ():
            if each.result and sent.get(call_id) != result_of(each.result).text:
                self._altered.add((each.scope, each.name))
        for result in turn.results:
            call_id, text = result["tool_use_id"], result_of(result).text
            if source and (execution := source.executions.get(call_id)) and execution.result:
                self._as_sent[execution.name, result_of(execution.result).text] = result
                if execution.result.get("is_error"):
                    self._failed.add((call_id, text))
            if (call_id, text) in self._failed:
                result["is_error"] = True


def _names(calls: list[Json]) -> list[object]:
    return [call.get("name") for call in calls]

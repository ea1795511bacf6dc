"""Rebuilds the message history that a request sent, from a span's inexact or partial copy of it.

Instrumentations split replies, lose ids and errors, and write one call in two ways. None of that
may be blamed on the agent, and what the agent itself left out has to stay out.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from agentloop.importers.tracing.span import SpanExchange
from agentloop.trace.blocks import is_call, is_result, make_message, prose_in, result_of
from agentloop.trace.events import Message
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json
from agentloop.trace.usage import tokens_in

_LAST_BLOCKS = 8
"""How many blocks at the end of a history are searched for results that were sent as text."""
_MIN_TURN_TOKENS = 10
"""A lower bound on the tokens that a call and its result add to a request."""


@dataclass(slots=True)
class _Turn:
    """A reply as it appears in a history, with the messages up to the next reply."""

    reply: list[Json] | None = None
    """None if the history has no message for the reply."""
    results: list[Json] = field(default_factory=list)
    rest: list[Message] = field(default_factory=list)
    source: SpanExchange | None = None
    """The exchange that made the calls, if it is known."""

    @property
    def calls(self) -> list[Json]:
        return list(filter(is_call, self.reply or []))

    @property
    def ids(self) -> list[str]:
        ids = [text_at(block, "id", "tool_use_id") for block in (*self.calls, *self.results)]
        return list(filter(None, ids))

    def messages(self) -> Iterator[Json]:
        if self.reply is not None:
            yield {"role": "assistant", "content": self.reply}
        if self.results:
            yield {"role": "user", "content": self.results}
        yield from ({"role": message.role, "content": message.content} for message in self.rest)


class Histories:
    """Remembers the replies so far, to repair or to complete the histories that follow them."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, ...], SpanExchange] = {}
        self._by_reply_id: dict[str, SpanExchange] = {}
        self._by_call_id: dict[str, SpanExchange] = {}
        self._times_made: Counter[str] = Counter()
        self._failed: set[tuple[str, str]] = set()
        """The id and the text of each result whose execution failed."""
        self._as_sent: dict[tuple[str, str], Json] = {}
        """The result that the model was sent, by the tool's name and the result in its span."""
        self._altered: set[tuple[tuple[str, ...], str]] = set()
        """The scope and name of each tool that had a result sent differently from its span's."""

    def remember(self, exchange: SpanExchange) -> None:
        self._latest[exchange.scope] = self._by_reply_id[exchange.reply_id] = exchange
        for call in exchange.calls:
            self._by_call_id[call["id"]] = exchange
            self._times_made[call["id"]] += 1

    def lost_exchanges(self, exchange: SpanExchange) -> Iterator[SpanExchange]:
        """Yield an exchange for each of a history's last turns that has no span of its own."""
        turns = self._turns(exchange.messages)
        since = turns[max((at for at, turn in enumerate(turns) if turn.source), default=0) :]
        known = since[0].source if since else None
        # Unless they follow the run's latest reply, these turns are that reply under other ids.
        if not (known and known.caller is exchange.caller and known.has_latest_reply):
            return
        if all(turn.calls and turn.results for turn in since):
            span = replace(exchange.span, id="", end=None)
            for before, turn in pairwise(since):
                lost = SpanExchange(
                    span, exchange.caller, exchange.scope, settings={**exchange.settings}
                )
                lost.messages = [make_message("user", before.results), *before.rest]
                lost.reply = make_message("assistant", turn.reply or [])
                yield lost

    def request_of(self, exchange: SpanExchange) -> tuple[SpanExchange | None, list[Json]]:
        """Return None and all the messages that a request sent.

        If its span lacks them, return the exchange that it continues and only the new messages.
        """
        turns = self._turns(exchange.messages)
        last = turns[-1] if turns else _Turn()
        if last.source and not last.source.has_latest_reply:  # the SDK dropped the later ones
            last = _Turn()
        earlier = self._continued_exchange(exchange, turns, last.source)
        if earlier is None or earlier.caller is not exchange.caller:
            for turn in turns:
                self._repair(turn, is_last=turn is turns[-1], is_verbatim=exchange.is_verbatim)
            return None, [message for turn in turns for message in turn.messages()]
        news = _Turn() if _is_prompt_only(exchange) else replace(last, reply=None)
        if len(news.results) < len(earlier.calls) and (results := self.results_of(earlier)):
            news = _Turn(results=results)
        _fill_result_ids(news.results, earlier.calls)
        self._compare_with_tool_spans(news.results, earlier)
        return earlier, list(news.messages())

    def results_of(self, exchange: SpanExchange, *, are_last: bool = False) -> list[Json]:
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

    def _continued_exchange(
        self, exchange: SpanExchange, turns: list[_Turn], answered: SpanExchange | None
    ) -> SpanExchange | None:
        """Return the exchange that this one continues, if its own span lacks the history."""
        latest = self._latest.get(exchange.scope)
        if previous_id := exchange.settings.pop("previous_response_id", None):
            exchange.is_whole = False
            return self._by_reply_id.get(previous_id, latest)
        has_orphans = any(turn.results and not (turn.calls or turn.source) for turn in turns)
        if not (exchange.is_whole and turns) or turns[0].results or has_orphans:
            return answered or latest
        if latest and (_has_results_as_text(exchange, latest) or _omits_history(exchange, latest)):
            return latest
        return None

    def _turns(self, messages: list[Message]) -> list[_Turn]:
        """Split messages into turns. The first has no reply, and holds what precedes any."""
        turns = [_Turn()] if messages else []
        for message in messages:
            turn = turns[-1]
            if message.role == "assistant":
                if not self._is_same_reply(turn, _Turn(message.content)):
                    turns.append(turn := _Turn())
                turn.reply = [*(turn.reply or []), *message.content]
                continue
            if results := [dict(block) for block in message.content if is_result(block)]:
                if turn.rest and not turn.calls:
                    turns.append(turn := _Turn())
                turn.results += results
            rest = [block for block in message.content if not is_result(block)]
            if rest or not results:
                turn.rest.append(make_message(message.role, rest))
        return self._merge_split_turns(turns)

    def _is_same_reply(self, turn: _Turn, following: _Turn) -> bool:
        """Whether two consecutive assistant messages are one reply."""
        if turn.reply is None or turn.results or turn.rest:
            return False
        if not following.calls:
            return all(block.get("type") != "text" for block in turn.reply)
        is_same_source = not turn.calls or self._source_of(turn) is self._source_of(following)
        return is_same_source and set(turn.ids).isdisjoint(following.ids)

    def _source_of(self, turn: _Turn) -> SpanExchange | None:
        return next(filter(None, map(self._by_call_id.get, turn.ids)), None)

    def _merge_split_turns(self, turns: list[_Turn]) -> list[_Turn]:
        """Find each turn's source, and merge the turns of a reply that was logged call by call."""
        joined: list[_Turn] = []
        for turn in turns:
            last, turn.source = joined[-1] if joined else _Turn(), self._source_of(turn)
            is_more = turn.source and turn.source is last.source and not last.rest
            if is_more and last.reply and last.calls and set(turn.ids).isdisjoint(last.ids):
                last.reply += turn.reply or []
                last.results += turn.results
                last.rest = turn.rest
            else:
                joined.append(turn)
        return joined

    def _repair(self, turn: _Turn, *, is_last: bool, is_verbatim: bool) -> None:
        """Replace a history's copy of a reply with the original, if both have the same calls."""
        # An id that is used again names the latest call, which only the last turn can be.
        is_reused = not is_last and any(self._times_made[each] > 1 for each in turn.ids)
        source = None if is_reused else turn.source
        copies, calls = turn.calls, source.calls if source else []
        _fill_result_ids(turn.results, copies or calls)
        # Few servers accept results without their calls, so the span probably lost the calls.
        is_lost = not copies and not is_verbatim
        are_same = [copy.get("name") for copy in copies] == [call.get("name") for call in calls]
        if source and source.reply and turn.results and (is_lost or are_same):
            own = {copy["id"]: call["id"] for copy, call in zip(copies, calls, strict=False)}
            for result in turn.results:
                result["tool_use_id"] = own.get(result["tool_use_id"], result["tool_use_id"])
            turn.reply = source.reply.content
        self._compare_with_tool_spans(turn.results, source)

    def _compare_with_tool_spans(self, results: list[Json], source: SpanExchange | None) -> None:
        """Learn how the harness words each tool's results, and mark those whose span failed."""
        sent = {result["tool_use_id"]: result for result in results}
        for call_id, execution in source.executions.items() if source else ():
            if not execution.result:
                continue
            logged = result_of(execution.result)
            text = result_of(sent[call_id]).text if call_id in sent else None
            if text != logged.text:
                self._altered.add((execution.scope, execution.name))
            if text is not None:
                self._as_sent[execution.name, logged.text] = sent[call_id]
                if logged.is_error:
                    self._failed.add((call_id, text))
        for result in results:
            if (result["tool_use_id"], result_of(result).text) in self._failed:
                result["is_error"] = True


def _fill_result_ids(results: list[Json], calls: list[Json]) -> None:
    """Give each result that lacks its call's id the id of the next unanswered call."""
    ids = [call["id"] for call in calls]
    answered = {text_at(result, "tool_use_id") for result in results}
    unanswered = (each for each in ids if each not in answered)
    # Some instrumentations log a Responses API item's id, which no result ever refers to.
    are_synthetic = all("#" in each or each.startswith("fc_") for each in ids)
    foreign = answered.difference(ids) if are_synthetic else ()
    for result in results:
        given = text_at(result, "tool_use_id")
        result["tool_use_id"] = next(unanswered, given) if not given or given in foreign else given


def _is_prompt_only(exchange: SpanExchange) -> bool:
    speakers = {message.producer for message in exchange.messages}
    return exchange.is_whole and speakers <= {"user", "loop"}


def _omits_history(exchange: SpanExchange, latest: SpanExchange) -> bool:
    """Whether a span holds only a prompt, though the same agent has just made calls."""
    is_same_agent = exchange.settings.get("system") == latest.settings.get("system")
    if not (latest.calls and is_same_agent and _is_prompt_only(exchange)):
        return False
    now, before = ("\n".join(prose_in(m.content) for m in e.messages) for e in (exchange, latest))
    if exchange.scope and latest.executions and now == before:
        return True
    # With no trace to link them, token growth counts only if the logged requests are identical.
    is_linked = exchange.scope or (now, exchange.settings) == (before, latest.settings)
    if not (is_linked and exchange.reply and latest.reply and latest.reply.usage):
        return False
    growth = tokens_in(exchange.reply.usage).context - tokens_in(latest.reply.usage).context
    return growth >= max(len(now) - len(before), 0) + _MIN_TURN_TOKENS


def _has_results_as_text(exchange: SpanExchange, latest: SpanExchange) -> bool:
    """Whether a history has the latest tool results as plain text, and not as result blocks."""
    blocks = [block for message in exchange.messages for block in message.content]
    if not latest.executions or any(map(is_result, blocks)):
        return False
    recent_text = prose_in(blocks[-_LAST_BLOCKS:])
    results = (each.result for each in latest.executions.values())
    is_later = any(message.role == "assistant" for message in exchange.messages)
    is_later = is_later or len(exchange.messages) > len(latest.messages)
    return is_later and all(result and result_of(result).text in recent_text for result in results)

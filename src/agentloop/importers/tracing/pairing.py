"""Matches tool executions with the model's calls, and infers turns that only tool spans show."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from agentloop.importers.tracing.model_spans import Exchange
from agentloop.importers.tracing.nesting import Work
from agentloop.importers.tracing.replies import continues_reply, recover_replies
from agentloop.importers.tracing.span import CLOCK_ERROR, Span
from agentloop.importers.tracing.tool_spans import Execution
from agentloop.trace.blocks import call_block, is_call, make_message, prose_in
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json

_MAX_CANDIDATES = 32
"""The most waiting calls, or earlier executions, that one execution is compared with."""

Waiting = deque[tuple[Exchange, Json]]


class Pairing:
    def __init__(self, work: list[Work]) -> None:
        self.exchanges: list[Exchange] = []
        """All exchanges, including inferred ones that have no model span."""
        self.asked_by: dict[Execution, Exchange] = {}
        self.unasked: list[Execution] = []
        """The executions that no reply asked for, as far as the spans show."""
        self._by_id: dict[tuple[str, str], tuple[Exchange, Json]] = {}
        self._by_name: dict[tuple[str, str], Waiting] = {}
        self._latest: dict[tuple[str, ...], Exchange] = {}
        self._last_execution: dict[tuple[str, str], Execution] = {}
        self._inferred: set[Exchange] = set()
        """The exchanges whose calls are known from executions alone."""
        exchanges = [each for each in work if isinstance(each, Exchange)]
        self._traces_with_models = {exchange.span.trace for exchange in exchanges}
        recover_replies(exchanges)
        past = [(e.span.trace, call) for e in exchanges for call in _calls_in(e.messages)]
        self._history_call_ids = {call["id"] for _, call in past}
        self._calling_traces = {trace for trace, _ in past} | {
            e.span.trace for e in exchanges if e.calls
        }
        """The traces in which a model is seen to make calls."""
        self._last_history = {
            e.scope: e.span.start or 0 for e in exchanges if _calls_in(e.messages)
        }
        self._lone_argument: dict[str, str] = {}
        self._final_replies: dict[tuple[str, ...], Exchange] = {}
        """By scope, the reply of a span that encloses its tools, held until they have all run."""
        for each in work:
            if isinstance(each, Exchange):
                self._add_exchange(each)
            else:
                self._add_execution(each)
        self.exchanges += self._final_replies.values()

    def _add_exchange(self, exchange: Exchange) -> None:
        if answer := self._final_replies.pop(exchange.scope, None):
            self._append(answer)
        earlier = self._latest.get(exchange.scope)
        if earlier and earlier.reply and exchange.reply and continues_reply(earlier, exchange):
            earlier.reply.content += exchange.reply.content
            earlier.reply.stop_reason = exchange.reply.stop_reason
            calls, exchange = exchange.calls, earlier
        else:
            calls = exchange.calls
            self._append(exchange)
        for trace in (exchange.span.trace, ""):
            for call in calls:
                self._by_id[trace, call["id"]] = exchange, call
            for call in reversed(calls):
                waiting = self._by_name.setdefault((trace, str(call.get("name"))), deque())
                waiting.appendleft((exchange, call))

    def _append(self, exchange: Exchange) -> None:
        self.exchanges.append(exchange)
        self._latest[exchange.scope] = exchange

    def _add_execution(self, execution: Execution) -> None:
        span = execution.span
        trace = span.trace if span.trace in self._traces_with_models else ""
        last = self._last_execution.get((trace, execution.name))
        self._last_execution[trace, execution.name] = execution
        if found := self._find_call(execution, trace):
            self._pair(execution, *found)
        elif last in self.asked_by and last and self._is_repeat(execution, last, trace):
            self.asked_by[execution] = self.asked_by[last]
        elif found := self._find_similar_call(execution):
            self._pair(execution, *found)
        elif exchange := self._exchange_for_inferred_call(execution):
            self._infer_call(execution, exchange)
        elif not (execution.caller or self._is_covered_by_history(execution)):
            self.unasked.append(execution)

    def _infer_call(self, execution: Execution, exchange: Exchange) -> None:
        call_id = execution.call_id
        if not call_id or call_id in exchange.executions:
            call_id = f"{execution.name}#{len(exchange.executions)}"
        call = call_block(call_id, execution.name, self._arguments_of(execution))
        exchange.reply = reply = exchange.reply or make_message("assistant", [])
        reply.content.append(call)
        reply.stop_reason = reply.stop_reason and "tool_use"
        self._inferred.add(exchange)
        self._pair(execution, exchange, call)

    def _find_similar_call(self, execution: Execution) -> tuple[Exchange, Json] | None:
        """Find an open call with a similar name or equal arguments. Names may add a namespace."""
        latest = self._latest.get(execution.scope)
        if latest is None or latest in self._inferred:
            return None
        for call in latest.calls:
            name, given = str(call.get("name")), call.get("input")
            is_like = name in execution.name or execution.name in name
            if (is_like or (given and given == execution.arguments)) and _is_open((latest, call)):
                return latest, call
        return None

    def _is_covered_by_history(self, execution: Execution) -> bool:
        """Whether a later history shows if a model asked for this execution."""
        last_history = self._last_history.get(execution.scope, 0)
        return (
            execution.call_id in self._history_call_ids
            or (execution.span.start or 0) < last_history
        )

    def _find_call(self, execution: Execution, trace: str) -> tuple[Exchange, Json] | None:
        if (found := self._by_id.get((trace, execution.call_id))) and _is_open(found):
            return found
        waiting = self._by_name.get((trace, execution.name), deque())
        while waiting and not _is_open(waiting[0]):
            waiting.popleft()
        candidates = [
            each
            for each in islice(waiting, _MAX_CANDIDATES)
            if _is_open(each)
            and (not found or found[1]["id"] == execution.name)
            and (trace or not (each[0].scope and execution.scope) or not execution.span.trace)
        ]
        return max(
            candidates,
            key=lambda each: (
                each[0].caller is execution.caller,
                each[0] is self._latest.get(each[0].scope),
                each[1].get("input") == execution.arguments,
                each[0].scope == execution.scope,
            ),
            default=None,
        )

    def _pair(self, execution: Execution, exchange: Exchange, call: Json) -> None:
        exchange.executions[call["id"]] = execution
        self.asked_by[execution] = exchange
        is_malformed = exchange.reply and call["id"] in (exchange.reply.raw_arguments or {})
        is_lost = "input" not in call or (
            not call["input"] and isinstance(execution.arguments, dict)
        )
        if execution.arguments is not None and is_lost and not is_malformed:
            call["input"] = self._arguments_of(execution)
        if isinstance(given := call.get("input"), dict) and len(given) == 1:
            self._lone_argument[execution.name] = next(iter(given))

    def _arguments_of(self, execution: Execution) -> Json | None:
        if isinstance(execution.arguments, dict | None):
            return execution.arguments
        return {self._lone_argument.get(execution.name, "input"): execution.arguments}

    def _is_repeat(self, execution: Execution, last: Execution, trace: str) -> bool:
        """Whether an execution is a retry of a call, or a second instrumentation's span of it."""
        if (trace, execution.call_id) in self._by_id:
            return True
        is_logged = self.asked_by[last] not in self._inferred
        return is_logged and not execution.call_id and _is_during(execution.span, [last.span])

    def _exchange_for_inferred_call(self, execution: Execution) -> Exchange | None:
        """Find or create the exchange for a model's call that only its execution shows."""
        latest = self._latest.get(execution.scope)
        if latest and latest not in self._inferred and _is_whole_loop(latest, execution.span):
            self._defer_final_reply(latest)
            return latest
        if latest and not latest.failure and self._could_own_call(latest, execution):
            return latest
        is_within_tool = execution.caller and execution.scope[1:] == (execution.caller.span.id,)
        is_alone = not execution.scope
        is_calling = (
            self._calling_traces if is_alone else execution.span.trace in self._calling_traces
        )
        is_run_by_program = not execution.call_id and (is_calling or is_within_tool)
        if is_run_by_program or self._is_covered_by_history(execution):
            return None
        span = execution.span
        unseen = Span(span.trace, "", span.parent, start=span.start, line=span.line)
        self._append(exchange := Exchange(unseen, caller=execution.caller, scope=execution.scope))
        return exchange

    def _could_own_call(self, latest: Exchange, execution: Execution) -> bool:
        if latest not in self._inferred:
            return not latest.calls and _may_have_called(latest, execution)
        others = islice(reversed(latest.executions.values()), _MAX_CANDIDATES)
        return bool(latest.span.id) or _is_during(execution.span, (each.span for each in others))

    def _defer_final_reply(self, whole: Exchange) -> None:
        """Split a span around a whole loop into its first request and a deferred last reply."""
        span = whole.span
        if whole.reply:
            last = replace(span, start=span.end)
            self._final_replies[whole.scope] = replace(whole, span=last, messages=[], executions={})
            self._final_replies[whole.scope].is_whole = False
        whole.span, whole.reply, whole.failure = replace(span, id="", end=None), None, None


def _calls_in(messages: list[Message]) -> list[Json]:
    return [block for message in messages for block in message.content if is_call(block)]


def _is_whole_loop(exchange: Exchange, tool: Span) -> bool:
    """Whether a model span encloses a tool span, though it shows no calls."""
    span = exchange.span
    ends_within = tool.end and span.end and tool.end < span.end and _is_during(tool, [span])
    is_around = bool(span.id) and (tool.parent == span.id or bool(ends_within))
    return is_around and not (exchange.calls or _calls_in(exchange.messages))


def _is_open(asked: tuple[Exchange, Json]) -> bool:
    return asked[1]["id"] not in asked[0].executions


def _is_during(span: Span, others: Iterable[Span]) -> bool:
    return any(span.start and o.end and span.start < o.end - CLOCK_ERROR for o in others)


def _may_have_called(exchange: Exchange, execution: Execution) -> bool:
    """Whether a reply may have made a call: it is missing, lost its calls or names the tool."""
    reply = exchange.reply
    if reply is None or reply.stop_reason == "tool_use":
        return True
    text = prose_in(reply.content)
    return not text or execution.name in text

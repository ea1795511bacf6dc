"""Gives each exchange its reply, and each of the reply's calls its tool execution.

Neither kind of span is complete. A reply that its own span lacks is taken from the next request's
history, or else is inferred from the tools that ran.
"""

from collections import deque
from dataclasses import replace
from itertools import groupby, islice

from agentloop.importers.tracing.span import Execution, Span, SpanExchange, Work, calls_among
from agentloop.trace.blocks import call_block, is_call, make_message, prose_in
from agentloop.trace.jsontext import Json

_MAX_CANDIDATES = 32
"""The most waiting calls, or earlier executions, that one execution is compared with."""

_Call = tuple[SpanExchange, Json]
"""A call's block, with the exchange whose reply holds it."""


class Pairing:
    """Goes through the work in order, and pairs each execution with the call that asked for it."""

    def __init__(self, work: list[Work]) -> None:
        self.exchanges: list[SpanExchange] = []
        """All exchanges, including inferred ones that have no model span."""
        self.unasked: list[Execution] = []
        """The executions that no reply asked for, as far as the spans show."""
        self._by_id: dict[tuple[str, str], _Call] = {}
        self._by_name: dict[tuple[str, str], deque[_Call]] = {}
        """Calls by trace and name, the latest reply's first. The trace "" stands for any."""
        self._latest: dict[tuple[str, ...], SpanExchange] = {}
        self._last_execution: dict[tuple[str, str], Execution] = {}
        self._lone_argument: dict[str, str] = {}
        """The name of the parameter, for each tool that was seen to take only one."""
        self._final_replies: dict[tuple[str, ...], SpanExchange] = {}
        """By scope, the reply of a span that encloses its tools, held until they have all run."""

        logged = [each for each in work if isinstance(each, SpanExchange)]
        _recover_replies(logged)
        with_history = [each for each in logged if calls_among(each.messages)]
        self._history_ids = {call["id"] for e in with_history for call in calls_among(e.messages)}
        self._last_history = {each.scope: each.span.start or 0 for each in with_history}
        self._traces_with_models = {each.span.trace for each in logged}
        self._traces_with_calls = {each.span.trace for each in logged if each.calls}
        self._traces_with_calls |= {each.span.trace for each in with_history}
        for each in work:
            if isinstance(each, SpanExchange):
                self._add_exchange(each)
            else:
                self._add_execution(each)
        self.exchanges += self._final_replies.values()

    def _add_exchange(self, exchange: SpanExchange) -> None:
        if answer := self._final_replies.pop(exchange.scope, None):
            self._append(answer)
        earlier, calls = self._latest.get(exchange.scope), exchange.calls
        if earlier and earlier.reply and exchange.reply and _continues_reply(earlier, exchange):
            earlier.reply.content += exchange.reply.content
            earlier.reply.stop_reason = exchange.reply.stop_reason
            exchange = earlier
        else:
            self._append(exchange)
        for trace in (exchange.span.trace, ""):
            for call in reversed(calls):
                self._by_id[trace, call["id"]] = exchange, call
                waiting = self._by_name.setdefault((trace, str(call.get("name"))), deque())
                waiting.appendleft((exchange, call))

    def _append(self, exchange: SpanExchange) -> SpanExchange:
        self.exchanges.append(exchange)
        self._latest[exchange.scope] = exchange
        return exchange

    def _add_execution(self, execution: Execution) -> None:
        trace = execution.span.trace if execution.span.trace in self._traces_with_models else ""
        last = self._last_execution.get((trace, execution.name))
        self._last_execution[trace, execution.name] = execution
        if found := self._find_call(execution, trace):
            self._pair(execution, *found)
        elif last and self._is_repeat(execution, last, trace):
            execution.asked_by = last.asked_by
        elif found := self._find_similar_call(execution) or self._infer_call(execution):
            self._pair(execution, *found)
        elif not (execution.caller or self._is_covered_by_history(execution)):
            self.unasked.append(execution)

    def _find_call(self, execution: Execution, trace: str) -> _Call | None:
        """Find the unanswered call with an execution's id, or else the likeliest with its name."""
        found = self._by_id.get((trace, execution.call_id))
        if found and _is_open(*found):
            return found
        # An id is not used twice, unless the instrumentation gives each call its tool's name.
        if found and execution.call_id != execution.name:
            return None
        waiting = self._by_name.get((trace, execution.name), deque())
        while waiting and not _is_open(*waiting[0]):
            waiting.popleft()
        candidates = [each for each in islice(waiting, _MAX_CANDIDATES) if _is_open(*each)]
        if not trace and execution.scope and execution.span.trace:  # not another agent's calls
            candidates = [(exchange, call) for exchange, call in candidates if not exchange.scope]
        return max(candidates, key=lambda each: self._likelihood(execution, *each), default=None)

    def _likelihood(self, execution: Execution, exchange: SpanExchange, call: Json) -> list[bool]:
        """Return the signs that a call asked for an execution, the strongest first."""
        return [
            exchange.caller is execution.caller,
            exchange is self._latest.get(exchange.scope),
            call.get("input") == execution.arguments,
            exchange.scope == execution.scope,
        ]

    def _is_repeat(self, execution: Execution, last: Execution, trace: str) -> bool:
        """Whether an execution is a retry of a call, or a second instrumentation's span of it."""
        if not last.asked_by:
            return False
        if execution.call_id:
            return (trace, execution.call_id) in self._by_id
        return not last.asked_by.has_inferred_calls and execution.span.starts_during(last.span)

    def _find_similar_call(self, execution: Execution) -> _Call | None:
        """Find an open call with a similar name or equal arguments. Names may add a namespace."""
        latest = self._latest.get(execution.scope)
        if latest is None or latest.has_inferred_calls:
            return None
        for call in latest.calls:
            name, given = str(call.get("name")), call.get("input")
            is_like = name in execution.name or execution.name in name
            if (is_like or (given and given == execution.arguments)) and _is_open(latest, call):
                return latest, call
        return None

    def _infer_call(self, execution: Execution) -> _Call | None:
        """Add a call that only its execution shows, to the latest reply or to a new one."""
        span, exchange = execution.span, self._latest.get(execution.scope)
        if exchange and _is_whole_loop(exchange, span):
            self._defer_final_reply(exchange)
        elif not (exchange and _may_have_called(exchange, execution)):
            if self._is_run_by_program(execution) or self._is_covered_by_history(execution):
                return None
            unlogged = Span(span.trace, "", span.parent, start=span.start, line=span.line)
            exchange = self._append(SpanExchange(unlogged, execution.caller, execution.scope))
        call_id = execution.call_id
        if not call_id or call_id in exchange.executions:
            call_id = f"{execution.name}#{len(exchange.executions)}"
        exchange.reply = reply = exchange.reply or make_message("assistant", [])
        reply.content.append(call_block(call_id, execution.name, self._arguments_of(execution)))
        reply.stop_reason, exchange.has_inferred_calls = reply.stop_reason and "tool_use", True
        return exchange, reply.content[-1]

    def _defer_final_reply(self, whole: SpanExchange) -> None:
        """Split a span around a whole loop into its first request and a deferred last reply."""
        if whole.reply:
            last = replace(whole.span, start=whole.span.end)
            answer = replace(whole, span=last, messages=[], is_whole=False, executions={})
            self._final_replies[whole.scope] = answer
        whole.span, whole.reply, whole.failure = replace(whole.span, id="", end=None), None, None

    def _is_run_by_program(self, execution: Execution) -> bool:
        """Whether the program ran a tool by itself, since no model's call would be missing here."""
        scope, calling = execution.scope, self._traces_with_calls
        is_within_tool = execution.caller and scope[1:] == (execution.caller.span.id,)
        are_calls_logged = execution.span.trace in calling if scope else calling
        return not execution.call_id and bool(is_within_tool or are_calls_logged)

    def _is_covered_by_history(self, execution: Execution) -> bool:
        """Whether a later history shows if a model asked for this execution."""
        last_history = self._last_history.get(execution.scope, 0)
        return execution.call_id in self._history_ids or (execution.span.start or 0) < last_history

    def _pair(self, execution: Execution, exchange: SpanExchange, call: Json) -> None:
        """Link an execution to its call, and fill in any arguments that the call lost."""
        exchange.executions[call["id"]], execution.asked_by = execution, exchange
        is_malformed = exchange.reply and call["id"] in (exchange.reply.raw_arguments or {})
        was_emptied = not call.get("input") and isinstance(execution.arguments, dict)
        is_lost = execution.arguments is not None and ("input" not in call or was_emptied)
        if is_lost and not is_malformed:
            call["input"] = self._arguments_of(execution)
        if isinstance(given := call.get("input"), dict) and len(given) == 1:
            self._lone_argument[execution.name] = next(iter(given))

    def _arguments_of(self, execution: Execution) -> Json | None:
        if isinstance(execution.arguments, dict | None):
            return execution.arguments
        return {self._lone_argument.get(execution.name, "input"): execution.arguments}


def _is_open(exchange: SpanExchange, call: Json) -> bool:
    return call["id"] not in exchange.executions


def _is_whole_loop(exchange: SpanExchange, tool: Span) -> bool:
    """Whether a model span encloses a tool span, though it shows no calls."""
    span = exchange.span
    ends_within = tool.end and span.end and tool.end < span.end and tool.starts_during(span)
    is_around = bool(span.id and (tool.parent == span.id or ends_within))
    return is_around and not (exchange.calls or calls_among(exchange.messages))


def _may_have_called(exchange: SpanExchange, execution: Execution) -> bool:
    """Whether an exchange's reply may have made a call that its span does not show."""
    reply = exchange.reply
    if exchange.failure or reply is None:
        return not exchange.failure
    if exchange.has_inferred_calls:  # with no model span, only overlapping calls share a reply
        others = islice(reversed(exchange.executions.values()), _MAX_CANDIDATES)
        return bool(exchange.span.id) or any(execution.span.starts_during(e.span) for e in others)
    text = prose_in(reply.content)
    hints_at_call = reply.stop_reason == "tool_use" or not text or execution.name in text
    return hints_at_call and not exchange.calls


def _continues_reply(earlier: SpanExchange, exchange: SpanExchange) -> bool:
    """Whether a span continues the earlier reply: it has new calls, and no request messages."""
    is_unended = earlier.reply and not earlier.reply.stop_reason and not earlier.executions
    is_sibling = earlier.span.parent and earlier.span.parent == exchange.span.parent
    if exchange.messages or not (is_unended and is_sibling and exchange.calls):
        return False
    made = {call["id"] for call in earlier.calls}
    return all(call["id"] not in made and "#" not in call["id"] for call in exchange.calls)


def _recover_replies(exchanges: list[SpanExchange]) -> None:
    """Fill in each missing reply, or its missing calls, from the next request's history."""
    latest: dict[tuple[str, ...], SpanExchange] = {}
    made: set[str] = set()
    for exchange in exchanges:
        earlier = latest.get(exchange.scope)
        if earlier and not (earlier.calls or earlier.failure):
            _recover_reply(earlier, exchange, made)
            made.update(call["id"] for call in earlier.calls)
        made.update(call["id"] for call in exchange.calls)
        latest[exchange.scope] = exchange


def _recover_reply(earlier: SpanExchange, later: SpanExchange, made: set[str]) -> None:
    """Take `earlier`'s reply from a later history. `made` has the ids of other replies' calls."""
    are_whole = earlier.is_whole and later.is_whole
    known = len(earlier.messages) if are_whole else 0
    by_role = groupby(later.messages[known:], lambda message: message.role)
    replies = [list(messages) for role, messages in by_role if role == "assistant"]
    if not replies or later.messages[:known] != earlier.messages[:known]:
        return
    content = [block for message in replies[0 if known else -1] for block in message.content]
    ids, reply = {call["id"] for call in filter(is_call, content)}, earlier.reply
    is_another_reply = any("#" not in each for each in made & ids)
    if reply is None:
        if content and (are_whole or made.isdisjoint(ids)):
            earlier.reply = make_message("assistant", content)
    elif ids and not is_another_reply and prose_in(reply.content) == prose_in(content):
        reply.content, reply.stop_reason = content, "tool_use"  # its span had only the text

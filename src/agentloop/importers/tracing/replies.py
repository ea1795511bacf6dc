"""Recovers replies that are missing from their span, incomplete, or split over several spans."""

from itertools import groupby

from agentloop.importers.tracing.model_spans import Exchange
from agentloop.trace.blocks import is_call, make_message, prose_in
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json


def recover_replies(exchanges: list[Exchange]) -> None:
    """Fill in each missing reply, or its missing calls, from the next request's history."""
    latest: dict[tuple[str, ...], Exchange] = {}
    made: set[str] = set()
    for exchange in exchanges:
        earlier = latest.get(exchange.scope)
        if earlier and not (earlier.calls or earlier.failure):
            content = _reply_in_history(earlier, exchange)
            ids = {call["id"] for call in filter(is_call, content)}
            is_linked = (earlier.is_whole and exchange.is_whole) or made.isdisjoint(ids)
            if content and is_linked and not earlier.reply:
                earlier.reply = make_message("assistant", content)
            elif ids and earlier.reply and _lost_its_calls(earlier.reply, content, made & ids):
                earlier.reply.content, earlier.reply.stop_reason = content, "tool_use"
            made.update(call["id"] for call in earlier.calls)
        made.update(call["id"] for call in exchange.calls)
        latest[exchange.scope] = exchange


def _reply_in_history(earlier: Exchange, exchange: Exchange) -> list[Json]:
    """Return the reply after `earlier`'s messages in a later history, or else its last reply."""
    known = len(earlier.messages) if earlier.is_whole and exchange.is_whole else 0
    if exchange.messages[:known] != earlier.messages[:known]:
        return []
    by_role = groupby(exchange.messages[known:], lambda message: message.role)
    replies = [list(messages) for role, messages in by_role if role == "assistant"] or [[]]
    return [block for message in replies[0 if known else -1] for block in message.content]


def _lost_its_calls(reply: Message, sent_back: list[Json], made_before: set[str]) -> bool:
    """Whether `reply` is `sent_back` without its calls. Some instrumentations log only the text."""
    is_another = any("#" not in call_id for call_id in made_before)
    return not is_another and prose_in(reply.content) == prose_in(sent_back)


def continues_reply(earlier: Exchange, exchange: Exchange) -> bool:
    """Whether a span continues the earlier reply: it has new calls, and no request messages."""
    is_unended = bool(earlier.reply and not earlier.reply.stop_reason and not earlier.executions)
    ids = {call["id"] for call in earlier.calls}
    is_new = bool(exchange.calls) and all(
        call["id"] not in ids and "#" not in call["id"] for call in exchange.calls
    )
    one, other = earlier.span, exchange.span
    is_sibling = bool(one.parent) and one.parent == other.parent
    return is_unended and is_new and is_sibling and not exchange.messages

"""Detects spans that leave out a request's history, and so look like a new conversation."""

from agentloop.importers.tracing.model_spans import Exchange
from agentloop.trace.blocks import is_result, prose_in, result_of
from agentloop.trace.usage import tokens_in

_LAST_BLOCKS = 8
_MIN_TURN_TOKENS = 10
"""A lower bound on the tokens that a call and its result add to a request."""


def is_prompt_only(exchange: Exchange) -> bool:
    speakers = {message.producer for message in exchange.messages}
    return exchange.is_whole and speakers <= {"user", "loop"}


def omits_history(exchange: Exchange, latest: Exchange) -> bool:
    """Whether a span holds only a prompt, though the same agent has just made calls."""
    is_same_agent = exchange.settings.get("system") == latest.settings.get("system")
    if not (latest.calls and is_same_agent and is_prompt_only(exchange)):
        return False
    now, before = _prompt(exchange), _prompt(latest)
    if exchange.scope and latest.executions and now == before:
        return True
    # With no trace to link them, token growth counts only if the logged requests are identical.
    if not exchange.scope and (now, exchange.settings) != (before, latest.settings):
        return False
    if not (exchange.reply and latest.reply and latest.reply.usage):
        return False
    growth = tokens_in(exchange.reply.usage).context - tokens_in(latest.reply.usage).context
    return growth >= max(len(now) - len(before), 0) + _MIN_TURN_TOKENS


def has_results_as_text(exchange: Exchange, latest: Exchange) -> bool:
    """Whether a history has the latest tool results as plain text, and not as result blocks."""
    blocks = [block for message in exchange.messages for block in message.content]
    if not latest.executions or any(map(is_result, blocks)):
        return False
    recent_text = prose_in(blocks[-_LAST_BLOCKS:])
    results = (each.result for each in latest.executions.values())
    is_later = any(message.role == "assistant" for message in exchange.messages)
    is_later = is_later or len(exchange.messages) > len(latest.messages)
    return is_later and all(result and result_of(result).text in recent_text for result in results)


def _prompt(exchange: Exchange) -> str:
    return "\n".join(prose_in(message.content) for message in exchange.messages)

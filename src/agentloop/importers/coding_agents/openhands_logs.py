"""Helpers for both OpenHands importers: finding the events, ending a run and adding metrics."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

from agentloop.apis.openai.common import usage
from agentloop.errors import AgentloopError
from agentloop.importers.files.records import Record
from agentloop.importers.reader.finding import FoundList, IsItem, find_lists, holds_items
from agentloop.importers.reader.format import Format, format_from_runs, read_entries
from agentloop.importers.reader.order import oldest_first_by
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import AnyShape
from agentloop.trace.events import Message, Outcome
from agentloop.trace.fields import has, list_at, number_at, text_at, time_at
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Report

_LIMIT = re.compile(r"reached maximum|max(imum)?.?(iteration|budget)|budget exceeded", re.I)
_MODEL_ERROR = re.compile(r"ERROR_LLM|RATE_LIMIT|^LLM|litellm\.")


def events_format(
    name: str,
    title: str,
    is_event: IsItem,
    shape: type[AnyShape],
    read: Callable[[Json, Iterator[AnyShape]], Iterable[RunBuilder]],
) -> Format:
    """Define an OpenHands format. `read` gets any evaluation record or saved state, and events."""

    def runs(records: Iterable[Record], report: Report) -> Iterator[RunBuilder]:
        for _, alike in groupby(find_lists(records, is_event, report), _log_key):
            holder, events = _holder_and_events(list(alike))
            yield from read_entries(events, title, shape, partial(read, holder), report)

    return format_from_runs(name, title, partial(holds_items, is_item=is_event), runs)


def _log_key(found: FoundList) -> object:
    """Return a key that groups one log's lists. The first releases kept a pair for each step."""
    return found.holders[:1] if len(found.entries) == 2 else object()


def _holder_and_events(lists: list[FoundList]) -> tuple[Json, list[Record]]:
    entries = [entry for found in lists for entry in found.entries]
    states = [entry.value for entry in entries if _is_saved_state(entry.value)]
    events = [entry for entry in entries if not _is_saved_state(entry.value)]
    if len(events) == 1 and not lists[0].holders and _is_mid_conversation(events[0].value):
        raise AgentloopError(
            "it is one event of an OpenHands conversation. Give the folder that holds them all, "
            "as OpenHands wrote it."
        )
    return [*lists[0].holders, *states, {}][0], oldest_first_by(events, _sort_key)


def _sort_key(event: Record) -> float | None:
    return time_at(event.value, "timestamp") or number_at(event.value, "id")


def _is_saved_state(value: Any) -> bool:
    return has(value, "agent", "execution_status") or has(value, "agent", "agent_status")


def _is_mid_conversation(event: Json) -> bool:
    is_system_prompt = text_at(event, "kind", "action") in ("SystemPromptEvent", "system")
    is_from_agent = text_at(event, "source") == "agent" and not is_system_prompt
    return is_from_agent or has(event, "tool_call_id") or has(event, "tool_call_metadata")


def end_in_error(run: RunBuilder, error: str) -> None:
    """End a run by an OpenHands error, which may also report a limit or a detected loop."""
    code, _, message = error.partition(": ")
    outcome: Outcome = "failed"
    if _LIMIT.search(error):
        outcome = "capped"
        code = "max budget" if "budget" in error.lower() else "max iterations"
    elif "stuck" in error.lower():
        outcome, code = "interrupted", "stuck"
    elif _MODEL_ERROR.search(error) and not (run.end and run.end.outcome == "failed"):
        run.add_failure(code, message)
    run.close(outcome, code, error)


def add_metrics(runs: list[RunBuilder], metrics: list[Any]) -> None:
    """Add usage and latency to each reply, by its id, and the total cost to a lone run's end."""
    tokens, times = (
        {text_at(one, "response_id"): one for each in metrics for one in list_at(each, key)}
        for key in ("token_usages", "response_latencies")
    )
    for event in (event for run in runs for event in run.events):
        if type(event) is Message and (reply_id := text_at(event.reply, "id")):
            counts = tokens.get(reply_id, {})
            cached = {"cached_tokens": counts.get("cache_read_tokens")}
            event.usage = event.usage or usage(counts | cached)
            event.seconds = number_at(times.get(reply_id), "latency")
    if runs[0].end and not any(run.has_content for run in runs[1:]):
        runs[0].end.usd = sum(number_at(each, "accumulated_cost") or 0 for each in metrics) or None

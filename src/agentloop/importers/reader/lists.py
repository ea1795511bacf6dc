"""Defining a format whose logs are lists of messages or steps, saved in any wrapper."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from agentloop.importers.files.records import Record
from agentloop.importers.files.turn_heuristics import USE_KNOWN_FORMAT, holds_calls, holds_turns
from agentloop.importers.reader.finding import find_lists, sample_items
from agentloop.importers.reader.format import Format, format_from_runs, shape_problem
from agentloop.importers.reader.items import Item, ItemFormat, LoggedResponse
from agentloop.importers.reader.joining import THREAD_IDS, Conversation, Piece, join_pieces
from agentloop.importers.reader.run_builder import RunBuilder, outcome_of
from agentloop.importers.reader.shapes import AnyShape
from agentloop.trace.blocks import is_call
from agentloop.trace.events import Message
from agentloop.trace.fields import number_at, text_at
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Report
from agentloop.trace.text import one_line
from agentloop.trace.turns import is_reply

_MAX_CALLERS = 100
"""How many of the latest runs are kept, so that a sub-agent can be linked to its caller."""
_REPLY_FIELDS = {"choices", "output", "candidates", "role"}
"""An API response that holds a reply has one of these."""
_NAMES = (*THREAD_IDS, "name", "instance_id", "task_id", "row_id", "custom_id", "id")
_ENDINGS = (
    *("exit_status", "info.exit_status", "termination_reason", "terminal_reason", "exit_reason"),
    *("stop_condition", "stop_reason", "end_reason", "status", "error", "info.error"),
)
"""The fields, beside the messages, in which a harness records why it ended the run."""


def list_format(
    name: str,
    title: str,
    item_format: ItemFormat[AnyShape],
    read: Callable[[Conversation[AnyShape]], Iterable[RunBuilder]] | None = None,
    detect: Callable[[Any], object] | None = None,
    unwrap: Callable[[Any], Any] = lambda value: value,
) -> Format:
    """Define a format whose logs are lists of items, in each top-level value after `unwrap`.

    By default, a conversation is one run, and a file is of the format if it has an item.
    """

    def runs(records: Iterable[Record], report: Report) -> Iterator[RunBuilder]:
        callers: dict[object, RunBuilder] = {}
        records = (record._replace(value=unwrap(record.value)) for record in records)
        lists = find_lists(records, item_format.is_item, report)
        for conversation in join_pieces(Piece(found, item_format) for found in lists):
            built = list(read(conversation) if read else [build_run(conversation)])
            thread, within = conversation.thread, conversation.first.within
            if within and (caller := callers.get((thread, within[:-1]))):
                built[0].caller = caller, None
            callers[thread, within] = built[0]
            if len(callers) > _MAX_CALLERS:
                del callers[next(iter(callers))]
            errors = [shape_problem(title, i.error, i.line) for i in conversation.items if i.error]
            for run in built:
                run.problems += errors
                _report_unknown_roles(run)
            _check_for_lost_calls(conversation, built)
            _close_run(conversation, built[0] if built[-1].caller else built[-1])
            yield from built

    detect = detect or partial(sample_items, is_item=item_format.is_item)
    return format_from_runs(name, title, detect, runs)


def build_run(
    conversation: Conversation[AnyShape],
    items: Iterable[Item[AnyShape]] | None = None,
    *,
    in_parts: bool = False,
) -> RunBuilder:
    """Build a run of all the items, or of some. With `in_parts`, replies in a row become one."""
    run, request, item_format = start_run(conversation), None, conversation.first.item_format
    add = run.add_part if in_parts else run.add
    for item in conversation.items if items is None else items:
        run.at(item.line)
        if item.request and item.request is not request:
            run.configure(**item_format.settings(request := item.request))
        if isinstance(item, LoggedResponse):
            _add_response(run, item.value, item.request, item_format)
        for event in item.events:
            add(event)
    return run


def _add_response(
    run: RunBuilder, response: Json, request: Json, item_format: ItemFormat[Any]
) -> None:
    """Add a logged API response's metadata to the reply that it held, or record its error."""
    if response is not request and (error := response.get("error")):
        run.add_failure(text_at(error, "type", "code"), text_at(response, "error.message", "error"))
    elif run.reply and any(map(response.get, _REPLY_FIELDS)):
        item_format.read_response(run.reply, response)
        run.reply.usd = number_at(request, "cost") or None
        run.reply.tool_choice = item_format.settings(request).get("tool_choice")
    run.is_reply_open = False


def start_run(conversation: Conversation[AnyShape]) -> RunBuilder:
    """Return an empty run, with the name that the log gives the conversation."""
    return RunBuilder(conversation.first.found.text_at(*_NAMES) or conversation.thread[0])


def _report_unknown_roles(run: RunBuilder) -> None:
    """Warn of each unknown role. One that speaks twice may be the model, so that is an error."""
    role_counts: Counter[str] = Counter()
    for message in (one for one in run.events if type(one) is Message and one.producer == "user"):
        if role := text_at(message.logged, "role"):
            role_counts[role] += 1
            run.line, what = message.line, f"the role {one_line(role)!r} is unknown"
            if role_counts[role] == 1:
                run.warn(f"{what}, and read as `user`")
            elif role_counts[role] == 2:
                run.warn(f"{what}: {USE_KNOWN_FORMAT}", unread=True)


def _check_for_lost_calls(conversation: Conversation[AnyShape], runs: list[RunBuilder]) -> None:
    """Report an error if the run's calls or replies are stored outside the list that was read."""
    replies = [event for run in runs for event in run.events if is_reply(event)]
    is_reported = any(problem.unread for problem in runs[0].problems)
    if is_reported or any(is_call(block) for reply in replies for block in reply.content):
        return
    holders = [*conversation.latest.found.holders[:1], *(item.value for item in conversation.items)]
    if holds_calls(holders) if replies else holds_turns(holders):
        text = f"it has replies or calls beside its messages, not among them: {USE_KNOWN_FORMAT}"
        runs[0].warn(text, unread=True)


def _close_run(conversation: Conversation[AnyShape], run: RunBuilder) -> None:
    """End the run at a final reply, or at a limit or an interruption named beside its messages."""
    run.close_if_answered()
    holder = conversation.latest.request
    for word in [] if run.end or not run.turns else (text_at(holder, path) for path in _ENDINGS):
        if (outcome := outcome_of(word[:200])) in ("capped", "interrupted"):
            run.close(outcome, word[:200])
            return

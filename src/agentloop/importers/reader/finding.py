"""Finding the lists of messages, steps or events in a file, in whatever a program wrapped them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from agentloop.importers.files.records import Record
from agentloop.importers.messages import from_json_text, is_chat_message
from agentloop.trace.fields import list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.reader import Report

IsItem = Callable[[Any], bool]

_USUAL_KEYS = ("messages", "traj", "history", "trajectory", "conversation", "conversations")
_REQUESTS = (
    *("responses_create_params", "request.body", "request", "body", "params", "kwargs"),
    "input.inputBodyJson",
)
_RESPONSES = ("response.body", "response", "output.outputBodyJson")
_REPLIES = ("choices.0.message", "output.message", "candidates.0.content")
_MAIN_KEYS = {*_USUAL_KEYS, "completion", "input", "object"} | {p.split(".")[0] for p in _REQUESTS}
"""An object with none of these keys has no main list."""
_CONTAINERS = (list, dict)
_DEEPEST_WRAPPING = 5
_SAMPLE_SIZE = 100
"""Detection examines this many items of a list or object, so that other JSON costs little."""


class FoundList(NamedTuple):
    """A list of items, with the objects that it was found in."""

    entries: list[Record]
    holders: tuple[Json, ...] = ()
    """The objects around the list, the innermost first."""
    returned: int = 0
    """How many of the last entries are the API's output, in a log that stores it separately."""

    @property
    def request(self) -> Json:
        """The object that holds the list, with the fields of any request inside or around it."""
        return _with_request_fields(self.holders[0]) if self.holders else {}

    @property
    def response(self) -> Json:
        apart = (object_at(holder, *_RESPONSES) for holder in self.holders[:2])
        return next(filter(None, apart), self.holders[0] if self.returned else {})

    def text_at(self, *paths: str) -> str:
        return next(filter(None, (text_at(holder, *paths) for holder in self.holders)), "")


def sample_lists(value: Any, is_item: IsItem) -> list[FoundList]:
    """Return the start of each list in a value, which is enough to detect its format."""
    return _Finder(Record(value), is_item, _SAMPLE_SIZE).lists_in(value)


def sample_items(value: Any, is_item: IsItem) -> list[Any]:
    """Return the value itself if it is an item, or else the first items of each list in it."""
    if is_item(value):
        return [value]
    return [entry.value for found in sample_lists(value, is_item) for entry in found.entries]


def find_lists(records: Iterable[Record], is_item: IsItem, report: Report) -> Iterator[FoundList]:
    """Yield each list of items in a file. Top-level items form one more list, which comes last.

    A conversation in which no tool was called may look like a plain chat, and is found too.
    """
    loose: list[Record] = []
    last: FoundList | None = None
    for record in records:
        value = record.value
        is_loose = is_item(value) or is_chat_message(value)
        if last and not (loose or last.returned) and _is_api_response(value):
            holders = ({**last.holders[0], "response": value},) if last.holders else (value,)
            last = _with_reply(last._replace(holders=holders), record, is_item)
        elif not is_loose and (lists := _lists_in(record, is_item)):
            yield from filter(None, [last, *lists[:-1]])
            last = lists[-1]
        elif is_loose or loose:
            loose.append(record)
        else:
            report(record.skipped())
    yield from filter(None, [last, loose and FoundList(loose)])


def _lists_in(record: Record, is_item: IsItem) -> list[FoundList]:
    lists = _Finder(record, is_item).lists_in(record.value)
    if not any(each.entries for each in lists):
        lists = _Finder(record, is_chat_message).lists_in(record.value)
    # LangGraph's stream puts the path of a subgraph's tasks in front of each update.
    tasks = list_at([record.value], "0.0") or list_at(record.value, "ns")
    path = [{"checkpoint_ns": "|".join(map(str, tasks))}] if text_at([tasks], "0.0") else []
    return [each._replace(holders=(*each.holders, *path)) for each in lists]


def _is_api_response(value: Any) -> bool:
    if is_chat_message(value):
        return value["role"] == "assistant" and "stop_reason" in value
    has_reply = bool(object_at(value, *_REPLIES))
    return has_reply and not list_at(_with_request_fields(value), *_USUAL_KEYS)


def _with_request_fields(holder: Json) -> Json:
    parts = [part for path in _REQUESTS if (part := object_at(holder, path))]
    return {key: part[key] for part in (*parts[::-1], holder) for key in part} if parts else holder


def _with_reply(found: FoundList, record: Record, is_item: IsItem) -> FoundList:
    """Append the newest reply, which a logged API call stores apart from the request."""
    response = found.response or found.holders[0]
    is_message = is_item(response) or is_chat_message(response)
    reply = object_at(response, *_REPLIES) or (response if is_message else None)
    if found.returned or not reply or not found.entries:
        return found
    entries = found.entries[:-1] if found.entries[-1].value == reply else found.entries
    return FoundList([*entries, *record.inside([reply])], found.holders, 1)


class _Finder:
    def __init__(self, record: Record, is_item: IsItem, sample_size: int | None = None) -> None:
        self._record, self._is_item, self._sample_size = record, is_item, sample_size

    def lists_in(self, value: Any, depth: int = _DEEPEST_WRAPPING) -> list[FoundList]:
        """Return the lists in a value, but none inside a message: a result may quote a chat."""
        if self._is_list(value):
            return [FoundList(self._record.inside(islice(value, self._sample_size)))]
        if type(value) not in _CONTAINERS or not (value and depth):
            return []
        if is_chat_message(value[0] if type(value) is list else value):
            return []
        parts = islice(value if type(value) is list else value.values(), self._sample_size)
        nested = [part for part in parts if type(part) in _CONTAINERS]
        inner = [found for part in nested for found in self.lists_in(part, depth - 1)]
        if type(value) is list or (not inner and _MAIN_KEYS.isdisjoint(value)):
            return inner
        if main := self._main_list(value):
            # Other lists are prompts, examples and partial copies, unless one could hide a loop.
            longer = [one for one in inner if len(one.entries) > len(main.entries)]
            inner = [main, *filter(_has_several_speakers, longer)]
        else:
            inner = _without_copies(inner)
        held = [each._replace(holders=(*each.holders, value)) for each in inner]
        return [_with_reply(each, self._record, self._is_item) for each in held]

    def _is_list(self, value: Any) -> bool:
        return type(value) is list and any(map(self._is_item, islice(value, self._sample_size)))

    def _main_list(self, holder: Json) -> FoundList | None:
        """Return the list under a usual key, or a prompt joined with its completion or output."""
        request = _with_request_fields(holder)
        returned = from_json_text(holder.get("completion"))
        sent = from_json_text(request.get("prompt"))
        if not self._is_list(returned) and ("input" in request or "object" in holder):
            returned = value_at(holder, "response.output", "response.body.output", "output")
            sent = request.get("input")
        if self._is_list(returned):
            prompt = [{"role": "user", "content": sent}] if type(sent) is str else []
            items = [*(sent if type(sent) is list else prompt), *returned]
            return FoundList(self._record.inside(items), (), len(returned))
        usual = [from_json_text(request[key]) for key in _USUAL_KEYS if key in request]
        # A node of a graph may return one message where a list would do.
        lists = [[one] if self._is_item(one) else one for one in usual]
        if longest := max(filter(self._is_list, lists), key=len, default=None):
            return FoundList(self._record.inside(longest))
        # An empty run keeps its number. The record of an error is not a run, and gets none.
        is_empty_run = [] in usual and not value_at(holder, "error", "info.error")
        return FoundList([]) if is_empty_run else None


def _has_several_speakers(found: FoundList) -> bool:
    return len({text_at(entry.value, "role", "type", "from") for entry in found.entries}) > 1


def _without_copies(lists: list[FoundList]) -> list[FoundList]:
    """Drop each list that only repeats a part of a longer one in the same object."""
    siblings = [each for each in lists if not each.holders]
    if len(siblings) < 2:
        return lists
    longest = max(siblings, key=lambda each: len(each.entries))
    texts = {dumps(entry.value) for entry in longest.entries}
    return [
        each
        for each in lists
        if each.holders or each is longest or any(dumps(e.value) not in texts for e in each.entries)
    ]

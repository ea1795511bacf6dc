"""Joining the logged message lists that belong to one conversation.

A program may log each request with all the history so far, or with a window of it. It may save its
whole state after each step, oldest or newest first, or only what the step added. Read apart, such
lists would count each call many times, or hide every loop.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby, islice
from typing import Generic

from agentloop.importers.reader.finding import FoundList
from agentloop.importers.reader.items import Item, ItemFormat, LoggedResponse, is_newest_first
from agentloop.importers.reader.shapes import AnyShape
from agentloop.trace.fields import text_at
from agentloop.trace.text import shared_start

THREAD_IDS = (
    *("thread_id", "config.configurable.thread_id", "checkpoint.thread_id", "metadata.thread_id"),
    *("session_id", "sessionId"),
)
_TASK_IDS = ("instance_id", "task_id", "row_id", "example_id")
_SUBGRAPH = ("config.configurable.checkpoint_ns", "checkpoint.checkpoint_ns", "checkpoint_ns")
_MAX_OPEN = 256
"""How many conversations may be under way at once."""
_MAX_RECENT = 8
"""How many of the latest items, or of the latest conversations, a piece is compared with."""

_Ends = tuple[int | None, int | None]
"""The content hashes of a conversation's first and last items."""


class Piece(Generic[AnyShape]):
    """One logged list of items, which may be a whole conversation or a part of one."""

    def __init__(self, found: FoundList, item_format: ItemFormat[AnyShape]) -> None:
        self.found, self.item_format = found, item_format
        self.request, response = found.request, found.response
        self.items = [Item(entry, item_format, self.request) for entry in found.entries]
        if is_newest_first(self.items):
            self.items.reverse()
        self.sent = self.items[: len(self.items) - found.returned]
        if self.items and response:
            record = found.entries[-1]._replace(value=response)
            self.items.append(LoggedResponse(record, item_format, self.request))
        self.response_id = text_at(response, "id")
        self.previous_id = text_at(self.request, "previous_response_id")
        self.thread = tuple(found.text_at(*ids) for ids in (THREAD_IDS, _TASK_IDS, ["trial"]))
        tasks = found.text_at(*_SUBGRAPH).split("|")
        self.within = tuple(task for task in tasks if task.startswith("tools:"))
        """The calls, outermost first, inside which LangGraph ran this agent."""

    @cached_property
    def content_items(self) -> list[Item[AnyShape]]:
        return [item for item in self.items if item.summary.digest is not None]

    @cached_property
    def hashes(self) -> list[int | None]:
        return [item.summary.digest for item in self.content_items]

    @cached_property
    def speakers(self) -> list[str]:
        return [speaker for item in self.items for speaker in item.summary.speakers]

    @cached_property
    def replies(self) -> int:
        return _count_replies(self.items)

    @cached_property
    def opening(self) -> int | None:
        """The content hash of the first message after the system prompt."""
        summaries = (item.summary for item in self.items if item.summary.speakers != ("loop",))
        return next((each.digest for each in summaries if each.digest is not None), None)

    @property
    def has_prompt(self) -> bool:
        return self.speakers[:1] in (["user"], ["loop"])

    def unique_id(self, item: Item[AnyShape]) -> str:
        """Return the id to look an item up by. Only several replies show that call ids differ."""
        return item.summary.own_id or (item.summary.call_ids if self.replies > 1 else "")


class Conversation(Generic[AnyShape]):
    """The items of one conversation, gathered from one piece or from many."""

    def __init__(self, first: Piece[AnyShape]) -> None:
        self.items = list(first.items)
        self.first = self.latest = first
        self.thread = first.thread
        self._direction = 0
        """1 once a piece has been appended, -1 once an earlier state has been merged, or else 0."""

    @property
    def is_growing(self) -> bool:
        """Whether it reads as a log of steps or requests, and not as a whole run in one list."""
        return bool(self._direction) or self.first.replies < 2

    @property
    def last_content_item(self) -> Item[AnyShape] | None:
        return next((one for one in reversed(self.items) if one.summary.digest is not None), None)

    @cached_property
    def _digests(self) -> dict[str, list[int | None]]:
        """The content hashes of the items with each id. A search of `items` would be quadratic."""
        return _index_by_id(self.items, defaultdict(list))

    def merge_overlap(self, new: Piece[AnyShape], *, is_latest: bool) -> bool:
        """Merge a piece that overlaps this conversation, and return whether it was merged.

        A dataset may hold one run that starts as another does, so only the thread's latest
        conversation takes a piece that is earlier, or several turns later.
        """
        if new.previous_id:
            return new.previous_id == self.latest.response_id and self._append(new, new.items)
        if not new.items:  # a graph's state may be empty, and so may a step's update
            is_stream = self._direction or (self.items and not self.first.has_prompt)
            return bool(new.thread[0] or is_stream)
        if not (new.content_items and (last := self.last_content_item)):
            return False
        repeated = (
            self._find_sent_back(last, new)
            or self._find_by_id(last, new)
            or self._find_in_window(new)
            or self._find_by_start(new, may_skip=is_latest)
        )
        if repeated is None:
            return is_latest and self._merge_earlier_state(new)
        if repeated.summary.own_id and repeated.summary.digest != last.summary.digest:
            self.items[self.items.index(last)] = repeated  # a graph may rewrite its last message
        return self._append(new, new.items[new.items.index(repeated) + 1 :])

    def append_step(self, new: Piece[AnyShape]) -> bool:
        """Append a piece that holds only one step's new items, and return whether it is one."""
        if not self.items and self.thread[0]:
            self.first = new
            return self._append(new, new.items)
        if not new.speakers:
            return bool(new.items) and self._append(new, new.items)
        if new.has_prompt:  # a step may add a prompt of its own
            is_step = not (self.latest.has_prompt or new.replies or new.found.response)
        elif new.found.returned and not new.sent:  # a batch's replies are not one loop's
            is_step = False
        else:
            last = self.last_content_item
            is_waiting = self.is_growing and bool(last and last.summary.speakers[-1] != "model")
            is_step = new.replies < 2 or (is_waiting and "user" not in new.speakers)
        return is_step and bool(self.items) and self._append(new, new.items)

    def _append(self, new: Piece[AnyShape], items: list[Item[AnyShape]]) -> bool:
        _index_by_id(items, self._digests)
        self.items += items
        if any(item.summary.speakers or type(item) is LoggedResponse for item in items):
            self.latest, self._direction = new, 1
        self.thread = new.thread if any(new.thread) else self.thread
        return True

    def _find_sent_back(self, last: Item[AnyShape], new: Piece[AnyShape]) -> Item[AnyShape] | None:
        """Find the latest reply in the history that `new` sends, even if that is trimmed."""
        if not self.latest.found.returned or new.opening != self.latest.opening:
            return None
        replies = (one for one in new.sent[::-1] if one.summary.speakers == ("model",))
        reply = next((one for one in replies if one.summary.digest is not None), None)
        return reply if reply and reply.summary.digest == last.summary.digest else None

    def _find_by_id(self, last: Item[AnyShape], new: Piece[AnyShape]) -> Item[AnyShape] | None:
        """Find the last item by its id, unless a server gives that id to several items."""
        if not (wanted := new.unique_id(last)):
            return None
        if not (last.summary.own_id or self._content_agrees(new)):
            return None
        found = [item for item in new.content_items if new.unique_id(item) == wanted]
        uses = sum(new.unique_id(item) == wanted for item in self.items[-_MAX_RECENT:])
        return found[0] if len(found) == uses == 1 else None

    def _content_agrees(self, new: Piece[AnyShape]) -> bool:
        """Return whether calls with the same ids are the same. A dataset's runs may share ids."""
        old = self.latest
        if new.hashes == old.hashes or (new.has_prompt and new.opening not in old.hashes):
            return False
        shared = (one.summary for one in new.content_items if one.summary.call_ids in self._digests)
        return all(self._digests[each.call_ids][-1] == each.digest for each in shared)

    def _find_in_window(self, new: Piece[AnyShape]) -> Item[AnyShape] | None:
        """Find the last item in a window that has dropped the latest piece's oldest turns."""
        old, now = self.latest.hashes, new.hashes
        kept = shared_start(old, now)
        if not (0 < kept < len(now)) or old[kept:].count(now[kept]) != 1 or old.count(old[-1]) > 1:
            return None
        shared = old[old.index(now[kept], kept) :]
        end = kept + len(shared)
        is_next = now[kept:end] == shared and _count_replies(new.content_items[end:]) == 1
        return new.content_items[end - 1] if is_next and len(shared) > 1 else None

    def _find_by_start(self, new: Piece[AnyShape], *, may_skip: bool) -> Item[AnyShape] | None:
        """Find the last item in a piece that starts with the latest piece, or with all so far."""
        content_items = (item for item in self.items if item.summary.digest is not None)
        whole = list(islice(content_items, len(new.content_items) + 1))
        for old in (whole, self.latest.content_items) if self.latest.has_prompt else (whole,):
            if new.hashes[: len(old)] != [item.summary.digest for item in old]:
                continue
            if len(old) == len(new.content_items):
                is_same = self._is_retry(new)
            elif may_skip and self.first.replies and _starts_with(new.content_items, old):
                is_same = True
            else:
                is_open = may_skip or self.is_growing or self.latest.speakers[-1:] != ["model"]
                is_same = is_open and _count_replies(new.content_items[len(old) :]) < 2
            return new.content_items[len(old) - 1] if is_same else None
        return None

    def _is_retry(self, new: Piece[AnyShape]) -> bool:
        """Return whether a piece that adds nothing is a retry, and not a second trial of a task."""
        # A window over a loop whose calls all have one id looks like a retry too.
        may_be_a_loop = new.hashes == self.latest.hashes and len(set(new.hashes)) < len(new.hashes)
        is_log_of_requests = bool(self._direction) or not self.first.replies
        return is_log_of_requests and bool(new.found.response or not may_be_a_loop)

    def _merge_earlier_state(self, new: Piece[AnyShape]) -> bool:
        """If `new` is an earlier state, restore the items trimmed since, and return True."""
        if self._direction > 0 and not (new.has_prompt and new.content_items[-1].summary.own_id):
            return False
        if len(self._digests.get(new.unique_id(new.content_items[-1]), ())) == 1:
            if not (new.content_items[-1].summary.own_id or self._content_agrees(new)):
                return False
            marked = filter(new.unique_id, new.content_items)
            trimmed = [item for item in marked if new.unique_id(item) not in self._digests]
            _index_by_id(trimmed, self._digests)
            self.items[:0] = trimmed
        else:
            whole, start = self.first.content_items, new.content_items
            is_prefix = len(start) < len(whole) and _starts_with(whole, start)
            if not (is_prefix and new.has_prompt and (new.replies or self._direction < 0)):
                return False
        self._direction = self._direction or -1
        return True


def _index_by_id(
    items: list[Item[AnyShape]], index: dict[str, list[int | None]]
) -> dict[str, list[int | None]]:
    for item in items:
        for key in filter(None, (item.summary.own_id, item.summary.call_ids)):
            index[key].append(item.summary.digest)
    return index


def _starts_with(items: list[Item[AnyShape]], start: list[Item[AnyShape]]) -> bool:
    return all(one.value == other.value for one, other in zip(items, start, strict=False))


def _count_replies(items: list[Item[AnyShape]]) -> int:
    """Count the model's turns. Several of its messages in a row are one."""
    speakers = [speaker for item in items for speaker in item.summary.speakers]
    return sum(speaker == "model" for speaker, _ in groupby(speakers))


def join_pieces(pieces: Iterable[Piece[AnyShape]]) -> Iterator[Conversation[AnyShape]]:
    """Yield the conversations in the order in which they began, holding few of them in memory."""
    queue: deque[Conversation[AnyShape]] = deque()
    ends: dict[Conversation[AnyShape], _Ends] = {}
    for piece in pieces:
        conversation = _merge(piece, ends) if queue else None
        if conversation is None:
            queue.append(conversation := Conversation(piece))
        last = conversation.last_content_item
        ends.pop(conversation, None)
        ends[conversation] = conversation.latest.opening, last.summary.digest if last else None
        while len(queue) > _MAX_RECENT and (len(queue) > _MAX_OPEN or not queue[0].is_growing):
            del ends[queue[0]]
            yield queue.popleft()
    yield from queue


def _merge(
    new: Piece[AnyShape], ends: dict[Conversation[AnyShape], _Ends]
) -> Conversation[AnyShape] | None:
    """Add a piece to the conversation that it continues, if any. The latest is last in `ends`."""
    related = [each for each in reversed(ends) if each.first.within == new.within]
    latest = next(iter(related), None)
    if any(new.thread):
        related = [each for each in related if each.thread == new.thread or not any(each.thread)]
        latest = next((each for each in related if each.thread == new.thread), None)
    if latest and latest.merge_overlap(new, is_latest=True):
        return latest
    lengths = {(new.opening, digest): at for at, digest in enumerate(new.hashes)}
    alike = [each for each in related if ends[each] in lengths]
    alike.sort(key=lambda each: -lengths[ends[each]])
    for each in related if new.previous_id else dict.fromkeys(alike[:_MAX_RECENT] + related[:1]):
        if each is not latest and each.merge_overlap(new, is_latest=False):
            return each
    return latest if latest and latest.append_step(new) else None

"""Formats the hits of `agentloop search` as text or as JSON Lines."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches

import msgspec

from agentloop.batch import LogResult
from agentloop.present.terminal import Terminal
from agentloop.present.wording import inline, inspect_command
from agentloop.search import Query, SearchHit, SearchSummary
from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import count, printable

_LEAST_ROOM = 30


class SearchTotals:
    """Counts what was searched and found. `str()` gives the summary line of a search."""

    def __init__(self, query: Query) -> None:
        self.messages = self._runs_found = self._runs = self._unreadable = self._skipped = 0
        self._wanted_tools = query.tools
        self._tools: set[str] = set()

    def hits_in(
        self, found: Iterable[SearchHit | SearchSummary], on_log: Callable[[LogResult], None]
    ) -> Iterator[SearchHit]:
        """Yield the hits while counting them, and pass each log's result to `on_log`."""
        last_messages: dict[int, int] = {}
        for each in found:
            if isinstance(each, SearchHit):
                self._runs_found += each.run not in last_messages
                self.messages += last_messages.get(each.run) != each.message
                last_messages[each.run] = each.message
                yield each
            else:
                last_messages.clear()
                self._runs += each.runs
                self._unreadable += each.result.error is not None
                self._skipped += each.result.skipped
                self._tools |= each.tools
                on_log(each.result)

    @property
    def is_complete(self) -> bool:
        """Whether some runs were searched and every log was read in full."""
        return bool(self._runs) and not self._unreadable

    def __str__(self) -> str:
        runs = count(self._runs, "run")
        if self.messages:
            parts = [
                f"found in {count(self.messages, 'message')}, in {self._runs_found:,} of {runs}"
            ]
        elif not self._runs:
            parts = ["nothing was searched, since no run could be read"]
        else:
            parts = [f"not found in {runs}" if self.is_complete else f"only {runs} searched"]
        if self._unreadable:
            parts.append(f"{count(self._unreadable, 'log')} not read in full may hold it")
        if self._skipped:
            parts.append(f"{count(self._skipped, 'other file')} skipped")
        for name in sorted(self._wanted_tools - self._tools) if self._runs else ():
            like = "".join(f" (try {each})" for each in get_close_matches(name, self._tools, 1))
            parts.append(f"no run calls {name}{mask_keys(inline(like))}")
        return "; ".join(parts) + "."


def hits_as_json(hits: Iterable[SearchHit]) -> Iterator[str]:
    for hit in hits:
        fields = msgspec.structs.asdict(hit)
        texts = {key: printable(value) for key, value in fields.items() if isinstance(value, str)}
        yield msgspec.json.encode(fields | texts).decode()


def hits_as_text(hits: Iterable[SearchHit], terminal: Terminal) -> Iterator[str]:
    """Yield a line for each hit, under the command that opens its message.

    The command has a line to itself, so that no trace text is pasted with it.
    """
    previous = None
    for hit in hits:
        command = f"{inspect_command(hit.source, hit.run)} --message {hit.message}"
        if command != previous:
            yield terminal.paint(command, "code")
        previous, label = command, f"  {inline(hit.label)}: "
        before, match, after = hit.on_one_line()
        if terminal.screen:
            before, match, after = _trim_context(before, match, after, terminal.width - len(label))
        yield terminal.paint(label, "quiet") + before + terminal.paint(match, "runaway") + after


def _trim_context(before: str, match: str, after: str, room: int) -> tuple[str, str, str]:
    """Trim the text around a match to fit `room`, keeping more of what follows it."""
    spare = max(max(room, _LEAST_ROOM) - len(match), 2)
    for_before = max(spare // 3, spare - len(after), 1)
    if len(before) > for_before:
        before = "…" + before[len(before) - for_before + 1 :]
    if len(after) > (for_after := spare - len(before)):
        after = after[: for_after - 1] + "…"
    return before, match, after

"""Detects and counts model requests that we cannot parse, and so cannot record or guard."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from agentloop.capture.limits import Limits
from agentloop.trace.jsontext import object_in
from agentloop.trace.text import count, one_line

WEBSOCKET = "WEBSOCKET"
"""The pseudo-method of a request that opens a WebSocket."""

_MAX_LISTED = 3
_MOST_NAMED = 30
"""The limit on distinct labels, since paths that hold an id are all different."""
_GENERATES = re.compile(
    r"(?i)/(interactions|completions?|complete|chat|responses|runs|batches|realtime|videos"
    r"|images/\w+|audio/\w+|submit_tool_outputs|invoke[\w-]*|sessions/[^/]+/events)/?$"
    r"|[:./]\w*(generate|predict)\w*$"
).search
_ONLY_READS = re.compile(
    r"(?i)embed|rerank|moderations|(count|compute|input)[_-]?tokens|tokenize|cachedContents"
    r"|/(api/(show|pull|push|create)|assistants|fine_tuning/jobs|client_secrets)$"
).search


def request_label(method: str, host: str | None, path: str) -> str:
    """Format a request for a warning. Pass a path with no query, since that may hold a key."""
    return f"{method} {host or ''}{path}"


def makes_model_generate(method: str, path: str, body: Any) -> bool:
    """Guess, from its path or a `model` field, whether a request on an unknown API generates.

    `body` is the bytes that are sent, or a JSON value.
    """
    if method not in ("POST", WEBSOCKET) or _ONLY_READS(path):
        return False
    fields = object_in(body) if isinstance(body, bytes) else body
    return bool(_GENERATES(path)) or (isinstance(fields, dict) and "model" in fields)


class UnreadRequests:
    """Counts the model requests that were not recorded, and warns of each kind once."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.counts: Counter[str] = Counter()
        """By method, host and path."""
        self._warn = warn

    def add(self, label: str, why: str = "cannot read") -> None:
        """Count a request, and warn if it is the first with this label."""
        if count_label(self.counts, label):
            self._warn(f"{why} {one_line(label, 120)}, so it is neither recorded nor guarded.")

    def failure_under(self, limits: Limits) -> str | None:
        """Return an error message if any request bypassed the guard or these limits."""
        if not self.counts or not (limits.need_requests or limits.deadline):
            return None
        requests, labels = count(self.counts.total(), "request"), list_top(self.counts)
        return f"the guard and the limits did not see {requests} to a model: {labels}."


def count_label(labels: Counter[str], label: str) -> bool:
    """Count a label, and return whether it is new. Labels past the limit count as "others"."""
    is_named = label in labels or len(labels) < _MOST_NAMED
    labels[label if is_named else "others"] += 1
    return is_named and labels[label] == 1


def list_top(labels: Counter[str]) -> str:
    """Join the few most frequent labels with commas."""
    return ", ".join(one_line(label, 80) for label, _ in labels.most_common(_MAX_LISTED))

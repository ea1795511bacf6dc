"""Estimates token usage that a server did not report, so that a cost cap still holds.

Estimates lean high, since a cap that ends a run early does less harm than one that ends it late.
"""

from agentloop.capture.budget import Reservation
from agentloop.trace.events import Event, Message, Revision
from agentloop.trace.history import History
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.prices import price

_BYTES_PER_TOKEN = 3
"""Prose takes about four."""
_IMAGE_TOKENS = 5000
"""Tokens for an image, whose price does not follow the size of its file."""
_UNSEEN_REASONING = 1000
"""Tokens allowed in each reply for reasoning that is billed and never sent."""
_LONGEST_REPLY = 64_000
"""Output tokens assumed for a request that sets no `max_tokens`."""


class Estimator:
    """Estimates a run's token usage from the sizes of its messages."""

    def __init__(self) -> None:
        self._sizes: list[int] = []

    def add(self, event: Event) -> None:
        if isinstance(event, Message):
            self._update_size(event.index, event.content)
        elif isinstance(event, Revision) and event.message:
            self._update_size(event.index, event.message.get("content"))

    def usage(self, request: History, answer: object) -> Json:
        """Estimate the usage of a request and its answer, assuming no cache reads."""
        read = sum(sum(self._sizes[first : last + 1]) for first, last in request.spans)
        written = estimate_tokens(answer) + _UNSEEN_REASONING
        most = request.settings.get("max_tokens")
        return {
            "input_tokens": estimate_tokens(request.settings) + read,
            "output_tokens": min(written, most) if type(most) is int and most > 0 else written,
        }

    def _update_size(self, index: int, content: object) -> None:
        self._sizes += [0] * (index + 1 - len(self._sizes))
        self._sizes[index] = max(self._sizes[index], estimate_tokens(content))


def reservation_for(request: Json, host: str | None) -> Reservation:
    """Return a reservation with the request's maximum and likely cost."""
    read, most = sum(map(estimate_tokens, request.values())), request.get("max_tokens")
    longest = most if type(most) is int and most > 0 else _LONGEST_REPLY
    replies = request["n"] if type(request.get("n")) is int else 1

    def cost(written: int) -> float:
        usage = {"input_tokens": read, "output_tokens": written * replies}
        return price(usage, request, host=host) or 0

    return Reservation(cost(longest), cost(min(longest, _UNSEEN_REASONING)))


def estimate_tokens(value: object) -> int:
    """Estimate the number of tokens in a JSON value."""
    if isinstance(value, list):
        return sum(map(estimate_tokens, value))
    if isinstance(value, dict):
        if value.get("type") == "image":
            return _IMAGE_TOKENS
        if isinstance(blocks := value.get("content"), list):  # a result can hold images
            return estimate_tokens(blocks) + estimate_tokens({**value, "content": None})
    return len(dumps(value)) // _BYTES_PER_TOKEN + 1

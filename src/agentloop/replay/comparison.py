"""Where two JSON values differ, apart from masked secrets and what the user masks."""

import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from agentloop.errors import AgentloopError
from agentloop.trace.jsontext import dumps, show
from agentloop.trace.secrets import PLACEHOLDER, mask_keys
from agentloop.trace.text import one_line, shared_ends

ABSENT = "(nothing)"

_SECRET = "[masked]"
_ANY_SECRET = r"""[^\s"']*?"""
_IGNORED = "[ignored]"
_LEAD = 30
_WIDTH = 200


class Difference(NamedTuple):
    """A field, and its two values cut to the part that differs."""

    field: str
    left: str
    right: str


class Divergence(NamedTuple):
    """The first turn at which two runs, or a replay and its trace, differ."""

    turn: int
    differences: list[Difference]
    since: int | None = None
    """The earlier turn at which the settings began to differ, if they did."""
    run: int = 0
    what: str = ""
    """For a replay: the run that it left, and how, as a sentence."""


class Comparison:
    """Compares a recorded value, on the left, with another. Null is the same as absent."""

    def __init__(self, masks: Iterable[str] = ()) -> None:
        try:
            self._masks = [re.compile(mask) for mask in masks]
        except re.error as error:
            reason = f"{error.pattern!r} is not a regular expression: {error}"
            raise AgentloopError(f"--mask {reason}.") from None

    def differences(self, left: Any, right: Any, field: str = "") -> Iterator[Difference]:
        if dumps(left) == dumps(right):
            return
        if isinstance(left, dict) and isinstance(right, dict):
            for key in left | right:
                name = f"{field}.{one_line(key)}" if field else one_line(key)
                yield from self.differences(left.get(key), right.get(key), name)
        elif isinstance(left, list) and isinstance(right, list):
            for position, (one, other) in enumerate(zip_longest(left, right)):
                yield from self.differences(one, other, f"{field}[{position}]")
        elif not _same_number(left, right):
            one, other = self._as_text(left), self._as_text(right)
            if not _matches(one, other):
                yield Difference(field, *_cut(one, other))

    def _as_text(self, value: Any) -> str:
        """As JSON, so that white space shows, and `1` is not taken for `"1"`."""
        if value is None:
            return ABSENT
        text = mask_keys(value if isinstance(value, str) else show(value))
        text = re.sub(PLACEHOLDER, _SECRET, text)
        for mask in self._masks:
            text = mask.sub(lambda match: match[0] and _IGNORED, text)
        return show(text) if isinstance(value, str) else text


def _same_number(left: Any, right: Any) -> bool:
    """JavaScript writes `1.0` as `1`."""
    return {type(left), type(right)} == {int, float} and left == right


def _matches(recorded: str, text: str) -> bool:
    """Whatever word stands in a secret's place will do: a dummy, as a rule."""
    if _SECRET not in recorded:
        return recorded == text
    first, *middle, last = map(re.escape, recorded.split(_SECRET))
    # Atomic groups keep the time linear, however many secrets there are.
    between = "".join(f"(?>{_ANY_SECRET}{piece})" for piece in middle)
    return re.fullmatch(first + between + _ANY_SECRET + last, text) is not None


def _cut(left: str, right: str) -> tuple[str, str]:
    head, tail = shared_ends(left, right)
    start = head - _LEAD if head > 2 * _LEAD else 0

    def excerpt(text: str) -> str:
        stop = min(len(text) - tail + _LEAD, start + _WIDTH)
        return "…" * (start > 0) + text[start:stop] + "…" * (stop < len(text))

    return excerpt(left), excerpt(right)

"""Comparing two JSON values, ignoring secrets, fresh values and the user's --mask patterns."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

from agentloop.errors import AgentloopError
from agentloop.replay.fresh_values import (
    SESSION_FIELD,
    UUID,
    FreshValues,
    Ignored,
    is_session_field,
)
from agentloop.trace.blocks import is_result
from agentloop.trace.fields import list_at, object_at
from agentloop.trace.jsontext import Json, dumps, show
from agentloop.trace.labelled import is_command
from agentloop.trace.secrets import PLACEHOLDER, Masker, mask_keys
from agentloop.trace.text import one_line, shared_ends

ABSENT = "(nothing)"

_SECRET = "[masked]"
_ANY_SECRET = r"""[^\s"']*?"""
_IGNORED = "[ignored]"
_SET_IN_SCHEMA = r"tools\[.*\.(enum|required)"
"""The lists in a tool's JSON Schema whose order means nothing, and varies in some programs."""
_SKILL = r"(?s:(?><skill>.*?</skill>))"
"""An entry in a prompt's list of Agent Skills. Agents list them in the order of their files."""
_CONTEXT_CHARS = 30
_EXCERPT_CHARS = 200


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
    """For a replay: a sentence on how it diverged from the run numbered `run`."""


class _Position(NamedTuple):
    """The field that a comparison has reached, and the UUIDs that it has paired so far."""

    field: str
    partners: dict[str, str]
    """For each fresh UUID so far, the one that stands for it on the other side."""
    in_result: bool = False

    def pairs_up(self, uuids: Ignored) -> bool:
        """Pair two UUIDs, and return False if either is already paired with another."""
        _, old, new = uuids
        partner_of = self.partners.setdefault
        return partner_of(old, new) == new and partner_of(new, old) == old


class Comparison:
    """Compares a recorded value, on the left, with another. Null is the same as absent."""

    def __init__(
        self, masks: Iterable[str | re.Pattern[str]] = (), fresh: FreshValues | None = None
    ) -> None:
        self.ignored: set[Ignored] = set()
        """The fresh values in the pairs that `is_same` has accepted."""
        # Every request resends the history, with the same fresh values in it.
        self._aligned = fresh and lru_cache(maxsize=4096)(fresh.aligned)
        try:
            self.masks = [re.compile(mask) for mask in masks]
        except re.error as error:
            reason = f"{error.pattern!r} is not a regular expression: {error}"
            raise AgentloopError(f"--mask {reason}.") from None

    def differences(self, left: Any, right: Any, field: str = "") -> Iterator[Difference]:
        return (
            each
            for each in self._compare(left, right, _Position(field, {}))
            if isinstance(each, Difference)
        )

    def is_same(self, left: Any, right: Any) -> bool:
        """Return whether two values match. If so, add their fresh values to `ignored`."""
        ignored = []
        for each in self._compare(left, right, _Position("", {})):
            if isinstance(each, Difference):
                return False
            ignored.append(each)
        self.ignored.update(ignored)
        return True

    def without_masks(self, text: str, stand_in: str = " ") -> str:
        """Return the text with `stand_in` in place of each match of the user's patterns."""
        for mask in self.masks:
            text = mask.sub(lambda match: match[0] and stand_in, text)
        return text

    def _compare(self, left: Any, right: Any, at: _Position) -> Iterator[Difference | Ignored]:
        if dumps(left) == dumps(right):
            return
        if self._aligned and is_session_field(at.field):
            yield Ignored(SESSION_FIELD, at.field.rpartition(".")[2])
        elif isinstance(left, dict) and isinstance(right, dict):
            at = at._replace(in_result=at.in_result or is_result(left))
            if at.field.startswith("tools["):
                right = _with_enums_described_as(left, right)
            for key in left | right:
                name = f"{at.field}.{one_line(key)}" if at.field else one_line(key)
                yield from self._compare(left.get(key), right.get(key), at._replace(field=name))
        elif isinstance(left, list) and isinstance(right, list):
            if re.fullmatch(_SET_IN_SCHEMA, at.field):
                left, right = sorted(left, key=dumps), sorted(right, key=dumps)
            elif is_command(left) and is_command(right):
                right = _with_arguments_masked_as(left, right)
            for position, (one, other) in enumerate(zip_longest(left, right)):
                yield from self._compare(one, other, at._replace(field=f"{at.field}[{position}]"))
        elif not _same_number(left, right):
            yield from self._compare_texts(left, right, at)

    def _compare_texts(
        self, left: Any, right: Any, at: _Position
    ) -> Iterator[Difference | Ignored]:
        one, other = self._masked(left), self._masked(right)
        if at.field.startswith(("system", "tools")):
            one, other = _with_sorted_skills(one), _with_sorted_skills(other)
        if self._aligned and one != other:
            aligned, ignored = self._aligned(one, other, at.in_result)
            if all(at.pairs_up(each) for each in ignored if each.noun == UUID):
                other = aligned
                yield from ignored
        # As JSON, so that white space shows, and `1` is not taken for `"1"`.
        one = show(one) if isinstance(left, str) else one
        other = show(other) if isinstance(right, str) else other
        if not (_matches(one, other) or _differs_only_by_secret(left, right, one, other, at)):
            yield Difference(at.field, *_excerpts_of_difference(one, other))

    def _masked(self, value: Any) -> str:
        if value is None:
            return ABSENT
        text = mask_keys(value if isinstance(value, str) else show(value))
        return self.without_masks(re.sub(PLACEHOLDER, _SECRET, text), _IGNORED)


is_same_but_for_secrets = Comparison().is_same


def _with_sorted_skills(text: str) -> str:
    """Sort each list of skills in a text. Nothing moves between skills, or between lists."""

    def in_order(listed: re.Match[str]) -> str:
        skills = iter(sorted(re.findall(_SKILL, listed[0])))
        return re.sub(_SKILL, lambda _: next(skills), listed[0])

    return re.sub(rf"{_SKILL}(?:\s*{_SKILL})*", in_order, text)


def _with_enums_described_as(recorded: Json, tool: Json) -> Json:
    """Where a description lists the values of a reordered `enum`, restore the recorded order."""
    if not isinstance(text := tool.get("description"), str) or text == recorded.get("description"):
        return tool
    for old, new in _reordered_enums(recorded, tool):
        if listed := re.search(r"(\W+)".join(map(re.escape, new)), text):
            restored = "".join(map("".join, zip_longest(old, listed.groups(), fillvalue="")))
            text = text.replace(listed[0], restored)
    return tool | {"description": text}


def _reordered_enums(left: Json, right: Json) -> Iterator[tuple[list[str], list[str]]]:
    """Yield both orders of each `enum` of texts that two schemas list in different orders."""
    old, new = list_at(left, "enum"), list_at(right, "enum")
    if old != new and all(type(each) is str for each in old + new) and sorted(old) == sorted(new):
        yield old, new
    for key, part in left.items():
        if isinstance(part, dict):
            yield from _reordered_enums(part, object_at(right, key))


def _with_arguments_masked_as(recorded: list[str], words: list[str]) -> list[str]:
    """Put back each recorded argument of a command that is what a trace would make of the new one.

    A trace masks more of an argument than of a text, since it knows where the argument ends.
    """
    masked = Masker(lambda _: _SECRET).value(words)
    same = (
        old if re.sub(PLACEHOLDER, _SECRET, old) == as_traced else word
        for old, as_traced, word in zip(recorded, masked, words, strict=False)
    )
    return [*same, *words[len(recorded) :]]


def _same_number(left: Any, right: Any) -> bool:
    """Return whether an int and a float are equal, since JavaScript writes `1.0` as `1`."""
    return {type(left), type(right)} == {int, float} and left == right


def _differs_only_by_secret(left: Any, right: Any, one: str, other: str, at: _Position) -> bool:
    """Return whether they differ only by a placeholder on the right, or a masked argument."""
    if not (isinstance(left, str) and isinstance(right, str)):
        return False
    is_argument = re.search(r"\b(?:input|arguments)\.", at.field)
    if is_argument and any(re.fullmatch(PLACEHOLDER, each) for each in (left, right)):
        return True
    return bool(re.search(PLACEHOLDER, right)) and _matches(other, one)


def _matches(recorded: str, text: str) -> bool:
    """Return whether the texts match, with any word (usually a dummy) in place of each secret."""
    if _SECRET not in recorded:
        return recorded == text
    first, *middle, last = map(re.escape, recorded.split(_SECRET))
    # Atomic groups keep the time linear, however many secrets there are.
    between = "".join(f"(?>{_ANY_SECRET}{piece})" for piece in middle)
    return re.fullmatch(first + between + _ANY_SECRET + last, text) is not None


def _excerpts_of_difference(left: str, right: str) -> tuple[str, str]:
    head, tail = shared_ends(left, right)
    start = head - _CONTEXT_CHARS if head > 2 * _CONTEXT_CHARS else 0

    def excerpt(text: str) -> str:
        stop = min(len(text) - tail + _CONTEXT_CHARS, start + _EXCERPT_CHARS)
        return "…" * (start > 0) + text[start:stop] + "…" * (stop < len(text))

    return excerpt(left), excerpt(right)

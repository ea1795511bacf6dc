"""Reads and adds up the input, output and cache tokens of usage in the trace's format."""

from functools import reduce

from msgspec import Struct

from agentloop.trace.jsontext import Json

_ANSWER_TYPES = ("message", "fallback_message")
"""The iteration types that the top-level counts of a usage object cover."""


class Tokens(Struct, frozen=True, gc=False):
    """Token counts that do not overlap: `input` excludes cached tokens."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def context(self) -> int:
        """All the tokens that the model read, cached or not."""
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.context + self.output

    def plus(self, other: "Tokens", times: int = 1) -> "Tokens":
        """Return these counts with `times` of the other's added."""
        return Tokens(
            self.input + other.input * times,
            self.output + other.output * times,
            self.cache_read + other.cache_read * times,
            self.cache_write + other.cache_write * times,
        )


def tokens_in(usage: Json | None) -> Tokens:
    """Return the top-level counts of a usage object. A null count becomes 0."""
    if not usage:
        return Tokens()
    return Tokens(
        _valid_count(usage.get("input_tokens")),
        _valid_count(usage.get("output_tokens")),
        _valid_count(usage.get("cache_read_input_tokens")),
        _valid_count(usage.get("cache_creation_input_tokens")),
    )


def tokens_used(usage: Json | None) -> Tokens:
    """Return all the tokens that a reply used, with iterations that the top level omits."""
    if not usage or not usage.get("iterations"):
        return tokens_in(usage)
    return reduce(Tokens.plus, map(tokens_in, passes_in(usage)))


def passes_in(usage: Json) -> list[Json]:
    """Return a usage object for each time that a model ran for one reply.

    The top-level counts leave out compaction, advisors and attempts that were declined.
    """
    iterations = usage.get("iterations")
    if not isinstance(iterations, list):
        return [usage]
    passes = [each for each in iterations if isinstance(each, dict)]
    answering = [each for each in passes if each.get("type") in _ANSWER_TYPES]
    if len(answering) > 1 and sum(tokens_in(a).total for a in answering) >= tokens_in(usage).total:
        return passes
    return [usage, *(each for each in passes if each.get("type") not in _ANSWER_TYPES)]


def count_in(counts: object, key: str) -> int:
    """Return one count from a part of a usage object, or 0 if either is missing."""
    return _valid_count(counts.get(key)) if isinstance(counts, dict) else 0


def _valid_count(number: object) -> int:
    return number if type(number) is int and 0 < number < 2**40 else 0

"""A cache of a function's results for short texts, which costs no Python call on a hit."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_LONGEST_TEXT = 100


class Memo(dict[str, T]):
    """`memo[text]` returns `function(text)`.

    Masking and redaction meet the same names and words in every event. Unlike `lru_cache`, this
    keeps no long text, so its memory is bounded. It is emptied when it holds `size` results.
    Threads may share one, since a race only repeats work.
    """

    def __init__(self, function: Callable[[str], T], size: int = 2000) -> None:
        self._function, self._size = function, size

    def __missing__(self, text: str) -> T:
        result = self._function(text)
        if len(text) <= _LONGEST_TEXT:
            if len(self) >= self._size:
                self.clear()
            self[text] = result
        return result

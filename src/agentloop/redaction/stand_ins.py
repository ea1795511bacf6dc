"""Replaces each word and number of a text with a stand-in, except general ones that rules need."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from math import isfinite

from agentloop.redaction.cipher import HEX, Cipher
from agentloop.redaction.vocabulary import STATUSES, UNSPACED, WORDS
from agentloop.trace.escapes import escaped_for_json
from agentloop.trace.memo import Memo
from agentloop.trace.secrets import PLACEHOLDER

_CACHE_SIZE = 100_000
# All that is not ASCII counts as a letter, but for punctuation, arrows, lines and boxes, and for
# the scripts in which diagnosis takes each character for a word.
_LETTER = (
    "\xaa\xb5\xba\xc0-\xd6\xd8-\xf6\xf8-\u1fff\u2070-\u218f\u2460-\u24ff\u2776-\u2793"
    "\u2800-\u28ff\u2c00-\u2fff\u3005-\u3007\ua000-\U0010ffff"
)
_ID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|\d++(?:[-./]\d++){2,}"
_KINDS = {
    "kept": "|".join((r"\\[\\nrt]|\x1b\[[0-9;]{0,12}[mK]|\bsleep[ (]\d{1,4}\b", *UNSPACED)),
    "placeholder": PLACEHOLDER,
    "moment": r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d[\d:.,]{0,16}Z?)?(?!\d)"
    r"|\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?(?!\d)",
    "temporary": rf"\btmp(?=\w{{6}})(?:{_ID}|\w+)",
    "scrambled": rf"{_ID}|[\u3040-\u9fff]",
}
"""The tokens that are neither numbers nor words, in the order in which they are tried."""
_KIND = re.compile("|".join(f"(?P<{kind}>{each})" for kind, each in _KINDS.items()), re.ASCII)
_MAY_START_A_KIND = r"(?=[\d\\\x1b\[\u3040-\u9fff]|sl|tm|오|[a-fA-F][\da-fA-F]{7})"
"""Spares most words from being compared with every kind. It must admit each kind's start."""
_NUMBER = r"[0-9]\d*+(?:\.\d++(?![-./]\d)|(?=[\s,]))"
_WORD = rf"(?:[0-9A-Za-z]++|(?!오류)[{_LETTER}]|\\u[0-9a-fA-F]{{4}})++"
_TOKEN = re.compile(
    f"({_NUMBER})|{_MAY_START_A_KIND}({'|'.join(_KINDS.values())})|({_WORD})", re.ASCII
)
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_DIGITS_OR_LETTERS = re.compile(r"[0-9]+|[^0-9]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")

_ID_DIGITS = 10
"""A number this long is an id, so its stand-in keeps its length and not its order."""
_HUNDRED = 100
"""Consecutive numbers within the same hundred stay consecutive."""
_LONGEST_FRACTION = 24


class WordStandIns:
    """Gives each word a stand-in of the same length, case and script."""

    def __init__(
        self, cipher: Cipher, numbers: "NumberStandIns", also_kept: Iterable[str] = ()
    ) -> None:
        self._cipher, self._numbers, self._kept = cipher, numbers, WORDS.union(also_kept)
        self._tokens = Memo(self._replace_token, _CACHE_SIZE)
        self._words = Memo(self._replace_word, _CACHE_SIZE)

    def text(self, text: str) -> str:
        # The parts come in fours: the text before a match, and then the match's three groups.
        parts = _TOKEN.split(text)
        parts[1::4] = [number and self._numbers.decimal(number) for number in parts[1::4]]
        parts[2::4] = [token and self._tokens[token] for token in parts[2::4]]
        parts[3::4] = [word and self._words[word] for word in parts[3::4]]
        return "".join(filter(None, parts))

    def _replace_token(self, token: str) -> str:
        kind = match.lastgroup if (match := _KIND.match(token)) else None
        if kind == "moment":
            digits = iter(self._cipher.scramble(re.sub(r"\D", "", token)))
            return "".join([next(digits) if each.isdigit() else each for each in token])
        if kind == "placeholder":
            return f"[masked:{self._cipher.permute(token[-9:-1], [HEX] * 8)}]"
        if kind == "temporary":
            return "tmp" + self._cipher.scramble(token.removeprefix("tmp"))
        return token if kind == "kept" else self._cipher.scramble(token)

    def _replace_escaped(self, token: str) -> str:
        """Replace a word that has JSON escapes, so that `Zo\\u00eb` gets the stand-in of `Zoë`."""
        decoded = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), token)
        changed = "\\".join(map(self.text, decoded.split("\\")))
        return escaped_for_json("[^0-9A-Za-z]", changed)

    def _replace_word(self, word: str) -> str:
        if word.lower() in self._kept:
            return word
        if "\\" in word:
            return self._replace_escaped(word)
        runs = _DIGITS_OR_LETTERS.findall(word)
        if len(runs) > 2:  # an id, unlike `page2` or `30s`
            return self._cipher.scramble(word, self._kept.__contains__)
        return "".join(
            self._numbers.whole(run) if "0" <= run[0] <= "9" else self._replace_letters(run)
            for run in runs
        )

    def _replace_letters(self, letters: str) -> str:
        """Replace a run of letters, treating each part of a name like `ValueError` as a word."""
        is_kept = self._kept.__contains__
        if is_kept(letters.lower()):
            return letters
        parts = _CAMEL_CASE_BOUNDARY.split(letters)
        if len(parts) == 1 or min(map(len, parts)) < 2:
            return self._cipher.scramble(letters, is_kept)
        return "".join(map(self._words.__getitem__, parts))


class NumberStandIns:
    """Gives numbers stand-ins that keep their order, so that counters and bounds still work."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher
        self._least_rise = 1 + cipher.below(9, "least rise")
        self._rise = lru_cache(_CACHE_SIZE)(self._rise_of_hundred)
        self.whole = Memo(self._replace_whole, _CACHE_SIZE).__getitem__
        """Return the stand-in for a text of digits."""

    def _replace_whole(self, digits: str) -> str:
        significant = digits.lstrip("0")
        zeros = digits[: len(digits) - len(significant)]
        if not significant:
            return digits
        if len(significant) >= _ID_DIGITS:
            return zeros + self._replace_id(significant)
        number = int(significant)
        return zeros + str(number if number in STATUSES else self._raised(number))

    def decimal(self, text: str) -> str:
        """Return the stand-in for digits with at most one decimal point.

        The fraction is rotated by a secret step. Trailing zeros stay, so 0.5 still equals 0.50.
        """
        whole, point, fraction = text.partition(".")
        significant = fraction.rstrip("0")
        if (size := len(significant)) > _LONGEST_FRACTION:
            fraction = self._cipher.scramble(fraction)
        elif size:
            choices, number = 9 * 10 ** (size - 1), int(significant)  # none of them ends in 0
            step = 1 + self._cipher.below(choices - 1, f"fraction {whole} {size}")
            rank = (number - number // 10 - 1 + step) % choices
            fraction = str(rank + rank // 9 + 1).zfill(size) + fraction[size:]
        return self.whole(whole) + point + fraction

    def value(self, number: float) -> float:
        """Return the stand-in for a JSON number, which is the same as it would get in text."""
        if isinstance(number, float) and not isfinite(number):
            return number
        changed = Decimal(self.decimal(f"{Decimal(repr(number)).copy_abs():f}"))
        return type(number)(changed.copy_negate() if number < 0 else changed)

    def ceiling(self, number: float) -> float:
        """Return the stand-in for a schema's `maximum`, raising it even if it is a status code."""
        return self._raised(int(number)) if number in STATUSES else self.value(number)

    def _raised(self, number: int) -> int:
        """Raise a number by a secret amount, which hides it and keeps order. Skip status codes."""
        raised = number + self._rise(number // _HUNDRED)
        for status in STATUSES:
            raised += raised >= status
        return raised

    def _rise_of_hundred(self, hundred: int) -> int:
        """Return the sum of the secret gaps that lie between the hundreds, up to this one."""
        number, rise, low = hundred * _HUNDRED, self._least_rise, _HUNDRED
        while low <= number:
            room = low + self._cipher.below(8 * low, f"room {low}")
            rise += room if number >= 10 * low else self._gaps(number, low, 10 * low, room)
            low *= 10
        return rise

    def _gaps(self, number: int, low: int, high: int, room: int) -> int:
        """Return how much of the gap `room`, spread from `low` to `high`, lies below `number`."""
        below = 0
        while high - low > _HUNDRED:
            middle = (low + high) // (2 * _HUNDRED) * _HUNDRED
            share = self._cipher.below(room + 1, f"gap {low} {high}")
            if number < middle:
                high, room = middle, share
            else:
                low, room, below = middle, room - share, below + share
        return below

    def _replace_id(self, digits: str) -> str:
        """Return the stand-in for a long id. A leading 1 is kept, since it marks a Unix time."""
        head, first = digits[:-2], "1" if digits[0] == "1" else "23456789"
        changed = self._cipher.permute(head, [first, *["0123456789"] * (len(head) - 1)])
        return f"{changed}{(int(digits[-2:]) + self._cipher.below(_HUNDRED, head)) % _HUNDRED:02}"

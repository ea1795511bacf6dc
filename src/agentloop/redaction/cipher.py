"""Encrypts text so that it keeps its format. With one key, all processes get equal stand-ins."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from hashlib import blake2s, shake_256
from math import prod
from string import ascii_lowercase, digits

HEX = "0123456789abcdef"

_ROUNDS = 4
_LONGEST_PERMUTED = 23
"""A longer text is replaced by a keyed hash of it, which is faster, and too long to collide."""
_IS_HEX = re.compile("[0-9a-f]*").fullmatch
_HEX_ALPHABETS = dict.fromkeys(digits, digits) | dict.fromkeys("abcdef", "abcdef")
_LARGE_SCRIPTS = (range(0x4E00, 0xA000), range(0xAC00, 0xD7A4))
"""Chinese characters and Hangul. Any other letter is exchanged within its block of 128."""


class Cipher:
    """The pseudorandom functions that one secret key determines."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._shuffled: dict[str, dict[str, str]] = {}
        self.below = lru_cache(50_000)(self._below)  # nearby numbers ask the same questions

    def digest(self, about: str, size: int) -> bytes:
        return shake_256(self._key + about.encode(errors="surrogatepass")).digest(size)

    def _below(self, limit: int, about: str) -> int:
        """Return a pseudorandom number in `range(limit)`, determined by the key and `about`."""
        return int.from_bytes(self.digest(about, limit.bit_length() // 8 + 8)) % limit

    def scramble(self, text: str, is_taken: Callable[[str], bool] = lambda _: False) -> str:
        """Encrypt `text`, keeping its punctuation, case, scripts, digits and whether it is hex.

        `is_taken` is false for the result in lower case, and must be false for `text` too.
        """
        lower = text.lower() if text.isascii() else "".join(map(_safe_lower, text))
        plain = "".join(filter(_alphabet, lower))
        is_hex = _IS_HEX(plain)
        alphabets = list(map(_HEX_ALPHABETS.__getitem__ if is_hex else _alphabet, plain))
        changed = self.permute(plain, alphabets)
        # Cycle walking: repeating until a result is allowed gives a permutation of allowed texts.
        while is_taken(changed) or (not is_hex and _IS_HEX(changed)):
            changed = self.permute(changed, alphabets)
        letters, supply = list(text), iter(changed)
        for place, letter in enumerate(lower):
            if _alphabet(letter):
                letters[place] = next(supply) if letter == text[place] else next(supply).upper()
        return "".join(letters)

    def permute(self, text: str, alphabets: list[str]) -> str:
        """Encrypt `text`, keeping each character within its own alphabet."""
        if len(text) == 1:
            return self._shuffle(alphabets[0])[text]
        if len(text) > _LONGEST_PERMUTED:
            choices = memoryview(self.digest(f"long {text}", 4 * len(text))).cast("I")
            return "".join([one[at % len(one)] for one, at in zip(alphabets, choices, strict=True)])
        rank, shape = 0, ""
        for letter, alphabet in zip(text, alphabets, strict=True):
            rank = rank * len(alphabet) + alphabet.index(letter)
            shape += alphabet[0]
        sizes, half = list(map(len, alphabets)), len(text) // 2
        rank, changed = self._feistel(rank, prod(sizes[:half]), prod(sizes[half:]), shape), ""
        for alphabet in alphabets:
            rank, place = divmod(rank, len(alphabet))
            changed += alphabet[place]
        return changed

    def _feistel(self, number: int, rows: int, columns: int, about: str) -> int:
        """Permute `range(rows * columns)` with a Feistel network."""
        row, column = divmod(number, columns)
        prefix = self._key + about.encode(errors="surrogatepass")
        for turn in range(_ROUNDS):
            step = int.from_bytes(blake2s(b"%b %d %d" % (prefix, turn, column)).digest())
            row, column, rows, columns = column, (row + step) % rows, columns, rows
        return row * columns + column

    def _shuffle(self, alphabet: str) -> dict[str, str]:
        """Return a substitution table that is one cycle, so that no letter maps to itself."""
        if alphabet not in self._shuffled:
            order = sorted(alphabet, key=lambda letter: self.digest(letter, 8))
            self._shuffled[alphabet] = dict(zip(order, order[1:] + order[:1], strict=True))
        return self._shuffled[alphabet]


def _safe_lower(letter: str) -> str:
    """Return a letter in lower case, unless `upper` would not restore it, as with `İ`."""
    lower = letter.lower()
    return lower if len(lower) == 1 and lower.upper() == letter else letter


@cache
def _alphabet(letter: str) -> str:
    """Return the characters that may replace this one: none for punctuation or a space."""
    if letter.isascii():
        return digits if letter.isdigit() else ascii_lowercase if letter.isalpha() else ""
    if unicodedata.category(letter)[0] in "PZ":
        return ""
    start = ord(letter) & ~127
    block = next((each for each in _LARGE_SCRIPTS if ord(letter) in each), None)
    return _letters_of_class(block or range(start, start + 128), _letter_class(letter))


def _letter_class(letter: str) -> tuple[str, bool, bool]:
    upper = letter.upper()
    has_capital = upper != letter and len(upper) == 1 and _safe_lower(upper) == letter
    return unicodedata.category(letter), has_capital, _safe_lower(letter) == letter


@cache
def _letters_of_class(block: range, kind: tuple[str, bool, bool]) -> str:
    return "".join(letter for letter in map(chr, block) if _letter_class(letter) == kind)

"""Format-preserving keyed permutations. With no lookup table, all processes get equal stand-ins."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from hashlib import shake_256
from string import ascii_lowercase, digits

HEX = "0123456789abcdef"

_ROUNDS = 4
_IS_HEX = re.compile("[0-9a-f]*").fullmatch
_LARGE_SCRIPTS = (range(0x4E00, 0xA000), range(0xAC00, 0xD7A4))
"""Chinese characters and Hangul. Any other letter is exchanged within its block of 128."""


class Cipher:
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
        places = [place for place, letter in enumerate(lower) if _alphabet(letter)]
        plain = [lower[place] for place in places]
        is_hex = bool(_IS_HEX("".join(plain)))
        alphabets = ["abcdef" if is_hex and one > "9" else _alphabet(one) for one in plain]
        changed = self.permute("".join(plain), alphabets)
        # Cycle walking: repeating until a result is allowed gives a permutation of allowed texts.
        while is_taken(changed) or (not is_hex and _IS_HEX(changed)):
            changed = self.permute(changed, alphabets)
        letters = list(text)
        for place, letter in zip(places, changed, strict=True):
            letters[place] = letter if text[place] == lower[place] else letter.upper()
        return "".join(letters)

    def permute(self, text: str, alphabets: list[str]) -> str:
        """Encrypt with a Feistel network, keeping each character within its own alphabet."""
        if len(text) == 1:
            return self._shuffle(alphabets[0])[text]
        half = len(text) // 2
        left, right = (text[:half], alphabets[:half]), (text[half:], alphabets[half:])
        for turn in range(_ROUNDS):
            stream = self.digest(f"{turn} {len(text)} {right[0]}", 2 * len(left[0]))
            moved = [
                alphabet[(alphabet.index(letter) + 256 * high + low) % len(alphabet)]
                for letter, alphabet, high, low in zip(
                    *left, stream[::2], stream[1::2], strict=True
                )
            ]
            left, right = right, ("".join(moved), left[1])
        return left[0] + right[0]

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

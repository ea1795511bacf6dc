"""Replacing each word and number of a text with a stand-in, except general ones that rules need."""

import re
from collections.abc import Iterable
from functools import lru_cache

from agentloop.redaction.cipher import HEX, Cipher
from agentloop.redaction.numbers import NumberStandIns
from agentloop.redaction.vocabulary import UNSPACED, WORDS
from agentloop.trace.escapes import escaped_for_json

_CACHE_SIZE = 100_000
_LONGEST_CACHED = 100
# All that is not ASCII counts as a letter, but for punctuation, arrows, lines and boxes, and for
# the scripts in which diagnosis takes each character for a word.
_LETTER = (
    "A-Za-z\xaa\xb5\xba\xc0-\xd6\xd8-\xf6\xf8-\u1fff\u2070-\u218f\u2460-\u24ff\u2776-\u2793"
    "\u2800-\u28ff\u2c00-\u2fff\u3005-\u3007\ua000-\U0010ffff"
)
_TOKEN = re.compile(
    "|".join(
        (
            r"(?P<kept>\\[\\nrt]|\x1b\[[0-9;]{0,12}[mK]|\bsleep[ (]\d{1,4}\b)",
            *UNSPACED,
            r"(?P<placeholder>(?<=\[masked:)[0-9a-f]{8}(?=\]))",
            r"(?P<moment>\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d[\d:.,]{0,16}Z?)?"
            r"|\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?)(?!\d)",
            r"(?P<shape>[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
            r"|\d++(?:[-./]\d++){2,}|(?<=\btmp)\w{6,}|[\u3040-\u9fff])",
            r"(?P<temporary>\btmp(?=\w{6}))",
            r"(?P<decimal>\d++\.\d+)",
            rf"(?P<word>(?:(?!오류)[0-9{_LETTER}]|\\u[0-9a-fA-F]{{4}})++)",
        )
    ),
    re.ASCII,
)
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_DIGITS_OR_LETTERS = re.compile(r"[0-9]+|[^0-9]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class WordStandIns:
    def __init__(
        self, cipher: Cipher, numbers: NumberStandIns, also_kept: Iterable[str] = ()
    ) -> None:
        self._cipher, self._numbers, self._kept = cipher, numbers, WORDS.union(also_kept)
        self._cached_token = lru_cache(_CACHE_SIZE)(self._replace_token)

    def text(self, text: str) -> str:
        return _TOKEN.sub(self._replace_match, text)

    def _replace_match(self, found: re.Match[str]) -> str:
        token = found[0]
        replace = self._replace_token if len(token) > _LONGEST_CACHED else self._cached_token
        return replace(found.lastgroup, token)

    def _replace_token(self, kind: str | None, token: str) -> str:
        if kind == "word":
            return self._replace_escaped(token) if "\\" in token else self._replace_word(token)
        if kind == "decimal":
            return self._numbers.decimal(token)
        if kind == "moment":
            digits = iter(self._cipher.scramble(re.sub(r"\D", "", token)))
            return re.sub(r"\d", lambda _: next(digits), token)
        if kind == "placeholder":
            return self._cipher.permute(token, [HEX] * len(token))
        return self._cipher.scramble(token) if kind == "shape" else token

    def _replace_escaped(self, token: str) -> str:
        """Replace a word that has JSON escapes, so that `Zo\\u00eb` gets the stand-in of `Zoë`."""
        decoded = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), token)
        changed = "\\".join(map(self.text, decoded.split("\\")))
        return escaped_for_json("[^0-9A-Za-z]", changed)

    def _replace_word(self, word: str) -> str:
        if word.lower() in self._kept:
            return word
        runs = _DIGITS_OR_LETTERS.findall(word)
        if len(runs) > 2:  # an id, unlike `page2` or `30s`
            return self._cipher.scramble(word, self._kept.__contains__)
        return "".join(
            self._numbers.whole(run) if "0" <= run[0] <= "9" else self._replace_letters(run)
            for run in runs
        )

    def _replace_letters(self, letters: str) -> str:
        """Replace a run of letters, treating each part of a name like `ValueError` as a word."""
        parts = _CAMEL_CASE_BOUNDARY.split(letters)
        if letters.lower() in self._kept or min(map(len, parts)) < 2:
            parts = [letters]
        is_kept = self._kept.__contains__
        return "".join(
            part if is_kept(part.lower()) else self._cipher.scramble(part, is_kept)
            for part in parts
        )

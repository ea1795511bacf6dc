"""Cutting text into the lines and words by which it is compared, in any language."""

import re
from collections.abc import Iterable
from itertools import filterfalse

_SEPARATORS = bytes.maketrans(b".,:;!?'\"\\/{}[]()<>`=*", b" " * 21)
_CLASSES = re.sub(rb"[A-Za-z_-]", b"a", re.sub(rb"\d", b"0", bytes(range(256))))
# Chinese and Japanese put no space between words, so each of their characters counts as one.
_UNSPACED = re.compile("([\u2010-\u2027\u3000-\u9fff\uff00-\uffef])")
_LONG_LINE = 160
_JSON_BREAKS = ("\\n", ', "', ',"', ". ", "。")
_PROSE_BREAKS = ("。", ". ", "\\n", ', "', ',"')

_TOKEN = re.compile(rb"[\w-]{3,}")
_is_no_word = re.compile(rb"\d|^[!-~]{20}").search
is_random = re.compile(
    rb"\d[A-Za-z]+\d|[A-Za-z]\d+[A-Za-z]|tmp\w{6}|^[0-9a-f-]{7,}$"
    rb"|^(?=.{16})(?=.*[a-z][A-Z])(?=.*(?:[A-Z]{2}|[A-Z][a-z][A-Z]))(?:[^A-Z]*[A-Z]){3}"
).search
"""Whether a word is a made-up id: letters and digits in turn, a temporary name, a hash, a token."""


def lines_in(text: str) -> list[str]:
    """Return its lines or, if they are long, its fields or sentences."""
    lines = text.split("\n")
    for soft_break in _JSON_BREAKS if text.startswith(("{", "[")) else _PROSE_BREAKS:
        if len(lines) * _LONG_LINE > len(text):
            break
        if soft_break[0] in text:
            lines = max(lines, text.split(soft_break), key=len)
    return lines


def words_in(text: str) -> list[bytes]:
    if not text.isascii():
        text = " ".join(_UNSPACED.split(text))
    return text.encode(errors="replace").translate(_SEPARATORS).split()


def real_words(words: Iterable[bytes]) -> list[bytes]:
    """Return those that are neither ids nor numbers."""
    return list(filterfalse(_is_no_word, words))


def without_ids(data: bytes) -> bytes:
    classes = data.translate(_CLASSES)
    if b"0a" in classes or b"a0" in classes or b"a" * 16 in classes or b"tmp" in data:
        for made_up in filter(is_random, _TOKEN.findall(data)):
            data = data.replace(made_up, b"")
    return data


def wording_of(data: bytes) -> int:
    """Return a key that is equal for texts that differ only in their numbers."""
    return hash(data.translate(None, b"0123456789"))

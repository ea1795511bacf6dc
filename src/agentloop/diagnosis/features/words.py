"""Splits text in any language into lines and words for comparison, and recognises random ids."""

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
looks_like_id = re.compile(
    rb"\d[A-Za-z]+\d|[A-Za-z]\d+[A-Za-z]|tmp\w{6}|^[0-9a-f-]{7,}$"
    rb"|^(?=.{16})(?=.*[a-z][A-Z])(?=.*(?:[A-Z]{2}|[A-Z][a-z][A-Z]))(?:[^A-Z]*[A-Z]){3}"
).search
"""Whether a word is a random id: mixed letters and digits, a temporary name, a hash or a token."""


def lines_in(text: str) -> list[str]:
    """Split a text into lines or, if those are long, into JSON fields or sentences."""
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
    """Return the words that are neither ids nor numbers."""
    return list(filterfalse(_is_no_word, words))


def without_ids(data: bytes) -> bytes:
    classes = data.translate(_CLASSES)
    if b"0a" in classes or b"a0" in classes or b"a" * 16 in classes or b"tmp" in data:
        for random_id in filter(looks_like_id, _TOKEN.findall(data)):
            data = data.replace(random_id, b"")
    return data


def shape_hash(data: bytes) -> int:
    """Return a key that is equal for texts that differ only in their numbers."""
    return hash(data.translate(None, b"0123456789"))

"""Decides whether a name such as `DB_PASSWORD` names a secret, and a value looks like one."""

import re
from enum import IntEnum

from agentloop.trace.memo import Memo

STEMS = "pass|pw|psk|secret|token|key|cookie|auth|cred|sess|sig|pin|salt|connection|identified"
"""Every name of a secret holds one of these, so a text is searched only for them."""
END_OF_A_STEM = (
    "p(?:ass|w|sk|in)|s(?:ess|ig|alt)|k(?:ey|en(?<=token)|ie(?<=cookie))|uth(?<=auth)"
    "|c(?:red|ret(?<=secret)|tion(?<=connection))|fied(?<=identified)"
)
"""Finds the same stems by their rarer letters, which is twice as fast."""

LONGEST_NAME = 64
_LONGEST_WORD = 20

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS_SECRET = re.compile(
    r"(?:pass ?(?:word|wd|phrase|code)|secret|\bpsk|\bauthorization|connection ?string"
    r"|(?:api|secret|access|private|account|master|signing|encryption|licen[cs]e|subscription"
    r"|auth|admin|shared) ?key(?: string| base)?"
    r"|(?:access|auth|authorization|bearer|\bid|refresh|session|api|bot|secret|security) ?token"
    r"|\bidentified by)\Z"
).search
_SOMETIMES_SECRET = re.compile(
    r"(?:token|pwd|\b(?:pg|db|ssh|smtp|ftp|store|key|user|root|admin|require)?pass|\b(?:root)?pw"
    r"|\b(?:master)?auth|\bcred(?:ential)?s?|cookies?|passwords|secrets|api ?keys"
    r"|sess(?:ion)?id|\bsig|\bpin|\bsalt)\Z"
).search
_HARMLESS = re.compile(
    r"\b(?:no|ask|is|has|use|show|hide|allow|max|min|num|next|page|pagination|continuation|sync"
    r"|cursor|eos|bos|pad|unk|sep|cls|mask|stop|start|end|cancell?ation|cancel|idempotency|public"
    r"|first|last|per|must|should) (?:\w+ )?\w+\Z"
).search
_METADATA_WORDS = frozenset(
    """algorithm arn at class count date dir encoding endpoint env error expiry expires field file
    format header host id ids index label len length limit method mode model name param path
    pattern policy port prefix provider re ref regex region sha size time timeout ttl type uri url
    usage user username uuid var version""".split()
)
_IS_RANDOM = re.compile(
    r"(?=.*[A-Za-z])(?=.*(?:\d|[A-Za-z][!@#$%^&*][A-Za-z]))[^\s()\[\]{}<>\\]{6,}|\d{6,}"
).fullmatch
_IS_CODE_OR_PATH = re.compile(
    r"[A-Za-z_]+\d{0,3}(?:[._][A-Za-z_]+\d{0,3})+|(?:\.{0,2}|~|#)(?:/[\w.-]{1,24})+/?|\w+://.*"
    r"|#[0-9A-Fa-f]{6}"
).fullmatch


class Certainty(IntEnum):
    """How surely a name is that of a secret."""

    NO = 0
    MAYBE = 1
    """A name such as `token`, which parsers also use. Its value must look random."""
    YES = 2


def words_in(name: str) -> str:
    """Split a name into lower-case words: `dbPassword2` and `DB_PASSWORD` give `db password`."""
    return " ".join(_WORD.findall(name)).lower()


def _certainty_of(name: str) -> Certainty:
    """Return how surely a name is a secret's, by its last words: `PASSWORD_FILE` is not."""
    name = name[-LONGEST_NAME:]
    words = words_in(name)
    start, _, last = words.rpartition(" ")
    if last in _METADATA_WORDS or _HARMLESS(words):
        return Certainty.NO
    if _ALWAYS_SECRET(words):
        return Certainty.YES
    if _SOMETIMES_SECRET(words):
        is_setting = name.isupper() or name.startswith("-") or last in ("pwd", "pw")
        is_qualified = bool(start) and last in ("pass", "pw", "pwd")
        is_sure = (is_setting or is_qualified) and last not in ("sig", "auth", "pin")
        return Certainty.YES if is_sure else Certainty.MAYBE
    if last == "key":  # `STRIPE_KEY`, but not `cache_key`
        return Certainty.MAYBE if start and name.isupper() else Certainty.NO
    if _ALWAYS_SECRET(start) or (name.isupper() and _SOMETIMES_SECRET(start)):  # `DB_PASSWORD_PROD`
        return Certainty.YES if name.isupper() and _ALWAYS_SECRET(start) else Certainty.MAYBE
    return Certainty.NO


certainty_of = Memo(_certainty_of).__getitem__


def looks_random(value: str) -> bool:
    """True for `hunter2` and `p@ssword`. False for a word, a name in code, a path or a URL."""
    if len(value) >= _LONGEST_WORD and value.isascii() and value.isalpha():
        words = _WORD.findall(value)  # a name in code has a few, of ordinary length
        return not 3 < len(value) / len(words) < _LONGEST_WORD
    return bool(_IS_RANDOM(value)) and not _IS_CODE_OR_PATH(value)

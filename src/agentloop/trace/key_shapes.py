"""Finds the parts of a text that are shaped like an API key or a password.

This runs on every recorded message. Nearly every key is a long unbroken run of characters, so one
quick pass finds those runs, and only they are compared with the shapes. Every search is bounded,
or starts where the last one ended, so that time grows no faster than the text.
"""

import re
from collections.abc import Iterator
from functools import cache
from string import ascii_letters, digits

Span = tuple[int, int]

_OF_A_KEY = (ascii_letters + digits + "_.~+/-").encode()
_IN_A_RUN = bytes(byte in _OF_A_KEY for byte in range(256))
_SHORTEST_RUN = 15
_RUN = re.compile(b"\1" * _SHORTEST_RUN + b"\1*")  # `re` looks for literal text fastest

_REST_OF_DISCORDS = r"[TDjz][AEIMQUYcgk][\w-]{21,23}\.[\w-]{6}\.[\w-]{27,}"
# Each begins with a plain letter, or `re` would try them all at every place.
_PREFIXED = "|".join(
    (
        r"sk-ant-[\w-]{8,}",
        # After a letter it is the end of a word such as `task`, unless that is of a URL's `%3D`.
        r"sk-(?:(?<![A-Za-z0-9]sk-)|(?<=%[0-9A-F]{2}sk-)|(?=(?:proj|svcacct|admin)-[\w-]{40}))"
        r"(?=[\w-]{0,200}\d)(?=[\w-]{0,200}[A-Za-z0-9]{16})[\w-]{20,}",
        r"sk-(?<![A-Za-z0-9]sk-)(?:proj|svcacct|admin)-[\w-]{40,}",
        r"sk_(?:live|test|prod)_[A-Za-z0-9]{16,}",
        r"rk_(?:live|test|prod)_[A-Za-z0-9]{16,}",
        r"whsec_[A-Za-z0-9+/]{24,}",
        r"gh[pousr]_[A-Za-z0-9]{30,}",
        r"github_pat_\w{30,}",
        r"gl(?:pat|dt|ft|soat|rt|cbt|imt|ptt|agent|oas)-[\w-]{20,}(?:\.\w{2}\.\w{9}\b)?",
        r"GR1348941[\w-]{20,}",
        r"xox[abeoprs]-[\w-]{10,}",
        r"xapp-\d-[\w-]{20,}",
        r"hooks\.slack\.com/(?:services|workflows|triggers)/[A-Za-z0-9/]{30,}",
        r"hf_[A-Za-z0-9]{30,}",
        r"npm_[A-Za-z0-9]{30,}",
        r"pypi-AgE[\w-]{30,}",
        r"A(?:[KSB]IA|3T[A-Z0-9]|CCA(?![ACGTUN]{16}))[A-Z0-9]{16}\b",  # but not a stretch of DNA
        r"ABSK[A-Za-z0-9+/]{100,}",
        r"bedrock-api-key-[A-Za-z0-9+/]{28,}",
        r"AIza[\w-]{35}",
        r"ya29\.[\w-]{20,}(?:\.[\w-]{20,})*",
        r"GOCSPX-[\w-]{24,}",
        r"gsk_[A-Za-z0-9]{40,}",
        r"xai-[A-Za-z0-9]{40,}",
        r"pplx-[A-Za-z0-9]{40,}",
        r"lsv2_(?:pt|sk)_\w{32,}",
        r"SG\.[\w-]{22}\.[\w-]{43}",
        r"SK(?<![A-Za-z0-9]SK)[0-9a-f]{32}\b",
        r"sq0(?:csp|atp)-[\w-]{22,}",
        r"AKCp[A-Za-z0-9]{69}\b",
        r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
        r"AA(?<=\d{8}:AA)[\w-]{33}",  # Telegram's, after the bot's number
        *(rf"{first}{_REST_OF_DISCORDS}" for first in "MNO"),
        # A JWT. Its signature may have been cut off, or be absent.
        r"eyJ(?:(?<![\w-]eyJ)|(?<=%[0-9A-F]{2}eyJ))[\w-]{8,}+\.eyJ[\w-]{8,}(?:\.[\w-]+)?",
    )
)
_MAILCHIMP_DIGITS = 32
_END_OF_MAILCHIMPS = rf"-us(?<=\b[0-9a-f]{{{_MAILCHIMP_DIGITS}}}-us)\d\d?\b"
_BEARER = r"(?i:bearer)(?:[ \t]{1,4}|%)\Z"
_LONGEST_BEARER = 10
_BEARER_TOKEN = r"(?=[\w.~+/-]*\d)[\w.~+/-]{16,}=*"

_URL_PASSWORD = (
    r"://[^\s:/@\[]{0,256}:(?!\[masked:[0-9a-f]{8}\]@)"
    r"(?:([^\s/\"<>]+)@(?!sha256:)|([^\s/\"<>@]{64,})\Z)"  # the end of a text that was cut
)

_KEY_MARK = (
    r"----[ -](?:(?P<begin>BEGIN)|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?[ -]----"
    r"|(?P<putty>Private-Lines: \d+)"
)
_PLAIN_BODY = r"[\w\s+/=:,]*"
_LINE_OF_A_KEY = r"[A-Za-z0-9+/=]{24,}"
_REST_OF_AN_ESCAPE = r"(?<=\\)(?:u[0-9a-f]{4}|[bfnrt/])"
_LONGEST_GAP = 300
"""Between the lines of a private key: headers, line numbers, a file's name, a diff's marks."""
_LONGEST_KEY = 8000


def keys_in(text: str) -> list[Span]:
    """Return the spans that are shaped like keys. They are in no order, and may overlap."""
    spans: list[Span] = []
    for run in _RUN.finditer(text.encode("ascii", "replace").translate(_IN_A_RUN)):
        start, end = run.span()
        if compiled(_PREFIXED).search(text, start, end):
            spans += (key.span() for key in compiled(_PREFIXED).finditer(text, start, end))
        elif compiled(_BEARER).search(text, max(start - _LONGEST_BEARER, 0), start):
            spans += [key.span()] if (key := compiled(_BEARER_TOKEN).match(text, start)) else []
    if "-us" in text:
        ends = compiled(_END_OF_MAILCHIMPS).finditer(text)
        spans += ((end.start() - _MAILCHIMP_DIGITS, end.end()) for end in ends)
    if "://" in text:
        spans += (url.span(url.lastindex or 0) for url in compiled(_URL_PASSWORD).finditer(text))
    if "PRIVATE KEY" in text or "Private-Lines" in text:
        spans += _private_keys(text)
    return spans


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern on first use, to keep start-up short."""
    return re.compile(pattern, re.ASCII)


def _private_keys(text: str) -> Iterator[Span]:
    """Yield the spans of private keys, even with decorated lines, or with only one end printed."""
    done = 0
    while mark := compiled(_KEY_MARK).search(text, done):
        if mark.lastgroup:
            span = mark.start(), _end_of_key(text, mark.end())
        else:
            span = _start_of_key(text, done, mark.start()), mark.end()
        if mark.lastgroup or span[0] < mark.start():
            yield span
        done = span[1]


def _end_of_key(text: str, body: int) -> int:
    plain = compiled(_PLAIN_BODY).match(text, body)
    end, step = plain.end() if plain else body, compiled(f"{_KEY_MARK}|{_LINE_OF_A_KEY}")
    has_lines = bool(compiled(_LINE_OF_A_KEY).search(text, body, end))
    while found := step.search(text, end, end + _LONGEST_GAP):
        if found.lastgroup:  # the next key
            break
        if found[0].startswith("-"):
            return found.end() if has_lines or found.start() == end else end
        line = compiled(_LINE_OF_A_KEY).match(text, found.start())
        end, has_lines = (line or found).end(), True
    return end


def _start_of_key(text: str, earliest: int, start: int) -> int:
    lines = compiled(_LINE_OF_A_KEY).finditer(text, max(earliest, start - _LONGEST_KEY), start)
    for line in reversed(list(lines)):
        if start - line.end() > _LONGEST_GAP:
            break
        escape = compiled(_REST_OF_AN_ESCAPE).match(text, line.start())
        start = escape.end() if escape else line.start()
    return start

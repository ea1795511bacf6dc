"""Finds personal data by pattern, and replaces it with look-alikes. Names are not detected."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple
from urllib.parse import unquote

from agentloop.redaction.cipher import HEX, Cipher
from agentloop.redaction.phones import DIGIT_RUN, IS_FIRST, LABEL, PAD, phone_numbers
from agentloop.trace.escapes import Decoded, escaped_for_json
from agentloop.trace.memo import Memo

is_phone_key = Memo(lambda key: bool(re.search(f"{LABEL}$", key[-24:]))).__getitem__
"""Return whether a field's name says that it holds a phone number."""

_HOST = r"[^\W_][\w-]{0,62}"
_AT = re.compile(
    rf"(?:@|%40)(?:{_HOST}\.){{0,7}}{_HOST}(?=\.[^\W\d_]{{2}})"
    rf"|@{_HOST}(?=: ?[~/]| \S{{1,80}}(?:\][$#]| %))"  # a shell's prompt, or the target of `scp`
)
_LOCAL_PART = re.compile(r"\w(?:[\w.%+-]|'(?=\w))*\Z")
_NAME_CHAR = r"(?:[\w.'-]|\\u[0-9a-f]{4})"
_NAME = rf"((?![.'-]){_NAME_CHAR}+(?:(?: [A-Z]{_NAME_CHAR}*+){{1,2}}(?=[\\/]))?)"
# Each begins with a plain character, or `re` would try them all at every place.
_ACCOUNT = re.compile(
    rf"/(?:(?:home|Users)\\?/|mnt/[a-z]/users/|pytest-of-){_NAME}"
    rf"|\\(?i:users|home)(?>(?:\\\\)+|\\){_NAME}"
    rf"|:/users/{_NAME}"
    rf"|%(?:2F(?:home|Users)%2F|5C(?i:users)%5C){_NAME}"
    r"|-(?<!\w-)(?:home|Users)-(\w+)"  # a path made into a folder's name
    r"|~(?<![^\s\"'=]~)([a-z][\w.-]*)/"
)
_IPV4 = re.compile(r"\d(?<![A-Za-z\d.]\d)\d{0,2}(?:\.\d{1,3}){3}(?!\.?\d)", re.ASCII)
_HAS_IPV4 = re.compile(r"\.[0-9]{1,3}+\.[0-9]{1,3}+\.[0-9]").search
_HAS_IPV6 = re.compile(r":(?::|(?:[0-9a-fA-F]{1,4}+:){6})").search
"""These two are many times as fast as the whole patterns, since they begin with punctuation."""
_IPV6 = re.compile(r"(?<![\w.])(?:[0-9a-fA-F]{0,4}:){2,7}(?:[0-9a-fA-F]{1,4}(?!\w)|(?<=::)(?=/\d))")
_CARD = re.compile(
    rf"(?=([2-6]{IS_FIRST}\d{{3}}"
    r"(?:\d{9,15}|([ -])\d{4,6}\2\d{4,5}(?:(?<!\d{5})\2\d{4})?)(?!\d)))",
    re.ASCII,
)
"""Its matches may overlap, since another number may stand just before a card's."""
_URL_ESCAPE = r"%(?:[02][0-9A-Fa-f]|[35][A-Fa-f])"
"""The URL escapes for punctuation. Their digits are not part of a number."""
_DIGIT = re.compile(rf"{_URL_ESCAPE}|([0-9])")


class Found(NamedTuple):
    start: int
    end: int
    stand_in: Callable[[str], str]


class PersonalData:
    """Replaces addresses, account names, card and phone numbers, and the user's own patterns."""

    def __init__(self, cipher: Cipher, patterns: Iterable[str] = ()) -> None:
        self._cipher = cipher
        self._patterns = [re.compile(pattern) for pattern in patterns]

    def text(self, text: str, rest: Callable[[str], str] = str, *, is_phone: bool = False) -> str:
        """Replace the personal data in `text`, and pass the text between matches through `rest`."""
        decoded = Decoded(text)
        # Search the raw text too, since the `\n` of `\Users\nina` is not a line break.
        found = self._find_names(text)
        seen = self._find_emails(decoded.text) + self._find_numbers(decoded.text, is_phone)
        if decoded.text != text:
            seen += self._find_names(decoded.text)
        if not (found or seen):
            return rest(text)
        found += (Found(*decoded.span(one.start, one.end), one.stand_in) for one in seen)
        parts: list[str] = []
        done = 0
        for start, end, stand_in in self._merge_overlaps(found):
            parts += rest(text[done:start]), _replace_escaped(text[start:end], stand_in)
            done = end
        return "".join(parts) + rest(text[done:])

    def _merge_overlaps(self, found: list[Found]) -> list[Found]:
        """Merge overlapping matches, so that no part of either is left unredacted."""
        merged: list[Found] = []
        for one in sorted(found, key=lambda one: (one.start, -one.end)):
            if not merged or one.start >= merged[-1].end:
                merged.append(one)
            elif one.end > merged[-1].end:
                merged[-1] = Found(merged[-1].start, one.end, self._cipher.scramble)
        return merged

    def _find_names(self, text: str) -> list[Found]:
        """Find what the user's patterns match, and the account names in paths."""
        found = []
        for pattern in self._patterns:
            spans = (match.span() for match in pattern.finditer(text) if match[0])
            found += [Found(*span, self._cipher.scramble) for span in spans]
        for match in _ACCOUNT.finditer(text):
            found.append(Found(*match.span(match.lastindex or 0), self._cipher.scramble))
        return found

    def _find_emails(self, text: str) -> list[Found]:
        """Find email addresses (less the top-level domain) and `user@host`, from the rare `@`."""
        found = []
        for at in _AT.finditer(text) if "@" in text or "%40" in text else ():
            if local := _LOCAL_PART.search(text, max(at.start() - 64, 0), at.start()):
                found.append(Found(local.start(), at.end(), self._cipher.scramble))
        return found

    def _find_numbers(self, text: str, is_phone: bool) -> list[Found]:
        """Find IP addresses, card numbers and phone numbers."""
        if "%" in text:  # the padding keeps every offset the same
            text = re.sub(_URL_ESCAPE, lambda escape: unquote(escape[0]).rjust(3, PAD), text)
        found = self._find_ip_addresses(text)
        for run in DIGIT_RUN.finditer(text):
            for match in _CARD.finditer(text, *run.span()):
                if _luhn_digit((digits := _digits(match[1]))[:-1]) == digits[-1]:
                    found.append(Found(*match.span(1), self._replace_card))
            for start, end in phone_numbers(run, is_phone=is_phone):
                opens_with_escape = text[start] in "+(" and text.endswith(2 * PAD, 0, start)
                found.append(Found(start - 2 * opens_with_escape, end, self._replace_phone))
        return found

    def _find_ip_addresses(self, text: str) -> list[Found]:
        found = []
        for match in _IPV4.finditer(text) if _HAS_IPV4(text) else ():
            with suppress(ValueError):
                if not _is_generic_address(IPv4Address(match[0])):
                    found.append(Found(*match.span(), self._replace_ipv4))
        for match in _IPV6.finditer(text) if _HAS_IPV6(text) else ():
            with suppress(ValueError):
                # A slice such as `a[1::2]` is a valid address too, in a range that is not in use.
                if not IPv6Address(match[0]).is_reserved:
                    found.append(Found(*match.span(), self._cipher.scramble))
        return found

    def _replace_ipv4(self, address: str) -> str:
        changed = IPv4Address(address)
        while True:
            changed = IPv4Address(int(self._cipher.permute(changed.packed.hex(), [HEX] * 8), 16))
            if not _is_generic_address(changed):
                return str(changed)

    def _replace_card(self, number: str) -> str:
        digits = _digits(number)
        changed = digits[0] + self._cipher.scramble(digits[1:-1])
        return _with_digits(number, changed + _luhn_digit(changed))

    def _replace_phone(self, number: str) -> str:
        """Replace a phone number, keyed on its last seven digits, to match it across prefixes."""
        digits = _digits(number)
        prefix, line = digits[:-7], digits[-7:]
        first, area = prefix[:1], prefix[1:]
        # A first digit that changed could make a number in JSON begin with 0.
        if first > "1":
            first = self._cipher.permute(first, ["23456789"])
        changed = self._cipher.scramble(line, lambda other: (other[0] == "0") != (line[0] == "0"))
        area = "".join(
            str((int(digit) + self._cipher.below(10, f"area {line} {len(area) - place}")) % 10)
            for place, digit in enumerate(area)
        )
        return _with_digits(number, first + area + changed)


def _replace_escaped(raw: str, stand_in: Callable[[str], str]) -> str:
    """Apply `stand_in` to the unescaped text, and escape the result, so that JSON stays valid."""
    plain = Decoded(raw).text
    if plain == raw:
        return stand_in(raw)
    return escaped_for_json(r'[^ -~]|["\\]', stand_in(plain))


def _is_generic_address(address: IPv4Address) -> bool:
    """Whether it is like `127.0.0.1`, `0.0.0.0` or a netmask, which are kept as useful."""
    return address.packed[0] in (0, 127, 255)


def _digits(text: str) -> str:
    return "".join(_DIGIT.findall(text))


def _with_digits(text: str, digits: str) -> str:
    supply = iter(digits)
    return _DIGIT.sub(lambda found: next(supply) if found[1] else found[0], text)


def _luhn_digit(digits: str) -> str:
    doubled = (int(digit) * (2 - place % 2) for place, digit in enumerate(reversed(digits)))
    return str(-sum(sum(divmod(each, 10)) for each in doubled) % 10)

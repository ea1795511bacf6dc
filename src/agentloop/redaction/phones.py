"""Finds phone numbers with `phonenumbers`.

Its matcher is slow, takes one country at a time, and misses a number that touches a letter or
another number. So it is given only the runs of digits in a text, whole and in parts.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

import phonenumbers
from phonenumbers import Leniency, PhoneNumberMatcher

LABEL = r"(?i:phone|mobile|\btel|\bfax|\bcell|whatsapp|msisdn)[\w ]{0,10}"
PAD = "\0"
"""Pads a decoded URL escape to its original length, so that offsets do not move."""

IS_FIRST = r"(?<![A-Za-z\d].)(?<!(?<![A-Za-z])\..)"
"""Checks that the character just matched starts a number. A dot before it must end a word."""

DIGIT_RUN = re.compile(
    rf"[+(0-9]{IS_FIRST}"
    r"(?=[^A-Za-z,\n]{6})"  # the look ahead only makes it fail sooner
    r"(?:(?:\0{0,2}[ ()./+\xa0\u202f\u2010-\u2015-]){0,3}+\d){6,}+",
    re.ASCII,
)
"""Digits with the separators that a phone or card number may have."""
_REST_OF_A_HASH = re.compile(r"[a-f][0-9a-f]{3}")
_WORD = re.compile(r"(?:\+ ?)?\(?\d+(?:[.\u2010-\u2015-]\d+)*(?:\)\d*)?", re.ASCII)
_LABELLED = re.compile(rf"{LABEL}\W{{0,8}}\Z")
_DECIMAL = re.compile(r"\d+\.\d+").fullmatch
_MOST_WORDS = 7
_NORTH_AMERICAN = (3, 3, 4)


def phone_numbers(run: re.Match[str], *, is_phone: bool) -> list[tuple[int, int]]:
    """Return the phone numbers' spans in a `DIGIT_RUN`. `is_phone` says that a field labels it."""
    text, start, digits = run.string, run.start(), run[0]
    if _REST_OF_A_HASH.match(text, run.end()):  # then the last word is the start of a hash
        digits = digits.replace("/", " ").rpartition(" ")[0].rstrip(PAD + " ")
    is_labelled = is_phone or _LABELLED.search(text, max(start - 24, 0), start)
    if is_labelled and 7 <= sum(map(str.isdigit, digits)) <= 15:
        return [(start, start + len(digits))]
    return [(start + first, start + end) for first, end in _numbers_in(digits)]


def _numbers_in(run: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of phone numbers in a run of digit groups, taking the longest matches."""
    words, done = [word.span() for word in _WORD.finditer(run)], 0
    for place, (start, _) in enumerate(words):
        for _, end in reversed(words[place : place + _MOST_WORDS]) if start >= done else ():
            if _is_phone_number(run[start:end].replace(PAD, ""), is_whole=end - start == len(run)):
                yield start, (done := end)
                break


@lru_cache(maxsize=10_000)
def _is_phone_number(written: str, *, is_whole: bool) -> bool:
    grouping = _grouping(written)
    if not 8 <= (size := sum(grouping[1:])) <= 17 or any(map(_DECIMAL, written.split())):
        return False
    written = re.sub(r"(?<=[\d)])\+(?=[\d(])", " ", written)  # a space, in a URL's query
    if written[0] == "+":
        return _matches(written, "US", Leniency.POSSIBLE)
    if size < 9:
        return False
    if grouping[-3:] == _NORTH_AMERICAN and (size == 10 or (size == 11 and written[0] == "1")):
        return _matches(written, "US", Leniency.POSSIBLE)  # also with a new or made-up area code
    stands_out = max(grouping) > 3 and (written[0] in "0(" or written.isdigit())
    if not (is_whole or stands_out):  # or any table of figures would be full of them
        return False
    # Between them, these two read the usual prefixes: 0, 00, 1 and 011.
    regions = {"US", "GB"} | _regions_by_grouping().get(grouping, set())
    return any(_matches(written, region, Leniency.STRICT_GROUPING) for region in regions) or (
        size > 10 and _matches(f"+{written}", "US", Leniency.STRICT_GROUPING)
    )


def _matches(written: str, region: str, leniency: int) -> bool:
    matcher = PhoneNumberMatcher(written, region, leniency, max_tries=1)
    return any(match.raw_string == written for match in matcher)


def _grouping(written: str) -> tuple[int, ...]:
    """Return whether it starts with 0, and then the size of each group of digits."""
    return (written.lstrip("(")[0] == "0", *map(len, re.findall(r"\d+", written)))


@cache
def _regions_by_grouping() -> dict[tuple[int, ...], set[str]]:
    """Map each digit grouping to the countries that use it. Trying every country would be slow."""
    regions: dict[tuple[int, ...], set[str]] = {}
    kinds = phonenumbers.PhoneNumberType
    for region in phonenumbers.SUPPORTED_REGIONS:
        for kind in (kinds.FIXED_LINE, kinds.MOBILE):
            if example := phonenumbers.example_number_for_type(region, kind):
                written = phonenumbers.format_number(
                    example, phonenumbers.PhoneNumberFormat.NATIONAL
                )
                regions.setdefault(_grouping(written), set()).add(region)
    return regions

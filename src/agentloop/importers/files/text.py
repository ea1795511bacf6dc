"""Converting bytes to UTF-8, and stripping colours and log prefixes, such as CI timestamps."""

import io
import json
import re
from codecs import BOM_UTF8, iterdecode

from agentloop.importers.files.compression import chunks_of, from_chunks
from agentloop.trace.reader import lines_of

_SAMPLE_LINES = 50
# JSON allows no escape character, so colours can be taken out without touching a value.
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_PREFIX = re.compile(
    rb"""(?mx) ^ (?: [\w.-]++ \ + \| \  (?= \s* [\[\]{}"] | \d{4}- )  # Docker Compose's service
        | (?: [^\t\n{]++ \t [^\t\n]+ \t (?:\xef\xbb\xbf)? )?  # `gh run view`'s job and step
          \[? (?: \d{4}-\d\d-\d\d[T ] | [A-Z][a-z]{2}\ \d\d\  )? \d\d:\d\d:\d\d (?:[.,]\d+)?
          (?: Z | [+-]\d\d:?\d\d )? \]? :?
          (?: \ \d\d[OE][ +] | [ \t] | (?=\r?$) )  # GitLab's stream
    )+"""
)


def as_utf8(file: io.BufferedReader) -> io.BufferedReader:
    """Return the file as UTF-8 without a BOM. Only JSON's encodings (UTF-8/16/32) are detected."""
    encoding = json.detect_encoding(file.peek())
    if encoding == "utf-8-sig":
        file.read(len(BOM_UTF8))
    if encoding.startswith("utf-8"):
        return file
    return from_chunks(map(str.encode, iterdecode(chunks_of(file), encoding, "replace")))


def has_log_prefixes(head: bytes) -> bool:
    """Return whether at least half the lines start with a timestamp or another log prefix."""
    lines = _COLOUR.sub(b"", head.rstrip()).split(b"\n")
    sample = lines[:: len(lines) // _SAMPLE_LINES | 1]  # an odd step, for lines that alternate
    return 2 * len(list(filter(_PREFIX.match, sample))) >= len(sample)


def strip_log_prefixes(file: io.BufferedReader, *, has_prefixes: bool) -> io.BufferedReader:
    """Return the file without its lines' prefixes and colours. A clean one is left alone."""
    head = file.peek()
    if b"\0" in head or not (has_prefixes or _COLOUR.search(head)):
        return file
    return from_chunks(map(strip_log_prefix, lines_of(file)))


def strip_log_prefix(line: bytes) -> bytes:
    line = _COLOUR.sub(b"", line)
    return line[prefix.end() :] if (prefix := _PREFIX.match(line)) else line

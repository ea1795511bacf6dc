"""Describing a file that matches no format, and deciding whether it may still be a log."""

import re
from typing import NamedTuple

from agentloop.importers.files.turn_heuristics import (
    PRINTED_OBJECT,
    SAVE_AS_JSON,
    USE_KNOWN_FORMAT,
    text_holds_turns,
)
from agentloop.trace.text import one_line


class UnknownFile(NamedTuple):
    found: str
    """What the file is, in words."""
    advice: str = ""
    """How to make it readable. Only a file that may be a log has this, and it is never skipped."""


EMPTY_FILE = UnknownFile("an empty file")
_NAMED_AS_A_LOG = re.compile(r"(^|[/!])(?!\._)[^/!]*\.(jsonl|ndjson|har|traj|eval)(\.\w{2,4})?$")
_ARCHIVE_MAGIC = re.compile(
    rb"(?s)7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar"
)
_PICKLE_OR_DATABASE = re.compile(rb"\x80[\x02-\x05]|SQLite format 3|PAR1")
_BEFORE_JSON = re.compile(rb'\s*```|(\s*(//|/\*|#).*\n)\s*[\[{]\s*[{"]')
_TABLE_HEADER = re.compile(rb'[\w."]+([,;\t][\w." ]+)+\r?\n')
# Source code has the same values, but indented, assigned, or followed by a comma.
_LINE_OF_DATA = re.compile(rb"""(?m)^(?![\s<#/*>]|E |[^\n{]* = )[^\n{(]{0,200}\{['"].*[\]}]\r?$""")
_INDENTED_JSON = re.compile(rb'(?m)^[\[{]\r?\n(?:[ \t]+["\[\]{}].*\n)+')
_TRANSCRIPTS = (
    (rb"Action(?: \d+)?: ", rb"Observation(?: \d+)?:"),
    (rb"(?i:user|human):", rb"(?i:assistant|ai):(?s:.*?^(?i:assistant|ai):){2}|\[Tool call\]"),
    (rb"TO LLM \d", rb"LLM RESPONSE \d"),
    (rb"[- ]*role: ['\"]?assistant", rb"[- ]*tool_call_id: "),
    (rb"\"?user\"?[,;\t]", rb"\"?assistant\"?[,;\t]"),
)
"""For each plain-text transcript style, the patterns that start two of its kinds of line."""
_PLACEHOLDER = re.compile(rb"(?m)^[\w ]*:? ?\{\{? ?\w+ ?\}")
_OPENS_A_TRANSCRIPT = re.compile(rb"\s*# aider chat started at|[^`\"]*> Entering new \w+ chain")
_CODE = re.compile(rb'```|"""|(?m:^(?:import|from|const|export) )')


def describe_file(head: bytes, *, is_output: bool) -> UnknownFile:
    """Describe a file by its first bytes. With `is_output`, no text counts as a mere example."""
    if _ARCHIVE_MAGIC.match(head):
        return UnknownFile("an archive or a compression that is not read", "unpack it first")
    if _PICKLE_OR_DATABASE.match(head) and b"assistant" in head:
        return UnknownFile("a pickle or a database, which is never loaded", SAVE_AS_JSON)
    if b"\0" in head or "\ufffd".encode() in head[:12] or _PICKLE_OR_DATABASE.match(head):
        return UnknownFile("binary data")
    text = head.decode(errors="replace").lstrip()
    is_printed = text.startswith(("[{'", "{'")) or PRINTED_OBJECT.match(text.removeprefix('["'))
    data = b"" if b"```" in head[: head.find(b"{")] else _data_in(head)
    is_among_text = text_holds_turns(data, 3) and (is_output or 2 * len(data) > len(head))
    if (is_printed and text_holds_turns(head)) or (is_among_text and b"{'" in data[:300]):
        return UnknownFile("what Python prints of its objects, which is not JSON", SAVE_AS_JSON)
    if has_text_before_json(head) and head.count(b"```") <= 2 and text_holds_turns(head, 2):
        return UnknownFile("JSON after a comment or a line of backticks", "remove those lines")
    if is_among_text:
        return UnknownFile(
            "messages among other text", "write them to a file of their own, as JSON"
        )
    if _is_transcript(head):
        return UnknownFile("a conversation as text, YAML or a table", USE_KNOWN_FORMAT)
    opening = one_line(text, 40)
    return UnknownFile(f"text that starts with {opening!r}") if opening else EMPTY_FILE


def flag_if_named_as_log(unknown: UnknownFile, name: str) -> UnknownFile:
    """Add advice if the file is named like a log: it may be an empty or overwritten one."""
    if unknown.advice or not _NAMED_AS_A_LOG.search(name):
        return unknown
    return unknown._replace(advice="check the step that writes it, or remove the file")


def has_text_before_json(head: bytes) -> bool:
    return _BEFORE_JSON.match(head) is not None


def _data_in(head: bytes) -> bytes:
    return b"\n".join(_INDENTED_JSON.findall(head) or _LINE_OF_DATA.findall(head))


def _is_transcript(head: bytes) -> bool:
    """Return whether text is a transcript. Turns after code or with placeholders are examples."""
    if _OPENS_A_TRANSCRIPT.match(head) or (_TABLE_HEADER.match(head) and text_holds_turns(head, 2)):
        return True
    for starts in _TRANSCRIPTS:
        one, other = (re.search(rb"(?m)^" + start, head) for start in starts)
        if one and other and not (_CODE.search(head, 0, one.start()) or _PLACEHOLDER.search(head)):
            return True
    return False

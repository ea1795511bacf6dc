"""Keeping text from a trace from being obeyed by a CI runner that reads a job's output."""

import io
import re
from typing import TextIO

# Each pattern opens with literal text, which `re` finds far faster than `^` or a choice.
# GitHub Actions and its copies obey a line that opens with two colons, however it is indented.
_AT_LINE_START = re.compile(r"(\n[^\S\n]*+)::")
# These are obeyed anywhere in a line: GitHub's older `##[`, Azure's `##vso[`, TeamCity's
# `##teamcity[`, and the `[[ATTACHMENT|` by which Jenkins and GitLab publish a file.
_AFTER_HASHES = re.compile(r"##(?=(?i:vso|teamcity)?\[)")
_ATTACHMENT = re.compile(r"(\[\[(?i:ATTACHMENT))\|")


def inert(text: str) -> str:
    """Break each runner's command with a visible escape. A line of JSON keeps its value."""
    if "::" in text:
        text = _AT_LINE_START.sub(r"\1\\::", f"\n{text}")[1:]
    if "##" in text:
        text = _AFTER_HASHES.sub(r"#\\u0023", text)
    if "[[" in text:
        text = _ATTACHMENT.sub(r"\1\\u007c", text)
    return text


class InertStream(io.TextIOWrapper):
    """A standard stream through which nothing printed is a command, whoever prints it.

    Bytes written to its `buffer` pass as they are, so a report makes its own text `inert`.
    """

    @classmethod
    def over(cls, stream: TextIO, errors: str) -> "InertStream":
        return cls(
            stream.buffer,
            stream.encoding,
            errors,
            line_buffering=bool(stream.line_buffering),
            write_through=getattr(stream, "write_through", False),
        )

    def write(self, text: str, /) -> int:
        super().write(inert(text))
        return len(text)

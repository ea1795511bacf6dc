"""Finds the passwords that a command takes under a short option, as in `curl -u` or `mysql -p`."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat

from agentloop.trace.key_shapes import Span, compiled
from agentloop.trace.labelled import in_cookies, is_literal, labelled_in

_OPTION = (
    r"-(?<![^\s\"]-)(?:(?:[fGiIkLsSv]{0,4}u|U|-(?:proxy-)?user|-auth)[ =]?|[pPawb] ?)(?=[^\s-])"
)
_WORD = r"""'([^'\n]{1,512})'|"([^"\n]{1,512})"|((?:[^\s"'`;&|)]|'(?=\w)){1,512})"""
_USER = r"(?!\d+:\d+\Z)[\w.@\\${}+-]*:(?!//)"
"""What stands before the password in `name:password`, but not in `uid:gid` or a URL."""
_USER_GROUP_PROGRAMS = r"(?:docker|podman|nerdctl)(?!.* curl )"

_PROGRAMS = {
    "-p": r"mysql\w*|mariadb[\w-]*|mongo\w*|sshpass|7z\w?|(?:un)?rar",
    "-p ": r"sshpass(?= \Z)|mongo\w*|login|cqlsh|cypher-shell",
    "-P ": r"sqlcmd|bcp|(?:un)?zip|mosquitto_\w+|ipmitool",
    "-a ": r"(?:redis|valkey)-cli",
    "-w ": r"ldap\w+",
    "-b ": r"curl",
}
"""The programs for which each option takes a secret. Elsewhere `-p` is a port, or `mkdir -p`."""
_LONGEST_COMMAND = 400
_LINE_CONTINUATION = r"\\\n|\n +(?=-|\Z)"
_SPLITS_A_WORD = r"""(?<![:;])\s|["'`&|]"""


def in_commands(text: str) -> Iterator[Span]:
    """Yield the span of each password in the shell commands that a text holds."""
    for option in compiled(_OPTION).finditer(text):
        program = _PROGRAMS.get(option[0])
        if program and not _is_run_by(program, text, option.start()):
            continue
        if not (word := compiled(_WORD).match(text, option.end())):
            continue
        start, end = word.span(word.lastindex or 0)
        value = text[start:end]
        if option[0] == "-b ":
            yield from ((start + first, start + last) for first, last in in_cookies(value, 0))
        elif program and is_literal(value):
            yield start, end
        elif "u" in option[0].lower() and (user := compiled(_USER).match(value)):
            is_group = _is_run_by(_USER_GROUP_PROGRAMS, text, start)
            if is_literal(value[user.end() :]) and not is_group:
                yield start + user.end(), end


def in_arguments(words: Sequence[object]) -> Iterator[list[Span]]:
    """Yield the spans of secrets in each item of a list, if it is a command's arguments."""
    texts = [word for word in words if isinstance(word, str)]
    if len(texts) < len(words) or not any(word.startswith("-") for word in texts):
        yield from repeat([])
        return
    # A script is left out, since it is masked as any text is. Any other argument is one word.
    line = " ".join(
        "-" * len(word) if re.fullmatch("-[a-z]*c", before) else re.sub(_SPLITS_A_WORD, "_", word)
        for before, word in zip(["", *texts], texts, strict=False)
    )
    spans = sorted([*in_commands(line), *labelled_in(line)], reverse=True)
    start = 0
    for word in texts:
        own = []
        while spans and spans[-1][0] < start + len(word):
            first, last = spans.pop()
            own.append((first - start, last - start))
        yield own
        start += len(word) + 1


def _is_run_by(program: str, text: str, option: int) -> bool:
    """Return whether the command around offset `option` names the program."""
    before = text[max(option - _LONGEST_COMMAND, 0) : option]
    command = compiled(r"\n|[;|&] ").split(compiled(_LINE_CONTINUATION).sub(" ", before))[-1]
    return bool(compiled(rf"(?<![\w.-])(?:{program})(?:\.exe)? ").search(command))

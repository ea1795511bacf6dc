"""Finds the values that follow a secret's name, or a password's option such as `mysql -p`.

One pass finds the names that are followed by a value. Only those are looked at further, and no
search goes beyond a fixed distance from its name, so time grows no faster than the text.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentloop.trace.key_shapes import Span, compiled
from agentloop.trace.secret_names import (
    END_OF_A_STEM,
    LONGEST_NAME,
    STEMS,
    Certainty,
    certainty_of,
    looks_random,
    words_in,
)

_LONGEST_VALUE = 512
"""A longer value is judged by its start, and masked up to its first space or quote."""

_NAME_AND_SEPARATOR = (
    rf"(?:{END_OF_A_STEM})[\w-]{{0,40}}+(?:(?<=identified) by)?(?P<separator>"
    r"(?:[\"']?,?\s{1,40}|[\"'],)[\"']?value[\"']?[:=] ?"  # after `name: DB_PASSWORD`
    r"|: [\w.\[\] |]{1,30}? = (?=[\"'])"  # after a type
    r"|: [|>]-?\r?\n +"
    r"|(?:[\"'`]\]?|\*\*)?[ \t]{0,40}+(?::=|=>|={1,3}|:(?!:)(?:\*\*(?= ))?)[ \t]{0,40}+"
    r"|[\"'], ?(?=[\"'])|>| is:? |[ \t]{1,8}+)(?=\S)"
)
_NAME_BACKWARDS = r"[\w-]*"
_QUOTED = r"(?m)[bfru@]?(?P<quote>[\"'`])(?P<value>.*?)(?:(?P<closed>(?P=quote))(?!\w)|$)"
_IN_A_CONNECTION_STRING = (
    r"(?P<open>[{\"'])?(?P<value>(?(open)[^\n}]+?|[\w !@#$%^*-]+))"
    r"(?P<closed>(?(open)[}\"'](?!\w)|;))"
)
_BARE = r"(?:[^\s\"'`<;&]++|[;&](?![\s&\"']|$|[\w .-]{1,30}=)|(?<![,:])[\"'`<](?=\w))*+"
_STARTS_A_LINE = r"(?:\A|[\n\"→:+]|\d\t)\Z"
"""Also after a line's number, a file's name or a diff's mark."""
_ENDS_THE_LINE = r"(?m)[ \t]*(?:$|\r|#|</|[\"'])"

_PHRASE = r'(?m)[\w!@-]++(?: [\w!@-]++){1,11}+(?=\r?$|")'
_SETS_A_VARIABLE = r"(?m)^[A-Z_][A-Z\d_]*="

_IS_NO_VALUE = (
    r"(?i)[ -/:-@\[-`{-~\s]*|.|\d{1,3}|none|null|nil|undefined|true|false"
    r"|yes|no|on|off|required|optional"
    r"|include|omit|same-origin|str|string|bytes|int|bool|boolean|number|any|object|array|text"
    r"|\$[a-z_]+\d?|\$[{(].*|%\w+%|<.*>|your[ _-].*"
    r"|(?:%(?:\(\w+\))?[sr]\W?)+|[\w :/.=-]*\{[\w.\[\]() !:]*\}[^!#%^*]*|[#%]?\{[{ ].*"
    r"|(?:~|\.{1,2})/.*|(?:/[a-z][a-z_.-]*){2,}"
    r"|x{3,}|redacted|\[[a-z ]+\]|.*\[masked:.*|.*(?:\.\.\.|…|\*\*\*)"
)
"""A keyword, a type, a reference, a template, a path, or a secret that is hidden already."""
_IS_BETWEEN_STRINGS = r"\s.*|[,;)\]}]+(?:[\s,;:.)].*)?|[+.,].*[+.,] ?"
"""What follows the closing quote of `"Password:"`, and so is code."""
_IS_EXPRESSION = (
    r"[-*&!~]{0,2}(?:[A-Za-z_][\w.?:>-]*)?[(\[{]|[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w*)+\W*$"
)
_IS_SURELY_CODE = r"(?i)[(\[][bfr]?(?:[\"')]|$)|[,)]$|\b(?:env|self|args|settings|config)\b"
_IDENTIFIER = r"[A-Za-z_]+\d?"
_WORDS_OF_PROSE = frozenset(
    "a an and are argument as flag for if in instead is of option or the to was when with".split()
)

SCHEME = r"(?i:bearer|basic|token|digest|negotiate|ntlm|bot|api-?key) +"
_COOKIE = r"""["' ]?([\w.%-]+)=(?:"([^\s";]*)"(?=[;\s]|$)|([^\s;"'`]*));?"""
_COOKIE_IN_AN_OBJECT = r"""\{?\s*["']([\w.%-]+)["']: ?["']([^\s"']*)["'],?"""
_COOKIE_ATTRIBUTES = "domain expires max-age path priority samesite type version".split()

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


def labelled_in(text: str) -> list[Span]:
    """Return the span of each value that a secret's name, or a command's option, introduces."""
    if text.isidentifier():
        return []
    spans: list[Span] = []
    lower, done = text.encode("ascii", "replace").lower().decode(), 0
    while found := compiled(_NAME_AND_SEPARATOR).search(lower, done):
        (end, done), separator = found.span("separator"), found["separator"]
        backwards = text[max(end - LONGEST_NAME, 0) : end][::-1]
        skipped = len("by ") * backwards.lower().startswith("yb ")
        start = compiled(_NAME_BACKWARDS).match(backwards, skipped)
        name = backwards[: start.end() if start else 0][::-1]
        if certainty_of(name) and (name != "PASS" or separator == "="):  # not a test's result
            label = _Label(backwards[len(name) :][: len("ENV ")][::-1], name, separator)
            for span in _values_at(text, done, label):
                spans.append(span)
                done = span[1]
    return spans + _after_options(text)


def in_field(name: str, value: str) -> list[Span]:
    """Return the secret parts of a text that is wholly the value of `name`."""
    if not certainty_of(name):
        return []
    if cookies := "cookie" in name.lower() and _in_cookies(value, 0):
        return cookies
    name = "password" if name == "pass" else name  # only a word of prose where nothing is quoted
    scheme = compiled(SCHEME).match(value)
    start = scheme.end() if scheme else 0
    return [(start, len(value))] if _is_secret(name, value[start:]) else []


def is_command(items: Sequence[object]) -> bool:
    """Return whether a list may be a command's arguments: it is all text, and has an option."""
    words = [item for item in items if isinstance(item, str)]
    return len(words) == len(items) and any(word.startswith("-") for word in words)


def in_arguments(words: Sequence[str]) -> Iterator[list[Span]]:
    """Yield the spans of the secrets in each of a command's arguments."""
    # A script is left out, since it is masked as any text is. Any other argument is one word.
    line = " ".join(
        "-" * len(word) if re.fullmatch("-[a-z]*c", before) else re.sub(_SPLITS_A_WORD, "_", word)
        for before, word in zip(["", *words], words, strict=False)
    )
    spans, start = sorted(labelled_in(line), reverse=True), 0
    for word in words:
        own = []
        while spans and spans[-1][0] < start + len(word):
            first, last = spans.pop()
            # Without its scheme, a token gets the same placeholder here as in any text.
            scheme = compiled(SCHEME).match(word, first - start, last - start)
            own.append((scheme.end() if scheme else first - start, last - start))
        yield own
        start += len(word) + 1


def _is_literal(value: str) -> bool:
    """Return whether this is a real value, and not one such as `$PASSWORD` or `None`."""
    return not compiled(_IS_NO_VALUE).fullmatch(value[:_LONGEST_VALUE])


class _Label(NamedTuple):
    """A secret's name, with the few characters before it and what separates it from its value."""

    before: str
    name: str
    separator: str

    @property
    def is_option(self) -> bool:
        return self.name.startswith("-")

    @property
    def assigns(self) -> bool:
        """False in prose, and in a list."""
        return self.is_option or bool(compiled("[:=>]").search(self.separator))

    @property
    def is_outside_code(self) -> bool:
        """True for a variable of the environment, a URL's query and a connection string."""
        is_in_a_list = self.before.endswith(("?", "&", ";"))
        return self.separator == "=" and (self.name.isupper() or is_in_a_list)

    @property
    def is_property(self) -> bool:
        """True for a dotted name with no space around its `=`, as in a `.properties` file."""
        return self.separator == "=" and self.before.endswith(".")

    def may_precede(self, value: str) -> bool:
        """True if a name that assigns nothing, as in `the password is hunter2`, labels this."""
        is_sure = certainty_of(self.name) is Certainty.YES
        return is_sure and _is_password(value) and ":" not in value


def _values_at(text: str, start: int, label: _Label) -> list[Span]:
    # Outside code, `token` is as surely a setting as `TOKEN` is.
    name = words_in(label.name).upper() if label.is_outside_code else label.name
    if cookies := label.assigns and "cookie" in name.lower() and _in_cookies(text, start):
        return cookies
    quotes = _IN_A_CONNECTION_STRING if label.before.endswith(";") else _QUOTED
    limit = start + _LONGEST_VALUE
    if quoted := compiled(quotes).match(text, start, limit):
        start, value = quoted.start("value"), quoted["value"]
        if compiled(_IS_BETWEEN_STRINGS).fullmatch(value):
            return []
        if quoted["closed"]:
            is_sql = name.isupper() and label.separator.isspace()
            is_value = label.assigns or is_sql or label.may_precede(value)
            spans = in_field(name, value) if is_value else []
            return [(start + first, start + last) for first, last in spans]
    scheme = label.assigns and compiled(SCHEME).match(text, start)
    phrase = None if scheme else compiled(_PHRASE).match(text, start, limit)
    if phrase and _is_passphrase(phrase, label):
        return [phrase.span()]
    word = compiled(_BARE).match(text, scheme.end() if scheme else start, limit)
    if not word or word[0].startswith("<") or _is_code(word[0], label):
        return []
    value = word[0].rstrip(",)]}:").removesuffix(".")
    end = word.start() + len(value)
    if not (_is_secret(name, value) and _is_literal(word[0])):
        return []
    if _is_password(value) or (scheme and value not in _WORDS_OF_PROSE):
        is_secret = label.assigns or label.may_precede(value)
    else:
        ends_line = bool(compiled(_ENDS_THE_LINE).match(text, end))
        is_listed = end < word.end() and not (ends_line or label.is_outside_code)
        is_secret = not is_listed and _is_setting(label, value, ends_line)
    rest = is_secret and word.end() == limit and compiled(_BARE).match(text, limit)
    return [(word.start(), rest.end() if rest else end)] if is_secret else []


def _is_passphrase(phrase: re.Match[str], label: _Label) -> bool:
    """Tell unquoted words to the end of a line from a description, or a value and a command."""
    words, text = phrase[0].split(), phrase.string
    start = phrase.start() - len(label.name + label.separator)
    before = re.split('[\n"]', text[max(start - _LONGEST_VALUE, 0) : start])
    is_prose = phrase[0][0].isupper() or not _WORDS_OF_PROSE.isdisjoint(words)
    if (
        before[-1].strip()
        or "pass" not in label.name.lower()
        or not _is_secret(label.name, phrase[0])
    ):
        return False
    if label.separator == "=":  # only among other variables, as in an `.env` file
        neighbours = [*before[-2:-1], text[phrase.end() : phrase.end() + LONGEST_NAME].lstrip()]
        return any(map(compiled(_SETS_A_VARIABLE).match, neighbours))
    return label.separator == ": " and not is_prose and _is_literal(words[0])


def _is_code(word: str, label: _Label) -> bool:
    """True for a call, an index or an attribute. A password may hold dots and brackets too."""
    if not compiled(_IS_EXPRESSION).match(word):
        return False
    names_a_secret = compiled(STEMS).search(word.lower()) and not label.is_property
    may_be_password = label.is_outside_code or (compiled(r"\d").search(word) and not names_a_secret)
    return not may_be_password or bool(compiled(_IS_SURELY_CODE).search(word))


def _is_setting(label: _Label, word: str, ends_line: bool) -> bool:
    """Tell a setting's plain value from a variable, a type or prose, by the syntax around it."""
    before, _, separator = label
    if label.is_outside_code:
        return True
    if label.is_option and separator.strip() in ("", "="):
        return not (word.startswith("-") or word.isupper() or word in _WORDS_OF_PROSE)
    if separator == ">":
        return before.endswith("<") and ends_line
    if separator.isspace():
        return before == "ENV "  # in a Dockerfile
    is_name = bool(compiled(_IDENTIFIER).fullmatch(word))
    is_variable = is_name and ("_" in word or compiled(rf"\b(?:{STEMS})").search(words_in(word)))
    if separator == "=" and not is_variable:
        return True
    if "=" in separator:  # an INI file's lines are not indented
        starts_line = "]" not in separator and bool(compiled(_STARTS_A_LINE).search(before))
        return ends_line and (starts_line or not is_name)
    is_type = is_variable and not word.islower()
    return ends_line and ":" in separator and separator != ":" and not is_type


def _is_password(value: str) -> bool:
    """True if it looks random, and is not a numbered variable such as `token2` or `sha256`."""
    is_numbered = compiled(rf"(?:{STEMS}|sha|utf|u?int)[a-z_-]*\d{{1,3}}").fullmatch(value)
    return looks_random(value) and not is_numbered


def _is_secret(name: str, value: str) -> bool:
    certainty = certainty_of(name)
    if not (certainty and _is_literal(value)):
        return False
    if "pwd" in name.lower() and compiled(r"/|\w:\\").match(value):  # the working folder
        return False
    if certainty is Certainty.MAYBE:
        return looks_random(value)
    # A message such as "Wrong password", or a constant such as `API_KEY = "api_key"`.
    own, words = words_in(name).split(), words_in(value[: 4 * LONGEST_NAME]).split()
    is_about_it = own[-1] in words and (" " in value or value.isupper() or words == own)
    return not is_about_it or looks_random(value)


def _in_cookies(text: str, start: int) -> list[Span]:
    """Return the place of each value in `a=1; b=2`, or in `{"a": "1", "b": "2"}`."""
    spans, cookie = [], compiled(_COOKIE_IN_AN_OBJECT if text.startswith("{", start) else _COOKIE)
    while pair := cookie.match(text, start):
        value = 2 if pair[2] is not None else 3
        if pair[1].lower() not in _COOKIE_ATTRIBUTES and _is_literal(pair[value]):
            spans.append(pair.span(value))
        start = pair.end() if pair[0].endswith((";", ",")) else len(text)
    return spans


def _after_options(text: str) -> list[Span]:
    """Return the span of each password in the shell commands that a text holds."""
    spans: list[Span] = []
    for option in compiled(_OPTION).finditer(text):
        program = _PROGRAMS.get(option[0])
        if program and not _is_run_by(program, text, option.start()):
            continue
        if not (word := compiled(_WORD).match(text, option.end())):
            continue
        start, end = word.span(word.lastindex or 0)
        value = text[start:end]
        if option[0] == "-b ":
            spans += ((start + first, start + last) for first, last in _in_cookies(value, 0))
        elif program and _is_literal(value):
            spans.append((start, end))
        elif "u" in option[0].lower() and (user := compiled(_USER).match(value)):
            is_group = _is_run_by(_USER_GROUP_PROGRAMS, text, start)
            if _is_literal(value[user.end() :]) and not is_group:
                spans.append((start + user.end(), end))
    return spans


def _is_run_by(program: str, text: str, option: int) -> bool:
    """Return whether the command around offset `option` names the program."""
    before = text[max(option - _LONGEST_COMMAND, 0) : option]
    command = compiled(r"\n|[;|&] ").split(compiled(_LINE_CONTINUATION).sub(" ", before))[-1]
    return bool(compiled(rf"(?<![\w.-])(?:{program})(?:\.exe)? ").search(command))

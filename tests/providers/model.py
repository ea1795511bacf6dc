"""The scripted model, which knows no API, and what the APIs have in common."""

import hashlib
import json
import secrets
from dataclasses import dataclass
from typing import NamedTuple

THOUGHT = "The handbook should settle this, so I will go by what it says."


@dataclass
class View:
    """A conversation as the model sees it, including what the server holds."""

    turns: int  # how many times the assistant has spoken
    said: list  # the user's texts
    results: list  # the tools' results, as text
    tools: list  # the names on offer
    forced: bool
    forbidden: bool

    @property
    def prompt(self):
        return self.said[0] if self.said else ""


class Reply(NamedTuple):
    text: str
    calls: tuple = ()  # each a name and its arguments, as text


def calls(*pairs, text=""):
    """A step that calls tools, each given as a name and its arguments. A string is left as is."""
    return Reply(
        text,
        tuple(
            (name, given if isinstance(given, str) else json.dumps(given, separators=(",", ":")))
            for name, given in pairs
        ),
    )


class RefusedError(Exception):
    def __init__(self, message, param=None, code=None, status=400):
        self.message, self.param, self.code, self.status = message, param, code, status


class Model:
    def __init__(self, steps, reasoning):
        self.steps, self.reasoning = steps or ["Done."], reasoning

    def reply(self, view):
        step = self.steps[min(view.turns, len(self.steps) - 1)]
        step = step(view) if callable(step) else step
        if isinstance(step, int):
            raise RefusedError("The request could not be served.", status=step)
        return Reply(step) if isinstance(step, str) else step

    def usage(self, prompt, reply):
        """Tokens read, read from the cache, written, and spent on thought."""
        read, written = (len(json.dumps(each)) // 4 + 1 for each in (prompt, reply))
        return read, read // 128 * 64, written, 16 if self.reasoning else 0


def fragments(text):
    """Text in up to three pieces, which are cut with no regard for words."""
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def seal(prefix=b"", size=24):
    """Fresh bytes that end in their own digest, so that any server can tell they are intact."""
    body = prefix + secrets.token_bytes(size)
    return body + hashlib.sha256(body).digest()[:8]


def is_sealed(data):
    return hashlib.sha256(data[:-8]).digest()[:8] == data[-8:]

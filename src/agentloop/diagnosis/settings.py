"""Loads and validates the user's settings from `[tool.agentloop]` in `pyproject.toml`."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from agentloop.errors import AgentloopError
from agentloop.trace.fields import value_at


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    repeats: Annotated[int, msgspec.Meta(ge=2)] = 5
    """How many identical calls with the same result make a stall.

    It also scales the looser repeats, and the limits on failed requests and nested runs. It does
    not move the limits on polling or hung tools, or the three forced turns that make a runaway.
    """
    ignore: frozenset[str] = frozenset()
    """Each entry is `RULE:TOOL`, which accepts that tool's loops under that rule, or `RULE`.

    A rule alone accepts them for every tool, or drops the rule's findings. `--ignore` adds to it.
    """
    polling: dict[str, Annotated[int, msgspec.Meta(ge=2)]] = {}
    """By tool, how many unchanged checks are fine, as in `{ job_status = 200 }`."""
    finish_tools: tuple[str, ...] = ()
    """The tools whose calls are meant to end the run."""
    finish_arguments: tuple[str, ...] = ()
    """Patterns for the JSON arguments of a call that is meant to end the run, whatever its tool."""
    noise: tuple[str, ...] = ()
    """Patterns for parts of a result that change without meaning anything."""
    redact: tuple[str, ...] = ()
    """Patterns for further text that `--redact` replaces."""
    hosts: tuple[str, ...] = ()
    """Further model servers to record, each as `HOST` or `HOST:PORT`. `--host` adds to it."""


def load_settings(ignore: Iterable[str] = ()) -> Settings:
    """Load the settings in the nearest `pyproject.toml`, and add these entries to `ignore`."""
    here = Path.cwd()
    files = (folder / "pyproject.toml" for folder in (here, *here.parents))
    path = next(filter(Path.is_file, files), None)
    try:
        settings = _read_pyproject(path) if path else Settings()
        ignored = frozenset(map(_valid_entry, settings.ignore))
    except (AgentloopError, OSError, OverflowError, ValueError, re.error) as error:
        raise AgentloopError(f"{path}: cannot use [tool.agentloop]: {error}") from None
    return msgspec.structs.replace(settings, ignore=ignored.union(map(_valid_entry, ignore)))


def _valid_entry(entry: str) -> str:
    """Return an entry of `ignore`, or raise if it could never apply."""
    from agentloop.diagnosis.rules import rule_named

    name, colon, tool = entry.partition(":")
    if not rule_named(name).cause and colon:
        raise AgentloopError(f"{name} is not the cause of a loop, so it takes no tool.")
    if colon and (not tool or tool != tool.strip()):
        raise AgentloopError(f"write {entry!r} as RULE:TOOL, with the tool's name and no space.")
    return entry


def _read_pyproject(path: Path) -> Settings:
    text = path.read_text("utf-8-sig")
    if "agentloop" not in text:  # someone else's file, which need not even be valid
        return Settings()
    import tomllib

    table = value_at(tomllib.loads(text), "tool.agentloop")
    settings = msgspec.convert({} if table is None else table, Settings)
    for pattern in (*settings.noise, *settings.finish_arguments, *settings.redact):
        re.compile(pattern)
    return settings

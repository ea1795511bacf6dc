"""Caches reviews in the user's cache folder, so that an unchanged run is never paid for twice."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

import msgspec
from platformdirs import user_cache_path

from agentloop.review.answer import Reviewed
from agentloop.review.brief import Brief
from agentloop.trace.permissions import create_file


def folder() -> Path:
    return user_cache_path("agentloop") / "reviews"


def find(brief: Brief, question: str) -> Reviewed | None:
    """Return the cached review, if any. `question` identifies the model, server and prompt."""
    return _read(_path(brief, question))


def latest(brief: Brief) -> Reviewed | None:
    """Return the newest review of this run by any model."""
    paths = sorted((folder() / brief.digest).glob("*.json"), key=os.path.getmtime)
    return _read(paths[-1]) if paths else None


def keep(brief: Brief, question: str, reviewed: Reviewed) -> None:
    """Cache a review, or raise `OSError`. The file is private, since it quotes a log."""
    path = _path(brief, question)
    draft = path.with_name(uuid4().hex)
    with os.fdopen(create_file(draft), "wb") as file:
        file.write(msgspec.json.encode(reviewed))
    draft.replace(path)


def _path(brief: Brief, question: str) -> Path:
    return folder() / brief.digest / f"{sha256(question.encode()).hexdigest()[:32]}.json"


def _read(path: Path) -> Reviewed | None:
    with suppress(OSError, ValueError):  # a file that is missing or damaged is asked for again
        return msgspec.json.decode(path.read_bytes(), type=Reviewed)
    return None

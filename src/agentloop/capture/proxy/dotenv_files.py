"""Reads the `.env` files near a program, which it may or may not load."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values

_NAMES = (".env", ".env.*", "*.env")
_NEVER_LOADED = (".example", ".sample", ".template", ".dist")
_MAX_FILE_BYTES = 2**20

# A line that does not parse is the program's own business.
logging.getLogger("dotenv.main").setLevel(logging.ERROR)


def dotenv_settings(command: Sequence[str]) -> dict[str, list[str]]:
    """Return each variable's values from `.env` files in or above the cwd and the script."""
    settings = defaultdict(list)
    for file in _files_near(command):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES:
                text = StringIO(file.read_text("utf-8-sig", "replace"))
                for name, value in dotenv_values(stream=text).items():
                    if value:
                        settings[name].append(value)
    return dict(settings)


def _files_near(command: Sequence[str]) -> Iterator[Path]:
    words = (word.rpartition("=")[2] for word in command)  # as in --env-file=config/prod.env
    starts = [Path.cwd(), *(Path(word).absolute() for word in words if os.path.exists(word))]  # noqa: PTH110 - a prompt is too long for Path.exists
    for folder in {folder for start in starts for folder in (start, *start.parents)}:
        with suppress(OSError):
            files = {file for name in _NAMES for file in folder.glob(name)}
            yield from (file for file in files if file.suffix not in _NEVER_LOADED)

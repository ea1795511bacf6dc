"""Opening the output file of an export or a report. Every write error names the file."""

import io
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from agentloop.errors import AgentloopError
from agentloop.exporters.file_mode import allowed_mode
from agentloop.exporters.overwriting import is_report, may_be_log
from agentloop.importers.sources import Source
from agentloop.trace.permissions import create_file


@contextmanager
def new_file(path: Path | None, private_as: Collection[Path]) -> Iterator[BinaryIO]:
    """Create a file with permissions no wider than `private_as` have. Remove it on failure."""
    if path is None or _is_stream(path):
        with _open_stream(path) as stream:
            yield stream
    else:
        with _create_private(path, path, private_as) as file:
            yield file


class ReportFile:
    """A report's output. It replaces an existing file only once complete, and never a log."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._target = None if path is None or _is_stream(path) else Path(os.path.realpath(path))
        """The file behind any links. None for standard output, a device or a pipe."""
        self.was_empty = False
        self._refuse_log()

    def other_sources(self, sources: list[Source]) -> list[Source]:
        """Return the sources without the earlier report. Raise if the output is another source."""
        with _named_errors(self._path):
            if not (self._target and self._target.exists()):
                return sources
            others = [one for one in sources if not _is_same(one.path, self._target)]
            if len(others) < len(sources) and not is_report(self._target):
                raise AgentloopError(f"{self._path} is also to be read. Give -o another name.")
        return others

    def refuse_if_among(self, baseline: list[Source]) -> None:
        """Raise if the report would replace a file of the baseline, which would excuse any run."""
        if self._target and any(_is_same(source.path, self._target) for source in baseline):
            raise AgentloopError(f"{self._path} is part of the baseline. Give -o another name.")

    @contextmanager
    def open(self, private_as: Collection[Path]) -> Iterator[BinaryIO]:
        """Open the report for writing. An empty one leaves no file, and no stale report either."""
        if not (self._path and (target := self._target)):
            with _open_stream(self._path) as stream:
                yield stream
            return
        draft = target.with_name(f".agentloop-{os.urandom(6).hex()}.tmp")
        earlier = [target] if target.exists() else []
        with _create_private(draft, self._path, [*private_as, *earlier]) as file:
            yield file
        try:
            self._refuse_log()  # a recording may have taken the name in the meantime
            with _named_errors(self._path):
                self.was_empty = not draft.stat().st_size
                if self.was_empty:  # the next run would take it for an empty log
                    target.unlink(missing_ok=True)
                else:
                    draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def _refuse_log(self) -> None:
        with _named_errors(self._path):
            if self._target and self._target.exists() and may_be_log(self._target):
                raise AgentloopError(
                    f"{self._path} is a log, or may be one, and a report never replaces a log. "
                    "Give -o another name, or remove the file."
                )


def _is_same(path: Path | None, other: Path) -> bool:
    try:
        return path is not None and path.samefile(other)
    except OSError:
        return False


def _is_stream(path: Path) -> bool:
    """Return whether it is `-`, an open descriptor, a device or a pipe."""
    with _named_errors(path):
        return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _descriptor(path: Path) -> int | None:
    """Return the descriptor that a name such as `/dev/stdout` stands for.

    Opening the name instead would cut short a file that the shell is appending to.
    """
    if str(path) == "-":
        return 1
    for _ in range(8):  # links may form a circle
        if path.name.isdecimal() and _is_same(path.parent, Path("/dev/fd")):
            return int(path.name)
        if path.is_symlink():
            path = path.parent / path.readlink()
    return None


@contextmanager
def _open_stream(path: Path | None) -> Iterator[BinaryIO]:
    if path is None or (descriptor := _descriptor(path)) == 1:
        yield sys.stdout.buffer
        return
    with _named_errors(path):
        opened = os.open(path, os.O_WRONLY) if descriptor is None else os.dup(descriptor)
    with io.BufferedWriter(_NamedFile(opened, path)) as stream:
        yield stream


@contextmanager
def _create_private(path: Path, name: Path, private_as: Collection[Path]) -> Iterator[BinaryIO]:
    """Create a private file, and give it its mode once it is complete. Errors call it `name`."""
    with _named_errors(name):
        descriptor = create_file(path)
    try:
        with io.BufferedWriter(_NamedFile(descriptor, name)) as file:
            yield file
            with suppress(OSError):  # some file systems have no modes
                os.fchmod(descriptor, allowed_mode(path, os.fstat(descriptor).st_gid, private_as))
    except BaseException:
        path.unlink(missing_ok=True)
        raise


class _NamedFile(io.FileIO):
    def __init__(self, descriptor: int, name: Path) -> None:
        super().__init__(descriptor, "w")
        self.name = name

    def write(self, data: Any) -> int:
        with _named_errors(self.name):
            return super().write(data)

    def close(self) -> None:
        with _named_errors(self.name):  # a network file system may report a full disk only now
            super().close()


@contextmanager
def _named_errors(path: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except FileExistsError:
        raise AgentloopError(f"{path} exists, and a trace is never overwritten") from None
    except OSError as error:
        raise AgentloopError(
            f"cannot write {path}: {error.strerror or error}. Give -o another place."
        ) from None

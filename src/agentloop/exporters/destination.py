"""Writes the file that `-o` names: never over a log, and no more readable than its sources."""

import io
import os
import re
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from agentloop.errors import AgentloopError
from agentloop.importers.load import NotATrace, open_log
from agentloop.importers.sources import Source, find_sources
from agentloop.trace.permissions import PRIVATE, create_file

_HEAD_BYTES = 4096
_REPORT_OPENINGS = (
    r'\{"source":".*?","run":\d+,"name":',  # JSON
    r"# A run of an agent: |No run needs a brief",
    r'<\?xml .*\n<testsuites name="agentloop"',  # JUnit
    r"\s*<!doctype html>(?s:.*) · agentloop</title>",
    r"(?:## )?[✗?!…✓] (?:.*\b(?:runaways? in [\d,]+ runs?|No run could be read)\b"  # many runs
    r"|.*\n(?:  .*\n)+?  .*The (?:run|log) .*after [\d,]+ turns? and )",  # one run, as text
    r"::(?:error|warning|notice) .*title=|(?:Skipped, .*\n)?No runaway in ",  # GitHub
)
_LOG_SUFFIXES = {".jsonl", ".ndjson", ".json", ".har", ".traj", ".eval", ".yaml", ".yml", ".pb"}
_LOG_SUFFIXES |= {".gz", ".tgz", ".zst", ".xz", ".bz2", ".zip", ".tar"}
_JSON_OR_BINARY = re.compile(r'\A\W*[\[{]|^\{"|[\0\ufffd]', re.MULTILINE)


def new_file(path: Path | None, private_as: Collection[Path]) -> AbstractContextManager[BinaryIO]:
    """Create a file with permissions no wider than `private_as` have. Remove it on failure."""
    if path is None or _is_stream(path):
        return _open_stream(path)
    return _create_private(path, path, private_as)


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
            if len(others) < len(sources) and not _is_report(self._target):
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
            if self._target and self._target.exists() and _may_be_log(self._target):
                raise AgentloopError(
                    f"{self._path} is a log, or may be one, and a report never replaces a log. "
                    "Give -o another name, or remove the file."
                )


def source_files(sources: Iterable[Source]) -> set[Path]:
    """Return the files on disk that hold the sources. For an archive member, it is the archive."""
    files: set[Path] = set()
    for source in sources:
        name = "/dev/stdin" if source.name == "-" or source.name.startswith("-!") else source.name
        archives = [name[:place] for place, letter in enumerate(name) if letter == "!"]
        path = source.path or Path(next(filter(os.path.isfile, archives), name))
        files.add(path)
        if not source.path and os.path.isdir(path):  # noqa: PTH112 (a folder of events)
            files.update(path.parent.glob("*.json"), path.glob("*.json"))
    return files


def _is_report(path: Path) -> bool:
    """Return whether the file starts like a report of `diagnose`, in any format."""
    return bool(re.match("|".join(_REPORT_OPENINGS), _head(path)))


def _may_be_log(path: Path) -> bool:
    """Return whether the file is a log, or may be one that is damaged or packed.

    Such a log cannot be recognised by reading it, so a log's name or any JSON is enough. An empty
    file, such as `mktemp` makes, holds nothing to lose.
    """
    if _is_report(path) or not path.stat().st_size:
        return False
    if path.suffix.lower() in _LOG_SUFFIXES or _JSON_OR_BINARY.search(_head(path)):
        return True
    try:
        for source in find_sources([str(path)]):
            with open_log(source):
                pass
    except AgentloopError as error:
        return not isinstance(error, NotATrace)
    return True


def _head(path: Path) -> str:
    with path.open("rb") as file:
        # The limit may cut the last character in two.
        return file.read(_HEAD_BYTES).decode(errors="replace").removesuffix("\ufffd")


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
                os.fchmod(descriptor, _allowed_mode(path, os.fstat(descriptor).st_gid, private_as))
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _allowed_mode(output: Path, group: int, files: Iterable[Path]) -> int:
    """Return the widest mode for `output`, in `group`, that the umask and all `files` allow."""
    umask = os.umask(0o077)
    os.umask(umask)
    mode, shared_folders = 0o666 & ~umask, set(output.resolve().parents)
    try:
        for file in files:
            for limit in _limits(file, group, shared_folders):
                mode &= limit | PRIVATE
    except OSError:  # a source has gone, or cannot be looked at
        return mode & PRIVATE
    return mode


def _limits(file: Path, group: int, shared_folders: set[Path]) -> Iterator[int]:
    """Yield the access that the file allows, and each folder that guards it but not the output."""
    status = file.stat()
    is_on_disk = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    yield _access(status, group) if is_on_disk else 0  # a pipe does not say who may read its data
    for folder in set(file.resolve().parents) - shared_folders:
        may_enter = _access(folder.stat(), group) & 0o011
        yield may_enter * 0o6  # turns each execute bit into read and write


def _access(status: os.stat_result, group: int) -> int:
    """Return the file's mode as it applies to `group` and to everyone else."""
    if status.st_gid == group:
        return status.st_mode
    common = status.st_mode & status.st_mode >> 3 & 0o007
    return common << 3 | common


class _NamedFile(io.FileIO):
    """A file whose write errors say which output failed."""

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
        reason = error.strerror or error
        raise AgentloopError(f"cannot write {path}: {reason}. Give -o another place.") from None

"""The base class for reading in small steps, so that the UI can update and respond meanwhile."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from threading import Lock


class IncrementalReader(ABC):
    """A reader that one thread advances step by step while others use its partial results."""

    def __init__(self) -> None:
        self.done = False
        self._steps = self._read()
        self._step_lock = Lock()

    def read(self, until: Callable[[], object] = lambda: False) -> None:
        """Read until `until()` is true or there is nothing left."""
        while not self.done and not until():
            with self._step_lock:
                if next(self._steps, True):
                    self.done = True
        if self.done:
            with self._step_lock:
                self._steps.close()

    def cancel(self) -> None:
        """Stop reading after the current step. Unlike `close`, this does not wait."""
        self.done = True

    @property
    def update_seconds(self) -> float:
        """The seconds between screen updates while this is reading."""
        return 0.2

    def close(self) -> None:
        self.cancel()  # or a thread that follows a trace would almost never release the lock
        with self._step_lock:
            self._steps.close()

    @abstractmethod
    def _read(self) -> Generator[None, None, None]:
        """Do the reading, and yield wherever it may pause."""

"""How soon the inspector shows a long run, and how quickly it answers keys, in a real terminal.

    python benchmarks/inspector.py [PATH/TO/mini-extra]

Given mini-swe-agent's `mini-extra`, its inspector opens the same 10,000-turn run, in turns with
ours. Each figure is a median. Times run from starting the process, or from writing the key, to
the arrival of the text that shows the result. Our first screen counts only with what is known so
far. An opening is timed in seconds of CPU, which a busy machine changes least, and the verdict's
time is also given as a multiple of a bare Textual app's first screen.
"""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path
from statistics import median

import psutil
from synthetic import events, write_trace

from agentloop.trace.blocks import calls_in, prose_in, results_in
from agentloop.trace.events import Message

ROUNDS = 5
PRESSES = 30
ESCAPES = re.compile(rb"\x1b\[[0-9;?<>=$ ]*[A-Za-z]")
VERDICT = "✗ Repeated|Ended normally|Fine so far|Did not finish|Unclear:"
FIRST_SCREEN = f"Find the order|{VERDICT}"
KNOWN_SO_FAR = f"So far:|no loop in the first|{VERDICT}"
BARE = "a bare Textual app"
BARE_APP = """
from textual.app import App
from textual.widgets import Static

class Bare(App):
    def compose(self):
        yield Static("Find the order.")

Bare().run()
"""


class Terminal:
    """A program in a pseudo-terminal, with nothing of this environment but a home of its own."""

    def __init__(self, command: list[str], home: Path, size: tuple[int, int] = (120, 40)) -> None:
        self._keyboard, screen = pty.openpty()
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        environment = {"HOME": str(home), "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        self._since, self._output = time.perf_counter(), b""
        self._process = subprocess.Popen(
            command, stdin=screen, stdout=screen, stderr=screen, env=environment, cwd=home
        )
        os.close(screen)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._keyboard)

    def seconds_to(self, pattern: str) -> float:
        while not re.search(pattern.encode(), ESCAPES.sub(b"", self._output)):
            if not select.select([self._keyboard], [], [], 60)[0]:
                raise TimeoutError(f"{pattern!r} never appeared")
            self._output = self._output[-1000:] + os.read(self._keyboard, 1 << 20)
        return time.perf_counter() - self._since

    def press(self, key: str, pattern: str) -> float:
        while select.select([self._keyboard], [], [], 0.1)[0]:
            os.read(self._keyboard, 1 << 20)
        self._since, self._output = time.perf_counter(), b""
        os.write(self._keyboard, key.encode())
        return self.seconds_to(pattern)

    def cpu_seconds_to(self, pattern: str) -> float:
        self.seconds_to(pattern)
        used = psutil.Process(self._process.pid).cpu_times()
        return used.user + used.system

    def megabytes(self) -> float:
        return psutil.Process(self._process.pid).memory_info().rss / 1e6


def inspect(trace: Path, *options: str) -> list[str]:
    return [sys.executable, "-m", "agentloop", "inspect", str(trace), *options]


def opening(command: list[str], home: Path, first: str, last: str) -> tuple[float, float, float]:
    with Terminal(command, home) as terminal:
        return terminal.cpu_seconds_to(first), terminal.cpu_seconds_to(last), terminal.megabytes()


def compare_openings(contenders: dict[str, tuple[list[str], str, str]], home: Path) -> None:
    taken: dict[str, list[tuple[float, float, float]]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, (command, first, last) in contenders.items():
            taken[name].append(opening(command, home, first, last))
    bare = median(first for first, _, _ in taken[BARE])
    for name, rounds in taken.items():
        first, last, megabytes = map(median, zip(*rounds, strict=True))
        has_verdict = contenders[name][2] == VERDICT
        verdict = f"{last:.2f} s, {last / bare:.1f}x" if has_verdict else "none"
        print(f"{name:<40}{first:>11.2f} s{verdict:>18}{megabytes:>7.0f} MB")


def time_keys(name: str, trace: Path, size: tuple[int, int], *, wait: bool = True) -> None:
    """Step to and fro between a reply and its result."""
    with Terminal(inspect(trace, "--message", "1"), trace.parent, size) as terminal:
        terminal.seconds_to(VERDICT if wait else "Message 1")
        steps = [("j", "Message 2"), ("k", "Message 1")] * (PRESSES // 2 if wait else 4)
        taken = [terminal.press(*step) * 1000 for step in steps]
    print(f"{name:<40}{median(taken[::2]):>10.0f} ms{max(taken):>7.0f} ms")


def time_context(name: str, trace: Path, size: tuple[int, int], turn: int) -> None:
    """Step from turn to turn with the whole history on show."""
    with Terminal(inspect(trace, "--message", str(2 * turn + 1)), trace.parent, size) as terminal:
        terminal.seconds_to(VERDICT)
        terminal.press("]", "the model saw")
        taken = [terminal.press("l", f"At turn {turn + n + 1}") * 1000 for n in range(PRESSES)]
    print(f"{name:<40}{median(taken):>10.0f} ms{max(taken):>7.0f} ms")


def write_for_mini(path: Path, turns: int, shape: str) -> Path:
    """The same run as mini-swe-agent logs it."""
    messages = []
    for event in events(turns, shape, 2048):
        if isinstance(event, Message):
            parts = [prose_in(event.content), *(call.describe() for call in calls_in(event))]
            parts += [result.text for result in results_in(event.content)]
            messages.append({"role": event.role, "content": "\n".join(filter(None, parts))})
    path.write_text(json.dumps({"messages": messages, "trajectory_format": "mini-swe-agent-1"}))
    return path


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        traces = {
            f"{turns:,} turns, {shape}": write_trace(home / f"{turns}-{shape}.jsonl", turns, shape)
            for turns in (10_000, 100_000)
            for shape in ("loop", "different")
        }
        contenders = {name: (inspect(path), KNOWN_SO_FAR, VERDICT) for name, path in traces.items()}
        contenders[BARE] = ([sys.executable, "-c", BARE_APP], FIRST_SCREEN, FIRST_SCREEN)
        for mini in sys.argv[1:]:
            log = write_for_mini(home / "run.traj.json", 10_000, "loop")
            command = [str(Path(mini).absolute()), "inspect", str(log)]
            contenders["10,000 turns, loop: mini-swe-agent"] = (command, FIRST_SCREEN, FIRST_SCREEN)
        print(f"{'opening, 120x40':<40}{'first screen':>13}{'verdict':>18}{'memory':>10}")
        compare_openings(dict(sorted(contenders.items())), home)

        print(f"\n{'key press':<40}{'median':>13}{'worst':>10}")
        long, large = traces["100,000 turns, different"], home / "large.jsonl"
        write_trace(large, 2, result_bytes=5_000_000)
        for size in ((80, 24), (200, 60)):
            label = f"{size[0]}x{size[1]}"
            time_keys(f"{label}, 100,000 turns", long, size)
            time_keys(f"{label}, 100,000 turns, while reading", long, size, wait=False)
            time_context(f"{label}, the context at turn 99,900", long, size, 99_900)
            time_keys(f"{label}, onto a 5 MB message", large, size)


if __name__ == "__main__":
    main()

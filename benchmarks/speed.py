"""How fast `diagnose` is, as ratios of CPU time to the least that any Python program would take.

python benchmarks/speed.py [FOLDER ...] [--only TEXT] [--large]

The rows are start-up, the real logs in each FOLDER, and generated logs of 100 runs of 200 turns
with results of 2 KB. Those come with each kind of content in `synthetic.py`, as OpenAI chat
messages and as a trace. In a healthy run every result is new. In a loop only a clock changes.

`command` is `agentloop diagnose --jobs 1` against a process that only parses the same files with
orjson, and includes the start-up of both. `in process` is `agentloop.diagnose` against the same
parsing, with everything imported and with Python's default garbage collection. Each side is the
best of some alternating rounds. Start-up is measured against an empty Typer program.

Parsing keeps no value, and takes a `.jsonl` file by the line and any other file whole. A file that
is not JSON, such as a YAML cassette, costs it next to nothing, and so counts against agentloop.
"""

import argparse
import inspect
import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from synthetic import CONTENTS, SHAPES, steps, write_runs_as_chat, write_runs_as_trace, write_trace

import agentloop

AGENTLOOP = str(Path(sys.executable).with_name("agentloop"))
RUNS, TURNS = 100, 200
TURNS_IN_A_GIGABYTE = 345_000
BARE_TYPER = "import typer\ndef main(name: str = 'you'): print(name)\ntyper.run(main)"
# A child's peak memory starts at its parent's, so a small process starts the measured one.
LAUNCHER = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def parse_only(paths: list[str]) -> None:
    import orjson

    for path in paths:
        with open(path, "rb", buffering=2**16) as file:  # noqa: PTH123
            for text in file if path.endswith(".jsonl") else [file.read()]:
                try:  # noqa: SIM105
                    orjson.loads(text)
                except ValueError:
                    pass


PARSE_ONLY = f"import sys\n{inspect.getsource(parse_only)}\nparse_only(sys.argv[1:])"


def measure(command: list[str]) -> tuple[float, float]:
    """Return seconds of CPU, which a busy machine changes least, and peak memory in MB."""
    printed = subprocess.check_output([sys.executable, "-S", "-c", LAUNCHER, *command])
    status, seconds, megabytes = map(float, printed.split())
    assert status in (0, 1), command
    return seconds, megabytes


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compare_commands(ours: list[str], floor: list[str], rounds: int) -> str:
    pairs = [(measure(ours), measure(floor)) for _ in range(rounds)]
    (seconds, memory), (least, _) = (min(side) for side in zip(*pairs, strict=True))
    return f"{memory:6.0f} MB{format_ratio(seconds, least)}"


def compare_in_process(path: Path, files: list[str], rounds: int) -> str:
    sides = (lambda: agentloop.diagnose(path), lambda: parse_only(files))
    with warnings.catch_warnings(action="ignore"):
        pairs = [[cpu_seconds(side) for side in sides] for _ in range(rounds)]
    return format_ratio(*map(min, zip(*pairs, strict=True)))


def format_ratio(seconds: float, least: float) -> str:
    return f"{seconds:9.3f} /{least:6.3f} s ={seconds / least:5.1f}x"


def report_logs(label: str, path: Path, rounds: int = 3) -> None:
    files = [str(each) for each in (path, *sorted(path.rglob("*"))) if each.is_file()]
    ours = [AGENTLOOP, "diagnose", "--jobs", "1", str(path)]
    command = compare_commands(ours, [sys.executable, "-c", PARSE_ONLY, *files], rounds)
    label = f"{label}, {sum(map(os.path.getsize, files)) / 1e6:,.0f} MB"
    print(f"{label:40}{command}{compare_in_process(path, files, rounds)}", flush=True)


def report_start_up(path: Path) -> None:
    bare, usage = [sys.executable, "-c", BARE_TYPER], [AGENTLOOP, "--help"]
    print(f"{'--help / bare Typer --help':40}{compare_commands(usage, [*bare, '--help'], 15)}")
    print(f"{'--help / bare Typer':40}{compare_commands(usage, bare, 15)}")
    for shape in ("different", "loop"):
        ours = [AGENTLOOP, "diagnose", str(write_trace(path, 20, shape))]
        print(f"{f'20 turns, {shape} / bare Typer':40}{compare_commands(ours, bare, 15)}")


def report_generated(path: Path, only: str) -> None:
    writers = {"chat": write_runs_as_chat, "trace": write_runs_as_trace}
    for content in CONTENTS:
        for kind in ("healthy", "loop"):
            for layout in ["trace"] if content == "one line" else writers:
                if only in (label := f"{content}, {kind}, {layout}"):
                    chance = random.Random(0)
                    runs = (
                        steps(content, TURNS, chance, is_loop=kind == "loop") for _ in range(RUNS)
                    )
                    report_logs(label, writers[layout](path, runs))


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="real logs")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="such as `loop, trace` or `real`"
    )
    parser.add_argument("--large", action="store_true", help="add three traces of one 1 GB run")
    options, path = parser.parse_args(), scratch / "log.jsonl"
    print(f"{'':40}{'memory':>9}{'command':>27}{'in process':>27}")
    if options.only in "start-up":
        report_start_up(path)
    for folder in options.folders:
        if options.only in (label := f"real logs in {folder.name}"):
            report_logs(label, folder)
    report_generated(path, options.only)
    for shape in SHAPES if options.large else ():
        report_logs(f"one run, {shape}, trace", write_trace(path, TURNS_IN_A_GIGABYTE, shape), 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

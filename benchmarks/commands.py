"""How fast the commands that read every message are, as multiples of orjson's parse of their input.

python benchmarks/commands.py [LOG ...] [--only TEXT]

The generated inputs are traces of one healthy run, with results of 2 KB of each kind of content in
`synthetic.py`, at 1,000 and at 10,000 turns. Both sides are CPU time of a whole process, with its
start-up, and the best of two rounds. The columns with brackets are programs that call the Python
API. `speed.py` has the same method for `diagnose` on many runs.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

from speed import AGENTLOOP, PARSE_ONLY, measure
from synthetic import CONTENTS, steps, write_runs_as_trace

COMMANDS = {
    "diagnose": "diagnose LOG --jobs 1",
    "stats": "stats LOG",
    "search": "search zebra LOG",
    "plain": "inspect --plain LOG",
    "diff": "diff LOG LOG",
    "html": "diagnose LOG --format html --jobs 1",
    "otlp": "export LOG --format otlp",
    "atif": "export LOG --format atif",
    "personal": "export LOG --redact personal",
    "all": "export LOG --redact all",
}
PROGRAMS = {
    f"{name}()": f"import sys, agentloop; agentloop.{name}(sys.argv[1])"
    for name in ("diagnose", "load")
}


def report(label: str, log: Path) -> None:
    def seconds(command: list[str]) -> float:
        return min(measure(command)[0] for _ in range(2))

    parsing = seconds([sys.executable, "-c", PARSE_ONLY, str(log)])
    print(f"{label:28}{log.stat().st_size / 1e6:5.0f}{parsing:8.3f}", end="")
    for command in COMMANDS.values():
        words = [str(log) if word == "LOG" else word for word in command.split()]
        print(f"{seconds([AGENTLOOP, *words]) / parsing:11.0f}", end="", flush=True)
    for program in PROGRAMS.values():
        print(f"{seconds([sys.executable, '-c', program, str(log)]) / parsing:11.0f}", end="")
    print()


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, metavar="LOG", help="real logs, of one run")
    parser.add_argument("--only", default="", metavar="TEXT", help="such as `prose` or `real`")
    options = parser.parse_args()
    names = "".join(f"{name:>11}" for name in COMMANDS | PROGRAMS)
    print(f"{'':28}{'MB':>5}{'parse':>8}{names}")
    for log in options.logs if options.only in "real" else ():
        report(log.name, log)
    for content in CONTENTS:
        for turns in (1000, 10_000):
            if options.only in (label := f"{content}, {turns:,} turns"):
                run = steps(content, turns, random.Random(0), is_loop=False)
                report(label, write_runs_as_trace(scratch / "log.jsonl", [run]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

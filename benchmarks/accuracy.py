"""Scores the labelled folders, and fails if one scores below what `docs/figures.md` states.

python benchmarks/accuracy.py SHARED

SHARED holds the folders that head the columns of that page's table, and `score.py`, which compares
`agentloop diagnose` with their labels. The table is printed as measured, to be pasted back.
"""

import re
import subprocess
import sys
from pathlib import Path

FIGURES = Path(__file__).parents[1] / "docs/figures.md"
AGENTLOOP = Path(sys.executable).with_name("agentloop")
FEWER_IS_BETTER = ("false alarms", "sound runs", "told to raise")

Scores = dict[str, tuple[int, int]]
"""For each measure, how many and out of how many."""


def stated() -> dict[str, Scores]:
    """By folder, the cells of the table that is headed `Measure`."""
    table = re.search(r"^\| Measure .*?\n\n", FIGURES.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    heading, _, *rows = (line.strip("| ").split(" | ") for line in table[0].strip().splitlines())
    scores: dict[str, Scores] = {folder.strip("`/"): {} for folder in heading[1:]}
    for measure, *cells in rows:
        for folder, cell in zip(scores, cells, strict=True):
            if found := re.match(r"(\d+) of (\d+)", cell.replace(",", "")):
                scores[folder][measure.lower()] = int(found[1]), int(found[2])
    return scores


def measured(shared: Path, folder: str) -> Scores:
    command = [sys.executable, shared / "score.py", "-q", "--command", AGENTLOOP, shared / folder]
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    rows = re.findall(r"^(.+?) +(\d+)/(\d+) ", printed, re.MULTILINE)
    return {measure: (int(part), int(whole)) for measure, part, whole in rows}


def is_worse(measure: str, now: tuple[int, int] | None, claim: tuple[int, int]) -> bool:
    if now is None:
        return True
    gain = now[0] * claim[1] - claim[0] * now[1]
    return gain > 0 if any(words in measure for words in FEWER_IS_BETTER) else gain < 0


def main(shared: Path) -> str | None:
    claims = stated()
    scores = {folder: measured(shared, folder) for folder in claims}
    print("| Measure |", " | ".join(f"`{folder}/`" for folder in claims), "|")
    print("|---|" + "---:|" * len(claims))
    for measure in dict.fromkeys(measure for each in claims.values() for measure in each):
        cells = (
            "{:,} of {:,}".format(*s[measure]) if measure in s else "-" for s in scores.values()
        )
        print(f"| {measure.capitalize()} |", " | ".join(cells), "|")
    worse = [
        f"{folder}: {measure}"
        for folder in claims
        for measure, claim in claims[folder].items()
        if is_worse(measure, scores[folder].get(measure), claim)
    ]
    return f"Worse than docs/figures.md states: {'; '.join(worse)}" if worse else None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)

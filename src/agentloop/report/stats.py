"""Formats `agentloop stats` as text: how long good runs take, and which cap to set."""

from collections.abc import Iterator
from math import ceil

from agentloop.present.terminal import Terminal
from agentloop.present.wording import CAUSES
from agentloop.report.caps import ENOUGH_RUNS, HEADROOM, PROGRESSING, UNCLEAR, Cap, Stats
from agentloop.report.layout import Table
from agentloop.trace.text import count, dollars, duration

_LONGEST_BAR = 40
_CAP_COLUMNS = ("Good runs cut", "Wasted turns saved", "Cost saved", "Time a run", "Cost a run")


def stats_text(stats: Stats, terminal: Terminal) -> str:
    parts = (_recommendation, _histogram_lines, _cap_table, _unfinished_notes)
    return "\n\n".join(filter(None, ("\n".join(part(stats, terminal)) for part in parts)))


def _recommendation(stats: Stats, terminal: Terminal) -> Iterator[str]:
    cap = next((cap for cap in stats.candidates if cap.turns == stats.recommended_cap), None)
    if cap is None:
        yield terminal.paint("Too few finished runs to recommend a cap", "warning")
        have = f"{stats.finished:,} of {count(stats.runs, 'run')} finished"
        yield from terminal.wrap(f"{have}, and a 95th percentile needs {ENOUGH_RUNS}.", 2)
        return
    yield terminal.paint(f"Recommended cap: {count(cap.turns, 'turn')}", "sound")
    if cap.seconds is None and cap.usd is None:
        meaning = "These logs record neither time nor cost."
    else:
        time = "an unrecorded time" if cap.seconds is None else f"about {duration(cap.seconds)}"
        cost = "an unknown sum" if cap.usd is None else f"about {dollars(cap.usd)}"
        meaning = (
            f"At the average turn's rate, a run that reaches it takes {time} and costs {cost}."
        )
    yield from terminal.wrap(f"That is p95 plus {HEADROOM:.0%}. {meaning}", 2)
    yield "  " + terminal.paint(f"agentloop record --max-steps {cap.turns} ...", "code")


def _histogram_lines(stats: Stats, terminal: Terminal) -> Iterator[str]:
    if not (turns := stats.turns):
        return
    title = f"Turns of the {count(stats.finished, 'finished run')}"
    figures = f"p50 {turns.p50:,}, p95 {turns.p95:,}, max {turns.max:,}"
    yield f"{terminal.paint(title, 'strong')}: {figures}"
    tallest = max(each.runs for each in stats.histogram)
    rows = [("Turns", "Runs", "")]
    for each in stats.histogram:
        span = str(each.first) if each.first == each.last else f"{each.first}-{each.last}"
        bar = "█" * ceil(_LONGEST_BAR * each.runs / tallest)
        rows.append((span, f"{each.runs:,}", terminal.paint(bar, "code")))
    yield from _indented(terminal.table(rows, ">><"))
    note = "Percentiles are by nearest rank."
    if stats.assumed_finished:
        note += (
            f" The log does not say how {stats.assumed_finished:,} of these ended. They count as"
            " finished because they did not run away, though a limit may have cut some short."
        )
    yield from terminal.wrap(note, 2, "quiet")


def _cap_table(stats: Stats, terminal: Terminal) -> Iterator[str]:
    if not stats.candidates:
        return
    yield terminal.paint("What each cap would have done", "strong")
    rows = [("Cap", *_CAP_COLUMNS, ""), *(_cap_row(cap, stats) for cap in stats.candidates)]
    table = Table(rows, ">" * len(rows[0])).without_empty_columns()
    yield from _indented(terminal.table(table.rows, table.align))


def _cap_row(cap: Cap, stats: Stats) -> tuple[str, ...]:
    """Return a cap's table row. A cell is empty where the logs lack the figure."""
    return (
        f"{cap.turns:,}",
        f"{cap.runs_cut:,} ({cap.runs_cut / stats.finished:.0%})",
        f"{cap.turns_saved:,}",
        "" if cap.usd_saved is None else dollars(cap.usd_saved),
        "" if cap.seconds is None else duration(cap.seconds),
        "" if cap.usd is None else dollars(cap.usd),
        "← recommended" * (cap.turns == stats.recommended_cap),
    )


def _unfinished_notes(stats: Stats, terminal: Terminal) -> Iterator[str]:
    unfinished = stats.runs - stats.finished
    progressing, runaways = stats.capped.get(PROGRESSING, 0), sum(stats.runaways.values())
    notes = []
    if stats.capped:
        notes.append(f"Hit a limit: {_format_by_cause(stats.capped)}.")
    if guess := stats.apparent_cap:
        notes.append(
            f"Stop at exactly {count(guess.turns, 'turn')}, which looks like a cap that the logs do"
            f" not record: {_format_by_cause(guess.runs)}."
        )
        progressing += guess.runs.get(PROGRESSING, 0)
    if runaways:
        notes.append(
            f"Raising the cap would not help the {count(runaways, 'runaway')}"
            f" ({_format_by_cause(stats.runaways)}). `agentloop diagnose` names each fix."
        )
    if progressing:
        notes.append(
            f"A higher limit may help the {count(progressing, 'run')} cut off while progressing."
            " How long those would have taken is unknown, so the percentiles above may be low."
        )
    cut_off = stats.capped.get(PROGRESSING, 0) + stats.capped.get(UNCLEAR, 0)
    if others := unfinished - runaways - cut_off:
        notes.append(f"Left out as failed, killed or empty: {count(others, 'run')}.")
    if notes:
        yield terminal.paint("Runs that did not end well", "strong")
    for note in notes:
        first, *rest = terminal.wrap(note, 4)
        yield from (f"  - {first.lstrip()}", *rest)


def _format_by_cause(runs: dict[str, int]) -> str:
    names = {PROGRESSING: "still progressing", UNCLEAR: "not clearly progressing"}
    names |= {cause: f"with {name.lower()}" for cause, name in CAUSES.items()}
    return ", ".join(f"{number:,} {names.get(cause, cause)}" for cause, number in runs.items())


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]

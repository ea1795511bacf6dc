"""Generated logs for the benchmarks. Traces are laid out as the built-in loop writes them."""

import json
import random
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path

from agentloop.trace.blocks import result_block, text_block
from agentloop.trace.events import End, Event, Message, Request, RunStart, Setup, ToolEnd, ToolStart
from agentloop.trace.writer import TraceWriter

Step = tuple[str, str]
"""The query of a call, and its result."""

SHAPES = ("different", "loop", "noisy")
RESULT_BYTES = 2048
_WORDS = "order refund parcel ledger invoice region carrier window receipt account notice".split()
_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
_TOOLS = [{"name": "search", "description": "Search the orders.", "input_schema": _SCHEMA}]
_PROMPT, _REMARK = "Find the order.", "I will search again."
_CLOCK = "<clock>"
_VOCABULARY_SIZE = 30_000
_ZIPF = list(accumulate(1 / rank for rank in range(1, _VOCABULARY_SIZE + 1)))


def write_trace(
    path: Path, turns: int, shape: str = "different", result_bytes: int = RESULT_BYTES
) -> Path:
    """`different`: no call repeats. `loop`: one call and result. `noisy`: reworded, with noise."""
    return _write_events(path, [events(turns, shape, result_bytes)])


def write_runs_as_trace(path: Path, runs: Iterable[Iterable[Step]]) -> Path:
    return _write_events(path, (_events_of(run, random.Random(n)) for n, run in enumerate(runs)))


def write_runs_as_chat(path: Path, runs: Iterable[Iterable[Step]]) -> Path:
    """Write OpenAI chat messages with a run on each line, as a dataset has them."""
    chance = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for number, run in enumerate(runs):
            messages = [{"role": "user", "content": f"{_PROMPT} Its number is {number}."}]
            for query, result in run:
                call_id = f"call_{chance.getrandbits(96):024x}"
                function = {"name": "search", "arguments": json.dumps({"query": query})}
                call = {"id": call_id, "type": "function", "function": function}
                messages.append({"role": "assistant", "content": _REMARK, "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
            print(json.dumps({"messages": messages}, ensure_ascii=False), file=file)
    return path


def steps(content: str, turns: int, chance: random.Random, *, is_loop: bool) -> Iterator[Step]:
    """Yield new calls and results, or for a loop one call whose results differ only in a clock."""
    for turn in range(turns):
        if turn < 3 or not is_loop:
            query, result = " ".join(_words(chance, 4)), CONTENTS[content](chance)
        yield query, result.replace(_CLOCK, _clock(2 * turn))


def events(turns: int, shape: str, result_bytes: int) -> Iterator[Event]:
    chance = random.Random(0)
    lines = [" ".join(chance.choices(_WORDS, k=9)) for _ in range(result_bytes // 30 + 2000)]
    run = (
        _step(shape if turn > 1 else "different", turn, lines, result_bytes, chance)
        for turn in range(turns)
    )
    return _events_of(run, chance)


def _write_events(path: Path, runs: Iterable[Iterable[Event]]) -> Path:
    with Path(path).open("wb") as file:
        writer = TraceWriter(file)
        for number, run in enumerate(runs):
            for event in run:
                event.run = number
                writer.write(event)
    return path


def _events_of(run: Iterable[Step], chance: random.Random) -> Iterator[Event]:
    time = 1_790_000_000.0
    yield RunStart(time=time, origin="loop")
    yield Setup(time=time, changed={"model": "scripted", "max_tokens": 1024, "tools": _TOOLS})
    yield Message(time=time, role="user", producer="user", content=[text_block(_PROMPT)])
    for turn, (query, result) in enumerate(run):
        call = f"toolu_{chance.getrandbits(96):024x}"
        use = {"type": "tool_use", "id": call, "name": "search", "input": {"query": query}}
        yield Request(time=time, messages=[(0, 2 * turn)])
        time += 1.5
        yield Message(
            time=time,
            index=2 * turn + 1,
            role="assistant",
            producer="model",
            tool_choice={"type": "auto"},
            stop_reason="tool_use",
            content=[text_block(_REMARK), use],
            usage={"input_tokens": 400 + 550 * turn, "output_tokens": 40},
            seconds=1.5,
            reply={"id": f"msg_{chance.getrandbits(96):024x}", "model": "scripted"},
        )
        yield ToolStart(time=time, id=call, name="search")
        time += 0.1
        yield ToolEnd(time=time, id=call, seconds=0.1)
        content = [result_block(call, result)]
        yield Message(time=time, index=2 * turn + 2, role="user", producer="tool", content=content)
    yield End(time=time, outcome="capped", reason="max_steps")


def _step(shape: str, turn: int, lines: list[str], size: int, chance: random.Random) -> Step:
    start = chance.randrange(2000) if shape == "different" else 0
    body = "\n".join(lines[start : start + size // 30 + 1])[:size]
    if shape == "different":
        return f"{' '.join(chance.choices(_WORDS, k=3))} {turn}", f"Order {turn}\n{body}"
    if shape == "loop":
        return "refund policy", body
    header = f"{_clock(turn)} request {chance.getrandbits(64):016x}"
    query = chance.choice(["refund policy", "Refund policy", "refund  policy?", "policy refund"])
    return query, f"{header}\n{body}\ntook {chance.randrange(20, 900)} ms"


def _clock(seconds: int) -> str:
    return f"2026-01-01T{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}Z"


@cache
def _vocabulary(*, is_chinese: bool) -> list[str]:
    """Return made-up words, of which the first and commonest are the shortest."""
    chance = random.Random(0)
    syllables = [a + b + c for a in "bcdfghlmnprstvw" for b in "aeiou" for c in ("", *"nrst")]
    parts = [chr(0x4E00 + place) for place in range(3500)] if is_chinese else syllables
    lengths = (1 + (rank > 100) + (rank > 5000) for rank in range(_VOCABULARY_SIZE))
    return ["".join(chance.choices(parts, k=length)) for length in lengths]


def _words(chance: random.Random, count: int, *, is_chinese: bool = False) -> list[str]:
    return chance.choices(_vocabulary(is_chinese=is_chinese), cum_weights=_ZIPF, k=count)


def _fill(piece: Callable[[], str], separator: str) -> str:
    """Join new pieces until they make a result."""
    pieces, size = [], 0
    while size < RESULT_BYTES:
        pieces.append(piece())
        size += len(pieces[-1].encode()) + len(separator)
    return separator.join(pieces)


def _prose(chance: random.Random) -> str:
    def sentence() -> str:
        text = " ".join(_words(chance, chance.randint(6, 24))).capitalize()
        return text + chance.choice([". ", ". ", ".\n"])

    return f"Retrieved at {_CLOCK}\n{_fill(sentence, '')}"


def _json(chance: random.Random) -> str:
    def row() -> str:
        fields = {
            "id": chance.randrange(10**6),
            "title": " ".join(_words(chance, 5)),
            "price": round(chance.uniform(1, 500), 2),
            "in_stock": chance.random() < 0.8,
            "tags": _words(chance, 2),
        }
        return json.dumps(fields)

    return f'{{"retrieved_at": "{_CLOCK}", "items": [{_fill(row, ", ")}]}}'


def _numbers(chance: random.Random) -> str:
    def row() -> str:
        measures = (f"{chance.gauss(0, 100):.3f}" for _ in range(5))
        return ",".join([str(chance.randrange(10**5)), *measures])

    return f"# measured at {_CLOCK}\n" + _fill(row, "\n")


def _short_lines(chance: random.Random) -> str:
    def path() -> str:
        return "/".join(_words(chance, 2)) + chance.choice([".py", ".md", ".json", "/"])

    return f"Listed at {_CLOCK}\n" + _fill(path, "\n")


def _chinese(chance: random.Random) -> str:
    def clause() -> str:
        text = "".join(_words(chance, chance.randint(3, 12), is_chinese=True))
        return text + chance.choice(["\N{FULLWIDTH COMMA}", "\N{FULLWIDTH COMMA}", "。", "。\n"])

    return f"查询时间 {_CLOCK}\n{_fill(clause, '')}"


CONTENTS: dict[str, Callable[[random.Random], str]] = {
    "prose": _prose,
    "JSON": _json,
    "numbers": _numbers,
    "short lines": _short_lines,
    "Chinese": _chinese,
    "one line": lambda chance: _prose(chance).replace("\n", " "),
}
"""The kinds of result. Each function returns about `RESULT_BYTES`, with a place for a clock."""

"""Writes the reference pages from the code: `python docs/generate.py`."""

import ast
import inspect
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cache, cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, get_args

import msgspec
import msgspec.inspect as kinds
from textual.keys import format_key

import agentloop
from agentloop.agent.defaults import MODELS
from agentloop.apis.registry import APIS, RECORDED_APIS, api_named, providers_of
from agentloop.cli import COMMANDS
from agentloop.diagnosis.rules import RULES
from agentloop.diagnosis.scoring import TABLE
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.importers.registry import FORMATS
from agentloop.pytest_plugin import AgentRecorder
from agentloop.replay.prove.proof import Proof
from agentloop.report.caps import Stats
from agentloop.search import SearchHit
from agentloop.trace.events import Event
from agentloop.trace.writer import as_json
from agentloop.tui.keys import SECTIONS
from agentloop.tui.screens.help import SIGNS

NOTICE = "<!-- Written by docs/generate.py. Change the docstrings, not this page. -->"

COMMANDS_OPENING = """\
Each command's help gives its exit status. A signal gives 128 plus its number. Results go to
standard output, and all else to standard error. Runs, messages, turns and calls count from 0."""

TYPE_NAMES = {
    kinds.StrType: "string",
    kinds.IntType: "integer",
    kinds.FloatType: "number",
    kinds.BoolType: "boolean",
    kinds.NoneType: "null",
    kinds.DictType: "object",
    kinds.TupleType: "pair",
    kinds.AnyType: "any",
}


def table(heading: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    heading = list(heading)
    cells = ([" ".join(str(cell).split()) for cell in row] for row in [heading, *rows])
    first, *rest = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([first, "|---" * len(heading) + "|", *rest])


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


@cache
def attribute_docs(owner: Any) -> dict[str, str]:
    """The string under each assignment in a module or a class, which Python itself drops."""
    docs = {}
    for node in ast.walk(ast.parse(inspect.getsource(owner))):
        body = getattr(node, "body", None)
        for pair in pairwise(body if isinstance(body, list) else ()):
            match pair:
                case (
                    ast.Assign(targets=[target]) | ast.AnnAssign(target=target),
                    ast.Expr(value=ast.Constant(value=str(text))),
                ):
                    docs[ast.unparse(target).removeprefix("self.")] = text
    return docs


def type_name(kind: kinds.Type, nested: dict[type, None]) -> str:
    """In JSON's words. The structs that it mentions are added to `nested`."""
    match kind:
        case kinds.StructType():
            nested[kind.cls] = None
            return kind.cls.__name__
        case kinds.UnionType():
            return " or ".join(type_name(each, nested) for each in kind.types)
        case kinds.LiteralType():
            return quoted(kind.values)
        case kinds.CollectionType():
            return f"list of {type_name(kind.item_type, nested)}"
    return TYPE_NAMES[type(kind)]


def struct_tables(struct: type, bold: Iterable[str] = (), only: Any = None) -> Iterator[str]:
    """The fields that a struct declares, and then those of the structs inside it."""
    nested: dict[type, None] = {}
    docs = attribute_docs(struct)
    rows = [
        (
            f"**`{field.encode_name}`**" if field.name in bold else f"`{field.encode_name}`",
            type_name(field.type, nested),
            docs.get(field.name, ""),
        )
        for field in kinds.type_info(struct).fields
        if field.name in (only or inspect.get_annotations(struct))
    ]
    yield table(["Field", "Type", "Meaning"], rows)
    for inner in nested:
        yield f"**{inner.__name__}.** {' '.join(inner.__doc__.split())}"
        yield from struct_tables(inner)


def commands_page() -> Iterator[str]:
    yield from ("# Commands", NOTICE, COMMANDS_OPENING)
    plain = {"COLUMNS": "100", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    for name in COMMANDS:
        command = [sys.executable, "-m", "agentloop", name, "--help"]
        done = subprocess.run(command, env=plain, capture_output=True, check=True)
        yield from (f"## {name}", f"```text\n{done.stdout.decode().strip()}\n```")


def rules_page() -> Iterator[str]:
    yield from ("# Rules", NOTICE, "`agentloop explain RULE` prints any of these.")
    for cause, rules in groupby(RULES.values(), key=lambda rule: rule.cause):
        yield f"## Cause: `{cause}`" if cause else "## Findings that are never the cause"
        for rule in rules:
            yield from (f"### {rule.name}", rule.manual)
            if rule.needs:
                yield f"It needs a log that holds {rule.needs}."
    ranked = sorted((rule for rule in RULES.values() if rule.cause), key=lambda rule: rule.rank)
    yield "## Order"
    yield f"The first that fits names the cause: {quoted(rule.name for rule in ranked)}."
    yield "## Limits"
    yield "[Diagnosis](diagnosis.md#the-table) has the weights. These limits are not settings."
    rows = []
    for names, meaning in attribute_docs(Thresholds).items():
        values = ((name, getattr(Thresholds, name)) for name in re.findall(r"\w+", names))
        rows.append((", ".join(f"`{name}` {value:,}" for name, value in values), meaning))
    yield table(["Limit", "Meaning"], rows)


def diagnosis_page() -> Iterator[str]:
    """The page is written by hand, apart from the scoring table."""

    def weight(value: float | None) -> str:
        return "progress" if value is None else str(Fraction(value).limit_denominator(10))

    rows = (
        (
            f"`{row.name}`",
            *(quoted(facts) or "any" for facts in (row.calls, row.results, row.kinds)),
            "any" if row.after_change is None else "yes" if row.after_change else "no",
            weight(row.weight),
            weight(None if row.weight is None else row.guard_weight),
        )
        for row in TABLE
    )
    opening, closing = "<!-- table: written by docs/generate.py -->", "<!-- end of table -->"
    text = Path(__file__).with_name("diagnosis.md").read_text("utf-8")
    yield text.partition(opening)[0] + opening
    yield table(["Row", "Call", "Result", "Kind", "After a change", "Weight", "Guard"], rows)
    yield closing + text.partition(closing)[2].rstrip()


def settings_page() -> Iterator[str]:
    yield from ("# Settings", NOTICE, "## `[tool.agentloop]`")
    docs, rows = attribute_docs(Settings), []
    for field in msgspec.structs.fields(Settings):
        default = msgspec.json.encode(getattr(Settings(), field.name)).decode()
        rows.append((f"`{field.encode_name}`", f"`{default}`", docs[field.name]))
    yield table(["Setting", "Default", "Meaning"], rows)
    yield "## APIs"
    providers = {name: api_named(name).provider for name in MODELS}
    yield table(
        ["`--api`", "Default model", "Server", "Key"],
        (
            map(quoted, ([name], [MODELS[name]], [each.variables[0].name], each.key_variables))
            for name, each in providers.items()
        ),
    )
    yield "## Redirected variables"
    yield table(
        ["Variable", "Redirected"],
        (
            (f"`{each.name}`", when_redirected(each))
            for provider in providers_of(RECORDED_APIS)
            for each in provider.variables
        ),
    )
    yield "## Model hosts"
    yield (
        "`record` opens the connections to these hosts on port 443, and to any host in one of the "
        "variables above or in `hosts`. A `*` stands for any text."
    )
    yield table(
        ["For `--api`", "Hosts"],
        (
            (quoted(api.name for api in APIS if api.provider is each), quoted(each.hosts))
            for each in providers_of(APIS)
        ),
    )


def when_redirected(variable: Any) -> str:
    if not variable.recorded:
        return "Only in a replay"
    return "If you have set it" + ", or with `--api`" * bool(variable.default)


def formats_page() -> Iterator[str]:
    yield from ("# Log formats", NOTICE)
    docs = {
        vars(module)[name].name: text
        for path, module in list(sys.modules.items())
        if path.startswith("agentloop.importers.")
        for name, text in attribute_docs(module).items()
        if any(vars(module).get(name) is format for format in FORMATS)
    }
    names = sorted(format.name for format in FORMATS)
    yield table(["`format`", "The file"], ((f"`{name}`", docs[name]) for name in names))


def trace_page() -> Iterator[str]:
    yield from ("# The lines of a trace", NOTICE)
    yield "Every line but the header has `type` and these two. [The trace](trace.md) has the rest."
    yield from struct_tables(get_args(Event)[0].__base__, only=("run", "time"))
    yield "A field that is null, empty or at its default is left out, unless it is in bold."
    for event in get_args(Event):
        yield from (f"## `{event.__struct_config__.tag}`", inspect.getdoc(event))
        required = {field.name: "" for field in msgspec.structs.fields(event) if field.required}
        yield from struct_tables(event, bold=as_json(event(**required)))


def json_page() -> Iterator[str]:
    yield from ("# JSON output", NOTICE, "What a log does not hold is null, never zero.")
    outputs = {
        "diagnose": (agentloop.Verdict, "A line for each run."),
        "prove": (Proof, "One object."),
        "search": (SearchHit, "A line for each match."),
        "stats": (Stats, "One object."),
    }
    for command, (struct, shape) in outputs.items():
        yield from (f"## {command}", shape, *struct_tables(struct))


def keys_page() -> Iterator[str]:
    yield from ("# The inspector's keys", NOTICE)
    for title, bindings in SECTIONS.items():
        rows = ((quoted(map(format_key, each.key.split(","))), each.tooltip) for each in bindings)
        yield from (f"## {title}", table(["Keys", "Action"], rows))
    rows = ((f"`{signs}`", meaning) for signs, meaning in SIGNS.items())
    yield from ("## Signs", table(["Signs", "Meaning"], rows))


def function_section(name: str, function: Any) -> Iterator[str]:
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    call = f"{name}{inspect.Signature([each for each in bare if each.name != 'self'])}"
    yield f"```python\n{textwrap.fill(call, 96, subsequent_indent='    ')}\n```"
    yield inspect.getdoc(function)


def class_section(name: str, owner: type) -> Iterator[str]:
    yield inspect.getdoc(owner)
    public = {key: member for key, member in vars(owner).items() if key[0] != "_"}
    docs = dict.fromkeys(inspect.get_annotations(owner), "") | attribute_docs(owner)
    docs |= {
        key: member.__doc__
        for key, member in public.items()
        if isinstance(member, property | cached_property)
    }
    if docs:
        yield table(["Attribute", "Meaning"], ((f"`{key}`", text) for key, text in docs.items()))
    for key, member in public.items():
        if inspect.isfunction(member):
            yield from function_section(f"{name}.{key}", member)


def python_page() -> Iterator[str]:
    yield from ("# Python", NOTICE, "These names are public, and the rest of the package is not.")
    for name in sorted(agentloop.__all__, key=lambda name: name[0].isupper()):
        member = getattr(agentloop, name)
        yield f"## {name}"
        if member is agentloop.Verdict:
            yield "Its attributes are [the fields of `diagnose --format json`](json.md#diagnose)."
        elif inspect.isclass(member):
            yield from class_section(name, member)
        else:
            yield from function_section(f"agentloop.{name}", member)
    yield "## The pytest fixture"
    yield from class_section("agentloop_recorder", AgentRecorder)


PAGES = {
    "commands.md": commands_page,
    "diagnosis.md": diagnosis_page,
    "formats.md": formats_page,
    "json.md": json_page,
    "keys.md": keys_page,
    "python.md": python_page,
    "rules.md": rules_page,
    "settings.md": settings_page,
    "trace-lines.md": trace_page,
}


def text_of(file: str) -> str:
    return "\n\n".join(PAGES[file]()) + "\n"


if __name__ == "__main__":
    for file in PAGES:
        Path(__file__).with_name(file).write_text(text_of(file), "utf-8")

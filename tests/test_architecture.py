"""What `docs/architecture.md` says of names and of the edge."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/agentloop"
FILES = {path.relative_to(SOURCE): path.read_text("utf-8") for path in SOURCE.rglob("*.py")}


def test_no_two_public_classes_share_a_name():
    nodes = (node for text in FILES.values() for node in ast.walk(ast.parse(text)))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name in names if names[name] > 1 and name[0] != "_"] == []


def test_above_the_edge_only_the_scripted_server_spells_the_wire():
    spelling = [
        path.as_posix()
        for path, text in FILES.items()
        if path.parts[0] not in ("apis", "importers", "exporters", "trace")
        and re.search(r'"(tool_use|tool_result|end_turn)"', text)
    ]
    assert spelling == ["agent/scripted/server.py"]


def test_the_files_that_the_page_names_exist():
    named = re.findall(
        r"`([a-z_/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text("utf-8")
    )
    assert [
        name for name in named if not ((SOURCE / name).exists() or (ROOT / name).exists())
    ] == []


def test_no_modules_import_each_other_as_they_load():
    modules = {
        ".".join(("agentloop", *path.with_suffix("").parts)).removesuffix(".__init__"): text
        for path, text in FILES.items()
    }
    imports = {
        name: {
            whole if (whole := f"{node.module}.{alias.name}") in modules else node.module
            for node in ast.parse(text).body
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        for name, text in modules.items()
    }
    assert set(TopologicalSorter(imports).static_order()) >= modules.keys()

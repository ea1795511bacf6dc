"""Parsing YAML safely: tags build no objects, and alias expansion and nesting are limited."""

from typing import Any

import yaml

from agentloop.errors import AgentloopError
from agentloop.importers.files.compression import MAX_DEPTH, MAX_WHOLE_BYTES
from agentloop.trace.text import one_line

_REPAIR_ADVICE = "fix it, or record it again"
_BYTES_PER_NODE = 100
"""About what a value takes in memory, apart from its text."""


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_untagged(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return self.construct_scalar(node)


for _tag in (None, "tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:set"):
    _Loader.add_constructor(_tag, _Loader.construct_untagged)
_Loader.add_constructor("!binary", _Loader.construct_yaml_binary)  # as Ruby writes it


def parse_yaml(data: bytes) -> Any:
    try:
        _check_limits(data)
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise AgentloopError(f"{line}not valid YAML ({error.problem}): {_REPAIR_ADVICE}") from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
        reason = one_line(str(error), 200)
        raise AgentloopError(f"not valid YAML ({reason}): {_REPAIR_ADVICE}") from None


def _check_limits(data: bytes) -> None:
    """Check depth and expanded size before loading: libyaml's binding recurses in C and crashes."""
    size = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            sizes[event.anchor] = MAX_WHOLE_BYTES  # an alias inside its own anchor has no end
            size += _BYTES_PER_NODE
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = size - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = _BYTES_PER_NODE + len(event.value)
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        if len(opened) > MAX_DEPTH:
            raise RecursionError
        if size > MAX_WHOLE_BYTES:
            limit = f"the limit of {MAX_WHOLE_BYTES >> 20} MB"
            raise AgentloopError(f"its YAML expands past {limit}: record fewer requests in it")

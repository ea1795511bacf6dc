"""Storing and applying wire diffs, which make translation to the trace format lossless.

An API has one default ("usual") encoding for each block, message and request. If a client or a
server sent something else, the diff is stored under the key `wire`, and applied when encoding.
Only the diff is kept, so text is stored once, and a fork's edit to the text takes effect.

A diff holds the keys to add or change, and objects are merged. Keys that begin with `~` are
ours: `~without` lists keys to leave out, `~renamed` maps the usual name to the one that was used,
`~0` and so on change the items of a list, and any other is a hint to the API's own code.
"""

from typing import Any

from agentloop.trace.blocks import WIRE
from agentloop.trace.jsontext import Json

RENAMED = "~renamed"
WITHOUT = "~without"
LAYOUT = "~layout"
"""The hint for how text was spaced or cut into parts, which makes no difference to a model."""


def with_wire_diff(ours: Json, usual: Json, sent: Json) -> Json:
    """Return `ours` with the diff that turns its `usual` encoding into what was `sent`."""
    return with_wire(ours, _diff_object(usual, sent)) if usual != sent else ours


def apply_wire(ours: Json, usual: Json) -> Json:
    """Apply the diff stored in `ours` to its `usual` encoding, which gives what was sent."""
    wire = ours.get(WIRE)
    return _patch_object(usual, wire) if type(wire) is dict else usual


def with_wire(ours: Json, wire: Json) -> Json:
    known = ours.get(WIRE)
    return {**ours, WIRE: known | wire if type(known) is dict else wire} if wire else ours


def wire_at(ours: Json, key: str) -> Any:
    wire = ours.get(WIRE)
    return wire.get(key) if type(wire) is dict else None


def strip_wire(ours: Json) -> Json:
    return {key: value for key, value in ours.items() if key != WIRE}


def without_wire(ours: Json, *keys: str) -> Json:
    """Return `ours` with these keys removed from its wire diff."""
    if type(wire := ours.get(WIRE)) is not dict:
        return ours
    return with_wire(
        strip_wire(ours), {key: value for key, value in wire.items() if key not in keys}
    )


def _diff_object(usual: Json, sent: Json) -> Json:
    absent = [key for key in usual if key not in sent]
    difference, renamed = {}, {}
    for key, value in sent.items():
        name = key
        if key not in usual:
            name = next((old for old in absent if _is_alias(old, usual[old], key, value)), key)
            if name == key:
                difference[key] = value
                continue
            absent.remove(name)
            renamed[name] = key
        if usual[name] != value:
            difference[key] = _diff_value(usual[name], value)
    ours = {RENAMED: renamed, WITHOUT: absent}
    return difference | {key: value for key, value in ours.items() if value}


def _is_alias(old: str, old_value: Any, new: str, value: Any) -> bool:
    same_word = old.lower() == new.replace("_", "")
    return same_word or (bool(value) and value is not True and old_value == value)


def _diff_value(usual: Any, sent: Any) -> Any:
    if type(usual) is dict and type(sent) is dict:
        return _diff_object(usual, sent)
    if type(usual) is list and type(sent) is list and 0 < len(usual) <= len(sent):
        return {
            f"~{place}": _diff_value(usual[place], item) if place < len(usual) else item
            for place, item in enumerate(sent)
            if place >= len(usual) or usual[place] != item
        }
    return sent


def _patch_object(usual: Json, difference: Json) -> Json:
    renamed, absent = difference.get(RENAMED), difference.get(WITHOUT)
    names = renamed if type(renamed) is dict else {}
    left_out = absent if type(absent) is list else []
    sent = {str(names.get(key, key)): value for key, value in usual.items() if key not in left_out}
    for key, change in difference.items():
        if not key.startswith("~"):
            sent[key] = _patch_value(sent.get(key), change)
    return sent


def _patch_value(usual: Any, change: Any) -> Any:
    if type(change) is not dict:
        return change
    if type(usual) is dict:
        return _patch_object(usual, change)
    if not change or not all(key[:1] == "~" and key[1:].isdecimal() for key in change):
        return change
    if type(usual) is not list:  # an edit has taken away the list that this was to change
        return usual
    places = [f"~{place}" for place in range(len(usual))]
    kept = [
        _patch_value(item, change[place]) if place in change else item
        for place, item in zip(places, usual, strict=True)
    ]
    return kept + [item for place, item in change.items() if place not in places]

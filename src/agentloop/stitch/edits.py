"""Describes, as edits, the harmless changes that a client makes to a reply that it resends."""

from agentloop.trace.blocks import WIRE, answered_id, is_call, is_result, is_thinking, renamed_in
from agentloop.trace.events import BlockEdit
from agentloop.trace.jsontext import Json, dumps

_BOOKKEEPING = {"caller", "citations", "parsed_output", WIRE}
"""Keys of a reply's blocks that clients drop or fill in."""


def harmless_edits(
    reply: list[Json], sent: list[Json], *, signed: bool
) -> tuple[BlockEdit, ...] | None:
    """Return the edits that turn `reply` into `sent`, or None if any changes the meaning.

    If the history is `signed`, a change to the thinking or to a call's id is not harmless.
    """
    edits, waiting = [], sent[::-1]
    for position, old in enumerate(reply):
        edit = _harmless_edit(position, old, waiting[-1], signed) if waiting else None
        if edit is not None:
            waiting.pop()
            edits += [edit] if edit.changed or edit.removed else []
        elif not signed and (is_thinking(old) or _is_blank(old)):
            edits.append(BlockEdit(position, dropped=True))
        else:
            return None
    return None if waiting else tuple(edits)


def _is_blank(block: Json) -> bool:
    return block.get("type") == "text" and not str(block.get("text")).strip()


def _harmless_edit(position: int, old: Json, new: Json, signed: bool) -> BlockEdit | None:
    changed = {
        key: value
        for key, value in new.items()
        if key not in old or dumps(old[key], sort_keys=True) != dumps(value, sort_keys=True)
    }
    removed = tuple(key for key in old if key not in new)
    ignored = {WIRE} if signed else {WIRE, "signature", "thinking", *["id"] * is_call(old)}
    is_harmless = all(
        key in ignored or (new.get(key) is None and (key in _BOOKKEEPING or old.get(key) is None))
        for key in (*changed, *removed)
    )
    return BlockEdit(position, changed or None, removed) if is_harmless else None


def renamed_calls(reply: list[Json], edits: tuple[BlockEdit, ...]) -> dict[str, str]:
    """Map the client's id for each renamed call to the model's id. Empty if two ids collide."""
    pairs = renamed_in(reply, edits)
    renamed = {given: own for own, given in pairs}
    return renamed if len(renamed) == len(pairs) else {}


def with_model_call_ids(
    sent: list[Json], renamed: dict[str, str]
) -> tuple[list[Json], tuple[BlockEdit, ...]]:
    """Give results the model's call ids. Return them, with the edits that undo the change."""
    content, edits = list(sent), []
    for position, block in enumerate(sent):
        if is_result(block) and (call_id := answered_id(block)) in renamed:
            content[position] = {**block, "tool_use_id": renamed[call_id]}
            edits.append(BlockEdit(position, {"tool_use_id": call_id}))
    return content, tuple(edits)

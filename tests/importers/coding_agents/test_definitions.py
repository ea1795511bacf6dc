"""Fields that a format defines, and that few logs have."""

import pytest
from foreign_logs import FUNCTION_CALL, Read


@pytest.mark.parametrize("key", ["cache_write_input_tokens", "cache_write_tokens"])
def test_codex_counts_cache_writes_within_its_input(key):
    counts = {"input_tokens": 10, "cached_input_tokens": 3, key: 5, "output_tokens": 1}
    info = {"total_token_usage": counts, "last_token_usage": counts}
    counted = {"type": "event_msg", "payload": {"type": "token_count", "info": info}}
    (reply,) = Read([{"type": "response_item", "payload": FUNCTION_CALL}, counted]).messages
    assert (reply.usage["input_tokens"], reply.usage["cache_creation_input_tokens"]) == (2, 5)


def test_inspect_has_no_text_in_redacted_reasoning():
    hidden = {"type": "reasoning", "reasoning": "gAAAA", "redacted": True}
    parts = [hidden, hidden | {"summary": "In short"}, {"type": "reasoning", "reasoning": "Hm"}]
    sample = {
        "id": 1,
        "epoch": 1,
        "events": [],
        "messages": [{"role": "assistant", "content": parts}],
    }
    assert [block.get("thinking") for block in Read(sample).messages[0].content] == [
        None,
        "In short",
        "Hm",
    ]

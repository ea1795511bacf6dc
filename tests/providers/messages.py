"""Anthropic's Messages API, with thinking that is signed together with all that came before it."""

import hashlib
import json
import secrets

from providers.model import THOUGHT, RefusedError, View, fragments

BETA_ONLY = ("context_management", "defer_loading")
MOST_MARKERS = 4


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    return "".join(block.get("text", "") for block in blocks(content))


def gist(block):
    """What the model reads of a block."""
    read = [block.get(key) for key in ("text", "thinking", "name", "input", "id", "tool_use_id")]
    return [*read, text_of(block.get("content"))]


def signature(body, earlier):
    system = [each["text"] for each in blocks(body.get("system"))]
    system = [text for text in system if not text.startswith("x-anthropic-billing-header")]
    history = [[each["role"], *map(gist, blocks(each["content"]))] for each in earlier]
    return hashlib.sha256(json.dumps([system, history], sort_keys=True).encode()).hexdigest()


def check(body, headers):
    text = json.dumps(body)
    for field in BETA_ONLY:
        if f'"{field}":' in text and not headers["anthropic-beta"]:
            raise RefusedError(f"{field}: Extra inputs are not permitted")
    if text.count('"cache_control":') > MOST_MARKERS:
        raise RefusedError("A maximum of 4 blocks with cache_control may be provided.")
    for place, message in enumerate(body["messages"]):
        for block in blocks(message["content"]):
            signed = block["type"] == "thinking" and signature(body, body["messages"][:place])
            if signed and block["signature"] != signed:
                raise RefusedError(f"messages.{place}: Invalid `signature` in `thinking` block")


def view(body):
    users = [blocks(each["content"]) for each in body["messages"] if each["role"] == "user"]
    said = [block["text"] for turn in users for block in turn if block["type"] == "text"]
    results = [text_of(b.get("content")) for turn in users for b in turn if "tool_use_id" in b]
    turns = sum(each["role"] == "assistant" for each in body["messages"])
    choice = body.get("tool_choice", {}).get("type")
    tools = [tool["name"] for tool in body.get("tools", [])]
    return View(turns, said, results, tools, choice in ("any", "tool"), choice == "none")


def create(model, body, headers):
    check(body, headers)
    reply, content = model.reply(view(body)), []
    if model.reasoning:
        signed = signature(body, body["messages"])
        content.append({"type": "thinking", "thinking": THOUGHT, "signature": signed})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    for name, arguments in reply.calls:
        call = {"id": f"toolu_{secrets.token_hex(12)}", "name": name}
        content.append({"type": "tool_use", **call, "input": json.loads(arguments)})
    read, _, written, _ = model.usage(body["messages"], reply)
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": read, "output_tokens": written},
    }


def block_events(block):
    if (kind := block["type"]) == "tool_use":
        opening, pieces = {"input": {}}, fragments(json.dumps(block["input"]))
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    else:
        opening = {kind: ""}
        deltas = [{"type": f"{kind}_delta", kind: piece} for piece in fragments(block[kind])]
    if kind == "thinking":
        opening["signature"] = ""
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    yield "content_block_start", {"content_block": {**block, **opening}}
    yield from (("content_block_delta", {"delta": delta}) for delta in deltas)
    yield "content_block_stop", {}


def stream(message):
    events = [("message_start", {"message": {**message, "content": [], "stop_reason": None}})]
    for index, block in enumerate(message["content"]):
        events += [(name, {"index": index, **fields}) for name, fields in block_events(block)]
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events += [
        ("message_delta", {"delta": ending, "usage": message["usage"]}),
        ("message_stop", {}),
    ]
    for name, fields in events:
        yield f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"


def error_body(error):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": error.message}}
